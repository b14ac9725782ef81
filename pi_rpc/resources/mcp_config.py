"""Reads `mcp.json`, which says which MCP servers there are and how to reach each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, StrictBool, ValidationError, model_validator

from pi_rpc.resources.loader import ResourceScope
from pi_rpc.resources.mcp_tokens import tokens_in_entry
from pi_rpc.resources.paths import project_dir
from pi_rpc.tools.mcp.names import matches, plain
from pi_rpc.tools.mcp.server import about_server
from pi_rpc.tools.tool import Exposure
from pi_rpc.types.errors import invalid_params
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ConfigFileError, read_config_json
from pi_rpc.workspace.hosts import is_safe_for_tokens, is_web_address

_FILE_NAME = "mcp.json"
_OVERRIDABLE = ("enabled", "exposure", "toolExposure")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_Exposure = Literal["direct", "hidden", "deferred", "codemode", "codemode-deferred"]


class OAuthEntry(Record):
    """Holds the `oauth` of an entry."""

    client_id: str | None = None
    client_secret: str | None = Field(default=None, repr=False)
    client_name: str = "pi-rpc"
    client_registration: Literal["auto", "dcr", "cimd"] = "auto"
    client_metadata_url: str | None = None
    callback_port: int | None = Field(default=None, gt=0, lt=65536)
    callback_url: str | None = None
    scope: str = ""
    auth_server_metadata_url: str | None = None

    @property
    def redirect_uri(self) -> str:
        """Returns where the browser comes back to. Without a port, a free one is added."""
        is_fixed = self.client_id or self.client_metadata_url or self.callback_port
        # The library fills this in, so that one server's code cannot pass for another's.
        path = "/callback" if is_fixed else "/{issuer_hash}/callback"
        url = self.callback_url or f"http://127.0.0.1{path}"
        parts = urlsplit(url)
        if parts.port or not self.callback_port:
            return url
        return parts._replace(netloc=f"{parts.netloc}:{self.callback_port}").geturl()

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if (url := self.callback_url) is not None:
            is_local = is_web_address(url) and urlsplit(url).hostname in _LOOPBACK
            if not (is_local and url.startswith("http://")) or "{" in url:
                raise ValueError("callbackUrl must be http on localhost, 127.0.0.1 or [::1]")
        if self.auth_server_metadata_url and not is_safe_for_tokens(self.auth_server_metadata_url):
            raise ValueError("authServerMetadataUrl must use https, or be on this machine")
        if (url := self.client_metadata_url) is not None:
            is_document = is_web_address(url) and urlsplit(url).path.strip("/")
            if not (is_document and url.startswith("https://")) or "#" in url:
                raise ValueError("clientMetadataUrl must be the https address of a document")
        elif self.client_registration == "cimd":
            raise ValueError("cimd needs clientMetadataUrl, as pi-rpc has no document of its own")
        return self


class ProviderAuth(Record):
    """Holds the `auth` of an entry, which has a provider's API key sent to the server."""

    provider: str


class ServerEntry(Record):
    """Holds one value of `mcpServers`. Unknown fields are ignored, as in pi."""

    type: Literal["stdio", "http", "streamable-http", "sse"] | None = None
    command: str | None = None
    args: list[str] = Field(default=[], repr=False)
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    oauth: OAuthEntry = Field(default_factory=OAuthEntry)
    auth: ProviderAuth | None = None
    description: str = ""
    roots: list[str] | None = None
    enabled: StrictBool = True
    timeout: float = Field(default=60, gt=0, allow_inf_nan=False)
    protocol: Literal["auto", "2026-07-28"] = "auto"
    exposure: _Exposure | None = None
    tool_exposure: dict[str, _Exposure] = Field(default={})

    @property
    def is_stdio(self) -> bool:
        return self.type == "stdio" if self.type else self.url is None

    @property
    def has_authorization(self) -> bool:
        return "authorization" in map(str.lower, self.headers)

    @property
    def takes_sign_in(self) -> bool:
        """Tells whether the server is reached over HTTP, and its entry has no credentials."""
        if self.is_stdio or self.auth or self.has_authorization:
            return False
        return "@" not in urlsplit(self.url or "").netloc

    @model_validator(mode="after")
    def _is_supported(self) -> Self:
        if self.is_stdio:
            if not self.command:
                raise ValueError("it needs a command" + ("" if self.type else " or a url"))
        elif not is_web_address(self.url or ""):
            raise ValueError("it needs a url that starts with http:// or https://")
        elif self.auth and not is_safe_for_tokens(self.url or ""):
            raise ValueError("auth needs a url that uses https, or is on this machine")
        return self

    def exposure_of(self, tool: str) -> Exposure | Literal["hidden"]:
        fitting = (each for pattern, each in self.tool_exposure.items() if matches(tool, pattern))
        chosen = self.tool_exposure.get(tool) or next(fitting, self.exposure)
        if chosen == "direct" or chosen == "hidden":
            return chosen
        return "search" if chosen else "auto"


