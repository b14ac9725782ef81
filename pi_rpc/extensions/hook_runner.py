"""Calls the handlers of a hook, so that none of them can take the session down."""

import logging
import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

import anyio

from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.errors import describe_exception, describe_invalid
from pi_rpc.types.events import ExtensionFailed
from pi_rpc.types.jsonio import as_json
from pi_rpc.types.records import Record

logger = logging.getLogger(__name__)

R = TypeVar("R")
AnswerT = TypeVar("AnswerT", bound=Record)

# After an abort, handlers still hear of the closing events, but only for this long each.
CLOSING_GRACE = 0.2
# For a handler that runs where there is no work that the user could abort.
UNATTENDED_TIMEOUT = 10.0
# An abort must not cost the session a guard that is merely in the middle of loading.
LOADING_GRACE = 1.0

NOT_RETURNED = "It had not returned when the work was aborted."


@dataclass
class _RunningCall:
    """Tracks the deadline of the running handler or tool, and whether it is asking the user."""

    scope: anyio.CancelScope
    signal: AbortSignal
    asking_user: bool = False


_running_call: ContextVar[_RunningCall] = ContextVar("running_call")


class HookEvent(Protocol):
    @property
    def type(self) -> str: ...


@dataclass(frozen=True, eq=False)
class Handler:
    """A handler is a function that an extension or the client has attached to one hook."""

    source: str
    """This names the extension or the client when the handler fails."""
    call: Callable[[Any, AbortSignal], Awaitable[object]]
    failure_vetoes: bool = False
    """If true, a failure in a `session_before_*` hook counts as a veto."""
    goes_last: bool = False
    """If true, it stays behind the handlers that are added later, as a reload's are."""


class HandlerFailedError(Exception):
    """A handler gave no usable answer. The failure has been reported."""


@dataclass
class Chain:
    """Holds the state of one hook while its handlers are called in turn."""

    event: Any
    """This is the event, with the changes that the handlers have made so far."""
    given: Any = None
    """This is the event that the current handler was given, which it may have changed in place."""
    answers: list[Any] = field(default_factory=list)
    """These are the answers that the hook keeps for its caller."""
    ended: bool = False
    """If true, the remaining handlers are skipped."""


def ignore_answer(chain: Chain, answer: object) -> None:
    """Leaves the chain as it is, for a hook whose handlers only observe."""


async def go_on(chain: Chain, handler: Handler, error: HandlerFailedError) -> None:
    """Lets the work go on as if the handler had not answered."""


class Hook(NamedTuple):
    """Describes one hook, as a row of the table in `hook_table`."""

    event: type[Any]
    answer: type[Record] | None = None
    """Answers must have this type. Without one, `combine` gets whatever was returned."""
    combine: Callable[[Chain, Any], None] = ignore_answer
    """Adds one answer to the chain, or raises `ValueError` to refuse it."""
    on_failure: Callable[[Chain, Handler, HandlerFailedError], Awaitable[None]] = go_on
    """Decides what becomes of the work when a handler fails."""
    client: bool = False
    """If true, a client may declare the hook in `initialize`."""
    copied: str | None = None
    """Each handler gets its own copy of this field of the event."""
    grace: float = 0
    """Each handler still gets this many seconds after an abort."""


