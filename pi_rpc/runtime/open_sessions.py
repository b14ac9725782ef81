"""Holds a front end's open sessions. Every start, switch and close goes through here."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pi_rpc.providers.model import Model
from pi_rpc.runtime.factory import SessionFactory, closing_on_failure, existing_directory
from pi_rpc.runtime.targets import Target, Targets, resume_question
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.children.child_frontend import ChildFrontend
from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.options import KeptModel, Restrictions
from pi_rpc.store.import_and_trash import trash_session
from pi_rpc.store.layout import children_folder, listed_folder, project_folder
from pi_rpc.store.listing import SessionSummary, latest_session, list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.reader import read_header
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import (
    AbortedError,
    BusyError,
    ConflictError,
    NotFoundError,
    PiRpcError,
    SessionLockedError,
    StrPath,
    TooLargeError,
)
from pi_rpc.types.events import SessionOpen
from pi_rpc.types.state import Diagnostic, ShutdownReason, StartReason
from pi_rpc.workspace.locations import absolute

MAX_OPEN_SESSIONS = 100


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
        self.factory = replace(factory.starting_in(self.default_cwd), child_opener=self)
        self.sessions: list[AgentSession] = []
        self.used = False
        self._startup = startup
        self._frontend = frontend
        self._tasks = tasks
        self._current: AgentSession | None = None
        self._peers_opening = 0
        # These keep a switch from giving back the rights that the user took away.
        self._restrictions_of_closed: dict[str, Restrictions] = {}
        self._left_behind = Restrictions()
        # These keep a switch from going back to the start-up model after the user has left it.
        self._models_of_closed: dict[str, KeptModel | None] = {}
        self._users_model: KeptModel | None = None

    def suggest_cwd(self, cwd: str) -> None:
        """Takes the client's working directory, unless the command line gave one."""
        if self._startup.cwd is None:
            self.default_cwd = existing_directory(cwd)
            self.factory = self.factory.starting_in(self.default_cwd)

    def clear_current(self) -> None:
        """Makes the next session follow no other, so that no other's hooks or rights apply."""
        self._current, self._left_behind = None, Restrictions()
        self._users_model = None

    def peek(self, session_id: str | None) -> AgentSession | None:
        """Returns the session addressed, without opening one."""
        if session_id is None:
            return self._current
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
        if not leaving:
            self._require_room()
        async with AsyncExitStack() as holding:
            if leaving:
                signal = holding.enter_context(leaving.phases.hold("switching", signal))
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
        self._require_room()
        self._peers_opening += 1
        try:
            session = await self._open(target, None, None, signal)
        finally:
            self._peers_opening -= 1
        self._add(session, None)
        await self._start(session, target.reason, None)
        return session

    async def open_beside(
        self,
        target: Target,
        source: AgentSession,
        *,
        model: Model | None = None,
        signal: AbortSignal | None = None,
    ) -> AgentSession:
        """Starts a session with the source's rights, and leaves the current one current.

        It has the source's model unless one is given. No hook is asked, and the source may be busy.
        """
        self._require_room()
        factory = replace(self._with_rights_of(source), kept_model=_kept(source, model))
        session = await self._build(target, lambda session_id: factory, None, signal)
        return await self._start_beside(session, target.reason, source)

    async def open_child(
        self,
        parent: AgentSession,
        link: ParentLink,
        *,
        model: Model | None,
        ceiling: Restrictions,
        signal: AbortSignal,
    ) -> AgentSession:
        """Starts an empty session on the parent's services, with the rights that `link` gives."""
        self._require_room()
        factory = replace(
            self.factory,
            services=parent.services,
            parent_link=link,
            ceiling=ceiling,
            limits={"maxTurns": parent.services.settings.child_agents.max_turns},
            kept_model=_kept(parent, model),
        )
        file, targets = parent.session_file, Targets(factory, parent.cwd)
        if file:
            folder = factory.session_dir_for(parent.services.cwd)
            folder = folder or project_folder(factory.home, parent.services.cwd)
            stored_apart = children_folder(folder, link.top_call.session_id)
            targets = Targets(replace(factory, session_dir=stored_apart), parent.cwd)
        frontend = ChildFrontend(self._frontend, link)
        async with parent.files_at(signal=signal) if link.has_own_copy else nullcontext() as files:
            target = targets.new(
                parent.cwd,
                in_memory=not file,
                parent_session=str(file) if file else None,
                worktree=files or False,
            )
            child = await self._build(target, lambda session_id: factory, None, signal, frontend)
        return await self._start_beside(child, "new", parent)

    async def close_beside(self, session: AgentSession, reason: ShutdownReason = "quit") -> None:
        """Closes a session whatever it is doing, unless it is closed already. It never raises."""
        if session in self.sessions:
            self._remove(session)
        if self._current is session:
            self._current, self._left_behind = None, session.restrictions
        await session.lifecycle.close(reason)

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
        previous = self._current
        if addressed and addressed is not found:
            if not keep_open:
                addressed.phases.require_idle()  # Before anyone is asked in vain.
            question = resume_question(found.session_file)
            if await addressed.lifecycle.is_vetoed(question, signal or AbortSignal()):
                return SwitchResult(vetoed=True)
            if not keep_open:
                await self.close(session_id, "resume")
        self._current = self.peek(found.session_id)
        if found is not previous:
            found.lifecycle.select(previous.session_id if previous else None)
        return SwitchResult()

    async def close(self, session_id: str | None, reason: ShutdownReason = "quit") -> None:
        session = self.peek(session_id)
        if session and session.parent_link:  # It is never idle, so closing it has to stop it.
            await self.close_beside(session)
        elif session:
            with session.phases.hold("switching", None):
                await session.lifecycle.save()
                self._remove(session)
                if self._current is session:
                    self._current, self._left_behind = None, session.restrictions
                    self._note_users_model(session)
                await session.lifecycle.close(reason)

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
        return await self._build(target, self._factory_after(previous, target), leaving, signal)

    async def _build(
        self,
        target: Target,
        factory_for: Callable[[str], SessionFactory],
        leaving: AgentSession | None,
        signal: AbortSignal | None,
        frontend: Frontend | None = None,
    ) -> AgentSession:
        """Returns the target as a session that has not started. A failure leaves nothing behind."""
        signal, frontend = signal or AbortSignal(), frontend or self._frontend
        manager = await target.open()
        try:
            self._require_unique(manager, leaving)
            factory = factory_for(manager.session_id)
            with signal.scope() as scope:
                cwd = target.cwd or manager.cwd
                session = await factory.create_session(manager, cwd, frontend, self._tasks)
                given = factory.services  # They are not ours to close.
                async with nullcontext() if given else closing_on_failure(session.services):
                    if signal.aborted:  # The scope would learn of it only at the loop's next turn.
                        scope.cancel()
                    await anyio.lowlevel.checkpoint_if_cancelled()
                return session
            raise AbortedError("The switch was aborted. The session is as it was.")
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(PiRpcError, OSError):
                await anyio.to_thread.run_sync(manager.close)
                if target.makes_file and manager.session_file:
                    manager.session_file.unlink()
            raise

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

    def _require_room(self) -> None:
        if len(self.sessions) + self._peers_opening >= MAX_OPEN_SESSIONS:
            raise TooLargeError(
                f"{MAX_OPEN_SESSIONS} sessions are open already. Close one.", MAX_OPEN_SESSIONS
            )

    def _require_unique(self, manager: SessionManager, leaving: AgentSession | None) -> None:
        """Refuses a session that has the id of an open one, as a copied file does."""
        for other in self.sessions:
            if other.session_id == manager.session_id and other is not leaving:
                files = filter(None, [manager.session_file, other.session_file])
                raise ConflictError("An open session has the same id. Import this one.", *files)

    def _factory_after(
        self, previous: AgentSession | None, target: Target
    ) -> Callable[[str], SessionFactory]:
        """Returns what gives the factory for a session's id, from what `previous` hands on now.

        A fork has its source's rights and model. Any other has the usual rights restricted, and
        the user's model in place of the start-up option's.
        """
        if previous:
            self._note_users_model(previous)
            if target.reason == "fork":
                forking = replace(self._with_rights_of(previous), kept_model=previous.kept_model)
                return lambda session_id: forking
        handed_on = previous.restrictions if previous else self._left_behind
        users_model = self._users_model

        def factory_for(session_id: str) -> SessionFactory:
            own, model = self._restrictions_of_closed.get(session_id, Restrictions()), None
            if target.takes_users_model and (self.factory.model or self.factory.provider):
                model = self._models_of_closed.get(session_id) or users_model
            return replace(self.factory, restrictions=handed_on & own, kept_model=model)

        return factory_for

    def _with_rights_of(self, source: AgentSession) -> SessionFactory:
        mode, tools, sandbox = source.rights
        return replace(
            self.factory,
            permissions=mode,
            tools=tools,
            sandbox=sandbox,
            kept_rules=source.kept_rules,
            restrictions=source.restrictions,
            ceiling=source.ceiling,
        )

    def _note_users_model(self, session: AgentSession) -> None:
        if (kept := session.kept_model) and kept.by_user:
            self._users_model = replace(kept, thinking_level=None)

    def _add(self, session: AgentSession, leaving: AgentSession | None) -> None:
        if leaving:
            self._remove(leaving)
        self.sessions.append(session)
        self._current, self.used = session, True

    def _remove(self, session: AgentSession) -> None:
        self.sessions.remove(session)
        self._restrictions_of_closed[session.session_id] = session.restrictions
        self._models_of_closed[session.session_id] = session.kept_model

    async def _start(
        self, session: AgentSession, reason: StartReason, previous: AgentSession | None
    ) -> None:
        self._frontend.follow(session)
        await session.lifecycle.start(reason, previous.session_id if previous else None)

    async def _start_beside(
        self, session: AgentSession, reason: StartReason, source: AgentSession
    ) -> AgentSession:
        self.sessions.append(session)
        try:
            source.phases.require_open()  # A shutdown that began meanwhile has missed this one.
            self._frontend.follow_beside(session)
            opened = SessionOpen(parent=session.parent)
            await session.lifecycle.start(reason, source.session_id, beside=opened)
        except BaseException:
            await self.close_beside(session)
            raise
        return session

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


def _kept(source: AgentSession, model: Model | None) -> KeptModel | None:
    """Returns the source's model and thinking level, or that level on another model."""
    own = source.kept_model
    if model is None or (own and own.model == model):
        return own
    is_configured = model == source.services.model_runtime.define(model.provider, model.id)
    return KeptModel(model, own.thinking_level if own else None, is_configured, by_user=False)
