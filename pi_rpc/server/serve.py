"""The life of the server process: read, answer, and leave on time."""

import os
import signal
import threading
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import NoReturn

import anyio

from pi_rpc.api.connection import Connection
from pi_rpc.api.table import METHODS
from pi_rpc.providers.model_runtime import preload_sdk
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.endpoint import Endpoint
from pi_rpc.server.framing import Frame, FrameDecoder
from pi_rpc.server.outbox import Outbox
from pi_rpc.server.stdio import PrivateStdio
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.timing import mark
from pi_rpc.workspace.processes import kill_process_groups
from pi_rpc.workspace.threads import run_in_daemon_thread

_SHUTDOWN_DEADLINE = 1.5
_PRELOAD_WHEN_QUIET_FOR = 0.25


def serve(factory: SessionFactory, startup: Startup) -> NoReturn:
    anyio.run(_Server(PrivateStdio()).run, factory, startup)
    raise AssertionError("the server leaves by itself")


class _Server:
    def __init__(self, stdio: PrivateStdio) -> None:
        self._stdio = stdio
        self._decoder = FrameDecoder()
        self._ending = AbortSignal()
        self._status = 0
        self._heard_from_client = False

    async def run(self, factory: SessionFactory, startup: Startup) -> None:
        self._outbox = Outbox(self._stdio.write)
        self._endpoint = Endpoint(self._outbox, self._on_exit)
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with anyio.create_task_group() as tasks:
                connection = Connection(METHODS, factory, startup, self._endpoint, tasks)
                self._endpoint.connection = connection
                mark("start the server")
                tasks.start_soon(self._preload)
                tasks.start_soon(self._end_after, self._outbox.run)
                tasks.start_soon(self._end_after, self._stdio.wait_until_output_is_closed)
                tasks.start_soon(self._end_after, lambda: anext(signals))
                await self._read_until_the_end()
                await connection.shut_down()
                await self._outbox.drain(down_to=0)
                self._leave()

    async def _read_until_the_end(self) -> None:
        while not self._ending.aborted:
            with self._ending.scope() as reading:
                data = await self._stdio.read()
            if reading.cancelled_caught:
                # What came before the signal is still answered.
                await self._receive(self._decoder.feed(self._stdio.read_ready() or b""))
            elif data:
                self._heard_from_client = True
                await self._receive(self._decoder.feed(data))
            else:
                self._end()
                await self._receive(self._decoder.finish())

    async def _receive(self, frames: list[Frame]) -> None:
        self._outbox.framing = self._decoder.framing or "lines"
        for frame in frames:
            self._endpoint.receive(frame)
            # Its handler gets a first step, so the outcome does not depend on how input is cut.
            await anyio.lowlevel.checkpoint()

    async def _preload(self) -> None:
        """The SDK's import competes for the interpreter, so it waits for the first response."""
        with anyio.move_on_after(_PRELOAD_WHEN_QUIET_FOR):
            await self._outbox.first_written.wait()
        if self._heard_from_client:
            await self._outbox.first_written.wait()
            mark("write the first response")
        if not self._ending.aborted:
            preload_sdk()
            await run_in_daemon_thread(lambda: import_module("filelock"))  # For the first write.

    async def _end_after(self, wait: Callable[[], Awaitable[object]]) -> None:
        await wait()
        self._end()

    def _on_exit(self) -> None:
        self._status = 0 if self._endpoint.connection.closing else 1  # As in LSP.
        self._end()

    def _end(self) -> None:
        if not self._ending.aborted:
            self._ending.abort()
            # A thread, so that the deadline holds even if something has stalled the event loop.
            threading.Timer(_SHUTDOWN_DEADLINE, self._leave).start()

    def _leave(self) -> NoReturn:
        """Not through the interpreter's own exit, which would wait for threads and imports."""
        try:
            kill_process_groups()
            self._stdio.restore()
        finally:
            os._exit(self._status)
