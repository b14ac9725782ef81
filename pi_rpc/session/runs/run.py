"""Holds the state of one run."""

from typing import NamedTuple

from pi_rpc.session.phase import Activity
from pi_rpc.session.queues import Promise
from pi_rpc.session.runs.allowance import Allowance
from pi_rpc.session.runs.loops import LoopDetector
from pi_rpc.session.runs.typed_answers import TypedAnswers
from pi_rpc.store.pending import PendingInput
from pi_rpc.types.clock_and_ids import new_id, now_ms
from pi_rpc.types.errors import FailureKind, StorageFailedError
from pi_rpc.types.events import AgentSettled
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import CustomMessage, Message, is_unfinished, text_of
from pi_rpc.types.permission_rules import RefusedCall
from pi_rpc.types.state import Outcome, QueueItem, RunError
from pi_rpc.types.usage import Usage, no_usage, sum_usage


class DirectDelivery(NamedTuple):
    """Delivers a message that waited in no queue."""

    message: Message
    entry_id: str | None = None

    def leave_queue(self) -> None:
        return None


def reminder(text: str) -> CustomMessage:
    """Returns a message of our own to the model, which front ends do not show."""
    return CustomMessage(
        role="custom", customType="pi-rpc.reminder", content=text, display=False, timestamp=now_ms()
    )


class Run(Activity):
    def __init__(self, prompt: PendingInput | None) -> None:
        super().__init__("turn")
        self.id = new_id("run")
        self.prompt = prompt
        """The prompt stays here until it is delivered or handed back."""
        self.system_prompt: str | None = None
        """A hook may set this system prompt, for this run only."""
        self.cleared: list[QueueItem] = []
        self.leaves_queue = False
        """This is true if a limit ended the run while input waited, which stays for a retry."""
        self.closing = False
        """This is true once the outcome is decided, and no more input can join."""
        self.error: RunError | None = None
        self.refused: list[RefusedCall] = []
        self.allowance = Allowance(on_timeout=self._time_out)
        self.loops = LoopDetector()
        self.typed = TypedAnswers()
        self.own_limits: Limits | None = None
        """These are the limits that its prompts gave, without those of the flags and settings."""
        self.recorded_terms: object = {}
        """These are the limits and output schemas as they were last recorded on the branch."""
        self.summary_requests = 0
        self.advice: str | None = None
        """The model is told this before its next reply, if there is one."""
        self.is_answered = False
        """This is true while the model has finished with all the input that was delivered."""
        self._late_limit: RunError | None = None
        """This limit was reached with the work done, so it is an error only if input is left."""
        self._prompt_id = prompt.item.id if prompt else None
        self._promises: list[Promise] = []
        self._usage = no_usage()
        self._text = ""

    @property
    def stopped(self) -> bool:
        return self.signal.aborted or bool(self.error or self._late_limit)

    @property
    def is_at_limit(self) -> bool:
        error = self.error or self._late_limit
        return error is not None and error.kind == "limit"

    @property
    def is_abandoned(self) -> bool:
        """Tells whether the run was aborted by cancelling the call that awaited its result."""
        return self.signal.aborted and any(promise.is_abandoned for promise in self._promises)

    def adopt(self, promise: Promise) -> None:
        """Makes this run give a submission its result, and stop if that is cancelled."""
        promise.on_cancel(self.signal.abort)
        self._promises.append(promise)

    def count(self, message: Message, *, changed_files: bool) -> None:
        self.loops.note(message, changed_files=changed_files)
        if message["role"] == "assistant":
            self._text = text_of(message["content"])
            if not is_unfinished(message):
                self.allowance.count_turn()
        if message["role"] == "assistant" or message["role"] == "toolResult":
            self.spend(message.get("usage"))

    def spend(self, usage: Usage | None) -> None:
        if usage:
            self._usage = sum_usage([self._usage, usage])
            self.allowance.charge(usage)

    def may_go_on(self) -> bool:
        """Tells whether the model may be asked again, and stops the run if a limit forbids it."""
        if limit := self.allowance.reached:
            self.stop_at(limit)
        return not self.stopped

    def stop_at(self, limit: RunError) -> None:
        if self.stopped:
            return
        if self.is_answered:
            self._late_limit = limit
        else:
            self.error = limit

    def to_keep(self) -> JsonObject:
        """Returns what a retry needs if a restart interrupts this run."""
        return {"allowance": self.allowance.left(), "limits": self.allowance.limits()}

    def fail(self, kind: FailureKind, message: str) -> None:
        """Records a failure, unless an earlier one is already the run's error."""
        self.error = self.error or RunError(kind=kind, message=message)

    def storage_failed(self, error: StorageFailedError) -> None:
        if not self.closing:
            self.fail("storage", error.message)
            self.signal.abort()  # Tools must not change files that no history records.

    def take_prompt(self) -> PendingInput | None:
        prompt, self.prompt = self.prompt, None
        return prompt

    def settled_event(self, changed_files: list[str] | None) -> AgentSettled:
        error = self.error or (self._late_limit if self.cleared or self.leaves_queue else None)
        is_aborted = self.signal.aborted and not self._late_limit
        outcome: Outcome = "error" if error else "aborted" if is_aborted else "completed"
        typed = self.typed
        output = {"output": typed.answers[-1].value} if typed.answers and not typed.open else {}
        return AgentSettled(
            run_id=self.id,
            outcome=outcome,
            aborted=outcome == "aborted",
            error=error,
            usage=self._usage,
            cleared=list(self.cleared) or None,
            changed_files=changed_files,
            refused=list(self.refused) or None,
            **output,
        )

    def resolve_promises(self, settled: AgentSettled) -> None:
        outcome = {name: value for name, value in settled if name not in ("type", "output")}
        for promise in self._promises:
            promise.resolve(**outcome, **self._output_for(promise), text=self._text)

    def _output_for(self, promise: Promise) -> dict[str, object]:
        """Returns the answer to a prompt's own schema. A retry gets the first that it brought."""
        item_id = promise.submission.queue_id or self._prompt_id
        for answer in self.typed.answers:
            if item_id in (None, answer.item_id):
                return {"output": answer.typed}
        return {}

    def _time_out(self, limit: RunError) -> None:
        self.stop_at(limit)
        self.signal.abort()
