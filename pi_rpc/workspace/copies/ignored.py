"""Provides a copy with what git ignores, such as `.venv` and `node_modules`. It blocks.

Installed packages name the project by its absolute path, in links, scripts and editable installs.
Those are turned to the copy, or its tests would run the original's code.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from anyio import from_thread

from pi_rpc.types.worktree import Provision
from pi_rpc.workspace.copies.links import Relocation

# Tools make these again, and what they hold may name the original's files.
_MADE_AGAIN = """__pycache__ .*_cache .cache .tox .nox .coverage htmlcov coverage target build
    _build cmake-build-* CMakeCache.txt CMakeFiles .gradle .next .nuxt .turbo .direnv *.log *.pid"""
_NAMES_THE_PROJECT = re.compile(
    r"(.*/)?(\.?bin/[^/]+|pyvenv\.cfg|[^/]+\.(pth|egg-link)|direct_url\.json|_+editable_[^/]+\.py)"
)
_MOST_SCRIPT_BYTES = 1024 * 1024


@dataclass(frozen=True)
class IgnoredThings:
    """Holds the ignored files and folders of a source, and the settings for them."""

    top: Path
    names: Iterable[str]
    choices: Mapping[str, Provision]
    max_bytes: int
    left_out: Callable[[str], bool]

    def provide(self, target: Path, relocation: Relocation) -> list[str]:
        """Puts them in a copy. Returns those that were left out for their size."""
        too_large = []
        for name in sorted(self.names):
            choice, place = self._choice(name), target / name
            if choice == "skip" or self.left_out(f"{self.top}/{name}"):
                continue
            place.parent.mkdir(parents=True, exist_ok=True)
            if os.path.realpath(place.parent) != str(place.parent):
                continue
            if choice == "link" and not os.path.lexists(place):
                place.symlink_to(os.path.realpath(self.top / name))
                _exclude(place, target)
            elif (found := self._contents(name)) is None:
                too_large.append(name)
            else:
                for path, status in found:
                    from_thread.check_cancelled()
                    with suppress(FileNotFoundError, FileExistsError, PermissionError):
                        self._copy(path, status, f"{target}/{path}", relocation)
        return too_large

    def _choice(self, name: str) -> Provision:
        """Returns the choice of the last pattern that fits the whole path or its last part."""
        defaults: dict[str, Provision] = dict.fromkeys(_MADE_AGAIN.split(), "skip")
        for pattern, choice in reversed([*defaults.items(), *self.choices.items()]):
            if any(fnmatchcase(each, pattern.strip("/")) for each in (name, Path(name).name)):
                return choice
        return "copy"

    def _contents(self, name: str) -> list[tuple[str, os.stat_result]] | None:
        found, size = [], 0
        for path, status in self._walk(name):
            found.append((path, status))
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            if size > self.max_bytes:
                return None
        return found

    def _walk(self, name: str) -> Iterator[tuple[str, os.stat_result]]:
        waiting = [name]
        while waiting:
            place = f"{self.top}/{(path := waiting.pop())}"
            # A `.git` file leads to a repository of the user's.
            if path.endswith("/.git") or self.left_out(place):
                continue
            with suppress(FileNotFoundError, PermissionError):
                yield path, (status := os.lstat(place))
                if stat.S_ISDIR(status.st_mode):
                    from_thread.check_cancelled()
                    waiting += [f"{path}/{each.name}" for each in os.scandir(place)]

    def _copy(self, path: str, status: os.stat_result, target: str, relocation: Relocation) -> None:
        source = self.top / path
        if stat.S_ISDIR(status.st_mode):
            Path(target).mkdir(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        elif stat.S_ISLNK(status.st_mode):
            link = relocation.of_link(path, os.readlink(bytes(source)))  # noqa: PTH115
            os.symlink(link, os.fsencode(target))  # noqa: PTH211
        elif stat.S_ISREG(status.st_mode) and not os.path.lexists(target):
            is_script = status.st_size < _MOST_SCRIPT_BYTES and _NAMES_THE_PROJECT.fullmatch(path)
            if is_script and b"\0" not in (text := source.read_bytes()):
                Path(target).write_bytes(relocation.of_text(text))
            else:
                shutil.copyfile(source, target, follow_symlinks=False)
                os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
            Path(target).chmod(stat.S_IMODE(status.st_mode))


def _exclude(link: Path, top: Path) -> None:
    """Has git ignore a link, which a rule such as `node_modules/` does not cover."""
    for folder in link.parents:
        if folder.is_relative_to(top) and (folder / ".git/info").is_dir():
            rule = re.sub(rb"[\\*?\[ ]", rb"\\\g<0>", bytes(link.relative_to(folder)))
            with (folder / ".git/info/exclude").open("ab") as file:
                file.write(b"\n/" + rule + b"\n")
            return
