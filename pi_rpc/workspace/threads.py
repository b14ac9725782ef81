"""Runs blocking work in daemon threads, so that work that never ends cannot delay the exit."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeVar

import anyio
import anyio.lowlevel

T = TypeVar("T")

_STARTS_AT_A_TIME = 2
_MOST_IDLE = 2
_IDLE_SECONDS = 0.5
_starts = anyio.lowlevel.RunVar[anyio.Semaphore]("starts")
_idle: list[SimpleQueue[Callable[[], None]]] = []
"""These are the inboxes of idle threads. Starting a thread makes the loop wait until it runs."""
os.register_at_fork(after_in_child=_idle.clear)


async def run_in_daemon_thread(function: Callable[[], T]) -> T:
    """Calls `function` in a thread of its own, with a copy of the context variables.

    Cancellation abandons the thread. Unlike anyio's workers, a stuck one takes no place in a
    pool and does not keep the process from exiting.
    """
    await anyio.lowlevel.checkpoint_if_cancelled()
    loop = asyncio.get_running_loop()
    await _wait_for_turn(loop)
    context = contextvars.copy_context()
    outcome: Future[T] = Future()
    finished = anyio.Event()

    def work() -> None:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(finished.set)

    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="pi-rpc worker", daemon=True).start()
    inbox.put(work)
    await finished.wait()
    return outcome.result()


async def _wait_for_turn(loop: asyncio.AbstractEventLoop) -> None:
    """Lets only a few calls go on in each pass of the loop.

    Every run comes by here often. So a hundred busy sessions make many short passes and not a few
    long ones, and a request is answered between them.
    """
    if (starts := _starts.get(None)) is None:
        _starts.set(starts := anyio.Semaphore(_STARTS_AT_A_TIME, fast_acquire=True))
    await starts.acquire()
    loop.call_soon(starts.release)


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
