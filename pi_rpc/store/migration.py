"""Versions 1 and 2 of the format, brought up to version 3 in memory."""

from pi_rpc.types.jsonio import JsonObject


def migrate(records: list[JsonObject], version: int) -> None:
    """Change freshly parsed entries in place. The same file always gives the same ids."""
    if version < 2:
        _chain(records)
    if version < 3:
        _rename_hook_messages(records)


def _chain(records: list[JsonObject]) -> None:
    """Version 1 is a list, in which a compaction counts its boundary from the header."""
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
