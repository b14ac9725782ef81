"""The loop, as a session's listeners and its model see it."""

from itertools import pairwise

import anyio

from tests.support.sessions import (
    Door,
    call,
    calls,
    hook,
    on_disk,
    said,
    scripted_session,
    transcript,
)

CACHE_MARK = b',"cache_control":{"type":"ephemeral"}'


async def test_a_run_with_a_tool_sends_its_events_in_pis_order(project):
    (project / "a.txt").write_text("alpha")
    script = [calls(call("read", path="a.txt")), "It says alpha."]
    async with scripted_session(project, *script) as (session, _, heard):
        result = await session.prompt("Read a.txt")

        assert heard.outline() == [
            "phase_changed",
            "agent_start",
            *("turn_start", "message_start:user", "message_end:user"),
            *("message_start:assistant", "message_end:assistant"),
            *("tool_execution_start", "tool_execution_end"),
            *("message_start:toolResult", "message_end:toolResult", "turn_end"),
            *("turn_start", "message_start:assistant", "message_end:assistant", "turn_end"),
            "agent_end",
            "phase_changed",
            "agent_settled",
        ]
        assert (result.outcome, result.text) == ("completed", "It says alpha.")
        assert transcript(session.messages) == [
            ("user", "Read a.txt"),
            ("assistant", ""),
            ("toolResult", "alpha"),
            ("assistant", "It says alpha."),
        ]
        stored = on_disk(session).context
        assert stored.messages == session.messages == heard.of("agent_end")[0].messages
        assert stored.entry_ids == [event.entry_id for event in heard.of("message_end")]
        assert [end.entry_ids for end in heard.of("turn_end")] == [
            stored.entry_ids[1:3],
            stored.entry_ids[3:],
        ]


async def test_a_reply_streams_in_pieces_between_its_start_and_end(project):
    async with scripted_session(project, {"text": ["Hel", "lo"]}) as (session, _, heard):
        await session.prompt("Hi")

    events = heard.of("message_start", "message_update", "message_end")[2:]
    pieces = [event.assistant_message_event for event in events[1:-1]]
    assert [(piece["type"], piece.get("delta")) for piece in pieces] == [
        ("text_start", None),
        ("text_delta", "Hel"),
        ("text_delta", "lo"),
        ("text_end", None),
    ]


async def test_a_slow_listener_holds_the_stream_back_and_an_abort_still_acts(project):
    door = Door()
    async with scripted_session(project, {"text": ["a", "b"]}) as (session, _, heard):
        session.subscribe(lambda event: None, drain=door.wait)
        submission = await session.submit("Hi")
        await door.reached.wait()
        await anyio.wait_all_tasks_blocked()
        await session.abort()

    assert len(heard.of("message_update")) == 1
    assert (await submission.wait()).outcome == "aborted"


async def test_model_level_tools_and_system_prompt_are_read_afresh_for_each_turn(project):
    door = Door()
    script = [calls(call("door")), "Done."]
    async with scripted_session(project, *script, custom_tools=[door.tool()]) as (s, model, _):
        await s.submit("Go")
        await door.reached.wait()
        await s.set_model("claude-opus-4-6")
        s.configure(thinking_level="high", active_tools=["read"])
        door.open()
        await s.wait_for_idle()

    first, second = (request.body for request in model.requests)
    assert (first["model"], second["model"]) == ("scripted-model", "claude-opus-4-6")
    assert second["output_config"] == {"effort": "high"}
    assert [tool["name"] for tool in second["tools"]] == ["read"]
    assert "not cat or sed" in first["system"][0]["text"]
    assert "not cat or sed" not in second["system"][0]["text"]


async def test_each_request_starts_with_the_bytes_of_the_last_but_for_its_cache_marks(project):
    (project / "a.txt").write_text("alpha é")
    script = [*[calls(call("read", path="a.txt"), text="Again.")] * 3, "Done.", "Bye."]
    async with scripted_session(project, *script) as (session, model, _):
        await session.prompt("Go")
        await session.prompt("Thanks")

    bodies = [request.raw.replace(CACHE_MARK, b"") for request in model.requests]
    for earlier, later in pairwise(bodies):
        assert later.startswith(earlier[: earlier.rindex(b'],"max_tokens"')])


async def test_the_context_hook_rewrites_a_request_and_not_the_history(project):
    reply = {"text": "Hello.", "expect": {"contains": "rewritten", "lacks": "typed"}}
    async with scripted_session(project, reply) as (session, _, _):
        hook(session, "context", lambda e: {"messages": [e.messages[0] | {"content": "rewritten"}]})
        await session.prompt("typed")

    assert said(session) == ["typed"]
