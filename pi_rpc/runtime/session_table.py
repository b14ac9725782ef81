"""Lists a front end's open sessions. Each one is built and closed here, whoever asked for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import anyio
from anyio.abc import TaskGroup

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.inheritance import Inheritance
from pi_rpc.runtime.targets import Target
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import ConflictError, PiRpcError, TooLargeError
from pi_rpc.types.state import ShutdownReason

MAX_OPEN_SESSIONS = 100


class SessionTable:
    def __init__(self, tasks: TaskGroup) -> None:
        self.sessions: list[AgentSession] = []
        self.current: AgentSession | None = None
        self.inheritance = Inheritance()
        self._tasks = tasks
        self._opening = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        """Keeps a place for the session that the block opens, or raises `TooLargeError`."""
        if len(self.sessions) + self._opening >= MAX_OPEN_SESSIONS:
            raise TooLargeError(
                f"{MAX_OPEN_SESSIONS} sessions are open already. Close one.", MAX_OPEN_SESSIONS
            )
        self._opening += 1
        try:
            yield
        finally:
            self._opening -= 1

    async def build(
        self,
        target: Target,
        factory_for: Callable[[str], SessionFactory],
        frontend: Frontend,
        signal: AbortSignal,
        leaving: AgentSession | None = None,
    ) -> AgentSession:
        """Returns the target as a session that has not started. A failure leaves nothing behind."""
        manager = await target.open()
        try:
            self._require_unique(manager, leaving)
            factory = factory_for(manager.session_id)
            cwd = target.cwd or manager.cwd
            return await factory.create_session(manager, cwd, frontend, self._tasks, signal)
        except BaseException:
            with anyio.CancelScope(shield=True), suppress(PiRpcError, OSError):
                await anyio.to_thread.run_sync(manager.close)
                if target.makes_file and manager.session_file:
                    manager.session_file.unlink()
            raise

    def remove(self, session: AgentSession) -> None:
        if session in self.sessions:
            self.sessions.remove(session)
            self.inheritance.note_closed(session)

    async def close(self, session: AgentSession, reason: ShutdownReason = "quit") -> None:
        """Closes a session whatever it is doing, unless it is closed already. It never raises."""
        self.remove(session)
        if self.current is session:
            self.current = None
            self.inheritance.note_left_behind(session)
        await session.lifecycle.close(reason)

    def _require_unique(self, manager: SessionManager, leaving: AgentSession | None) -> None:
        """Refuses a session that has the id of an open one, as a copied file does."""
        for other in self.sessions:
            if other.session_id == manager.session_id and other is not leaving:
                files = filter(None, [manager.session_file, other.session_file])
                raise ConflictError("An open session has the same id. Import this one.", *files)
