"""Holds the services that belong to a working directory, and not to one session."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import anyio

from pi_rpc.extensions.hook_table import ResourcesDiscoverEvent
from pi_rpc.extensions.loading import ExtensionSet, ExtensionSource, installed_sources, source_at
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.discovery import extension_locations
from pi_rpc.resources.loader import ResourceLoader, Resources, ResourceScope, missing_extensions
from pi_rpc.resources.mcp_config import McpConfig
from pi_rpc.resources.settings import Settings
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.resources.trust import Trust, decide_trust, remember_trust
from pi_rpc.session.mcp_servers import McpServers
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.locations import absolute, default_agent_dir

_FALLBACK = (
    "A permission gate or a restriction may be missing, so no edit or command runs without "
    "approval until this loads or you choose the permissions again."
)


@dataclass(kw_only=True, eq=False)
class AgentSessionServices:
    """Holds a directory's services. Get one from `create_agent_session_services`."""

    cwd: Path
    agent_dir: Path
    model_runtime: ModelRuntime
    settings_manager: SettingsManager
    resource_loader: ResourceLoader
    extensions: ExtensionSet
    mcp: McpServers
    trust_project: bool | None = None
    """This overrides what the user's trust file and settings say."""
    notes: Sequence[Diagnostic] = ()
    owns_model_runtime: bool = True
    resources: Resources = field(default_factory=Resources)
    is_trusted: bool = field(default=False, init=False)
    """This is what the last load decided about the project."""
    _trust_diagnostics: list[Diagnostic] = field(default_factory=list, init=False)
    _failed_extensions: list[Diagnostic] = field(default_factory=list, init=False)
    _sources: list[ExtensionSource] = field(default_factory=list, init=False)

    @property
    def settings(self) -> Settings:
        return self.settings_manager.current

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Returns the problems in the configuration. None of them is fatal."""
        found = [
            *self.notes,
            *self.settings_manager.diagnostics,
            *self.model_runtime.diagnostics,
            *self._trust_diagnostics,
            *self.resources.diagnostics,
            *self.extensions.diagnostics,
            *self.mcp.diagnostics,
        ]
        failed = self._failed_extensions
        return [*(each for each in found if each not in failed), *map(_with_fallback, failed)]

    @property
    def lacks_an_extension(self) -> bool:
        """Tells whether an extension, or a setting that may restrict the tools, failed to load."""
        return bool(self._failed_extensions)

    def protected_places(self) -> list[Path]:
        """Returns what this session's configuration and code are loaded from. It blocks."""
        settings, shell = self.settings_manager, self.settings.shell_path
        return [
            self.agent_dir,
            default_agent_dir(),
            *self.resource_loader.named_extensions,
            *(place for source in self._sources for place in source.places()),
            *extension_locations(settings.user, self.agent_dir),
            *extension_locations(settings.project, self.cwd / ".pi"),
            *self.mcp.programs,
            *([absolute(shell, self.cwd)] if shell else []),
        ]

    async def load(self, reason: Literal["startup", "reload"], signal: AbortSignal) -> None:
        """Finds the resources and loads the extensions, which may know of more resources."""
        scope, self._sources = await anyio.to_thread.run_sync(self._find_resources)
        mcp_config = await anyio.to_thread.run_sync(McpConfig.read, scope)
        if self.resource_loader.use_mcp:
            self.mcp.configure(mcp_config)
        else:
            self.model_runtime.add_secrets(mcp_config.tokens)  # A tool may still read the file.
        await self.extensions.load(self._sources, signal)
        missing = missing_extensions(self.resources, self.resource_loader.named_extensions)
        lists = ("extensions", "packages") if self.resource_loader.discover_extensions else ()
        unread = self.settings_manager.failures("defaultTools", *lists)
        self._failed_extensions = [*unread, *missing, *self.extensions.failures]
        more = await self.extensions.discover_resources(
            ResourcesDiscoverEvent(cwd=str(self.cwd), reason=reason), signal
        )
        if more.skill_paths or more.prompt_paths:
            scope = replace(
                scope, extra_skill_paths=more.skill_paths, extra_prompt_paths=more.prompt_paths
            )
            self.resources = await anyio.to_thread.run_sync(self.resource_loader.load, scope)

    async def reload(self, signal: AbortSignal, *, trust_project: bool) -> None:
        """Reads everything again. With `trust_project`, the project is trusted from now on."""
        unsaved = None
        if trust_project and self.trust_project is False:
            message = "The project stays untrusted, since --no-approve is in force."
            unsaved = Diagnostic(severity="warning", message=message)
        elif trust_project:
            self.trust_project = True
            unsaved = await anyio.to_thread.run_sync(remember_trust, self.cwd, self.agent_dir, True)
        self.settings_manager.reload(project_trusted=False)
        self.model_runtime.reload()
        await self.load("reload", signal)
        self._trust_diagnostics += filter(None, [unsaved])

    async def aclose(self) -> None:
        self.extensions.unload()
        await self.mcp.aclose()
        if self.owns_model_runtime:
            await self.model_runtime.aclose()

    def _find_resources(self) -> tuple[ResourceScope, list[ExtensionSource]]:
        trust = settle_trust(self.settings_manager, self.cwd, self.agent_dir, self.trust_project)
        self.is_trusted, self._trust_diagnostics = trust.trusted, list(trust.diagnostics)
        scope = ResourceScope(self.cwd, self.agent_dir, self.settings_manager, trust.trusted)
        self.resources = self.resource_loader.load(scope)
        installed = installed_sources() if self.resource_loader.discover_extensions else []
        return scope, [*map(source_at, self.resources.extension_paths), *installed]


def _with_fallback(failure: Diagnostic) -> Diagnostic:
    message = f"{failure.message.removesuffix('.')}. {_FALLBACK}"
    return failure.model_copy(update={"severity": "error", "message": message})


def settle_trust(
    settings: SettingsManager, cwd: Path, agent_dir: Path, override: bool | None
) -> Trust:
    """Decides whether the project is trusted, and loads its settings if so."""
    default = settings.current.default_project_trust
    trust = decide_trust(cwd, agent_dir, override=override, default=default)
    if trust.trusted or settings.project.model_fields_set:
        settings.reload(project_trusted=trust.trusted)
    return trust
