"""Keeps track of what is in progress, and draws it above and below the input line."""

import time
from dataclasses import dataclass, field

from rich.text import Text

from pi_rpc.cli.attempts_view import AttemptRows
from pi_rpc.cli.chat.markdown import Paragraphs
from pi_rpc.cli.chat.screen import Screen, as_drawn, duration
from pi_rpc.cli.terminal import counted, one_line, plain
from pi_rpc.client import Event
from pi_rpc.types.attempts import AttemptsResult
from pi_rpc.types.events import ToolExecutionStart
from pi_rpc.types.plan import PlanStep, describe_plan
from pi_rpc.types.state import ContextUsage, Phase, QueueItem, RunningCost, SessionState
from pi_rpc.types.usage import cost_text

_PREVIEW_LINES = 6
_PREVIEW_CHARS = 2000
_CHILD_CHARS = 100_000
_SLOW_SECONDS = 3
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BUSY = {
    "turn": "working",
    "branch_summary": "summarising",
    "compaction": "compacting",
    "shell": "running",
}


@dataclass
class ActiveCall:
    start: ToolExecutionStart
    since: float | None = field(default_factory=time.monotonic)
    """It is `None` while the call waits for its approval."""
    output: str = ""
    """This is the end of what it has printed. A child agent prints a line for each call."""
    shown_patch: str | None = None

    def pause(self, patch: str | None) -> None:
        self.since, self.shown_patch = None, patch

    def go_on(self) -> None:
        self.since = time.monotonic()


