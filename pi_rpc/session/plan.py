"""Reads the model's plan from the current branch, announces it, and keeps it in the model's sight.

Since the plan is only ever read from the history, a move, a fork, a resume and an import all have
the right one.
"""

from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.normalize import message_of
from pi_rpc.tools.todo import TODO, plan_details, plan_in
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.entries import Entry
from pi_rpc.types.events import PlanUpdate, SessionEvent
from pi_rpc.types.messages import CustomMessage, Message
from pi_rpc.types.plan import PlanStep

_CUSTOM_TYPE = "plan"
_WHEN_ALL_IS_STORED = ("turn_start", "turn_end", "agent_settled", "session_tree")


class SessionPlan:
    def __init__(self, manager: SessionManager, history: HistoryWriter, events: EventHub) -> None:
        self._manager = manager
        self._history = history
        self._events = events
        self._read_until: str | None = None
        self._stored: list[PlanStep] = []
        self._stored_in: str | None = None
        """This is the id of the last entry on the branch that spells the plan out."""
        if not any(map(_is_todo_result, manager.notable_entries())):  # This is far quicker to tell.
            self._read_until = next((each["id"] for each in manager.notable_newest_first()), None)
        self.steps = self._read_branch()

    def follow(self, event: SessionEvent) -> None:
        """Announces a new plan as its call ends, since its result may be stored much later."""
        if event.type == "tool_execution_end" and event.tool_name == TODO.name:
            steps = None if event.is_error else plan_in(event.result.details)
        else:
            steps = self._read_branch() if event.type in _WHEN_ALL_IS_STORED else None
        if steps is not None and steps != self.steps:
            self.steps = steps
            self._events.emit_now(PlanUpdate(plan=steps))

    def remind(self) -> None:
        """Adds the plan as a message before the model's next turn, if a compaction took it away."""
        steps = self._read_branch()
        if not steps or self._stored_in in self._manager.context.entry_ids:
            return
        lines = "".join(f"\n- {step.status}: {step.content}" for step in steps)
        message = CustomMessage(
            role="custom",
            customType=_CUSTOM_TYPE,
            content=f"[Your plan, as you last set it with todo:{lines}]",
            display=False,
            details=plan_details(steps),
            timestamp=now_ms(),
        )
        self._history.add_message(message)

    def _read_branch(self) -> list[PlanStep]:
        """Reads only the messages that are new, unless the leaf has moved to another branch."""
        newest = None
        for entry in self._manager.notable_newest_first():
            newest = newest or entry["id"]
            if entry["id"] == self._read_until:
                break
            if (message := message_of(entry)) and (steps := _plan_of(message)) is not None:
                self._stored, self._stored_in = steps, entry["id"]
                break
        else:
            self._stored, self._stored_in = [], None
        self._read_until = newest
        return self._stored


def _is_todo_result(entry: Entry) -> bool:
    message = entry.get("message")
    return isinstance(message, dict) and message.get("toolName") == TODO.name


def _plan_of(message: Message) -> list[PlanStep] | None:
    if message["role"] == "toolResult" and message["toolName"] == TODO.name:
        return None if message["isError"] else plan_in(message.get("details"))
    if message["role"] == "custom" and message["customType"] == _CUSTOM_TYPE:
        return plan_in(message.get("details"))
    return None
