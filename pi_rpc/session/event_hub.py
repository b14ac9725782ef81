"""Hands a session's events and diagnostics to its extensions and its listeners."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from pi_rpc.extensions.hook_runner import UNATTENDED_TIMEOUT
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import DiagnosticEvent, SessionEvent
from pi_rpc.types.state import Diagnostic

logger = logging.getLogger(__name__)

Listener: TypeAlias = Callable[[SessionEvent], object]
Drain: TypeAlias = Callable[[], Awaitable[None]]


@dataclass(frozen=True, eq=False)
class _Subscription:
    listener: Listener
    drain: Drain | None
    join_deltas: bool


class EventHub:
    """Listeners are called synchronously, and all of them see the same order."""

    def __init__(self, hooks: Hooks, tasks: TaskGroup) -> None:
        self._hooks = hooks
        self._tasks = tasks
        self._subscriptions: tuple[_Subscription, ...] = ()
        self._undelivered: deque[SessionEvent] = deque()
        self._notices: deque[SessionEvent] = deque()
        self._closed = AbortSignal()

    def subscribe(
        self, listener: Listener, drain: Drain | None = None, *, join_deltas: bool = False
    ) -> Callable[[], None]:
        subscription = _Subscription(listener, drain, join_deltas)

        def unsubscribe() -> None:
            self._subscriptions = tuple(s for s in self._subscriptions if s is not subscription)

        self._subscriptions += (subscription,)
        return unsubscribe

    def may_join_deltas(self) -> bool:
        """Tells whether nobody wants each of the model's deltas as an event of its own."""
        is_allowed = all(each.join_deltas for each in self._subscriptions)
        return is_allowed and not self._hooks.handlers("message_update")

    async def emit(self, event: SessionEvent, signal: AbortSignal) -> None:
        """Waits for the extensions, then tells the listeners, even if it is cancelled."""
        if self._hooks.handlers(event.type):
            with anyio.CancelScope(shield=True):
                await self._hooks.notify(event, signal)
        self.deliver(event)

    def emit_now(self, event: SessionEvent) -> None:
        """Tells the listeners at once, and the extensions just after."""
        if self._hooks.handlers(event.type) and not self._closed.aborted:
            self._notices.append(event)
            if len(self._notices) == 1:
                self._tasks.start_soon(self._pass_on_notices)
        self.deliver(event)

    def deliver(self, event: SessionEvent) -> None:
        """Tells the listeners alone."""
        self._undelivered.append(event)
        if len(self._undelivered) > 1:
            return  # A listener caused this event, so it waits for the current one.
        while self._undelivered:
            for subscription in self._subscriptions:
                try:
                    subscription.listener(self._undelivered[0])
                except Exception:
                    logger.exception("A listener failed on %s", self._undelivered[0].type)
            self._undelivered.popleft()

    async def drain(self) -> None:
        """Waits for listeners that are behind. Producers call this before they take more."""
        for subscription in self._subscriptions:
            if subscription.drain:
                await subscription.drain()

    def close(self) -> None:
        self._closed.abort()
        self._subscriptions = ()

    async def _pass_on_notices(self) -> None:
        while self._notices and not self._closed.aborted:
            await self._hooks.notify(self._notices[0], self._closed, UNATTENDED_TIMEOUT)
            self._notices.popleft()


class Diagnostics:
    """Collects a session's diagnostics, and announces each new one as an event."""

    def __init__(self, events: EventHub, others: Callable[[], Iterable[Diagnostic]]) -> None:
        self._events = events
        self._others = others
        self._own: dict[Diagnostic, None] = {}
        self._storage_trouble: Diagnostic | None = None
        self._announced: set[Diagnostic] = set()

    def all(self) -> list[Diagnostic]:
        return [*self._others(), *self._own, *filter(None, [self._storage_trouble])]

    def add(self, diagnostic: Diagnostic) -> None:
        self._own[diagnostic] = None
        self.announce()

    def set_storage_trouble(self, trouble: Diagnostic | None) -> None:
        """Sets the one diagnostic that ends as soon as a write succeeds."""
        if trouble != self._storage_trouble:
            self._storage_trouble = trouble
            self.announce()

    def announce(self) -> None:
        """Sends an event for each diagnostic that is new."""
        current = self.all()
        new = [each for each in current if each not in self._announced]
        self._announced = set(current)
        for diagnostic in new:
            self._events.emit_now(DiagnosticEvent(**dict(diagnostic)))
