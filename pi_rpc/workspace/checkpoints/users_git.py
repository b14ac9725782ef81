"""Asks the user's own git for a directory's branch, its tracked files and what it ignores.

The repository is only read. Answers are kept until a file that they depend on changes.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.known_files import signature_of
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.locations import absolute

_MOST_RULE_BYTES = 16 * 1024 * 1024
_Answers = dict[tuple[object, ...], tuple[object, bytes]]


class Head(NamedTuple):
    """What a repository has checked out."""

    commit: str
    branch: str
    """`HEAD` if it is on none."""

    def __str__(self) -> str:
        return self.commit[:10] if self.branch == "HEAD" else self.branch


class Repositories:
    """Asks about a repository, given its top folder or a folder that is in none."""

    def __init__(self, git: Git, answers: _Answers | None = None) -> None:
        self._git = git
        self._answers = {} if answers is None else answers

    def using(self, git: Git) -> "Repositories":
        """Returns one that shares these answers, and keeps its scratch files elsewhere."""
        return Repositories(git, self._answers)

    async def head(self, top: Path) -> Head | None:
        """Returns `None` if there is no repository, or no commit in it."""
        if not is_top(top):
            return None
        depends_on = [git_dir(top) / name for name in ("HEAD", "index", "logs/HEAD")]
        answer = await self._ask(top, ("rev-parse", "HEAD", "--abbrev-ref", "HEAD"), depends_on)
        return Head(*words) if len(words := os.fsdecode(answer).split()) == 2 else None

    async def tracked(self, top: Path) -> bytes:
        """Returns the tracked paths, each ended by a NUL."""
        if not is_top(top):
            return b""
        return await self._ask(top, ("ls-files", "-z"), [git_dir(top) / "index"])

    async def ignore_rules(self, top: Path) -> bytes:
        """Returns the rules that are in no .gitignore: the user's global ones, then the local."""
        shared, (own, chosen) = common_dir(top), _global_places()
        question = ("config", "--path", "--get", "core.excludesFile")
        named = await self._ask(top, question, [chosen, own / "config", shared / "config"])
        global_file = top / os.fsdecode(named.rstrip(b"\n")) if named else own / "ignore"
        return b"\n".join(map(_rules_in, (global_file, shared / "info" / "exclude")))

    async def _ask(self, top: Path, question: Sequence[str], depends_on: Sequence[Path]) -> bytes:
        key, state = (top, *question), [status_of_file(path) for path in depends_on]
        if key not in self._answers or self._answers[key][0] != state:
            self._answers[key] = state, await self._git.ask_users_git(top, *question)
        return self._answers[key][1]


def is_top(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def top_of(folder: Path) -> Path | None:
    """Returns the top folder of the nearest repository around a folder."""
    return next(filter(is_top, (folder, *folder.parents)), None)


def head_over(path: Path, heads: Mapping[str, Head]) -> Head | None:
    """Returns the head of the nearest repository around a file, from heads by top folder."""
    return next((heads[top] for top in map(str, path.parents) if top in heads), None)


def _global_places() -> tuple[Path, Path]:
    """Returns the user's folder for git, and their file of global configuration."""
    home = absolute("~")
    own = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git")
    return own, Path(os.environ.get("GIT_CONFIG_GLOBAL") or home / ".gitconfig")


def git_dir(top: Path) -> Path:
    """Returns a repository's own folder.

    In a submodule or linked work tree, `.git` only names it.
    """
    with suppress(OSError, ValueError):
        return top / _line_of(top / ".git").removeprefix("gitdir: ")
    return top / ".git"


def common_dir(top: Path) -> Path:
    folder = git_dir(top)
    with suppress(OSError, ValueError):
        return folder / _line_of(folder / "commondir")
    return folder


def _line_of(path: Path) -> str:
    return os.fsdecode(read_file(path, 4096).rstrip(b"\r\n"))


def _rules_in(path: Path) -> bytes:
    with suppress(OSError, ValueError):
        return read_file(path, _MOST_RULE_BYTES).removeprefix(b"\xef\xbb\xbf")
    return b""


def status_of_file(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError, ValueError):
        return signature_of(path.stat())
    return None
