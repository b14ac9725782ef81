"""Queues the messages to an MCP server, so that a sender never waits for it to read.

The library tells a server of an aborted call under a shield, so a server that has stopped
reading would hold up the abort.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context, copy_context

import anyio
from anyio.abc import ObjectSendStream
from mcp.shared.message import SessionMessage

from pi_rpc.tools.mcp.endpoints import DisconnectedError, Streams
from pi_rpc.types.abort import background_tasks

_MAX_UNSENT = 1000


class _Outbox(ObjectSendStream[SessionMessage]):
    def __init__(self, fail: Callable[[DisconnectedError], None]) -> None:
        streams = anyio.create_memory_object_stream[tuple[SessionMessage, Context]](_MAX_UNSENT)
        self._queue, self.unsent = streams
        self._fail = fail

    async def send(self, item: SessionMessage) -> None:
        try:
            self._queue.send_nowait((item, copy_context()))
        except anyio.WouldBlock:
            self._fail(DisconnectedError("has stopped reading our messages."))

    async def aclose(self) -> None:
        self._queue.close()


@asynccontextmanager
async def never_blocking(
    streams: Streams, fail: Callable[[DisconnectedError], None]
) -> AsyncIterator[Streams]:
    incoming, outgoing = streams
    outbox = _Outbox(fail)

    async def forward() -> None:
        async for message, context in outbox.unsent:
            # Over HTTP, the sender's context ties the server's questions to the call.
            async with anyio.create_task_group() as sending:
                context.run(sending.start_soon, outgoing.send, message)

    async with outbox, outbox.unsent, background_tasks() as tasks:
        tasks.start_soon(forward)
        yield incoming, outbox
