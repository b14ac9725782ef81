from pathlib import Path

import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.memory_server import held
from tests.support.neovim import run_neovim
from tests.support.sessions import call, calls

pytestmark = pytest.mark.slow


def test_neovims_stock_client_completes_one_prompt_and_cancels_another(project):
    (project / "a.txt").write_text("inside")
    answer = {"text": "It says é😀. ", "expect": {"lastMessageContains": "inside"}}
    script = Path(__file__).with_name("neovim_prompt.lua")
    with ScriptedModel([calls(call("read", path="a.txt")), answer, held("Half")]) as model:
        seen = run_neovim(script, project, model)
    assert (seen["first"]["outcome"], seen["first"]["text"]) == ("completed", "It says é😀. ")
    assert (seen["second"]["outcome"], seen["streamed"]) == ("aborted", "It says é😀. Half")
    assert (seen["phase"], seen["status"], seen["errors"]) == ("idle", 0, [])
