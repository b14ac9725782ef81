"""Writes every outgoing message in order, and lets a recorder listen to the connection."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from pi_rpc.api.connection import Respond, Result
from pi_rpc.server.framing import Frame, Framing, frame_message
from pi_rpc.types.errors import PiRpcError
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
    """Writes in order. `send` never blocks or drops, and `drain` keeps memory bounded.

    At the exit deadline the event loop may be anywhere, so another thread can `take_over`.
    """

    def __init__(self, write: Callable[[bytes], Awaitable[None]], tap: Tap | None = None) -> None:
        self.framing: Framing = "lines"
        self.first_written = asyncio.Event()
        self.clients_surrogates: set[int] = set()
        """The client sent these lone surrogates itself, and gets its own text back as it came."""
        self._write = write
        self._tap = tap
        self._lock = threading.RLock()
        self._owed: dict[Respond, None] = {}
        # An event is queued before its entry is stored, so it is not due until that step is over.
        self._frames: list[bytes] = []
        self._due: list[bytes] = []
        self._written = self._unwritten = 0
        self._is_taken_over = False
        self._broken = False
        # Not anyio's, which cannot be cleared and would be made anew for each write.
        self._has_work = asyncio.Event()
        self._made_progress = asyncio.Event()

    def send(self, body: bytes) -> None:
        body = as_valid_unicode(body, keep=self.clients_surrogates)
        with self._lock:
            if self._tap:
                self._tap.sent(body)
            if not self._broken:
                frame = frame_message(escape_line_separators(body), self.framing)
                self._frames.append(frame)
                self._unwritten += len(frame)
                if not self._is_taken_over:
                    self._has_work.set()

    def owing(self, respond: Respond) -> Respond:
        """Returns `respond`, and notes that its request is unanswered until a call succeeds."""

        def answer(outcome: Result | PiRpcError) -> None:
            with self.one_step():
                respond(outcome)
                del self._owed[answer]

        self._owed[answer] = None
        return answer

    @contextmanager
    def one_step(self) -> Iterator[None]:
        """Keeps a take-over out of the block. All that was sent up to its end is then due."""
        with self._lock:
            yield
            self._make_due()

    def _make_due(self) -> None:
        with self._lock:
            self._due += self._frames
            self._frames.clear()

    def take_over(self, error: PiRpcError, patience: float) -> bool:
        """Shuts other threads out for good, and answers each open request with the error."""
        if not self._lock.acquire(timeout=patience):
            return False
        self._is_taken_over, self._frames = True, []
        for answer in list(self._owed):
            answer(error)
        return True

    def rest(self) -> tuple[int, bytes]:
        """Returns what a take-over has left to write, after its offset in the whole output."""
        return self._written, b"".join(self._due + self._frames)

    async def drain(self, down_to: int = _HIGH_WATER) -> None:
        while self._unwritten > down_to:
            self._make_due()  # The write that is under way may last beyond the deadline.
            await self._made_progress.wait()

    async def run(self) -> None:
        """Writes until the client is gone. What is sent after that is discarded."""
        try:
            while True:
                await self._has_work.wait()
                self._has_work.clear()
                with self._lock:
                    self._make_due()
                    due = self._due.copy()
                await self._write(data := b"".join(due))
                with self._lock:
                    del self._due[: len(due)]
                    self._written += len(data)
                self.first_written.set()
                self._count_written(len(data))
        except OSError:
            self._broken, self._frames, self._due = True, [], []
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
