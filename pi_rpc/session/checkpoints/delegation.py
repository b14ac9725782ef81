"""Makes what child sessions change in their parent's folder the work of the parent's calls.

Calls that run at once end in no particular order, while the timeline takes the order of the calls
for that of their changes. So all the changes to one file go to the call that touched it first.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import anyio

from pi_rpc.workspace.checkpoints.changes import Change, Version
from pi_rpc.workspace.checkpoints.records import ChangeRecord, Mark
from pi_rpc.workspace.checkpoints.running_calls import RunningCall, Span

if TYPE_CHECKING:
    from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints


class TimedRecord(NamedTuple):
    record: ChangeRecord
    span: Span
    """When the files were looked at, before and after. Records are finished in another order."""
    changed_from_ns: int
    """The call changed nothing before this, so the earliest call saw the files as they were."""
    shared: Sequence[tuple[str, Version | None]] = ()
    """How a command found the files that it may have changed, and left to a sibling's record."""


class _Sight(NamedTuple):
    changed_from_ns: int
    version: Version | None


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
        self._first_sights: dict[str, _Sight] = {}

    def add(self, key: str, timed: TimedRecord) -> dict[str, ChangeRecord]:
        """Takes a record of one call's child. Returns the calls' records that have changed."""
        paths: dict[str, list[str]] = {key: []}
        for path in timed.record.as_user_sees:
            paths.setdefault(self._owners.setdefault(path, key), []).append(path)
        for owner, own in paths.items():
            part = timed._replace(record=_narrowed(timed.record, set(own)))
            self._parts.setdefault(owner, []).append(part)
        for path, version in timed.shared:
            sight = _Sight(timed.changed_from_ns, version)
            if sight.changed_from_ns <= self._first_sights.get(path, sight).changed_from_ns:
                self._first_sights[path] = sight
        owners = [*paths, *(self._owners.get(path, key) for path, _ in timed.shared)]
        return {o: _merged(self._parts[o], self._first_sights) for o in dict.fromkeys(owners)}


class _TimedChange(NamedTuple):
    change: Change
    span: Span


def _merged(parts: Sequence[TimedRecord], first_sights: Mapping[str, _Sight]) -> ChangeRecord:
    """Returns one record that a restore treats as it would the series."""
    changes: dict[str, Change] = {}
    buffers: dict[str, Change] = {}
    marks: dict[str, Mark] = {}
    parts = sorted(parts, key=lambda each: each.changed_from_ns)
    records = [each.record for each in parts]
    by_path: dict[str, list[TimedRecord]] = {}
    for part in parts:
        for path in part.record.as_user_sees:
            by_path.setdefault(path, []).append(part)
    for path, own in by_path.items():
        # A command that only reads sees what a sibling's command does meanwhile.
        own = [each for each in own if each.record.marks.get(path) != "unlikely"] or own
        seen = [_TimedChange(r.buffers.get(path) or r.changes[path], span) for r, span, *_ in own]
        if stored := [_TimedChange(r.changes[path], s) for r, s, *_ in own if path in r.changes]:
            changes[path] = _whole(stored)
        sight = first_sights.get(path)
        is_earlier = sight and sight.changed_from_ns < own[0].changed_from_ns
        if stored and sight and is_earlier and sight.version != changes[path].before:
            # It had changed already, during a command that could have written it.
            changes[path], marks[path] = Change(sight.version, changes[path].after), "unknown"
        if any(path in r.buffers for r, *_ in own):
            buffers[path] = _whole(seen)
        elif changes[path].before == changes[path].after:
            del changes[path]
            marks.pop(path, None)
            continue
        mark = next((r.marks[path] for r, *_ in reversed(own) if path in r.marks), None)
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


def _narrowed(record: ChangeRecord, paths: Collection[str]) -> ChangeRecord:
    return replace(
        record,
        changes={path: each for path, each in record.changes.items() if path in paths},
        buffers={path: each for path, each in record.buffers.items() if path in paths},
    )
