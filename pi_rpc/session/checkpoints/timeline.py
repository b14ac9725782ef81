"""What a session did to files, in the order in which it happened. It does no I/O.

The session's entries are stored in that order whatever their branch, so they are the clock.
Entry number n is at moment 2n + 1, and the gap before it is moment 2n. A tool's changes are made
at its result, and a restore in the gap after what was then the last entry.

The user's edits show only as a file that is not as the session left it. They are taken to have
come before the next prompt, so that of two guesses the one that keeps the edit is made.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from pi_rpc.store.normalize import message_of
from pi_rpc.types.entries import Entry
from pi_rpc.types.messages import Message, ToolResultMessage
from pi_rpc.types.state import Position
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version, combine, invert

START = -1


def tool_key(entry_id: str, message: Message) -> str:
    """Forks keep both the id and the time, and so find the same records."""
    return f"tool {entry_id} {message.get('timestamp')}"


def run_key(entry_id: str, last_reply: Message) -> str:
    return f"run {entry_id} {last_reply.get('timestamp')}"


def restore_key(session_id: str, last_entry_id: str) -> str:
    return f"restore {session_id} {last_entry_id}"


def has_run(result: ToolResultMessage) -> bool:
    """A call that was refused has no duration."""
    return "durationMs" in result or not result["isError"]


class Reversal(NamedTuple):
    """How to get one file back to an earlier moment."""

    left: Version | None
    """As the session last left it."""
    wanted: Version | None
    loses_an_edit: bool
    """Whether `left` builds on an edit that the user made after that moment."""


class _Step(NamedTuple):
    moment: int
    change: Change


class Timeline:
    def __init__(self, session_id: str, entries: Sequence[Entry]) -> None:
        self._moments = {entry["id"]: 2 * n + 1 for n, entry in enumerate(entries)}
        self._prompts: list[int] = []
        self._results: dict[str, ToolResultMessage] = {}
        self._changes: dict[int, Changes] = {}
        self._keys: dict[str, int] = {}
        self.last_run_key: str | None = None
        self.end_of_work = START
        """The moment of the last reply or tool result."""
        for entry in entries:
            self._note(entry, self._moments[entry["id"]])
            self._keys[restore_key(session_id, entry["id"])] = self._moments[entry["id"]] + 1

    def load(self, read: Callable[[Collection[str]], Mapping[str, Changes]]) -> None:
        found = read(self._keys)
        self._changes = {moment: found[key] for key, moment in self._keys.items() if key in found}

    def moment(self, entry_id: str | None, position: Position = "at") -> int:
        return START if entry_id is None else self._moments[entry_id] - (position == "before")

    def prompt_before(self, moment: int) -> int:
        count = bisect_right(self._prompts, moment)
        return self._prompts[count - 1] if count else START

    def unrecorded(self, read_only: Collection[str]) -> list[str]:
        """The results of the calls that may have changed files, and have no record."""
        return [
            entry_id
            for entry_id, result in self._results.items()
            if self._moments[entry_id] not in self._changes
            and result["toolName"] not in read_only
            and has_run(result)
        ]

    def between(self, start: int, end: int) -> Changes:
        if end < start:
            return invert(self.between(end, start))
        return combine(each for moment, each in self._changes.items() if start < moment <= end)

    def back_to(self, moment: int) -> dict[str, Reversal]:
        """For each file that the session has left other than it was at that moment."""
        steps: defaultdict[str, list[_Step]] = defaultdict(list)
        for when, changes in self._changes.items():
            for path, change in changes.items():
                steps[path].append(_Step(when, change))
        reversals = {path: self._reversal(steps[path], moment) for path in sorted(steps)}
        return {path: each for path, each in reversals.items() if each.left != each.wanted}

    def _reversal(self, steps: Sequence[_Step], moment: int) -> Reversal:
        wanted = left = steps[0].change.before
        left_at = START
        edited_at: dict[Version | None, int] = {}  # The latest edit that a version builds on.
        for when, (before, after) in steps:
            if before != left:
                edited_at[before] = self._moment_of_edit(left_at, when)
                if edited_at[before] <= moment:
                    wanted = before
            if when % 2:  # A restore builds on nothing: it brings back an earlier version.
                edited_at[after] = edited_at.get(before, START)
            if when <= moment:
                wanted = after
            left, left_at = after, when
        return Reversal(left, wanted, edited_at.get(left, START) > moment)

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
        elif message["role"] == "toolResult":
            self._results[entry["id"]], self.end_of_work = message, moment
            self._keys[tool_key(entry["id"], message)] = moment