class ActivityView:
    def __init__(self, screen: Screen) -> None:
        self.state: SessionState | None = None
        self.phase: Phase = "idle"
        self.queue: list[QueueItem] = []
        self.plan: list[PlanStep] = []
        self.calls: dict[str, ActiveCall] = {}
        self.reply = Paragraphs(cut_long=screen.interactive)
        self.attempts = AttemptRows()
        self.last_attempts: AttemptsResult | None = None
        self._screen = screen
        self._usage: ContextUsage | None = None
        self._cost: RunningCost | None = None
        self._jobs: set[str] = set()
        self._passing = ""
        """This is the end of the model's thinking, or of the output of the user's command."""

    @property
    def stoppable_calls(self) -> list[str]:
        """The ids of the commands and child agents that are at work, in the order shown."""
        at_work = (each.start for each in self.calls.values() if each.since)
        return [each.tool_call_id for each in at_work if each.tool_name in ("bash", "agent")]

    def set_state(self, state: SessionState) -> None:
        self.state, self.plan = state, state.plan or []
        self._usage, self._cost = state.context_usage, state.cost

    def on_event(self, envelope: Event) -> None:
        """Takes an event of the chat's own session. The transcript removes each call that ends."""
        event, self._cost = envelope.event, envelope.cost or self._cost
        if event.type == "message_update":
            piece = event.assistant_message_event
            thought = self._passing + piece["delta"] if piece["type"] == "thinking_delta" else ""
            self._passing = thought[-_PREVIEW_CHARS:]
        elif event.type == "tool_execution_start":
            self.calls[event.tool_call_id] = ActiveCall(event)
        elif event.type == "tool_execution_update" and (call := self.calls.get(event.tool_call_id)):
            kept = _CHILD_CHARS if call.start.tool_name == "agent" else _PREVIEW_CHARS
            call.output = (call.output + event.delta)[-kept:]
        elif event.type == "bash_execution_update":
            self._passing = (self._passing + event.delta)[-_PREVIEW_CHARS:]
        elif event.type == "message_end":
            self._passing = ""
        elif event.type == "phase_changed":
            self.phase, self._passing = event.phase, ""
        elif event.type == "queue_update":
            self.queue = event.items
        elif event.type == "plan_update":
            self.plan = event.plan
        elif event.type == "turn_end" or event.type == "model_select":
            self._usage = event.context_usage
        elif event.type == "session_shutdown" and event.reason != "reload":
            self.phase, self.queue = "idle", []
        else:
            self._on_side_work(envelope)

    def _on_side_work(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "attempts_start":
            for attempt in event.attempts:
                self.attempts.update(attempt)
        elif event.type == "attempt_update":
            self.attempts.update(event.attempt)
        elif event.type == "attempts_end":
            self.attempts, self.last_attempts = AttemptRows(), event.result
        elif event.type == "job_start":
            self._jobs.add(event.job.job_id)
        elif event.type == "job_end":
            self._jobs.discard(event.job.job_id)

    def preview(self, *, brief: bool) -> list[str]:
        """Returns the rows above the input line. A `brief` one leaves room for a question."""
        queued = [f"(queued) {one_line(item.text)}" for item in self.queue[:_PREVIEW_LINES]]
        if brief:
            return [*map(self.one_row, queued)]
        attempts = [f"  {row.plain}" for _, row in self.attempts.rows()]
        return [
            *self._last_rows(self.reply.preview(_PREVIEW_LINES)),
            *self._last_rows(as_drawn(self._passing)),
            *map(self.one_row, [*self._plan_rows(), *self._call_rows(), *attempts, *queued]),
        ]

    def status(self, *, is_asking: bool) -> str:
        if not (state := self.state):
            return "starting"
        usage, cost = self._usage, self._cost
        is_confined = state.sandbox and state.sandbox.mechanism != "none"
        sandbox = state.sandbox.mode if state.sandbox and is_confined else "off"
        parts = [one_line(state.model.id) if state.model else "no model"]
        parts += [f"context {usage.percent:.0f}%"] if usage and usage.percent is not None else []
        if cost and (cost.total or cost.unknown):
            parts.append(cost_text(cost.total, cost.unknown, 2) if cost.total else "cost unknown")
        parts += [counted(len(self._jobs), "job")] if self._jobs else []
        modes = [state.permissions, f"sandbox {sandbox}"]
        modes += [f"thinking {state.thinking_level}"] * (state.thinking_level != "off")
        if self.phase == "idle":
            first, last = [], "Enter signs in" if state.model_problem else "/help"
        else:
            spinner = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
            busy = f"{spinner} {_BUSY.get(self.phase, self.phase)}"
            first, last = ["waiting for you" if is_asking else busy], "Ctrl+C stops"
        line = " · ".join([*first, *parts, last])
        room = self._screen.console.width - 1 - len(line) - len(right := " · ".join(modes))
        return line + (" " * room if room > 1 else "\n") + right

    def one_row(self, line: str) -> str:
        row = Text(line[:_PREVIEW_CHARS].expandtabs())
        row.truncate(self._screen.console.width - 1, overflow="ellipsis")
        return row.plain

    def _plan_rows(self) -> list[str]:
        """Returns the steps around the current one, or nothing once all are done."""
        left = [index for index, step in enumerate(self.plan) if step.status != "completed"]
        if not left:
            return []
        progress = f"Plan, {len(self.plan) - len(left)} of {len(self.plan)} done"
        if self.phase == "idle":
            return [f"{progress}. Next: {one_line(self.plan[left[0]].content)}"]
        start = max(min(left[0] - 1, len(self.plan) - _PREVIEW_LINES), 0)
        steps = plain(describe_plan(self.plan[start : start + _PREVIEW_LINES])).split("\n")
        return [progress, *steps]

    def _call_rows(self) -> list[str]:
        rows, stoppable, slow_tools = [], self.stoppable_calls, set()
        lines_each = _PREVIEW_LINES // max(len(self.calls), 1)
        for id, call in self.calls.items():
            seconds = time.monotonic() - call.since if call.since else 0
            number = f"{stoppable.index(id) + 1}. " if id in stoppable and stoppable[1:] else ""
            clock = f" ({duration(seconds)})" * (seconds >= 1)
            title = Text(f"● {number}{one_line(call.start.title[:_PREVIEW_CHARS])}")
            title.truncate(self._screen.console.width - 1 - len(clock), overflow="ellipsis")
            output = plain(as_drawn(call.output[-_PREVIEW_CHARS:])).rstrip().splitlines()
            rows += [title.plain + clock, *(f"  {each}" for each in output[-max(lines_each, 1) :])]
            if id in stoppable and seconds >= _SLOW_SECONDS:
                slow_tools.add(call.start.tool_name)
        if slow_tools:
            which = " N" * (len(stoppable) > 1)
            background = f", /jobs background{which} lets it run on" * ("bash" in slow_tools)
            rows.append(f"  /jobs stop{which} stops it{background}")
        return rows

    def _last_rows(self, text: str) -> list[str]:
        console = self._screen.console
        rows = Text(plain(text).rstrip()).wrap(console, console.width - 1)
        return [row.plain for row in rows][-_PREVIEW_LINES:] if text.strip() else []
