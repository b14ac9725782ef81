import asyncio
import sys
import threading
from dataclasses import replace

import anyio
import pytest

from pi_rpc import AbortedError, ResourceLoader, ToolCall, ToolResult, tool
from pi_rpc.extensions import loading
from pi_rpc.extensions.hook_runner import Handler, HookRunner, waiting_for_user
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import AgentStart
from tests.support.extensions import extended_session, write_extension
from tests.support.sessions import Door, call, calls, scripted_session, sent

GOOD = "def setup(pi):\n    pi.register_command('good', print)\n"
HALF_DONE = """
def setup(pi):
    pi.register_command("half", print)
    pi.on("input", lambda event, ctx: {"action": "handled"})
    pi.register_provider("half", {"baseUrl": "http://[::1]", "api": "a", "models": [{"id": "m"}]})
    raise KeyError("oops")
"""


@pytest.fixture
def stuck():
    """What a plain handler can wait on for the whole test."""
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def setup(:", "SyntaxError"),
        ("import no_such_module", "No module named 'no_such_module' (a_bad.py, line 1)"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("x = 1", "no function setup(pi)"),
        ("def setup(pi): pi.on('tool_cal', print)", "Did you mean tool_call"),
        ("def setup(pi): pi.send_user_message('hi')", "session_start"),
        ("def setup(pi): pi.register_command('/two words', print)", "cannot name a command"),
        (HALF_DONE, "KeyError: 'oops' (a_bad.py, line 6)"),
    ],
)
async def test_an_extension_that_fails_to_load_is_named_and_leaves_nothing(
    project, agent_dir, source, cause
):
    bad = write_extension(agent_dir / "extensions" / "a_bad.py", source)
    write_extension(agent_dir / "extensions" / "good.py", GOOD)
    async with scripted_session(project, "Fine.") as (session, _, _):
        (diagnostic,) = session.state().diagnostics
        assert (diagnostic.severity, diagnostic.path) == ("error", str(bad))
        assert cause in diagnostic.message
        assert [each.name for each in session.commands] == ["good"]
        assert session.services.model_runtime.find("half", "m") is None
        assert (await session.prompt("Hi")).text == "Fine."


async def test_a_setup_that_never_returns_is_given_up_on(project, monkeypatch, stuck):
    monkeypatch.setattr(loading, "UNATTENDED_TIMEOUT", 0.05)
    async with extended_session(project, lambda pi: stuck.wait(), "Fine.") as (session, _, _):
        (diagnostic,) = session.state().diagnostics
        assert "took more than" in diagnostic.message
        assert session.state().permissions == "ask"
        assert (await session.prompt("Hi")).text == "Fine."


async def stray_cancellation(event, ctx):
    raise asyncio.CancelledError


def interrupt(event, ctx):
    raise KeyboardInterrupt


async def generator_exit(event, ctx):
    raise GeneratorExit


RUN_HOOKS = [
    "before_agent_start",
    "context",
    "message_update",
    "tool_result",
    "message_end",
    "turn_end",
    "agent_end",
    "agent_settled",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "handler",
    [
        lambda e, ctx: 1 / 0,
        lambda e, ctx: sys.exit(1),
        stray_cancellation,
        interrupt,
        generator_exit,
    ],
)
async def test_a_handler_that_raises_is_named_and_the_run_goes_on(project, handler):
    hooks = {"input", *RUN_HOOKS} - {"context"}  # That one holds the request back.

    def setup(pi):
        for hook in hooks:
            pi.on(hook, handler)

    script = [calls(call("bash", command="true")), "Done."]
    async with extended_session(project, setup, *script) as (session, _, heard):
        (source,) = session.services.extensions.sources
        assert (await session.prompt("Go")).text == "Done."
    failures = heard.of("extension_error")
    assert {each.event for each in failures} == hooks
    assert {each.extension_path for each in failures} == {source}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "plain"),
    [("tool_call", True), ("agent_settled", True), *((hook, False) for hook in RUN_HOOKS)],
)
async def test_abort_gets_past_a_handler_that_never_returns_and_names_it(
    project, hook, plain, stuck
):
    def setup(pi):
        def block(event, ctx):
            unsubscribe()
            ctx.ui.notify("stuck")
            stuck.wait()

        async def sleep(event, ctx):
            unsubscribe()
            ctx.ui.notify("stuck")
            await anyio.sleep_forever()

        unsubscribe = pi.on(hook, block if plain else sleep)

    script = [calls(call("bash", command="true")), {"text": "Done.", "repeat": True}]
    async with extended_session(project, setup, *script) as (session, _, heard):
        await session.submit("Go")
        await heard.until("notice")
        await session.abort()
        assert (session.phase, len(heard.of("agent_settled"))) == ("idle", 1)
        assert (await session.prompt("Again")).text == "Done."
    (failure,) = heard.of("extension_error")
    assert (failure.event, failure.error) == (
        hook,
        "It had not returned when the work was aborted.",
    )


