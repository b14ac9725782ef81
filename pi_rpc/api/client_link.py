"""Sends messages to the client, and keeps the requests that wait for its answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import anyio

from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject, encode_json


class ClientFailedError(Exception):
    """The client answered a request with an error, or not at all."""


class Ask(Protocol):
    """Sends the client a request about a session, and returns its result."""

    async def __call__(
        self, session_id: str, method: str, params: JsonObject, timeout: float | None = None
    ) -> object: ...


class Writer(Protocol):
    def send(self, body: bytes) -> None:
        """Queues a message. It never blocks and never drops one."""

    async def drain(self) -> None:
        """Waits while the client is far behind."""


@dataclass
class _PendingRequest:
    response: anyio.Future[JsonObject]
    may_be_put_off: bool
    is_put_off: bool = False


class PendingRequests:
    """Holds the requests to the client that have no answer yet, in every dialect."""

    def __init__(self) -> None:
        self._by_id: dict[object, _PendingRequest] = {}

    async def wait(self, id: str, *, may_be_put_off: bool = False) -> JsonObject:
        """Returns the client's response to the request that has just been sent with this id."""
        self._by_id[id] = pending = _PendingRequest(anyio.Future[JsonObject](), may_be_put_off)
        try:
            return await pending.response
        finally:
            if self._by_id.get(id) is pending:
                del self._by_id[id]

    def take_response(self, id: object, response: JsonObject) -> None:
        """Hands a response to its request. One that nothing waits for is ignored."""
        if (pending := self._by_id.get(id)) is None or pending.is_put_off:
            return
        result = response.get("result") if response.get("error") is None else None
        if pending.may_be_put_off and isinstance(result, dict) and result.get("later") is True:
            pending.is_put_off = True
        else:
            self._by_id.pop(id).response.return_value = response

    def take_later_answer(self, id: str, answer: object) -> None:
        """Answers a question whose response was `later`."""
        if id not in self._by_id or not self._by_id[id].may_be_put_off:
            raise NotFoundError("question", id, "It has been answered or withdrawn.")
        self._by_id.pop(id).response.return_value = {"result": answer}


class ClientLink:
    """Sends JSON-RPC notifications and requests to the client."""

    def __init__(self, writer: Writer, cancel_method: str, cancel_field: str) -> None:
        self.pending = PendingRequests()
        self.drain: Callable[[], Awaitable[None]] = writer.drain
        self._send = writer.send
        self._cancel_method = cancel_method
        self._cancel_field = cancel_field
        self._own_ids = count(1)

    def notify(self, method: str, params: JsonObject) -> None:
        self._send(encode_json({"jsonrpc": "2.0", "method": method, "params": params}))

    async def request(self, method: str, params: JsonObject) -> object:
        """Returns the result, or raises `ClientFailedError`. Cancelling the call withdraws it."""
        # Some clients hide a request's id from its handler, so a question's is in its params too.
        id = params.get("questionId") or f"pi-{next(self._own_ids)}"
        self._send(encode_json({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        try:
            response = await self.pending.wait(id, may_be_put_off="questionId" in params)
        except BaseException:
            self.notify(self._cancel_method, {self._cancel_field: id})
            raise
        if (error := response.get("error")) is None and "result" in response:
            return response["result"]
        said = str(error.get("message") if isinstance(error, dict) else error)
        raise ClientFailedError(f"The client answered with an error: {said.removesuffix('.')}.")
