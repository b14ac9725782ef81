"""What each hook is given, and what it may answer. Field names are pi's."""

from typing import Any, Literal

from pydantic import ConfigDict

from pi_rpc.types.clock import now_ms
from pi_rpc.types.entries import Entry
from pi_rpc.types.jsonio import JsonObject, as_json
from pi_rpc.types.messages import CustomMessage, ImageBlock, Message, UserBlock
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.state import CompactionReason, Position, StreamingBehavior
from pi_rpc.types.usage import Usage


class Answer(Record):
    """A misspelt field would otherwise be ignored, and a guard would then guard nothing."""

    model_config = ConfigDict(extra="forbid")


class InputEvent(Record):
    """The user's text, before skills and templates are expanded."""

    type: Literal["input"] = "input"
    text: str
    images: Verbatim[list[ImageBlock]]
    source: Literal["rpc"]
    streaming_behavior: StreamingBehavior | None = None


class InputResult(Answer):
    """The answer to `input`."""

    action: Literal["continue", "transform", "handled"] = "transform"
    text: str | None = None
    images: list[ImageBlock] | None = None


class CustomMessageDraft(Answer):
    """A message from an extension. The model reads it as the user's."""

    custom_type: str
    content: str | list[UserBlock]
    display: bool = True
    details: Any = None

    def to_message(self) -> CustomMessage:
        message: CustomMessage = as_json({"role": "custom", **self.to_json()})
        message["timestamp"] = now_ms()
        return message


class BeforeAgentStartEvent(Record):
    """A prompt is about to be delivered."""

    type: Literal["before_agent_start"] = "before_agent_start"
    prompt: str
    images: Verbatim[list[ImageBlock]]
    system_prompt: str


class BeforeAgentStartResult(Answer):
    """The answer to `before_agent_start`."""

    message: CustomMessageDraft | None = None
    system_prompt: str | None = None
    """For this run only."""


class ContextEvent(Record):
    """A copy of the messages of the next request."""

    type: Literal["context"] = "context"
    messages: Verbatim[list[Message]]


class ContextResult(Answer):
    messages: list[Verbatim[Message]] | None = None
    """For this request only."""


class ToolCallEvent(Record):
    """A tool is about to run."""

    type: Literal["tool_call"] = "tool_call"
    tool_call_id: str
    tool_name: str
    input: Verbatim[JsonObject]
    """The checked arguments. Change them in place to amend the call."""


class ToolCallResult(Answer):
    """The answer to `tool_call`."""

    block: bool = False
    reason: str | None = None
    terminate: bool | None = None
    input: JsonObject | None = None
    """In place of the arguments."""


class ToolResultEvent(Record):
    """A tool has run."""

    type: Literal["tool_result"] = "tool_result"
    tool_call_id: str
    tool_name: str
    input: Verbatim[JsonObject]
    content: Verbatim[list[UserBlock]]
    details: Any = None
    is_error: bool
    usage: Verbatim[Usage] | None = None


class ToolResultResult(Answer):
    """The answer to `tool_result`. What is absent stays as it is."""

    content: str | list[UserBlock] | None = None
    details: Any = None
    is_error: bool | None = None
    usage: Usage | None = None


class MessageEndResult(Answer):
    message: Verbatim[Message] | None = None
    """Of the same role."""


class UserBashEvent(Record):
    """The user is about to run a shell command."""

    type: Literal["user_bash"] = "user_bash"
    command: str
    exclude_from_context: bool
    cwd: str


class CommandOutcome(Answer):
    output: str
    exit_code: int | None = None
    cancelled: bool = False
    truncated: bool = False
    full_output_path: str | None = None


class UserBashResult(Answer):
    result: CommandOutcome | None = None
    """Stands in for running the command."""


class CancelResult(Answer):
    """The answer to `session_before_switch` or `session_before_fork`."""

    cancel: bool = False


class SessionBeforeSwitchEvent(Record):
    """Another session is about to become the current one."""

    type: Literal["session_before_switch"] = "session_before_switch"
    reason: Literal["new", "resume"]
    target_session_file: str | None = None


class SessionBeforeForkEvent(Record):
    """The session is about to be forked."""

    type: Literal["session_before_fork"] = "session_before_fork"
    entry_id: str | None
    position: Position


class FileOps(Record):
    """The files that tool calls named in the part to summarise."""

    read_files: list[str]
    modified_files: list[str]


class CompactionPreparation(Record):
    """Where a compaction would cut, and what it would summarise."""

    first_kept_entry_id: str
    messages_to_summarize: Verbatim[list[Message]]
    turn_prefix_messages: Verbatim[list[Message]]
    """The start of the turn that the cut falls in, if it falls inside one."""
    is_split_turn: bool
    tokens_before: int
    previous_summary: str | None = None
    file_ops: FileOps


class SessionBeforeCompactEvent(Record):
    """The context is about to be compacted."""

    type: Literal["session_before_compact"] = "session_before_compact"
    preparation: CompactionPreparation
    branch_entries: Verbatim[list[Entry]]
    custom_instructions: str | None = None
    reason: CompactionReason
    will_retry: bool


class SummaryDraft(Answer):
    """A summary to use in place of the model's."""

    summary: str
    details: Any = None
    usage: Usage | None = None


class CompactionDraft(SummaryDraft):
    """A compaction to store in place of the model's."""

    first_kept_entry_id: str | None = None
    """The preparation's, if absent."""
    tokens_before: int | None = None


class SessionBeforeCompactResult(CancelResult):
    """The answer to `session_before_compact`."""

    compaction: CompactionDraft | None = None


class TreePreparation(Record):
    """A move in the tree, and the entries that it leaves behind."""

    target_id: str | None
    old_leaf_id: str | None
    common_ancestor_id: str | None
    entries_to_summarize: Verbatim[list[Entry]]
    user_wants_summary: bool
    custom_instructions: str | None = None
    label: str | None = None


class SessionBeforeTreeEvent(Record):
    """The leaf is about to move."""

    type: Literal["session_before_tree"] = "session_before_tree"
    preparation: TreePreparation


class SessionBeforeTreeResult(CancelResult):
    """The answer to `session_before_tree`."""

    summary: SummaryDraft | None = None
    """Used only if the user asked for a summary."""
    custom_instructions: str | None = None
    label: str | None = None


class BeforeProviderRequestEvent(Record):
    """The body of a request to the provider. Answer with another to replace it."""

    type: Literal["before_provider_request"] = "before_provider_request"
    payload: Verbatim[JsonObject]


class BeforeProviderHeadersEvent(Record):
    """The headers of a request to the provider. Change them in place."""

    type: Literal["before_provider_headers"] = "before_provider_headers"
    headers: Verbatim[dict[str, str]]


class AfterProviderResponseEvent(Record):
    """The provider has begun to answer."""

    type: Literal["after_provider_response"] = "after_provider_response"
    status: int
    headers: dict[str, str]


class ResourcesDiscoverEvent(Record):
    """Skills and templates are about to be looked for."""

    type: Literal["resources_discover"] = "resources_discover"
    cwd: str
    reason: Literal["startup", "reload"]


class ResourcesDiscoverResult(Answer):
    skill_paths: tuple[str, ...] = ()
    prompt_paths: tuple[str, ...] = ()
