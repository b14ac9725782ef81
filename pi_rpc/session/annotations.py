"""A session's name and labels. A change shows at once, even while its entry waits to be written."""

import re

from pi_rpc.session.parts import SessionParts
from pi_rpc.store.outline import TreeNode
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.events import SessionInfoChanged


def current_name(parts: SessionParts) -> str | None:
    waiting = parts.history.deferred_entries("session_info")
    return waiting[-1].get("name") if waiting else parts.manager.name


def rename(parts: SessionParts, name: str | None) -> None:
    name = re.sub(r"[\r\n]+", " ", name or "").strip() or None
    parts.history.add_entry({"type": "session_info", **({"name": name} if name else {})})
    parts.events.emit_now(SessionInfoChanged(name=name))


def label_entry(parts: SessionParts, entry_id: str, label: str | None) -> None:
    if not isinstance(label, str | None):  # Refused now, since the write may be put off.
        raise InvalidParamsError("label", "must be text")
    fields = {"type": "label", "targetId": parts.manager.get_entry(entry_id)["id"]}
    parts.history.add_entry(fields | {"label": label} if label else fields)


def labelled_tree(parts: SessionParts) -> list[TreeNode]:
    waiting = {e["targetId"]: e.get("label") for e in parts.history.deferred_entries("label")}
    return [
        node.model_copy(update={"label": waiting[node.id]}) if node.id in waiting else node
        for node in parts.manager.tree_nodes()
    ]
