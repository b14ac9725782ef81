"""The parameters of each method, checked strictly and read as real clients spell them."""

import os
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from pi_rpc.session.export.save import ExportFormat
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.questions import Approval, DialogAnswer
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.schema_param import SchemaParam
from pi_rpc.types.state import Configuration, Position, StreamingBehavior
from pi_rpc.types.wire_text import real_name


def _fit_for_a_path(text: str) -> str:
    with suppress(UnicodeError):
        if b"\0" not in os.fsencode(text):
            return real_name(text)
    raise ValueError("has a character that no path can hold")


PathText: TypeAlias = Annotated[str, AfterValidator(_fit_for_a_path)]


class Params(Record):
    """No parameters."""

    model_config = ConfigDict(strict=True, extra="forbid", validate_by_name=False)

    @model_validator(mode="before")
    @classmethod
    def _as_clients_mean_it(cls, value: object) -> object:
        # Lua cannot tell an empty object from an empty list; Emacs writes nothing as null.
        if value is None or value == [] or value == [None]:
            return {}
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None and key != "_meta"}
        return value


class SessionParams(Params):
    """The parameters of a method that acts on a session."""

    session_id: str | None = None
    """An open session. Default: the current one, which is created on first use."""


class PageParams(SessionParams):
    """The parameters of a list."""

    cursor: str | None = None
    """The `nextCursor` of the page before."""
    limit: Annotated[int, Field(ge=1)] | None = None
    """The most items to give. Default: all."""


class ListModelsParams(PageParams):
    """The parameters of `models/list`."""

    query: str | None = None
    """Search every provider, usable or not, for the models whose `provider/id` or name has each of
    these words. An empty text finds them all."""


class SearchFilesParams(SessionParams):
    """The parameters of `files/search`."""

    query: Annotated[str, Field(max_length=1000)]
    """Letters of the path, in order and in any case. Each word must match. Empty finds all."""
    limit: Annotated[int, Field(ge=1)] = 50
    """The most files to give."""


class Image(Params):
    """PNG, JPEG, GIF, WebP or BMP. A large one is shrunk."""

    type: Literal["image"] = "image"
    data: str
    """Base64."""
    mime_type: str
    """The type is read from the bytes in the end, so a wrong one does no harm."""

    def to_block(self) -> ImageBlock:
        return {"type": "image", "data": self.data, "mimeType": self.mime_type}


class PositionParams(Params):
    """A position in a document, as in LSP."""

    line: Annotated[int, Field(ge=0)]
    """From 0."""
    character: Annotated[int, Field(ge=0)]
    """From 0, in the position encoding that `initialize` settled on."""


class RangeParams(Params):
    """A range in a document, as in LSP."""

    start: PositionParams
    """The first position in it."""
    end: PositionParams
    """The first position after it."""


class AttachmentParams(Params):
    """A file, or part of one, to show to the model."""

    uri: str
    """A `file:` URI, or that of any open document."""
    range: RangeParams | None = None
    """Default: all of it."""
    passage: str | None = None
    """The text that `range` held, which input that is handed back carries. If the range no longer
    holds it, the lines that do are attached, or all of the file if they cannot be told."""

    def to_attachment(self) -> Attachment:
        return Attachment.model_validate(self.to_json())


class CursorParams(Params, Cursor):
    """The place where the user is, which gives "this function" a meaning."""


class LimitsParams(Params, Limits):
    """What one run may use. A limit that is absent is that of the flags or the settings, if any."""


class RetryParams(SessionParams):
    """The parameters of a method that can start a run."""

    wait: bool = False
    """Answer when the run has settled rather than at once."""
    limits: LimitsParams | None = None
    """The run's limits. Input that joins a run can only tighten them, from its delivery on."""


