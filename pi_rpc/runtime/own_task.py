"""Keeping shields whole under a caller that uses `asyncio.wait_for` or `Task.cancel()`."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import anyio

T = TypeVar("T")


async def in_own_task(work: Callable[[], Awaitable[T]]) -> T:
    """asyncio's cancellation breaks through shields. A task group passes it on as anyio's."""
    outcome: Future[T] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await work())
        except Exception as error:  # The group would wrap it.
            outcome.set_exception(error)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
    return outcome.result()
