"""Cuts a model's streamed Markdown into paragraphs, and renders them for a terminal."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console
from rich.markdown import Markdown
from rich.segment import Segment
from rich.syntax import Syntax

from pi_rpc.cli.terminal import plain

_THEME = "ansi_dark"  # The terminal's own palette.
# rich leaves HTML out, which would turn `List<String>` into `List`.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})(.*)")
# A list that is cut before a `1.` would be numbered from 1 again.
_LIST_ITEM = re.compile(r"[-*+] |(?!1[.)])\d{1,9}[.)] ")
_LONGEST_PREVIEW = 2000
_LONG_LINES = 30
_LONGEST_LINES = 200


def render(text: str, console: Console, *, colour_code: bool = True) -> Iterator[Segment]:
    """Renders Markdown with one blank line between blocks, and none around them."""
    for number, block in enumerate(_blocks(_PARSER.parse(plain(text)))):
        if number:
            yield Segment.line()
        if block[0].type != "fence":
            yield from _prose(block, console)
        elif colour_code:
            yield from _code(block[0], console)
        else:
            yield Segment(block[0].content.removesuffix("\n") + "\n")


def last_code(text: str) -> str:
    """Returns the last fenced block of code, or nothing."""
    fences = [token.content for token in _PARSER.parse(text) if token.type == "fence"]
    return fences[-1] if fences else ""


def _blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    start = 0
    for end, token in enumerate(tokens, 1):
        if token.level == 0 and token.nesting != 1:
            yield tokens[start:end]
            start = end


def _code(fence: Token, console: Console) -> Iterator[Segment]:
    """Colours a code block without padding or wrapping it, so that it can be copied."""
    syntax = Syntax("", fence.info.strip().partition(" ")[0] or "text", theme=_THEME)
    code = syntax.highlight(fence.content.removesuffix("\n") + "\n")
    yield from code.render(console)


def _prose(block: list[Token], console: Console) -> Iterator[Segment]:
    for token in block:
        _make_literal(token)
    # A link's address is shown, so that its text cannot pass for another.
    markdown = Markdown("", hyperlinks=False, code_theme=_THEME)
    markdown.parsed = block
    lines = console.render_lines(markdown, pad=False)
    filled = [number for number, line in enumerate(lines) if any(s.text.strip() for s in line)]
    for line in lines[filled[0] : filled[-1] + 1] if filled else ():
        yield from line
        yield Segment.line()


def _make_literal(token: Token) -> None:
    token.content = plain(token.content)  # Parsing has turned `&#x202e;` into that character.
    if token.type == "softbreak":
        token.type = "hardbreak"  # Models end a line where they mean to.
    elif token.markup == "__":  # It is `__init__.py` far more often than bold.
        token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"
    for child in token.children or ():
        _make_literal(child)


class Paragraphs:
    """Cuts streamed Markdown into parts that can each be drawn alone.

    A part ends at a blank line outside a code block, once a line at the margin follows it.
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
        """Takes more text, and returns the parts that are now complete."""
        *ended, rest = delta.split("\n")
        parts = []
        for end in ended:
            line, self._partial = "".join([*self._partial, end]), []
            parts += self._add_line(line)
        self._partial.append(rest)
        return parts

    def preview(self, lines: int) -> str:
        """Returns the last lines of the part that is not complete yet."""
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
            longest = _LONG_LINES if _LIST_ITEM.match(line) else _LONGEST_LINES
            return at_break or (at_margin and length >= longest)
        # Between definitions if possible, since each piece is coloured by itself.
        longest = _LONG_LINES if at_break else _LONGEST_LINES
        return length >= longest and not _FENCE.fullmatch(line)
