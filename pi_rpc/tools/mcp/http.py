"""Connects to an MCP server over streamable HTTP, or the older SSE transport."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx2
from mcp.client.oauth import Challenge
from mcp.client.sse import sse_client
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from pi_rpc.tools.mcp.endpoints import (
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    DisconnectedError,
    HttpTarget,
    NotStreamableError,
    ServerError,
    SessionLostError,
    Streams,
    UnauthorizedError,
)
from pi_rpc.tools.mcp.oauth import ServerLogin
from pi_rpc.workspace.hosts import UnusableProxyError, proxy_for
from pi_rpc.workspace.http import certificates, filter_body, limit_body
from pi_rpc.workspace.threads import run_in_daemon_thread

_Inspect = Callable[[httpx2.Response], Awaitable[None]]
_CONNECT_TIMEOUT_SECONDS = 15
_CHECK_URL = "Check the url: it must be an MCP endpoint, which is often /mcp or /sse."


class _RefusedError(httpx2.RequestError):
    """Carries our error through the library, which fails the one request with it as the cause."""

    def __init__(self, error: ServerError) -> None:
        super().__init__(str(error))
        self.error = error


@asynccontextmanager
async def open_http(address: HttpTarget) -> AsyncIterator[Streams]:
    async with (
        await _client_for(address, partial(_inspect, address)) as client,
        streamable_http_client(
            address.url,
            http_client=client,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def open_sse(
    address: HttpTarget, fail: Callable[[ServerError], None]
) -> AsyncIterator[Streams]:
    """Opens the stream. The library only logs what goes wrong later, so `fail` is told."""

    async def report_end(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        with suppress(httpx2.RequestError):
            async for chunk in body:
                yield chunk
        fail(DisconnectedError("closed the connection."))  # The next call then connects again.

    async def inspect(response: httpx2.Response) -> None:
        is_stream = response.request.method == "GET"
        try:
            _check_access(address, response)
            if response.is_error and not _is_for_oauth(address, response):
                advice = _CHECK_URL if is_stream else ""
                problem = f"answered with HTTP {response.status_code}. {advice}".strip()
                raise _RefusedError(DisconnectedError(problem))
        except _RefusedError as refused:
            if not is_stream:
                fail(refused.error)
            raise
        if is_stream and response.is_success and _is_event_stream(response):
            filter_body(response, report_end)
        else:
            _limit(response)

    client = await _client_for(address, inspect)
    async with sse_client(
        address.url,
        httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
        max_sse_event_size=MAX_MESSAGE_BYTES,
    ) as streams:
        yield streams


def explain_http(error: httpx2.RequestError) -> ServerError:
    if isinstance(error, _RefusedError):
        return error.error
    reason = (str(error) or type(error).__name__).removesuffix(".")
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
        return DisconnectedError(f"could not be reached: {reason}. Check the network and the url.")
    return DisconnectedError(f"broke the connection: {reason}.")


async def _client_for(address: HttpTarget, inspect: _Inspect) -> httpx2.AsyncClient:
    auth = None
    if address.oauth:
        login = await run_in_daemon_thread(partial(ServerLogin, address.url, address.oauth))
        auth = await login.for_requests()
    return await run_in_daemon_thread(partial(_new_client, address, auth, inspect))


def _new_client(
    address: HttpTarget, auth: httpx2.Auth | None, inspect: _Inspect
) -> httpx2.AsyncClient:
    """Returns the client for a server. It may block, to load the certificates."""
    try:
        proxy = proxy_for(address.url)
    except UnusableProxyError as error:
        raise DisconnectedError(f"could not be reached: {error}") from None
    return httpx2.AsyncClient(
        headers=address.headers,
        auth=auth,
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT_SECONDS),
        limits=httpx2.Limits(max_connections=None),  # A cancelled call may keep its connection.
        event_hooks={"response": [inspect]},
        proxy=proxy,
        trust_env=False,
        verify=certificates(),  # Or `trust_env` would also decide on SSL_CERT_FILE.
    )


async def _inspect(address: HttpTarget, response: httpx2.Response) -> None:
    """Limits a body's size and explains a bad status, neither of which the library does."""
    if not _is_event_stream(response):
        _limit(response)
    status = response.status_code
    if not response.is_error or response.request.method != "POST":
        return
    if _is_for_oauth(address, response):
        return
    _check_access(address, response)
    answered = f"answered with HTTP {status}."
    if status not in (400, 404, 405):
        raise _RefusedError(ServerError(answered))
    if MCP_SESSION_ID in response.request.headers:  # It should be 404, but many say 400.
        raise _RefusedError(SessionLostError(f"{answered} It has ended the session."))
    is_json = response.headers.get("content-type", "").lower().startswith("application/json")
    if status == 405 or not is_json:  # Or else the body says what is wrong.
        raise _RefusedError(NotStreamableError(f"{answered} {_CHECK_URL}"))


def _check_access(address: HttpTarget, response: httpx2.Response) -> None:
    if response.status_code in (401, 403) and not _is_for_oauth(address, response):
        advice = "Check the credentials in its entry"
        if address.oauth:
            advice += f", or run {address.oauth.stored.login_command}"
        problem = f"answered with HTTP {response.status_code}. {advice}."
        raise _RefusedError(UnauthorizedError(problem))


def _is_for_oauth(address: HttpTarget, response: httpx2.Response) -> bool:
    """Tells whether the library will act on a refusal, by renewing the token or asking for one."""
    return bool(address.oauth and Challenge.from_response(response, address.url))


def _is_event_stream(response: httpx2.Response) -> bool:
    return str(response.headers.get("content-type", "")).lower().startswith("text/event-stream")


def _limit(response: httpx2.Response) -> None:
    limit_body(response, MAX_MESSAGE_BYTES, _RefusedError(ServerError(TOO_LARGE)))
