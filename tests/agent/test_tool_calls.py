"""Every tool call gets exactly one result."""

import asyncio
import sys
from dataclasses import replace

import anyio
import pytest

from pi_rpc import Tool, ToolError, ToolResult, tool
from tests.support.sample_entries import usage
from tests.support.sessions import Door, call, calls, hook, on_disk, said, scripted_session


def raw_tool(act, **fields):
    async def execute(call):
        return act(call)

    return Tool(name="t", description="t", parameters={"type": "object"}, execute=execute, **fields)


def raising(error):
    def act(*_):
        raise error

    return act


def tool_events(heard):
    return [
        (event.type.removeprefix("tool_execution_"), event.tool_name)
        if event.type != "message_end"
        else ("result", event.message["toolName"])
        for event in heard.of("tool_execution_start", "tool_execution_end", "message_end")
        if event.type != "message_end" or event.message["role"] == "toolResult"
    ]


async def answer_to(project, reply, *tools, hooks=None):
    """The one result that a reply's call gets, in a run that then goes on."""
    async with scripted_session(project, reply, "Done.", custom_tools=tools) as (session, _, heard):
        for name, function in (hooks or {}).items():
            hook(session, name, function)
        result = await session.prompt("Go")
        assert (result.outcome, result.text) == ("completed", "Done.")
        assert [stage for stage, _ in tool_events(heard)] == ["start", "end", "result"]
        assert on_disk(session).context.messages == session.messages
    return session.messages[2]


@tool
async def double(n: int):
    return str(2 * n)


async def test_calls_that_read_run_at_once_end_as_they_finish_and_are_stored_in_order(project):
    a, b = Door(), Door()
    script = [calls(call("a"), call("b")), "Done."]
    tools = [a.tool("a", read_only=True), b.tool("b", read_only=True)]
    async with scripted_session(project, *script, custom_tools=tools) as (session, _, heard):
        await session.submit("Go")
        await a.reached.wait()
        await b.reached.wait()
        b.open()
        await heard.until("tool_execution_end")
        a.open()
        await session.wait_for_idle()

    assert tool_events(heard) == [
        *[("start", "a"), ("start", "b"), ("end", "b"), ("end", "a")],
        *[("result", "a"), ("result", "b")],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("reading", ["", "a", "b", "c", "ac"])
async def test_a_call_that_may_change_something_overlaps_no_other(project, reading):
    steps = []

    def stepping(name):
        @tool(name=name, read_only=name in reading)
        async def step():
            steps.append(name)
            await anyio.wait_all_tasks_blocked()
            steps.append(name)

        return step

    script, tools = [calls(*map(call, "abc")), "Done."], [*map(stepping, "abc")]
    async with scripted_session(project, *script, custom_tools=tools) as (session, _, heard):
        await session.prompt("Go")

    assert "".join(steps) == "aabbcc"
    assert tool_events(heard) == [(s, name) for s in ("start", "end", "result") for name in "abc"]


async def test_each_call_of_a_reply_finds_the_files_as_the_one_before_left_them(project):
    reply = calls(
        call("write", path="new.sh", content="echo one"),
        call("bash", command="sh new.sh"),
        call("edit", path="new.sh", edits=[{"oldText": "one", "newText": "two"}]),
        call("bash", command="sh new.sh > out"),
        call("read", path="out"),
    )
    async with scripted_session(project, reply, "Done.") as (session, _, _):
        await session.prompt("Go")

    _, first, _, _, second = said(session, "toolResult")
    assert (first, second) == ("one\n", "two\n")


async def test_one_sequential_tool_makes_every_call_of_the_reply_wait_its_turn(project):
    door = Door()
    door.open()
    script = [calls(call("a"), call("b")), "Done."]
    tools = [door.tool("a"), door.tool("b", sequential=True)]
    async with scripted_session(project, *script, custom_tools=tools) as (session, _, heard):
        await session.prompt("Go")

    assert tool_events(heard) == [(s, name) for name in "ab" for s in ("start", "end", "result")]


async def test_an_abort_tells_a_call_that_was_running_from_one_that_never_ran(project):
    door = Door()
    tools = [door.tool(sequential=True)]
    reply = calls(call("door"), call("write", path="a.txt", content="x"))
    async with scripted_session(project, reply, custom_tools=tools) as (session, _, heard):
        await session.submit("Go")
        await door.reached.wait()
        await session.abort()

    running, waiting = said(session, "toolResult")
    assert "part of its work" in running
    assert waiting.startswith("Not run")
    assert [end.duration_ms is None for end in heard.of("tool_execution_end")] == [False, True]
    assert not (project / "a.txt").exists()


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (calls(call("triple")), "There is no tool 'triple'. Your tools: read,"),
        (calls(call("double", n="many")), "n: Input should be a valid integer"),
        (calls({"name": "double", "arguments": '{"n": 1'}), "not valid JSON"),
        (calls({"name": "double", "arguments": "[1]"}), "must be a JSON object"),
        (calls(call("double", n=1), stopReason="max_tokens"), "reached the output limit"),
    ],
)
async def test_a_faulty_call_is_not_run_and_the_model_is_told_why(project, reply, told):
    result = await answer_to(project, reply, double)

    assert result["isError"]
    assert "durationMs" not in result
    assert told in result["content"][0]["text"]


