"""Logs in to MCP servers and out of them, by the same means as to providers."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import anyio

from pi_rpc.providers.auth import logins
from pi_rpc.providers.auth.logins import PASTE_ADVICE, Logins
from pi_rpc.providers.auth.oauth_redirect import Redirect
from pi_rpc.providers.auth.server_sign_ins import SERVER_PREFIX, ServerSignIn
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.mcp_config import ServerConfig
from pi_rpc.resources.mcp_endpoints import oauth_for, sign_in_for
from pi_rpc.tools.mcp.endpoints import ServerError
from pi_rpc.tools.mcp.server import about_server, load_library
from pi_rpc.types.auth import AuthResult, AuthStatus, SignInUrl
from pi_rpc.types.errors import AuthRequiredError, InvalidParamsError
from pi_rpc.workspace.hosts import is_web_address
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.threads import run_in_daemon_thread

if TYPE_CHECKING:
    from pi_rpc.tools.mcp.oauth import ServerLogin

_REVOKE_SECONDS = 10


class LoginsWithServers(Logins):
    """Lists each MCP server that can take a sign-in as the provider `mcp:NAME`."""

    def __init__(
        self,
        runtime: ModelRuntime,
        servers: Iterable[ServerConfig],
        on_stored: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__(runtime, on_stored)
        self._servers = {SERVER_PREFIX + each.name: each for each in servers}

    def statuses(self) -> list[AuthStatus]:
        listed = [name for name, each in self._servers.items() if each.entry.takes_sign_in]
        return [*super().statuses(), *map(self.status, listed)]

    def status(self, provider: str) -> AuthStatus:
        if not provider.startswith(SERVER_PREFIX):
            if (
                SERVER_PREFIX + provider in self._servers
                and provider not in self._runtime.providers
            ):
                raise InvalidParamsError(
                    "provider", f"The MCP server is {SERVER_PREFIX}{provider}."
                )
            return super().status(provider)
        self._runtime.credentials.refresh()
        return _status(provider, signed_in=self._sign_in(provider).is_usable)

    async def save_key(self, provider: str, key: str) -> AuthResult:
        if provider.startswith(SERVER_PREFIX):
            problem = "is not stored for an MCP server. Put a token in its entry's headers."
            raise InvalidParamsError("apiKey", problem)
        return await super().save_key(provider, key)

    async def sign_in(
        self, provider: str, redirect: Redirect, show: Callable[[SignInUrl], None]
    ) -> AuthResult:
        if not provider.startswith(SERVER_PREFIX):
            return await super().sign_in(provider, redirect, show)
        stored = self._sign_in(provider)
        await load_library()
        from mcp.client.oauth import OAuthError

        from pi_rpc.tools.mcp.oauth import explain

        try:
            with anyio.fail_after(logins.SIGN_IN_SECONDS):
                await self._authorize_server(provider, stored, redirect, show)
        except OAuthError as error:
            cause = explain(error)
        except ServerError as error:
            cause = about_server(stored.name, str(error))
        except TimeoutError:
            cause = f"It was not finished within {logins.SIGN_IN_SECONDS / 60:g} minutes."
        except OSError as error:
            cause = (
                f"Its port cannot be used: {error.strerror}. Free it, or set oauth.callbackPort."
            )
        else:
            self._announce()
            done = f"Signed in to the MCP server '{stored.name}'."
            return AuthResult(status=self.status(provider), message=done)
        failed = f"The sign-in to the MCP server '{stored.name}' failed. {cause}"
        advice = f"Run {stored.login_command} to try again."
        raise AuthRequiredError(redact(f"{failed} {advice}", self._runtime.secrets), provider)

    async def log_out(self, provider: str) -> AuthResult:
        if not provider.startswith(SERVER_PREFIX):
            return await super().log_out(provider)
        self._runtime.credentials.refresh()
        server = self._servers.get(provider)
        if server and server.entry.takes_sign_in:
            entries = [self._sign_in(provider)]
        else:  # A sign-in can outlast its server's entry.
            name = provider.removeprefix(SERVER_PREFIX)
            entries, server = self._stored.servers.named(name) or [self._sign_in(provider)], None
        had_tokens = any([await run_in_daemon_thread(each.tokens) for each in entries])
        is_revoked = False
        try:
            if server and had_tokens:
                with anyio.move_on_after(_REVOKE_SECONDS):
                    is_revoked = await self._revoke_at(server)
        finally:
            with anyio.CancelScope(shield=True):
                for each in entries:
                    await anyio.to_thread.run_sync(each.remove)
        self._announce()
        done = f"Logged out of {provider}." if had_tokens else f"{provider} had no sign-in."
        if had_tokens and not is_revoked:
            done += " The server has not revoked the tokens. Its account settings may let you."
        return AuthResult(status=_status(provider, signed_in=False), message=done)

    async def _authorize_server(
        self,
        provider: str,
        stored: ServerSignIn,
        redirect: Redirect,
        show: Callable[[SignInUrl], None],
    ) -> None:
        server = self._servers[provider]
        login = await self._login(server)
        async with redirect.listening(server.entry.oauth.redirect_uri) as uri:
            page, begun = await login.begin(uri)
            if not is_web_address(page.url):
                raise ServerError("names a page to sign in on that is no web address.")
            redirect.expect(page.state)
            message = f"Open this address to sign in to the MCP server '{server.name}'."
            show(SignInUrl(provider=provider, url=page.url, message=f"{message} {PASTE_ADVICE}"))
            await redirect.wait()
        with anyio.CancelScope(shield=True):  # Sessions notice new tokens only by `mark_new`.
            await login.finish(begun, redirect.address)
            await anyio.to_thread.run_sync(stored.mark_new)

    async def _revoke_at(self, server: ServerConfig) -> bool:
        await load_library()
        from mcp.client.oauth import OAuthError

        with suppress(OAuthError, ServerError):
            return await (await self._login(server)).end()
        return False

    async def _login(self, server: ServerConfig) -> "ServerLogin":
        from pi_rpc.tools.mcp.oauth import ServerLogin

        options = await oauth_for(server, self._runtime)
        assert options
        return await run_in_daemon_thread(partial(ServerLogin, server.entry.url or "", options))

    def _sign_in(self, provider: str) -> ServerSignIn:
        if (server := self._servers.get(provider)) is None:
            problem = "There is no MCP server of that name. `pi-rpc login --list` lists them."
            raise InvalidParamsError("provider", problem)
        if (stored := sign_in_for(server, self._runtime)) is None:
            problem = "That server takes no sign-in: it has a command, or credentials in its entry."
            raise InvalidParamsError("provider", problem)
        return stored


def _status(provider: str, *, signed_in: bool) -> AuthStatus:
    return AuthStatus(
        provider=provider,
        name=f"MCP server {provider.removeprefix(SERVER_PREFIX)}",
        methods=["browser"],
        authenticated=signed_in,
        source="signIn" if signed_in else None,
    )
