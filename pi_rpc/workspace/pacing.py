"""Paces the work of busy sessions, so that the event loop stays free to answer requests.

The loop competes with each thread for the interpreter after every system call, and with each
starting process for a core. So only a few of either are at work at a time. They also wait while a
client's requests are being read, since each request takes a pass of the loop.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

import anyio
from anyio.lowlevel import RunVar

T = TypeVar("T")

SLOW_SECONDS = 0.25  # Work that takes longer gives up its place, since it may never end.
GIVE_WAY_SECONDS = 0.1  # A client that never stops sending must not stop the runs.
_readers = RunVar[list[anyio.Event]]("readers")


@contextmanager
def requests_first() -> Iterator[None]:
    """Holds back the work that takes a place during the block, each piece for a short while."""
    readers, done = _of_this_loop(_readers, list), anyio.Event()
    readers.append(done)
    try:
        yield
    finally:
        readers.remove(done)
        done.set()


class WorkSlots:
    """Lets `count` pieces of one kind of work go on at a time in each event loop, in order."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._free = RunVar[anyio.Semaphore]("free places")

    async def take(self, *, only_to_start: bool = False) -> Callable[[], None]:
        """Waits for a place, and returns a function that gives it up before it lapses."""
        free = _of_this_loop(self._free, lambda: anyio.Semaphore(self._count, fast_acquire=True))
        await free.acquire()
        try:
            if readers := _of_this_loop(_readers, list):
                with anyio.move_on_after(GIVE_WAY_SECONDS):
                    await readers[0].wait()
        except BaseException:
            free.release()
            raise

        def give_up() -> None:
            if not lapse.cancelled():
                lapse.cancel()
                free.release()

        lapse = asyncio.get_running_loop().call_later(0 if only_to_start else SLOW_SECONDS, give_up)
        return give_up

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """Holds a place for the block."""
        give_up = await self.take()
        try:
            yield
        finally:
            give_up()


def _of_this_loop(variable: RunVar[T], make: Callable[[], T]) -> T:
    if (value := variable.get(None)) is None:
        variable.set(value := make())
    return value
