"""The `todo` tool, and the plan that is read from the branch."""

import pytest

from pi_rpc import SessionManager, tool
from pi_rpc.runtime.create import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.tools import ToolResult
from tests.support.sessions import Door, call, calls, said, scripted_session, sent, summary, words

ON = {"tools": ["+todo"], "permissions": "readOnly"}


def todo(*contents, status="pending"):
    return call("todo", steps=[{"content": each, "status": status} for each in contents])


def contents(plan):
    return [step.content for step in plan or ()]


def updates(heard):
    return [contents(event.plan) for event in heard.of("plan_update")]


async def test_the_plan_follows_the_branch_and_each_change_is_announced(project):
    script = [calls(todo("A")), "One.", calls(todo("A")), calls(todo(" B\nb ")), "Two."]
    async with scripted_session(project, *script, **ON) as (session, _, heard):
        assert "plan" not in session.state().to_json()
        await session.prompt("First")
        first = session.state().leaf_id
        await session.prompt("Second")
        second = session.state().leaf_id
        for place in (first, None, second):
            await session.branch(place)
        assert updates(heard) == [["A"], ["B b"], ["A"], [], ["B b"]]
        fork, file = session.session_manager.fork(first), session.session_file
    for manager, plan in ((fork, ["A"]), (SessionManager.open(file), ["B b"])):
        async with scripted_session(project, session_manager=manager) as (session, _, _):
            assert contents(session.state().plan) == plan


async def test_the_plan_shows_while_the_replys_other_calls_still_run(project):
    door = Door()
    script = [calls(todo("A"), call("door")), calls(todo()), "Done."]
    options = {"tools": ["+todo"], "custom_tools": [door.tool()]}
    async with scripted_session(project, *script, **options) as (session, _, heard):
        await session.submit("Go")
        await door.reached.wait()
        assert contents(session.state().plan) == ["A"]
        door.open()
        await session.wait_for_idle()
        assert (updates(heard), session.state().plan) == ([["A"], []], None)


@pytest.mark.slow
async def test_the_model_is_told_its_plan_once_after_a_compaction(project):
    script = [summary("Earlier."), calls(todo("Fix the parser")), "One.", words(200), "3.", "4."]
    settings = {"compaction": {"keepRecentTokens": 205}}
    async with scripted_session(project, *script, settings=settings, **ON) as (
        session,
        model,
        heard,
    ):
        await session.prompt("First")
        await session.prompt(words(20))
        await session.compact()
        await session.prompt("Third")
        await session.prompt("Fourth")
        third, fourth = model.requests[-2:]
        assert [sent(each).count("Fix the parser") for each in (third, fourth)] == [1, 1]
        assert third.body["system"] == fourth.body["system"]
        assert (
            sent(fourth).index("Third")
            < sent(fourth).index("pending: Fix the parser")
            < sent(fourth).index("3.")
        )
        assert updates(heard) == [["Fix the parser"]]


@pytest.mark.slow
async def test_a_bad_plan_leaves_the_last_one(project):
    bad = [todo(*"x" * 51), todo("x" * 301), todo(" "), todo("B", status="doing")]
    script = [calls(todo("A")), calls(*bad), "Done."]
    async with scripted_session(project, *script, **ON) as (session, _, heard):
        await session.prompt("Go")
        causes = ["1 done", "at most 50", "1 to 300", "1 to 300", "'in_progress'"]
        assert all(map(str.__contains__, said(session, "toolResult"), causes))
        assert updates(heard) == [["A"]]


async def test_a_programs_own_todo_makes_no_plan(project):
    @tool(name="todo")
    async def own():
        return ToolResult.text("mine", {"plan": [{"content": "A", "status": "pending"}]})

    script, options = [calls(call("todo")), "Done."], {"tools": ["+todo"], "custom_tools": [own]}
    async with scripted_session(project, *script, **options) as (session, _, heard):
        await session.prompt("Go")
        assert (said(session, "toolResult"), updates(heard)) == (["mine"], [])


async def test_an_imported_session_has_its_plan(project, tmp_path):
    with ScriptedModel([calls(todo("A")), "Done."]) as model:
        factory = SessionFactory(environ=model.environment, **ON)
        async with create_agent_session_runtime(factory, cwd=project) as runtime:
            await runtime.session.prompt("Go")
            file = await runtime.session.export(tmp_path / "out.jsonl")
            await runtime.new_session()
            assert runtime.session.state().plan is None
            await runtime.import_session(file)
            assert contents(runtime.session.state().plan) == ["A"]
