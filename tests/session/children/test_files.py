"""What a child changes is the work of its parent's call."""

import pytest

from pi_rpc import SessionManager
from pi_rpc.types.errors import ConflictError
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