class PromptParams(RetryParams):
    """Input for the model."""

    text: str = ""
    """May be blank only if there are images or attachments."""
    images: list[Image] = Field(default_factory=list)
    """Shown to the model after the text."""
    attachments: list[AttachmentParams] = Field(default_factory=list)
    """Read when the input is accepted, from the editor's text if the document is open."""
    cursor: CursorParams | None = None
    """Only the model is told of it. It is no part of the user's message."""
    streaming_behavior: StreamingBehavior | None = None
    """The queue to wait in if the session is busy. Without it, a busy session refuses."""
    output_schema: SchemaParam | None = None
    """A JSON Schema that the final answer must meet. The answer is then in `output`."""


class QueueParams(PromptParams):
    """Input for one of the queues of a run."""

    run_id: str | None = None
    """Fail with `NoActiveRun` unless this run is still going."""


class NextTurnParams(SessionParams):
    """Input to send with the next prompt."""

    text: str
    """The message."""


class ClearQueueParams(SessionParams):
    """Which queued items to take back."""

    ids: list[str] | None = None
    """Default: all of them."""


class AbortParams(SessionParams):
    """How to abort."""

    keep_queue: bool = False
    """Leave steering and follow-up items queued, to go with the next run."""
    run_id: str | None = None
    """Stop only this run. If it is over, nothing happens."""


class AnswerParams(Params):
    """The answer to a question that the client put off."""

    question_id: str
    """The `id` of the request that asks it, which its withdrawal names too."""
    answer: Verbatim[Approval | DialogAnswer] | None = None
    """What the response would have held. One that is absent or malformed is a refusal."""


class LogoutParams(Params):
    """The provider to log out of."""

    provider: str
    """A `provider` of `auth/list`."""


class LoginParams(Params):
    """The provider to log in to, and with what."""

    provider: str
    """A `provider` of `auth/list`."""
    api_key: str | None = Field(default=None, repr=False)
    """The key itself. It is never read as a variable or a command."""
    redirect_url: str | None = Field(default=None, repr=False)
    """Finishes the sign-in that is waiting, with the address at which the browser ended."""

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.api_key is not None and self.redirect_url is not None:
            raise ValueError("give only one of apiKey and redirectUrl")
        return self


class CompactParams(SessionParams):
    """How to compact."""

    instructions: str | None = None
    """What the summary should take particular care of."""


class BranchParams(SessionParams):
    """Where to move the leaf."""

    entry_id: str | None = None
    """Give this or `toStart`."""
    to_start: bool = False
    """Move to before the first entry."""
    position: Position = "at"
    """`before` moves to the entry's parent."""
    summarize: bool = False
    """Attach a summary of the branch that is left."""
    instructions: str | None = None
    """What the summary should take particular care of."""
    label: str | None = None
    """Goes on the summary if there is one, else on the entry."""
    restore_files: bool = False
    """Also put the files that the agent changed back as they were at that point."""
    paths: list[PathText] | None = None
    """Restore only these files and folders, relative to cwd or absolute. Implies `restoreFiles`."""
    dry_run: bool = False
    """Change nothing, and give the `files` that a restore would change."""
    force: bool = False
    """Restore even the files that someone else may have changed. They are backed up first."""


class UndoRestoreParams(SessionParams):
    """How to undo the last restore."""

    force: bool = False
    """Put back even the files that have changed since. They are backed up first."""


class ApplyParams(SessionParams):
    """Which of a private copy's work to apply."""

    paths: list[PathText] | None = None
    """Only these files and folders, as `session/diff` names them. The rest stays unapplied."""
    dry_run: bool = False
    """Change nothing, and list what would happen to each file."""
    allow_protected: bool = False
    """Also apply files that can grant rights or run by themselves, unnamed by `paths`."""


class DiffParams(SessionParams):
    """Two entries. With neither, the last run."""

    from_: str | None = Field(default=None, alias="from")
    """By default the last prompt before `to`."""
    to: str | None = None
    """By default the leaf."""
    from_start: bool = False
    """In place of entries: all that the session has done to files, less what was restored."""


class SwitchParams(SessionParams):
    """The parameters of a method that makes another session current."""

    keep_open: bool = False
    """Leave the session addressed open, and running if it is."""


