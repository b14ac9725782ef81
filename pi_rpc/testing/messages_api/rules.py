"""What the real API refuses, as a pure function of the request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import pydantic_core

from pi_rpc.testing.messages_api.content import (
    THINKING_TYPES,
    Conversation,
    Turn,
    result_blocks,
)
from pi_rpc.testing.messages_api.errors import RefusalError, require
from pi_rpc.testing.messages_api.images import check_images
from pi_rpc.testing.messages_api.shape import checked_body
from pi_rpc.testing.messages_api.signatures import check_signatures
from pi_rpc.testing.messages_api.traits import Traits, traits_of
from pi_rpc.types.jsonio import JsonObject

_MAX_BODY_BYTES = 32_000_000
_MAX_CACHE_MARKS = 4
_MIN_THINKING_BUDGET = 1024
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_BLOCKS_OF_ROLE = {
    "user": ("text", "image", "tool_result"),
    "assistant": ("text", "tool_use", *THINKING_TYPES),
    "system": ("text", "tool_addition", "tool_removal"),
}
_NOT_IN_STRICT_TOOLS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "maxItems",
    "uniqueItems",
}


def check_request(
    raw: bytes, headers: Mapping[str, str], *, any_signature: bool = False
) -> Conversation:
    """Read a request, or raise `RefusalError` for the first rule that it breaks."""
    _check_headers(headers)
    conversation = Conversation(checked_body(_parse(raw)))
    body, traits = conversation.body, traits_of(conversation.model)
    _check_sampling(body, traits)
    _check_thinking_config(body, traits, headers)
    _check_tools(conversation)
    _check_content(conversation, traits)
    _check_final_turn(conversation.turns[-1], traits)
    _check_tool_pairs(conversation)
    _check_tool_results(conversation)
    _check_thinking_blocks(conversation)
    if not any_signature:
        _check_signatures(conversation, traits)
    _check_cache_marks(conversation)
    check_images(conversation, traits.max_images)
    return conversation


def _check_headers(headers: Mapping[str, str]) -> None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if not (headers.get("x-api-key") or (scheme.lower() == "bearer" and token)):
        raise RefusalError("x-api-key header is required", 401)
    require(headers.get("anthropic-version"), "anthropic-version", "header is required")


def _parse(raw: bytes) -> object:
    if len(raw) > _MAX_BODY_BYTES:
        raise RefusalError("Request exceeds the maximum size", 413)
    try:
        # Unlike `decode_json`, this refuses a lone surrogate, as the API does.
        return pydantic_core.from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise RefusalError(f"The request body is not valid JSON: {error}") from None


def _check_sampling(body: JsonObject, traits: Traits) -> None:
    asked, limit = body["max_tokens"], traits.max_tokens
    require(
        limit is None or asked <= limit,
        "max_tokens",
        f"{asked} > {limit}, which is the maximum number of output tokens for {body['model']}",
    )
    if effort := body.get("output_config", {}).get("effort"):
        rule = f"{body['model']} does not support effort {effort!r}"
        require(effort in traits.efforts, "output_config.effort", rule)
    if "temperature" in body:
        require(traits.temperature, "temperature", "is deprecated for this model")
        thinks = body.get("thinking", {}).get("type", "disabled") != "disabled"
        require(not thinks, "temperature", "may not be set when thinking is enabled")


def _check_thinking_config(body: JsonObject, traits: Traits, headers: Mapping[str, str]) -> None:
    if "thinking" not in body:
        return
    thinking = body["thinking"]
    kind, budget = thinking["type"], thinking.get("budget_tokens")
    rule = f"{kind!r} is not supported for this model. Use one of {list(traits.thinking_types)}"
    require(kind in traits.thinking_types, "thinking.type", rule)
    if kind == "enabled":
        rule = f"must be at least {_MIN_THINKING_BUDGET} and less than `max_tokens`"
        fits = _MIN_THINKING_BUDGET <= (budget or 0) < body["max_tokens"]
        require(fits, "thinking.budget_tokens", rule)
    else:
        require(budget is None, "thinking.budget_tokens", "Extra inputs are not permitted")
    if "block_binding" in thinking:
        betas = [beta.strip() for beta in headers.get("anthropic-beta", "").split(",")]
        place = "thinking.block_binding"
        require(_BINDING_BETA in betas, place, f"requires the beta {_BINDING_BETA}")
        require(kind != "disabled", place, "may not be set when thinking is disabled")


def _check_tools(conversation: Conversation) -> None:
    repeated = _repeated(tool.value["name"] for tool in conversation.tools)
    require(not repeated, "tools", f"Tool names must be unique: {repeated}")
    for tool in conversation.tools:
        place, schema = f"{tool.place}.input_schema", tool.value["input_schema"]
        rule = "does not support oneOf, allOf, or anyOf at the top level"
        require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, place, rule)
        require(schema.get("type") == "object", f"{place}.type", "Input should be 'object'")
        if tool.value.get("strict"):
            refused = sorted(_NOT_IN_STRICT_TOOLS.intersection(_keywords(schema)))
            require(not refused, place, f"strict tools do not support {', '.join(refused)}")


def _keywords(schema: object) -> Iterator[str]:
    """The keywords of a JSON Schema and of those inside it, but not the names of properties."""
    if isinstance(schema, list):
        for member in schema:
            yield from _keywords(member)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            yield keyword
            if keyword in ("properties", "$defs", "definitions") and isinstance(value, dict):
                yield from _keywords(list(value.values()))
            elif keyword in ("items", "prefixItems", "anyOf", "oneOf", "allOf"):
                yield from _keywords(value)


def _check_content(conversation: Conversation, traits: Traits) -> None:
    messages = conversation.body["messages"]
    rule = "at least one message from the user or the assistant is required"
    require(any(message["role"] != "system" for message in messages), "messages", rule)
    for index, message in enumerate(messages):
        is_prefill = message["role"] == "assistant" and index == len(messages) - 1
        sets_effort = message["role"] == "system" and "output_config" in message
        rule = "all messages must have non-empty content except for a final assistant message"
        require(message["content"] or is_prefill or sets_effort, f"messages.{index}", rule)
    for turn in conversation.turns:
        rule = "this model does not support the role `system` in messages"
        require(turn.role != "system" or traits.system_messages, turn.place, rule)
        for block in turn.blocks:
            rule = f"`{block.type}` blocks are not allowed in `{turn.role}` messages"
            require(block.type in _BLOCKS_OF_ROLE[turn.role], block.place, rule)
    for block in conversation.blocks_of_type("text"):
        rule = "text content blocks must contain non-whitespace text"
        require(block.value["text"].strip(), block.place, rule)


def _check_final_turn(turn: Turn, traits: Traits) -> None:
    if turn.role == "assistant":
        rule = "This model does not support prefill. The conversation must end with a user message"
        require(traits.prefill, turn.place, rule)
        text = turn.blocks[-1].value.get("text", "") if turn.blocks else ""
        rule = "final assistant content cannot end with trailing whitespace"
        require(text == text.rstrip(), turn.place, rule)


def _check_tool_pairs(conversation: Conversation) -> None:
    repeated = _repeated(call.value["id"] for call in conversation.blocks_of_type("tool_use"))
    require(not repeated, "messages", f"`tool_use` ids must be unique: {repeated}")
    edge = Turn("messages", "user")
    for before, turn in pairwise([edge, *conversation.turns, edge]):
        calls = [call.value["id"] for call in before.of_type("tool_use")]
        results = turn.of_type("tool_result")
        answered = [result.value["tool_use_id"] for result in results]
        missing = ", ".join(call for call in calls if call not in answered)
        rule = "`tool_use` ids were found without `tool_result` blocks immediately after"
        require(not missing, before.place, f"{rule}: {missing}")
        stray = ", ".join(repr(answer) for answer in answered if answer not in calls)
        rule = "unexpected `tool_use_id` found in `tool_result` blocks"
        require(not stray, turn.place, f"{rule}: {stray}")
        require(not _repeated(answered), turn.place, "each `tool_use` must have a single result")
        rule = "`tool_result` blocks must come before any other content"
        require(turn.blocks[: len(results)] == results, turn.place, rule)


def _check_tool_results(conversation: Conversation) -> None:
    for result in conversation.blocks_of_type("tool_result"):
        blocks = result_blocks(result)
        if result.value.get("is_error"):
            require(blocks, result.place, "content cannot be empty if `is_error` is true")
            rule = "all content must be type `text` if `is_error` is true"
            require(all(block.type == "text" for block in blocks), result.place, rule)
        for block in blocks:
            rule = "cache_control may not be specified within `tool_result.content`"
            require(not block.value.get("cache_control"), block.place, rule)


def _check_thinking_blocks(conversation: Conversation) -> None:
    for turn in conversation.turns:
        thinks = [block.type in THINKING_TYPES for block in turn.blocks]
        if any(thinks):
            rule = "an assistant message that has thinking blocks must start with one"
            require(thinks[0], turn.place, rule)
            rule = "The final block in an assistant message cannot be `thinking`"
            require(not thinks[-1], turn.place, rule)
    config = conversation.body.get("thinking", {})
    if config.get("type") == "enabled" and (opening := _start_of_tool_loop(conversation.turns)):
        rule = "When `thinking` is enabled, the assistant's turn must start with a thinking block"
        require(opening.blocks[0].type in THINKING_TYPES, opening.place, rule)


def _check_signatures(conversation: Conversation, traits: Traits) -> None:
    config = conversation.body.get("thinking", {})
    drops = config.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    check_signatures(conversation, bound_to_prefix=traits.binds_signatures and not drops)


def _start_of_tool_loop(turns: list[Turn]) -> Turn | None:
    """The first assistant message since the user last spoke, if only tool results followed."""
    start = None
    for before, turn in pairwise(turns):
        if turn.role == "user":
            only_results = all(block.type == "tool_result" for block in turn.blocks)
            start = (start or before) if only_results else None
    return start


def _check_cache_marks(conversation: Conversation) -> None:
    holders = [*(piece.value for piece in conversation.pieces), conversation.body]
    ttls = [mark.get("ttl", "5m") for holder in holders if (mark := holder.get("cache_control"))]
    rule = f"A maximum of {_MAX_CACHE_MARKS} blocks may be marked. Found {len(ttls)}"
    require(len(ttls) <= _MAX_CACHE_MARKS, "cache_control", rule)
    rule = "a ttl='1h' block must not come after a ttl='5m' block"
    require(("5m", "1h") not in pairwise(ttls), "cache_control", rule)


def _repeated(names: Iterable[str]) -> str:
    return ", ".join(name for name, count in Counter(names).items() if count > 1)
