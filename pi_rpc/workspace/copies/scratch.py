"""Gives folders for unfinished work, which a later sweep deletes if their process is killed."""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.threads import run_in_daemon_thread

LOCK = "lock"
"""Whoever uses a copy or a scratch folder shares this lock in it."""


@asynccontextmanager
async def scratch_git(copies: Path) -> AsyncIterator[Git]:
    """Gives an empty repository, in a folder that is deleted after the block."""
    folder = copies / f"scratch-{os.urandom(6).hex()}"
    with await locks.share(folder / LOCK):
        try:
            git = Git(folder / "repository.git", LocalEnvironment(folder))
            await anyio.to_thread.run_sync(git.create)
            yield git
        finally:
            await delete(folder)


async def delete(folder: Path) -> None:
    with anyio.CancelScope(shield=True):
        await run_in_daemon_thread(partial(delete_now, folder))


def delete_now(folder: Path) -> None:
    """Deletes all that it can, with folders that a command made read-only. It blocks."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if not path.is_symlink():
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
