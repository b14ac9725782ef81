"""An event loop for one extension's async code, so that blocking it stalls nobody else."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import anyio

from pi_rpc.types.abort import AbortSignal

logger = logging.getLogger(__name__)

T = TypeVar("T")

# How long cancelled work is given for its `finally` blocks before it is abandoned.
_UNWINDING_GRACE = 0.2


async def run_on(loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[T]]) -> T:
    """Await `function()` on another thread's loop, with a copy of the context variables."""
    home, finished, stop = asyncio.get_running_loop(), anyio.Event(), AbortSignal()
    outcome: Future[T] = Future()

    async def work() -> None:
        try:
            with stop.scope():
                outcome.set_result(await function())
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # That loop has closed, so nobody is waiting.
            home.call_soon_threadsafe(finished.set)

    asyncio.run_coroutine_threadsafe(work(), loop)
    try:
        await finished.wait()
    except asyncio.CancelledError:
        with suppress(RuntimeError), anyio.move_on_after(_UNWINDING_GRACE, shield=True):
            loop.call_soon_threadsafe(stop.abort)
            await finished.wait()
        raise
    return outcome.result()


class OwnLoop:
    """It starts on first use. One that an abandoned call still blocks is replaced."""

    def __init__(self) -> None:
        self._thread: _LoopThread | None = None
        self._closed = False

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._thread and self._thread.is_stuck:
            self._retire()
        thread = self._thread = self._thread or _LoopThread()
        try:
            return await thread.run(function)
        finally:
            if self._closed:
                self._retire()

    def close(self) -> None:
        """Calls in progress finish. Then the tasks that they left behind are cancelled."""
        self._closed = True
        self._retire()

    def _retire(self) -> None:
        if self._thread:
            self._thread.stop_when_unused()
        self._thread = None


class _LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopped = self._loop.create_future()
        self._calls = 0
        self._retired = False
        self.is_stuck = False
        threading.Thread(target=self._serve, name="pi-rpc extension", daemon=True).start()

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        returned = False

        async def watched() -> T:
            nonlocal returned
            try:
                return await function()
            finally:
                returned = True

        self._calls += 1
        try:
            return await run_on(self._loop, watched)
        finally:
            self._calls -= 1
            if not returned:
                self.is_stuck = True  # Until the loop shows otherwise.
                self._loop.call_soon_threadsafe(setattr, self, "is_stuck", False)
            if self._retired:
                self.stop_when_unused()

    def stop_when_unused(self) -> None:
        self._retired = True
        if not self._calls:
            self._loop.call_soon_threadsafe(self._stopped.set_result, None)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while not self._stopped.done():
                try:
                    self._loop.run_until_complete(self._stopped)
                except (SystemExit, KeyboardInterrupt, RuntimeError):
                    logger.exception("A task of an extension tried to stop its loop")
