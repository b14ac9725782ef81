"""Refuses what the real API refuses, as a pure function of the request."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import pydantic_core

from pi_rpc.testing.messages_api.requests import (
    THINKING_TYPES,
    Conversation,
    Piece,
    RefusalError,
    RoleTurn,
    changed_tool,
    check_seals,
    checked_body,
    require,
    result_blocks,
    unbound_thinking,
)
from pi_rpc.types.jsonio import JsonObject

_EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Traits:
    """Says what a Claude model accepts. The defaults are for a model that is not listed.

    The table is kept apart from the agent's catalogue, since it checks that catalogue.
    """

    thinking_types: tuple[str, ...] = ("enabled", "adaptive", "disabled", "between_tools")
    efforts: tuple[str, ...] = _EFFORTS
    max_tokens: int | None = None
    max_images: int = 100
    temperature: bool = True
    prefill: bool = False
    system_messages: bool = False
    binds_signatures: bool = False


_BUDGET = Traits(("enabled", "disabled"), efforts=(), max_tokens=64_000, prefill=True)
_ADAPTIVE = Traits(("adaptive", "disabled"), max_tokens=128_000, max_images=600, temperature=False)
_EITHER = replace(
    _ADAPTIVE,
    thinking_types=("enabled", "adaptive", "disabled"),
    efforts=("low", "medium", "high", "max"),
    temperature=True,
)
_BINDING = replace(_ADAPTIVE, system_messages=True, binds_signatures=True)
_ALWAYS_THINKING = replace(_BINDING, thinking_types=("adaptive",))

_MODELS = {
    "claude-haiku-4-5": _BUDGET,
    "claude-opus-4-5": replace(_BUDGET, efforts=("low", "medium", "high")),
    "claude-opus-4-6": _EITHER,
    "claude-sonnet-4-6": _EITHER,
    "claude-opus-4-7": _ADAPTIVE,
    "claude-opus-4-8": replace(_ADAPTIVE, system_messages=True),
    "claude-sonnet-5": _ADAPTIVE,
    "claude-opus-5": _BINDING,
    "claude-haiku-5-5": _BINDING,
    "claude-sonnet-5-5": _ALWAYS_THINKING,
    "claude-opus-5-5": _ALWAYS_THINKING,
    "claude-fable-5": replace(_ALWAYS_THINKING, binds_signatures=False),
    "claude-fable-5-1": _ALWAYS_THINKING,
    "claude-fable-5-2": _ALWAYS_THINKING,
    "claude-opus-5-6": _ALWAYS_THINKING,
    "claude-sonnet-5-6": _ALWAYS_THINKING,
}


def traits_of(model: str) -> Traits:
    return _MODELS.get(re.sub(r"-\d{8}$", "", model), Traits())


_MAX_BODY_BYTES = 32_000_000
_MAX_CACHE_MARKS = 4
_MIN_THINKING_BUDGET = 1024
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_INLINE_TOOLS_BETA = "inline-tools-2026-09-15"
_TOOL_CHANGES_BETA = "mid-conversation-tool-changes-2026-07-01"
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
    _check_system_turns(conversation.turns)
    _check_tool_changes(conversation, headers)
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


def _betas(headers: Mapping[str, str]) -> set[str]:
    return {beta.strip() for beta in headers.get("anthropic-beta", "").split(",")}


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
        place = "thinking.block_binding"
        require(_BINDING_BETA in _betas(headers), place, f"requires the beta {_BINDING_BETA}")
        require(kind != "disabled", place, "may not be set when thinking is disabled")


def _check_tools(conversation: Conversation) -> None:
    repeated = _repeated(tool.value["name"] for tool in conversation.tools)
    require(not repeated, "tools", f"Tool names must be unique: {repeated}")
    for tool in conversation.tools:
        _check_tool(tool.place, tool.value)
    deferred = [tool.value.get("defer_loading") for tool in conversation.tools]
    require(not deferred or not all(deferred), "tools", "At least one must not be deferred")


def _check_tool(place: str, tool: JsonObject) -> None:
    rule = "a deferred tool cannot have `cache_control`"
    require(not (tool.get("defer_loading") and tool.get("cache_control")), place, rule)
    place, schema = f"{place}.input_schema", tool["input_schema"]
    rule = "does not support oneOf, allOf, or anyOf at the top level"
    require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, place, rule)
    require(schema.get("type") == "object", f"{place}.type", "Input should be 'object'")
    if tool.get("strict"):
        refused = sorted(_NOT_IN_STRICT_TOOLS.intersection(_keywords(schema)))
        require(not refused, place, f"strict tools do not support {', '.join(refused)}")


def _check_tool_changes(conversation: Conversation, headers: Mapping[str, str]) -> None:
    known, betas = {tool.value["name"] for tool in conversation.tools}, _betas(headers)
    for change in conversation.tool_changes:
        place, name = f"{change.place}.{change.type}", changed_tool(change)
        if definition := change.value["tool"].get("definition"):
            require(change.type == "tool_addition", place, "takes only a `tool_reference`")
            require(_INLINE_TOOLS_BETA in betas, place, f"requires the beta {_INLINE_TOOLS_BETA}")
            _check_tool(f"{place}.tool.definition", definition)
            known.add(name)
        else:
            rule = f"requires the beta {_TOOL_CHANGES_BETA}"
            require(betas & {_TOOL_CHANGES_BETA, _INLINE_TOOLS_BETA}, place, rule)
            require(name in known, place, f"the `tool_reference` {name!r} names no declared tool")


def _check_system_turns(turns: list[RoleTurn]) -> None:
    # One that has no content only sets the effort, and may stand anywhere.
    turns = [turn for turn in turns if turn.role != "system" or turn.blocks]
    roles = ["", *(turn.role for turn in turns), "assistant"]
    for before, turn, after in zip(roles, turns, roles[2:], strict=False):
        if turn.role == "system":
            require(before == "user", turn.place, "a `system` message must follow a `user` turn")
            rule = "a `system` message must be last, or be followed by an `assistant` turn"
            require(after == "assistant", turn.place, rule)


def _keywords(schema: object) -> Iterator[str]:
    """Yields the keywords of a JSON Schema and of those inside it, but no names of properties."""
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


def _check_final_turn(turn: RoleTurn, traits: Traits) -> None:
    if turn.role == "assistant":
        rule = "This model does not support prefill. The conversation must end with a user message"
        require(traits.prefill, turn.place, rule)
        text = turn.blocks[-1].value.get("text", "") if turn.blocks else ""
        rule = "final assistant content cannot end with trailing whitespace"
        require(text == text.rstrip(), turn.place, rule)


def _check_tool_pairs(conversation: Conversation) -> None:
    repeated = _repeated(call.value["id"] for call in conversation.blocks_of_type("tool_use"))
    require(not repeated, "messages", f"`tool_use` ids must be unique: {repeated}")
    edge = RoleTurn("messages", "user")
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
        rule = "The final block in an assistant message cannot be `thinking`"
        require(not turn.blocks or turn.blocks[-1].type not in THINKING_TYPES, turn.place, rule)
    config = conversation.body.get("thinking", {})
    if config.get("type") == "enabled" and (opening := _start_of_tool_loop(conversation.turns)):
        rule = "When `thinking` is enabled, the assistant's turn must start with a thinking block"
        require(opening.blocks[0].type in THINKING_TYPES, opening.place, rule)


def _check_signatures(conversation: Conversation, traits: Traits) -> None:
    config = conversation.body.get("thinking", {})
    drops = config.get("block_binding", {}).get("prefix_mismatch_behavior") == "drop_block"
    check_seals(conversation)
    if traits.binds_signatures and not drops:
        for block in unbound_thinking(conversation):
            raise RefusalError(
                f"{block.place}: Invalid `signature` in `thinking` block. The block is bound to a "
                "different conversation. Remove the block, or set "
                '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
            )


def _start_of_tool_loop(turns: list[RoleTurn]) -> RoleTurn | None:
    """Returns the first assistant turn since the user last spoke, if only tool results followed."""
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


_MAX_BASE64_BYTES = 10 * 1024 * 1024
_MAX_SIDE = 8000
_MANY_IMAGES = 20
_MAX_SIDE_OF_MANY = 2000


def check_images(conversation: Conversation, max_images: int) -> None:
    images = list(conversation.blocks_of_type("image"))
    require(len(images) <= max_images, "messages", f"too many images: {len(images)} > {max_images}")
    for image in images:
        _check_image(image, _MAX_SIDE_OF_MANY if len(images) > _MANY_IMAGES else _MAX_SIDE)


def _check_image(image: Piece, max_side: int) -> None:
    from PIL import Image

    place, source = f"{image.place}.image.source.base64", image.value["source"]
    size = len(source["data"])
    require(size <= _MAX_BASE64_BYTES, place, f"image exceeds 10 MB maximum: {size} bytes")
    too_large = f"At least one of the image dimensions exceed max allowed size: {max_side} pixels"
    try:
        data = base64.b64decode(source["data"], validate=True)
    except ValueError:
        raise RefusalError(f"{place}: invalid base64 data") from None
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "GIF", "WEBP")) as picture:
            # MPO is Pillow's name for a JPEG that holds further pictures.
            actual = f"image/{picture.format}".lower().replace("mpo", "jpeg")
            longest_side = max(picture.size)
    except Image.DecompressionBombError:
        raise RefusalError(f"{place}: {too_large}") from None
    except (OSError, ValueError):
        raise RefusalError(f"{place}: Could not process image") from None
    declared = source["media_type"]
    require(actual == declared, place, f"Image does not match the provided media type {declared}")
    require(longest_side <= max_side, place, too_large)
