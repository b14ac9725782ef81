"""Reads providers from `models.json` and from extensions, and lists their models."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, ValidationError

from pi_rpc.providers.catalogue import (
    ANTHROPIC,
    OPENAI_API,
    Provider,
    built_in_models,
    built_in_providers,
    guessed,
)
from pi_rpc.providers.model import Model, PriceTier
from pi_rpc.providers.openai.compat import Compat
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonObject, whole_number
from pi_rpc.types.models import Prices
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ignored_value, load_config

_NO_ADDRESS = "unreadable"
# pi reaches these providers through an API of their own, and we through a common one.
_REPLACED_APIS = {("openai-codex", "openai-codex-responses"), ("mistral", "mistral-conversations")}

_SHARED_KEYS = ("openai", "openrouter", "deepseek")
"""An entry for one of these that has no key of its own only adds to the built-in provider."""

_Count = Annotated[int, Field(gt=0, strict=True), BeforeValidator(whole_number)]
_Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class CostConfig(Record):
    input: _Rate | None = None
    output: _Rate | None = None
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None
    tiers: list[PriceTier] | None = None

    def over(self, known: Prices | None) -> Prices | None:
        """Returns the prices. One that is left out is never taken as 0."""
        rates = self.model_dump(exclude={"tiers"}, exclude_none=True)
        if known:
            return known.model_copy(update=rates)
        if self.input is None or self.output is None:
            return None
        return Prices(cache_read=self.input, cache_write=self.input).model_copy(update=rates)


class ModelOverride(Record):
    name: str | None = None
    api: str | None = None
    base_url: str | None = None
    reasoning: bool | None = None
    input: tuple[str, ...] | None = None
    context_window: _Count | None = None
    max_tokens: _Count | None = None
    cost: CostConfig | None = None
    thinking_level_map: dict[str, str | None] | None = None
    headers: dict[str, str] | None = Field(default=None, repr=False)
    compat: Compat | None = None
    sampling_params: JsonObject | None = None
    sampling_params_by_thinking_level: dict[str, JsonObject] | None = None

    def apply(self, model: Model) -> Model:
        """Returns the model with these values applied. Tables are merged key by key."""
        changes: dict[str, Any] = {
            name: {**getattr(model, name), **value} if isinstance(value, dict) else value
            for name, value in self
            if value is not None
        }
        if self.cost:
            changes["cost"] = self.cost.over(model.cost)
            if self.cost.tiers is not None:
                changes["price_tiers"] = tuple(self.cost.tiers)
        if self.context_window:
            changes["knows_window"] = True
        if self.max_tokens:
            changes["knows_max_tokens"] = True
        return replace(model, **changes)


class ModelConfig(ModelOverride):
    id: str = Field(min_length=1)


class ProviderConfig(Record):
    base_url: str | None = None
    api: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    auth_header: bool | None = None
    """If this is true, the key is also sent as a Bearer token."""
    headers: dict[str, str] | None = Field(default=None, repr=False)
    compat: Compat | None = None
    models: Sequence[ModelConfig] = ()
    model_overrides: Mapping[str, ModelOverride] = {}

    @classmethod
    def empty(cls) -> Self:
        return cls.model_construct()  # Validation would build the schema, at every start.

    def over(self, base: Self | None) -> Self:
        """Returns this configuration, with what it leaves out taken from `base`."""
        own = {name: getattr(self, name) for name in self.model_fields_set}
        return base.model_copy(update=own) if base else self

    def own_models(self, provider: str) -> list[Model]:
        """Returns the models that the entry lists, with what the catalogue knows of them."""
        models = {}
        for entry in self.models:
            base = built_in_models(provider).get(entry.id) or _blank(provider, entry.id)
            if provider == ANTHROPIC and not base.knows_window:
                base = guessed(base)
            models[entry.id] = self._applied(base, entry)
        return list(models.values())

    def catalogue_models(self, provider: str) -> list[Model]:
        models = () if self._stands_alone(provider) else built_in_models(provider).values()
        return [self._applied(model) for model in models]

    def unlisted_model(self, provider: str, id: str) -> Model:
        sibling = None
        if self.models and self._stands_alone(provider):
            # The address may be on the models alone; a sibling's is the best that we know.
            first = self.models[0]
            sibling = ModelOverride(
                api=self.api or first.api, base_url=self.base_url or first.base_url
            )
        if known := built_in_models(provider).get(id):
            return self._applied(known, sibling)
        return self._applied(guessed(self._routed(_blank(provider, id), sibling)), sibling)

    def stand_in(self, provider: Provider) -> Model:
        """Returns a model on which to check the provider's set-up. It reads no list of models."""
        return self._applied(provider.blank_model(provider.default_model))

    def _stands_alone(self, provider: str) -> bool:
        """Tells whether the entry describes a server of the user's own, whatever its name."""
        known = built_in_providers().get(provider)
        if known is None:
            return True
        if provider == ANTHROPIC or not self.models:
            return False
        # If each model has an address, the entry's key is not meant for the built-in one.
        is_own_key = self.api_key or provider not in _SHARED_KEYS
        own = [entry.base_url if is_own_key else None for entry in self.models]
        addresses = [self.base_url] if self.base_url else own
        return all(each and _host(each) != _host(known.base_url) for each in addresses)

    def _applied(self, model: Model, entry: ModelOverride | None = None) -> Model:
        model = self._routed(model, entry)
        route = {"api": model.api, "base_url": model.base_url}
        if self.headers or self.compat:
            headers = {**model.headers, **(self.headers or {})}
            model = replace(model, headers=headers, compat={**model.compat, **(self.compat or {})})
        for changes in filter(None, (entry, self.model_overrides.get(model.id))):
            model = changes.model_copy(update=route).apply(model)
        return model

    def _routed(self, model: Model, entry: ModelOverride | None) -> Model:
        """Returns the model with its API and address, which the most specific part decides."""
        own = [each for each in (self.model_overrides.get(model.id), entry) if each]
        parts: list[ModelOverride | ProviderConfig] = [*own, self]
        api = next((part.api for part in parts if part.api), None)
        address = next((part.base_url for part in parts if part.base_url), None)
        known = built_in_providers().get(model.provider)
        if known is None:
            return replace(model, api=api or "", base_url=address or "")
        if not address and (known.name, api) in _REPLACED_APIS:
            api = None
        if address and not api:
            api = _api_at(address, known, model.api)
        # Only chat completions would send these, and routing may be a rule of privacy.
        is_routed = any("openRouterRouting" in (part.compat or {}) for part in parts)
        if not api and known.api == OPENAI_API and (is_routed or any(map(_has_sampling, own))):
            api = OPENAI_API
        if api and api != model.api:
            other = known.blank_model(model.id, api)
            model = replace(model, api=api, base_url=other.base_url, compat=other.compat)
        return replace(model, base_url=address) if address else model


