"""Reading and writing through the client."""

from pathlib import Path

import anyio
import pytest

from pi_rpc.api.client_link import ClientFailedError
from pi_rpc.server.acp import acp_editor
from pi_rpc.server.acp.acp_editor import AcpEditor
from pi_rpc.server.acp.acp_params import FileAbilities
from pi_rpc.workspace.atomic import FileChangedError
from pi_rpc.workspace.environment import LocalEnvironment
from tests.support.acp_client import acp_served, selected
from tests.support.sessions import call, calls

READ, WRITE = "fs/read_text_file", "fs/write_text_file"
PERMISSION = "session/request_permission"
FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}


class Editor:
    """Saves exactly the text that it is sent. With `normalizes`, it reads as LF and no mark."""

    def __init__(self, project, *, normalizes=False, reads=True, writes=True):
        self.unsaved, self.asked, self.refuses, self.ignores = {}, [], (), ()
        self.written = []
        self._normalizes = normalizes
        can = FileAbilities(readTextFile=reads, writeTextFile=writes)
        self.files = AcpEditor(LocalEnvironment(project), can, self._ask, "id")

    async def read(self, path):
        return await self.files.read(path, 1 << 30)

    async def edit(self, path, old, new):
        before = await self.read(path)
        return await self.files.write(path, before.replace(old, new), before)

    async def _ask(self, session_id, method, params):
        self.asked.append(method)
        path = Path(params["path"])
        if method in self.ignores:
            await anyio.sleep_forever()
        if method in self.refuses:
            raise ClientFailedError("Not allowed.")
        if method == WRITE:
            self.written.append(params["content"])
            self.unsaved.pop(path, None)
            return path.write_bytes(params["content"].encode())
        if path in self.unsaved or not path.exists():
            return {"content": self.unsaved.get(path, "")}
        normalized = path.read_text("utf-8-sig")
        return {"content": normalized if self._normalizes else path.read_bytes().decode()}


@pytest.fixture
def path(project):
    (project / "a.txt").write_text("saved\n")
    return project / "a.txt"


async def test_the_tools_work_on_the_clients_unsaved_text(project, path):
    edit = call("edit", path="a.txt", edits=[{"oldText": "typed", "newText": "edited"}])
    done = {"text": "Done.", "expect": {"lastMessageContains": "editor has not saved it"}}
    replies = calls(call("read", path="a.txt")), calls(edit, expect={"contains": "typed"}), done
    can = {"fs": {"readTextFile": True, "writeTextFile": True}}
    async with acp_served(project, *replies, can=can, permissions="auto") as peer:
        peer.handlers = {READ: lambda params: {"content": "typed\n"}, WRITE: lambda params: None}
        await peer.prompt("Go")
        assert [each["params"] for each in peer.sent_by_server(WRITE)] == [
            {"sessionId": peer.session_id, "path": str(path), "content": "edited\n"}
        ]
    assert path.read_text() == "saved\n"


@pytest.mark.parametrize("permissions", ["ask", "auto"])
async def test_a_new_file_is_read_from_the_client_once(project, permissions):
    write = calls(call("write", path="new.txt", content="new\n"))
    async with acp_served(project, write, "Done.", can=FILES, permissions=permissions) as peer:
        peer.handlers = {
            PERMISSION: lambda params: selected("allow"),
            READ: lambda params: {"content": ""},
            WRITE: lambda params: None,
        }
        await peer.prompt("Go")
        assert (len(peer.sent_by_server(READ)), len(peer.sent_by_server(WRITE))) == (1, 1)


async def test_text_typed_for_a_new_file_during_its_approval_is_replaced_only_once_read(project):
    write, buffer = call("write", path="new.txt", content="new\n"), {"content": ""}
    read = calls(call("read", path="new.txt"), expect={"lastMessageContains": "Read it again"})
    replies = calls(write), read, calls(write), "Done."

    def type_and_allow(params):
        buffer["content"] = "typed\n"
        return selected("allow")

    async with acp_served(project, *replies, can=FILES) as peer:
        peer.handlers = {PERMISSION: type_and_allow, READ: lambda _: buffer, WRITE: lambda _: None}
        await peer.prompt("Go")
        statuses = [each["status"] for each in peer.tool_calls()]
        assert statuses == ["failed", "completed", "completed"]
        assert len(peer.sent_by_server(WRITE)) == 1


@pytest.mark.slow
async def test_a_private_copy_is_written_on_the_disk_and_applied_later(project):
    write = calls(call("write", path="new.txt", content="new\n"))
    options = {"can": FILES, "permissions": "auto", "session": False}
    async with acp_served(project, write, "Done.", **options) as peer:
        peer.handlers = {READ: lambda params: {"content": ""}}
        opened = await peer.call("session/new", cwd=str(project), _meta={"pi": {"worktree": True}})
        peer.session_id = opened["sessionId"]
        await peer.prompt("Go")
        await peer.on_session("session/load", cwd=str(project))
        await peer.replayed()
        assert "new.txt" in str(await peer.on_session("_pi/diff"))
        assert not (project / "new.txt").exists()
        await peer.on_session("_pi/apply")
        assert ((project / "new.txt").read_text(), peer.sent_by_server(WRITE)) == ("new\n", [])


