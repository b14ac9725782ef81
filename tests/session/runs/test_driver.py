"""From a prompt to `agent_settled`."""

import anyio
import pytest

from pi_rpc import (
    BusyError,
    InvalidParamsError,
    ModelRuntime,
    NoActiveRunError,
    NoModelError,
    create_agent_session,
)
from tests.support.sessions import (
    Door,
    call,
    calls,
    failure,
    hook,
    on_disk,
    said,
    scripted_session,
    transcript,
)

HELD = {"text": "First.", "gate": "held"}


async def test_submit_returns_at_once_and_the_prompt_is_on_disk_before_the_model_answers(project):
    async with scripted_session(project, HELD) as (session, model, heard):
        assert not session.session_file.exists()
        submission = await session.submit("Hi")
        assert (submission.disposition, session.phase) == ("started", "turn")
        assert session.state().run_id == submission.run_id

        await model.reached("held")
        assert transcript(on_disk(session).context.messages) == [("user", "Hi")]
        model.open("held")
        await session.wait_for_idle()

        assert [event.run_id for event in heard.of("agent_settled")] == [submission.run_id]
        assert [event.phase for event in heard.of("phase_changed")] == ["turn", "idle"]
        assert session.state().run_id is None


async def test_a_session_that_saw_no_work_leaves_no_file(project):
    async with scripted_session(project) as (session, _, _):
        session.rename("Idle")
        await session.set_model("claude-opus-4-6")
        await session.submit("Never mind")
        await session.abort()

    assert not session.session_file.exists()


@pytest.mark.parametrize(
    ("reply", "kind", "told"),
    [
        (failure(400, message="Bad field."), "invalid_request", "Bad field."),
        (failure(401), "auth", "Check ANTHROPIC_API_KEY"),
        (failure(429, message="Your credit balance is too low"), "billing", "spending limits"),
        ({"text": "No.", "stopReason": "refusal"}, "refusal", ""),
    ],
)
async def test_lasting_trouble_settles_the_run_with_its_cause_and_no_retry(
    project, reply, kind, told
):
    async with scripted_session(project, reply, "Fine.") as (session, _, heard):
        result = await session.prompt("Hi")

        assert (result.outcome, result.aborted, result.error.kind) == ("error", False, kind)
        assert told in result.error.message
        assert [event.error for event in heard.of("agent_settled")] == [result.error]
        assert [event.will_retry for event in heard.of("agent_end")] == [False]
        assert (await session.prompt("Again")).text == "Fine."


async def test_with_no_credentials_a_prompt_says_what_to_set_and_changes_nothing(project):
    async with create_agent_session(cwd=project, model_runtime=ModelRuntime(environ={})) as session:
        with pytest.raises(NoModelError, match="ANTHROPIC_API_KEY"):
            await session.prompt("Hi")

        assert (session.phase, session.messages) == ("idle", [])


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"text": " \n"}, "text"),
        ({"text": "Hi", "streaming_behavior": "banana"}, "streaming_behavior"),
        ({"text": "", "images": [{"type": "image", "data": "aGk="}]}, "images.0.data"),
    ],
)
async def test_bad_input_names_its_field_and_changes_nothing(project, arguments, field):
    async with scripted_session(project) as (session, _, heard):
        with pytest.raises(InvalidParamsError) as refusal:
            await session.submit(**arguments)

        assert (refusal.value.data["field"], heard) == (field, [])


async def test_what_needs_an_idle_session_is_refused_while_the_run_and_its_queue_go_on(project):
    async with scripted_session(project, HELD, "Second.") as (session, model, _):
        await session.submit("One")
        queued = await session.follow_up("Two")
        for attempt in (session.prompt("Three"), session.compact(), session.branch(None)):
            with pytest.raises(BusyError, match="turn"):
                await attempt
        model.open("held")

        assert (await queued.wait()).text == "Second."


async def test_a_steer_for_a_run_that_is_over_is_refused_and_any_other_starts_a_run(project):
    async with scripted_session(project, "First.", "Second.") as (session, _, _):
        first = await session.prompt("One")
        with pytest.raises(NoActiveRunError):
            await session.submit("Late", streaming_behavior="steer", run_id=first.run_id)
        second = await session.steer("Two")

        assert (second.disposition, (await second.wait()).text) == ("started", "Second.")


async def test_the_input_hook_sees_raw_text_and_templates_are_expanded_after_it(project, agent_dir):
    (agent_dir / "prompts").mkdir()
    (agent_dir / "prompts" / "fix.md").write_text("Please fix $1.")
    async with scripted_session(project, "Fixed.") as (session, _, _):
        hook(session, "input", lambda event: {"text": event.text.replace("/fix it", "/fix a.py")})
        await session.prompt("/fix it")

    assert said(session) == ["Please fix a.py."]


