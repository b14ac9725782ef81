"""Cuts a session's messages into pages that a client can draw, with the fate of each tool call."""

from collections.abc import Collection, Iterator, Sequence
from itertools import dropwhile
from typing import Protocol, TypeAlias, cast

from pi_rpc.api.results import CallStatus, History, StoredToolCall
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.model_context import history_newest_first
from pi_rpc.tools.titles import summarize_call
from pi_rpc.tools.tool import Tool
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.messages import (
    Message,
    ToolResultMessage,
    is_unfinished,
    tool_calls_of,
    was_denied,
)

_Row: TypeAlias = tuple[str, Message]
"""The id of an entry, and its message."""


class Drawable(Protocol):
    """Has what a page is made from. It is an open session, or what a replay knows of one."""

    @property
    def session_manager(self) -> SessionManager: ...

    @property
    def tools(self) -> Sequence[Tool]: ...

    @property
    def run_id(self) -> str | None: ...


def context_page(session: Drawable, limit: int | None, running: Collection[str]) -> History:
    """Returns the latest messages of the context."""
    context = session.session_manager.context
    start = 0 if limit is None else max(0, len(context.messages) - limit)
    rows = list(zip(context.entry_ids[start:], context.messages[start:], strict=True))
    return _page(session, rows, running, None)


def history_page(
    session: Drawable, cursor: str | None, limit: int | None, running: Collection[str]
) -> History:
    """Returns the messages of the branch before `cursor`, whether compacted or not."""
    earlier = history_newest_first(session.session_manager.get_branch())
    if cursor is not None:
        earlier = dropwhile(lambda row: row[0] != cursor, earlier)
        if next(earlier, None) is None:
            raise InvalidParamsError("cursor", "is not on this branch; take a new snapshot")
    rows: list[_Row] = []
    lacks_call, next_cursor = False, None
    for entry_id, message in earlier:
        if limit is not None and len(rows) >= max(limit, 1) and not lacks_call:
            next_cursor = rows[-1][0]
            break
        rows.append((entry_id, message))
        if message["role"] in ("user", "assistant", "toolResult"):
            lacks_call = message["role"] == "toolResult"
    return _page(session, rows[::-1], running, next_cursor)


def with_entry_id(message: Message, entry_id: str) -> Message:
    return cast("Message", {**message, "entryId": entry_id})


def _page(
    session: Drawable, rows: Sequence[_Row], running: Collection[str], next_cursor: str | None
) -> History:
    return History(
        messages=[with_entry_id(message, id) for id, message in rows],
        tool_calls=list(_calls(session, rows, running)),
        next_cursor=next_cursor,
    )


def _calls(
    session: Drawable, rows: Sequence[_Row], running: Collection[str]
) -> Iterator[StoredToolCall]:
    tools, open_reply = {tool.name: tool for tool in session.tools}, _open_reply(session)
    for index, (entry_id, message) in enumerate(rows):
        if message["role"] != "assistant":
            continue
        results = list(_results_from(rows, index + 1))
        for call in tool_calls_of(message):
            status: CallStatus = "interrupted"
            if result := next((r for r in results if r["toolCallId"] == call["id"]), None):
                results.remove(result)  # Some servers give two calls one id.
                failed: CallStatus = "denied" if was_denied(result) else "failed"
                status = failed if result["isError"] else "done"
            elif entry_id == open_reply:
                status = "running" if call["id"] in running else "pending"
            tool = tools.get(call["name"])
            summary = summarize_call(call, tool)
            yield StoredToolCall(
                entry_id=entry_id,
                tool_call_id=call["id"],
                title=summary.title,
                kind=tool.kind if tool else "other",
                locations=list(summary.locations) or None,
                status=status,
            )


def _results_from(rows: Sequence[_Row], start: int) -> Iterator[ToolResultMessage]:
    for index in range(start, len(rows)):
        message = rows[index][1]
        if message["role"] == "toolResult":
            yield message
        elif message["role"] in ("user", "assistant"):
            return


def _open_reply(session: Drawable) -> str | None:
    """Returns the entry of the reply whose calls the run in progress is working through."""
    for entry_id, message in session.session_manager.messages_newest_first():
        if session.run_id is None or message["role"] == "user":
            break
        if message["role"] == "assistant":
            return None if is_unfinished(message) else entry_id
    return None
