"""Tracks what the model has seen of each file, so that `write` never replaces unseen text.

Each read and write leaves a note with a digest of the file, tied to the reply that made the call.
So the notes follow the branch. Where there is no note, as after a restart or a fork, the history
tells when the model last saw the file, and the file must not have changed since. A file that the
model never saw whole must not have changed since the branch's first prompt.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from pi_rpc.types.messages import (
    Message,
    ToolCallBlock,
    ToolResultMessage,
    UserMessage,
    tool_calls_of,
)
from pi_rpc.types.model_input import fenced
from pi_rpc.workspace.checkpoints.objects import blob_id
from pi_rpc.workspace.positions import path_of
from pi_rpc.workspace.threads import run_in_daemon_thread

_BYTES_FOR_A_THREAD = 256 * 1024

Conversation: TypeAlias = Callable[[], Iterable[tuple[str, Message]]]
"""Gives the messages of the branch with their entry ids, from the newest to the oldest."""

Knowledge: TypeAlias = Literal["seen", "untouched", "changed"]
"""`untouched` speaks only of the disk: it has not changed since the model could have looked."""


class Contents(NamedTuple):
    """Stands for what a file holds."""

    blob: str | None
    text: bytes | None = None
    """A digest that overlooks what editors do to line ends and byte order marks."""

    @classmethod
    async def of(cls, data: bytes) -> "Contents":
        def digest() -> Contents:
            plain = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").removesuffix(b"\n")
            return cls(blob_id(data), hashlib.sha256(plain).digest())

        return digest() if len(data) < _BYTES_FOR_A_THREAD else await run_in_daemon_thread(digest)

    def matches(self, other: "Contents") -> bool:
        return any(mine and mine == theirs for mine, theirs in zip(self, other, strict=True))


class _Note(NamedTuple):
    reply_id: str | None
    contents: Contents
    by_reading: bool = False
    lines: range = range(1)
    """The lines that were shown, counted from 0."""
    line_count: int = 1


class SeenFiles:
    def __init__(self, resolve: Callable[[str], Path], conversation: Conversation) -> None:
        self._resolve = resolve
        self._conversation = conversation
        self._notes: dict[str, list[_Note]] = {}

    def read(self, path: Path, contents: Contents, lines: range, line_count: int) -> None:
        self._add(path, _Note(self._reply_id(), contents, True, lines, line_count))

    def wrote(self, path: Path, contents: Contents) -> None:
        self._add(path, _Note(self._reply_id(), contents))

    def changed_by_command(
        self, path: Path, before: str | None, after: str, changed_ns: int | None
    ) -> None:
        """Takes a file's blobs, and the time of its last change before the command if known."""
        if before is not None:
            if changed_ns is None and os.path.realpath(path) not in self._notes:
                return
            if self.knowledge(path, Contents(before), changed_ns=changed_ns) == "changed":
                return
        self.wrote(path, Contents(after))

    def knowledge(
        self,
        path: Path,
        contents: Contents,
        data: bytes | None = None,
        *,
        changed_ns: int | None = None,
    ) -> Knowledge:
        """Says how much the model knew of these contents when it wrote its latest reply."""
        real, shown, since_ms = os.path.realpath(path), set[int](), None
        for sighting in self._sightings(real):
            if isinstance(sighting, _Note):
                if not sighting.contents.matches(contents):
                    return "changed"
                shown.update(sighting.lines)
                if not sighting.by_reading or len(shown) >= sighting.line_count:
                    return "seen"
            elif sighting["role"] == "toolResult":
                return _changed_since(real, sighting.get("timestamp"), changed_ns)
            elif data is not None and _has_attached(sighting, real, data):
                return "seen"
            else:
                since_ms = sighting.get("timestamp")
        return _changed_since(real, since_ms, changed_ns)

    def _sightings(self, real: str) -> Iterator[_Note | ToolResultMessage | UserMessage]:
        """Yields, newest first, a file's notes, its whole reads and writes, and every prompt."""
        latest_reply, notes = self._reply_id(), self._notes.get(real, [])[::-1]
        yield from (note for note in notes if note.reply_id is None)
        results: dict[str, ToolResultMessage] = {}
        for entry_id, message in self._conversation():
            if message["role"] == "user":
                yield message
            elif message["role"] == "toolResult":
                results[message["toolCallId"]] = message
            elif message["role"] == "assistant":
                # The model wrote the calls of a reply before it had the result of any of them.
                is_latest = entry_id == latest_reply
                own = (note for note in notes if note.reply_id == entry_id)
                yield from (note for note in own if not (is_latest and note.by_reading))
                for call in () if is_latest else tool_calls_of(message)[::-1]:
                    if (result := results.get(call["id"])) and self._shows(call, result, real):
                        yield result
                results.clear()  # Models reuse ids.

    def _shows(self, call: ToolCallBlock, result: ToolResultMessage, real: str) -> bool:
        """Returns whether a call in the history read or wrote the whole of this file."""
        given, was_cut = call["arguments"], call["name"] == "read" and result.get("details")
        if call["name"] not in ("read", "write") or result["isError"] or was_cut:
            return False
        name, is_part = (
            given.get("path"),
            given.get("limit") or given.get("offset") not in (None, 0, 1),
        )
        if is_part or not isinstance(name, str) or real.rpartition("/")[2] not in name:
            return False
        with suppress(ValueError):
            return os.path.realpath(self._resolve(name)) == real
        return False

    def _add(self, path: Path, note: _Note) -> None:
        self._notes.setdefault(os.path.realpath(path), []).append(note)

    def _reply_id(self) -> str | None:
        replies = (id for id, message in self._conversation() if message["role"] == "assistant")
        return next(replies, None)


def _has_attached(message: UserMessage, real: str, data: bytes) -> bool:
    """Returns whether the user attached this file, whole and with these contents."""
    for block in () if isinstance(message["content"], str) else message["content"]:
        if block["type"] == "text" and isinstance(about := block.get("attachment"), dict):
            path = path_of(str(about.get("uri")))
            if path and os.path.realpath(path) == real:
                return block["text"].endswith(fenced(data.decode(errors="replace")))
    return False


def _changed_since(real: str, time_ms: int | None, changed_ns: int | None) -> Knowledge:
    with suppress(OSError):
        changed_ns = changed_ns or Path(real).stat().st_ctime_ns
        if time_ms is not None and changed_ns // 10**6 > time_ms:
            return "changed"
    return "untouched"
