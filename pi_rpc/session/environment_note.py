"""Describes to the model what can change under a session: the date, the branch, and `rg`."""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from pathlib import Path

from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.tools.shell_command import ShellCommand
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.git_branch import DETACHED, current_branch
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace, WorkspaceOptions

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_LONGEST_BRANCH = 200
_LOOK_FOR_RG = "command -v rg >/dev/null && exit 70 || exit 71"
_FOUND_BY_STATUS: dict[int | None, bool] = {70: True, 71: False}
_SHELL_SECONDS = 2


class EnvironmentNote:
    def __init__(
        self,
        workspace: Workspace,
        tools: Toolbox,
        policy: PermissionPolicy,
        more_facts: Callable[[], Iterable[str]],
    ) -> None:
        self._workspace = workspace
        self._tools = tools
        self._policy = policy
        self._more_facts = more_facts
        self._has_rg: dict[tuple[object, ...], bool | None] = {}
        """These are the answers so far, by all that each depends on."""

    async def describe(self) -> str:
        """Returns a text that stays the same for as long as the facts do."""
        cwd, options = self._workspace.cwd, self._workspace.options()
        variables = options.environment or os.environ
        path = _absolute_search_path(cwd, variables.get("PATH", os.defpath))
        branch, rg, more_facts = await run_in_daemon_thread(
            lambda: (current_branch(cwd), shutil.which("rg", path=path), self._more_facts())
        )
        today = date.today()
        facts = [f"Date: {_WEEKDAYS[today.weekday()]} {today}"]
        if branch == DETACHED:
            facts.append("Git branch: none (detached HEAD)")
        elif branch:
            facts.append(f"Git branch: {quoted(branch[:_LONGEST_BRANCH])}")
        if (has_rg := await self._commands_find_rg(rg, options)) is not None:
            facts.append("rg is installed." if has_rg else "rg is not installed; use grep.")
        facts += map(without_surrogates, more_facts)
        return "\n".join(["<environment>", *facts, "</environment>"])

    async def _commands_find_rg(
        self, on_path: str | None, options: WorkspaceOptions
    ) -> bool | None:
        """Returns `None` if the model runs no commands, or if the answer cannot be had."""
        bash, sandbox = self._tools.active().get("bash"), self._workspace.sandbox
        if not bash or not self._tools.is_builtin(bash) or self._policy.mode == "readOnly":
            return None
        has_start_up_file = "BASH_ENV" in (options.environment or os.environ)
        set_up = (options.command_prefix, options.shell_path, has_start_up_file)
        if not on_path and not any(set_up):
            return False
        key = (on_path, *set_up, sandbox.state.mode)
        if key not in self._has_rg:
            if not any(set_up):
                with suppress(OSError):  # A sandbox that is required and missing runs nothing.
                    self._has_rg[key] = not await sandbox.refusal(Path(str(on_path)), write=False)
            # The set-up may change PATH. It may also run the project's code, as a command would.
            elif sandbox.confines or not self._policy.may_need_approval(bash, {}):
                self._has_rg[key] = await self._ask_the_shell()
        return self._has_rg.get(key)

    async def _ask_the_shell(self) -> bool | None:
        async def ignore(output: str) -> None:
            pass

        command = ShellCommand(self._workspace, self._workspace.sandbox, _LOOK_FOR_RG)
        try:
            return _FOUND_BY_STATUS.get(await command.run(ignore, _SHELL_SECONDS))
        except ToolError:
            return None


@lru_cache(maxsize=32)
def _absolute_search_path(cwd: Path, search_path: str) -> str:
    return os.pathsep.join(str(cwd / each) for each in search_path.split(os.pathsep))


def quoted(name: str) -> str:
    """Returns a name as a JSON string that can neither end its line nor close a tag."""
    return json.dumps(without_surrogates(name), ensure_ascii=False).replace("<", "\\u003c")
