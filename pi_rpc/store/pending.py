"""Stores the queued input and waiting entries that are not yet in a session's file.

Each record is given the id of its future entry when it is accepted. It is pending for exactly as
long as the session's file lacks that id, so the one write that stores the entry also ends the
record, and no kill can fall between the two.

The records are lines in a private file of their own, which pi never sees. The file is appended
to, written anew when most of it is out of date, and removed when nothing is pending. On a full
disk new input is refused, and the lines about what has already happened wait in the reserve.
"""

import os
import shutil
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from pi_rpc.store.layout import claimed, digest
from pi_rpc.store.normalize import loses_content, message_of
from pi_rpc.store.reader import read_header
from pi_rpc.store.reserve import Reserve
from pi_rpc.store.tree import new_entry
from pi_rpc.types.errors import InvalidParamsError, PiRpcError, StorageFailedError
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.types.messages import CustomMessage, UserMessage
from pi_rpc.types.state import Diagnostic, QueueItem
from pi_rpc.workspace.atomic import replace_file, sync_path
from pi_rpc.workspace.locations import make_private_dirs, own_dir

PENDING = "pending"
_VERSION = 1
_SPARE_BYTES = 1 << 20  # So that a small file is never worth writing anew.


class PendingInput(NamedTuple):
    """Holds a prompt or a queued item. After a restart it waits in the queue."""

    entry_id: str
    item: QueueItem
    message: UserMessage | CustomMessage


class PendingEntry(NamedTuple):
    """Holds an entry that waits for the end of a turn. After a restart it is appended."""

    entry_id: str
    fields: JsonObject


Pending = PendingInput | PendingEntry


class PendingFile:
    """Stores the pending records of one session file. Only the holder of its lock may write."""

    def __init__(
        self, agent_dir: Path, session_id: str, session_file: Path, folder: str = PENDING
    ) -> None:
        self._session_id = session_id
        self._session_file = os.path.realpath(session_file)
        # A copy of a session keeps its id, so the name needs the path as well.
        name = f"{digest(session_id)}-{digest(self._session_file)}.jsonl"
        self.path = own_dir(agent_dir, folder) / name
        self.records: dict[str, Pending] = {}
        """The records are keyed by entry id, in the order in which they were accepted."""
        self._sizes: dict[str, int] = {}
        self._live_bytes = 0
        self._file_bytes = 0
        self._unwritten: list[bytes] = []
        self._is_damaged = False
        # The run's file needs none: whatever it lacks, no call runs twice.
        has_share = folder == PENDING
        self._reserve = Reserve(agent_dir, folder, session_id, session_file) if has_share else None

    def read(self, *, whole_lines_only: bool = False) -> str | None:
        """Reads the records without changing the file. Returns what is wrong with it, if any."""
        try:
            data = self.path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            return f"could not be read ({error.strerror})"
        self._file_bytes = len(data) if data.endswith(b"\n") else -1
        if whole_lines_only:
            data = data[: data.rfind(b"\n") + 1]
        damaged = []
        for number, line in enumerate(data.splitlines(), 1):
            try:
                fields = decode_json(line)
                if "version" not in fields:
                    self._apply(fields, len(line))
                elif fields["version"] != _VERSION:
                    return "was written by another version of pi-rpc"
            except (ValueError, TypeError, KeyError):
                damaged.append(number)
        return f"is damaged, first on line {damaged[0]}" if damaged else None

    def read_reserve(self) -> None:
        """Reads the lines that a full disk kept from the file. They come after its own."""
        for line in self._reserve.load() if self._reserve else ():
            with suppress(ValueError, TypeError, KeyError):
                self._apply(decode_json(line), len(line))
                self._unwritten.append(line)

    def load(self, stored_ids: Container[str]) -> list[Diagnostic]:
        """Loads the records that an earlier process left, except those in the session's file."""
        was_moved = self._follow_moved_session()
        problem = self.read()
        self._is_damaged = problem is not None
        self.read_reserve()
        self.note_stored([entry_id for entry_id in self.records if entry_id in stored_ids])
        self.try_to_save()
        if was_moved and self.records and not self._is_damaged:
            with suppress(OSError):
                self._write_anew()  # Its first line still names the old path.
        if problem is None:
            return []
        message = (
            f"The file of this session's queued input {problem}, so some input may be missing. "
            f"The original is kept as a .bak file beside {self.path}."
        )
        return [Diagnostic(severity="warning", message=message, path=str(self.path))]

    def load_unless_damaged(self) -> None:
        """Loads all the records or none. A last line that a kill cut short is no damage."""
        was_moved = self._follow_moved_session()
        if self.read(whole_lines_only=True):
            self.note_stored(list(self.records))
            self._file_bytes = -1  # So the next save replaces it.
        elif was_moved:
            with suppress(OSError):
                self._write_anew()

    def add(self, record: Pending) -> None:
        """Writes a record, or raises `StorageFailedError` with nothing changed."""
        self.hold(record)
        try:
            self.save()
        except StorageFailedError:
            self._unwritten.pop()
            self._forget(record.entry_id)
            self.try_to_save()
            raise

    def hold(self, record: Pending) -> None:
        """Keeps a record in memory until the next save."""
        line = _line_of(record)
        self._remember(record, len(line))
        self._unwritten.append(line)

    def remove(self, entry_ids: Iterable[str]) -> None:
        """Withdraws records whose entries will never be written. The next save records it."""
        for entry_id in entry_ids:
            if self._forget(entry_id):
                self._unwritten.append(encode_json({"removed": entry_id}) + b"\n")

    def note_stored(self, entry_ids: Iterable[str]) -> None:
        """Forgets the records of entries that are now in the session's file. Nothing is written."""
        for entry_id in entry_ids:
            self._forget(entry_id)

    def save(self) -> None:
        """Brings the file up to date, or raises `StorageFailedError`."""
        try:
            if self._is_damaged:
                self._set_aside()
            if not self.records:
                if self._file_bytes:
                    self.path.unlink(missing_ok=True)
                self._file_bytes = 0
            elif self._unwritten and not self._append():
                self._write_anew()
            self._unwritten.clear()
            self._keep_unwritten()
            if self._file_bytes > 2 * self._live_bytes + _SPARE_BYTES:
                with suppress(OSError):  # The longer file is just as true.
                    self._write_anew()
        except OSError as error:
            raise StorageFailedError(self.path, error) from error

    def try_to_save(self) -> None:
        try:
            self.save()
        except StorageFailedError:
            self._keep_unwritten()

    def sync(self) -> None:
        """Waits until what was saved is on the disk. This may run beside the other methods."""
        if self._file_bytes:
            try:
                sync_path(self.path)
                sync_path(self.path.parent)
            except FileNotFoundError:
                return
            except OSError as error:
                raise StorageFailedError(self.path, error) from error

    def _keep_unwritten(self) -> None:
        if self._reserve:
            self._reserve.keep(b"".join(self._unwritten))

    def _apply(self, fields: JsonObject, size: int) -> None:
        if "removed" in fields:
            self._forget(fields["removed"])
        else:
            self._remember(_parse(fields), size)

    def _append(self) -> bool:
        """Adds the unwritten lines. Returns false if the file is not as we left it."""
        make_private_dirs(self.path.parent)
        descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        with os.fdopen(descriptor, "ab", buffering=0) as file:
            size = os.fstat(descriptor).st_size
            if size != self._file_bytes:
                return False
            data = b"".join(self._unwritten if size else [self._header(), *self._unwritten])
            written = 0
            try:
                while written < len(data):
                    written += file.write(memoryview(data)[written:])
            except OSError:
                if size:
                    file.truncate(size)
                else:
                    self.path.unlink()
                raise
        self._file_bytes += written
        return True

    def _write_anew(self) -> None:
        data = b"".join([self._header(), *map(_line_of, self.records.values())])
        replace_file(self.path, data, mode=0o600)
        self._file_bytes = len(data)

    def _set_aside(self) -> None:
        with claimed(self.path.with_suffix(".bak")) as copy:
            if self.records:
                shutil.copyfile(self.path, copy)
                self._write_anew()
                self._unwritten.clear()
            else:
                self.path.replace(copy)
                self._file_bytes = 0
        self._is_damaged = False

    def _follow_moved_session(self) -> bool:
        """Takes over the records of this session at a path that no longer holds it."""
        with suppress(OSError):
            for other in self.path.parent.glob(f"{digest(self._session_id)}-*.jsonl"):
                if not self.path.exists() and _id_in_session_file_of(other) != self._session_id:
                    other.rename(self.path)
                    return True
        return False

    def _header(self) -> bytes:
        return encode_json({"version": _VERSION, "session": self._session_file}) + b"\n"

    def _remember(self, record: Pending, size: int) -> None:
        self._forget(record.entry_id)
        self.records[record.entry_id], self._sizes[record.entry_id] = record, size
        self._live_bytes += size

    def _forget(self, entry_id: str) -> bool:
        self._live_bytes -= self._sizes.pop(entry_id, 0)
        return self.records.pop(entry_id, None) is not None


