"""Serves HTTP/1.1 on 127.0.0.1, with an event loop on a daemon thread of its own."""

import socket
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TypeAlias

import anyio
import h11
from anyio.abc import SocketListener, SocketStream
from anyio.from_thread import start_blocking_portal

from pi_rpc.types.jsonio import JsonObject, decode_json

_HUNG_UP = (anyio.EndOfStream, anyio.BrokenResourceError, OSError)


@dataclass(frozen=True)
class Request:
    """Holds a request as it was received."""

    method: str
    path: str
    """The path does not include the query."""
    headers: dict[str, str]
    """The headers' names are in lower case."""
    raw: bytes = field(repr=False)

    @cached_property
    def body(self) -> JsonObject:
        """Returns the parsed body, which is empty if the body is not a JSON object."""
        try:
            value = decode_json(self.raw)
        except ValueError:
            return {}
        return value if isinstance(value, dict) else {}


class LoopbackConnection:
    """Talks to one client. A response that is left without `finish()` is cut off."""

    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        await self._send(h11.Response(status_code=status, headers=list(headers.items())))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def finish(self) -> None:
        await self._send(h11.EndOfMessage())

    async def serve(self, handler: "Handler") -> None:
        while request := await self._read_request():
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._cancel_on_hang_up, tasks.cancel_scope)
                await handler(request, self)
                tasks.cancel_scope.cancel()
            if self._http.our_state is not h11.DONE:
                return
            self._http.start_next_cycle()

    async def _read_request(self) -> Request | None:
        head = await self._next_event()
        if not isinstance(head, h11.Request):
            return None
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        chunks = []
        while isinstance(event := await self._next_event(), h11.Data):
            chunks.append(event.data)
        headers: dict[str, str] = {}
        for name, value in ((n.decode(), v.decode("latin-1")) for n, v in head.headers):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        path = head.target.decode("latin-1").partition("?")[0]
        return Request(head.method.decode(), path, headers, b"".join(chunks))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._stream.receive())
        return event

    async def _cancel_on_hang_up(self, scope: anyio.CancelScope) -> None:
        with suppress(*_HUNG_UP):
            while True:
                self._http.receive_data(await self._stream.receive())
        scope.cancel()

    async def _send(self, event: h11.Event) -> None:
        if data := self._http.send(event):
            with suppress(*_HUNG_UP):  # The reading side notices, and ends the handler.
                await self._stream.send(data)


Handler: TypeAlias = Callable[[Request, LoopbackConnection], Awaitable[None]]


@contextmanager
def serving(handler: Handler) -> Iterator[str]:
    """Serve on a free port and give its URL. Leaving the block drops every connection."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listening,
        start_blocking_portal(name="scripted-model") as portal,
    ):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}"
        listener = portal.call(SocketListener.from_socket, listening)
        portal.start_task_soon(listener.serve, partial(_serve_client, handler))
        try:
            yield url
        finally:
            portal.call(portal.stop, True)


async def _serve_client(handler: Handler, stream: SocketStream) -> None:
    # anyio has set TCP_NODELAY on the stream.
    async with stream:
        with suppress(h11.RemoteProtocolError, *_HUNG_UP):
            await LoopbackConnection(stream).serve(handler)
