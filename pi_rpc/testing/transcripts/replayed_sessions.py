"""Keeps what a replay has said of each session, to answer the reads that its transcript lacks."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from pi_rpc.api import results
from pi_rpc.api.history_pages import context_page, history_page
from pi_rpc.api.live_view import LiveView
from pi_rpc.client.typed_events import parse_event
from pi_rpc.session.stats import session_stats
from pi_rpc.store.layout import new_header
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.tree import EntryTree
from pi_rpc.testing.transcripts.ordering import dig
from pi_rpc.tools.tool import Tool
from pi_rpc.types.entries import Entry
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.events import SessionEvent
from pi_rpc.types.jsonio import JsonObject

_MODEL = {
    "provider": "anthropic",
    "id": "scripted-model",
    "name": "scripted-model",
    "api": "anthropic-messages",
    "reasoning": False,
    "input": ["text", "image"],
    "contextWindow": 128_000,
    "maxTokens": 8192,
}
_FIRST_STATE: JsonObject = {
    "phase": "idle",
    "model": _MODEL,
    "thinkingLevel": "off",
    "thinkingLevels": ["off"],
    "steeringMode": "one-at-a-time",
    "followUpMode": "one-at-a-time",
    "autoCompaction": True,
    "autoRetry": True,
    "activeTools": ["read", "bash", "edit", "write"],
    "queue": [],
    "diagnostics": [],
}
_STATE_FIELDS = {
    "phase_changed": ("phase", "phase"),
    "queue_update": ("queue", "items"),
    "session_info_changed": ("name", "name"),
    "model_select": ("model", "model"),
    "thinking_level_changed": ("thinkingLevel", "level"),
    "turn_end": ("contextUsage", "contextUsage"),
    "plan_update": ("plan", "plan"),
}
"""For a type of event, the field of the state that it sets, and its own field with the value."""
LISTS: dict[str, JsonObject] = {
    "models/list": {"models": [{**_MODEL, "available": True}]},
    "tools/list": {"tools": []},
    "commands/list": {"commands": []},
    "auth/list": {"providers": []},
    "session/list": {"sessions": []},
    "session/worktrees": {"worktrees": []},
    "session/diff": {"files": []},
    "files/search": {"files": []},
    "jobs/list": {"jobs": []},
}
"""The answers to the reads that events say nothing about."""


class ReplayedSession:
    tools: Sequence[Tool] = ()

    def __init__(self, session_id: str, cwd: str, entries: Iterable[Entry], asks: bool) -> None:
        header = new_header(Path(cwd))
        header["id"] = session_id
        self.session_manager = SessionManager(header, Path(cwd), EntryTree(list(entries)))
        self.seq = 0
        self.approvals: dict[object, JsonObject] = {}
        """These are the params of the open approvals, by the id of the request."""
        self._state = _FIRST_STATE | {"sessionId": session_id, "cwd": cwd}
        self._state["permissions"] = "ask" if asks else "auto"
        self._live = LiveView()
        self._shown_calls: dict[object, JsonObject] = {}

    @property
    def run_id(self) -> str | None:
        return self._state.get("runId")

    @property
    def is_idle(self) -> bool:
        return bool(self._state.get("phase") == "idle")

    def complete(self, state: JsonObject) -> None:
        """Takes in a state, and adds to it what a transcript may leave out."""
        always = (*_FIRST_STATE.keys() - {"model"}, "cwd", "permissions", "leafId", "messageCount")
        known = self.state()
        state |= {name: known[name] for name in always if name in known} | state
        self._state = dict(state)

    def copy_history(self, source: "ReplayedSession") -> None:
        """Takes the path to this fork's leaf from its source."""
        if not self.session_manager.get_entries():
            manager = source.session_manager
            tree = EntryTree(manager.get_branch(source._known(self._state.get("leafId"))))
            self.session_manager = SessionManager(self.session_manager.header, manager.cwd, tree)

    def follow(self, params: JsonObject) -> None:
        """Takes in an event. A transcript may spell out too little of one to be of use."""
        event = params["event"]
        if fields := _STATE_FIELDS.get(event.get("type")):
            self._state[fields[0]] = event.get(fields[1])
        if event.get("type") == "phase_changed":
            self._state["runId"] = params.get("runId")
        elif event.get("type") == "tool_execution_start":
            shown = {key: event[key] for key in ("title", "kind", "locations") if key in event}
            self._shown_calls[event.get("toolCallId")] = shown
        with suppress(LookupError, PiRpcError):
            self._live.apply(cast("SessionEvent", parse_event({**params, "seq": 0}).event))
            self._follow_history(event)

    def state(self) -> JsonObject:
        manager = self.session_manager
        state = {key: value for key, value in self._state.items() if value is not None}
        return state | {"leafId": manager.leaf_id, "messageCount": len(manager.context.messages)}

    def read(self, method: str, params: JsonObject) -> JsonObject:
        """Returns the result of a method that reads the session. Lists come in one page."""
        manager, running = self.session_manager, self._live.started_at
        match method:
            case "session/snapshot":
                return self._snapshot(params)
            case "session/history":
                page = history_page(self, params.get("cursor"), params.get("limit"), running)
                return self._with_titles(page)
            case "session/messages":
                return {"messages": context_page(self, None, running).messages}
            case "session/entries":
                return {"entries": manager.get_entries(), "leafId": manager.leaf_id}
            case "session/tree":
                return results.Tree(nodes=manager.tree_nodes(), leaf_id=manager.leaf_id).to_json()
            case "session/stats":
                return session_stats(
                    manager.get_entries(),
                    session_id=manager.session_id,
                    session_file=self._state.get("sessionFile"),
                    context_usage=None,
                    cache_read_price=lambda *_: 0,
                ).to_json()
            case _:
                return self.state()

    def _snapshot(self, params: JsonObject) -> JsonObject:
        limit, live = params.get("limit"), self._live
        if params.get("history"):
            page = history_page(self, None, limit, live.started_at)
        else:
            page = context_page(self, limit, live.started_at)
        reply = live.streaming_message()
        return {
            "seq": self.seq,
            "state": self.state(),
            **self._with_titles(page),
            **({"streamingMessage": reply} if reply else {}),
            "runningTools": [each.to_json() for each in live.running_tools()],
            "pendingApprovals": list(self.approvals.values()),
        }

    def _with_titles(self, page: results.History) -> JsonObject:
        plain = page.to_json()
        calls = [it | self._shown_calls.get(it["toolCallId"], {}) for it in plain["toolCalls"]]
        return plain | {"toolCalls": calls}

    def _follow_history(self, event: JsonObject) -> None:
        manager = self.session_manager
        if event["type"] == "message_end":
            manager.append_message(event["message"], entry_id=event["entryId"])
        elif event["type"] == "session_tree":
            manager.branch(self._known(event["newLeafId"]))
        elif event["type"] == "compaction_end" and dig(event, "result", "summary"):
            fields = ("summary", "firstKeptEntryId", "tokensBefore")
            manager.append({"type": "compaction", **{key: event["result"][key] for key in fields}})

    def _known(self, entry_id: str | None) -> str | None:
        """Returns the id, or `None` for that of an entry which no event showed, as the first is."""
        ids = {entry["id"] for entry in self.session_manager.get_entries()}
        return entry_id if entry_id in ids else None


def stored_entries(files: Iterable[Any], session_id: str) -> list[Entry]:
    """Returns the entries of a session in a transcript's header, as far as they are whole."""
    lines = next(
        (x for x in files if isinstance(x, list) and dig(x and x[0], "id") == session_id), []
    )
    entries: list[Entry] = []
    known: set[object] = {None}
    for line in lines[1:]:
        if dig(line, "type") and dig(line, "id") not in known and line.get("parentId", 0) in known:
            entries.append(line)
            known.add(line["id"])
    return entries
