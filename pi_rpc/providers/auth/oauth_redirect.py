"""Waits for the redirect that ends a sign-in in a browser.

The browser comes back to a port on this machine. If it runs on another, it cannot, and the user
pastes the address that it tried.
"""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from urllib.parse import parse_qsl, urlsplit

import anyio
from anyio.abc import SocketListener, SocketStream

from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import InvalidParamsError

_URI = "http://127.0.0.1/auth/callback"
_REQUEST_SECONDS = 10
_CLOSE = ("connection", "close")
_PAGES = {
    HTTPStatus.OK: "pi-rpc has the answer. You can close this page and go back to it.",
    HTTPStatus.BAD_REQUEST: "This page is not part of the sign-in that pi-rpc is waiting for.",
}


class Redirect:
    """Receives the browser's redirect for one sign-in. It must have this sign-in's `state`."""

    def __init__(self) -> None:
        self.state = secrets.token_urlsafe(32)
        self.address = ""
        """This is the address that the answer came in."""
        self._query: dict[str, str] = {}
        self._arrived = anyio.Event()

    @asynccontextmanager
    async def listening(self, uri: str = _URI) -> AsyncIterator[str]:
        """Listens on this machine until the block ends, and yields the URI with its port."""
        parts = urlsplit(uri)
        is_ipv6 = parts.hostname == "::1"
        host, family = ("::1", socket.AF_INET6) if is_ipv6 else ("127.0.0.1", socket.AF_INET)
        with socket.create_server((host, parts.port or 0), family=family) as listening:
            if not parts.port:
                uri = parts._replace(netloc=f"{parts.netloc}:{listening.getsockname()[1]}").geturl()
            listener = await SocketListener.from_socket(listening)
            async with listener, background_tasks() as tasks:
                tasks.start_soon(listener.serve, self._serve)
                yield uri

    def expect(self, state: str) -> None:
        """Replaces the `state`, for a library that makes up its own."""
        self.state = state

    def paste(self, address: str) -> None:
        """Takes the address from the user. The error for a wrong one does not quote it."""
        if (query := self._answer_in(address.strip())) is None:
            problem = "is not where this sign-in ended. Copy the whole address from the browser."
            raise InvalidParamsError("redirectUrl", problem)
        self._take(query, address.strip())

    async def wait(self) -> dict[str, str]:
        """Returns the parameters of the redirect, which has a `code` or an `error`."""
        await self._arrived.wait()
        return self._query

    def _answer_in(self, address: str) -> dict[str, str] | None:
        with suppress(ValueError):
            query = dict(parse_qsl(urlsplit(address).query))
            is_ours = secrets.compare_digest(query.get("state", "").encode(), self.state.encode())
            if is_ours and query.keys() & {"code", "error"}:
                return query
        return None

    def _take(self, query: dict[str, str], address: str) -> None:
        if not self._query:
            self._query, self.address = query, address
        self._arrived.set()

    async def _serve(self, stream: SocketStream) -> None:
        import h11

        http, query, target = h11.Connection(h11.SERVER), None, ""
        gone = (h11.ProtocolError, anyio.EndOfStream, anyio.BrokenResourceError, OSError)
        async with stream:
            # Browsers open spare connections, and send nothing on them.
            with suppress(*gone), anyio.move_on_after(_REQUEST_SECONDS):
                while (request := http.next_event()) is h11.NEED_DATA:
                    http.receive_data(await stream.receive())
                if isinstance(request, h11.Request):
                    query = self._answer_in(target := request.target.decode("latin-1"))
                    status = HTTPStatus.OK if query else HTTPStatus.BAD_REQUEST
                    page = _PAGES[status].encode()
                    headers = [("content-type", "text/plain"), ("content-length", str(len(page)))]
                    head = h11.Response(status_code=status, headers=[*headers, _CLOSE])
                    await stream.send(http.send(head) + http.send(h11.Data(page)))
        if query:
            self._take(query, target)
