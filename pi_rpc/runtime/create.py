"""The functions with which a Python program creates sessions, runtimes and services."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import fields
from pathlib import Path

from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceLoader
from pi_rpc.resources.paths import is_folder
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.runtime.factory import SessionFactory, existing_directory
from pi_rpc.runtime.session_runtime import AgentSessionRuntime, in_own_task
from pi_rpc.runtime.targets import given_target
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import MissingSessionCwdError, StrPath
from pi_rpc.types.limits import GivenLimits
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.permission_rules import GivenRules
from pi_rpc.types.questions import Approve, AskUser
from pi_rpc.types.state import Permissions, SandboxMode
from pi_rpc.workspace.locations import absolute


def create_agent_session(
    *,
    cwd: StrPath | None = None,
    agent_dir: StrPath | None = None,
    model: str | Model | None = None,
    thinking_level: ThinkingLevel | None = None,
    scoped_models: Sequence[str] = (),
    tools: Sequence[str] | None = None,
    exclude_tools: Sequence[str] = (),
    no_tools: bool = False,
    custom_tools: Sequence[Tool] = (),
    permissions: Permissions | None = None,
    permission_rules: GivenRules | None = None,
    sandbox: SandboxMode | None = None,
    limits: GivenLimits | None = None,
    approve: Approve | None = None,
    ask_user: AskUser | None = None,
    trust_project: bool | None = None,
    model_runtime: ModelRuntime | None = None,
    resource_loader: ResourceLoader | None = None,
    session_manager: SessionManager | None = None,
    settings_manager: SettingsManager | None = None,
    event_bus: EventBus | None = None,
) -> AbstractAsyncContextManager[AgentSession]:
    """Opens a session for `async with`. It is stored on disk unless `session_manager` says not.

    Leaving the block aborts what is running, and closes the session and its manager.
    """
    factory = SessionFactory(
        agent_dir=agent_dir,
        model=model,
        thinking_level=thinking_level,
        scoped_models=scoped_models,
        tools=tools,
        exclude_tools=exclude_tools,
        no_tools=no_tools,
        custom_tools=custom_tools,
        permissions=permissions,
        permission_rules=permission_rules,
        sandbox=sandbox,
        limits=limits,
        approve=approve,
        ask_user=ask_user,
        trust_project=trust_project,
        model_runtime=model_runtime,
        resource_loader=resource_loader,
        settings_for=_always(settings_manager),
        event_bus=event_bus,
    )
    return _session_of(
        create_agent_session_runtime(factory, cwd=cwd, session_manager=session_manager)
    )


@asynccontextmanager
async def create_agent_session_runtime(
    factory: SessionFactory | None = None,
    *,
    cwd: StrPath | None = None,
    session_manager: SessionManager | None = None,
) -> AsyncIterator[AgentSessionRuntime]:
    """Opens a runtime with a ready session, for a program that switches between sessions."""
    factory = factory or SessionFactory()
    manager = session_manager or factory.create_manager(existing_directory(cwd or "."))
    async with background_tasks() as tasks:
        with manager:
            directory = existing_directory(cwd) if cwd else _own_cwd(manager)
            runtime = AgentSessionRuntime(factory, directory, tasks)
            try:
                await runtime.open_sessions.begin(given_target(manager, directory))
                yield runtime
            finally:
                await in_own_task(runtime.open_sessions.close_all)


async def create_agent_session_services(
    *,
    cwd: StrPath | None = None,
    agent_dir: StrPath | None = None,
    trust_project: bool | None = None,
    model_runtime: ModelRuntime | None = None,
    resource_loader: ResourceLoader | None = None,
    settings_manager: SettingsManager | None = None,
    event_bus: EventBus | None = None,
) -> AgentSessionServices:
    """Builds a directory's services, so that a program can check models or diagnostics first."""
    factory = SessionFactory(
        agent_dir=agent_dir,
        trust_project=trust_project,
        model_runtime=model_runtime,
        resource_loader=resource_loader,
        settings_for=_always(settings_manager),
        event_bus=event_bus,
    )
    return await factory.create_services(existing_directory(cwd or "."))


def create_agent_session_from_services(
    services: AgentSessionServices,
    options: SessionOptions | None = None,
    *,
    session_manager: SessionManager | None = None,
) -> AbstractAsyncContextManager[AgentSession]:
    """Opens a session on services that no other open session uses."""
    factory = SessionFactory(
        **{
            each.name: getattr(options or SessionOptions(), each.name)
            for each in fields(SessionOptions)
        },
        services=services,
        agent_dir=services.agent_dir,
        settings_for=_always(services.settings_manager),
        trust_project=services.trust_project,
    )
    return _session_of(
        create_agent_session_runtime(factory, cwd=services.cwd, session_manager=session_manager)
    )


@asynccontextmanager
async def _session_of(
    opening: AbstractAsyncContextManager[AgentSessionRuntime],
) -> AsyncIterator[AgentSession]:
    async with opening as runtime:
        yield runtime.session


def _always(settings: SettingsManager | None) -> Callable[[Path], SettingsManager] | None:
    return (lambda cwd: settings) if settings else None


def _own_cwd(manager: SessionManager) -> Path:
    if manager.session_file and not is_folder(manager.cwd):
        raise MissingSessionCwdError(manager.session_file, manager.cwd, absolute("."))
    return manager.cwd
