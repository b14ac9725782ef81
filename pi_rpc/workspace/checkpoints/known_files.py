"""Remembers which files are stored already, which spares reading them again.

Processes share this cache as a log: a token, then batches of rows. Pruning writes a new token,
which tells every reader that the blobs it knew of may be gone.
"""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pi_rpc.types.collector import collector_paused
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Version

_ROWS_A_LINE = 500  # JSON is made and parsed with the interpreter locked.
_SECOND_NS = 10**9
# Only the first write to a mapped page changes a file's times, until the kernel has written the
# page back, which it does within about 35 seconds.
_WRITE_BACK_NS = 60 * _SECOND_NS


class Known(NamedTuple):
    signature: tuple[int, ...]
    """While the file has this, it has that version. Empty if that cannot be relied on yet.

    It has one more number if a write through a memory map could have left it as it is.
    """
    version: Version


def signature_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def signature_when_read(status: os.stat_result, at_ns: int) -> tuple[int, ...]:
    """Returns what `Known` keeps for a file that is read just after this time."""
    if not _has_settled(status, at_ns):
        return ()
    is_recent = status.st_ctime_ns + _WRITE_BACK_NS > at_ns
    return (*signature_of(status), 0) if is_recent else signature_of(status)


def _has_settled(status: os.stat_result, at_ns: int) -> bool:
    """Returns whether a write at this time would have changed the file's times.

    Some disks count in steps of two seconds.
    """
    tick = _SECOND_NS // 20 if status.st_ctime_ns % _SECOND_NS else 2 * _SECOND_NS
    return status.st_ctime_ns + tick < at_ns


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
        # A scan that was made ahead of time logs its rows late, so the last is not the newest.
        in_order = sorted(timed, key=lambda row: row[1])
        return {path: (when, version) for path, when, version in in_order if when <= time_ns}

    def touched(self, prefix: str, versions: Mapping[str, Version | None]) -> Iterator[str]:
        """Yields the files that may no longer have these versions. It is tuned for very many."""
        files, lstat = self.files, os.lstat
        for path, version in versions.items():
            signature, known = files.get(path) or ((), None)
            try:
                if known != version or lstat(prefix + path).st_ctime_ns != signature[3]:
                    yield path
            except (OSError, IndexError):
                yield path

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