@pytest.mark.parametrize("culprit", ["handler", "tool"])
async def test_abort_gets_past_async_code_that_blocks_and_the_extension_works_on(
    project, culprit, stuck
):
    def setup(pi):
        def block_if(guilty):
            if guilty:
                pi.context.ui.notify("stuck")
                stuck.wait()

        @pi.on("tool_call")
        async def guard(event, ctx):
            block_if(event.input["block"] and culprit == "handler")

        @pi.register_tool
        async def work(block: bool):
            block_if(block)
            return "Worked."

    script = [calls(call("work", block=True)), calls(call("work", block=False)), "Done."]
    async with extended_session(project, setup, *script) as (session, _, heard):
        first = await session.submit("Go")
        await heard.until("notice")
        await session.abort()
        assert (await first.wait()).outcome == "aborted"
        assert (await session.prompt("Again")).text == "Done."
        assert session.messages[-2]["content"] == [{"type": "text", "text": "Worked."}]


async def test_an_aborted_tool_streams_and_says_how_far_it_got(project):
    def setup(pi):
        @pi.register_tool
        async def work(call: ToolCall):
            try:
                await call.report("Half")
                await anyio.sleep_forever()
            finally:
                call.result_if_aborted = ToolResult.error("Half done.")

    async with extended_session(project, setup, calls(call("work"))) as (session, _, heard):
        await session.submit("Go")
        await heard.until("tool_execution_update")
        await session.abort()
        assert session.messages[-1]["content"] == [{"type": "text", "text": "Half done."}]
    assert heard.of("extension_error") == []


@pytest.mark.parametrize("name", ["plain", "blocking", "sleeping"])
async def test_a_tool_that_never_returns_is_named_and_its_signal_is_aborted(project, name, stuck):
    signals = []

    def setup(pi):
        def begin():
            signals.append(pi.context.signal)
            pi.context.ui.notify("stuck")

        @pi.register_tool
        def plain():
            begin()
            stuck.wait()

        @pi.register_tool
        async def blocking():
            begin()
            stuck.wait()

        @pi.register_tool
        async def sleeping():
            begin()
            await anyio.sleep_forever()

    async with extended_session(project, setup, calls(call(name))) as (session, _, heard):
        (source,) = session.services.extensions.sources
        await session.submit("Go")
        await heard.until("notice")
        assert not signals[0].aborted
        await session.abort()
        assert signals[0].aborted
    (failure,) = heard.of("extension_error")
    assert (failure.extension_path, failure.event) == (source, f"tool:{name}")


async def test_a_tool_that_waits_for_the_user_is_not_blamed_for_an_abort(project):
    def setup(pi):
        @pi.register_tool
        async def ask():
            return await pi.context.ui.input("Name?")

    door = Door()
    opening = extended_session(project, setup, calls(call("ask")), ask_user=door.wait)
    async with opening as (session, _, heard):
        await session.submit("Go")
        await door.reached.wait()
        await session.abort()
    assert heard.of("extension_error") == []


async def test_abort_gets_past_a_preview_that_blocks(project, stuck):
    def setup(pi):
        async def preview(arguments):
            pi.context.ui.notify("stuck")
            stuck.wait()

        pi.register_tool(replace(tool(name="work")(lambda: "Worked."), preview=preview))

    opening = extended_session(project, setup, calls(call("work")), approve=Door().wait)
    async with opening as (session, _, heard):
        submission = await session.submit("Go")
        await heard.until("notice")
        await session.abort()
        assert (await submission.wait()).outcome == "aborted"


async def test_an_aborted_reload_drops_the_stuck_extension_and_loads_the_rest(
    project, monkeypatch, stuck
):
    loop, hanging, loads = asyncio.get_running_loop(), anyio.Event(), []

    def hangs_the_second_time(pi):
        loads.append(pi)
        if len(loads) == 2:
            loop.call_soon_threadsafe(hanging.set)
            stuck.wait()

    setups = [hangs_the_second_time, lambda pi: pi.register_command("good", print)]
    async with extended_session(project, setups) as (session, _, _):
        culprit, _ = session.services.extensions.sources
        monkeypatch.setattr(loading, "UNATTENDED_TIMEOUT", float("inf"))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.reload)
            await hanging.wait()
            await session.abort()
        (diagnostic,) = session.state().diagnostics
        assert (diagnostic.path, "after an abort" in diagnostic.message) == (culprit, True)
        assert [each.name for each in session.commands] == ["good"]
        assert session.state().permissions == "ask"


async def test_background_tasks_cannot_end_the_server_and_end_with_their_extension(project):
    tasks, ended = [], threading.Event()

    async def leave():
        sys.exit(3)

    async def watch():
        try:
            await anyio.sleep_forever()
        finally:
            ended.set()

    async def start(event, ctx):
        tasks.extend([asyncio.create_task(watch()), asyncio.create_task(leave())])

    def setup(pi):
        pi.on("agent_start", start)

    async with extended_session(project, setup, "Fine.") as (session, _, _):
        assert (await session.prompt("Go")).text == "Fine."
        assert not ended.is_set()
        await session.reload()
        assert await anyio.to_thread.run_sync(ended.wait, 30)
    assert isinstance(tasks[1].exception(), SystemExit)


