"""Reads and writes `@path`, with which a message attaches a file, an image or some lines."""

import re
from collections.abc import Iterator
from pathlib import Path

from pi_rpc.cli.chat.links import file_named
from pi_rpc.types.attachments import Attachment, TextPosition, TextRange
from pi_rpc.workspace.positions import path_of

_MENTION = re.compile(
    r"""(?<![^\s(])@(?:"(?P<quoted>[^"\n]+)"|(?P<bare>\S{1,1024}?))"""
    r"(?::(?P<first>[1-9]\d{0,8})(?:-(?P<last>[1-9]\d{0,8}))?)?(?=(?:'s)?[.,;:!?)]*(?:\s|$))"
)


def attachments_in(text: str, cwd: Path) -> list[Attachment]:
    """Returns what the text attaches. An `@word` that names no file is only text."""
    return list({mention_of(each, cwd): each for each in _mentioned(text, cwd)}.values())


def mention(path: str) -> str:
    return f"@{path}" if re.fullmatch(r"[\w~./@+-]*\w", path) else f'@"{path}"'


def mention_of(attachment: Attachment, cwd: Path) -> str:
    """Returns the words that would attach the same again."""
    path = path_of(attachment.uri) or Path(attachment.uri)
    words = mention(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path))
    if not (span := attachment.range):
        return words
    first, last = span.start.line + 1, span.end.line + bool(span.end.character)
    return f"{words}:{first}-{last}" if last > first else f"{words}:{first}"


def _mentioned(text: str, cwd: Path) -> Iterator[Attachment]:
    for found in _MENTION.finditer(text):
        if path := file_named(found["quoted"] or found["bare"], cwd):
            span = _lines(found["first"], found["last"]) if found["first"] else None
            yield Attachment(uri=path.as_uri(), range=span)


def _lines(first: str, last: str | None) -> TextRange:
    start, end = sorted([int(first), int(last or first)])
    return TextRange(
        start=TextPosition(line=start - 1, character=0), end=TextPosition(line=end, character=0)
    )
