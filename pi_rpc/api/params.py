"""The parameters of methods, checked strictly and read as real clients spell them."""

import os
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field, model_validator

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
