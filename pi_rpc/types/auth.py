"""Describes how a provider is logged in to. Nothing here ever holds a key or a token."""

from typing import Literal, TypeAlias

from pi_rpc.types.records import Record

AuthMethod: TypeAlias = Literal["apiKey", "browser"]
AuthSource: TypeAlias = Literal["signIn", "storedKey", "configuration", "environment", "cloud"]


class AuthStatus(Record):
    """A provider, the ways to log in to it, and the credentials that it has."""

    provider: str
    """Its name, as in `provider/id`. A remote MCP server is listed as `mcp:NAME`."""
    name: str
    """Its name for people."""
    methods: list[AuthMethod]
    """What `auth/login` takes for it: an `apiKey`, or none, to sign in through a `browser`."""
    authenticated: bool
    """Whether it has credentials. They are not tried until a prompt is sent."""
    source: AuthSource | None = None
    """Where they come from. `auth/logout` removes a `signIn` and a `storedKey`."""
    account: str | None = None
    """The email address of a `signIn`."""
    key_variable: str | None = None
    """The environment variable that may hold its key."""

    @property
    def can_log_out(self) -> bool:
        return self.source in ("signIn", "storedKey")


class AuthResult(Record):
    """What a login or a logout has led to."""

    status: AuthStatus
    """The provider as it is now."""
    message: str
    """What was done, and what is left to do. Show it to the user."""


class SignInUrl(Record):
    """A sign-in waits for the user to open this address in a browser."""

    provider: str
    """The provider that `auth/login` named."""
    url: str
    """The address."""
    message: str
    """What to tell the user."""
