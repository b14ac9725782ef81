"""Approvals where they meet buffers, the wait before a write, and a change of mode."""

from contextlib import asynccontextmanager

import pytest

from tests.support.memory_server import served
from tests.support.questions import answer, asked, tool_results
from tests.support.sessions import call, calls
from tests.support.wire import notification

ALLOW = {"decision": "allow"}
EDIT = call("edit", path="a.txt", edits=[{"oldText": "two", "newText": "2"}])
WRITE = call("write", path="a.txt", content="new\n")
MINE = "mine\none\ntwo\n"


@asynccontextmanager
async def editor(project, reply, **options):
    (project / "a.txt").write_text("one\ntwo\n")
    async with served(project, reply, "Ok.") as peer:
        await peer.call(
            "initialize",
            capabilities={"workspace": {"applyEdit": True}},
            initializationOptions={"approvals": True, **options},
        )
        yield peer


def save(peer, path):
    path.write_text(MINE)


def type_in_a_buffer(peer, path):
    document = {"uri": path.as_uri(), "version": 1, "text": MINE}
    peer.send(notification("textDocument/didOpen", textDocument=document))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "interfere", "waiting_for"),
    [
        (WRITE, type_in_a_buffer, "client/approve"),
        (WRITE, type_in_a_buffer, "client/diagnostics"),
        (WRITE, save, "client/diagnostics"),
        (call("write", path="b.txt", content="new\n"), save, "client/diagnostics"),
        (EDIT, save, "client/diagnostics"),
    ],
)
async def test_what_the_user_did_after_seeing_the_patch_is_never_written_over(
    project, change, interfere, waiting_for
):
    path = project / change["arguments"]["path"]
    async with editor(project, calls(change), diagnostics=True) as peer:
        await peer.call("session/prompt", text="Go")
        if waiting_for != "client/approve":
            answer(peer, await asked(peer, "client/approve"), ALLOW)
        request = await asked(peer, waiting_for)
        interfere(peer, path)
        answer(peer, request, ALLOW if waiting_for == "client/approve" else None)
        await peer.event("agent_settled")
    ((is_error, said),) = tool_results(peer)
    assert (is_error, "Read it again" in said) == (True, True)
    assert peer.sent_by_server("workspace/applyEdit") == []
    assert path.read_text() == (MINE if interfere is save else "one\ntwo\n")


@pytest.mark.parametrize(("path", "written"), [("b.txt", True), ("./a.txt", False)])
async def test_an_amendment_is_held_to_the_file_that_was_shown_only_if_it_goes_there(
    project, path, written
):
    async with editor(project, calls(WRITE)) as peer:
        await peer.call("session/prompt", text="Go")
        request = await asked(peer, "client/approve")
        (project / "a.txt").write_text(MINE)
        answer(peer, request, {**ALLOW, "args": {"path": path, "content": "amended\n"}})
        await peer.event("agent_settled")
    assert (project / "a.txt").read_text() == MINE
    assert (project / "b.txt").exists() == written
    assert ("It ran with" in tool_results(peer)[0][1]) == written


async def test_a_mode_that_is_set_during_the_reply_gets_one_question_at_a_time(project):
    second = call("edit", path="a.txt", edits=[{"oldText": "new", "newText": "newer"}])
    async with editor(project, calls(WRITE, second, gate="held")) as peer:
        await peer.call("session/configure", permissions="auto")
        await peer.call("session/prompt", text="Go")
        await peer.model.reached("held")
        await peer.call("session/configure", permissions="ask")
        peer.model.open("held")
        for count in (1, 2):
            answer(peer, await asked(peer, "client/approve", count), ALLOW)
        await peer.event("agent_settled")
    assert (project / "a.txt").read_text() == "newer\n"


@pytest.mark.parametrize("mode", ["readOnly", "ask"])
async def test_a_call_that_has_not_begun_obeys_a_stricter_mode(project, mode):
    reply = calls(call("bash", command="touch ran"), call("read", path="a.txt"))
    async with editor(project, reply, hooks=["tool_call"]) as peer:
        await peer.call("session/configure", permissions="auto")
        await peer.call("session/prompt", text="Go")
        answer(peer, await asked(peer, "client/hook"), None)
        request = await asked(peer, "client/hook", 2)
        await peer.call("session/configure", permissions=mode)
        answer(peer, request, None)
        await peer.event("agent_settled")
    assert not (project / "ran").exists()


async def test_a_yes_does_not_count_once_the_session_is_read_only(project):
    async with editor(project, calls(WRITE)) as peer:
        await peer.call("session/prompt", text="Go")
        request = await asked(peer, "client/approve")
        await peer.call("session/configure", permissions="readOnly")
        answer(peer, request, ALLOW)
        await peer.event("agent_settled")
    assert (project / "a.txt").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(
    ("more", "text"),
    [
        ({"arguments": {"path": "a.txt", "content": "amended\n"}}, "one\ntwo\n"),
        ({"_meta": {"by": "me"}, "args": None}, "new\n"),
    ],
)
async def test_a_misspelt_amendment_does_not_let_the_original_run(project, more, text):
    async with editor(project, calls(WRITE)) as peer:
        await peer.call("session/prompt", text="Go")
        answer(peer, await asked(peer, "client/approve"), ALLOW | more)
        await peer.event("agent_settled")
    assert (project / "a.txt").read_text() == text
