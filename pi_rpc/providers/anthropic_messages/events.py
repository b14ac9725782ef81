"""Turning the API's stream events into a reply."""

from typing import Literal
from uuid import uuid4

from pi_rpc.providers.failures import RequestFailedError, classify
from pi_rpc.providers.reply import BlockKind, Draft, Failure, Reply
from pi_rpc.types.jsonio import JsonObject, encode_json

_DELTAS: dict[str, tuple[BlockKind, str]] = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("toolcall", "partial_json"),
}
_COUNTS: dict[Literal["input", "output", "cacheRead", "cacheWrite"], str] = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cacheRead": "cache_read_input_tokens",
    "cacheWrite": "cache_creation_input_tokens",
}
_ORDINARY_STOPS = ("", "end_turn", "stop_sequence", "pause_turn", "tool_use")


class EventReader:
    """Fills a reply from the events of one response. What it does not know, it skips."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._open: dict[int, Draft] = {}
        self._whole_inputs: dict[int, str] = {}
        """Arguments that came with the start of a call, as some endpoints send them."""
        self._stop_reason = ""
        self._explanation = ""

    async def read(self, event: JsonObject) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            await self._add(_index(event), _object(event, "delta"))
        elif kind == "content_block_start":
            await self._start(_index(event), _object(event, "content_block"))
        elif kind == "content_block_stop":
            await self._close(_index(event))
        elif kind == "message_start":
            message = _object(event, "message")
            self._reply.response_id = _text(message, "id")
            self._reply.response_model = _text(message, "model")
            self._note_usage(_object(message, "usage"))
        elif kind == "message_delta":
            delta = _object(event, "delta")
            self._stop_reason = _text(delta, "stop_reason") or self._stop_reason
            self._explanation += _text(_object(delta, "stop_details"), "explanation")
            self._note_usage(_object(event, "usage"))
        elif kind == "message_stop":
            for index in list(self._open):
                await self._close(index)
            self._finish()
        elif kind == "error" or event.get("error"):
            raise RequestFailedError(classify(200, event, {}))

    async def _start(self, index: int, block: JsonObject) -> None:
        await self._close(index)
        kind, reply = block.get("type"), self._reply
        if kind == "tool_use":
            call_id = _text(block, "id") or f"call_{uuid4().hex}"
            self._open[index] = await reply.open("toolcall", id=call_id, name=_text(block, "name"))
            if block.get("input"):
                self._whole_inputs[index] = encode_json(block["input"]).decode()
        elif kind == "redacted_thinking":
            self._open[index] = draft = await reply.open("thinking")
            draft.signature, draft.redacted = _text(block, "data"), True
        elif kind == "text" or kind == "thinking":
            self._open[index] = draft = await reply.open(kind)
            draft.signature = _text(block, "signature")
            await reply.add(draft, _text(block, kind))

    async def _add(self, index: int, delta: JsonObject) -> None:
        draft, delta_type = self._open.get(index), _text(delta, "type")
        if draft is None:
            return
        if delta_type in _DELTAS:
            kind, key = _DELTAS[delta_type]
            if kind == draft.kind:
                await self._reply.add(draft, _text(delta, key))
        elif delta_type == "signature_delta":
            draft.signature += _text(delta, "signature")

    async def _close(self, index: int) -> None:
        if draft := self._open.pop(index, None):
            whole_input = self._whole_inputs.pop(index, "")
            if whole_input and not draft.pieces:
                await self._reply.add(draft, whole_input)
            await self._reply.close(draft)

    def _note_usage(self, counts: JsonObject) -> None:
        """The counts are running totals, and one that is left out stays as it was."""
        usage = self._reply.usage
        for ours, theirs in _COUNTS.items():
            # Some endpoints repeat the input counts as zero at the end.
            usage[ours] = _count(counts, theirs) or usage[ours]
        if hourly := _count(_object(counts, "cache_creation"), "ephemeral_1h_input_tokens"):
            usage["cacheWrite1h"] = hourly
        if reasoning := _count(_object(counts, "output_tokens_details"), "thinking_tokens"):
            usage["reasoning"] = reasoning

    def _finish(self) -> None:
        reply, reason = self._reply, self._stop_reason
        reply.raw_stop_reason = reason
        if reason in _ORDINARY_STOPS:
            reply.finish("stop")
        elif reason == "max_tokens":
            reply.finish("length")
        elif reason == "schema_enforcement_failed":
            reply.reject_tool_calls("The arguments could not be made to fit the tool's schema.")
            reply.finish("stop")
        else:
            raise RequestFailedError(_stop_failure(reason, self._explanation))


def _stop_failure(reason: str, explanation: str) -> Failure:
    if reason == "model_context_window_exceeded":
        return Failure("overflow", "The reply ran into the end of the context window.")
    if reason in ("refusal", "sensitive"):
        why = explanation or "Rephrase the request, or try another model."
        return Failure("refusal", f"The model declined to answer. {why}")
    return Failure("internal", f"The model stopped for an unknown reason: {reason}.")


def _object(fields: JsonObject, key: str) -> JsonObject:
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def _text(fields: JsonObject, key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def _count(fields: JsonObject, key: str) -> int:
    value = fields.get(key)
    return value if isinstance(value, int) and value > 0 else 0


def _index(event: JsonObject) -> int:
    return _count(event, "index")
