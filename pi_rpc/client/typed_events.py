"""Turns the server's notifications into typed values, and calls their listeners."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import ValidationError

from pi_rpc.api.pending_sign_ins import OPEN_URL_METHOD
from pi_rpc.api.wire_events import EVENT_METHOD, WireEvent
from pi_rpc.types.auth import SignInUrl
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import RunningCost

logger = logging.getLogger(__name__)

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


class Listeners:
    """Holds the functions that a client has given for notifications. One that raises is logged."""

    def __init__(self) -> None:
        self.on_url: dict[str, Callable[[SignInUrl], object]] = {}
        """This holds, for each provider, the function that shows its sign-in address."""
        self._on_end_by_listener: dict[Callable[[Event], None], Callable[[], None]] = {}

    def add(
        self,
        listener: Callable[[Event], object],
        session_id: str | None,
        on_end: Callable[[], None] = lambda: None,
    ) -> Callable[[], None]:
        """Adds a listener to one session, or to all. Returns the function that removes it."""

        def hear(event: Event) -> None:
            if session_id in (None, event.session_id):
                listener(event)

        def remove() -> None:
            self._on_end_by_listener.pop(hear, None)

        self._on_end_by_listener[hear] = on_end
        return remove

    def notify(self, method: str, params: JsonObject) -> None:
        if method == OPEN_URL_METHOD and (on_url := self.on_url.get(params["provider"])):
            try:
                on_url(SignInUrl.model_validate(params))
            except Exception:
                logger.exception("on_url failed")
        elif method == EVENT_METHOD and self._on_end_by_listener:
            event = parse_event(params)
            for listener in list(self._on_end_by_listener):
                try:
                    listener(event)
                except Exception:
                    logger.exception("A listener failed on %s", event.event.type)

    def end(self) -> None:
        """Tells the listeners that the server has exited."""
        for on_end in list(self._on_end_by_listener.values()):
            on_end()
