"""Finds the text in a file that an edit's `oldText` means. It does no I/O.

Line ends are always read as LF. If that finds nothing, look-alike characters and spaces at the
ends of lines are forgiven too; indentation never is. Both views keep the file's lines, so a match
is traced back by line and column, and what lies outside it is never rewritten.
"""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

_LINE_END = re.compile(r"(\r\n|\r|\n)")
_LOOK_ALIKES = {
    **dict.fromkeys(range(0x2018, 0x201C), "'"),
    **dict.fromkeys(range(0x201C, 0x2020), '"'),
    **dict.fromkeys([*range(0x2010, 0x2016), 0x2212], "-"),
    **dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd"),  # Stray bytes, as read shows them.
}
_LISTED_MATCHES = 10


class Edit(NamedTuple):
    old: str
    new: str


class TextReplacement(NamedTuple):
    """`text` takes the place of the original's characters from `start` up to `end`."""

    start: int
    end: int
    text: str
    loose: bool = False


@dataclass(frozen=True)
class Mismatch:
    index: int
    """This is the edit's position in `edits`."""
    problem: str
    missing: bool = False


class MismatchError(Exception):
    def __init__(self, mismatches: Sequence[Mismatch]) -> None:
        super().__init__(mismatches)
        self.mismatches = mismatches


def match_edits(text: str, edits: Sequence[Edit]) -> list[TextReplacement]:
    """Returns a replacement for each edit, in the text's order, or raises `MismatchError`."""
    document = _Document(text)
    outcomes = [document.match(edit, index) for index, edit in enumerate(edits)]
    mismatches = [outcome for outcome in outcomes if isinstance(outcome, Mismatch)]
    found = sorted(
        (each, index) for index, each in enumerate(outcomes) if isinstance(each, TextReplacement)
    )
    for (first, other), (second, index) in pairwise(found):
        if second.start < first.end:
            place = f"edits[{other}] at line {document.line_at(second.start) + 1}"
            mismatches.append(Mismatch(index, f"overlaps {place}. Merge the two."))
    if mismatches:
        raise MismatchError(mismatches)
    return [replacement for replacement, _ in found]


def replace(
    text: str, replacements: Sequence[TextReplacement], start: int = 0, end: int | None = None
) -> str:
    """Returns `text[start:end]` with the replacements made."""
    pieces = []
    for replacement in replacements:
        pieces += [text[start : replacement.start], replacement.text]
        start = replacement.end
    return "".join([*pieces, text[start:end]])


def split_lines(text: str) -> list[str]:
    return _LINE_END.split(text)[::2]


def shared_length(old: Sequence[object], new: Sequence[object]) -> int:
    """Returns how many lines at the start are the same."""
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def fold(text: str) -> str:
    """Makes look-alike characters equal. Unlike NFKC, NFKD gives each a length of its own."""
    return text if text.isascii() else unicodedata.normalize("NFKD", text).translate(_LOOK_ALIKES)


class _View:
    """Joins lines by LF, so that they can be searched as one text."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.text = "\n".join(lines)
        self._starts = list(accumulate((len(line) + 1 for line in lines), initial=0))

    def occurrences(self, needle: str) -> Iterator[int]:
        position = self.text.find(needle)
        while position >= 0:
            yield position
            position = self.text.find(needle, position + 1)

    def line_and_column(self, position: int) -> tuple[int, int]:
        line = bisect_right(self._starts, position) - 1
        return line, position - self._starts[line]


class _Document:
    def __init__(self, text: str) -> None:
        self._text = text
        parts = _LINE_END.split(text)
        self._lines, self._line_ends = parts[::2], parts[1::2]
        self._starts = list(accumulate(map(len, parts), initial=0))[::2]
        self._exact = _View(self._lines)
        self._folded_columns: dict[int, list[int]] = {}

    @cached_property
    def _loose(self) -> _View:
        return _View([fold(line).rstrip() for line in self._lines])

    def line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset) - 1

    def match(self, edit: Edit, index: int) -> TextReplacement | Mismatch:
        if not edit.old:
            return Mismatch(index, "is empty. To insert, quote a nearby line in both texts.")
        wanted = split_lines(edit.old)
        exact = list(islice(self._exact_spans(wanted), _LISTED_MATCHES + 1))
        spans = exact or list(islice(self._loose_spans(wanted), _LISTED_MATCHES + 1))
        if not spans:
            return Mismatch(index, "was not found.", missing=True)
        if len(spans) > 1:
            return Mismatch(index, self._describe_matches(spans))
        start, end = spans[0]
        text = self._new_text(start, end, wanted, split_lines(edit.new))
        return TextReplacement(start, end, text, loose=not exact)

    def _new_text(self, start: int, end: int, old: Sequence[str], new: Sequence[str]) -> str:
        """Returns the new text. Unchanged lines at either end stay as the file has them."""
        head = shared_length(old[:-1], new[:-1])
        tail = shared_length(old[:head:-1], new[:head:-1])
        parts = _LINE_END.split(self._text[start:end])  # Lines and their ends, by turns.
        changed = self._line_end_near(self.line_at(start) + head).join(new[head : len(new) - tail])
        return "".join([*parts[: 2 * head], changed, *parts[len(parts) - 2 * tail :]])

    def _exact_spans(self, wanted: Sequence[str]) -> Iterator[tuple[int, int]]:
        def offset(position: int) -> int:
            line, column = self._exact.line_and_column(position)
            return self._starts[line] + column

        needle = "\n".join(wanted)
        for position in self._exact.occurrences(needle):
            yield offset(position), offset(position + len(needle))

    def _loose_spans(self, wanted: Sequence[str]) -> Iterator[tuple[int, int]]:
        needle = "\n".join(fold(line).rstrip() for line in wanted)
        if not needle.strip():
            return
        # Spaces that end the needle may lie in mid-line, where they count: "a " is not in "ab".
        spaces = fold(wanted[-1]).removeprefix(needle.rpartition("\n")[2])
        for position in self._loose.occurrences(needle):
            after = position + len(needle)
            start = self._trace(position) if wanted[0] else self._end_of_line(position)
            if self._loose.text.startswith(spaces, after):
                end = self._trace(after + len(spaces))
            elif self._loose.text[after : after + 1] in ("", "\n"):
                end = self._end_of_line(after)
            else:
                continue
            if start is not None and end is not None:
                yield start, end

    def _trace(self, position: int) -> int | None:
        """Returns the file offset of a position in the loose view, or `None` inside a character."""
        line, column = self._loose.line_and_column(position)
        if self._lines[line].isascii():
            return self._starts[line] + column
        if line not in self._folded_columns:
            widths = map(len, map(fold, self._lines[line]))
            self._folded_columns[line] = list(accumulate(widths, initial=0))
        columns = self._folded_columns[line]
        index = bisect_left(columns, column)
        return self._starts[line] + index if columns[index] == column else None

    def _end_of_line(self, position: int) -> int:
        line, _ = self._loose.line_and_column(position)
        return self._starts[line] + len(self._lines[line])

    def _line_end_near(self, line: int) -> str:
        return self._line_ends[min(line, len(self._line_ends) - 1)] if self._line_ends else "\n"

    def _describe_matches(self, spans: Sequence[tuple[int, int]]) -> str:
        lines = dict.fromkeys(self.line_at(start) + 1 for start, _ in spans[:_LISTED_MATCHES])
        many = len(spans) > _LISTED_MATCHES
        count = f"more than {_LISTED_MATCHES} times, first" if many else f"{len(spans)} times,"
        place = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
        return f"occurs {count} at {place}. Add nearby text to make it unique."
