"""Reads a request: checks its keys and types, lays out its conversation and signs its thinking."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, TypeAlias

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pi_rpc.testing.script import RequestText
from pi_rpc.types.jsonio import JsonObject, encode_json, without_surrogates

_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class RefusalError(Exception):
    """The real API would not take this request."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, place: str, rule: str) -> None:
    if not condition:
        raise RefusalError(f"{place}: {rule}")


def error_body(status: int, message: str, error_type: str | None = None) -> JsonObject:
    usual = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    return {"type": "error", "error": {"type": error_type or usual, "message": message}}


def _as_blocks(content: Any) -> Any:
    """Returns content as a list of blocks. A string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _CacheControl(TypedDict):
    type: Literal["ephemeral"]
    ttl: NotRequired[Literal["5m", "1h"]]


class _Cacheable(TypedDict):
    cache_control: NotRequired[_CacheControl | None]


class _Text(_Cacheable):
    type: Literal["text"]
    text: str
    citations: NotRequired[Any]


class _ImageSource(TypedDict):
    type: Literal["base64"]
    media_type: Literal["image/jpeg", "image/png", "image/gif", "image/webp"]
    data: str


class _Image(_Cacheable):
    type: Literal["image"]
    source: _ImageSource


class _Thinking(TypedDict):
    type: Literal["thinking"]
    thinking: str
    signature: str


class _RedactedThinking(TypedDict):
    type: Literal["redacted_thinking"]
    data: Annotated[str, Field(min_length=1)]


class _ToolUse(_Cacheable):
    type: Literal["tool_use"]
    id: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]+$")]
    name: Annotated[str, Field(min_length=1, max_length=200)]
    input: JsonObject


_ResultBlock: TypeAlias = Annotated[_Text | _Image, Field(discriminator="type")]


class _ToolResult(_Cacheable):
    type: Literal["tool_result"]
    tool_use_id: str
    content: NotRequired[Annotated[list[_ResultBlock], BeforeValidator(_as_blocks)]]
    is_error: NotRequired[bool]


class _Tool(_Cacheable, total=False):
    name: Required[Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,128}$")]]
    input_schema: Required[JsonObject]
    type: Literal["custom"] | None
    description: str
    strict: bool
    eager_input_streaming: bool | None
    defer_loading: bool


class _ToolReference(TypedDict):
    type: Literal["tool_reference"]
    name: str


class _ToolDefinition(TypedDict):
    type: Literal["tool_definition"]
    definition: _Tool


class _ToolChange(_Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: Annotated[_ToolReference | _ToolDefinition, Field(discriminator="type")]


_Block: TypeAlias = Annotated[
    _Text | _Image | _Thinking | _RedactedThinking | _ToolUse | _ToolResult | _ToolChange,
    Field(discriminator="type"),
]


class _OutputConfig(TypedDict, total=False):
    effort: str | None
    format: Any


class _Message(TypedDict):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[_Block], BeforeValidator(_as_blocks)]
    output_config: NotRequired[_OutputConfig]


class _BlockBinding(TypedDict):
    prefix_mismatch_behavior: Literal["error", "drop_block"]


class _ThinkingConfig(TypedDict, total=False):
    type: Required[str]
    budget_tokens: int
    display: str | None
    block_binding: _BlockBinding


class _RequestBody(_Cacheable, total=False):
    __pydantic_config__ = ConfigDict(extra="forbid", strict=True)  # type: ignore[misc]

    model: Required[Annotated[str, Field(min_length=1)]]
    max_tokens: Required[Annotated[int, Field(ge=1)]]
    messages: Required[Annotated[list[_Message], Field(min_length=1, max_length=100_000)]]
    system: Annotated[list[_Text], BeforeValidator(lambda system: _as_blocks(system or []))]
    tools: list[_Tool]
    thinking: _ThinkingConfig
    output_config: _OutputConfig
    stream: bool
    temperature: Annotated[float, Field(ge=0, le=1)]
    top_p: float
    top_k: int
    stop_sequences: list[str]
    tool_choice: JsonObject
    metadata: JsonObject
    service_tier: str
    speed: str | None
    inference_geo: str | None


def checked_body(value: object) -> JsonObject:
    """Checks the body, and returns a copy in which all content is a list of blocks."""
    try:
        return dict(_adapter().validate_python(value))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise RefusalError(f"{place}: {first['msg']}") from None


@cache
def _adapter() -> TypeAdapter[_RequestBody]:
    return TypeAdapter(_RequestBody)


THINKING_TYPES = ("thinking", "redacted_thinking")


class Piece(NamedTuple):
    """A piece is a tool, a block of the system prompt, or a block of a message."""

    place: str
    owner: str
    """The owner is `tools`, `prompt`, or the message's role."""
    value: JsonObject

    @property
    def type(self) -> str | None:
        return self.value.get("type")

    def identity(self) -> bytes:
        """Returns bytes that are equal for two pieces that the model would read alike."""
        meaning = sorted(item for item in self.value.items() if item[0] != "cache_control")
        return encode_json([self.owner, meaning])


