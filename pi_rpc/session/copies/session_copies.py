"""Holds all that one session has to do with private copies: its own, and those made of it.

The modules that do the work are imported at the first use, so start-up does not pay for them.
"""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from pi_rpc.session.checkpoints import run_diff
from pi_rpc.session.checkpoints.restore import last_restore_time, undo_restore
from pi_rpc.session.checkpoints.restore_plan import some
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.copies.applies import Applied, Applies
from pi_rpc.session.phase import Phases
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.clock_and_ids import from_iso
from pi_rpc.types.errors import InvalidParamsError, InvalidRequestError
from pi_rpc.types.state import Diagnostic, FileDiff, Position, UndoRestoreResult
from pi_rpc.types.worktree import ApplyResult, ChangeSize
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import WorkspaceOptions

if TYPE_CHECKING:
    from pi_rpc.session.copies.apply import Applier
    from pi_rpc.session.copies.making import OpenCopy
    from pi_rpc.session.copies.work import CopyWork
    from pi_rpc.workspace.copies.snapshot import ProjectFiles

_REMADE = (
    "The private copy was gone, so it was made anew from the original as that is now. "
    "It lacks any work that had not been applied."
)


class SessionCopies:
    def __init__(
        self,
        own: "OpenCopy | None",
        services: AgentSessionServices,
        checkpoints: SessionCheckpoints,
        phases: Phases,
    ) -> None:
        self._own = own
        self._services = services
        self._checkpoints = checkpoints
        self._phases = phases
        self._manager = checkpoints.manager

    @asynccontextmanager
    async def files_at(
        self, entry_id: str | None, position: Position, signal: AbortSignal | None
    ) -> AsyncIterator["ProjectFiles"]:
        """Gives the files as they are now, or as they were at an entry that is not the leaf."""
        from pi_rpc.session.copies.earlier_files import earlier_files
        from pi_rpc.session.copies.making import files_of

        checkpoints, services, signal = self._checkpoints, self._services, signal or AbortSignal()
        workspace, earlier = checkpoints.workspace, {}
        if entry_id and (entry_id, position) != (self._manager.leaf_id, "at"):
            earlier = await earlier_files(checkpoints, entry_id, position, signal)
        async with files_of(
            workspace.cwd,
            services.agent_dir,
            services.settings,
            workspace.editor,
            self._manager.session_id,
            earlier,
            signal=signal,
        ) as files:
            yield files

    async def diff(
        self,
        start: str | None,
        end: str | None,
        caller: AbortSignal | None,
        *,
        from_start: bool = False,
    ) -> list[FileDiff]:
        if from_start and (start or end):
            raise InvalidParamsError("fromStart", "cannot be given with from or to")
        with self._phases.share(caller) as signal:
            if self._own and start is None and end is None and not from_start:
                return await self._work().diff(signal)
            return await run_diff.diff(self._checkpoints, start, end, signal, from_start=from_start)

    async def change_size(self, caller: AbortSignal | None) -> ChangeSize:
        with self._phases.share(caller) as signal:
            return await self._work().size(signal)

    async def discard(self, caller: AbortSignal | None) -> list[str]:
        with self._phases.hold("branching", caller) as signal:
            return await self._work().discard(signal)

    @asynccontextmanager
    async def unchanged(self, signal: AbortSignal | None = None) -> AsyncIterator[None]:
        """Keeps what the block does, such as a check's output, out of the copy's work."""
        async with self._work().unchanged(signal or AbortSignal()):
            yield

    async def apply(
        self,
        paths: Sequence[str] | None,
        *,
        dry_run: bool,
        allow_protected: bool,
        caller: AbortSignal | None,
    ) -> ApplyResult:
        place, phases = self._require_own().place, self._phases
        with phases.share(caller) if dry_run else phases.hold("branching", caller) as signal:
            result, _ = await self._applier().apply(
                place, paths, dry_run=dry_run, allow_protected=allow_protected, signal=signal
            )
        return result

    async def apply_into(self, store: CheckpointStore, caller: AbortSignal | None) -> ChangeRecord:
        """Applies all the work as part of a call in the original, which keeps the record."""
        place = self._require_own().place
        with self._phases.hold("branching", caller) as signal:
            _, record = await self._applier().apply(
                place, None, dry_run=False, allow_protected=False, signal=signal, into=store
            )
        return record

    async def undo(self, *, force: bool, caller: AbortSignal | None) -> UndoRestoreResult:
        """Undoes the session's last restore or apply, whichever came later."""
        with self._phases.hold("branching", caller) as signal:
            with self._checkpoints.as_request(signal):
                applied = await run_in_daemon_thread(self._apply_to_undo)
            if applied:
                return await self._applier().undo(applied, force=force, signal=signal)
            return await undo_restore(self._checkpoints, force=force, signal=signal)

    def facts(self) -> list[str]:
        """Returns what the model must know of its copy, and of work applied to its files."""
        return [*self._facts_of_own(), *self._facts_of_applies()]

    async def aclose(self) -> None:
        if self._own:
            await self._own.aclose()

    def _facts_of_own(self) -> list[str]:
        if not (own := self._own):
            return []
        facts = [
            f"Your working directory is now {own.place.cwd}, a private copy of "
            f"{own.place.source}. Use relative paths, or the copy's in place of the original's. "
            "Do not change the original: the user decides whether your work is applied to it."
        ]
        if own.too_large:
            facts.append(f"The copy lacks {some(own.too_large)}, which is ignored and large.")
        return facts + [_REMADE] * own.is_remade

    def _facts_of_applies(self) -> list[str]:
        started_ms = from_iso(self._manager.header["timestamp"]) or time.time_ns() // 10**6
        applies = Applies(self._services.agent_dir, self._checkpoints.workspace.cwd)
        facts = []
        for each in applies.since(started_ms * 10**6)[-3:]:
            what = "was applied here" if each.is_finished else "was applied here, perhaps in part"
            what += " and then undone" * bool(each.undone_ns)
            files = ", ".join(each.paths[:30]) + (" and more" if each.paths[30:] else "")
            facts.append(f"Work from a private copy {what} ({each.key}). It changed: {files}.")
        return facts + ["Read those files again, unless you have done so since."] * bool(facts)

    def _apply_to_undo(self) -> Applied | None:
        agent_dir, session_id = self._services.agent_dir, self._manager.session_id
        here = Applies(agent_dir, self._checkpoints.workspace.cwd).since()
        found = [each for each in here if each.origin_id in (None, session_id)]
        if own := self._own:
            there = Applies(agent_dir, own.place.source).since()
            found += [each for each in there if each.copy_id == own.place.id]
        restored_ns = last_restore_time(self._checkpoints)
        later = (each for each in found if not each.undone_ns and each.time_ns > restored_ns)
        return max(later, key=lambda each: each.time_ns, default=None)

    def _require_own(self) -> "OpenCopy":
        if not self._own:
            raise InvalidRequestError(
                "This session does not work in a private copy. Fork it with worktree to get one."
            )
        return self._own

    def _work(self) -> "CopyWork":
        from pi_rpc.session.copies.work import CopyWork

        return CopyWork(self._require_own().place, self._checkpoints)

    def _applier(self) -> "Applier":
        from pi_rpc.session.copies.apply import Applier

        return Applier(self._services, self._checkpoints)


def diagnostics_of(copy: "OpenCopy | None") -> list[Diagnostic]:
    found = [Diagnostic(severity="info", message=_REMADE)] if copy and copy.is_remade else []
    if copy and copy.too_large:
        message = (
            f"The private copy lacks {some(copy.too_large)}, which is ignored and larger than "
            "worktree.maxIgnoredBytes. The setting worktree.ignored can link or skip it."
        )
        found.append(Diagnostic(severity="warning", message=message))
    return found


def with_variables_of(copy: "OpenCopy | None", options: WorkspaceOptions) -> WorkspaceOptions:
    if copy is None or options.environment is None:
        return options
    given = {**options.environment, **copy.variables}
    return replace(options, environment={k: v for k, v in given.items() if v is not None})
