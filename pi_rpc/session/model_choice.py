"""Which model a session talks to, and how hard it thinks."""

from pathlib import Path
from typing import Literal

from pi_rpc.providers.model import Model
from pi_rpc.session.events import EventHub
from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.context import SessionContext
from pi_rpc.types.errors import AuthRequiredError, NoModelError, NotFoundError
from pi_rpc.types.events import ModelSelect, ThinkingLevelChanged
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import THINKING_LEVELS, ThinkingLevel
from pi_rpc.types.state import ContextUsage

_DEFAULT_LEVEL: ThinkingLevel = "medium"


class ModelChoice:
    def __init__(
        self,
        services: AgentSessionServices,
        options: SessionOptions,
        context: SessionContext,
        events: EventHub,
    ) -> None:
        self._services = services
        self._runtime = services.model_runtime
        self._options = options
        self._events = events
        self.fallback_message: str | None = None
        self.model = self._asked_for() or self._restore(context.model)
        stored = next((each for each in THINKING_LEVELS if each == context.thinking_level), None)
        # Unclamped, so that a visit to a lesser model does not lower it for good.
        self._wanted_level = options.thinking_level or stored or self._set_level() or _DEFAULT_LEVEL

    @property
    def thinking_level(self) -> ThinkingLevel:
        return self.model.clamp(self._wanted_level) if self.model else "off"

    def require_usable(self) -> Model:
        if self.model is None:
            raise no_model_error(self._services.agent_dir)
        return self._usable(self.model)

    def resolve(self, model: str | Model) -> Model:
        return self._usable(self._runtime.resolve(model) if isinstance(model, str) else model)

    def neighbour(self, *, backward: bool) -> Model:
        """The next usable model in scope, going round."""
        models = self._scoped() or self._runtime.available()
        if not models:
            return self.require_usable()
        keys = [model.key for model in models]
        if self.model is None or self.model.key not in keys:
            return models[-1 if backward else 0]
        return models[(keys.index(self.model.key) + (-1 if backward else 1)) % len(models)]

    def select(self, model: Model, source: Literal["set", "cycle"], usage: ContextUsage) -> None:
        previous, previous_level = self.model, self.thinking_level
        self.model, self.fallback_message = model, None
        if previous is None or previous.key != model.key:
            self._wanted_level = self._set_level() or self._wanted_level
        self._events.emit_now(
            ModelSelect(
                model=model.info,
                previous_model=previous.info if previous else None,
                source=source,
                context_usage=usage,
            )
        )
        self._announce_level(previous_level)

    def set_thinking_level(self, level: ThinkingLevel) -> None:
        previous, self._wanted_level = self.thinking_level, level
        self._announce_level(previous)

    def unrecorded(self, context: SessionContext, *, fill_gaps: bool = True) -> list[JsonObject]:
        """The entries after which a reopened branch would have today's model and level.

        Without `fill_gaps`, a branch that names no model or level is left so.
        """
        entries: list[JsonObject] = []
        if self.model is None:
            return entries
        provider, model_id, level = self.model.provider, self.model.id, self.thinking_level
        if context.model != (provider, model_id) and (fill_gaps or context.model):
            entries.append({"type": "model_change", "provider": provider, "modelId": model_id})
        if context.thinking_level != level and (fill_gaps or context.thinking_level):
            entries.append({"type": "thinking_level_change", "thinkingLevel": level})
        return entries

    def _asked_for(self) -> Model | None:
        model, provider = self._options.model, self._options.provider
        if isinstance(model, str):
            return self._runtime.resolve(model, provider, allow_unknown=True)
        if model or provider is None:
            return model
        candidates = [*filter(None, [self._default()]), *self._runtime.models()]
        for candidate in (each for each in candidates if each.provider == provider):
            return candidate
        raise NotFoundError("model", f"{provider}/*", "`pi-rpc models` lists the providers.")

    def _restore(self, stored: tuple[str, str] | None) -> Model | None:
        if stored is None:
            return self._default()
        own = self._runtime.recall(*stored)
        problem = self._runtime.unavailable_reason(own) if own else "It is not a known model."
        if problem is None:
            return own
        default = self._default()
        if own is None and default and (default.provider, default.id) == stored:
            return default  # It is in no list, but the settings name it.
        instead = f"Using {default.key} instead." if default else "No other model is usable."
        self.fallback_message = f"Could not restore {'/'.join(stored)}. {problem} {instead}"
        return default

    def _default(self) -> Model | None:
        if named := self._runtime.environment_model():
            return named
        preferred, scoped = self._from_settings(), self._scoped()
        in_scope = preferred and (not scoped or preferred.key in [each.key for each in scoped])
        if preferred and in_scope and self._runtime.unavailable_reason(preferred) is None:
            return preferred
        # An unusable preference is better than none: a prompt then says what it lacks.
        return next(iter(scoped or self._runtime.available()), preferred)

    def _from_settings(self) -> Model | None:
        settings = self._services.settings
        if not settings.default_model:
            return None
        try:
            return self._runtime.resolve(
                settings.default_model, settings.default_provider, allow_unknown=True
            )
        except NotFoundError:
            return None  # One of pi's providers that we do not have.

    def _scoped(self) -> list[Model]:
        patterns = self._options.scoped_models or self._services.settings.enabled_models
        models = self._runtime.match(patterns) if patterns else []
        return [model for model in models if self._runtime.unavailable_reason(model) is None]

    def _set_level(self) -> ThinkingLevel | None:
        """The level that the settings give this model, if they give one."""
        settings = self._services.settings
        own = settings.model_thinking_levels.get(self.model.key) if self.model else None
        return own or settings.default_thinking_level

    def _usable(self, model: Model) -> Model:
        if problem := self._runtime.unavailable_reason(model):
            raise AuthRequiredError(problem, model.provider)
        return model

    def _announce_level(self, previous: ThinkingLevel) -> None:
        if self.thinking_level != previous:
            self._events.emit_now(ThinkingLevelChanged(level=self.thinking_level))


def no_model_error(agent_dir: Path) -> NoModelError:
    return NoModelError(
        "No model has credentials. Set ANTHROPIC_API_KEY (for a compatible endpoint, also "
        f"ANTHROPIC_BASE_URL and MODEL_ID), or add a provider to {agent_dir / 'models.json'}."
    )
