"""Finds, and can undo, changes to protected places that the kernel could not hold.

Nothing can be mounted on a link or on what does not exist, and a placeholder would litter the
project. Landlock cannot keep anything read-only amid writable files. Those places are compared
before and after instead. Nothing is deleted: what a command made is moved out of the project.
"""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.locations import make_private_dirs
from pi_rpc.workspace.sandbox.git_places import entries_of, git_config

_MAX_FILES = 500
_MAX_BYTES = 1024 * 1024
# git runs nothing because of these keys, which `git init`, `clone` and `push -u` write.
_HARMLESS_KEY = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|precomposeunicode|eol)|(user|branch|pull|push|advice|color)\..*|init\.defaultbranch|gc\.auto"
    r"|remote\..*\.(url|pushurl|fetch|tagopt|promisor|partialclonefilter|gh-resolved)"
    r"|submodule\.(.*\.)?(url|active)|extensions\.(objectformat|refstorage)|(commit|tag)\.gpgsign"
    r"|lfs\.repositoryformatversion"
)


class _Entry(NamedTuple):
    mode: int
    content: bytes | None = None
    """This is a file's bytes or a link's target, if it could be kept."""


class PlaceWatch:
    """Remembers places as they are. All its methods block."""

    def __init__(self, places: Iterable[Path], project: Path) -> None:
        self._before: dict[Path, _Entry | None] = {}
        self._listed: list[Path] = []
        self._places, self._project = list(places), project
        left = list(self._places)
        for path in left:
            entry = self._before[path] = _entry(path)
            if entry and stat.S_ISDIR(entry.mode):
                inside = [Path(each) for each in entries_of(path) if not _is_inert(each.name)]
                if len(left) + len(inside) <= _MAX_FILES:
                    self._listed.append(path)
                    left += inside
        self._new_git = None if os.path.lexists(project / ".git") else project / ".git"

    @property
    def places(self) -> list[Path]:
        return [*self._places, *([self._new_git] if self._new_git else [])]

    @property
    def recorded_places(self) -> list[Path]:
        """A later watch of these also sees the hooks of a repository that is made meanwhile."""
        return [*self._places, *([self._new_git / "hooks"] if self._new_git else [])]

    def digests(self) -> dict[str, str]:
        """Returns a digest of each file and link, as it was when the watch began."""
        return {
            str(path): hashlib.sha256(b"%d %b" % (entry.mode, entry.content or b"")).hexdigest()
            for path, entry in self._before.items()
            if entry and not stat.S_ISDIR(entry.mode)
        }

    def renewed(self) -> "PlaceWatch":
        return PlaceWatch(self._places, self._project)

    def changed(self) -> list[Path]:
        """Returns the places that are no longer as they were, without those inside them."""
        before = dict(self._before)
        listed = list(self._listed)
        if git := self._new_git:
            if git.is_dir() and not git.is_symlink():  # `git init` is ordinary work.
                before |= dict.fromkeys([git / "config", git / "commondir"])
                if (git / "hooks").is_symlink():
                    before[git / "hooks"] = None
                listed.append(git / "hooks")
            else:
                before[git] = None
        for entry in (each for folder in listed for each in entries_of(folder)):
            if not _is_inert(entry.name):
                before.setdefault(Path(entry), None)
        found = {path for path, old in before.items() if _differs(path, old)}
        return sorted(path for path in found if found.isdisjoint(path.parents))

    def divide(
        self, paths: Iterable[Path], may_undo: Callable[[Path], bool]
    ) -> tuple[list[Path], list[Path]]:
        """Returns the changes to undo and those to leave. A folder's files are judged singly."""
        undone: list[Path] = []
        left: list[Path] = []
        for path in paths:
            old, inside = self._before.get(path), set()
            if path.is_dir() and not path.is_symlink() and (not old or stat.S_ISDIR(old.mode)):
                inside = {Path(each) for each in entries_of(path) if not _is_inert(each.name)}
                inside |= {each for each in self._before if each.parent == path}
            changed = sorted(each for each in inside if _differs(each, self._before.get(each)))
            ours, others = self.divide(changed, may_undo)
            if ours and others:
                undone += ours
                left += others
            else:
                (undone if ours or (not others and may_undo(path)) else left).append(path)
        return undone, left

    def undo(self, paths: Iterable[Path], store: Path) -> Path:
        """Puts these back as they were, and returns a new folder with what had replaced them."""
        make_private_dirs(store)
        aside = Path(tempfile.mkdtemp(dir=store))
        for path in paths:
            if Path(os.path.realpath(path.parent)) != path.parent:
                raise OSError(0, f"a link has replaced a folder above {path}")
            kept = aside / path.relative_to("/")
            kept.parent.mkdir(parents=True, exist_ok=True)
            old = self._before.get(path)
            if old is None and _is_git_config(path):
                shutil.copy(path, kept)
                for key in {each.partition("\n")[0] for each in _risky_settings(path.read_bytes())}:
                    git_config(Path("/"), "--file", str(path), "--unset-all", key)
                continue
            if os.path.lexists(path):
                shutil.move(path, kept)
            for each, entry in self._before.items():
                if entry and each.is_relative_to(path):
                    _put_back(each, entry)
        return aside


def _is_inert(name: str) -> bool:
    """Tells whether this is one of git's samples, or a session, which we may be writing."""
    return name.endswith((".sample", ".jsonl", ".lock")) or name in ("__pycache__", "agent")


def _entry(path: Path) -> _Entry | None:
    try:
        mode = path.lstat().st_mode
    except OSError:
        return None
    with suppress(OSError):
        if stat.S_ISLNK(mode):
            return _Entry(mode, os.fsencode(path.readlink()))
        if stat.S_ISREG(mode) and len(content := read_file(path, _MAX_BYTES)) < _MAX_BYTES:
            return _Entry(mode, content)
    return _Entry(mode)


def _differs(path: Path, old: _Entry | None) -> bool:
    # A repository or worktree that was removed whole runs nothing.
    if (new := _entry(path)) == old or not os.path.lexists(path.parent):
        return False
    if new and new.content is not None and _is_git_config(path):
        return bool(_risky_settings(new.content) - _risky_settings((old and old.content) or b""))
    return True


def _is_git_config(path: Path) -> bool:
    is_file = path.name == "config" and path.is_file() and not path.is_symlink()
    return is_file and path.with_name("HEAD").exists()


def _risky_settings(config: bytes) -> set[str]:
    with tempfile.NamedTemporaryFile() as file:
        file.write(config)
        file.flush()
        settings = git_config(Path("/"), "--file", file.name, "--list", "--null").split("\0")
    return {each for each in settings if each and not _HARMLESS_KEY.fullmatch(each.split("\n")[0])}


def _put_back(path: Path, entry: _Entry) -> None:
    if stat.S_ISDIR(entry.mode):
        path.mkdir(stat.S_IMODE(entry.mode))
    elif entry.content is None:
        raise OSError(0, f"there is no copy of {path}")
    elif stat.S_ISLNK(entry.mode):
        path.symlink_to(os.fsdecode(entry.content))
    else:
        with path.open("xb") as file:
            file.write(entry.content)
        path.chmod(stat.S_IMODE(entry.mode))
