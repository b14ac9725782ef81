"""The body of a request."""

from pi_rpc.providers.bodies import CACHE_MARK, join_body, with_cache_marks
from pi_rpc.providers.history import HistoryFormat, provider_json
from pi_rpc.providers.openai_completions.compat import Compat, compat_of
from pi_rpc.providers.openai_completions.messages import IMAGE_AT_END, ExchangeEncoder
from pi_rpc.providers.openai_completions.thinking import thinking_fields
from pi_rpc.providers.repair import Audience
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.schemas import input_schema
from pi_rpc.types.jsonio import JsonObject

_MAX_ID_LENGTH = 40
_MAX_IMAGES = 100
_OURS_ALONE = ("model", "stream", "messages", "tools")


def build_body(request: ModelRequest, memo: RequestMemo) -> bytes:
    model, compat = request.model, compat_of(request.model)
    audience = Audience(
        model=model,
        block_images=request.options.block_images,
        keep_thinking=memo.keeps_thinking(request),
        keep_unsigned_thinking=True,
        thinking_is_apart=True,
        max_id_length=_MAX_ID_LENGTH,
    )
    form = HistoryFormat(audience=audience, encode=ExchangeEncoder(compat), max_images=_MAX_IMAGES)
    history = memo.encode(request.messages, form)

    marked = request.cache and "cacheControlFormat" in compat
    chunks = history.chunks
    if marked:  # Only text may have a mark.
        chunks = with_cache_marks(chunks, unless_ending=(IMAGE_AT_END,))
    if request.system_prompt.strip():
        chunks = [provider_json(_system_message(request, compat, marked)), *chunks]
    head: JsonObject = {"model": model.id, "stream": True}
    if request.tools or (history.has_calls and compat.get("requiresToolsWithToolHistory")):
        head["tools"] = _tools(request, compat, marked)
    return join_body(head, chunks, _settings(request, compat))


def _system_message(request: ModelRequest, compat: Compat, marked: bool) -> JsonObject:
    is_developer = request.model.reasoning and compat.get("supportsDeveloperRole")
    text = request.system_prompt
    return {
        "role": "developer" if is_developer else "system",
        "content": [{"type": "text", "text": text, **CACHE_MARK}] if marked else text,
    }


def _tools(request: ModelRequest, compat: Compat, marked: bool) -> list[JsonObject]:
    # Our schemas have optional fields, which strict mode does not allow.
    strictness = {"strict": False} if compat.get("supportsStrictMode") else {}
    tools: list[JsonObject] = [
        {
            "type": "function",
            "function": {
                "name": tool["name"],
                "description": tool["description"],
                "parameters": input_schema(tool["parameters"]),
                **strictness,
            },
        }
        for tool in request.distinct_tools
    ]
    if tools and marked:
        tools[-1] |= CACHE_MARK
    return tools


def _settings(request: ModelRequest, compat: Compat) -> JsonObject:
    model = request.model
    settings: JsonObject = {compat["maxTokensField"]: request.max_tokens}
    if compat["supportsUsageInStreaming"]:
        settings["stream_options"] = {"include_usage": True}
    if compat["supportsStore"]:
        settings["store"] = False
    if request.tools and compat.get("zaiToolStream"):
        settings["tool_stream"] = True
    if "vllmPriority" in compat:
        settings["priority"] = compat["vllmPriority"]
    if routing := compat.get("openRouterRouting"):
        settings["provider"] = routing
    if routing := compat.get("vercelGatewayRouting"):
        settings["providerOptions"] = {"gateway": routing}
    settings |= thinking_fields(request, compat)
    settings |= model.sampling_params
    settings |= model.sampling_params_by_thinking_level.get(request.level, {})
    return {key: value for key, value in settings.items() if key not in _OURS_ALONE}
