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

from pi_rpc.workspace.pacing import WorkSlots

T = TypeVar("T")

CALLS_AT_A_TIME = 3
_places = WorkSlots(CALLS_AT_A_TIME)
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
    give_up_place = await _places.take(only_to_start=may_wait)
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
