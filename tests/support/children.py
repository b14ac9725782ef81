"""Scripting a parent and its children, whose requests come in any order."""

from pi_rpc.session.children.agent_tool import ROLE
from pi_rpc.types.messages import text_of
from tests.support.sessions import call, calls, scripted_session

WITH_AGENT = ["+agent"]


def agent(task, **arguments):
    return {"name": "agent", "arguments": {"task": task, **arguments}}


def of_child(task, *replies):
    """The replies of the child that has this task, in their order."""
    when = {"systemContains": ROLE, "contains": task}
    return [_as_dict(each) | {"when": when} for each in replies]


def of_parent(*replies):
    return [_as_dict(each) | {"when": {"lacks": ROLE}} for each in replies]


def delegating(*agent_calls):
    """The parent's replies: these calls, and then its answer."""
    return of_parent(calls(*agent_calls), "Done")


def family(project, *scripts, tools=WITH_AGENT, **options):
    replies = [reply for script in scripts for reply in script]
    return scripted_session(project, *replies, tools=tools, **options)


def writes(path, content="new\n"):
    return calls(call("write", path=path, content=content))


def results(session):
    """(is it an error, its text) for each tool result."""
    return [
        (each["isError"], text_of(each["content"]))
        for each in session.messages
        if each["role"] == "toolResult"
    ]


def follow_children(session):
    """A list that gets each child as it starts."""
    children = []
    session.subscribe(
        lambda event: event.type == "child_start" and children.append(session.children[-1])
    )
    return children


def _as_dict(reply):
    return {"text": reply} if isinstance(reply, str) else reply
