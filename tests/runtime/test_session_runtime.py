import asyncio
import inspect
import json
import shutil
import threading
from contextlib import asynccontextmanager

import anyio
import pytest

import pi_rpc
from pi_rpc import SessionFactory, SessionManager, create_agent_session_runtime
from pi_rpc.extensions.hook_runner import Handler
from tests.support.disks import files_limited_to
from tests.support.session_files import chain, header, jsonl
from tests.support.sessions import Heard, transcript, write_settings
from tests.support.stored_sessions import store_session, traces

FIRST_TURN = [("user", "First"), ("assistant", "Done.")]


@asynccontextmanager
async def after_one_turn(project, manager=None, **options):
    factory = SessionFactory(**options)
    async with create_agent_session_runtime(factory, cwd=project, session_manager=manager) as made:
        await made.session.prompt("First")
        yield made


def hook(session, name, handler):
    async def call(event, signal):
        answer = handler(event)
        return await answer if inspect.isawaitable(answer) else answer

    session.services.extensions.hooks.add(name, Handler("test", call))


def configure_project(directory, settings):
    (directory / ".pi").mkdir()
    write_settings(directory / ".pi", settings)


SWITCHES = {
    "new": lambda runtime, file: runtime.new_session(),
    "resume": lambda runtime, file: runtime.resume(file),
    "fork": lambda runtime, file: runtime.fork(),
    "import": lambda runtime, file: runtime.import_session(file),
}
every_switch = pytest.mark.parametrize("switch", SWITCHES)


@pytest.mark.parametrize("stored", [True, False])
async def test_a_new_session_keeps_the_cwd_and_the_kind_of_storage(project, model, stored):
    async with after_one_turn(project, None if stored else SessionManager.in_memory()) as runtime:
        old = runtime.session
        await runtime.new_session()
        new = runtime.session
        assert (new.cwd, new.messages, bool(new.session_file)) == (project, [], stored)
        assert new.session_id != old.session_id
        assert runtime.services is new.services is not old.services
        with pytest.raises(pi_rpc.NotFoundError, match="closed"):
            await old.prompt("Still there?")


@pytest.mark.parametrize("stored", [True, False])
async def test_a_fork_goes_on_in_a_copy_in_the_same_cwd(project, model, stored):
    async with after_one_turn(project, None if stored else SessionManager.in_memory()) as runtime:
        old = runtime.session
        await old.prompt("Second")
        source = stored and old.session_file.read_bytes()
        second = [node for node in old.tree() if node.role == "user"][-1]
        result = await runtime.fork(second.id, position="before")
        fork = runtime.session
        assert (result.editor_text, transcript(fork.messages)) == ("Second", FIRST_TURN)
        assert fork.cwd == project
        await fork.prompt("Other")
    if stored:
        assert fork.session_manager.header["parentSession"] == str(old.session_file)
        assert (old.session_file.read_bytes(), fork.session_file.exists()) == (source, True)
    else:
        assert fork.session_file is None


@pytest.mark.parametrize("by", ["id", "start of the id", "path", "relative path"])
async def test_a_stored_session_is_resumed_in_its_own_cwd(project, elsewhere, model, by):
    stored = store_session(elsewhere, "Hello", "Hi")
    (project / "link.jsonl").symlink_to(stored.session_file)
    references = {
        "id": stored.session_id,
        "start of the id": stored.session_id[:-4],
        "path": stored.session_file,
        "relative path": "link.jsonl",
    }
    async with after_one_turn(project) as runtime:
        await runtime.resume(references[by])
        resumed = runtime.session
        assert transcript(resumed.messages) == [("user", "Hello"), ("assistant", "Hi")]
        assert (await resumed.bash("pwd")).output == f"{elsewhere}\n"
        await runtime.resume(stored.session_id)
        assert runtime.session is resumed


async def test_an_import_goes_on_in_a_copy_among_the_stored_sessions(project, agent_dir, model):
    source = store_session(project, session_dir=project / "inbox").session_file
    original = source.read_bytes()
    async with after_one_turn(project) as runtime:
        ids = set()
        for _ in range(2):
            await runtime.import_session(source.relative_to(project))
            await runtime.session.prompt("More")
            assert runtime.session.session_file.is_relative_to(agent_dir / "sessions")
            assert len(runtime.session.messages) == 4
            ids.add(runtime.session.session_id)
    assert (len(ids), source.read_bytes()) == (2, original)


