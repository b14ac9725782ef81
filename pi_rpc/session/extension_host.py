"""Carries out what extensions ask of their session."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pi_rpc.extensions.extension import DeliverAs
from pi_rpc.session.compaction import Compactor
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Input, Queues
from pi_rpc.session.runs.driver import RunDriver
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.bash import BashResult, run_user_command
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import ExtensionFailed, Notice
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import CustomMessage, UserMessage, text_of
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.questions import Dialog
from pi_rpc.types.state import CompactionResult, Configuration, SessionState
from pi_rpc.workspace.workspace import Workspace


@dataclass(frozen=True, kw_only=True, eq=False)
class ExtensionHost:
    """Implements `SessionHost` for one session."""

    state: Callable[[], SessionState]
    manager: SessionManager
    frontend: Frontend
    workspace: Workspace
    events: EventHub
    phases: Phases
    history: HistoryWriter
    queues: Queues
    models: ModelChoice
    toolbox: Toolbox
    runs: RunDriver
    compactor: Compactor

    @property
    def can_ask(self) -> bool:
        return self.frontend.can_ask and not self.phases.closed

    def system_prompt(self) -> str:
        return self.toolbox.system_prompt()

    def tools(self) -> list[Tool]:
        return list(self.toolbox.all().values())

    def send(
        self, message: UserMessage | CustomMessage, queue: DeliverAs, trigger_turn: bool | None
    ) -> None:
        run = self.runs.current
        if trigger_turn is None:
            trigger_turn = run is not None and not run.closing
        given = Input(message, text_of(message["content"]), by_extension=True)
        if queue == "nextTurn":
            self.queues.add(queue, given)
        elif message["role"] == "custom" and not trigger_turn:
            self.history.add_message(message)
        else:
            self.runs.accept(given, queue)

    def append_entry(self, fields: JsonObject) -> None:
        self.history.add_entry(fields)

    def rename(self, name: str | None) -> None:
        self.history.rename(name)

    def label(self, entry_id: str, label: str | None) -> None:
        self.history.label(entry_id, label)

    def set_model(self, model: str) -> None:
        self.models.select(self.models.resolve(model), "set")

    def configure(
        self,
        *,
        thinking_level: ThinkingLevel | None = None,
        active_tools: Sequence[str] | None = None,
    ) -> None:
        change = Configuration.model_validate(
            {"thinking_level": thinking_level, "active_tools": active_tools}
        )
        if change.active_tools is not None:
            self.toolbox.choose(change.active_tools, by_user=False)
        if change.thinking_level:
            self.models.set_thinking_level(change.thinking_level)

    def notify(self, notice: Notice | ExtensionFailed) -> None:
        # Not to extensions: one that failed on hearing of a failure would go on for ever.
        self.events.deliver(notice)

    def abort(self) -> None:
        if holder := self.phases.holder:
            holder.signal.abort()

    async def ask(self, dialog: Dialog) -> object:
        return await self.frontend.ask(dialog) if self.can_ask else None

    async def shell(self, command: str, signal: AbortSignal) -> BashResult:
        return await run_user_command(self.workspace, command, report=_discard, signal=signal)

    async def wait_for_idle(self) -> None:
        await self.phases.wait_for_idle()

    async def compact(
        self, instructions: str | None, signal: AbortSignal | None
    ) -> CompactionResult:
        with self.phases.hold("compaction", signal) as own_signal:
            return await self.compactor.compact("manual", own_signal, instructions)


async def _discard(output: str) -> None:
    return None
