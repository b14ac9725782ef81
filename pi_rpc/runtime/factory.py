"""Builds services and sessions from the options that a program or the command line gave."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.extensions.loading import ExtensionSet
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceLoader, ResourceScope
from pi_rpc.resources.mcp_config import McpConfig, ServerConfig
from pi_rpc.resources.paths import real
from pi_rpc.resources.settings import Settings
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.mcp_servers import McpServers
from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices, settle_trust
from pi_rpc.store.layout import project_folder, worktree_of
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.entries import HeaderWorktree
from pi_rpc.types.errors import AbortedError, NotFoundError, StrPath
from pi_rpc.types.state import Diagnostic
from pi_rpc.types.timing import mark
from pi_rpc.workspace.copies.place import project_of
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import absolute, default_agent_dir
from pi_rpc.workspace.sandbox.probe import start_probe, wait_for_probe


@dataclass(frozen=True, kw_only=True)
class SessionFactory(SessionOptions):
    """Says how a runtime makes each of its sessions. What is not given is built anew for each."""

    agent_dir: StrPath | None = None
    session_dir: StrPath | None = None
    model_runtime: ModelRuntime | None = None
    settings_for: Callable[[Path], SettingsManager] | None = None
    """Gives the settings of a directory. One manager would carry its project's into another."""
    resource_loader: ResourceLoader | None = None
    event_bus: EventBus | None = None
    trust_project: bool | None = None
    """`True` trusts the directory that the runtime starts in. `False` trusts none at all."""
    starting_dir: str | None = None
    """This is the real path of that directory. The runtime sets it."""
    environ: Mapping[str, str] | None = None
    """A model runtime that is built looks for credentials here, not in the process's variables."""
    api_keys: Mapping[str, str] = field(default_factory=dict, repr=False)
    """A model runtime that is built uses these keys, by provider, before any others."""
    notes: Sequence[Diagnostic] = ()
    """These are added to the diagnostics of every session."""
    services: AgentSessionServices | None = None
    """The caller has built these already, for a runtime that has only one session."""
    when_quiet: Callable[[], Awaitable[object]] | None = None
    """MCP servers wait for this, or for a run, since their library is slow to import."""

    @property
    def home(self) -> Path:
        return absolute(self.agent_dir) if self.agent_dir else default_agent_dir()

    def starting_in(self, cwd: Path) -> Self:
        return replace(self, starting_dir=real(cwd))

    def session_dir_for(self, cwd: Path) -> Path | None:
        """Returns the folder for sessions, or `None` for pi's folder for each project."""
        if chosen := self.session_dir or os.environ.get("PI_CODING_AGENT_SESSION_DIR"):
            return absolute(chosen)
        configured = self.settings_of(cwd).session_dir
        return absolute(configured, project_of(cwd, self.home)) if configured else None

    def session_folder(self, cwd: Path) -> Path:
        """Returns the folder in which a directory's new sessions are stored."""
        return self.session_dir_for(cwd) or project_folder(self.home, cwd)

    def settings_of(self, cwd: Path) -> Settings:
        """Returns the settings of a directory. Those of a private copy are its project's."""
        project = project_of(cwd, self.home)
        settings = self._settings(project)
        settle_trust(settings, project, self.home, self._trust_in(project))
        return settings.current

    def mcp_servers_in(self, cwd: Path) -> list[ServerConfig]:
        """Returns the MCP servers that a session in a directory would have."""
        settings = self._settings(cwd)
        trust = settle_trust(settings, cwd, self.home, self._trust_in(cwd))
        return McpConfig.read(ResourceScope(cwd, self.home, settings, trust.trusted)).servers({})[0]

    def get_model_runtime(self) -> ModelRuntime:
        """Returns the model runtime that was given, or else builds one as a session would."""
        return self.model_runtime or ModelRuntime(
            self.home, environ=self.environ, api_keys=self.api_keys
        )

    def create_manager(
        self,
        cwd: Path,
        *,
        in_memory: bool = False,
        parent_session: str | None = None,
        worktree: HeaderWorktree | None = None,
    ) -> SessionManager:
        if in_memory:
            return SessionManager.in_memory(cwd, worktree=worktree)
        return SessionManager.create(
            cwd,
            self.session_dir_for(cwd),
            agent_dir=self.home,
            parent_session=parent_session,
            worktree=worktree,
        )

    async def create_services(
        self, cwd: Path, works_in: Path | None = None
    ) -> AgentSessionServices:
        """Returns a project's services. Its extensions and MCP servers work in `works_in`."""
        model_runtime = self.get_model_runtime()
        services = AgentSessionServices(
            cwd=cwd,
            agent_dir=self.home,
            model_runtime=model_runtime,
            owns_model_runtime=self.model_runtime is None,
            settings_manager=self._settings(cwd),
            resource_loader=self.resource_loader or ResourceLoader(),
            extensions=ExtensionSet(works_in or cwd, model_runtime, self.event_bus or EventBus()),
            mcp=McpServers(works_in or cwd, model_runtime, self.when_quiet),
            trust_project=self._trust_in(cwd),
            notes=self.notes,
        )
        mark("read models and settings")
        try:
            await services.load("startup", AbortSignal())
        except BaseException:
            await _close(services)
            raise
        mark("load resources and extensions")
        return services

    async def create_session(
        self,
        manager: SessionManager,
        cwd: Path,
        frontend: Frontend,
        tasks: TaskGroup,
        signal: AbortSignal,
    ) -> AgentSession:
        """Returns a session that has not started. An abort or a failure leaves nothing open."""
        if manager.session_file:
            existing_directory(cwd)
        if self.sandbox != "off":
            start_probe()  # The session's first state names the mechanism.
        with signal.scope() as scope:
            async with AsyncExitStack() as on_failure:
                copy = None
                if worktree_of(manager.header):
                    from pi_rpc.session.copies.making import open_copy  # Not needed at start-up.

                    cwd = project_of(cwd, self.home)
                    copy = await open_copy(manager, cwd, self.home, partial(self.settings_of, cwd))
                    on_failure.push_async_callback(copy.aclose)
                root = copy.place.cwd if copy else cwd
                services = self.services or await self.create_services(cwd, root)
                if not self.services:
                    on_failure.push_async_callback(_close, services)
                if (self.sandbox or services.settings.sandbox) != "off":
                    await wait_for_probe()
                if signal.aborted:  # The scope would learn of it only at the loop's next turn.
                    scope.cancel()
                await checkpoint_if_cancelled()
                session = AgentSession(
                    services,
                    manager,
                    self,
                    frontend,
                    LocalEnvironment(root, self.home),
                    tasks,
                    copy,
                )
                on_failure.pop_all()
            mark("create the session")
            return session
        raise AbortedError("The switch was aborted. The session is as it was.")

    def _trust_in(self, cwd: Path) -> bool | None:
        is_elsewhere = self.starting_dir not in (None, real(cwd))
        return None if self.trust_project and is_elsewhere else self.trust_project

    def _settings(self, cwd: Path) -> SettingsManager:
        return self.settings_for(cwd) if self.settings_for else SettingsManager(cwd, self.home)


async def _close(services: AgentSessionServices) -> None:
    """Closes services that no session has got, so that their extensions leave the event bus."""
    with anyio.CancelScope(shield=True):
        await services.aclose()


def existing_directory(path: StrPath, base: Path | None = None) -> Path:
    """Returns the absolute path of a directory to work in, or raises `NotFoundError`."""
    with suppress(OSError, ValueError):  # Even the process's own directory can be gone.
        path = absolute(path, base)
        if path.is_dir():
            return path
    raise NotFoundError("file", path, "A session needs an existing directory to work in.")
