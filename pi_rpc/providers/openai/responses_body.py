"""Builds the body of a Responses request, which holds the whole conversation as a list of items.

Nothing is stored at the host, so a reply's reasoning comes sealed and goes back as it came. What
the session keeps of each item is in pi's shapes: a thinking block's signature is the reasoning
item, a text's signature has its id and phase, and a call's id is "call|item".
"""

import re
from contextlib import suppress
from dataclasses import dataclass

from pi_rpc.providers.encoded_history import HistoryFormat
from pi_rpc.providers.history_repair import Exchange, RepairRules, Result
from pi_rpc.providers.reply import text_at
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.request_body import input_schema, join_body, provider_json
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.types.messages import TextBlock, ThinkingBlock, ToolCallBlock, UserBlock

_MAX_IMAGES = 100
_MAX_CACHE_KEY_LENGTH = 64
_LEAST_OUTPUT_LIMIT = 16
_MESSAGE_ID = re.compile(r"msg_[A-Za-z0-9_-]{1,60}")
_CALL_ITEM_ID = re.compile(r"fc_[A-Za-z0-9_-]{1,61}")
_PHASES = ("commentary", "final_answer")
_NO_OUTPUT = "[The tool gave no output.]"
_NOT_OVERRIDABLE = ("model", "stream", "input", "tools")

# Sign in with ChatGPT takes tools only in a namespace, and refuses these fields.
_NAMESPACE = "agent"
_NOT_WITH_SIGN_IN = (
    *("background", "conversation", "max_output_tokens", "max_tool_calls", "metadata"),
    *("moderation", "multi_agent", "prompt", "prompt_cache_options", "prompt_cache_retention"),
    *("safety_identifier", "temperature", "top_logprobs", "top_p", "truncation", "user"),
)


def build_body(
    request: ModelRequest,
    memo: RequestMemo,
    settings: JsonObject,
    *,
    model_name: str,
    is_sign_in: bool,
) -> bytes:
    model = request.model
    rules = RepairRules(
        model=model, block_images=request.options.block_images, keep_unsigned_thinking=True
    )
    is_developer = model.reasoning and model.compat.get("supportsDeveloperRole", True)
    encoder = _Encoder(
        # The encoder leaves out refused reasoning, since the repair would take the phases too.
        keeps_reasoning=model.key not in memo.refused_thinking,
        in_namespace=is_sign_in,
        system_role="developer" if is_developer or is_sign_in else "system",
    )
    form = HistoryFormat(rules=rules, encode=encoder, max_images=_MAX_IMAGES)
    system_prompt, changes = request.system_prompt, None
    if request.preambles and model.compat.get("supportsMidConvoSystemMessages"):
        system_prompt, changes = request.preambles.opening.system_prompt, request.preambles.changes
    chunks = memo.encode(request.messages, form, changes).chunks
    if system_prompt.strip():
        chunks = [provider_json({"role": encoder.system_role, "content": system_prompt}), *chunks]
    head: JsonObject = {"model": model_name, "stream": True}
    if request.tools:
        head["tools"] = _tools(request, is_sign_in)
    return join_body(head, chunks, settings, key=b"input")


def build_settings(request: ModelRequest, *, is_sign_in: bool) -> JsonObject:
    """Returns the body's fields other than the model, the tools and the conversation."""
    model = request.model
    settings: JsonObject = {"store": False, **_cache_fields(request)}
    if model.knows_max_tokens and model.compat.get("supportsMaxOutputTokens", True):
        settings["max_output_tokens"] = max(request.max_tokens, _LEAST_OUTPUT_LIMIT)
    if model.reasoning:
        settings["include"] = ["reasoning.encrypted_content"]
        if reasoning := _reasoning_field(request):
            settings["reasoning"] = reasoning
    settings |= model.sampling_params
    settings |= model.sampling_params_by_thinking_level.get(request.level, {})
    left_out = _NOT_OVERRIDABLE + (_NOT_WITH_SIGN_IN if is_sign_in else ())
    return {key: value for key, value in settings.items() if key not in left_out}


def _reasoning_field(request: ModelRequest) -> JsonObject:
    model, level = request.model, request.level
    field = {}
    if model.compat.get("supportsReasoningEffort", True):
        field["effort"] = model.thinking_level_map.get(level) or {"off": "none"}.get(level, level)
    if model.compat.get("supportsReasoningSummary", True) and level != "off":
        field["summary"] = "auto"
    return field


def _cache_fields(request: ModelRequest) -> JsonObject:
    compat = request.model.compat
    fields: JsonObject = {}
    if request.cache and request.session_id and compat.get("promptCacheKeyMode") != "disabled":
        fields["prompt_cache_key"] = request.session_id[:_MAX_CACHE_KEY_LENGTH]
    if not compat.get("supportsExplicitPromptCacheMode"):
        if request.caches_long:
            fields["prompt_cache_retention"] = "24h"
    elif not request.cache:  # These models charge for a write, and this mode makes none unasked.
        fields["prompt_cache_options"] = {"mode": "explicit"}
    elif request.caches_long:
        fields["prompt_cache_options"] = {"ttl": "30m"}
    return fields


