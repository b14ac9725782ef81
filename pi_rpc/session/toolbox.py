"""Holds a session's tools, and knows which of them the model is offered."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import NamedTuple

from pi_rpc.resources.system_prompt import system_prompt_sections
from pi_rpc.session.children.agent_tool import ROLE
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import Restrictions, SessionOptions
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.tool_lists import allows, chosen_by, combined, named, unsigned
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.builtin import DEFAULT_TOOL_NAMES, OPTIONAL_TOOL_NAMES, builtin_tools
from pi_rpc.tools.jobs import Jobs
from pi_rpc.tools.mcp.names import PREFIX as MCP_PREFIX
from pi_rpc.tools.mcp.search import CALL, SEARCH, with_search, without_search
from pi_rpc.tools.redacting import guarding_keys, redacting
from pi_rpc.tools.tool import Tool, ToolCall
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.model_input import CHARS_PER_TOKEN, estimate_text_tokens
from pi_rpc.types.questions import Ask
from pi_rpc.types.state import Diagnostic
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.workspace import Workspace, WorkspaceOptions

_CONDITIONAL_TOOLS = (*OPTIONAL_TOOL_NAMES, SEARCH, CALL)


class _Selection(NamedTuple):
    """Holds the tools as they were last worked out. Callers share it, so it is immutable."""

    made_from: tuple[object, ...]
    """This is the cache's key: copies of the inputs that can change, in their order."""
    all: Mapping[str, Tool]
    active: Mapping[str, Tool]
    diagnostics: Sequence[Diagnostic]


