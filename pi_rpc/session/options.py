"""Holds the choices that shape a session, both those made at its start and later ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from pi_rpc.providers.model import Model
from pi_rpc.resources.settings import Settings
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.tool_lists import allows, combined, only_adjusts
from pi_rpc.tools.tool import Tool
from pi_rpc.types.errors import InvalidParamsError, describe_invalid
from pi_rpc.types.limits import GivenLimits, checked_limits
from pi_rpc.types.models import THINKING_LEVELS, ThinkingLevel
from pi_rpc.types.permission_rules import NO_RULES, GivenRules, PermissionRules
from pi_rpc.types.questions import Approve, AskUser
from pi_rpc.types.state import Configuration, Modes, Permissions, SandboxMode
from pi_rpc.workspace.sandbox.options import strictest_sandbox

if TYPE_CHECKING:
    from pi_rpc.session.children.children import ChildOpener
    from pi_rpc.session.children.link import ParentLink

_LOOSEST_FIRST: tuple[Permissions, ...] = ("auto", "acceptEdits", "ask", "readOnly")


def strictest(*modes: Permissions) -> Permissions:
    return max(modes, key=_LOOSEST_FIRST.index)


@dataclass(frozen=True)
class Restrictions:
    """Holds what the user chose earlier. It can only take rights away from a session."""

    permissions: Permissions | None = None
    tool_lists: frozenset[tuple[str, ...]] = frozenset()
    """A tool is offered only if each of these lists leaves it on."""
    sandbox: SandboxMode | None = None
    rules: PermissionRules = NO_RULES
    """These are only `ask` and `deny` rules."""

    def __and__(self, other: "Restrictions") -> "Restrictions":
        modes = [mode for mode in (self.permissions, other.permissions) if mode]
        sandboxes = [mode for mode in (self.sandbox, other.sandbox) if mode]
        return Restrictions(
            strictest(*modes) if modes else None,
            self.tool_lists | other.tool_lists,
            strictest_sandbox(*sandboxes) if sandboxes else None,
            self.rules + other.rules,
        )

    def allows_tool(self, name: str) -> bool:
        return all(allows(listed, name) for listed in self.tool_lists)

    def tool_lists_after(self, chosen: Sequence[str] | None) -> frozenset[tuple[str, ...]]:
        """Returns the lists that still bind once the user has made another choice of tools."""
        if chosen is None:
            return self.tool_lists
        if not only_adjusts(chosen):
            return frozenset()
        return frozenset(combined(listed, chosen) for listed in self.tool_lists)


@dataclass(frozen=True)
class KeptModel:
    """Holds the model that a session was using, for a session that takes over from it."""

    model: Model
    thinking_level: ThinkingLevel | None
    is_configured: bool
    """This is false for a model that a program built, which the files do not define."""
    by_user: bool


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """Holds the options of `create_agent_session` that are not services."""

    model: str | Model | None = None
    provider: str | None = None
    thinking_level: ThinkingLevel | None = None
    scoped_models: Sequence[str] = ()
    tools: Sequence[str] | None = None
    exclude_tools: Sequence[str] = ()
    no_tools: bool = False
    no_builtin_tools: bool = False
    """If true, a built-in tool is offered only if `tools` names it."""
    custom_tools: Sequence[Tool] = ()
    permissions: Permissions | None = None
    """The default is `ask` if there is an `approve`, and otherwise `auto`."""
    permission_rules: GivenRules | None = None
    """They add to the rules of the settings."""
    sandbox: SandboxMode | None = None
    """The default is the setting of that name."""
    approve: Approve | None = None
    """Asks the user about a tool call. Without it, a call that needs approval is denied."""
    ask_user: AskUser | None = None
    """Answers the questions of extensions. Without it, every answer is no."""
    limits: GivenLimits | None = None
    """These hold for each run. They override the settings, and a prompt's override them."""
    refuses_unknown_model: bool = field(default=False, repr=False)
    """`pi-rpc-pi` sets this, so that as in pi no session opens if nothing matches `model`."""
    restrictions: Restrictions = field(default=Restrictions(), repr=False)
    """The runtime sets this when it switches sessions."""
    kept_model: KeptModel | None = field(default=None, repr=False)
    """The runtime sets this too. It outranks `model`, `provider` and `thinking_level`."""
    kept_rules: PermissionRules = field(default=NO_RULES, repr=False)
    """The runtime gives a fork the rules that its source was configured with."""
    child_opener: "ChildOpener | None" = field(default=None, repr=False)
    """The runtime sets this, and opens the children of `agent`."""
    parent_link: "ParentLink | None" = field(default=None, repr=False)
    """The runtime gives this to a child, whose rights then come from it and not from the above."""
    ceiling: Restrictions = field(default=Restrictions(), repr=False)
    """These bind a child, or a fork of one, whenever it is resumed."""

    def __post_init__(self) -> None:
        checked_limits(self.limits)
        if self.thinking_level not in (None, *THINKING_LEVELS):
            raise InvalidParamsError("thinking_level", f"must be one of {THINKING_LEVELS}")
        if self.permissions not in (None, *get_args(Permissions)):
            raise InvalidParamsError("permissions", f"must be one of {get_args(Permissions)}")
        if self.sandbox not in (None, *get_args(SandboxMode)):
            raise InvalidParamsError("sandbox", f"must be one of {get_args(SandboxMode)}")
        if self.permission_rules is not None:
            try:
                PermissionRules.model_validate(self.permission_rules)
            except ValueError as error:
                raise InvalidParamsError("permission_rules", describe_invalid(error)) from None
        for name in ("scoped_models", "tools", "exclude_tools"):
            if isinstance(getattr(self, name), str):
                raise InvalidParamsError(name, "must be a list of names, not one string")


class SessionSettings:
    """Holds one session's settings. Each follows the files until the user chooses it."""

    def __init__(self, services: AgentSessionServices) -> None:
        self._services = services
        self._chosen = Configuration.model_construct()

    @property
    def from_files(self) -> Settings:
        return self._services.settings

    @property
    def modes(self) -> Modes:
        settings = self.from_files
        defaults = {
            "steering_mode": settings.steering_mode,
            "follow_up_mode": settings.follow_up_mode,
            "auto_compaction": settings.compaction.enabled,
            "auto_retry": settings.retry.enabled,
        }
        chosen = {
            name: value for name, value in self._chosen if name in defaults and value is not None
        }
        return Modes.model_validate(defaults | chosen)

    def choose(self, change: Configuration) -> None:
        given = {name: value for name, value in change if value is not None}
        if (tools := change.active_tools) is not None:
            given["active_tools"] = list(combined(self._chosen.active_tools, tools))
        self._chosen = self._chosen.model_copy(update=given)

    def restrictions(self, inherited: Restrictions) -> Restrictions:
        """Returns what the user has chosen here, and the inherited choice where they have not."""
        tools, rules = self._chosen.active_tools, self._chosen.permission_rules
        return Restrictions(
            self._chosen.permissions or inherited.permissions,
            inherited.tool_lists_after(tools).union([] if tools is None else [tuple(tools)]),
            self._chosen.sandbox or inherited.sandbox,
            inherited.rules if rules is None else rules.without_allow(),
        )
