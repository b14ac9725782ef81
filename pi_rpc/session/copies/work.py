"""Shows, measures and takes back the unapplied work in a copy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from anyio import to_thread

from pi_rpc.session.checkpoints.run_diff import describe
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.copies.apply_plan import name_from
from pi_rpc.session.copies.making import read_work
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.state import FileDiff
from pi_rpc.types.worktree import ChangeSize
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import Changes, combine, invert, is_kept
from pi_rpc.workspace.checkpoints.objects import add_blobs, hunks_of
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.copies.base import Work
from pi_rpc.workspace.copies.place import CopyPlace
from pi_rpc.workspace.copies.repositories import forget_work_set_aside
from pi_rpc.workspace.copies.scratch import scratch_git
from pi_rpc.workspace.threads import run_in_daemon_thread


@dataclass(frozen=True)
class CopyWork:
    place: CopyPlace
    checkpoints: SessionCheckpoints

    async def diff(self, signal: AbortSignal) -> list[FileDiff]:
        changes, hunks = await self._hunks(signal)
        record = ChangeRecord(changes)
        return await run_in_daemon_thread(partial(describe, self.checkpoints, record, hunks))

    async def size(self, signal: AbortSignal) -> ChangeSize:
        changes, hunks = await self._hunks(signal)
        added, removed = (sum(each.count(x) for each in hunks.values()) for x in (b"\n+", b"\n-"))
        return ChangeSize(files=len(changes), added=added, removed=removed)

    async def discard(self, signal: AbortSignal) -> list[str]:
        """Puts the files back to the base, and returns those that changed."""
        now = await self._read(signal)
        discarded = await self._go_back(now, Work({}, {}, ()))
        with self.checkpoints.as_request(AbortSignal()):
            for each in now.repositories:
                await to_thread.run_sync(forget_work_set_aside, self.place.top / each)
        return list(map(self._name_of, discarded))

    @asynccontextmanager
    async def unchanged(self, signal: AbortSignal) -> AsyncIterator[None]:
        """Takes back what the block does to the files that are not ignored, however it ends."""
        before = await self._read(signal)
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._go_back(await self._read(AbortSignal()), before)

    async def _go_back(self, now: Work, earlier: Work) -> Changes:
        steps = combine([invert(now.changes), earlier.changes])
        changes = {path: each for path, each in steps.items() if not each.after or is_kept(each)}
        contents = {**now.contents, **earlier.contents}
        with self.checkpoints.as_request(AbortSignal()):
            await to_thread.run_sync(restoring.apply, self.place.top, changes, contents)
            self.place.cwd.mkdir(parents=True, exist_ok=True)  # It goes with its last file.
        return changes

    async def _read(self, signal: AbortSignal) -> Work:
        with self.checkpoints.as_request(signal):
            async with scratch_git(self.place.folder.parent) as git:
                return await read_work(git, self.place)

    async def _hunks(self, signal: AbortSignal) -> tuple[Changes, dict[str, bytes]]:
        with self.checkpoints.as_request(signal):
            async with scratch_git(self.place.folder.parent) as git:
                work = await read_work(git, self.place)
                changes = {self._name_of(path): each for path, each in work.changes.items()}
                await add_blobs(git, work.contents.values())
                return changes, await hunks_of(git, changes)

    def _name_of(self, path: str) -> str:
        """Returns a file's name as an apply gives it."""
        place = self.place
        return name_from(place.source_top / place.inside, place.source_top / path)
