"""Handing a session's events to its extensions and its listeners."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from pi_rpc.extensions.hook_runner import UNATTENDED_TIMEOUT
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import SessionEvent

logger = logging.getLogger(__name__)

Listener: TypeAlias = Callable[[SessionEvent], object]
Drain: TypeAlias = Callable[[], Awaitable[None]]


@dataclass(frozen=True, eq=False)
class _Subscription:
    listener: Listener
    drain: Drain | None


class EventHub:
    """Listeners are called synchronously, and all of them see the same order."""

    def __init__(self, hooks: Hooks, tasks: TaskGroup) -> None:
        self._hooks = hooks
        self._tasks = tasks
        self._subscriptions: tuple[_Subscription, ...] = ()
        self._undelivered: deque[SessionEvent] = deque()
        self._notices: deque[SessionEvent] = deque()
        self._closed = AbortSignal()

    def subscribe(self, listener: Listener, drain: Drain | None = None) -> Callable[[], None]:
        subscription = _Subscription(listener, drain)

        def unsubscribe() -> None:
            self._subscriptions = tuple(s for s in self._subscriptions if s is not subscription)

        self._subscriptions += (subscription,)
        return unsubscribe

    async def emit(self, event: SessionEvent, signal: AbortSignal) -> None:
        """Wait for the extensions, then tell the listeners. Cancellation cannot lose the event."""
        if self._hooks.handlers(event.type):
            with anyio.CancelScope(shield=True):
                await self._hooks.notify(event, signal)
        self.deliver(event)

    def emit_now(self, event: SessionEvent) -> None:
        """For a change that cannot wait: listeners hear now, and extensions just after."""
        if self._hooks.handlers(event.type) and not self._closed.aborted:
            self._notices.append(event)
            if len(self._notices) == 1:
                self._tasks.start_soon(self._pass_on_notices)
        self.deliver(event)

    def deliver(self, event: SessionEvent) -> None:
        """Tell the listeners alone."""
        self._undelivered.append(event)
        if len(self._undelivered) > 1:
            return  # A listener caused this event; it follows the one in hand.
        while self._undelivered:
            for subscription in self._subscriptions:
                try:
                    subscription.listener(self._undelivered[0])
                except Exception:
                    logger.exception("A listener failed on %s", self._undelivered[0].type)
            self._undelivered.popleft()

    async def drain(self) -> None:
        """Wait for listeners that are behind. Producers call this before they take more."""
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
