"""Applies the user's choices to a running session, and stores those that outlast it."""

from dataclasses import dataclass
from typing import Literal

import anyio
from pydantic import ValidationError

from pi_rpc.providers.model import Model
from pi_rpc.session.event_hub import Diagnostics
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import Restrictions, SessionSettings
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.phase import Phases
from pi_rpc.session.sandbox_choice import SandboxChoice
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.stored_restrictions import StoredRestrictions
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.types.errors import invalid_params
from pi_rpc.types.state import Configuration


@dataclass(frozen=True, kw_only=True, eq=False)
class UserChoices:
    services: AgentSessionServices
    phases: Phases
    diagnostics: Diagnostics
    settings: SessionSettings
    models: ModelChoice
    tools: Toolbox
    policy: PermissionPolicy
    sandbox: SandboxChoice
    stored: StoredRestrictions
    inherited: Restrictions
    """These are the restrictions that the session was opened with."""

    @property
    def restrictions(self) -> Restrictions:
        return self.settings.restrictions(self.inherited)

    def store_restrictions(self) -> None:
        self.stored.save(self.settings.restrictions(self.stored.value & self.inherited))

    def configure(self, **given: object) -> None:
        """Takes the fields of `Configuration`. One bad value changes nothing."""
        try:
            change = Configuration(**given)  # type: ignore[arg-type]
        except ValidationError as error:
            raise invalid_params(error) from None
        self.phases.require_open()
        self.sandbox.check(change.sandbox)
        if change.active_tools is not None:
            self.tools.choose(change.active_tools)  # Early, since it can be refused.
        self.settings.choose(change)
        if change.permissions:
            self.policy.choose(change.permissions)
        if change.sandbox:
            self.sandbox.choose(change.sandbox)
        if rules := change.permission_rules:
            self.policy.rules.configure(rules)
        if change.permissions or change.sandbox or rules or change.active_tools is not None:
            self.store_restrictions()
            self.diagnostics.announce()
        if change.thinking_level:
            self.models.set_thinking_level(change.thinking_level)

    async def set_model(self, model: str | Model, *, save: bool) -> None:
        self.phases.require_open()
        await self._select(self.models.resolve(model), "set", save)

    async def cycle_model(self, *, backward: bool, save: bool) -> None:
        self.phases.require_open()
        await self._select(self.models.neighbour(backward=backward), "cycle", save)

    async def _select(self, model: Model, source: Literal["set", "cycle"], save: bool) -> None:
        self.models.select(model, source, by_user=True)
        if save:
            default = {"defaultProvider": model.provider, "defaultModel": model.id}
            write = self.services.settings_manager.save
            if problem := await anyio.to_thread.run_sync(write, default):
                self.diagnostics.add(problem)
