"""Reads a client's messages and hands them to the dialect, until the connection ends."""

from collections import deque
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
from pi_rpc.server.message_cost import MAX_VALUES, id_at_either_end, pieces_of, refusal_of
from pi_rpc.server.outbox import Outbox, Tap
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import InternalError, PiRpcError
from pi_rpc.types.wire_text import lone_surrogates

# These take more than a pipe or a socket holds, and still end if the client goes on sending.
_LAST_READS = 8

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

    def turn_away(self, frame: bytes | Refusal, error: PiRpcError) -> None:
        """Answers a frame's requests with the error. This touches nothing of the event loop."""


def load_dialect(mode: str) -> type[Dialect]:
    """Imports the dialect of a mode, and no other."""
    module, name = _DIALECTS[mode]
    dialect: type[Dialect] = getattr(import_module(module), name)
    return dialect


class Transport(Protocol):
    async def wait_readable(self) -> None: ...

    def read_ready(self) -> bytes | None:
        """Returns what has arrived, if anything has. Empty bytes are the end of input."""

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
        self._unhandled: deque[Frame] = deque()
        self._input_ended = False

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

    def give_up(self, patience: float) -> tuple[int, bytes]:
        """Answers every open request with an error, from any thread, and returns `outbox.rest()`.

        The event loop can neither read nor send afterwards, so the process must exit.
        """
        error = InternalError(
            "The server exited before it had finished this request, which may have taken effect."
        )
        if not self.outbox.take_over(error, patience):
            return 0, b""
        for _ in range(_LAST_READS):
            self._take_input()
        for frame in self._unhandled:
            self.dialect.turn_away(_unchecked(frame, error), error)
        return self.outbox.rest()

    async def _write(self) -> None:
        await self.outbox.run()
        self.ending.abort()

    async def _read(self) -> None:
        while not self.ending.aborted:
            with self.ending.scope() as reading:
                await self._transport.wait_readable()
            if not reading.cancelled_caught:
                await self._receive()
        await self._receive()  # What came before a signal is still answered.

    def _take_input(self) -> bool:
        """Cuts what has arrived into frames, and returns whether there was anything."""
        with self.outbox.one_step():
            if self._input_ended or (data := self._transport.read_ready()) is None:
                return False
            self.heard_from_client |= bool(data)
            self._input_ended = not data
            self._unhandled += self._decoder.feed(data) if data else self._decoder.finish()
            self.outbox.framing = self._decoder.framing or "lines"
        return True

    async def _receive(self) -> None:
        if not self._take_input():
            return
        if self._input_ended:
            self.ending.abort()
        checked = [await self._check(frame) for frame in self._unhandled.copy()]
        if self._tap and checked:
            heard = [each if isinstance(each, bytes) else each.error for each in checked]
            self._tap.received(heard, self.outbox.framing)
        with self.dialect.connection.backlog.reading():
            for frame in checked:
                with self.outbox.one_step():
                    self._unhandled.popleft()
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


def _unchecked(frame: Frame, error: PiRpcError) -> bytes | Refusal:
    """Returns the frame if it is too short to be costly to parse."""
    if not isinstance(frame, bytes):
        return Refusal(frame)
    return frame if len(frame) <= MAX_VALUES else Refusal(error, id_at_either_end(frame))
