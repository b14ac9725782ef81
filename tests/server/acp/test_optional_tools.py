"""The plan, the model's questions and child agents, as an ACP client sees them."""

import pytest

from tests.support.acp_client import acp_served, selected
from tests.support.sessions import call, calls

PERMISSION = "session/request_permission"
STEPS = [{"content": "Look", "status": "completed"}, {"content": "Fix", "status": "in_progress"}]
PLAN = {"sessionUpdate": "plan", "entries": [each | {"priority": "medium"} for each in STEPS]}


async def test_the_plan_is_sent_replayed_and_follows_the_branch(project):
    todo = calls(call("todo", steps=STEPS))
    async with acp_served(project, todo, "Planned.", tools=["+todo"]) as peer:
        await peer.prompt("Plan")
        assert (peer.updates("plan"), peer.tool_calls()[0]["kind"]) == ([PLAN], "think")
        await peer.replayed()
        assert peer.updates("plan") == [PLAN]
        await peer.on_session("session/load", cwd=str(project))
        assert peer.updates("plan") == [PLAN, PLAN]
        await peer.on_session("session/close")
        peer.received.clear()
        await peer.on_session("session/resume", cwd=str(project))
        await peer.on_session("_pi/branch", toStart=True)
        assert peer.updates("plan") == [PLAN, {"sessionUpdate": "plan", "entries": []}]


@pytest.mark.parametrize("can", [{}, {"elicitation": {"form": {}}}])
async def test_the_model_asks_by_a_form_or_by_options(project, can):
    ask = calls(call("ask", question="Which?", choices=["red", "blue"]))
    done = {"text": "Blue.", "expect": {"lastMessageContains": "chose: blue"}}
    async with acp_served(project, ask, done, can=can, tools=["+ask"]) as peer:
        peer.handlers = {
            PERMISSION: lambda params: selected("1"),
            "elicitation/create": lambda params: {"action": "accept", "content": {"value": "blue"}},
        }
        assert await peer.prompt("Go") == "end_turn"
        assert bool(peer.sent_by_server(PERMISSION)) != bool(can)
