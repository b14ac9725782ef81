"""Putting the files that the agent changed back as they were at an entry."""

import shlex
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

import anyio
from anyio import to_thread

from pi_rpc.session.checkpoints.past import (
    as_request,
    load_timeline,
    only_on_branch,
    require_records,
)
from pi_rpc.session.checkpoints.timeline import Reversal, restore_key
from pi_rpc.session.parts import SessionParts
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.diagnostics import Diagnostic
from pi_rpc.types.errors import ConflictError
from pi_rpc.types.state import Position
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import (
    Change,
    Changes,
    blobs_of,
    combine,
    invert,
    is_kept,
)
from pi_rpc.workspace.checkpoints.objects import read_blobs
from pi_rpc.workspace.threads import run_in_daemon_thread

_PATHS_IN_A_MESSAGE = 5


@dataclass(frozen=True)
class Plan:
    changes: Changes = field(default_factory=dict)
    done_by_user: Changes = field(default_factory=dict)
    """Files that are already as wanted. They are recorded too, so that they can be redone."""
    left_out: list[str] = field(default_factory=list)
    """Files that differ from what is wanted, and cannot be restored."""
    overruled: list[str] = field(default_factory=list)
    """Files in which the user's own changes are lost."""


class Restore:
    def __init__(
        self, parts: SessionParts, entry_id: str | None, position: Position, *, force: bool
    ) -> None:
        self._parts = parts
        self._store = parts.checkpoints.store
        self._entry_id = entry_id and parts.manager.get_entry(entry_id)["id"]
        self._position: Position = position
        self._force = force

    async def check(self, signal: AbortSignal) -> None:
        """Raise whatever a restore would be refused with now."""
        async with AsyncExitStack() as stack:
            with as_request(self._parts, signal):
                await self._plan(stack)

    @asynccontextmanager
    async def applied(self, signal: AbortSignal) -> AsyncIterator[Plan]:
        """Restore the files, and undo that if the block raises."""
        async with AsyncExitStack() as stack:
            with as_request(self._parts, signal):
                plan = await self._plan(stack)
                backup, contents = await self._prepare(plan.changes) if plan.changes else ("", {})
            if not plan.changes and not plan.done_by_user:
                yield plan
                return
            manager = self._parts.manager
            key = restore_key(manager.session_id, manager.get_entries()[-1]["id"])
            await self._apply(key, plan.changes, plan.done_by_user, contents)
            try:
                yield plan
            except BaseException:
                await self._apply(key, invert(plan.changes), {}, contents)
                raise
            if plan.overruled:
                self._say_how_to_recover(plan.overruled, backup)

    async def _plan(self, stack: AsyncExitStack) -> Plan:
        if not await self._reversals():
            return Plan()
        await stack.enter_async_context(self._store.in_use())
        reversals = await self._reversals()  # Only now can nothing be pruned.
        present = await self._store.versions_of(reversals)
        differing = {
            path: Change(present[path], each.wanted)
            for path, each in reversals.items()
            if present[path] != each.wanted
        }
        possible = {path: change for path, change in differing.items() if is_kept(change)}
        obstructed = set(
            await run_in_daemon_thread(partial(restoring.obstructed, self._store.root, possible))
        )
        unsaved = set(self._parts.workspace.unsaved_paths())
        edited = {
            path
            for path in differing
            if present[path] != reversals[path].left or reversals[path].loses_an_edit
        }
        disputed = [
            path
            for path in differing
            if path in edited or path in obstructed or self._store.root / path in unsaved
        ]
        if disputed and not self._force:
            raise _conflict(disputed)
        changes = {path: change for path, change in possible.items() if path not in obstructed}
        return Plan(
            changes,
            done_by_user={
                path: Change(each.left, each.wanted)
                for path, each in reversals.items()
                if path not in differing
            },
            left_out=[path for path in differing if path not in changes],
            overruled=[path for path in changes if path in edited],
        )

    async def _reversals(self) -> dict[str, Reversal]:
        parts = self._parts
        timeline = await load_timeline(parts)
        moment = timeline.moment(self._entry_id, self._position)
        ahead = only_on_branch(parts, self._entry_id, parts.manager.leaf_id)
        require_records(parts, timeline, range(moment + 1, timeline.end_of_work + 1), ahead)
        return await run_in_daemon_thread(partial(timeline.back_to, moment))

    async def _prepare(self, changes: Changes) -> tuple[str, Mapping[str, bytes]]:
        """Gives the ref of the backup, and the blobs that the changes need."""
        backup = await self._store.back_up(changes)
        contents = await read_blobs(self._store.git, blobs_of(changes))
        present = await self._store.versions_of(changes)  # What was saved since is in no backup.
        if changed := [path for path, change in changes.items() if change.before != present[path]]:
            raise ConflictError(f"{_some(changed)} changed just now. Try again.", *changed)
        return backup, contents

    async def _apply(
        self, key: str, changes: Changes, done: Changes, contents: Mapping[str, bytes]
    ) -> None:
        records, root = self._store.records, self._store.root

        def apply_and_record() -> None:
            earlier = records.read([key]).get(key, {})
            restoring.apply(root, changes, contents)
            try:
                records.write(key, combine([earlier, done, changes]))
            except OSError:
                restoring.apply(root, invert(changes), contents)
                raise

        with anyio.CancelScope(shield=True), as_request(self._parts, AbortSignal()):
            await to_thread.run_sync(apply_and_record)

    def _say_how_to_recover(self, paths: list[str], backup: str) -> None:
        command = f"git --git-dir={shlex.quote(str(self._store.git.directory))} show {backup}:PATH"
        message = f"A restore overwrote your changes to {_some(paths)}. To see a file: {command}"
        self._parts.diagnostics.add(Diagnostic(severity="info", message=message))


def _conflict(paths: list[str]) -> ConflictError:
    return ConflictError(
        f"Restoring would lose changes that the agent did not make, to {_some(paths)}. "
        "Nothing was changed. Set force to restore all the same.",
        *paths,
    )


def _some(paths: list[str]) -> str:
    more = len(paths) - _PATHS_IN_A_MESSAGE
    return ", ".join(paths[:_PATHS_IN_A_MESSAGE]) + (f" and {more} more" if more > 0 else "")
