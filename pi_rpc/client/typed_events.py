"""Turns `session/event` notifications into typed values."""

from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import ValidationError

from pi_rpc.api.wire_events import WireEvent
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import RunningCost

_EVENT_TYPES = {each.model_fields["type"].default: each for each in get_args(WireEvent)}


@dataclass(frozen=True)
class UnknownEvent:
    """This stands for an event that this client is too old to read. `Event.raw` holds it."""

    type: Literal["unknown"] = "unknown"


@dataclass(frozen=True)
class Event:
    """An event reports something that happened in a session."""

    session_id: str
    seq: int
    run_id: str | None
    event: WireEvent | UnknownEvent
    """Compare its `type` to narrow it."""
    raw: JsonObject
    """These are the notification's params as they came."""
    cost: RunningCost | None = None
    """This is the session's cost so far, if that has changed since its last event."""


def parse_event(params: JsonObject) -> Event:
    event: WireEvent | UnknownEvent
    try:
        event = _EVENT_TYPES[params["event"]["type"]].model_validate(params["event"])
    except (KeyError, ValidationError):
        event = UnknownEvent()
    cost = RunningCost.model_validate(params["cost"]) if "cost" in params else None
    return Event(params["sessionId"], params["seq"], params.get("runId"), event, params, cost)
