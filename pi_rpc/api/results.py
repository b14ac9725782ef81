"""The results that exist only on the wire, and how a list is cut into pages."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from pydantic import Field

from pi_rpc.api.params import PageParams
from pi_rpc.session.prompt_input import CommandInfo
from pi_rpc.store.listing import SessionSummary
from pi_rpc.store.tree import TreeNode
from pi_rpc.types.attempts import Attempt
from pi_rpc.types.auth import AuthStatus
from pi_rpc.types.entries import Entry
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.events import ToolExecutionStart
from pi_rpc.types.jobs import Job
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantMessage, Message
from pi_rpc.types.models import ModelInfo
from pi_rpc.types.questions import ApprovalRequest
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.state import FileDiff, QueueItem, SessionState
from pi_rpc.types.tools import Location, ToolKind
from pi_rpc.types.worktree import StoredWorktree

PROTOCOL_VERSION = 1

ContextMessage: TypeAlias = Annotated[
    Message,
    Field(
        json_schema_extra={
            "properties": {"entryId": {"type": "string", "description": "The entry behind it."}},
            "required": ["entryId"],
        }
    ),
]


class Done(Record):
    """An empty object."""


class FoundFile(Record):
    """A file that a search found."""

    path: str
    """Relative to the working directory."""


class FoundFiles(Record):
    """The files that match a query."""

    files: list[FoundFile]
    """The best comes first."""


class JobList(Record):
    """The background jobs that are running."""

    jobs: list[Job]
    """The oldest comes first."""


class AuthList(Record):
    """The providers and their credentials."""

    providers: list[AuthStatus]
    """The built-in ones, those of `models.json`, and those of the current session's extensions."""


class ServerInfo(Record):
    """The server's name and version, as in LSP."""

    name: str
    """Its name."""
    version: str
    """The version of the program."""


class InitializeResult(Record):
    """What the server is, and its first session."""

    protocol_version: int
    """The version of this protocol."""
    server_info: ServerInfo
    """The server's name and version."""
    capabilities: dict[str, Any]
    """LSP's server capabilities."""
    methods: list[str]
    """Every method that the server answers."""
    session: SessionState
    """The first session."""


class OpenRpcDocument(Record):
    """The protocol, for programs."""

    openrpc: str
    """The version of OpenRPC."""
    info: Verbatim[JsonObject]
    """Its `version` is the protocol's."""
    methods: Verbatim[list[JsonObject]]
    """What the client may send."""
    client_methods: Verbatim[list[JsonObject]] = Field(
        serialization_alias="x-client-methods", validation_alias="x-client-methods"
    )
    """What the server may send."""
    error_data: Verbatim[JsonObject] = Field(
        serialization_alias="x-error-data", validation_alias="x-error-data"
    )
    """The schema of each error's `data`, by the error's name."""
    components: Verbatim[JsonObject]
    """The schemas and errors that the methods refer to."""


class Queued(Record):
    """The input waits in its queue."""

    queue_id: str
    """The id of the queued item, if it was queued."""


class Cleared(Record):
    """Input that is handed back."""

    cleared: list[QueueItem]
    """The items, in the order in which they were queued."""


class Switched(Record):
    """The session that is current now."""

    state: SessionState
    """The session's state."""
    vetoed: bool
    """Whether a hook refused, so that `state` is the old session's."""
    editor_text: str | None = None
    """The user message that a fork stepped before."""


class Discarded(Record):
    """What discarding a private copy's work did."""

    discarded: list[str]
    """The files of the copy that were put back."""


class Worktrees(Record):
    """The private copies on the disk."""

    worktrees: list[StoredWorktree]
    """Each is in use or has unapplied work."""


class Diff(Record):
    """What the agent did to files."""

    files: list[FileDiff]
    """In the order of their paths."""


class Exported(Record):
    """Where the export is."""

    path: str
    """The file's absolute path."""


class Page(Record):
    """Part of a list."""

    next_cursor: str | None = None
    """Absent on the last page."""


class Messages(Page):
    """The current context."""

    messages: Verbatim[list[ContextMessage]]
    """The oldest first."""


class Entries(Page):
    """Entries as they are stored."""

    entries: Verbatim[list[Entry]]
    """This page of the list."""
    leaf_id: str | None
    """The entry that the next one will hang on; null before the first."""


