"""Carries one session's events to the client, and mutes, merges and numbers them on the way."""

import sys
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias, cast
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from pi_rpc.api.admission import Admission
from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.live_view import LiveView
from pi_rpc.api.output_tail import OutputTail
from pi_rpc.api.wire_events import EventParams, WireEvent, to_wire
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.events import (
    BashExecutionUpdate,
    MessageUpdate,
    SessionEvent,
    ToolExecutionUpdate,
)
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import RunningCost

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
        is_reply = first.type == "message_update"  # No part of a reply may be left out.
        self.pieces = OutputTail(sys.maxsize if is_reply else _OUTPUT_CHARS_PER_EVENT)

    def take(self) -> _Update | None:
        delta, skipped_bytes = self.pieces.take()
        first = self._first
        if not delta:
            return None
        if first.type == "message_update":
            piece = {**first.assistant_message_event, "delta": delta}
            return first.model_copy(update={"assistant_message_event": piece})
        return first.model_copy(update={"delta": delta, "skipped_bytes": skipped_bytes or None})


class EventStream:
    """Passes a session's events to `send`.

    It holds them until `release`, so that the response that names the session can go first.
    """

    def __init__(
        self,
        session: AgentSession,
        send: Callable[[EventParams], None],
        drain: Callable[[], Awaitable[None]],
        options: StreamOptions,
        tasks: TaskGroup,
    ) -> None:
        self._session = session
        self._send = send
        self._options = options
        self._tasks = tasks
        self._held: list[EventParams] | None = []
        self._mergers: dict[_Source, _Merger] = {}
        self.seq = 0
        """The number of the latest event, which may still be held."""
        self.live = LiveView()
        self._cost: RunningCost | None = None
        session.subscribe(self._on_event, drain=drain, join_deltas=options.coalesce_ms > 0)

    def release(self) -> None:
        held, self._held = self._held or [], None
        for params in held:
            self._send(params)

    def flush(self) -> None:
        """Sends the pieces that wait. The next from each source will go at once."""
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
            self._post(to_wire(event, self._session), run_id)

    def _wait_for_response(self) -> None:
        """Holds events until the request that starts a run is answered, before it next yields."""

        async def release() -> None:
            self.release()

        if self._held is None:
            self._held = []
            self._tasks.start_soon(release)

    def _merge(self, source: _Source, event: _Update, piece: str, interval: float) -> None:
        """Sends the first piece after a pause at once, and the rest together once an interval."""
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

    def _post(self, event: WireEvent, run_id: str | None) -> None:
        self.seq += 1
        cost = None if event.type == "message_update" else self._new_cost()
        params = EventParams(
            session_id=self._session.session_id, seq=self.seq, run_id=run_id, cost=cost, event=event
        )
        if self._held is None:
            self._send(params)
        else:
            self._held.append(params)

    def _new_cost(self) -> RunningCost | None:
        before, self._cost = self._cost, self._session.cost
        return None if self._cost == before else self._cost


class StreamingFrontend(Frontend):
    """Is the base of the JSON-RPC front ends, which follow each session through a stream."""

    def __init__(self, link: ClientLink, admission: Admission, tasks: TaskGroup) -> None:
        self.link = link
        self.streams: WeakValueDictionary[str, EventStream] = WeakValueDictionary()
        """The streams, by session id. Each lives as long as its session's subscription."""
        self._admission = admission
        self._tasks = tasks

    def flush_events(self, session_id: str) -> None:
        if stream := self.streams.get(session_id):
            stream.flush()

    async def request(
        self, session_id: str, method: str, params: JsonObject, timeout: float | None = None
    ) -> object:
        """Returns the client's result, or raises `ClientFailedError`. Earlier events go first."""
        self.flush_events(session_id)
        with self._admission.awaiting_client(method, timeout):
            return await self.link.request(method, {"sessionId": session_id, **params})

    def _stream(
        self, session: AgentSession, send: Callable[[EventParams], None], options: StreamOptions
    ) -> None:
        """Streams a session's events, once the request that opened it has been answered."""
        stream = EventStream(session, send, self.link.drain, options, self._tasks)
        self.streams[session.session_id] = stream
        self._admission.introduce(session, stream.release)
