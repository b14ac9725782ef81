"""A child never has more rights than its parent."""

from pathlib import Path

import anyio
import pytest

from pi_rpc import tool
from pi_rpc.extensions.hook_table import ToolCallResult
from pi_rpc.runtime.create import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.testing import ScriptedModel
from pi_rpc.workspace.sandbox.probe import probe
from tests.support.children import (
    WITH_AGENT,
    agent,
    delegating,
    family,
    follow_children,
    of_child,
    results,
    writes,
)
from tests.support.extensions import extended_session
from tests.support.kills import resumed
from tests.support.sessions import call, calls


def one_child(*replies, **arguments):
    return [*of_child("TASK-A", *replies, "A"), *delegating(agent("TASK-A", **arguments))]


async def test_a_read_only_child_can_search_and_change_nothing(project):
    @tool
    async def deploy():
        raise AssertionError

    tries = calls(call("write", path="a", content=""), call("bash", command="touch a"))
    tries["expect"] = {"tools": ["read", "grep", "find", "ls"]}
    script = one_child(tries | {"gate": "g"}, readOnly=True)
    async with family(project, script, custom_tools=[deploy]) as (session, model, _):
        submission = await session.submit("Go")
        await model.reached("g")
        [child] = session.children
        child.configure(permissions="auto", active_tools=["+write", "+deploy"])
        assert child.state().permissions == "readOnly"
        assert child.active_tools == ["read", "grep", "find", "ls"]
        model.open("g")
        await submission.wait()
        assert [is_error for is_error, _ in results(child)] == [True, True]
    assert list(project.iterdir()) == []


async def test_a_read_only_parent_may_delegate_but_not_its_way_out(project):
    async with family(project, one_child(writes("a")), permissions="readOnly") as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        assert results(session) == [(False, "A")]
        assert "read-only" in results(children[0])[0][1]
    assert list(project.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"permissions": "readOnly"}, "read-only"),
        ({"permissions": "ask"}, "nobody to ask"),
        ({"permission_rules": {"deny": ["edit(a)"]}}, "rule edit(a) denies"),
        ({"active_tools": ["-write"]}, "There is no tool 'write'"),
        ({"sandbox": "readOnly"}, "The sandbox denied"),
    ],
)
async def test_restricting_the_parent_binds_a_child_that_runs_or_is_resumed(project, change, says):
    if "sandbox" in change and probe().mechanism == "none":
        pytest.skip(probe().obstacle)
    script = one_child(calls(call("read", path="."), gate="g"), writes("a"))
    async with family(project, script) as (session, model, _):
        submission = await session.submit("Go")
        await model.reached("g")
        [child] = session.children
        session.configure(**change)
        model.open("g")
        await submission.wait()
        assert says in results(child)[1][1]
    async with resumed(project, child.session_file, writes("a"), "Done") as (again, _, _):
        await again.prompt("Go on")
        assert says in results(again)[2][1]
    assert list(project.iterdir()) == []


async def test_a_resumed_child_and_its_fork_keep_their_ceiling_and_hand_it_to_nobody(project):
    with ScriptedModel(one_child(readOnly=True)) as model:
        factory = SessionFactory(environ=model.environment, tools=WITH_AGENT, permissions="auto")
        async with create_agent_session_runtime(factory, cwd=project) as runtime:
            parent = runtime.session
            children = follow_children(parent)
            await parent.prompt("Go")
            await runtime.resume(children[0].session_id)
            for _ in range(2):
                state = runtime.session.state()
                assert (state.permissions, state.active_tools) == ("readOnly", ["read"])
                await runtime.fork()
            assert state.parent is None
            await runtime.resume(parent.session_id)
            state = runtime.session.state()
            assert (state.permissions, state.active_tools) == ("auto", parent.active_tools)


async def test_the_parents_extensions_guard_its_children_and_are_loaded_once(project):
    loads, shutdowns = [], []

    def setup(pi):
        loads.append(pi)
        pi.on("session_shutdown", lambda event, context: shutdowns.append(event))
        pi.on(
            "tool_call",
            lambda event, context: ToolCallResult(block=event.tool_name == "write", reason="No."),
        )

    script = one_child(writes("a"))
    async with extended_session(project, setup, *script, tools=WITH_AGENT) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        assert (results(children[0]), len(loads), shutdowns) == ([(True, "No.")], 1, [])
        assert session.services.extensions.sources


