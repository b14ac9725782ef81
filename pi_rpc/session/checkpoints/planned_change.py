"""Carries out a plan on the disk and in the editor, for a restore, an apply or an undo."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_thread

from pi_rpc.session.checkpoints.restore_plan import RestorePlan, some
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.unsaved_text import as_saved, as_shown
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import ConflictError
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import invert
from pi_rpc.workspace.checkpoints.objects import read_blobs
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.command_files import NamedFiles


class Backup(NamedTuple):
    key: str
    """This names the record of the change."""
    ref: str


@dataclass(frozen=True)
class PlannedChange:
    """Makes all of a plan or none of it. The store is that of the files, and must be in use."""

    checkpoints: SessionCheckpoints
    store: CheckpointStore
    plan: RestorePlan

    @asynccontextmanager
    async def made(
        self,
        signal: AbortSignal,
        previous: str | None = None,
        noted: Callable[[Backup], AbstractAsyncContextManager[None]] | None = None,
    ) -> AsyncIterator[Backup | None]:
        """Makes the change, and takes it back if the block raises.

        What it overwrites is backed up first, in a record that follows the record `previous`.
        `noted` surrounds the change and any taking back, so that it can leave a trace of a kill.
        """
        checkpoints, record = self.checkpoints, self.plan.record
        written = NamedFiles({str(self.store.root / path) for path in self.plan.restored})
        async with AsyncExitStack() as stack, AsyncExitStack() as rollback:
            with checkpoints.as_request(signal):
                await stack.enter_async_context(checkpoints.announced(written, self.store.root))
                backup = await self._back_up(previous) if self.plan.restored else None
                contents = await read_blobs(self.store.git, record.blobs) if backup else {}
                await self._require_unchanged()
                if backup and noted:
                    await stack.enter_async_context(noted(backup))
            with anyio.CancelScope(shield=True), checkpoints.as_request(AbortSignal()):
                apply = partial(
                    restoring.apply,
                    self.store.root,
                    contents=contents,
                    agent_dir=checkpoints.agent_dir,
                )
                await to_thread.run_sync(apply, record.changes)
                rollback.push_async_callback(shielded, partial(apply, invert(record.changes)))
                await self._change_buffers(contents, rollback)
            yield backup
            rollback.pop_all()

    async def _back_up(self, previous: str | None) -> Backup:
        store, record = self.store, self.plan.record
        await store.keep(
            {
                before: await as_saved(store.root / path, self.plan.unsaved[path])
                for path, (before, _) in record.buffers.items()
                if before
            }
        )
        leaf = self.checkpoints.manager.leaf_id
        return Backup(*await store.back_up(replace(record, previous=previous, leaf=leaf)))

    async def _require_unchanged(self) -> None:
        changes = self.plan.record.changes
        present = await self.store.versions_of(changes)  # What was saved since is in no backup.
        if changed := [path for path, each in changes.items() if each.before != present[path]]:
            raise ConflictError(f"{some(changed)} changed just now. Try again.", *changed)

    async def _change_buffers(
        self, contents: Mapping[str, bytes], rollback: AsyncExitStack
    ) -> None:
        editor = self.checkpoints.workspace.editor

        async def take_back(place: Path, old: str, new: str) -> None:
            with anyio.CancelScope(shield=True), suppress(OSError):
                await editor.replace_unsaved_text(place, new, old)

        for path, (_, wanted) in self.plan.record.buffers.items():
            place, old = self.store.root / path, self.plan.unsaved[path]
            new = (
                await as_shown(place, contents[wanted.blob], old) if wanted and wanted.blob else ""
            )
            try:
                await editor.replace_unsaved_text(place, old, new)
            except OSError as error:
                problem = f"{path} could not be changed in the editor: {error}."
                raise ConflictError(f"{problem} No other file was changed.", path) from None
            rollback.push_async_callback(take_back, place, old, new)


async def shielded(work: Callable[[], object]) -> None:
    """Runs a step of a rollback, which neither a cancellation nor another failure may stop."""
    with anyio.CancelScope(shield=True), suppress(OSError):
        await to_thread.run_sync(work)
