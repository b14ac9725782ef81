"""Reads a response of server-sent events into a reply, with the parser of httpx2.

The SDKs' own streams do not serve here: Anthropic's drops events that have no `event:` line, as
some gateways send them, and neither explains a response that is no stream.
"""

import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Protocol

import anyio
import httpx2
from anyio.lowlevel import checkpoint, checkpoint_if_cancelled

from pi_rpc.providers.failures import classify, is_error, network_failure
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError, endless_reply
from pi_rpc.types.jsonio import JsonObject, decode_json

MAX_EVENT_MB = 64
MAX_STREAM_MB = 256
MAX_HEARTBEAT_MINUTES = 30
USAGE_SECONDS = 6.0
"""After the reason for stopping, the token counts get this long to come."""
_ENDING_SECONDS = 1.0
_DRAIN_SECONDS = 0.1
_EVENTS_PER_CHECKPOINT = 128
_KEPT_BODY_BYTES = 16_384


class Reader(Protocol):
    """Fills a reply from the events of one response."""

    async def read(self, event: JsonObject) -> None:
        """Takes in one event, and skips it if its type is unknown."""

    async def end(self) -> None:
        """Finishes the reply once no more events will come, or raises `RequestFailedError`."""


async def read_events(response: httpx2.Response, reader: Reader, reply: Reply) -> None:
    """Hands each event of a successful response to the reader, until the reply has ended."""
    body = _Body(response, reply)
    async with body.events() as events, reply.joining():
        async for event in events:
            if not (data := event.data.strip()):
                continue
            body.events_read += 1
            if body.events_read % _EVENTS_PER_CHECKPOINT == 0:
                await reply.pass_on_joined()
                await checkpoint()  # A flood must not keep other tasks from running.
            if not reply.joined:  # Otherwise nothing else has run since the last check.
                await checkpoint_if_cancelled()  # What was received must not outlast an abort.
            if data == "[DONE]":
                await reader.end()
            else:
                await reader.read(_parse_event(data))
            if reply.ended:
                await reply.pass_on_joined()
                await _drain(events)
                return
    body.reject_if_no_stream()
    await reader.end()


class _Body:
    """Reads a response's bytes within our limits, and stops once the reply is complete."""

    def __init__(self, response: httpx2.Response, reply: Reply) -> None:
        self.events_read = 0
        self._response = response
        self._reply = reply
        self._last_bytes = bytearray()

    @asynccontextmanager
    async def events(self) -> AsyncIterator[AsyncIterator[httpx2.ServerSentEvent]]:
        async with (
            aclosing(self._response.aiter_bytes()) as received,
            aclosing(self._within_limits(received)) as chunks,
        ):
            # The parser insists on this content type, which not every server sends.
            headers, request = {"content-type": "text/event-stream"}, self._response.request
            labelled = httpx2.Response(200, headers=headers, content=chunks, request=request)
            try:
                yield aiter(httpx2.EventSource(labelled, MAX_EVENT_MB * 1_000_000))
            except httpx2.SSEError:
                message = f"The server sent an event of more than {MAX_EVENT_MB} MB."
                raise RequestFailedError(Failure("internal", message)) from None

    def reject_if_no_stream(self) -> None:
        """Explains what is no event, such as a login page or an error in plain JSON."""
        response, rest = self._response, bytes(self._last_bytes).strip()
        if self.events_read:  # Google may follow its events with such an error.
            rest = rest.replace(b"\r", b"").rpartition(b"\n\n")[2]
        with suppress(ValueError):
            if is_error(body := decode_json(rest)):
                raise RequestFailedError(classify(200, body, response.headers))
        media_type = response.headers.get("content-type", "no content type")
        if rest and not self.events_read and "event-stream" not in media_type:
            message = f"The server sent {media_type} in place of a stream. Check the base URL."
            raise RequestFailedError(Failure("invalid_request", message))

    async def _within_limits(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        reply = self._reply
        received, progress, progress_at = 0, (0, ""), time.monotonic()
        while True:
            await reply.pass_on_joined()  # No delta waits for the network.
            if progress != (reply.size, reply.raw_stop_reason):
                progress, progress_at = (reply.size, reply.raw_stop_reason), time.monotonic()
            waited = time.monotonic() - progress_at
            if reply.raw_stop_reason:
                patience = _ENDING_SECONDS if reply.usage["output"] else USAGE_SECONDS
                chunk = await _next_within(chunks, patience - waited)
            elif waited > MAX_HEARTBEAT_MINUTES * 60:
                minutes = MAX_HEARTBEAT_MINUTES
                raise network_failure(f"The server sent only heartbeats for {minutes} minutes.")
            else:
                chunk = await anext(chunks, None)
            if chunk is None:
                break
            if (received := received + len(chunk)) > MAX_STREAM_MB * 1_000_000:
                raise endless_reply(f"{MAX_STREAM_MB} MB")
            self._last_bytes += chunk
            del self._last_bytes[:-_KEPT_BODY_BYTES]
            yield chunk
        yield b"\n\n"  # Some servers leave out the blank line after their last event.


async def _next_within(chunks: AsyncIterator[bytes], seconds: float) -> bytes | None:
    if seconds > 0:
        with anyio.move_on_after(seconds):
            return await anext(chunks, None)
    return None


async def _drain(events: AsyncIterator[object]) -> None:
    """Reads the rest of a response, since only then is its connection used again."""
    with (
        anyio.move_on_after(_DRAIN_SECONDS),
        suppress(httpx2.RequestError, ssl.SSLError, RequestFailedError),
    ):
        async for _ in events:
            pass


def _parse_event(data: str) -> JsonObject:
    try:
        event = decode_json(data)
    except ValueError:
        event = None
    if isinstance(event, dict):
        return event
    if is_error(event):
        raise RequestFailedError(classify(200, event, {}))
    raise network_failure("The stream held an event that is cut off or is not a JSON object.")
