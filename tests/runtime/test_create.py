import asyncio
import gc
import json
import signal
import subprocess
import sys
import textwrap
import warnings
from contextlib import closing

import anyio
import pytest

import pi_rpc
from pi_rpc import SessionManager, create_agent_session
from tests.support.commands import Lifeline
from tests.support.sessions import Heard, call, calls, transcript, write_settings
from tests.support.stored_sessions import store_session, traces


async def test_a_new_session_is_ready_and_has_sent_nothing(project, model):
    async with create_agent_session(cwd=project) as session:
        assert (session.phase, session.messages, model.requests) == ("idle", [], [])
        result = await session.prompt("Hello")
        assert (result.outcome, result.text) == ("completed", "Done.")
        submission = await session.submit("Again")
        assert (submission.disposition, session.phase) == ("started", "turn")


async def test_the_options_reach_the_request(project, model):
    @pi_rpc.tool
    def add(a: int, b: int) -> int:
        return a + b

    async with create_agent_session(
        cwd=project,
        model="claude-opus-5-5",
        thinking_level="low",
        scoped_models=["claude-opus-5-5", "claude-sonnet-5"],
        tools=["add", "read", "ls"],
        exclude_tools=["ls"],
        custom_tools=[add],
        resource_loader=pi_rpc.ResourceLoader(system_prompt="Be terse."),
    ) as session:
        expected = {"model": "claude-opus-5-5", "tools": ["add", "read"], "systemContains": "terse"}
        model.add({"text": "Yes.", "expect": expected})
        assert (await session.prompt("Hello")).text == "Yes."
        await session.cycle_model(save_default=False)
        assert (session.model.id, session.thinking_level) == ("claude-sonnet-5", "low")


async def test_parts_that_are_given_are_used_and_the_rest_is_built(project, elsewhere, agent_dir):
    write_settings(agent_dir, {"steeringMode": "all"})
    runtime = pi_rpc.ModelRuntime(environ={"ANTHROPIC_API_KEY": "k", "MODEL_ID": "mine"})
    async with create_agent_session(
        cwd=project,
        agent_dir=elsewhere,
        no_tools=True,
        permissions="readOnly",
        model_runtime=runtime,
        settings_manager=pi_rpc.SettingsManager.in_memory({"followUpMode": "all"}),
    ) as session:
        state = session.state()
    assert (state.steering_mode, state.follow_up_mode) == ("one-at-a-time", "all")
    assert (state.model.id, state.active_tools, state.permissions) == ("mine", [], "readOnly")
    assert session.session_file.is_relative_to(elsewhere)


async def test_cwd_is_the_option_else_that_of_the_manager_else_of_the_process(
    project, elsewhere, tmp_path, monkeypatch
):
    async def cwd_with(**options):
        async with create_agent_session(**options) as session:
            return session.cwd

    monkeypatch.chdir(tmp_path)
    in_memory = SessionManager.in_memory
    assert await cwd_with(cwd="project", session_manager=in_memory(elsewhere)) == project
    assert await cwd_with(session_manager=in_memory(elsewhere)) == elsewhere
    assert await cwd_with() == tmp_path.resolve()


@pytest.mark.parametrize("manager", [lambda: None, SessionManager.in_memory])
async def test_a_cwd_that_is_no_directory_is_refused(project, manager):
    with pytest.raises(pi_rpc.NotFoundError, match="typo"):
        async with create_agent_session(cwd=project / "typo", session_manager=manager()):
            pytest.fail("opened")


async def test_a_session_is_stored_unless_memory_is_asked_for(project, agent_dir, model):
    async with create_agent_session(session_manager=SessionManager.in_memory(project)) as session:
        await session.prompt("Hello")
    assert list(agent_dir.rglob("*")) == []
    async with create_agent_session(cwd=project) as session:
        await session.prompt("Hello")
    with SessionManager.open(session.session_file) as stored:
        assert transcript(stored.context.messages) == [("user", "Hello"), ("assistant", "Done.")]


async def test_a_stored_session_whose_cwd_is_gone_runs_elsewhere_only_if_asked(
    project, elsewhere, agent_dir, monkeypatch
):
    file = store_session(elsewhere).session_file
    elsewhere.rmdir()
    monkeypatch.chdir(project)
    before = traces(agent_dir)
    with pytest.raises(pi_rpc.MissingSessionCwdError) as raised:
        async with create_agent_session(session_manager=SessionManager.open(file)):
            pytest.fail("opened")
    error = raised.value
    assert (error.session_file, error.session_cwd) == (str(file), str(elsewhere))
    assert (error.fallback_cwd, traces(agent_dir)) == (str(project), before)
    async with create_agent_session(cwd=project, session_manager=SessionManager.open(file)) as s:
        assert s.cwd == project


async def test_a_snapshot_is_restored_even_if_its_cwd_is_gone(project, model):
    async with create_agent_session(cwd=project) as session:
        await session.prompt("Remember 42")
        snapshot = session.snapshot()
        await session.prompt("Forget it")
    project.rmdir()
    model.add({"text": "42", "expect": {"contains": "Remember 42", "lacks": "Forget it"}})
    async with create_agent_session(session_manager=SessionManager.restore(snapshot)) as restored:
        assert (restored.session_id, restored.session_file) == (session.session_id, None)
        assert (await restored.prompt("Which number?")).text == "42"


