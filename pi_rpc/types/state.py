"""Defines a session's state, its configuration, and the results of its methods."""

from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.children import Parent
from pi_rpc.types.errors import FailureKind
from pi_rpc.types.jsonio import JsonSchema
from pi_rpc.types.limits import LimitName, Limits
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.models import ModelInfo, ThinkingLevel
from pi_rpc.types.permission_rules import PermissionRules, RefusedCall
from pi_rpc.types.plan import PlanStep
from pi_rpc.types.records import Record, RecordWithOutput, Verbatim
from pi_rpc.types.usage import Usage
from pi_rpc.types.worktree import FileStatus as FileStatus
from pi_rpc.types.worktree import Worktree

OutputT = TypeVar("OutputT", default=Any)


class Diagnostic(Record):
    """Trouble that does not stop the work."""

    severity: Literal["info", "warning", "error"]
    """How serious it is."""
    message: str
    """For the user to read."""
    path: str | None = None
    """The file that it concerns."""
    code: Literal["untrusted_project", "session_locked"] | None = None
    """Set where a client can offer the cure: `session/reload` with `trustProject`, or for the
    locked session at `path` a takeover or a fork."""


Phase: TypeAlias = Literal[
    "idle", "turn", "compaction", "branching", "branch_summary", "shell", "switching", "attempts"
]
StreamingBehavior: TypeAlias = Literal["steer", "followUp"]
QueueName: TypeAlias = Literal["steer", "followUp", "nextTurn", "prompt"]
QueueMode: TypeAlias = Literal["one-at-a-time", "all"]
Permissions: TypeAlias = Literal["auto", "acceptEdits", "ask", "readOnly"]
SandboxMode: TypeAlias = Literal["workspace", "readOnly", "off"]
SandboxMechanism: TypeAlias = Literal["bubblewrap", "landlock", "none"]
Disposition: TypeAlias = Literal["started", "queued", "handled"]
Outcome: TypeAlias = Literal["completed", "aborted", "error"]
Position: TypeAlias = Literal["at", "before"]
ChangedBy: TypeAlias = Literal["agent", "user", "job", "unknown"]
CompactionReason: TypeAlias = Literal["manual", "threshold", "overflow"]
StartReason: TypeAlias = Literal["startup", "new", "resume", "fork", "reload"]
ShutdownReason: TypeAlias = Literal["quit", "new", "resume", "fork", "reload", "takenOver"]


class QueueItem(Record):
    """Input that was accepted and has not reached the model."""

    id: str
    """Its id."""
    queue: QueueName
    """Also the method that sends it again: `session/steer` for `steer`, and so on."""
    text: str
    """As it was typed, before hooks and templates."""
    images: Verbatim[list[ImageBlock]] | None = None
    """As they were sent."""
    attachments: list[Attachment] | None = None
    """As they were sent."""
    cursor: Cursor | None = None
    """As it was sent."""
    limits: Limits | None = None
    """As they were sent."""
    output_schema: JsonSchema | None = None
    """As it was sent."""


class ContextUsage(Record):
    """How full the model's window is."""

    tokens: int | None = None
    """Absent after a compaction, until a reply has measured the new context."""
    context_window: int
    """The most tokens that the model can hold."""
    percent: float | None = None
    """`tokens` as a share of the window; absent with it."""


class RunningCost(Record):
    """What a session has cost so far, on every branch and with its children and attempts."""

    total: float
    """US dollars, for the tokens that have a known price."""
    unknown: bool | None = None
    """True if some tokens have no known price, so that `total` is not the whole. Else absent."""


class ModelProblem(Record):
    """The error that a prompt would get now."""

    name: Literal["NoModel", "AuthRequired"]
    """The error's name."""
    message: str
    """For the user to read."""
    provider: str | None = None
    """With `AuthRequired`, the provider to log in to."""


