"""Tracks the calls that are changing files now, in every session and process of the user.

Each call has a file in one folder, which says what the call names. The file is locked while the
call runs, and its modification time is the call's end. It is deleted once no call is left that
overlapped it.
"""

import math
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from glob import glob
from pathlib import Path
from typing import NamedTuple

from anyio import CancelScope

from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.command_files import NamedFiles
from pi_rpc.workspace.threads import run_in_daemon_thread

_own: dict[str, "RunningCall"] = {}
"""These need no look at their files. A hundred sessions would each read those of all the rest."""


class Span(NamedTuple):
    started_ns: int
    ended_ns: int


class OtherCall(NamedTuple):
    root: Path
    named: NamedFiles
    is_kin: bool = False


class RunningCall:
    """One call of this process."""

    def __init__(
        self, folder: Path, root: Path, named: NamedFiles, kin: dict[str, "RunningCall"]
    ) -> None:
        self._folder = folder
        self._kin = kin
        self._changes_others = named.changes_others
        self.started_ns = time.time_ns()
        self.ended_ns: int | None = None
        self.command_started_ns = self.command_ended_ns = 0
        """The command runs between the call's two checkpoints. Each time is 0 until it comes."""
        self.name = f"{self.started_ns}-{os.urandom(6).hex()}"
        paths = [named.written | named.outputs, named.destinations, named.mentioned]
        self.description = encode_json([str(root), *map(list, paths), named.changes_others])

    def kin_commands(self) -> list[Span]:
        """Returns when those of its kin have run that may change files which they do not name."""
        return [
            Span(each.command_started_ns, each.command_ended_ns or time.time_ns())
            for each in self._kin.copy().values()
            if each is not self and each._changes_others and each.command_started_ns
        ]

    def others(self) -> list[OtherCall]:
        """Returns the calls that have run at some time since this one began. It blocks."""
        found = []
        for name, ended_ns in _calls(self._folder):
            if name != self.name and (ended_ns is None or ended_ns >= self.started_ns):
                with suppress(OSError, ValueError, TypeError):  # It is gone, or has yet to begin.
                    own = _own.get(name)
                    root, written, destinations, mentioned, changes_others = decode_json(
                        own.description if own else (self._folder / name).read_bytes()
                    )
                    named = NamedFiles(
                        set(written),
                        destinations=set(destinations),
                        mentioned=set(mentioned),
                        changes_others=changes_others and name not in self._kin,
                    )
                    found.append(OtherCall(Path(root), named, name in self._kin))
        return found


@asynccontextmanager
async def announced(
    folder: Path, root: Path, named: NamedFiles, kin: dict[str, RunningCall] | None = None
) -> AsyncIterator[RunningCall]:
    """Lets other calls know of this one for the length of the block.

    It joins `kin`, the calls that work for the same agent and so cast no doubt on each other.
    """
    kin = {} if kin is None else kin
    running = RunningCall(folder, root, named, kin)
    kin[running.name] = running
    try:
        with await locks.share(folder / running.name) as file:
            file.write(running.description)
            file.flush()
            _own[running.name] = running
            try:
                yield running
            finally:
                running.ended_ns = time.time_ns()
                os.utime(file.fileno(), ns=(running.ended_ns,) * 2)
    finally:
        with suppress(OSError), CancelScope(shield=True):
            await run_in_daemon_thread(partial(_sweep, folder))


def _calls(folder: Path) -> Iterator[tuple[str, int | None]]:
    """Yields the name of each call's file, and the time of its end if it is over."""
    for name in glob("[0-9]*-*", root_dir=folder):  # noqa: PTH207 (pathlib is slow for so many)
        if own := _own.get(name):
            yield name, own.ended_ns
        else:
            with suppress(FileNotFoundError):
                path = folder / name
                yield name, None if locks.is_held(path) else path.stat().st_mtime_ns


def _sweep(folder: Path) -> None:
    calls = list(_calls(folder))
    starts = (int(name.partition("-")[0]) for name, ended_ns in calls if ended_ns is None)
    first_start = min(starts, default=math.inf)
    for name, ended_ns in calls:
        if ended_ns is not None and ended_ns < first_start:
            (folder / name).unlink(missing_ok=True)
    for name, own in _own.copy().items():
        if own.ended_ns is not None and own.ended_ns < first_start:
            _own.pop(name, None)
    folder.rmdir()
