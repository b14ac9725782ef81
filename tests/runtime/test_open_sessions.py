import shutil
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio
import pytest

import pi_rpc
from pi_rpc.runtime import session_table
from pi_rpc.runtime.open_sessions import OpenSessions, Startup
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.abort import background_tasks
from tests.support.sessions import call, calls, transcript, write_settings
from tests.support.stored_sessions import store_session, traces


@asynccontextmanager
async def connected(cwd, session_dir=None, **startup):
    factory = pi_rpc.SessionFactory(session_dir=session_dir)
    async with background_tasks() as tasks:
        sessions = OpenSessions(factory, Startup(cwd=cwd, **startup), Frontend(), tasks)
        try:
            yield sessions
        finally:
            await sessions.close_all()


async def new(sessions, cwd=None, *, keep_open=True, addressed=None):
    target = sessions.targets(addressed).new(cwd, in_memory=False, parent_session=None)
    await sessions.switch(addressed, target, keep_open=keep_open, signal=pi_rpc.AbortSignal())
    return sessions.peek(None)


async def resume(sessions, reference, *, keep_open=False):
    signal = pi_rpc.AbortSignal()
    await sessions.resume(None, str(reference), None, keep_open=keep_open, signal=signal)
    return sessions.peek(None)


async def test_the_current_session_is_created_on_first_use_and_after_a_close(project):
    async with connected(project) as sessions:
        assert sessions.peek(None) is None
        first = await sessions.get(None)
        assert await sessions.get(None) is await sessions.get(first.session_id) is first
        await sessions.close(None)
        with pytest.raises(pi_rpc.NotFoundError, match=first.session_id):
            await sessions.get(first.session_id)
        assert await sessions.get(None) is not first


async def test_the_startup_chooses_only_the_first_session(project, elsewhere):
    async def first_two(**startup):
        async with connected(project, **startup) as sessions:
            first = await sessions.get(None)
            await sessions.close(None)
            assert (await sessions.get(None)).messages == []
            return first

    assert (await first_two(continue_latest=True)).messages == []
    here, there = store_session(project), store_session(elsewhere)
    assert (await first_two(continue_latest=True)).session_id == here.session_id
    assert (await first_two(session=there.session_id)).cwd == elsewhere
    assert (await first_two(in_memory=True)).session_file is None


async def test_a_first_session_whose_cwd_is_gone_is_refused_until_another_is_chosen(
    project, elsewhere
):
    stored = store_session(elsewhere)
    elsewhere.rmdir()
    async with connected(project, session=stored.session_id) as sessions:
        for _ in range(2):
            with pytest.raises(pi_rpc.MissingSessionCwdError) as raised:
                await sessions.get(None)
            assert raised.value.fallback_cwd == str(project)
        assert (await new(sessions)).cwd == project


async def test_sessions_run_at_once_each_in_its_own_directory(project, elsewhere, model):
    async with connected(project) as sessions:
        running = {}
        for directory in (project, elsewhere):
            name = directory.name
            write = call("write", path="mine.txt", content=name)
            when = {"lastMessageContains": f"Sign as {name}"}
            model.add(calls(write, call("bash", command="pwd >pwd.txt"), gate=name, when=when))
            running[directory] = await (await new(sessions, directory)).submit(f"Sign as {name}")
            await model.reached(name)
        assert [session.phase for session in sessions.sessions] == ["turn", "turn"]
        for directory, submission in reversed(running.items()):
            model.open(directory.name)
            assert (await submission.wait()).outcome == "completed"
            assert (directory / "mine.txt").read_text() == directory.name
            assert (directory / "pwd.txt").read_text() == f"{directory}\n"


async def test_a_switch_closes_the_session_addressed_and_no_other(project):
    async with connected(project) as sessions:
        first, second = await new(sessions), await new(sessions)
        third = await new(sessions, keep_open=False, addressed=first.session_id)
        assert set(sessions.sessions) == {second, third}


async def test_the_hundred_and_first_session_is_refused(project):
    async with connected(project) as sessions:
        for _ in range(100):
            last = await new(sessions)
        with pytest.raises(pi_rpc.TooLargeError) as raised:
            await new(sessions)
        assert (raised.value.data, sessions.peek(None)) == ({"limit": 100}, last)
        await new(sessions, keep_open=False)
        await sessions.close(None)
        await new(sessions)
        assert len(sessions.sessions) == 100


async def test_resuming_an_open_session_goes_back_to_it(project):
    async with connected(project) as sessions:
        first, second = await new(sessions), await new(sessions)
        assert await resume(sessions, first.session_file, keep_open=True) is first
        assert await resume(sessions, first.session_id) is first
        assert sessions.sessions == [first, second]
        assert await resume(sessions, second.session_id) is second
        assert sessions.sessions == [second]


