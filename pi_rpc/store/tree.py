"""The entries of a session, indexed. It does no I/O and expects sound links (see `repair`)."""

import re
from collections.abc import Iterable, Iterator
from itertools import count
from operator import itemgetter
from typing import cast

from pi_rpc.store.layout import new_entry_id
from pi_rpc.store.normalize import message_of
from pi_rpc.types.clock import now_ms, to_iso
from pi_rpc.types.entries import Entry, LabelEntry
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject

LEAF_MARKER = "pi-rpc.leaf"


def is_marker(entry: Entry) -> bool:
    """Whether the entry only records that the leaf moved to its parent."""
    return entry["type"] == "custom" and entry.get("customType") == LEAF_MARKER


def marker_fields() -> JsonObject:
    return {"type": "custom", "customType": LEAF_MARKER}


def new_entry(fields: JsonObject, entry_id: str, parent_id: str | None) -> Entry:
    node = {"id": entry_id, "parentId": parent_id, "timestamp": to_iso(now_ms())}
    # The first `node` fixes the order of the keys, and the second their values.
    return cast(Entry, {"type": fields["type"]} | node | fields | node)


def changed(entry: Entry, **fields: object) -> Entry:
    """A copy with other values. Entries are shared, and so never altered."""
    return cast(Entry, {**entry, **fields})


def positions_of(entries: Iterable[Entry]) -> dict[str, int]:
    return dict(zip(map(itemgetter("id"), entries), count()))


class EntryTree:
    def __init__(
        self, entries: Iterable[Entry] = (), positions: dict[str, int] | None = None
    ) -> None:
        self.entries = list(entries)
        self.name: str | None = None
        self.labels: dict[str, str] = {}
        self._label_entries: dict[str, LabelEntry] = {}
        self._positions = positions or positions_of(self.entries)
        for entry in self.entries:
            if entry["type"] != "message":
                self._note(entry)

    def __contains__(self, entry_id: object) -> bool:
        return entry_id in self._positions

    def __getitem__(self, entry_id: str) -> Entry:
        return self.entries[self.position(entry_id)]

    def position(self, entry_id: str) -> int:
        try:
            return self._positions[entry_id]
        except KeyError:
            raise NotFoundError("entry", entry_id, "Use an id from this session's tree.") from None

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self._positions[entry["id"]] = len(self.entries) - 1
        self._note(entry)

    def resolve(self, entry_id: str | None) -> str | None:
        """The id itself, or for a marker the id that it stands for."""
        while entry_id is not None and is_marker(entry := self[entry_id]):
            entry_id = entry["parentId"]
        return entry_id

    def parent_of(self, entry_id: str) -> str | None:
        own_id = self.resolve(entry_id)
        return None if own_id is None else self.resolve(self[own_id]["parentId"])

    def landing(self) -> str | None:
        """The leaf of one who opens a file of these entries."""
        return self.resolve(self.entries[-1]["id"]) if self.entries else None

    def ancestry(self, entry_id: str | None) -> Iterator[Entry]:
        """The entry, then its parent and so on up to the root, markers included."""
        entries, positions = self.entries, self._positions
        if entry_id is not None:
            self.position(entry_id)  # Only the caller's id can be unknown.
        while entry_id is not None:
            entry = entries[positions[entry_id]]
            yield entry
            entry_id = entry["parentId"]

    def kept_boundary(self, entry_id: str) -> str:
        boundary = self.resolve(entry_id) or entry_id
        for entry in self.ancestry(self[boundary]["parentId"]):
            if message_of(entry) is not None:  # A compaction gives one too.
                break
            if not is_marker(entry):
                boundary = entry["id"]
        return boundary

    def extract(self, leaf_id: str | None) -> list[Entry]:
        """One path as a session of its own: no markers, and only the labels now in force."""
        path: list[Entry] = []
        pending: list[str] = []
        stand_ins: dict[str | None, str] = {}  # For each id, the first entry from there to stay.
        for entry in reversed(list(self.ancestry(leaf_id))):
            pending.append(entry["id"])
            if entry["type"] == "label" or is_marker(entry):
                continue
            stand_ins |= dict.fromkeys(pending, entry["id"])
            pending.clear()
            if entry["type"] == "compaction":
                boundary = stand_ins.get(boundary_of(entry), entry["id"])
                entry = changed(entry, firstKeptEntryId=boundary)
            path.append(changed(entry, parentId=path[-1]["id"] if path else None))
        for target in [entry["id"] for entry in path if entry["id"] in self.labels]:
            links = {"id": new_entry_id(self), "parentId": path[-1]["id"], "targetId": target}
            path.append(changed(self._label_entries[target], **links))
        return path

    def _note(self, entry: Entry) -> None:
        if entry["type"] == "session_info":
            name = entry.get("name")
            line = re.sub(r"[\r\n]+", " ", name) if isinstance(name, str) else ""
            self.name = line.strip() or None
        elif entry["type"] == "label":
            self._note_label(entry)

    def _note_label(self, entry: LabelEntry) -> None:
        named, label = entry.get("targetId"), entry.get("label")
        target = self.resolve(named) if isinstance(named, str) and named in self else None
        if target and label and isinstance(label, str):
            self._label_entries[target] = entry
            self.labels[target] = label
        elif target:
            self.labels.pop(target, None)


def boundary_of(entry: Entry) -> str | None:
    """The id of the first entry that a compaction keeps."""
    boundary = entry.get("firstKeptEntryId") if entry["type"] == "compaction" else None
    return boundary if isinstance(boundary, str) else None
