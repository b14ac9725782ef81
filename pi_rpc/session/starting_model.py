"""Decides which model a session starts with.

The first source that names a model decides. If that model cannot be used, the next source is not
tried, since it could send the user's prompt to a provider that they did not choose.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pi_rpc.providers.catalogue import ANTHROPIC
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_names import no_such_provider
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.session.options import SessionOptions
from pi_rpc.types.errors import AuthRequiredError, NoModelError, NotFoundError
from pi_rpc.types.models import ThinkingLevel

_CHOOSE = "Mend that and reload, or choose a model. `pi-rpc models` lists them."


@dataclass(frozen=True)
class Choice:
    model: Model | None = None
    problem: str | None = None
    """This says why no prompt may be sent, even with a key, until the user chooses or mends it."""
    fallback_message: str | None = None
    level: ThinkingLevel | None = None
    """The model's name may end in a thinking level."""
    is_from_environment: bool = False
    """This is true if only a key in the environment chose the model."""

    def require_usable(self, runtime: ModelRuntime) -> Model:
        """Returns the model, or raises the error that a prompt gets."""
        if self.problem:
            raise NoModelError(f"{self.problem} {_CHOOSE}")
        if self.model is None:
            raise NoModelError(
                "No model has credentials. Run `pi-rpc login`, set ANTHROPIC_API_KEY (for a "
                "compatible endpoint, also ANTHROPIC_BASE_URL and MODEL_ID) or another provider's "
                f"key, or add a provider to {runtime.models_file}."
            )
        if reason := runtime.unavailable_reason(self.model):
            raise AuthRequiredError(reason, self.model.provider)
        return self.model

    def is_usable(self, runtime: ModelRuntime) -> bool:
        return bool(self.model and not self.problem and not runtime.unavailable_reason(self.model))


def starting_model(
    runtime: ModelRuntime,
    settings: SettingsManager,
    options: SessionOptions,
    stored: tuple[str, str] | None = None,
) -> Choice:
    """Chooses from the options, a resumed session's `stored` model and the defaults, in turn.

    It changes nothing. It raises `NotFoundError` if the options name a provider that is unknown,
    or refuse a model that is.
    """
    if isinstance(options.model, Model):
        return Choice(options.model)
    default = _default(runtime, settings, options.scoped_models)
    if options.model is not None:
        name, level = runtime.split_level(options.model, options.provider)
        if options.provider:
            choice = Choice(runtime.resolve(name, options.provider), level=level)
        elif options.refuses_unknown_model and _is_unknown(runtime, name):
            advice = "`--list-models` lists them. Name one that is not listed as provider/id."
            raise NotFoundError("model", name, _with_cause(runtime, advice))
        else:
            choice = replace(_asked_for(runtime, settings, name, default), level=level)
    elif options.provider:
        choice = _of_provider(runtime, options.provider, default.model)
    else:
        choice = _restored(runtime, stored, default) if stored else default
    if choice.model and (problem := runtime.address_problem(choice.model)):
        return replace(choice, problem=problem)
    return choice


def _is_unknown(runtime: ModelRuntime, name: str) -> bool:
    """Tells whether nothing matches a name. The endpoint of `ANTHROPIC_BASE_URL` takes any."""
    prefix, slash, _ = name.partition("/")
    has_provider = runtime.is_redirected or (slash and prefix in runtime.providers)
    return not (has_provider or runtime.search(name))


def _asked_for(
    runtime: ModelRuntime, settings: SettingsManager, name: str, default: Choice
) -> Choice:
    # Settings that cannot be read may name a server to which a bare name belongs.
    exact = bool(settings.model_problem and default.problem)
    try:
        model = runtime.resolve(name, allow_unknown=True, exact=exact, usual=default.model)
    except NotFoundError as error:
        return Choice(problem=_with_cause(runtime, error.message))
    return _checked(runtime, name, model, _doubt(settings, default), is_sure=not exact)


def _of_provider(runtime: ModelRuntime, provider: str, default: Model | None) -> Choice:
    if default and default.provider == provider:
        return Choice(default)
    if model := runtime.default_model(provider):
        return Choice(model)
    raise no_such_provider(runtime.providers, provider, "*")


def _restored(runtime: ModelRuntime, stored: tuple[str, str], default: Choice) -> Choice:
    own = runtime.recall(*stored)
    problem = runtime.unavailable_reason(own) if own else "It is not a known model."
    if problem is None:
        return Choice(own)
    model = default.model
    if own is None and model and (model.provider, model.id) == stored:
        return default  # It is in no list, but the settings name it.
    if default.is_from_environment:  # The history was not written for that provider.
        return Choice(own, None if own else f"Could not restore {'/'.join(stored)}. {problem}")
    instead = "No other model is usable."
    if model and default.is_usable(runtime):
        instead = f"Using {model.key} instead."
    elif model or default.problem:
        instead = "The default model cannot be used either."
    message = f"Could not restore {'/'.join(stored)}. {problem} {instead}"
    return replace(default, fallback_message=message)


