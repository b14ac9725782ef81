"""Keeps a client's sign-ins that wait for the user, at most one for each provider."""

from dataclasses import dataclass, field

import anyio

from pi_rpc.api.client_link import ClientLink
from pi_rpc.providers.auth.logins import Logins
from pi_rpc.providers.auth.oauth_redirect import Redirect
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.auth import AuthResult, SignInUrl
from pi_rpc.types.errors import AbortedError, InvalidParamsError, PiRpcError

OPEN_URL_METHOD = "auth/openUrl"


@dataclass
class _PendingSignIn:
    redirect: Redirect = field(default_factory=Redirect)
    signal: AbortSignal = field(default_factory=AbortSignal)
    ended: anyio.Event = field(default_factory=anyio.Event)
    outcome: AuthResult | PiRpcError = field(
        default_factory=lambda: AbortedError("The sign-in was cancelled.")
    )

    def result(self) -> AuthResult:
        if isinstance(self.outcome, PiRpcError):
            raise self.outcome
        return self.outcome


class PendingSignIns:
    def __init__(self, link: ClientLink) -> None:
        self._link = link
        self._by_provider: dict[str, _PendingSignIn] = {}

    async def run(self, logins: Logins, provider: str) -> AuthResult:
        """Runs a sign-in to its end, in place of any that the provider has under way."""
        self.cancel(provider)
        self._by_provider[provider] = pending = _PendingSignIn()
        try:
            with pending.signal.scope():
                pending.outcome = await logins.sign_in(provider, pending.redirect, self._show)
        except PiRpcError as error:
            pending.outcome = error
        finally:
            pending.ended.set()
            if self._by_provider.get(provider) is pending:
                del self._by_provider[provider]
        return pending.result()

    async def finish(self, provider: str, redirect_url: str) -> AuthResult:
        """Gives a sign-in the address that the user pasted, and returns how it ends."""
        if (pending := self._by_provider.get(provider)) is None:
            problem = "no sign-in of that provider is waiting. Start one without it."
            raise InvalidParamsError("redirectUrl", problem)
        pending.redirect.paste(redirect_url)
        await pending.ended.wait()
        return pending.result()

    def cancel(self, provider: str) -> None:
        if pending := self._by_provider.pop(provider, None):
            pending.signal.abort()

    def _show(self, page: SignInUrl) -> None:
        self._link.notify(OPEN_URL_METHOD, page.to_json())
