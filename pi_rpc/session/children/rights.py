"""Holds a child to its parent's permissions, rules, guards and tools."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session.children.agent_tool import AGENT
from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.options import SessionOptions, strictest
from pi_rpc.session.permissions import PermissionPolicy
from pi_rpc.session.rules.rule_book import RuleBook
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.tools.mcp.names import matches
from pi_rpc.types.permission_rules import PermissionRules, Rule, parse_rule
from pi_rpc.types.state import Permissions
from pi_rpc.workspace.workspace import Workspace

_GUARD_HOOKS = ("tool_call", "tool_result")
_SEARCH_TOOLS = ("grep", "find", "ls")


class ChildRules(RuleBook):
    """Holds the parent's rules, and those of the child's own that restrict."""

    def __init__(
        self, services: AgentSessionServices, options: SessionOptions, of_parent: RuleBook
    ) -> None:
        super().__init__(services, options)
        self._of_parent = of_parent

    @property
    def current(self) -> PermissionRules:
        return self._of_parent.current + self.configured.without_allow()


class ChildPolicy(PermissionPolicy):
    """Allows no more than the parent's policy. An "always" holds for parent and children."""

    def __init__(
        self,
        services: AgentSessionServices,
        workspace: Workspace,
        tools: Toolbox,
        options: SessionOptions,
        link: ParentLink,
    ) -> None:
        super().__init__(services, workspace, tools, replace(options, permissions=None), "auto")
        self._link = link
        self._grants = link.policy._grants
        self.rules = ChildRules(services, options, link.policy.rules)

    @property
    def mode(self) -> Permissions:
        own = "readOnly" if self._link.is_read_only else self.chosen_mode
        return strictest(own, self._link.policy.mode)

    @property
    def asks_before_fetching(self) -> bool:
        """A read-only child may fetch whatever its parent may."""
        return self.chosen_mode != "auto" or self._link.policy.asks_before_fetching

    @property
    def _lacks_a_guard(self) -> bool:
        return self._link.policy._lacks_a_guard


class ChildHooks(Hooks):
    """Passes a child's tool calls to the parent's extensions, so that both share their state.

    The client's handlers go last, and a child has its own, which name its session.
    """

    def __init__(self, of_parent: Hooks, of_client: Mapping[str, Handler]) -> None:
        super().__init__(of_parent.on_failure)
        self._of_parent = of_parent
        self._of_client = of_client

    def handlers(self, hook: str) -> Sequence[Handler]:
        if hook not in _GUARD_HOOKS:
            return ()
        shared = [each for each in self._of_parent.handlers(hook) if not each.goes_last]
        return [*shared, self._of_client[hook]] if hook in self._of_client else shared


def tools_for_child(
    tools: Toolbox, policy: PermissionPolicy, *, read_only: bool, in_copy: bool, is_deepest: bool
) -> list[str]:
    """Returns those of the parent's active tools that a child is offered."""
    active = tools.active()
    names = [
        name
        for name, tool in active.items()
        if not (name == AGENT and is_deepest)
        and (tool.read_only or tool.delegates or not read_only)
        # A tool of an extension, a server or the client would change the original, not the copy.
        and (tool.read_only or tools.is_builtin(tool) or not in_copy)
    ]
    # A search stands in for bash, without which the child could not find a file. It must not get
    # round a `read` or a `bash` of the user's own, which may keep to other files.
    are_plain = all(name in active and tools.is_builtin(active[name]) for name in ("read", "bash"))
    if read_only and are_plain and policy.mode != "readOnly":
        rules = policy.rules.current
        restricting = [parse_rule(each) for each in (*rules.deny, *rules.ask)]
        names += [
            name
            for name in _SEARCH_TOOLS
            if tools.leaves_on(name) and not any(_restricts(rule, name) for rule in restricting)
        ]
    return list(dict.fromkeys(names))


def _restricts(rule: Rule, program: str) -> bool:
    """Tells whether a rule is about all of bash, or about any use of a program."""
    if rule.pattern is None:
        return matches("bash", rule.tool)
    named = rule.pattern.split()[0].strip("'\"").removesuffix(":*").rpartition("/")[2]
    return rule.tool == "bash" and matches(program, named.casefold())
