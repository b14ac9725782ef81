"""Messages, as plain dicts in the shape that pi's session files give them.

A message is never changed once it has been announced or stored: caches rely on its identity.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.clock_and_ids import now_ms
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
    """Text."""

    type: Literal["text"]
    text: str
    """The text."""
    textSignature: NotRequired[str]
    """An opaque signature from the provider."""
    attachment: NotRequired[AttachmentMark]
    """The user attached this, and did not type it. Of an image, the next block is the picture."""


class ImageBlock(TypedDict):
    """An image."""

    type: Literal["image"]
    data: str
    """Base64."""
    mimeType: str
    """Such as `image/png`."""


class ThinkingBlock(TypedDict):
    """The model's thinking."""

    type: Literal["thinking"]
    thinking: str
    """The text of the thinking."""
    thinkingSignature: NotRequired[str]
    """An opaque signature from the provider."""
    redacted: NotRequired[bool]
    """Whether the provider withheld the text."""


class ToolCallBlock(TypedDict):
    """A call of a tool."""

    type: Literal["toolCall"]
    id: str
    """Its id."""
    name: str
    """Its name."""
    arguments: JsonObject
    """As the model sent them."""
    argumentsError: NotRequired[str]
    """Why the arguments could not be read. Such a call is never run."""
    thoughtSignature: NotRequired[str]
    """An opaque signature from the provider."""


UserBlock: TypeAlias = TextBlock | ImageBlock
AssistantBlock: TypeAlias = TextBlock | ThinkingBlock | ToolCallBlock
StopReason: TypeAlias = Literal[
    "stop", "length", "toolUse", "error", "aborted", "deferred", "pending"
]


class UserMessage(TypedDict):
    """What the user said."""

    role: Literal["user"]
    content: str | list[UserBlock]
    """Text, or blocks."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class AssistantMessage(TypedDict):
    """A reply of the model."""

    role: Literal["assistant"]
    content: list[AssistantBlock]
    """Blocks of text, thinking and tool calls."""
    api: str
    """The API that the model is reached through, such as `anthropic-messages`."""
    provider: str
    """The provider's name."""
    model: str
    """The id of the model that was asked."""
    usage: Usage
    """The tokens that it took."""
    stopReason: StopReason
    """Why the reply ended; `pending` while it streams."""
    errorMessage: NotRequired[str]
    """What went wrong, if anything did."""
    errorKind: NotRequired[FailureKind]
    """The kind of failure, if it failed."""
    responseId: NotRequired[str]
    """The provider's id for the reply."""
    responseModel: NotRequired[str]
    """The model that answered, if not the one that was asked."""
    rawStopReason: NotRequired[str]
    """As the provider spelt it."""
    thinkingLevel: NotRequired[str]
    """How hard the model thinks."""
    durationMs: NotRequired[int]
    """How long it took, in milliseconds."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class ToolResultMessage(TypedDict):
    """The answer to one tool call."""

    role: Literal["toolResult"]
    toolCallId: str
    """The id of the tool call."""
    toolName: str
    """The tool's name."""
    content: list[UserBlock]
    """Blocks of text and images."""
    isError: bool
    """Whether the call failed."""
    denied: NotRequired[bool]
    """True if the user, a rule, the permissions or a hook refused the call."""
    details: NotRequired[Any]
    """Any JSON, for front ends and extensions. The model never sees it."""
    usage: NotRequired[Usage]
    """The tokens that it took."""
    durationMs: NotRequired[int]
    """How long it took, in milliseconds."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class BashExecutionMessage(TypedDict):
    """A command that the user ran."""

    role: Literal["bashExecution"]
    command: str
    """The command as it was typed."""
    output: str
    """What the command printed."""
    exitCode: NotRequired[int]
    """Absent if it was stopped."""
    cancelled: bool
    """Whether it was stopped before it ended."""
    truncated: bool
    """Whether `output` is only the end of what it printed."""
    fullOutputPath: NotRequired[str]
    """A file with the whole output, if it was cut."""
    excludeFromContext: NotRequired[bool]
    """Whether it is kept from the model."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class CustomMessage(TypedDict):
    """A message from an extension."""

    role: Literal["custom"]
    customType: str
    """The kind, as its extension names it."""
    content: str | list[UserBlock]
    """Text, or blocks."""
    display: bool
    """Whether a front end should show it."""
    details: NotRequired[Any]
    """Any JSON, for front ends and extensions. The model never sees it."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class BranchSummaryMessage(TypedDict):
    """A branch summary as it stands in the context."""

    role: Literal["branchSummary"]
    summary: str
    """The summary's text."""
    fromId: str
    """The leaf of the branch that was left."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class CompactionSummaryMessage(TypedDict):
    """A compaction's summary as it stands in the context."""

    role: Literal["compactionSummary"]
    summary: str
    """The summary's text."""
    tokensBefore: int
    """The size of the context before the compaction."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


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
    """Returns the text blocks of some content, a line apart."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def tool_calls_of(message: AssistantMessage) -> list[ToolCallBlock]:
    return [block for block in message["content"] if block["type"] == "toolCall"]


def is_unfinished(message: Message) -> bool:
    """Returns whether this is a reply that failed or was aborted. The model never sees those."""
    return message["role"] == "assistant" and message["stopReason"] in ("error", "aborted")


def was_denied(result: ToolResultMessage) -> bool:
    """Returns whether a call was refused. Earlier releases stored only the words."""
    if result.get("denied") is True or not result["isError"]:
        return result["isError"]
    return "durationMs" not in result and text_of(result["content"]).startswith(_OLD_DENIALS)


_OLD_DENIALS = (
    "Not run: the user refused.",
    "Not run: the user's rule ",
    "Not run: no approval came",
    "Not run: this call needs the user's approval",
    "Not run: this session is read-only",
)


class BlockStart(TypedDict):
    """A block of text or thinking begins."""

    type: Literal["text_start", "thinking_start"]
    """Its kind."""
    contentIndex: int
    """The block's place in the reply's `content`."""


class ToolCallStart(TypedDict):
    """A tool call begins."""

    type: Literal["toolcall_start"]
    contentIndex: int
    """The block's place in the reply's `content`."""
    id: str
    """Its id."""
    toolName: str
    """The tool's name."""


class BlockDelta(TypedDict):
    """More of a block."""

    type: Literal["text_delta", "thinking_delta", "toolcall_delta"]
    """Its kind."""
    contentIndex: int
    """The block's place in the reply's `content`."""
    delta: str
    """New text; for a tool call, a piece of its arguments' JSON."""


class BlockEnd(TypedDict):
    """A block of text or thinking is complete."""

    type: Literal["text_end", "thinking_end"]
    """Its kind."""
    contentIndex: int
    """The block's place in the reply's `content`."""
    content: str
    """The block's whole text."""


class ToolCallEnd(TypedDict):
    """A tool call is complete."""

    type: Literal["toolcall_end"]
    contentIndex: int
    """The block's place in the reply's `content`."""
    toolCall: ToolCallBlock
    """The whole call."""


AssistantMessageEvent: TypeAlias = BlockStart | ToolCallStart | BlockDelta | BlockEnd | ToolCallEnd


ANSWER_CUT_OFF = "The answer was cut off at the model's output limit."


def is_answer_cut_off(newest_first: Iterable[Message]) -> bool:
    """Tells whether the last reply to the last prompt stopped at the model's output limit."""
    for message in newest_first:
        if message["role"] == "assistant":
            return message["stopReason"] == "length"
        if message["role"] == "user":
            break
    return False
