"""Starts, switches and closes the sessions that a front end asks for."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pi_rpc.runtime.factory import SessionFactory, existing_directory
from pi_rpc.runtime.session_table import SessionTable
from pi_rpc.runtime.side_sessions import SideSessions
from pi_rpc.runtime.targets import Target, Targets, resume_question
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.store.import_and_trash import trash_session
from pi_rpc.store.layout import children_folder, listed_folder
from pi_rpc.store.listing import SessionSummary, latest_session, list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reader import read_header
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import (
    BusyError,
    ConflictError,
    NotFoundError,
    PiRpcError,
    SessionLockedError,
    StrPath,
)
from pi_rpc.types.state import Diagnostic, ShutdownReason, StartReason
from pi_rpc.workspace.locations import absolute


@dataclass(frozen=True, kw_only=True)
class Startup:
    """Says which session a connection begins with."""

    cwd: Path | None = None
    session: str | None = None
    continue_latest: bool = False
    in_memory: bool = False
    name: str | None = None
    first_target: Callable[[Targets], Awaitable[Target]] | None = None
    """If given, this chooses the first session in place of the fields above."""


@dataclass(frozen=True)
class SwitchResult:
    vetoed: bool = False
    """This is true if a hook refused, so that the session is still the old one."""
    editor_text: str | None = None
    """This is the text of the user message that a fork was made before."""


class OpenSessions:
    """Holds the open sessions. The current one is what a request gets if it names none."""

    def __init__(
        self, factory: SessionFactory, startup: Startup, frontend: Frontend, tasks: TaskGroup
    ) -> None:
        self.default_cwd = startup.cwd or absolute(".")
        self._table = SessionTable(tasks)
        self.sessions = self._table.sessions
        self.side = SideSessions(self._table, frontend, lambda: self.factory)
        self.factory: SessionFactory = replace(
            factory.starting_in(self.default_cwd), child_opener=self.side
        )
        self.used = False
        """This is true once a session has been opened."""
        self._startup = startup
        self._frontend = frontend

    def suggest_cwd(self, cwd: str) -> None:
        """Takes the client's working directory, unless the command line gave one."""
        if self._startup.cwd is None:
            self.default_cwd = existing_directory(cwd)
            self.factory = self.factory.starting_in(self.default_cwd)

    def clear_current(self) -> None:
        """Makes the next session follow no other, so that no other's hooks or rights apply."""
        self._table.current = None
        self._table.inheritance.clear()

    def peek(self, session_id: str | None) -> AgentSession | None:
        """Returns the session addressed, without opening one."""
        if session_id is None:
            return self._table.current
        for session in self.sessions:
            if session.session_id == session_id:
                return session
        raise NotFoundError("session", session_id, "Only an open one can be addressed; resume it.")

    async def get(self, session_id: str | None) -> AgentSession:
        """Returns the session addressed. The current one is created on first use."""
        return self.peek(session_id) or await self.begin(await self._first_target())

    async def first_or_new(self) -> AgentSession:
        """Returns the first session. If a stored one cannot be had, a new one says why."""
        try:
            return await self.get(None)
        except PiRpcError as error:
            if self.used or not (self._startup.session or self._startup.continue_latest):
                raise
            session = await self.begin(self._new_target())
            message = f"This is a new session. {error.message}"
            problem = Diagnostic(severity="error", message=message)
            if isinstance(error, SessionLockedError):
                cure = {"code": "session_locked", "path": error.data["path"]}
                problem = problem.model_copy(update=cure)
            session.diagnostics.add(problem)
            return session

    async def begin(self, target: Target) -> AgentSession:
        """Starts a session that follows no other."""
        name = None if self.used else self._startup.name
        session = await self._open(target, None, None, AbortSignal())
        self._add(session, None)
        await self._start(session, "startup", None)
        if name:
            session.rename(name)
        return session

    def targets(self, session_id: str | None) -> Targets:
        session = self.peek(session_id)
        return Targets(self.factory, session.cwd if session else self.default_cwd)

    def import_target(self, session_id: str | None, path: StrPath, cwd: StrPath | None) -> Target:
        """Returns a copy of a session file, whose id differs from that of every open session."""
        taken_ids = [session.session_id for session in self.sessions]
        return self.targets(session_id).imported(path, cwd, taken_ids)

    def stays_in_memory(self, session_id: str | None) -> bool:
        session = self.peek(session_id)
        return session.session_file is None if session else self._startup.in_memory

    async def switch(
        self,
        session_id: str | None,
        target: Target,
        *,
        keep_open: bool = False,
        signal: AbortSignal | None = None,
        done_with_previous: Callable[[], None] = lambda: None,
    ) -> SwitchResult:
        """Makes the target current, in place of the session addressed or beside it.

        All that can fail is done before the old session is closed. If that stays open,
        `done_with_previous` is called once nothing more is taken from it.
        """
        previous = self.peek(session_id)
        leaving, signal = None if keep_open else previous, signal or AbortSignal()
        with leaving.phases.hold("switching", signal) if leaving else self._table.place() as own:
            signal = own or signal
            if previous and await previous.lifecycle.is_vetoed(target.question, signal):
                return SwitchResult(vetoed=True)
            if leaving:
                await leaving.lifecycle.save()
            else:
                target = _calling_when_independent(target, done_with_previous)
            session = await self._open(target, previous, leaving, signal)
            self._add(session, leaving)
            if leaving:
                await leaving.lifecycle.close(target.reason)
        await self._start(session, target.reason, previous)
        prompt = target.editor_input
        session.lifecycle.queues.return_prompt(prompt)
        return SwitchResult(editor_text=prompt.text if prompt else None)

    async def open_peer(self, target: Target, signal: AbortSignal) -> AgentSession:
        """Starts a session that follows no other. Several can be on their way at once."""
        with self._table.place():
            session = await self._open(target, None, None, signal)
        self._add(session, None)
        await self._start(session, target.reason, None)
        return session

    async def resume(
        self,
        session_id: str | None,
        reference: StrPath,
        cwd: StrPath | None,
        *,
        keep_open: bool = False,
        signal: AbortSignal | None = None,
        done_with_previous: Callable[[], None] = lambda: None,
    ) -> SwitchResult:
        """Opens a stored session, or makes current one that is open."""
        targets, addressed = self.targets(session_id), self.peek(session_id)
        found = await targets.lookup(reference, self.sessions)
        if isinstance(found, Path):
            target = targets.resume(found, cwd)
            return await self.switch(
                session_id,
                target,
                keep_open=keep_open,
                signal=signal,
                done_with_previous=done_with_previous,
            )
        if found.parent_link:
            raise BusyError(found.phase, "It is a running child. Resume it once its call is over.")
        previous = self._table.current
        if addressed and addressed is not found:
            if not keep_open:
                addressed.phases.require_idle()  # Before anyone is asked in vain.
            question = resume_question(found.session_file)
            if await addressed.lifecycle.is_vetoed(question, signal or AbortSignal()):
                return SwitchResult(vetoed=True)
            if not keep_open:
                await self.close(session_id, "resume")
        self._table.current = self.peek(found.session_id)
        if found is not previous:
            found.lifecycle.select(previous.session_id if previous else None)
        return SwitchResult()

    async def close(self, session_id: str | None, reason: ShutdownReason = "quit") -> None:
        session = self.peek(session_id)
        if session and session.parent_link:  # It is never idle, so closing it has to stop it.
            await self._table.close(session)
        elif session:
            with session.phases.hold("switching", None):
                await session.lifecycle.save()
                await self._table.close(session, reason)

    async def force_close(self, session: AgentSession, reason: ShutdownReason = "quit") -> None:
        """Closes a session whatever it is doing, unless it is closed already. It never raises."""
        await self._table.close(session, reason)

    async def close_all(self) -> None:
        """Closes every session for good. They can still be looked at afterwards."""
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as closing:
                for session in self.sessions:
                    closing.start_soon(session.lifecycle.close)

    async def delete(self, reference: str) -> None:
        found = await self.targets(None).lookup(reference, self.sessions)
        if isinstance(found, AgentSession):
            files = filter(None, [found.session_file])
            raise ConflictError("That session is open. Close it first.", *files)
        await anyio.to_thread.run_sync(self._trash, found)

    async def stored(
        self, cwd: Path, *, every_cwd: bool, query: str | None
    ) -> list[SessionSummary]:
        search = partial(
            list_sessions,
            agent_dir=self.factory.home,
            session_dir=self.factory.session_dir_for(cwd),
            cwd=None if every_cwd else cwd,
            query=query,
        )
        summaries = await anyio.to_thread.run_sync(search)
        names = self.targets(None).names
        by_id = {session.session_id: session for session in self.sessions}
        return [
            summary.model_copy(update={"open": True})
            if summary.session_id in by_id and names(summary.path, by_id[summary.session_id])
            else summary
            for summary in summaries
        ]

    async def _open(
        self,
        target: Target,
        previous: AgentSession | None,
        leaving: AgentSession | None,
        signal: AbortSignal,
    ) -> AgentSession:
        factory_for = self._table.inheritance.factory_after(self.factory, previous, target)
        return await self._table.build(target, factory_for, self._frontend, signal, leaving)

    def _add(self, session: AgentSession, leaving: AgentSession | None) -> None:
        if leaving:
            self._table.remove(leaving)
        self.sessions.append(session)
        self._table.current, self.used = session, True

    def _trash(self, path: Path) -> None:
        """Moves a session to the trash, and those of its children that are not open. It blocks."""
        header = read_header(path)
        trash_session(path, agent_dir=self.factory.home)
        if header:
            folder = children_folder(listed_folder(path), header["id"])
            for child in folder.glob("*.jsonl"):
                with suppress(PiRpcError):
                    trash_session(child, agent_dir=self.factory.home)
            with suppress(OSError):
                folder.rmdir()

    async def _start(
        self, session: AgentSession, reason: StartReason, previous: AgentSession | None
    ) -> None:
        self._frontend.follow(session)
        await session.lifecycle.start(reason, previous.session_id if previous else None)

    async def _first_target(self) -> Target:
        startup, targets, cwd = self._startup, self.targets(None), self.default_cwd
        if startup.first_target and not self.used:
            return await startup.first_target(targets)
        path = None
        if startup.session and not self.used:
            path = await targets.find(startup.session)
        elif startup.continue_latest and not self.used:
            session_dir = self.factory.session_dir_for(cwd)
            path = await anyio.to_thread.run_sync(
                partial(
                    latest_session, agent_dir=self.factory.home, session_dir=session_dir, cwd=cwd
                )
            )
        return targets.resume(path, None) if path else self._new_target()

    def _new_target(self) -> Target:
        return self.targets(None).new(None, in_memory=self._startup.in_memory, parent_session=None)


def _calling_when_independent(target: Target, callback: Callable[[], None]) -> Target:
    """Returns a target that calls back before it opens, or for a fork once it has been copied."""

    async def open_manager() -> SessionManager:
        if target.reason != "fork":
            callback()
            return await target.open()
        manager = await target.open()
        callback()
        return manager

    return replace(target, open=open_manager)