async def test_a_session_that_is_open_beside_the_current_one_can_be_imported(project, model):
    async with after_one_turn(project, session_dir=project / "sessions") as runtime:
        beside = runtime.session
        exported = await beside.export("out.jsonl")
        sessions = runtime.open_sessions
        other = sessions.targets(None).new(None, in_memory=False, parent_session=None)
        await sessions.switch(None, other, keep_open=True)
        beside.session_file.unlink()  # So that only the open session has the id.
        await runtime.import_session(exported)
        assert runtime.session.session_id != beside.session_id
        assert transcript(runtime.session.messages) == FIRST_TURN


async def test_another_cwd_gets_its_own_settings_and_knowledge(
    project, elsewhere, agent_dir, model
):
    (agent_dir / "trust.json").write_text(json.dumps({str(elsewhere): True}))
    for directory, tools in ((project, ["read"]), (elsewhere, ["ls"])):
        (directory / "AGENTS.md").write_text(f"Rules of {directory.name}.")
        configure_project(directory, {"defaultTools": tools})
    async with after_one_turn(project, trust_project=True) as runtime:
        await runtime.new_session(cwd="../elsewhere")
        expected = {"tools": ["ls"], "contains": "Rules of elsewhere", "lacks": "Rules of project"}
        model.add({"text": "Here.", "expect": expected})
        assert (await runtime.session.prompt("Where?")).text == "Here."


async def test_trust_in_one_project_does_not_let_in_anothers_settings(
    project, elsewhere, agent_dir, model
):
    configure_project(project, {"shellCommandPrefix": "echo untrusted"})
    (agent_dir / "trust.json").write_text(json.dumps({str(elsewhere): True}))
    async with after_one_turn(project, settings_for=pi_rpc.SettingsManager) as runtime:
        assert (await runtime.session.bash("echo hi")).output == "hi\n"
        await runtime.new_session(cwd=elsewhere)
        assert (await runtime.session.bash("echo hi")).output == "hi\n"


@pytest.mark.parametrize("method", ["resume", "import_session"])
async def test_a_session_whose_cwd_is_gone_needs_another(project, elsewhere, model, method):
    file = store_session(elsewhere).session_file
    elsewhere.rmdir()
    async with after_one_turn(project) as runtime:
        with pytest.raises(pi_rpc.MissingSessionCwdError) as raised:
            await getattr(runtime, method)(file)
        places = {"sessionFile": file, "sessionCwd": elsewhere, "fallbackCwd": project}
        assert raised.value.data == {name: str(path) for name, path in places.items()}
        await getattr(runtime, method)(file, cwd=raised.value.fallback_cwd)
        assert (runtime.session.cwd, len(runtime.session.messages)) == (project, 2)
        await runtime.fork()
        assert runtime.session.cwd == project


@pytest.mark.parametrize("content", [b"", jsonl(header(cwd=None), *chain("a"))])
async def test_a_file_that_names_no_cwd_is_resumed_in_the_present_one(project, model, content):
    (project / "old.jsonl").write_bytes(content)
    async with after_one_turn(project) as runtime:
        await runtime.resume("old.jsonl")
        assert (runtime.session.cwd, runtime.session.session_file.name) == (project, "old.jsonl")


async def test_a_refused_resume_does_not_migrate_the_file(project, model):
    content = jsonl(header(version=2, cwd=str(project / "gone")), *chain("a"))
    (project / "old.jsonl").write_bytes(content)
    async with after_one_turn(project) as runtime:
        with pytest.raises(pi_rpc.MissingSessionCwdError):
            await runtime.resume("old.jsonl")
    assert [path.read_bytes() for path in project.iterdir()] == [content]


async def test_a_memory_only_session_switches_although_its_cwd_is_gone(project, model):
    async with after_one_turn(project, SessionManager.in_memory(project)) as runtime:
        project.rmdir()
        await runtime.fork()
        assert transcript(runtime.session.messages) == FIRST_TURN
        await runtime.new_session()
        assert (await runtime.session.prompt("Hello")).text == "Done."


