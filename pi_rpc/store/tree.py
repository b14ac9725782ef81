"""Indexes the entries of a session as a tree, and outlines it for a front end to draw.

The tree does no I/O, and expects valid links (see `migrate_and_repair`). A marker is an entry that
only records a move of the leaf, so that the move survives a restart.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress, count
from operator import itemgetter
from typing import cast

from pi_rpc.store.layout import new_entry_id
from pi_rpc.store.normalize import message_of, role_of
from pi_rpc.types.attachments import typed_text
from pi_rpc.types.clock_and_ids import now_ms, to_iso
from pi_rpc.types.entries import Entry, LabelEntry
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, tool_calls_of
from pi_rpc.types.records import Record

LEAF_MARKER = "pi-rpc.leaf"

_PREVIEW_CHARS = 120
_PREVIEW_FIELDS = {
    "model_change": ("provider", "modelId"),
    "thinking_level_change": ("thinkingLevel",),
    "custom": ("customType",),
    "label": ("label",),
    "session_info": ("name",),
    "usage": ("kind",),
}


def is_marker(entry: Entry) -> bool:
    """Returns whether the entry only records that the leaf moved to its parent."""
    return entry["type"] == "custom" and entry.get("customType") == LEAF_MARKER


def marker_fields() -> JsonObject:
    return {"type": "custom", "customType": LEAF_MARKER}


def new_entry(fields: JsonObject, entry_id: str, parent_id: str | None) -> Entry:
    node = {"id": entry_id, "parentId": parent_id, "timestamp": to_iso(now_ms())}
    # The first `node` fixes the order of the keys, and the second their values.
    return cast(Entry, {"type": fields["type"]} | node | fields | node)


def with_fields(entry: Entry, **fields: object) -> Entry:
    """Returns a copy with other values. Entries are shared, and so never altered."""
    return cast(Entry, {**entry, **fields})


def positions_of(entries: Iterable[Entry]) -> dict[str, int]:
    return dict(zip(map(itemgetter("id"), entries), count()))


def is_notable(entry: Entry) -> bool:
    """Tells whether an entry is more than a prompt, a reply or a result with no details or notes.

    Whatever is read back from a whole branch, such as its plan or its jobs, is in those few.
    """
    message = entry.get("message")
    if entry["type"] != "message" or type(message) is not dict or "notes" in entry:
        return True
    return "details" in message or message.get("role") not in ("user", "assistant", "toolResult")


@dataclass
class TreeIndex:
    """Lets a long branch be searched without touching each of its entries, which is slow."""

    positions: dict[str, int] = field(default_factory=dict)
    notable: list[bool] = field(default_factory=list)
    earlier: list[int] = field(default_factory=list)
    """This has the position of an ancestor of each entry, with none that is notable in between."""

    @classmethod
    def of(cls, entries: list[Entry]) -> "TreeIndex":
        index = cls(positions_of(entries))  # A parent may come later in a file.
        index.extend(entries, map(index._parent_of, entries))
        return index

    def add(self, entry: Entry) -> None:
        self.extend([entry], [self._parent_of(entry)])
        self.positions[entry["id"]] = len(self.notable) - 1

    def extend(self, entries: Iterable[Entry], parents: Iterable[int]) -> None:
        """Links entries to the positions of their parents, with -1 for none."""
        notable, earlier = self.notable, self.earlier
        first = len(notable)
        notable += map(is_notable, entries)
        for own, parent in enumerate(parents, first):
            earlier.append(earlier[parent] if 0 <= parent < own and not notable[parent] else parent)

    def _parent_of(self, entry: Entry) -> int:
        return self.positions.get(entry["parentId"] or "", -1)


class EntryTree:
    def __init__(self, entries: Iterable[Entry] = (), index: TreeIndex | None = None) -> None:
        self.entries = list(entries)
        self.name: str | None = None
        self.labels: dict[str, str] = {}
        self._label_entries: dict[str, LabelEntry] = {}
        self._index = index or TreeIndex.of(self.entries)
        self._positions = self._index.positions
        for entry in self.notable_entries():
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
        self._index.add(entry)
        self._note(entry)

    def resolve(self, entry_id: str | None) -> str | None:
        """Returns the id itself, or for a marker the id that it stands for."""
        while entry_id is not None and is_marker(entry := self[entry_id]):
            entry_id = entry["parentId"]
        return entry_id

    def parent_of(self, entry_id: str) -> str | None:
        own_id = self.resolve(entry_id)
        return None if own_id is None else self.resolve(self[own_id]["parentId"])

    def resume_leaf(self) -> str | None:
        """Returns the id of the entry that a session resumes from."""
        return self.resolve(self.entries[-1]["id"]) if self.entries else None

    def ancestry(self, entry_id: str | None) -> Iterator[Entry]:
        """Yields the entry, then its parent and so on up to the root, markers included."""
        entries, positions = self.entries, self._positions
        if entry_id is not None:
            self.position(entry_id)  # Only the caller's id can be unknown.
        while entry_id is not None:
            entry = entries[positions[entry_id]]
            yield entry
            entry_id = entry["parentId"]

    def notable_entries(self) -> Iterator[Entry]:
        """Yields the notable entries of all branches, in file order."""
        return compress(self.entries, self._index.notable)

    def notable_ancestry(self, entry_id: str | None) -> Iterator[Entry]:
        """Yields the notable entries of `ancestry`."""
        position = -1 if entry_id is None else self.position(entry_id)
        while position >= 0:
            if self._index.notable[position]:
                yield self.entries[position]
            position = self._index.earlier[position]

    def kept_boundary(self, entry_id: str) -> str:
        boundary = self.resolve(entry_id) or entry_id
        for entry in self.ancestry(self[boundary]["parentId"]):
            if message_of(entry) is not None:  # A compaction gives one too.
                break
            if not is_marker(entry):
                boundary = entry["id"]
        return boundary

    def extract(self, leaf_id: str | None) -> list[Entry]:
        """Returns one path as the entries of a new session, with current labels and no markers."""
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
                entry = with_fields(entry, firstKeptEntryId=boundary)
            parent_id = path[-1]["id"] if path else None
            is_linked = entry["parentId"] == parent_id
            path.append(entry if is_linked else with_fields(entry, parentId=parent_id))
        for target in [entry["id"] for entry in path if entry["id"] in self.labels]:
            links = {"id": new_entry_id(self), "parentId": path[-1]["id"], "targetId": target}
            path.append(with_fields(self._label_entries[target], **links))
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
    """Returns the id of the first entry that a compaction keeps."""
    boundary = entry.get("firstKeptEntryId") if entry["type"] == "compaction" else None
    return boundary if isinstance(boundary, str) else None


class TreeNode(Record):
    """One entry, in brief."""

    id: str
    """Its id."""
    parent_id: str | None
    """Null for a root."""
    type: str
    """Its kind."""
    role: str | None = None
    """The role of the message, for a `message` entry."""
    preview: str
    """The start of its text, on one line."""
    label: str | None = None
    """The entry's label, if it has one."""
    timestamp: str
    """When it was made, in ISO 8601."""


