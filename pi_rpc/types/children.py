"""Defines what ties a child session to the call of `agent` that started it."""

from pi_rpc.types.records import Record


class Parent(Record):
    """The call of `agent` that a child session works for."""

    session_id: str
    """The id of the session that made the call."""
    tool_call_id: str
    """The id of that call."""
