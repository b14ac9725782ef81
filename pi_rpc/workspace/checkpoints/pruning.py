"""Deletes old checkpoints to keep them within their limits. It blocks."""

import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.objects import BACKUP_REFS, packs_of
from pi_rpc.workspace.checkpoints.records import ChangeRecords, load, record_name

LOCK = "lock"
"""Shared by all who use a store, and touched by them. Pruning has it alone."""
OWNER = "owner"
"""Only a temporary store has this lock, which is held for as long as it is wanted."""
MOST_LOOSE = 100
_MAX_PACKS = 100
_UNUSED_SECONDS = 30 * 24 * 3600
_BLOCK_BYTES = 4096


def is_due(git: Git, loose: list[Path], max_bytes: int) -> bool:
    packs = packs_of(git)
    size = sum(path.stat().st_size for path in (*packs, *loose))
    return len(packs) > _MAX_PACKS or size > max_bytes


def drop_oldest(
    git: Git, records: ChangeRecords, present: Mapping[str, int], room: int
) -> set[str]:
    """Keeps the newest records that fit beside the present files.

    Returns the blobs still needed.
    """
    needed, kept = set(present), set()
    room -= sum(present.values())
    paths = records.newest_first()
    for path in paths:
        sizes = record.blobs if (record := load(path)) else {}
        room -= _BLOCK_BYTES + sum(size for blob, size in sizes.items() if blob not in needed)
        if room < 0:
            break
        needed.update(sizes)
        kept.add(path.name)
    for path in reversed(paths[len(kept) :]):
        path.unlink()
    for ref in (git.directory / BACKUP_REFS).glob("*"):
        if record_name(ref.name) not in kept:
            ref.unlink()
    return needed


def sweep(stores: Path) -> None:
    """Deletes the stores that have long been unused, and the temporary ones of dead processes."""
    for folder in stores.iterdir():
        with suppress(OSError):
            if (folder / OWNER).exists():
                _delete_unless_held(folder / OWNER)
            elif (folder / LOCK).stat().st_mtime < time.time() - _UNUSED_SECONDS:
                _delete_unless_held(folder / LOCK)


def _delete_unless_held(path: Path) -> None:
    if lock := locks.try_alone(path):
        with lock:
            # The lock goes last, so that nobody gets in early and a cut-off sweep is finished.
            for each in sorted(path.parent.iterdir(), key=lambda e: (e == path, e.is_dir())):
                (shutil.rmtree if each.is_dir() else Path.unlink)(each)
            path.parent.rmdir()