@pytest.mark.parametrize(
    "value", ["1e999", "1" + "0" * 400, '"\\ud83d"', "[" * 250 + "]" * 250, "[" * 600 + "]" * 600]
)
async def test_arguments_that_strain_json_still_get_a_result_and_are_stored(project, value):
    reply = calls({"name": "double", "arguments": f'{{"n": [{value}]}}'}, chunkSize=2000)

    assert (await answer_to(project, reply, double))["isError"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("act", "told"),
    [
        (raising(ToolError("Try a smaller one.")), "Try a smaller one."),
        (raising(KeyError("k")), "The tool failed: KeyError: 'k'"),
        (raising(asyncio.CancelledError()), "The tool failed: CancelledError"),
        (lambda _: sys.exit(3), "The tool failed: SystemExit: 3"),
        (lambda _: "text", "returned str, not a ToolResult"),
        (lambda _: ToolResult(content=["text"]), "cannot be stored"),
        (lambda _: ToolResult.text("x", details=object()), "cannot be stored"),
    ],
)
async def test_a_faulty_tool_gives_an_error_result(project, act, told):
    result = await answer_to(project, calls(call("t")), raw_tool(act))

    assert result["isError"]
    assert told in result["content"][0]["text"]


async def test_a_tool_whose_check_fails_on_amended_arguments_gives_an_error_result(project):
    picky = raw_tool(raising(AssertionError), check_arguments=lambda given: {"n": given["n"]})
    hooks = {"tool_call": lambda event: event.input.clear()}

    result = await answer_to(project, calls(call("t", n=1)), picky, hooks=hooks)

    assert result["content"][0]["text"] == "The tool failed: KeyError: 'n'"


@pytest.mark.parametrize("summarize", [raising(KeyError("k")), lambda arguments: "a title"])
async def test_a_faulty_title_does_not_keep_a_tool_from_running(project, summarize):
    result = await answer_to(
        project, calls(call("double", n=2)), replace(double, summarize=summarize)
    )

    assert result["content"][0]["text"] == "4"


async def test_a_hook_sees_checked_arguments_and_may_amend_them(project):
    seen = []

    def amend(event):
        seen.append(dict(event.input))
        event.input["n"] = 10

    result = await answer_to(
        project, calls(call("double", n="2")), double, hooks={"tool_call": amend}
    )

    assert (seen, result["content"][0]["text"]) == ([{"n": 2}], "20")


@pytest.mark.parametrize(
    ("guard", "told"),
    [
        (lambda event: {"block": True, "reason": "Not today."}, "Not today."),
        (raising(ValueError("oops")), "ValueError: oops"),
        (lambda event: event.input.update(n="many"), "spoiled the arguments"),
    ],
)
async def test_a_hook_that_refuses_or_fails_blocks_the_call(project, guard, told):
    result = await answer_to(
        project, calls(call("double", n=2)), double, hooks={"tool_call": guard}
    )

    assert result["isError"]
    assert "durationMs" not in result
    assert told in result["content"][0]["text"]


async def test_a_hook_may_replace_every_part_of_a_result(project):
    spent = usage(input=7) | {"totalTokens": 7}
    answer = {"content": "other", "details": {"a": 1}, "is_error": True, "usage": spent}
    hooks = {"tool_result": lambda event: answer}

    result = await answer_to(project, calls(call("double", n=2)), double, hooks=hooks)

    assert (result["content"][0]["text"], result["details"]) == ("other", {"a": 1})
    assert (result["isError"], result["usage"]) == (True, spent)


@pytest.mark.parametrize(("second", "requests"), [(call("t"), 1), (call("double", n=1), 2)])
async def test_the_model_is_asked_again_unless_every_result_terminates(project, second, requests):
    tools = [raw_tool(lambda _: ToolResult(content=[], terminate=True)), double]
    script = [calls(call("t"), second), "Done."]
    async with scripted_session(project, *script, custom_tools=tools) as (session, model, _):
        result = await session.prompt("Go")

    assert (result.outcome, len(model.requests)) == ("completed", requests)


async def test_output_is_streamed_while_a_tool_runs_and_not_after(project):
    reports = []

    async def execute(call):
        reports.append(call.report)
        await call.report("early")
        await anyio.lowlevel.checkpoint()
        return ToolResult.text("done")

    tools = [replace(raw_tool(None), execute=execute)]
    script = [calls(call("t")), "Done."]
    async with scripted_session(project, *script, custom_tools=tools) as (session, _, heard):
        await session.prompt("Go")
        await reports[0]("late")

    assert [update.delta for update in heard.of("tool_execution_update")] == ["early"]
