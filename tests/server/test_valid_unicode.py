"""A file name that is not UTF-8 reaches a client as valid text, and can be given back."""

import json
import sys

import pytest

from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.wire_text import as_valid_unicode, lone_surrogates, real_name
from tests.support.memory_server import served
from tests.support.sessions import call, calls

MAKE_TWO = call("bash", command=r"echo one > $'caf\xe9'; echo two > $'caf\xe8'")
ACUTE, GRAVE = "caf\ufffd(E9)", "caf\ufffd(E8)"


def test_only_lone_surrogates_are_respelt():
    value = {"\udcff": ["\\ud83d", "\\\ud83d", "😀", "caf\udce9", "\udc01"]}
    valid = json.loads(as_valid_unicode(encode_json(value)))
    assert valid == {"\ufffd(FF)": ["\\ud83d", "\\\ufffd", "😀", ACUTE, "\ufffd"]}
    assert real_name(f"{ACUTE}/R\ufffdCU") == "caf\udce9/R\ufffdCU"
    assert lone_surrogates(rb'"\uD83D\uDE00 \\ud800 \uDC80"') == {0xDC80}


@pytest.mark.skipif(sys.platform == "darwin", reason="Its file system refuses such names.")
async def test_such_a_file_is_listed_attached_and_restored_by_its_spelling(project):
    seen = {"text": "Seen.", "expect": {"lastMessageContains": "two"}}
    async with served(project, calls(MAKE_TWO), "Half \ud83d", seen) as peer:
        done = await peer.call("session/prompt", text="Go", wait=True)
        assert done["text"] == "Half \ufffd"
        assert GRAVE in json.dumps(peer.events("agent_settled"), ensure_ascii=False)
        found = await peer.call("files/search", query="caf")
        assert found == {"files": [{"path": GRAVE}, {"path": ACUTE}]}
        attached = [{"uri": (project / GRAVE).as_uri()}]
        done = await peer.call("session/prompt", attachments=attached, wait=True)
        assert done["text"] == "Seen."
        await peer.call("session/branch", toStart=True, paths=[ACUTE])
        assert [each.name for each in project.iterdir()] == ["caf\udce8"]
        assert not lone_surrogates(encode_json(peer.envelopes()))
