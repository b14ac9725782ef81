"""Calling the handlers of a hook, so that none of them can take the session down."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import anyio

from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.events import ExtensionFailed
from pi_rpc.types.jsonio import as_json
from pi_rpc.types.records import Record
from pi_rpc.types.validation import describe_invalid

logger = logging.getLogger(__name__)

R = TypeVar("R")
AnswerT = TypeVar("AnswerT", bound=Record)

# After an abort, handlers still hear of the closing events, but only for this long each.
CLOSING_GRACE = 0.2
# For a handler that runs where there is no work that the user could abort.
UNATTENDED_TIMEOUT = 10.0

NOT_RETURNED = "It had not returned when the work was aborted."


@dataclass
class _Watch:
    """Kept on the handler or tool that is running."""

    scope: anyio.CancelScope
    signal: AbortSignal
    asking_user: bool = False


_watch: ContextVar[_Watch] = ContextVar("watch")


class HookEvent(Protocol):
    @property
    def type(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Handler:
    """One party's interest in one hook."""

    source: str
    """Whom to name when it fails."""
    call: Callable[[Any, AbortSignal], Awaitable[object]]
    failure_vetoes: bool = False
    """Whether a failure in a `session_before_*` hook counts as a veto."""
    goes_last: bool = False
    """It stays behind the handlers that are added later, as a reload's are."""


class HandlerFailedError(Exception):
    """A handler gave no usable answer. The failure has been reported."""


class HookRunner:
    """The handlers of every hook, in the order in which they were added."""

    def __init__(self) -> None:
        self._handlers: dict[str, tuple[Handler, ...]] = {}
        self.on_failure: Callable[[ExtensionFailed], None] = lambda failure: None

    def add(self, hook: str, handler: Handler) -> Callable[[], None]:
        """Gives the function that removes the handler again."""

        def remove() -> None:
            self._handlers[hook] = tuple(h for h in self.handlers(hook) if h is not handler)

        handlers = (*self.handlers(hook), handler)
        self._handlers[hook] = tuple(sorted(handlers, key=lambda each: each.goes_last))
        return remove

    def handlers(self, hook: str) -> Sequence[Handler]:
        return self._handlers.get(hook, ())

    async def notify(
        self, event: HookEvent, signal: AbortSignal, timeout: float = math.inf
    ) -> None:
        """Tell every handler. Their answers and failures change nothing."""
        for handler in self.handlers(event.type):
            await self.ask(handler, event, signal, _ignore, grace=CLOSING_GRACE, timeout=timeout)

    async def ask(
        self,
        handler: Handler,
        event: HookEvent,
        signal: AbortSignal,
        parse: Callable[[object], R],
        *,
        grace: float = 0,
        timeout: float = math.inf,
    ) -> R | None:
        """The handler's answer; `None` if it gave none or failed."""
        try:
            return await self.require(handler, event, signal, parse, grace=grace, timeout=timeout)
        except HandlerFailedError:
            return None

    async def require(
        self,
        handler: Handler,
        event: HookEvent,
        signal: AbortSignal,
        parse: Callable[[object], R],
        *,
        grace: float = 0,
        timeout: float = math.inf,
    ) -> R | None:
        """The handler's answer, or `HandlerFailedError`."""
        if signal.aborted and not grace:
            raise HandlerFailedError("the work was aborted")
        with watching(signal, timeout) as watch, signal.scope(grace):
            try:
                answer = await handler.call(event, signal)
            except BaseException as error:
                if not must_propagate(error):
                    logger.warning("%s failed in %s", handler.source, event.type, exc_info=error)
                    raise self._failed(handler, event, describe_exception(error)) from error
                # Here rather than below, since an abort may be caught by a scope outside this one.
                if (signal.aborted and not watch.asking_user) or watch.scope.cancel_called:
                    late = f"It had not returned after {timeout:g} s."
                    self._failed(handler, event, NOT_RETURNED if signal.aborted else late)
                raise
            try:
                return None if answer is None else parse(answer)
            except ValueError as error:
                problem = f"Its answer was not used: {describe_invalid(error)}"
                raise self._failed(handler, event, problem) from error
        raise HandlerFailedError(f"the work stopped before the extension {handler.source} answered")

    def report(self, source: str, work: str, problem: str) -> None:
        self.on_failure(ExtensionFailed(extension_path=source, event=work, error=problem))

    def _failed(self, handler: Handler, event: HookEvent, problem: str) -> HandlerFailedError:
        self.report(handler.source, event.type, problem)
        return HandlerFailedError(f"the extension {handler.source} failed: {problem}")


def parser_of(answer_type: type[AnswerT]) -> Callable[[object], AnswerT]:
    """Accepts the typed answer or a dict of its fields, if it can be stored as JSON."""

    def parse(answer: object) -> AnswerT:
        return answer_type.model_validate(as_json(answer_type.model_validate(answer).to_json()))

    return parse


@contextmanager
def waiting_for_user() -> Iterator[None]:
    """The time that a person takes does not count against the handler that asked."""
    watch = _watch.get(None) or _Watch(anyio.CancelScope(), AbortSignal())
    remaining = watch.scope.deadline - anyio.current_time()
    watch.scope.deadline, watch.asking_user = math.inf, True
    try:
        yield
        watch.asking_user = watch.signal.aborted  # Then it was the abort that ended the wait.
    finally:
        watch.scope.deadline = anyio.current_time() + remaining


@contextmanager
def watching(signal: AbortSignal, timeout: float = math.inf) -> Iterator[_Watch]:
    """Time an extension's code, and note whether it is the user whom it waits for."""
    with anyio.move_on_after(timeout) as scope:
        token = _watch.set(_Watch(scope, signal))
        try:
            yield _watch.get()
        finally:
            _watch.reset(token)


def _ignore(answer: object) -> None:
    return None
