"""Keeps who a child's parent is, and the most that it may do, for when the child is resumed.

This ceiling is apart from the restrictions that the user chose, since those bind the sessions that
follow. A look at a read-only child must not make its parent read-only.
"""

from contextlib import suppress
from pathlib import Path

from pi_rpc.session.options import Restrictions
from pi_rpc.session.stored_restrictions import StoredRestrictions
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.children import Parent
from pi_rpc.types.jsonio import JsonObject

_ENTRY_TYPE = "pi-rpc.parent"
_FIRST_ENTRIES = 4


def parent_entry(parent: Parent, child_id: str) -> JsonObject:
    data = {"childSessionId": child_id, "parent": parent.to_json()}
    return {"type": "custom", "customType": _ENTRY_TYPE, "data": data}


def stored_parent(manager: SessionManager) -> Parent | None:
    """Returns the parent of a stored child. A fork of a child has the entry, but is no child."""
    for entry in manager.get_entries(limit=_FIRST_ENTRIES):
        if entry["type"] == "custom" and entry.get("customType") == _ENTRY_TYPE:
            data = entry.get("data")
            if isinstance(data, dict) and data.get("childSessionId") == manager.session_id:
                with suppress(ValueError):
                    return Parent.model_validate(data.get("parent"))
    return None


def settle_ceiling(
    agent_dir: Path, manager: SessionManager, parent: Parent | None, given: Restrictions
) -> Restrictions:
    """Stores a ceiling that is given, and returns the session's, which is empty for most."""
    own = StoredRestrictions(agent_dir, manager, f"{manager.session_id} ceiling")
    own.save(own.value & given)
    ceiling = own.value & given
    if parent:  # The user may have restricted it since.
        for key in (parent.session_id, f"{parent.session_id} ceiling"):
            ceiling &= StoredRestrictions(agent_dir, manager, key).value
    return ceiling
