"""The tree as a front end draws it."""

from pi_rpc.store.normalize import message_of, role_of
from pi_rpc.store.tree import EntryTree, is_marker
from pi_rpc.types.attachments import typed_text
from pi_rpc.types.entries import Entry
from pi_rpc.types.messages import Message, tool_calls_of
from pi_rpc.types.records import Record

_PREVIEW_CHARS = 120
_TELLING_FIELDS = {
    "model_change": ("provider", "modelId"),
    "thinking_level_change": ("thinkingLevel",),
    "custom": ("customType",),
    "label": ("label",),
    "session_info": ("name",),
    "usage": ("kind",),
}


class TreeNode(Record):
    """One entry, in brief."""

    id: str
    parent_id: str | None
    """Null for a root."""
    type: str
    role: str | None = None
    """The role of the message, for a `message` entry."""
    preview: str
    """The start of its text, on one line."""
    label: str | None = None
    timestamp: str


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
        text = _gist(message)
    else:
        values = (entry.get(name) for name in _TELLING_FIELDS.get(entry["type"], ()))
        text = "/".join(value for value in values if isinstance(value, str))
    line = " ".join(text.split(maxsplit=_PREVIEW_CHARS)[:_PREVIEW_CHARS])
    return line if len(line) <= _PREVIEW_CHARS else line[: _PREVIEW_CHARS - 1] + "…"


def _gist(message: Message) -> str:
    if message["role"] == "bashExecution":
        return message["command"]
    if message["role"] == "branchSummary" or message["role"] == "compactionSummary":
        return message["summary"]
    text = typed_text(message["content"])
    if message["role"] == "assistant" and not text.strip():
        tools = ", ".join(call["name"] for call in tool_calls_of(message))
        return tools or message.get("errorMessage", "")
    return text
