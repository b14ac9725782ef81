"""Moves the leaf to another place in the tree."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import get_args

from pi_rpc.extensions.hook_table import (
    SessionBeforeTreeEvent,
    SessionBeforeTreeResult,
    SummaryDraft,
    TreePreparation,
)
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session import summary_prompts
from pi_rpc.session.attachments import as_input
from pi_rpc.session.checkpoints.restore import Restore
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.compaction import Budget
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.model_calls import ModelCalls
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import SessionSettings
from pi_rpc.session.phase import Phases
from pi_rpc.session.queues import Queues
from pi_rpc.session.summarizer import Summarizer
from pi_rpc.session.summary_prompts import file_operations, flatten, with_file_lists
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.normalize import message_of
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.entries import Entry
from pi_rpc.types.errors import InvalidParamsError, StorageFailedError
from pi_rpc.types.events import SessionTree, SummarizationRetryAttemptStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message
from pi_rpc.types.model_input import estimate_tokens
from pi_rpc.types.state import BranchResult, Position, QueueItem


def locate(
    manager: SessionManager, entry_id: str | None, position: Position
) -> tuple[str | None, QueueItem | None]:
    """Returns the leaf that a position names, and the prompt that it steps before."""
    if position not in get_args(Position):
        raise InvalidParamsError("position", "must be 'at' or 'before'")
    if entry_id is None:
        return None, None
    entry = manager.get_entry(entry_id)
    if position == "at":
        return entry["id"], None
    message = message_of(entry)
    if message and (message["role"] == "user" or message["role"] == "custom"):
        return manager.parent_of(entry["id"]), as_input(message["content"])
    return manager.parent_of(entry["id"]), None


@dataclass(frozen=True, eq=False)
class Brancher:
    manager: SessionManager
    settings: SessionSettings
    hooks: Hooks
    events: EventHub
    phases: Phases
    history: HistoryWriter
    models: ModelChoice
    calls: ModelCalls
    checkpoints: SessionCheckpoints
    queues: Queues

    async def branch(
        self,
        entry_id: str | None,
        *,
        position: Position,
        summarize: bool,
        instructions: str | None,
        label: str | None,
        restore_files: bool,
        paths: Sequence[str] | None,
        dry_run: bool,
        force: bool,
        caller: AbortSignal | None,
    ) -> BranchResult:
        old_leaf = self.manager.leaf_id
        self.phases.require_idle()
        new_leaf, prompt = locate(self.manager, entry_id, position)
        editor_text = prompt.text if prompt else None
        if label and entry_id is None and not summarize:
            raise InvalidParamsError("label", "needs an entry or a summary to go on")
        restore = None
        if restore_files or dry_run or paths is not None:
            restore = Restore(self.checkpoints, entry_id, position, paths, force=force)
        if restore and dry_run:
            with self.phases.share(caller) as signal:
                planned = (await restore.preview(signal)).files
            files = [each.describe(path) for path, each in planned.items()]
            return BranchResult(leaf_id=old_leaf, editor_text=editor_text, files=files)
        ancestor, left = self._entries_left(new_leaf)
        preparation = TreePreparation(
            target_id=entry_id,
            old_leaf_id=old_leaf,
            common_ancestor_id=ancestor,
            entries_to_summarize=left,
            user_wants_summary=summarize,
            custom_instructions=instructions,
            label=label,
        )
        with self.phases.hold("branch_summary" if summarize else "branching", caller) as signal:
            event = SessionBeforeTreeEvent(preparation=preparation)
            verdict = await self.hooks.before(event, SessionBeforeTreeResult, signal)
            if verdict.cancel:
                return BranchResult(leaf_id=old_leaf, vetoed=True)
            summary = None
            if summarize:
                if restore:
                    await restore.check(signal)  # Before a summary is paid for.
                focus = verdict.custom_instructions or instructions
                summary = await self._summary_entry(left, verdict.summary, focus, signal)
            async with restore.applied(signal) if restore else nullcontext() as plan:
                summary_id = self._move(new_leaf, summary, verdict.label or label, entry_id)
            leaf_id = self.manager.leaf_id
            if leaf_id != old_leaf:
                moved = SessionTree(old_leaf_id=old_leaf, new_leaf_id=leaf_id)
                await self.events.emit(moved, signal)
            self.queues.return_prompt(prompt)
        return BranchResult(
            leaf_id=leaf_id,
            editor_text=editor_text,
            summary_entry_id=summary_id,
            restored=plan.restored if plan else None,
            not_restored=plan.skipped or None if plan else None,
        )

    def _entries_left(self, new_leaf: str | None) -> tuple[str | None, list[Entry]]:
        """Returns the last entry that both branches share, and those after it on this one."""
        staying = {entry["id"] for entry in self.manager.get_branch(new_leaf)}
        branch = self.manager.get_branch()
        shared = [entry["id"] for entry in branch if entry["id"] in staying]
        return (shared[-1] if shared else None), branch[len(shared) :]

    async def _summary_entry(
        self, left: list[Entry], given: SummaryDraft | None, focus: str | None, signal: AbortSignal
    ) -> JsonObject | None:
        draft = given or await self._summarize(left, focus, signal)
        if draft is None:
            return None
        from_id = self.manager.leaf_id or "root"
        return {
            "type": "branch_summary",
            "fromId": from_id,
            **draft.to_json(),
            "fromHook": bool(given),
        }

    async def _summarize(
        self, left: list[Entry], focus: str | None, signal: AbortSignal
    ) -> SummaryDraft | None:
        with_results = list(filter(None, map(message_of, left)))
        messages = [each for each in with_results if each["role"] != "toolResult"]
        if not flatten(messages):
            return None
        window = self.models.require_usable().context_window
        reserve = self.settings.from_files.branch_summary.reserve_tokens
        room = Budget.of(window, reserve, keep=0).threshold
        retry_event = SummarizationRetryAttemptStart(source="branchSummary")
        summarizer = Summarizer(self.calls, self.events, self.settings, signal, retry_event)
        summary = await summarizer.summarize(
            summary_prompts.BRANCH, _newest(messages, room), room=room, focus=focus
        )
        files = file_operations(with_results, (e for e in left if e["type"] == "branch_summary"))
        return SummaryDraft(
            summary=with_file_lists(summary, files), details=files.to_json(), usage=summarizer.usage
        )

    def _move(
        self, leaf: str | None, summary: JsonObject | None, label: str | None, target: str | None
    ) -> str | None:
        """Moves so that a restart lands in the same place. Returns the id of the summary."""
        manager, history = self.manager, self.history
        old_leaf = manager.leaf_id
        manager.branch(leaf)
        try:
            summary_id = history.append(summary)["id"] if summary else None
            if label and (labelled := summary_id or target):
                target_id = manager.get_entry(labelled)["id"]
                history.append({"type": "label", "targetId": target_id, "label": label})
            for fields in self.models.unrecorded(fill_gaps=False):
                history.append(fields)
            manager.mark_leaf()
        except StorageFailedError:
            manager.branch(old_leaf)
            with suppress(StorageFailedError):
                manager.mark_leaf()
            raise
        return summary_id


def _newest(messages: Sequence[Message], room: int) -> Sequence[Message]:
    """Returns the latest messages that fill `room` tokens; the first of them may overshoot."""
    for index in reversed(range(len(messages))):
        room -= estimate_tokens(messages[index])
        if room <= 0:
            return messages[index:]
    return messages
