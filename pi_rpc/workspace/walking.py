"""Walks a directory as git sees it. It imports pathspec, so import it only where it is used."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from pi_rpc.workspace.charsets import decode_text

IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore")  # The later one wins.
# To pathspec, a pattern also matches all that lies below a match. With this after both the
# pattern and the path, it matches only the entry itself, as it does in git.
_END = "\0"


class Glob:
    """One pattern in the syntax of .gitignore. Raises `ValueError` if it is malformed."""

    def __init__(self, pattern: str) -> None:
        self.negated = pattern.startswith("!")
        self._only_directories = pattern.endswith("/")
        body = re.sub(r"/\*\*$", "/**/*", pattern.rstrip("/"))
        try:
            self._pattern = GitIgnoreSpecPattern(body + _END)
        except re.error as error:
            raise ValueError(error.msg) from error

    def matches(self, path: str, is_directory: bool) -> bool:
        """Tests a path, which is relative to where the pattern applies."""
        if self._only_directories and not is_directory:
            return False
        return self._pattern.match_file(path + _END) is not None


class IgnoreRule(NamedTuple):
    glob: Glob
    base: str
    """The directory that it applies in, ending with a slash."""


class Found(NamedTuple):
    path: str
    """Relative to the root of the walk."""
    entry: os.DirEntry[str]
    is_directory: bool


def walk(root: Path, on_unreadable: Callable[[], object]) -> Iterator[Found]:
    """Yields all below `root` that no ignore file names, in order. Symlinks are not followed."""
    prefix = _with_slash(root)
    stack = [children(prefix, inherited_rules(root))]
    while stack:
        try:
            entry, is_directory, rules = next(stack[-1])
        except StopIteration:
            stack.pop()
        except OSError:
            stack.pop()
            if not stack:
                raise
            on_unreadable()
        else:
            yield Found(entry.path.removeprefix(prefix), entry, is_directory)
            if is_directory:
                stack.append(children(entry.path + "/", rules))


def is_ignored_folder(root: Path, folder: Path) -> bool:
    """Tells whether a walk of `root` would leave out a folder that is below it."""
    rules = inherited_rules(root)
    for name in folder.relative_to(root).parts:
        own = _rules_in(_with_slash(root))
        rules = own if os.path.lexists(root / ".git") else [*rules, *own]
        if _is_ignored(str(root := root / name), True, rules):
            return True
    return False


def children(
    directory: str, rules: Sequence[IgnoreRule]
) -> Iterator[tuple[os.DirEntry[str], bool, Sequence[IgnoreRule]]]:
    """Yields each entry that is not ignored, whether it is a folder, and the rules in force."""
    with os.scandir(directory) as listing:
        entries = {entry.name: entry for entry in listing}
    if entries.pop(".git", None):  # A repository takes no rules from the one around it.
        rules = _rules_in(directory)
    elif any(name in entries for name in IGNORE_FILES):
        rules = [*rules, *_rules_in(directory)]
    for _, entry in sorted(entries.items()):
        is_directory = entry.is_dir(follow_symlinks=False)
        if not _is_ignored(entry.path, is_directory, rules):
            yield entry, is_directory, rules


def _is_ignored(path: str, is_directory: bool, rules: Sequence[IgnoreRule]) -> bool:
    for glob, base in reversed(rules):
        if glob.matches(path.removeprefix(base), is_directory):
            return not glob.negated
    return False


def inherited_rules(root: Path) -> list[IgnoreRule]:
    """Returns the rules of the directories above, as far as the top of the repository."""
    rules: list[IgnoreRule] = []
    for parent in root.parents:
        rules = _rules_in(_with_slash(parent)) + rules
        if os.path.lexists(parent / ".git"):
            # Who names an ignored directory wants to see inside it.
            return [] if _is_ignored(str(root), True, rules) else rules
    return []


def _rules_in(directory: str) -> list[IgnoreRule]:
    rules = []
    for name in IGNORE_FILES:
        for line in _read_lines(Path(directory, name)):
            pattern = re.sub(r"(?<!\\) +$", "", line)
            if pattern and not pattern.startswith("#"):
                with suppress(ValueError):  # As in git, a malformed line matches nothing.
                    rules.append(IgnoreRule(Glob(pattern), directory))
    return rules


def _read_lines(path: Path) -> list[str]:
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError:
        return []
    return decode_text(data).splitlines()


def _with_slash(directory: Path) -> str:
    return str(directory).rstrip("/") + "/"
