"""Keeps track of a session's model and thinking level."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pi_rpc.providers.model import Model
from pi_rpc.session.context_meter import ContextMeter
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.options import KeptModel, SessionOptions
from pi_rpc.session.phase import Phases
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.starting_model import Choice, starting_model
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import AuthRequiredError, NoModelError, NotFoundError
from pi_rpc.types.events import ModelSelect, ThinkingLevelChanged
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.models import THINKING_LEVELS, ThinkingLevel
from pi_rpc.types.state import ModelProblem

_DEFAULT_LEVEL: ThinkingLevel = "medium"
_MOST_SUGGESTED = 30


class ModelChoice:
    def __init__(
        self,
        services: AgentSessionServices,
        options: SessionOptions,
        manager: SessionManager,
        *,
        events: EventHub,
        phases: Phases,
        history: HistoryWriter,
        meter: ContextMeter,
    ) -> None:
        context = manager.context
        self._manager = manager
        self._phases = phases
        self._history = history
        self._meter = meter
        self.awaits_record = False
        """This is true if a choice was made during an activity, and is not yet on the branch."""
        self._pending_entries: list[str] = []
        self._fitted: dict[Model, Model] = {}
        """This maps a model as it is configured to the same with its server's real window."""
        self._services = services
        self._runtime = services.model_runtime
        self._options = options
        self._events = events
        self._stored = context.model
        self._logins = self._runtime.credentials.refresh()
        kept = options.kept_model
        self._was_usable = kept is not None
        self._by_user = bool(kept and kept.by_user)
        if kept:
            self._choice, self._is_configured = Choice(kept.model), kept.is_configured
            self._choice = self._redefined()
        else:
            self._adopt(self._starting_model())
        given = (kept.thinking_level if kept else None) or options.thinking_level
        given = given or self._choice.level
        stored = next((each for each in THINKING_LEVELS if each == context.thinking_level), None)
        # It is not clamped, so that a model with fewer levels does not lower it for good.
        self._wanted_level = given or stored or self._set_level() or _DEFAULT_LEVEL

    @property
    def model(self) -> Model | None:
        model = self._choice.model
        return self._fitted.get(model, model) if model and self._fitted else model

    @property
    def fallback_message(self) -> str | None:
        return self._choice.fallback_message

    @property
    def problem(self) -> ModelProblem | None:
        """Returns why a prompt would be refused, with the logins that were last read."""
        try:
            self._choice.require_usable(self._runtime)
        except NoModelError as error:
            return ModelProblem(name="NoModel", message=error.message)
        except AuthRequiredError as error:
            provider = error.data.get("provider")
            return ModelProblem(name="AuthRequired", message=error.message, provider=provider)
        return None

    @property
    def thinking_level(self) -> ThinkingLevel:
        return self.model.clamp(self._wanted_level) if self.model else "off"

    @property
    def kept(self) -> KeptModel | None:
        """Returns what a later session can take over, which is nothing until a model was usable."""
        model = self._choice.model
        if model is None or not self._was_usable:
            return None
        return KeptModel(model, self._wanted_level, self._is_configured, self._by_user)

    def follow_logins(self) -> None:
        """Takes in a login or a logout. A session that never had a usable model chooses again."""
        before, self._logins = self._logins, self._runtime.credentials.refresh()
        if self._logins != before:
            self.refresh()

    def require_usable(self) -> Model:
        self.follow_logins()
        model = self._choice.require_usable(self._runtime)
        self._was_usable = True
        return self._fitted.get(model, model)

    def resolve(self, model: str | Model) -> Model:
        self._runtime.credentials.refresh()
        usual = self._choice.model if self._choice.is_usable(self._runtime) else None
        named = self._runtime.resolve(model, usual=usual) if isinstance(model, str) else model
        return Choice(named).require_usable(self._runtime)

    def resolve_for_child(self, name: str) -> Model:
        """Returns a model that the model has named, if it is one that the user could cycle to."""
        choices = [*filter(None, [self.model]), *self._in_cycle()]
        keys = list(dict.fromkeys(each.key for each in choices))
        with suppress(NotFoundError):
            if (model := self.resolve(name)).key in keys:
                return model
        raise NotFoundError("model", name, f"You can use: {', '.join(keys[:_MOST_SUGGESTED])}.")

    def refresh(self) -> None:
        """Follows a reload. A session that has had a usable model is never moved to another."""
        if self._was_usable:
            self._choice = self._redefined()
            return
        with suppress(NotFoundError):  # The provider that the options name is gone.
            choice = self._starting_model()
            is_new = choice.model and (self.model is None or self.model.key != choice.model.key)
            if choice.model and is_new and not choice.problem:
                self.select(choice.model, "set")
            self._adopt(choice)

    def neighbour(self, *, backward: bool) -> Model:
        """Returns the next usable model in scope. The first one follows the last."""
        models = self._in_cycle()
        if not models:
            return self.require_usable()
        keys = [model.key for model in models]
        if self.model is None or self.model.key not in keys:
            return models[-1 if backward else 0]
        return models[(keys.index(self.model.key) + (-1 if backward else 1)) % len(models)]

    def select(
        self, model: Model, source: Literal["set", "cycle"], *, by_user: bool = False
    ) -> None:
        self._by_user |= by_user
        previous, previous_level = self.model, self.thinking_level
        self._adopt(Choice(model))
        if previous is None or previous.key != model.key:
            self._wanted_level = self._set_level() or self._wanted_level
        self._events.emit_now(
            ModelSelect(
                model=model.info,
                previous_model=previous.info if previous else None,
                source=source,
                context_usage=self._meter.usage(model.context_window),
            )
        )
        self._announce_level(previous_level)
        self._record_when_safe()

    def fit_window(self, asked: Model, window: int) -> None:
        """Uses the window that a server reports, unless the user has configured a smaller one."""
        model = self._choice.model
        if model and model.key == asked.key:
            window = min(window, model.context_window) if model.knows_window else window
            self._fitted[model] = replace(model, context_window=window)

    def set_thinking_level(self, level: ThinkingLevel) -> None:
        previous, self._wanted_level = self.thinking_level, level
        self._announce_level(previous)
        self._record_when_safe()

    def record(self, *, fill_gaps: bool = True) -> None:
        """Makes the branch say which model and level are in use, where it does not."""
        self.awaits_record = False
        for fields in self.unrecorded(fill_gaps=fill_gaps):
            self._history.append_or_hold(fields)
        self._replace_pending([])

    def unrecorded(self, *, fill_gaps: bool = True) -> list[JsonObject]:
        """Returns the entries that a reopened branch needs to have today's model and level.

        Without `fill_gaps`, a branch that names no model or level is left so.
        """
        entries: list[JsonObject] = []
        context = self._manager.context
        if self.model is None or self._choice.problem:
            return entries
        provider, model_id, level = self.model.provider, self.model.id, self.thinking_level
        if context.model != (provider, model_id) and (fill_gaps or context.model):
            entries.append({"type": "model_change", "provider": provider, "modelId": model_id})
        if context.thinking_level != level and (fill_gaps or context.thinking_level):
            entries.append({"type": "thinking_level_change", "thinkingLevel": level})
        return entries

    def _record_when_safe(self) -> None:
        if self._phases.holder:
            self.awaits_record = True
            self._replace_pending(self.unrecorded())
        else:
            self.record()

    def _replace_pending(self, entries: list[JsonObject]) -> None:
        """Keeps the latest choice on the disk until the branch records it."""
        earlier = self._pending_entries
        self._pending_entries = [self._history.save_for_later(each) for each in entries]
        if earlier:
            self._manager.remove_pending(earlier)

    def _starting_model(self) -> Choice:
        settings = self._services.settings_manager
        return starting_model(self._runtime, settings, self._options, self._stored)

    def _adopt(self, choice: Choice) -> None:
        self._choice, model = choice, choice.model
        self._was_usable |= choice.is_usable(self._runtime)
        # A model that a program built itself keeps its own address through a reload.
        self._is_configured = bool(
            model and model == self._runtime.define(model.provider, model.id)
        )

    def _redefined(self) -> Choice:
        """Returns the model as it is now configured, so that a new key goes to its new address."""
        old = self._choice.model
        if old is None or not self._is_configured:
            return self._choice
        if model := self._runtime.define(old.provider, old.id):
            return Choice(model, self._runtime.address_problem(model), self.fallback_message)
        cause = self._runtime.models_error or f"The provider {old.provider} is no longer defined."
        return Choice(old, f"{old.key} cannot be used. {cause}", self.fallback_message)

    def _in_cycle(self) -> list[Model]:
        self._runtime.credentials.refresh()
        usable = (each for each in self._runtime.available() if not self._runtime.is_ambient(each))
        return self._scoped() or list(usable)

    def _scoped(self) -> list[Model]:
        settings = self._services.settings
        patterns = self._options.scoped_models or settings.enabled_models
        models = self._runtime.match(patterns, usual=settings.default_provider)
        return [model for model in models if self._runtime.unavailable_reason(model) is None]

    def _set_level(self) -> ThinkingLevel | None:
        """Returns the level that the settings give this model, if they give one."""
        settings = self._services.settings
        own = settings.model_thinking_levels.get(self.model.key) if self.model else None
        return own or settings.default_thinking_level

    def _announce_level(self, previous: ThinkingLevel) -> None:
        if self.thinking_level != previous:
            self._events.emit_now(ThinkingLevelChanged(level=self.thinking_level))
