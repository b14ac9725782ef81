"""Asks git which files of a directory are tracked or not ignored."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

from pi_rpc.workspace.checkpoints.git import Git, Output, UnavailableError
from pi_rpc.workspace.checkpoints.users_git import Head, Repositories, top_of
from pi_rpc.workspace.threads import run_in_daemon_thread

# To a repository with no index every file is untracked, so this lists them and reads none.
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=all", "--ignored=matching", "--")
_UNREADABLE = re.compile(r"could not open directory '(.*)': ")


@dataclass
class Listing:
    files: list[str] = field(default_factory=list)
    hidden: set[str] = field(default_factory=set)
    """Files and folders that were there, and were ignored or could not be read."""
    tracked_but_ignored: list[str] = field(default_factory=list)
    """They may be missing."""
    heads: dict[str, Head] = field(default_factory=dict)
    """By the top folder of each repository."""
    folders: list[str] = field(default_factory=list)
    """The directory itself, as an empty string, and each repository that is nested in it."""

    def hides(self, path: str) -> bool:
        return not self.hidden.isdisjoint([path, *parents_of(path)])


def parents_of(path: str) -> Iterator[str]:
    """Yields the folders above a path, the nearest first."""
    while path := path.rpartition("/")[0]:
        yield path


async def list_files(git: Git, repositories: Repositories, root: Path, max_files: int) -> Listing:
    """Lists a directory, and its nested repositories and submodules, each by its own rules."""
    listing, folders = Listing(), [""]
    while folders:
        prefix = folders.pop()
        folder = root / prefix
        if not folder.is_dir():
            continue
        listing.folders.append(prefix)
        top = top_of(folder) or folder
        nested = await _list(git, repositories, top, folder, prefix, listing)
        if nested is None:  # Who works in an ignored folder wants it recorded all the same.
            nested = await _list(git, repositories, folder, folder, prefix, listing)
        folders += nested or ()
        if len(listing.files) + len(listing.tracked_but_ignored) > max_files:
            raise UnavailableError(f"{root} has more than {max_files:,} files")
    return listing


async def _list(
    git: Git, repositories: Repositories, top: Path, folder: Path, prefix: str, listing: Listing
) -> list[str] | None:
    inside = folder.relative_to(top)
    with NamedTemporaryFile(dir=git.scratch) as rules:
        rules.write(await repositories.ignore_rules(top))
        rules.flush()
        settings = [f"core.excludesFile={rules.name}"]
        output = await git.run(*_STATUS, str(inside), work_tree=top, settings=settings)
    lead = f"{inside}/" if inside.parts else ""
    nested = await run_in_daemon_thread(partial(_take, output, lead, prefix, listing))
    if head := await repositories.head(top):
        listing.heads[str(top)] = head
    if nested is not None and listing.hidden and (tracked := await repositories.tracked(top)):
        await run_in_daemon_thread(partial(_take_tracked, tracked, lead, prefix, listing))
    return nested


def _take_tracked(tracked: bytes, lead: str, prefix: str, listing: Listing) -> None:
    """Adds the tracked files that our repository, having no index, takes for ignored."""
    paths = os.fsdecode(tracked).split("\0")[:-1]
    unlisted = {prefix + path[len(lead) :] for path in paths if path.startswith(lead)}
    unlisted.difference_update(listing.files)
    listing.tracked_but_ignored += filter(listing.hides, unlisted)


def _take(output: Output, lead: str, prefix: str, listing: Listing) -> list[str] | None:
    """Adds to the listing. Returns the nested repositories, or `None` if git would not look in."""
    lines, start = os.fsdecode(output.data).split("\0"), len(f"?? {lead}")
    lines += [f"!! {path}" for path in _UNREADABLE.findall(os.fsdecode(output.warnings))]
    hidden = [line for line in lines if line[:1] == "!"]
    found = [prefix + line[start:] for line in lines if line[:1] == "?"]
    if any(len(line) <= start for line in hidden) or prefix in found:
        return None
    listing.hidden.update(prefix + line[start:].removesuffix("/") for line in hidden)
    listing.files += [path for path in found if path[-1] != "/"]
    return [path for path in found if path[-1] == "/"]
