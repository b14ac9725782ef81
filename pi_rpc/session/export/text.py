"""Makes a session's text fit to show in either format."""

import re

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.positions import with_lf

# Controls that a terminal would obey, and the two that reverse the text after them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e]")
_MAX_NESTING = 40


def printable(text: str) -> str:
    """Returns valid Unicode with LF line ends, and each control character spelled out."""
    lines = with_lf(without_surrogates(text))
    return _CONTROL.sub(_spell_out, lines)


def markdown_parser(*, html: bool, kind: type[MarkdownIt] = MarkdownIt) -> MarkdownIt:
    """Returns a parser of CommonMark with tables and strikethrough."""
    return kind("js-default", {"html": html, "maxNesting": _MAX_NESTING})


def is_too_deep(tokens: list[Token]) -> bool:
    """Returns whether the parser met its nesting limit, past which it drops text."""
    return any(token.level >= _MAX_NESTING - 1 for token in tokens)


def demoted(heading_tag: str) -> int:
    """Returns the level for a heading in a reply, which is below the export's own."""
    return min(6, int(heading_tag.removeprefix("h")) + 2)


def _spell_out(control: re.Match[str]) -> str:
    return control[0].encode("unicode_escape").decode()
