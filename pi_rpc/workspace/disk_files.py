"""Reads and writes files for the tools, and makes their calls take turns at one file."""

import errno
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Protocol

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from pi_rpc.workspace.atomic import FileChangedError, require_ordinary_file, rewrite_file
from pi_rpc.workspace.threads import run_in_daemon_thread

_LEASE_TRIES = 200
_LEASE_PAUSE_SECONDS = 0.005

_turns: RunVar[dict[anyio.Event, set[object]]] = RunVar("turns")


class Files(Protocol):
    """The contents of files, wherever they are held. Failures are `OSError`s."""

    async def read(self, path: Path, size: int, start: int = 0) -> bytes:
        """Returns `size` bytes from `start`, and fewer only at the end of the file."""

    async def write(self, path: Path, data: bytes, replacing: bytes | None = None) -> None:
        """Writes all or nothing.

        With `replacing`, raise `FileChangedError` unless the file still holds just that. A
        missing file holds nothing.
        """


class DiskFiles:
    def __init__(self, agent_dir: Path | None = None) -> None:
        self._agent_dir = agent_dir

    async def read(self, path: Path, size: int, start: int = 0) -> bytes:
        return await run_in_daemon_thread(lambda: read_file(path, size, start))

    async def write(self, path: Path, data: bytes, replacing: bytes | None = None) -> None:
        """Once begun, it returns its outcome even if cancelled."""
        await anyio.to_thread.run_sync(_write, path, data, replacing, self._agent_dir)


@asynccontextmanager
async def turn_at(path: Path) -> AsyncIterator[None]:
    """Waits for all who asked earlier for the same real file, by whatever name or session."""
    turns = _turns.get({})
    _turns.set(turns)
    identities = _identities(path)
    earlier = [over for over, theirs in turns.items() if theirs & identities]
    mine = anyio.Event()
    turns[mine] = identities
    try:
        for over in earlier:
            await over.wait()
        yield
    finally:
        del turns[mine]
        mine.set()


def _identities(path: Path) -> set[object]:
    """Returns a file's real path, which outlasts a replacement, and its inode, for hard links."""
    identities: set[object] = {os.path.realpath(path)}
    with suppress(OSError):
        status = path.stat()
        identities.add((status.st_dev, status.st_ino))
    return identities


def open_to_read(path: Path | str, flags: int = 0) -> int:
    """Returns a descriptor that never waits for data, as a pipe or some files in /proc would."""
    for _ in range(_LEASE_TRIES):
        with suppress(BlockingIOError):  # Somebody has a lease, as during a write in place.
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)
        time.sleep(_LEASE_PAUSE_SECONDS)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK | flags)


def read_file(path: Path, size: int, start: int = 0) -> bytes:
    require_ordinary_file(path, path.stat())  # Merely opening a pipe or a device has effects.
    with os.fdopen(open_to_read(path), "rb") as file:
        if start:
            file.seek(start)
        return file.read(size) or b""


def _write(path: Path, data: bytes, replacing: bytes | None, agent_dir: Path | None) -> None:
    if replacing and not path.exists():  # Or its folders would be made for nothing.
        raise FileChangedError
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), error.filename) from error
    rewrite_file(path, data, replacing, agent_dir)
