"""Describes what a runtime can switch to: a new session, a stored one, a fork or an import."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import anyio

from pi_rpc.extensions.hook_runner import HookEvent
from pi_rpc.extensions.hook_table import SessionBeforeForkEvent, SessionBeforeSwitchEvent
from pi_rpc.resources.paths import is_folder, real
from pi_rpc.runtime.factory import SessionFactory, existing_directory
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.branching import locate
from pi_rpc.store.import_and_trash import import_session
from pi_rpc.store.listing import find_session
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reader import read_header
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.entries import HeaderWorktree
from pi_rpc.types.errors import MissingSessionCwdError, PiRpcError, StrPath
from pi_rpc.types.state import Position, QueueItem
from pi_rpc.workspace.copies.place import CopyPlace, copy_around, new_copy_id, project_of
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.locations import absolute

if TYPE_CHECKING:
    from pi_rpc.workspace.copies.snapshot import ProjectFiles


@dataclass(frozen=True)
class Target:
    reason: Literal["new", "resume", "fork"]
    question: HookEvent
    """The current session's extensions get this event first, and may veto the switch."""
    open: Callable[[], Awaitable[SessionManager]]
    makes_file: bool = False
    editor_input: QueueItem | None = None
    """This is the prompt that a fork was made before."""
    cwd: Path | None = None
    """If given, this replaces the manager's working directory."""
    takes_users_model: bool = True
    """If true, a model that the user has chosen replaces that of the start-up options."""


@dataclass(frozen=True)
class Targets:
    """Makes targets for one working directory, which relative paths start from."""

    factory: SessionFactory
    cwd: Path

    def new(
        self,
        cwd: StrPath | None,
        *,
        in_memory: bool,
        parent_session: str | None,
        worktree: "bool | ProjectFiles" = False,
        editor: Editor | None = None,
        signal: AbortSignal | None = None,
    ) -> Target:
        """Returns an empty session. A `cwd` that is in a private copy shares that copy.

        `worktree` gives it a copy of its own, which has the unsaved text of `editor`.
        """
        factory, home = self.factory, self.factory.home
        began_here = real(self.cwd) == factory.starting_dir
        directory = self._directory(cwd) or (self.cwd if began_here else project_of(self.cwd, home))
        create = partial(
            factory.create_manager,
            project_of(directory, home),
            in_memory=in_memory,
            parent_session=parent_session,
        )

        async def open_new() -> SessionManager:
            if worktree is False:
                shared = copy_around(directory, home)
                return create(worktree=_named(shared, shared.cwd) if shared else None)
            from pi_rpc.session.copies.making import files_of

            settings = await anyio.to_thread.run_sync(factory.settings_of, directory)
            reading = files_of(directory, home, settings, editor, signal=signal)
            async with reading if worktree is True else nullcontext(worktree) as files:
                return await _in_new_copy(
                    files, home, signal, lambda at: create(worktree=_named(at, at.cwd))
                )

        return Target("new", SessionBeforeSwitchEvent(reason="new"), open_new)

    async def lookup(
        self, reference: StrPath, open_sessions: Collection[AgentSession]
    ) -> AgentSession | Path:
        """Returns the open session that a path or id names, or else the stored session's file."""

        def named_by(name: StrPath) -> AgentSession | None:
            return next((each for each in open_sessions if self.names(name, each)), None)

        if session := named_by(reference):
            return session
        path = await self.find(reference)
        return named_by(path) or path

    def names(self, reference: StrPath, session: AgentSession) -> bool:
        """Tells whether the reference is the session's id or its file."""
        if reference == session.session_id:
            return True
        try:
            file = session.session_file
            return file is not None and absolute(reference, self.cwd).resolve() == file.resolve()
        except (OSError, ValueError, RuntimeError):
            return False

    async def find(self, reference: StrPath) -> Path:
        """Returns the file of a stored session, given its path or its id."""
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
            directory = self._cwd_to_resume_in(path, cwd)
            return SessionManager.open(path, cwd=directory, agent_dir=self.factory.home)

        return Target("resume", resume_question(path), _in_thread(open_stored))

    def imported(self, path: StrPath, cwd: StrPath | None, taken_ids: Collection[str]) -> Target:
        source = absolute(path, self.cwd)
        copy = partial(
            import_session,
            source,
            agent_dir=self.factory.home,
            session_dir=self.factory.session_dir_for(self.cwd),
            cwd=self._directory(cwd),
            check_cwd=partial(self._require_session_cwd, source),
            taken_ids=taken_ids,
        )
        return Target("resume", resume_question(source), _in_thread(copy), makes_file=True)

    def _cwd_to_resume_in(self, path: Path, stand_in: StrPath | None) -> Path:
        """Returns the directory from the header alone, since opening a file may migrate it."""
        header = read_header(path)
        own = absolute(header["cwd"], self.cwd) if header else self.cwd
        if stand_in is not None and not is_folder(own):
            return existing_directory(stand_in, self.cwd)
        self._require_session_cwd(path, own)
        return own

    def _require_session_cwd(self, session_file: Path, cwd: Path) -> None:
        if not is_folder(cwd):
            raise MissingSessionCwdError(session_file, cwd, self.cwd)

    def _directory(self, cwd: StrPath | None) -> Path | None:
        return None if cwd is None else existing_directory(cwd, self.cwd)


