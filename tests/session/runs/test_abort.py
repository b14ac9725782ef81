"""An abort at any instant ends the run once, loses nothing and leaves the session working."""

from collections import Counter
from itertools import count

import anyio
import pytest

from pi_rpc import SessionManager, ToolCall, tool
from pi_rpc.testing import ScriptedModel
from tests.support.histories import assistant, user
from tests.support.sessions import (
    NO_WAITS,
    Door,
    Heard,
    call,
    calls,
    failure,
    holding,
    hook,
    on_disk,
    scripted_session,
    summary,
    transcript,
)

INPUTS = ["prompt", "steer", "follow-up", "next turn"]
PAIRS = [
    ("agent_start", "agent_end"),
    ("turn_start", "turn_end"),
    ("message_start", "message_end"),
    ("tool_execution_start", "tool_execution_end"),
    ("compaction_start", "compaction_end"),
    ("auto_retry_start", "auto_retry_end"),
    ("summarization_retry_scheduled", "summarization_retry_finished"),
]


@tool
async def echo(call: ToolCall):
    await call.report("output")
    return "echoed"


def eventful_script():
    """A retry, two tools, a compaction that is itself retried, an overflow and a follow-up."""
    return [
        {"text": "Still here.", "when": {"lastMessageContains": "Are you there?"}},
        summary(**failure(529)),
        summary("Notes.", repeat=True),
        failure(529),
        calls(call("echo"), call("echo"), usage={"input_tokens": 127_000}),
        failure(400, message="prompt is too long"),
        "Done.",
        "Followed up.",
    ]


async def abort_after(project, instant):
    """Checks one aborted run. If the abort came too late, gives the counts of its events."""
    options = {
        "settings": NO_WAITS | {"compaction": {"keepRecentTokens": 1}},
        "session_manager": holding(project, user("old"), assistant("reply")),
        "custom_tools": [echo],
    }
    async with scripted_session(project, *eventful_script(), **options) as (session, _, heard):
        session.next_turn("next turn")
        run = await session.submit("prompt")
        waiting = [run, await session.steer("steer"), await session.follow_up("follow-up")]
        heard.clear()
        leave = session.subscribe(lambda _: len(heard) == instant and run.cancel())
        result, *_ = [await submission.wait() for submission in waiting]
        leave()

        where = f"after {[event.type for event in heard[:instant]]}"
        counts = Counter(event.type for event in heard)
        assert (counts["agent_settled"], heard[-1].type) == (1, "agent_settled"), where
        assert all(counts[start] == counts[end] for start, end in PAIRS), where
        in_time = instant <= len(heard) - 2  # The last two events announce the outcome.
        assert result.outcome == ("aborted" if in_time else "completed"), where

        stored = [
            entry["message"] for entry in on_disk(session).get_entries() if "message" in entry
        ]
        delivered = [text for role, text in transcript(stored[2:]) if role == "user"]
        undelivered = [item.text for item in [*(result.cleared or ()), *session.state().queue]]
        assert sorted(delivered + undelivered) == sorted(INPUTS), where
        assert stored[2:] == [event.message for event in heard.of("message_end")], where

        assert (await session.prompt("Are you there?")).text == "Still here.", where
        assert on_disk(session).context == session.session_manager.context, where
        return None if in_time else counts


@pytest.mark.slow
async def test_an_abort_after_each_event_of_an_eventful_run_in_turn(project):
    for instant in count(1):
        if whole_run := await abort_after(project, instant):
            break

    assert all(whole_run[start] for start, _ in PAIRS)
    assert (whole_run["compaction_start"], whole_run["tool_execution_update"]) == (2, 2)


async def test_an_abort_does_not_wait_for_a_hook_that_never_returns(project, monkeypatch):
    monkeypatch.setattr("pi_rpc.extensions.hook_runner.CLOSING_GRACE", 0.001)
    hooks = ["agent_start", "context", "message_update", "tool_call", "turn_end"]
    model = ScriptedModel(fallback=lambda body: calls(call("echo")))
    options = {"custom_tools": [echo], "session_manager": SessionManager.in_memory(project)}
    async with scripted_session(project, model=model, **options) as (session, _, _):
        for name in hooks:
            door = Door()
            remove = hook(session, name, door.wait)
            submission = await session.submit("Go")
            await door.reached.wait()
            await session.abort()
            remove()

            assert (session.phase, (await submission.wait()).outcome) == ("idle", "aborted"), name


async def test_an_abort_in_mid_stream_keeps_the_partial_reply_from_the_model(project):
    script = [
        {"text": "Half a", "gateAfterText": "never"},
        {"text": "Whole.", "expect": {"lacks": "Half a"}},
    ]
    async with scripted_session(project, *script) as (session, _, heard):
        await session.submit("Go")
        await heard.until("message_update", 2)
        await session.abort()

        assert transcript(session.messages)[-1] == ("assistant", "Half a")
        assert session.messages[-1]["stopReason"] == "aborted"
        assert (await session.prompt("Again")).text == "Whole."


async def test_two_aborts_at_once_settle_one_run_and_a_late_one_does_nothing(project):
    async with scripted_session(project, {"gate": "never"}) as (session, model, heard):
        await session.submit("Go")
        await model.reached("never")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.abort)
            tasks.start_soon(session.abort)
        session.subscribe(late := Heard())

        assert (await session.abort(), late) == ([], [])
        assert [event.aborted for event in heard.of("agent_settled")] == [True]
