"""The sessions that a runtime can switch to: a new one, a stored one, a fork and an import."""

import os
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import anyio

from pi_rpc.extensions.hook_runner import HookEvent
from pi_rpc.extensions.hook_types import SessionBeforeForkEvent, SessionBeforeSwitchEvent
from pi_rpc.runtime.factory import SessionFactory, require_directory
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.branching import locate
from pi_rpc.store.listing import find_session
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.transfer import import_session
from pi_rpc.types.errors import MissingSessionCwdError, StrPath
from pi_rpc.types.state import Position
from pi_rpc.workspace.locations import absolute


@dataclass(frozen=True)
class Target:
    reason: Literal["new", "resume", "fork"]
    question: HookEvent
    """What the present session's extensions are asked first."""
    open: Callable[[], Awaitable[SessionManager]]
    makes_file: bool = False
    editor_text: str | None = None


@dataclass(frozen=True)
class Targets:
    """Targets as seen from one working directory, which relative paths start from."""

    factory: SessionFactory
    cwd: Path

    def new(self, cwd: StrPath | None, *, in_memory: bool, parent_session: str | None) -> Target:
        directory = self._directory(cwd) or self.cwd

        async def open_new() -> SessionManager:
            return self.factory.create_manager(
                directory, in_memory=in_memory, parent_session=parent_session
            )

        return Target("new", SessionBeforeSwitchEvent(reason="new"), open_new)

    async def find(self, reference: StrPath) -> Path:
        """The file of a stored session, given its path or its id."""
        search = partial(
            find_session,
            str(reference),
            agent_dir=self.factory.home,
            session_dir=self.factory.session_dir_for(self.cwd),
            cwd=self.cwd,
        )
        return await anyio.to_thread.run_sync(search)

    def resume(self, path: Path, cwd: StrPath | None) -> Target:
        def open_stored() -> SessionManager:
            manager = SessionManager.open(path, agent_dir=self.factory.home)
            if os.path.isdir(manager.cwd):  # noqa: PTH112 - unlike Path.is_dir, it never raises.
                return manager
            manager.close()
            if replacement := self._directory(cwd):
                return SessionManager.open(path, cwd=replacement, agent_dir=self.factory.home)
            raise MissingSessionCwdError(path, manager.cwd, self.cwd)

        return Target("resume", resume_question(path), _in_thread(open_stored))

    def imported(self, path: StrPath, cwd: StrPath | None, taken_ids: Collection[str]) -> Target:
        source = absolute(path, self.cwd)
        copy = partial(
            import_session,
            source,
            agent_dir=self.factory.home,
            session_dir=self.factory.session_dir_for(self.cwd),
            cwd=self._directory(cwd),
            check_cwd=lambda directory: require_session_cwd(source, directory, self.cwd),
            taken_ids=taken_ids,
        )
        return Target("resume", resume_question(source), _in_thread(copy), makes_file=True)

    def _directory(self, cwd: StrPath | None) -> Path | None:
        if cwd is None:
            return None
        directory = absolute(cwd, self.cwd)
        require_directory(directory)
        return directory


def fork_target(source: AgentSession, entry_id: str | None, position: Position) -> Target:
    source.lifecycle.phase.require_idle()
    manager = source.session_manager
    entry_id = entry_id or manager.leaf_id
    leaf_id, editor_text = locate(manager, entry_id, position)
    question = SessionBeforeForkEvent(entry_id=entry_id, position=position)
    copy = _in_thread(partial(manager.fork, leaf_id))
    return Target("fork", question, copy, makes_file=True, editor_text=editor_text)


def require_session_cwd(session_file: Path, cwd: Path, fallback: Path) -> None:
    if not os.path.isdir(cwd):  # noqa: PTH112
        raise MissingSessionCwdError(session_file, cwd, fallback)


def resume_question(path: Path | None) -> HookEvent:
    return SessionBeforeSwitchEvent(
        reason="resume", target_session_file=str(path) if path else None
    )


def _in_thread(
    open_manager: Callable[[], SessionManager],
) -> Callable[[], Awaitable[SessionManager]]:
    return partial(anyio.to_thread.run_sync, open_manager)
