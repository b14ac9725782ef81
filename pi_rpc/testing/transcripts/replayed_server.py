"""Sends the server's messages in a replay, adapted to the client that is connected.

It applies the client's own `initialize`, and answers the requests that change nothing.
"""

from collections.abc import Callable, Collection
from typing import Any

from pi_rpc import __version__
from pi_rpc.api.initialize_params import InitializationOptions
from pi_rpc.api.methods.table import METHODS
from pi_rpc.api.results import PROTOCOL_VERSION
from pi_rpc.api.schema.openrpc import openrpc_document
from pi_rpc.api.wire_events import EVENT_METHOD
from pi_rpc.store.layout import new_session_id
from pi_rpc.testing.transcripts import ordering
from pi_rpc.testing.transcripts.ordering import dig
from pi_rpc.testing.transcripts.replayed_sessions import LISTS, ReplayedSession, stored_entries
from pi_rpc.testing.transcripts.unmuting import Unmuter
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import NotFoundError
from pi_rpc.types.jsonio import JsonObject

_DELTA_LENGTH = 16
READS = frozenset(
    {"rpc.discover", *LISTS, *(name for name, each in METHODS.items() if each.access == "read")}
)


def introduction(capabilities: JsonObject) -> JsonObject:
    """Returns the result of `initialize`, without its session."""
    return {
        "protocolVersion": PROTOCOL_VERSION,
        "serverInfo": {"name": "pi-rpc", "version": __version__},
        "capabilities": capabilities,
        "methods": list(METHODS),
    }


