"""Keeps the connections to providers, with one pool for each proxy."""

import socket
import ssl
from collections.abc import AsyncIterator
from functools import cache

import httpx2

from pi_rpc.providers.joining_transport import JoiningTransport
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.workspace.hosts import UnusableProxyError, proxy_for

_MAX_REFUSAL_BYTES = 256_000
# A router forgets a connection that is silent while the model thinks. The timers' names vary.
_TIMERS = ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL")
_KEEP_ALIVE = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *((socket.IPPROTO_TCP, getattr(socket, name), 60) for name in _TIMERS if hasattr(socket, name)),
]


@cache
def tls_context() -> ssl.SSLContext:
    """Returns the certificates, which all clients share since they are slow to load."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        advice = "Check SSL_CERT_FILE and SSL_CERT_DIR, and start pi-rpc again."
        message = f"The certificates could not be loaded: {error.strerror}. {advice}"
        raise RequestFailedError(Failure("network", message)) from error


class Pools:
    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx2.AsyncClient] = {}

    def for_url(self, url: str) -> httpx2.AsyncClient:
        try:
            proxy = proxy_for(url)
        except UnusableProxyError as error:
            raise RequestFailedError(Failure("network", str(error))) from None
        if proxy not in self._by_proxy:
            limits = httpx2.Limits(max_connections=None)
            through = httpx2.Proxy(proxy) if proxy else None
            self._by_proxy[proxy] = httpx2.AsyncClient(
                transport=JoiningTransport(tls_context(), limits, _KEEP_ALIVE, through),
                trust_env=False,
                follow_redirects=False,  # It would carry the key to a host that nobody named.
                event_hooks={"response": [_shorten_refusal]},
            )
        return self._by_proxy[proxy]

    async def aclose(self) -> None:
        while self._by_proxy:
            await self._by_proxy.popitem()[1].aclose()


async def _shorten_refusal(response: httpx2.Response) -> None:
    """Cuts the body of a refusal, since the SDKs read all of it."""
    if not response.is_success:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _TruncatedBody(response.stream)


class _TruncatedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            yield chunk
            if (size := size + len(chunk)) > _MAX_REFUSAL_BYTES:
                return

    async def aclose(self) -> None:
        await self._body.aclose()
