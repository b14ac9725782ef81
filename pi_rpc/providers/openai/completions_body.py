"""Builds the body of a chat completions request: its settings, messages and level of thinking."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from pi_rpc.providers.encoded_history import HistoryFormat
from pi_rpc.providers.history_repair import Exchange, RepairRules, Result
from pi_rpc.providers.openai.compat import Compat, compat_of
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.request_body import (
    input_schema,
    join_body,
    provider_json,
    with_cache_marks,
)
from pi_rpc.types.jsonio import JsonObject, decode_json
from pi_rpc.types.messages import (
    AssistantBlock,
    ThinkingBlock,
    ToolCallBlock,
    UserBlock,
    text_block,
    text_of,
)

_MAX_ID_LENGTH = 40
_MAX_IMAGES = 100
_NOT_OVERRIDABLE = ("model", "stream", "messages", "tools")
_IMAGE_AT_END = b'"}}]}'
"""An exchange's bytes end with this exactly when its last part is an image."""

_IMAGES_FOLLOW = "[The images of this result follow in the next user message.]"
_NO_OUTPUT = "[The tool gave no output.]"
_FILLER = "Noted."
_NO_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")


def build_body(request: ModelRequest, memo: RequestMemo, served_as: str = "") -> bytes:
    """Returns the body. `served_as` is the host's own name for the model, if it has one."""
    model, compat = request.model, compat_of(request.model)
    # Gemini refuses a call without its signature, even with thinking off.
    is_gemini, was_refused = "gemini" in model.id.lower(), model.key in memo.refused_thinking
    rules = RepairRules(
        model=model,
        block_images=request.options.block_images,
        keep_thinking=not was_refused if is_gemini else memo.keeps_thinking(request),
        keep_unsigned_thinking=True,
        thinking_is_apart=True,
        max_id_length=_MAX_ID_LENGTH,
        nine_character_ids=compat.get("requiresNineCharacterToolCallIds") is True,
    )
    is_google = (urlsplit(model.base_url).hostname or "").endswith(".googleapis.com")
    encoder = _Encoder(compat, signs_calls=is_gemini and (is_google or was_refused))
    form = HistoryFormat(rules=rules, encode=encoder, max_images=_MAX_IMAGES)
    history = memo.encode(request.messages, form)

    mark = request.cache_mark if "cacheControlFormat" in compat else {}
    chunks = with_cache_marks(history.chunks, mark, unless_ending=(_IMAGE_AT_END,))  # Text only.
    if request.system_prompt.strip():
        chunks = [provider_json(_system_message(request, compat, mark)), *chunks]
    head: JsonObject = {"model": served_as or model.id}
    if request.tools or (history.has_calls and compat.get("requiresToolsWithToolHistory")):
        head["tools"] = _tools(request, compat, mark)
    return join_body(head, chunks, {**_settings(request, compat), "stream": True})


def _system_message(request: ModelRequest, compat: Compat, mark: JsonObject) -> JsonObject:
    is_developer = request.model.reasoning and compat.get("supportsDeveloperRole")
    text = request.system_prompt
    return {
        "role": "developer" if is_developer else "system",
        "content": [{"type": "text", "text": text, **mark}] if mark else text,
    }


def _tools(request: ModelRequest, compat: Compat, mark: JsonObject) -> list[JsonObject]:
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
    if tools:
        tools[-1] |= mark
    return tools


def _settings(request: ModelRequest, compat: Compat) -> JsonObject:
    model = request.model
    settings: JsonObject = {}
    if model.knows_max_tokens:
        settings[compat["maxTokensField"]] = request.max_tokens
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
    settings |= _thinking_fields(request, compat)
    settings |= model.sampling_params
    settings |= model.sampling_params_by_thinking_level.get(request.level, {})
    return {key: value for key, value in settings.items() if key not in _NOT_OVERRIDABLE}


@dataclass(frozen=True)
class _Encoder:
    """Encodes exchanges. Encoders with equal flags are equal, so that the memo keeps its bytes."""

    compat: Compat
    signs_calls: bool = False
    """If this is true, a reply's first call gets Google's stand-in if it has no signature."""

    def __call__(self, exchange: Exchange) -> bytes:
        """Returns the exchange's messages, with commas between them."""
        messages = [self._assistant(exchange.reply)] if exchange.reply else []
        calls = (block for block in exchange.reply if block["type"] == "toolCall")
        messages += map(self._tool, calls, exchange.results)
        # All in one message, since many chat templates refuse two of the user's in a row.
        said = [block for result in exchange.results for block in _images_of(result)]
        said += (block for prompt in exchange.prompts for block in prompt)
        if said:
            # Where the reply was empty, the results of the exchange before may come just before.
            may_follow_results = exchange.results or not (exchange.reply or exchange.is_first)
            if may_follow_results and self.compat.get("requiresAssistantAfterToolResult"):
                messages.append(self._assistant([text_block(_FILLER)]))
            messages.append({"role": "user", "content": self._content(said)})
        return provider_json(messages)[1:-1]

    def _assistant(self, reply: list[AssistantBlock]) -> JsonObject:
        compat = self.compat
        thinking = [block for block in reply if block["type"] == "thinking"]
        text, reasoning = text_of(reply), _reasoning_fields(thinking)
        if compat.get("requiresThinkingAsText"):
            text = "\n\n".join(filter(None, [*(block["thinking"] for block in thinking), text]))
            reasoning = {
                key: value for key, value in reasoning.items() if key == "reasoning_details"
            }
        if compat.get("requiresReasoningContentOnAssistantMessages"):
            reasoning.setdefault("reasoning_content", "")
        never_null = compat.get("requiresNonNullAssistantContent") or compat.get(
            "requiresAssistantAfterToolResult"
        )
        # Never a list of parts: some models would imitate one in their answers.
        message = {
            "role": "assistant",
            "content": text if text or never_null else None,
            **reasoning,
        }
        if calls := [_call(block) for block in reply if block["type"] == "toolCall"]:
            message["tool_calls"] = calls
            if self.signs_calls:
                calls[0].setdefault("extra_content", _NO_SIGNATURE)
        return message

    def _tool(self, call: ToolCallBlock, result: Result) -> JsonObject:
        blocks: list[UserBlock] = [block for block in result.content if block["type"] == "text"]
        if len(blocks) < len(result.content):
            blocks.append(text_block(_IMAGES_FOLLOW))
        name = {"name": call["name"]} if self.compat.get("requiresToolResultName") else {}
        content = self._content(blocks or [text_block(_NO_OUTPUT)])
        return {"role": "tool", "tool_call_id": result.call_id, **name, "content": content}

    def _content(self, blocks: list[UserBlock]) -> str | list[JsonObject]:
        """Returns a string, which every server takes, unless an image or cache mark needs parts."""
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if len(texts) == len(blocks) and "cacheControlFormat" not in self.compat:
            return "\n\n".join(texts)
        return [_part(block) for block in blocks]


