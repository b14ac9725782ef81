"""Defines the format of a model's script. It does not depend on the API that plays it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, TypeAlias, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails, PydanticCustomError

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.workspace.config_files import ConfigFileError, read_config_text

DEFAULT_MODEL = "scripted-model"


class ScriptError(Exception):
    """A script is not valid, or the requests that it got were not the right ones."""


class Part(BaseModel):
    """This is the base class of everything that is read from a script or a transcript."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        strict=True,
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


Phrases: TypeAlias = Annotated[
    list[str], BeforeValidator(_as_list, json_schema_input_type=str | list[str])
]
HeaderName: TypeAlias = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue: TypeAlias = Annotated[str, Field(pattern=r"^([!-~]([ -~]*[!-~])?)?$")]


@dataclass(frozen=True)
class RequestText:
    """Holds a request as plain text, which is how checks see it."""

    model: str
    system: str
    messages: list[str]
    tools: list[str]

    def holds(self, phrase: str) -> bool:
        return phrase in self.system or any(phrase in message for message in self.messages)


class Checks(Part):
    """Conditions on a request. All that are given must hold."""

    last_message_contains: Phrases = []
    """Text that the last message holds, tool results included."""
    contains: Phrases = []
    """Text that the system prompt or some message holds."""
    lacks: Phrases = []
    """Text that neither the system prompt nor any message holds."""
    system_contains: Phrases = []
    """Text that the system prompt holds."""
    tools: list[str] | None = None
    """The names of all the tools on offer, in any order."""
    model: str | None = None
    """The id of the model that is asked."""

    def failures(self, prompt: RequestText) -> Iterator[str]:
        last = prompt.messages[-1]
        for phrase in self.last_message_contains:
            if phrase not in last:
                yield f"the last message lacks {phrase!r}: it is {last[:300]!r}"
        for phrase in self.contains:
            if not prompt.holds(phrase):
                yield f"the request lacks {phrase!r}"
        for phrase in filter(prompt.holds, self.lacks):
            yield f"the request contains {phrase!r}"
        for phrase in self.system_contains:
            if phrase not in prompt.system:
                yield f"the system prompt lacks {phrase!r}"
        if self.tools is not None and sorted(self.tools) != sorted(prompt.tools):
            yield f"the tools are {prompt.tools}, not {self.tools}"
        if self.model not in (None, prompt.model):
            yield f"the model is {prompt.model!r}, not {self.model!r}"


class ToolCall(Part):
    """A call that the model makes."""

    name: str
    """The tool's name."""
    arguments: JsonObject | str = {}
    """An object, or a string that is sent as it is and need not be valid JSON."""
    id: str | None = None
    """The call's id. By default, one that the conversation has not used."""


class Gate(Part):
    """A point at which a stream waits."""

    gate: str
    """The name by which it is opened."""


class Block(Part):
    """One block of a reply, delta by delta."""

    type: Literal["text", "thinking", "redactedThinking", "toolCall"]
    """What kind of block it is."""
    id: str | None = None
    """A tool call's id. By default, one that the conversation has not used."""
    name: str = ""
    """The name of a tool call's tool."""
    deltas: list[str | Gate] = []
    """Its text, or a call's arguments as JSON, with gates where the stream is to wait."""
    unfinished: bool = False
    """Its end is not sent, so it lasts until the reply ends or breaks off."""


class TokenCounts(Part):
    """Usage to report. Once one of the three input counts is given, the others default to 0."""

    model_config = ConfigDict(alias_generator=None)

    input_tokens: NonNegativeInt | None = None
    """Input that was neither read from the cache nor written to it."""
    cache_read_input_tokens: NonNegativeInt | None = None
    """Input read from the cache."""
    cache_creation_input_tokens: NonNegativeInt | None = None
    """Input written to the cache."""
    output_tokens: NonNegativeInt | None = None
    """Output, thinking included."""


class HttpError(Part):
    """An error in place of a reply."""

    status: int = Field(ge=400, le=599)
    """The HTTP status."""
    type: str | None = None
    """The API's error type. By default, the one that goes with the status."""
    message: str = "The script asked for this error."
    """The error's message."""
    headers: dict[HeaderName, HeaderValue] = {}
    """More response headers, such as `retry-after`."""
    body: JsonObject | str | None = None
    """The whole body, in place of the API's error object. A string is sent as it is."""


