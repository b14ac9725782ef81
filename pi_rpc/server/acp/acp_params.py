"""Declares the fields of ACP's requests that we use. Others are ignored, since ACP adds more."""

import os
from typing import Annotated, Literal, TypeAlias

from pydantic import (
    AfterValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticUseDefault

from pi_rpc.api.params import CursorParams, LimitsParams, Params, PathText, SessionParams
from pi_rpc.providers.auth.config_values import escape
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.schema_param import SchemaParam
from pi_rpc.types.state import Permissions


def _absolute(path: str) -> str:
    if not os.path.isabs(path):  # noqa: PTH117
        raise ValueError("must be an absolute path")
    return path


_Directory: TypeAlias = Annotated[PathText, AfterValidator(_absolute)]


class Lenient(Params):
    """Ignores unknown fields and nulls. List it last among bases, or its config is overridden."""

    model_config = ConfigDict(extra="ignore")

    @field_validator("*", mode="before")
    @classmethod
    def _without_null_items(cls, value: object) -> object:
        return [each for each in value if each is not None] if isinstance(value, list) else value


def lenient(params: type[Params]) -> type[Params]:
    """Returns the parameters of one of our own methods, made to ignore unknown fields."""
    return type(params.__name__, (params,), {"model_config": ConfigDict(extra="ignore")})


class _Abilities(Lenient):
    """Takes a capability in a form that we do not know as one that the client lacks."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _or_default(cls, value: object, check: ValidatorFunctionWrapHandler) -> object:
        try:
            return check(value)
        except ValidationError:
            raise PydanticUseDefault from None


class FileAbilities(_Abilities):
    read_text_file: bool = False
    write_text_file: bool = False


class _SessionAbilities(_Abilities):
    notices: Lenient | None = None


class _Elicitation(_Abilities):
    form: Lenient | None = None


class _Auth(_Abilities):
    terminal: bool = False


class AcpCapabilities(_Abilities):
    fs: FileAbilities = Field(default_factory=FileAbilities)
    session: _SessionAbilities = Field(default_factory=_SessionAbilities)
    elicitation: _Elicitation = Field(default_factory=_Elicitation)
    subagents: Lenient | None = None
    auth: _Auth = Field(default_factory=_Auth)

    @model_validator(mode="before")
    @classmethod
    def _with_older_auth(cls, value: object) -> object:
        """Reads `_meta["terminal-auth"]`, which ACP's registry sends in place of `auth`."""
        match value:
            case {"_meta": {"terminal-auth": True}, **rest}:
                return rest | {"auth": {"terminal": True}}
        return value


class _ClientInfo(_Abilities):
    name: str = ""


class Initialize(_Abilities):
    client_info: _ClientInfo = Field(default_factory=_ClientInfo)
    client_capabilities: AcpCapabilities = Field(default_factory=AcpCapabilities)


class Authenticate(Lenient):
    method_id: str


class _Pair(Lenient):
    name: str
    value: str


class McpServerParams(Lenient):
    name: str
    type: str = "stdio"
    command: str | None = None
    args: list[str] = Field(default_factory=list)
    env: list[_Pair] = Field(default_factory=list)
    url: str | None = None
    headers: list[_Pair] = Field(default_factory=list)

    def to_config(self) -> JsonObject:
        """Returns the server as `mcp.json` would have it."""
        if self.type == "stdio":
            return {"command": self.command, "args": self.args, "env": _values(self.env)}
        return {"type": self.type, "url": self.url, "headers": _values(self.headers)}


def _values(pairs: list[_Pair]) -> dict[str, str]:
    """Escapes the values, which in `mcp.json` would name variables and commands."""
    return {pair.name: escape(pair.value) for pair in pairs}


def _with_meta(params: object, *names: str) -> object:
    """Takes our own fields from `_meta.pi`, since ACP has no place for them."""
    if not isinstance(params, dict):
        return params
    meta = params.get("_meta")
    ours = meta["pi"] if isinstance(meta, dict) and isinstance(meta.get("pi"), dict) else {}
    return params | {name: ours.get(name) for name in names}


class Opening(Lenient):
    cwd: _Directory
    mcp_servers: list[McpServerParams] = Field(default_factory=list)


class NewSession(Opening):
    worktree: bool = False

    @model_validator(mode="before")
    @classmethod
    def _with_our_fields(cls, value: object) -> object:
        return _with_meta(value, "worktree")


class StoredSession(Opening):
    stored_id: Annotated[PathText, Field(alias="sessionId")]
    """A field named `session_id` would make the connection look for an open session."""


class ListSessions(Lenient):
    cwd: _Directory | None = None
    cursor: str | None = None


class OpenSession(SessionParams, Lenient):
    session_id: str


class CloseSession(Lenient):
    """This does not derive from `OpenSession`, since the session may be closed already."""

    session_id: str


class SetMode(OpenSession):
    mode_id: Permissions


class SetOption(OpenSession):
    config_id: str
    value: str


class TextContent(Lenient):
    type: Literal["text"]
    text: str


class ImageContent(Lenient):
    type: Literal["image"]
    data: str
    mime_type: str


class Link(Lenient):
    type: Literal["resource_link"]
    uri: str


class Resource(Lenient):
    uri: str
    text: str | None = None
    blob: str = ""
    mime_type: str = ""


class Embedded(Lenient):
    type: Literal["resource"]
    resource: Resource


class OtherBlock(Lenient):
    """Stands for content of a kind that we cannot read."""

    type: str


def _kind_of(block: object) -> str:
    kind = block.get("type") if isinstance(block, dict) else None
    return kind if kind in ("text", "image", "resource_link", "resource") else "other"


Block: TypeAlias = Annotated[
    Annotated[TextContent, Tag("text")]
    | Annotated[ImageContent, Tag("image")]
    | Annotated[Link, Tag("resource_link")]
    | Annotated[Embedded, Tag("resource")]
    | Annotated[OtherBlock, Tag("other")],
    Discriminator(_kind_of),
]


class PromptRequest(OpenSession):
    prompt: list[Block]
    limits: LimitsParams | None = None
    cursor: CursorParams | None = None
    output_schema: SchemaParam | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_our_fields(cls, value: object) -> object:
        return _with_meta(value, "limits", "cursor", "outputSchema")
