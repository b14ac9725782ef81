"""Reads a prompt's attachments, and turns them into content for the model."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from pi_rpc.tools.truncation import MAX_BYTES, MAX_SIZE, count_lines, keep_head, with_notes
from pi_rpc.types.attachments import Attachment, EmbeddedText, TextPosition, TextRange, typed_text
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import InvalidParamsError, NotFoundError
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.types.messages import ImageBlock, TextBlock, UserBlock
from pi_rpc.types.model_input import fenced
from pi_rpc.types.state import QueueItem
from pi_rpc.workspace.charsets import decode_text, detect_charset
from pi_rpc.workspace.images import MAX_IMAGE_BYTES, ImageError, fit_image, image_format
from pi_rpc.workspace.positions import index_in_line, path_of, split_lines, with_lf
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

MAX_ATTACHMENTS = 100
_READ_BYTES = 16 * 1024 * 1024
_LINES = re.compile(r'Attached: ".*", lines (\d{1,9})-(\d{1,9})\n')
_FENCED = re.compile(r"(`{3,})\n(.*?)\n\1", re.DOTALL)


class _RangeError(ValueError):
    """The text has no such range."""


def with_open_texts(workspace: Workspace, attachments: Sequence[Attachment]) -> list[Attachment]:
    """Gives each attachment that needs an open document the text that this has now.

    The user may type, or close the document, while the input is being prepared.
    """
    kept = list(attachments)
    for index, each in enumerate(attachments[:MAX_ATTACHMENTS]):
        with suppress(OSError):  # `read_attachments` reports it.
            if (text := _given_text(workspace, each)) is not None:
                kept[index] = EmbeddedText.model_construct(
                    uri=each.uri, range=each.range, passage=each.passage, text=text
                )
    return kept


async def read_attachments(
    workspace: Workspace, attachments: Sequence[Attachment]
) -> list[UserBlock]:
    if len(attachments) > MAX_ATTACHMENTS:
        raise InvalidParamsError("attachments", f"may have at most {MAX_ATTACHMENTS} items")
    blocks = []
    for index, attachment in enumerate(attachments):
        field, uri = f"attachments.{index}", attachment.uri
        try:
            content = await _content(workspace, attachment)
            blocks += await run_in_daemon_thread(partial(_blocks, workspace, attachment, content))
        except (FileNotFoundError, NotADirectoryError):
            advice = f"{field}.uri must be the file: URI of a file, or name an open document."
            raise NotFoundError("file", uri, advice) from None
        except OSError as error:
            problem = f"cannot read {uri}: {error.strerror or error}"
            raise InvalidParamsError(f"{field}.uri", problem) from None
        except ImageError as error:
            raise InvalidParamsError(f"{field}.uri", str(error)) from None
        except _RangeError as error:
            raise InvalidParamsError(f"{field}.range", str(error)) from None
    return blocks


def as_input(content: str | Sequence[UserBlock]) -> QueueItem:
    """Returns the input that would send a stored prompt again. A range becomes whole lines."""
    images: list[ImageBlock] = []
    attachments: list[Attachment] = []
    heads_picture = False
    for block in () if isinstance(content, str) else content:
        if block["type"] == "image" and not heads_picture:
            images.append(block)
        heads_picture = False
        if block["type"] == "text" and (mark := block.get("attachment")):
            attachments.append(Attachment(uri=mark["uri"], range=_range_in(block["text"])))
            heads_picture = block["text"] == _heading(mark["title"])
    return QueueItem(
        id=new_id("item"),
        queue="prompt",
        text=typed_text(content),
        images=images or None,
        attachments=with_passages(attachments, content) or None,
    )


def with_passages(
    attachments: Sequence[Attachment], content: str | Sequence[UserBlock]
) -> list[Attachment]:
    """Gives each range the text that the message shows of it, since its lines may yet move."""
    blocks = () if isinstance(content, str) else content
    shown = [each["text"] for each in blocks if each["type"] == "text" and "attachment" in each]
    if len(shown) != len(attachments):
        return list(attachments)
    return [
        each.model_copy(update={"passage": _passage_in(text)}) if each.range else each
        for each, text in zip(attachments, shown, strict=True)
    ]


def _passage_in(text: str) -> str | None:
    heading = _LINES.match(text)
    found = heading and _FENCED.match(with_lf(text), heading.end())
    return (found[2] or None) if found else None


def _range_in(text: str) -> TextRange | None:
    if not (lines := _LINES.match(text)):
        return None
    return _whole_lines(max(int(lines[1]) - 1, 0), int(lines[2]))


def _whole_lines(start: int, end: int) -> TextRange:
    return TextRange(
        start=TextPosition(line=start, character=0), end=TextPosition(line=end, character=0)
    )


def _given_text(workspace: Workspace, attachment: Attachment) -> str | None:
    """Returns the client's own text, unless the attachment is to be read as a file."""
    if isinstance(attachment, EmbeddedText):
        return attachment.text
    # A range is about the text that the user sees, even if the disk has moved on.
    if attachment.range or not path_of(attachment.uri):
        return workspace.editor.document_text(attachment.uri)
    return None


