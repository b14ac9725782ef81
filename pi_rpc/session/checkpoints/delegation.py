"""Makes what child sessions change in their parent's folder the work of the parent's calls.

Calls that run at once end in no particular order, while the timeline takes the order of the calls
for that of their changes. So all the changes to one file go to the call that touched it first.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import anyio

from pi_rpc.workspace.checkpoints.changes import Change, Changes
from pi_rpc.workspace.checkpoints.records import ChangeRecord, Mark
from pi_rpc.workspace.checkpoints.running_calls import RunningCall, Span

if TYPE_CHECKING:
    from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints


@dataclass(frozen=True)
class TimedRecord:
    record: ChangeRecord
    span: Span
    """When the files were looked at, before and after. Records are finished in another order."""
    changed_from_ns: int
    """The call changed nothing before this, so the earliest call saw the files as they were."""
    shared: Changes = field(default_factory=dict)
    """A command may have made these changes, but left them out since a sibling names the files."""

    @property
    def paths(self) -> list[str]:
        return [*self.record.as_user_sees, *self.shared]


@dataclass
class Folder:
    """Holds what the children that work in one folder share."""

    editing: anyio.Lock = field(default_factory=anyio.Lock)
    """An edit reads a file and then writes it, so two at once could lose one."""
    calls: dict[str, RunningCall] = field(default_factory=dict)
    """These are the children's calls by name, none of which is a stranger to another."""


@dataclass(frozen=True)
class Delegation:
    """Is given to a child, and takes the record of each of its calls for the parent."""

    checkpoints: "SessionCheckpoints"
    folder: Folder
    adopt: Callable[[TimedRecord | None], Awaitable[None]]
    """`None` stands for a call that may have changed files, and could not be recorded."""


class DelegatedWork:
    """Gathers the changes of calls that run at once, by the keys of those calls."""

    def __init__(self) -> None:
        self._owners: dict[str, str] = {}
        self._parts: dict[str, list[TimedRecord]] = {}

    def add(self, key: str, timed: TimedRecord) -> dict[str, ChangeRecord]:
        """Takes a record of one call's child. Returns the calls' records that have changed."""
        paths: dict[str, list[str]] = {key: []}
        for path in timed.paths:
            paths.setdefault(self._owners.setdefault(path, key), []).append(path)
        for owner, own in paths.items():
            self._parts.setdefault(owner, []).append(_narrowed(timed, set(own)))
        return {owner: _merged(self._parts[owner]) for owner in paths}


class _TimedChange(NamedTuple):
    change: Change
    span: Span


def _merged(parts: Sequence[TimedRecord]) -> ChangeRecord:
    """Returns one record that a restore treats as it would the series."""
    parts = sorted(parts, key=lambda each: each.changed_from_ns)
    by_path: dict[str, list[TimedRecord]] = {}
    for part in parts:
        for path in part.paths:
            by_path.setdefault(path, []).append(part)
    changes: dict[str, Change] = {}
    buffers: dict[str, Change] = {}
    marks: dict[str, Mark] = {}
    for path, own in by_path.items():
        stored, unsaved, mark = _merged_file(path, own)
        if stored and (unsaved or stored.before != stored.after):
            changes[path] = stored
        if unsaved:
            buffers[path] = unsaved
        if mark and (unsaved or path in changes):
            marks[path] = mark
    records = [each.record for each in parts]
    return ChangeRecord(
        changes,
        buffers,
        marks,
        sources={path: state for each in records for path, state in each.sources.items()},
        removed=sorted({path for each in records for path in each.removed}),
        heads={top: head for each in reversed(records) for top, head in each.heads.items()},
    )


def _merged_file(
    path: str, parts: Sequence[TimedRecord]
) -> tuple[Change | None, Change | None, Mark | None]:
    """Returns the whole change to a file on the disk, that to its unsaved text, and its mark."""
    shared = [_TimedChange(each.shared[path], each.span) for each in parts if path in each.shared]
    # A command that only reads sees what a sibling's command does meanwhile.
    parts = [each for each in parts if each.record.marks.get(path) != "unlikely"] or parts
    own = [(each.record, each.span) for each in parts if path not in each.shared]
    if not own:  # The sibling that named the file did not change it.
        return _whole(shared), None, "unknown"
    seen = [_TimedChange(r.buffers.get(path) or r.changes[path], span) for r, span in own]
    on_disk = [_TimedChange(r.changes[path], span) for r, span in own if path in r.changes]
    stored = _whole(on_disk) if on_disk else None
    unsaved = _whole(seen) if any(path in r.buffers for r, _ in own) else None
    mark = next((r.marks[path] for r, _ in reversed(own) if path in r.marks), None)
    if stored and (first := parts[0].shared.get(path)) and first.before != stored.before:
        # It had changed already, during a command that could have written it.
        return Change(first.before, stored.after), unsaved, mark or "unknown"
    return stored, unsaved, mark or ("unknown" if _has_gap(seen) else None)


def _whole(steps: Sequence[_TimedChange]) -> Change:
    """Returns the change from the first look at a file to the last."""
    last = max(reversed(steps), key=lambda each: each.span.ended_ns)
    return Change(steps[0].change.before, last.change.after)


def _has_gap(steps: Sequence[_TimedChange]) -> bool:
    """Tells whether someone else changed the file while none of these calls was running."""
    known, covered_ns = {steps[0].change.before}, 0
    for change, span in steps:
        if span.started_ns >= covered_ns and change.before not in known:
            return True
        known.add(change.after)
        covered_ns = max(covered_ns, span.ended_ns)
    return False


def _narrowed(timed: TimedRecord, paths: Collection[str]) -> TimedRecord:
    def only(changes: Changes) -> Changes:
        return {path: each for path, each in changes.items() if path in paths}

    whole = timed.record
    record = replace(whole, changes=only(whole.changes), buffers=only(whole.buffers))
    return replace(timed, record=record, shared=only(timed.shared))
