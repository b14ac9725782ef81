"""Reads a project's files once, and makes any number of private copies from what it read.

The bytes go, one file after another, into a single file. That needs no hashing and none of git's
filters, and each copy keeps a link to it as the base that its work is measured against.
"""

import errno
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from anyio import from_thread, to_thread

from pi_rpc.types.worktree import Provision
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.listing import Listing, list_files, parents_of
from pi_rpc.workspace.checkpoints.users_git import Repositories, top_of
from pi_rpc.workspace.copies.base import CONTENTS, MAX_FILES, BaseFile, into_copy, save_base
from pi_rpc.workspace.copies.ignored import IgnoredThings
from pi_rpc.workspace.copies.links import Relocation
from pi_rpc.workspace.copies.place import CopyPlace, copies_dir, copy_around
from pi_rpc.workspace.copies.repositories import (
    Repository,
    link_or_copy,
    read_repository,
    start_repository,
    write_repository,
)
from pi_rpc.workspace.copies.scratch import LOCK, delete, scratch_git
from pi_rpc.workspace.copies.upkeep import mark_in_use, sweep
from pi_rpc.workspace.disk_files import open_to_read
from pi_rpc.workspace.locations import default_agent_dir
from pi_rpc.workspace.sandbox import home_places

T = TypeVar("T")

_CHUNK_BYTES = 1024 * 1024


class Content(NamedTuple):
    mode: int
    data: bytes


class _Stored(NamedTuple):
    mode: int
    size: int
    offset: int


@dataclass(frozen=True, kw_only=True)
class ProjectFiles:
    """Holds a project's files at one moment. It can be used until its block ends."""

    copies: Path
    pattern: CopyPlace
    """Each copy is like this one, except for its folder and its session."""
    git: Git
    files: Mapping[str, _Stored]
    repositories: Mapping[str, Repository]
    ignored: IgnoredThings

    def place_of(self, copy_id: str) -> CopyPlace:
        """Returns where the copy with this id will be."""
        return replace(self.pattern, folder=self.copies / copy_id)

    async def make_copy(self, copy_id: str, session_id: str) -> CopyPlace:
        """Returns a new copy. A failure leaves nothing behind."""
        place = replace(self.place_of(copy_id), session_id=session_id)
        with await locks.share(place.folder / LOCK):
            if os.path.lexists(place.top):  # noqa: ASYNC240 (an abort here would leave the folder)
                raise FileExistsError(f"{place.top} is there, but its record is damaged")
            try:
                await to_thread.run_sync(self._fill, place)
                if "" not in self.repositories:
                    await start_repository(self.git, place.top)
                await to_thread.run_sync(place.save)
            except BaseException:
                await delete(place.folder)
                raise
        return place

    def _fill(self, place: CopyPlace) -> None:
        relocation = into_copy(place)
        link_or_copy(self.git.directory.parent / CONTENTS, place.folder / CONTENTS)
        place.cwd.mkdir(parents=True)
        for folder in sorted({path.rpartition("/")[0] for path in self.files}):
            (place.top / folder).mkdir(parents=True, exist_ok=True)
        with (place.folder / CONTENTS).open("rb", buffering=_CHUNK_BYTES) as contents:
            write = partial(_write, contents, f"{place.top}/", relocation)
            base = {
                path: write(path, stored) for path, stored in _until_cancelled(self.files.items())
            }
        for number, (prefix, repository) in enumerate(self.repositories.items()):
            write_repository(repository, place.top / prefix, place.objects / str(number))
        too_large = self.ignored.provide(place.top, relocation)
        save_base(place, base, self.ignored.names, too_large)
        mark_in_use(place)


@asynccontextmanager
async def project_files(
    cwd: Path,
    agent_dir: Path,
    *,
    choices: Mapping[str, Provision],
    max_ignored_bytes: int,
    origin_id: str | None = None,
    instead: Mapping[Path, Content | None] | None = None,
) -> AsyncIterator[ProjectFiles]:
    """Reads the repository around a directory, or else the directory. Failures are `OSError`s.

    `instead` holds, by real path, what to take in place of the disk's files. `None` is no file.
    """
    copies = copies_dir(agent_dir)
    await sweep(copies)
    async with scratch_git(copies) as git:
        real = await to_thread.run_sync(cwd.resolve)
        top, listing = await _list(git, real)
        left_out = await to_thread.run_sync(_private_files, top, agent_dir)
        given = {
            str(path.relative_to(top)): content
            for path, content in (instead or {}).items()
            if path.is_relative_to(top)
        }
        paths = [*listing.files, *filter(partial(_is_plain, top), listing.tracked_but_ignored)]
        # What is ignored is never part of the base.
        hidden = set(filter(listing.hides, given)).difference(listing.tracked_but_ignored)
        given = {p: c for p, c in given.items() if p not in hidden and ".git" not in p.split("/")}
        files = await to_thread.run_sync(
            _read_all, top, paths, given, left_out, git.directory.parent / CONTENTS
        )
        found = {prefix: await read_repository(git, top / prefix) for prefix in listing.folders}
        outer = copy_around(real, agent_dir)
        project, project_top = (outer.project, outer.project_top) if outer else (cwd, top)
        inside = real.relative_to(top)
        yield ProjectFiles(
            copies=copies,
            pattern=CopyPlace(copies, cwd, top, inside, project, project_top, "", origin_id),
            git=git,
            files=files,
            repositories={prefix: each for prefix, each in found.items() if each},
            ignored=IgnoredThings(top, listing.hidden, choices, max_ignored_bytes, left_out),
        )


