"""Trims events for the wire, so that a message's content is sent once, in its `message_end`."""

from typing import Literal, TypeAlias

from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.events import (
    AgentEnd,
    EventWithoutMessages,
    MessageEnd,
    MessageStart,
    SessionEvent,
    TurnEnd,
)
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.state import ContextUsage, RunningCost

EVENT_METHOD = "session/event"


class WireMessageStart(Record):
    """A message begins. A `message_end` always follows."""

    type: Literal["message_start"] = "message_start"
    message: Verbatim[JsonObject]
    """The message without its `content`."""
    queue_id: str | None = None
    """The queued item that this message delivers."""


class WireTurnEnd(Record):
    """The reply and its tool results are stored."""

    type: Literal["turn_end"] = "turn_end"
    entry_ids: list[str]
    """The entry ids of the reply, then of its tool results."""
    context_usage: ContextUsage | None = None
    """As in the state, with this turn counted."""


class WireAgentEnd(Record):
    """The loop stopped. This is not the end of the run: `agent_settled` is."""

    type: Literal["agent_end"] = "agent_end"
    entry_ids: list[str]
    """The entry ids of the messages since `agent_start`."""
    will_retry: bool
    """Whether the failed reply will be asked for again."""


WireEvent: TypeAlias = (
    EventWithoutMessages | WireMessageStart | MessageEnd | WireTurnEnd | WireAgentEnd
)


class EventParams(Record):
    """Something happened in a session."""

    session_id: str
    """The session's id."""
    seq: int
    """Starts at 1 when the session is opened, and has no gaps."""
    run_id: str | None = None
    """The run that it belongs to."""
    cost: RunningCost | None = None
    """The state's `cost`, if it has changed since the session's last event."""
    # Checking it would build a validator for every kind of event, and find nothing.
    event: Verbatim[WireEvent]
    """Told apart by `type`. Pass over types that you do not know."""


def to_wire(event: SessionEvent, session: AgentSession) -> WireEvent:
    if isinstance(event, MessageStart):
        outline = {key: value for key, value in event.message.items() if key != "content"}
        return WireMessageStart(message=outline, queue_id=event.queue_id)
    if isinstance(event, TurnEnd):
        return WireTurnEnd(entry_ids=event.entry_ids, context_usage=session.context_usage)
    if isinstance(event, AgentEnd):
        return WireAgentEnd(entry_ids=event.entry_ids, will_retry=event.will_retry)
    return event