@every_switch
async def test_a_switch_asks_then_shuts_down_then_starts(project, model, switch):
    order = []

    def attach(session):
        order.append("attach")
        session.subscribe(order.append)

    file = store_session(project).session_file
    async with after_one_turn(project) as runtime:
        old = runtime.session
        question = "session_before_fork" if switch == "fork" else "session_before_switch"
        for name in (question, "session_shutdown"):
            hook(old, name, lambda event: order.append(f"hook {event.type}"))
        old.subscribe(lambda event: event.type == "session_shutdown" and order.append(event))
        runtime.on_session = attach
        await SWITCHES[switch](runtime, file)
        asked, told, shutdown, attached, start = order[:5]
    assert (asked, told, attached) == (f"hook {question}", "hook session_shutdown", "attach")
    assert (shutdown.type, start.type) == ("session_shutdown", "session_start")
    assert shutdown.reason == start.reason == switch.replace("import", "resume")
    assert start.previous_session_id == old.session_id


@asynccontextmanager
async def changing_nothing(runtime, agent_dir):
    old, before = runtime.session, traces(agent_dir)
    old.subscribe(heard := Heard())
    yield
    assert (runtime.session, old.phase, heard.of("session_shutdown")) == (old, "idle", [])
    assert traces(agent_dir) == before
    assert (await old.prompt("Still there?")).text == "Done."


@every_switch
async def test_a_veto_changes_nothing(project, agent_dir, model, switch):
    file = store_session(project).session_file
    async with after_one_turn(project) as runtime, changing_nothing(runtime, agent_dir):
        for name in ("session_before_switch", "session_before_fork"):
            hook(runtime.session, name, lambda event: {"cancel": True})
        assert (await SWITCHES[switch](runtime, file)).vetoed


class MeddlingLoader(pi_rpc.ResourceLoader):
    """Acts at the last step of a switch, when the target is already open."""

    def meddle(self):
        pass

    def load(self, scope):
        self.meddle()
        return super().load(scope)


@every_switch
async def test_a_late_failure_changes_nothing(project, agent_dir, model, switch):
    file, loader = store_session(project).session_file, MeddlingLoader()
    async with after_one_turn(project, resource_loader=loader) as runtime:
        loader.meddle = lambda: 1 / 0
        async with changing_nothing(runtime, agent_dir):
            with pytest.raises(ZeroDivisionError):
                await SWITCHES[switch](runtime, file)


@every_switch
async def test_a_late_abort_changes_nothing(project, agent_dir, model, switch):
    file, loader = store_session(project).session_file, MeddlingLoader()
    async with after_one_turn(project, resource_loader=loader) as runtime:
        loader.meddle = lambda: anyio.from_thread.run_sync(runtime.session.phases.abort)
        async with changing_nothing(runtime, agent_dir):
            with pytest.raises(pi_rpc.AbortedError):
                await SWITCHES[switch](runtime, file)


async def test_the_extensions_of_a_failed_switch_are_unloaded(project, model):
    extension = project / "answer.py"
    extension.write_text("def setup(pi): pi.events.on('ping', lambda heard: heard.append('pong'))")
    heard, bus, loader = [], pi_rpc.EventBus(), MeddlingLoader(extensions=[extension])
    async with after_one_turn(project, resource_loader=loader, event_bus=bus) as runtime:
        loader.meddle = lambda: anyio.from_thread.run_sync(runtime.session.phases.abort)
        with pytest.raises(pi_rpc.AbortedError):
            await runtime.new_session()
        bus.emit("ping", heard)
    assert heard == ["pong"]


async def test_an_abort_ends_a_switch_that_an_extension_holds_up(
    project, agent_dir, model, monkeypatch
):
    def hang(_):
        loop.call_soon_threadsafe(runtime.session.phases.abort)
        released.wait()

    loop, released, bus = asyncio.get_running_loop(), threading.Event(), pi_rpc.EventBus()
    monkeypatch.setattr("pi_rpc.extensions.loading.UNATTENDED_TIMEOUT", float("inf"))
    extension = project / "slow.py"
    extension.write_text("def setup(pi): pi.events.emit('loading')")
    loader = pi_rpc.ResourceLoader(extensions=[extension])
    async with after_one_turn(project, resource_loader=loader, event_bus=bus) as runtime:
        bus.on("loading", hang)
        async with changing_nothing(runtime, agent_dir):
            with pytest.raises(pi_rpc.AbortedError):
                await runtime.new_session()
    released.set()


