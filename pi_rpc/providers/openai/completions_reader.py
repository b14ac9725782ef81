"""Reads the chunks of a chat completions stream into a reply.

No chunk says that a block is complete, and any block may be added to later, so all of them close
at the end.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from pi_rpc.providers.call_arguments import read_arguments
from pi_rpc.providers.failures import classify, stop_failure
from pi_rpc.providers.openai.completions_body import REASONING_FIELDS
from pi_rpc.providers.reply import (
    Draft,
    Reply,
    RequestFailedError,
    count_at,
    object_at,
    objects_at,
    text_at,
)
from pi_rpc.types.jsonio import JsonObject, encode_json

_ENDINGS: dict[str, Literal["stop", "length"]] = {
    **dict.fromkeys(("stop", "end", "eos", "end_turn", "tool_calls", "function_call"), "stop"),
    **dict.fromkeys(("eos_token", "stop_sequence", "tool_call", "tool_use", "complete"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
}
_STREAMED_KEYS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class CompletionsReader:
    def __init__(self, reply: Reply, *, needs_finish_reason: bool, caches_long: bool) -> None:
        self._caches_long = caches_long
        self._reply = reply
        self._needs_finish_reason = needs_finish_reason
        self._prose: dict[str, Draft] = {}
        self._calls: list[Draft] = []
        self._calls_by_index: dict[int, Draft] = {}
        self._calls_by_id: dict[str, Draft] = {}
        self._is_announced = False
        """This is true if a name has just come after a whole call, with no arguments yet."""
        self._details: list[JsonObject] = []

    async def read(self, event: JsonObject) -> None:
        reply = self._reply
        choice = next(iter(objects_at(event, "choices")), {})
        if counts := object_at(event, "usage") or object_at(choice, "usage"):
            self._note_usage(counts)  # A reply that fails is paid for too.
        if event.get("error") or event.get("object") == "error" or choice.get("error"):
            raise RequestFailedError(classify(200, choice if choice.get("error") else event, {}))
        reply.response_id = reply.response_id or text_at(event, "id")
        reply.response_model = reply.response_model or text_at(event, "model")
        reply.raw_stop_reason = text_at(choice, "finish_reason") or reply.raw_stop_reason
        await self._add(object_at(choice, "delta"))

    async def end(self) -> None:
        reply = self._reply
        reason = reply.raw_stop_reason.lower()
        if not reason and reply.has_content and not self._needs_finish_reason:
            reason = "stop"
        if reason not in _ENDINGS:
            raise stop_failure(reason)
        if self._details:
            (await self._draft("thinking")).signature = _details_signature(self._details)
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
        for part in objects_at(delta, "content"):  # Mistral's thinking is a part of the content.
            if piece := "".join(text_at(each, "text") for each in objects_at(part, "thinking")):
                await self._reply.add(await self._draft("thinking"), piece)
        if details := objects_at(delta, "reasoning_details"):
            await self._draft("thinking")
            self._reply.count(len(encode_json(details)))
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
        arguments = function.get("arguments")
        arguments = "" if arguments is None else arguments
        piece = arguments if isinstance(arguments, str) else encode_json(arguments).decode()
        draft = self._continued_call(index, id, name)
        earlier = self._calls_by_id.get(id, draft)
        # Some servers number every call 0 and give no ids, so only a name can begin another.
        is_named = bool(name) or self._is_announced
        self._is_announced = bool(name and not piece and draft and _whole(draft) is not None)
        if earlier and piece.lstrip().startswith("{") and (whole := _whole(earlier)) is not None:
            may_be_same = id == earlier.id or not is_named
            if may_be_same and _parsed(piece) == whole:
                return  # Some servers repeat a call's arguments.
            if may_be_same and not whole:  # Others send {} ahead of them.
                earlier.pieces.clear()
                draft = earlier
            elif is_named:
                name = name or earlier.name
                draft = None
        if draft is None:
            if not (id or name or piece):
                return
            id = "" if id in self._calls_by_id else id  # Clients tell calls apart by their ids.
            draft = await self._reply.open("toolcall", id=id, name=name)
            self._calls.append(draft)
            self._calls_by_id[draft.id] = draft
        if isinstance(index, int):
            self._calls_by_index[index] = draft
        draft.name = draft.name or name
        if extra := object_at(delta, "extra_content"):  # Gemini's thought signature is in it.
            draft.signature = encode_json({"extra_content": extra}).decode()
        await self._reply.add(draft, piece)

    def _continued_call(self, index: object, id: str, name: str) -> Draft | None:
        if not isinstance(index, int):
            latest = self._calls[-1] if self._calls and not name else None
            return self._calls_by_id.get(id) if id else latest
        draft = self._calls_by_index.get(index)
        # Some servers number every call 0. Others give each piece of one call a new id.
        is_named = draft and draft.name and name
        is_another = draft and is_named and (id not in ("", draft.id) or name != draft.name)
        return None if is_another else draft

    def _note_usage(self, counts: JsonObject) -> None:
        """Records the running token totals. The server counts cached tokens among the prompt's."""
        usage, details = self._reply.usage, object_at(counts, "prompt_tokens_details")
        if prompt := count_at(counts, "prompt_tokens"):
            usage["cacheRead"] = (
                count_at(details, "cached_tokens")
                or count_at(counts, "prompt_cache_hit_tokens")
                or count_at(counts, "cached_tokens")
            )
            usage["cacheWrite"] = count_at(details, "cache_write_tokens")
            if self._caches_long and usage["cacheWrite"]:
                usage["cacheWrite1h"] = usage["cacheWrite"]
            usage["input"] = max(0, prompt - usage["cacheRead"] - usage["cacheWrite"])
        usage["output"] = count_at(counts, "completion_tokens") or usage["output"]
        details = object_at(counts, "completion_tokens_details") or counts
        if reasoning := count_at(details, "reasoning_tokens"):
            usage["reasoning"] = reasoning


