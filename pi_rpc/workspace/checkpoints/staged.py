"""Finds the files whose bytes the user's git already holds, so that they need not be read.

git's index gives each file's blob, and the file's status when git read or wrote it. A blob stands
for a file only if that status is the same to the nanosecond, and git cannot have converted it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pi_rpc.types.collector import collector_paused
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.listing import Listing
from pi_rpc.workspace.checkpoints.objects import blob_sizes_in
from pi_rpc.workspace.checkpoints.users_git import common_dir, git_dir, is_top, status_of_file
from pi_rpc.workspace.threads import run_in_daemon_thread

# These conversions may keep a file's size. One of line endings never does.
_UNCONVERTED = ":(attr:!filter !ident !working-tree-encoding)"
_QUESTION = ("--no-literal-pathspecs", "ls-files", "-z", "--stage", "--debug", "--", _UNCONVERTED)
# git does not promise this format. If it changes, nothing matches, and the files are read.
_ENTRY = re.compile(
    r"1[02]0\d{3} ([0-9a-f]{40}) 0\t([^\0]+)\0  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n"
    r".*\tino: (\d+)\n.*\n  size: (\d+)\t.*\n"
)
_LOW_BITS = 0xFFFF_FFFF  # The index keeps only these of an inode's number.
_FILTERS = ("config", "--name-only", "--get-regexp", r"^filter\.")
_LFS_POINTER_BYTES = 128  # No file of another size is as large as its own pointer.


class Index(NamedTuple):
    objects: Path
    written_ns: int


class Staged(NamedTuple):
    """One file, as an index has it."""

    blob: str
    size: int
    changed_ns: int
    modified_ns: int
    inode: int
    source: Index

    def describes(self, status: os.stat_result) -> bool:
        # Both times count, since some disks give a file's creation as its last change.
        inode = status.st_ino & _LOW_BITS
        return self[1:5] == (status.st_size, status.st_ctime_ns, status.st_mtime_ns, inode)


async def staged_files(git: Git, listing: Listing, root: Path) -> dict[str, Staged]:
    """Returns the files of a directory's repositories. One that git cannot read gives none."""
    found: dict[str, Staged] = {}
    for prefix, top in listing.tops.items():
        if not is_top(top) or not (status := status_of_file(git_dir(top) / "index")):
            continue
        index, inside = (
            Index(common_dir(top) / "objects", status[2]),
            (root / prefix).relative_to(top),
        )
        # git keeps a filtered blob after the attribute has gone, so any file may have one.
        filters = (await git.ask_users_git(top, *_FILTERS)).splitlines()
        if not all(each.startswith(b"filter.lfs.") for each in filters):
            continue
        replaced = set((await git.ask_users_git(top, "replace", "--list")).decode().split())
        output = await git.ask_users_git(top, *_QUESTION)
        lead = f"{inside}/" if inside.parts else ""
        files = await run_in_daemon_thread(partial(_collect, _parse(output, lead, prefix, index)))
        sizes = await blob_sizes_in(git, index.objects, (each.blob for each in files.values()))
        pairs = zip(files.items(), sizes, strict=False)
        whole = (
            (path, each)
            for (path, each), size in pairs
            if each.size == size != _LFS_POINTER_BYTES and each.blob not in replaced
        )
        found |= await run_in_daemon_thread(partial(_collect, whole))
    return found


def _collect(files: Iterable[tuple[str, Staged]]) -> dict[str, Staged]:
    with collector_paused(short_lived=True):
        return dict(files)


def _parse(output: bytes, lead: str, prefix: str, index: Index) -> Iterator[tuple[str, Staged]]:
    for entry in _ENTRY.finditer(os.fsdecode(output)):
        blob, path, changed, changed_ns, modified, modified_ns, inode, size = entry.groups()
        if path.startswith(lead):
            times = int(changed) * 10**9 + int(changed_ns), int(modified) * 10**9 + int(modified_ns)
            yield prefix + path[len(lead) :], Staged(blob, int(size), *times, int(inode), index)