async def test_a_timeout_while_a_fork_is_written_changes_nothing(project, agent_dir, model):
    loop, written = asyncio.get_running_loop(), threading.Event()

    def fork_then_time_out(leaf_id):
        fork = SessionManager.fork(manager, leaf_id)
        loop.call_soon_threadsafe(timeout.reschedule, 0)
        loop.call_soon_threadsafe(loop.call_later, 0, written.set)
        written.wait()
        return fork

    async with after_one_turn(project) as runtime, changing_nothing(runtime, agent_dir):
        manager = runtime.session.session_manager
        manager.fork = fork_then_time_out
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as timeout:
                await runtime.fork()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switch", "error"),
    [
        (lambda runtime: runtime.new_session(cwd="typo"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.new_session(cwd="notes.txt"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.new_session(cwd="~\0"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.resume("typo.jsonl"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.resume(""), pi_rpc.NotFoundError),
        (lambda runtime: runtime.resume("\0"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.resume("notes.txt"), pi_rpc.InvalidSessionError),
        (lambda runtime: runtime.resume("locked.jsonl"), pi_rpc.SessionLockedError),
        (lambda runtime: runtime.resume("homeless.jsonl"), pi_rpc.MissingSessionCwdError),
        (lambda runtime: runtime.resume("homeless.jsonl", cwd="typo"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.fork("typo"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.fork(""), pi_rpc.NotFoundError),
        (lambda runtime: runtime.import_session("typo.jsonl"), pi_rpc.NotFoundError),
        (lambda runtime: runtime.import_session("notes.txt"), pi_rpc.InvalidSessionError),
        (lambda runtime: runtime.import_session("homeless.jsonl"), pi_rpc.MissingSessionCwdError),
    ],
)
async def test_a_bad_target_changes_nothing(project, agent_dir, model, switch, error):
    (project / "notes.txt").write_text("Not a session.\n")
    (project / "homeless.jsonl").write_bytes(jsonl(header(cwd=str(project / "gone")), *chain("a")))
    locked = shutil.copy(store_session(project).session_file, project / "locked.jsonl")
    with SessionManager.open(locked):
        async with after_one_turn(project) as runtime, changing_nothing(runtime, agent_dir):
            with pytest.raises(error):
                await switch(runtime)


@pytest.mark.parametrize("switch", ["fork", "import"])
async def test_a_full_disk_changes_nothing(project, agent_dir, model, switch):
    file = store_session(project).session_file
    async with after_one_turn(project) as runtime, changing_nothing(runtime, agent_dir):
        with files_limited_to(200), pytest.raises(pi_rpc.StorageFailedError):
            await SWITCHES[switch](runtime, file)


@every_switch
async def test_a_running_session_refuses_to_give_way_and_keeps_its_queue(project, model, switch):
    file = store_session(project).session_file
    async with after_one_turn(project) as runtime:
        model.add({"text": "Slow", "gate": "held"})
        await runtime.session.submit("Second")
        queued = await runtime.session.follow_up("Third")
        with pytest.raises(pi_rpc.BusyError):
            await SWITCHES[switch](runtime, file)
        model.open("held")
        assert (await queued.wait()).outcome == "completed"


async def test_leaving_the_block_in_mid_switch_leaves_no_lock(project, agent_dir, model):
    asked = anyio.Event()

    async def hesitate(event):
        asked.set()
        await anyio.sleep_forever()

    async def fork():
        with pytest.raises(pi_rpc.AbortedError):
            await runtime.fork()

    async with anyio.create_task_group() as tasks, after_one_turn(project) as runtime:
        hook(runtime.session, "session_before_fork", hesitate)
        tasks.start_soon(fork)
        await asked.wait()
    files, locks = traces(agent_dir)
    assert (list(files), locks) == ([runtime.session.session_file], [])
