"""Takes over, hands over and forks a session that is open in another process.

Only the lock decides who writes. To take over, a process holds a second lock, which the holder
looks at once a second. It then closes the session as at the end of its input, so the run
can be continued and the queue stays stored. A request ends with the process that made it.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio

from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.runtime.targets import Target, Targets
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.branching import locate
from pi_rpc.session.children.lineage import pass_on_restrictions
from pi_rpc.store.lock import is_takeover_requested, request_takeover
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reserve import read_whole_session
from pi_rpc.store.writer import SessionWriter
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import (
    AbortedError,
    InvalidSessionError,
    MissingSessionCwdError,
    SessionLockedError,
    StorageFailedError,
)
from pi_rpc.types.state import Diagnostic, Position
from pi_rpc.workspace.locations import absolute

WATCH_SECONDS = 1.0
PATIENCE_SECONDS = 8.0


def taking_over(target: Target, path: Path, agent_dir: Path, signal: AbortSignal) -> Target:
    """Returns a resume that asks the holder for the session, if there is one, and waits for it."""

    async def open_when_free() -> SessionManager:
        with suppress(SessionLockedError):
            return await target.open()
        request = await anyio.to_thread.run_sync(request_takeover, path, agent_dir)
        deadline = anyio.current_time() + PATIENCE_SECONDS
        try:
            while not signal.aborted:
                try:
                    return await target.open()  # Each try waits a little for the lock.
                except SessionLockedError:
                    if anyio.current_time() > deadline:
                        raise
            raise AbortedError("The takeover was aborted. This session is as it was.")
        finally:
            request.release()

    return replace(target, open=open_when_free)


async def hand_over_when_asked(sessions: OpenSessions) -> None:
    """Closes each session that another process asks for, until this is cancelled."""
    while True:
        await anyio.sleep(WATCH_SECONDS)
        await _hand_over_wanted(sessions)  # Its variables must not keep a closed session alive.


async def _hand_over_wanted(sessions: OpenSessions) -> None:
    files = {each: each.session_file for each in sessions.sessions if each.session_file}
    for session in await anyio.to_thread.run_sync(_wanted, files, sessions.factory.home):
        if _can_leave(session, sessions):
            await _hand_over(session, sessions)


def _wanted(files: dict[AgentSession, Path], agent_dir: Path) -> list[AgentSession]:
    return [session for session, file in files.items() if is_takeover_requested(file, agent_dir)]


def _can_leave(session: AgentSession, sessions: OpenSessions) -> bool:
    """A running child or attempt belongs to the session that started it."""
    may_be_attempt = session.worktree and session.phase != "attempts"
    if may_be_attempt and any(each.phase == "attempts" for each in sessions.sessions):
        return False
    return not (session.parent_link or session.phases.closed or session.phase == "switching")


async def _hand_over(session: AgentSession, sessions: OpenSessions) -> None:
    try:
        await session.lifecycle.save()
    except StorageFailedError as error:
        message = f"Another process asked for this session, but it is not stored. {error.message}"
        session.diagnostics.add(Diagnostic(severity="warning", message=message))
        return
    if _can_leave(session, sessions):
        await sessions.force_close(session, "takenOver")


async def stored_fork(
    targets: Targets, path: Path, entry_id: str | None, position: Position
) -> Target:
    """Returns a fork of what a session file holds now. It opens as a stored session does."""
    home = targets.factory.home
    source = await anyio.to_thread.run_sync(_read_only, path, targets.cwd, home)
    leaf_id, prompt = locate(source, entry_id or source.leaf_id, position)

    def open_fork() -> SessionManager:
        if not source.cwd.is_dir():
            raise MissingSessionCwdError(path, source.cwd, targets.cwd)
        fork = source.fork(leaf_id)
        fork.diagnostics.extend(source.diagnostics)
        pass_on_restrictions(home, source, fork)
        return fork

    return replace(
        targets.resume(path, None),
        open=partial(anyio.to_thread.run_sync, open_fork),
        makes_file=True,
        editor_input=prompt,
    )


def _read_only(path: Path, cwd: Path, agent_dir: Path) -> SessionManager:
    """Returns a history to read and fork. It holds no lock, so it is never written or closed."""
    found = read_whole_session(path, agent_dir)
    if not (header := found.header):
        raise InvalidSessionError(path, "It is empty, so it holds no session.")
    writer = SessionWriter(path, header, agent_dir)
    writer.diagnostics += found.diagnostics
    return SessionManager(header, absolute(header["cwd"], cwd), found.tree, writer)
