"""Answers `POST /v1/messages`: checks the request, takes a reply and delivers it through gates."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count

import anyio

from pi_rpc.testing.loopback import LoopbackConnection, Request
from pi_rpc.testing.messages_api.requests import Conversation, RefusalError, error_body
from pi_rpc.testing.messages_api.responses import (
    ApiBlock,
    Cue,
    PromptCache,
    blocks_of,
    count_tokens,
    events_of,
    reported_usage,
    text_in,
)
from pi_rpc.testing.messages_api.rules import check_request
from pi_rpc.testing.script import Gate, HttpError, Reply, RequestText, Script, ScriptError
from pi_rpc.types.jsonio import JsonObject, encode_json


class Gates:
    """Holds responses at named points until the test that drives them opens those.

    The model's thread shares it with its users' threads, which may each have an event loop.
    """

    def __init__(self) -> None:
        self.reached: set[str] = set()
        self._opened: set[str] = set()
        self._waiters: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}

    def open(self, gate: str) -> None:
        self._opened.add(gate)
        self.wake_waiters()

    async def pass_through(self, gate: str) -> None:
        self.reached.add(gate)
        self.wake_waiters()
        await self.wait_until(lambda: gate in self._opened)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Wait for a condition, which is tried again after each `wake_waiters()`."""
        woken = asyncio.Event()
        self._waiters[woken] = asyncio.get_running_loop()
        try:
            while not condition():
                await woken.wait()
                woken.clear()
        finally:
            del self._waiters[woken]

    def wake_waiters(self) -> None:
        for woken, loop in self._waiters.copy().items():
            with suppress(RuntimeError):  # That loop has been closed since the copy.
                loop.call_soon_threadsafe(woken.set)


_LABEL = {"x-scripted-model": "true"}
_WRITE_BYTES = 64 * 1024


class MessagesEndpoint:
    def __init__(
        self,
        take_reply: Callable[[Request, RequestText], Reply],
        gates: Gates,
        script: Script,
    ) -> None:
        self._take_reply = take_reply
        self._gates = gates
        self._script = script
        self._cache = PromptCache()
        self._message_numbers = count(1)
        self._call_numbers = count(1)

    async def answer(
        self, request: Request, connection: LoopbackConnection, report: Callable[[str], None]
    ) -> None:
        """Answer one request. `report` hears of a refusal before the client does."""
        try:
            await self._answer(request, connection)
        except (RefusalError, ScriptError) as error:
            report(str(error))
            status = error.status if isinstance(error, RefusalError) else 400
            await _send_error(connection, HttpError(status=status, message=str(error)))

    async def _answer(self, request: Request, connection: LoopbackConnection) -> None:
        if (request.method, request.path) != ("POST", "/v1/messages"):
            raise RefusalError(f"Not found: {request.method} {request.path}", 404)
        conversation = check_request(
            request.raw, request.headers, any_signature=self._script.any_signature
        )
        reply = self._overflow(conversation) or self._take_reply(request, conversation.as_prompt())
        if reply.gate is not None:
            await self._gates.pass_through(reply.gate)
        if reply.error and reply.fault != "error_event":
            await _send_error(connection, reply.error)
            return
        stream = blocks_of(reply, conversation, self._fresh_call_ids(conversation))
        blocks = [block for block in stream if isinstance(block, ApiBlock)]
        message = self._message(reply, conversation, blocks)
        if conversation.body.get("stream"):
            await self._stream(connection, reply, events_of(reply, message, stream))
        else:
            await _send(connection, 200, message | {"content": _whole_content(reply, blocks)}, {})

    def _overflow(self, conversation: Conversation) -> Reply | None:
        window = self._script.context_window
        if window is None or (tokens := count_tokens(conversation)) <= window:
            return None
        message = f"prompt is too long: {tokens} tokens > {window} maximum"
        return Reply(error=HttpError(status=400, message=message))

    def _fresh_call_ids(self, conversation: Conversation) -> Iterator[str]:
        # A resumed session holds ids that an earlier instance gave out.
        taken = {call.value["id"] for call in conversation.blocks_of_type("tool_use")}
        for number in self._call_numbers:
            if (call_id := f"toolu_scripted_{number}") not in taken:
                yield call_id

    def _message(
        self, reply: Reply, conversation: Conversation, blocks: list[ApiBlock]
    ) -> JsonObject:
        output = "".join(text_in(block.source) for block in blocks)
        has_calls = any(block.source.type == "toolCall" for block in blocks)
        return {
            "id": f"msg_scripted_{next(self._message_numbers)}",
            "type": "message",
            "role": "assistant",
            "model": conversation.model,
            "content": [],
            "stop_reason": reply.stop_reason or ("tool_use" if has_calls else "end_turn"),
            "stop_sequence": None,
            "usage": reported_usage(self._cache.charge(conversation), output, reply.usage),
        }

    async def _stream(
        self, connection: LoopbackConnection, reply: Reply, events: Iterator[bytes | Cue | Gate]
    ) -> None:
        await connection.start(200, {"content-type": "text/event-stream; charset=utf-8", **_LABEL})
        pending = bytearray()

        async def flush() -> None:
            await connection.write(bytes(pending))
            pending.clear()

        due = anyio.current_time()
        for event in events:
            if isinstance(event, bytes):
                pending += event
            elif isinstance(event, Gate):
                await flush()
                await self._gates.pass_through(event.gate)
                due = anyio.current_time()
            elif reply.delay_ms or len(pending) >= _WRITE_BYTES:
                await flush()
                due += reply.delay_ms / 1000  # By the clock, so that late wake-ups do not add up.
                await anyio.sleep_until(due)
        await flush()
        if reply.fault == "silence":
            await anyio.sleep_forever()
        elif reply.fault != "cut":
            await connection.finish()


def _whole_content(reply: Reply, blocks: list[ApiBlock]) -> list[JsonObject]:
    if reply.fault or reply.blocks or reply.gate_after_text is not None:
        problem = "A reply with `blocks`, `fault` or `gateAfterText` needs a streaming request."
        raise ScriptError(problem)
    try:
        return [block.whole() for block in blocks]
    except ValueError:
        raise ScriptError("A call with broken arguments needs a streaming request.") from None


async def _send_error(connection: LoopbackConnection, error: HttpError) -> None:
    body = error_body(error.status, error.message, error.type) if error.body is None else error.body
    await _send(connection, error.status, body, error.headers)


async def _send(
    connection: LoopbackConnection, status: int, body: JsonObject | str, headers: Mapping[str, str]
) -> None:
    is_text = isinstance(body, str)
    given = {name.lower(): value for name, value in headers.items()}
    content_type = "text/plain; charset=utf-8" if is_text else "application/json"
    await connection.start(status, {"content-type": content_type, **given, **_LABEL})
    await connection.write(
        body.encode(errors="replace") if isinstance(body, str) else encode_json(body)
    )
    await connection.finish()
