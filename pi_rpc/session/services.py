"""What is bound to a working directory, and to no one session."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pi_rpc.extensions.extension_set import ExtensionSet
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceLoader, Resources, ResourceScope
from pi_rpc.resources.settings import Settings
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.resources.trust import Trust, decide_trust
from pi_rpc.types.diagnostics import Diagnostic


@dataclass(kw_only=True, eq=False)
class AgentSessionServices:
    """Built by `create_agent_session_services`."""

    cwd: Path
    agent_dir: Path
    model_runtime: ModelRuntime
    settings_manager: SettingsManager
    resource_loader: ResourceLoader
    extensions: ExtensionSet
    trust_project: bool | None = None
    """Overrides what the user's trust file and settings say."""
    notes: Sequence[Diagnostic] = ()
    owns_model_runtime: bool = True
    resources: Resources = field(default_factory=Resources)
    _trust_diagnostics: list[Diagnostic] = field(default_factory=list, init=False)

    @property
    def settings(self) -> Settings:
        return self.settings_manager.current

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Trouble in the configuration. None of it is fatal."""
        return [
            *self.notes,
            *self.settings_manager.diagnostics,
            *self.model_runtime.diagnostics,
            *self._trust_diagnostics,
            *self.resources.diagnostics,
        ]

    async def load(self) -> None:
        """Read the settings and the project's resources."""
        trust = settle_trust(self.settings_manager, self.cwd, self.agent_dir, self.trust_project)
        self._trust_diagnostics = list(trust.diagnostics)
        self.resources = self.resource_loader.load(
            ResourceScope(
                cwd=self.cwd,
                agent_dir=self.agent_dir,
                settings=self.settings_manager,
                project_trusted=trust.trusted,
            )
        )

    async def aclose(self) -> None:
        if self.owns_model_runtime:
            await self.model_runtime.aclose()


def settle_trust(
    settings: SettingsManager, cwd: Path, agent_dir: Path, override: bool | None
) -> Trust:
    """Decide whether the project is trusted, and load its settings if so."""
    default = settings.current.default_project_trust
    trust = decide_trust(cwd, agent_dir, override=override, default=default)
    if trust.trusted or settings.project.model_fields_set:
        settings.reload(project_trusted=trust.trusted)
    return trust
