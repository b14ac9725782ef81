"""Sends a loaded session's history to an ACP client as session updates."""

from collections.abc import Iterator, Mapping

from pi_rpc.server.acp.content import aside, chunks_of
from pi_rpc.server.acp.tool_calls import ShownCall, verbatim
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.store.model_context import history_newest_first
from pi_rpc.tools.titles import summarize_call
from pi_rpc.tools.tool import Tool
from pi_rpc.types.events import ToolExecutionStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import (
    BashExecutionMessage,
    Message,
    ToolCallBlock,
    is_unfinished,
    tool_calls_of,
)
from pi_rpc.types.tools import ToolResult

COMPACTED = "The earlier conversation was compacted into a summary."
_BRANCHED = "Another branch was left here, and summarised."


def replay(session: AgentSession) -> Iterator[JsonObject]:
    """Yields the updates. They include compacted messages, but no reply that was retried."""
    tools = {tool.name: tool for tool in session.tools}
    calls: list[ShownCall] = []
    history = list(history_newest_first(session.session_manager.get_branch()))
    for id, message in reversed(history):
        if message["role"] != "toolResult":
            yield from _unanswered(calls)
            yield from _said(id, message)
        elif call := _take(calls, message["toolCallId"]):
            result = ToolResult(
                content=message["content"],
                details=message.get("details"),
                is_error=message["isError"],
            )
            yield _tool_call(call) | call.outcome(result)
        if message["role"] == "assistant" and not is_unfinished(message):
            calls = [_shown(each, tools) for each in tool_calls_of(message)]
    yield from _unanswered(calls)


def _said(id: str, message: Message) -> Iterator[JsonObject]:
    yield from chunks_of(message, id)
    if message["role"] == "compactionSummary":
        yield aside(id, COMPACTED)
    elif message["role"] == "branchSummary":
        yield aside(id, _BRANCHED)
    elif message["role"] == "bashExecution":
        yield _user_command(id, message)
    elif message["role"] == "assistant" and message["stopReason"] == "error":
        yield aside(id, f"This reply failed. {message.get('errorMessage', '')}".strip())


def _take(calls: list[ShownCall], id: str) -> ShownCall | None:
    """Removes and returns the first call with an id, since some servers give two calls one."""
    ids = [call.start.tool_call_id for call in calls]
    return calls.pop(ids.index(id)) if id in ids else None


def _unanswered(calls: list[ShownCall]) -> Iterator[JsonObject]:
    yield from map(_tool_call, calls)
    calls.clear()


def _tool_call(call: ShownCall) -> JsonObject:
    return {"sessionUpdate": "tool_call", **call.fields("failed")}


def _shown(call: ToolCallBlock, tools: Mapping[str, Tool]) -> ShownCall:
    tool = tools.get(call["name"])
    summary = summarize_call(call, tool)
    return ShownCall(
        ToolExecutionStart(
            tool_call_id=call["id"],
            tool_name=call["name"],
            args=call["arguments"],
            title=summary.title,
            kind=tool.kind if tool else "other",
            locations=list(summary.locations),
        )
    )


def _user_command(id: str, message: BashExecutionMessage) -> JsonObject:
    return {
        "sessionUpdate": "tool_call",
        "toolCallId": id,
        "title": message["command"],
        "kind": "execute",
        "status": "completed" if message.get("exitCode") == 0 else "failed",
        "content": [verbatim(message["output"])],
    }
