"""Stores our sign-in with ChatGPT, and keeps its token fresh.

It lives in a file of our own, since pi would use an entry of `auth.json` as its own sign-in. A
refresh token works only once, so the file is read, the token spent and the file written under one
lock. That is all done in a thread, which an abort does not stop halfway.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal

from pydantic import ConfigDict, Field, ValidationError

from pi_rpc.providers.auth.auth_file import AuthFile, type_of
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.errors import StorageFailedError
from pi_rpc.types.records import Record
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.locations import make_private_dirs
from pi_rpc.workspace.threads import run_in_daemon_thread

CHATGPT = "openai-codex"
"""This provider is the ChatGPT plan, under the name that it has in pi's settings."""
SIGN_IN_PROVIDERS = (CHATGPT, "openai")
API = "openai-responses"
API_URL = "https://api.openai.com/v1"
"""The token is sent only to this address."""
USAGE_URL = "https://chatgpt.com/settings/usage"

_REFRESH_EARLY_MS = 3 * 60_000
_LOCK_SECONDS = 60


class SignInError(Exception):
    """OpenAI did not give or take a token. The message quotes none."""

    def __init__(self, message: str, *, is_spent: bool = False) -> None:
        super().__init__(message)
        self.is_spent = is_spent
        """This is true if the refresh token will never work."""


class SignIn(Record):
    """Holds an account and the client registered for it. It has no tokens once it has ended."""

    model_config = ConfigDict(extra="allow")

    type: Literal["chatgpt"]
    client_id: str
    subject: str
    email: str | None = None
    access: str | None = Field(default=None, repr=False)
    refresh: str | None = Field(default=None, repr=False)
    expires: int = 0

    @property
    def has_ended(self) -> bool:
        return not (self.access and self.refresh)

    def to_entry(self) -> object:
        return self.model_dump(by_alias=True, exclude_none=True)


def sign_in_of(entry: object) -> SignIn | None:
    if type_of(entry) == "chatgpt":
        with suppress(ValidationError):
            return SignIn.model_validate(entry)
    return None


def login_command(provider: str) -> str:
    """Returns the command that starts the provider's sign-in, in backticks."""
    return f"`pi-rpc login {provider}{'' if provider == CHATGPT else ' --browser'}`"


def ended_advice(provider: str) -> str:
    return f"Your sign-in with ChatGPT has ended. Run {login_command(provider)} to sign in again."


class OwnAuthFile(AuthFile):
    """Holds our sign-ins, and the keys whose place in `auth.json` is taken by a sign-in of pi's."""

    def change(self, provider: str, change: Callable[[object], object]) -> object:
        with self._exclusively():
            return super().change(provider, change)

    def host_id(self) -> str:
        """Returns the random name by which OpenAI tells this machine from others. It blocks."""
        path = self.path.with_name("host-id")
        with self._exclusively():
            with suppress(FileNotFoundError, ValueError):
                return uuid.UUID(path.read_text().strip()).urn
            new = uuid.uuid4()
            replace_file(path, f"{new}\n".encode(), mode=0o600)
            return new.urn

    async def token(self, provider: str, sign_in: SignIn, *, was_refused: bool = False) -> str:
        """Returns an access token that can be sent, or raises `RequestFailedError`."""
        old = sign_in.access or ""
        if not was_refused and now_ms() < sign_in.expires - _REFRESH_EARLY_MS:
            return old
        try:
            return await run_in_daemon_thread(partial(self._refresh, provider, old), may_wait=True)
        except StorageFailedError as error:
            raise RequestFailedError(Failure("auth", error.message)) from None
        except SignInError as error:
            if error.is_spent:
                raise RequestFailedError(Failure("auth", ended_advice(provider))) from None
            if not was_refused and now_ms() < sign_in.expires:
                return old
            message = f"Your sign-in with ChatGPT could not be renewed. {error}"
            raise RequestFailedError(Failure("network", message, retryable=True)) from None

    def _refresh(self, provider: str, old_token: str) -> str:
        from pi_rpc.providers.auth import chatgpt_oauth

        with self._exclusively():
            stored = sign_in_of(self.read().get(provider))
            if stored is None or stored.has_ended:
                raise SignInError("It has ended.", is_spent=True)
            if stored.access != old_token and now_ms() < stored.expires:
                return stored.access or ""  # Another process or session was first.
            try:
                renewed = chatgpt_oauth.refresh(stored)
            except SignInError as error:
                if error.is_spent:
                    self._put(provider, stored.model_copy(update={"access": None, "refresh": None}))
                raise
            self._put(provider, renewed)
            return renewed.access or ""

    def _put(self, provider: str, sign_in: SignIn) -> None:
        super().change(provider, lambda _: sign_in.to_entry())

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Holds a lock that, unlike pi's, lasts through a slow request and ends with its holder."""
        from filelock import FileLock

        lock = self.path.with_name("auth.flock")
        try:
            make_private_dirs(lock.parent)
            with FileLock(lock, timeout=_LOCK_SECONDS, mode=0o600):
                yield
        except OSError as error:
            raise StorageFailedError(self.path, error) from error
