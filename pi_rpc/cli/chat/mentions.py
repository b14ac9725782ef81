"""Reads and writes `@path`, with which a message attaches a file, an image or some lines."""

import re
from collections.abc import Iterator
from pathlib import Path

from pi_rpc.cli.chat.links import file_named
from pi_rpc.types.attachments import Attachment, TextPosition, TextRange
from pi_rpc.types.state import QueueItem
from pi_rpc.workspace.charsets import decode_text
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.positions import path_of, with_lf
from pi_rpc.workspace.redaction import REDACTED

_READ_BYTES = 16 * 1024 * 1024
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
    return words + _suffix(_numbers(attachment))


def as_typed(item: QueueItem, cwd: Path) -> tuple[str, list[str]]:
    """Returns a line that would send the input again, and the mentions whose lines are lost.

    Line numbers follow the text that they attached. If that is lost, the whole file is attached.
    """
    sent, lost = item.attachments or [], []

    def renumbered(found: re.Match[str]) -> str:
        typed = next(_mentioned(found[0], cwd), None)
        if not typed or not (own := _sent_for(typed, sent)):
            return found[0]
        if (now := _numbers_now(own)) == _numbers(own):
            return found[0]
        if not now:
            lost.append(found[0])
        return found[0][: found.start("first") - found.start() - 1] + _suffix(now)

    named = [_sent_for(each, sent) for each in _mentioned(item.text, cwd)]
    written = {found[0] for found in _MENTION.finditer(item.text)}  # A file may be gone by now.
    others = (mention_of(each, cwd) for each in sent if each not in named)
    line = " ".join([item.text, *(each for each in others if each not in written)])
    return _MENTION.sub(renumbered, line), lost


def _sent_for(typed: Attachment, sent: list[Attachment]) -> Attachment | None:
    """Returns what a mention attached, which ends sooner if the file did."""
    wanted = _numbers(typed)
    alike = (each for each in sent if each.uri == typed.uri and _numbers(each)[:1] == wanted[:1])
    return max((each for each in alike if _numbers(each) <= wanted), key=_numbers, default=None)


def _numbers(attachment: Attachment) -> tuple[int, ...]:
    """Returns the first and the last line, from 1, or nothing for a whole file."""
    if not (span := attachment.range):
        return ()
    first = span.start.line + 1
    return first, max(first, span.end.line + bool(span.end.character))


def _numbers_now(attachment: Attachment) -> tuple[int, ...]:
    """Returns where the passage is by now, or nothing if it is gone or in several other places."""
    numbers, path = _numbers(attachment), path_of(attachment.uri)
    if not (numbers and path and attachment.passage):
        return numbers
    try:
        text = with_lf(decode_text(read_file(path, _READ_BYTES)))
    except OSError:
        return numbers
    first, last = numbers
    passage = r"\S+".join(map(re.escape, attachment.passage.removesuffix("\n").split(REDACTED)))
    # An editor's selection need not be whole lines.
    for pattern in (re.compile(f"^{passage}$", re.MULTILINE), re.compile(passage)):
        if pattern.search("\n".join(text.split("\n", last)[first - 1 : last])):
            return numbers
        if found := pattern.search(text):
            if pattern.search(text, found.start() + 1):
                break
            line = text.count("\n", 0, found.start()) + 1
            return line, line + last - first
    return ()


def _suffix(numbers: tuple[int, ...]) -> str:
    return ":" + "-".join(map(str, dict.fromkeys(numbers))) if numbers else ""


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
