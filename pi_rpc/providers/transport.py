"""Sending a request through an SDK and reading its stream, whatever the API.

Importing this module is slow: see `apis.py`.
"""

import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, Protocol, TypeAlias

import anyio
import httpx2
from anyio.lowlevel import checkpoint

from pi_rpc.providers.credentials import Access
from pi_rpc.providers.failures import (
    RequestFailedError,
    classify,
    network_failure,
    refuses_thinking,
)
from pi_rpc.providers.history import provider_json
from pi_rpc.providers.reply import Failure, Reply
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.sse import EventSplitter
from pi_rpc.types.jsonio import JsonObject, decode_json
from pi_rpc.workspace.hosts import is_this_machine

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

_Pool: TypeAlias = "AsyncAnthropic | AsyncOpenAI"

_HEADERS = {"accept": "application/json", "content-type": "application/json"}
_CONNECT_TIMEOUT_SECONDS = 15
_DRAIN_SECONDS = 0.1
_EVENTS_PER_CHECKPOINT = 128
_KEPT_BODY_BYTES = 16_384


class Reader(Protocol):
    """Fills a reply from the events of one response. What it does not know, it skips."""

    async def read(self, event: JsonObject) -> None: ...

    async def end(self) -> None:
        """No more events will come: finish the reply, or raise `RequestFailedError`."""


@dataclass(frozen=True)
class Post:
    url: httpx2.URL
    body: bytes
    headers: dict[str, str] = field(repr=False)
    reader: Reader


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates is nearly all that a client costs, so clients share them."""
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        advice = "Check SSL_CERT_FILE and SSL_CERT_DIR, and start pi-rpc again."
        message = f"The certificates could not be loaded: {error.strerror}. {advice}"
        raise RequestFailedError(Failure("network", message)) from error


class SdkClient(ABC):
    """The connections to every endpoint that speaks one API."""

    sdk: ModuleType
    """Both SDKs come from one generator, so they have the same names for all that we use."""

    def __init__(self) -> None:
        self._pools: dict[bool, _Pool] = {}

    @abstractmethod
    def connect(self, http_client: httpx2.AsyncClient) -> _Pool:
        """The SDK's client. The key and the address go with each request, so it needs only
        stand-ins that stop it from looking for its own."""

    @abstractmethod
    def prepare(
        self, request: ModelRequest, memo: RequestMemo, access: Access, reply: Reply
    ) -> Post: ...

    async def stream(self, request: ModelRequest, access: Access, reply: Reply) -> None:
        memo = request.memo or RequestMemo()
        try:
            await self._stream(request, self.prepare(request, memo, access, reply), reply)
        except RequestFailedError as error:
            if request.model.key in memo.refused_thinking or not refuses_thinking(error.failure):
                raise
            memo.refused_thinking.add(request.model.key)
            await self._stream(request, self.prepare(request, memo, access, reply), reply)

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    async def _stream(self, request: ModelRequest, post: Post, reply: Reply) -> None:
        hooks, body, headers = request.hooks, post.body, _HEADERS | post.headers
        if hooks.edit_payload:
            body = provider_json(await hooks.edit_payload(decode_json(body)))
        if hooks.edit_headers:
            headers = await hooks.edit_headers(headers)
        idle_seconds = request.options.idle_timeout_ms / 1000 or None
        try:
            response = await self._send(post.url, body, headers, idle_seconds)
            try:
                if hooks.on_response:
                    await hooks.on_response(response.status_code, dict(response.headers))
                await _read(response, post.reader, reply)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except self.sdk.APIConnectionError as error:
            raise _connection_failure(error.__cause__ or error, post.url, idle_seconds) from None
        except (httpx2.RequestError, ssl.SSLError) as error:
            raise _connection_failure(error, post.url, idle_seconds) from None

    async def _send(
        self, url: httpx2.URL, body: bytes, headers: dict[str, str], idle_seconds: float | None
    ) -> httpx2.Response:
        _check_headers(headers)
        pool = self._pool_for(url)
        # The SDK takes some of its headers from the environment, and those are not for any host.
        names = {"authorization", *map(str.lower, pool.default_headers)} - {"user-agent"}
        try:
            stream = await pool.post(
                str(url),
                cast_to=object,
                content=body,
                stream=True,
                stream_cls=self.sdk.AsyncStream[object],
                options={
                    "headers": dict.fromkeys(names, self.sdk.omit) | headers,
                    "timeout": httpx2.Timeout(idle_seconds, connect=_CONNECT_TIMEOUT_SECONDS),
                },
            )
            response: httpx2.Response = stream.response
        except _StatusError as error:
            response = error.response
        except self.sdk.APIConnectionError as error:  # An SDK may wrap what it does not know.
            if not isinstance(error.__cause__, _StatusError):
                raise
            response = error.__cause__.response
        return response

    def _pool_for(self, url: httpx2.URL) -> _Pool:
        """This machine's servers get a pool that knows of no proxy."""
        may_proxy = not is_this_machine(url.host)
        if may_proxy not in self._pools:
            # A redirect would carry the key to a host that the user never named.
            http_client = self.sdk.DefaultAsyncHttpxClient(
                verify=tls_context(),
                follow_redirects=False,
                trust_env=may_proxy,
                event_hooks={"response": [_raise_for_status]},
            )
            self._pools[may_proxy] = self.connect(http_client)
        return self._pools[may_proxy]


