"""The keys and types of a request. The other rules rely on these having been checked."""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired, Required, TypeAlias

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pi_rpc.testing.messages_api.errors import RefusalError
from pi_rpc.types.jsonio import JsonObject


def _as_blocks(content: Any) -> Any:
    """Content in its long form: a string is short for one text block."""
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


class _ToolChange(_Cacheable):
    type: Literal["tool_addition", "tool_removal"]
    tool: JsonObject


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


class _Tool(_Cacheable, total=False):
    name: Required[Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,128}$")]]
    input_schema: Required[JsonObject]
    type: Literal["custom"] | None
    description: str
    strict: bool
    eager_input_streaming: bool | None
    defer_loading: bool


class _BlockBinding(TypedDict):
    prefix_mismatch_behavior: Literal["error", "drop_block"]


class _ThinkingConfig(TypedDict, total=False):
    type: Required[str]
    budget_tokens: int
    display: str | None
    block_binding: _BlockBinding


class _Body(_Cacheable, total=False):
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
    """A copy of the body in which all content is a list of blocks."""
    try:
        return dict(_adapter().validate_python(value))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise RefusalError(f"{place}: {first['msg']}") from None


@cache
def _adapter() -> TypeAdapter[_Body]:
    return TypeAdapter(_Body)
