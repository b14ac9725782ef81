"""The parameters of `initialize`: what a client wants, and what it can do."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from pydantic import ConfigDict, Field, field_validator

from pi_rpc.api.params import Params, PathText
from pi_rpc.extensions.hook_table import CLIENT_HOOKS
from pi_rpc.types.jsonio import JsonObject

if TYPE_CHECKING:  # A type checker cannot read the table.
    ClientHookName: TypeAlias = str
else:
    ClientHookName = Literal[*CLIENT_HOOKS]
_Milliseconds: TypeAlias = Annotated[int, Field(ge=1, le=86_400_000)]
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")


class ClientTool(Params):
    """A tool that the client runs, through `client/tool`."""

    name: Annotated[str, Field(pattern=r"^[a-zA-Z0-9_-]{1,64}$")]
    """It may be that of a built-in tool, which it then replaces."""
    description: str
    """For the model."""
    parameters: JsonObject
    """A JSON Schema of an object."""
    read_only: bool = False
    """It changes nothing, so it needs no approval."""
    timeout_ms: _Milliseconds = 60_000
    """How long to wait for each answer."""

    @field_validator("parameters", mode="before")
    @classmethod
    def _as_object_schema(cls, schema: object) -> object:
        schema = _with_empty_objects({} if schema == [] else schema)
        if isinstance(schema, dict) and schema.setdefault("type", "object") != "object":
            raise ValueError('must have the type "object"')
        return schema


class InitializationOptions(Params):
    """What this client wants and can do."""

    approvals: bool = False
    """The client answers `client/approve`. Permissions then default to `ask`."""
    dialogs: bool = False
    """The client answers `client/dialog`."""
    save: bool = False
    """The client answers `client/save`, so saved documents too are edited in the editor."""
    diagnostics: bool = False
    """The client answers `client/diagnostics`."""
    tools: list[ClientTool] = Field(default_factory=list)
    """Added to every session."""
    optional_tools: list[Literal["agent", "ask", "todo", "fetch"]] = Field(default_factory=list)
    """They join the default tools of every session. The user's flags and settings still win."""
    hooks: list[ClientHookName] = Field(default_factory=list)
    """The hooks for which the client answers `client/hook`."""
    hook_timeout_ms: _Milliseconds = 10_000
    """How long to wait for each of those answers."""
    hand_back: bool = False
    """All input that belongs back in the user's input box comes in the event `input_returned`."""
    mute: list[str] = Field(default_factory=list)
    """Types of event not to send."""
    coalesce_ms: Annotated[float, Field(ge=0, le=60_000)] = 16
    """The least time between two deltas of one block. With 0, none are merged."""
    fall_back_to_new_session: bool = False
    """If `--session` or `--continue` fails, start a new session whose `diagnostics` say why."""

    @field_validator("tools")
    @classmethod
    def _distinct(cls, tools: list[ClientTool]) -> list[ClientTool]:
        if len({tool.name for tool in tools}) < len(tools):
            raise ValueError("two have the same name")
        return tools


class LspParams(Params):
    """Is the base of LSP's types, whose unnamed fields are accepted and not used."""

    model_config = ConfigDict(extra="ignore")


class ClientInfo(LspParams):
    """The client's name, as in LSP."""

    name: str = ""
    """`Neovim` is sent edits against version 1 in place of 0, which it would not check."""


class GeneralCapabilities(LspParams):
    """The client's general capabilities, as in LSP."""

    position_encodings: list[str] = Field(default_factory=list)
    """The first of `utf-8`, `utf-16` and `utf-32` among them is used. Default: `utf-16`."""


class WorkspaceEditCapabilities(LspParams):
    """How the client applies edits, as in LSP."""

    normalizes_line_endings: bool = False
    """A document has one kind of line end, so edits to it keep to that kind."""


class WorkspaceCapabilities(LspParams):
    """The client's workspace capabilities, as in LSP."""

    apply_edit: bool = False
    """The client answers `workspace/applyEdit`."""
    workspace_edit: WorkspaceEditCapabilities = Field(default_factory=WorkspaceEditCapabilities)
    """How it applies them."""


class ClientCapabilities(LspParams):
    """The client's capabilities, as in LSP."""

    general: GeneralCapabilities = Field(default_factory=GeneralCapabilities)
    """How it counts columns."""
    workspace: WorkspaceCapabilities = Field(default_factory=WorkspaceCapabilities)
    """Whether it applies edits."""


class WorkspaceFolder(LspParams):
    """A folder that the client has open, as in LSP."""

    uri: str
    """A `file:` URI."""


class InitializeParams(LspParams):
    """The parameters of LSP's `initialize`. Fields not named here are accepted and not used."""

    client_info: ClientInfo = Field(default_factory=ClientInfo)
    """Which editor it is."""
    capabilities: ClientCapabilities = Field(default_factory=ClientCapabilities)
    """What it does of LSP."""
    workspace_folders: list[WorkspaceFolder] = Field(default_factory=list)
    """The first is the working directory, unless `--cwd` was given."""
    root_uri: str | None = None
    """The working directory, if there is no workspace folder."""
    root_path: PathText | None = None
    """The working directory, if there is no `rootUri`."""
    initialization_options: InitializationOptions = Field(default_factory=InitializationOptions)
    """What this client wants and can do."""


def _with_empty_objects(schema: Any) -> Any:
    """Repairs a schema's empty `properties`, which Lua writes as a list and Emacs as null."""
    if not isinstance(schema, dict):
        return schema
    repaired: JsonObject = {}
    for key, value in schema.items():
        if key == "properties" and not value:
            repaired[key] = {}
        elif key in _LISTS_OF_SCHEMAS and isinstance(value, list):
            repaired[key] = [_with_empty_objects(each) for each in value]
        elif key != "required" or value is not None:
            repaired[key] = _with_empty_objects(value)
    return repaired
