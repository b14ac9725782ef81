"""Named points at which a response waits for the test that drives it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Gates:
    """Shared by the model's thread and its users', each with an event loop of its own or none."""

    def __init__(self) -> None:
        self.reached: set[str] = set()
        self._opened: set[str] = set()
        self._waiters: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    def open(self, gate: str) -> None:
        self._opened.add(gate)
        self.wake_waiters()

    async def pass_through(self, gate: str) -> None:
        self.reached.add(gate)
        self.wake_waiters()
        await self.wait_until(lambda: gate in self._opened)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition, which is tried again after each `wake_waiters()`."""
        woken = asyncio.Event()
        self._waiters[woken] = asyncio.get_running_loop()
        try:
            while not condition():
                await woken.wait()
                woken.clear()
        finally:
            del self._waiters[woken]

    def wake_waiters(self) -> None:
        for woken, loop in self._waiters.copy().items():
            with suppress(RuntimeError):  # That loop has been closed since the copy.
                loop.call_soon_threadsafe(woken.set)
