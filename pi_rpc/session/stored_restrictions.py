"""Keeps a session's restrictions through a restart, in a file of their own that pi never sees."""

from dataclasses import replace
from pathlib import Path

from pydantic import Field

from pi_rpc.session.options import Restrictions, SessionOptions
from pi_rpc.store.layout import digest
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.permission_rules import NO_RULES, PermissionRules
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic, Permissions, SandboxMode
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.config_files import load_config, may_mention
from pi_rpc.workspace.locations import make_private_dirs, own_dir


class _File(Record):
    permissions: Permissions | None = None
    tool_lists: list[list[str]] = Field(default=[])
    sandbox: SandboxMode | None = None
    rules: PermissionRules | None = None


def key_of(manager: SessionManager) -> str:
    """Returns a key that differs for sessions with one id, and survives a move of the file."""
    return f"{digest(manager.header['timestamp'])} {manager.session_id}"


class StoredRestrictions:
    """Reads and writes one session's file. If that is damaged, the session is read-only."""

    def __init__(self, agent_dir: Path, manager: SessionManager, key: str | None = None) -> None:
        key, folder = key or key_of(manager), own_dir(agent_dir, "restrictions")
        self._path = folder / f"{digest(key)}.json" if manager.session_file else None
        self.diagnostics: list[Diagnostic] = []
        self.value = Restrictions()
        if path := self._path:
            file = load_config(_File, path, self.diagnostics)
            mode = "readOnly" if self.diagnostics else file.permissions
            rules = (file.rules or NO_RULES).without_allow()
            if self.diagnostics and may_mention(path, '"rules"'):
                rules += PermissionRules(ask=["*"])  # A lost rule may have been about reading.
            tool_lists = frozenset(map(tuple, file.tool_lists))
            self.value = Restrictions(mode, tool_lists, file.sandbox, rules)

    def applied_to(self, options: SessionOptions) -> SessionOptions:
        """Adds the stored restrictions, except where the options name their own."""
        binding = Restrictions(
            None if options.permissions else self.value.permissions,
            self.value.tool_lists_after(options.tools),
            None if options.sandbox else self.value.sandbox,
            self.value.rules,
        )
        return replace(options, restrictions=options.restrictions & binding)

    def save(self, value: Restrictions) -> None:
        """Writes the restrictions if they have changed. A failure becomes a diagnostic."""
        if self._path is None or value == self.value:
            return
        fields: dict[str, object] = {
            "permissions": value.permissions,
            "toolLists": sorted(value.tool_lists),
        }
        fields |= {"sandbox": value.sandbox} if value.sandbox else {}
        fields |= {} if value.rules.is_empty else {"rules": value.rules.to_json()}
        try:
            make_private_dirs(self._path.parent)
            replace_file(self._path, encode_json(fields), mode=0o600)
        except OSError as error:
            message = f"The permissions and tools will not survive a restart: {error}."
            self.diagnostics = [
                Diagnostic(severity="warning", message=message, path=str(self._path))
            ]
        else:
            self.value, self.diagnostics = value, []
