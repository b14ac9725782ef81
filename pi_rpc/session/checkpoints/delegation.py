"""Makes what child sessions change in their parent's folder the work of the parent's calls.

Calls that run at once end in no particular order, while the timeline takes the order of the calls
for that of their changes. So all the changes to one file go to the call that touched it first.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import anyio

from pi_rpc.workspace.checkpoints.changes import Change
from pi_rpc.workspace.checkpoints.records import ChangeRecord, Mark

if TYPE_CHECKING:
    from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints


@dataclass
class Folder:
    """Holds what the children that work in one folder share."""

    editing: anyio.Lock = field(default_factory=anyio.Lock)
    """An edit reads a file and then writes it, so two at once could lose one."""
    calls: set[str] = field(default_factory=set)
    """These are the children's running calls, none of which is a stranger to another."""


@dataclass(frozen=True)
class Delegation:
    """Is given to a child, and takes the record of each of its calls for the parent."""

    checkpoints: "SessionCheckpoints"
    folder: Folder
    adopt: Callable[[ChangeRecord | None], Awaitable[None]]
    """`None` stands for a call that may have changed files, and could not be recorded."""


class DelegatedWork:
    """Gathers the changes of calls that run at once, by the keys of those calls."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}
        self._parts: dict[str, list[ChangeRecord]] = {}

    def add(self, key: str, record: ChangeRecord) -> dict[str, ChangeRecord]:
        """Takes a record of one call's child. Returns the calls' records that have changed."""
        paths: dict[str, list[str]] = {key: []}
        for path in record.as_user_sees:
            paths.setdefault(self._owners.setdefault(path, key), []).append(path)
        for owner, own in paths.items():
            self._parts.setdefault(owner, []).append(_narrowed(record, set(own)))
        return {owner: merged(self._parts[owner]) for owner in paths}


def merged(records: Sequence[ChangeRecord]) -> ChangeRecord:
    """Returns one record that a restore treats as it would the series."""
    changes: dict[str, Change] = {}
    buffers: dict[str, Change] = {}
    marks: dict[str, Mark] = {}
    by_path: dict[str, list[ChangeRecord]] = {}
    for record in records:
        for path in (*record.changes, *(record.buffers.keys() - record.changes.keys())):
            by_path.setdefault(path, []).append(record)
    for path, steps in by_path.items():
        # A command that only reads sees what a sibling's command does meanwhile.
        steps = [each for each in steps if each.marks.get(path) != "unlikely"] or steps
        seen = [each.buffers.get(path) or each.changes[path] for each in steps]
        if stored := [each.changes[path] for each in steps if path in each.changes]:
            changes[path] = Change(stored[0].before, stored[-1].after)
        if any(path in each.buffers for each in steps):
            buffers[path] = Change(seen[0].before, seen[-1].after)
        elif changes[path].before == changes[path].after:
            del changes[path]
            continue
        mark = next((each.marks[path] for each in reversed(steps) if path in each.marks), None)
        if mark := mark or ("unknown" if _has_gap(seen) else None):
            marks[path] = mark
    return ChangeRecord(
        changes,
        buffers,
        marks,
        sources={path: state for each in records for path, state in each.sources.items()},
        removed=sorted({path for each in records for path in each.removed}),
        heads={top: head for each in reversed(records) for top, head in each.heads.items()},
    )


def _has_gap(series: Sequence[Change]) -> bool:
    """Tells whether someone else changed the file between two of its changes."""
    known = {series[0].before}
    for before, after in series:
        if before not in known:
            return True
        known.add(after)
    return False


def _narrowed(record: ChangeRecord, paths: Collection[str]) -> ChangeRecord:
    return replace(
        record,
        changes={path: each for path, each in record.changes.items() if path in paths},
        buffers={path: each for path, each in record.buffers.items() if path in paths},
    )
