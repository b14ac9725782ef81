"""Sending a request through the SDK. Importing this module is slow: see `apis.py`."""

import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import cache

import anthropic
import anyio
import httpx2
from anyio.lowlevel import checkpoint

from pi_rpc.providers.anthropic_messages.events import EventReader
from pi_rpc.providers.anthropic_messages.payload import Payload, build_payload
from pi_rpc.providers.claude_models import ANTHROPIC_URL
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

# The SDK's own form, a Bearer key and a newer version, is not what compatible endpoints expect.
_HEADERS = {
    "accept": "application/json",
    "content-type": "application/json",
    "anthropic-version": "2023-06-01",
}
_CONNECT_TIMEOUT_SECONDS = 15
_DRAIN_SECONDS = 0.1
_EVENTS_PER_CHECKPOINT = 128
_KEPT_BODY_BYTES = 16_384


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates is nearly all that a client costs, so clients share them."""
    return httpx2.create_ssl_context()


class MessagesClient:
    """One pool of connections, for every endpoint that speaks this API."""

    def __init__(self) -> None:
        # The key and the address go with each request. These only stop the SDK from looking
        # for its own. A redirect would carry the key to a host that the user never named.
        self._sdk = anthropic.AsyncAnthropic(
            api_key="unused",
            base_url=ANTHROPIC_URL,
            max_retries=0,
            open_telemetry=False,
            http_client=anthropic.DefaultAsyncHttpxClient(
                verify=tls_context(), follow_redirects=False
            ),
        )
        # Among the SDK's headers are ANTHROPIC_CUSTOM_HEADERS, which are not for other providers.
        names = {name.lower() for name in self._sdk.default_headers} - {"user-agent"}
        self._omitted = dict.fromkeys(names, anthropic.omit)

    async def stream(self, request: ModelRequest, access: Access, reply: Reply) -> None:
        memo = request.memo or RequestMemo()
        try:
            await self._stream(request, build_payload(request, memo), access, reply)
        except RequestFailedError as error:
            if request.model.key in memo.refused_thinking or not refuses_thinking(error.failure):
                raise
            memo.refused_thinking.add(request.model.key)
            await self._stream(request, build_payload(request, memo), access, reply)

    async def aclose(self) -> None:
        await self._sdk.close()

    async def _stream(
        self, request: ModelRequest, payload: Payload, access: Access, reply: Reply
    ) -> None:
        hooks, body, headers = request.hooks, payload.body, _headers(payload, access)
        if hooks.edit_payload:
            body = provider_json(await hooks.edit_payload(decode_json(body)))
        if hooks.edit_headers:
            headers = await hooks.edit_headers(headers)
        url = httpx2.URL(access.base_url)
        url = url.copy_with(path=url.path.rstrip("/").removesuffix("/v1") + "/v1/messages")
        idle_seconds = request.options.idle_timeout_ms / 1000 or None
        try:
            response = await self._post(url, body, headers, idle_seconds)
            try:
                if hooks.on_response:
                    await hooks.on_response(response.status_code, dict(response.headers))
                await _read(response, reply)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except (anthropic.APIConnectionError, httpx2.RequestError, ssl.SSLError) as error:
            raise _connection_failure(error, url.netloc.decode(), idle_seconds) from None

    async def _post(
        self, url: httpx2.URL, body: bytes, headers: dict[str, str], idle_seconds: float | None
    ) -> httpx2.Response:
        _check_headers(headers)
        try:
            stream = await self._sdk.post(
                str(url),
                cast_to=object,
                content=body,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
                options={
                    "headers": {**self._omitted, **headers},
                    "timeout": httpx2.Timeout(idle_seconds, connect=_CONNECT_TIMEOUT_SECONDS),
                },
            )
        except anthropic.APIStatusError as error:
            return error.response
        return stream.response


def _headers(payload: Payload, access: Access) -> dict[str, str]:
    key = {"x-api-key": access.api_key} if access.api_key else {}
    headers = {**_HEADERS, **key, **access.headers}
    if betas := [beta for beta in (headers.get("anthropic-beta"), payload.beta) if beta]:
        headers["anthropic-beta"] = ",".join(betas)
    return headers


def _check_headers(headers: dict[str, str]) -> None:
    """The SDK would report these as a broken connection, which is then retried in vain."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            problem = "holds a line break, or another character that HTTP cannot carry"
            message = f"The header {name} {problem}. Check the key and the configured headers."
            raise RequestFailedError(Failure("auth", message))


async def _read(response: httpx2.Response, reply: Reply) -> None:
    if not response.is_success:
        body = _parsed(response.content)
        raise RequestFailedError(classify(response.status_code, body, response.headers))
    reader = EventReader(reply)
    async with aclosing(_batches(response)) as batches:
        async for batch in batches:
            for data in batch:
                await reader.read(_event(data))
                if reply.ended:
                    await _drain(batches)
                    return
    raise network_failure("The stream ended before the reply was complete.")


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
    event = _parsed(data)
    if isinstance(event, dict):
        return event
    if data in (b"", b"[DONE]"):
        return {}
    raise network_failure("The stream held an event that is cut off or is not a JSON object.")


def _parsed(data: bytes) -> object:
    try:
        return decode_json(data)
    except ValueError:
        return data.decode("utf-8", "replace").strip()


def _connection_failure(
    error: Exception, host: str, idle_seconds: float | None
) -> RequestFailedError:
    cause = error.__cause__ if isinstance(error, anthropic.APIConnectionError) else error
    if isinstance(cause, httpx2.ReadTimeout | httpx2.WriteTimeout):
        return network_failure(f"{host} was silent for {idle_seconds:g} seconds.")
    reason = (str(cause or error) or type(cause).__name__).removesuffix(".")
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
        advice = "Check the network and the base URL."
        return network_failure(f"Could not connect to {host}: {reason}. {advice}")
    return network_failure(f"The connection to {host} broke: {reason}.")
