"""The globs of ignore files, and the `!glob`, `+path` and `-path` entries of resource lists."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeAlias

from pi_rpc.resources.skills import SKILL_FILE
from pi_rpc.workspace.locations import absolute

Rules: TypeAlias = Callable[[str], bool | None]
"""Whether a relative path is matched, or `None` if no rule speaks of it."""

ADJUSTMENTS = ("!", "+", "-")

_FIRST_WILD_PART = re.compile(r"[^/]*[*?]")


def git_rules(lines: Iterable[str]) -> Rules:
    """Lines in the syntax of .gitignore."""
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns = []
    for line in lines:
        with suppress(ValueError, re.error):  # Git too passes over a line that makes no sense.
            patterns.append(GitIgnoreSpecPattern(line))
    spec = GitIgnoreSpec(patterns, backend="simple")
    return lambda relative: spec.check_file(relative).include


def split_glob(entry: str, base: Path) -> tuple[Path, str]:
    """The path before the first wildcard, and the rest, which is empty for a plain path."""
    wild = _FIRST_WILD_PART.search(entry)
    cut = wild.start() if wild else len(entry)
    return absolute(entry[:cut], base), entry[cut:]


def below(root: Path, glob: str, paths: Iterable[Path]) -> list[Path]:
    """The paths that match the glob from `root`, or lie in a folder that does."""
    inside = [path for path in paths if path.is_relative_to(root)]
    if not glob:
        return inside
    rules = git_rules([f"/{glob}"])
    return [path for path in inside if rules(str(path.relative_to(root)))]


def select(
    paths: Sequence[Path], entries: Sequence[str], base: Path, start: Iterable[Path] | None = None
) -> list[Path]:
    """Take `start` and what the plain entries match, then apply `!`, `+` and `-` in turn.

    With neither `start` nor a plain entry, all the paths are taken.
    """

    def matching(globs: Iterable[str]) -> set[Path]:
        return {path for glob in globs for path in _matches(glob, base, paths)}

    def marked(sign: str) -> list[str]:
        return [entry[1:] for entry in entries if entry.startswith(sign)]

    def exactly(sign: str) -> set[Path]:
        named = {absolute(entry, base) for entry in marked(sign)}
        return {path for path in paths if named.intersection(_aliases(path))}

    plain = [entry for entry in entries if not entry.startswith(ADJUSTMENTS)]
    chosen = set(paths) if start is None and not plain else matching(plain).union(start or ())
    chosen = ((chosen - matching(marked("!"))) | exactly("+")) - exactly("-")
    return [path for path in paths if path in chosen]


def _matches(glob: str, base: Path, paths: Sequence[Path]) -> list[Path]:
    if "/" not in glob:
        return [path for path in paths if any(fnmatchcase(a.name, glob) for a in _aliases(path))]
    root, rest = (Path(base.anchor), glob) if glob.startswith("**") else split_glob(glob, base)
    return below(root, rest, paths)


def _aliases(path: Path) -> tuple[Path, ...]:
    """A skill also goes by its folder."""
    return (path, path.parent) if path.name == SKILL_FILE else (path,)
