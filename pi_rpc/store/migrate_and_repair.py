"""Turns the entries of an old or damaged file into a valid tree of the current version.

A valid tree has unique ids, known parents and no cycles. All changes are made in memory, and the
same file always gets the same ones.
"""

import zlib
from collections.abc import Callable
from typing import TypeAlias, cast

from pi_rpc.store.tree import EntryTree, TreeIndex, boundary_of, positions_of, with_fields
from pi_rpc.types.entries import Entry
from pi_rpc.types.jsonio import JsonObject, encode_json

Report: TypeAlias = Callable[[int, str], None]
"""This is called with a line number and what was wrong on that line."""


def migrate(records: list[JsonObject], version: int) -> None:
    """Brings freshly parsed entries of version 1 or 2 up to version 3, in place."""
    if version < 2:
        _chain(records)
    if version < 3:
        _rename_hook_messages(records)


def _chain(records: list[JsonObject]) -> None:
    """Links the entries of version 1, a list whose compactions count from the header."""
    parent_id = None
    for number, record in enumerate(records, 1):
        record.setdefault("id", f"{number:08x}")
        record.setdefault("parentId", parent_id)
        parent_id = record["id"]
    for record in records:
        if record["type"] == "compaction":
            index = record.pop("firstKeptEntryIndex", None)
            if isinstance(index, int) and 0 < index <= len(records):
                record["firstKeptEntryId"] = records[index - 1]["id"]


def _rename_hook_messages(records: list[JsonObject]) -> None:
    for record in records:
        message = record.get("message") if record["type"] == "message" else None
        if isinstance(message, dict) and message.get("role") == "hookMessage":
            message["role"] = "custom"


def sound_tree(records: list[JsonObject]) -> EntryTree | None:
    """Returns the tree if each record has its own id and names only earlier records.

    So an undamaged file skips the repairs. The loop calls nothing of ours for a message, since
    that would slow a long resume by a tenth.
    """
    entries = cast(list[Entry], records)
    positions: dict[str, int] = {}
    parents = []
    try:
        for own, entry in enumerate(entries):
            id, parent = entry["id"], entry["parentId"]
            parents.append(-1 if parent is None else positions[parent])
            if type(id) is not str or not id or positions.setdefault(id, own) != own:
                return None
            if entry["type"] == "compaction" and boundary_of(entry) not in positions:
                return None
    except (KeyError, TypeError):
        return None
    index = TreeIndex(positions)
    index.extend(entries, parents)
    return EntryTree(entries, index)


def with_unique_ids(
    records: list[JsonObject], lines: list[int], report: Report
) -> tuple[list[Entry], list[int]]:
    """Returns the entries and their lines, without repeats.

    Of two different entries with one id, the later keeps it, as in pi. The earlier gets a new
    id, and keeps the children that it had by then.
    """
    ids = [given if type(given := record.get("id")) is str else "" for record in records]
    taken = set(ids)
    if len(taken) == len(ids) and "" not in taken:
        return cast(list[Entry], records), lines
    distinct: dict[bytes, int] = {}
    for index, record in enumerate(records):
        if distinct.setdefault(encode_json(record), index) != index:
            report(lines[index], "repeats an earlier line, and was skipped")
    owners = {ids[index]: index for index in distinct.values() if ids[index]}
    aliases: dict[str, str] = {}
    entries: list[Entry] = []
    for encoded, index in distinct.items():
        entry = _relinked(cast(Entry, records[index]), aliases)
        if owners.get(ids[index]) == index:
            aliases.pop(ids[index], None)
        else:
            aliases[ids[index]] = alias = _derived_id(encoded, taken)
            entry = with_fields(entry, id=alias)
            report(lines[index], f"has no id of its own, and goes by {alias}")
        entries.append(entry)
    return entries, [lines[index] for index in distinct.values()]


def with_sound_links(entries: list[Entry], lines: list[int], report: Report) -> list[Entry]:
    """Returns the entries, joining any whose parent is missing or in a cycle to the one before."""
    positions = positions_of(entries)
    sound = list(entries)
    first_children: dict[str, str] = {}  # For each lost entry, its first child.
    last_orphan: str | None = None
    forward: list[int] = []

    def bridge(index: int, problem: str) -> None:
        sound[index] = with_fields(sound[index], parentId=sound[index - 1]["id"] if index else None)
        report(lines[index], f"{problem}, and was joined to the entry before it")

    for index, entry in enumerate(entries):
        parent = entry.get("parentId", "")
        if type(parent) is str and (position := positions.get(parent)) is not None:
            if position >= index:
                forward.append(index)
        elif parent is not None:
            last_orphan = entry["id"]
            first_children.setdefault(str(parent), last_orphan)
            bridge(index, "has lost its parent")
        if entry["type"] == "compaction" and (lost := boundary_of(entry) or "") not in positions:
            # Otherwise one damaged line would take the whole kept tail out of the context.
            start = first_children.get(lost) or last_orphan or entry["id"]
            sound[index] = with_fields(sound[index], firstKeptEntryId=start)
            line = lines[positions[start]]
            report(lines[index], f"has lost the first entry that it kept; line {line} stands in")
    # Every cycle has a link that points forward, and links that all point back make none.
    if _has_cycle(sound, positions, forward):
        for index in forward:
            bridge(index, "has a parent that does not precede it, in a file with a cycle")
    return sound


def _relinked(entry: Entry, aliases: dict[str, str]) -> Entry:
    links = {
        name: aliases[target]
        for name in ("parentId", "firstKeptEntryId", "targetId")
        if isinstance(target := entry.get(name), str) and target in aliases
    }
    return with_fields(entry, **links)


def _derived_id(encoded: bytes, taken: set[str]) -> str:
    number = zlib.crc32(encoded)
    while (entry_id := f"{number:08x}") in taken:
        number += 1
    taken.add(entry_id)
    return entry_id


def compaction_off_its_path(tree: EntryTree) -> int | None:
    """Returns the position of the last entry's compaction, if its boundary is off its path."""
    notable = tree.notable_ancestry(tree.entries[-1]["id"] if tree.entries else None)
    if not (compaction := next((each for each in notable if each["type"] == "compaction"), None)):
        return None
    boundary = boundary_of(compaction)
    is_on_path = any(entry["id"] == boundary for entry in tree.ancestry(compaction["id"]))
    return None if is_on_path else tree.position(compaction["id"])


def _has_cycle(entries: list[Entry], positions: dict[str, int], starts: list[int]) -> bool:
    reached_from: dict[int, int] = {}
    for start in starts:
        index = start
        while index not in reached_from:
            reached_from[index] = start
            if (parent := entries[index]["parentId"]) is None:
                break
            index = positions[parent]
            if reached_from.get(index) == start:
                return True
    return False
