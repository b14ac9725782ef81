import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.memory_server import held
from tests.support.real_server import SERVER
from tests.support.sessions import call, calls


@pytest.fixture
def nvim():
    path = shutil.which("nvim")
    if path is None:
        pytest.skip("Neovim is not on PATH")
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout
    version = re.search(r"v(\d+)\.(\d+)", said)
    if (int(version[1]), int(version[2])) < (0, 10):
        pytest.skip(f"Neovim {version[0]} is older than 0.10")
    return path


def test_neovims_stock_client_completes_one_prompt_and_cancels_another(nvim, project):
    (project / "a.txt").write_text("inside")
    answer = {"text": "It says é😀. ", "expect": {"lastMessageContains": "inside"}}
    script = Path(__file__).with_name("neovim_prompt.lua")
    with ScriptedModel([calls(call("read", path="a.txt")), answer, held("Half")]) as model:
        ended = subprocess.run(
            [nvim, "--clean", "--headless", "-l", script, *SERVER],
            cwd=project,
            env=os.environ | model.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=90,
        )
    assert ended.returncode == 0, ended.stderr
    seen = json.loads(ended.stdout)
    assert (seen["first"]["outcome"], seen["first"]["text"]) == ("completed", "It says é😀. ")
    assert (seen["second"]["outcome"], seen["streamed"]) == ("aborted", "It says é😀. Half")
    assert (seen["phase"], seen["status"], seen["errors"]) == ("idle", 0, [])
