"""Describes a file's contents and their change. A path is relative to the root, if inside it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from pi_rpc.types.state import FileStatus


@dataclass(frozen=True, kw_only=True)
class CheckpointLimits:
    max_files: int
    max_file_bytes: int
    max_total_bytes: int
    """For one directory. Its present files may take half, so that there is room for history."""


class Version(NamedTuple):
    mode: int
    """All of `st_mode`, since git keeps only one bit of the permissions."""
    size: int
    blob: str | None
    """The git object with its bytes. `None` if they are too many, or cannot be read."""
    modified_ns: int = 0
    """Tells apart the versions that have no blob."""


class Change(NamedTuple):
    """Holds a file's two versions. `None` stands for no file."""

    before: Version | None
    after: Version | None


Changes: TypeAlias = Mapping[str, Change]


def compare(before: Mapping[str, Version | None], after: Mapping[str, Version | None]) -> Changes:
    paths = {path for path, version in before.items() ^ after.items() if version}
    return {path: Change(before.get(path), after.get(path)) for path in sorted(paths)}


def combine(series: Iterable[Changes]) -> Changes:
    """Returns what a series of changes comes to."""
    before: dict[str, Version | None] = {}
    after: dict[str, Version | None] = {}
    for changes in series:
        for path, change in changes.items():
            before.setdefault(path, change.before)
            after[path] = change.after
    return compare(before, after)


def invert(changes: Changes) -> Changes:
    return {path: Change(after, before) for path, (before, after) in changes.items()}


def status_of(change: Change) -> FileStatus:
    return "added" if change.before is None else "deleted" if change.after is None else "modified"


def is_kept(change: Change) -> bool:
    """Returns whether the change can be shown, made and undone."""
    return all(version.blob for version in change if version)


def blob_sizes(versions: Iterable[Version | None]) -> dict[str, int]:
    return {version.blob: version.size for version in versions if version and version.blob}


def blobs_of(changes: Changes) -> dict[str, int]:
    """Returns the size of each blob on either side."""
    return blob_sizes(version for change in changes.values() for version in change)
