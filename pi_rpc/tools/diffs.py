"""Makes the diffs and previews of file changes. Only the lines that change are compared."""

import difflib
import io
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from pi_rpc.tools.edit_matching import TextReplacement, replace, shared_length
from pi_rpc.tools.tool import Preview
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.types.questions import FileChange
from pi_rpc.workspace.workspace import Workspace

MAX_SIDE_CHARS = 1024 * 1024
_CONTEXT = 4
_MAX_COMPARISONS = 1_000_000  # difflib is quadratic. Past this, a block is shown as replaced.


class TextDiff(NamedTuple):
    numbered: str
    """This form is for people: each line has a sign, its number and its text."""
    patch: str
    """This is a unified diff whose header has the name alone, as in pi."""
    hunks: str
    """This is `patch` without its header."""
    first_changed_line: int


class _Change(NamedTuple):
    """`added` takes the place of the old lines from `start` up to `end`."""

    start: int
    end: int
    added: Sequence[str]


class _DiffRow(NamedTuple):
    sign: str
    old_number: int
    new_number: int
    text: str


def diff_of(name: str, text: str, replacements: Sequence[TextReplacement]) -> TextDiff:
    """Returns the diff of replacements, which must be in order and must change the text."""
    lines = _lines(text)
    changes = [
        part for block in _blocks(text, lines, replacements) for part in _refine(lines, block)
    ]
    hunks = list(_hunks(lines, changes))
    body = "".join(map(_unified, hunks))
    patch = f"--- {name}\n+++ {name}\n{body}"
    return TextDiff(_numbered(hunks, len(lines)), patch, body, changes[0].start + 1)


def make_preview(
    workspace: Workspace,
    path: Path,
    patch: str,
    before: bytes | None,
    texts: tuple[str | None, str] | None,
) -> Preview:
    """Returns a preview with keys hidden. `texts` are the old and new text, if they are known."""

    def shown(text: str) -> str:
        return without_surrogates(workspace.redact(text))

    change = FileChange(path=str(path))
    if texts and all(len(text or "") <= MAX_SIDE_CHARS for text in texts):
        # An editor's text has no byte order mark.
        old, new = (text and shown(text.removeprefix("\ufeff")) for text in texts)
        change = FileChange(path=str(path), before=old, after=new)
    return Preview(shown(patch), change, path.resolve(), before)


def _lines(text: str) -> list[str]:
    """Returns the lines with their ends. To patch and git, only LF ends a line."""
    return io.StringIO(text, newline="\n").readlines()


def _blocks(
    text: str, lines: Sequence[str], replacements: Sequence[TextReplacement]
) -> Iterator[_Change]:
    """Yields the replacements, widened to whole lines and joined where they share one."""
    starts = list(accumulate(map(len, lines), initial=0))
    groups: list[tuple[int, int, list[TextReplacement]]] = []
    for replacement in replacements:
        start = bisect_right(starts, replacement.start) - 1
        end = min(bisect_right(starts, replacement.end), len(lines))
        members: list[TextReplacement] = []
        if groups and start < groups[-1][1]:
            start, _, members = groups.pop()
        members.append(replacement)
        groups.append((start, end, members))
    for start, end, members in groups:
        yield _Change(start, end, _lines(replace(text, members, starts[start], starts[end])))


def _refine(lines: Sequence[str], block: _Change) -> Iterator[_Change]:
    """Yields the parts of a block that really differ."""
    old, new = lines[block.start : block.end], block.added
    head = shared_length(old, new)
    tail = shared_length(old[head:][::-1], new[head:][::-1])
    start, old, new = block.start + head, old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) * len(new) > _MAX_COMPARISONS:
        yield _Change(start, start + len(old), new)
        return
    for tag, i, j, k, m in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield _Change(start + i, start + j, new[k:m])


def _hunks(lines: Sequence[str], changes: Sequence[_Change]) -> Iterator[list[_DiffRow]]:
    def context(start: int, end: int) -> list[_DiffRow]:
        indexes = range(max(start, 0), min(end, len(lines)))
        return [_DiffRow(" ", index + 1, index + 1 + growth, lines[index]) for index in indexes]

    rows: list[_DiffRow] = []
    position = growth = 0
    for start, end, added in changes:
        if rows and start - position > 2 * _CONTEXT:
            yield rows + context(position, position + _CONTEXT)
            rows = []
        rows += context(position if rows else start - _CONTEXT, start)
        first_new = start + 1 + growth
        rows += [_DiffRow("-", index + 1, first_new, lines[index]) for index in range(start, end)]
        rows += [
            _DiffRow("+", end + 1, number, line) for number, line in enumerate(added, first_new)
        ]
        position, growth = end, growth + len(added) - (end - start)
    yield rows + context(position, position + _CONTEXT)


def _unified(rows: Sequence[_DiffRow]) -> str:
    def span(first: int, other_sign: str) -> str:
        count = sum(row.sign != other_sign for row in rows)
        return f"{first if count else first - 1},{count}"

    body = (
        row.sign
        + row.text
        + ("" if row.text.endswith("\n") else "\n\\ No newline at end of file\n")
        for row in rows
    )
    header = f"@@ -{span(rows[0].old_number, '+')} +{span(rows[0].new_number, '-')} @@\n"
    return header + "".join(body)


def _numbered(hunks: Sequence[Sequence[_DiffRow]], old_length: int) -> str:
    last = hunks[-1][-1]
    width = len(str(old_length + max(last.new_number - last.old_number, 0) + 1))
    gap = " " * (width + 2) + "..."
    shown = []
    for rows in hunks:
        if rows[0].old_number > 1:
            shown.append(gap)
        for sign, old_number, new_number, text in rows:
            number = new_number if sign == "+" else old_number
            shown.append(f"{sign}{number:>{width}} " + text.removeprefix("\ufeff").rstrip("\r\n"))
    if last.old_number < old_length:
        shown.append(gap)
    return "\n".join(shown)
