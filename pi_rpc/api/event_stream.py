"""One session's events on their way to the client: muted, merged and numbered."""

import sys
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias, cast

import anyio
from anyio.abc import TaskGroup

from pi_rpc.api.link import ClientLink
from pi_rpc.api.live_view import LiveView
from pi_rpc.api.output_tail import OutputTail
from pi_rpc.api.wire_events import EVENT_METHOD, to_wire
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.events import (
    BashExecutionUpdate,
    MessageUpdate,
    SessionEvent,
    ToolExecutionUpdate,
)
from pi_rpc.types.jsonio import JsonObject

_OUTPUT_INTERVAL = 0.05
_OUTPUT_CHARS_PER_EVENT = 256 * 1024

_Update: TypeAlias = MessageUpdate | ToolExecutionUpdate | BashExecutionUpdate
_Source: TypeAlias = int | str
"""The index of a block of the reply, or the id of a tool call or a command."""


@dataclass(frozen=True)
class StreamOptions:
    mute: Collection[str] = ()
    coalesce_ms: float = 16


class _Merger:
    """Gathers the pieces from one source into events like its first."""

    def __init__(self, first: _Update, run_id: str | None) -> None:
        self._first = first
        self.run_id = run_id
        is_reply = first.type == "message_update"  # Of which nothing may be left out.
        self.pieces = OutputTail(sys.maxsize if is_reply else _OUTPUT_CHARS_PER_EVENT)

    def take(self) -> JsonObject | None:
        delta, skipped_bytes = self.pieces.take()
        if not delta:
            return None
        merged = self._first.to_json()
        if self._first.type == "message_update":
            merged["assistantMessageEvent"] = {**merged["assistantMessageEvent"], "delta": delta}
        else:
            merged |= {"delta": delta, **({"skippedBytes": skipped_bytes} if skipped_bytes else {})}
        return merged


class EventStream:
    """Starts held, so that the response that names its session can go first."""

    def __init__(
        self, session: AgentSession, link: ClientLink, options: StreamOptions, tasks: TaskGroup
    ) -> None:
        self._session = session
        self._link = link
        self._options = options
        self._tasks = tasks
        self._held: list[JsonObject] | None = []
        self._mergers: dict[_Source, _Merger] = {}
        self.seq = 0
        """Of the latest event, which may still be held."""
        self.live = LiveView()
        session.subscribe(self._on_event, drain=link.drain)

    def release(self) -> None:
        held, self._held = self._held or [], None
        for envelope in held:
            self._link.notify(EVENT_METHOD, envelope)

    def flush(self) -> None:
        """Send the pieces that wait. The next from each source will go at once."""
        mergers, self._mergers = self._mergers, {}
        for merger in mergers.values():
            self._post_merged(merger)

    def _on_event(self, event: SessionEvent) -> None:
        self.live.apply(event)
        if event.type == "message_update" and "delta" in event.assistant_message_event:
            piece = cast("JsonObject", event.assistant_message_event)
            if merger := self._mergers.get(piece["contentIndex"]):
                merger.pieces.add(piece["delta"])
                return
            self.flush()  # Only consecutive deltas of one block are merged.
            interval = self._options.coalesce_ms / 1000
            self._merge(piece["contentIndex"], event, piece["delta"], interval)
        elif event.type == "tool_execution_update":
            self._merge(event.tool_call_id, event, event.delta, _OUTPUT_INTERVAL)
        elif event.type == "bash_execution_update":
            self._merge(event.id, event, event.delta, _OUTPUT_INTERVAL)
        else:
            self._pass_on(event)

    def _pass_on(self, event: SessionEvent) -> None:
        self.flush()  # For a muted event too, or a run's last pieces would come after its result.
        if event.type == "phase_changed" and event.phase == "turn":
            self._wait_for_response()
        if event.type not in self._options.mute:
            run_id = event.run_id if event.type == "agent_settled" else self._session.run_id
            self._post(to_wire(event, self._session).to_json(), run_id)

    def _wait_for_response(self) -> None:
        """The request that starts a run is answered before its task next yields."""

        async def release() -> None:
            self.release()

        if self._held is None:
            self._held = []
            self._tasks.start_soon(release)

    def _merge(self, source: _Source, event: _Update, piece: str, interval: float) -> None:
        """The first piece after a pause goes at once; the rest go together, once an interval."""
        if event.type in self._options.mute:
            return
        if merger := self._mergers.get(source):
            merger.pieces.add(piece)
            return
        merger = _Merger(event, self._session.run_id)
        merger.pieces.add(piece)
        self._post_merged(merger)
        if interval:
            self._mergers[source] = merger
            self._tasks.start_soon(self._pace, source, merger, interval)

    async def _pace(self, source: _Source, merger: _Merger, interval: float) -> None:
        flowing = True
        while flowing:
            await anyio.sleep(interval)
            flowing = self._post_merged(merger)
        if self._mergers.get(source) is merger:
            del self._mergers[source]

    def _post_merged(self, merger: _Merger) -> bool:
        if event := merger.take():
            self._post(event, merger.run_id)
        return event is not None

    def _post(self, event: JsonObject, run_id: str | None) -> None:
        self.seq += 1
        run = {"runId": run_id} if run_id else {}
        envelope = {"sessionId": self._session.session_id, "seq": self.seq, **run, "event": event}
        if self._held is None:
            self._link.notify(EVENT_METHOD, envelope)
        else:
            self._held.append(envelope)
