"""Asks git which files of a directory are tracked or not ignored."""

import os
import re
from collections.abc import Container, Iterator, Sequence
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
    tops: dict[str, Path] = field(default_factory=dict)
    """For each of the `folders`, this is the folder where the rules for it begin."""

    def hides(self, path: str) -> bool:
        return is_within(path, self.hidden)


def is_within(path: str, places: Container[str]) -> bool:
    """Returns whether a path is one of these, or lies in one."""
    return path in places or any(parent in places for parent in parents_of(path))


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


async def list_parts(
    git: Git, repositories: Repositories, root: Path, whole: Listing, paths: Sequence[str]
) -> Listing | None:
    """Lists some files and folders, none of which lies in an ignored one.

    Returns `None` if they hold a repository or a tracked file that is ignored.
    """
    by_folder: dict[str, list[str]] = {}
    for path in paths:
        by_folder.setdefault(max(filter(path.startswith, whole.tops), key=len), []).append(path)
    listing = Listing()
    for prefix, own in by_folder.items():
        top, part = whole.tops[prefix], Listing()
        inside = (root / prefix).relative_to(top)
        lead = f"{inside}/" if inside.parts else ""
        output = await _status(git, repositories, top, [lead + p[len(prefix) :] for p in own])
        if await run_in_daemon_thread(partial(_take, output, lead, prefix, part)) != []:
            return None
        if hidden := [os.fsencode(lead + path[len(prefix) :]) for path in part.hidden]:
            tracked = await repositories.tracked(top)
            if await run_in_daemon_thread(partial(_tracks_any, tracked, hidden)):
                return None
        listing.files += part.files
        listing.hidden |= part.hidden
    return listing


def _tracks_any(tracked: bytes, places: list[bytes]) -> bool:
    paths = b"\0" + tracked
    return any(b"\0" + place + end in paths for place in places for end in (b"\0", b"/"))


async def _status(git: Git, repositories: Repositories, top: Path, paths: list[str]) -> Output:
    with NamedTemporaryFile(dir=git.scratch) as rules:
        rules.write(await repositories.ignore_rules(top))
        rules.flush()
        settings = [f"core.excludesFile={rules.name}"]
        return await git.run(*_STATUS, *paths, work_tree=top, settings=settings)


async def _list(
    git: Git, repositories: Repositories, top: Path, folder: Path, prefix: str, listing: Listing
) -> list[str] | None:
    inside, listing.tops[prefix] = folder.relative_to(top), top
    output = await _status(git, repositories, top, [str(inside)])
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
