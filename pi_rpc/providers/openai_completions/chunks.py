"""Turning the chunks of a stream into a reply.

No chunk says that a block is complete, and any may be added to later, so all close at the end.
"""

from typing import Literal

from pi_rpc.providers.failures import RequestFailedError, classify, stop_failure
from pi_rpc.providers.fields import count_at, object_at, objects_at, text_at
from pi_rpc.providers.openai_completions.reasoning import REASONING_FIELDS, details_signature
from pi_rpc.providers.reply import Draft, Reply
from pi_rpc.types.jsonio import JsonObject, encode_json

_ENDINGS: dict[str, Literal["stop", "length"]] = {
    **dict.fromkeys(("stop", "end", "eos", "end_turn", "tool_calls", "function_call"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
}


class ChunkReader:
    def __init__(self, reply: Reply, *, needs_finish_reason: bool) -> None:
        self._reply = reply
        self._needs_finish_reason = needs_finish_reason
        self._prose: dict[str, Draft] = {}
        self._calls: list[Draft] = []
        self._calls_by_index: dict[int, Draft] = {}
        self._calls_by_id: dict[str, Draft] = {}
        self._details: list[JsonObject] = []

    async def read(self, event: JsonObject) -> None:
        reply = self._reply
        choice = next(iter(objects_at(event, "choices")), {})
        if event.get("error") or event.get("object") == "error" or choice.get("error"):
            raise RequestFailedError(classify(200, choice if choice.get("error") else event, {}))
        reply.response_id = reply.response_id or text_at(event, "id")
        reply.response_model = reply.response_model or text_at(event, "model")
        reply.raw_stop_reason = text_at(choice, "finish_reason") or reply.raw_stop_reason
        if counts := object_at(event, "usage") or object_at(choice, "usage"):
            self._note_usage(counts)
        await self._add(object_at(choice, "delta"))

    async def end(self) -> None:
        reply = self._reply
        reason = reply.raw_stop_reason
        if not reason and reply.has_content and not self._needs_finish_reason:
            reason = "stop"
        if reason not in _ENDINGS:
            raise stop_failure(reason)
        if self._details:
            (await self._draft("thinking")).signature = details_signature(self._details)
        for draft in sorted([*self._prose.values(), *self._calls], key=lambda draft: draft.index):
            await reply.close(draft)
        reply.finish(_ENDINGS[reason])

    async def _add(self, delta: JsonObject) -> None:
        for field in REASONING_FIELDS:
            if piece := text_at(delta, field):
                draft = await self._draft("thinking")
                draft.signature = draft.signature or field
                await self._reply.add(draft, piece)
                break  # Some servers send the same text in two of them.
        if details := objects_at(delta, "reasoning_details"):
            await self._draft("thinking")
            self._details += details
        if piece := text_at(delta, "content") or _other_text(delta):
            await self._reply.add(await self._draft("text"), piece)
        for call in objects_at(delta, "tool_calls"):
            await self._add_to_call(call)

    async def _draft(self, kind: Literal["text", "thinking"]) -> Draft:
        if kind not in self._prose:
            self._prose[kind] = await self._reply.open(kind)
        return self._prose[kind]

    async def _add_to_call(self, delta: JsonObject) -> None:
        function, index = object_at(delta, "function"), delta.get("index")
        id, name = text_at(delta, "id"), text_at(function, "name")
        arguments = function.get("arguments") or ""
        draft = self._continued_call(index, id, name)
        if draft is None:
            if not (id or name or arguments):
                return
            draft = await self._reply.open("toolcall", id=id, name=name)
            self._calls.append(draft)
            self._calls_by_id[draft.id] = draft
        if isinstance(index, int):
            self._calls_by_index[index] = draft
        draft.name = draft.name or name
        piece = arguments if isinstance(arguments, str) else encode_json(arguments).decode()
        await self._reply.add(draft, piece)

    def _continued_call(self, index: object, id: str, name: str) -> Draft | None:
        if not isinstance(index, int):
            latest = self._calls[-1] if self._calls and not name else None
            return self._calls_by_id.get(id) if id else latest
        draft = self._calls_by_index.get(index)
        # Some servers number every call 0. Others give each piece of one call a new id.
        is_another = draft and draft.name and name and id not in ("", draft.id)
        return None if is_another else draft

    def _note_usage(self, counts: JsonObject) -> None:
        """The counts are running totals, and the cached tokens are among the prompt's."""
        usage, details = self._reply.usage, object_at(counts, "prompt_tokens_details")
        if prompt := count_at(counts, "prompt_tokens"):
            usage["cacheRead"] = (
                count_at(details, "cached_tokens")
                or count_at(counts, "prompt_cache_hit_tokens")
                or count_at(counts, "cached_tokens")
            )
            usage["cacheWrite"] = count_at(details, "cache_write_tokens")
            usage["input"] = max(0, prompt - usage["cacheRead"] - usage["cacheWrite"])
        usage["output"] = count_at(counts, "completion_tokens") or usage["output"]
        details = object_at(counts, "completion_tokens_details") or counts
        if reasoning := count_at(details, "reasoning_tokens"):
            usage["reasoning"] = reasoning


def _other_text(delta: JsonObject) -> str:
    """Content that comes as a list of parts, or the words with which a model declines."""
    parts = objects_at(delta, "content")
    return "".join(text_at(part, "text") for part in parts) or text_at(delta, "refusal")
