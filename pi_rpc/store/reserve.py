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

from pi_rpc.store.reader import SessionFile, read_header, read_session
from pi_rpc.store.tree import EntryTree, boundary_of, with_fields
from pi_rpc.types.errors import InvalidSessionError, NotFoundError, PiRpcError
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import sync_path, write_at
from pi_rpc.workspace.locations import make_private_dirs, own_dir

RESERVE_BYTES = 1 << 20
ENTRIES = "entries"
"""This kind of line is meant for the session file itself."""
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
            with _locked(self._path, os.O_CREAT) as (file, used):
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
        with suppress(OSError), _locked(self._path) as (file, used):
            lines = [line[2] for line in self._own_lines(file.read(used))]
        self._kept = b"".join(lines)
        return lines

    def add_entries_to(self, tree: EntryTree) -> None:
        """Adds the entries that are kept to the tree of the session's file."""
        for line in self.load():
            with suppress(ValueError, TypeError, KeyError):
                entry = decode_json(line)
                # The file may have lost lines since.
                if entry["parentId"] is not None and entry["parentId"] not in tree:
                    entry = with_fields(entry, parentId=tree.resume_leaf())
                if entry["type"] == "compaction" and boundary_of(entry) not in tree:
                    entry = with_fields(entry, firstKeptEntryId=entry["id"])
                if entry["id"] not in tree:
                    tree.add(entry)

    def move_to(self, file: Path) -> None:
        """Adds the lines to a file if there is room, and erases them here in any case."""
        if lines := b"".join(self.load()):
            with suppress(OSError):
                _append_lines(file, lines)
            self.keep(b"")
        with suppress(OSError), _locked(self._path) as (reserve, used):
            # The start of a line that did not fit lies past those in use.
            left = reserve.read()[used:].rstrip(b"\0")
            write_at(reserve.fileno(), bytes(len(left)), _COUNT_BYTES + used)

    def keep(self, lines: bytes) -> bool:
        """Makes these all the lines that are kept, and returns whether there was room for that."""
        if lines == self._kept:
            return True
        adds_to = bool(lines) and lines.startswith(self._kept)
        owner = encode_json([self._kind, self._session_id, self._session_file]) + b"\t"
        new = lines[len(self._kept) if adds_to else 0 :].splitlines(keepends=True)
        try:
            with _locked(self._path) as (file, used):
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


def read_whole_session(path: Path, agent_dir: Path) -> SessionFile:
    """Reads a session as `read_session` does, with the entries that the reserve keeps for it."""
    found = read_session(path)
    if found.header:
        Reserve(agent_dir, ENTRIES, found.header["id"], path).add_entries_to(found.tree)
    return found


def ids_in_reserve(agent_dir: Path) -> set[str]:
    """Returns the ids of the sessions that have lines in the reserve. Mostly there are none."""
    ids = set()
    with suppress(OSError), _locked(own_dir(agent_dir, "reserve")) as (file, used):
        for line in _LINE.finditer(file.read(used)):
            with suppress(ValueError, TypeError):
                _, session_id, _ = decode_json(line[1])
                ids.add(session_id)
    return ids


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[tuple[BinaryIO, int]]:
    """Gives the file, placed at its first line, and the number of bytes in use."""
    with os.fdopen(os.open(path, os.O_RDWR | flags, 0o600), "r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        count = file.read(_COUNT_BYTES).strip()
        used = int(count) if count.isdigit() else 0
        yield file, min(used, os.fstat(file.fileno()).st_size)


def _append_lines(path: Path, lines: bytes) -> None:
    """Adds all the lines or none. A nearly full disk has no room for a new copy of the file."""
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        is_cut = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        try:
            write_at(file.fileno(), b"\n" + lines if is_cut else lines, size)
        except OSError:
            file.truncate(size)
            raise
    sync_path(path)


def _grow(file: BinaryIO, size: int, wanted: int) -> None:
    if size >= wanted:
        return
    if allocate := getattr(os, "posix_fallocate", None):
        allocate(file.fileno(), size, wanted - size)
    else:
        write_at(file.fileno(), bytes(wanted - size), size)


def _write_count(file: BinaryIO, used: int) -> None:
    write_at(file.fileno(), b"%*d\n" % (_COUNT_BYTES - 1, used), 0)
