"""`write` never replaces what the model has not seen."""

import time

import pytest

from pi_rpc import Approval, Attachment, SessionManager, tool
from pi_rpc.session.checkpoints import authorship
from tests.support.acp_client import acp_served
from tests.support.editor import FakeEditor
from tests.support.restores import bash, ids, restore, run, texts, write
from tests.support.sessions import call, calls, said, scripted_session
from tests.support.trees import sh

READ, WRITE = call("read", path="a.txt"), write("a.txt")
EDIT = call("edit", path="a.txt", edits=[{"oldText": "old", "newText": "older"}])
SAVE = call("save")


@pytest.fixture
def save(project, monkeypatch):
    """A tool that stands for the user, who saves the file while the model thinks."""
    monkeypatch.setattr(authorship, "QUICK_SECONDS", 600)
    sh(project, "echo old > a.txt; ln -s a.txt link")

    @tool(read_only=True)
    def save():
        users_change(project, "echo mine >> a.txt")

    return save


def users_change(project, script):
    """The times of files lag behind the clock, so this first lets them pass the present."""
    now_ms, tick = time.time_ns() // 10**6, project.parent / "tick"
    tick.touch()
    while tick.stat().st_ctime_ns // 10**6 <= now_ms:
        tick.touch()
    sh(project, script)


@pytest.mark.slow
@pytest.mark.parametrize(
    "turns",
    [
        [READ, SAVE, WRITE],
        [READ, SAVE, write("link")],
        [WRITE, SAVE, write("a.txt", "again")],
        [READ, SAVE, EDIT, WRITE],
        [READ, SAVE, bash("echo more >> a.txt"), WRITE],
        [READ, SAVE, [READ, WRITE]],
        [bash("cat a.txt"), SAVE, WRITE],
        [SAVE, WRITE],
        [READ, SAVE, call("read", path="a.txt", limit=1), WRITE],
        [SAVE, bash("wc -l a.txt"), WRITE],
        [SAVE, bash("echo more >> a.txt"), WRITE],
        [READ, SAVE, bash("mv a.txt b"), bash("mv b a.txt"), WRITE],
    ],
)
async def test_a_save_since_the_model_last_looked_is_kept(project, save, turns):
    async with scripted_session(project, custom_tools=[save]) as (session, model, _):
        await run(session, model, *turns)
        assert "mine" in texts(project)["a.txt"]
        assert said(session, "toolResult")[-1].startswith("Not written")
        await run(session, model, READ, WRITE)
        assert texts(project)["a.txt"] == "new\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "turns",
    [
        [WRITE],
        [READ, EDIT, WRITE],
        [EDIT, WRITE],
        [call("read", path="a.txt", limit=1), WRITE],
        [READ, bash("sed -i s/old/older/ a.txt"), WRITE],
        [[bash("echo more >> a.txt"), WRITE]],
        [READ, bash("touch a.txt"), WRITE],
        [[write("a.txt", "1"), write("a.txt", "2"), WRITE]],
    ],
)
async def test_the_agents_own_changes_are_no_obstacle(project, save, turns):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, *turns)
    assert texts(project)["a.txt"] == "new\n"


@pytest.mark.slow
@pytest.mark.parametrize("look", [READ, bash("cat *.txt"), write("a.txt", "first")])
@pytest.mark.parametrize("changed", [False, True])
async def test_what_the_model_saw_is_known_after_a_restart(project, save, look, changed):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, look)
    if changed:
        users_change(project, "echo mine > a.txt")
    manager = SessionManager.open(session.session_file)
    async with scripted_session(project, session_manager=manager) as (session, model, _):
        await run(session, model, WRITE)
    assert texts(project)["a.txt"] == ("mine\n" if changed else "new\n")


async def test_what_the_model_saw_follows_the_branch(project, save):
    async with scripted_session(project, custom_tools=[save]) as (session, model, _):
        await run(session, model, READ)
        await run(session, model, write("a.txt", "later"))
        await restore(session, ids(session, "user")[1], position="before")
        await run(session, model, WRITE, SAVE, READ)
        assert texts(project)["a.txt"] == "new\nmine\n"
        await session.branch(ids(session, "toolResult")[2])
        await run(session, model, WRITE)
        assert texts(project)["a.txt"] == "new\nmine\n"


@pytest.mark.parametrize("first", [[READ], []])
async def test_typing_is_kept_and_the_user_is_not_asked_to_approve_its_loss(project, first):
    async def approve(request):
        asked.append(request)
        return Approval(decision="allow")

    asked = []
    async with scripted_session(project, approve=approve) as (session, model, _):
        editor = FakeEditor(project, session).open("old\n", "old\n")
        await run(session, model, *first)
        editor.type("mine\n")
        await run(session, model, WRITE)
        assert (editor.text, asked) == ("mine\n", [])
        await run(session, model, READ, WRITE)
        assert (editor.text, len(asked)) == ("new\n", 1)


async def test_saving_what_the_model_read_or_was_shown_changes_nothing(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("mine\n", "old\n")
        await run(session, model, READ)
        editor.save()
        await run(session, model, WRITE)
        editor.type("more\n")
        model.add(calls(write("a.txt", "last\n")), "Done")
        await session.prompt("Go", attachments=[Attachment(uri=editor.uri)])
        assert (editor.on_disk, editor.text) == ("new\n", "last\n")


async def test_a_changed_file_that_takes_two_reads_is_known_after_both(project):
    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("mine\n" * 2500, "old\n")
        await run(session, model, READ, WRITE)
        assert editor.text.count("mine") == 2500
        await run(session, model, call("read", path="a.txt", offset=2001), WRITE)
        assert editor.text == "new\n"


@pytest.mark.parametrize("first", [[calls(READ)], []])
async def test_typing_in_an_acp_client_is_kept(project, save, first):
    can = {"fs": {"readTextFile": True, "writeTextFile": True}}
    replies = *first, "Seen.", calls(WRITE), "Done."
    async with acp_served(project, *replies, can=can, permissions="auto") as peer:
        peer.handlers = {"fs/read_text_file": lambda params: {"content": "old\n"}}
        await peer.prompt("Look")
        peer.handlers = {"fs/read_text_file": lambda params: {"content": "old\nmine\n"}}
        await peer.prompt("Write")
        assert peer.sent_by_server("fs/write_text_file") == []
    assert texts(project)["a.txt"] == "old\n"
