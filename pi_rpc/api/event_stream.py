"""One session's events on their way to the client: muted, merged and numbered."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from pi_rpc.api.link import ClientLink
from pi_rpc.api.live_view import LiveView
from pi_rpc.api.output_tail import OutputTail
from pi_rpc.api.wire_events import EVENT_METHOD, to_wire
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.events import BashExecutionUpdate, SessionEvent, ToolExecutionUpdate
from pi_rpc.types.jsonio import JsonObject

_OUTPUT_INTERVAL = 0.05
_OUTPUT_CHARS_PER_EVENT = 256 * 1024

_Finish: TypeAlias = Callable[[], JsonObject]


@dataclass(frozen=True)
class StreamOptions:
    mute: Collection[str] = ()
    coalesce_ms: float = 16


@dataclass(frozen=True)
class _Merging:
    """An event that is still growing."""

    run_id: str | None
    add: Callable[[str], None]
    finish: _Finish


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
        self._merging: dict[Hashable, _Merging] = {}
        self._quiet_since_flush = True
        self._timer_running = False
        self.seq = 0
        self.live = LiveView()
        session.subscribe(self._on_event, drain=link.drain)

    def hold(self) -> None:
        self.flush()
        self._held = self._held or []

    def release(self) -> None:
        held, self._held = self._held or [], None
        for envelope in held:
            self._send(envelope)

    def flush(self) -> None:
        merging, self._merging = self._merging, {}
        for each in merging.values():
            self._post(each.finish(), each.run_id)

    def _on_event(self, event: SessionEvent) -> None:
        self.live.apply(event)
        if event.type == "phase_changed" and event.phase == "turn":
            self._wait_for_response()
        if event.type in self._options.mute:
            return
        if event.type == "message_update" and "delta" in event.assistant_message_event:
            self._add_delta(dict(event.assistant_message_event))
        elif event.type == "tool_execution_update":
            self._add_output(event.tool_call_id, event)
        elif event.type == "bash_execution_update":
            self._add_output(event.id, event)
        else:
            self.flush()
            self._quiet_since_flush = True
            run_id = event.run_id if event.type == "agent_settled" else self._session.run_id
            self._post(to_wire(event).to_json(), run_id)

    def _wait_for_response(self) -> None:
        """The request that starts a run is answered before its task next yields."""

        async def release() -> None:
            self.release()

        if self._held is None:
            self.hold()
            self._tasks.start_soon(release)

    def _add_delta(self, piece: JsonObject) -> None:
        key = piece["contentIndex"]
        if key not in self._merging:
            self.flush()  # Only consecutive deltas of one block are merged.
            pieces: list[str] = []

            def finish() -> JsonObject:
                merged = {**piece, "delta": "".join(pieces)}
                return {"type": "message_update", "assistantMessageEvent": merged}

            self._merging[key] = _Merging(self._session.run_id, pieces.append, finish)
        self._merging[key].add(piece["delta"])
        self._pace(self._options.coalesce_ms / 1000)

    def _add_output(self, key: str, event: ToolExecutionUpdate | BashExecutionUpdate) -> None:
        if key not in self._merging:
            tail = OutputTail(_OUTPUT_CHARS_PER_EVENT)

            def finish() -> JsonObject:
                merged = {"delta": tail.text(), "skipped_bytes": tail.skipped_bytes or None}
                return event.model_copy(update=merged).to_json()

            self._merging[key] = _Merging(self._session.run_id, tail.add, finish)
        self._merging[key].add(event.delta)
        self._pace(_OUTPUT_INTERVAL)

    def _pace(self, interval: float) -> None:
        """The first piece after a pause goes at once; the rest go together, once an interval."""
        if self._quiet_since_flush or not interval:
            self._quiet_since_flush = False
            self.flush()
        if interval and not self._timer_running:
            self._timer_running = True
            self._tasks.start_soon(self._flush_every, interval)

    async def _flush_every(self, interval: float) -> None:
        await anyio.sleep(interval)
        while self._merging:
            self.flush()
            await anyio.sleep(interval)
        self._timer_running, self._quiet_since_flush = False, True

    def _post(self, event: JsonObject, run_id: str | None) -> None:
        envelope = {"runId": run_id, "event": event} if run_id else {"event": event}
        if self._held is None:
            self._send(envelope)
        else:
            self._held.append(envelope)

    def _send(self, envelope: JsonObject) -> None:
        self.seq += 1
        numbered = {"sessionId": self._session.session_id, "seq": self.seq, **envelope}
        self._link.notify(EVENT_METHOD, numbered)
