"""Limits what one tool call shows the model."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record
from pi_rpc.types.tools import ToolResult

MAX_LINES = 2000
MAX_BYTES = 50 * 1024
MAX_SIZE = f"{MAX_BYTES >> 10} KB"
_HEAD_LINES = 200
_HEAD_BYTES = 10 * 1024
_LONG_LINE_BYTES = 2048  # A cut goes through a longer line, and round a shorter one.


class Truncation(Record):
    """Describes a truncated text, in the shape that pi's front ends draw."""

    content: str
    truncated: bool
    truncated_by: Literal["lines", "bytes"] | None
    total_lines: int
    total_bytes: int
    output_lines: int
    output_bytes: int
    last_line_partial: bool = False
    first_line_exceeds_limit: bool = False
    max_lines: int
    max_bytes: int = MAX_BYTES

    @property
    def details(self) -> JsonObject:
        return {"truncation": self.to_json()} if self.truncated else {}


def keep_head(text: str, max_lines: int = MAX_LINES) -> Truncation:
    """Keeps as many whole lines from the start as fit."""
    kept = _fitting(text.removesuffix("\n").split("\n", max_lines), max_lines)
    cut = _measure(text, kept, max_lines)
    return cut.model_copy(update={"first_line_exceeds_limit": not kept})


class Excerpt(NamedTuple):
    """Holds the two ends of a text of any length."""

    head: bytes = b""
    tail: bytes = b""
    size: int = 0
    line_ends: int = 0

    def plus(self, text: str) -> "Excerpt":
        data = text.encode()
        head = self.head + data[: _HEAD_BYTES - len(self.head)]
        tail = (self.tail + data)[-MAX_BYTES - 2 :]  # With the line end on either side.
        return Excerpt(head, tail, self.size + len(data), self.line_ends + data.count(b"\n"))

    @property
    def lines(self) -> int:
        return self.line_ends + (self.tail[-1:] not in (b"", b"\n"))

    @property
    def is_too_long(self) -> bool:
        return self.lines > MAX_LINES or self.size - self.tail.endswith(b"\n") > MAX_BYTES

    def end(self, max_lines: int = MAX_LINES, max_bytes: int = MAX_BYTES) -> Truncation:
        """Returns the whole text if it fits in a result, or else this much of its end."""
        kept, by_lines, is_partial = self.tail, False, False
        if self.is_too_long:
            window = self.tail.removesuffix(b"\n")[-max_bytes - 1 :]
            before, *lines = window.rsplit(b"\n", max_lines)
            by_lines = len(lines) == max_lines
            is_partial = not by_lines and len(before) > _LONG_LINE_BYTES
            kept = window[1:] if is_partial else b"\n".join(lines)
        content = kept.decode(errors="ignore")
        shown = content.count("\n") + 1 if self.is_too_long else self.lines
        return Truncation(
            content=content,
            truncated=self.is_too_long,
            truncated_by=("lines" if by_lines else "bytes") if self.is_too_long else None,
            total_lines=self.lines,
            total_bytes=self.size,
            output_lines=shown,
            output_bytes=count_bytes(content),
            last_line_partial=is_partial and shown == 1,
            max_lines=MAX_LINES,
        )

    def both_ends(self) -> tuple[str, Truncation]:
        """Returns the text with its middle cut if need be, and a description of its end."""
        end = self.end(MAX_LINES - _HEAD_LINES, MAX_BYTES - _HEAD_BYTES)
        if not end.truncated:
            return end.content, end
        *lines, after = self.head.split(b"\n", _HEAD_LINES)
        is_partial = len(lines) < _HEAD_LINES and len(after) > _LONG_LINE_BYTES
        start = (self.head if is_partial else b"\n".join(lines)).decode(errors="ignore")
        first, last = len(lines) + 1, self.lines - end.output_lines
        gap = self.size - self.tail.endswith(b"\n") - count_bytes(start) - end.output_bytes
        in_line = is_partial or last < first
        left_out = f"{gap:,} bytes" if in_line else f"lines {first} to {last}"
        return f"{start}\n[… {left_out} left out …]\n{end.content}", end


def with_notes(text: str, notes: Sequence[str]) -> str:
    """Appends notes in brackets after a blank line, so that none is taken for output."""
    if not notes:
        return text
    bracketed = "\n".join(f"[{note}]" for note in notes)
    return text.removesuffix("\n") + f"\n\n{bracketed}" if text else bracketed


def list_result(lines: Sequence[str], notes: Sequence[str], details: JsonObject) -> ToolResult:
    """Returns the lines as a result that fits the byte limit. The caller limits their number."""
    cut = keep_head("\n".join(lines), max_lines=MAX_BYTES)
    if cut.truncated:
        notes = [f"Cut at {MAX_SIZE}. Narrow the request to see the rest."]
    return ToolResult.text(with_notes(cut.content, notes), details | cut.details or None)


def count_lines(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def count_bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def _fitting(lines: Sequence[str], max_lines: int) -> Sequence[str]:
    size = -1  # The first line has no line end before it.
    for count, line in enumerate(lines):
        size += 1 + count_bytes(line)
        if size > MAX_BYTES or count == max_lines:
            return lines[:count]
    return lines


def _measure(text: str, kept: Sequence[str], max_lines: int) -> Truncation:
    content = "\n".join(kept)
    truncated = content != text.removesuffix("\n")
    if not truncated:
        content = text
    return Truncation(
        content=content,
        truncated=truncated,
        truncated_by=("lines" if len(kept) == max_lines else "bytes") if truncated else None,
        total_lines=count_lines(text),
        total_bytes=count_bytes(text),
        output_lines=len(kept) if text else 0,
        output_bytes=count_bytes(content),
        max_lines=max_lines,
    )