async def test_a_handler_cannot_spoil_the_history_through_an_event(project):
    def setup(pi):
        pi.on("message_start", lambda event, ctx: event.message.clear())
        pi.on("turn_end", lambda event, ctx: event.message.clear())
        pi.on("agent_end", lambda event, ctx: event.messages[0].clear())

    async with extended_session(project, setup, "Fine.") as (session, _, _):
        assert (await session.prompt("Go")).outcome == "completed"
        assert [each["content"][0]["text"] for each in session.messages] == ["Go", "Fine."]


async def test_a_handler_cannot_spoil_a_message_that_is_stored_outside_a_turn(project):
    handled = threading.Event()

    def setup(pi):
        pi.on("message_end", lambda event, ctx: event.message.update(output="Spoilt."))
        pi.on("message_end", lambda event, ctx: handled.set())

    async with extended_session(project, setup) as (session, _, _):
        await session.bash("printf kept")
        assert await anyio.to_thread.run_sync(handled.wait, 10)
        assert session.messages[-1]["output"] == "kept"


@pytest.mark.parametrize(
    ("hook", "handler"),
    [
        ("context", lambda event, ctx: 1 / 0),
        ("context", lambda event, ctx: {"mesages": []}),
        ("before_provider_request", lambda event, ctx: sys.exit(1)),
        ("before_provider_request", lambda event, ctx: event.payload.update(x=object())),
        ("before_provider_headers", lambda event, ctx: event.headers.update(x=5)),
    ],
)
async def test_a_request_that_a_handler_fails_on_is_held_until_it_is_mended(project, hook, handler):
    broken = [True]

    def setup(pi):
        pi.on(hook, lambda event, ctx: handler(event, ctx) if broken else None)

    async with extended_session(project, setup, "Fine.") as (session, model, heard):
        (source,) = session.services.extensions.sources
        result = await session.prompt("Go")
        assert (result.outcome, model.requests) == ("error", [])
        assert result.error.message.startswith(
            f"The request was not sent, since the extension {source} failed in {hook}."
        )
        broken.clear()
        assert (await session.retry().wait()).text == "Fine."
    assert [each.event for each in heard.of("extension_error")] == [hook]


@pytest.mark.parametrize("hook", ["tool_result", "message_end"])
async def test_a_result_that_a_handler_fails_on_is_neither_sent_nor_stored(project, hook):
    def scrub(event, ctx):
        raise ValueError(f"Cannot scrub {event}")

    (project / "a.txt").write_text("the password\n")
    script = [calls(call("read", path="a.txt")), "Done."]
    opening = extended_session(project, lambda pi: pi.on(hook, scrub), *script)
    async with opening as (session, model, _):
        assert (await session.prompt("Go")).text == "Done."
        assert "is withheld" in sent(model.requests[-1])
        assert "the password" not in sent(model.requests[-1]) + session.session_file.read_text()


async def test_a_message_may_have_fields_of_its_own_and_needs_no_timestamp(project):
    def setup(pi):
        pi.on("message_end", lambda event, ctx: {"message": {**event.message, "mine": 1}})
        extra = {"role": "user", "content": "Be brief."}
        pi.on("context", lambda event, ctx: {"messages": [*event.messages, extra]})

    async with extended_session(project, setup, "Fine.") as (session, model, _):
        await session.prompt("Go")
        assert [each["mine"] for each in session.messages] == [1, 1]
    assert "Be brief." in sent(model.requests[0])


async def test_a_message_with_no_content_is_refused(project):
    def setup(pi):
        pi.on("context", lambda event, ctx: {"messages": [{"role": "user"}]})

    async with extended_session(project, setup) as (session, _, heard):
        await session.prompt("Go")
    assert [each.error for each in heard.of("extension_error")] == [
        "Its answer was not used: user.content: is required"
    ]


async def test_abort_frees_a_prompt_that_an_input_hook_holds(project, stuck):
    def setup(pi):
        pi.on("input", lambda event, ctx: ctx.ui.notify("stuck") or stuck.wait())

    async def abort_when_stuck():
        await heard.until("notice")
        await session.abort()

    async with extended_session(project, setup) as (session, model, heard):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(abort_when_stuck)
            with pytest.raises(AbortedError):
                await session.prompt("Go")
        assert (session.phase, model.requests) == ("idle", [])


async def test_a_person_may_take_longer_than_the_handlers_deadline():
    async def handler(event, signal):
        before = anyio.current_effective_deadline()
        with waiting_for_user():
            during = anyio.current_effective_deadline()
        return before, during, anyio.current_effective_deadline()

    asked = HookRunner().ask(Handler("a", handler), AgentStart(), AbortSignal(), tuple, timeout=60)
    before, during, after = await asked
    assert before <= after < during == float("inf")


async def test_of_two_commands_with_one_name_the_first_counts(project):
    paths = [write_extension(project / name, GOOD) for name in ("one.py", "two.py")]
    loader = ResourceLoader(extensions=paths)
    async with scripted_session(project, resource_loader=loader) as (session, _, _):
        assert [each.path for each in session.commands] == [str(paths[0])]
        assert [each.path for each in session.state().diagnostics] == [str(paths[1])]
