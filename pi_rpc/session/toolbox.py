"""The tools that a session has, and those of them that the model is offered."""

from collections.abc import Sequence

from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.tools.builtin import DEFAULT_TOOL_NAMES, builtin_tools
from pi_rpc.tools.redacting import redacting
from pi_rpc.tools.tool import Tool
from pi_rpc.types.diagnostics import Diagnostic
from pi_rpc.types.errors import NotFoundError
from pi_rpc.workspace.workspace import Workspace


class Toolbox:
    def __init__(
        self, services: AgentSessionServices, options: SessionOptions, workspace: Workspace
    ) -> None:
        self._services = services
        self._options = options
        self._builtin = {tool.name: tool for tool in builtin_tools(workspace)}
        self._custom = {tool.name: tool for tool in options.custom_tools}
        self._secrets = services.model_runtime.secrets
        self._chosen = () if options.no_tools and options.tools is None else options.tools

    def all(self) -> dict[str, Tool]:
        """A later source replaces an earlier one's tool. A denied tool does not exist."""
        tools = self._builtin | self._added()
        return {
            name: tool for name, tool in tools.items() if name not in self._options.exclude_tools
        }

    def active(self) -> dict[str, Tool]:
        tools = self.all()
        return {name: tools[name] for name in self._wanted() if name in tools}

    def choose(self, names: Sequence[str]) -> None:
        tools = self.all()
        for unknown in (name for name in names if name not in tools):
            raise NotFoundError("tool", unknown, f"The tools are: {', '.join(tools) or 'none'}.")
        self._chosen = list(names)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        known = self._builtin | self._added()
        return [
            Diagnostic(
                severity="warning",
                message=f"There is no tool '{name}'. The tools are: {', '.join(known)}.",
            )
            for name in dict.fromkeys([*self._wanted(), *self._options.exclude_tools])
            if name not in known
        ]

    def _added(self) -> dict[str, Tool]:
        tools = self._services.extensions.tools | self._custom
        return {name: redacting(tool, self._secrets) for name, tool in tools.items()}

    def _wanted(self) -> Sequence[str]:
        if self._chosen is not None:
            return self._chosen
        setting = self._services.settings.default_tools
        adjustments = [name for name in setting or () if name.startswith(("+", "-"))]
        plain = [name for name in setting or () if name not in adjustments]
        replaces = plain or setting == []
        names = [*(plain if replaces else DEFAULT_TOOL_NAMES), *self._added()]
        names += [name[1:] for name in adjustments if name[0] == "+"]
        return [name for name in names if f"-{name}" not in adjustments]
