"""Decides which calls may run unasked, and what an "always" covers. `approvals.py` asks.

The first of these that applies decides:

1. A read-only session refuses all but the tools that only read, and a `deny` rule refuses.
2. A call needs an approval of its own if it leaves the sandbox, if an `ask` rule has it, or if it
   cannot be told whether a rule that restricts has it.
3. It runs if the mode, a grant or the `allow` rules cover it, or it only reads in the sandbox.
4. It needs approval, and the question proposes rules.

`fetch` only reads, but a URL can carry data out. So it needs approval in every mode but `auto`.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pi_rpc.resources.paths import real
from pi_rpc.session.options import SessionOptions, strictest
from pi_rpc.session.protected_files import is_protected, places_of_git
from pi_rpc.session.rules.refusal import RefusedError
from pi_rpc.session.rules.rule_book import RuleBook, propose_for_file
from pi_rpc.session.sandbox_choice import has_network
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.tools.fetch.fetch import url_of
from pi_rpc.tools.tool import DeniedError, Tool, ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.permission_rules import parse_rule, patterns_of
from pi_rpc.types.state import Permissions
from pi_rpc.types.urls import Url
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pi_rpc.session.rules.matching import JudgedCall
    from pi_rpc.session.rules.web_access import WebAccess

_OUTSIDE = "This call would run outside the sandbox, with all your rights."
_NOT_PART_OF_COMMAND = ("timeout", "outsideSandbox")
_MOST_PROPOSED = 5


class Grant(NamedTuple):
    """Describes a set of calls that the user can allow with one "always"."""

    description: str
    tool: bytes
    """This is the tool's whole specification, so that a namesake of the tool is not covered."""
    arguments: bytes | None = None
    only_reads: bool = False


@dataclass(frozen=True)
class Ruling:
    """Holds what the policy says about one call."""

    needs_approval: bool
    grant: Grant | None = None
    """An "always" would cover this. Without a grant, the call needs an approval of its own."""
    caution: str | None = None
    """This tells the user what the call's title does not show."""
    rules: Sequence[str] = ()
    """Adding these `allow` rules would let the call run unasked."""
    is_outside: bool = False


