"""Keeps the real standard streams from all other code in the process. It needs POSIX."""

import os
import select
import stat
import sys
import threading
from contextlib import suppress
from typing import Literal

import anyio

_READ_SIZE = 256 * 1024
_STALL_SECONDS = 0.1
# Linux has a flag of its own for a socket that was closed in one direction, as Node closes stdin.
_END_OF_INPUT = select.POLLHUP | getattr(select, "POLLRDHUP", 0)


class PrivateStdio:
    """Moves descriptors 0 and 1 aside, and is the server's `Transport` on them.

    From then on whatever reads standard input finds it empty, and whatever prints goes to
    standard error.
    """

    def __init__(self) -> None:
        _fill_closed_descriptors()
        self._input, self._output = os.dup(0), os.dup(1)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        self._stderr = _StderrPump()
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._writing = threading.Lock()
        self._written = 0
        self._was_blocking = os.get_blocking(self._output)
        # A terminal's mode is shared with the shell, and a file is always ready.
        if _is_pipe_or_socket(self._output):
            os.set_blocking(self._output, False)

    async def wait_readable(self) -> None:
        if _is_readable(self._input):
            await anyio.lowlevel.checkpoint()
        else:
            await anyio.wait_readable(self._input)

    def read_ready(self) -> bytes | None:
        try:
            return os.read(self._input, _READ_SIZE) if _is_readable(self._input) else None
        except BlockingIOError:
            return None
        except OSError:
            return b""

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                with self._writing:
                    count = os.write(self._output, rest)
                    self._written += count
                rest = rest[count:]
            except BlockingIOError:
                await anyio.wait_writable(self._output)

    def write_last(self, offset: int, data: bytes, patience: float) -> None:
        """Ends the output from any thread, unless the client stops reading for `patience` seconds.

        `data` is the output from `offset` on. A `write` that is under way may have sent its start.
        """
        if not self._writing.acquire(timeout=patience):
            return
        rest = memoryview(data)[self._written - offset :]
        with suppress(OSError):
            os.set_blocking(self._output, False)
            while rest:
                # A socket is ready only when nearly empty, so the write tells if there is room.
                select.select([], [self._output], [], patience)
                rest = rest[os.write(self._output, rest) :]

    def wait_for_hangup(self) -> Literal["input", "output"] | None:
        """Blocks until the client closes a pipe or a socket. There may be input left to read."""
        watch = select.poll()
        watch.register(self._woken, select.POLLIN)
        for descriptor, flags in ((self._input, _END_OF_INPUT), (self._output, select.POLLHUP)):
            if _is_pipe_or_socket(descriptor):
                watch.register(descriptor, flags)
        closed = dict(watch.poll())
        return "output" if self._output in closed else "input" if self._input in closed else None

    def stop_waiting_for_hangup(self) -> None:
        """Ends the wait for a hang-up. It is safe to call in a signal handler."""
        with suppress(BlockingIOError):
            os.write(self._wake, b".")

    def restore(self) -> None:
        """Restores the standard streams. Call it just before the process exits."""
        with suppress(OSError):
            os.set_blocking(self._output, self._was_blocking)
        self._stderr.finish()


class _StderrPump:
    """Stands between descriptor 2 and the client, and drops what the client will not read."""

    def __init__(self) -> None:
        self._real = os.dup(2)
        self._pipe, writing_end = os.pipe()
        os.dup2(writing_end, 2)
        os.close(writing_end)
        self._thread = threading.Thread(target=self._pump, name="stderr", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, 1)
        os.dup2(null, 2)
        self._thread.join(_STALL_SECONDS)  # A child that inherited the pipe would keep it open.

    def _pump(self) -> None:
        patience = _STALL_SECONDS
        # A pipe that is ready takes PIPE_BUF bytes without blocking.
        while chunk := os.read(self._pipe, select.PIPE_BUF):
            with suppress(OSError):
                ready = select.select([], [self._real], [], patience)[1]
                patience = _STALL_SECONDS if ready else 0
                if ready:
                    os.write(self._real, chunk)


def _fill_closed_descriptors() -> None:
    """Fills closed standard descriptors, or the next file opened would become one of them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _is_pipe_or_socket(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
