"""Defines every event of a session. Each dialect trims these for its own wire."""

from typing import Any, Literal, TypeAlias

from pi_rpc.types.attempts import Attempt, AttemptsResult
from pi_rpc.types.children import Parent
from pi_rpc.types.entries import Entry
from pi_rpc.types.jobs import Job
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import (
    AssistantMessage,
    AssistantMessageEvent,
    Message,
    ToolResultMessage,
)
from pi_rpc.types.models import ModelInfo, ThinkingLevel
from pi_rpc.types.permission_rules import RefusedCall
from pi_rpc.types.plan import PlanStep
from pi_rpc.types.records import Record, RecordWithOutput, Verbatim
from pi_rpc.types.state import (
    CompactionReason,
    CompactionResult,
    ContextUsage,
    Diagnostic,
    Outcome,
    Phase,
    QueueItem,
    RunError,
    ShutdownReason,
    StartReason,
)
from pi_rpc.types.tools import Location, ToolKind, ToolResult
from pi_rpc.types.usage import Usage


class AgentStart(Record):
    """The loop starts. A run has one more of these for each retry."""

    type: Literal["agent_start"] = "agent_start"


class AgentEnd(Record):
    """The loop stopped. This is not the end of the run: `agent_settled` is."""

    type: Literal["agent_end"] = "agent_end"
    messages: Verbatim[list[Message]]
    entry_ids: list[str]
    will_retry: bool


class AgentSettled(RecordWithOutput):
    """The run is over: the last event of a run, sent exactly once."""

    type: Literal["agent_settled"] = "agent_settled"
    run_id: str
    """The id of the run."""
    outcome: Outcome
    """How the run ended."""
    aborted: bool
    """Whether the outcome is `aborted`."""
    error: RunError | None = None
    """Present if the outcome is `error`."""
    usage: Verbatim[Usage]
    """The tokens of the whole run: replies, tools and summaries."""
    cleared: list[QueueItem] | None = None
    """What a failed or aborted run left undelivered."""
    changed_files: list[str] | None = None
    """Relative to cwd, unless outside it. Absent if the run only read, or lacks a checkpoint."""
    refused: list[RefusedCall] | None = None
    """The calls that a rule denied, or that needed approval when there was nobody to ask."""
    output: Any = None
    """The valid answer to the run's `outputSchema`; of several, the last."""


class TurnStart(Record):
    """A turn is one reply with the input before it and the results of its tool calls."""

    type: Literal["turn_start"] = "turn_start"


class TurnEnd(Record):
    """The reply and its tool results are stored."""

    type: Literal["turn_end"] = "turn_end"
    message: Verbatim[AssistantMessage]
    tool_results: Verbatim[list[ToolResultMessage]]
    entry_ids: list[str]


class MessageStart(Record):
    """A message begins. A `message_end` always follows."""

    type: Literal["message_start"] = "message_start"
    message: Verbatim[Message]
    queue_id: str | None = None
    """The queued item that this message delivers."""


class MessageUpdate(Record):
    """A piece of the reply in progress."""

    type: Literal["message_update"] = "message_update"
    assistant_message_event: Verbatim[AssistantMessageEvent]
    """The piece."""


class MessageEnd(Record):
    """A whole message. It is in the session file before this event leaves the process."""

    type: Literal["message_end"] = "message_end"
    message: Verbatim[Message]
    """The message as it is stored."""
    entry_id: str
    """The id of its entry."""


class ToolExecutionStart(Record):
    """A tool call is taken up. A `tool_execution_end` always follows."""

    type: Literal["tool_execution_start"] = "tool_execution_start"
    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    args: Verbatim[JsonObject]
    """As the model sent them."""
    title: str
    """One line to show."""
    kind: ToolKind
    """What sort of thing the tool does."""
    locations: list[Location] | None = None
    """The files that it touches."""


class ToolExecutionUpdate(Record):
    """New output of a running tool."""

    type: Literal["tool_execution_update"] = "tool_execution_update"
    tool_call_id: str
    """The id of the tool call."""
    delta: str
    """The new output."""
    skipped_bytes: int | None = None
    """Output that came before `delta` and was left out, because it came too fast."""


class ToolExecutionEnd(Record):
    """A tool call is over."""

    type: Literal["tool_execution_end"] = "tool_execution_end"
    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    result: ToolResult
    """What the tool gave."""
    is_error: bool
    """Whether the call failed."""
    duration_ms: int | None = None
    """Absent if the tool was never run."""