class PermissionPolicy:
    """Holds a session's permission mode, its rules, and the grants that the user has made."""

    def __init__(
        self,
        services: AgentSessionServices,
        workspace: Workspace,
        tools: Toolbox,
        options: SessionOptions,
        default: Permissions,
    ) -> None:
        self._services = services
        self._workspace = workspace
        self._tools = tools
        self.rules = RuleBook(services, options)
        default = options.permissions or default
        self.chosen_mode = strictest(default, options.restrictions.permissions or default)
        self._chosen_since_loading = False
        self._grants: set[Grant] = set()

    @property
    def mode(self) -> Permissions:
        """Returns the mode in force, which is at least `ask` if a guard may not have loaded."""
        return strictest(self.chosen_mode, "ask") if self._lacks_a_guard else self.chosen_mode

    @property
    def asks_before_fetching(self) -> bool:
        return self.mode != "auto"

    @property
    def _lacks_a_guard(self) -> bool:
        return self._services.lacks_an_extension and not self._chosen_since_loading

    def choose(self, mode: Permissions) -> None:
        if strictest(mode, self.mode) != self.mode:
            self._grants.clear()
        self.chosen_mode, self._chosen_since_loading = mode, True

    def before_reload(self) -> None:
        """Ends the grants, since a reload can replace any tool or lose any guard."""
        self._grants.clear()
        self._chosen_since_loading = False

    def remember(self, grant: Grant) -> None:
        # The mode may have changed while the question was open.
        if self.mode != "readOnly" or grant.only_reads:
            self._grants.add(grant)

    def may_need_approval(self, tool: Tool, arguments: JsonObject) -> bool:
        rules = self.rules.current
        is_restricted = bool(rules.ask or rules.deny or self.rules.problem)
        return is_restricted or self._mode_asks(tool) or self._leaves_sandbox(tool, arguments)

    async def rule_on(self, tool: Tool, arguments: JsonObject) -> Ruling:
        """Raises `ToolError` for a call that not even an approval would let run."""
        self.refuse_if_read_only(tool)
        if self._fetches(tool):
            await self._web_access(url_of(arguments))
        is_about_job = tool.name == "bash" and arguments.get("job") and self._tools.is_builtin(tool)
        if is_about_job or not self.may_need_approval(tool, arguments):
            return Ruling(needs_approval=False)
        call = await self._judged(tool, arguments)
        cautions = await run_in_daemon_thread(partial(self._restrict, call))
        if is_outside := self._leaves_sandbox(tool, arguments):
            cautions.insert(0, _OUTSIDE)
        ruling = Ruling(needs_approval=False)
        if cautions or self._mode_asks(tool):
            ruling = await self._examine(tool, arguments, call)
        # The mode is read again, since it can change while the files are being examined.
        self.refuse_if_read_only(tool)
        if cautions:
            caution = " ".join(filter(None, [*cautions, ruling.caution]))
            return Ruling(needs_approval=True, caution=caution, is_outside=is_outside)
        accepted = self.mode == "acceptEdits" and tool.kind == "edit" and ruling.grant is not None
        if accepted or ruling.grant in self._grants or not self._mode_asks(tool):
            return replace(ruling, needs_approval=False)
        return ruling

    async def refuse_if_forbidden(self, tool: Tool, arguments: JsonObject) -> None:
        """Checks an approved call again, since the mode, the rules or a link may have changed."""
        if self.rules.current.deny:
            call = await self._judged(tool, arguments)
            await run_in_daemon_thread(partial(self._restrict, call))
        self.refuse_if_read_only(tool)

    async def admit_fetch(self, first: Url, url: Url) -> "WebAccess":
        """Lets `fetch` request a URL. A redirect is followed only where the call's rights reach."""
        if url != first:
            tool = self._tools.all().get("fetch")
            if tool is None or not self._fetches(tool):
                raise ToolError("Not fetched: fetch has been switched off.")
            try:
                ruling = await self.rule_on(tool, {"url": str(url)})
            except RefusedError as error:
                message, reason = (f"It redirects to {url}. {x}" for x in (error, error.reason))
                raise RefusedError(message, reason, error.rules) from None
            before = await self.rule_on(tool, {"url": str(first)})
            was_approved = before.needs_approval and ruling.caution in (None, before.caution)
            if ruling.needs_approval and not (was_approved and url.site == first.site):
                raise ToolError(
                    f"It redirects to {url}, which needs an approval of its own. "
                    "Fetch that URL to go on."
                )
        return await self._web_access(url)

    def refuse_if_read_only(self, tool: Tool) -> None:
        if self.mode == "readOnly" and not tool.read_only:
            raise DeniedError("Not run: this session is read-only. Describe the change instead.")

    def hidden_paths(self, *, is_approved: bool) -> list[str]:
        """Returns the patterns of the files that a search must leave out."""
        rules = self.rules.current
        return patterns_of(rules.deny if is_approved else rules.deny + rules.ask, "read")

    def keep_inside(self, tool: Tool, call: ToolCall) -> None:
        """Takes `outsideSandbox` from a call that lacks approval for it, as the mode may change."""
        if self._tools.is_builtin(tool):
            call.arguments = {k: v for k, v in call.arguments.items() if k != "outsideSandbox"}

    def _mode_asks(self, tool: Tool) -> bool:
        if self._fetches(tool):
            return self.asks_before_fetching
        return self.mode in ("ask", "acceptEdits") and not tool.read_only

    def _fetches(self, tool: Tool) -> bool:
        return tool.name == "fetch" and self._tools.is_builtin(tool)

    async def _web_access(self, url: Url) -> "WebAccess":
        """Raises for a URL that not even an approval would open."""
        from pi_rpc.session.rules.web_access import WebAccess

        if not has_network(self._services):
            cause = "setting sandboxNetwork has the network off."
            raise RefusedError(f"Not fetched: the user's {cause}", f"The {cause}")
        access = WebAccess(url, await self._allowed(), self.rules.current.deny)
        access.check_url(self._workspace.options().secrets)
        return access

    async def _allowed(self) -> list[str]:
        if self._lacks_a_guard:
            return []
        return self.rules.current.allow + await run_in_daemon_thread(self.rules.saved)

    def _leaves_sandbox(self, tool: Tool, arguments: JsonObject) -> bool:
        is_asked = tool.name in ("bash", "edit", "write") and arguments.get("outsideSandbox")
        return bool(is_asked) and self._workspace.sandbox.confines

    async def _judged(self, tool: Tool, arguments: JsonObject) -> "JudgedCall":
        command = arguments.get("command") if tool.name == "bash" else None
        text = command if isinstance(command, str) else None
        url = str(arguments.get("url", "")) if tool.name == "fetch" else None
        read, changed = self._files_used(tool, arguments)

        def judge() -> "JudgedCall":
            from pi_rpc.session.rules.matching import JudgedCall  # Start-up has no need of it.

            return JudgedCall(
                tool.name, self._workspace.cwd, text, read=read, changed=changed, url=url
            )

        return await run_in_daemon_thread(judge)

    def _files_used(
        self, tool: Tool, arguments: JsonObject
    ) -> tuple[Sequence[str], Sequence[str | None]]:
        """Returns the files that a tool reads and those that it changes."""
        named = files_of(tool, arguments)
        if not named and isinstance(path := arguments.get("path"), str) and "\0" not in path:
            named = [self._workspace.resolve(path)]
        paths = [str(self._workspace.cwd / each) for each in named]
        if _edits(tool):
            # An edit shows the lines around it, and whether a text is in the file.
            return paths if tool.name == "edit" else (), paths or (None,)
        if tool.kind in ("read", "search") or tool.name == "read":
            return paths or [str(self._workspace.cwd)], ()
        return (), ()

    def _restrict(self, call: "JudgedCall") -> list[str]:
        """Raises if a rule denies the call. Returns why it needs an approval of its own."""
        rules = self.rules.current
        denied = call.restricted_by(rules.deny)
        if denied and not denied.doubt:
            raise RefusedError.by_rule(denied.rule)
        if problem := self.rules.problem:
            return [f"A rule that could not be read may forbid it: {problem}"]
        match = denied or call.restricted_by(rules.ask)
        if match and match.doubt:
            return [f"The rule {match.rule} may apply, since {match.doubt}."]
        return [f"The rule {match.rule} asks about it."] if match else []

    async def _examine(self, tool: Tool, arguments: JsonObject, call: "JudgedCall") -> Ruling:
        """Rules on a call as the mode `ask` would, without regard to the grants."""
        spec, allowed = encode_json(tool.spec), await self._allowed()
        if tool.name == "bash":
            command = {k: v for k, v in arguments.items() if k not in _NOT_PART_OF_COMMAND}
            ruling = await self._examine_command(tool, call, allowed)
            ruling = replace(ruling, grant=Grant("this exact command", spec, encode_json(command)))
        elif self._fetches(tool):
            access = await self._web_access(url := url_of(arguments))
            grant = Grant(f"every page of {url.site}", spec, only_reads=True)
            is_allowed = access.is_allowed or call.is_named_by(allowed)
            ruling = Ruling(not is_allowed, grant, rules=[f"fetch({url.site})"])
        elif not _edits(tool):
            grant = Grant(f"every call of {tool.name}", spec)
            ruling = Ruling(not call.is_named_by(allowed), grant, rules=_rules_naming(tool))
        elif paths := [str(self._workspace.cwd / each) for each in files_of(tool, arguments)]:
            ruling = await self._examine_files(paths, call, allowed, call.is_named_by(allowed))
            grant = Grant(f"every {tool.name} in the project, except to protected files", spec)
            ruling = replace(ruling, grant=None if ruling.caution else grant)
        else:  # The tool does not say where it writes, so it cannot be bounded.
            ruling = Ruling(needs_approval=tool.name not in allowed)
        return replace(ruling, rules=()) if self._lacks_a_guard else ruling

    async def _examine_command(self, tool: Tool, call: "JudgedCall", allowed: list[str]) -> Ruling:
        if call.is_named_by(allowed):
            return Ruling(needs_approval=False)
        is_confined = self._workspace.sandbox.confines and self._tools.is_builtin(tool)
        needs = await run_in_daemon_thread(
            partial(call.needs, allowed, is_confined=is_confined and not self._lacks_a_guard)
        )
        if needs and not (needs.commands or needs.files or needs.is_vouched_for):
            needs = await run_in_daemon_thread(partial(call.needs, allowed, is_confined=False))
        if needs is None:
            return Ruling(needs_approval=True)
        files = await self._examine_files(needs.files, call, allowed, "edit" in allowed)
        if not needs.commands and not files.needs_approval:
            return Ruling(needs_approval=not (needs.is_vouched_for or needs.files))
        patterns = await run_in_daemon_thread(needs.proposed_patterns)
        rules = [*dict.fromkeys(f"bash({each})" for each in patterns), *files.rules]
        is_whole = all(patterns) and bool(files.rules) == files.needs_approval
        proposed = rules if is_whole and len(rules) <= _MOST_PROPOSED else ()
        return Ruling(needs_approval=True, rules=proposed)

    async def _examine_files(
        self, paths: Sequence[str], call: "JudgedCall", allowed: list[str], allows_ordinary: bool
    ) -> Ruling:
        if not paths:
            return Ruling(needs_approval=False)
        gits = await places_of_git(self._workspace.environment, list(map(Path, paths)))

        def is_covered(path: str) -> bool:
            if call.has_pattern_for(path, allowed):
                return not self._caution([path], gits, may_be_outside=True)
            return allows_ordinary and not self._caution([path], gits)

        def examine() -> Ruling:
            left = [path for path in paths if not is_covered(path)]
            if caution := self._caution(paths, gits):
                return Ruling(bool(left), caution=caution)
            rules = dict.fromkeys(propose_for_file(path, self._workspace.cwd) for path in left)
            return Ruling(bool(left), rules=() if None in rules else [*filter(None, rules)])

        return await run_in_daemon_thread(examine)

    def _caution(
        self, paths: Sequence[str], gits: Sequence[Path], *, may_be_outside: bool = False
    ) -> str | None:
        """Returns a warning about the first file that is protected, outside or hard-linked."""
        cwd = self._workspace.cwd
        for path in map(Path, paths):
            target = Path(real(path))
            if is_protected(path, cwd, [*self._services.protected_places(), *gits]):
                return f"{target} is protected: it can grant rights or run by itself."
            if not may_be_outside and not target.is_relative_to(real(cwd)):
                return f"{target} is outside the project."
            with suppress(OSError):
                if target.is_file() and target.stat().st_nlink > 1:
                    return f"{target} has hard links, so a file elsewhere changes with it."
        return None


def _edits(tool: Tool) -> bool:
    return tool.kind == "edit" or tool.name in ("edit", "write")


def _rules_naming(tool: Tool) -> list[str]:
    """Proposes a tool's own name, unless the tool runs whatever it is given."""
    try:
        parse_rule(tool.name)
    except ValueError:
        return []
    return [] if tool.kind == "execute" or "*" in tool.name else [tool.name]


def files_of(tool: Tool, arguments: JsonObject) -> list[Path]:
    locations = tool.summarize(arguments).locations if tool.summarize else ()
    return [Path(each.path) for each in locations]
