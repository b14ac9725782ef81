"""Lists the providers and models that need only a key.

`scripts/generate_catalogue.py` writes the data. The index of providers is small, and a provider's
models are read when they are first asked for.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from pi_rpc.providers.model import Model, PriceTier
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import Prices

ANTHROPIC = "anthropic"
ANTHROPIC_API = "anthropic-messages"
ANTHROPIC_URL = "https://api.anthropic.com"
OPENAI_API = "openai-completions"

_PI_ONLY = "takes only a sign-in that was issued to another program, which pi-rpc does not use"
_INSTEAD = "Run `pi-rpc login` for ChatGPT or for another provider's API key."
LEFT_OUT = {
    "github-copilot": f"GitHub Copilot {_PI_ONLY}. {_INSTEAD}",
    **dict.fromkeys(
        ("google-ai-ultra", "google-antigravity", "google-gemini-cli"),
        f"That plan {_PI_ONLY}. Use the provider google, with GEMINI_API_KEY.",
    ),
    "radius": f"Radius has an API of pi's own, which pi-rpc does not speak. {_INSTEAD}",
    "azure-openai-responses": "That provider is now named azure.",
}
"""These providers of pi's are not ours. Each has a text that says what to use instead."""

_DATA = Path(__file__).with_name("catalogue_data")
_RATES = ("input", "output", "cache_read", "cache_write")
_GUESSED_OUTPUT = 8192
_CLAUDE_VERSION = re.compile(r"-(\d)(?:[-.](\d{1,2}))?(?!\d)")
_NEWEST = (99, 0)


@dataclass(frozen=True, kw_only=True)
class Provider:
    """Describes a built-in provider, without its models."""

    name: str
    title: str
    """This is the name to show."""
    default_model: str
    addresses: Mapping[str, str]
    """This maps each API to its address, usual API first. An address may have `{placeholders}`."""
    key_variables: Sequence[str] = ()
    """These exist to hold its key. They are in order of preference."""
    general_variables: Sequence[str] = ()
    """These can hold its key too, but other tools use them, so they show no wish to use it."""
    key_header: str = ""
    """If this is set, the key goes there as a Bearer token, and not in the API's own header."""
    headers: Mapping[str, str] = field(default_factory=dict)
    compat: Mapping[str, JsonObject] = field(default_factory=dict)
    """This maps an API to the flags that all its models here have."""

    @property
    def api(self) -> str:
        return next(iter(self.addresses))

    @property
    def base_url(self) -> str:
        return self.addresses[self.api]

    def blank_model(self, id: str, api: str | None = None) -> Model:
        """Returns a model of which only what holds for the whole provider is known."""
        api = api or self.api
        return Model(
            provider=self.name,
            id=id,
            name=id,
            api=api,
            knows_window=False,
            knows_max_tokens=False,
            base_url=self.addresses.get(api, self.base_url),
            headers=self.headers,
            compat=self.compat.get(api, {}),
        )


@cache
def built_in_providers() -> Mapping[str, Provider]:
    """Returns the providers by name. Of two that have a key, the earlier is the better default."""
    return {name: Provider(name=name, **facts) for name, facts in _read("providers.json").items()}


@cache
def built_in_models(provider: str) -> Mapping[str, Model]:
    """Returns a provider's models by id, with its default first."""
    known = built_in_providers().get(provider)
    if known is None:
        return {}
    rows = _read(f"models/{provider}.json")
    return {id: _model(known, id, rows[id]) for id in dict.fromkeys([known.default_model, *rows])}


def guessed(blank: Model) -> Model:
    """Returns the model with what its id suggests, and with limits low enough to be safe."""
    # Many models of chat completions are blind, and refuse a history with an image.
    kinds = ("text",) if blank.api == OPENAI_API else ("text", "image")
    model = replace(blank, input=kinds, max_tokens=_GUESSED_OUTPUT, knows_max_tokens=False)
    id = model.id.rpartition("anthropic.")[2]  # Bedrock puts a region or an ARN before it.
    if not id.startswith("claude-"):
        return model
    match = _CLAUDE_VERSION.search(id)
    version = (int(match[1]), int(match[2] or 0)) if match else _NEWEST
    model = replace(model, context_window=200_000)
    if version < (3, 7):
        return model
    model = replace(model, reasoning=True, max_tokens=32_000)
    if version < (4, 6):
        return model
    binds_thinking = version >= (5, 1) or id == "claude-opus-5"
    flags = {"forceAdaptiveThinking": True, "supportsMidConvoEffort": binds_thinking}
    levels = _adaptive_levels(id, version)
    return replace(model, thinking_level_map=levels, compat={**model.compat, **flags})


def _adaptive_levels(id: str, version: tuple[int, int]) -> dict[str, str | None]:
    levels: dict[str, str | None] = {"max": "max"}
    if version >= (4, 7):
        levels["xhigh"] = "xhigh"
    if version >= (5, 5):
        levels["minimal"] = None
    if "fable" in id or "mythos" in id or (version >= (5, 5) and "haiku" not in id):
        levels["off"] = None
    return levels


def _read(name: str) -> JsonObject:
    content: JsonObject = json.loads((_DATA / name).read_bytes())
    return content


def _model(provider: Provider, id: str, row: JsonObject) -> Model:
    api = row.get("api", provider.api)
    # Validating the prices would build their schemas, at every start.
    tiers = (
        PriceTier.model_construct(input_tokens_above=above, **_named(rates))
        for above, *rates in row.get("tiers", ())
    )
    return Model(
        provider=provider.name,
        id=id,
        name=row["name"],
        api=api,
        reasoning=row.get("thinks", False),
        input=("text", "image") if row.get("images") else ("text",),
        context_window=row["window"],
        max_tokens=row.get("output", _GUESSED_OUTPUT),
        knows_max_tokens="output" in row,
        cost=Prices.model_construct(**_named(row["prices"])) if "prices" in row else None,
        price_tiers=tuple(tiers),
        thinking_level_map=row.get("levels", {}),
        base_url=provider.addresses[api],
        headers=provider.headers,
        compat={**provider.compat.get(api, {}), **row.get("compat", {})},
    )


def _named(rates: Sequence[float]) -> dict[str, Any]:
    return dict(zip(_RATES, rates, strict=True))
