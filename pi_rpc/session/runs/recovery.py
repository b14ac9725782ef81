"""Keeps a run going by retrying a failed reply, and compacting before or after an overflow."""

from pi_rpc.agent.agent import Turn
from pi_rpc.providers.reply import Failure, Reply
from pi_rpc.session.compaction import Compactor
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_calls import Backoff
from pi_rpc.session.options import SessionSettings
from pi_rpc.session.runs.run import Run, reminder
from pi_rpc.types.errors import (
    AbortedError,
    NothingToCompactError,
    PiRpcError,
    StorageFailedError,
)
from pi_rpc.types.events import AutoRetryEnd, AutoRetryStart
from pi_rpc.types.messages import AssistantMessage, is_unfinished, tool_calls_of
from pi_rpc.types.state import CompactionReason
from pi_rpc.types.usage import total_tokens

_OVERFLOW_ADVICE = "Compact the session, send less, or change to a model with a larger window."
_EMPTY_RETRIES = 2
_REMINDER = "Your last reply had no answer in it. Call a tool, or answer the user in words."


class Recovery:
    """Holds the recovery state of one run. A new run may retry and compact afresh."""

    def __init__(
        self,
        run: Run,
        compactor: Compactor,
        history: HistoryWriter,
        settings: SessionSettings,
        events: EventHub,
    ) -> None:
        self._run = run
        self._compactor = compactor
        self._history = history
        self._settings = settings
        self._events = events
        self._backoff = Backoff(settings, run.signal)
        self._overflow_compacted_for: str | None = None
        self._threshold_compaction_failed = False

    def will_retry(self, reply: Reply) -> bool:
        return self._is_worth_retrying(reply) and not self._run.allowance.reached

    def _is_worth_retrying(self, reply: Reply) -> bool:
        is_empty = reply.failure and reply.failure.kind == "empty"
        gives_up = is_empty and self._backoff.attempt >= _EMPTY_RETRIES
        return self._backoff.allows(reply.failure) and not gives_up

    async def note(self, message: AssistantMessage) -> None:
        """Takes note of a reply. A good one ends the retries at once."""
        if not is_unfinished(message):
            await self._end_retries(None)
            if message["stopReason"] != "length":
                self._overflow_compacted_for = None

    async def should_run_again(self, turn: Turn) -> bool:
        """Mends what stopped the loop if that is possible, or else fails the run."""
        failure = turn.reply.failure
        if failure and self._is_worth_retrying(turn.reply) and self._run.may_go_on():
            await self._wait_to_retry(turn, failure)
            if not self._run.stopped:
                return True
        if self._run.stopped:
            await self._end_retries("The run was stopped.")
            return False
        failure = failure or self._cut_off_by_window(turn)
        if failure is None:
            return False
        await self._end_retries(failure.message)
        if failure.kind != "overflow":
            self._run.fail(failure.kind, failure.message)
        elif (
            self._run.may_go_on()
            and (problem := await self._make_room(turn))
            and not self._run.stopped
        ):
            cause = failure.message.removesuffix(".")
            self._run.fail("overflow", f"{cause}. {problem} {_OVERFLOW_ADVICE}")
        return not self._run.stopped

    async def compact_if_due(self) -> None:
        """Compacts if that is due. A failure does not fail the run, whose request may still fit."""
        if self._run.stopped or self._run.allowance.reached or self._threshold_compaction_failed:
            return
        if self._compactor.is_due():
            try:
                self._threshold_compaction_failed = await self._compact("threshold") is not None
            except NothingToCompactError:
                return

    async def _wait_to_retry(self, turn: Turn, failure: Failure) -> None:
        wait = self._backoff.next_wait(failure)
        if failure.kind == "empty":
            most = min(wait.max_attempts, _EMPTY_RETRIES)
            wait = wait.model_copy(update={"delay_ms": 0, "max_attempts": most})
            if wait.attempt == most:  # The same request may well get the same silence.
                self._history.add_message(reminder(_REMINDER))
        await self._events.emit(AutoRetryStart(**dict(wait)), self._run.signal)
        self._history.hide(turn.entry_id)
        await self._backoff.sleep(wait)

    async def _end_retries(self, final_error: str | None) -> None:
        attempt, self._backoff.attempt = self._backoff.attempt, 0
        if attempt:
            end = AutoRetryEnd(
                success=final_error is None, attempt=attempt, final_error=final_error
            )
            await self._events.emit(end, self._run.signal)

    def _cut_off_by_window(self, turn: Turn) -> Failure | None:
        """Reports an overflow if a full window, and not the output limit, ended the reply."""
        message, model = turn.message, turn.model
        if (
            message["stopReason"] == "length"
            and not tool_calls_of(message)
            and (message["usage"]["output"] < model.max_tokens or not model.knows_max_tokens)
            and total_tokens(message["usage"]) > self._compactor.budget(model).threshold
        ):
            return Failure("overflow", "The context window filled up before the reply ended.")
        return None

    async def _make_room(self, turn: Turn) -> str | None:
        """Hides the reply and compacts, once. Returns why the request cannot be resent, if so."""
        model = self._compactor.models.model
        if model and model.key != turn.model.key:
            self._history.hide(turn.entry_id)
            return None  # The window that overflowed is no longer the one in use.
        if not self._settings.modes.auto_compaction:
            return "Automatic compaction is off."
        if self._overflow_compacted_for == turn.model.key:
            return (
                "It does not fit even after a compaction. If one message is what the provider "
                "refuses, branch to a point before it."
            )
        self._overflow_compacted_for = turn.model.key
        if turn.reply.failure:
            self._history.hide(turn.entry_id)
        try:
            problem = await self._compact("overflow")
        except NothingToCompactError:
            return "There is no older history to compact."
        if problem is None and turn.entry_id in self._compactor.manager.context.entry_ids:
            self._history.hide(turn.entry_id)  # A cut-off answer stays unless it can be redone.
        return problem

    async def _compact(self, reason: CompactionReason) -> str | None:
        """Compacts, and returns what went wrong, if anything did."""
        requests_before = self._run.summary_requests
        try:
            result = await self._compactor.compact(reason, self._run.signal)
        except NothingToCompactError:
            raise
        except StorageFailedError as error:
            self._run.storage_failed(error)
            return error.message
        except AbortedError as error:
            return error.message
        except PiRpcError as error:
            return f"Compaction failed: {error.message}"
        if self._run.summary_requests == requests_before:  # Our own requests are counted already.
            self._run.spend(result.usage)
        return "An extension refused the compaction." if result.vetoed else None
