"""The plan, the model's questions and child agents, as an ACP client sees them."""

import pytest

from tests.support.acp_client import acp_served, selected
from tests.support.sessions import call, calls, failure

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


def child_that(*replies):
    """Returns a script in which a child gives these replies to its task."""
    return calls(call("agent", task="Make the file")), *replies, "The child is back."


@pytest.mark.parametrize(("choice", "status"), [("allow", "completed"), ("deny", "failed")])
async def test_a_childs_approval_comes_in_its_parents_session(project, choice, status):
    replies = child_that(calls(call("write", path="a.txt", content="x")), "The child's answer.")
    async with acp_served(project, *replies, tools=["+agent"]) as peer:
        peer.handlers[PERMISSION] = lambda params: selected(choice)
        assert await peer.prompt("Go") == "end_turn"
        (question,) = peer.sent_by_server(PERMISSION)
        assert question["params"]["sessionId"] == peer.session_id
        agent, write = peer.tool_calls()
        assert question["params"]["toolCall"]["toolCallId"] == write["toolCallId"]
        assert (write["kind"], write["status"]) == ("edit", status)
        assert (write["title"][0], write["content"][0]["newText"]) == ("[", "x")
        assert (project / "a.txt").exists() == (choice == "allow")
        assert peer.said() == "The child is back."
        await peer.replayed()
        (replayed,) = peer.tool_calls()
        assert replayed["content"] == agent["content"]
        assert "The child's answer." in str(agent["content"])


async def test_a_cancel_at_a_childs_approval_ends_the_turn(project):
    replies = child_that(calls(call("bash", command="touch ran")))[:-1]
    async with acp_served(project, *replies, tools=["+agent"]) as peer:
        peer.handlers[PERMISSION] = lambda params: {"outcome": {"outcome": "cancelled"}}
        assert await peer.prompt("Go") == "cancelled"
        assert [each["status"] for each in peer.tool_calls()] == ["failed", "failed"]
        assert not (project / "ran").exists()


@pytest.mark.parametrize(("last", "reason"), [("Seen.", "end_turn"), (failure(400), "error")])
async def test_a_client_that_knows_subagents_watches_the_child(project, last, reason):
    replies = child_that(calls(call("read", path="a.txt"), text="Looking."), last)
    async with acp_served(project, *replies, can={"subagents": {}}, tools=["+agent"]) as peer:
        assert await peer.prompt("Go") == "end_turn"
        started, ended = peer.updates("subagent_update")
        assert (started["state"], ended["state"]["stopReason"]) == ({"state": "running"}, reason)
        assert peer.said() == "The child is back."
        peer.session_id = started["sessionId"]
        assert peer.said().startswith("Looking.")
        assert [each["title"] for each in peer.tool_calls()] == ["Read a.txt"]
