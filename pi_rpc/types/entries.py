"""The lines of a session file: pi's format, version 3."""

from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.messages import AssistantBlock, Message, UserBlock
from pi_rpc.types.usage import Usage


class SessionHeader(TypedDict):
    type: Literal["session"]
    version: int
    id: str
    timestamp: str
    cwd: str
    parentSession: NotRequired[str]


class _Node(TypedDict):
    id: str
    parentId: str | None
    timestamp: str


class MessageEntry(_Node):
    type: Literal["message"]
    message: Message


class ModelChangeEntry(_Node):
    type: Literal["model_change"]
    provider: str
    modelId: str


class ThinkingLevelChangeEntry(_Node):
    type: Literal["thinking_level_change"]
    thinkingLevel: str


class CompactionEntry(_Node):
    type: Literal["compaction"]
    summary: str
    firstKeptEntryId: str
    tokensBefore: int
    details: NotRequired[Any]
    usage: NotRequired[Usage]
    fromHook: NotRequired[bool]


class BranchSummaryEntry(_Node):
    type: Literal["branch_summary"]
    fromId: str
    summary: str
    details: NotRequired[Any]
    usage: NotRequired[Usage]
    fromHook: NotRequired[bool]


class CustomEntry(_Node):
    type: Literal["custom"]
    customType: str
    data: NotRequired[Any]


class CustomMessageEntry(_Node):
    type: Literal["custom_message"]
    customType: str
    content: str | list[UserBlock]
    display: bool
    details: NotRequired[Any]


class LabelEntry(_Node):
    type: Literal["label"]
    targetId: str
    label: NotRequired[str]


class SessionInfoEntry(_Node):
    type: Literal["session_info"]
    name: NotRequired[str]


class Replacement(TypedDict):
    content: str | list[UserBlock | AssistantBlock]


class ContextEditEntry(_Node):
    type: Literal["context_edit"]
    targetId: str
    replacement: Replacement | None
    """Null hides the target from the model."""


class UsageEntry(_Node):
    type: Literal["usage"]
    kind: str
    provider: str
    model: str
    usage: Usage


Entry: TypeAlias = (
    MessageEntry
    | ModelChangeEntry
    | ThinkingLevelChangeEntry
    | CompactionEntry
    | BranchSummaryEntry
    | CustomEntry
    | CustomMessageEntry
    | LabelEntry
    | SessionInfoEntry
    | ContextEditEntry
    | UsageEntry
)
"""Files may also hold entries and fields of kinds not named here. They are kept."""