class HookRunner:
    """Holds the handlers of every hook, and calls them in the order in which they were added."""

    def __init__(self, on_failure: Callable[[ExtensionFailed], None] = lambda _: None) -> None:
        self._handlers: dict[str, tuple[Handler, ...]] = {}
        self.on_failure = on_failure

    def add(self, hook: str, handler: Handler) -> Callable[[], None]:
        """Adds a handler, and returns the function that removes it."""

        def remove() -> None:
            self._handlers[hook] = tuple(h for h in self.handlers(hook) if h is not handler)

        handlers = (*self.handlers(hook), handler)
        self._handlers[hook] = tuple(sorted(handlers, key=lambda each: each.goes_last))
        return remove

    def handlers(self, hook: str) -> Sequence[Handler]:
        return self._handlers.get(hook, ())

    async def run(
        self, hook: Hook, event: HookEvent, signal: AbortSignal, timeout: float = math.inf
    ) -> Chain:
        """Calls the event's handlers in turn, and combines their answers as the hook says."""
        chain = Chain(event)

        def accept(answer: object) -> None:
            if hook.answer is None:
                hook.combine(chain, answer)
            elif answer is not None:
                hook.combine(chain, parser_of(hook.answer)(answer))

        for handler in self.handlers(event.type):
            chain.given = chain.event
            if hook.copied:
                copy = as_json(getattr(chain.event, hook.copied))
                chain.given = chain.event.model_copy(update={hook.copied: copy})
            try:
                await self._call(handler, chain.given, signal, accept, hook.grace, timeout)
            except HandlerFailedError as error:
                await hook.on_failure(chain, handler, error)
            if chain.ended:
                break
        return chain

    async def notify(
        self, event: HookEvent, signal: AbortSignal, timeout: float = math.inf
    ) -> None:
        """Tells every handler of a session event. Their answers and failures change nothing."""
        await self.run(Hook(type(event), grace=CLOSING_GRACE), event, signal, timeout)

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
        """Calls one handler, and returns its answer, or `None` if it gave none or failed."""

        def accept(answer: object) -> R | None:
            return None if answer is None else parse(answer)

        try:
            return await self._call(handler, event, signal, accept, grace, timeout)
        except HandlerFailedError:
            return None

    def report(self, source: str, work: str, problem: str) -> None:
        self.on_failure(ExtensionFailed(extension_path=source, event=work, error=problem))

    async def _call(
        self,
        handler: Handler,
        event: HookEvent,
        signal: AbortSignal,
        accept: Callable[[object], R],
        grace: float,
        timeout: float,
    ) -> R:
        """Passes the handler's answer to `accept`, or raises `HandlerFailedError`."""
        if signal.aborted and not grace:
            raise HandlerFailedError("the work was aborted")
        with timed_call(signal, timeout) as running, signal.scope(grace):
            try:
                answer = await handler.call(event, signal)
            except BaseException as error:
                if not must_propagate(error):
                    logger.warning("%s failed in %s", handler.source, event.type, exc_info=error)
                    raise self._failed(handler, event, describe_exception(error)) from error
                # Here rather than below, since an abort may be caught by a scope outside this one.
                if (signal.aborted and not running.asking_user) or running.scope.cancel_called:
                    late = f"It had not returned after {timeout:g} s."
                    self._failed(handler, event, NOT_RETURNED if signal.aborted else late)
                raise
            try:
                return accept(answer)
            except ValueError as error:
                problem = f"Its answer was not used: {describe_invalid(error)}"
                raise self._failed(handler, event, problem) from error
        raise HandlerFailedError(f"the work stopped before the extension {handler.source} answered")

    def _failed(self, handler: Handler, event: HookEvent, problem: str) -> HandlerFailedError:
        self.report(handler.source, event.type, problem)
        return HandlerFailedError(f"the extension {handler.source} failed: {problem}")


def parser_of(answer_type: type[AnswerT]) -> Callable[[object], AnswerT]:
    """Returns a function that accepts the typed answer or a dict, if JSON can hold it."""

    def parse(answer: object) -> AnswerT:
        return answer_type.model_validate(as_json(answer_type.model_validate(answer).to_json()))

    return parse


@contextmanager
def waiting_for_user() -> Iterator[None]:
    """Stops the running handler's deadline while it waits for a person to answer."""
    running = _running_call.get(None) or _RunningCall(anyio.CancelScope(), AbortSignal())
    remaining = running.scope.deadline - anyio.current_time()
    running.scope.deadline, running.asking_user = math.inf, True
    try:
        yield
        running.asking_user = running.signal.aborted  # Then it was the abort that ended the wait.
    finally:
        running.scope.deadline = anyio.current_time() + remaining


@contextmanager
def timed_call(signal: AbortSignal, timeout: float = math.inf) -> Iterator[_RunningCall]:
    """Gives an extension's code a deadline, and notes whether it is waiting for the user."""
    with anyio.move_on_after(timeout) as scope:
        token = _running_call.set(_RunningCall(scope, signal))
        try:
            yield _running_call.get()
        finally:
            _running_call.reset(token)