async def _list(git: Git, cwd: Path) -> tuple[Path, Listing]:
    """Returns the folder to copy, and its files.

    That is the repository around `cwd`, unless it is the home folder or ignores `cwd`.
    """
    top = top_of(cwd)
    if top and top != cwd and top != await to_thread.run_sync(Path.home().resolve):
        listing = await list_files(git, Repositories(git), top, MAX_FILES)
        if not listing.hides(str(cwd.relative_to(top))):
            return top, listing
    return cwd, await list_files(git, Repositories(git), cwd, MAX_FILES)


def _private_files(top: Path, agent_dir: Path) -> Callable[[str], bool]:
    """Returns a test for what the sandbox hides, which a copy must not bring into sight."""
    places = map(os.path.realpath, [agent_dir, default_agent_dir(), *home_places.credentials()])
    within = tuple(f"{each}/" for each in places if each.startswith(f"{top}/"))
    return lambda path: f"{path}/".startswith(within)


def _is_plain(top: Path, path: str) -> bool:
    """Tells whether a path stays in the top, and passes through no link."""
    return os.path.realpath((top / path).parent) == str((top / path).parent)


def _read_all(
    top: Path,
    paths: Iterable[str],
    given: Mapping[str, Content | None],
    left_out: Callable[[str], bool],
    target: Path,
) -> dict[str, _Stored]:
    files, prefix = {}, f"{top}/"
    made = {path for path, content in given.items() if content}
    folders = {parent for path in made for parent in parents_of(path)}
    with target.open("xb", buffering=_CHUNK_BYTES) as contents:
        offset = 0
        for path in _until_cancelled(dict.fromkeys([*paths, *given])):
            is_displaced = path in folders or (made and not made.isdisjoint(parents_of(path)))
            if is_displaced or left_out(prefix + path):
                continue
            if path not in given:
                found = _append(prefix + path, contents)
            else:
                found = (each := given[path]) and (each.mode, contents.write(each.data))
            if found:
                files[path] = _Stored(*found, offset)
                offset += found[1]
    return files


def _append(place: str, contents: BinaryIO) -> tuple[int, int] | None:
    """Returns the mode and size of the file that it appended, or `None` if there is none."""
    try:
        file = open_to_read(place, os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return os.lstat(place).st_mode, contents.write(os.readlink(os.fsencode(place)))  # noqa: PTH115
    try:
        status, size = os.fstat(file), 0
        if not stat.S_ISREG(status.st_mode):
            return None
        while size < status.st_size and (data := os.read(file, min(status.st_size, _CHUNK_BYTES))):
            size += contents.write(data)
        return status.st_mode, size
    finally:
        os.close(file)


def _until_cancelled(items: Iterable[T]) -> Iterator[T]:
    """Checks for cancellation every 100 items, since a check costs as much as a small file."""
    for number, item in enumerate(items):
        if number % 100 == 0:
            from_thread.check_cancelled()
        yield item


def _write(
    contents: BinaryIO, prefix: str, relocation: Relocation, path: str, stored: _Stored
) -> BaseFile:
    mode, left, _ = stored
    if stat.S_ISLNK(mode):
        target = relocation.of_link(path, contents.read(left))
        os.symlink(target, os.fsencode(prefix + path))  # noqa: PTH211
        status = os.lstat(prefix + path)
        return BaseFile(*stored, status.st_ino, status.st_ctime_ns)
    file = os.open(prefix + path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(mode))
    try:
        while left:
            if not (data := contents.read(min(left, _CHUNK_BYTES))):
                raise OSError(errno.EIO, "The files that were read have been cut short")
            left -= len(data)
            while data:
                data = data[os.write(file, data) :]
        if (status := os.fstat(file)).st_mode != mode:
            os.fchmod(file, stat.S_IMODE(mode))
            status = os.fstat(file)
    finally:
        os.close(file)
    return BaseFile(*stored, status.st_ino, status.st_ctime_ns)