class ForkParams(SwitchParams):
    """Where to fork."""

    entry_id: str | None = None
    """Default: the leaf."""
    position: Position = "at"
    """`before` ends the copy at the entry's parent."""
    worktree: bool = False
    """Work in a private copy of the project, as it was at that entry."""
    session: PathText | None = None
    """Fork this stored session, by path or id, even if another process has it open."""


class NewParams(SwitchParams):
    """What kind of session to start."""

    cwd: PathText | None = None
    """Default: that of the session addressed, or the original if that is in a private copy."""
    in_memory: bool = False
    """Store nothing. The successor of a memory-only session is always memory-only."""
    parent_session: PathText | None = None
    """The path of a session to name as its parent."""
    worktree: bool = False
    """Work in a private copy of the project."""


class ResumeParams(SwitchParams):
    """Which session to open."""

    session: PathText
    """A path, an id, or the start of an id."""
    cwd: PathText | None = None
    """Where to work if the session's own directory is gone."""
    take_over: bool = False
    """If another server has it open, have that one close it, and wait up to 8 s for that."""


class ImportParams(SwitchParams):
    """Which file to copy and open."""

    path: PathText
    """A session file."""
    cwd: PathText | None = None
    """The copy's working directory. Default: the file's own."""


class ExportParams(SessionParams):
    """Where and how to write the session."""

    path: PathText
    """Relative to the session's working directory."""
    format: ExportFormat | None = None
    """Default: by the path's suffix, else `jsonl`."""
    overwrite: bool = False
    """Without it, an existing file is a `Conflict`."""


class DeleteParams(Params):
    """Which session to delete."""

    session: PathText
    """A path, an id, or the start of an id."""


class ListParams(PageParams):
    """Which stored sessions to list."""

    cwd: PathText | None = None
    """Default: that of the session addressed."""
    all: bool = False
    """List the sessions of every directory."""
    query: str | None = None
    """Text to look for in names, ids and messages, in any letter case."""


class SnapshotParams(SessionParams):
    """How much to redraw."""

    limit: Annotated[int, Field(ge=0)] | None = None
    """How many of the latest messages to give. Default: all."""
    history: bool = False
    """Give the last page of `session/history` in place of the context."""


class EntriesParams(PageParams):
    """Which entries to give. `cursor` may be any entry's id."""

    branch_only: bool = False
    """Give only the path from the root to the leaf."""


class LabelParams(SessionParams):
    """A label for an entry."""

    entry_id: str
    """On any branch."""
    label: str | None = None
    """Absent or empty, it clears the label."""


class RenameParams(SessionParams):
    """A name for the session."""

    name: str | None = None
    """Absent or blank, it clears the name."""


class BashParams(SessionParams):
    """A command of the user's own."""

    command: str
    """For the shell, in the session's working directory."""
    exclude_from_context: bool = False
    """Keep it in the history and never send it to the model."""


class ModelChangeParams(SessionParams):
    """The parameters of a method that changes the model."""

    save_default: bool = False
    """Also make it the default for new sessions, in the user's settings."""


class SetModelParams(ModelChangeParams):
    """Which model to use."""

    model: str
    """`provider/id`, or the id of a listed model."""


class CycleModelParams(ModelChangeParams):
    """Which way to go round the models."""

    backward: bool = False
    """Go to the model before."""


class ConfigureParams(Configuration, SessionParams):
    """Choices for this session only. What is absent is left as it is."""

    model_config = SessionParams.model_config


class ReloadParams(SessionParams):
    """How to reload."""

    trust_project: bool = False
    """Trust the project's `.pi` folder, now and in future."""


def given_fields(params: SessionParams) -> dict[str, Any]:
    """Returns the parameters as keyword arguments for the session addressed."""
    return {name: value for name, value in params if name != "session_id"}


class JobParams(SessionParams):
    """The parameters of `jobs/stop`."""

    job_id: str
    """The job's id."""


class ToolCallParams(SessionParams):
    """The parameters of a method that acts on one call of `bash`."""

    tool_call_id: str
    """A call whose `tool_execution_start` has come, and whose end has not."""
