"""A child in a private copy. Its work is applied or handed over, and never lost."""

import shutil
from pathlib import Path

import pytest

from pi_rpc import SessionManager, tool
from tests.support.children import (
    agent,
    delegating,
    family,
    follow_children,
    of_child,
    results,
    writes,
)
from tests.support.kills import resumed
from tests.support.restores import restore, texts
from tests.support.sessions import call, calls, failure

LINES = "1\n2\n3\n4\n5\n"


@pytest.fixture(autouse=True)
def file(project):
    (project / "a").write_text(LINES)


def edits(old, new):
    return calls(call("edit", path="a", edits=[{"oldText": old, "newText": new}]))


def in_copy(*replies):
    return [*of_child("TASK-A", *replies), *delegating(agent("TASK-A", worktree=True))]


@pytest.mark.slow
@pytest.mark.parametrize("in_memory", [False, True])
async def test_the_work_of_siblings_is_merged_and_the_parent_can_restore_it(project, in_memory):
    @tool
    async def deploy():
        raise AssertionError

    offered = {"expect": {"tools": ["read", "bash", "edit", "write"]}}
    scripts = [
        of_child("TASK-A", edits("1", "one") | offered, {"text": "A", "gate": "a"}),
        of_child("TASK-B", edits("5", "five"), writes("b"), {"text": "B", "gate": "b"}),
        delegating(agent("TASK-A", worktree=True), agent("TASK-B", worktree=True)),
    ]
    manager = SessionManager.in_memory(project) if in_memory else None
    options = {"session_manager": manager, "custom_tools": [deploy]}
    async with family(project, *scripts, **options) as (session, model, heard):
        submission = await session.submit("Go")
        await model.reached("a")
        await model.reached("b")
        copies = [child.cwd for child in session.children]
        assert texts(project) == {"a": LINES}
        model.open("b")
        await heard.until("tool_execution_end")
        model.open("a")
        assert (await submission.wait()).changed_files == ["a", "b"]
        assert results(session) == [
            (False, "A\n\n[It changed: a.]"),
            (False, "B\n\n[It changed: a, b.]"),
        ]
        assert texts(project) == {"a": "one\n2\n3\n4\nfive\n", "b": "new\n"}
        assert not any(copy.exists() for copy in copies)
        await restore(session)
        assert texts(project) == {"a": LINES}


@pytest.mark.parametrize(
    "trouble", ["conflict", "failure", "abort", "rule", "readOnly", "deleted copy"]
)
@pytest.mark.slow
async def test_work_that_cannot_be_applied_is_handed_to_the_parent(project, trouble):
    last = failure(400) if trouble == "failure" else {"text": "A"}
    script = in_copy(edits("1", "one"), writes("b"), last | {"gate": "g"})
    async with family(project, script) as (session, model, heard):
        submission = await session.submit("Go")
        await model.reached("g")
        [child] = session.children
        if trouble == "conflict":
            (project / "a").write_text(LINES.replace("1", "mine"))
        elif trouble == "rule":
            session.configure(permission_rules={"deny": [f"edit({project}/b)"]})
        elif trouble == "readOnly":
            session.configure(permissions="readOnly")
        elif trouble == "abort":
            await session.abort()
        elif trouble == "deleted copy":
            shutil.rmtree(child.cwd)
        before = texts(project)
        model.open("g")
        await submission.wait()
        [(is_error, text)], [end] = results(session), heard.of("tool_execution_end")
        assert (is_error, texts(project)) == (True, before)
    if trouble == "deleted copy":
        assert "has been deleted" in text
        return
    assert f"NOT applied. They are kept in {child.cwd}" in text
    assert (Path(end.result.details["worktree"]) / "b").exists()
    async with resumed(project, child.session_file) as (again, _, _):
        assert [each.path for each in await again.diff()] == ["a", "b"]


async def test_a_rule_about_the_original_holds_in_the_copy(project):
    script = in_copy(calls(call("read", path="a")), "A")
    rules = {"deny": [f"read({project}/a)"]}
    async with family(project, script, permission_rules=rules) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        assert "denies it" in results(children[0])[0][1]


@pytest.mark.slow
async def test_a_child_works_in_its_parents_copy_and_leaves_it_there(project):
    scripts = [
        of_child("TASK-B", writes("b"), "B"),
        of_child("TASK-A", calls(agent("TASK-B")), "A"),
        delegating(agent("TASK-A", worktree=True)),
    ]
    for reply in scripts[0]:
        reply["when"] = reply["when"] | {"lacks": "TASK-A"}
    async with family(project, *scripts, settings={"childAgents": {"maxDepth": 2}}) as (s, _, _):
        assert (await s.prompt("Go")).changed_files == ["b"]
        assert texts(project) == {"a": LINES, "b": "new\n"}


@pytest.mark.slow
async def test_rules_hide_a_file_from_a_search_of_the_copy_and_of_the_original(project):
    for name in ("relative", "absolute", "open"):
        (project / name).write_text("needle\n")
    searches = calls(*(call("grep", pattern="needle", path=path) for path in (".", str(project))))
    rules = {"deny": ["read(./relative)", f"read({project}/absolute)"]}
    options = {"tools": ["+agent", "+grep"], "permission_rules": rules}
    async with family(project, in_copy(searches, "A"), **options) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
    assert [text.split("\n\n")[0] for _, text in results(children[0])] == ["open:1: needle"] * 2
