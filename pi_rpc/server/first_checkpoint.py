"""Gets ahead with a large repository's first checkpoint while the user types the first prompt."""

import logging

import anyio

from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.session.checkpoints.session_checkpoints import store_for_coming_session
from pi_rpc.workspace.checkpoints.tree import PREPARED_SECONDS, is_large_repository
from pi_rpc.workspace.threads import run_in_daemon_thread

logger = logging.getLogger(__name__)


async def prepare_checkpoints(sessions: OpenSessions) -> None:
    """Scans the project, and keeps the result a while for a session to use. It never fails."""
    factory, current = sessions.factory, sessions.peek(None)
    cwd = current.cwd if current else sessions.default_cwd
    try:
        if sessions.stays_in_memory(None):
            return  # Its store is its own, and its first run prepares that.
        if not await run_in_daemon_thread(lambda: is_large_repository(cwd)):
            return
        settings, session_dir = await run_in_daemon_thread(
            lambda: (factory.settings_of(cwd).checkpoints, factory.session_dir_for(cwd))
        )
        if settings.enabled:
            store = store_for_coming_session(cwd, factory.home, session_dir, settings)
            await store.prepare()
            await anyio.sleep(PREPARED_SECONDS)
    except Exception:
        logger.exception("Preparing the first checkpoint failed")