def _default(runtime: ModelRuntime, settings: SettingsManager, scope: Sequence[str]) -> Choice:
    model = runtime.environment_model()
    if model and runtime.is_redirected:  # With an address beside it, the id is that endpoint's own.
        return Choice(model)
    usual = _configured(runtime, settings, scope)
    if model is None:
        return usual
    is_sure = bool(usual.model and usual.model.provider == model.provider)
    return _checked(runtime, runtime.model_id, model, _doubt(settings, usual), is_sure=is_sure)


def _configured(runtime: ModelRuntime, settings: SettingsManager, scope: Sequence[str]) -> Choice:
    preferred = _from_settings(runtime, settings)
    # `enabledModels` is only a list to cycle through, but `--models` is a choice made just now.
    if preferred and (not scope or _is_in_scope(runtime, preferred.model, scope)):
        return preferred
    if patterns := scope or settings.current.enabled_models:
        usual = settings.current.default_provider
        if models := runtime.match(patterns, usual=usual):
            if not scope:
                models.sort(key=lambda model: model.provider != usual)
            return _first_usable(runtime, models)
        problem = f"No known model matches the scoped models, {', '.join(patterns)}."
        return Choice(problem=_with_cause(runtime, problem))
    model = runtime.default_model()
    # A file that was not loaded may hold the provider or the key that would have come first.
    if runtime.load_error and not (model and model.provider == ANTHROPIC):
        return Choice(problem=runtime.load_error)
    return Choice(model, is_from_environment=bool(model and runtime.is_from_environment(model)))


def _from_settings(runtime: ModelRuntime, settings: SettingsManager) -> Choice | None:
    if settings.model_problem:
        return Choice(problem=f"The default model is not known. {settings.model_problem}")
    name, provider = settings.current.default_model, settings.current.default_provider
    if not name and (not provider or settings.current.enabled_models):
        return None
    try:
        if not name:
            return _of_provider(runtime, provider or "", None)
        model = runtime.resolve(name, provider, allow_unknown=True, exact=True)
    except NotFoundError as error:
        problem = f"The default model in the settings cannot be used. {error.message}"
        return Choice(problem=_with_cause(runtime, problem))
    if provider:
        return Choice(model)
    is_claude = "/" not in name and (
        name.startswith("claude") or not runtime.has_built_in_address(model)
    )
    doubt = None if is_claude else "the settings have no defaultProvider"
    return _checked(runtime, name, model, doubt, is_sure=True)


def _checked(
    runtime: ModelRuntime, name: str, model: Model, doubt: str | None, *, is_sure: bool
) -> Choice:
    """Checks what a name without a provider resolved to.

    An unlisted id is anthropic's only if there is no `doubt`. Unless `is_sure`, a model that only
    the catalogue lists must be named with its provider.
    """
    name = name.strip()
    prefix, slash, id = name.partition("/")
    if slash and prefix in runtime.providers:
        # If it has no key, a gateway that has one and uses its name as an id must not stand in.
        named = runtime.find(prefix, id)
        return Choice(named if named and runtime.is_own(named) else model)
    if runtime.is_own(model) or (is_sure and model.provider != ANTHROPIC):
        return Choice(model)
    is_direct = model.provider == ANTHROPIC and runtime.has_built_in_address(model)
    if slash and (runtime.models_error or is_direct):
        doubt = f"there is no provider '{prefix}'"
    if doubt is None and model.provider == ANTHROPIC:
        return Choice(model)
    cause = f"is not listed, and {doubt}" if model.provider == ANTHROPIC else f"may be {model.key}"
    problem = f"The model '{name}' {cause}. Name it as provider/id."
    return Choice(model, _with_cause(runtime, problem))


def _doubt(settings: SettingsManager, default: Choice) -> str | None:
    """Returns why an unlisted id may be meant for another provider than anthropic."""
    if default.problem and settings.model_problem:
        return "the default provider could not be read from the settings"
    provider = settings.current.default_provider
    if default.model and not default.problem:
        provider = default.model.provider
    return f"the default provider is {provider}" if provider not in (None, ANTHROPIC) else None


def _is_in_scope(runtime: ModelRuntime, model: Model | None, scope: Sequence[str]) -> bool:
    return model is not None and model in runtime.match(scope, unlisted=model)


def _first_usable(runtime: ModelRuntime, models: Sequence[Model]) -> Choice:
    """Chooses the first usable model, or else the first, so that a prompt says what it lacks."""
    usable = (model for model in models if not runtime.unavailable_reason(model))
    return Choice(next(usable, models[0]))


def _with_cause(runtime: ModelRuntime, problem: str) -> str:
    return f"{problem} {runtime.models_error}" if runtime.models_error else problem
