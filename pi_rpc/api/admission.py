"""Requests take effect one at a time, in the order in which they arrived."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Literal, TypeAlias

import anyio

from pi_rpc.types.abort import AbortSignal

Access: TypeAlias = Literal["read", "write", "urgent"]
"""An urgent request never waits. A read waits its turn, unless the holder awaits the client."""


class Place:
    """A request's place in the line."""

    def __init__(self, number: int, access: Access, session_id: str | None) -> None:
        self.number = number
        self.access = access
        self.session_id = session_id
        self.signal = AbortSignal()
        self.called: anyio.Event | None = None
        self.is_session_work = False
        """Whether an abort of its session cancels it."""


class Admission:
    """The first in line is the holder. It leaves once its request has claimed what it needs."""

    def __init__(self) -> None:
        self._numbers = count()
        # A plain dict gets slower at finding its first key with each one taken from its front.
        self._line: OrderedDict[Place, None] = OrderedDict()
        self._questions_open = 0

    def join(self, access: Access, session_id: str | None) -> Place:
        place = Place(next(self._numbers), access, session_id)
        if access == "write" or (access == "read" and not self._questions_open):
            place.called = anyio.Event() if self._line else None
            self._line[place] = None
        return place

    async def wait_for_turn(self, place: Place) -> None:
        """Returns early if the request is cancelled, and without yielding if it is first."""
        if place.called:
            with place.signal.scope():
                await place.called.wait()

    def leave(self, place: Place) -> None:
        self._line.pop(place, None)
        if (first := self.holder) and first.called:
            first.called.set()

    @property
    def holder(self) -> Place | None:
        return next(iter(self._line), None)

    @property
    def line(self) -> list[Place]:
        """The requests that have yet to take effect."""
        return list(self._line)

    async def wait_until_empty(self) -> None:
        last = self.join("write", None)
        try:
            await self.wait_for_turn(last)
        finally:
            self.leave(last)

    @contextmanager
    def asking_the_client(self) -> Iterator[None]:
        """The client may need to read in order to answer, so reads do not wait meanwhile."""
        self._questions_open += 1
        for place in list(self._line)[1:]:
            if place.access == "read" and place.called:
                del self._line[place]
                place.called.set()
        try:
            yield
        finally:
            self._questions_open -= 1
