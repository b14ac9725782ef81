"""Says what the protocol promises about the order of a server's messages, and what it leaves open.

These functions take patterns as well as messages, and fail on neither however odd.
"""

from typing import Any

from pi_rpc.testing.transcripts.format import Traffic
from pi_rpc.testing.transcripts.patterns import Variables
from pi_rpc.types.jsonio import JsonObject

_OUTPUT_EVENTS = ("tool_execution_update", "bash_execution_update")


def dig(value: Any, *keys: str) -> Any:
    """Returns the value under these nested keys, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def with_version(message: Traffic) -> Traffic:
    if isinstance(message, list):
        return [{"jsonrpc": "2.0", **each} for each in message]
    return {"jsonrpc": "2.0", **message}


def event_in(message: object) -> JsonObject:
    """Returns the event in a message, or an empty object if it has none."""
    event = dig(message, "params", "event") if dig(message, "method") == "session/event" else None
    return event if isinstance(event, dict) else {}


def event_type(message: object) -> Any:
    return event_in(message).get("type")


def session_of(message: object) -> Any:
    return dig(message, "params", "sessionId")


def delta_holder(message: object) -> JsonObject:
    """Returns the object whose `delta` may be cut anywhere, or an empty one if there is none."""
    event = event_in(message)
    holder = event if event.get("type") in _OUTPUT_EVENTS else event.get("assistantMessageEvent")
    return holder if isinstance(holder, dict) and isinstance(holder.get("delta"), str) else {}


def with_delta(message: Any, delta: str) -> JsonObject:
    event, holder = event_in(message), delta_holder(message)
    changed = {**holder, "delta": delta}
    event = changed if holder is event else {**event, "assistantMessageEvent": changed}
    return {**message, "params": {**message["params"], "event": event}}


def delta_source(message: object) -> str | None:
    """Returns a key that is equal for the deltas of one block, tool call or command."""
    holder = delta_holder(message)
    keys = ("type", "contentIndex", "toolCallId", "id")
    return repr([session_of(message), *map(holder.get, keys)]) if holder else None


def is_in_lane(pattern: object, message: object, variables: Variables) -> bool:
    """Returns whether the message is the one that is expected, or has wrongly come before it.

    A lane is a session's events, the responses with one id, or the server's other messages
    about one session. A command's output, the ends of parallel tools and each attempt's updates run
    beside their lane.
    """
    if not isinstance(pattern, dict) or not isinstance(message, dict):
        return isinstance(pattern, list) and isinstance(message, list)
    if "method" not in pattern or "method" not in message:
        are_responses = "method" not in pattern and "method" not in message
        return are_responses and variables.allows(pattern.get("id"), message.get("id"))
    if (pattern["method"] == "session/event") != (message["method"] == "session/event"):
        return False
    sessions = session_of(pattern), session_of(message)
    if None not in sessions and not variables.allows(*sessions):
        return False
    return not _may_swap(event_in(pattern), event_in(message), variables)


def _may_swap(expected: JsonObject, event: JsonObject, variables: Variables) -> bool:
    types = (expected.get("type"), event.get("type"))
    if types == ("attempt_update", "attempt_update"):
        wanted, number = (dig(each, "attempt", "number") for each in (expected, event))
        return wanted is not None and wanted != number
    has_output = any(each in _OUTPUT_EVENTS for each in types) and "phase_changed" not in types
    if not has_output and types != ("tool_execution_end", "tool_execution_end"):
        return False
    wanted, source = (each.get("toolCallId", each.get("id")) for each in (expected, event))
    if wanted is None:
        return types[0] != types[1]
    return not variables.allows(wanted, source)


def broken_promise(first: object, later: object, request: JsonObject | None) -> str | None:
    """Returns why `later` may not overtake `first`, which is in another lane, or `None`.

    `request` is the request that `later` answers.
    """
    if event := event_in(later):
        result = dig(first, "result")
        starts_run = dig(result, "disposition") == "started" and dig(result, "outcome") is None
        if starts_run and dig(result, "runId") == dig(later, "params", "runId"):
            return "A response that introduces a runId must precede the events that carry it."
        opened = dig(result, "state", "sessionId") or dig(result, "session", "sessionId")
        if event.get("type") == "session_start" and opened == session_of(later):
            return "A response that introduces a sessionId must precede the events that carry it."
    elif event_type(first) == "agent_settled":
        result = dig(later, "result")
        waited = dig(result, "outcome") and dig(result, "runId") == event_in(first).get("runId")
        awaits_idle = dig(request, "method") in ("session/abort", "session/waitForIdle")
        if waited or (awaits_idle and session_of(request) == session_of(first)):
            return "This request must be answered only once the run has settled."
    return None


class SeqCheck:
    """Checks that `seq` counts each session's events from 1, and restarts only if it reopens."""

    def __init__(self) -> None:
        self.last: dict[str, int] = {}
        """This maps each session's id to its latest `seq`."""
        self._may_restart: set[str] = set()

    def problem(self, message: JsonObject) -> str | None:
        if dig(message, "result", "vetoed") is False:  # Its `session_start` may be muted.
            self._may_restart.add(str(dig(message, "result", "state", "sessionId")))
        if message.get("method") != "session/event":
            return None
        session, seq = str(session_of(message)), dig(message, "params", "seq")
        due = self.last.get(session, 0) + 1
        if seq == 1 and (session in self._may_restart or event_type(message) == "session_start"):
            self._may_restart.discard(session)
            due = 1
        self.last[session] = due
        return None if type(seq) is int and seq == due else f"Its seq should be {due}."