class Toolbox:
    def __init__(
        self,
        services: AgentSessionServices,
        options: SessionOptions,
        workspace: Workspace,
        jobs: Jobs,
        of_frontend: Sequence[Tool],
        optional: Sequence[Tool] = (),
        ask: Ask | None = None,
        more_defaults: Sequence[str] = (),
    ) -> None:
        """`optional` holds those of the optional tools that this session is able to offer."""
        self.jobs = jobs
        self._services = services
        self._no_builtin = options.no_builtin_tools
        self._excluded = tuple(options.exclude_tools)
        self._builtin = {tool.name: tool for tool in builtin_tools(workspace, jobs)}
        self._optional = {t.name: redacting(t, lambda: self._secrets) for t in optional}
        self._custom = {tool.name: tool for tool in options.custom_tools}
        self._of_frontend = {tool.name: tool for tool in of_frontend}
        self._ask = ask
        self._default_names = (*DEFAULT_TOOL_NAMES, *more_defaults)
        self._cwd = workspace.cwd
        self._named_cwd = workspace.named_cwd
        self._secrets = services.model_runtime.secrets
        self._link = options.parent_link
        none = () if options.no_tools else None
        given = none if options.tools is None else combined(none, options.tools)
        self.chosen = None if self._link else given
        self._restrictions = options.restrictions
        self._latest = _Selection((), {}, {}, ())

    def all(self) -> Mapping[str, Tool]:
        """Returns every tool.

        A later source replaces an earlier one's tool. A denied tool does not exist.
        """
        return self._selection().all

    def active(self) -> Mapping[str, Tool]:
        return self._selection().active

    def is_builtin(self, tool: Tool) -> bool:
        """Tells a built-in tool from a namesake, which the sandbox does not confine."""
        return (self._builtin.get(tool.name) or self._optional.get(tool.name)) is tool

    def leaves_on(self, name: str) -> bool:
        """Tells whether a built-in tool would be offered if it were among the defaults."""
        tool, lists = self.all().get(name), (self._services.settings.default_tools, self.chosen)
        return (
            tool is not None
            and self.is_builtin(tool)
            and not self._no_builtin
            and all(allows(each, name) for each in lists if each is not None)
            and self._restrictions.allows_tool(name)
            and (self._link is None or self._link.leaves_on(name))
        )

    @property
    def diagnostics(self) -> Sequence[Diagnostic]:
        return self._selection().diagnostics

    def system_prompt(self) -> str:
        """Returns the system prompt, which describes the active tools."""
        return "\n\n".join(self.system_prompt_sections().values())

    def system_prompt_sections(self) -> dict[str, str]:
        sections = system_prompt_sections(self._services.resources, self.active(), self._named_cwd)
        return sections | {"task": ROLE} if self._link else sections

    def preamble_tokens(self) -> int:
        """Estimates what the system prompt and the tools add to each request."""
        specs = encode_json([tool.spec for tool in self.active().values() if tool.is_declared])
        return estimate_text_tokens(self.system_prompt()) + len(specs) // CHARS_PER_TOKEN

    def choose(self, names: Sequence[str], *, by_user: bool = True) -> None:
        """Sets the active tools, or adjusts them if each name starts with `+` or `-`.

        Only the user can give back a tool that they took away in an earlier session.
        """
        tools = self.all()
        for unknown in self._unknown(map(unsigned, names), [*tools, *self._may_be_named()]):
            raise NotFoundError("tool", unknown, f"The tools are: {', '.join(tools) or 'none'}.")
        self.chosen = combined(self.chosen, names)
        if by_user:
            lists = self._restrictions.tool_lists_after(names)
            self._restrictions = Restrictions(tool_lists=lists)

    def _may_be_named(self) -> set[str]:
        """Returns the tools that come and go. To name one that is not offered is no mistake."""
        return set(_CONDITIONAL_TOOLS) - set(named(self._excluded, _CONDITIONAL_TOOLS))

    def _selection(self) -> _Selection:
        """Returns the tools, from a cache, since each turn and each state asks several times."""
        services, mcp = self._services, self._services.mcp
        own, served = services.extensions.tools, mcp.tools
        setting = _copy(services.settings.default_tools)
        choice = (self.chosen, self._restrictions, self._link and self._link.tool_names())
        made_from = ([*own.values()], [*served.values()], mcp.is_starting, choice, setting)
        if made_from != self._latest.made_from:
            # A dict that is named twice gives the order the first time, and wins the second.
            own = self._of_frontend | own | self._of_frontend | self._custom
            served = {name: self._asking(tool) for name, tool in served.items()}
            added = own | served | own  # A server's tools come last, and replace none.
            self._latest = self._select(made_from, added)
        return self._latest

    def _select(self, made_from: tuple[object, ...], added: dict[str, Tool]) -> _Selection:
        known = self._builtin | {
            name: redacting(guarding_keys(each, self._cwd, self._secrets), lambda: self._secrets)
            for name, each in added.items()
        }
        wanted, excluded = self._wanted(added), self._excluded
        known |= {n: t for n, t in self._optional.items() if n in wanted and n not in known}
        denied = set(named(excluded, known))
        tools = {name: tool for name, tool in known.items() if name not in denied}
        offered = filter(self._restrictions.allows_tool, wanted)
        active = self._exposed({name: tools[name] for name in offered if name in tools}, known)
        tools |= active
        diagnostics = [
            Diagnostic(
                severity="warning",
                message=f"There is no tool '{name}'. The tools are: {_suggestions(name, known)}.",
            )
            for name in self._unknown([*wanted, *excluded], [*known, *_CONDITIONAL_TOOLS])
        ]
        return _Selection(
            made_from, MappingProxyType(tools), MappingProxyType(active), tuple(diagnostics)
        )

    def _asking(self, tool: Tool) -> Tool:
        """Sends a server's questions to this session, though others may share the server."""

        async def execute(call: ToolCall) -> ToolResult:
            call.ask = self._ask
            return await tool.execute(call)

        return replace(tool, execute=execute)

    def _exposed(self, active: dict[str, Tool], known: Collection[str]) -> dict[str, Tool]:
        """Decides which tools the model must search for, and adds the tools for doing so."""
        given = [*(self._services.settings.default_tools or ()), *(self.chosen or ())]
        pair = (SEARCH, CALL)
        is_off = named(self._excluded, pair), [each[1:] for each in given if each.startswith("-")]
        if any(name in known or any(name in each for each in is_off) for name in pair):
            return without_search(active)
        tools = with_search(active, [each.removeprefix("+") for each in given])
        if SEARCH in tools:  # A server may put a token in a description.
            tools[SEARCH] = redacting(tools[SEARCH], lambda: self._secrets)
        return tools

    def _unknown(self, names: Iterable[str], known: Collection[str]) -> list[str]:
        """Returns the names that no tool has, leaving out patterns and tools that may yet come."""
        missing = [name for name in dict.fromkeys(names) if name not in known and "*" not in name]
        awaited = self._services.mcp.is_starting
        return [name for name in missing if not (awaited and name.startswith(MCP_PREFIX))]

    def _wanted(self, added: dict[str, Tool]) -> Sequence[str]:
        if self._link:
            most = self._link.tool_names()
            chosen = most if self.chosen is None else chosen_by(self.chosen, most, most)
            return [name for name in chosen if name in most]
        defaults = [name for name in self._defaults(added) if name in added or not self._no_builtin]
        if self.chosen is None:
            return defaults
        return chosen_by(self.chosen, defaults, self._builtin | added)

    def _defaults(self, added: dict[str, Tool]) -> Sequence[str]:
        setting = self._services.settings.default_tools
        adjustments = [name for name in setting or () if name.startswith(("+", "-"))]
        plain = [name for name in setting or () if name not in adjustments]
        replaces = plain or setting == []
        names = [*(plain if replaces else self._default_names), *added]
        names += [name[1:] for name in adjustments if name[0] == "+"]
        names = named(names, self._builtin | added)
        removed = set(named((name[1:] for name in adjustments if name[0] == "-"), names))
        return [name for name in names if name not in removed]


def workspace_options(
    services: AgentSessionServices, manager: SessionManager, models: ModelChoice
) -> WorkspaceOptions:
    """Returns the settings and variables that the built-in tools now run with."""
    settings, runtime, model = services.settings, services.model_runtime, models.model
    withheld = set(runtime.secret_variables) - set(settings.pass_environment)
    about_session = {
        "PI_SESSION_ID": manager.session_id,
        "PI_SESSION_FILE": str(manager.session_file or ""),
        "PI_PROVIDER": model.provider if model else "",
        "PI_MODEL": model.id if model else "",
        "PI_REASONING_LEVEL": models.thinking_level,
    }
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    return WorkspaceOptions(
        shell_path=settings.shell_path and os.path.expanduser(settings.shell_path),  # noqa: PTH111
        command_prefix=settings.shell_command_prefix,
        environment=inherited | about_session,
        secrets=runtime.secrets,
        resize_images=settings.images.auto_resize,
    )


def _copy(names: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if names is None else tuple(names)


def _suggestions(name: str, known: Iterable[str]) -> str:
    """Lists the tools to suggest for a name. MCP tools are left out unless it names one."""
    with_mcp = name.startswith(MCP_PREFIX)
    return ", ".join(each for each in known if with_mcp or not each.startswith(MCP_PREFIX))