class BashExecutionUpdate(Record):
    """New output of a command that the user ran."""

    type: Literal["bash_execution_update"] = "bash_execution_update"
    id: str
    """Tells apart commands that run at the same time."""
    delta: str
    """The new output."""
    skipped_bytes: int | None = None
    """Output that came before `delta` and was left out, because it came too fast."""


class JobStart(Record):
    """A command of the model's became a background job. A `job_end` always follows."""

    type: Literal["job_start"] = "job_start"
    job: Job
    """The job."""


class JobEnd(Record):
    """A background job is over. This can come at any time, also between runs."""

    type: Literal["job_end"] = "job_end"
    job: Job
    """The job, with how it ended."""


class QueueUpdate(Record):
    """The queues changed. These are their whole contents."""

    type: Literal["queue_update"] = "queue_update"
    steering: list[str]
    """The text of each steering item."""
    follow_up: list[str]
    """The text of each follow-up item."""
    items: list[QueueItem]
    """The items of all three queues."""


class InputReturned(Record):
    """Input for the user's input box. Only a client that declared `handBack` is sent this."""

    type: Literal["input_returned"] = "input_returned"
    reason: Literal["undelivered", "resumed", "rewound"]
    """It left its queue unsent; it was queued when the session last ended; or it is the prompt
    that a branch or a fork stepped before."""
    items: list[QueueItem]
    """In the order in which they were typed."""


class CompactionStart(Record):
    """Older messages are being summarised. A `compaction_end` always follows."""

    type: Literal["compaction_start"] = "compaction_start"
    reason: CompactionReason
    """What brought it about."""


class CompactionEnd(Record):
    """A compaction is over. Without a `result` it changed nothing."""

    type: Literal["compaction_end"] = "compaction_end"
    reason: CompactionReason
    """What brought it about."""
    result: CompactionResult | None = None
    """Absent if it failed or was aborted."""
    aborted: bool = False
    """Also true if a hook refused it."""
    will_retry: bool = False
    """Whether the request that overflowed is now sent again."""
    error_message: str | None = None
    """What went wrong, if anything did."""


class RetryWait(Record):
    attempt: int
    """From 1."""
    max_attempts: int
    """The most retries that there will be."""
    delay_ms: int
    """The wait, in milliseconds."""
    error_message: str
    """What went wrong, if anything did."""


class AutoRetryStart(RetryWait):
    """A reply failed and will be asked for again after a wait."""

    type: Literal["auto_retry_start"] = "auto_retry_start"

    def summary(self) -> str:
        """Returns a sentence for the user."""
        return f"{self.error_message} Trying again in {self.delay_ms / 1000:g} s."


class AutoRetryEnd(Record):
    """The retries are over."""

    type: Literal["auto_retry_end"] = "auto_retry_end"
    success: bool
    """Whether a good reply came."""
    attempt: int
    """How many retries there were."""
    final_error: str | None = None
    """Why the retries ended, if not in success."""


class SummarizationRetryScheduled(RetryWait):
    """A summary failed and will be asked for again after a wait."""

    type: Literal["summarization_retry_scheduled"] = "summarization_retry_scheduled"


class SummarizationRetryAttemptStart(Record):
    """The wait is over and the summary is asked for again."""

    type: Literal["summarization_retry_attempt_start"] = "summarization_retry_attempt_start"
    source: Literal["compaction", "branchSummary"]
    """What the summary is for."""
    reason: CompactionReason | None = None
    """What brought it about."""


class SummarizationRetryFinished(Record):
    """The retries of a summary are over."""

    type: Literal["summarization_retry_finished"] = "summarization_retry_finished"


class EntryAppended(Record):
    """An extension stored an entry, or a failed reply was hidden from the model."""

    type: Literal["entry_appended"] = "entry_appended"
    entry: Verbatim[Entry]
    """The entry as it is stored."""


class SessionInfoChanged(Record):
    """The session was named, or its name was cleared."""

    type: Literal["session_info_changed"] = "session_info_changed"
    name: str | None = None
    """Its name."""


class ThinkingLevelChanged(Record):
    """The next request will use another thinking level."""

    type: Literal["thinking_level_changed"] = "thinking_level_changed"
    level: ThinkingLevel
    """The new level."""


class ModelSelect(Record):
    """The next request will go to another model."""

    type: Literal["model_select"] = "model_select"
    model: ModelInfo
    """The model that the next request goes to."""
    previous_model: ModelInfo | None = None
    """The model until now."""
    source: Literal["set", "cycle", "restore"]
    """How it was chosen."""
    context_usage: ContextUsage
    """The usage of this model's window."""


class PhaseChanged(Record):
    """The session took up or finished a piece of work."""

    type: Literal["phase_changed"] = "phase_changed"
    phase: Phase
    """What the session is doing."""


