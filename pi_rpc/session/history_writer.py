"""Writes a session's entries, and holds back those that must wait for a safe point."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, cast

import anyio

from pi_rpc.session.event_hub import Diagnostics, EventHub
from pi_rpc.session.phase import Phases
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.pending import PendingEntry, message_fields
from pi_rpc.store.tree import TreeNode
from pi_rpc.types.entries import Entry, Note
from pi_rpc.types.errors import InvalidParamsError, StorageFailedError
from pi_rpc.types.events import EntryAppended, MessageEnd, MessageStart, SessionInfoChanged
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import BashExecutionMessage, CustomMessage, Message
from pi_rpc.types.state import Diagnostic

# An extension's entries are news to a front end; it asked for the others itself.
_ANNOUNCED_TYPES = ("custom", "context_edit")


class _Deferred(NamedTuple):
    entry_id: str
    entry: JsonObject | None = None
    message: CustomMessage | BashExecutionMessage | None = None


class HistoryWriter:
    """Writes a session's entries. During an activity, writes from outside wait for a safe point.

    So nothing can come between a tool call and its result, be overtaken by the reply in flight,
    or land on a branch that is being left. Meanwhile it is on the disk, so a kill loses none.
    """

    def __init__(
        self,
        manager: SessionManager,
        events: EventHub,
        phases: Phases,
        diagnostics: Diagnostics,
    ) -> None:
        self._manager = manager
        self._events = events
        self._phases = phases
        self._diagnostics = diagnostics
        self._deferred: list[_Deferred] = []

    @property
    def name(self) -> str | None:
        """Returns the session's name. A new one shows at once, though its entry may wait."""
        waiting = self._deferred_entries("session_info")
        return waiting[-1].get("name") if waiting else self._manager.name

    @property
    def waiting_usage(self) -> list[Entry]:
        """Returns the unwritten `usage` entries of children that run, or have just ended."""
        return cast("list[Entry]", self._deferred_entries("usage"))

    def rename(self, name: str | None) -> None:
        name = re.sub(r"[\r\n]+", " ", name or "").strip() or None
        self.add_entry({"type": "session_info", **({"name": name} if name else {})})
        self._events.emit_now(SessionInfoChanged(name=name))

    def label(self, entry_id: str, label: str | None) -> None:
        if not isinstance(label, str | None):  # Refused now, since the write may be put off.
            raise InvalidParamsError("label", "must be text")
        fields = {"type": "label", "targetId": self._manager.get_entry(entry_id)["id"]}
        self.add_entry(fields | {"label": label} if label else fields)

    def tree(self) -> list[TreeNode]:
        waiting = {e["targetId"]: e.get("label") for e in self._deferred_entries("label")}
        return [
            node.model_copy(update={"label": waiting[node.id]}) if node.id in waiting else node
            for node in self._manager.tree_nodes()
        ]

    def store_message(self, message: Message, entry_id: str, notes: Sequence[Note] = ()) -> None:
        """Announces and appends in one step, so that the line precedes the event."""
        self._events.deliver(MessageEnd(message=message, entry_id=entry_id))
        self._append_message(message, entry_id, notes)

    def add_message(self, message: CustomMessage | BashExecutionMessage) -> None:
        if self._phases.holder:
            entry_id = self.save_for_later(message_fields(message))
            self._deferred.append(_Deferred(entry_id, message=message))
        else:
            self._store_outside_message(message, self._manager.reserve_id())

    def add_entry(self, fields: JsonObject) -> None:
        """Appends at the next safe point. If the disk fails, nothing changes."""
        if self._phases.holder:
            record = PendingEntry(self._manager.reserve_id(), fields)
            self._manager.add_pending(record, create_file=False)
            self._deferred.append(_Deferred(record.entry_id, entry=fields))
        else:
            self.append(fields)

    def add_or_replace_entry(self, fields: JsonObject, replacing: str | None) -> str:
        """Adds an entry at the next safe point, in place of `replacing`. Returns its id."""
        entry_id = self.save_for_later(fields, replacing)
        self._deferred = [each for each in self._deferred if each.entry_id != entry_id]
        self._deferred.append(_Deferred(entry_id, entry=fields))
        return entry_id

    def save_for_later(self, fields: JsonObject, entry_id: str | None = None) -> str:
        """Keeps a pending entry, in memory if the disk fails. Returns the id that it will get."""
        record = PendingEntry(entry_id or self._manager.reserve_id(), fields)
        with suppress(StorageFailedError):  # The append will meet it again, and report it.
            self._manager.add_pending(record, create_file=False, keep_on_failure=True)
        return record.entry_id

    def append(self, fields: JsonObject, entry_id: str | None = None) -> Entry:
        """Appends now, or raises `StorageFailedError` with nothing changed."""
        with self._watching_the_file():
            entry = self._manager.append(fields, entry_id=entry_id)
        self._announce(entry)
        return entry

    def append_or_hold(self, fields: JsonObject, entry_id: str | None = None) -> None:
        """Appends now; if the disk fails, the entry waits in memory."""
        entry_id = entry_id or self._manager.reserve_id()
        with self._surviving_failure():
            self._manager.append(fields, entry_id=entry_id, keep_on_failure=True)
        self._announce(self._manager.get_entry(entry_id))

    def hide(self, entry_id: str) -> None:
        """Removes a message from the model's context. It stays in the file."""
        self.append_or_hold({"type": "context_edit", "targetId": entry_id, "replacement": None})

    def move_behind_results(self, reply_id: str) -> None:
        """Moves what was added after a reply to the next safe point, behind the calls' results.

        pi cannot send a history in which a message stands between a call and its result.
        """
        context = self._manager.context
        if reply_id not in context.entry_ids:
            return
        after = context.entry_ids.index(reply_id) + 1
        for entry_id, message in [*zip(context.entry_ids, context.messages, strict=True)][after:]:
            if message["role"] == "custom" or message["role"] == "bashExecution":
                self.add_message(message.copy())
                self.hide(entry_id)

    def write_deferred(self, *, shell_results: bool) -> None:
        """Writes what was waiting.

        The user's shell results wait for the run's end, or the model might take one for its own.
        """
        held = []
        while self._deferred:  # A listener may add to it on hearing of a write.
            each = self._deferred.pop(0)
            if each.entry:
                self.append_or_hold(each.entry, each.entry_id)
            elif each.message and (shell_results or each.message["role"] == "custom"):
                self._store_outside_message(each.message, each.entry_id)
            else:
                held.append(each)
        self._deferred = held

    async def sync(self) -> None:
        """Waits until all that was written is on the disk."""
        if self._manager.session_file:
            with self._surviving_failure():
                await anyio.to_thread.run_sync(self._manager.sync)

    def _deferred_entries(self, entry_type: str) -> list[JsonObject]:
        return [d.entry for d in self._deferred if d.entry and d.entry["type"] == entry_type]

    def _store_outside_message(self, message: Message, entry_id: str) -> None:
        self._events.emit_now(MessageStart(message=message))
        self._events.emit_now(MessageEnd(message=message, entry_id=entry_id))
        self._append_message(message, entry_id)

    def _append_message(self, message: Message, entry_id: str, notes: Sequence[Note] = ()) -> None:
        with self._surviving_failure():
            self._manager.append_message(message, entry_id=entry_id, notes=notes)
            self._manager.flush()

    def _announce(self, entry: Entry) -> None:
        if entry["type"] in _ANNOUNCED_TYPES:
            self._events.emit_now(EntryAppended(entry=entry))

    @contextmanager
    def _watching_the_file(self) -> Iterator[None]:
        known = len(self._manager.diagnostics)
        try:
            yield
            self._diagnostics.set_storage_trouble(None)
        finally:
            if len(self._manager.diagnostics) != known:
                self._diagnostics.announce()

    @contextmanager
    def _surviving_failure(self) -> Iterator[None]:
        try:
            with self._watching_the_file():
                yield
        except StorageFailedError as error:
            message = f"{error.message} New entries wait in memory until a write succeeds."
            self._diagnostics.set_storage_trouble(
                Diagnostic(severity="error", message=message, path=error.data["path"])
            )
            if self._phases.holder:
                self._phases.holder.storage_failed(error)
