"""The lines of a session file: pi's format, version 3."""

from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, Message, UserBlock
from pi_rpc.types.usage import Usage


class HeaderWorktree(TypedDict):
    """The private copy that a session works in."""

    path: str
    """The working directory in the copy."""
    source: str
    """The working directory that it was copied from."""
    beganIn: NotRequired[str]
    """The working directory that the conversation began in, which the system prompt names."""


class SessionHeader(TypedDict):
    """The first line of a session file."""

    type: Literal["session"]
    version: int
    """The version of the file format."""
    id: str
    """Its id."""
    timestamp: str
    """When it was made, in ISO 8601."""
    cwd: str
    """The working directory."""
    parentSession: NotRequired[str]
    """The file that it was forked from."""
    worktree: NotRequired[HeaderWorktree]
    """Present if the session works in a private copy of `cwd`."""


class _Node(TypedDict):
    id: str
    """Its id."""
    parentId: str | None
    """Null for a root."""
    timestamp: str
    """When it was made, in ISO 8601."""


class SystemMessage(TypedDict):
    """The system prompt and the tools, or a change of them. It is not part of the conversation."""

    role: Literal["system"]
    content: str | list[UserBlock]
    """Text, or blocks."""
    sections: NotRequired[dict[str, str | None]]
    """The parts of the prompt that are new or changed, by name. Null removes one."""
    toolsAdded: NotRequired[list[JsonObject]]
    """The `name`, `description` and `parameters` of each tool that is new or changed."""
    toolsRemoved: NotRequired[list[JsonObject]]
    """The `name` of each tool that was taken away."""
    writtenBy: NotRequired[str]
    """`pi-rpc` on our own. Only those are sent to a model."""
    timestamp: int
    """When it was made, in Unix milliseconds."""


class Note(TypedDict):
    """Text that is added to a message only when the model is sent it."""

    topic: str
    """`surroundings`, `cursor`, `instructions:` and a folder, or `mcp:` and a server."""
    text: str
    """The text."""


class MessageEntry(_Node):
    """A message."""

    type: Literal["message"]
    message: Message | SystemMessage
    """The message."""
    notes: NotRequired[list[Note]]
    """What the model was told along with the message. A front end does not show them."""


class ModelChangeEntry(_Node):
    """The model in use from here on."""

    type: Literal["model_change"]
    provider: str
    """The provider's name."""
    modelId: str
    """The provider's id for the model."""


class ThinkingLevelChangeEntry(_Node):
    """The thinking level in use from here on."""

    type: Literal["thinking_level_change"]
    thinkingLevel: str
    """How hard the model thinks."""


class CompactionEntry(_Node):
    """From here on, a summary stands in for the older entries."""

    type: Literal["compaction"]
    summary: str
    """The summary's text."""
    firstKeptEntryId: str
    """The first entry that stays in the context; its own id if none does."""
    tokensBefore: int
    """The size of the context before the compaction."""
    details: NotRequired[Any]
    """Any JSON, for front ends and extensions. The model never sees it."""
    usage: NotRequired[Usage]
    """The tokens that it took."""
    fromHook: NotRequired[bool]
    """Whether an extension wrote the summary."""


class BranchSummaryEntry(_Node):
    """A summary of the branch that was left to come here."""

    type: Literal["branch_summary"]
    fromId: str
    """The leaf of the branch that was left."""
    summary: str
    """The summary's text."""
    details: NotRequired[Any]
    """Any JSON, for front ends and extensions. The model never sees it."""
    usage: NotRequired[Usage]
    """The tokens that it took."""
    fromHook: NotRequired[bool]
    """Whether an extension wrote the summary."""


class CustomEntry(_Node):
    """An extension's data, or with `pi-rpc.leaf` a marker of where the leaf is."""

    type: Literal["custom"]
    customType: str
    """The kind, as its extension names it."""
    data: NotRequired[Any]
    """Any JSON."""


class CustomMessageEntry(_Node):
    """A message from an extension."""

    type: Literal["custom_message"]
    customType: str
    """The kind, as its extension names it."""
    content: str | list[UserBlock]
    """Text, or blocks."""
    display: bool
    """Whether a front end should show it."""
    details: NotRequired[Any]
    """Any JSON, for front ends and extensions. The model never sees it."""
    notes: NotRequired[list[Note]]
    """What the model was told along with the message. A front end does not show them."""


class LabelEntry(_Node):
    """Sets or clears a label. The last in the file counts."""

    type: Literal["label"]
    targetId: str
    """The entry that it applies to."""
    label: NotRequired[str]
    """The entry's label, if it has one."""


class SessionInfoEntry(_Node):
    """Sets or clears the session's name. The last in the file counts."""

    type: Literal["session_info"]
    name: NotRequired[str]
    """Its name."""


class Replacement(TypedDict):
    """What the model sees in place of a message's own content."""

    content: str | list[UserBlock | AssistantBlock]
    """Text, or blocks."""


class ContextEditEntry(_Node):
    """Hides an earlier message from the model, or replaces its content."""

    type: Literal["context_edit"]
    targetId: str
    """The entry that it applies to."""
    replacement: Replacement | None
    """Null hides the target from the model."""


class UsageEntry(_Node):
    """Tokens spent outside any message."""

    type: Literal["usage"]
    kind: str
    """What they were spent on."""
    provider: str
    """The provider's name."""
    model: str
    """The model's id."""
    usage: Usage
    """The tokens that it took."""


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
