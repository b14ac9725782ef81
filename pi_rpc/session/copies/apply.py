"""Applies a copy's work to the original, and undoes that."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from pi_rpc.resources.paths import is_folder
from pi_rpc.session.checkpoints.planned_change import Backup, PlannedChange, shielded
from pi_rpc.session.checkpoints.restore import say_how_to_recover
from pi_rpc.session.checkpoints.restore_plan import Planner, RestorePlan
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.timeline import histories_undoing
from pi_rpc.session.copies.applies import Applied, Applies
from pi_rpc.session.copies.apply_plan import ApplyPlanner, choose
from pi_rpc.session.copies.making import files_of, read_work
from pi_rpc.session.protected_files import places_of_git, protected_among
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.state import UndoRestoreResult
from pi_rpc.types.worktree import ApplyResult
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.changes import blob_sizes
from pi_rpc.workspace.checkpoints.objects import add_blobs, read_blobs
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.copies.base import (
    MAX_FILE_BYTES,
    base_restorer,
    has_move,
    made_ns,
    move_base,
    note_edit,
    take_back_move,
)
from pi_rpc.workspace.copies.place import CopyPlace, copies_dir, copy_around, load_place
from pi_rpc.workspace.copies.scratch import LOCK, scratch_git
from pi_rpc.workspace.threads import run_in_daemon_thread


@dataclass(frozen=True)
class Applier:
    services: AgentSessionServices
    checkpoints: SessionCheckpoints

    async def apply(
        self,
        place: CopyPlace,
        paths: Sequence[str] | None,
        *,
        dry_run: bool,
        allow_protected: bool,
        signal: AbortSignal,
        into: CheckpointStore | None = None,
    ) -> tuple[ApplyResult, ChangeRecord]:
        """Returns the result, and the record of what changed.

        A caller that gives the original's store as `into` keeps the record, so there is no undo.
        """
        checkpoints = self.checkpoints
        async with AsyncExitStack() as stack:
            with checkpoints.as_request(signal):
                store = await stack.enter_async_context(self._store_of(place.source, into))
            if not dry_run:
                await self._take_back_unfinished(place, store, signal)
            with checkpoints.as_request(signal):
                git = await stack.enter_async_context(scratch_git(place.folder.parent))
                work = await read_work(git, place)
                changes, named = choose(place, work.changes, paths)
                planner = ApplyPlanner(place, work, git, store, checkpoints.workspace.editor)
                planned = await planner.plan(changes)
                protected = await self._protected(store, list(planned.plan.files))
            if not allow_protected:
                planned = planned.refusing({*protected} - {*map(planner.name_of, named)})
            if dry_run:
                files = planned.describe()
                result = ApplyResult(applied=[], files=files, protected=protected or None)
                return result, ChangeRecord()
            planned.refuse_conflicts()
            plan = planned.plan
            with checkpoints.as_request(signal):
                await add_blobs(store.git, [planned.contents[each] for each in plan.record.blobs])
                await to_thread.run_sync(_note_edits, place, store.root, plan.restored)
            noted = partial(self._noted, place, plan.restored, can_be_undone=not into)
            change = PlannedChange(checkpoints, store, plan)
            async with change.made(signal, noted=None if store.is_temporary else noted) as backup:
                key = backup.key if backup else str(time.time_ns())
                new_base = {path: each.after for path, each in changes.items()}
                with anyio.CancelScope(shield=True), checkpoints.as_request(AbortSignal()):
                    await to_thread.run_sync(move_base, place, key, new_base, work.contents)
        return ApplyResult(applied=plan.restored, protected=protected or None), plan.record

    async def undo(
        self, applied: Applied, *, force: bool, signal: AbortSignal
    ) -> UndoRestoreResult:
        """Puts back what an apply replaced. Its work is then the copy's unapplied work again."""
        checkpoints, source = self.checkpoints, Path(applied.source)
        async with AsyncExitStack() as stack:
            with checkpoints.as_request(signal):
                store = await stack.enter_async_context(self._store_of(source, None))
                if not (record := await to_thread.run_sync(store.records.get, applied.key)):
                    raise NotFoundError("checkpoint", "apply", "That apply has been pruned.")
                plan = await self._undoing(record, store)
                if not force:
                    plan.refuse_conflicts()
                place = await stack.enter_async_context(self._copy_of(applied))
            # The base moves first. After a kill, the copy then counts all the work as unapplied,
            # and so is not cleaned up while the original has only part of it.
            rollback = await stack.enter_async_context(AsyncExitStack())
            with anyio.CancelScope(shield=True), checkpoints.as_request(AbortSignal()):
                rollback.push_async_callback(
                    shielded, await to_thread.run_sync(base_restorer, place)
                )
                if await to_thread.run_sync(made_ns, place) < applied.time_ns:
                    await to_thread.run_sync(take_back_move, place, applied.key)
                else:
                    await _move_base_back(place, applied.key, record, store)
            async with PlannedChange(checkpoints, store, plan).made(signal) as backup:
                with anyio.CancelScope(shield=True), checkpoints.as_request(AbortSignal()):
                    applies = Applies(self.services.agent_dir, source)
                    await to_thread.run_sync(applies.mark_undone, applied)
                rollback.pop_all()
        if backup and plan.overruled:
            say_how_to_recover(checkpoints, store, plan.overruled, backup.ref)
        return UndoRestoreResult(restored=plan.restored, not_restored=plan.skipped or None)

    @asynccontextmanager
    async def _store_of(
        self, source: Path, given: CheckpointStore | None
    ) -> AsyncIterator[CheckpointStore]:
        """Gives the original's store. Applies to one directory take turns."""
        if not await to_thread.run_sync(is_folder, source):
            advice = "The work is kept. Move the project back, or apply the copy's diff with git."
            raise NotFoundError("file", source, advice)
        store = given or self.checkpoints.store_of(source, max_file_bytes=MAX_FILE_BYTES)
        async with store.in_use():
            with await locks.take_alone(store.folder / "applying"):
                yield store

    @asynccontextmanager
    async def _copy_of(self, applied: Applied) -> AsyncIterator[CopyPlace]:
        """Gives the copy. If it has been cleaned up, it is made again while the work is there."""
        services, source = self.services, Path(applied.source)
        folder = copies_dir(services.agent_dir) / applied.copy_id
        with await locks.share(folder / LOCK):
            if not (place := await to_thread.run_sync(load_place, folder)):
                editor, origin = self.checkpoints.workspace.editor, applied.origin_id
                settings = services.settings
                async with files_of(source, services.agent_dir, settings, editor, origin) as files:
                    place = await files.make_copy(applied.copy_id, applied.session_id)
            yield place

    async def _protected(self, store: CheckpointStore, names: list[str]) -> list[str]:
        paths = {store.root / name: name for name in names}
        gits = await places_of_git(store.git.environment, paths)

        def find() -> list[str]:
            configured = [*self.services.protected_places(), *gits]
            return [paths[each] for each in protected_among(paths, store.root, configured)]

        return await run_in_daemon_thread(find)

    @asynccontextmanager
    async def _noted(
        self, place: CopyPlace, paths: list[str], backup: Backup, *, can_be_undone: bool
    ) -> AsyncIterator[None]:
        """Lists an apply before its first file is changed, so that a kill can be undone."""
        applies = Applies(self.services.agent_dir, place.source)
        applied = Applied(
            key=backup.key,
            copy_id=place.id,
            session_id=place.session_id,
            origin_id=place.origin_id,
            source=str(place.source),
            paths=paths,
            time_ns=time.time_ns(),
        )
        async with AsyncExitStack() as ending:
            ending.push_async_callback(shielded, partial(applies.remove, applied))
            await to_thread.run_sync(applies.add, applied.model_copy(update={"is_finished": False}))
            yield
            if can_be_undone:
                ending.pop_all()
                await shielded(partial(applies.add, applied))

    async def _take_back_unfinished(
        self, place: CopyPlace, store: CheckpointStore, signal: AbortSignal
    ) -> None:
        """Takes back an apply that a kill cut short, in the files that have not changed since."""
        checkpoints, applies = self.checkpoints, Applies(self.services.agent_dir, place.source)
        with checkpoints.as_request(signal):
            unfinished = await run_in_daemon_thread(partial(_unfinished, place, applies))
        for applied in unfinished:
            with checkpoints.as_request(signal):
                record = await to_thread.run_sync(store.records.get, applied.key)
                plan = await self._undoing(record or ChangeRecord(), store)
            plan = replace(plan, files={p: f for p, f in plan.files.items() if not f.conflict})
            async with PlannedChange(checkpoints, store, plan).made(signal):
                await shielded(partial(applies.remove, applied))

    async def _undoing(self, record: ChangeRecord, store: CheckpointStore) -> RestorePlan:
        planner = Planner(store, self.checkpoints.workspace.editor)
        plan = await planner.plan(histories_undoing(record, store.root), in_editor=record.buffers)
        return await run_in_daemon_thread(partial(planner.finish, plan))


def _unfinished(place: CopyPlace, applies: Applies) -> list[Applied]:
    """Returns the copy's applies that were killed before they had changed every file. It blocks."""
    own = (each for each in applies.since() if each.copy_id == place.id and not each.undone_ns)
    killed = (each for each in own if not each.is_finished and each.time_ns > made_ns(place))
    return [each for each in killed if not has_move(place, each.key)]


def _note_edits(place: CopyPlace, root: Path, names: list[str]) -> None:
    """Makes ignored files count as work in an original that is itself a copy. It blocks."""
    if outer := copy_around(place.source_top):
        for name in names:
            note_edit(outer, root / name)


async def _move_base_back(
    place: CopyPlace, key: str, record: ChangeRecord, store: CheckpointStore
) -> None:
    """Gives a copy that was made after an apply the files from before that apply as its base."""
    before = {
        str((store.root / name).relative_to(place.source_top)): change.before
        for name, change in record.as_user_sees.items()
        if (store.root / name).is_relative_to(place.source_top)
    }
    contents = await read_blobs(store.git, blob_sizes(before.values()))
    await to_thread.run_sync(move_base, place, f"before-{key}", before, contents)
