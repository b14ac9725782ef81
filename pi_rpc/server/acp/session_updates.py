"""Turns one session's events into ACP's updates."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio

from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.output_tail import OutputTail
from pi_rpc.api.wire_events import WireEvent
from pi_rpc.server.acp.acp_editor import AcpEditor
from pi_rpc.server.acp.config_options import commands, config_options, modes
from pi_rpc.server.acp.content import AGENT, THOUGHT, aside, chunk, chunks_of
from pi_rpc.server.acp.replay import COMPACTED
from pi_rpc.server.acp.tool_calls import ShownCall, verbatim
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.queues import describe_undelivered, describe_waiting
from pi_rpc.session.stats import total_usage
from pi_rpc.types import events
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.entries import Entry
from pi_rpc.types.jobs import describe_job
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantMessageEvent
from pi_rpc.types.plan import PlanStep
from pi_rpc.types.state import QueueItem, RunError
from pi_rpc.types.usage import is_cost_unknown, no_usage, sum_usage

# Each update replaces all of a call's content, so a running call shows only its last lines.
_LIVE_OUTPUT_CHARS = 2000
_HELD_NOTICES = 50
_HOW_TO_GO_ON = "Send /retry to continue it."
_DISCARDED = "The unfinished reply above is discarded. The model starts again."
_CHANGE_THE_STATE = frozenset(
    {
        "session_start",
        "turn_end",
        "compaction_end",
        "session_tree",
        "model_select",
        "thinking_level_changed",
        "session_info_changed",
    }
)


@dataclass
class PromptTurn:
    """Records what happens while a prompt waits for its response."""

    cancelled: bool = False
    takes_queue_back: bool = False
    """An abort left the queue in place, for this turn's response to hand back."""
    prompt_was_stored: bool = False
    error: RunError | None = None
    stop_reason: str | None = None
    """The stop reason of the last reply."""
    cleared: list[QueueItem] = field(default_factory=list)


