"""The pieces in which a model's reply arrives. Plain dicts, since there is one for each delta."""

from typing import Literal, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.messages import ToolCallBlock


class BlockStart(TypedDict):
    type: Literal["text_start", "thinking_start"]
    contentIndex: int


class ToolCallStart(TypedDict):
    type: Literal["toolcall_start"]
    contentIndex: int
    id: str
    toolName: str


class BlockDelta(TypedDict):
    type: Literal["text_delta", "thinking_delta", "toolcall_delta"]
    contentIndex: int
    delta: str
    """New text; for a tool call, a piece of its arguments' JSON."""


class BlockEnd(TypedDict):
    type: Literal["text_end", "thinking_end"]
    contentIndex: int
    content: str
    """The block's whole text."""


class ToolCallEnd(TypedDict):
    type: Literal["toolcall_end"]
    contentIndex: int
    toolCall: ToolCallBlock


AssistantMessageEvent: TypeAlias = BlockStart | ToolCallStart | BlockDelta | BlockEnd | ToolCallEnd
