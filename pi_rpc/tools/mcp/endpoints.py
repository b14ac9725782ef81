"""Describes how to reach an MCP server, and the errors of a connection to one."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias
from urllib.parse import urlsplit

from pi_rpc.types.abort import AbortSignal
from pi_rpc.workspace.hosts import is_this_machine

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB."

Streams: TypeAlias = tuple[Any, Any]
"""A transport's incoming and outgoing messages. The library keeps their types private."""


class ServerError(Exception):
    """The message is the rest of a sentence that starts with the server's name."""


class DisconnectedError(ServerError):
    """The connection is over, so the next call needs a new one."""


class SessionLostError(DisconnectedError):
    """The server has forgotten us. It did not act on the request."""


class UnauthorizedError(DisconnectedError):
    """The server wants credentials that we do not have."""


class NotStreamableError(ServerError):
    """The address does not speak streamable HTTP. It may speak the older SSE transport."""


class StoredSignIn(Protocol):
    """Holds the sign-in of one server name and URL, for every process. Its methods block."""

    @property
    def login_command(self) -> str:
        """Returns the command that signs in, in backticks."""

    def tokens(self) -> str | None:
        """Returns the library's record of the tokens."""

    def replace_tokens(
        self, expected: str | None, new: str | None, *, secrets: Collection[str], usable: bool
    ) -> bool:
        """Stores a record if the stored one is as expected, and returns whether it was."""

    def challenge(self) -> dict[str, str] | None:
        """Returns what the server asked for when it last refused a request."""

    def keep_challenge(self, challenge: dict[str, str]) -> None:
        """Stores what the server asked for, so that the next sign-in requests it."""


@dataclass(frozen=True, kw_only=True, repr=False)
class OAuth:
    """Says how to sign in to a server."""

    stored: StoredSignIn
    client_name: str
    client_id: str | None = None
    client_secret: str | None = None
    client_metadata_url: str | None = None
    scopes: Sequence[str] | None = None
    server_metadata_url: str | None = None
    abandoned: AbortSignal = field(default_factory=AbortSignal)
    """Abort this to cut off a refresh, which the library lets no cancellation reach."""


@dataclass(frozen=True, repr=False)
class Command:
    argv: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]


@dataclass(frozen=True, repr=False)
class Address:
    url: str
    headers: Mapping[str, str]
    transport: Literal["streamable", "sse", "either"] = "either"
    oauth: OAuth | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Endpoint:
    target: Command | Address
    roots: Sequence[Path]
    """The server is told that we work in these directories."""
    timeout: float
    stateless: bool
    """Whether to try the revision that has no handshake first."""
    tokens: Collection[str]
    """They are hidden wherever a model's key is."""
    suspects: Collection[str]
    """Other values of the entry. They are hidden only in the report of a failed connection."""

    @property
    def oauth(self) -> OAuth | None:
        return self.target.oauth if isinstance(self.target, Address) else None


def is_web_address(url: str) -> bool:
    """Tells whether a text is an http or https address, which is all that a user is sent to."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        return is_http and url.isprintable()
    return False


def is_safe_for_tokens(url: str) -> bool:
    """Tells whether an address is reached over https or is on this machine."""
    if not is_web_address(url):
        return False
    parts = urlsplit(url)
    return parts.scheme == "https" or is_this_machine(parts.hostname or "")
