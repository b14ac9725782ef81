"""`SessionManager` holds one session's tree, leaf, context and file, and takes snapshots of it."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import EllipsisType, MappingProxyType
from typing import Self, cast

from pi_rpc.store.layout import (
    file_in,
    listed_folder,
    new_entry_id,
    new_header,
    project_folder,
    worktree_of,
)
from pi_rpc.store.model_context import ContextProjection, SessionContext
from pi_rpc.store.normalize import message_of, role_of
from pi_rpc.store.pending import Pending, PendingEntry, PendingFile, PendingInput, message_fields
from pi_rpc.store.tree import (
    EntryTree,
    TreeNode,
    boundary_of,
    is_marker,
    marker_fields,
    new_entry,
    outline,
)
from pi_rpc.store.writer import SessionWriter, to_lines
from pi_rpc.types.collector import collect_when_idle
from pi_rpc.types.entries import Entry, HeaderWorktree, Note, SessionHeader
from pi_rpc.types.errors import (
    InvalidParamsError,
    InvalidRequestError,
    PiRpcError,
    StorageFailedError,
    StrPath,
)
from pi_rpc.types.jsonio import JsonObject, decode_json
from pi_rpc.types.messages import Message
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.locations import absolute, default_agent_dir


@dataclass(frozen=True)
class SessionSnapshot:
    """Holds a session at one instant. Nothing can alter it, since each read gives a fresh copy."""

    leaf_id: str | None
    cwd: Path
    _header: bytes = field(repr=False)
    _entries: bytes = field(repr=False)

    @property
    def header(self) -> SessionHeader:
        return cast(SessionHeader, decode_json(self._header))

    @property
    def entries(self) -> list[Entry]:
        return [decode_json(line) for line in self._entries.splitlines()]


class SessionManager:
    """Holds an append-only tree of entries. The leaf is the parent of the next entry.

    Get one from `create`, `open`, `in_memory` or `restore`, and close it when done. Treat the
    entries and messages that it gives as read-only. Every method blocks; `sync`, `fork`,
    `snapshot`, `tree_nodes` and `to_jsonl` may run in one thread while another appends.
    """

    def __init__(
        self,
        header: SessionHeader,
        cwd: Path,
        tree: EntryTree | None = None,
        writer: SessionWriter | None = None,
    ) -> None:
        self._header = header
        self._cwd = cwd
        self._writer = writer
        self._diagnostics = writer.diagnostics if writer else []
        self._tree = tree or EntryTree()
        self._leaf_id = self._tree.resume_leaf()
        self._projection = ContextProjection(self._tree, self._leaf_id)
        self._unrepaired: Mapping[str, Entry] = {}
        self._written = len(self._tree.entries) if writer and writer.has_header else 0
        self._buffering = not (writer and writer.has_header)
        self._pending = writer and PendingFile(writer.agent_dir, header["id"], writer.path)
        self._file_is_for_pending = False
        self._closed = False
        self._mutex = threading.RLock()

    @classmethod
    def create(
        cls,
        cwd: StrPath,
        session_dir: StrPath | None = None,
        *,
        agent_dir: StrPath | None = None,
        parent_session: StrPath | None = None,
        worktree: HeaderWorktree | None = None,
    ) -> Self:
        """Starts a stored session, by default in pi's folder for `cwd`. It has no file as yet."""
        cwd, home = absolute(cwd), absolute(agent_dir or default_agent_dir())
        header = new_header(cwd, parent_session, worktree)
        folder = absolute(session_dir) if session_dir else project_folder(home, cwd)
        return cls(header, cwd, writer=SessionWriter(file_in(folder, header), header, home))

    @classmethod
    def in_memory(
        cls, cwd: StrPath | None = None, *, worktree: HeaderWorktree | None = None
    ) -> Self:
        """Starts a session that never touches the disk."""
        cwd = absolute(cwd or ".")
        return cls(new_header(cwd, None, worktree), cwd)

    @classmethod
    def open(
        cls, path: StrPath, *, cwd: StrPath | None = None, agent_dir: StrPath | None = None
    ) -> Self:
        """Locks and loads a session file. `cwd` replaces the header's, in this process only.

        Raises `NotFoundError`, `InvalidSessionError`, `SessionLockedError` or
        `StorageFailedError`. Damage that could be worked around is in `diagnostics`. Entries that
        were waiting for the end of a turn when their process died are appended now.
        """
        home = absolute(agent_dir or default_agent_dir())
        writer, found = SessionWriter.open(absolute(path), cwd, home)
        directory = absolute(cwd or writer.header["cwd"])
        written = len(found.tree.entries)
        writer.add_unwritten(found.tree)
        manager = cls(writer.header, directory, found.tree, writer)
        manager._unrepaired, manager._written = found.unrepaired, written
        manager._load_pending()
        return manager

    @classmethod
    def restore(cls, snapshot: SessionSnapshot) -> Self:
        """Returns a memory-only session with the snapshot's id, entries and leaf."""
        manager = cls(snapshot.header, snapshot.cwd, EntryTree(snapshot.entries))
        manager.branch(snapshot.leaf_id)
        return manager

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def session_id(self) -> str:
        return self._header["id"]

    @property
    def session_file(self) -> Path | None:
        """Returns the path where the session is or will be stored, or `None` if it is in memory."""
        return self._writer.path if self._writer else None

    @property
    def cwd(self) -> Path:
        return self._cwd

    @property
    def header(self) -> SessionHeader:
        return self._header

    @property
    def name(self) -> str | None:
        return self._tree.name

    @property
    def labels(self) -> Mapping[str, str]:
        """Returns the labels by entry id."""
        return MappingProxyType(self._tree.labels)

    @property
    def leaf_id(self) -> str | None:
        """Returns the leaf's id, which is never a marker's, or `None` before the first entry."""
        return self._leaf_id

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """Returns what was wrong with the file and what was done. Any write may add to the list."""
        return self._diagnostics

    @property
    def context(self) -> SessionContext:
        """Returns the conversation at the leaf. It is always one object, kept up to date."""
        return self._projection.context

    def reserve_id(self) -> str:
        """Returns an id to announce now and pass to `append` later."""
        while True:
            entry_id = new_entry_id(self._tree)
            if not self._pending or entry_id not in self._pending.records:
                return entry_id

    def pending_inputs(self) -> list[PendingInput]:
        """Returns the prompts and queued items that were accepted and are not in the file."""
        records = self._pending.records.values() if self._pending else ()
        return [record for record in records if isinstance(record, PendingInput)]

    def add_pending(
        self, record: Pending, *, create_file: bool, keep_on_failure: bool = False
    ) -> None:
        """Keeps a record on the disk until its entry is appended or it is removed.

        A session with no file could not be resumed, so it gets one if `create_file`; otherwise the
        record is saved once it has one. If the disk fails, `StorageFailedError` is raised and the
        record never existed; with `keep_on_failure` it is saved when there is room.
        """
        with self._mutex:
            if not self._pending:
                return
            self._refuse_if_closed()
            try:
                if self._buffering and create_file:
                    self._write()
                    self._buffering, self._file_is_for_pending = False, True
                if self._buffering:
                    self._pending.hold(record)
                else:
                    self._pending.add(record)
            except StorageFailedError:
                if keep_on_failure:
                    self._pending.hold(record)
                    if not self._buffering:
                        self._pending.try_to_save()
                raise

    def remove_pending(self, entry_ids: Iterable[str]) -> None:
        """Withdraws records. If the disk fails, that is saved when there is room."""
        with self._mutex:
            if self._pending and not self._closed:
                self._pending.remove(entry_ids)
                if not self._buffering:
                    self._pending.try_to_save()

    def append(
        self, fields: JsonObject, *, entry_id: str | None = None, keep_on_failure: bool = False
    ) -> Entry:
        """Adds a child of the leaf and makes it the leaf. `fields` are its type and payload.

        If the disk fails, `StorageFailedError` is raised and the entry never existed; with
        `keep_on_failure` it is in the tree, and is written ahead of any later one.
        """
        with self._mutex:
            self._refuse_if_closed()
            entry, line = self._build(fields, entry_id or self.reserve_id())
            self._buffering = self._buffering and role_of(entry) != "assistant"
            try:
                if not self._buffering:
                    self._write(line, entry["id"])
            except PiRpcError:
                if keep_on_failure:
                    self._add(entry)
                    if self._writer:
                        self._writer.keep_unwritten(self._tree.entries[self._written :])
                raise
            self._add(entry)
            return entry

    def append_message(
        self, message: Message, *, entry_id: str | None = None, notes: Sequence[Note] = ()
    ) -> Entry:
        """Appends a message with `keep_on_failure`. The message must not be changed afterwards."""
        fields = message_fields(message) | ({"notes": list(notes)} if notes else {})
        return self.append(fields, entry_id=entry_id, keep_on_failure=True)

    def branch(self, entry_id: str | None) -> None:
        """Moves the leaf, to before the first entry if `None`. Nothing is written."""
        with self._mutex:
            self._leaf_id = self._tree.resolve(entry_id)
            self._projection.move(self._tree, self._leaf_id)

    def mark_leaf(self) -> None:
        """Records the leaf with a marker, if the session would otherwise resume elsewhere."""
        with self._mutex:
            try:
                if not self._buffering:
                    self.flush()  # Another program may have appended to the file.
            finally:
                if self._tree.resume_leaf() != self._leaf_id:
                    self.append(marker_fields(), keep_on_failure=True)

    def flush(self) -> None:
        """Writes the unwritten entries. Until this or the first reply, they stay in memory."""
        with self._mutex:
            self._refuse_if_closed()
            self._buffering = False
            self._write()

    def sync(self) -> None:
        """Flushes, and waits for the disk. A session with no message so far still gets no file."""
        with self._mutex:
            if not self._writer or self._closed:
                return
            if self._buffering and not any(map(role_of, self._tree.entries)):
                return
            self.flush()
        self._writer.sync()  # Slow, so an append must not have to wait for it.
        if self._pending:
            self._pending.sync()

    def close(self) -> None:
        """Syncs, and then unlocks the file even if the sync failed. Reading still works."""
        collect_when_idle()
        with self._mutex:
            if self._writer:
                try:
                    self.sync()
                    self._remove_file_if_unused(self._writer)
                except StorageFailedError as error:
                    unwritten = self._tree.entries[self._written :]
                    raise self._writer.rescue(error, unwritten, self.to_jsonl) from error
                finally:
                    if self._pending and not self._buffering and not self._closed:
                        self._pending.try_to_save()  # There may be room for it, if not for entries.
                    self._closed = True
                    self._writer.close()

    def get_entry(self, entry_id: str) -> Entry:
        """Returns an entry, or raises `NotFoundError`. A marker's id gives its parent, if any."""
        return self._tree[self._tree.resolve(entry_id) or entry_id]

    def get_entries(self, after: str | None = None, limit: int | None = None) -> list[Entry]:
        """Returns the entries of all branches as stored, in file order, markers included."""
        tree = self._tree
        start = 0 if after is None else tree.position(after) + 1
        page = tree.entries[start : None if limit is None else start + limit]
        unrepaired = self._unrepaired
        return [unrepaired.get(entry["id"], entry) for entry in page] if unrepaired else page

    def notable_entries(self) -> Iterator[Entry]:
        """Yields the entries of all branches, except for messages with no details or notes."""
        return self._tree.notable_entries()

    def notable_newest_first(self) -> Iterator[Entry]:
        """Yields the branch's notable entries. This is quick however long the branch is."""
        return self._tree.notable_ancestry(self._leaf_id)

    def get_branch(self, leaf_id: str | EllipsisType | None = ...) -> list[Entry]:
        """Returns the path from the root to an entry, by default the leaf, without markers."""
        ancestry = self._tree.ancestry(self._leaf_id if leaf_id is ... else leaf_id)
        return [entry for entry in ancestry if not is_marker(entry)][::-1]

    def entries_newest_first(self) -> Iterator[Entry]:
        """Yields the branch's entries as they are stored, markers included."""
        return self._tree.ancestry(self._leaf_id)

    def messages_newest_first(self) -> Iterator[tuple[str, Message]]:
        """Yields the branch's messages with their entry ids, compacted ones included."""
        for entry in self._tree.ancestry(self._leaf_id):
            if message := message_of(entry):
                yield entry["id"], message

    def parent_of(self, entry_id: str) -> str | None:
        """Returns the parent's id, looking through markers and across damaged lines."""
        return self._tree.parent_of(entry_id)

    def kept_boundary(self, entry_id: str) -> str:
        """Returns the `firstKeptEntryId` for a cut at this entry.

        That is the earliest of the entries just before it that give no message, or else itself.
        """
        return self._tree.kept_boundary(entry_id)

    def build_session_context(self) -> SessionContext:
        """Returns a context equal to `context`, built afresh and not kept up to date."""
        return ContextProjection(self._tree, self._leaf_id).context

    def tree_nodes(self) -> list[TreeNode]:
        """Returns every entry but the markers, in brief and in file order."""
        return outline(self._tree)

    def fork(self, leaf_id: str | None, worktree: HeaderWorktree | None = None) -> Self:
        """Copies the path to an entry into a new session, stored beside this one or in memory."""
        with self._mutex:
            entries = self._tree.extract(leaf_id)
        worktree = worktree or worktree_of(self._header)
        header, writer = new_header(self._cwd, self.session_file, worktree), None
        if source := self._writer:
            writer = SessionWriter(
                file_in(listed_folder(source.path), header), header, source.agent_dir
            )
            if any(map(message_of, entries)):
                writer.create(entries)
        return type(self)(header, self._cwd, EntryTree(entries), writer)

    def snapshot(self) -> SessionSnapshot:
        """Returns a copy for `restore` that nothing can alter."""
        with self._mutex:
            entries, leaf_id = list(self._tree.entries), self._leaf_id
        return SessionSnapshot(leaf_id, self._cwd, to_lines([self._header]), to_lines(entries))

    def to_jsonl(self) -> bytes:
        """Returns the whole session as a file that opens on the same leaf."""
        with self._mutex:
            entries = list(self._tree.entries)
            if self._tree.resume_leaf() != self._leaf_id:
                entries.append(new_entry(marker_fields(), self.reserve_id(), self._leaf_id))
        return to_lines([self._header, *entries])

    def _build(self, fields: JsonObject, entry_id: str) -> tuple[Entry, bytes]:
        if not isinstance(fields.get("type"), str) or fields["type"] == "session":
            raise InvalidParamsError("type", "an entry needs a type, other than 'session'.")
        if entry_id in self._tree:
            raise InvalidParamsError("entry_id", f"'{entry_id}' is taken. Use reserve_id().")
        entry, line = _as_stored(new_entry(fields, entry_id, self._leaf_id))
        boundary = boundary_of(entry)
        if entry["type"] == "compaction" and boundary != entry_id and boundary not in self._tree:
            raise InvalidParamsError("firstKeptEntryId", f"there is no entry '{boundary}'.")
        return entry, line

    def _add(self, entry: Entry) -> None:
        self._tree.add(entry)
        if not is_marker(entry):
            self._leaf_id = entry["id"]
            self._projection.advance(self._tree, entry)

    def _write(self, line: bytes = b"", entry_id: str = "") -> None:
        """Writes the unwritten entries, and then the line of one that is about to be added."""
        if not (writer := self._writer):
            return
        waiting = self._tree.entries[self._written :]
        if not writer.is_unchanged():
            stored = writer.recover(self._tree.entries[: self._written], waiting)
            self._tree, self._written = EntryTree(stored + waiting), len(stored)
        if waiting or line or not writer.has_header:
            writer.append(to_lines(waiting) + line)
            self._written += len(waiting) + bool(line)
        if self._pending:
            self._pending.note_stored([*(entry["id"] for entry in waiting), entry_id])
            self._pending.try_to_save()

    def _load_pending(self) -> None:
        if not self._pending or self._buffering:
            return
        self._diagnostics += self._pending.load(self._tree)
        if self._written < len(self._tree.entries):
            with suppress(StorageFailedError):  # They stay in the reserve.
                self._write()
        for record in list(self._pending.records.values()):
            if isinstance(record, PendingEntry):
                with suppress(StorageFailedError):  # The next write meets it again, and reports it.
                    self.append(record.fields, entry_id=record.entry_id, keep_on_failure=True)

    def _remove_file_if_unused(self, writer: SessionWriter) -> None:
        """Removes a file made only for input since withdrawn, so `--continue` cannot find it."""
        if self._closed or not self._file_is_for_pending or not writer.is_unchanged():
            return
        has_pending = self._pending and self._pending.records
        if not has_pending and not any(map(message_of, self._tree.entries)):
            with suppress(OSError):
                writer.path.unlink()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise InvalidRequestError(f"{self.session_file} is closed. Open it again to add to it.")


def _as_stored(entry: Entry) -> tuple[Entry, bytes]:
    """Returns a copy of the entry as a later open will read it, and its line in the file."""
    try:
        line = to_lines([entry])
        stored = decode_json(line)
        message = entry.get("message")
        if isinstance(message, dict) and message == stored["message"]:
            # Callers know a message by its identity. Its details may be a tool's live state.
            if "details" in message:
                message["details"] = stored["message"]["details"]
            stored["message"] = message
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidParamsError(entry["type"], f"cannot be stored as JSON: {error}.") from None
    return stored, line
