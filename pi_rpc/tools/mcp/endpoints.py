"""Describes how to reach an MCP server, and the errors of a connection to one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeAlias

from pi_rpc.types.abort import AbortSignal

MAX_MESSAGE_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"sent a message of more than {MAX_MESSAGE_BYTES >> 20} MiB."

Streams: TypeAlias = tuple[Any, Any]
"""These carry a transport's messages in and out. The library keeps their types private."""


class ServerError(Exception):
    """The message is the rest of a sentence that starts with the server's name."""


class DisconnectedError(ServerError):
    """The connection is over, so the next call needs a new one."""


class SessionLostError(DisconnectedError):
    """The server has ended our session. It did not act on the request."""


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
class StdioTarget:
    argv: Sequence[str]
    cwd: Path
    environment: Mapping[str, str]


@dataclass(frozen=True, repr=False)
class HttpTarget:
    url: str
    headers: Mapping[str, str]
    transport: Literal["streamable", "sse", "either"] = "either"
    oauth: OAuth | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Endpoint:
    target: StdioTarget | HttpTarget
    roots: Sequence[Path]
    """The server is told that we work in these directories."""
    timeout: float
    stateless: bool
    """If this is true, the revision that has no handshake is tried first."""
    tokens: Collection[str]
    """These are hidden wherever a model's key is."""
    possible_tokens: Collection[str]
    """These other values of the entry are hidden only in the report of a failed connection."""

    @property
    def oauth(self) -> OAuth | None:
        return self.target.oauth if isinstance(self.target, HttpTarget) else None
