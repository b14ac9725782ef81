"""Starts, reloads and closes a session."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from pi_rpc.extensions.extension import SessionHost
from pi_rpc.extensions.hook_runner import UNATTENDED_TIMEOUT, HookEvent
from pi_rpc.extensions.hook_table import CancelResult
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.copies.session_copies import SessionCopies
from pi_rpc.session.event_hub import Diagnostics, EventHub
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Queues
from pi_rpc.session.runs.driver import RunDriver
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.jobs import Jobs
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import BusyError, StorageFailedError
from pi_rpc.types.events import SessionOpen, SessionSelect, SessionShutdown, SessionStart
from pi_rpc.types.state import QueueItem, ShutdownReason, StartReason
from pi_rpc.workspace.half_written import put_back_half_written
from pi_rpc.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

_SHUTDOWN_HOOK_TIMEOUT = 1.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Lifecycle:
    """Starts, reloads and closes a session, for the runtime that owns it."""

    tasks: TaskGroup
    services: AgentSessionServices
    manager: SessionManager
    workspace: Workspace
    hooks: Hooks
    events: EventHub
    phases: Phases
    diagnostics: Diagnostics
    queues: Queues
    models: ModelChoice
    policy: PermissionPolicy
    checkpoints: SessionCheckpoints
    copies: SessionCopies
    runs: RunDriver
    jobs: Jobs
    extension_host: SessionHost
    owns_services: bool
    """This is false for a child, which shares its parent's services and never closes them."""

    async def start(
        self,
        reason: StartReason,
        previous_session_id: str | None = None,
        *,
        announcement: SessionOpen | None = None,
    ) -> None:
        """Starts the session. For listeners, an `announcement` replaces `session_start`."""
        if not self.manager.get_entries(limit=1):
            self.models.record()
        elif reason == "fork":  # Or it would be reopened with the model of an earlier entry.
            self.models.record(fill_gaps=False)
        if self.owns_services:
            self.services.extensions.attach(self.extension_host)
        started = SessionStart(reason=reason, previous_session_id=previous_session_id)
        # Listeners come first here: a client must hear of a session before it hears from it.
        self.events.deliver(announcement or started)
        self.queues.announce_restored()
        if self.owns_services:
            self.services.mcp.start(self.tasks, self.workspace, self.diagnostics.announce)
            for news in await put_back_half_written(self.services.agent_dir):
                self.diagnostics.add(news)
        await self._greet_extensions(started)

    def select(self, previous_session_id: str | None) -> None:
        self.events.deliver(SessionSelect(previous_session_id=previous_session_id))

    async def reload(self, *, trust_project: bool) -> None:
        """Reloads the services. Extensions hear a shutdown and a start, and listeners neither."""
        if not self.owns_services:
            raise BusyError(self.phases.phase, "It is a child. Reload its parent afterwards.")
        with self.phases.hold("switching", None) as signal:
            await self.hooks.notify(
                SessionShutdown(reason="reload"), signal, _SHUTDOWN_HOOK_TIMEOUT
            )
            self.policy.before_reload()
            with anyio.CancelScope(shield=True):  # Stopping halfway could leave out a guard.
                await self.services.reload(signal, trust_project=trust_project)
            self.models.refresh()
            self.checkpoints.try_again()
        await self._greet_extensions(SessionStart(reason="reload"))

    def follow_logins(self) -> None:
        """Takes in the keys and sign-ins that are stored now."""
        self.models.follow_logins()
        self.services.mcp.follow_logins()
        self.diagnostics.announce()

    async def is_vetoed(self, question: HookEvent, signal: AbortSignal) -> bool:
        return (await self.hooks.before(question, CancelResult, signal)).cancel

    async def save(self) -> None:
        """Raises `StorageFailedError` if closing now would lose entries."""
        manager = self.manager
        if manager.session_file and manager.context.messages:
            await anyio.to_thread.run_sync(manager.sync)

    async def abort(self, *, keep_queue: bool, run_id: str | None = None) -> list[QueueItem]:
        run = self.runs.current
        if run_id is not None and (run is None or run.id != run_id):
            return []
        cleared = self.runs.hand_back(keep_queue=keep_queue)
        for activity in self.phases.abort(only=run if run_id else None):
            await activity.done.wait()
        self.queues.forget_handed_back()
        return cleared

    def begin_closing(self) -> None:
        """Notes that the client is leaving, so that input which is handed back stays stored."""
        self.queues.is_closing = True

    @contextmanager
    def keeping_input(self) -> Iterator[None]:
        """Acts as `begin_closing` during the block, for a close that may yet be refused."""
        self.begin_closing()
        try:
            yield
        finally:
            self.queues.is_closing = self.phases.closed

    async def close(self, reason: ShutdownReason = "quit") -> None:
        """Stops all work and releases everything. A switch calls this while it holds the phase."""
        if self.phases.closed:
            return
        self.phases.closed = True
        self.begin_closing()
        with anyio.CancelScope(shield=True):
            for activity in self.phases.abort():
                if activity.phase != "switching":
                    await activity.done.wait()
            await self.jobs.close()
            closing = SessionShutdown(reason=reason, cleared=self.queues.close() or None)
            await self.hooks.notify(closing, AbortSignal(), _SHUTDOWN_HOOK_TIMEOUT)
            self.runs.write_deferred()
            await self._release()
            self.events.deliver(closing)
            self.events.close()

    async def _greet_extensions(self, started: SessionStart) -> None:
        self.diagnostics.announce()
        with self.phases.share(None) as signal:
            await self.hooks.notify(started, signal, UNATTENDED_TIMEOUT)

    async def _release(self) -> None:
        try:
            await anyio.to_thread.run_sync(self.manager.close)
        except StorageFailedError as error:
            logger.error("The last entries are not in the session's file. %s", error.message)
        finally:
            try:
                if self.owns_services:  # First, so that MCP servers can end by themselves.
                    await self.services.aclose()
            finally:
                self.workspace.environment.close()
                await self.checkpoints.aclose()
                await self.copies.aclose()
