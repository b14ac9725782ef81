"""Reads what files hold now, and stores the contents that are new.

A cache of the files that are stored already spares reading them again. Processes share it as a
log: a token, then batches of rows. Pruning writes a new token, which tells every reader that the
blobs it knew of may be gone.
"""

import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from anyio import Event, to_thread

from pi_rpc.types.collector import collector_paused
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Version
from pi_rpc.workspace.checkpoints.git import Git, UnavailableError, add_blobs, blob_id
from pi_rpc.workspace.threads import run_in_daemon_thread


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_files: int
    max_file_bytes: int
    max_total_bytes: int
    """For one directory. Its present files may take half, so that there is room for history."""


_ROWS_A_LINE = 500  # JSON is made and parsed with the interpreter locked.


class Known(NamedTuple):
    signature: tuple[int, ...]
    """While the file has this, it has that version. Empty if that cannot be relied on yet."""
    version: Version


def signature_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class KnownFiles:
    """Its methods block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._token = b""
        self._refreshing = threading.Lock()
        self.files: dict[str, Known] = {}
        self.prunings = 0
        """This grows whenever blobs that were known may have gone."""

    def refresh(self, *, create: bool = True) -> None:
        with self._refreshing:
            try:
                with self._path.open("rb") as log:
                    if (token := log.readline()) != self._token:
                        with collector_paused():
                            self._take(dict(_parse(log.read().splitlines())), token)
            except FileNotFoundError:
                if create:
                    self.replace({})

    def as_of(self, time_ns: int) -> dict[str, tuple[int, Version]]:
        """Returns the last version that each file is known to have got by a time, and when."""
        rows = _parse(self._path.read_bytes().splitlines())
        timed = ((path, signature[3], version) for path, (signature, version) in rows if signature)
        return {path: (when, version) for path, when, version in timed if when <= time_ns}

    def add(self, files: Mapping[str, Known]) -> None:
        self.files.update(files)
        with self._path.open("ab", buffering=0) as log:
            log.writelines(_lines(files))

    def replace(self, files: Mapping[str, Known]) -> None:
        token = os.urandom(8).hex().encode() + b"\n"
        replace_file(self._path, b"".join([token, *_lines(files)]), mode=0o600)
        self._take(dict(files), token)

    def _take(self, files: dict[str, Known], token: bytes) -> None:
        self.prunings += bool(self._token)
        self.files, self._token = files, token


def _lines(files: Mapping[str, Known]) -> Iterator[bytes]:
    rows = ((path, signature, *version) for path, (signature, version) in files.items())
    while batch := list(islice(rows, _ROWS_A_LINE)):
        yield b"\n" + encode_json(batch)  # So that a torn line spoils no other.


def _parse(lines: Iterable[bytes]) -> Iterator[tuple[str, Known]]:
    for line in lines:
        with suppress(ValueError, TypeError):
            for path, signature, *version in decode_json(line):
                yield path, Known(tuple(signature), Version(*version))


_BATCH_BYTES = 32 * 1024 * 1024
_SECOND_NS = 10**9
_UNREACHABLE = Version(0, 0, None)


class Scan:
    """One look at some files. An abandoned thread can spoil nothing but the scan itself."""

    def __init__(
        self, git: Git, root: Path, known: KnownFiles, limits: Limits, doubted: Container[str] = ()
    ) -> None:
        """`doubted` files are read even if their size and times are as they were."""
        self._doubted = doubted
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
        (files, contents), self._read = self._read, ({}, [])
        await add_blobs(self._git, contents)
        if files:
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
        if fits and known and known.signature == signature_of(status) and path not in self._doubted:
            self._versions[path] = known.version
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
            signature = signature_of(status) if _has_settled(status) else ()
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


def _has_settled(status: os.stat_result) -> bool:
    """Returns whether another write would get a later time.

    Some disks count in steps of two seconds.
    """
    tick = _SECOND_NS // 20 if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns + tick < time.time_ns()


def _read(place: str, status: os.stat_result) -> bytes:
    if stat.S_ISLNK(status.st_mode):
        return os.readlink(os.fsencode(place))  # noqa: PTH115 (pathlib would tidy the text)
    descriptor, data = os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), b""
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
