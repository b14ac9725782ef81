"""Compacts the context by one path, whether on request, at the threshold or after an overflow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from pi_rpc.extensions.hook_table import (
    CompactionDraft,
    CompactionPreparation,
    SessionBeforeCompactEvent,
    SessionBeforeCompactResult,
)
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.model import Model
from pi_rpc.session import summary_prompts
from pi_rpc.session.context_meter import ContextMeter
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_calls import ModelCalls
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import SessionSettings
from pi_rpc.session.summarizer import Summarizer
from pi_rpc.session.summary_prompts import file_operations, with_file_lists, without_file_lists
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.normalize import role_of
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import AbortedError, InvalidParamsError, NothingToCompactError
from pi_rpc.types.events import CompactionEnd, CompactionStart, SummarizationRetryAttemptStart
from pi_rpc.types.messages import Message
from pi_rpc.types.model_input import estimate_tokens
from pi_rpc.types.state import CompactionReason, CompactionResult


class Budget(NamedTuple):
    """Holds the token limits, scaled down so that a small window still has room to work in."""

    threshold: int
    """The context is compacted once it has more tokens than this."""
    keep: int
    """About this many tokens of the newest history stay as they are."""

    @classmethod
    def of(cls, window: int, reserve: int, keep: int) -> "Budget":
        threshold = window - min(reserve, window // 4)
        return cls(threshold, min(keep, threshold // 2))


def find_cut(messages: Sequence[Message], budget: Budget) -> int:
    """Returns the index of the first message to keep. 0 means nothing is to be summarised."""
    legal = _legal_cuts(messages)
    if not legal:
        return 0
    tails = list(accumulate(estimate_tokens(message) for message in reversed(messages)))[::-1]
    reach = max((index for index, tail in enumerate(tails) if tail >= budget.keep), default=0)
    candidates = [index for index in legal if index >= reach] or legal[-1:]
    for index in candidates:
        if tails[index] <= budget.threshold:
            return index if tails[index] < tails[legal[0]] else 0
    # Even the last step is too large. Tool output can go; a prompt must reach the model as typed.
    if messages[legal[-1]]["role"] == "assistant":
        return len(messages)
    return legal[-1] if tails[legal[-1]] < tails[0] else 0


def find_overflow_cut(messages: Sequence[Message], budget: Budget) -> int:
    """Finds the cut after an overflow, when the window may be smaller than assumed."""
    size = sum(map(estimate_tokens, messages))
    cut = find_cut(messages, budget) if budget.keep <= size // 2 else 0
    return cut or find_cut(messages, Budget(threshold=size // 2, keep=size // 4))


def find_turn_start(messages: Sequence[Message], cut: int) -> int:
    """Returns where the turn around the cut began, or `cut` itself if it splits none."""
    if cut < len(messages) and _opens_turn(messages[cut]):
        return cut
    return next((index for index in reversed(range(cut)) if _opens_turn(messages[index])), cut)


def _opens_turn(message: Message) -> bool:
    return message["role"] not in ("assistant", "toolResult")


def _legal_cuts(messages: Sequence[Message]) -> list[int]:
    """Returns the indexes at which a cut would not separate a tool call from its result."""
    legal = []
    results_follow = False
    for index in reversed(range(len(messages))):
        role = messages[index]["role"]
        results_follow = role == "toolResult" or (results_follow and role != "assistant")
        if not results_follow:
            legal.append(index)
    return legal[::-1]


@dataclass(frozen=True, eq=False)
class Compactor:
    manager: SessionManager
    settings: SessionSettings
    hooks: Hooks
    events: EventHub
    history: HistoryWriter
    models: ModelChoice
    meter: ContextMeter
    calls: ModelCalls

    def budget(self, model: Model) -> Budget:
        settings = self.settings.from_files.compaction.for_model(model.key)
        return Budget.of(model.context_window, settings.reserve_tokens, settings.keep_recent_tokens)

    def is_due(self) -> bool:
        model = self.models.model
        if model is None or not self.settings.modes.auto_compaction:
            return False
        return self.meter.tokens() > self.budget(model).threshold

    async def compact(
        self, reason: CompactionReason, signal: AbortSignal, instructions: str | None = None
    ) -> CompactionResult:
        """Compacts a session that the caller holds. Without a summary, nothing has changed."""
        budget = self.budget(self.models.require_usable())
        entry_id = self.manager.reserve_id()
        plan = self._plan(budget, entry_id, reason)
        events = self.events
        await events.emit(CompactionStart(reason=reason), signal)
        end = CompactionEnd(reason=reason, aborted=True)
        try:
            verdict = await self._ask_hooks(plan, reason, instructions, signal)
            if verdict.cancel:
                return CompactionResult(vetoed=True)
            draft = verdict.compaction or await self._draft(
                plan, budget, reason, instructions, signal
            )
            result = self._store(draft, plan, entry_id, from_hook=bool(verdict.compaction))
            end = CompactionEnd(reason=reason, result=result, will_retry=reason == "overflow")
            return result
        except AbortedError:
            raise
        except Exception as error:
            end = CompactionEnd(reason=reason, error_message=str(error))
            raise
        finally:
            await events.emit(end, signal)

    def _plan(self, budget: Budget, own_id: str, reason: CompactionReason) -> CompactionPreparation:
        manager = self.manager
        context, previous = manager.context, manager.context.compaction
        start = 1 if previous and context.entry_ids[:1] == [previous["id"]] else 0
        messages, entry_ids = context.messages[start:], context.entry_ids[start:]
        if reason == "overflow" and messages and messages[-1]["role"] == "assistant":
            messages.pop()  # It was cut off, and is about to be asked for again.
        cut = (find_overflow_cut if reason == "overflow" else find_cut)(messages, budget)
        if not cut:
            raise NothingToCompactError(
                f"There is nothing to compact: the newest {budget.keep} tokens are always kept "
                "(the setting compaction.keepRecentTokens)."
            )
        turn_start = find_turn_start(messages, cut)
        keeps_nothing = cut == len(messages)
        return CompactionPreparation(
            first_kept_entry_id=own_id if keeps_nothing else manager.kept_boundary(entry_ids[cut]),
            messages_to_summarize=messages[:turn_start],
            turn_prefix_messages=messages[turn_start:cut],
            is_split_turn=turn_start < cut,
            tokens_before=self.meter.tokens(),
            previous_summary=previous["summary"] if previous else None,
            file_ops=file_operations(messages[:cut], [previous] if previous else []),
        )

    async def _ask_hooks(
        self,
        plan: CompactionPreparation,
        reason: CompactionReason,
        instructions: str | None,
        signal: AbortSignal,
    ) -> SessionBeforeCompactResult:
        hooks = self.hooks
        if not hooks.handlers("session_before_compact"):
            return SessionBeforeCompactResult()
        event = SessionBeforeCompactEvent(
            preparation=plan,
            branch_entries=self.manager.get_branch(),
            custom_instructions=instructions,
            reason=reason,
            will_retry=reason == "overflow",
        )
        return await hooks.before(event, SessionBeforeCompactResult, signal)

    async def _draft(
        self,
        plan: CompactionPreparation,
        budget: Budget,
        reason: CompactionReason,
        focus: str | None,
        signal: AbortSignal,
    ) -> CompactionDraft:
        retry_event = SummarizationRetryAttemptStart(source="compaction", reason=reason)
        summarizer = Summarizer(self.calls, self.events, self.settings, signal, retry_event)
        summary = without_file_lists(plan.previous_summary or "")
        if plan.messages_to_summarize:
            summary = await summarizer.summarize(
                summary_prompts.HISTORY,
                plan.messages_to_summarize,
                room=budget.threshold,
                previous=summary,
                focus=focus,
            )
        summary = summary or summary_prompts.NO_EARLIER_HISTORY
        if plan.is_split_turn:
            summary += summary_prompts.SPLIT_TURN_JOINT + await summarizer.summarize(
                summary_prompts.TURN_START,
                plan.turn_prefix_messages,
                room=budget.threshold,
                focus=focus,
            )
        last = (plan.turn_prefix_messages or plan.messages_to_summarize)[-1]
        if last["role"] == "toolResult" and last is self.manager.context.messages[-1]:
            summary += summary_prompts.OUTPUT_TOO_LARGE
        return CompactionDraft(
            summary=with_file_lists(summary, plan.file_ops),
            details=plan.file_ops.to_json(),
            usage=summarizer.usage,
        )

    def _store(
        self, draft: CompactionDraft, plan: CompactionPreparation, entry_id: str, *, from_hook: bool
    ) -> CompactionResult:
        if not draft.summary.strip():
            raise InvalidParamsError("summary", "an extension gave an empty one")
        first_kept = draft.first_kept_entry_id or plan.first_kept_entry_id
        if first_kept != plan.first_kept_entry_id:
            self._require_boundary(first_kept)
        fields = {
            **draft.to_json(),
            "firstKeptEntryId": first_kept,
            "tokensBefore": draft.tokens_before or plan.tokens_before,
        }
        self.history.append({"type": "compaction", **fields, "fromHook": from_hook}, entry_id)
        return CompactionResult.model_validate(
            {**fields, "estimatedTokensAfter": self.meter.tokens()}
        )

    def _require_boundary(self, entry_id: str) -> None:
        branch = self.manager.get_branch()
        if all(entry["id"] != entry_id or role_of(entry) == "toolResult" for entry in branch):
            raise InvalidParamsError(
                "firstKeptEntryId",
                f"an extension gave '{entry_id}', which is a tool result or not on this branch",
            )
