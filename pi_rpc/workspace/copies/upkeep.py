"""Removes the copies that nobody needs. One with unapplied work is never among them."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from pi_rpc.types.worktree import StoredWorktree
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.records import record_name
from pi_rpc.workspace.copies.base import has_base, is_whole, unapplied_work
from pi_rpc.workspace.copies.place import (
    CopyPlace,
    copies_dir,
    has_record,
    is_copy_id,
    load_place,
    stored_places,
)
from pi_rpc.workspace.copies.repositories import has_work_set_aside
from pi_rpc.workspace.copies.scratch import LOCK, delete, scratch_git
from pi_rpc.workspace.threads import run_in_daemon_thread

_IN_USE = "in-use"
"""This file marks a copy that was not checked for work after its last use, as after a kill."""
_OPENING_SECONDS = 60
"""A copy is not locked between its making and the opening of its session."""


def mark_in_use(place: CopyPlace) -> None:
    with suppress(OSError):  # On a full disk, the work must still be reachable.
        (place.folder / _IN_USE).touch()


async def remove_if_done(place: CopyPlace) -> None:
    """Removes a copy that is not in use and has no unapplied work. If in doubt, it stays."""
    with suppress(OSError):
        if not (lock := locks.try_alone(place.folder / LOCK)):
            return
        with lock:
            if await run_in_daemon_thread(partial(_is_a_source, place)):
                return
            if await _has_work(place):
                (place.folder / _IN_USE).unlink(missing_ok=True)
                return
            await remove(place)
        copies = place.folder.parent
        for outer in await run_in_daemon_thread(lambda: list(stored_places(copies))):
            if outer.top == place.source_top:
                await remove_if_done(outer)


async def remove(place: CopyPlace) -> None:
    """Deletes a copy and its checkpoints. It is renamed first, so nobody finds half of it."""
    copies = place.folder.parent
    await delete(place.folder.rename(copies / f"removed-{os.urandom(6).hex()}"))
    await delete(copies.parent / "checkpoints" / record_name(str(place.cwd)))


async def sweep(copies: Path) -> None:
    """Removes what killed processes have left."""
    for folder in await run_in_daemon_thread(lambda: list(copies.glob("*"))):
        with suppress(OSError):
            if is_copy_id(folder.name) and has_record(folder):
                is_old = (folder / _IN_USE).stat().st_mtime < time.time() - _OPENING_SECONDS
                if is_old and (place := load_place(folder)):
                    await remove_if_done(place)
            elif lock := locks.try_alone(folder / LOCK):
                with lock:
                    if not (is_copy_id(folder.name) and _may_hold_work(folder)):
                        await delete(folder)


async def list_copies(agent_dir: Path) -> list[StoredWorktree]:
    """Returns the copies that a sweep leaves."""

    def describe(place: CopyPlace) -> StoredWorktree:
        is_open = False
        with suppress(OSError):
            is_open = locks.is_held(place.folder / LOCK)
        return StoredWorktree(**dict(place.describe()), session_id=place.session_id, open=is_open)

    await sweep(copies := copies_dir(agent_dir))
    return await run_in_daemon_thread(lambda: list(map(describe, stored_places(copies))))


def _may_hold_work(folder: Path) -> bool:
    """Tells a copy that was finished, and has since lost its record, from an unfinished one."""
    return has_record(folder) or has_base(folder)


async def _has_work(place: CopyPlace) -> bool:
    if not is_whole(place):
        return await run_in_daemon_thread(place.has_files)
    async with scratch_git(place.folder.parent) as git:
        work = await unapplied_work(git, place)
    set_aside = (has_work_set_aside(place.top / each) for each in work.repositories)
    return bool(work.changes) or await run_in_daemon_thread(partial(any, set_aside))


def _is_a_source(place: CopyPlace) -> bool:
    return any(other.source_top == place.top for other in stored_places(place.folder.parent))
