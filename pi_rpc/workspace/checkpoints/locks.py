"""Takes file locks, which the kernel frees when their holder dies or closes the file."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import anyio

from pi_rpc.workspace.locations import make_private_dirs

_POLL_SECONDS = 0.02


async def share(path: Path) -> BinaryIO:
    """Takes a shared lock, waiting for whoever has it alone. Its folder is made if need be."""
    return await _wait_for(path, fcntl.LOCK_SH)


async def take_alone(path: Path) -> BinaryIO:
    return await _wait_for(path, fcntl.LOCK_EX)


async def _wait_for(path: Path, kind: int) -> BinaryIO:
    while True:
        make_private_dirs(path.parent)
        if lock := _try(path, kind):
            return lock
        await anyio.sleep(_POLL_SECONDS)


def try_alone(path: Path) -> BinaryIO | None:
    return _try(path, fcntl.LOCK_EX)


def is_held(path: Path) -> bool:
    """Raises `FileNotFoundError` if there is no such lock."""
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _try(path: Path, kind: int) -> BinaryIO | None:
    with suppress(BlockingIOError, FileNotFoundError), ExitStack() as stack:
        file = stack.enter_context(os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b"))
        fcntl.flock(file, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # Or it was just deleted.
            stack.pop_all()
            return file
    return None