class SessionUpdates:
    """Tells an ACP client what happens in one session."""

    def __init__(
        self, session: AgentSession, link: ClientLink, files: AcpEditor, *, shows_notices: bool
    ) -> None:
        self.session = session
        self.turn: PromptTurn | None = None
        self.calls: dict[str, ShownCall] = {}
        """The tool calls that have not ended."""
        self.introduced = anyio.Event()
        """Set once the response that names the session has been sent."""
        self._link = link
        self._files = files
        self._shows_notices = shows_notices
        self._held_notices: deque[str] = deque(maxlen=_HELD_NOTICES)
        self._shown_waiting = ""
        self._shown_plan: list[PlanStep] = []
        self._outputs: dict[str, OutputTail] = {}
        self._last_sent: dict[str, JsonObject] = {}
        self._reply_id = ""
        self._reply_was_shown = False
        self._reply_entry_id: str | None = None
        self._usage = no_usage()
        self._last_costed: str | None = None
        self._tokens_after_compaction: int | None = None

    def send(self, update: JsonObject) -> None:
        params = {"sessionId": self.session.session_id, "update": update}
        self._link.notify("session/update", params)

    def update_call(self, id: str, **fields: object) -> None:
        self.send({"sessionUpdate": "tool_call_update", "toolCallId": id, **fields})

    def take(self, event: WireEvent) -> None:
        self.show_work(event)
        self._show_trouble(event)
        if event.type in _CHANGE_THE_STATE:
            self.refresh()

    @contextmanager
    def prompted(self) -> Iterator[PromptTurn]:
        self.turn = turn = PromptTurn()
        while self._held_notices:
            self._say(self._held_notices.popleft())
        try:
            yield turn
        finally:
            self.turn = None if self.turn is turn else self.turn
            self.refresh()

    def show_plan(self, plan: list[PlanStep] | None, *, again: bool = False) -> None:
        """Sends the whole plan if it has changed, or with `again` if there is one."""
        plan = plan or []
        if plan != self._shown_plan or (again and plan):
            self._shown_plan = plan
            entries = [step.to_json() | {"priority": "medium"} for step in plan]
            self.send({"sessionUpdate": "plan", "entries": entries})

    def show_interruption(self) -> None:
        """Ends a replay by saying that the run can be continued, unless a notice says so."""
        if not self._shows_notices and (interrupted := self.session.interrupted):
            self._say(interrupted.summary(_HOW_TO_GO_ON))

    def show_waiting_input(self) -> None:
        """Ends a replay with the queue. A client without notices would see it only in a turn."""
        if not self._shows_notices and (queue := self.session.state().queue):
            self._shown_waiting = describe_waiting(queue)
            self._say(self._shown_waiting)

    def remind_of_waiting_input(self) -> None:
        if queue := self.session.state().queue:
            self.notice("warning", describe_waiting(queue))

    def hand_back(self, turn: PromptTurn | None, items: list[QueueItem]) -> None:
        """Hands input back. Few clients read `_meta`, so it also goes where it can be copied."""
        if turn:
            turn.cleared += items
        if unseen := [item for item in items if not (turn and item.queue == "prompt")]:
            self._say(describe_undelivered(unseen))

    def opening(self) -> JsonObject:
        """Returns what the response that opens the session says of it. `refresh` adds the rest."""
        state = self.session.state()
        options = config_options(self.session, state)
        self._last_sent = {
            "current_mode_update": {"currentModeId": state.permissions},
            "config_option_update": {"configOptions": options},
            "session_info_update": {"title": None},
        }
        if self.introduced.is_set():
            self.refresh()
        return {"modes": modes(state), "configOptions": options}

    def refresh(self) -> None:
        """Sends what has changed of the session's state."""
        session, state = self.session, self.session.state()
        self._send_if_changed("current_mode_update", currentModeId=state.permissions)
        self._send_if_changed("config_option_update", configOptions=config_options(session, state))
        self.refresh_commands()
        self._send_if_changed("session_info_update", title=state.name)
        usage = state.context_usage
        if usage and (used := usage.tokens or self._tokens_after_compaction):
            spent = self._spent()
            cost = {} if spent is None else {"cost": {"amount": spent, "currency": "USD"}}
            self._send_if_changed("usage_update", used=used, size=usage.context_window, **cost)

    def refresh_commands(self) -> None:
        """Sends the commands if they have changed, as they do when an MCP server connects."""
        if self.introduced.is_set() and not self.session.phases.closed:
            self._send_if_changed(
                "available_commands_update", availableCommands=commands(self.session)
            )

    def _send_if_changed(self, kind: str, **fields: object) -> None:
        if self._last_sent.get(kind) != fields:
            self._last_sent[kind] = fields
            self.send({"sessionUpdate": kind, **fields})

    def _spent(self) -> float | None:
        """Returns the session's cost, or `None` if a part is unknown, which ACP cannot say."""
        if entries := self.session.session_manager.get_entries(self._last_costed):
            self._last_costed = entries[-1]["id"]
            self._usage = sum_usage([self._usage, total_usage(entries)])
        is_known = self._usage["totalTokens"] and not is_cost_unknown(self._usage)
        return self._usage["cost"]["total"] if is_known else None

    def _say(self, text: str) -> None:
        self.send(aside(new_id("msg"), text))

    def notice(self, severity: str, text: str) -> None:
        if not text.strip():
            return
        if self._shows_notices:
            self.send({"sessionUpdate": "notice", "severity": severity, "title": text})
        elif self.turn:
            self._say(text)
        else:
            self._held_notices.append(text)  # Clients expect no messages between turns.

    def show_work(self, event: WireEvent) -> None:
        if event.type == "message_update":
            self._on_piece(event.assistant_message_event)
        elif event.type == "message_start" and event.message["role"] == "assistant":
            self._reply_id, self._reply_was_shown = new_id("msg"), False
        elif event.type == "message_end":
            self._on_message_end(event)
        elif event.type == "entry_appended":
            self._on_entry_appended(event.entry)
        elif event.type == "tool_execution_start":
            self._on_tool_start(event)
        elif event.type == "tool_execution_update":
            self._on_tool_output(event)
        elif event.type == "tool_execution_end":
            self._on_tool_end(event)
        elif event.type == "plan_update":
            self.show_plan(event.plan)
        elif event.type == "job_end":
            self.notice("info", describe_job(event.job))
        elif event.type == "compaction_end":
            self._on_compaction_end(event)
        elif event.type == "agent_settled":
            self._on_settled(event)

    def _show_trouble(self, event: WireEvent) -> None:
        if event.type == "session_start":
            self.introduced.set()
            self.show_plan(self.session.state().plan)
            self.notice("warning", self.session.model_fallback_message or "")
            if self._shows_notices and (interrupted := self.session.interrupted):
                self.notice("warning", interrupted.summary(_HOW_TO_GO_ON))
        elif isinstance(event, events.RetryWait):
            attempt = f"Retry {event.attempt} of {event.max_attempts}"
            wait = f"{event.delay_ms / 1000:.0f} s"
            self.notice("warning", f"{attempt} in {wait}: {event.error_message}")
        elif event.type == "diagnostic":
            if event.severity != "info" or self._shows_notices:  # Not worth a place in the chat.
                self.notice(event.severity, event.summary())
        elif event.type == "notice" and event.message != self._shown_waiting:
            self.notice(event.level, event.message)
        elif event.type == "extension_error":
            self.notice("error", event.summary())

    def _on_piece(self, piece: AssistantMessageEvent) -> None:
        if piece["type"] == "text_delta" or piece["type"] == "thinking_delta":
            self._reply_was_shown = True
            kind = AGENT if piece["type"] == "text_delta" else THOUGHT
            self.send(chunk(kind, self._reply_id, piece["delta"]))

    def _on_message_end(self, event: events.MessageEnd) -> None:
        message, turn = event.message, self.turn
        if message["role"] == "assistant":
            self._reply_entry_id = event.entry_id
            if turn:
                turn.stop_reason = message["stopReason"]
        elif message["role"] == "user" and turn and not turn.prompt_was_stored:
            turn.prompt_was_stored = True  # The client has drawn its own prompt.
        else:
            for update in chunks_of(message, event.entry_id):
                self.send(update)

    def _on_entry_appended(self, entry: Entry) -> None:
        """Says that a reply was discarded, since ACP cannot take text back."""
        if entry["type"] != "context_edit" or entry["replacement"] is not None:
            return
        if entry["targetId"] == self._reply_entry_id and self._reply_was_shown:
            self._say(_DISCARDED)

    def _on_tool_start(self, event: events.ToolExecutionStart) -> None:
        self.calls[event.tool_call_id] = call = ShownCall(event)
        unasked = event.kind in ("read", "search") or self.session.state().permissions == "auto"
        status = "in_progress" if unasked else "pending"
        self.send({"sessionUpdate": "tool_call", **call.fields(status)})

    def _on_tool_output(self, event: events.ToolExecutionUpdate) -> None:
        tail = self._outputs.setdefault(event.tool_call_id, OutputTail(_LIVE_OUTPUT_CHARS))
        tail.add(event.delta)
        self.update_call(event.tool_call_id, status="in_progress", content=[verbatim(tail.text())])

    def _on_tool_end(self, event: events.ToolExecutionEnd) -> None:
        id = event.tool_call_id
        self._outputs.pop(id, None)
        if call := self.calls.pop(id, None):
            replaced = self._files.replaced.pop(call.path or "", None)
            shown = replaced and self.session.workspace.redact(replaced)
            self.update_call(id, **call.outcome(event.result, shown))

    def _on_compaction_end(self, event: events.CompactionEnd) -> None:
        if event.result:
            self._tokens_after_compaction = event.result.estimated_tokens_after
            self._say(COMPACTED)
        elif event.reason != "manual":
            self.notice("warning", event.error_message or "")

    def _on_settled(self, event: events.AgentSettled) -> None:
        if self.turn:
            self.turn.cancelled |= event.aborted
            self.turn.error = event.error
            if event.error and event.error.kind == "limit":  # The stop reason cannot say which.
                self.notice("warning", event.error.message)
        elif event.error:
            self.notice("error", event.error.message)
        self.hand_back(self.turn, event.cleared or [])
