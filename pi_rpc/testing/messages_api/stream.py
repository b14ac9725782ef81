"""A reply as the API's content blocks, and those as server-sent events."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from pi_rpc.testing.messages_api.content import Conversation
from pi_rpc.testing.messages_api.errors import error_body
from pi_rpc.testing.messages_api.signatures import sign
from pi_rpc.testing.script import HttpError, Reply
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json

_DELTA_OF_BLOCK = {
    "thinking": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "tool_use": ("input_json_delta", "partial_json"),
}


class Cue(Enum):
    """A point in a stream at which its sender may have to wait."""

    AFTER_DELTA = auto()
    AFTER_TEXT = auto()


@dataclass(frozen=True)
class Block:
    start: JsonObject
    """The block as it is announced, still empty."""
    deltas: list[str]
    signature: str | None = None

    def whole(self) -> JsonObject:
        """Raises `ValueError` for a tool call whose arguments are no JSON."""
        kind, content = self.start["type"], "".join(self.deltas)
        if kind == "tool_use":
            return {**self.start, "input": decode_json(content or "{}")}
        signed = {"signature": self.signature} if self.signature else {}
        return {**self.start, kind: content, **signed}


def blocks_of(reply: Reply, conversation: Conversation, call_ids: Iterator[str]) -> list[Block]:
    def split(text: str) -> list[str]:
        return [text[at : at + reply.chunk_size] for at in range(0, len(text), reply.chunk_size)]

    blocks = []
    if reply.thinking is not None:
        start: JsonObject = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append(Block(start, split(reply.thinking), sign(reply.thinking, conversation)))
    if reply.text is not None:
        deltas = split(reply.text) if isinstance(reply.text, str) else reply.text
        blocks.append(Block({"type": "text", "text": ""}, deltas))
    for call in reply.tool_calls:
        call_id = next(call_ids) if call.id is None else call.id
        start = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
        given = call.arguments
        arguments = given if isinstance(given, str) else encode_json(given).decode()
        blocks.append(Block(start, split(arguments)))
    return blocks


def events_of(reply: Reply, message: JsonObject, blocks: list[Block]) -> Iterator[bytes | Cue]:
    """The stream of a message, up to the reply's fault if it has one."""
    usage = message["usage"]
    opening = {
        "stop_reason": None,
        "usage": {**usage, "output_tokens": min(1, usage["output_tokens"])},
    }
    yield _event("message_start", message=message | opening)
    yield _event("ping")
    texts = [index for index, block in enumerate(blocks) if block.start["type"] == "text"]
    last = len(blocks) - 1
    for index, block in enumerate(blocks):
        yield from _open_block(index, block)
        if index == max(texts, default=last):
            yield Cue.AFTER_TEXT
        if index < last:
            yield from _close_block(index, block)
    if not blocks:
        yield Cue.AFTER_TEXT
    if reply.fault in (None, "no_message_stop"):
        if blocks:
            yield from _close_block(last, blocks[last])
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield _event("message_delta", delta=ending, usage={"output_tokens": usage["output_tokens"]})
    yield _last_event(reply)


def _open_block(index: int, block: Block) -> Iterator[bytes | Cue]:
    yield _event("content_block_start", index=index, content_block=block.start)
    kind, key = _DELTA_OF_BLOCK[block.start["type"]]
    for delta in block.deltas:
        yield _event("content_block_delta", index=index, delta={"type": kind, key: delta})
        yield Cue.AFTER_DELTA


def _close_block(index: int, block: Block) -> Iterator[bytes]:
    if block.signature:
        delta = {"type": "signature_delta", "signature": block.signature}
        yield _event("content_block_delta", index=index, delta=delta)
    yield _event("content_block_stop", index=index)


def _last_event(reply: Reply) -> bytes:
    match reply.fault:
        case None:
            return _event("message_stop")
        case "error_event":
            error = reply.error or HttpError(status=529, message="Overloaded")
            return _event("error", **error_body(error.status, error.message, error.type))
        case "bad_json":
            return b'event: content_block_delta\ndata: {"type":"content_block_delta","ind\n\n'
        case _:
            return b""


def _event(name: str, /, **fields: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), encode_json({"type": name, **fields}))
