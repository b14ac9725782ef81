"""Logs in to providers and out of them, for the protocol and the command line alike."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import anyio

from pi_rpc.providers.auth.credentials import BASE_URL_VARIABLE, usual_variable
from pi_rpc.providers.auth.oauth_redirect import Redirect
from pi_rpc.providers.auth.sign_in import (
    CHATGPT,
    SIGN_IN_PROVIDERS,
    USAGE_URL,
    SignIn,
    SignInError,
    sign_in_of,
)
from pi_rpc.providers.auth.stored_logins import StoredLogins
from pi_rpc.providers.catalogue import LEFT_OUT, built_in_providers
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.types.auth import AuthMethod, AuthResult, AuthStatus, SignInUrl
from pi_rpc.types.errors import AuthRequiredError, InvalidParamsError
from pi_rpc.workspace.threads import run_in_daemon_thread

SIGN_IN_SECONDS: float = 600
_MAX_KEY_LENGTH = 16_384
PASTE_ADVICE = (
    "If the browser is on another machine, it will end on a page that does not load. Copy that "
    "page's address, and paste it here."
)
_OPEN_IT = f"Open this address to continue with ChatGPT. {PASTE_ADVICE}"


class Logins:
    """Stores and removes the keys and sign-ins of a runtime's providers.

    No error quotes what it was given, since a key is easily put in the wrong place.
    `on_stored` is called as soon as a change is on the disk.
    """

    def __init__(self, runtime: ModelRuntime, on_stored: Callable[[], None] = lambda: None) -> None:
        self._runtime = runtime
        self._on_stored = on_stored

    @property
    def _stored(self) -> StoredLogins:
        return self._runtime.credentials.stored  # A reload replaces it.

    def statuses(self) -> list[AuthStatus]:
        self._runtime.credentials.refresh()
        return [self._status(provider) for provider in self._runtime.providers]

    def status(self, provider: str) -> AuthStatus:
        if provider not in self._runtime.providers:
            unknown = "There is no provider of that name. `pi-rpc login --list` lists them."
            raise InvalidParamsError("provider", LEFT_OUT.get(provider, unknown))
        self._runtime.credentials.refresh()
        return self._status(provider)

    async def save_key(self, provider: str, key: str) -> AuthResult:
        """Stores a key, in place of the provider's key or sign-in. The key is not tried."""
        self._runtime.add_secrets([key[:_MAX_KEY_LENGTH]])
        if "apiKey" not in self.status(provider).methods:
            problem = f"{provider} takes a sign-in, and no key. An API key is for openai."
            raise InvalidParamsError("apiKey", problem)
        save = partial(self._stored.save_key, provider, _checked(key))
        path, replaced = await anyio.to_thread.run_sync(save)
        self._announce()
        credentials = self._runtime.credentials
        left = credentials.missing_setup(provider, self._runtime.providers[provider]) or ""
        if credentials.is_redirected(provider):
            left = f"It is not used while {BASE_URL_VARIABLE} is set."
        done = f"The key of {provider} is stored in {path}."
        return self._result(provider, done, left, await _revoke(replaced))

    async def sign_in(
        self, provider: str, redirect: Redirect, show: Callable[[SignInUrl], None]
    ) -> AuthResult:
        """Has the user sign in with a browser, and stores the result. It can be cancelled."""
        if "browser" not in self.status(provider).methods:
            raise InvalidParamsError("apiKey", f"is required, since {provider} has no sign-in.")
        try:
            with anyio.fail_after(SIGN_IN_SECONDS):
                sign_in = await self._authorize(provider, redirect, show)
        except (SignInError, OSError) as error:
            late = f"It was not finished within {SIGN_IN_SECONDS / 60:g} minutes."
            cause = late if isinstance(error, TimeoutError) else error
            raise AuthRequiredError(f"The sign-in with ChatGPT failed. {cause}", provider) from None
        with anyio.CancelScope(shield=True):
            entry = sign_in.to_entry()
            await anyio.to_thread.run_sync(self._stored.own.change, provider, lambda _: entry)
        self._announce()
        return self._result(
            provider,
            f"Signed in as {sign_in.email}." if sign_in.email else "Signed in.",
            f"The models of {provider} now use your ChatGPT plan. Manage its usage at {USAGE_URL}",
        )

    async def log_out(self, provider: str) -> AuthResult:
        """Removes the provider's stored key and our sign-in, which is also revoked."""
        self._runtime.credentials.refresh()
        if provider not in self._stored.keys:  # A key can outlast its provider.
            self.status(provider)
        removed = await anyio.to_thread.run_sync(self._stored.remove, provider)
        self._announce()
        done = f"Logged out of {provider}." if any(removed) else f"{provider} had no login of ours."
        left = self._runtime.credentials.source(provider, self._runtime.providers.get(provider))
        still = f"It still has credentials, from {left.origin}." if left else ""
        return self._result(provider, done, still, await _revoke(removed.sign_in))

    async def _authorize(
        self, provider: str, redirect: Redirect, show: Callable[[SignInUrl], None]
    ) -> SignIn:
        await run_in_daemon_thread(lambda: import_module("pi_rpc.providers.auth.chatgpt_oauth"))
        from pi_rpc.providers.auth.chatgpt_oauth import PendingSignIn

        own = self._stored.own
        earlier = sign_in_of(own.read().get(provider))
        host_id = await run_in_daemon_thread(own.host_id)
        async with redirect.listening() as uri:
            pending = PendingSignIn(
                redirect_uri=uri, state=redirect.state, host_id=host_id, earlier=earlier
            )
            url = await run_in_daemon_thread(pending.url)
            show(SignInUrl(provider=provider, url=url, message=_OPEN_IT))
            answer = await redirect.wait()
        return await run_in_daemon_thread(partial(pending.finish, answer), may_wait=True)

    def _announce(self) -> None:
        self._runtime.credentials.refresh()
        self._on_stored()

    def _result(self, provider: str, *sentences: str) -> AuthResult:
        return AuthResult(status=self._status(provider), message=" ".join(filter(None, sentences)))

    def _status(self, provider: str) -> AuthStatus:
        known = built_in_providers().get(provider)
        source = self._runtime.credentials.source(provider, self._runtime.providers.get(provider))
        sign_in = self._stored.sign_ins.get(provider)
        methods: list[AuthMethod] = [] if provider == CHATGPT else ["apiKey"]
        return AuthStatus(
            provider=provider,
            name=known.title if known else provider,
            methods=[*methods, "browser"] if provider in SIGN_IN_PROVIDERS else methods,
            authenticated=source is not None,
            source=source.kind if source else None,
            account=sign_in.email if sign_in else None,
            key_variable=usual_variable(provider),
        )


def _checked(key: str) -> str:
    key = key.strip()
    if not key:
        raise InvalidParamsError("apiKey", "is empty.")
    if len(key) > _MAX_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise InvalidParamsError("apiKey", "must be one line of plain ASCII. Copy the key again.")
    return key


async def _revoke(sign_in: SignIn | None) -> str:
    """Ends a sign-in at OpenAI. If that fails, it returns what the user can do."""
    if sign_in is None or sign_in.has_ended:
        return ""

    def revoke() -> None:
        from pi_rpc.providers.auth import chatgpt_oauth

        chatgpt_oauth.revoke(sign_in)

    try:
        await run_in_daemon_thread(revoke, may_wait=True)
    except SignInError as error:
        advice = "Disconnect pi-rpc in ChatGPT's settings."
        return f"The sign-in is removed here, but OpenAI has not revoked it. {error} {advice}"
    return ""
