"""Starting, stopping and bounding children."""

import anyio
import pytest

from pi_rpc import SessionManager
from pi_rpc.session.runs.run_log import RunLog
from pi_rpc.store.listing import find_session, latest_session, list_sessions
from pi_rpc.types.children import Parent
from pi_rpc.types.errors import NotFoundError
from tests.support.children import (
    agent,
    delegating,
    family,
    follow_children,
    of_child,
    of_parent,
    results,
)
from tests.support.sessions import Heard, call, calls, failure, scripted_session, sent


async def test_the_tool_is_off_by_default(project):
    async with scripted_session(project) as (session, _, _):
        assert "agent" not in session.active_tools


async def test_a_child_has_a_fresh_context_and_the_parent_gets_only_its_answer(project, agent_dir):
    (project / "a.txt").write_text("what the child read")
    child_script = of_child("TASK-A", calls(call("read", path="a.txt")), "It is fine.")
    script = delegating(agent("TASK-A", name="Reader"))
    async with family(project, child_script, script) as (session, model, heard):
        children, of_the_child = follow_children(session), Heard()
        session.subscribe(lambda e: e.type == "child_start" and children[0].subscribe(of_the_child))
        result = await session.prompt("The user's secret")
        assert (result.text, results(session)) == ("Done", [(False, "It is fine.")])
        assert "secret" not in sent(model.requests[1])
        assert "what the child read" not in sent(model.requests[-1])
        assert [each["name"] for each in model.requests[1].body["tools"]] == [
            *["read", "bash", "edit", "write"]
        ]
        [child], [start], [end] = children, heard.of("child_start"), heard.of("tool_execution_end")
        parent = Parent(session_id=session.session_id, tool_call_id=start.tool_call_id)
        assert (child.state().parent, child.state().name) == (parent, "Reader")
        assert end.result.details["sessionId"] == start.child_session_id == child.session_id
        assert [each.delta for each in heard.of("tool_execution_update")] == ["Read a.txt\n"]
        assert of_the_child.outline()[-2:] == ["agent_settled", "session_shutdown"]
        assert len(heard.of("agent_settled")) == 1
        assert session.children == []
    where = {"agent_dir": agent_dir, "session_dir": None, "cwd": project}
    assert [each.session_id for each in list_sessions(**where)] == [session.session_id]
    assert latest_session(**where) == session.session_file
    assert find_session(child.session_id, **where) == child.session_file
    stored = SessionManager.open(child.session_file)
    async with scripted_session(project, session_manager=stored) as (resumed, _, _):
        assert (resumed.state().parent, len(resumed.messages)) == (parent, 4)
        with stored.fork(stored.leaf_id) as fork:
            assert fork.session_file.parent == session.session_file.parent


async def test_the_child_of_a_memory_only_session_is_not_stored(project, agent_dir):
    scripts = of_child("TASK-A", "A"), delegating(agent("TASK-A"))
    manager = SessionManager.in_memory(project)
    async with family(project, *scripts, session_manager=manager) as (session, _, _):
        await session.prompt("Go")
        assert results(session) == [(False, "A")]
    assert not list(agent_dir.rglob("*.jsonl"))


@pytest.mark.slow
@pytest.mark.parametrize("rules", [None, {"deny": ["bash(rm *)"]}], ids=["plain", "with rules"])
async def test_children_run_at_once_and_one_that_fails_harms_no_other(project, rules):
    async def approve(request):
        raise AssertionError

    again = calls(call("read", path="missing"), repeat=True)
    scripts = [
        of_child("TASK-A", {"text": "A", "gate": "a"}),
        of_child("TASK-B", failure(400, message="Bad request")),
        of_child("TASK-C", again),
        of_child("TASK-D", {"text": "D", "gate": "d"}),
        of_child("TASK-E", {"text": "E", "gate": "e"}),
        delegating(*(agent(f"TASK-{each}") for each in "ABCDE")),
    ]
    options = {"permission_rules": rules, "approve": approve}
    async with family(project, *scripts, **options) as (session, model, heard):
        submission = await session.submit("Go")
        for gate in "ade":
            await model.reached(gate)
        started = {each.tool_call_id: each.child_session_id for each in heard.of("child_start")}
        d, e = (each.tool_call_id for each in heard.of("tool_execution_start")[3:])
        session.stop_call(d)
        await next(each for each in session.children if each.session_id == started[e]).abort()
        await heard.until("tool_execution_end", 4)
        model.open("a")
        assert (await submission.wait()).outcome == "completed"
        a, b, c, *stopped = results(session)
        assert a == (False, "A")
        assert b[0]
        assert b[1].startswith("The child failed.")
        assert "Bad request" in b[1]
        assert c[0]
        assert "makes no progress" in c[1]
        assert stopped == [(True, "The child was stopped before it finished.")] * 2
        with pytest.raises(NotFoundError):
            session.stop_call(d)


