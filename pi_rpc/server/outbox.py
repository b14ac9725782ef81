"""Writes every outgoing message in order, and lets a recorder listen to the connection."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from pi_rpc.server.framing import Frame, Framing, frame_message
from pi_rpc.types.wire_text import as_valid_unicode


class Tap(Protocol):
    """Is told of every message, in the order in which they take effect. It never raises."""

    def received(self, frames: list[Frame], framing: Framing) -> None:
        """Hears the frames of one read, before any of them is handled."""

    def sent(self, body: bytes) -> None: ...

    def input_ended(self) -> None:
        """Hears that the input has ended, or that something else is ending the server."""

    def leaving(self, status: int) -> None:
        """Hears that the process is about to exit. It alone may block, or run in any thread."""


_HIGH_WATER = 1024 * 1024


class Outbox:
    """Writes in order. `send` never blocks or drops, and `drain` keeps memory bounded."""

    def __init__(self, write: Callable[[bytes], Awaitable[None]], tap: Tap | None = None) -> None:
        self.framing: Framing = "lines"
        self.first_written = asyncio.Event()
        self.clients_surrogates: set[int] = set()
        """The client sent these lone surrogates itself, and gets its own text back as it came."""
        self._write = write
        self._tap = tap
        self._frames: list[bytes] = []
        self._unwritten = 0
        self._broken = False
        # Not anyio's, which cannot be cleared and would be made anew for each write.
        self._has_work = asyncio.Event()
        self._made_progress = asyncio.Event()

    def send(self, body: bytes) -> None:
        body = as_valid_unicode(body, keep=self.clients_surrogates)
        if self._tap:
            self._tap.sent(body)
        if not self._broken:
            frame = frame_message(escape_line_separators(body), self.framing)
            self._frames.append(frame)
            self._unwritten += len(frame)
            self._has_work.set()

    async def drain(self, down_to: int = _HIGH_WATER) -> None:
        while self._unwritten > down_to:
            await self._made_progress.wait()

    async def run(self) -> None:
        """Writes until the client is gone. What is sent after that is discarded."""
        try:
            while True:
                await self._has_work.wait()
                self._has_work.clear()
                data, self._frames = b"".join(self._frames), []
                await self._write(data)
                self.first_written.set()
                self._count_written(len(data))
        except OSError:
            self._broken, self._frames = True, []
            self._count_written(self._unwritten)

    def _count_written(self, size: int) -> None:
        self._unwritten -= size
        self._made_progress.set()
        self._made_progress.clear()


def escape_line_separators(body: bytes) -> bytes:
    """Escapes the characters that JSON allows in a string but many line readers split at."""
    if not body.isascii():
        for separator in ("\u2028", "\u2029", "\x85"):
            body = body.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return body
