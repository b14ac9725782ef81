"""Puts files back as they were at an entry, and undoes such a restore."""

import os
import shlex
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from pi_rpc.session.checkpoints.planned_change import PlannedChange, shielded
from pi_rpc.session.checkpoints.restore_plan import Planner, RestorePlan, some
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.timeline import (
    Timeline,
    histories_undoing,
    last_restore_key,
    restore_key,
)
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import ConflictError, InvalidParamsError, NotFoundError
from pi_rpc.types.messages import ToolCallBlock
from pi_rpc.types.state import Diagnostic, Position, UndoRestoreResult
from pi_rpc.workspace.checkpoints.changes import combine
from pi_rpc.workspace.checkpoints.listing import parents_of
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.threads import run_in_daemon_thread


class Restore:
    """A restore to one entry."""

    def __init__(
        self,
        checkpoints: SessionCheckpoints,
        entry_id: str | None,
        position: Position,
        paths: Sequence[str] | None,
        *,
        force: bool,
    ) -> None:
        if isinstance(paths, str):
            raise InvalidParamsError("paths", "must be a list of paths, not one string")
        self._checkpoints = checkpoints
        self._store = checkpoints.store
        self._entry_id = entry_id and checkpoints.manager.get_entry(entry_id)["id"]
        self._position: Position = position
        self._paths = paths
        self._force = force
        self._cut_short: list[ToolCallBlock] = []

    async def preview(self, signal: AbortSignal) -> RestorePlan:
        """Returns what the restore would do now."""
        async with AsyncExitStack() as stack:
            with self._checkpoints.as_request(signal):
                return await self._plan(stack)

    async def check(self, signal: AbortSignal) -> None:
        """Raises whatever the restore would be refused with now."""
        self._refuse_unless_forced(await self.preview(signal))

    @asynccontextmanager
    async def applied(self, signal: AbortSignal) -> AsyncIterator[RestorePlan]:
        """Restores the files, and undoes that if the block raises."""
        async with AsyncExitStack() as stack:
            with self._checkpoints.as_request(signal):
                plan = await self._plan(stack)
            self._refuse_unless_forced(plan)
            async with _made(self._checkpoints, plan, signal):
                yield plan

    def _refuse_unless_forced(self, plan: RestorePlan) -> None:
        if self._force:
            return
        plan.refuse_conflicts()
        if self._cut_short and self._paths is None:
            calls = "; ".join(map(self._checkpoints.title_of, self._cut_short))
            raise ConflictError(
                f"No file was changed. The session was killed before it had stored what these "
                f"calls did to files: {calls}. Force the restore to put back all else."
            )

    async def _plan(self, stack: AsyncExitStack) -> RestorePlan:
        if not (await self._checkpoints.timeline()).is_empty:
            await stack.enter_async_context(self._store.in_use())
        timeline, moment = await self._timeline()  # Only now can nothing be pruned.
        histories = await run_in_daemon_thread(partial(timeline.back_to, moment))
        self._cut_short = timeline.cut_short_since(moment)
        removed, left_out = timeline.removed_after(moment), None
        if self._paths is not None:
            chosen = await run_in_daemon_thread(partial(self._chosen, timeline.paths()))
            left_out = [each for path, each in histories.items() if path not in chosen]
            histories = {path: each for path, each in histories.items() if path in chosen}
            removed &= chosen
        planner = Planner(self._store, self._checkpoints.workspace.editor)
        plan = await planner.plan(histories, chosen=self._paths is not None)
        only_copies = partial(timeline.only_copies, moment)
        return await run_in_daemon_thread(
            partial(planner.finish, plan, only_copies, removed, left_out)
        )

    async def _timeline(self) -> tuple[Timeline, int]:
        checkpoints = self._checkpoints
        timeline = await checkpoints.timeline()
        moment = timeline.moment(self._entry_id, self._position)
        ahead = checkpoints.only_on_branch(self._entry_id, checkpoints.manager.leaf_id)
        checkpoints.require_records(timeline, range(moment + 1, timeline.end_of_work + 1), ahead)
        return timeline, moment

    def _chosen(self, known: Collection[str]) -> set[str]:
        """Returns the known files that `paths` names, by themselves or by a folder."""
        under: dict[str, set[str]] = {}
        for path in known:
            for name in (path, *parents_of(path), "."):
                under.setdefault(name, set()).add(path)
        chosen = set()
        for index, given in enumerate(self._paths or ()):
            name = given if given in under else self._name_of(given)
            if name not in under:
                problem = f"the agent has not changed '{given}'. A dry run lists the files"
                raise InvalidParamsError(f"paths.{index}", problem)
            chosen |= under[name]
        return chosen

    def _name_of(self, given: str) -> str:
        if not given or "\0" in given:
            return ""
        root, path = (
            self._store.root,
            Path(os.path.normpath(self._checkpoints.workspace.cwd / given)),
        )
        path = (
            Path(os.path.realpath(path.parent), path.name)
            if path != self._checkpoints.workspace.cwd
            else root
        )
        return str(path.relative_to(root) if path.is_relative_to(root) else path)