async def test_an_abort_reaches_running_and_waiting_children(project):
    scripts = (
        of_child("TASK-A", {"text": "A", "gate": "a"}),
        of_parent(calls(agent("TASK-A"), agent("TASK-B"))),
    )
    settings = {"childAgents": {"maxAtOnce": 1}}
    async with family(project, *scripts, settings=settings) as (session, model, _):
        children = follow_children(session)
        submission = await session.submit("Go")
        await model.reached("a")
        await session.abort()
        assert (await submission.wait()).outcome == "aborted"
        assert [child.phases.closed for child in children] == [True]
        a, b = results(session)
        assert a == (True, "The child was stopped before it finished.")
        assert b[1].startswith("Not run:")


async def test_children_take_their_turns_in_the_order_of_the_calls(project, monkeypatch):
    async def slow_disk_for_the_first(log, number):
        if number == 0:
            await anyio.wait_all_tasks_blocked()

    monkeypatch.setattr(RunLog, "begin", slow_disk_for_the_first)
    scripts = [of_child(f"TASK-{each}", each) for each in "AB"]
    scripts.append(delegating(agent("TASK-A"), agent("TASK-B")))
    settings = {"childAgents": {"maxAtOnce": 1}, "checkpoints": {"enabled": False}}
    async with family(project, *scripts, settings=settings) as (session, _, heard):
        await session.prompt("Go")
        called = [each.tool_call_id for each in heard.of("tool_execution_start")]
        assert [each.tool_call_id for each in heard.of("child_start")] == called
        assert results(session) == [(False, "A"), (False, "B")]


async def test_depth_and_number_are_bounded(project):
    settings = {"childAgents": {"maxDepth": 2, "maxPerRun": 2}}
    scripts = [
        of_child("TASK-A", calls(agent("TASK-B")), calls(agent("TASK-C")), "A"),
        of_child("TASK-B", {"text": "B", "expect": {"tools": ["read", "bash", "edit", "write"]}}),
        delegating(agent("TASK-A")),
    ]
    scripts[1][0]["when"]["lacks"] = "TASK-A"
    async with family(project, *scripts, settings=settings) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
        too_many = "Not run: a run may start 2 children. Do the rest yourself."
        assert results(children[0]) == [(False, "B"), (True, too_many)]


async def test_a_child_that_never_ends_is_stopped(project):
    reads = [calls(call("read", path=f"{n}")) for n in range(3)]
    scripts = of_child("TASK-A", *reads), delegating(agent("TASK-A"))
    async with family(project, *scripts, settings={"childAgents": {"maxTurns": 3}}) as (s, _, _):
        assert (await s.prompt("Go")).text == "Done"
        says = "The child failed. The run reached its limit of 3 turns (maxTurns)."
        assert results(s) == [(True, says)]


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({}, "task: Field required"),
        ({"task": " \n"}, "task: It is blank"),
        ({"task": "x", "readonly": True}, "There is no argument 'readonly'"),
        ({"task": "x", "readOnly": "perhaps"}, "readOnly"),
        ({"task": "x", "model": "nobody/nothing"}, "You can use: anthropic/scripted-model"),
    ],
)
async def test_bad_arguments_start_no_child(project, arguments, says):
    async with family(project, delegating(call("agent", **arguments))) as (session, _, heard):
        await session.prompt("Go")
        [(is_error, text)] = results(session)
        assert is_error
        assert says in text
        assert not heard.of("child_start")


async def test_a_task_is_never_a_command_or_a_template(project, agent_dir):
    (agent_dir / "prompts").mkdir()
    (agent_dir / "prompts" / "wipe.md").write_text("EXPANDED")
    scripts = of_child("/wipe", {"text": "A", "expect": {"lacks": "EXPANDED"}})
    async with family(project, scripts, delegating(agent("/wipe"))) as (session, _, _):
        await session.prompt("Go")
        assert results(session) == [(False, "A")]


async def test_a_child_uses_another_model_only_within_the_users_scope(project):
    haiku = "claude-haiku-4-5"
    scripts = [
        of_child("TASK-A", {"text": "A", "expect": {"model": haiku}}),
        delegating(agent("TASK-A", model=haiku), agent("TASK-B", model="claude-opus-4-5")),
    ]
    options = {"scoped_models": ["scripted-model", haiku]}
    async with family(project, *scripts, **options) as (session, _, _):
        await session.prompt("Go")
        a, b = results(session)
        assert a == (False, "A")
        assert b[0]
        assert f"You can use: anthropic/scripted-model, anthropic/{haiku}." in b[1]
        assert session.model.id == "scripted-model"
