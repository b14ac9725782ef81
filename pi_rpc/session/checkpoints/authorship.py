"""Decides who made a change that appeared while a command ran.

No portable call says which process wrote a file, so the answer rests on evidence: what the
command names, what the editor and other sessions report, and how long the command took. A person
is unlikely to save a file within one given second, and is likely to within a run of the tests.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

import anyio

from pi_rpc.workspace.checkpoints.changes import Change
from pi_rpc.workspace.checkpoints.known_files import signature_of
from pi_rpc.workspace.checkpoints.records import Mark
from pi_rpc.workspace.checkpoints.running_calls import OtherCall, Span
from pi_rpc.workspace.command_files import NamedFiles
from pi_rpc.workspace.threads import run_in_daemon_thread

QUICK_SECONDS = 1.0
_POLL_SECONDS = 0.1
_ONE_CHANGE_SECONDS = 0.25
_CLOCK_TICK_NS = 20_000_000  # The times of files lag behind the clock.
_MOST_WATCHED = 200
_LOG = re.compile(r"(\.log(\.\d+)?|/nohup\.out|/logs?/[^/]+)$")


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of one call. Paths are absolute."""

    named: NamedFiles
    command: Span
    kin_commands: Callable[[], Collection[Span]]
    """Returns when the same agent's other commands have run. A checkpoint catches their work."""
    others: Collection[OtherCall]
    saves: Mapping[Path, bool]
    """The files that the user saved in the editor, each with whether it is still as saved."""
    unsettled: Collection[str]
    """Files that were also seen to change at another time than the one that the call explains."""
    job_outputs: Collection[str] | None
    """`None` if no background job is running."""
    checked_out: tuple[str, ...]
    """The repositories that went to another commit, each with a closing slash."""
    known_blobs: Callable[[], Collection[str | None]]
    """Returns the contents that were in the directory before the call."""

    @property
    def is_slow(self) -> bool:
        return self.named.waits or is_slow(*self.command)

    @cached_property
    def _named_by_others(self) -> NamedFiles:
        """These are joined, since a hundred calls may each have to judge a hundred changes."""
        named = [each.named for each in self.others]
        return NamedFiles(
            {path for each in named for path in (*each.written, *each.outputs)},
            destinations={path for each in named for path in each.destinations},
            mentioned={path for each in named for path in each.mentioned},
        )

    def author(self, path: str, change: Change) -> Mark | Literal["agent"] | None:
        """Returns `None` for a change that is surely someone else's. It blocks."""
        added, removed = change.before is None, change.after is None
        is_named = self.named.covers(path, added=added, removed=removed)
        is_claimed = self._named_by_others.covers(path, added=added, removed=removed)
        saved = self.saves.get(Path(path))
        is_log = self.job_outputs is not None and not is_named and _LOG.search(path)
        if (is_log or path in (self.job_outputs or ())) and not removed:
            return "job"
        if not is_named and (saved or is_claimed):
            return None
        if not is_named and not self.named.changes_others:
            return "unlikely"
        if self._came_from_elsewhere(path, change):
            return "movedIn"
        if not is_named and path.startswith(self.checked_out):
            return "checkout"
        contested = saved is not None or is_claimed or path in self.unsettled
        contested |= self.is_slow and not added and path in self.named.conditional
        return (
            "unknown" if contested or not (is_named or self._was_alone(path, change)) else "agent"
        )

    def may_share(self, path: str, change: Change) -> bool:
        """Returns whether the command may have a part in a change that one of its kin names."""
        added, removed = change.before is None, change.after is None
        kin = (each.named for each in self.others if each.is_kin)
        is_claimed = any(each.covers(path, added=added, removed=removed) for each in kin)
        return is_claimed and self.named.changes_others and Path(path) not in self.saves

    def _was_alone(self, path: str, change: Change) -> bool:
        """Returns whether nobody else had the time or the occasion to make this change."""
        if self.is_slow:
            return False
        if any(o.named.changes_others and Path(path).is_relative_to(o.root) for o in self.others):
            return False
        if change.after is None or (status := _status(path)) is None:
            return True
        # A file in a renamed folder keeps its time, so only one that was there can be too early.
        if status.st_ctime_ns <= self.command.ended_ns and change.before is None:
            return True
        return _changed_during(self.command, status) or any(
            _changed_during(each, status) and not is_slow(*each) for each in self.kin_commands()
        )

    def _came_from_elsewhere(self, path: str, change: Change) -> bool:
        """Returns whether the file is older than the call, and was not recorded before it."""
        after, before = change.after, change.before
        if not (self.named.may_move_others or self.named.moved) or not after or not after.size:
            return False
        if before and before.blob == after.blob:
            return False
        status = _status(path)
        if status is None or status.st_mtime_ns >= self.command.started_ns - _tick(status):
            return False
        is_moved = before is None or status.st_mtime_ns != status.st_ctime_ns
        return is_moved and after.blob not in self.known_blobs()


class Watch:
    """Notices when a file that a call names changes a second time, or outside the call.

    `sleep 9; echo x >> a` explains one change to `a`. With two, someone else made the other.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._states: dict[str, tuple[int, ...] | None] = dict.fromkeys(
            islice(paths, _MOST_WATCHED)
        )
        self._first_changed: dict[str, float] = {}
        self._changed_twice: set[str] = set()
        self._changed_outside: set[str] = set()

    def unsettled(self, *, slow: bool) -> set[str]:
        return self._changed_outside | (self._changed_twice if slow else set())

    async def begin(self) -> dict[str, int]:
        """Returns when each file that exists was last changed."""
        await self._look()
        return {path: state[3] for path, state in self._states.items() if state}

    async def look_outside_call(self) -> None:
        self._changed_outside.update(await self._look())

    async def look_during_call(self) -> None:
        now = time.monotonic()
        for path in await self._look():
            if now - self._first_changed.setdefault(path, now) > _ONE_CHANGE_SECONDS:
                self._changed_twice.add(path)

    async def keep_looking(self) -> None:
        while self._states:
            await anyio.sleep(_POLL_SECONDS)
            await self.look_during_call()

    async def _look(self) -> list[str]:
        """Returns the files that have changed since the last look."""
        if not (earlier := self._states):
            return []
        self._states = await run_in_daemon_thread(
            lambda: {path: signature_of(s) if (s := _status(path)) else None for path in earlier}
        )
        return [path for path, state in self._states.items() if state != earlier[path]]


def is_slow(started_ns: int, ended_ns: int) -> bool:
    return ended_ns - started_ns >= QUICK_SECONDS * 1e9


def _changed_during(span: Span, status: os.stat_result) -> bool:
    return span.started_ns - _tick(status) <= status.st_ctime_ns <= span.ended_ns


def _status(path: str) -> os.stat_result | None:
    with suppress(OSError, ValueError):
        return os.lstat(path)
    return None


def _tick(status: os.stat_result) -> int:
    """Returns how far a file's time may lag. Some disks count in steps of two seconds."""
    return _CLOCK_TICK_NS if status.st_ctime_ns % 10**9 else 2 * 10**9