class SessionStart(Record):
    """The session is open, and is the current one."""

    type: Literal["session_start"] = "session_start"
    reason: StartReason
    """What brought it about."""
    previous_session_id: str | None = None
    """The session that was current until now."""


class SessionOpen(Record):
    """The session is open beside the others, as a child or an attempt. It is not the current one.

    This comes in place of `session_start`.
    """

    type: Literal["session_open"] = "session_open"
    parent: Parent | None = None
    """Present for a child."""


class ChildStart(Record):
    """A call of `agent` has opened its child. The child is closed before the call ends."""

    type: Literal["child_start"] = "child_start"
    tool_call_id: str
    """The id of the tool call."""
    child_session_id: str
    """The child's own events have this `sessionId`."""


class AttemptsStart(Record):
    """The session gives a prompt to several attempts. An `attempts_end` always follows."""

    type: Literal["attempts_start"] = "attempts_start"
    attempts: list[Attempt]
    """All of them, each still `starting`."""
    check: str | None = None
    """The command that judges them."""


class AttemptUpdate(Record):
    """An attempt has another status, or has finished a turn."""

    type: Literal["attempt_update"] = "attempt_update"
    attempt: Attempt
    """It replaces the one of the same `number`."""


class AttemptsEnd(Record):
    """The attempts are over, and the session is free again."""

    type: Literal["attempts_end"] = "attempts_end"
    result: AttemptsResult
    """What came of them."""


class SessionSelect(Record):
    """The session, which was open already, is the current one again."""

    type: Literal["session_select"] = "session_select"
    previous_session_id: str | None = None
    """The session that was current until now."""


class SessionShutdown(Record):
    """The session is closing."""

    type: Literal["session_shutdown"] = "session_shutdown"
    reason: ShutdownReason
    """What brought it about."""
    cleared: list[QueueItem] | None = None
    """What was still queued."""


class SessionTree(Record):
    """The leaf moved, so the context is another."""

    type: Literal["session_tree"] = "session_tree"
    old_leaf_id: str | None
    """The leaf before the move."""
    new_leaf_id: str | None
    """The leaf after the move."""


class PlanUpdate(Record):
    """The model changed its plan with `todo`, or the leaf moved to where the plan is another."""

    type: Literal["plan_update"] = "plan_update"
    plan: list[PlanStep]
    """The whole plan. It is empty if there is none."""


class DiagnosticEvent(Diagnostic):
    """Trouble that the user should hear of. It is also in the state's `diagnostics`."""

    type: Literal["diagnostic"] = "diagnostic"

    def summary(self) -> str:
        """Returns the message for the user, after the path if the message does not name that."""
        is_named = self.path is None or self.path in self.message
        return self.message if is_named else f"{self.path}: {self.message}"


class Notice(Record):
    """Something to tell the user: an extension's words, or that a resumed session has input."""

    type: Literal["notice"] = "notice"
    level: Literal["info", "warning", "error"]
    """How prominently to show it."""
    message: str
    """For the user to read."""


class ExtensionFailed(Record):
    """An extension raised, gave a wrong answer or did not return."""

    type: Literal["extension_error"] = "extension_error"
    extension_path: str
    """The extension's file or entry point."""
    event: str
    """The hook, `/command` or `tool:name` that it was handling."""
    error: str
    """What went wrong."""

    def summary(self) -> str:
        """Returns a sentence for the user."""
        return f"{self.extension_path} failed in {self.event}: {self.error}"


EventWithoutMessages: TypeAlias = (
    AgentStart
    | AgentSettled
    | TurnStart
    | MessageUpdate
    | ToolExecutionStart
    | ToolExecutionUpdate
    | ToolExecutionEnd
    | BashExecutionUpdate
    | JobStart
    | JobEnd
    | QueueUpdate
    | InputReturned
    | CompactionStart
    | CompactionEnd
    | AutoRetryStart
    | AutoRetryEnd
    | SummarizationRetryScheduled
    | SummarizationRetryAttemptStart
    | SummarizationRetryFinished
    | EntryAppended
    | SessionInfoChanged
    | ThinkingLevelChanged
    | ModelSelect
    | PhaseChanged
    | SessionStart
    | SessionOpen
    | ChildStart
    | AttemptsStart
    | AttemptUpdate
    | AttemptsEnd
    | SessionSelect
    | SessionShutdown
    | SessionTree
    | PlanUpdate
    | DiagnosticEvent
    | Notice
    | ExtensionFailed
)
SessionEvent: TypeAlias = EventWithoutMessages | MessageStart | MessageEnd | TurnEnd | AgentEnd