class Configuration(Record):
    """Choices for this session only. What is absent is left as it is."""

    thinking_level: ThinkingLevel | None = None
    """Moved to the nearest level that the model has."""
    steering_mode: QueueMode | None = None
    """How many steering items one turn delivers."""
    follow_up_mode: QueueMode | None = None
    """How many follow-up items one turn delivers."""
    auto_compaction: bool | None = None
    """Whether to compact near the window's end and after an overflow."""
    auto_retry: bool | None = None
    """Whether to retry passing failures."""
    active_tools: list[str] | None = None
    """The tools that the model is offered. `+name` and `-name` adjust those that it has."""
    permissions: Permissions | None = None
    """Which tool calls may run unasked."""
    permission_rules: PermissionRules | None = None
    """They replace the rules that this session was given so, and add to all others."""
    sandbox: SandboxMode | None = None
    """What the model's commands and edits can change, from the next call on."""


class SandboxState(Record):
    """What confines the model's commands and edits."""

    mode: SandboxMode
    """`workspace` lets them change the project, and `readOnly` only temporary folders."""
    mechanism: SandboxMechanism
    """With `none`, nothing is confined, whatever the mode."""
    gaps: list[str] | None = None
    """What this mechanism cannot hold here, in words for the user."""


class Modes(Record):
    """The settings that a session can choose for itself, as they now stand."""

    steering_mode: QueueMode
    """How many steering items one turn delivers."""
    follow_up_mode: QueueMode
    """How many follow-up items one turn delivers."""
    auto_compaction: bool
    """Whether it compacts near the window's end and after an overflow."""
    auto_retry: bool
    """Whether it retries passing failures."""


class InterruptedCall(Record):
    """A tool call of an interrupted run whose result is not yet in the history."""

    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    title: str
    """One line that says what the call does."""
    status: Literal["pending", "mayHaveRun", "finished"]
    """A retry runs a `pending` call, with approval if it needs that. It repeats no other."""


class Interrupted(Record):
    """A run that was cut short by a kill or a close."""

    run_id: str | None = None
    """The id that it had. Absent if there is no record of it, as in a copied session file."""
    tool_calls: list[InterruptedCall]
    """The calls that were open, in their order."""

    def summary(self, how_to_go_on: str) -> str:
        """Returns a few lines that tell a user of the run, and what a retry would do."""
        fates = {"pending": "Still to run", "mayHaveRun": "May have run, and is not repeated"}
        calls = (each for each in self.tool_calls if each.status in fates)
        lines = [f"- {fates[each.status]}: {' '.join(each.title.split())[:200]}" for each in calls]
        return "\n".join([f"The last run was interrupted. {how_to_go_on}", *lines])


class SessionState(Modes):
    """A session at one instant."""

    session_id: str
    """The session's id."""
    session_file: str | None = None
    """Absent for a memory-only session. The file exists once there is work in it."""
    name: str | None = None
    """Its name."""
    cwd: str
    """The working directory."""
    parent: Parent | None = None
    """Present for a session that a call of `agent` started."""
    children: list[str] | None = None
    """The ids of its child sessions that are running. Absent if there are none."""
    worktree: Worktree | None = None
    """Present if the session works in a private copy of the project. `cwd` is then in the copy."""
    phase: Phase
    """What the session is doing."""
    run_id: str | None = None
    """The run in progress."""
    interrupted: Interrupted | None = None
    """Present while the last run is cut short. `session/retry` goes on with it."""
    leaf_id: str | None
    """The entry that the next one will hang on."""
    model: ModelInfo | None = None
    """The model that the next request goes to."""
    model_fallback_message: str | None = None
    """Why a resumed session does not have its own model."""
    model_problem: ModelProblem | None = None
    """Present while no prompt can be sent. Offer a login, or another model."""
    thinking_level: ThinkingLevel
    """How hard the model thinks."""
    thinking_levels: list[ThinkingLevel]
    """The levels that this model has."""
    active_tools: list[str]
    """The names of the tools that the model is offered."""
    permissions: Permissions
    """Which tool calls may run unasked."""
    permission_rules: PermissionRules | None = None
    """Those of the settings, the flags and `session/configure`, but not those that answers saved.
    Absent if there are none."""
    sandbox: SandboxState | None = None
    """What the model's commands and edits can change. Only an older recording lacks it."""
    queue: list[QueueItem]
    """The items of all three queues."""
    plan: list[PlanStep] | None = None
    """What the model last set with `todo` on this branch. Absent if there is none."""
    message_count: int
    """Messages in the current context."""
    context_usage: ContextUsage | None = None
    """Absent without a model."""
    cost: RunningCost | None = None
    """Absent until something is spent."""
    diagnostics: list[Diagnostic]
    """Trouble with the configuration or the session file."""


