"""Joins the catalogue with the configured providers, and reads a provider's models on first use."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Protocol

from pi_rpc.providers.catalogue import ANTHROPIC, built_in_providers
from pi_rpc.providers.model import Model
from pi_rpc.providers.provider_config import ProviderConfig


class ModelStatus(Protocol):
    """Lists what is asked of `ModelRuntime`. A sign-in can change the answers, so none is kept."""

    def unavailable_reason(self, model: Model) -> str | None: ...
    def is_ambient(self, model: Model) -> bool: ...
    def is_logged_in(self, model: Model) -> bool: ...
    def has_built_in_address(self, model: Model) -> bool: ...
    def has_address_variable(self, model: Model) -> bool: ...


class ModelList:
    def __init__(
        self,
        configured: Mapping[str, ProviderConfig],
        status: ModelStatus,
        first: Model | None = None,
    ) -> None:
        """`first` is the model of `MODEL_ID`, which is offered even if nothing lists it."""
        self.configured = configured
        self.status = status
        self.first = first
        empty = ProviderConfig.empty()
        names = (ANTHROPIC, *configured, *built_in_providers())
        self.providers = {name: configured.get(name, empty) for name in names}
        self._read: dict[str, dict[str, Model]] = {}

    @cached_property
    def own(self) -> list[Model]:
        """Returns Claude's models, and those that `models.json` and extensions list."""
        claude = self.providers[ANTHROPIC].catalogue_models(ANTHROPIC)
        listed = (config.own_models(name) for name, config in self.providers.items())
        return list({model.key: model for model in chain(claude, *listed)}.values())

    def is_own(self, model: Model) -> bool:
        return model.key in self._own_keys

    def of(self, provider: str) -> Mapping[str, Model]:
        """Returns a provider's models by id, with its default first."""
        if provider not in self.providers:
            return {}
        if provider not in self._read:
            self._read[provider] = models = {m.id: m for m in self.own if m.provider == provider}
            for model in self.providers[provider].catalogue_models(provider):
                models.setdefault(model.id, model)
            if self.first and self.first.provider == provider:
                self._read[provider] = {self.first.id: self.first} | models
        return self._read[provider]

    def define(self, provider: str, id: str) -> Model:
        return self.of(provider).get(id) or self.providers[provider].unlisted_model(provider, id)

    def is_usable(self, model: Model) -> bool:
        return not self.status.unavailable_reason(model)

    def is_set_up(self, model: Model) -> bool:
        """Tells whether the model can be asked with credentials that the user meant for this."""
        return self.is_usable(model) and not self.status.is_ambient(model)

    def default(self) -> Model | None:
        """Returns the best model that is set up, leaving aside `first`.

        A set-up of the user's that cannot be used comes before a key that is merely in the
        environment, so that a prompt says what it lacks and does not go elsewhere.
        """
        best = next(filter(self.is_set_up, chain(self.own, self._of_usable(ambient=False))), None)
        return (
            best
            if best is None or not self.is_from_environment(best)
            else self._half_set_up() or best
        )

    def is_from_environment(self, model: Model) -> bool:
        """Tells whether only environment variables can have set up the model's provider."""
        is_named = model.provider == ANTHROPIC or model.provider in self.configured
        return not (is_named or self.status.is_logged_in(model))

    @property
    def has_private_server(self) -> bool:
        return not all(map(self.status.has_built_in_address, self.own))

    def offered(self, *, ambient: bool = True) -> Iterator[Model]:
        """Yields the user's own models and those of usable providers, the better defaults first."""
        models = chain(self.own, self._of_usable(ambient=ambient))
        if self.first is None:
            return models
        key = self.first.key
        return chain([self.first], (model for model in models if model.key != key))

    def everything(self) -> list[Model]:
        """Returns what is offered, and then the rest. This reads the whole catalogue."""
        rest = (model for name in self.providers for model in self.of(name).values())
        return list({model.key: model for model in chain(self.offered(), rest)}.values())

    def _half_set_up(self) -> Model | None:
        """Returns a model that the user has begun to set up, and that cannot be used."""
        for model in chain(self.own, self._stand_ins):
            config = self.providers[model.provider]
            is_given = config.models or config.api_key or config.base_url
            is_meant = is_given or self.status.is_logged_in(model)
            if (is_meant or self.status.has_address_variable(model)) and not self.is_usable(model):
                return self.define(model.provider, model.id)
        return None

    @cached_property
    def _own_keys(self) -> set[str]:
        return {model.key for model in self.own}

    @cached_property
    def _stand_ins(self) -> list[Model]:
        known = built_in_providers()
        names = (name for name in self.providers if name in known and name != ANTHROPIC)
        return [self.providers[name].stand_in(known[name]) for name in names]

    def _of_usable(self, *, ambient: bool) -> Iterator[Model]:
        """Yields the catalogue's models of the usable providers, and reads no other's."""
        usable = list(filter(self.is_usable, self._stand_ins))
        usable.sort(key=lambda model: not self.status.is_logged_in(model))
        for stand_in in sorted(usable, key=self.status.is_ambient):
            if ambient or not self.status.is_ambient(stand_in):
                models = self.of(stand_in.provider).values()
                yield from (model for model in models if not self.is_own(model))
