"""Imports what the first turn needs, and builds validators, while the user types a prompt."""

import logging
from contextlib import suppress
from importlib import import_module

from anyio.lowlevel import checkpoint

from pi_rpc.providers import apis
from pi_rpc.providers.catalogue import ANTHROPIC_API
from pi_rpc.providers.model import Model
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.session.starting_model import starting_model
from pi_rpc.types.collector import collector_paused
from pi_rpc.types.records import record_types
from pi_rpc.workspace.threads import run_in_daemon_thread

logger = logging.getLogger(__name__)


async def warm_up(sessions: OpenSessions) -> None:
    """Prepares for the first prompt. It never fails, since the server works without it."""
    try:
        await _prepare(sessions)
    except Exception:
        logger.exception("Warming up failed")


async def _prepare(sessions: OpenSessions) -> None:
    model = expected_model(sessions)
    api = model.api if model else ANTHROPIC_API
    if api in apis.APIS:
        # A prompt will meet the same trouble, and can report it.
        with suppress(Exception), collector_paused(for_imports=True):
            await run_in_daemon_thread(lambda: apis.import_sdk(api), may_wait=True)
    await run_in_daemon_thread(lambda: import_module("filelock"))  # For the first write.
    # Work that has begun loads the little that it needs sooner than we would get to it.
    if not _is_at_work(sessions):
        await run_in_daemon_thread(_import_for_commands)
    # On the loop, since two threads must not build one validator at once.
    for record in record_types():
        if _is_at_work(sessions):
            return
        record.model_rebuild(raise_errors=False)
        await checkpoint()


def _is_at_work(sessions: OpenSessions) -> bool:
    return any(session.phases.holder for session in sessions.sessions)


def _import_for_commands() -> None:
    from pi_rpc.workspace.shell.command_line import parse_bash

    parse_bash(b"")  # This loads the grammar.
    import_module("pi_rpc.workspace.sandbox.enclosure")


def expected_model(sessions: OpenSessions) -> Model | None:
    """Returns the model of the first prompt, whose session may not exist yet.

    It reads no project and runs no extension. A wrong guess only makes that prompt wait.
    """
    if session := sessions.peek(None):
        return session.model
    with suppress(Exception):  # The session will meet the same trouble, and can report it.
        factory = sessions.factory
        settings = SettingsManager(sessions.default_cwd, factory.home)
        return starting_model(factory.get_model_runtime(), settings, factory).model
    return None
