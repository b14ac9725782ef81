"""Holds the versions of a directory's files at one time."""

import stat
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pi_rpc.workspace.checkpoints.changes import Version
from pi_rpc.workspace.checkpoints.listing import Listing

_MOST_RECENT = 5000

Versions = dict[str, Version | None]


@dataclass(frozen=True)
class FileSnapshot:
    """The files at one time. It is in layers, so that most of it is shared with the one before."""

    listing: Listing
    """Its `files` are left empty."""
    base: Versions
    recent: Versions = field(default_factory=dict)
    asked: Versions = field(default_factory=dict)
    """These were looked at by name, whether or not they are ignored."""

    @property
    def files(self) -> Mapping[str, Version | None]:
        return ChainMap(self.asked, self.recent, self.base)

    def differences(self, other: "FileSnapshot") -> set[str]:
        """Returns the paths whose versions differ. It blocks."""
        paths = {*self.recent, *self.asked, *other.recent, *other.asked}
        if self.base is not other.base:
            paths.update(path for path, each in self.base.items() if other.base.get(path) != each)
            paths.update(path for path in other.base if path not in self.base)
        mine, theirs = self.files, other.files
        return {path for path in paths if mine.get(path) != theirs.get(path)}

    def followed_by(self, listing: Listing, found: Versions) -> tuple["FileSnapshot", Versions]:
        """Returns the next snapshot, and those of the found versions that are new. It blocks."""
        changed = {
            path: new if new and _is_listed(new) else None
            for path, new in found.items()
            if new != self.recent.get(path, self.base.get(path))
        }
        base, recent = self.base, self.recent | changed
        if len(recent) > _MOST_RECENT:
            base, recent = {path: each for path, each in (base | recent).items() if each}, {}
        return FileSnapshot(listing, base, recent), changed


class Total(NamedTuple):
    """The bytes that some files take in the repository, and their number."""

    size: int = 0
    files: int = 0


def total_of(versions: Versions, max_file_bytes: int) -> Total:
    sizes = [each.size for each in versions.values() if each]
    return Total(sum(size for size in sizes if size <= max_file_bytes), len(sizes))


def _is_listed(version: Version) -> bool:
    """git lists no pipe or socket."""
    return stat.S_IFMT(version.mode) in (0, stat.S_IFREG, stat.S_IFLNK)
