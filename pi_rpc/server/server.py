"""Reads a client's messages and hands them to the dialect, until the connection ends."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from pi_rpc.api.connection import Connection
from pi_rpc.api.jsonrpc import Refusal
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.framing import Frame, FrameDecoder
from pi_rpc.server.message_cost import pieces_of, refusal_of
from pi_rpc.server.outbox import Outbox, Tap
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.wire_text import lone_surrogates

_DIALECTS = {
    "native": ("pi_rpc.server.native_dialect", "NativeDialect"),
    "acp": ("pi_rpc.server.acp.acp_dialect", "AcpDialect"),
    "rpc": ("pi_rpc.server.pi_lines.pi_dialect", "PiDialect"),
}


class Dialect(Protocol):
    """Speaks one protocol. It builds its connection from its own methods and front end."""

    connection: Connection

    def __init__(
        self,
        outbox: Outbox,
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
        on_exit: Callable[[int], None],
    ) -> None: ...

    def receive(self, frame: bytes | Refusal) -> None:
        """Takes in one frame. This never waits for a handler."""


def load_dialect(mode: str) -> type[Dialect]:
    """Imports the dialect of a mode, and no other."""
    module, name = _DIALECTS[mode]
    dialect: type[Dialect] = getattr(import_module(module), name)
    return dialect


class Transport(Protocol):
    async def read(self) -> bytes:
        """Returns the next bytes, or none at the end of input. Cancelling it loses nothing."""

    def read_ready(self) -> bytes | None:
        """Returns what has arrived already, if anything has."""

    async def write(self, data: bytes) -> None:
        """Raises `OSError` if nobody is left to read."""


class Server:
    def __init__(
        self,
        transport: Transport,
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
        mode: str = "native",
        tap: Tap | None = None,
    ) -> None:
        self.ending = AbortSignal()
        """Abort this to end the server as the end of input does."""
        self.exit_status = 0
        self.heard_from_client = False
        self.outbox = Outbox(transport.write, tap)
        factory = replace(factory, when_quiet=self.outbox.first_written.wait)
        self.dialect = load_dialect(mode)(self.outbox, factory, startup, tasks, self._on_exit)
        self._tasks = tasks
        self._transport = transport
        self._tap = tap
        self._decoder = FrameDecoder(framing="lines" if mode == "rpc" else None)

    async def run(self) -> None:
        """Returns once every request is answered, every session closed and all of it written."""
        self._tasks.start_soon(self._write)
        try:
            await self._read()
        finally:
            self.ending.abort()
        if self._tap:
            self._tap.input_ended()
        await self.dialect.connection.shut_down()
        await self.outbox.drain(down_to=0)

    async def _write(self) -> None:
        await self.outbox.run()
        self.ending.abort()

    async def _read(self) -> None:
        while not self.ending.aborted:
            with self.ending.scope() as reading:
                data = await self._transport.read()
            if not reading.cancelled_caught:
                await self._receive(data)
        if unread := self._transport.read_ready():
            await self._receive(unread)  # What came before a signal is still answered.

    async def _receive(self, data: bytes) -> None:
        if data:
            self.heard_from_client = True
        else:
            self.ending.abort()
        frames = self._decoder.feed(data) if data else self._decoder.finish()
        self.outbox.framing = self._decoder.framing or "lines"
        checked = [await self._check(frame) for frame in frames]
        if self._tap and frames:
            heard = [each if isinstance(each, bytes) else each.error for each in checked]
            self._tap.received(heard, self.outbox.framing)
        with self.dialect.connection.backlog.reading():
            for frame in checked:
                self.dialect.receive(frame)
                # Its handler gets a first step, so the outcome does not depend on how input is cut.
                await anyio.lowlevel.checkpoint()

    async def _check(self, frame: Frame) -> bytes | Refusal:
        """Returns the frame if it may be parsed, and notes its lone surrogates."""
        if not isinstance(frame, bytes):
            return Refusal(frame)
        if refusal := await refusal_of(frame):
            return refusal
        for index, piece in enumerate(pieces_of(frame)):
            if index:
                await anyio.lowlevel.checkpoint()
            self.outbox.clients_surrogates |= lone_surrogates(piece)
        return frame

    def _on_exit(self, status: int) -> None:
        self.exit_status = status
        self.ending.abort()