class Reply(Part):
    """One answer of the model, and how it is delivered."""

    thinking: str | None = None
    """Thinking, which comes first and is signed."""
    text: str | list[str] | None = None
    """The text, or its exact deltas."""
    tool_calls: list[ToolCall] = []
    """Tool calls, which follow the text."""
    blocks: list[Block | Gate] = []
    """In place of the three above: any blocks in any order, with gates at any point."""
    stop_reason: str | None = None
    """As the API spells it. By default `tool_use` if there are calls, else `end_turn`."""
    usage: TokenCounts = Field(default_factory=TokenCounts)
    """Counts to report in place of the simulated ones."""
    chunk_size: PositiveInt = 16
    """The number of characters in a delta."""
    delay_ms: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Milliseconds from one delta to the next."""
    error: HttpError | None = None
    """Answer with an HTTP error. With the fault `error_event`, this is that event's error."""
    fault: Literal["cut", "no_message_stop", "error_event", "bad_json", "silence"] | None = None
    """How the stream goes wrong after its last delta."""
    gate: str | None = None
    """Hold the response until the gate of this name is opened."""
    gate_after_text: str | None = None
    """Hold after the text's deltas (with no text, the last delta) until this gate is opened."""
    expect: Checks = Field(default_factory=Checks)
    """What the request must be like. If it is not, it is refused and a problem is recorded."""
    when: Checks = Field(default_factory=Checks)
    """Which requests may take this reply. Each takes the first unused one that it may."""
    repeat: bool = False
    """The reply is never used up."""

    def gates(self) -> list[str]:
        deltas = [
            each for block in self.blocks if isinstance(block, Block) for each in block.deltas
        ]
        inner = [each.gate for each in (*self.blocks, *deltas) if isinstance(each, Gate)]
        return [name for name in (self.gate, self.gate_after_text, *inner) if name is not None]

    @model_validator(mode="after")
    def _refuse_what_would_be_hidden(self) -> Self:
        content = self.thinking or self.text or self.tool_calls or self.gate_after_text
        if self.blocks and content:
            others = "`thinking`, `text`, `toolCalls` and `gateAfterText`"
            raise PydanticCustomError("blocks", f"`blocks` takes the place of {others}")
        if self.error and self.fault != "error_event" and (content or self.blocks or self.fault):
            advice = 'For an error in mid-stream, set `fault` to "error_event"'
            raise PydanticCustomError("error", f"`error` takes the place of the stream. {advice}")
        return self


def _as_reply(value: object) -> object:
    return {"text": value} if isinstance(value, str) else value


class Script(Part):
    """What a scripted model answers."""

    version: Literal[1] = 1
    """The version of this format."""
    model: str = DEFAULT_MODEL
    """The model id that clients are told to ask for."""
    context_window: PositiveInt | None = None
    """Refuse requests of more tokens than this as too long."""
    any_signature: bool = False
    """Take thinking back whoever signed it, as a session begun with a real model needs."""
    replies: list[Annotated[Reply, BeforeValidator(_as_reply, json_schema_input_type=str | Reply)]]
    """The replies in order. A string is a reply with only that text."""


PartT = TypeVar("PartT", bound=Part)


def load_script(path: Path) -> Script:
    try:
        text = read_config_text(path)
        if text is None:
            raise ScriptError(f"{path}: there is no such file.")
        return parse_script(json.loads(text), str(path))
    except ConfigFileError as error:
        raise ScriptError(str(error)) from error
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise ScriptError(f"{path}, {place}: {error.msg}.") from error
    except (ValueError, RecursionError) as error:
        raise ScriptError(f"{path}: {error}.") from error


def as_script(value: object) -> object:
    return {"replies": value} if isinstance(value, list) else value


def parse_script(value: object, source: str) -> Script:
    """Check a script, or a bare list of replies. Errors name `source`."""
    return parse_part(Script, as_script(value), source)


def parse_reply(value: object, source: str) -> Reply:
    return parse_part(Reply, _as_reply(value), source)


def parse_part(part: type[PartT], value: object, source: str) -> PartT:
    try:
        return part.model_validate(value)
    except ValidationError as error:
        lines = [f"{source}: {_describe(detail)}" for detail in error.errors()]
        raise ScriptError("\n".join(lines)) from None


def _describe(detail: ErrorDetails) -> str:
    plainer = {"extra_forbidden": "Unknown key", "model_type": "Input should be an object"}
    # Pydantic adds the member of a union that it tried, which is no place in the file.
    steps = [step for step in detail["loc"] if not str(step).startswith(("list[", "dict["))]
    path = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps if s != "str")
    return f"{path.lstrip('.') or 'top level'}: {plainer.get(detail['type'], detail['msg'])}."
