"""Cutting streamed Markdown into parts that can be drawn for good."""

import re

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")
_LONGEST_PREVIEW = 2000
_LONG_CODE_LINES = 30
_LONGEST_LINES = 200


class Paragraphs:
    """A part ends at a blank line outside a code block, once a line at the margin follows it.

    With `cut_long`, a long list or code block is given out in pieces too, so that it is seen as it
    grows and never takes long to draw. Each piece of code has the opening fence.
    """

    def __init__(self, *, cut_long: bool = False) -> None:
        self._cut_long = cut_long
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._fence = ""
        self._opening = ""

    def add(self, delta: str) -> list[str]:
        """The parts that are now complete."""
        *ended, rest = delta.split("\n")
        parts = []
        for end in ended:
            line, self._partial = "".join([*self._partial, end]), []
            parts += self._add_line(line)
        self._partial.append(rest)
        return parts

    def preview(self, lines: int) -> str:
        """The end of what has not been given out."""
        partial = "".join(self._partial[-_LONGEST_PREVIEW:])
        return "\n".join([*self._lines[-lines:], partial][-lines:])[-_LONGEST_PREVIEW:].strip("\n")

    def finish(self) -> str:
        rest = "\n".join([*self._lines, "".join(self._partial)])
        self._lines, self._partial, self._fence = [], [], ""
        return rest

    def _add_line(self, line: str) -> list[str]:
        parts = []
        if self._starts_a_part(line):
            parts, self._lines = ["\n".join(self._lines)], [self._opening] if self._fence else []
        self._lines.append(line)
        if fence := _FENCE.fullmatch(line):
            if not self._fence:
                self._fence, self._opening = fence[1], line
            elif fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""
        return parts

    def _starts_a_part(self, line: str) -> bool:
        at_margin = bool(line[:1].strip())
        at_break = at_margin and bool(self._lines) and not self._lines[-1].strip()
        length = len(self._lines) if self._cut_long else 0
        if not self._fence:
            return at_break or (at_margin and length >= _LONGEST_LINES)
        # Between definitions if possible, since each piece is coloured by itself.
        longest = _LONG_CODE_LINES if at_break else _LONGEST_LINES
        return length >= longest and not _FENCE.fullmatch(line)