class RunError(Record):
    """Why a run failed."""

    kind: FailureKind
    """The kind of failure."""
    message: str
    """For the user to read."""
    limit: LimitName | None = None
    """With the kind `limit`, the one that ended the run."""


class PromptResult(RecordWithOutput, Generic[OutputT]):
    """What became of a prompt."""

    disposition: Disposition
    """Whether it started a run, was queued, or was dealt with by an extension."""
    run_id: str | None = None
    """The id of the run."""
    queue_id: str | None = None
    """The id of the queued item, if it was queued."""
    outcome: Outcome | Literal["cleared"] | None = None
    """The outcome of the run that delivered it; `cleared` if it left its queue undelivered."""
    aborted: bool | None = None
    """Whether the outcome is `aborted`."""
    error: RunError | None = None
    """Present if the outcome is `error`."""
    usage: Verbatim[Usage] | None = None
    """The tokens that it took."""
    cleared: list[QueueItem] | None = None
    """Input that was handed back."""
    changed_files: list[str] | None = None
    """As in `agent_settled`."""
    refused: list[RefusedCall] | None = None
    """As in `agent_settled`."""
    text: str | None = None
    """The text of the run's last reply."""
    output: OutputT | None = None
    """The answer to this prompt's `outputSchema`, once it is valid."""


class CompactionResult(Record):
    """What a compaction did. If a hook refused it, only `vetoed` is set."""

    summary: str | None = None
    """The summary's text."""
    first_kept_entry_id: str | None = None
    """The first entry that stays in the context; its own id if none does."""
    tokens_before: int | None = None
    """The size of the context before the compaction."""
    estimated_tokens_after: int | None = None
    """The estimated size of the context now."""
    usage: Verbatim[Usage] | None = None
    """The tokens that it took."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""
    vetoed: bool = False
    """Whether a hook refused, so that nothing changed."""


class RestoreFile(Record):
    """What a restore would do to one file."""

    path: str
    """Relative to cwd, unless outside it."""
    status: FileStatus
    """What the restore does to it: a file that the agent made is `deleted`."""
    changed_by: ChangedBy
    """`user` is anyone but this session's agent, and `job` a background job that it started."""
    action: Literal["restore", "conflict", "skip"]
    """A `conflict` fails the restore unless it is forced. A `skip` is left as it is."""
    reason: str | None = None
    """Why it is a conflict or is skipped, in words for the user."""


class BranchResult(Record):
    """Where a move in the tree ended."""

    leaf_id: str | None
    """The entry that the next one will hang on; null before the first."""
    vetoed: bool = False
    """Whether a hook refused, so that nothing changed."""
    editor_text: str | None = None
    """The user message that was stepped before, for the user to change and send again."""
    summary_entry_id: str | None = None
    """The entry of the summary, if one was made."""
    restored: list[str] | None = None
    """With `restoreFiles`, the files that were written or deleted. Relative to cwd if inside."""
    not_restored: list[str] | None = None
    """Files that were left as they are. A dry run says why."""
    files: list[RestoreFile] | None = None
    """With `dryRun`, each file that differs from what it was at that point."""


class UndoRestoreResult(Record):
    """What undoing a restore did."""

    restored: list[str]
    """The files that were written or deleted. Relative to cwd if inside."""
    not_restored: list[str] | None = None
    """Files that were left as they are."""
    entry_id: str | None = None
    """The leaf before the restore. Branch to it to take the conversation back as well."""


class FileDiff(Record):
    """What happened to one file."""

    path: str
    """Relative to cwd, unless outside it."""
    status: FileStatus
    """A renamed file is one deleted and one added."""
    patch: str | None = None
    """A unified diff. Absent if the file is binary or too large, or no line of it changed."""
    changed_by: Literal["unknown"] | None = None
    """Present if the change appeared while a command ran, and may be someone else's."""