def outline(tree: EntryTree) -> list[TreeNode]:
    return [
        TreeNode(
            id=entry["id"],
            parent_id=tree.resolve(entry["parentId"]),
            type=entry["type"],
            role=role_of(entry),
            preview=_preview(entry),
            label=tree.labels.get(entry["id"]),
            timestamp=str(entry.get("timestamp") or ""),
        )
        for entry in tree.entries
        if not is_marker(entry)
    ]


def _preview(entry: Entry) -> str:
    if message := message_of(entry):
        text = _preview_text(message)
    else:
        values = (entry.get(name) for name in _PREVIEW_FIELDS.get(entry["type"], ()))
        text = "/".join(value for value in values if isinstance(value, str))
    line = " ".join(text.split(maxsplit=_PREVIEW_CHARS)[:_PREVIEW_CHARS])
    return line if len(line) <= _PREVIEW_CHARS else line[: _PREVIEW_CHARS - 1] + "…"


def _preview_text(message: Message) -> str:
    if message["role"] == "bashExecution":
        return message["command"]
    if message["role"] == "branchSummary" or message["role"] == "compactionSummary":
        return message["summary"]
    text = typed_text(message["content"])
    if message["role"] == "assistant" and not text.strip():
        tools = ", ".join(call["name"] for call in tool_calls_of(message))
        return tools or message.get("errorMessage", "")
    return text