class ReplayedServer:
    """`recorded` are the options of the transcript's client, and `own` those of the real one."""

    def __init__(
        self,
        send: Callable[[Any], None],
        recorded: InitializationOptions,
        own: InitializationOptions,
        cwd: str,
        stored: Collection[Any],
        first_session: str | None,
    ) -> None:
        self._send = send
        self._recorded = recorded
        self._own = own
        self._cwd = cwd
        self._stored = stored
        self._current = first_session or new_session_id()
        self._sessions: dict[str, ReplayedSession] = {}
        self._unmuters: dict[str, Unmuter] = {}
        self._started_early: str | None = None
        self._has_started = False
        self._returned: set[object] = set()
        self._awaiting_idle: list[tuple[object, ReplayedSession]] = []
        self._awaiting_run: list[JsonObject] = []
        self._last_text: dict[object, str] = {}
        self._questions: list[object] = []
        self.withdrawn: list[object] = []
        """These are the ids of the requests to the client that need no answer any more."""

    def say(self, message: Any, *, once_settled: bool = False) -> None:
        """Sends a message. With `once_settled` it is a prompt's response, which has to wait."""
        if ordering.event_in(message):
            self._say_event(message["params"])
        elif once_settled and dig(message, "result", "runId"):
            self._awaiting_run.append(message)
        else:
            for each in message if isinstance(message, list) else [message]:
                self.note(each)
            self._send(message)
            self._return_input(dig(message, "result"), self._current)
        for waiting in [each for each in self._awaiting_idle if each[1].is_idle]:
            self._awaiting_idle.remove(waiting)
            self._respond(waiting[0], {})

    def is_asking(self, question_id: object) -> bool:
        return question_id in self._questions

    def note_answer(self, request_id: object) -> None:
        self._questions = [each for each in self._questions if each != request_id]
        for session in self._sessions.values():
            session.approvals.pop(repr(request_id), None)

    def greet(self, id: object, capabilities: JsonObject) -> None:
        """Answers an `initialize` that the transcript does not have."""
        state = self._session(self._current).state()
        self._respond(id, introduction(capabilities) | {"session": state})
        self._start_first_session()

    def answer(self, id: object, method: str, params: JsonObject, recorded: Any) -> None:
        """Answers a read. `recorded` is the transcript's own answer to the same request, if any."""
        named = params.get("sessionId")
        if named and named not in self._sessions:
            raise NotFoundError("session", named, "The transcript has not opened it.")
        session = self._session(named or self._current)
        if method == "session/waitForIdle" and not session.is_idle:
            self._awaiting_idle.append((id, session))
        elif method == "session/waitForIdle":
            self._respond(id, {})
        elif method == "rpc.discover":
            self._respond(id, openrpc_document(METHODS).to_json())
        elif method in LISTS:
            self._respond(id, recorded or LISTS[method])
        else:
            self._respond(id, session.read(method, params))
            self._start_first_session()

    def _start_first_session(self) -> None:
        if not self._has_started:
            event = {"type": "session_start", "reason": "startup"}
            self._say_event({"sessionId": self._current, "event": event})
            self._started_early = self._current

    def _session(self, session_id: str) -> ReplayedSession:
        if session_id not in self._sessions:
            entries = stored_entries(self._stored, session_id)
            made = ReplayedSession(session_id, self._cwd, entries, self._own.approvals)
            self._sessions[session_id] = made
        return self._sessions[session_id]

    def note(self, message: JsonObject) -> None:
        """Takes in what a message other than an event says about the sessions."""
        result = message.get("result")
        state = result if dig(result, "phase") else dig(result, "state") or dig(result, "session")
        if isinstance(state, dict):
            self._session(state.setdefault("sessionId", self._current)).complete(state)
        if dig(result, "openrpc"):  # A transcript has only its outline.
            message["result"] = openrpc_document(METHODS).to_json()
        if dig(result, "seq") is not None:
            message["result"]["seq"] = self._session(str(dig(result, "state", "sessionId"))).seq
        if message.get("method") in ("client/approve", "client/dialog"):
            self._questions.append(message.get("id"))
        if message.get("method") == "client/approve":
            session = self._session(str(ordering.session_of(message)))
            session.approvals[repr(message.get("id"))] = message.get("params", {})
        elif message.get("method") == "$/cancelRequest":
            self.withdrawn.append(dig(message, "params", "id"))
            self.note_answer(self.withdrawn[-1])

    def _say_event(self, params: JsonObject) -> None:
        session_id, event = str(params.get("sessionId")), params["event"]
        kind = event.get("type")
        if kind == "session_start":
            if event.get("reason") == "startup" and session_id == self._started_early:
                self._started_early = None
                return
            self._has_started, self._session(session_id).seq = True, 0
            self._inherit(session_id, event)
        if kind in ("session_start", "session_select"):
            self._current = session_id
        unmuter = self._unmuters.setdefault(session_id, Unmuter(self._recorded.mute))
        if kind == "agent_settled":
            self._return_input(event, session_id)
        for each in [*unmuter.before(params), params]:
            self._pass_on(each)
        if kind == "message_end" and dig(event, "message", "role") == "assistant":
            texts = (dig(block, "text") for block in dig(event, "message", "content") or ())
            self._last_text[params.get("runId")] = "\n".join(filter(None, texts))
        elif kind == "agent_settled":
            self._end_waits(event)

    def _inherit(self, session_id: str, start: JsonObject) -> None:
        source = self._sessions.get(start.get("previousSessionId", ""))
        if source and start.get("reason") == "fork":
            self._session(session_id).copy_history(source)

    def _pass_on(self, params: JsonObject) -> None:
        session, kind = self._session(str(params.get("sessionId"))), params["event"].get("type")
        session.follow(params)
        if kind in self._own.mute or (kind == "input_returned" and not self._own.hand_back):
            return
        whole = {"jsonrpc": "2.0", "method": EVENT_METHOD, "params": params}
        text = ordering.delta_holder(whole).get("delta") or ""
        cuts = (text[start : start + _DELTA_LENGTH] for start in range(0, len(text), _DELTA_LENGTH))
        for message in [ordering.with_delta(whole, cut) for cut in cuts] or [whole]:
            session.seq += 1
            self._send({**message, "params": {**message["params"], "seq": session.seq}})

    def _return_input(self, holder: object, session_id: str) -> None:
        """Sends the `input_returned` that a transcript lacks because it did not ask for any."""
        if self._recorded.hand_back or not self._own.hand_back:
            return
        items = [it for it in dig(holder, "cleared") or () if dig(it, "id") not in self._returned]
        self._returned.update(dig(each, "id") for each in items)
        reason = "undelivered"
        if text := dig(holder, "editorText"):
            session_id = dig(holder, "state", "sessionId") or session_id
            items, reason = [{"id": new_id("item"), "queue": "prompt", "text": text}], "rewound"
        if items and session_id == self._current:
            event = {"type": "input_returned", "reason": reason, "items": items}
            self._pass_on({"sessionId": session_id, "event": event})

    def _end_waits(self, settled: JsonObject) -> None:
        run_id = settled.get("runId")
        outcome = {key: value for key, value in settled.items() if key != "type"}
        text = {"text": self._last_text[run_id]} if run_id in self._last_text else {}
        for response in [it for it in self._awaiting_run if it["result"]["runId"] == run_id]:
            self._awaiting_run.remove(response)
            self._respond(response["id"], response["result"] | outcome | text)

    def _respond(self, id: object, result: object) -> None:
        self._send({"jsonrpc": "2.0", "id": id, "result": result})
