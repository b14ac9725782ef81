"""A run ends as pi's front ends expect, most of which know `agent_end` and not `agent_settled`."""

import json
from pathlib import Path

import anyio
import pytest

from pi_rpc.server.pi_lines import run_progress
from pi_rpc.session.checkpoints.recorder import Recorder
from tests.server.pi_lines.front_end import served
from tests.server.pi_lines.test_pi_dialect import prompts, with_extension
from tests.support.memory_server import held
from tests.support.sessions import call, calls

ENDLESS = "echo begun; sleep 600"


@pytest.fixture
def may_settle(monkeypatch):
    """Keeps each run between its `agent_end` and its `agent_settled` until this is set."""
    gate, finish = anyio.Event(), Recorder.finish

    async def slow_finish(self):
        await gate.wait()
        await finish(self)

    monkeypatch.setattr(Recorder, "finish", slow_finish)
    yield gate
    gate.set()


async def test_commands_straight_after_agent_end_find_the_session_idle(project, may_settle):
    async with served(project, "One.", "Two.") as front:
        await front.call("prompt", message="First")
        await front.event("agent_end")
        state, prompt = front.post("get_state"), front.post("prompt", message="Second")
        await front.call("abort_bash")  # It never waits, so both have arrived once it is answered.
        may_settle.set()
        assert (await front.result(state))["isStreaming"] is False
        assert await front.result(prompt) == {"disposition": "started"}
        await front.event("agent_settled", 2)
        assert await prompts(front) == ["First", "Second"]


async def test_a_run_that_is_slow_to_settle_holds_nothing_for_long(
    project, may_settle, monkeypatch
):
    monkeypatch.setattr(run_progress, "_LONGEST_HOLD", 0)
    async with served(project, "One.", "Two.") as front:
        await front.call("prompt", message="First")
        await front.event("agent_end")
        try:
            assert await front.call("prompt", message="Second") == {"disposition": "queued"}
        finally:
            may_settle.set()
        await front.event("agent_end", 2)
        assert await prompts(front) == ["First", "Second"]


async def test_an_abort_during_a_tool_ends_with_an_aborted_reply_everywhere(project):
    async with served(project, calls(call("bash", command=ENDLESS)), "Again.") as front:
        await front.call("prompt", message="Go")
        await front.event("tool_execution_update")
        await front.call("abort")
        sent = front.events("message_end")[-1]["message"]
        assert (sent["role"], sent["stopReason"], sent["content"]) == ("assistant", "aborted", [])
        assert front.events("turn_end")[-1]["message"] == sent
        assert front.events("agent_end")[-1]["messages"][-1] == sent
        assert (await front.call("get_messages"))["messages"][-1] == sent
        file = Path((await front.call("get_state"))["sessionFile"])
        entries = [json.loads(line) for line in file.read_text().splitlines()]
        assert [each["message"] for each in entries if "message" in each][-1] == sent
        assert await front.run("Once more") == {"type": "agent_settled", "aborted": False}


async def test_a_close_during_a_tool_is_no_abort_of_the_users(project):
    async with served(project, calls(call("bash", command=ENDLESS))) as front:
        await front.call("prompt", message="Go")
        await front.event("tool_execution_update")
    assert front.events("message_end")[-1]["message"]["role"] == "toolResult"


async def test_a_run_that_is_aborted_before_it_begins_still_has_an_agent_end(project):
    asking = """
        def setup(pi):
            @pi.on("before_agent_start")
            async def ask(event, ctx):
                await ctx.ui.confirm("Begin?")
        """
    async with served(project, **with_extension(project, asking)) as front:
        await front.call("prompt", message="Go")
        await front.event("extension_ui_request")
        await front.call("abort")
        ends = front.events("agent_start", "agent_end", "agent_settled")
        assert [each["type"] for each in ends] == ["agent_start", "agent_end", "agent_settled"]


async def test_a_failure_that_no_reply_shows_is_a_notification(project):
    async with served(project, calls(call("read", path="a.txt"))) as front:
        settled = await front.run("Go", limits={"maxTurns": 1})
        assert front.notifications() == [("error", settled["error"]["message"])]


async def test_an_abort_leaves_the_users_command_running(project):
    async with served(project, held()) as front:
        await front.start_held_run()
        waiting = "echo begun; until [ -e go ]; do sleep 0.01; done"
        command = front.post("bash", command=waiting)
        await front.event("bash_execution_update")
        await front.call("abort")
        assert front.events("agent_settled") == [{"type": "agent_settled", "aborted": True}]
        await front.call("abort")
        (project / "go").touch()
        assert (await front.result(command))["exitCode"] == 0


async def test_a_prompt_is_taken_during_a_run_that_only_a_late_steer_started(project):
    async with served(project, held(), "Two.") as front:
        await front.call("steer", message="Late")
        await front.model.reached("held")
        assert await front.call("prompt", message="Next") == {"disposition": "queued"}
        front.model.open("held")
        await front.event("agent_settled")
        assert await prompts(front) == ["Late", "Next"]


async def test_an_empty_session_has_no_last_text_and_nothing_to_compact(project):
    async with served(project) as front:
        assert await front.call("get_last_assistant_text") == {}
        error = await front.refusal("compact")
        start, end = front.events("compaction_start", "compaction_end")
        assert (start["reason"], end["errorMessage"]) == ("manual", error)


async def test_a_session_that_was_left_before_its_first_prompt_can_be_switched_to(project):
    async with served(project, "Hello.") as front:
        file = (await front.call("get_state"))["sessionFile"]
        await front.call("new_session")
        assert await front.call("switch_session", sessionPath=file) == {"cancelled": False}
        await front.run("Hi")
        assert "Hello." in Path(file).read_text()
