"""Asking for a level of thinking, for which nearly every server has words of its own."""

from pi_rpc.providers.openai_completions.compat import Compat
from pi_rpc.providers.request import ModelRequest
from pi_rpc.types.jsonio import JsonObject


def thinking_fields(request: ModelRequest, compat: Compat) -> JsonObject:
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
    """Put its value in place of each `{"$var": name}`. One that has none is left out."""
    filled = {}
    for key, value in template.items():
        if not (isinstance(value, dict) and "$var" in value):
            filled[key] = value
            continue
        found = variables.get(str(value["$var"]))
        if found is not None and (variables["thinking.enabled"] or not value.get("omitWhenOff")):
            filled[key] = found
    return filled or None
