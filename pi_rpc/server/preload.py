"""Guessing which model the first prompt will go to, since its session may not exist yet."""

from contextlib import suppress

from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.types.errors import NotFoundError


def expected_model(sessions: OpenSessions) -> Model | None:
    """It reads no project and runs no extension. A wrong guess only makes that prompt wait."""
    if session := sessions.peek(None):
        return session.model
    with suppress(Exception):  # The session will meet the same trouble, and can report it.
        return _default_model(sessions)
    return None


def _default_model(sessions: OpenSessions) -> Model | None:
    factory = sessions.factory
    if isinstance(factory.model, Model):
        return factory.model
    models = factory.model_runtime or ModelRuntime(factory.home, environ=factory.environ)
    settings = SettingsManager(sessions.default_cwd, factory.home).current
    scope = factory.scoped_models or settings.enabled_models or ()
    candidates = [*models.match(scope), *models.available()]
    if factory.model:
        return models.resolve(factory.model, factory.provider, allow_unknown=True)
    if factory.provider:
        return next((each for each in candidates if each.provider == factory.provider), None)
    if named := models.environment_model():
        return named
    if default := settings.default_model:
        with suppress(NotFoundError):
            preferred = models.resolve(default, settings.default_provider, allow_unknown=True)
            candidates.insert(0, preferred)
    return next((each for each in candidates if not models.unavailable_reason(each)), None)
