"""Reads the events of a Responses stream into a reply.

Each item of a reply is announced, streamed in pieces, given whole, and listed once more in the
last event. Servers leave out any of these steps, and any of an item's ids and its index.
"""

from dataclasses import dataclass

from pi_rpc.providers.failures import classify, stop_failure
from pi_rpc.providers.openai.responses_body import text_signature
from pi_rpc.providers.reply import (
    BlockKind,
    Draft,
    Reply,
    RequestFailedError,
    count_at,
    object_at,
    objects_at,
    text_at,
)
from pi_rpc.types.jsonio import JsonObject, encode_json

_KINDS: dict[str, BlockKind] = {
    "reasoning": "thinking",
    "message": "text",
    "function_call": "toolcall",
}
_DELTAS: dict[str, BlockKind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.function_call_arguments.delta": "toolcall",
    "response.reasoning_summary_text.delta": "thinking",
    "response.reasoning_text.delta": "thinking",
    "response.reasoning.delta": "thinking",
}
_ENDINGS = {
    "response.completed": "completed",
    "response.done": "completed",
    "response.incomplete": "incomplete",
    "response.failed": "failed",
    "response.cancelled": "cancelled",
}
_OUT_OF_TOKENS = ("max_output_tokens", "max_tokens", "length", "")
_PARAGRAPH = "\n\n"


@dataclass(eq=False)
class _Item:
    draft: Draft
    index: object
    ids: set[str]
    fields: JsonObject
    """This is the item as the server last gave it."""
    part: object = None
    """This is the number of the summary's part that is streaming."""


