"""A model's Markdown as lines for a terminal."""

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


def render(text: str, console: Console, *, colour_code: bool = True) -> Iterator[Segment]:
    """With one blank line between blocks, and none around them."""
    for number, block in enumerate(_blocks(_PARSER.parse(plain(text)))):
        if number:
            yield Segment.line()
        if block[0].type != "fence":
            yield from _prose(block, console)
        elif colour_code:
            yield from _code(block[0], console)
        else:
            yield Segment(block[0].content.removesuffix("\n") + "\n")


def _blocks(tokens: list[Token]) -> Iterator[list[Token]]:
    start = 0
    for end, token in enumerate(tokens, 1):
        if token.level == 0 and token.nesting != 1:
            yield tokens[start:end]
            start = end


def _code(fence: Token, console: Console) -> Iterator[Segment]:
    """Neither padded nor wrapped, so that it can be copied."""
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
    for child in token.children or ():
        _make_literal(child)