async def test_input_that_a_hook_handles_has_no_run_to_wait_for(project):
    async with scripted_session(project) as (session, _, heard):
        hook(session, "input", lambda event: {"action": "handled"})
        result = await session.prompt("Hi")

        assert (result.to_json(), heard) == ({"disposition": "handled"}, [])


async def test_a_prompt_goes_with_next_turn_and_hook_messages_and_a_passing_system_prompt(project):
    answer = {"message": {"custom_type": "note", "content": "Hook"}, "system_prompt": "Be terse."}
    script = [calls(call("bash", command="true")), "First.", "Second."]
    async with scripted_session(project, *script) as (session, model, _):
        await session.bash("echo shell")
        session.next_turn("Aside")
        remove = hook(session, "before_agent_start", lambda event: answer)
        await session.prompt("Prompt")
        remove()
        await session.prompt("Later")

    assert transcript(session.messages)[:4] == [
        ("bashExecution", "shell\n"),
        ("user", "Prompt"),
        ("user", "Aside"),
        ("custom", "Hook"),
    ]
    systems = [request.body["system"][0]["text"] for request in model.requests]
    assert systems == ["Be terse.", "Be terse.", session.system_prompt]


async def test_a_prompt_whose_run_ends_before_it_is_stored_is_handed_back(project):
    door = Door()
    async with scripted_session(project) as (session, _, _):
        hook(session, "before_agent_start", door.wait)
        submission = await session.submit("Keep me")
        await door.reached.wait()
        submission.cancel()
        result = await submission.wait()

    assert (result.outcome, session.messages) == ("aborted", [])
    assert [(item.queue, item.text) for item in result.cleared] == [("prompt", "Keep me")]


async def test_cancelling_prompt_aborts_its_run(project):
    async with scripted_session(project, HELD) as (session, model, heard):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.prompt, "Hi")
            await model.reached("held")
            tasks.cancel_scope.cancel()

        assert (await heard.until("agent_settled")).outcome == "aborted"


async def test_leaving_the_session_in_mid_run_stores_the_partial_reply_and_settles(project):
    reply = {"text": "So far", "gateAfterText": "held"}
    async with scripted_session(project, reply) as (session, _, heard):
        submission = await session.submit("Hi")
        await session.follow_up("More")
        await heard.until("message_update", 2)

    assert [item.text for item in (await submission.wait()).cleared] == ["More"]
    assert heard.outline()[-2:] == ["agent_settled", "session_shutdown"]
    assert transcript(on_disk(session).context.messages)[-1] == ("assistant", "So far")


async def test_an_event_goes_to_extensions_then_listeners_and_a_replacement_goes_everywhere(
    project,
):
    def replace_reply(event):
        heard_before.append(len(heard.of("message_end")))
        return {"message": event.message | {"content": [{"type": "text", "text": "New"}]}}

    heard_before = []
    async with scripted_session(project, "Old") as (session, _, heard):
        hook(session, "message_end", replace_reply)
        result = await session.prompt("Hi")

    assert (heard_before, result.text) == ([0, 1], "New")
    assert said(session, "assistant") == ["New"]
    assert on_disk(session).context.messages == session.messages
    assert [event.message for event in heard.of("message_end")] == session.messages
    assert heard.of("turn_end")[0].message == session.messages[1]


async def test_a_listener_that_fails_or_leaves_does_not_disturb_the_others(project):
    leaver = []
    async with scripted_session(project, "Hello.") as (session, _, _):
        session.subscribe(lambda event: 1 / 0)
        leave = session.subscribe(lambda event: (leaver.append(event.type), leave()))

        assert (await session.prompt("Hi")).outcome == "completed"
        assert leaver == ["phase_changed"]


async def test_a_runs_usage_is_that_of_all_its_replies(project):
    usage = {"usage": {"input_tokens": 100, "output_tokens": 7}}
    script = [calls(call("bash", command="true"), **usage), {"text": "Done.", **usage}]
    async with scripted_session(project, *script) as (session, _, _):
        result = await session.prompt("Go")

    assert (result.usage["input"], result.usage["output"]) == (200, 14)


async def test_a_lone_surrogate_is_stored_and_kept_from_the_provider(project):
    async with scripted_session(project, "First.", "Second.") as (session, _, _):
        await session.submit("a\ud83d")
        result = await (await session.follow_up("b\ud83d")).wait()

    assert result.outcome == "completed"
    assert transcript(on_disk(session).context.messages)[::2] == [
        ("user", "a\ud83d"),
        ("user", "b\ud83d"),
    ]