async def _content(workspace: Workspace, attachment: Attachment) -> str | bytes:
    if (text := _given_text(workspace, attachment)) is not None:
        return text
    if not (path := path_of(attachment.uri)):
        raise FileNotFoundError
    data = await workspace.editor.read(path, _READ_BYTES)
    if len(data) == _READ_BYTES and image_format(data):
        return await workspace.editor.read(path, MAX_IMAGE_BYTES + 1)
    return data


def _blocks(workspace: Workspace, attachment: Attachment, content: str | bytes) -> list[UserBlock]:
    path = path_of(attachment.uri)
    name = without_surrogates(workspace.short_name(path) if path else attachment.uri)
    if isinstance(content, str):
        return [_text(workspace, attachment, name, content, complete=True)]
    if charset := detect_charset(content):
        text = decode_text(content, charset)
        complete = len(content) < _READ_BYTES
        return [_text(workspace, attachment, name, text, complete=complete)]
    if not image_format(content):
        raise OSError("it is neither text nor an image")
    if attachment.range:
        raise _RangeError("an image has no range")
    image = fit_image(content, resize=workspace.options().resize_images)
    return [_marked(_heading(name), attachment, name), image]


def _text(
    workspace: Workspace, attachment: Attachment, name: str, text: str, *, complete: bool
) -> UserBlock:
    first, heading, title = 1, _heading(name), name
    if span := _range_now(workspace, attachment, text):
        first, text = span.start.line + 1, _selection(workspace, text, span)
        last = first + max(count_lines(text) - 1, 0)
        heading += f", lines {first}-{last}"
        title += f":{first}-{last}" if last > first else f":{first}"
    text = without_surrogates(workspace.redact(text))
    cut = keep_head(text)
    shown, notes = cut.content, []
    if cut.first_line_exceeds_limit:
        shown = text.encode()[:MAX_BYTES].decode(errors="ignore")
        notes.append(f"Line {first} is over {MAX_SIZE}, and only its start is shown.")
    elif cut.truncated:
        last, end = first + cut.output_lines - 1, first + cut.total_lines - 1
        total = end if complete else f"at least {end}"
        notes.append(f"Lines {first}-{last} of {total}. For more, read with offset={last + 1}.")
    return _marked(with_notes(f"{heading}\n{fenced(shown)}", notes), attachment, title)


def _range_now(workspace: Workspace, attachment: Attachment, text: str) -> TextRange | None:
    """Returns where the passage is by now, or `None` if it is gone or in several other places."""
    span, passage = attachment.range, with_lf(attachment.passage or "")
    if not span or not passage:
        return span
    with suppress(_RangeError):
        held = with_lf(_selection(workspace, text, span))
        if passage in held or passage in workspace.redact(held):
            return span
    text = with_lf(text)
    start = text.find(passage)
    if start < 0 or text.find(passage, start + 1) >= 0:
        return None
    first = text.count("\n", 0, start)
    return _whole_lines(first, first + passage.removesuffix("\n").count("\n") + 1)


def _selection(workspace: Workspace, text: str, span: TextRange) -> str:
    """Returns the text in a range. An empty range is a cursor, and stands for its line."""
    start, end, lines = span.start, span.end, split_lines(text)
    if not (0, 0) <= (start.line, start.character) <= (end.line, end.character):
        raise _RangeError("it ends before it starts")
    if start.line >= len(lines):
        raise _RangeError(f"it starts after line {len(lines) - 1}, the last that was read")
    chosen = lines[start.line : end.line + 1]
    if start == end:
        return chosen[0]
    whole, encoding = "".join(chosen), workspace.editor.position_encoding
    try:
        first, last = index_in_line(chosen[0], start.character, encoding), len(whole)
        if end.line < len(lines):
            last -= len(chosen[-1]) - index_in_line(chosen[-1], end.character, encoding)
    except ValueError as error:
        raise _RangeError(error) from None
    parts = whole[:first], whole[first:last], whole[last:]
    cuts_a_key = "".join(map(workspace.redact, parts)) != workspace.redact(whole)
    return whole if cuts_a_key else parts[1]


def _heading(name: str) -> str:
    return f"Attached: {json.dumps(name, ensure_ascii=False)}"


def _marked(text: str, attachment: Attachment, title: str) -> TextBlock:
    return {"type": "text", "text": text, "attachment": {"uri": attachment.uri, "title": title}}
