"""The caps on what one tool call shows the model."""

from collections.abc import Sequence
from typing import Literal

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record
from pi_rpc.types.tools import ToolResult

MAX_LINES = 2000
MAX_BYTES = 50 * 1024
MAX_SIZE = f"{MAX_BYTES >> 10} KB"


class Truncation(Record):
    """What is left of a text, in the shape that pi's front ends draw."""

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
    """As many whole lines from the start as fit."""
    kept = _fitting(text.removesuffix("\n").split("\n", max_lines), max_lines)
    cut = _measure(text, kept, max_lines)
    return cut.model_copy(update={"first_line_exceeds_limit": not kept})


def keep_tail(text: str) -> Truncation:
    """As many whole lines from the end as fit, or else the end of the last line."""
    lines = text.removesuffix("\n").rsplit("\n", MAX_LINES)
    if kept := _fitting(lines[::-1], MAX_LINES):
        return _measure(text, kept[::-1], MAX_LINES)
    end = lines[-1].encode(errors="replace")[-MAX_BYTES:].decode(errors="ignore")
    return _measure(text, [end], MAX_LINES).model_copy(update={"last_line_partial": True})


def with_notes(text: str, notes: Sequence[str]) -> str:
    """Our remarks follow a blank line, in brackets, so that none is taken for output."""
    if not notes:
        return text
    bracketed = "\n".join(f"[{note}]" for note in notes)
    return text.removesuffix("\n") + f"\n\n{bracketed}" if text else bracketed


def listing(lines: Sequence[str], notes: Sequence[str], details: JsonObject) -> ToolResult:
    """A result of lines whose number the caller has limited, held to the byte cap."""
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
