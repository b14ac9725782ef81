from pathlib import Path

import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.neovim import run_neovim
from tests.support.sessions import call, calls

pytestmark = pytest.mark.slow


def edit(path, *pairs, **more):
    edits = [{"oldText": old, "newText": new} for old, new in pairs]
    return calls(call("edit", path=path, edits=edits), **more)


def test_the_agent_edits_the_buffers_of_stock_neovim(project):
    on_disk = "😀 one\f1\r\né two\r\nthree\r\n".encode()
    (project / "unsaved.txt").write_bytes(on_disk)
    (project / "saved.txt").write_bytes("😀 one\r\ntwo\r\n".encode())
    (project / "raced.txt").write_text("one\n")
    attached = {"lastMessageContains": "👍 typed é two"}
    script = [
        edit("unsaved.txt", ("one", "uno 🎉"), ("three\n", "three\nfour\n"), expect=attached),
        edit("unsaved.txt", ("é two", "é oops")),
        calls(call("read", path="unsaved.txt")),
        "Done",
        calls(call("write", path="saved.txt", content="😀 once\n")),
        "Done",
        edit("raced.txt", ("one", "two")),
        "Done",
    ]
    with ScriptedModel(script) as model:
        seen = run_neovim(Path(__file__).with_name("neovim_buffers.lua"), project, model)
    _, second, read, written, raced = seen["results"]

    lines = ["😀 uno 🎉\f1", "👍 typed é oops", "three", "four"]
    assert seen["edited"] == {"lines": lines, "modified": True, "format": "dos"}
    assert read == "\r\n".join([*lines, ""])
    assert second.endswith("new errors:\nline 2: No oops]")
    assert (project / "unsaved.txt").read_bytes() == on_disk
    assert seen["undone"] == ["😀 one\f1", "👍 typed é two", "three"]

    assert (written, seen["saved"]) == (
        "Wrote saved.txt.",
        {"lines": ["😀 once"], "modified": False},
    )
    assert (project / "saved.txt").read_bytes() == "😀 once\r\n".encode()

    assert "it changed in the editor" in raced
    assert (seen["raced"], (project / "raced.txt").read_text()) == (["typed one"], "one\n")
