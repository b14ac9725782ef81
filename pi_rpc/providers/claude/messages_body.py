"""Makes the body of a request to the Messages API, wherever that is served.

What changes from turn to turn comes last, so that the prefix can be cached. On models that allow
it, that includes changes of the system prompt and the tools (see `preamble`).

No tool is sent as strict. Anthropic's limits on schema keywords apply only to those that are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pi_rpc.providers.encoded_history import HistoryFormat
from pi_rpc.providers.history_repair import Exchange, RepairRules, Result
from pi_rpc.providers.preamble import PreambleChange
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.request_body import input_schema, join_body, provider_json, with_cache_marks
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, UserBlock
from pi_rpc.types.tools import ToolSpec

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_OLDER_STREAMING_BETA = "fine-grained-tool-streaming-2025-05-14"
# The API adds hidden text ahead of a conversation whose tools can change. A deferred tool, which
# the model never sees, puts that text there from the start, so the first change keeps the cache.
_DEFERRED_TOOL = {
    "name": "pi_rpc_reserved",
    "description": "This tool is never offered.",
    "input_schema": {"type": "object", "properties": {}},
    "defer_loading": True,
}
_MIN_BUDGET = 1024
_EFFORTS = {"minimal": "low", "low": "low", "medium": "medium"}


class Payload(NamedTuple):
    """Holds the part of a body that is the same on every host."""

    preamble: JsonObject
    chunks: Sequence[bytes]
    settings: JsonObject
    betas: list[str]
    """These name the beta features that the body uses."""

    def body(self, head: JsonObject) -> bytes:
        """Returns the whole body. `head` has the host's own fields, such as `model`."""
        return join_body(head | self.preamble, self.chunks, self.settings)

    def with_betas(self, headers: dict[str, str]) -> dict[str, str]:
        """Returns the headers with the body's beta features added to those that they name."""
        configured = map(str.strip, headers.get("anthropic-beta", "").split(","))
        betas = ",".join(dict.fromkeys(filter(None, [*configured, *self.betas])))
        return headers | {"anthropic-beta": betas} if betas else headers


def build_payload(request: ModelRequest, memo: RequestMemo) -> Payload:
    """Returns a request's content. The model's `compat` flags say which features it may use."""
    model = request.model
    rules = RepairRules(
        model=model,
        block_images=request.options.block_images,
        keep_thinking=memo.keeps_thinking(request),
        keep_unsigned_thinking=model.compat.get("allowEmptySignature") is True,
    )
    max_images = 100 if model.context_window <= 200_000 else 600
    is_eager = model.compat.get("supportsEagerToolInputStreaming") is not False
    encoder = _Encoder(is_eager, appends_tools=_appends_tools(request))
    form = HistoryFormat(rules=rules, encode=encoder, max_images=max_images)
    system_prompt, changes = request.system_prompt, None
    if request.preambles and model.compat.get("supportsMidConvoSystemMessages") is True:
        system_prompt, changes = request.preambles.opening.system_prompt, request.preambles.changes
    history = memo.encode(request.messages, form, changes)

    preamble: JsonObject = {}
    betas = []
    if tools := _tools(request, encoder):
        preamble["tools"] = tools
        betas += [] if is_eager else [_OLDER_STREAMING_BETA]
        betas += [_INLINE_TOOLS_BETA] if encoder.appends_tools else []
    if system_prompt.strip():
        preamble["system"] = [{"type": "text", "text": system_prompt, **request.cache_mark}]

    thinking = _thinking(request, history.in_turn_without_thinking)
    # pi's name for the models whose signatures cover all that came before them. A compaction or
    # a lost image would make those refuse every request, unless told to skip the block.
    binds = rules.keep_thinking and model.compat.get("supportsMidConvoEffort") is True
    if binds and thinking and thinking["thinking"]["type"] != "disabled":
        thinking["thinking"]["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        betas.append(_BINDING_BETA)

    chunks = with_cache_marks(history.chunks, request.cache_mark)
    settings = {"max_tokens": request.max_tokens, **thinking}
    return Payload(preamble, chunks, settings, betas)


def listed_tools(request: ModelRequest) -> list[ToolSpec]:
    """Returns the tools that stand ahead of the conversation."""
    if request.preambles and _appends_tools(request):
        return list(request.preambles.opening.tools.values())
    return request.distinct_tools


def _appends_tools(request: ModelRequest) -> bool:
    flags = ("supportsMidConvoSystemMessages", "supportsMidConvoToolChanges")
    is_allowed = all(request.model.compat.get(flag) is True for flag in flags)
    # The API wants one tool that is not deferred, so a conversation that began with none cannot.
    return is_allowed and bool(request.preambles and request.preambles.opening.tools)


def _tools(request: ModelRequest, encoder: "_Encoder") -> list[JsonObject]:
    tools = list(map(encoder.tool, listed_tools(request)))
    if tools and request.model.compat.get("supportsCacheControlOnTools") is not False:
        tools[-1] |= request.cache_mark
    return [*tools, _DEFERRED_TOOL] if encoder.appends_tools else tools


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


@dataclass(frozen=True)
class _Encoder:
    """Encodes exchanges and tools. Two that are equal give the same bytes."""

    is_eager: bool
    appends_tools: bool

    def __call__(self, exchange: Exchange) -> bytes:
        """Returns an exchange's messages with commas between them.

        User messages are not joined, so that the bytes of earlier ones never change.
        """
        contents = [
            ("assistant", [_block(block) for block in exchange.reply]),
            ("user", [_result(result) for result in exchange.results]),
            *(("user", [_block(block) for block in prompt]) for prompt in exchange.prompts),
            ("system", self._change(exchange.change) if exchange.change else []),
        ]
        messages = [{"role": role, "content": content} for role, content in contents if content]
        return provider_json(messages)[1:-1]

    def tool(self, tool: ToolSpec) -> JsonObject:
        return {
            "name": tool["name"],
            "description": tool["description"],
            "input_schema": input_schema(tool["parameters"]),
            # Otherwise the API holds back each argument until it is whole, which can take minutes.
            **({"eager_input_streaming": True} if self.is_eager else {}),
        }

    def _change(self, change: PreambleChange) -> list[JsonObject]:
        blocks: list[JsonObject] = []
        if change.sections:
            blocks.append({"type": "text", "text": change.notice})
        if self.appends_tools:
            for name in change.removed_tools:
                reference = {"type": "tool_reference", "name": name}
                blocks.append({"type": "tool_removal", "tool": reference})
            for tool in change.added_tools:
                definition = {"type": "tool_definition", "definition": self.tool(tool)}
                blocks.append({"type": "tool_addition", "tool": definition})
        return blocks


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
