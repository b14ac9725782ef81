"""The body of a request. What changes from turn to turn comes last, after a stable prefix."""

from dataclasses import dataclass

from pi_rpc.providers.bodies import CACHE_MARK, join_body, with_cache_marks
from pi_rpc.providers.history import HistoryFormat, provider_json
from pi_rpc.providers.repair import Audience, Exchange, Result
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.schemas import input_schema
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, UserBlock

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MIN_BUDGET = 1024
_EFFORTS = {"minimal": "low", "low": "low", "medium": "medium"}


@dataclass(frozen=True)
class Payload:
    body: bytes
    beta: str | None
    """The beta feature that the body uses."""


def build_payload(request: ModelRequest, memo: RequestMemo) -> Payload:
    model = request.model
    audience = Audience(
        model=model,
        block_images=request.options.block_images,
        keep_thinking=memo.keeps_thinking(request),
        keep_unsigned_thinking=model.compat.get("allowEmptySignature") is True,
    )
    max_images = 100 if model.context_window <= 200_000 else 600
    form = HistoryFormat(audience=audience, encode=_encode_exchange, max_images=max_images)
    history = memo.encode(request.messages, form)

    thinking = _thinking(request, history.in_turn_without_thinking)
    # pi's name for the models whose signatures cover all that came before them. Compaction or
    # a new system prompt would make those refuse every request, unless told to skip the block.
    binds = audience.keep_thinking and model.compat.get("supportsMidConvoEffort") is True
    beta = None
    if binds and thinking and thinking["thinking"]["type"] != "disabled":
        thinking["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        beta = _BINDING_BETA

    head = {"model": model.id, "stream": True, **_preamble(request)}
    chunks = with_cache_marks(history.chunks) if request.cache else history.chunks
    return Payload(join_body(head, chunks, {"max_tokens": request.max_tokens, **thinking}), beta)


def _preamble(request: ModelRequest) -> JsonObject:
    mark = CACHE_MARK if request.cache else {}
    preamble: JsonObject = {}
    tools = [
        {
            "name": tool["name"],
            "description": tool["description"],
            "input_schema": input_schema(tool["parameters"]),
        }
        for tool in request.distinct_tools
    ]
    if tools:
        if request.model.compat.get("supportsCacheControlOnTools") is not False:
            tools[-1] |= mark
        preamble["tools"] = tools
    if request.system_prompt.strip():
        preamble["system"] = [{"type": "text", "text": request.system_prompt, **mark}]
    return preamble


def _thinking(request: ModelRequest, in_turn_without_thinking: bool) -> JsonObject:
    model, level = request.model, request.level
    if not model.reasoning:
        return {}
    if level != "off":
        if model.compat.get("forceAdaptiveThinking") is True:
            effort = model.thinking_level_map.get(level) or _EFFORTS.get(level, "high")
            return {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": effort},
            }
        budget = min(max(request.thinking_budget, _MIN_BUDGET), request.thinking_room)
        # Thinking on a budget cannot start in the middle of a turn.
        if budget >= _MIN_BUDGET and not in_turn_without_thinking:
            return {"thinking": {"type": "enabled", "budget_tokens": budget}}
    return {"thinking": {"type": "disabled"}}


def _encode_exchange(exchange: Exchange) -> bytes:
    """Its messages, with commas between them. User messages stay apart, so that none changes."""
    contents = [
        ("assistant", [_block(block) for block in exchange.reply]),
        ("user", [_result(result) for result in exchange.results]),
        *(("user", [_block(block) for block in prompt]) for prompt in exchange.prompts),
    ]
    messages = [{"role": role, "content": content} for role, content in contents if content]
    return provider_json(messages)[1:-1]


def _result(result: Result) -> JsonObject:
    block: JsonObject = {"type": "tool_result", "tool_use_id": result.call_id}
    if result.content:
        block["content"] = [_block(part) for part in result.content]
    if result.is_error:
        block["is_error"] = True
    return block


def _block(block: UserBlock | AssistantBlock) -> JsonObject:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    if block["type"] == "image":
        source = {"type": "base64", "media_type": block["mimeType"], "data": block["data"]}
        return {"type": "image", "source": source}
    if block["type"] == "toolCall":
        return {
            "type": "tool_use",
            "id": block["id"],
            "name": block["name"],
            "input": block["arguments"],
        }
    signature = block.get("thinkingSignature", "")
    if block.get("redacted"):
        return {"type": "redacted_thinking", "data": signature}
    return {"type": "thinking", "thinking": block["thinking"], "signature": signature}
