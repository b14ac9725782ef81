"""Stores what each tool call and restore changed, in a file beside the repository. It blocks.

A file holds `{"version": 1, "changes": {path: [before, after]}}`, where each side is null or
`[mode, size, blob, modified_ns]`. The other fields of a record are there unless they are empty.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version, blobs_of
from pi_rpc.workspace.checkpoints.users_git import Head

_FORMAT = 1

Mark: TypeAlias = Literal["unknown", "unlikely", "checkout", "job", "movedIn"]
"""Why a change cannot simply be undone.

- `unknown`: the call may have made it, and so may someone else.
- `unlikely`: the same, but nothing in the call could have made it, as far as one can read.
- `checkout`: git moved to another commit in the same call.
- `job`: the file is the output of a job that was still running.
- `movedIn`: the file came from a place that is not recorded, and may be the only copy.
"""


@dataclass(frozen=True)
class ChangeRecord:
    changes: Changes = field(default_factory=dict)
    """On the disk. The file of a buffer that was changed is here too, with both sides alike."""
    buffers: Changes = field(default_factory=dict)
    """Changes to unsaved text in the editor."""
    marks: Mapping[str, Mark] = field(default_factory=dict)
    sources: Mapping[str, tuple[int, str] | None] = field(default_factory=dict)
    """Paths that are not recorded, and that the added files may be copies of. One that was surely
    copied has a time, and a digest of the files in it that are no newer."""
    removed: Sequence[str] = ()
    """Ignored files and folders that were gone after the call."""
    heads: Mapping[str, Head] = field(default_factory=dict)
    """What each repository had checked out beforehand, by its top folder."""
    previous: str | None = None
    """Links the restores of a session, so that they can be undone from the last to the first."""
    leaf: str | None = None
    """Where the session was before a restore."""
    judged: bool = True
    """Whether `marks` can be relied on. The first release took every change for the agent's."""

    @property
    def as_user_sees(self) -> Changes:
        """The changes to each file's unsaved text if it has any, and else to the disk."""
        return {**self.changes, **self.buffers}

    @property
    def shown(self) -> Changes:
        """The changes that are listed as the agent's."""
        return {p: c for p, c in self.as_user_sees.items() if self.marks.get(p) != "unlikely"}

    @property
    def blobs(self) -> dict[str, int]:
        return blobs_of(self.changes) | blobs_of(self.buffers)


def record_name(key: str) -> str:
    """Returns the file name for a key, which may hold any text."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:32]


class ChangeRecords:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, key: str, record: ChangeRecord) -> None:
        given = {name: value for name, value in vars(record).items() if value}
        data = encode_json({"version": _FORMAT, "changes": {}, **given})
        replace_file(self.folder / record_name(key), data, mode=0o600)

    def reserve(self, key: str) -> None:
        """Leaves an empty file, which shows that a record is missing if it is never written."""
        (self.folder / record_name(key)).touch(mode=0o600)

    def move(self, key: str, new_key: str) -> None:
        (self.folder / record_name(key)).replace(self.folder / record_name(new_key))

    def remove(self, key: str) -> None:
        (self.folder / record_name(key)).unlink(missing_ok=True)

    def time_of(self, key: str) -> int:
        """Returns when a record was written, in nanoseconds."""
        return (self.folder / record_name(key)).stat().st_mtime_ns

    def has(self, key: str) -> bool:
        return (self.folder / record_name(key)).exists()

    def existing(self, keys: Iterable[str]) -> list[str]:
        """Returns the keys that have a file, whole or not."""
        names = {path.name for path in self.folder.glob("*")}
        return [key for key in keys if record_name(key) in names]

    def read(self, keys: Iterable[str]) -> dict[str, ChangeRecord]:
        """Returns the records that exist and are whole."""
        return {key: found for key in self.existing(keys) if (found := self.get(key)) is not None}

    def get(self, key: str) -> ChangeRecord | None:
        return load(self.folder / record_name(key))

    def newest_first(self) -> list[Path]:
        return sorted(self.folder.iterdir(), key=lambda path: -path.stat().st_mtime_ns)


def load(path: Path) -> ChangeRecord | None:
    try:
        stored = decode_json(path.read_bytes())
        if stored["version"] != _FORMAT:
            return None
        return ChangeRecord(
            _changes(stored["changes"]),
            _changes(stored.get("buffers", {})),
            dict(stored.get("marks", {})),
            {path: state and tuple(state) for path, state in stored.get("sources", {}).items()},
            tuple(stored.get("removed", ())),
            {top: Head(*head) for top, head in stored.get("heads", {}).items()},
            stored.get("previous"),
            stored.get("leaf"),
            stored.get("judged", False),
        )
    except (FileNotFoundError, ValueError, TypeError, LookupError, AttributeError):
        return None


def _changes(stored: JsonObject) -> Changes:
    return {
        name: Change(*(side and Version(*side) for side in sides)) for name, sides in stored.items()
    }
