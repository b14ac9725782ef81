"""Which tool calls may run. This is not a sandbox: an allowed command can do anything."""

from pathlib import Path

from pi_rpc.tools.tool import Tool
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import Permissions

# Files in these folders make programs run.
_GUARDED_FOLDERS = frozenset({".pi", ".git"})


class Approvals:
    def __init__(self, cwd: Path, mode: Permissions) -> None:
        self._cwd = cwd
        self.mode: Permissions = mode

    def refusal(self, tool: Tool, arguments: JsonObject) -> str | None:
        """What to tell the model instead of running the call, if it may not run."""
        if self.mode == "auto" or tool.read_only:
            return None
        if self.mode == "readOnly":
            return "Not run: this session is read-only. Describe the change instead."
        if self.mode == "acceptEdits" and self._edits_inside_cwd(tool, arguments):
            return None
        return "Not run: this call needs the user's approval, and there is nobody to ask."

    def _edits_inside_cwd(self, tool: Tool, arguments: JsonObject) -> bool:
        if tool.kind != "edit" or tool.summarize is None:
            return False
        locations = tool.summarize(arguments).locations
        return bool(locations) and all(self._is_inside(Path(each.path)) for each in locations)

    def _is_inside(self, path: Path) -> bool:
        try:
            parts = path.resolve().relative_to(self._cwd.resolve()).parts
        except (ValueError, OSError, RuntimeError):
            return False
        return _GUARDED_FOLDERS.isdisjoint(part.casefold() for part in parts)
