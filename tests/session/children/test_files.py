"""What a child changes is the work of its parent's call."""

import time

import anyio
import pytest

from pi_rpc import SessionManager
from pi_rpc.types.errors import ConflictError
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from tests.support.children import agent, delegating, family, of_child, results, writes
from tests.support.kills import Kill, resumed
from tests.support.restores import Pause, bash, restore, statuses, texts
from tests.support.sessions import call, calls


def edits(old, new, **more):
    return calls(call("edit", path="a", edits=[{"oldText": old, "newText": new}]), **more)


@pytest.mark.parametrize("in_memory", [False, True])
async def test_the_parent_restores_what_children_changed_in_turns(project, in_memory):
    (project / "a").write_text("1 2 3\n")
    scripts = [
        of_child("TASK-A", edits("2", "two", gate="second"), writes("new") | {"gate": "x"}, "A"),
        of_child("TASK-B", edits("1", "one"), edits("3", "three", gate="third"), "B"),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    manager = SessionManager.in_memory(project) if in_memory else None
    async with family(project, *scripts, session_manager=manager) as (session, model, _):
        submission = await session.submit("Go")
        await model.reached("third")
        model.open("second")
        await model.reached("x")
        model.open("third")
        model.open("x")
        assert (await submission.wait()).changed_files == ["a", "new"]
        assert texts(project) == {"a": "one two three\n", "new": "new\n"}
        assert results(session)[0] == (False, "A\n\n[It changed: a, new.]")
        assert await statuses(session) == {"a": "modified", "new": "added"}
        assert await restore(session) == ["a", "new"]
        assert texts(project) == {"a": "1 2 3\n"}


@pytest.mark.slow
async def test_commands_of_siblings_that_overlap_cause_no_conflict(project, tmp_path, monkeypatch):
    monkeypatch.setattr("pi_rpc.session.checkpoints.authorship.QUICK_SECONDS", 60)
    pauses = {name: Pause(tmp_path, name) for name in "AB"}
    for name, pause in pauses.items():
        (project / f"{name}.sh").write_text(f"{pause}; echo x > {name}.out")
    before = texts(project)
    children = [of_child(f"TASK-{each}", calls(bash(f"sh {each}.sh")), each) for each in "AB"]
    script = delegating(agent("TASK-A"), agent("TASK-B"))
    async with family(project, *children, script) as (session, _, _):
        submission = await session.submit("Go")
        for pause in pauses.values():
            await pause.reached()
        for pause in pauses.values():
            await pause.end()
        assert (await submission.wait()).changed_files == ["A.out", "B.out"]
        await restore(session)
        assert texts(project) == before


def let_file_times_catch_up(folder):
    """The times of files lag behind the clock by a few milliseconds."""
    probe, now_ns = folder / "probe", time.time_ns()
    probe.touch()
    while probe.stat().st_ctime_ns <= now_ns:
        probe.touch()


class HeldCheckpoint:
    """Holds up the first checkpoint that follows a command, before or after it looks."""

    def __init__(self, monkeypatch, when):
        self.reached, self.released = anyio.Event(), anyio.Event()
        changes_since = CheckpointStore.changes_since

        async def hold():
            self.reached.set()
            await self.released.wait()

        async def held(*arguments, **options):
            is_first = not self.reached.is_set()
            if is_first and when == "before":
                await hold()
            found = await changes_since(*arguments, **options)
            if is_first and when == "after":
                await hold()
            return found

        monkeypatch.setattr(CheckpointStore, "changes_since", held)


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_checkpoint_that_catches_a_siblings_work_causes_no_conflict(
    project, tmp_path, monkeypatch, when
):
    monkeypatch.setattr("pi_rpc.session.checkpoints.authorship.QUICK_SECONDS", 60)
    checkpoint = HeldCheckpoint(monkeypatch, when)
    a, b, half = (Pause(tmp_path, name) for name in ("a", "b", "half"))
    (project / "A.sh").write_text(f"{a}; echo x > A.out")
    (project / "B.sh").write_text(f"{b}; echo half > B.out; {half}; echo whole >> B.out")
    before = texts(project)
    scripts = [
        of_child("TASK-A", calls(bash("sh A.sh")), "A"),
        of_child("TASK-B", calls(bash("sh B.sh")), {"text": "B", "gate": "recorded"}),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    async with family(project, *scripts) as (session, model, _):
        submission = await session.submit("Go")
        await a.reached()
        await b.reached()
        await b.end()
        await half.reached()
        await a.end()
        await checkpoint.reached.wait()
        let_file_times_catch_up(tmp_path)
        await half.end()
        await model.reached("recorded")
        checkpoint.released.set()
        model.open("recorded")
        assert (await submission.wait()).changed_files == ["A.out", "B.out"]
        assert await restore(session) == ["A.out", "B.out"]
        assert texts(project) == before


async def run_with_a_call_during(pause, session, model):
    """One child's call begins and is recorded while the other's command is paused."""
    submission = await session.submit("Go")
    await pause.reached()
    model.open("begin")
    await model.reached("recorded")
    await pause.end()
    model.open("recorded")
    await submission.wait()


@pytest.mark.slow
async def test_a_command_that_began_halfway_through_a_siblings_is_undone_with_it(
    project, tmp_path, monkeypatch
):
    monkeypatch.setattr("pi_rpc.session.checkpoints.authorship.QUICK_SECONDS", 60)
    pause = Pause(tmp_path)
    (project / "list").write_text("old\n")
    (project / "A.sh").write_text(f"echo A >> list; {pause}")
    (project / "B.sh").write_text("echo B >> list")
    before = texts(project)
    late = calls(bash("sh B.sh"), gate="begin")
    scripts = [
        of_child("TASK-A", calls(bash("sh A.sh")), "A"),
        of_child("TASK-B", late, {"text": "B", "gate": "recorded"}),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    async with family(project, *scripts) as (session, model, _):
        await run_with_a_call_during(pause, session, model)
        assert await restore(session) == ["list"]
        assert texts(project) == before


async def test_an_edit_during_a_siblings_first_checkpoint_is_undone_too(project, monkeypatch):
    reached, released, snapshot = anyio.Event(), anyio.Event(), CheckpointStore.snapshot

    async def held(*arguments, **options):
        reached.set()
        await released.wait()
        return await snapshot(*arguments, **options)

    monkeypatch.setattr(CheckpointStore, "snapshot", held)
    (project / "a").write_text("1\n")
    scripts = [
        of_child("TASK-A", calls(bash("echo 2 >> a")), "A"),
        of_child("TASK-B", edits("1", "one", gate="begin"), {"text": "B", "gate": "recorded"}),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    async with family(project, *scripts) as (session, model, _):
        submission = await session.submit("Go")
        await reached.wait()
        model.open("begin")
        await model.reached("recorded")
        released.set()
        model.open("recorded")
        await submission.wait()
        assert texts(project) == {"a": "one\n2\n"}
        await restore(session, force=True)
        assert texts(project) == {"a": "1\n"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "old"), [("echo 2 >> a", "1"), ("true", "1"), ("echo 2 >> a", "not there")]
)
async def test_an_edit_does_not_hide_what_a_siblings_command_did_to_the_file(
    project, tmp_path, script, old
):
    pause = Pause(tmp_path)
    (project / "a").write_text("1\n")
    (project / "A.sh").write_text(f"{script}; {pause}")
    before = texts(project)
    scripts = [
        of_child("TASK-A", calls(bash("sh A.sh")), "A"),
        of_child("TASK-B", edits(old, "one", gate="begin"), {"text": "B", "gate": "recorded"}),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    async with family(project, *scripts) as (session, model, _):
        await run_with_a_call_during(pause, session, model)
        if in_doubt := script != "true":  # The user could have made that change too.
            with pytest.raises(ConflictError):
                await restore(session)
        assert await restore(session, force=in_doubt) == ["a"]
        assert texts(project) == before


async def test_what_the_user_saves_after_the_siblings_commands_is_not_theirs(
    project, tmp_path, monkeypatch
):
    monkeypatch.setattr("pi_rpc.session.checkpoints.authorship.QUICK_SECONDS", 60)
    checkpoint, pause = HeldCheckpoint(monkeypatch, "before"), Pause(tmp_path)
    (project / "B.sh").write_text(str(pause))
    (project / "A.sh").write_text("echo x > A.out")
    scripts = [
        of_child("TASK-A", calls(bash("sh A.sh"), gate="begin"), "A"),
        of_child("TASK-B", calls(bash("sh B.sh")), {"text": "B", "gate": "recorded"}),
        delegating(agent("TASK-A"), agent("TASK-B")),
    ]
    async with family(project, *scripts) as (session, model, _):
        submission = await session.submit("Go")
        await pause.reached()
        model.open("begin")
        await checkpoint.reached.wait()
        await pause.end()
        await model.reached("recorded")
        let_file_times_catch_up(tmp_path)
        (project / "mine").write_text("mine\n")
        checkpoint.released.set()
        model.open("recorded")
        await submission.wait()
        with pytest.raises(ConflictError, match="mine"):
            await restore(session)
        assert texts(project)["mine"] == "mine\n"


async def test_what_the_user_changes_meanwhile_is_not_the_childs(project):
    (project / "a").write_text("1 2 3\n")
    scripts = of_child("TASK-A", edits("1", "one"), edits("3", "three", gate="g"), "A")
    async with family(project, scripts, delegating(agent("TASK-A"))) as (session, model, _):
        submission = await session.submit("Go")
        await model.reached("g")
        (project / "a").write_text("one mine 3\n")
        (project / "mine").write_text("mine\n")
        model.open("g")
        assert (await submission.wait()).changed_files == ["a"]
        with pytest.raises(ConflictError):
            await restore(session)
        assert texts(project) == {"a": "one mine three\n", "mine": "mine\n"}


@pytest.mark.parametrize("how", ["abort", "kill"])
async def test_what_a_child_changed_before_it_was_cut_short_can_be_restored(project, how):
    scripts = of_child("TASK-A", writes("a"), {"text": "A", "gate": "g"})
    async with family(project, scripts, delegating(agent("TASK-A"))) as (session, model, _):
        submission = await session.submit("Go")
        await model.reached("g")
        kill = Kill(session)
        await session.abort()
        assert (await submission.wait()).changed_files == ["a"]
    file = kill.put_back() if how == "kill" else session.session_file
    async with resumed(project, file, "Done", tools=["+agent"]) as (again, _, _):
        await again.retry().wait()
        assert await restore(again) == ["a"]
        assert texts(project) == {}


async def test_a_read_after_a_call_of_agent_sees_the_childs_work(project):
    parent = delegating(agent("TASK-A"), call("read", path="made"))
    async with family(project, of_child("TASK-A", writes("made"), "A"), parent) as (session, _, _):
        await session.prompt("Go")
        assert results(session)[1] == (False, "new\n")
