"""Writes a session's file in whole lines, and loses nothing that was already there.

pi takes no lock and people edit files, so the file is compared with how we left it before each
write. If it differs, it is read again:

    it holds all that we wrote    its other entries join the tree
    it lacks some of that         it is kept as a copy, and written anew with both sides
    it is gone or blank           it is written anew
    it is not this session        it is left alone, and the session moves to a new file
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from pi_rpc.store.layout import VERSION, claimed, new_header
from pi_rpc.store.lock import SessionLock
from pi_rpc.store.reader import SessionFile, Stamp, read_header, read_session, stamp_of
from pi_rpc.store.reserve import ENTRIES, Reserve
from pi_rpc.store.tree import EntryTree
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.errors import InvalidSessionError, NotFoundError, StorageFailedError, StrPath
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.atomic import replace_file, sync_path
from pi_rpc.workspace.locations import absolute, make_private_dirs

_UNKNOWN: Stamp = ()  # Equal to no file's stamp, so the next write looks at the file again.
_OTHER_DISKS = ("/var/tmp", "/dev/shm")


def to_lines(records: Iterable[SessionHeader | Entry]) -> bytes:
    return b"".join(encode_json(record) + b"\n" for record in records)


class SessionWriter:
    """Holds the lock on one session file, and writes to it.

    Its methods raise `StorageFailedError`. Only `sync` may run at the same time as another.
    """

    def __init__(self, path: Path, header: SessionHeader, agent_dir: Path) -> None:
        self.path = path
        self.header = header
        self.agent_dir = agent_dir
        self.diagnostics: list[Diagnostic] = []
        self.has_header = False
        """This is true once the header has been written."""
        self._lock: SessionLock | None = None
        self._stamp: Stamp | None = None  # How we left the file; `None` if there was none.
        self._unsynced = False
        self._sync_failed = False
        self._folder_synced = False
        self._reserve: Reserve | None = None

    @classmethod
    def open(cls, path: Path, cwd: StrPath | None, agent_dir: Path) -> tuple[Self, SessionFile]:
        """Locks, reads and if need be migrates a file. A blank one becomes a session in `cwd`."""
        # The header comes first, so that what is no session is refused without a lock.
        writer = cls(path, read_header(path) or new_header(absolute(cwd or ".")), agent_dir)
        try:
            with writer._writing():
                found = read_session(path)
                writer.header = found.header or writer.header
                writer.has_header = found.header is not None
                writer.diagnostics += found.diagnostics
                writer._stamp = found.stamp
                if found.version < VERSION:
                    writer._migrate(found)
        except BaseException:
            writer.close()
            raise
        return writer, found

    def create(self, entries: Iterable[Entry]) -> None:
        """Creates the file with these entries, whole or not at all."""
        try:
            self._write_whole(entries)
        except BaseException:
            self.close()
            raise

    def append(self, lines: bytes) -> None:
        """Adds all of these lines, or leaves the file as it was."""
        with self._writing():
            if self._stamp is None:
                make_private_dirs(self.path.parent)
                self.path.touch(mode=0o600, exist_ok=False)
                self._stamp = stamp_of(self.path.stat())
            descriptor = os.open(self.path, os.O_RDWR | os.O_APPEND)
            try:
                self._append(
                    descriptor, lines if self.has_header else to_lines([self.header]) + lines
                )
            finally:
                os.close(descriptor)
            self.has_header = True
        self._own_reserve().keep(b"")
        self._own_reserve().set_room_aside()

    def keep_unwritten(self, entries: list[Entry]) -> bool:
        """Keeps the unwritten entries in the reserve, and returns whether that worked."""
        return self.has_header and self._own_reserve().keep(to_lines(entries))

    def add_unwritten(self, tree: EntryTree) -> None:
        """Adds to the file's tree the entries that an earlier process kept in the reserve."""
        stored = len(tree.entries)
        if self.has_header:
            self._own_reserve().add_entries_to(tree)
        if len(tree.entries) > stored:
            message = f"{self.path.name} has the entries back that could not be written to it."
            self.diagnostics.append(
                Diagnostic(severity="info", message=message, path=str(self.path))
            )

    def rescue(
        self, error: StorageFailedError, unwritten: list[Entry], whole: Callable[[], bytes]
    ) -> StorageFailedError:
        """Saves what a failed close would lose, and returns an error that says where it is."""
        if unwritten and self.keep_unwritten(unwritten) and self.is_unchanged():
            advice = "The last entries are kept, and return when the session is next opened."
        elif copy := _save_elsewhere(whole()):
            advice = f"The whole session is in {copy}. Import it before the next reboot."
        else:
            advice = "No other disk had room for the last entries."
        cause = error.__cause__
        return StorageFailedError(
            error.data["path"], cause if isinstance(cause, OSError) else "the write failed", advice
        )

    def is_unchanged(self) -> bool:
        if self._sync_failed:
            return False
        try:
            return stamp_of(self.path.stat()) == self._stamp
        except OSError:
            return self._stamp is None

    def recover(self, written: list[Entry], waiting: list[Entry]) -> list[Entry]:
        """Makes the file hold all of `written` again, and returns all of its entries."""
        with self._writing():
            if self._sync_failed and self.path.is_file():
                # Linux counts what it failed to write as written, so a second sync would lie.
                replace_file(self.path, self.path.read_bytes())
            self._sync_failed = False
            try:
                found = read_session(self.path)
            except NotFoundError:
                found = SessionFile(_UNKNOWN)
            except InvalidSessionError:
                return self._move_away(written)
            if found.header is None:
                self._write_whole(written)
                self._warn("was removed or emptied by another program, and was written again")
                return written
            if found.header["id"] != self.header["id"]:
                return self._move_away(written)
            return self._merge(found, written, waiting)

    def sync(self) -> None:
        """Waits until what was written is on the disk."""
        if not self._unsynced:
            return
        self._unsynced = False  # First, so that an append made meanwhile is not taken for synced.
        try:
            sync_path(self.path)
        except OSError as error:
            self._sync_failed = True
            raise StorageFailedError(self.path, error) from error
        if not self._folder_synced:
            with suppress(OSError):  # A folder can be closed to reading.
                sync_path(self.path.parent)
            self._folder_synced = True

    def close(self) -> None:
        if self._lock:
            self._lock.release()
            self._lock = None

    def _own_reserve(self) -> Reserve:
        # Not at construction, since a file that is opened brings its own header.
        if not self._reserve:
            self._reserve = Reserve(self.agent_dir, ENTRIES, self.header["id"], self.path)
        return self._reserve

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._lock = self._lock or SessionLock(self.path, self.agent_dir)
        try:
            yield
        except OSError as error:
            raise StorageFailedError(self.path, error) from error

    def _append(self, descriptor: int, data: bytes) -> None:
        before = os.fstat(descriptor)
        if before.st_size:
            os.lseek(descriptor, -1, os.SEEK_END)
            if os.read(descriptor, 1) != b"\n":
                data = b"\n" + data
        was_unchanged = stamp_of(before) == self._stamp
        self._stamp, self._unsynced = _UNKNOWN, True
        written = 0
        try:
            while written < len(data):
                written += os.write(descriptor, memoryview(data)[written:])
        except OSError:
            # If another program has appended too, cutting back would take its lines as well.
            if written and os.fstat(descriptor).st_size == before.st_size + written:
                os.ftruncate(descriptor, before.st_size)
                written = 0
            raise
        finally:
            after = os.fstat(descriptor)
            whole = written in (0, len(data)) and after.st_size == before.st_size + written
            if was_unchanged and whole:
                self._stamp = stamp_of(after)

    def _write_whole(self, entries: Iterable[Entry]) -> None:
        """Puts the header and these entries in the file's place, in one step."""
        with self._writing():
            make_private_dirs(self.path.parent)
            replace_file(self.path, to_lines([self.header, *entries]), mode=0o600)
            self._stamp = stamp_of(self.path.stat())
            self.has_header = True

    def _merge(self, found: SessionFile, written: list[Entry], waiting: list[Entry]) -> list[Entry]:
        ours = {entry["id"]: entry for entry in written + waiting}
        theirs = {entry["id"]: entry for entry in found.entries}
        added = [index for index, entry in enumerate(found.entries) if entry["id"] not in ours]
        if (
            found.version == VERSION
            and len(theirs) == len(written) + len(added)
            and all(theirs.get(entry["id"]) == entry for entry in written)
        ):
            entries = [ours.get(entry["id"], entry) for entry in found.entries]
            self._stamp, self.has_header = found.stamp, True
            self.diagnostics += [new for new in found.diagnostics if new not in self.diagnostics]
        else:
            entries = written + [found.entries[index] for index in added]
            copy = self._rewrite_keeping_copy(entries, "changed")
            self._warn(
                f"was changed by another program from line {_first_change(found, written)} on, "
                f"and was written again. What that program left is in {copy.name}"
            )
        if added:
            self._warn(
                f"was added to by another program from line {found.lines[added[0]]} on. Its "
                "entries are in the tree as a branch, and this session stays where it was"
            )
        return entries

    def _move_away(self, entries: list[Entry]) -> list[Entry]:
        with claimed(self.path) as path:
            successor = SessionWriter(path, self.header, self.agent_dir)
            successor.create(entries)
        self._warn(f"no longer holds this session and was left alone. The session is in {path}")
        self.close()
        self.path, self._lock, self._stamp = path, successor._lock, successor._stamp
        self.has_header = True
        return entries

    def _migrate(self, found: SessionFile) -> None:
        copy = self._rewrite_keeping_copy(found.entries, f"v{found.version}")
        found.unrepaired.clear()
        message = f"{self.path.name} is now version {VERSION}. The original is in {copy.name}."
        self.diagnostics.append(Diagnostic(severity="info", message=message, path=str(self.path)))

    def _rewrite_keeping_copy(self, entries: list[Entry], tag: str) -> Path:
        with claimed(self.path.with_name(f"{self.path.name}.{tag}.bak")) as copy:
            replace_file(copy, self.path.read_bytes())
            self._write_whole(entries)
        return copy

    def _warn(self, event: str) -> None:
        message = f"{self.path.name} {event}."
        self.diagnostics.append(
            Diagnostic(severity="warning", message=message, path=str(self.path))
        )


def _save_elsewhere(data: bytes) -> Path | None:
    """Saves a private file in the first temporary folder that has room."""
    for folder in (None, *_OTHER_DISKS):
        with suppress(OSError):
            descriptor, name = tempfile.mkstemp(".jsonl", "pi-rpc-session-", folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
            except OSError:
                Path(name).unlink()
                raise
            return Path(name)
    return None


def _first_change(found: SessionFile, written: list[Entry]) -> int:
    line = 1
    if found.version != VERSION:
        return line
    for theirs, ours, number in zip(found.entries, written, found.lines, strict=False):
        if theirs != ours:
            break
        line = number
    return line + 1