async def test_a_restore_keeps_the_unsaved_text_that_the_client_saved_with_an_edit(project, path):
    def save(params):
        path.write_text(params["content"])

    edit = call("edit", path="a.txt", edits=[{"oldText": "saved", "newText": "edited"}])
    can = {"fs": {"readTextFile": True, "writeTextFile": True}}
    async with acp_served(project, calls(edit), "Done.", can=can, permissions="auto") as peer:
        peer.handlers = {READ: lambda params: {"content": "saved\ntyped\n"}, WRITE: save}
        await peer.prompt("Go")
        assert path.read_text() == "edited\ntyped\n"
        await peer.on_session("_pi/branch", toStart=True, restoreFiles=True)
    assert path.read_text() == "saved\ntyped\n"


@pytest.mark.parametrize("normalizes", [False, True])
@pytest.mark.parametrize("data", [b"a\r\nb\r\n", b"a\r\nb\nc\r", b"\xef\xbb\xbfa\r\nb"])
async def test_line_ends_and_a_byte_order_mark_survive(project, path, data, normalizes):
    path.write_bytes(data)
    editor = Editor(project, normalizes=normalizes)
    assert await editor.edit(path, b"b", b"B") == []
    assert path.read_bytes() == data.replace(b"b", b"B")
    assert ("\r" in editor.written[0]) != normalizes


async def test_unsaved_text_takes_the_form_of_its_file(project, path):
    path.write_bytes(b"\xef\xbb\xbfa\r\n")
    editor = Editor(project, normalizes=True)
    editor.unsaved[path] = "a\nb\n"
    await editor.edit(path, b"b", b"B")
    assert (editor.written, path.read_bytes()) == (["a\nB\n"], b"\xef\xbb\xbfa\r\nB\r\n")


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\0b", b"caf\xe9 b", "b".encode("utf-16"), b"b" * (acp_editor.MAX_TEXT_BYTES + 1)],
    ids=["image", "latin-1", "utf-16", "large"],
)
async def test_what_is_not_plain_text_never_goes_through_the_client(project, path, data):
    path.write_bytes(data)
    editor = Editor(project)
    await editor.edit(path, b"b", b"B")
    assert (path.read_bytes(), editor.asked) == (data.replace(b"b", b"B"), [])


async def test_a_file_that_the_client_does_not_serve_is_used_on_the_disk(project, path):
    editor = Editor(project)
    editor.refuses = (READ, WRITE)
    await editor.edit(path, b"saved", b"edited")
    await editor.files.write(outside := project.parent / "new.txt", b"new")
    assert (path.read_text(), outside.read_text()) == ("edited\n", "new")


async def test_a_missing_file_is_not_empty_and_is_made_by_the_client(project):
    editor, path = Editor(project), project / "new" / "a.txt"
    with pytest.raises(FileNotFoundError):
        await editor.read(path)
    await editor.files.write(path, b"new")
    assert (editor.written, path.read_text()) == (["new"], "new")


async def test_a_write_that_the_client_refuses_does_not_reach_the_disk(project, path):
    editor = Editor(project)
    editor.refuses = (WRITE,)
    with pytest.raises(OSError, match="Not allowed"):
        await editor.edit(path, b"saved", b"edited")
    assert path.read_text() == "saved\n"


async def test_an_edit_does_not_overwrite_what_was_typed_meanwhile(project, path):
    editor = Editor(project)
    editor.unsaved[path] = "typed\n"
    with pytest.raises(FileChangedError):
        await editor.files.write(path, b"edited\n", b"saved\n")


async def test_unsaved_text_blocks_a_write_that_the_client_cannot_take(project, path):
    editor = Editor(project, writes=False)
    editor.unsaved[path] = "typed\n"
    with pytest.raises(OSError, match="Ask the user to save it"):
        await editor.edit(path, b"typed", b"edited")


@pytest.mark.parametrize(("reads", "writes"), [(False, False), (True, False), (False, True)])
async def test_only_what_the_client_declares_is_asked_of_it(project, path, reads, writes):
    editor = Editor(project, reads=reads, writes=writes)
    await editor.edit(path, b"saved", b"edited")
    assert (READ in editor.asked, WRITE in editor.asked) == (reads, writes)
    assert path.read_text() == "edited\n"


@pytest.mark.parametrize(("method", "name"), [(READ, "READ_DEADLINE"), (WRITE, "WRITE_DEADLINE")])
async def test_a_silent_client_fails_the_call(project, path, monkeypatch, method, name):
    monkeypatch.setattr(acp_editor, name, 0)
    editor = Editor(project)
    editor.ignores = (method,)
    with pytest.raises(OSError, match=f"did not answer {method}"):
        await editor.edit(path, b"saved", b"edited")
    assert path.read_text() == "saved\n"
