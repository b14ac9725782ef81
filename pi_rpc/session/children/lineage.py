"""Stores a child's ancestors and its ceiling, which is the most that it may do when resumed.

The ceiling is stored apart from the restrictions that the user chose, since those carry over to the
next session. Otherwise, opening a read-only child and going back would make the parent read-only.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import Field

from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.options import Restrictions, SessionOptions
from pi_rpc.session.stored_restrictions import StoredRestrictions, key_of
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.children import Parent
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record

_ENTRY_TYPE = "pi-rpc.parent"
_FIRST_ENTRIES = 4


class _Origin(Record):
    child_session_id: str
    parent: Parent
    ancestors: list[str] = Field(default=[])


@dataclass(frozen=True)
class Lineage:
    """Holds a session's parent and ceiling. Only a child, or a fork of one, has a ceiling."""

    parent: Parent | None
    keys: tuple[str, ...]
    """These name the stored restrictions of this session, of its parent, and so on."""
    ceiling: Restrictions

    def applied_to(self, options: SessionOptions) -> SessionOptions:
        """Adds the ceiling, except for a running child, which asks its parent at each use."""
        if options.parent_link:
            return options
        return replace(options, restrictions=options.restrictions & self.ceiling)


def parent_entry(link: ParentLink, child_id: str) -> JsonObject:
    origin = _Origin(child_session_id=child_id, parent=link.call, ancestors=list(link.ancestors))
    return {"type": "custom", "customType": _ENTRY_TYPE, "data": origin.to_json()}


def settle_lineage(
    agent_dir: Path, manager: SessionManager, given: Restrictions, link: ParentLink | None = None
) -> Lineage:
    """Stores a ceiling that is given, and returns the session's lineage."""
    own_key = key_of(manager)
    own = StoredRestrictions(agent_dir, manager, f"{own_key} ceiling")
    ceiling = own.value & given
    own.save(ceiling)
    if link:
        parent, ancestors = link.call, link.ancestors
    elif origin := _stored_origin(manager):
        parent, ancestors = origin.parent, tuple(origin.ancestors)
    else:
        return Lineage(None, (own_key,), ceiling)
    for ancestor in ancestors:  # The user may have restricted any of them since.
        for key in (ancestor, f"{ancestor} ceiling"):
            ceiling &= StoredRestrictions(agent_dir, manager, key).value
    return Lineage(parent, (own_key, *ancestors), ceiling)


def pass_on_restrictions(agent_dir: Path, source: SessionManager, copy: SessionManager) -> None:
    """Keeps the copy of a stored session from having the rights that its source lacks."""
    StoredRestrictions(agent_dir, copy).save(StoredRestrictions(agent_dir, source).value)
    settle_lineage(agent_dir, copy, settle_lineage(agent_dir, source, Restrictions()).ceiling)


def _stored_origin(manager: SessionManager) -> _Origin | None:
    """Returns the entry that made this session a child. A fork's copy of it does not count."""
    for entry in manager.get_entries(limit=_FIRST_ENTRIES):
        if entry["type"] == "custom" and entry.get("customType") == _ENTRY_TYPE:
            try:
                origin = _Origin.model_validate(entry.get("data"))
            except ValueError:
                continue
            if origin.child_session_id == manager.session_id:
                return origin
    return None