def _tools(request: ModelRequest, in_namespace: bool) -> list[JsonObject]:
    # Unless it is told not to, the host tries strict mode, which our optional fields do not fit.
    strictness = {"strict": False} if request.model.compat.get("supportsStrictMode", True) else {}
    tools: list[JsonObject] = [
        {
            "type": "function",
            "name": tool["name"],
            "description": tool["description"],
            "parameters": input_schema(tool["parameters"]),
            **strictness,
        }
        for tool in request.distinct_tools
    ]
    if not in_namespace:
        return tools
    description = "The tools of this session."
    return [{"type": "namespace", "name": _NAMESPACE, "description": description, "tools": tools}]


@dataclass(frozen=True, kw_only=True)
class _Encoder:
    """Encodes exchanges. Encoders with equal flags are equal, so that the memo keeps its bytes."""

    keeps_reasoning: bool
    in_namespace: bool
    system_role: str

    def __call__(self, exchange: Exchange) -> bytes:
        """Returns the exchange's items, with commas between them."""
        items = [*self._reply(exchange), *map(_output, exchange.results)]
        # All in one message, since many chat templates refuse two of the user's in a row.
        if said := [_part(block) for prompt in exchange.prompts for block in prompt]:
            items.append({"role": "user", "content": said})
        if exchange.change and exchange.change.sections:
            items.append({"role": self.system_role, "content": exchange.change.notice})
        return provider_json(items)[1:-1]

    def _reply(self, exchange: Exchange) -> list[JsonObject]:
        items: list[JsonObject] = []
        stored_ids = iter(exchange.stored_ids)
        # The host refuses an item's id when the reasoning that led to the item is missing.
        with_ids = exchange.reply_is_own and self.keeps_reasoning
        for block in exchange.reply:
            if block["type"] == "text":
                items.append(_message(block, with_ids))
            elif block["type"] == "toolCall":
                items.append(self._call(block, next(stored_ids), with_ids))
            elif self.keeps_reasoning and (reasoning := _reasoning(block)):
                items.append(reasoning)
            else:
                with_ids = False
        return items

    def _call(self, block: ToolCallBlock, stored_id: str, with_id: bool) -> JsonObject:
        item = {
            "type": "function_call",
            "call_id": block["id"],
            "name": block["name"],
            "arguments": provider_json(block["arguments"]).decode(),
            "status": "completed",  # Without it, the item no longer matches what the model wrote.
        }
        call_id, _, item_id = stored_id.partition("|")
        # A server that repeats a call's id, which was then renamed, repeats the item's too.
        if with_id and call_id == block["id"] and _CALL_ITEM_ID.fullmatch(item_id):
            item["id"] = item_id
        if self.in_namespace:
            item["namespace"] = _NAMESPACE
        return item


def text_signature(item: JsonObject) -> str:
    """Returns what is stored of a message item beside its text."""
    id, phase = text_at(item, "id"), text_at(item, "phase")
    if not (id or phase):
        return ""
    return encode_json({"v": 1, "id": id, **({"phase": phase} if phase else {})}).decode()


def _message(block: TextBlock, with_id: bool) -> JsonObject:
    signature = block.get("textSignature", "")
    stored = _object_in(signature) or {"id": signature}  # Older versions of pi stored the id alone.
    item: JsonObject = {"type": "message", "role": "assistant", "content": block["text"]}
    if with_id and _MESSAGE_ID.fullmatch(text_at(stored, "id")):
        content = [{"type": "output_text", "text": block["text"], "annotations": []}]
        item |= {"id": stored["id"], "status": "completed", "content": content}
    if stored.get("phase") in _PHASES:
        item["phase"] = stored["phase"]
    return item


def _reasoning(block: ThinkingBlock) -> JsonObject | None:
    """Returns the stored item if it holds the reasoning. The host cannot look up a bare id."""
    item = _object_in(block.get("thinkingSignature", ""))
    if item.get("type") != "reasoning" or not (
        item.get("encrypted_content") or item.get("content")
    ):
        return None
    # Some servers write nulls that they do not accept.
    return {"summary": []} | {key: value for key, value in item.items() if value is not None}


def _object_in(signature: str) -> JsonObject:
    with suppress(ValueError):
        if isinstance(value := decode_json(signature), dict):
            return value
    return {}


def _output(result: Result) -> JsonObject:
    """Returns a result as a string, which every server takes, unless an image needs parts."""
    texts = [block["text"] for block in result.content if block["type"] == "text"]
    has_images = len(texts) < len(result.content)
    output = list(map(_part, result.content)) if has_images else "\n\n".join(texts) or _NO_OUTPUT
    return {"type": "function_call_output", "call_id": result.call_id, "output": output}


def _part(block: UserBlock) -> JsonObject:
    if block["type"] == "text":
        return {"type": "input_text", "text": block["text"]}
    url = f"data:{block['mimeType']};base64,{block['data']}"
    return {"type": "input_image", "detail": "auto", "image_url": url}
