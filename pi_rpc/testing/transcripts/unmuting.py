"""Makes up the events that a transcript muted and a client may need, from those that it has.

These are a run's phases, its turns, and the start and the deltas of each message.
"""

import json
from collections.abc import Collection, Iterator

from pi_rpc.testing.transcripts.ordering import dig
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.usage import no_usage

_OF_MESSAGES = ("message_start", "message_update", "message_end")


class Unmuter:
    """Follows the events of one session. `muted` are the types that the transcript lacks."""

    def __init__(self, muted: Collection[str]) -> None:
        self._muted = muted
        self._run_id: object = None
        self._entry_ids: list[str] | None = None
        """These are the run's entries so far, or `None` once its loop has ended."""
        self._turn: list[str] | None = None
        """These are the entries of the open turn's reply and results."""
        self._has_started_message = False

    def before(self, params: JsonObject) -> list[JsonObject]:
        """Returns the params of the events that a server would have sent before this one."""
        made = self._events_before(params["event"], params.get("runId"))
        return [self._envelope(params, event) for event in made if event["type"] in self._muted]

    def _envelope(self, params: JsonObject, event: JsonObject) -> JsonObject:
        in_run = self._run_id and event.get("phase") != "idle"
        run = {"runId": self._run_id} if in_run else {}
        return {"sessionId": params.get("sessionId"), **run, "event": event}

    def _events_before(self, event: JsonObject, run_id: object) -> Iterator[JsonObject]:
        kind = event.get("type")
        if run_id and run_id != self._run_id and kind != "phase_changed":
            self._run_id, self._entry_ids = run_id, []
            yield {"type": "phase_changed", "phase": "turn"}
            yield {"type": "agent_start"}
        if kind in _OF_MESSAGES:
            yield from self._before_message(event)
        elif kind == "agent_settled" or event.get("phase") == "idle":
            yield from self._end_turn()
            if self._entry_ids is not None:
                yield {"type": "agent_end", "entryIds": self._entry_ids, "willRetry": False}
            self._entry_ids = None
        if kind == "agent_settled":
            yield {"type": "phase_changed", "phase": "idle"}
            self._run_id = None

    def _before_message(self, event: JsonObject) -> Iterator[JsonObject]:
        message = event.get("message") or _reply_so_far()
        role = message.get("role")
        if not self._has_started_message:
            if self._entry_ids is not None and role in ("user", "assistant") and self._turn != []:
                yield from self._end_turn()
                self._turn = []
                yield {"type": "turn_start"}
            outline = {key: value for key, value in message.items() if key != "content"}
            pending = {"stopReason": "pending"} if role == "assistant" else {}
            yield {"type": "message_start", "message": outline | pending}
        self._has_started_message = event["type"] != "message_end"
        if event["type"] == "message_end":
            for piece in _pieces(message.get("content") or []) if role == "assistant" else ():
                yield {"type": "message_update", "assistantMessageEvent": piece}
            if self._entry_ids is not None:
                self._entry_ids.append(dig(event, "entryId"))
            if self._turn is not None and role in ("assistant", "toolResult"):
                self._turn.append(dig(event, "entryId"))

    def _end_turn(self) -> Iterator[JsonObject]:
        if self._turn is not None:
            yield {"type": "turn_end", "entryIds": self._turn}
        self._turn = None


def _reply_so_far() -> JsonObject:
    model = {"api": "anthropic-messages", "provider": "anthropic", "model": "scripted-model"}
    return {"role": "assistant", **model, "usage": no_usage(), "timestamp": now_ms()}


def _pieces(blocks: list[JsonObject]) -> Iterator[JsonObject]:
    for index, block in enumerate(blocks):
        kind, place = block.get("type", ""), {"contentIndex": index}
        if kind == "toolCall":
            call = {"id": block.get("id"), "toolName": block.get("name")}
            yield {"type": "toolcall_start", **place, **call}
            yield {"type": "toolcall_delta", **place, "delta": json.dumps(block.get("arguments"))}
            yield {"type": "toolcall_end", **place, "toolCall": block}
        else:
            yield {"type": f"{kind}_start", **place}
            if text := block.get(kind, ""):
                yield {"type": f"{kind}_delta", **place, "delta": text}
            yield {"type": f"{kind}_end", **place, "content": text}
