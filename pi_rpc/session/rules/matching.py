"""Matches a tool call against rules. All of this looks at the disk, and so blocks."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from pi_rpc.session.rules import command_patterns
from pi_rpc.tools.mcp.names import PREFIX, matches, plain
from pi_rpc.types.permission_rules import Rule, parse_rule, patterns_of
from pi_rpc.types.urls import Url, UrlPattern
from pi_rpc.workspace.path_patterns import PathPattern
from pi_rpc.workspace.shell.command_line import Command, CommandLine, read_command_line
from pi_rpc.workspace.shell.programs import (
    PRINTERS,
    FileUse,
    expand,
    files_used,
    is_skipped,
    only_reads,
)

_NO_FILE = re.compile(r"/dev/(null|stdout|stderr|fd/[12])")
_MOST_SEARCHED = 100_000


@dataclass(frozen=True)
class Match:
    rule: str
    doubt: str | None = None
    """If the rule only may apply, this says why that cannot be known."""


@dataclass
class Needs:
    """Holds the parts of a command line that its `bash` rules leave uncovered."""

    commands: list[Command] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The files to which the line redirects its output."""
    is_vouched_for: bool = False
    """This is true if a rule covers some command, or the sandbox covers one that reads."""

    def proposed_patterns(self) -> list[str | None]:
        return [command_patterns.propose(each) for each in self.commands]


class JudgedCall:
    """Holds what a call would run, read and change."""

    def __init__(
        self,
        tool_name: str,
        root: Path,
        command: str | None = None,
        *,
        read: Sequence[str] = (),
        changed: Sequence[str | None] = (),
        url: str | None = None,
    ) -> None:
        """`None` among the changed files stands for one that the tool does not name."""
        self._tool_name = tool_name
        self._root = str(root)
        self._url = url
        self._files = [*map(FileUse, read), *(FileUse(each, changes=True) for each in changed)]
        self._line = CommandLine() if command is None else read_command_line(command, str(root))

    def restricted_by(self, texts: Sequence[str]) -> Match | None:
        """Returns a rule that surely applies, or else one that may."""
        doubtful = None
        for rule in map(parse_rule, texts):
            for doubt in self._matches(rule):
                if doubt is None:
                    return Match(rule.text)
                doubtful = doubtful or Match(rule.text, doubt)
        return doubtful

    def is_named_by(self, texts: Sequence[str]) -> bool:
        """Tells whether a rule without a pattern is about this tool."""
        return any(map(self._is_named_by, map(parse_rule, texts)))

    def has_pattern_for(self, path: str, texts: Sequence[str]) -> bool:
        """Tells whether an `edit` rule that allows has a pattern for the file."""
        patterns = patterns_of(texts, "edit")
        return any(PathPattern(p, self._root, restricts=False).matches(path) for p in patterns)

    def needs(self, texts: Sequence[str], *, is_confined: bool) -> Needs | None:
        """Returns what the rules that allow leave open, or `None` if none could cover the line."""
        line, patterns, needs = self._line, patterns_of(texts, "bash"), Needs()
        if line.is_unclear or not line.is_plain:
            return None
        for redirection in line.redirections:
            for path in expand(redirection.file, redirection.folders):
                if path and _NO_FILE.fullmatch(path):
                    continue
                # bash opens a connection for /dev/tcp, and /proc/self differs for each process.
                if path is None or re.match(r"/+(dev|proc)/", os.path.normpath(path)):
                    return None
                needs.files += [path] * redirection.writes
        for command in line.commands:
            is_harmless = command_patterns.has_harmless_variables(command)
            if command.is_guess or (is_harmless and (command.is_transparent or not command.words)):
                continue
            if any(_allows(pattern, command) for pattern in patterns):
                needs.is_vouched_for = True
            elif is_confined and is_harmless and self._only_reads(command):
                needs.is_vouched_for |= command.program not in PRINTERS
            else:
                needs.commands.append(command)
        return needs

    def _only_reads(self, command: Command) -> bool:
        if command.program == "git":  # Another repository's settings can name programs to run.
            root = os.path.realpath(self._root)
            if not all(each and _shares_repository(each, root) for each in command.folders):
                return False
        return only_reads(command)

    def _is_named_by(self, rule: Rule) -> bool:
        if rule.pattern is not None:
            return False
        name, wanted = self._tool_name, rule.tool
        if wanted.startswith(PREFIX):  # A server's name alone stands for all its tools.
            wanted = "*".join(map(plain, wanted.split("*")))
            return matches(name, wanted) or matches(name, f"{wanted}__*")
        return matches(name, wanted) or (name, wanted) == ("write", "edit")

    def _matches(self, rule: Rule) -> Iterator[str | None]:
        """Yields `None` for each sure match, and the doubt for each possible one."""
        if self._is_named_by(rule):
            yield None
        if rule.tool == "fetch" and rule.pattern and self._url is not None:
            yield from _url_matches(rule.pattern, self._url)
        if rule.tool == "bash" and rule.pattern:
            for command in self._line.commands:
                if command_patterns.restricts(rule.pattern, command, possibly=False):
                    yield None
                elif command_patterns.restricts(rule.pattern, command, possibly=True):
                    yield f"the arguments of {command.program} are not all spelt out"
        elif rule.tool in ("read", "edit"):
            yield from self._file_matches(rule)
        else:
            return
        if self._line.is_unclear:
            yield "it is not clear what this command line runs"

    def _file_matches(self, rule: Rule) -> Iterator[str | None]:
        pattern = PathPattern(rule.pattern or "/", self._root, restricts=True)
        for use, command in self._uses():
            if use.changes != (rule.tool == "edit"):
                continue
            if use.path is None:
                yield "it does not spell out every file that it uses"
            elif pattern.matches(use.path):
                yield None
            elif command and use.is_deep and (doubt := _held_in(use.path, pattern, command)):
                yield doubt

    def _uses(self) -> Iterator[tuple[FileUse, Command | None]]:
        yield from ((use, None) for use in self._files)
        for each in self._line.redirections:
            for path in expand(each.file, each.folders):
                if not (path and _NO_FILE.fullmatch(path)):
                    ways = [False] * each.reads + [True] * each.writes
                    yield from ((FileUse(path, changes), None) for changes in ways)
        for command in self._line.commands:
            yield from ((use, command) for use in files_used(command))


