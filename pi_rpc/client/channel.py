"""Speaks JSON-RPC with a child process."""

import logging
import math
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import anyio
from anyio.abc import Process, TaskGroup
from anyio.lowlevel import checkpoint
from anyio.streams.text import TextReceiveStream

from pi_rpc.api.jsonrpc import ERROR_CODES, response_to
from pi_rpc.client.typed_events import Listeners
from pi_rpc.server.framing import (
    MAX_MESSAGE_BYTES,
    FrameDecoder,
    Framing,
    frame_message,
    message_too_large,
)
from pi_rpc.types.errors import InternalError, MethodNotFoundError, PiRpcError, describe_exception
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json

logger = logging.getLogger(__name__)

_STDERR_TAIL_CHARS = 4096
_EXIT_SECONDS = 3


class ServerExitedError(PiRpcError):
    """The server could not be started, or ended before it answered."""


@dataclass
class _Pending:
    answered: anyio.Event = field(default_factory=anyio.Event)
    response: JsonObject | None = None


class Channel:
    def __init__(
        self,
        process: Process,
        framing: Framing,
        listeners: Listeners,
        on_stderr: Callable[[str], object] | None,
    ) -> None:
        self.process = process
        self.handlers: dict[str, Callable[[JsonObject], Awaitable[JsonObject]]] = {}
        """These answer the server's requests. One is cancelled if its request is withdrawn."""
        self.ended = anyio.Event()
        self._answering: dict[object, anyio.CancelScope] = {}
        self._framing = framing
        self._listeners = listeners
        self._on_stderr = on_stderr or (lambda text: None)
        self._ids = count(1)
        self._pending: dict[int, _Pending] = {}
        self._stderr_tail = ""
        self._outgoing, self._to_write = anyio.create_memory_object_stream[bytes](math.inf)

    async def request(self, method: str, params: JsonObject) -> Any:
        """Sends a request and returns its result. Cancelling this call cancels the request."""
        id, pending = next(self._ids), _Pending()
        if not self.ended.is_set():
            self._send({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            self._pending[id] = pending
            try:
                await pending.answered.wait()
            finally:
                if self._pending.pop(id, None):
                    self.notify("$/cancelRequest", {"id": id})
        if pending.response is None:
            said = self._stderr_tail.strip()
            status = self.process.returncode
            raise ServerExitedError(f"The server exited with status {status}. {said}".strip())
        if "error" in pending.response:
            raise _error_from(pending.response["error"])
        return pending.response["result"]

    def notify(self, method: str, params: JsonObject) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    async def run(self) -> None:
        """Carries messages both ways until the server has exited."""
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._write)
                async with anyio.create_task_group() as reading:
                    reading.start_soon(self._read_stderr)
                    reading.start_soon(self._read, tasks)
                await self.process.wait()
                tasks.cancel_scope.cancel()
        finally:
            self.ended.set()
            while self._pending:
                self._pending.popitem()[1].answered.set()
            self._listeners.end()

    async def close(self) -> None:
        """Ends the server's input, which makes it store its work and leave."""
        self._outgoing.close()
        with anyio.move_on_after(_EXIT_SECONDS):
            await self.ended.wait()
        with suppress(ProcessLookupError):
            if self.process.returncode is None:
                self.process.kill()
        await self.process.aclose()

    def _send(self, message: JsonObject) -> None:
        body = encode_json(message)
        if len(body) > MAX_MESSAGE_BYTES:  # The server's refusal could not name the request.
            raise message_too_large(MAX_MESSAGE_BYTES)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._outgoing.send_nowait(frame_message(body, self._framing))

    async def _write(self) -> None:
        assert self.process.stdin
        with (
            self._to_write,
            suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError),
        ):
            async for frame in self._to_write:
                await self.process.stdin.send(frame)
            await self.process.stdin.aclose()

    async def _read(self, tasks: TaskGroup) -> None:
        assert self.process.stdout
        # The limit is on what a server takes, not on what it gives.
        decoder = FrameDecoder(sys.maxsize, self._framing)
        with suppress(anyio.ClosedResourceError):
            async for data in self.process.stdout:
                for frame in decoder.feed(data):
                    with suppress(ValueError):  # A wrapper script may print, too.
                        message = decode_json(frame) if isinstance(frame, bytes) else None
                        if isinstance(message, dict):
                            self._take(message, tasks)
                    await checkpoint()  # Or slow listeners hold the loop for a whole burst.

    async def _read_stderr(self) -> None:
        assert self.process.stderr
        with suppress(anyio.ClosedResourceError):
            async for text in TextReceiveStream(self.process.stderr, errors="replace"):
                self._stderr_tail = (self._stderr_tail + text)[-_STDERR_TAIL_CHARS:]
                try:
                    self._on_stderr(text)
                except Exception:
                    logger.exception("on_stderr failed")

    async def _answer(self, request: JsonObject, scope: anyio.CancelScope) -> None:
        handler = self.handlers.get(request["method"])
        outcome: JsonObject | PiRpcError = MethodNotFoundError(f"No {request['method']} here.")
        with scope:
            try:
                outcome = await handler(request["params"]) if handler else outcome
                self._send(response_to(request["id"], outcome))  # It may be too large, or no JSON.
            except Exception as error:
                logger.exception("The handler of %s failed", request["method"])
                self._send(response_to(request["id"], InternalError(describe_exception(error))))
        del self._answering[request["id"]]

    def _take(self, message: JsonObject, tasks: TaskGroup) -> None:
        if "method" in message and "id" in message:
            self._answering[message["id"]] = scope = anyio.CancelScope()
            tasks.start_soon(self._answer, message, scope)
        elif message.get("method") == "$/cancelRequest":
            if withdrawn := self._answering.get(message["params"]["id"]):
                withdrawn.cancel()
        elif "method" in message:
            self._listeners.notify(message["method"], message.get("params", {}))
        elif pending := self._pending.pop(message.get("id", 0), None):
            pending.response = message
            pending.answered.set()


def _error_from(error: JsonObject) -> PiRpcError:
    """Returns the error that the server raised, as an instance of the same class."""
    kind = next((each for each, code in ERROR_CODES.items() if code == error["code"]), PiRpcError)
    rebuilt = kind.__new__(kind)
    PiRpcError.__init__(rebuilt, error["message"])
    vars(rebuilt).update(code=error["code"], data=error.get("data") or {})
    return rebuilt
