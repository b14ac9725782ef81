"""Gathers a session's rules, and keeps those that the user saves for a project."""

import glob
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from pi_rpc.resources.paths import real
from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.layout import digest
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.permission_rules import NO_RULES, PermissionRules, RuleText
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ConfigFileError, load_config, update_config
from pi_rpc.workspace.locations import own_dir


class _Saved(Record):
    allow: list[RuleText] = Field(default=[])


class RuleBook:
    """Holds the rules of every source. They add up, so none can lift what another denies."""

    def __init__(self, services: AgentSessionServices, options: SessionOptions) -> None:
        self._services = services
        self._given = PermissionRules.model_validate(r) if (r := options.permission_rules) else None
        self.configured = options.kept_rules + options.restrictions.rules
        """These are the session's own rules, which `configure` replaces."""
        self._unread: list[Diagnostic] = []

    @property
    def diagnostics(self) -> list[Diagnostic]:
        message = "Every tool call needs approval until the permission rules can be read again."
        closed = [Diagnostic(severity="error", message=message)] if self.problem else []
        return [*closed, *self._unread]

    @property
    def current(self) -> PermissionRules:
        """Returns all but the saved rules."""
        return (
            (self._services.settings.permission_rules or NO_RULES) + self._given + self.configured
        )

    @property
    def problem(self) -> str | None:
        """Says why a rule that restricts may be missing."""
        return self._services.settings_manager.rules_problem

    def configure(self, rules: PermissionRules) -> None:
        self.configured = rules

    def saved(self) -> list[str]:
        """Reads the file each time, since another session may have added to it. It blocks."""
        problems: list[Diagnostic] = []
        rules = load_config(_Saved, self._file(), problems).allow
        self._unread = problems
        return rules

    def save(self, rules: Sequence[str]) -> str | None:
        """Allows these in this project from now on, or returns why it could not. It blocks."""

        def add(values: JsonObject) -> JsonObject:
            if not isinstance(known := values.get("allow", []), list):
                raise TypeError("its allow is not a list")
            added = [each for each in dict.fromkeys(rules) if each not in known]
            return {**values, "project": real(self._services.cwd), "allow": known + added}

        try:
            update_config(self._file(), add)
        except ConfigFileError as error:
            return f"Could not save {', '.join(rules)} in {self._file()}: {error.problem}"
        return None

    def _file(self) -> Path:
        return (
            own_dir(self._services.agent_dir, "rules") / f"{digest(real(self._services.cwd))}.json"
        )


def propose_for_file(path: str, root: Path) -> str | None:
    """Returns a rule for an ordinary file's folder, or for the file alone at the project's top."""
    relative = Path(real(path)).relative_to(real(root))
    name = str(relative.parent if relative.parent.name else relative)
    if glob.escape(name) != name or not name.isprintable() or set(name) & set("\\{$~!"):
        return None
    if name != name.strip() or not relative.name:
        return None
    return f"edit({name}/**)" if relative.parent.name else f"edit(./{name})"
