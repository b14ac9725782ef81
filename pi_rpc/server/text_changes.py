"""Applies an editor's changes to a text with pygls. This module is slow to import.

pygls goes through a whole document for each change, so it is given only the lines that change.
"""

from collections.abc import Iterable, Sequence

from lsprotocol import types as lsp
from pygls.workspace import PositionCodec, ServerTextPosition, TextDocument

from pi_rpc.api.editor.lsp_types import ContentChange
from pi_rpc.workspace.positions import PositionEncoding, index_in_line, split_lines

MAX_REWRITTEN_CHARS = 1_200_000_000
"""Each change rewrites its lines, so many changes to one huge line could go on for minutes."""


def apply_changes(text: str, changes: Iterable[ContentChange], encoding: PositionEncoding) -> str:
    """Applies each to the result of the one before, or raises `ValueError`."""
    lines: list[str] | None = None
    codec, rewritten = _Codec(encoding), 0
    for change in changes:
        if change.range is None:
            text, lines = change.text, None
            continue
        lines = lines or split_lines(text)
        start, end = ((at.line, at.character) for at in (change.range.start, change.range.end))
        rewritten += _replace(lines, lsp.Position(*start), lsp.Position(*end), change.text, codec)
        if rewritten > MAX_REWRITTEN_CHARS:
            raise ValueError("it makes too many changes to very long lines; send the whole text")
    return text if lines is None else "".join(lines)


def _replace(
    lines: list[str], start: lsp.Position, end: lsp.Position, text: str, codec: PositionCodec
) -> int:
    """Replaces a range in place, and returns how many characters that has rewritten."""
    # One line too far is how editors that end every line name the end of a text that does not.
    if start > end or start.line > len(lines):
        raise ValueError(f"the text has no range {start}-{end}")
    first, stop = min(start.line, len(lines) - 1), end.line + 1
    excerpt = _Excerpt(lines[first:stop], codec)
    within = lsp.Range(*(lsp.Position(at.line - first, at.character) for at in (start, end)))
    excerpt.apply_change(lsp.TextDocumentContentChangePartial(within, text))
    new = excerpt.source
    if first and new.startswith("\n") and lines[first - 1].endswith("\r"):  # Now they are a CRLF.
        first -= 1
        new_lines = split_lines(lines[first] + new)
    elif "\n" in text or "\r" in text:
        new_lines = split_lines(new)
    else:
        lines[first:stop] = [new]
        return len(new)
    lines[first:stop] = new_lines[:-1] if stop < len(lines) else new_lines
    return sum(map(len, new_lines))


class _Excerpt(TextDocument):
    """Takes one change. pygls's own lines also end at a form feed and at U+2028."""

    def __init__(self, lines: Sequence[str], codec: PositionCodec) -> None:
        super().__init__("", "", position_codec=codec)
        self._given_lines = lines

    @property
    def lines(self) -> Sequence[str]:
        return self._given_lines


class _Codec(PositionCodec):
    """Clamps long columns, which pygls can put inside a CRLF or one character short."""

    encoding: PositionEncoding

    def position_from_client_units(
        self, lines: Sequence[str], position: lsp.Position
    ) -> ServerTextPosition:
        if position.line >= len(lines):
            return ServerTextPosition(len(lines) - 1, len(lines[-1]))
        before = lines[position.line][: position.character]  # No character is less than a unit.
        return ServerTextPosition(
            position.line, index_in_line(before, position.character, self.encoding)
        )
