"""Signs in to an MCP server with OAuth, and adds the token to its requests.

The library discovers the endpoints, registers the client and refreshes the tokens, one process at
a time. It is given no way to open a browser, so a request that needs a sign-in fails and says so.
"""

import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from urllib.parse import urldefrag

import anyio
import httpx2
from mcp.client.oauth import (
    AuthorizationRequest,
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    Discovery,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoredTokens,
    StoreKey,
    UserAuth,
)

from pi_rpc.tools.mcp.endpoints import (
    OAuth,
    ServerError,
    StoredSignIn,
    UnauthorizedError,
)
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import StorageFailedError
from pi_rpc.workspace.hosts import UnusableProxyError, is_safe_for_tokens, proxy_for
from pi_rpc.workspace.http import certificates
from pi_rpc.workspace.threads import run_in_daemon_thread

_USER = "local"
_METADATA_SECONDS = 30
_MAX_QUOTED_CHARS = 300
# The library's own advice names its Python arguments.
_CAUSES = {
    "access_denied": "It was refused in the browser.",
    "insecure_server_url": "Tokens are sent only over https, or to this machine. Change the url.",
    "issuer_mismatch": "The authorization server's metadata names another issuer. If you trust "
    "it, set oauth.authServerMetadataUrl to the address of that metadata.",
    "issuer_not_listed": "The server now names another authorization server. If you trust that "
    "one, log out first.",
    "resource_mismatch": "The server's OAuth metadata is for another address. Check the url.",
}


class ServerLogin:
    """Signs in to one server, and out of it. Making one may block, to load the certificates."""

    def __init__(self, url: str, options: OAuth) -> None:
        self._url = url
        self._options = options
        self._store = _Store(options.stored)
        self._tls = certificates()

    async def for_requests(self) -> httpx2.Auth:
        """Returns what adds the token to a request, and renews it when that is due."""
        return _KeepingChallenges(self._auth(await self._settings()), self._options.stored)

    async def begin(self, redirect_uri: str) -> tuple[AuthorizationRequest, UserAuth]:
        """Returns the page for the user to open, and what `finish` needs."""
        settings = await self._settings(redirect_uri)
        if self._options.client_id and not settings.client:
            discovery = await self._auth(settings).discover()
            settings = replace(settings, client=self._client(discovery.authorization_server.issuer))
        asked = await run_in_daemon_thread(self._options.stored.challenge)
        challenge = Challenge(server_url=self._url, params=asked) if asked else None
        auth = self._auth(settings)
        return await auth.start_authorization(challenge, session_id=_USER), auth

    async def finish(self, auth: UserAuth, callback_url: str) -> None:
        await auth.finish_authorization(callback_url, session_id=_USER)

    async def end(self) -> bool:
        """Deletes the tokens, and returns whether the authorization server has revoked them."""
        return await self._auth(await self._settings()).delete_tokens()

    async def _settings(self, redirect_uri: str | None = None) -> ServerSettings:
        """Returns the settings. A configured client stays with the issuer of its first sign-in."""
        stored = _parsed(await run_in_daemon_thread(self._options.stored.tokens))
        tokens = stored.tokens if stored else None
        return ServerSettings(
            client=self._client(tokens.authorization_server.issuer) if tokens else None,
            scopes=self._options.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=True,
            assume_pkce_support=True,  # Some servers have it and do not say so. pi accepts them.
        )

    def _client(self, issuer: str) -> RegisteredClient | None:
        id, secret = self._options.client_id, self._options.client_secret
        return RegisteredClient(issuer=issuer, client_id=id, client_secret=secret) if id else None

    def _auth(self, settings: ServerSettings) -> UserAuth:
        options = self._options
        app = OAuthApp(
            options.client_name,
            store=self._store,
            client_metadata_url=options.client_metadata_url,
            server_settings={self._url: settings},
            steps=_GivenServer(url) if (url := options.server_metadata_url) else None,
            http_client_factory=lambda: httpx2.AsyncClient(
                transport=_ThroughProxies(self._tls, options.abandoned), trust_env=False
            ),
        )
        return app.auth(self._url, user_id=_USER)


def explain_request(error: OAuthError, stored: StoredSignIn) -> ServerError:
    """Returns why a request was not authorized, and what to do."""
    run = f"Run {stored.login_command}"
    if isinstance(error, OAuthUnavailableError):
        return UnauthorizedError(f"could not renew your sign-in. {explain(error)} Try again later.")
    if not isinstance(error, AuthorizationRequiredError):
        return UnauthorizedError(f"did not take your sign-in. {explain(error)} {run} to try again.")
    if error.reason == "insufficient_scope":  # Its other tools still work.
        return ServerError(f"needs more rights than your sign-in has. {run} to grant them.")
    if error.reason == "no_tokens":
        return UnauthorizedError(f"needs a sign-in. {run}, or give its entry a token in headers.")
    return UnauthorizedError(f"no longer takes your sign-in. {run} to sign in again.")


