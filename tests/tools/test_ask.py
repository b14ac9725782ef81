"""The `ask` tool, with a scripted model and a scripted user."""

import pytest

from pi_rpc import SessionManager
from pi_rpc.tools.ask import OWN_WORDS
from tests.support.memory_server import served
from tests.support.questions import asked
from tests.support.sessions import Door, call, calls, said, scripted_session

WHICH = calls(call("ask", question="Which?\nIt is for the logo.", choices=["red", " red", "blue"]))
ON = {"tools": ["+ask"], "permissions": "ask"}


def answering(dialogs, *answers):
    async def ask_user(dialog):
        dialogs.append(dialog)
        return answers[len(dialogs) - 1]

    return ask_user


@pytest.mark.parametrize(
    ("answers", "told"),
    [
        (["blue"], "The user chose: blue"),
        ([OWN_WORDS, " teal "], "The user wrote: teal"),
        (["teal"], "The user wrote: teal"),
        ([OWN_WORDS, None], "The user wants none of these"),
        ([None], "The user gave no answer."),
        ([True], "The user gave no answer."),
    ],
)
async def test_the_user_chooses_writes_or_dismisses(project, answers, told):
    dialogs = []
    user = answering(dialogs, *answers)
    async with scripted_session(project, WHICH, "Done.", ask_user=user, **ON) as (session, _, _):
        await session.prompt("Go")
        assert said(session, "toolResult")[0].startswith(told)
    assert [(each.kind, each.options) for each in dialogs] == [
        ("select", ["red", "blue", OWN_WORDS]),
        ("input", None),
    ][: len(answers)]
    assert {(each.title, each.message) for each in dialogs} == {("Which?", "It is for the logo.")}


async def test_a_bad_question_is_not_put_and_one_without_choices_takes_text(project):
    bad = [{"question": " "}, *({"question": "Q", "choices": c} for c in ([""], [*"abcdefghijk"]))]
    reply, dialogs = calls(*(call("ask", **each) for each in (*bad, {"question": "Name?"}))), []
    user = answering(dialogs, "Ada")
    async with scripted_session(project, reply, "Done.", ask_user=user, **ON) as (session, _, _):
        await session.prompt("Go")
        causes = ["1 to 4000", "1 to 300", "at most 10", "wrote: Ada"]
        assert list(map(str.__contains__, said(session, "toolResult"), causes)) == [True] * 4
    assert [each.kind for each in dialogs] == ["input"]


async def test_with_nobody_to_ask_it_is_not_offered_and_that_is_no_mistake(project):
    async with scripted_session(project, **ON) as (session, _, _):
        session.configure(active_tools=["read", "ask"])
        assert (session.active_tools, session.state().diagnostics) == (["read"], [])


async def test_an_abort_withdraws_the_question(project):
    door = Door()
    async with scripted_session(project, WHICH, ask_user=door.wait, **ON) as (session, _, _):
        await session.submit("Go")
        await door.reached.wait()
        await session.abort()
        assert said(session, "toolResult") == ["The run was stopped before the user answered."]


async def test_after_a_restart_a_retry_asks_again(project):
    door = Door()
    async with scripted_session(project, WHICH, ask_user=door.wait, **ON) as (session, _, _):
        await session.submit("Go")
        await door.reached.wait()
    options = {"session_manager": SessionManager.open(session.session_file), **ON}
    user = answering([], "red")
    async with scripted_session(project, "Done.", ask_user=user, **options) as (session, _, _):
        await session.retry().wait()
        assert said(session, "toolResult") == ["The user chose: red"]


async def test_a_client_that_goes_away_has_not_dismissed_the_question(project):
    async with served(project, WHICH, tools=["+ask"]) as peer:
        await peer.call("initialize", initializationOptions={"dialogs": True})
        await peer.call("session/prompt", text="Go")
        file = (await peer.call("session/state"))["sessionFile"]
        await asked(peer, "client/dialog")
    async with scripted_session(project, session_manager=SessionManager.open(file)) as (
        session,
        *_,
    ):
        assert [each.status for each in session.interrupted.tool_calls] == ["pending"]
