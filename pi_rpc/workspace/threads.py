"""Runs blocking work in daemon threads, so that work that never ends cannot delay the exit.

Every run comes by here often, so this is also where busy sessions are paced. Only a few calls work
at a time, since the event loop competes with each for the interpreter after every system call. And
calls wait while a client's requests are being read, since each request takes a pass of the loop.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")

CALLS_AT_A_TIME = 3
SLOW_SECONDS = 0.25  # A call that takes longer gives up its place, since it may never end.
GIVE_WAY_SECONDS = 0.1  # A client that never stops sending must not stop the runs.
CROWD = 8  # One session alone does not have so many calls waiting.
_MOST_IDLE = CALLS_AT_A_TIME
_IDLE_SECONDS = 0.5
_idle: list[SimpleQueue[Callable[[], None]]] = []
"""These are the inboxes of idle threads. Starting a thread makes the loop wait until it runs."""
os.register_at_fork(after_in_child=_idle.clear)


async def run_in_daemon_thread(function: Callable[[], T], *, may_wait: bool = False) -> T:
    """Calls `function` in a thread of its own, with a copy of the context variables.

    Cancellation abandons the thread. Unlike anyio's workers, a stuck one soon loses its place, and
    does not keep the process from exiting. One that `may_wait` loses its place as it starts.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    loop = asyncio.get_running_loop()
    give_up_place = await _Pace.of_this_loop().take_place(0 if may_wait else SLOW_SECONDS)
    context = contextvars.copy_context()
    outcome: Future[T] = Future()
    finished = anyio.Event()

    def finish() -> None:
        give_up_place()
        finished.set()

    def work() -> None:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(finish)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="pi-rpc worker", daemon=True).start()
    inbox.put(work)
    await finished.wait()
    return outcome.result()


@contextmanager
def requests_first() -> Iterator[None]:
    """Holds back new calls of `run_in_daemon_thread` during the block, each for a short while."""
    readers, done = _Pace.of_this_loop().readers, anyio.Event()
    readers.append(done)
    try:
        yield
    finally:
        readers.remove(done)
        done.set()


async def wait_if_crowded() -> None:
    """Waits behind the calls that are waiting for a thread, if they are many."""
    if (pace := _Pace.of_this_loop()).is_crowded:
        await pace.take_place(0)


class _Pace:
    """Decides when the calls of one event loop may start."""

    _own = anyio.lowlevel.RunVar["_Pace"]("pace")

    def __init__(self) -> None:
        self.readers: list[anyio.Event] = []
        self._places = anyio.Semaphore(CALLS_AT_A_TIME, fast_acquire=True)

    @classmethod
    def of_this_loop(cls) -> "_Pace":
        if (pace := cls._own.get(None)) is None:
            cls._own.set(pace := cls())
        return pace

    @property
    def is_crowded(self) -> bool:
        return self._places.statistics().tasks_waiting >= CROWD

    async def take_place(self, seconds: float) -> Callable[[], None]:
        """Waits for a place, and returns a function that gives it up before `seconds` pass."""
        await self._places.acquire()
        try:
            if self.readers:
                with anyio.move_on_after(GIVE_WAY_SECONDS):
                    await self.readers[0].wait()
        except BaseException:
            self._places.release()
            raise

        def give_up() -> None:
            if not lapse.cancelled():
                lapse.cancel()
                self._places.release()

        lapse = asyncio.get_running_loop().call_later(seconds, give_up)
        return give_up


def _serve(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS)()
        except Empty:
            with suppress(ValueError):  # Or it has just been taken, and work is on its way.
                _idle.remove(inbox)
                return
        else:
            if len(_idle) >= _MOST_IDLE:
                return
            _idle.append(inbox)