async def test_a_session_opens_although_the_directory_of_the_process_is_gone(
    project, elsewhere, monkeypatch
):
    monkeypatch.chdir(elsewhere)
    elsewhere.rmdir()
    async with create_agent_session(session_manager=SessionManager.create(project)) as session:
        assert session.cwd == project
    with pytest.raises(pi_rpc.NotFoundError):
        async with create_agent_session():
            pytest.fail("opened")


async def test_services_hold_no_session_and_one_can_be_made_from_them(project, agent_dir, model):
    write_settings(agent_dir, {"steeringMode": "banana"})
    services = await pi_rpc.create_agent_session_services(cwd=project)
    assert (services.cwd, services.agent_dir) == (project, agent_dir)
    assert ["steeringMode" in each.message for each in services.diagnostics] == [True]
    options = pi_rpc.SessionOptions(tools=["read"])
    async with pi_rpc.create_agent_session_from_services(services, options) as session:
        assert (session.services, session.active_tools) == (services, ["read"])
        assert (await session.prompt("Hello")).text == "Done."
    assert traces(agent_dir) == ({session.session_file: session.session_file.read_bytes()}, [])


async def by_exception(use, ready):
    async def fail():
        await ready()
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        await use(fail)


async def by_timeout(use, ready):
    async def expire():
        await ready()
        timeout.reschedule(0)
        await anyio.sleep_forever()

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await use(expire)


async def by_cancel_scope(use, ready):
    async def cancel():
        await ready()
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await use(cancel)
    assert scope.cancelled_caught


async def by_timeout_while_closing(use, ready):
    async def leave():
        await ready()
        timeout.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            await use(leave)


@pytest.mark.slow
@pytest.mark.parametrize(
    "leave", [by_exception, by_timeout, by_cancel_scope, by_timeout_while_closing]
)
async def test_however_the_block_is_left_the_run_settles_and_nothing_stays_behind(
    leave, project, agent_dir, model
):
    heard, files = Heard(), []

    async def use(then):
        async with create_agent_session(cwd=project) as session:
            session.subscribe(heard)
            files.append(session.session_file)
            await session.bash(f"({job.hold} sleep 999) >/dev/null &")
            await job.held()
            await session.submit("Wait")
            await then()

    with (
        closing(Lifeline(project / "tool")) as tool,
        closing(Lifeline(project / "job")) as job,
        warnings.catch_warnings(record=True) as warned,
    ):
        gc.collect()
        warnings.simplefilter("always", ResourceWarning)
        model.add(calls(call("bash", command=f"{tool.hold} sleep 999")))
        await leave(use, tool.held)
        assert [event.outcome for event in heard.of("agent_settled")] == ["aborted"]
        assert heard[-1].type == "session_shutdown"
        await tool.released()
        await job.released()
        gc.collect()
    assert [str(each.message) for each in warned] == []
    assert traces(agent_dir)[1] == []
    with SessionManager.open(files[0]) as stored:
        assert stored.context.messages[-1]["role"] == "toolResult"


async def test_a_prompt_that_times_out_is_aborted_and_the_session_goes_on(project, model):
    model.add({"text": "Half", "gateAfterText": "held"})

    async def expire():
        await model.reached("held")
        timeout.reschedule(0)

    async with create_agent_session(cwd=project) as session, anyio.create_task_group() as tasks:
        session.subscribe(heard := Heard())
        tasks.start_soon(expire)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                await session.prompt("Slow")
        assert (await session.prompt("Quick")).text == "Done."
    assert [event.outcome for event in heard.of("agent_settled")] == ["aborted", "completed"]


@pytest.mark.slow
async def test_ctrl_c_leaves_a_program_as_a_plain_keyboard_interrupt(project, model):
    program = """
        import asyncio, signal, pi_rpc

        async def main():
            async with pi_rpc.create_agent_session() as session:
                session.subscribe(lambda e: e.type == "agent_settled" and print(e.outcome))
                await session.prompt("Wait")

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted")
    """
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", textwrap.dedent(program)]
    with closing(Lifeline(project / "tool")) as tool:
        model.add(calls(call("bash", command=f"{tool.hold} sleep 999")))
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=project, text=True, **pipes) as process:
            await tool.held()
            process.send_signal(signal.SIGINT)
            assert process.communicate() == ("aborted\ninterrupted\n", "")
        await tool.released()


def imported_by(statement):
    report = "import json, sys; print(json.dumps(list(sys.modules)))"
    output = subprocess.check_output([sys.executable, "-c", f"{statement}; {report}"])
    return {name.partition(".")[0] for name in json.loads(output)}


@pytest.mark.slow
def test_importing_the_package_imports_nothing_heavy():
    assert not imported_by("import pi_rpc") & {"anyio", "asyncio", "pydantic"}
    heavy = {"PIL", "anthropic", "filelock", "jsonschema", "mcp", "pygls", "rich", "yaml"}
    assert not imported_by("from pi_rpc import *") & heavy


def test_the_package_lists_its_names_and_has_no_others():
    assert {"create_agent_session", "__version__"} <= set(dir(pi_rpc))
    assert not hasattr(pi_rpc, "create_session")
