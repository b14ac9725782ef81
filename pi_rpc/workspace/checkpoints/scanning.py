"""Reads what files hold now, and stores the contents that are new."""

import os
import stat
import time
from collections import deque
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from anyio import Event, to_thread

from pi_rpc.types.collector import collector_paused
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits, Version
from pi_rpc.workspace.checkpoints.git import Git, UnavailableError
from pi_rpc.workspace.checkpoints.git_copies import GitCopies
from pi_rpc.workspace.checkpoints.known_files import (
    Known,
    KnownFiles,
    signature_of,
    signature_when_read,
)
from pi_rpc.workspace.checkpoints.objects import add_blobs, blob_id, copy_blobs
from pi_rpc.workspace.disk_files import open_to_read
from pi_rpc.workspace.threads import run_in_daemon_thread

_BATCH_BYTES = 32 * 1024 * 1024
_UNREACHABLE = Version(0, 0, None)


class Scan:
    """One look at some files. An abandoned thread can spoil nothing but the scan itself."""

    def __init__(
        self,
        git: Git,
        root: Path,
        known: KnownFiles,
        limits: CheckpointLimits,
        doubted: Container[str] = (),
        *,
        maps_are_doubted: bool = False,
        git_copies: GitCopies | None = None,
    ) -> None:
        """`doubted` files are read even if their size and times are as they were.

        So are files that were last read soon after a change, unless `maps_are_doubted` says that
        each one that may be mapped is among the `doubted`.
        """
        self._doubted = doubted
        self._compared = slice(5 if maps_are_doubted else None)
        self._git_copies = git_copies
        self._to_copy: dict[str, Known] = {}
        self._git = git
        self._root = root
        self._prefix = os.path.join(root, "")  # noqa: PTH118 (pathlib is too slow for each file)
        self._known = known
        self._limits = limits
        self._versions: dict[str, Version | None] = {}
        self.looked_ahead = Event()
        self._unchanged: dict[str, Version] = {}
        self._unread: deque[tuple[str, os.stat_result]] = deque()
        self._read: tuple[dict[str, Known], list[bytes]] = {}, []
        self._prunings = known.prunings
        self._owner: int | None = None
        self.unwatchable: set[str] = set()
        """These may change unheard: they have other links, or are unreadable or another user's."""

    @property
    def unread(self) -> list[str]:
        return [path for path, _ in self._unread]

    async def of(self, listed: Iterable[str], others: Iterable[str]) -> dict[str, Version | None]:
        """Returns the versions of files.

        `listed` paths were just found in their folders; `others` may lead anywhere.
        """
        await run_in_daemon_thread(partial(self._look, listed, others))
        await self._copy_from_git()
        while self._unread:
            self._read = await run_in_daemon_thread(self._read_batch)
            await self.store_read()
        return self._versions

    async def without_storing(self, listed: Iterable[str]) -> dict[str, Version | None]:
        """Reads one batch, for `store_read`. The files left `unread` have no blob."""
        await run_in_daemon_thread(partial(self._look, listed, ()))
        self._read = await run_in_daemon_thread(self._read_batch)
        return self._versions

    @property
    def is_outdated(self) -> bool:
        """Whether blobs that it took for stored may have been pruned since."""
        return self._prunings != self._known.prunings

    async def store_read(self) -> None:
        await self._copy_from_git()
        (files, contents), self._read = self._read, ({}, [])
        await add_blobs(self._git, contents)
        if files:
            await to_thread.run_sync(self._known.add, files)

    async def _copy_from_git(self) -> None:
        copies, files = self._git_copies, self._to_copy
        self._git_copies, self._to_copy = None, {}
        if not (copies and files):
            return
        try:
            await copy_blobs(self._git, copies.sources, (f"{v.blob}" for _, v in files.values()))
        except OSError:  # git has lost one of them, so they are left to be read.
            await run_in_daemon_thread(partial(self._look, files, ()))
        else:
            await to_thread.run_sync(self._known.add, files)

    async def look_ahead(self) -> None:
        """Checks the known files, which is most of the work, while git is still listing."""
        await run_in_daemon_thread(self._find_unchanged)
        self.looked_ahead.set()

    def _find_unchanged(self) -> None:
        prefix, most = self._prefix, self._limits.max_file_bytes
        for path, (signature, version) in self._known.files.copy().items():
            try:
                if signature == signature_of(os.lstat(prefix + path)) and version.size <= most:
                    self._unchanged[path] = version
            except OSError:
                continue

    def _look(self, listed: Iterable[str], others: Iterable[str]) -> None:
        size, most = 0, self._limits.max_total_bytes // 2
        with suppress(OSError):
            self._owner = self._root.stat().st_uid
        with collector_paused(short_lived=True):
            for path in listed:
                if (version := self._unchanged.get(path)) and path not in self._doubted:
                    self._versions[path] = version
                    size += version.size
                else:
                    size += self._look_at(path, self._prefix + path)
        if size > most:
            raise UnavailableError(f"the files in {self._root} take more than {most:,} bytes")
        names_in = cache(_names_in)
        for path in others:
            if path in self._versions:
                continue
            if _is_named_exactly(place := self._root / path, names_in):
                self._look_at(path, str(place))
            else:
                self._versions[path] = None

    def _look_at(self, path: str, place: str) -> int:
        """Gives the number of bytes that the file takes in the repository."""
        try:
            status = os.lstat(place)
        except OSError as error:
            self._versions[path] = _UNREACHABLE if isinstance(error, PermissionError) else None
            if self._versions[path]:
                self.unwatchable.add(path)
            return 0
        if status.st_nlink > 1 or status.st_uid != self._owner or not status.st_mode & stat.S_IRUSR:
            self.unwatchable.add(path)
        size, known = status.st_size, self._known.files.get(path)
        fits = size <= self._limits.max_file_bytes
        if fits and path not in self._doubted:
            if known and known.signature[self._compared] == signature_of(status):
                self._versions[path] = known.version
                return size
            copy = self._git_copies and self._git_copies.files.get(path)
            if copy and copy.signature[:5] == signature_of(status):
                self._versions[path], self._to_copy[path] = copy.version, copy
                return size
        self._versions[path] = None if stat.S_ISDIR(status.st_mode) else _unkept(status)
        if fits and (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            self._unread.append((path, status))
            return size
        return 0

    def _read_batch(self) -> tuple[dict[str, Known], list[bytes]]:
        files, contents, size = {}, [], 0
        while self._unread and size < _BATCH_BYTES:
            path, status = self._unread.popleft()
            signature = signature_when_read(status, time.time_ns())
            try:
                data = _read(os.path.join(self._prefix, path), status)  # noqa: PTH118
            except FileNotFoundError:
                self._versions[path] = None
                continue
            except OSError:
                self.unwatchable.add(path)
                continue
            self._versions[path] = version = Version(status.st_mode, len(data), blob_id(data))
            size += len(data)
            known = self._known.files.get(path)
            if known is None or known.version.blob != version.blob:
                contents.append(data)
            if known != (signature, version):
                files[path] = Known(signature, version)
        return files, contents


def _unkept(status: os.stat_result) -> Version:
    return Version(status.st_mode, status.st_size, None, status.st_mtime_ns)


def _read(place: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(place))  # noqa: PTH115 (pathlib would tidy the text)
    descriptor, data = open_to_read(place, os.O_NOFOLLOW), b""
    try:
        while len(data) < status.st_size and (
            more := os.read(descriptor, status.st_size - len(data))
        ):
            data += more
    finally:
        os.close(descriptor)
    return data


def _is_named_exactly(place: Path, names_in: Callable[[Path], set[str] | None]) -> bool:
    """Returns whether a file is there in this letter case, and not by way of a linked folder."""
    names = names_in(place.parent)
    return names is None or place.name in names


def _names_in(folder: Path) -> set[str] | None:
    if os.path.realpath(folder) != str(folder):
        return set()
    with suppress(OSError):
        return set(os.listdir(folder))  # noqa: PTH208 (pathlib is too slow for each file)
    return None
