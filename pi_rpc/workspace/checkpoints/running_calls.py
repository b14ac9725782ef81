"""Tracks the calls that are changing files now, in every session and process of the user.

Each call has a file in one folder, which says what the call names. The file is locked while the
call runs, and its modification time is the call's end. It is deleted once no call is left that
overlapped it.
"""

import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from anyio import CancelScope

from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.command_files import NamedFiles
from pi_rpc.workspace.threads import run_in_daemon_thread


class OtherCall(NamedTuple):
    root: Path
    named: NamedFiles


class RunningCall:
    """One call that is running."""

    def __init__(self, folder: Path, kin: set[Path]) -> None:
        self._kin = kin
        self.started_ns = time.time_ns()
        self.path = folder / f"{self.started_ns}-{os.urandom(6).hex()}"

    def others(self) -> list[OtherCall]:
        """Returns the calls that have run at some time since this one began. It blocks."""
        found = []
        for path, ended_ns in _calls(self.path.parent):
            if path != self.path and (ended_ns is None or ended_ns >= self.started_ns):
                with suppress(OSError, ValueError, TypeError):  # It is gone, or has yet to begin.
                    root, written, destinations, mentioned, changes_others = decode_json(
                        path.read_bytes()
                    )
                    named = NamedFiles(
                        set(written),
                        destinations=set(destinations),
                        mentioned=set(mentioned),
                        changes_others=changes_others and path not in self._kin,
                    )
                    found.append(OtherCall(Path(root), named))
        return found


@asynccontextmanager
async def announced(
    folder: Path, root: Path, named: NamedFiles, kin: set[Path] | None = None
) -> AsyncIterator[RunningCall]:
    """Lets other calls know of this one for the length of the block.

    It joins `kin`, the calls that work for the same agent and so cast no doubt on each other.
    """
    kin = set() if kin is None else kin
    running = RunningCall(folder, kin)
    kin.add(running.path)
    paths = [named.written | named.outputs, named.destinations, named.mentioned]
    try:
        with await locks.share(running.path) as file:
            file.write(encode_json([str(root), *map(list, paths), named.changes_others]))
            file.flush()
            try:
                yield running
            finally:
                os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
    finally:
        with suppress(OSError), CancelScope(shield=True):
            await run_in_daemon_thread(partial(_sweep, folder))


def _calls(folder: Path) -> Iterator[tuple[Path, int | None]]:
    """Yields each call's file, and the time of its end if it is over."""
    for path in folder.glob("[0-9]*-*"):
        with suppress(FileNotFoundError):
            yield path, None if locks.is_held(path) else path.stat().st_mtime_ns


def _sweep(folder: Path) -> None:
    calls = list(_calls(folder))
    starts = [int(path.name.partition("-")[0]) for path, ended_ns in calls if ended_ns is None]
    for path, ended_ns in calls:
        if ended_ns is not None and all(ended_ns < start for start in starts):
            path.unlink(missing_ok=True)
    folder.rmdir()
