"""Which files are in the repository already, so that a checkpoint need not read them again.

It is a cache, shared between processes as a log: a token, then batches of rows. Pruning writes
a new token, which tells every reader that the blobs it knew of may be gone.
"""

import os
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
        self.files: dict[str, Known] = {}

    def refresh(self) -> None:
        try:
            with self._path.open("rb") as log:
                if (token := log.readline()) != self._token:
                    with collector_paused():
                        self.files, self._token = dict(_parse(log.read().splitlines())), token
        except FileNotFoundError:
            self.replace({})

    def add(self, files: Mapping[str, Known]) -> None:
        self.files.update(files)
        with self._path.open("ab", buffering=0) as log:
            log.writelines(_lines(files))

    def replace(self, files: Mapping[str, Known]) -> None:
        token = os.urandom(8).hex().encode() + b"\n"
        replace_file(self._path, b"".join([token, *_lines(files)]), mode=0o600)
        self.files, self._token = dict(files), token


def _lines(files: Mapping[str, Known]) -> Iterator[bytes]:
    rows = ((path, signature, *version) for path, (signature, version) in files.items())
    while batch := list(islice(rows, _ROWS_A_LINE)):
        yield b"\n" + encode_json(batch)  # So that a torn line spoils no other.


def _parse(lines: Iterable[bytes]) -> Iterator[tuple[str, Known]]:
    for line in lines:
        with suppress(ValueError, TypeError):
            for path, signature, *version in decode_json(line):
                yield path, Known(tuple(signature), Version(*version))
