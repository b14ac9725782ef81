"""What a child spends counts in its parent's run, statistics and limits."""

import pytest

from pi_rpc import tool
from pi_rpc.types.tools import ToolResult
from pi_rpc.types.usage import no_usage
from tests.session.runs.test_limits import costing, ended, priced_session
from tests.support.children import (
    WITH_AGENT,
    agent,
    delegating,
    family,
    of_child,
    of_parent,
    results,
)
from tests.support.kills import Kill, resumed
from tests.support.sessions import call, calls, sent

FREE = costing(0)
FREE["input_tokens"] = 1


def parent(*tasks):
    return [each | {"usage": FREE} for each in delegating(*map(agent, tasks))]


def step(number, dollars, **more):
    return calls(call("read", path=str(number)), usage=costing(dollars), **more)


def paid(project, agent_dir, *scripts):
    replies = [reply for script in scripts for reply in script]
    return priced_session(project, agent_dir, *replies, tools=WITH_AGENT)


async def test_the_cost_is_counted_once_also_after_a_kill(project, agent_dir):
    child = of_child("TASK-A", step(0, 1), step(1, 2), {"text": "A", "gate": "g"})
    child[-1]["usage"] = costing(4)
    async with paid(project, agent_dir, child, parent("TASK-A")) as (session, model):
        submission = await session.submit("Go", limits={"maxCost": 10})
        await model.reached("g")
        kill, [running] = Kill(session), session.children
        assert (await session.stats()).cost == pytest.approx(3)
        assert session.phases.holder.allowance.left()["maxCost"] == pytest.approx(7)
        model.open("g")
        assert (await submission.wait()).usage["cost"]["total"] == pytest.approx(7)
        stats = await session.stats()
        assert [(each.key, each.cost) for each in stats.breakdown] == [("p/paid", 7)]
        entries = session.session_manager.get_entries()
        assert [each["type"] for each in entries].count("usage") == 1
        assert "cut short" not in str(entries)
    async with resumed(project, session.session_file) as (again, _, _):
        assert (await again.stats()).cost == pytest.approx(7)
    async with resumed(project, kill.put_back(), *of_parent("Done")) as (again, model, heard):
        assert (await again.stats()).cost == pytest.approx(3)
        assert [each.status for each in again.interrupted.tool_calls] == ["mayHaveRun"]
        assert again.lifecycle.runs.logs.leftover().kept["allowance"] == {"maxCost": 7}
        await again.set_model("anthropic/scripted-model", save_default=False)
        await again.prompt("Go on")
        assert f"(session {running.session_id}) was cut short" in sent(model.requests[0])
        assert not heard.of("child_start")


async def test_children_at_once_share_one_cost_limit(project, agent_dir):
    tasks = [f"TASK-{each}" for each in "ABCDE"]
    children = [of_child(task, step(0, 1), step(1, 1), step(2, 1)) for task in tasks]
    async with paid(project, agent_dir, *children, parent(*tasks)) as (session, model):
        result = await session.prompt("Go", limits={"maxCost": 3})
        assert (ended(result), result.usage["cost"]["total"]) == (("limit", "maxCost"), 3)
        assert [each.body["max_tokens"] for each in model.requests[1:]] == [30_000, 20_000, 10_000]
        says = "The child failed. The run reached its limit of $3 (maxCost)."
        assert results(session) == [(True, says)] * 5


async def test_children_still_run_at_once_where_the_limit_has_room(project, agent_dir):
    children = [of_child(f"TASK-{each}", {"text": each, "gate": each}) for each in "AB"]
    async with paid(project, agent_dir, *children, parent("TASK-A", "TASK-B")) as (session, model):
        submission = await session.submit("Go", limits={"maxCost": 11, "maxTurns": 4})
        await model.reached("A")
        await model.reached("B")
        model.open("A")
        model.open("B")
        assert (await submission.wait()).outcome == "completed"


async def test_children_at_once_share_one_turn_limit(project, agent_dir):
    tasks = [f"TASK-{each}" for each in "ABCDE"]
    children = [of_child(task, step(0, 0.1), step(1, 0.1)) for task in tasks]
    async with paid(project, agent_dir, *children, parent(*tasks)) as (session, model):
        result = await session.prompt("Go", limits={"maxTurns": 3})
        assert (ended(result), len(model.requests)) == (("limit", "maxTurns"), 3)


async def test_a_model_without_a_price_is_no_way_round_a_cost_limit(project, agent_dir):
    script = [each | {"usage": FREE} for each in delegating(agent("TASK-A", model="p/odd"))]
    async with paid(project, agent_dir, script) as (session, _):
        assert (await session.prompt("Go", limits={"maxCost": 3})).outcome == "completed"
        assert "The price of p/odd is not known" in results(session)[0][1]


async def test_what_a_grandchilds_tool_spends_counts_at_the_top(project):
    @tool
    async def research():
        usage = no_usage()
        usage["cost"]["total"] = 5
        return ToolResult(content=[], usage=usage)

    script = [calls(agent("A")), calls(agent("B")), calls(call("research")), "B", "A", "Done"]
    options = {"settings": {"childAgents": {"maxDepth": 2}}, "custom_tools": [research]}
    async with family(project, script, **options) as (session, _, _):
        result = await session.prompt("Go")
        assert int(result.usage["cost"]["total"]) == int((await session.stats()).cost) == 5