def _images_of(result: Result) -> list[UserBlock]:
    """Returns a result's images for a user message, since a tool's message can hold only text."""
    images = [block for block in result.content if block["type"] == "image"]
    return [text_block(f"[Images from the call {result.call_id}:]"), *images] if images else []


def _call(block: ToolCallBlock) -> JsonObject:
    function = {"name": block["name"], "arguments": provider_json(block["arguments"]).decode()}
    call = {"id": block["id"], "type": "function", "function": function}
    with suppress(ValueError):
        signature = decode_json(block.get("thoughtSignature", ""))
        if isinstance(signature, dict) and "extra_content" in signature:
            return {**call, "extra_content": signature["extra_content"]}
    return call


def _part(block: UserBlock) -> JsonObject:
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    url = f"data:{block['mimeType']};base64,{block['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _reasoning_fields(blocks: Sequence[ThinkingBlock]) -> JsonObject:
    """Returns the fields in which an assistant message carries its thinking back.

    As in pi's session files, a block's signature says how: it is the name of the field that the
    text came in, or the JSON of OpenRouter's `reasoning_details`.
    """
    signatures = [block.get("thinkingSignature", "") for block in blocks]
    for signature in signatures:
        if signature.startswith("["):
            with suppress(ValueError):
                return {"reasoning_details": decode_json(signature)}
    field = next((each for each in signatures if each in REASONING_FIELDS), None)
    return {field: "\n".join(block["thinking"] for block in blocks)} if field else {}


def _thinking_fields(request: ModelRequest, compat: Compat) -> JsonObject:
    if not request.model.reasoning:
        return {}
    on = request.level != "off"
    effort = request.model.thinking_level_map.get(request.level) or (request.level if on else None)
    budget = min(request.thinking_budget, request.thinking_room) if on else 0
    variables = {
        "thinking.enabled": on,
        "thinking.effort": effort,
        "thinking.budget": budget if budget > 0 else None,
    }
    switch = {"type": "enabled" if on else "disabled"}
    any_effort = effort if compat["supportsReasoningEffort"] else None
    effort_if_on = {"reasoning_effort": any_effort if on else None}
    formats: dict[str, JsonObject] = {
        "openai": {"reasoning_effort": any_effort},
        "openrouter": {"reasoning": {"effort": effort or "none"}},
        "deepseek": {"thinking": switch, **effort_if_on},
        "ant-ling": {"thinking": switch, **effort_if_on},
        "zai": {"thinking": {**switch, "clear_thinking": False} if on else switch, **effort_if_on},
        "together": {"reasoning": {"enabled": on}, **effort_if_on},
        "qwen": {"enable_thinking": on, **effort_if_on},
        "string-thinking": {"thinking": effort or "none"},
        "qwen-chat-template": {
            "chat_template_kwargs": {"enable_thinking": on, "preserve_thinking": True}
        },
        "chat-template": {
            "chat_template_kwargs": _fill(compat.get("chatTemplateKwargs", {}), variables)
        },
        "baseten": {
            "chat_template_args": _fill(compat.get("chatTemplateArgs", {}), variables),
            "reasoning_effort": any_effort,
        },
    }
    fields = formats[compat["thinkingFormat"]]
    vllm_field = "thinking_token_budget" if compat.get("supportsThinkingTokenBudget") else None
    if budget_field := compat.get("thinkingTokenBudgetField") or vllm_field:
        fields[budget_field] = variables["thinking.budget"]
    return {key: value for key, value in fields.items() if value is not None}


def _fill(template: JsonObject, variables: JsonObject) -> JsonObject | None:
    """Replaces each `{"$var": name}` with its value, and leaves out those that have none."""
    filled = {}
    for key, value in template.items():
        if not (isinstance(value, dict) and "$var" in value):
            filled[key] = value
            continue
        found = variables.get(str(value["$var"]))
        if found is not None and (variables["thinking.enabled"] or not value.get("omitWhenOff")):
            filled[key] = found
    return filled or None