class _StatusError(Exception):
    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(response.status_code)
        self.response = response


async def _raise_for_status(response: httpx2.Response) -> None:
    """To make its own error, the SDK would import hundreds of modules on the event loop."""
    if not response.is_success:
        await response.aread()
        raise _StatusError(response)


def _check_headers(headers: dict[str, str]) -> None:
    """The SDK would report these as a broken connection, which is then retried in vain."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            problem = "holds a line break, or another character that HTTP cannot carry"
            message = f"The header {name} {problem}. Check the key and the configured headers."
            raise RequestFailedError(Failure("auth", message))


async def _read(response: httpx2.Response, reader: Reader, reply: Reply) -> None:
    if not response.is_success:
        body = _parsed(response.content)
        raise RequestFailedError(classify(response.status_code, body, response.headers))
    async with aclosing(_batches(response)) as batches:
        async for batch in batches:
            for data in batch:
                if data == b"[DONE]":
                    await reader.end()
                elif data:
                    await reader.read(_event(data))
                if reply.ended:
                    await _drain(batches)
                    return
    await reader.end()


async def _batches(response: httpx2.Response) -> AsyncGenerator[list[bytes], None]:
    """The data of the events, with a turn for other tasks at least every so many."""
    splitter = EventSplitter()
    opening = b""
    count = since_checkpoint = 0
    async for chunk in response.aiter_bytes():
        events = splitter.feed(chunk)
        count += len(events)
        if not count and len(opening) < _KEPT_BODY_BYTES:
            opening += chunk
        yield events
        since_checkpoint += len(events)
        if since_checkpoint >= _EVENTS_PER_CHECKPOINT:
            since_checkpoint = 0
            await checkpoint()
    last = splitter.end()
    if not count and not last:
        _reject_other_body(response, opening)
    yield last


def _reject_other_body(response: httpx2.Response, opening: bytes) -> None:
    """Explain a success that is no stream: a gateway's error, or a wrong address."""
    body = _parsed(opening)
    if isinstance(body, dict) and body.get("error"):
        raise RequestFailedError(classify(200, body, response.headers))
    media_type = response.headers.get("content-type", "no content type")
    if body and "event-stream" not in media_type:
        message = f"The server sent {media_type} in place of a stream. Check the base URL."
        raise RequestFailedError(Failure("invalid_request", message))


async def _drain(batches: AsyncIterator[object]) -> None:
    """A connection is reused only if its response was read to the end."""
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(httpx2.RequestError, ssl.SSLError):
        async for _ in batches:
            pass


def _event(data: bytes) -> JsonObject:
    try:
        event = decode_json(data)
    except ValueError:
        event = None
    if isinstance(event, dict):
        return event
    raise network_failure("The stream held an event that is cut off or is not a JSON object.")


def _parsed(data: bytes) -> object:
    try:
        return decode_json(data)
    except ValueError:
        return data.decode("utf-8", "replace").strip()


def _connection_failure(
    cause: BaseException, url: httpx2.URL, idle_seconds: float | None
) -> RequestFailedError:
    host = url.netloc.decode()
    if isinstance(cause, httpx2.ReadTimeout | httpx2.WriteTimeout):
        return network_failure(f"{host} was silent for {idle_seconds:g} seconds.")
    reason = (str(cause) or type(cause).__name__).removesuffix(".")
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        advice = "Check the network and the base URL."
        return network_failure(f"Could not connect to {host}: {reason}. {advice}")
    return network_failure(f"The connection to {host} broke: {reason}.")
