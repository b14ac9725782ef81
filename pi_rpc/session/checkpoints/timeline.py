"""Puts a session's changes to files in the order in which they happened. It does no I/O.

The session's entries are stored in that order whatever their branch, so they are the clock.
Entry number n is at moment 2n + 1, and the gap before it is moment 2n. A tool's changes are made
at its result, and a restore in the gap after what was then the last entry.

The user's edits show only as a file that is not as the session left it. They are taken to have
come before the next prompt, so that of two guesses the one that keeps the edit is made.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from pi_rpc.session.checkpoints.authorship import QUICK_SECONDS
from pi_rpc.store.normalize import message_of
from pi_rpc.types.entries import Entry
from pi_rpc.types.messages import Message, ToolCallBlock, ToolResultMessage, tool_calls_of
from pi_rpc.types.state import Position
from pi_rpc.workspace.checkpoints.changes import Change, Version, combine, invert
from pi_rpc.workspace.checkpoints.records import ChangeRecord, Mark
from pi_rpc.workspace.checkpoints.users_git import Head, head_over

START = -1

IsGone: TypeAlias = Callable[[str, tuple[int, str] | None], bool]
"""Says whether one of a record's `sources` is no longer what it was."""
Doubt: TypeAlias = Literal["user", "unknown", "checkout"]
_DOUBTS: dict[str | None, Doubt] = {
    "unknown": "unknown",
    "unlikely": "unknown",
    "job": "unknown",
    "checkout": "checkout",
}


def tool_key(entry_id: str, message: Message) -> str:
    """Forks keep both the id and the time, and so find the same records."""
    return f"tool {entry_id} {message.get('timestamp')}"


def run_key(entry_id: str, last_reply: Message) -> str:
    return f"run {entry_id} {last_reply.get('timestamp')}"


def open_call_key(run_key: str, call_id: str, repeat: int = 0) -> str:
    """Names a call's record until its result is stored. Some servers give two calls one id."""
    return f"call {run_key} {call_id} {repeat}"


def restore_key(session_id: str, last_entry_id: str) -> str:
    return f"restore {session_id} {last_entry_id}"


def last_restore_key(session_id: str) -> str:
    return f"last restore {session_id}"


def total_of(records: Sequence[ChangeRecord]) -> ChangeRecord:
    """Returns what a series of records comes to, as it is shown to the user."""
    changes = combine(each.shown for each in records)
    marks = {path: mark for each in records for path, mark in each.marks.items()}
    return ChangeRecord(changes, marks={p: "unknown" for p in changes if marks.get(p) == "unknown"})


def has_run(result: ToolResultMessage) -> bool:
    """Returns whether a call ran. A call that was refused has no duration."""
    return "durationMs" in result or not result["isError"]


class Reversal(NamedTuple):
    """Says how to get one file back to an earlier moment."""

    left: Version | None
    """As the session last left it."""
    wanted: Version | None
    doubt: Doubt | None
    """Set if `left` builds on a change after that moment that is not surely the agent's."""


class FileHistory(NamedTuple):
    shown: Reversal
    """For the file as the user sees it: its unsaved text if it has any, and else the disk."""
    stored: Reversal | None
    """For the disk alone."""
    is_job_output: bool
    head: Head | None
    """What git had checked out while the file was as it is wanted."""
    was_unsaved: bool
    """Whether any of its versions is the text of a buffer."""


def histories_undoing(restore: ChangeRecord, root: Path) -> dict[str, FileHistory]:
    def undoing(change: Change) -> Reversal:
        return Reversal(change.after, change.before, None)

    return {
        path: FileHistory(
            undoing(change),
            undoing(restore.changes[path]) if path in restore.changes else None,
            False,
            head_over(root / path, restore.heads),
            path in restore.buffers,
        )
        for path, change in restore.as_user_sees.items()
    }


class _Step(NamedTuple):
    moment: int
    change: Change
    record: ChangeRecord