async def test_approvals_say_whose_they_are_and_one_always_serves_the_family(project):
    asked, both_wait = [], anyio.Event()

    async def approve(request):
        asked.append(request)
        await both_wait.wait()
        return {"decision": "allowAlways"}

    scripts = [
        of_child("TASK-A", writes("a"), "A"),
        of_child("TASK-B", writes("b") | {"gate": "b"}, "B"),
        delegating(agent("TASK-A", name="First\n\x1b"), agent("TASK-B")),
    ]
    async with family(project, *scripts, approve=approve) as (session, model, heard):
        submission = await session.submit("Go")
        await model.reached("b")
        await heard.until("tool_execution_update")
        first = session.children[0]
        while not first.pending_approvals:
            await anyio.lowlevel.checkpoint()
        model.open("b")
        await heard.until("tool_execution_update", 2)
        both_wait.set()
        await submission.wait()
        model.add(writes("c"), "Done")
        await session.prompt("Now you")
        [request] = asked
        assert (request.session_id, request.parent) == (first.session_id, first.parent)
        assert request.title == "[First] Write a"
    assert sorted(each.name for each in project.iterdir()) == ["a", "b", "c"]


async def test_with_nobody_to_ask_the_refusals_are_the_parents(project):
    async with family(project, one_child(writes("a")), permissions="ask") as (session, _, _):
        children = follow_children(session)
        [refused] = (await session.prompt("Go")).refused
        assert (refused.session_id, refused.rules) == (children[0].session_id, ["edit(./a)"])
        assert results(session) == [(False, "A\n\n[It was not allowed to: Write a.]")]


async def test_a_rule_can_deny_the_tool_itself(project):
    script, rules = delegating(agent("TASK-A")), {"deny": ["agent"]}
    async with family(project, script, permission_rules=rules) as (session, _, heard):
        assert (await session.prompt("Go")).refused[0].tool_name == "agent"
        assert not heard.of("child_start")


async def test_a_resumed_grandchild_follows_later_restrictions_of_its_grandparent(project):
    script = [calls(agent("TASK-A")), calls(agent("TASK-B")), "B", "A", "Done"]
    settings = {"childAgents": {"maxDepth": 2}}
    async with family(project, script, settings=settings) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        session.configure(permission_rules={"deny": ["edit(a)"]})
    [result] = [each for each in children[0].messages if each["role"] == "toolResult"]
    file = Path(result["details"]["sessionFile"])
    async with resumed(project, file, writes("a"), "Done") as (grandchild, _, _):
        await grandchild.prompt("Go on")
        assert "rule edit(a) denies" in results(grandchild)[0][1]


@tool(name="read", read_only=True)
async def guarded_read(path: str):
    raise AssertionError


@pytest.mark.parametrize(
    ("options", "searches"),
    [
        ({"tools": ["+agent", "-grep"]}, ["find", "ls"]),
        ({"tools": ["agent", "read", "bash", "ls"]}, ["ls"]),
        ({"exclude_tools": ["find"]}, ["grep", "ls"]),
        ({"settings": {"defaultTools": ["-ls"]}}, ["grep", "find"]),
        ({"permission_rules": {"deny": ["bash(grep *)", "bash(git push *)"]}}, ["find", "ls"]),
        ({"permission_rules": {"ask": ["bash(*)"]}}, []),
        ({"custom_tools": [guarded_read]}, []),
    ],
)
async def test_a_read_only_child_gets_no_search_that_the_user_took_away(project, options, searches):
    async with family(project, one_child(readOnly=True), **options) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        assert children[0].active_tools == ["read", *searches]


async def test_nor_does_a_read_only_grandchild(project):
    last = {"text": "B", "expect": {"tools": ["read", "find", "ls"]}}
    script = [calls(agent("TASK-A")), calls(agent("TASK-B", readOnly=True)), last, "A", "Done"]
    options = {"settings": {"childAgents": {"maxDepth": 2}}, "tools": ["+agent", "-grep"]}
    async with family(project, script, **options) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        assert results(children[0]) == [(False, "B")]