def message_fields(message: object) -> JsonObject:
    """Returns the type and payload of the entry that stores a message."""
    given = cast("JsonObject", message)
    if given["role"] != "custom":
        return {"type": "message", "message": message}
    payload = {key: value for key, value in given.items() if key != "role"}
    return {**payload, "type": "custom_message"}


def _line_of(record: Pending) -> bytes:
    fields: JsonObject = {"entryId": record.entry_id}
    if isinstance(record, PendingInput):
        fields |= {"item": record.item.to_json(), "message": record.message}
    else:
        fields |= {"entry": record.fields}
    try:
        return encode_json(fields) + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidParamsError("entry", f"cannot be stored as JSON: {error}.") from None


def _parse(fields: JsonObject) -> Pending:
    """Parses a record, or raises `ValueError`, `TypeError` or `KeyError` if it is not whole."""
    entry_id = fields["entryId"]
    if not isinstance(entry_id, str):
        raise TypeError("the id is not text")
    if "entry" in fields:
        kind = fields["entry"]["type"]
        if not isinstance(kind, str) or kind in ("session", "compaction"):
            raise ValueError("no such entry ever waits")
        return PendingEntry(entry_id, fields["entry"])
    message = fields["message"]
    entry = new_entry(message_fields(message), entry_id, None)
    is_input = message["role"] in ("user", "custom") and isinstance(message["content"], str | list)
    if not is_input or message_of(entry) is None or loses_content(entry):
        raise ValueError("the message cannot be sent")
    return PendingInput(entry_id, QueueItem.model_validate(fields["item"]), message)


def _id_in_session_file_of(pending_file: Path) -> str | None:
    with suppress(PiRpcError, ValueError, TypeError, KeyError), pending_file.open("rb") as file:
        header = read_header(Path(decode_json(file.readline())["session"]))
        return header["id"] if header else None
    return None
