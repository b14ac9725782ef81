"""`AgentSessionRuntime` holds a Python program's current session, and replaces it."""

from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

from pi_rpc.providers.model import Model
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import OpenSessions, Startup, SwitchResult
from pi_rpc.runtime.targets import Target, fork_target
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import ProgramFrontend
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, GivenCursor, checked_cursor
from pi_rpc.types.attempts import AttemptsResult, Pick
from pi_rpc.types.errors import InvalidParamsError, StrPath
from pi_rpc.types.limits import GivenLimits
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.state import Position

T = TypeVar("T")


class AgentSessionRuntime:
    """Replaces a session and its services together. Get one from `create_agent_session_runtime`.

    All that can fail is done before the old session is closed, so a failed switch leaves it
    working. The old session must be idle.
    """

    def __init__(self, factory: SessionFactory, cwd: Path, tasks: TaskGroup) -> None:
        self.on_session: Callable[[AgentSession], None] = lambda session: None
        """This is called with each new session before it starts, which is the time to subscribe."""
        frontend = ProgramFrontend(
            factory.approve, factory.ask_user, lambda session: self.on_session(session)
        )
        self.open_sessions = OpenSessions(factory, Startup(cwd=cwd), frontend, tasks)

    @property
    def session(self) -> AgentSession:
        session = self.open_sessions.peek(None)
        assert session, "a runtime is handed out with a session, and never closes it unreplaced"
        return session

    @property
    def services(self) -> AgentSessionServices:
        return self.session.services

    async def new_session(
        self,
        *,
        cwd: StrPath | None = None,
        in_memory: bool = False,
        parent_session: str | None = None,
        worktree: bool = False,
    ) -> SwitchResult:
        """Starts an empty session. By default it has the old one's directory and storage.

        With `worktree`, it works in a private copy of that directory.
        """
        in_memory = in_memory or self.open_sessions.stays_in_memory(None)
        targets = self.open_sessions.targets(None)
        return await self._switch(
            targets.new(cwd, in_memory=in_memory, parent_session=parent_session, worktree=worktree)
        )

    async def resume(self, session: StrPath, *, cwd: StrPath | None = None) -> SwitchResult:
        """Opens a stored session by path or id. `cwd` stands in for its own, if that is gone."""
        return await in_own_task(lambda: self.open_sessions.resume(None, session, cwd))

    async def fork(
        self, entry_id: str | None = None, *, position: Position = "at", worktree: bool = False
    ) -> SwitchResult:
        """Goes on in a copy of the path to an entry, by default the leaf.

        With `worktree`, it works in a private copy of the project as it was at that entry.
        """
        return await self._switch(fork_target(self.session, entry_id, position, worktree=worktree))

    async def attempts(
        self,
        text: str,
        *,
        count: int,
        models: Sequence[str | Model] = (),
        check: str | None = None,
        check_seconds: float | None = None,
        pick: Pick | None = None,
        discard_losers: bool = False,
        images: Sequence[ImageBlock] = (),
        attachments: Sequence[Attachment] = (),
        cursor: GivenCursor | None = None,
        limits: GivenLimits | None = None,
    ) -> AttemptsResult:
        """Gives a prompt to `count` forks at once, and applies one that passes `check`.

        If none is applied they stay open, for `get_session`. Cancelling this call aborts them.
        """
        from pi_rpc.runtime.attempts.group import start_attempts
        from pi_rpc.runtime.attempts.terms import checked_terms

        sessions, source = self.open_sessions, self.session
        terms = checked_terms(
            sessions,
            source,
            count=count,
            models=models,
            check=check,
            check_seconds=check_seconds,
            pick=pick,
            discard_losers=discard_losers,
            limits=limits,
        )
        started = await start_attempts(
            sessions,
            source,
            terms,
            text,
            images,
            attachments,
            checked_cursor(cursor),
            AbortSignal(),
        )
        try:
            return await started.wait()
        finally:
            started.abort()

    def get_session(self, session_id: str) -> AgentSession:
        """Returns a session that is open beside the current one, such as an attempt."""
        session = self.open_sessions.peek(session_id)
        assert session, "an unknown id raises NotFoundError"
        return session

    async def close_session(self, session_id: str) -> None:
        """Closes an idle session that is open beside the current one."""
        if self.get_session(session_id) is self.session:
            raise InvalidParamsError(
                "session_id", "is the current session, which ends with its runtime"
            )
        await in_own_task(lambda: self.open_sessions.close(session_id))

    async def import_session(self, path: StrPath, *, cwd: StrPath | None = None) -> SwitchResult:
        """Copies a session file into the session directory, and goes on in the copy."""
        return await self._switch(self.open_sessions.import_target(None, path, cwd))

    async def _switch(self, target: Target) -> SwitchResult:
        return await in_own_task(lambda: self.open_sessions.switch(None, target))


async def in_own_task(work: Callable[[], Awaitable[T]]) -> T:
    """Runs work so that `asyncio.wait_for` or `Task.cancel()` cannot break its shields.

    asyncio's cancellation breaks through shields, and a task group passes it on as anyio's.
    """
    outcome: Future[T] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await work())
        except Exception as error:  # The group would wrap it.
            outcome.set_exception(error)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
    return outcome.result()
