"""Messages, as plain dicts in the shape that pi's session files give them.

A message is never changed once it has been announced or stored: caches rely on its identity.
"""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.clock import now_ms
from pi_rpc.types.errors import FailureKind
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.usage import Usage


class AttachmentMark(TypedDict):
    """What a block was attached as. The model is not sent this."""

    uri: str
    """As it was given."""
    title: str
    """The file's name and any lines, such as `src/a.py:3-7`."""


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str
    textSignature: NotRequired[str]
    attachment: NotRequired[AttachmentMark]
    """The user attached this, and did not type it. Of an image, the next block is the picture."""


class ImageBlock(TypedDict):
    type: Literal["image"]
    data: str
    """Base64."""
    mimeType: str


class ThinkingBlock(TypedDict):
    type: Literal["thinking"]
    thinking: str
    thinkingSignature: NotRequired[str]
    redacted: NotRequired[bool]


class ToolCallBlock(TypedDict):
    type: Literal["toolCall"]
    id: str
    name: str
    arguments: JsonObject
    argumentsError: NotRequired[str]
    """Why the arguments could not be read. Such a call is never run."""


UserBlock: TypeAlias = TextBlock | ImageBlock
AssistantBlock: TypeAlias = TextBlock | ThinkingBlock | ToolCallBlock
StopReason: TypeAlias = Literal[
    "stop", "length", "toolUse", "error", "aborted", "deferred", "pending"
]


class UserMessage(TypedDict):
    role: Literal["user"]
    content: str | list[UserBlock]
    timestamp: int


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: list[AssistantBlock]
    api: str
    provider: str
    model: str
    usage: Usage
    stopReason: StopReason
    errorMessage: NotRequired[str]
    errorKind: NotRequired[FailureKind]
    responseId: NotRequired[str]
    responseModel: NotRequired[str]
    rawStopReason: NotRequired[str]
    thinkingLevel: NotRequired[str]
    durationMs: NotRequired[int]
    timestamp: int


class ToolResultMessage(TypedDict):
    role: Literal["toolResult"]
    toolCallId: str
    toolName: str
    content: list[UserBlock]
    isError: bool
    details: NotRequired[Any]
    usage: NotRequired[Usage]
    durationMs: NotRequired[int]
    timestamp: int


class BashExecutionMessage(TypedDict):
    """A command that the user ran."""

    role: Literal["bashExecution"]
    command: str
    output: str
    exitCode: NotRequired[int]
    cancelled: bool
    truncated: bool
    fullOutputPath: NotRequired[str]
    excludeFromContext: NotRequired[bool]
    timestamp: int


class CustomMessage(TypedDict):
    """A message from an extension."""

    role: Literal["custom"]
    customType: str
    content: str | list[UserBlock]
    display: bool
    details: NotRequired[Any]
    timestamp: int


class BranchSummaryMessage(TypedDict):
    role: Literal["branchSummary"]
    summary: str
    fromId: str
    timestamp: int


class CompactionSummaryMessage(TypedDict):
    role: Literal["compactionSummary"]
    summary: str
    tokensBefore: int
    timestamp: int


LlmMessage: TypeAlias = UserMessage | AssistantMessage | ToolResultMessage
Message: TypeAlias = (
    LlmMessage
    | BashExecutionMessage
    | CustomMessage
    | BranchSummaryMessage
    | CompactionSummaryMessage
)


def text_block(text: str) -> TextBlock:
    return {"type": "text", "text": text}


def user_message(text: str, more: Sequence[UserBlock] = ()) -> UserMessage:
    content: list[UserBlock] = [text_block(text)] if text else []
    return {"role": "user", "content": [*content, *more], "timestamp": now_ms()}


def text_of(content: str | Sequence[UserBlock | AssistantBlock]) -> str:
    """The text blocks of some content, a line apart."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def tool_calls_of(message: AssistantMessage) -> list[ToolCallBlock]:
    return [block for block in message["content"] if block["type"] == "toolCall"]


def is_unfinished(message: Message) -> bool:
    """Whether this is a reply that failed or was aborted. The model never sees those."""
    return message["role"] == "assistant" and message["stopReason"] in ("error", "aborted")
