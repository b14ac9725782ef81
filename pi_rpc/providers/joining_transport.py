"""Gives httpx2 a transport that joins the HTTP chunks that arrive in one read.

A model sends each delta as a chunk, and h11 and the layers above it spend more on a chunk than we
spend on a delta. httpcore2 still connects, pools, times and speaks HTTP. Its `network_backend`
hook lets us stand between it and the socket, where httptools unpacks the chunks of each read, and
we pass them on as one. httpx2's own transport does not offer that hook.
"""

import re
import ssl
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import httpcore2
import httptools
import httpx2

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_CHUNKED_SUCCESS = re.compile(rb"HTTP/1\.1 200\b.*\ntransfer-encoding: chunked\r\n", re.I | re.S)
# h11 alone judges the real head. With this one, httptools reads nothing after the body.
_PLAIN_HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n"
_MAX_BYTES_WITHOUT_DATA = 100 * 1024
"""This is httpcore2's own limit on a chunk's first line, and on the trailers."""
_ERRORS: dict[type[Exception], type[httpx2.TransportError]] = {
    httpcore2.ConnectTimeout: httpx2.ConnectTimeout,
    httpcore2.ReadTimeout: httpx2.ReadTimeout,
    httpcore2.WriteTimeout: httpx2.WriteTimeout,
    httpcore2.PoolTimeout: httpx2.PoolTimeout,
    httpcore2.ConnectError: httpx2.ConnectError,
    httpcore2.ReadError: httpx2.ReadError,
    httpcore2.WriteError: httpx2.WriteError,
    httpcore2.ProxyError: httpx2.ProxyError,
    httpcore2.UnsupportedProtocol: httpx2.UnsupportedProtocol,
    httpcore2.RemoteProtocolError: httpx2.RemoteProtocolError,
    httpcore2.LocalProtocolError: httpx2.LocalProtocolError,
}


class JoiningTransport(httpx2.AsyncBaseTransport):
    def __init__(
        self,
        tls: ssl.SSLContext,
        limits: httpx2.Limits,
        socket_options: Iterable[httpcore2.SOCKET_OPTION],
        proxy: httpx2.Proxy | None = None,
    ) -> None:
        self._pool = httpcore2.AsyncConnectionPool(
            ssl_context=tls,
            proxy=httpcore2.Proxy(_url(proxy.url), proxy.raw_auth) if proxy else None,
            max_connections=limits.max_connections,
            max_keepalive_connections=limits.max_keepalive_connections,
            keepalive_expiry=limits.keepalive_expiry,
            socket_options=socket_options,
            network_backend=_Backend(),
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        outgoing = httpcore2.Request(
            request.method,
            _url(request.url),
            headers=request.headers.raw,
            content=request.stream,
            extensions=request.extensions,
        )
        with _httpx2_errors():
            response = await self._pool.handle_async_request(outgoing)
        return httpx2.Response(
            response.status,
            headers=response.headers,
            stream=_JoinedBody(response),
            extensions=response.extensions,
        )

    async def aclose(self) -> None:
        await self._pool.aclose()


class _JoinedBody(httpx2.AsyncByteStream):
    def __init__(self, response: httpcore2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _httpx2_errors():
            async for chunk in self._response.aiter_stream():
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


def _url(url: httpx2.URL) -> httpcore2.URL:
    return httpcore2.URL(
        scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
    )


@contextmanager
def _httpx2_errors() -> Iterator[None]:
    try:
        yield
    except tuple(_ERRORS) as error:
        kind = next(ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
        raise kind(str(error)) from error


class _Backend(httpcore2.AnyIOBackend):
    async def connect_tcp(self, *args: Any, **kwargs: Any) -> httpcore2.AsyncNetworkStream:
        return JoiningStream(await super().connect_tcp(*args, **kwargs))


class JoiningStream(httpcore2.AsyncNetworkStream):
    """Joins the chunks of a successful response whose head came in one read.

    Any other response passes through as it came.
    """

    def __init__(self, stream: httpcore2.AsyncNetworkStream) -> None:
        self._stream = stream
        self._awaits_response = False
        self._chunks: _Chunks | None = None

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if chunks := self._chunks:
            while not (joined := chunks.take()):
                if not (data := await self._stream.read(max_bytes, timeout)):
                    break  # h11 reports a body that is cut short.
                chunks.add(data)
            return joined
        data = await self._stream.read(max_bytes, timeout)
        is_first, self._awaits_response = self._awaits_response, False
        if not (is_first and (end := _END_OF_HEAD.search(data))):
            return data
        if not _CHUNKED_SUCCESS.match(head := data[: end.end()]):
            return data
        self._chunks = _Chunks()
        self._chunks.add(data[end.end() :])
        return head

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._awaits_response, self._chunks = True, None
        await self._stream.write(buffer, timeout)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(self, *args: Any, **kwargs: Any) -> httpcore2.AsyncNetworkStream:
        return JoiningStream(await self._stream.start_tls(*args, **kwargs))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


class _Chunks:
    """Takes in one chunked body, and gives it back in fewer chunks."""

    def __init__(self) -> None:
        self._found = _Found()
        self._bytes_without_data = 0
        self._problem = ""
        self._parser = httptools.HttpResponseParser(self._found)
        self._parser.set_dangerous_leniencies(lenient_spaces_after_chunk_size=True)  # As h11 is.
        self._parser.feed_data(_PLAIN_HEAD)

    def add(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._problem = str(error)
        self._bytes_without_data = 0 if self._found.pieces else self._bytes_without_data + len(data)
        if self._bytes_without_data > _MAX_BYTES_WITHOUT_DATA:
            self._problem = "A chunk's first line or the trailers do not end"

    def take(self) -> bytes:
        """Returns what has come, which may be nothing. A fault is raised after what preceded it."""
        data = b"".join(self._found.pieces)
        self._found.pieces.clear()
        joined = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
        if self._found.has_ended:
            return joined + b"0\r\n\r\n"
        if self._problem and not joined:
            raise httpcore2.RemoteProtocolError(self._problem)
        return joined


class _Found:
    """Collects what the parser finds. The parser calls the names that begin with `on_`."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.has_ended = False

    def on_message_complete(self) -> None:
        self.has_ended = True
