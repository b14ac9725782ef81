"""What the user sends along with a prompt: files, parts of them, and the place where they are."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, TypeAlias

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from pi_rpc.types.errors import InvalidParamsError, invalid_params
from pi_rpc.types.jsonio import whole_number
from pi_rpc.types.messages import AssistantBlock, UserBlock, text_of
from pi_rpc.types.records import Record

_Line: TypeAlias = Annotated[int, Field(strict=True, ge=1, lt=2**31), BeforeValidator(whole_number)]


class TextPosition(Record):
    """A position in a document, as in LSP."""

    line: int
    """From 0."""
    character: int
    """From 0, in the position encoding that `initialize` settled on."""


class TextRange(Record):
    """A range in a document, as in LSP."""

    start: TextPosition
    """The first position in it."""
    end: TextPosition
    """The first position after it."""


class Attachment(Record):
    """A file, or part of one, to show to the model."""

    uri: str
    """A `file:` URI, or that of any open document."""
    range: TextRange | None = None
    """Default: all of it."""
    passage: str | None = None
    """The text that `range` held, which input that is handed back carries. If the range no longer
    holds it, the lines that do are attached, or all of the file if they cannot be told."""


class EmbeddedText(Attachment):
    """An attachment that brings its content, so that `uri` only names it."""

    text: str


class Cursor(Record):
    """The place where the user is, which gives "this function" a meaning."""

    model_config = ConfigDict(extra="forbid")

    path: Annotated[str, Field(strict=True, max_length=4096)]
    """Absolute, or from the working directory. The file is not read, and need not be saved."""
    line: _Line
    """From 1. Of a selection, the first line."""
    end_line: _Line | None = None
    """The last line of a selection."""

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str) -> str:
        if not path.strip():
            raise ValueError("is blank")
        if "\0" in path:
            raise ValueError("has a character that no path can hold")
        if re.match(r"file:/", path):
            raise ValueError("must be a path, not a URI")
        return path

    @field_validator("end_line")
    @classmethod
    def _is_in_order(cls, end_line: int | None, info: ValidationInfo) -> int | None:
        if end_line is not None and end_line < info.data.get("line", 1):
            raise ValueError("is before line")
        return end_line


GivenCursor: TypeAlias = Cursor | Mapping[str, object]


def checked_cursor(given: GivenCursor | None) -> Cursor | None:
    """Returns the cursor as a record. Raises `InvalidParamsError` for a bad one."""
    if given is None or isinstance(given, Cursor):
        return given
    if not isinstance(given, Mapping):
        raise InvalidParamsError("cursor", "must be an object with a path and a line")
    try:
        return Cursor.model_validate(given)
    except ValidationError as error:
        field, _, problem = invalid_params(error).message.partition(": ")
        raise InvalidParamsError(f"cursor.{field}", problem) from None


def typed_text(content: str | Sequence[UserBlock | AssistantBlock]) -> str:
    """Returns the text of a message without its attachments."""
    if isinstance(content, str):
        return content
    return text_of([block for block in content if "attachment" not in block])