def given_target(manager: SessionManager, cwd: Path) -> Target:
    """Returns the target of a history that the caller has opened."""

    async def give() -> SessionManager:
        return manager

    return Target("new", SessionBeforeSwitchEvent(reason="new"), give, cwd=cwd)


def fork_target(
    source: AgentSession,
    entry_id: str | None,
    position: Position,
    *,
    worktree: "bool | ProjectFiles" = False,
    signal: AbortSignal | None = None,
) -> Target:
    """Returns a fork, with `worktree` in a private copy of the files as they were at the entry.

    A caller that passes the files must itself keep the source from changing.
    """
    if isinstance(worktree, bool):
        source.phases.require_idle()
    manager = source.session_manager
    entry_id = manager.leaf_id if entry_id is None else entry_id
    leaf_id, prompt = locate(manager, entry_id, position)
    question = SessionBeforeForkEvent(entry_id=entry_id, position=position)

    async def open_fork() -> SessionManager:
        if worktree is False:
            return await anyio.to_thread.run_sync(manager.fork, leaf_id)
        reading = source.files_at(entry_id, position, signal=signal)
        async with reading if worktree is True else nullcontext(worktree) as files:
            home, began_in = source.services.agent_dir, source.workspace.named_cwd
            return await _in_new_copy(
                files, home, signal, lambda at: manager.fork(leaf_id, _named(at, began_in))
            )

    cwd = source.services.cwd
    return Target("fork", question, open_fork, makes_file=True, editor_input=prompt, cwd=cwd)


async def _in_new_copy(
    files: "ProjectFiles",
    agent_dir: Path,
    signal: AbortSignal | None,
    create: Callable[[CopyPlace], SessionManager],
) -> SessionManager:
    """Returns a history whose header names a new copy. A failure leaves neither behind."""
    from pi_rpc.session.copies.making import reporting_failure

    copy_id = new_copy_id()
    manager = await anyio.to_thread.run_sync(create, files.place_of(copy_id))
    try:
        await anyio.to_thread.run_sync(manager.flush)  # Even with no message, it can be resumed.
        with reporting_failure(agent_dir, signal):
            await files.make_copy(copy_id, manager.session_id)
    except BaseException:
        with suppress(PiRpcError):
            manager.close()
        if manager.session_file:
            manager.session_file.unlink(missing_ok=True)
        raise
    return manager


def _named(place: CopyPlace, began_in: Path) -> HeaderWorktree:
    return HeaderWorktree(path=str(place.cwd), source=str(place.source), beganIn=str(began_in))


def resume_question(path: Path | None) -> HookEvent:
    return SessionBeforeSwitchEvent(
        reason="resume", target_session_file=str(path) if path else None
    )


def _in_thread(
    open_manager: Callable[[], SessionManager],
) -> Callable[[], Awaitable[SessionManager]]:
    return partial(anyio.to_thread.run_sync, open_manager)
