"""Tracks the requests that a server is working on, and finds the one that a question is about."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import anyio

from pi_rpc.tools.mcp.elicitation import CANCELLED, DECLINED, ServerQuestions
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.jsonio import JsonObject


@dataclass(eq=False)
class _Call:
    questions: ServerQuestions | None
    clock: anyio.CancelScope
    ended: AbortSignal = field(default_factory=AbortSignal)
    asking: anyio.Lock = field(default_factory=anyio.Lock)
    pauses: int = 0


# The library hands a question over in the context of the request that caused it, if it knows that.
_cause: ContextVar[_Call | None] = ContextVar("mcp_call", default=None)


class OpenCalls:
    """Gives each request its timeout, which does not run while the user answers a question."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._calls: list[_Call] = []

    @contextmanager
    def making(self, questions: ServerQuestions | None) -> Iterator[Callable[[], None]]:
        """Yields a function that restarts a request's timeout. Leaving cancels its questions."""
        with anyio.fail_after(self._timeout) as clock:
            call = _Call(questions, clock)
            self._calls.append(call)
            token = _cause.set(call)
            try:
                yield partial(self._renew, call)
            finally:
                _cause.reset(token)
                self._calls.remove(call)
                call.ended.abort()

    async def answer(self, request: JsonObject) -> JsonObject:
        """Asks the user of the call that a question is about.

        If the question does not name its call, it goes to the latest call that has a user, and
        the timeouts of all calls are paused.
        """
        cause = _cause.get()
        candidates = [cause] if cause and cause in self._calls else list(self._calls)
        call = next((each for each in reversed(candidates) if each.questions), None)
        if not (call and (questions := call.questions)):
            return DECLINED
        with call.ended.scope(), self._pausing(candidates):
            async with call.asking:
                return await questions.answer(request)
        return CANCELLED

    @contextmanager
    def _pausing(self, calls: list[_Call]) -> Iterator[None]:
        for call in calls:
            call.pauses += 1
            self._renew(call)
        try:
            yield
        finally:
            for call in calls:
                call.pauses -= 1
                self._renew(call)

    def _renew(self, call: _Call) -> None:
        call.clock.deadline = math.inf if call.pauses else anyio.current_time() + self._timeout