async def undo_restore(
    checkpoints: SessionCheckpoints, *, force: bool, signal: AbortSignal
) -> UndoRestoreResult:
    """Puts back what the session's last restore replaced. The one before it is then the last."""
    store, session_id = checkpoints.store, checkpoints.manager.session_id

    def last_restore() -> ChangeRecord:
        pointer = store.records.get(last_restore_key(session_id))
        if pointer and pointer.previous and (found := store.records.get(pointer.previous)):
            return found
        advice = "This session has no restore to undo, or that restore has been pruned."
        raise NotFoundError("checkpoint", "restore", advice)

    async with AsyncExitStack() as stack:
        with checkpoints.as_request(signal):
            await run_in_daemon_thread(last_restore)  # So that a refusal makes no store.
            await stack.enter_async_context(store.in_use())
            last = await run_in_daemon_thread(last_restore)
            planner = Planner(store, checkpoints.workspace.editor)
            histories = histories_undoing(last, store.root)
            plan = await planner.plan(histories, in_editor=last.buffers)
            plan = await run_in_daemon_thread(partial(planner.finish, plan))
        if not force:
            plan.refuse_conflicts()
        async with _made(checkpoints, plan, signal, undoing=last):
            return UndoRestoreResult(
                restored=plan.restored, not_restored=plan.skipped or None, entry_id=last.leaf
            )


def last_restore_time(checkpoints: SessionCheckpoints) -> int:
    """Returns when the restore that an undo would take back was made, or 0. It blocks."""
    records = checkpoints.store.records
    pointer = records.get(last_restore_key(checkpoints.manager.session_id))
    key = pointer.previous if pointer else None
    return records.time_of(key) if key and records.has(key) else 0


@asynccontextmanager
async def _made(
    checkpoints: SessionCheckpoints,
    plan: RestorePlan,
    signal: AbortSignal,
    undoing: ChangeRecord | None = None,
) -> AsyncIterator[None]:
    """Carries out a plan and records it, and takes both back if the block raises."""
    if not (plan.restored or plan.already_done.changes or undoing):
        yield
        return
    store, pointer_key = checkpoints.store, last_restore_key(checkpoints.manager.session_id)
    with checkpoints.as_request(signal):
        pointer = await to_thread.run_sync(store.records.get, pointer_key)
    previous = pointer.previous if pointer else None
    change = PlannedChange(checkpoints, store, plan)
    async with change.made(signal, previous) as backup, AsyncExitStack() as rollback:
        last = undoing.previous if undoing else backup.key if backup else previous
        with anyio.CancelScope(shield=True), checkpoints.as_request(AbortSignal()):
            await _write_records(checkpoints, plan, last, rollback)
        yield
        rollback.pop_all()
    if backup and plan.overruled:
        undo = "" if undoing else " Undoing the restore brings them back."
        say_how_to_recover(checkpoints, store, plan.overruled, backup.ref, undo)


async def _write_records(
    checkpoints: SessionCheckpoints, plan: RestorePlan, last: str | None, rollback: AsyncExitStack
) -> None:
    manager, records = checkpoints.manager, checkpoints.store.records
    key = restore_key(manager.session_id, manager.get_entries()[-1]["id"])
    pointer = last_restore_key(manager.session_id)
    earlier = await to_thread.run_sync(records.read, [key, pointer])
    steps = [earlier.get(key, ChangeRecord()), plan.already_done, plan.record]
    together = ChangeRecord(
        combine(each.changes for each in steps),
        combine(each.buffers for each in steps),
        heads=plan.heads,
    )
    for name, record in ((key, together), (pointer, ChangeRecord(previous=last))):
        await to_thread.run_sync(records.write, name, record)
        rollback.push_async_callback(
            shielded, partial(records.write, name, earlier.get(name, ChangeRecord()))
        )


def say_how_to_recover(
    checkpoints: SessionCheckpoints,
    store: CheckpointStore,
    paths: list[str],
    backup: str,
    undo: str = "",
) -> None:
    command = f"git --git-dir={shlex.quote(str(store.git.directory))} show {backup}:PATH"
    message = f"A restore overwrote your changes to {some(paths)}.{undo} To see a file: {command}"
    checkpoints.diagnostics.add(Diagnostic(severity="info", message=message))
