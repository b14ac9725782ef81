"""Defines permission rules and their syntax, and the record of a call that was refused."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import PydanticCustomError

from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.urls import UrlPattern

_RULE = re.compile(r"([\w*.-]+)(?:\((.*)\))?", re.DOTALL)
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""")


class Rule(NamedTuple):
    """Names some tools, and optionally the commands, files or URLs of the calls it is about."""

    text: str
    tool: str
    pattern: str | None


@lru_cache(maxsize=4096)
def parse_rule(text: str) -> Rule:
    """Raises `ValueError`, with the cause, for a rule that could not do what it seems to say."""
    found = _RULE.fullmatch(text.strip())
    if not found:
        raise ValueError("write a tool's name, or one with a pattern, as in bash(git status *)")
    tool, pattern = found.groups()
    if tool != tool.lower() and tool.lower() in ("bash", "edit", "write", "read", "grep", "find"):
        raise ValueError(f"the tool is spelt {tool.lower()}")
    if pattern is None:
        return Rule(text, tool, None)
    if tool not in _PATTERN_CHECKS:
        raise ValueError(f"only these tools take a pattern: {', '.join(_PATTERN_CHECKS)}")
    if not (pattern := pattern.strip()):
        raise ValueError(f"the pattern is empty. For every call, write {tool}")
    if re.search(r"[\0-\x1f\ud800-\udfff]", pattern):
        raise ValueError("the pattern holds a control character")
    _PATTERN_CHECKS[tool](pattern)
    if tool in ("bash", "fetch") and pattern == "*":
        return Rule(text, tool, None)
    return Rule(text, "edit" if tool == "write" else tool, pattern)


def patterns_of(texts: Sequence[str], tool: str) -> list[str]:
    """Returns the patterns that these rules have for a tool."""
    return [rule.pattern for rule in map(parse_rule, texts) if rule.tool == tool and rule.pattern]


def _check_command(pattern: str) -> None:
    try:
        shlex.split(pattern)
    except ValueError:
        raise ValueError("a quote or a backslash is left open") from None
    unquoted = _QUOTED.sub("", pattern)
    # Text from a web page has no-break spaces, with which a `deny` would silently match nothing.
    if unseen := next((each for each in unquoted if not each.isprintable()), None):
        raise ValueError(f"it holds the invisible U+{ord(unseen):04X}. Type it again, or quote it")
    if found := re.search(r"[|&;<>()`$]", unquoted):
        raise ValueError(
            f"it holds {found[0]}, but a rule is about the words of one command. "
            "Write a rule for each command, and edit(FILE) for a redirection"
        )


def _check_path(pattern: str) -> None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    if pattern.startswith("!"):
        raise ValueError("a pattern cannot be negated")
    if re.search(r"\{.*,.*\}", pattern):
        raise ValueError("braces are not expanded. Write a rule for each choice")
    if re.match(r"\$|~[^/]", pattern):
        raise ValueError("only ~/ is expanded at the start of a path")
    if re.search(r"[*?\[].*/\.\.?(/|$)", pattern):
        raise ValueError("a wildcard cannot be followed by . or ..")
    try:
        is_valid = GitIgnoreSpecPattern(f"/x/{pattern}").include
    except (ValueError, re.error):
        is_valid = False
    if not is_valid:
        raise ValueError("a bracket or a backslash in the pattern is malformed")


_PATTERN_CHECKS: dict[str, Callable[[str], object]] = {
    "bash": _check_command,
    "edit": _check_path,
    "write": _check_path,
    "read": _check_path,
    "fetch": UrlPattern.parse,
}


def _checked(text: str) -> str:
    try:
        parse_rule(text)
    except ValueError as error:
        context = {"rule": ascii(text), "cause": str(error)}
        raise PydanticCustomError("rule", "{rule} is not a rule: {cause}", context) from None
    return text


RuleText: TypeAlias = Annotated[str, AfterValidator(_checked)]


class PermissionRules(Record):
    """Patterns such as `bash(git status *)`, `edit(src/**)`, `read(.env)` or `mcp__github__*`."""

    # If a misspelt `deny` were ignored, what it forbids would run.
    model_config = ConfigDict(extra="forbid")

    allow: list[RuleText] = Field(default=[])
    """Calls that need no approval, unless another list has them."""
    ask: list[RuleText] = Field(default=[])
    """Calls that need approval in every mode."""
    deny: list[RuleText] = Field(default=[])
    """Calls that never run. This list wins over the others."""

    def __add__(self, other: "PermissionRules | None") -> "PermissionRules":
        if other is None:
            return self
        lists = {name: list(dict.fromkeys(rules + getattr(other, name))) for name, rules in self}
        return PermissionRules.model_construct(None, **lists)

    def without_allow(self) -> "PermissionRules":
        return PermissionRules.model_construct(allow=[], ask=self.ask, deny=self.deny)

    @property
    def is_empty(self) -> bool:
        return not (self.allow or self.ask or self.deny)


NO_RULES = PermissionRules.model_construct(allow=[], ask=[], deny=[])
GivenRules: TypeAlias = PermissionRules | Mapping[str, Sequence[str]]


class RefusedCall(Record):
    """A tool call that a rule denied, or that needed approval when there was nobody to ask."""

    tool_call_id: str
    """The id of the tool call."""
    tool_name: str
    """The tool's name."""
    args: Verbatim[JsonObject]
    """What would have run, after every hook."""
    title: str
    """One line to show."""
    reason: str
    """Why it did not run, for the user to read."""
    rules: list[str] | None = None
    """The `allow` rules that would let it run, if some can be proposed."""
    session_id: str | None = None
    """Present if the call was a child agent's: the child's id."""
