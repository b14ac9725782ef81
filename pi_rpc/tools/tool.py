"""The interface that every tool has, whoever provides it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.questions import Ask, FileChange
from pi_rpc.types.tools import Location, ToolKind, ToolResult, ToolSpec

Exposure: TypeAlias = Literal["direct", "auto", "search", "searchOnly"]
"""A tool is declared to the model, or found by a search. `auto` is declared while there are few."""


class ToolError(Exception):
    """Fails a tool call. The model is shown the message alone, so say what to do instead."""


class HaltingToolError(ToolError):
    """Also stops the reply's later calls that change things, since they count on this one."""


class DeniedError(ToolError):
    """Fails a call that the user, a rule or the permissions refused."""


class StaleReplyError(DeniedError):
    """Also stops all the reply's later calls, since the user has given new instructions."""


@dataclass(frozen=True)
class Preview:
    """Shows what a call would change, for the user to approve."""

    patch: str
    change: FileChange
    path: Path
    """This is the file's path with links resolved."""
    before: bytes | None
    """The file's bytes are empty if it is missing, and `None` if it is too large to compare."""


@dataclass
class ToolCall:
    """One call of a tool, as the tool sees it."""

    id: str
    arguments: JsonObject
    """They have been checked against the tool's parameters."""
    report: Callable[[str], Awaitable[None]]
    """Streams new output to the front end. It waits while the front end is behind."""
    model_sees_images: bool = True
    result_if_aborted: ToolResult | None = None
    """Set this, at the latest while being cancelled, to tell the model how far the call got."""
    replacing: bytes | None = None
    """The file held these bytes when the user approved the call. Write over nothing else."""
    note: str | None = None
    """This is added for the model to whatever result the call gets."""
    hidden_paths: Sequence[str] = ()
    """A search leaves out the files that match these patterns of permission rules."""
    ask: Ask | None = None
    """An MCP server's questions go through this to the calling session's user, if there is one."""


@dataclass(frozen=True)
class CallSummary:
    """Holds the title and the file locations that a front end shows for a call."""

    title: str
    locations: Sequence[Location] = ()


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool is a function that the model can call. An abort cancels `execute`."""

    name: str
    description: str
    parameters: JsonObject
    """This JSON Schema describes the arguments."""
    execute: Callable[[ToolCall], Awaitable[ToolResult]]
    check_arguments: Callable[[JsonObject], JsonObject] | None = None
    """Returns corrected arguments or raises `ToolError`. Without it, `parameters` checks them."""
    summarize: Callable[[JsonObject], CallSummary] | None = None
    """Returns the title and locations of a call, given its checked arguments."""
    preview: Callable[[JsonObject], Awaitable[Preview]] | None = None
    """Returns what checked arguments would change, without doing it. It may raise `ToolError`."""
    kind: ToolKind = "other"
    read_only: bool = False
    sequential: bool = False
    """If true, a turn that calls this tool runs its calls one at a time."""
    delegates: bool = False
    """If true, it changes files only through a child session, so its calls can run at once."""

    exposure: Exposure = "direct"
    forward: "Callable[[JsonObject], tuple[Tool, JsonObject]] | None" = None
    """Returns the tool and the arguments that a call really means, or raises `ToolError`."""

    @property
    def is_declared(self) -> bool:
        return self.exposure == "direct"

    @property
    def spec(self) -> ToolSpec:
        return {"name": self.name, "description": self.description, "parameters": self.parameters}
