"""Finds the files whose very bytes the user's git already holds, compressed and ready to copy.

git hashes each file afresh. Its index is no evidence, since a filter or a line-end setting may have
come between a file and its blob.
"""

import os
import stat
import time
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pi_rpc.types.collector import collector_paused
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits, Version
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.known_files import Known, signature_when_read
from pi_rpc.workspace.checkpoints.objects import blob_ids_of, blob_sizes_in
from pi_rpc.workspace.checkpoints.open_files import held_open
from pi_rpc.workspace.checkpoints.users_git import common_dir, is_top
from pi_rpc.workspace.threads import run_in_daemon_thread


class GitCopies(NamedTuple):
    files: dict[str, Known]
    sources: list[Path]
    """These folders of objects hold the blobs."""


async def find_git_copies(
    git: Git, root: Path, tops: Iterable[Path], paths: Collection[str], limits: CheckpointLimits
) -> GitCopies | None:
    """Looks for these files in the repositories with these top folders."""
    sources = sorted({common_dir(top) / "objects" for top in tops if is_top(top)})
    if not sources:
        return None
    signatures = await run_in_daemon_thread(partial(_signatures, root, paths, limits))
    blobs = await blob_ids_of(git, root, signatures)
    sizes = await blob_sizes_in(git, sources, blobs)

    def match() -> dict[str, Known]:
        found = zip(signatures.items(), blobs, sizes, strict=False)
        with collector_paused(short_lived=True):
            return {
                path: Known(signature, Version(signature[0], size, blob))
                for (path, signature), blob, size in found
                if size == signature[1]
            }

    return GitCopies(await run_in_daemon_thread(match), sources)


def _signatures(
    root: Path, paths: Iterable[str], limits: CheckpointLimits
) -> dict[str, tuple[int, ...]]:
    """Returns those of the plain files that cannot change from now on without a new signature."""
    prefix, now = os.path.join(root, ""), time.time_ns()  # noqa: PTH118
    found, room = {}, limits.max_total_bytes // 2
    with collector_paused(short_lived=True):
        for path in paths:
            try:
                status = os.lstat(prefix + path)
            except OSError:
                continue
            is_kept = stat.S_ISREG(status.st_mode) and status.st_size <= limits.max_file_bytes
            if is_kept and (signature := signature_when_read(status, now)):
                found[path] = signature
                room -= status.st_size
    for path in held_open(prefix):
        found.pop(path, None)
    return found if room >= 0 else {}  # The scan is about to refuse the directory.
