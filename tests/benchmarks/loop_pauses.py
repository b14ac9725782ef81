"""Measures how long the event loop is kept from other work."""

import time
from contextlib import asynccontextmanager

import anyio


@asynccontextmanager
async def loop_pauses(interval):
    """Gives a growing list of how late each sleep of `interval` seconds ended, in milliseconds."""
    pauses = [0.0]

    async def watch():
        while True:
            started = time.perf_counter()
            await anyio.sleep(interval)
            pauses.append((time.perf_counter() - started - interval) * 1000)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        await anyio.lowlevel.checkpoint()
        yield pauses
        tasks.cancel_scope.cancel()
