"""The models and settings in force, with every address and key replaced."""

from collections.abc import Iterable

from pi_rpc.providers.claude_models import ANTHROPIC, ANTHROPIC_API, claude_models
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.jsonio import JsonObject

MODEL_URL = "http://scripted-model.invalid"
"""Stands for the address of the scripted model."""
# These name places on the recording machine, or variables that hold keys.
_LOCAL_SETTINGS = {"session_dir", "extensions", "skills", "prompts", "packages", "pass_environment"}


def settings_file(session: AgentSession) -> list[JsonObject]:
    """The user's and the project's as one, with only the keys that we act on."""
    values = session.services.settings.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude=_LOCAL_SETTINGS
    )
    # Retries of that kind show nowhere, so only the last try is in the script.
    values.get("retry", {}).get("provider", {}).pop("maxRetries", None)
    return [values]


def configured_models(runtime: ModelRuntime) -> list[Model]:
    return [model for model in runtime.models() if model not in claude_models()]


def models_setting(runtime: ModelRuntime, models: Iterable[Model]) -> JsonObject:
    """`models` are spelt out in full, since a release may change a built-in one."""
    providers: JsonObject = {}
    for model in models:
        provider = providers.setdefault(model.provider, {"baseUrl": MODEL_URL, "models": []})
        provider["models"].append(_entry(model))
        if model.provider != ANTHROPIC and not runtime.unavailable_reason(model):
            provider["apiKey"] = "scripted-model-key"
    named = runtime.environment_model()
    env = {"MODEL_ID": named and (named.id if named.provider == ANTHROPIC else named.key)}
    if not any(model.provider == ANTHROPIC for model in runtime.available()):
        env["ANTHROPIC_API_KEY"] = None
    return {"env": env, "agentFiles": {"models.json": [{"providers": providers}]}}


def _entry(model: Model) -> JsonObject:
    entry = {**model.info.to_json(), "api": ANTHROPIC_API}
    del entry["provider"]
    if model.price_tiers:
        entry["cost"]["tiers"] = [tier.to_json() for tier in model.price_tiers]
    return {
        **entry,
        "thinkingLevelMap": dict(model.thinking_level_map),
        "compat": dict(model.compat),
    }