class ResponsesReader:
    def __init__(self, reply: Reply, *, output_limit: object = None) -> None:
        self._reply = reply
        self._output_limit = output_limit
        self._items: list[_Item] = []
        self._open: list[_Item] = []

    async def read(self, event: JsonObject) -> None:
        name = text_at(event, "type")
        if name in _DELTAS:
            await self._add(_DELTAS[name], event)
        elif name in ("error", "response.error") or event.get("error"):
            error = event if event.get("error") else {**event, "type": None}
            raise RequestFailedError(classify(200, error, {}))
        elif name == "response.function_call_arguments.done":
            if item := self._find("toolcall", event):
                item.fields |= {key: event[key] for key in ("name", "arguments") if event.get(key)}
        elif name in ("response.output_item.added", "response.output_item.done"):
            await self._take_item(event, is_whole=name.endswith("done"))
        else:
            response = object_at(event, "response")
            self._note(response)
            if name in _ENDINGS:
                await self._finish(response, _ENDINGS[name])

    async def end(self) -> None:
        if not self._reply.ended:
            raise stop_failure("")

    async def _add(self, kind: BlockKind, event: JsonObject) -> None:
        if not (piece := text_at(event, "delta")):
            return
        item = self._find(kind, event) or await self._start(kind, event)
        if kind == "thinking":
            part = event.get("summary_index", event.get("content_index"))
            if part != item.part and item.draft.pieces:
                piece = _PARAGRAPH + piece
            item.part = part
        await self._reply.add(item.draft, piece)

    async def _take_item(self, event: JsonObject, *, is_whole: bool) -> None:
        fields = object_at(event, "item")
        if not (kind := _kind_of(fields)):
            return
        item = (is_whole and self._find(kind, event)) or await self._start(kind, event)
        if is_whole:
            await self._close(item, fields)

    def _find(self, kind: BlockKind, event: JsonObject) -> _Item | None:
        """Returns the open item that an event is about.

        Some servers give every event a new id, and others give every item one id or one index.
        """
        index, ids = event.get("output_index"), _ids_in(event)
        found, best = None, 0
        # With nothing to go by, a piece is the newest item's, and items end in their order.
        for item in self._open if "item" in event else reversed(self._open):
            if item.draft.kind != kind:
                continue
            is_unlabelled = None in (index, item.index) and not (ids and item.ids)
            is_at_index = index is not None and index == item.index
            likeness = 4 * len(ids & item.ids) + 2 * is_at_index + is_unlabelled
            if likeness > best:
                found, best = item, likeness
        return found

    async def _start(self, kind: BlockKind, event: JsonObject) -> _Item:
        fields = object_at(event, "item")
        id = _call_id(fields) if kind == "toolcall" else ""
        draft = await self._reply.open(kind, id=id, name=text_at(fields, "name"))
        item = _Item(draft, event.get("output_index"), _ids_in(event), dict(fields))
        self._items.append(item)
        self._open.append(item)
        return item

    async def _close(self, item: _Item, whole: JsonObject) -> None:
        """Completes a block. Where the whole item differs from its pieces, the whole is right."""
        draft, streamed = item.draft, "".join(item.draft.pieces) + item.draft.held
        text = _text_in(whole) or streamed or _text_in(item.fields)
        if text.startswith(streamed):
            await self._reply.add(draft, text.removeprefix(streamed))
        else:
            draft.pieces, draft.held = [text], ""
        # The sealed reasoning with which an item is announced may be only its start.
        item.fields.pop("encrypted_content", None)
        item.fields |= whole
        if draft.kind == "toolcall":
            draft.name = text_at(item.fields, "name") or draft.name
        elif draft.kind == "text":
            draft.signature = text_signature(item.fields)
        elif whole:
            draft.signature = encode_json(whole).decode()
        self._open.remove(item)
        await self._reply.close(draft)

    async def _finish(self, response: JsonObject, implied_status: str) -> None:
        reply = self._reply
        status = implied_status
        if status == "completed" and response.get("status") in (
            "incomplete",
            "failed",
            "cancelled",
        ):
            status = response["status"]
        reason = text_at(object_at(response, "incomplete_details"), "reason")
        reply.raw_stop_reason = f"{status}.{reason}" if reason else status
        if response.get("error"):
            raise RequestFailedError(classify(200, {"error": response["error"]}, {}))
        if status in ("failed", "cancelled"):
            raise stop_failure(reason or "error")
        if status == "incomplete" and reason not in _OUT_OF_TOKENS:
            raise stop_failure(reason)
        await self._take_output(objects_at(response, "output"))
        while self._open:
            await self._close(self._open[0], {})
        # llama.cpp calls a reply complete even if the limit cut it off.
        is_cut_off = status == "incomplete" or reply.usage["output"] == self._output_limit
        reply.finish("length" if is_cut_off else "stop")

    async def _take_output(self, output: list[JsonObject]) -> None:
        """Takes from the last event's list of items whatever the stream left out."""
        listed = [(kind, fields) for fields in output if (kind := _kind_of(fields))]
        streamed = {
            kind: [item for item in self._items if item.draft.kind == kind]
            for kind in _KINDS.values()
        }
        surplus = {
            kind: sum(each == kind for each, _ in listed) - len(items)
            for kind, items in streamed.items()
        }
        for kind, fields in listed:
            event, waiting = {"item": fields}, streamed[kind]
            ids = _ids_in(event)
            item = next((item for item in waiting if item.ids & ids), None)
            if item is None and surplus[kind] > 0 and (ids or not waiting):
                surplus[kind] -= 1
                await self._close(await self._start(kind, event), fields)
            elif item or (surplus[kind] == 0 and waiting):  # Its id may have changed meanwhile.
                item = item or waiting[0]
                waiting.remove(item)
                if item in self._open:
                    await self._close(item, fields)
                else:
                    _add_seal(item, fields)

    def _note(self, response: JsonObject) -> None:
        reply = self._reply
        reply.response_id = text_at(response, "id") or reply.response_id
        reply.response_model = text_at(response, "model") or reply.response_model
        if counts := object_at(response, "usage"):
            usage, details = reply.usage, object_at(counts, "input_tokens_details")
            usage["cacheRead"] = count_at(details, "cached_tokens")
            usage["cacheWrite"] = count_at(details, "cache_write_tokens")
            cached = usage["cacheRead"] + usage["cacheWrite"]
            usage["input"] = max(0, count_at(counts, "input_tokens") - cached)
            usage["output"] = count_at(counts, "output_tokens")
            details = object_at(counts, "output_tokens_details")
            if reasoning := count_at(details, "reasoning_tokens"):
                usage["reasoning"] = reasoning


def _kind_of(fields: JsonObject) -> BlockKind | None:
    return _KINDS.get(text_at(fields, "type"))


def _ids_in(event: JsonObject) -> set[str]:
    fields = object_at(event, "item")
    return {text_at(event, "item_id"), text_at(fields, "id"), text_at(fields, "call_id")} - {""}


def _call_id(fields: JsonObject) -> str:
    return "|".join(filter(None, (text_at(fields, "call_id"), text_at(fields, "id"))))


def _text_in(fields: JsonObject) -> str:
    """Returns the text, thinking or arguments of a whole item."""
    kind = _kind_of(fields)
    if kind == "toolcall" or "arguments" in fields:
        arguments = fields.get("arguments") or ""
        return arguments if isinstance(arguments, str) else encode_json(arguments).decode()
    parts = objects_at(fields, "summary") or objects_at(fields, "content")
    texts = (text_at(part, "text") or text_at(part, "refusal") for part in parts)
    between = _PARAGRAPH if kind == "thinking" else ""
    return between.join(filter(None, texts)) or text_at(fields, "content")


def _add_seal(item: _Item, fields: JsonObject) -> None:
    """Stores sealed reasoning that came only with the last event, as Azure's may."""
    draft, block = item.draft, item.draft.block
    is_new = fields.get("encrypted_content") and not item.fields.get("encrypted_content")
    if is_new and block and block["type"] == "thinking":
        draft.signature = encode_json(fields).decode()
        draft.block = {**block, "thinkingSignature": draft.signature}