@dataclass
class RoleTurn:
    """Holds consecutive messages of one role, which the API reads as one."""

    place: str
    role: str
    blocks: list[Piece] = field(default_factory=list)

    def of_type(self, block_type: str) -> list[Piece]:
        return [block for block in self.blocks if block.type == block_type]


class Conversation:
    """Lays out a request in the order in which the model reads it."""

    def __init__(self, body: JsonObject) -> None:
        self.body = body
        self.model: str = body["model"]
        self.tools = _pieces("tools", "tools", body.get("tools", []))
        system = _pieces("system", "prompt", body.get("system", []))
        self.turns: list[RoleTurn] = []
        for index, message in enumerate(body["messages"]):
            place, role = f"messages.{index}", message["role"]
            if not self.turns or self.turns[-1].role != role:
                self.turns.append(RoleTurn(place, role))
            self.turns[-1].blocks += _pieces(f"{place}.content", role, message["content"])
        blocks = [block for turn in self.turns for block in turn.blocks]
        # The model reads a deferred tool only where a message offers it.
        self._loaded = [tool for tool in self.tools if not tool.value.get("defer_loading")]
        self.pieces = [*self._loaded, *system, *blocks]

    @property
    def tool_changes(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.type in ("tool_addition", "tool_removal")]

    @property
    def offered_tools(self) -> list[str]:
        """Returns the names of the tools that the model may call at the end."""
        names = [tool.value["name"] for tool in self._loaded]
        for change in self.tool_changes:
            name = changed_tool(change)
            names = [other for other in names if other != name]
            names += [name] if change.type == "tool_addition" else []
        return names

    def blocks_of_type(self, block_type: str) -> Iterator[Piece]:
        """Yields all the blocks of this type, including those inside tool results."""
        for piece in self.pieces:
            if piece.type == block_type:
                yield piece
            elif piece.type == "tool_result":
                yield from (inner for inner in result_blocks(piece) if inner.type == block_type)

    def as_prompt(self) -> RequestText:
        instructions = [piece for piece in self.pieces if piece.owner in ("prompt", "system")]
        return RequestText(
            model=self.model,
            system=_text_of(instructions),
            messages=[_text_of(turn.blocks) for turn in self.turns if turn.role != "system"],
            tools=self.offered_tools,
        )


def changed_tool(change: Piece) -> str:
    tool = change.value["tool"]
    return str(tool.get("definition", tool)["name"])


def result_blocks(result: Piece) -> list[Piece]:
    return _pieces(f"{result.place}.content", result.owner, result.value.get("content", []))


def text_of(piece: Piece) -> str:
    """Returns the text that the model reads in a piece."""
    match piece.type:
        case "text" | "thinking":
            return str(piece.value[piece.type])
        case "tool_use":
            return f"{piece.value['name']} {encode_json(piece.value['input']).decode()}"
        case "tool_result":
            return _text_of(result_blocks(piece))
        case _:
            return piece.identity().decode() if piece.owner == "tools" else ""


def _text_of(pieces: Iterable[Piece]) -> str:
    return "\n".join(map(text_of, pieces))


def _pieces(place: str, owner: str, values: list[JsonObject]) -> list[Piece]:
    return [Piece(f"{place}.{index}", owner, value) for index, value in enumerate(values)]


# A signature holds a digest of its text and one of all that came before. So it needs no memory,
# and a session can be resumed against another instance of the model.
_DIGEST_LENGTH = 16


def sign(thinking: str, conversation: Conversation, place: int = 0) -> str:
    """Returns the signature for thinking in the reply to this request.

    `place` counts the calls and texts that come before it in that reply.
    """
    prefix = sha256()
    for piece in conversation.pieces:
        if piece.type not in THINKING_TYPES:
            prefix.update(piece.identity())
    return _seal(thinking) + _binding(prefix.hexdigest(), place)


def unbound_thinking(conversation: Conversation) -> list[Piece]:
    """Returns the thinking that has been moved, or follows something other than it first did."""
    prefix, before_reply, place = sha256(), "", 0
    unbound = []
    for piece in conversation.pieces:
        if piece.type == "thinking":
            if not piece.value["signature"].endswith(_binding(before_reply, place)):
                unbound.append(piece)
        elif piece.type not in THINKING_TYPES:
            prefix.update(piece.identity())
            if piece.owner == "assistant":
                place += 1
            else:
                before_reply, place = prefix.hexdigest(), 0
    return unbound


def check_seals(conversation: Conversation) -> None:
    for piece in conversation.blocks_of_type("thinking"):
        is_sound = piece.value["signature"][:-_DIGEST_LENGTH] == _seal(piece.value["thinking"])
        require(is_sound, piece.place, "Invalid `signature` in `thinking` block")


def _binding(prefix: str, place: int) -> str:
    digest = sha256(f"{prefix}:{place}".encode()).hexdigest() if place else prefix
    return digest[:_DIGEST_LENGTH]


def _seal(thinking: str) -> str:
    return "scripted" + sha256(without_surrogates(thinking).encode()).hexdigest()[:_DIGEST_LENGTH]