def _url_matches(pattern: str, text: str) -> Iterator[str | None]:
    try:
        url = Url.parse(text)
    except ValueError:  # Only another tool of that name gets this far.
        yield "its URL cannot be read"
        return
    if UrlPattern.parse(pattern).restricts(url):
        yield None


def _allows(pattern: str, command: Command) -> bool:
    wrapper = command.wrapper
    while wrapper:
        if command_patterns.allows(pattern, wrapper):
            return command_patterns.allows_inner(pattern, command)
        wrapper = wrapper.wrapper
    return command_patterns.allows(pattern, command)


def _shares_repository(folder: str, root: str) -> bool:
    path = Path(os.path.realpath(folder))
    below = (each for each in (path, *path.parents) if not Path(root).is_relative_to(each))
    nested = any(os.path.lexists(each / name) for each in below for name in (".git", "HEAD"))
    return path.is_relative_to(root) and not nested


def _held_in(folder: str, pattern: PathPattern, command: Command) -> str | None:
    """Returns a doubt if a command that walks a folder may reach a file that matches."""
    top = os.path.realpath(folder)
    paths = (f"{where}/{name}" for where, *names in os.walk(top) for name in names[0] + names[1])
    for path in islice(paths, _MOST_SEARCHED):
        inside = path[len(top) :].lstrip("/")
        if pattern.matches_as_spelt(path) and not is_skipped(command, inside):
            return f"{command.program} would reach {path} inside a folder"
    return f"{top} holds too many files to check" if next(paths, None) else None
