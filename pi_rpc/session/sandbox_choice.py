"""Decides which sandbox a session has, from its options, its settings and what it inherits."""

import os
from collections.abc import Callable
from pathlib import Path

from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.state import Diagnostic, SandboxMode
from pi_rpc.workspace.config_files import may_mention
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.sandbox.options import SandboxOptions, strictest_sandbox
from pi_rpc.workspace.sandbox.probe import probe
from pi_rpc.workspace.sandbox.sandbox import Sandbox


class SandboxChoice:
    """Holds a session's sandbox and its mode. Raises if one that was asked for cannot be had."""

    def __init__(
        self,
        services: AgentSessionServices,
        environment: LocalEnvironment,
        editor: Editor,
        options: SessionOptions,
        report: Callable[[Diagnostic], None],
    ) -> None:
        self._services = services
        self._judged: tuple[list[Diagnostic], bool] = [], False
        self._of_parent = options.parent_link.sandbox if options.parent_link else None
        self.chosen_mode = None if self._of_parent else options.sandbox
        """This is the mode that was named for this session, which outranks the settings."""
        self._at_least = options.restrictions.sandbox or "off"
        self.sandbox = Sandbox(
            environment, self.options, lambda text: report(_warning(text)), editor.saves_since
        )
        if (wanted := self.options()).required:
            self.check(wanted.mode)
        self._from_earlier = self.sandbox.unreported_changes()

    @property
    def diagnostics(self) -> list[Diagnostic]:
        found = list(self._from_earlier)
        options = self.options()
        is_accepted = os.environ.get("PI_RPC_ACCEPT_NO_SANDBOX") == "1" and not options.required
        if options.mode != "off" and not self.sandbox.confines and not is_accepted:
            outcome = "fail" if options.required else "run with all your rights"
            found.append(
                f"There is no sandbox, so the model's commands and edits {outcome}: "
                f'{probe().obstacle}. Set "sandbox" to "off" to accept that.'
            )
        if not self.chosen_mode and self._is_unreadable():
            found.append('The sandbox is readOnly, since the setting "sandbox" cannot be read.')
        if self.sandbox.has_looser_jobs():
            found.append(
                "Commands that started before the sandbox became stricter are still running with "
                "their earlier rights. Stop them, or close the session."
            )
        return list(map(_warning, found))

    def check(self, mode: SandboxMode | None) -> None:
        """Raises `InvalidParamsError` for a mode that this machine cannot enforce."""
        if mode not in (None, "off") and probe().mechanism == "none":
            raise InvalidParamsError("sandbox", f"cannot be {mode} here: {probe().obstacle}")

    def choose(self, mode: SandboxMode) -> None:
        self.chosen_mode, self._at_least = mode, "off"

    def _is_unreadable(self) -> bool:
        """Tells whether the settings name a mode that cannot be read. It may be the strictest."""
        failures = self._services.settings_manager.failures("sandbox")
        if failures != self._judged[0]:  # A broken file is read once for each load.
            self._judged = failures, any(map(_may_hide_the_mode, failures))
        return self._judged[1]

    def options(self) -> SandboxOptions:
        services = self._services
        settings, failures = services.settings, services.settings_manager.failures
        # A project's broken file must not fall back on the user's `off`.
        stated = None if settings.sandbox == "off" and failures("sandbox") else settings.sandbox
        asked = self.chosen_mode or ("readOnly" if self._is_unreadable() else stated)
        if self._of_parent:
            inherited = self._of_parent.options()
            mode = strictest_sandbox(inherited.mode, self.chosen_mode or "off")
            is_required = inherited.required or mode != inherited.mode
        else:
            mode = strictest_sandbox(asked or "workspace", self._at_least)
            is_required = bool(asked) or self._at_least != "off"
        network = has_network(services)
        return SandboxOptions(
            mode=mode,
            required=is_required or not network,
            network=network,
            writable_roots=tuple(
                absolute(each, services.cwd) for each in settings.sandbox_writable_roots
            ),
            agent_dir=services.agent_dir,
        )


def has_network(services: AgentSessionServices) -> bool:
    """Returns the setting `sandboxNetwork`, which is off if it is garbled."""
    failures = services.settings_manager.failures("sandboxNetwork")
    return services.settings.sandbox_network and all(each.severity == "error" for each in failures)


def _may_hide_the_mode(failure: Diagnostic) -> bool:
    if failure.severity == "error" and failure.path:
        return may_mention(Path(failure.path), "sandbox")
    return True


def _warning(message: str) -> Diagnostic:
    return Diagnostic(severity="warning", message=message)