class Timeline:
    def __init__(self, session_id: str, entries: Sequence[Entry], root: Path) -> None:
        self._root = root
        self._moments = {entry["id"]: 2 * n + 1 for n, entry in enumerate(entries)}
        self._prompts: list[int] = []
        self._results: dict[str, ToolResultMessage] = {}
        self._records: dict[int, ChangeRecord] = {}
        self._replies: dict[int, tuple[list[ToolCallBlock], list[ToolResultMessage]]] = {}
        """For the moment of each result, the calls and the results of its reply."""
        self._reply: tuple[list[ToolCallBlock], list[ToolResultMessage]] = [], []
        self._keys: dict[str, int] = {}
        self._calls: dict[str, tuple[int, ToolCallBlock]] = {}
        """Each call by its open key, with the last moment that surely precedes its changes."""
        self._call_keys: dict[str, str] = {}
        """The open key of each result's call."""
        self._cut_short: set[str] = set()
        self.last_run_key: str | None = None
        self.end_of_work = START
        """The moment of the last reply or tool result."""
        for entry in entries:
            self._note(entry, self._moments[entry["id"]])
            self._keys[restore_key(session_id, entry["id"])] = self._moments[entry["id"]] + 1

    def find_cut_short(self, existing: Callable[[Collection[str]], Iterable[str]]) -> None:
        """Finds the calls whose records were begun and never got their final names."""
        self._cut_short = set(existing(self._calls))

    def load(self, read: Callable[[Collection[str]], Mapping[str, ChangeRecord]]) -> None:
        found = read(self._keys)
        self._records = {moment: found[key] for key, moment in self._keys.items() if key in found}
        for moment, record in self._records.items():
            if not record.judged and moment in self._replies:
                self._records[moment] = _judged_late(record, *self._replies[moment])

    @property
    def is_empty(self) -> bool:
        return not self._records

    def paths(self) -> set[str]:
        """Returns every file that the session has changed."""
        return {
            path for each in self._records.values() for path in (*each.as_user_sees, *each.removed)
        }

    def moment(self, entry_id: str | None, position: Position = "at") -> int:
        return START if entry_id is None else self._moments[entry_id] - (position == "before")

    def prompt_before(self, moment: int) -> int:
        count = bisect_right(self._prompts, moment)
        return self._prompts[count - 1] if count else START

    def unrecorded(self, read_only: Collection[str]) -> list[str]:
        """Returns the results of the calls that may have changed files, and have no record."""
        return [
            entry_id
            for entry_id, result in self._results.items()
            if self._moments[entry_id] not in self._records
            and result["toolName"] not in read_only
            and has_run(result)
            and self._call_keys[entry_id] not in self._cut_short
        ]

    def cut_short_since(self, moment: int) -> list[ToolCallBlock]:
        """Returns the calls that a kill kept from being recorded, from a moment on."""
        calls = self._calls.items()
        return [call for key, (when, call) in calls if key in self._cut_short and when >= moment]

    def between(self, start: int, end: int) -> ChangeRecord:
        earlier, later = sorted([start, end])
        total = total_of([each for when, each in self._records.items() if earlier < when <= later])
        return total if start <= end else ChangeRecord(invert(total.changes), marks=total.marks)

    def back_to(self, moment: int) -> dict[str, FileHistory]:
        """Returns the history of each file that the session has changed since a moment."""
        shown: defaultdict[str, list[_Step]] = defaultdict(list)
        stored: defaultdict[str, list[_Step]] = defaultdict(list)
        for when, record in self._records.items():
            for steps, changes in ((shown, record.as_user_sees), (stored, record.changes)):
                for path, change in changes.items():
                    steps[path].append(_Step(when, change, record))
        histories = {
            path: self._history(path, shown[path], stored[path], moment)
            for path in sorted(shown)
            if shown[path][-1].moment > moment
        }
        return {
            path: each
            for path, each in histories.items()
            if any(one and one.left != one.wanted for one in (each.shown, each.stored))
        }

    def left_by(self, moment: int) -> dict[str, tuple[int, Version | None]]:
        """Returns each file as the session had left it by a moment, and the entry's number then."""
        return {
            path: ((when - 1) // 2, change.after)
            for when, record in sorted(self._records.items())
            if when <= moment
            for path, change in record.as_user_sees.items()
        }

    def has_run_a_command_by(self, moment: int) -> bool:
        """Tells whether every file had been looked at, as each is around a command."""
        recorded = (self._moments[i] for i, r in self._results.items() if r["toolName"] == "bash")
        return any(when <= moment and when in self._records for when in recorded)

    def removed_after(self, moment: int) -> set[str]:
        """Returns the ignored files and folders that commands removed after a moment."""
        return {path for record in self._after(moment) for path in record.removed}

    def only_copies(self, moment: int, is_gone: IsGone) -> set[Version]:
        """Returns the versions made after a moment whose contents may exist nowhere else."""
        copies: set[Version] = set()
        for record in self._after(moment):
            lost_a_source = any(is_gone(*source) for source in record.sources.items())
            for path, (before, after) in record.changes.items():
                is_copy = record.marks.get(path) == "movedIn" or (lost_a_source and before is None)
                if after and after.size and (is_copy or before in copies):
                    copies.add(after)
        return copies

    def _after(self, moment: int) -> Iterable[ChangeRecord]:
        """Returns the records of the tool calls after a moment."""
        return (each for when, each in self._records.items() if when > moment and when % 2)

    def _history(
        self, path: str, shown: Sequence[_Step], stored: Sequence[_Step], moment: int
    ) -> FileHistory:
        marks = (step.record.marks.get(path) for step in reversed(shown) if step.moment % 2)
        last_sure = next((mark for mark in marks if mark not in ("unknown", "unlikely")), None)
        following = next(step.record for step in shown if step.moment > moment)
        return FileHistory(
            self._reversal(path, shown, moment),
            self._reversal(path, stored, moment) if stored else None,
            last_sure == "job",
            head_over(self._root / path, following.heads),
            any(path in step.record.buffers for step in shown),
        )

    def _reversal(self, path: str, steps: Sequence[_Step], moment: int) -> Reversal:
        wanted = left = steps[0].change.before
        left_at = START
        # For each version, the latest change that it builds on and that may not be the agent's.
        builds_on: dict[Version | None, tuple[int, Doubt | None]] = {left: (START, None)}
        for when, (before, after), record in steps:
            if before != left:
                builds_on[before] = self._moment_of_edit(left_at, when), "user"
                if builds_on[before][0] <= moment:
                    wanted = before
            if when % 2:
                doubt = _DOUBTS.get(record.marks.get(path))
                builds_on[after] = (when, doubt) if doubt else builds_on[before]
            else:  # A restore brings back an earlier version, or else an undo brings the user's.
                builds_on.setdefault(after, (when, "user"))
            if when <= moment:
                wanted = after
            left, left_at = after, when
        since, doubt = builds_on[left]
        return Reversal(left, wanted, doubt if since > moment else None)

    def _moment_of_edit(self, after: int, noticed: int) -> int:
        following = bisect_right(self._prompts, after)
        return min([noticed, *self._prompts[following : following + 1]]) // 2 * 2

    def _note(self, entry: Entry, moment: int) -> None:
        if (message := message_of(entry)) is None:
            return
        if message["role"] == "user":
            self._prompts.append(moment)
        elif message["role"] == "assistant":
            self.last_run_key, self.end_of_work = run_key(entry["id"], message), moment
            self._reply = tool_calls_of(message), []
            for call in self._reply[0]:
                self._calls[open_call_key(self.last_run_key, call["id"])] = moment, call
        elif message["role"] == "toolResult":
            self._reply[1].append(message)
            call_key = open_call_key(self.last_run_key or "", message["toolCallId"])
            self._call_keys[entry["id"]] = call_key
            if call_key in self._calls:
                self._calls[call_key] = moment - 1, self._calls[call_key][1]
            self._replies[moment] = self._reply
            self._results[entry["id"]], self.end_of_work = message, moment
            self._keys[tool_key(entry["id"], message)] = moment


def _judged_late(
    record: ChangeRecord, calls: Sequence[ToolCallBlock], results: Sequence[ToolResultMessage]
) -> ChangeRecord:
    """Marks a record of the first release by what the history still tells of its reply."""
    said = " ".join(str(value) for call in calls for value in call["arguments"].values())
    commands = " ".join(str(call["arguments"].get("command")) for call in calls)
    was_slow = any(result.get("durationMs", 0) >= QUICK_SECONDS * 1000 for result in results)
    recorded = {before.blob for before, _ in record.changes.values() if before}
    marks: dict[str, Mark] = {}
    for path, (before, after) in record.changes.items():
        if after and not before and after.blob not in recorded and re.search(r"\bmv ", commands):
            marks[path] = "movedIn"
        elif was_slow and path.rpartition("/")[2] not in said:
            marks[path] = "unknown"
    return replace(record, marks=marks)
