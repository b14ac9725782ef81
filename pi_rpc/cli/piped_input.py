"""Reads the standard input of `pi-rpc run`.

A silent pipe may be a slow command's, or one that the program which started us has left open and
will never write to. On Linux, /proc shows whether the pipe is the output of a running command. If
it is, we read it to its end. Otherwise we give up after a short silence.
"""

import os
import select
import stat
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from pi_rpc.cli.terminal import complain
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.workspace.charsets import decode_text, detect_charset
from pi_rpc.workspace.threads import run_in_daemon_thread

SILENCE_SECONDS = 3.0
_MAX_BYTES = 32 << 20
_ADVICE = "Put - in the prompt to wait for it, or add </dev/null to go without."


def read_all() -> str:
    """Returns the whole input, however long it takes to end."""
    return _as_text(sys.stdin.buffer.read(_MAX_BYTES + 1) if sys.stdin else b"")


class PipedInput:
    """Reads standard input when the prompt has no `-`, and warns if it leaves any unread."""

    def __init__(self) -> None:
        self._abandoned: int | None = None

    async def read(self) -> str:
        if sys.stdin is None or sys.stdin.isatty():
            return ""
        try:
            descriptor = sys.stdin.fileno()
            mode = os.fstat(descriptor).st_mode
        except OSError:  # A stream in memory has no descriptor.
            return read_all()
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            return _as_text(await self._read_pipe(descriptor))
        return read_all() if stat.S_ISREG(mode) else ""

    def report_unread(self) -> None:
        pipe = self._abandoned
        with suppress(OSError):
            if pipe is not None and _is_ready(pipe) and os.read(pipe, 1):
                complain(f"Standard input came too late, and was not sent to the model. {_ADVICE}")

    async def _read_pipe(self, pipe: int) -> bytes:
        data, has_said = bytearray(), False
        while len(data) <= _MAX_BYTES:
            with anyio.move_on_after(SILENCE_SECONDS):
                await anyio.wait_readable(pipe)
            has_writer = False
            if not _is_ready(pipe):
                has_writer = await run_in_daemon_thread(lambda: _has_writing_command(pipe))
            if _is_ready(pipe):  # The writer may have finished while we looked for it.
                if not (chunk := os.read(pipe, 1 << 16)):
                    break
                data += chunk
            elif not has_writer:
                what = "any more of it" if data else "it"
                silence = f"Standard input was silent for {SILENCE_SECONDS:g} s"
                complain(f"{silence}, so the run goes on without {what}. {_ADVICE}")
                self._abandoned = pipe
                break
            elif not has_said:
                has_said = True
                complain("Waiting for the command that writes to standard input.")
        return bytes(data)


def _is_ready(pipe: int) -> bool:
    return bool(select.select([pipe], [], [], 0)[0])


def _has_writing_command(pipe: int) -> bool:
    """Tells whether a running command has the pipe as its standard output or error."""
    name = f"pipe:[{os.fstat(pipe).st_ino}]"
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            outputs = (str((process / "fd" / number).readlink()) for number in ("1", "2"))
            # `sleep infinity | command` is the usual way to hold an input open and silent.
            if name in outputs and (process / "comm").read_bytes() != b"sleep\n":
                return True
    return False


def _as_text(data: bytes) -> str:
    if len(data) > _MAX_BYTES:
        raise InvalidParamsError("TEXT", f"standard input is larger than {_MAX_BYTES >> 20} MiB.")
    charset = detect_charset(data)
    if charset is None:
        raise InvalidParamsError("TEXT", "standard input is not text.")
    return decode_text(data, charset)
