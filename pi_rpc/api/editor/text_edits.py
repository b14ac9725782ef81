"""Finds the smallest LSP text edits that turn one text into another."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from pi_rpc.api.editor.lsp_types import TextEdit
from pi_rpc.types.attachments import TextPosition, TextRange
from pi_rpc.workspace.positions import PositionEncoding, count_units, split_lines, with_lf

_LINE_END = re.compile(r"\r\n?|\n")
# Matching takes about a step for each line and change. Past this, one range covers all changes.
_MAX_STEPS = 5_000_000


def text_edits(old: str, new: str, encoding: PositionEncoding) -> list[TextEdit]:
    """Returns edits that are in order, never touch, and never start or end inside a CRLF."""
    # Neovim adds a blank line to text that is inserted after the last line end.
    if (end := _last_line_end(old)) == _last_line_end(new):
        old, new = old.removesuffix(end), new.removesuffix(end)
    edits = []
    for line, before, after in _hunks(split_lines(old), split_lines(new)):
        head, tail = _shared_ends(before, after)
        changed = TextRange(
            start=_position_after(before[:head], line, encoding),
            end=_position_after(before[: len(before) - tail], line, encoding),
        )
        edits.append(TextEdit(range=changed, new_text=after[head : len(after) - tail]))
    return edits


def with_line_ends_of(example: str, text: str) -> str:
    """Returns the text with each line end made the same as the example's first."""
    first = _LINE_END.search(example)
    return _LINE_END.sub(first[0], text) if first else text


def plain_text(text: str) -> str:
    """Returns the text with LF line ends and no byte order mark, since editors change both."""
    return with_lf(text.removeprefix("\ufeff"))


def _last_line_end(text: str) -> str:
    return next((end for end in ("\r\n", "\r", "\n") if text.endswith(end)), "")


def _hunks(old: list[str], new: list[str]) -> Iterator[tuple[int, str, str]]:
    """Yields the first line's number, the old text and the new text of each changed run."""
    head = _count_shared(old, new)
    tail = _count_shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(set(old) ^ set(new)) * len(old) > _MAX_STEPS:
        yield head, "".join(old), "".join(new)
        return
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield head + start, "".join(old[start:end]), "".join(new[new_start:new_end])


def _shared_ends(old: str, new: str) -> tuple[int, int]:
    head = _count_shared(old, new)
    if head and "\r\n" in (old[head - 1 : head + 1], new[head - 1 : head + 1]):
        head -= 1
    old, new = old[head:][::-1], new[head:][::-1]
    tail = _count_shared(old, new)
    if tail and "\n\r" in (old[tail - 1 : tail + 1], new[tail - 1 : tail + 1]):
        tail -= 1
    return head, tail


def _count_shared(one: Sequence[str], other: Sequence[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _position_after(text: str, first_line: int, encoding: PositionEncoding) -> TextPosition:
    lines = split_lines(text)
    return TextPosition(
        line=first_line + len(lines) - 1, character=count_units(lines[-1], encoding)
    )
