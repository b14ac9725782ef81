"""Reads the events of a reply from the Messages API."""

from typing import Literal

from pi_rpc.providers.failures import classify, stop_failure
from pi_rpc.providers.reply import (
    BlockKind,
    Draft,
    Reply,
    RequestFailedError,
    count_at,
    object_at,
    text_at,
)
from pi_rpc.types.jsonio import JsonObject, encode_json

_DELTAS: dict[BlockKind, tuple[str, str]] = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "toolcall": ("input_json_delta", "partial_json"),
}
_COUNTS: dict[Literal["input", "output", "cacheRead", "cacheWrite"], str] = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheWrite": "cache_creation_input_tokens",
}
_ORDINARY_STOPS = ("", "end_turn", "stop_sequence", "pause_turn", "tool_use")


class MessagesReader:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._open: dict[int, Draft] = {}
        self._whole_inputs: dict[int, str] = {}
        """These are arguments that came with the start of a call, as some endpoints send them."""
        self._explanation = ""

    async def read(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            if draft := self._open.get(count_at(event, "index")):
                await self._reply.add(draft, _take_delta(draft, object_at(event, "delta")))
        elif kind == "content_block_start":
            await self._start(count_at(event, "index"), object_at(event, "content_block"))
        elif kind == "content_block_stop":
            await self._close(count_at(event, "index"))
        elif kind == "message_start":
            message = object_at(event, "message")
            self._reply.response_id = text_at(message, "id")
            self._reply.response_model = text_at(message, "model")
            self._note_usage(object_at(message, "usage"))
        elif kind == "message_delta":
            delta = object_at(event, "delta")
            if reason := text_at(delta, "stop_reason"):
                self._reply.raw_stop_reason = reason
            self._explanation += text_at(object_at(delta, "stop_details"), "explanation")
            self._note_usage(object_at(event, "usage"))
        elif kind == "message_stop":
            await self._finish()
        elif kind == "error" or event.get("error"):
            raise RequestFailedError(classify(200, event, {}))

    async def end(self) -> None:
        """Ends a stream that lacked `message_stop`. The reply is whole if its stop reason came."""
        if not self._reply.raw_stop_reason:
            raise stop_failure("")
        await self._finish()

    async def _start(self, index: int, block: JsonObject) -> None:
        await self._close(index)
        kind, reply = block.get("type"), self._reply
        if kind == "tool_use":
            id, name = text_at(block, "id"), text_at(block, "name")
            self._open[index] = await reply.open("toolcall", id=id, name=name)
            if block.get("input"):
                self._whole_inputs[index] = encode_json(block["input"]).decode()
        elif kind == "redacted_thinking":
            self._open[index] = draft = await reply.open("thinking")
            draft.signature, draft.redacted = text_at(block, "data"), True
        elif kind == "text" or kind == "thinking":
            self._open[index] = draft = await reply.open(kind)
            draft.signature = text_at(block, "signature")
            await reply.add(draft, text_at(block, kind))

    async def _close(self, index: int) -> None:
        if draft := self._open.pop(index, None):
            whole_input = self._whole_inputs.pop(index, "")
            if whole_input and not draft.pieces:
                await self._reply.add(draft, whole_input)
            await self._reply.close(draft)

    def _note_usage(self, counts: JsonObject) -> None:
        """Records the running token totals. A count that is left out stays as it was."""
        usage = self._reply.usage
        for ours, theirs in _COUNTS.items():
            # Some endpoints repeat the input counts as zero at the end.
            usage[ours] = count_at(counts, theirs) or usage[ours]
        if hourly := count_at(object_at(counts, "cache_creation"), "ephemeral_1h_input_tokens"):
            usage["cacheWrite1h"] = hourly
        if reasoning := count_at(object_at(counts, "output_tokens_details"), "thinking_tokens"):
            usage["reasoning"] = reasoning

    async def _finish(self) -> None:
        for index in list(self._open):
            await self._close(index)
        reply, reason = self._reply, self._reply.raw_stop_reason
        if reason in _ORDINARY_STOPS:
            reply.finish("stop")
        elif reason == "max_tokens":
            reply.finish("length")
        elif reason == "schema_enforcement_failed":
            reply.reject_tool_calls("The arguments could not be made to fit the tool's schema.")
            reply.finish("stop")
        else:
            raise stop_failure(reason, self._explanation)


def _take_delta(draft: Draft, delta: JsonObject) -> str:
    """Returns the text that a delta adds to its block, and stores a signature in the draft."""
    kind, (expected, key) = delta.get("type"), _DELTAS[draft.kind]
    if kind == expected:
        return text_at(delta, key)
    if kind == "signature_delta":
        draft.signature += text_at(delta, "signature")
    return ""
