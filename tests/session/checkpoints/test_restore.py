"""Previewing a restore, choosing its files, undoing it, and restoring unsaved text."""

import mmap

import pytest

from pi_rpc import (
    ConflictError,
    InvalidParamsError,
    NotFoundError,
    SessionManager,
    create_agent_session,
)
from tests.support.acp_client import acp_served
from tests.support.editor import FakeEditor
from tests.support.memory_server import served
from tests.support.restores import bash, ids, preview, restore, run, texts, write
from tests.support.sessions import call, calls, scripted_session
from tests.support.trees import sh, tree, trust_times


def edit(old, new):
    return call("edit", path="a.txt", edits=[{"oldText": old, "newText": new}])


async def test_a_client_previews_chooses_and_undoes(project):
    sh(project, "echo old > a; echo old > b")
    reply = calls(write("a"), bash("rm b"), write("src/c"), write("src/d"))
    async with served(project, reply, "Done") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        sh(project, "echo mine > a")
        files, state = tree(project), await peer.call("session/state")
        entries = await peer.call("session/entries")

        dry = await peer.call("session/branch", toStart=True, restoreFiles=True, dryRun=True)
        assert [
            [each[key] for key in ("path", "status", "changedBy", "action")]
            for each in dry["files"]
        ] == [
            ["a", "modified", "user", "conflict"],
            ["b", "added", "agent", "restore"],
            ["src/c", "deleted", "agent", "restore"],
            ["src/d", "deleted", "agent", "restore"],
        ]
        assert (dry["leafId"], tree(project)) == (state["leafId"], files)
        assert await peer.call("session/entries") == entries

        chosen = [str(project / "b"), "./src/"]
        moved = await peer.call("session/branch", toStart=True, restoreFiles=True, paths=chosen)
        assert moved["restored"] == ["b", "src/c", "src/d"]
        assert texts(project) == {"a": "mine\n", "b": "old\n"}

        undone = await peer.call("session/undoRestore")
        assert undone == {"restored": moved["restored"], "entryId": state["leafId"]}
        assert tree(project) == files
        assert (await peer.refusal("session/undoRestore"))["name"] == "NotFound"


@pytest.mark.parametrize("paths", [["typo"], ["a", ""], ["a\0"], "a"])
async def test_a_path_that_the_agent_did_not_change_is_refused(project, paths):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a"))
        leaf = session.session_manager.leaf_id
        with pytest.raises(InvalidParamsError, match="paths"):
            await restore(session, paths=paths)
        assert (session.session_manager.leaf_id, texts(project)) == (leaf, {"a": "new\n"})
        assert await restore(session, paths=[]) == []
        assert await restore(session) == ["a"]


async def test_restores_are_undone_from_the_last_to_the_first_after_a_restart(project):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a", "1"), write("a", "2"), bash("ln -s a link"))
        sh(project, "echo mine >> a; chmod 600 a")
        states = [tree(project)]
        await restore(session, ids(session, "toolResult")[0], force=True)
        states.append(tree(project))
        await restore(session)

    manager = SessionManager.open(session.session_file)
    async with create_agent_session(session_manager=manager) as session:
        while states:
            await session.undo_restore()
            assert tree(project) == states.pop()
        assert (await preview(session))["a"] == "deleted user conflict"
        with pytest.raises(NotFoundError, match="no restore to undo"):
            await session.undo_restore()


async def test_an_undo_keeps_what_the_user_did_since_the_restore(project):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a"), write("b"))
        await restore(session)
        sh(project, "echo mine > a")
        with pytest.raises(ConflictError) as refusal:
            await session.undo_restore()
        assert (refusal.value.data["paths"], texts(project)) == (["a"], {"a": "mine\n"})
        assert (await session.undo_restore(force=True)).restored == ["a", "b"]
        command = session.state().diagnostics[-1].message.partition("To see a file: ")[2]
        assert sh(project, command.replace(":PATH", ":a")) == b"mine\n"