def explain(error: OAuthError) -> str:
    """Returns the cause of a failure in whole sentences."""
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let clients register themselves. Register one there, and set "
            "oauth.clientId and oauth.callbackPort in the server's entry."
        )
    if isinstance(error.__cause__, StorageFailedError):
        return error.__cause__.message
    cause = _CAUSES.get(error.reason) or f"{str(error).removesuffix('.')}."
    said = (error.description or "")[:_MAX_QUOTED_CHARS]
    return f"{cause} The server said: {said!r}." if said else cause


class _KeepingChallenges(httpx2.Auth):
    """Stores what a refusal asks for, since another process may do the sign-in."""

    def __init__(self, auth: UserAuth, stored: StoredSignIn) -> None:
        self._auth = auth
        self._stored = stored

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        try:
            async with aclosing(self._auth.async_auth_flow(request)) as flow:
                request = await anext(flow)
                with suppress(StopAsyncIteration):
                    while True:
                        request = await flow.asend((yield request))
        except AuthorizationRequiredError as error:
            if error.challenge and (asked := error.challenge.params):
                with suppress(StorageFailedError):  # The sign-in will report it.
                    await run_in_daemon_thread(partial(self._stored.keep_challenge, asked))
            raise


class _Store:
    """Keeps the tokens in our file. A sign-in that is under way stays in this process."""

    def __init__(self, stored: StoredSignIn) -> None:
        self._stored = stored
        self._others = InMemoryOAuthStore()

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._others.get(key)
        return await run_in_daemon_thread(self._stored.tokens)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        if key.kind != "tokens":
            return await self._others.compare_and_set(key, expected, value, ttl)
        record = _parsed(value)
        secrets = []
        if record and (tokens := record.tokens):
            client_secret = tokens.client and tokens.client.client_secret
            found = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"))
            secrets = [each for each in (*found, client_secret) if isinstance(each, str)]
        usable = record is not None and record.status.state == "authorized"
        storing = partial(
            self._stored.replace_tokens, expected, value, secrets=secrets, usable=usable
        )
        return await run_in_daemon_thread(storing)


class _GivenServer(OAuthSteps):
    """Takes the authorization server from a document that the user named, without discovery."""

    def __init__(self, metadata_url: str) -> None:
        self._metadata_url = metadata_url

    async def discover(self, ctx: StepContext, /) -> Discovery:
        assert ctx.http_client_factory
        try:
            with anyio.fail_after(_METADATA_SECONDS):
                async with ctx.http_client_factory() as client:
                    response = (await client.get(self._metadata_url)).raise_for_status()
            server = AuthorizationServerMetadata.model_validate_json(response.content)
        except (httpx2.HTTPError, TimeoutError, ValueError) as error:
            problem = f"oauth.authServerMetadataUrl gave no metadata ({type(error).__name__})"
            raise OAuthError(problem) from None
        urls = [each for name, each in server if name.endswith("_endpoint") and each]
        if not all(map(is_safe_for_tokens, map(str, [ctx.server_url, *urls]))):
            raise OAuthError("The server or one of its OAuth endpoints does not use https")
        return Discovery(authorization_server=server, resource=urldefrag(ctx.server_url).url)


class _ThroughProxies(httpx2.AsyncBaseTransport):
    """Chooses the proxy for each request, since the server says where these requests go."""

    def __init__(self, tls: ssl.SSLContext, abandoned: AbortSignal) -> None:
        self._abandoned = abandoned
        self._tls = tls
        self._opened: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            proxy = proxy_for(str(request.url))
        except UnusableProxyError as error:
            raise OAuthError(str(error)) from None
        transport = httpx2.AsyncHTTPTransport(verify=self._tls, proxy=proxy)
        self._opened.append(transport)
        with self._abandoned.scope():
            return await transport.handle_async_request(request)
        raise httpx2.ReadError("pi-rpc ended before the answer came", request=request)

    async def aclose(self) -> None:
        for transport in self._opened:
            await transport.aclose()


def _parsed(value: str | None) -> StoredTokens | None:
    with suppress(ValueError):
        return StoredTokens.model_validate_json(value or "")
    return None
