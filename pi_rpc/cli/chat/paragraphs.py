"""Cutting streamed Markdown into parts that can be drawn for good."""

import re

_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")
_LONGEST_PREVIEW = 2000


class Paragraphs:
    """A part ends at a blank line outside a code block, once a line at the margin follows it."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._partial: list[str] = []
        self._fence = ""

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
        after_blank = bool(self._lines) and not self._lines[-1].strip()
        if after_blank and not self._fence and line[:1].strip():
            parts, self._lines = ["\n".join(self._lines)], []
        self._lines.append(line)
        if fence := _FENCE.fullmatch(line):
            if not self._fence:
                self._fence = fence[1]
            elif fence[1].startswith(self._fence) and not fence[2].strip():
                self._fence = ""
        return parts