async def test_an_edit_to_unsaved_text_is_shown_undone_and_redone_through_the_editor(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session, save=True).open("mine one\n", "one\n")
        result = await run(session, model, edit("one", "two"))
        [diff] = await session.diff()
        assert (result.changed_files, diff.patch.splitlines()[3:]) == (
            ["a.txt"],
            ["-mine one", "+mine two"],
        )
        tip = session.session_manager.leaf_id
        for step, text in [
            (lambda: restore(session), "mine one\n"),
            (session.undo_restore, "mine two\n"),
            (lambda: restore(session), "mine one\n"),
            (lambda: restore(session, tip), "mine two\n"),
        ]:
            await step()
            assert (editor.text, editor.on_disk) == (text, "one\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_an_edit_that_the_user_then_saved_is_undone_in_the_files_own_form(project, encoding):
    def on_disk(text):
        return text.replace("\n", "\r\n").encode(encoding)

    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("mine é\none\n", on_disk("one\n"))
        await run(session, model, edit("one", "two"))
        editor.path.write_bytes(on_disk(editor.text))
        editor.notify("didSave")
        assert await restore(session) == ["a.txt"]
    assert editor.path.read_bytes() == on_disk("mine é\none\n")


@pytest.mark.parametrize("typed", ["mine", "使用中文回答"])
@pytest.mark.parametrize("saves", [False, True])
async def test_a_buffer_in_a_guessed_encoding_is_restored_in_it(project, typed, saves):
    text = "# 这个文件记录温度和湿度\none\n"
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open(text + typed, text.encode("gbk"))
        await run(session, model, edit("one", "two"))
        if saves:
            editor.path.write_bytes(editor.text.encode("gbk"))
            editor.notify("didSave")
        assert await restore(session) == ["a.txt"]
    assert (editor.path.read_bytes().decode("gbk") if saves else editor.text) == text + typed


async def test_an_edit_that_the_user_threw_away_needs_no_restore(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("mine one\n", "one\n")
        await run(session, model, edit("one", "two"))
        editor.notify("didClose")
        assert (await restore(session), editor.on_disk) == ([], "one\n")


async def test_typing_after_an_edit_conflicts_and_force_changes_the_buffer_too(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session, save=True).open("one\n", "one\n")
        await run(session, model, edit("one", "two"))
        editor.type("two, mine\n")
        with pytest.raises(ConflictError):
            await restore(session)
        await restore(session, force=True)
        assert (editor.text, editor.on_disk) == ("one\n", "one\n")
        await session.undo_restore()
        assert (editor.text, editor.on_disk) == ("two, mine\n", "two\n")


async def test_a_restore_that_the_editor_refuses_changes_nothing(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("mine one\n", "one\n")
        await run(session, model, edit("one", "two"), write("b"))
        state = tree(project), session.session_manager.leaf_id
        editor.handlers["workspace/applyEdit"] = lambda params: {"applied": False}
        with pytest.raises(ConflictError, match="editor refused"):
            await restore(session)
        assert (tree(project), session.session_manager.leaf_id) == state
        with pytest.raises(NotFoundError):
            await session.undo_restore()


async def test_an_acp_clients_unsaved_text_is_restored_and_protected(project):
    buffer = {"content": "mine one\n"}
    (project / "a.txt").write_text("one\n")
    can = {"fs": {"readTextFile": True, "writeTextFile": True}}
    replies = calls(edit("one", "two")), "Done."
    async with acp_served(project, *replies, can=can, permissions="auto") as peer:
        peer.handlers = {
            "fs/read_text_file": lambda params: buffer,
            "fs/write_text_file": lambda params: buffer.update(content=params["content"]),
        }
        await peer.prompt("Go")
        await peer.on_session("_pi/branch", toStart=True, restoreFiles=True)
        assert buffer == {"content": "mine one\n"}
        await peer.on_session("_pi/undoRestore")
        assert buffer == {"content": "mine two\n"}
        buffer["content"] += "typed\n"
        [file] = (await peer.on_session("_pi/branch", toStart=True, dryRun=True))["files"]
        assert (file["changedBy"], file["action"]) == ("user", "conflict")
    assert texts(project) == {"a.txt": "one\n"}


async def test_a_change_that_left_the_times_alone_is_not_overwritten(project, monkeypatch):
    trust_times(monkeypatch)
    sh(project, "echo 11 > a")
    with (project / "a").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        async with scripted_session(project) as (session, model, _):
            mapped[:1] = b"2"  # Only the first write through a map changes the file's times.
            await run(session, model, bash("true > b"))
            mapped[:1] = b"3"
            await run(session, model, bash("echo more >> a"))
            mapped[:1] = b"4"
            await run(session, model, bash("true > c"))
            mapped[:1] = b"5"
            with pytest.raises(ConflictError):
                await restore(session)
            await restore(session, force=True)
            assert texts(project) == {"a": "31\n"}
            await session.undo_restore()
            assert texts(project)["a"] == "51\nmore\n"
