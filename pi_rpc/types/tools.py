"""Defines a tool's description for the model, a call's result, and how a front end shows it."""

from typing import Any, Literal, Self, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import UserBlock, text_block
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.usage import Usage

ToolKind: TypeAlias = Literal["read", "edit", "execute", "search", "other"]


class ToolSpec(TypedDict):
    name: str
    description: str
    parameters: JsonObject
    """A JSON Schema of the arguments."""


class Location(Record):
    """A place in a file."""

    path: str
    """The absolute path."""
    line: int | None = None
    """From 1."""


class ToolResult(Record):
    """The outcome of one tool call."""

    content: Verbatim[list[UserBlock]]
    """What the model is shown."""
    details: Any = None
    """For front ends and extensions; stored, and never sent to the model."""
    is_error: bool = False
    """Whether the call failed."""
    denied: bool | None = None
    """True if the user, a rule, the permissions or a hook refused the call, or if the model had
    yet to see its folder's instructions. Else absent."""
    usage: Verbatim[Usage] | None = None
    """Tokens that the tool itself spent."""
    terminate: bool | None = None
    """If every result of a turn says so, the model is not asked again."""

    @classmethod
    def text(cls, text: str, details: Any = None) -> Self:
        return cls(content=[text_block(text)], details=details)

    @classmethod
    def error(cls, text: str, details: Any = None) -> Self:
        return cls(content=[text_block(text)], details=details, is_error=True)
