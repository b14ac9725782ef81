"""Keeps the lines that a full disk refused, in room that was set aside while there was some.

To write over blocks that a file already has takes no free space. So all the sessions of an agent
folder share one such file, under a lock. It starts with the number of bytes in use, which is
written last, so that a kill leaves no part of a line. Each line starts with the name of its owner,
and is overwritten with NULs once it has reached the file that it was meant for.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pi_rpc.store.reader import read_header
from pi_rpc.types.errors import InvalidSessionError, NotFoundError, PiRpcError
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import write_at
from pi_rpc.workspace.locations import make_private_dirs, own_dir

RESERVE_BYTES = 1 << 20
_COUNT_BYTES = 16
# The lookbehind keeps what is left of a half-erased line from being searched from each byte.
_LINE = re.compile(rb"(?<![^\0\n])([^\0\t\n]+)\t([^\0\n]+\n)")


class Reserve:
    """Gives one of a session's files its share of the reserve. No method raises `OSError`."""

    def __init__(self, agent_dir: Path, kind: str, session_id: str, session_file: Path) -> None:
        self._path = own_dir(agent_dir, "reserve")
        self._kind, self._session_id = kind, session_id
        self._session_file = os.path.realpath(session_file)
        self._kept = b""
        self._has_room = False

    def set_room_aside(self) -> None:
        """Makes the reserve, or tops it up. Once that has worked, it does nothing."""
        if self._has_room:
            return
        with suppress(OSError):
            make_private_dirs(self._path.parent)
            with self._locked(os.O_CREAT) as (file, used):
                size, wanted = file.seek(0, os.SEEK_END), _COUNT_BYTES + used + RESERVE_BYTES
                try:
                    _grow(file, size, wanted)
                except OSError:
                    file.truncate(size)  # The session needs the last of the space more.
                    raise
            self._has_room = True

    def load(self) -> list[bytes]:
        """Returns the lines that an earlier process kept."""
        lines = []
        with suppress(OSError), self._locked() as (file, used):
            lines = [line[2] for line in self._own_lines(file.read(used))]
        self._kept = b"".join(lines)
        return lines

    def keep(self, lines: bytes) -> bool:
        """Makes these all the lines that are kept, and returns whether there was room for that."""
        if lines == self._kept:
            return True
        adds_to = bool(lines) and lines.startswith(self._kept)
        owner = encode_json([self._kind, self._session_id, self._session_file]) + b"\t"
        new = lines[len(self._kept) if adds_to else 0 :].splitlines(keepends=True)
        try:
            with self._locked() as (file, used):
                data = bytearray(file.read(used))
                outdated = [] if adds_to else [line.span() for line in self._own_lines(bytes(data))]
                data += b"".join(owner + line for line in new)
                write_at(file.fileno(), bytes(data[used:]), _COUNT_BYTES + used)
                _write_count(file, len(data))
                for start, end in outdated:
                    data[start:end] = bytes(end - start)
                    write_at(file.fileno(), bytes(end - start), _COUNT_BYTES + start)
                _write_count(file, len(data.rstrip(b"\0")))
                self._kept, self._has_room = lines, False
                os.fsync(file)
        except OSError:
            return False
        return True

    @contextmanager
    def _locked(self, flags: int = 0) -> Iterator[tuple[BinaryIO, int]]:
        """Gives the file, placed at its first line, and the number of bytes in use."""
        with os.fdopen(os.open(self._path, os.O_RDWR | flags, 0o600), "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            count = file.read(_COUNT_BYTES).strip()
            used = int(count) if count.isdigit() else 0
            yield file, min(used, os.fstat(file.fileno()).st_size)

    def _own_lines(self, data: bytes) -> list[re.Match[bytes]]:
        lines = list(_LINE.finditer(data))
        own = set(filter(self._is_owner, {line[1] for line in lines}))
        return [line for line in lines if line[1] in own]

    def _is_owner(self, name: bytes) -> bool:
        """Tells whether lines are ours. A copy owns them once the old path has lost the session."""
        try:
            kind, session_id, path = decode_json(name)
            if (kind, session_id) != (self._kind, self._session_id):
                return False
            if os.path.realpath(path) == self._session_file:
                return True
            header = read_header(Path(path))
        except (ValueError, TypeError):
            return False
        except PiRpcError as error:
            return isinstance(error, NotFoundError | InvalidSessionError)
        return not header or header["id"] != session_id


def _grow(file: BinaryIO, size: int, wanted: int) -> None:
    if size >= wanted:
        return
    if allocate := getattr(os, "posix_fallocate", None):
        allocate(file.fileno(), size, wanted - size)
    else:
        write_at(file.fileno(), bytes(wanted - size), size)


def _write_count(file: BinaryIO, used: int) -> None:
    write_at(file.fileno(), b"%*d\n" % (_COUNT_BYTES - 1, used), 0)
