"""The tools that a session has, and those of them that the model is offered."""

from collections.abc import Collection, Iterable, Sequence

from pi_rpc.session.options import SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.tools.builtin import DEFAULT_TOOL_NAMES, builtin_tools
from pi_rpc.tools.mcp.names import PREFIX as MCP_PREFIX
from pi_rpc.tools.mcp.names import matches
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
        denied = set(_named(self._options.exclude_tools, tools))
        return {name: tool for name, tool in tools.items() if name not in denied}

    def active(self) -> dict[str, Tool]:
        tools = self.all()
        return {name: tools[name] for name in _named(self._wanted(), tools) if name in tools}

    def choose(self, names: Sequence[str]) -> None:
        tools = self.all()
        for unknown in self._unknown(names, tools):
            raise NotFoundError("tool", unknown, f"The tools are: {', '.join(tools) or 'none'}.")
        self._chosen = list(names)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        known = self._builtin | self._added()
        return [
            Diagnostic(
                severity="warning",
                message=f"There is no tool '{name}'. The tools are: {_like(name, known)}.",
            )
            for name in self._unknown([*self._wanted(), *self._options.exclude_tools], known)
        ]

    def _unknown(self, names: Iterable[str], known: Collection[str]) -> list[str]:
        """A pattern may match nothing, and a server that is starting may yet bring a tool."""
        missing = [name for name in dict.fromkeys(names) if name not in known and "*" not in name]
        awaited = self._services.mcp.is_starting
        return [name for name in missing if not (awaited and name.startswith(MCP_PREFIX))]

    def _added(self) -> dict[str, Tool]:
        own = self._services.extensions.tools | self._custom
        tools = own | self._services.mcp.tools | own  # A server's come last, and replace none.
        return {name: redacting(tool, self._secrets) for name, tool in tools.items()}

    def _wanted(self) -> Sequence[str]:
        if self._chosen is not None:
            return self._chosen
        setting = self._services.settings.default_tools
        adjustments = [name for name in setting or () if name.startswith(("+", "-"))]
        plain = [name for name in setting or () if name not in adjustments]
        replaces = plain or setting == []
        added = self._added()
        names = [*(plain if replaces else DEFAULT_TOOL_NAMES), *added]
        names += [name[1:] for name in adjustments if name[0] == "+"]
        names = _named(names, self._builtin | added)
        removed = set(_named((name[1:] for name in adjustments if name[0] == "-"), names))
        return [name for name in names if name not in removed]


def _named(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """The list with each pattern that has a `*` replaced by the names that it matches."""
    return [
        name
        for pattern in patterns
        for name in (names if "*" in pattern else [pattern])
        if matches(name, pattern)
    ]


def _like(name: str, known: Iterable[str]) -> str:
    """Without the servers' tools unless one is meant, or each connection would say it anew."""
    with_mcp = name.startswith(MCP_PREFIX)
    return ", ".join(each for each in known if with_mcp or not each.startswith(MCP_PREFIX))