def _whole(call: Draft) -> JsonObject | None:
    """Returns a call's arguments if they are complete."""
    last = next((piece for piece in reversed(call.pieces) if piece.strip()), "")
    return _parsed("".join(call.pieces)) if last.rstrip().endswith("}") else None


def _parsed(arguments: str) -> JsonObject | None:
    with suppress(ValueError):
        return read_arguments(arguments)
    return None


def _other_text(delta: JsonObject) -> str:
    """Returns content that came as a list of parts, or the words with which a model declined."""
    parts = objects_at(delta, "content")
    return "".join(text_at(part, "text") for part in parts) or text_at(delta, "refusal")


def _details_signature(deltas: Sequence[JsonObject]) -> str:
    """Returns OpenRouter's `reasoning_details` as JSON, to be stored as a block's signature.

    Text and summaries stream in pieces, but are signed and must go back whole.
    """
    runs: list[list[JsonObject]] = []
    for delta in deltas:
        if runs and _continues(runs[-1], delta):
            runs[-1].append(delta)
        else:
            runs.append([delta])
    return encode_json([_joined(run) for run in runs]).decode()


def _continues(run: list[JsonObject], delta: JsonObject) -> bool:
    first, kind = run[0], text_at(delta, "type")
    indexes = (first.get("index"), delta.get("index"))
    same_place = None in indexes or indexes[0] == indexes[1]
    return kind in _STREAMED_KEYS and kind == first.get("type") and same_place


def _joined(run: list[JsonObject]) -> JsonObject:
    detail: JsonObject = {}
    for delta in run:
        detail |= {key: value for key, value in delta.items() if detail.get(key) in (None, "")}
    if key := _STREAMED_KEYS.get(text_at(detail, "type")):
        detail[key] = "".join(text_at(delta, key) for delta in run)
    return detail