async def test_a_relative_path_starts_from_the_session_addressed(project, elsewhere):
    for directory in (project, elsewhere):
        shutil.move(store_session(directory).session_file, directory / "saved.jsonl")
    async with connected(elsewhere) as sessions:
        await resume(sessions, "saved.jsonl")
        await new(sessions, project)
        assert (await resume(sessions, "saved.jsonl")).cwd == project


async def test_a_copy_of_an_open_session_cannot_be_opened_beside_it(project, agent_dir):
    file = store_session(project).session_file
    copy = shutil.copy(file, project / "copy.jsonl")
    async with connected(project) as sessions:
        await resume(sessions, file)
        before = traces(agent_dir)
        with pytest.raises(pi_rpc.ConflictError, match="Import"):
            await resume(sessions, copy, keep_open=True)
        assert traces(agent_dir) == before
        assert (await resume(sessions, copy)).session_file == copy


async def test_only_an_idle_session_is_closed_but_shutting_down_closes_all(
    project, agent_dir, model
):
    model.add({"text": "Never", "gate": "held"})
    async with connected(project) as sessions:
        idle, busy = await new(sessions), await new(sessions)
        submission = await busy.submit("Wait")
        await model.reached("held")
        with pytest.raises(pi_rpc.BusyError):
            await sessions.close(None)
        with pytest.raises(pi_rpc.BusyError):
            await resume(sessions, idle.session_id)
        assert (sessions.peek(None), busy.phase) == (busy, "turn")
    assert ((await submission.wait()).outcome, traces(agent_dir)[1]) == ("aborted", [])


async def test_only_a_closed_session_is_deleted_and_it_goes_to_the_trash(project, agent_dir):
    stored = store_session(project)
    async with connected(project) as sessions:
        await resume(sessions, stored.session_id)
        for reference in (stored.session_id, stored.session_id[:-4], str(stored.session_file)):
            with pytest.raises(pi_rpc.ConflictError, match="Close it"):
                await sessions.delete(reference)
        await sessions.close(None)
        await sessions.delete(stored.session_id)
        with pytest.raises(pi_rpc.NotFoundError):
            await sessions.delete(stored.session_id)
    with pi_rpc.SessionManager.open(agent_dir / "pi-rpc/trash" / stored.session_file.name) as kept:
        assert transcript(kept.context.messages) == [("user", "Hello"), ("assistant", "Hi")]


async def test_the_list_says_which_sessions_are_open(project, elsewhere):
    async def listed(*, every_cwd=False, query=None):
        found = await sessions.stored(project, every_cwd=every_cwd, query=query)
        return {summary.first_message: summary.open for summary in found}

    opened = store_session(project, "apples")
    store_session(project, "pears")
    store_session(elsewhere, "plums")
    async with connected(project) as sessions:
        await resume(sessions, opened.session_id)
        assert await listed() == {"apples": True, "pears": False}
        assert await listed(every_cwd=True, query="PLUM") == {"plums": False}


async def test_the_session_directory_is_the_option_else_the_variable_else_the_setting(
    project, agent_dir, monkeypatch
):
    async def folder(session_dir=None):
        async with connected(project, session_dir) as sessions:
            return (await sessions.get(None)).session_file.parent

    write_settings(agent_dir, {"sessionDir": "by-setting"})
    assert await folder() == project / "by-setting"
    monkeypatch.setenv("PI_CODING_AGENT_SESSION_DIR", str(project / "by-variable"))
    assert await folder() == project / "by-variable"
    assert await folder(project / "by-option") == project / "by-option"


async def test_sessions_that_open_at_once_do_not_pass_the_limit(project, monkeypatch):
    monkeypatch.setattr(session_table, "MAX_OPEN_SESSIONS", 2)
    async with connected(project) as sessions:
        source = await sessions.get(None)
        target = sessions.targets(None).new(None, in_memory=True, parent_session=None)
        reached, go_on = anyio.Event(), anyio.Event()

        async def open_slowly():
            reached.set()
            await go_on.wait()
            return await target.open()

        async with background_tasks() as tasks:
            first = tasks.start_soon(sessions.side.open, replace(target, open=open_slowly), source)
            await reached.wait()
            with pytest.raises(pi_rpc.TooLargeError):
                await sessions.side.open(target, source)
            with pytest.raises(pi_rpc.TooLargeError):
                await new(sessions)
            go_on.set()
            await first
        assert len(sessions.sessions) == 2