def _blank(provider: str, id: str) -> Model:
    if known := built_in_providers().get(provider):
        return known.blank_model(id)
    return Model(
        provider=provider, id=id, name=id, api="", knows_window=False, knows_max_tokens=False
    )


def _api_at(address: str, provider: Provider, usual: str) -> str:
    """Returns the API of a built-in provider's model whose entry names only an address."""
    served = [api for api, own in provider.addresses.items() if own == address.strip().rstrip("/")]
    if served:
        return usual if usual in served else served[0]
    # Far more servers imitate the chat completions of these two than their other APIs.
    return OPENAI_API if provider.name in ("openai", "openrouter") else usual


def _has_sampling(entry: ModelOverride) -> bool:
    return bool(entry.sampling_params or entry.sampling_params_by_thinking_level)


def _host(address: str) -> str | None:
    with suppress(ValueError):
        return urlsplit(address.strip()).hostname
    return None


def parse_provider(name: str, config: Mapping[str, object]) -> ProviderConfig:
    """Validates an extension's provider. Unlike a file's, it is taken whole or not at all."""
    if not isinstance(name, str) or not name.strip() or "/" in name:
        raise InvalidParamsError("name", "a provider needs a name, and one without a slash.")
    try:
        return ProviderConfig.model_validate(config)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, (name, *first["loc"])))
        raise InvalidParamsError(key, f"{first['msg']}.") from None


def load_providers(path: Path, diagnostics: list[Diagnostic]) -> dict[str, ProviderConfig]:
    """Returns the providers in a `models.json`, without the values that are wrong."""

    def check_addresses(values: JsonObject) -> None:
        if isinstance(providers := values.get("providers"), dict):
            for name in filter(providers.__contains__, built_in_providers()):
                providers[name] = _with_address_checked(providers[name], name, path, diagnostics)

    return dict(load_config(_ModelsFile, path, diagnostics, prepare=check_addresses).providers)


def _with_address_checked(
    entry: object, name: str, path: Path, diagnostics: list[Diagnostic]
) -> JsonObject:
    """Replaces a malformed address with one that cannot be used.

    If it were just left out, the key meant for it would go to the built-in address.
    """
    if not isinstance(entry, dict):
        diagnostics.append(ignored_value(path, f"providers.{name}", "It must be an object"))
        return {"baseUrl": _NO_ADDRESS}
    models, overrides = entry.get("models"), entry.get("modelOverrides")
    parts = [entry, *(models if isinstance(models, list) else ())]
    parts += overrides.values() if isinstance(overrides, dict) else ()
    for part in (each for each in parts if isinstance(each, dict)):
        keys = [key for key in part if key.lower().replace("_", "") == "baseurl"]
        given = [key for key in keys if part[key] is not None]
        if given and not isinstance(part.get("baseUrl", part.get("base_url")), str):
            problem = "The address must be a string under the key baseUrl"
            diagnostics.append(ignored_value(path, f"{given[0]} of providers.{name}", problem))
            part["baseUrl"] = _NO_ADDRESS
    return entry


class _ModelsFile(Record):
    providers: Mapping[str, ProviderConfig] = {}