class Tree(Page):
    """Every branch in outline. A parent comes before its children."""

    nodes: list[TreeNode]
    """This page of the list."""
    leaf_id: str | None
    """The entry that the next one will hang on; null before the first."""


class Sessions(Page):
    """Stored sessions, the latest first."""

    sessions: list[SessionSummary]
    """This page of the list."""


class ListedModel(ModelInfo):
    """A model, and whether it can be used."""

    available: bool
    """Whether a prompt can be sent to it."""
    unavailable_reason: str | None = None
    """What to set so that it can."""


class Models(Page):
    """Every model that the session knows of."""

    models: list[ListedModel]
    """This page of the list."""


class ListedTool(Record):
    """A tool, and whether the model is offered it."""

    name: str
    """Its name."""
    description: str
    """What it does."""
    parameters: Verbatim[JsonObject]
    """A JSON Schema."""
    kind: ToolKind
    """What sort of thing the tool does."""
    read_only: bool
    """Whether it changes nothing."""
    active: bool
    """Whether the model is offered it."""


class Tools(Page):
    """Every tool that the session has."""

    tools: list[ListedTool]
    """This page of the list."""


class Commands(Page):
    """What a prompt can start with a slash."""

    commands: list[CommandInfo]
    """This page of the list."""


class RunningTool(ToolExecutionStart):
    """The start event of a call that has not ended."""

    output: str
    """What it has printed so far; of a flood, only the end."""
    started_at: int | None = None
    """When it was taken up, or approved if it needed that, in Unix milliseconds."""


CallStatus: TypeAlias = Literal["pending", "running", "done", "failed", "denied", "interrupted"]


class StoredToolCall(Record):
    """How to show a call in a stored reply, as its `tool_execution_start` did."""

    entry_id: str
    """The id of the reply's entry. Some models use a call's id again in a later one."""
    tool_call_id: str
    """The id of the tool call."""
    title: str
    """One line to show."""
    kind: ToolKind
    """What sort of thing the tool does."""
    locations: list[Location] | None = None
    """The files that it touches."""
    status: CallStatus | None = None
    """An `interrupted` call has no result, and no run is working on it."""


class History(Page):
    """Messages of the branch as they happened, compacted or not. The next page is earlier."""

    messages: Verbatim[list[ContextMessage]]
    """The oldest first. A compaction's summary stands where the compaction took place."""
    tool_calls: list[StoredToolCall]
    """One for each call in `messages`, in their order. Its result is on the same page."""


class Snapshot(Record):
    """All that is needed to redraw a session. It reflects exactly the events up to `seq`."""

    seq: int
    """The number of the last event that it reflects."""
    state: SessionState
    """The session's state."""
    messages: Verbatim[list[ContextMessage]]
    """The latest of the context, or with `history` of the whole branch."""
    next_cursor: str | None = None
    """With `history`, the `cursor` for the earlier messages, if there are any."""
    tool_calls: list[StoredToolCall]
    """One for each call in `messages`, in their order."""
    streaming_message: Verbatim[AssistantMessage] | None = None
    """The reply so far. An unfinished tool call has its text so far in `partialJson`."""
    running_tools: list[RunningTool]
    """The tool calls that have started and not ended."""
    pending_approvals: list[ApprovalRequest]
    """The params of the approval requests that wait for an answer."""
    attempts: list[Attempt] | None = None
    """Present from `attempts_start` to `attempts_end`."""


T = TypeVar("T")


def page_of(
    items: Sequence[T], key: Callable[[T], str], params: PageParams
) -> tuple[list[T], str | None]:
    """Returns the page asked for, and the cursor of the next."""
    if params.cursor is not None:
        found = next(
            (index for index, item in enumerate(items) if key(item) == params.cursor), None
        )
        if found is None:
            raise InvalidParamsError("cursor", "is not in the list, or no longer is; start again")
        items = items[found + 1 :]
    return first_page(items, key, params.limit)


def first_page(
    items: Sequence[T], key: Callable[[T], str], limit: int | None
) -> tuple[list[T], str | None]:
    page = list(items[:limit])
    return page, key(page[-1]) if len(page) < len(items) else None
