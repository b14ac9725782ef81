"""Asking git which files of a directory are not ignored."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from pi_rpc.workspace.checkpoints.git import Git, Output
from pi_rpc.workspace.checkpoints.limits import UnavailableError
from pi_rpc.workspace.threads import run_in_daemon_thread

# To a repository with no index every file is untracked, so this lists them and reads none.
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--")
_UNREADABLE = re.compile(r"could not open directory '(.*)': ")


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    hidden: set[str] = field(default_factory=set)
    """Files and folders that were there, and were ignored or could not be read."""

    def hides(self, path: str) -> bool:
        return not self.hidden.isdisjoint([path, *parents_of(path)])


def parents_of(path: str) -> Iterator[str]:
    """The nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


async def list_files(git: Git, root: Path, max_files: int) -> Listing:
    """Nested repositories and submodules are listed too, each by its own rules."""
    listing, folders = Listing(), [""]
    while folders:
        prefix = folders.pop()
        folder = root / prefix
        if not folder.is_dir():
            continue
        top = next((each for each in (folder, *folder.parents) if _is_top(each)), folder)
        nested = await _list(git, top, folder, prefix, listing)
        if nested is None:  # Who works in an ignored folder wants it recorded all the same.
            nested = await _list(git, folder, folder, prefix, listing)
        folders += nested or ()
        if len(listing.files) > max_files:
            raise UnavailableError(f"{root} has more than {max_files:,} files")
    return listing


async def _list(
    git: Git, top: Path, folder: Path, prefix: str, listing: Listing
) -> list[str] | None:
    inside = folder.relative_to(top)
    rules = [f"core.excludesFile={_exclude_file(top)}"]
    output = await git.run(*_STATUS, str(inside), work_tree=top, settings=rules)
    lead = f"{inside}/" if inside.parts else ""
    return await run_in_daemon_thread(partial(_take, output, lead, prefix, listing))


def _take(output: Output, lead: str, prefix: str, listing: Listing) -> list[str] | None:
    """Add to the listing, and give the nested repositories; `None` if git would not look in."""
    lines, start = os.fsdecode(output.data).split("\0"), len(f"?? {lead}")
    lines += [f"!! {path}" for path in _UNREADABLE.findall(os.fsdecode(output.warnings))]
    hidden = [line for line in lines if line[:1] == "!"]
    found = [prefix + line[start:] for line in lines if line[:1] == "?"]
    if any(len(line) <= start for line in hidden) or prefix in found:
        return None
    listing.hidden.update(prefix + line[start:].removesuffix("/") for line in hidden)
    listing.files += [path for path in found if path[-1] != "/"]
    return [path for path in found if path[-1] == "/"]


def _is_top(folder: Path) -> bool:
    return os.path.lexists(folder / ".git")


def _exclude_file(top: Path) -> str:
    """In a submodule or a linked work tree, `.git` is a file that says where the rest is."""
    folder = top / ".git"
    with suppress(OSError, ValueError):
        if folder.is_file():
            folder = top / _text_of(folder).removeprefix("gitdir: ")
            folder /= _text_of(folder / "commondir")
    path = folder / "info" / "exclude"
    return str(path) if os.path.isfile(path) and os.access(path, os.R_OK) else os.devnull  # noqa: PTH113


def _text_of(path: Path) -> str:
    return os.fsdecode(path.read_bytes().rstrip(b"\r\n"))