class ServerConfig(NamedTuple):
    name: str
    entry: ServerEntry
    path: Path | None
    """This is the file that defines the server."""


@dataclass
class McpConfig:
    """Holds the entries as written. A later one replaces an earlier one of the same name."""

    diagnostics: list[Diagnostic] = field(default_factory=list)
    tokens: set[str] = field(default_factory=set, repr=False)
    """These come from every entry, used or not, since a tool may print the file."""
    _user_file: Path | None = None
    _written: dict[str, tuple[str, object, Path | None]] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, scope: ResourceScope) -> Self:
        config = cls(_user_file=scope.agent_dir / _FILE_NAME)
        if "-builtin:mcp" not in scope.settings.current.extensions:
            config._read(scope.agent_dir / _FILE_NAME)
            if scope.project_trusted and (folder := project_dir(scope.cwd, scope.agent_dir)):
                config._read(folder / _FILE_NAME)
        return config

    def servers(self, added: Mapping[str, object]) -> tuple[list[ServerConfig], list[Diagnostic]]:
        """Returns the servers to connect to, sorted by name, and all the diagnostics."""
        written = self._written | {plain(name): (name, each, None) for name, each in added.items()}
        servers, diagnostics = [], list(self.diagnostics)
        for name, values, path in (written[key] for key in sorted(written)):
            if isinstance(values, dict) and values.get("enabled") is False:
                continue
            try:
                entry = ServerEntry.model_validate(values)
            except ValidationError as error:
                problem = f"is left out: {invalid_params(error, 'its entry')}."
                diagnostics.append(server_diagnostic("error", about_server(name, problem), path))
                continue
            if (
                entry.auth
                and not entry.has_authorization
                and not (path and path == self._user_file)
            ):
                problem = "is left out: only your own mcp.json may send a provider's key with auth."
                diagnostics.append(server_diagnostic("error", about_server(name, problem), path))
                continue
            servers.append(ServerConfig(name, entry, path))
        return servers, diagnostics

    def _read(self, path: Path) -> None:
        try:
            values = read_config_json(path).values
            servers = values.get("mcpServers", None if "servers" in values else {})
            if not isinstance(servers, dict):
                raise ConfigFileError(path, 'the servers must be in an object named "mcpServers".')
        except ConfigFileError as error:
            self.diagnostics.append(error.diagnostic)
            return
        for name, entry in servers.items():
            self.tokens.update(tokens_in_entry(entry))
            self._add(name, entry, path)

    def _add(self, name: str, values: object, path: Path) -> None:
        other_name, other, other_path = self._written.get(plain(name), (name, None, None))
        if other_path == path:
            problem = f"is left out: its tools would have the names of those of '{other_name}'."
            self.diagnostics.append(server_diagnostic("error", about_server(name, problem), path))
        elif isinstance(other, dict) and isinstance(values, dict) and _is_override(values):
            changes = {key: values[key] for key in _OVERRIDABLE if key in values}
            self._written[plain(name)] = (other_name, other | changes, other_path)
        else:
            self._written[plain(name)] = (name, values, path)


def server_diagnostic(
    severity: Literal["info", "warning", "error"], message: str, path: Path | None
) -> Diagnostic:
    return Diagnostic(severity=severity, message=message, path=str(path) if path else None)


def _is_override(values: Mapping[str, object]) -> bool:
    return not values.keys() & {"command", "url", "type"}
