import anyio
import pytest

from pi_rpc import BusyError, InvalidParamsError
from tests.support.sessions import hook, on_disk, scripted_session, sent, transcript

ENDLESS = "echo started; sleep 600"


async def test_a_command_streams_is_stored_and_reaches_the_model_unless_excluded(project):
    async with scripted_session(project, "Seen.", permissions="readOnly") as (s, model, heard):
        result = await s.bash("echo public; exit 3")
        await s.bash("echo private", exclude_from_context=True)

        assert (result.output, result.exit_code, result.cancelled) == ("public\n", 3, False)
        assert "".join(e.delta for e in heard.of("bash_execution_update")) == "public\nprivate\n"
        assert [e.phase for e in heard.of("phase_changed")] == ["shell", "idle"] * 2
        assert [m["output"] for m in on_disk(s).context.messages] == ["public\n", "private\n"]
        await s.prompt("Well?")

    assert "Exit code: 3" in sent(model.requests[0])
    assert "private" not in sent(model.requests[0])


async def test_an_abort_ends_a_command_keeps_its_output_and_hands_back_the_queue(project):
    async with scripted_session(project) as (s, _, heard), anyio.create_task_group() as tasks:
        tasks.start_soon(s.bash, ENDLESS)
        await heard.until("bash_execution_update")
        with pytest.raises(BusyError, match="shell"):
            await s.prompt("Hi")
        await s.steer("Queued")

        assert [item.text for item in await s.abort()] == ["Queued"]
        assert (s.phase, transcript(s.messages)) == ("idle", [("bashExecution", "started\n")])
        assert s.messages[0]["cancelled"]


async def test_a_command_leaves_a_runs_phase_alone_and_keeps_the_session_busy_after_it(project):
    script = [{"text": "First.", "gate": "held"}, {"text": "Seen.", "expect": {"contains": "out"}}]
    async with scripted_session(project, *script) as (session, model, heard):
        ended = anyio.Event()

        async def stand_in(event):
            await ended.wait()
            return {"result": {"output": "out", "exit_code": 0}}

        hook(session, "user_bash", stand_in)
        run = await session.submit("Go")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.bash, "anything")
            await model.reached("held")
            model.open("held")
            await run.wait()
            await session.follow_up("And?")
            ended.set()
            await session.wait_for_idle()

            assert [text for _, text in transcript(session.messages)][2:] == [
                "out",
                "And?",
                "Seen.",
            ]
        phases = [event.phase for event in heard.of("phase_changed")]
        assert phases == ["turn", "shell", "idle", "turn", "idle"]


async def test_a_blank_command_is_refused_and_one_that_cannot_start_says_why(project):
    async with scripted_session(project) as (session, _, _):
        with pytest.raises(InvalidParamsError, match="command"):
            await session.bash(" ")
        project.rmdir()
        result = await session.bash("true")

        assert (result.exit_code, session.phase) == (126, "idle")
        assert str(project) in result.output
