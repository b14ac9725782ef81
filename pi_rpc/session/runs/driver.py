"""Starts runs, and sees each through to exactly one `agent_settled`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import TaskGroup

from pi_rpc.agent.agent import Agent, Delivery, InterruptedTurn, Stored, Turn, TurnSetup
from pi_rpc.extensions.hook_table import BeforeAgentStartEvent
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.reply import Reply
from pi_rpc.session.approvals import Approvals
from pi_rpc.session.briefing import Briefing
from pi_rpc.session.checkpoints.recorder import Recorder
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.children.children import Children
from pi_rpc.session.compaction import Compactor
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.job_news import JobNews
from pi_rpc.session.model_calls import ModelCalls
from pi_rpc.session.model_choice import ModelChoice
from pi_rpc.session.options import SessionSettings
from pi_rpc.session.phase import Phases
from pi_rpc.session.plan import SessionPlan
from pi_rpc.session.queues import Input, Promise, QueuedInput, Queues, Submission
from pi_rpc.session.runs.interruption import Leftover
from pi_rpc.session.runs.recovery import Recovery
from pi_rpc.session.runs.run import DirectDelivery, Run
from pi_rpc.session.runs.run_log import RunLog, RunLogs
from pi_rpc.session.runs.supervisor import Supervisor
from pi_rpc.session.runs.tool_policy import SessionToolPolicy
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import (
    AuthRequiredError,
    BusyError,
    NoActiveRunError,
    NoModelError,
    NothingToRetryError,
    describe_exception,
)
from pi_rpc.types.events import Notice
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import Message, is_unfinished, text_of, tool_calls_of
from pi_rpc.types.state import QueueItem, QueueName, StreamingBehavior

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True, eq=False)
class RunDriver:
    tasks: TaskGroup
    services: AgentSessionServices
    manager: SessionManager
    settings: SessionSettings
    hooks: Hooks
    events: EventHub
    phases: Phases
    history: HistoryWriter
    queues: Queues
    models: ModelChoice
    calls: ModelCalls
    supervisor: Supervisor
    compactor: Compactor
    tools: Toolbox
    approvals: Approvals
    briefing: Briefing
    job_news: JobNews
    plan: SessionPlan
    checkpoints: SessionCheckpoints
    logs: RunLogs
    children: Children
    ends_aborts_with_reply: bool

    @property
    def current(self) -> Run | None:
        holder = self.phases.holder
        return holder if isinstance(holder, Run) else None

    def require_running(self, run_id: str | None) -> None:
        run = self.current
        if run_id and (run is None or run.id != run_id or run.closing or run.stopped):
            raise NoActiveRunError(f"The run {run_id} is over. Send a new prompt instead.")

    def accept(self, given: Input, behavior: StreamingBehavior | None) -> Submission:
        """Starts a run with the input, or queues it if the session is busy."""
        self.phases.require_open()
        phase, run = self.phases.phase, self.current
        if phase == "idle":
            return self._start_asked(given, given.terms.limits)
        if behavior is None:
            raise BusyError(phase, "Set streamingBehavior to steer or followUp to queue this.")
        self.supervisor.admit(given, starts_run=False)
        return self.queues.add(behavior, given, run.id if run and not run.closing else None)

    def retry(self, limits: Limits | None) -> Submission:
        self.phases.require_idle()
        has_work = self._awaits_reply() or self._first_waiting() or self.logs.interrupted()
        if not (has_work or self.supervisor.awaits_answer()):
            raise NothingToRetryError("No reply failed or was aborted. Send a prompt instead.")
        return self._start_asked(None, limits)

    def hand_back(self, *, keep_queue: bool) -> list[QueueItem]:
        """Takes back the input that has not been delivered, as the first step of an abort."""
        queues, run = self.queues, self.current
        queues.set_parked(keep_queue)
        cleared = queues.hand_back_due(run.take_prompt() if run else None)
        if run:
            run.cleared += cleared
        return cleared

    def start_if_queued(self) -> None:
        if self.queues.due():
            self._start(Run(None), self._first_waiting()[0].item.limits, is_retry=False)

    def write_deferred(self) -> None:
        """Writes all that waited while an activity held the session."""
        if self.models.awaits_record:
            self.models.record()
        self.history.write_deferred(shell_results=True)

    def _awaits_reply(self) -> bool:
        for message in reversed(self.manager.context.messages):
            if message["role"] == "assistant":
                return is_unfinished(message) or bool(tool_calls_of(message))
            if message["role"] in ("user", "toolResult", "compactionSummary"):
                return True
        return False

    def _start_asked(self, prompt: Input | None, limits: Limits | None) -> Submission:
        self.models.require_usable()
        if prompt:
            self.supervisor.admit(prompt, starts_run=True)
        else:
            self.supervisor.limits_for(self.supervisor.retry_limits(limits))
        run = Run(self.queues.store("prompt", prompt) if prompt else None)
        promise = Promise(Submission("started", run.id))
        run.adopt(promise)
        self._start(run, limits, is_retry=prompt is None)
        return promise.submission

    def _start(self, run: Run, limits: Limits | None, *, is_retry: bool) -> None:
        left = self.logs.leftover()
        goes_on = is_retry and left is not None and not left.was_stopped
        if left and goes_on:
            run.system_prompt = left.kept.get("systemPrompt")
        if is_retry:
            self.supervisor.resume(run, limits, left.kept if left and goes_on else {})
        else:
            self.supervisor.begin(run, limits)
        log = self.logs.start(run, left, goes_on=goes_on)
        self.queues.forget_handed_back()  # The session goes on without it.
        self.queues.set_parked(False)
        self.phases.claim(run)
        self.tasks.start_soon(self.checkpoints.prepare)
        self.tasks.start_soon(self._drive, run, log, left, is_retry)

    async def _drive(self, run: Run, log: RunLog, left: Leftover | None, is_retry: bool) -> None:
        recorder = Recorder(self.checkpoints, run.signal)
        # Only the run's own signal stops it, so that it settles however its owner leaves.
        with anyio.CancelScope(shield=True):
            try:
                with log.watching(), self.children.serving(run, recorder, log):
                    await self._work(run, recorder, log, left, is_retry)
            except (NoModelError, AuthRequiredError) as error:
                run.fail("auth", error.message)
            except Exception as error:
                logger.exception("A run failed")
                run.fail("internal", describe_exception(error))
            finally:
                log.end()
                await self._settle(run, recorder)

    async def _work(
        self, run: Run, recorder: Recorder, log: RunLog, left: Leftover | None, is_retry: bool
    ) -> None:
        model = self.models.require_usable()
        recovery = Recovery(run, self.compactor, self.history, self.settings, self.events)
        agent = Agent(
            signal=run.signal,
            emit=partial(self.events.emit, signal=run.signal),
            drain=self.events.drain,
            may_join_deltas=self.events.may_join_deltas,
            store=partial(self._store, run, recorder, log, recovery),
            begin_turn=partial(self._begin_turn, run),
            end_turn=partial(self._end_turn, run, recovery),
            will_retry=recovery.will_retry,
            owes_aborted_reply=partial(self._owes_aborted_reply, run),
            policy=SessionToolPolicy(
                self.hooks, self.approvals, self.briefing, recorder, run.signal, run.refused.append
            ),
            log=log,
        )
        with run.signal.scope():
            await self.services.mcp.wait_for_tools()
        opening: Sequence[Delivery] | InterruptedTurn | None
        if left and left.reply:
            recorder.resume(left.reply.message, left.reply.entry_id)
            self.history.move_behind_results(left.reply.entry_id)
        if left and left.reply and is_retry and not left.was_stopped:
            opening = InterruptedTurn(model, self.tools.active(), left.reply)
        else:
            if left and left.reply:
                await agent.store_results(left.closing_results())
                self.write_deferred()
            awaits_reply = left.awaits_reply if left else self._awaits_reply()
            await recovery.compact_if_due()
            asks_again = is_retry and (awaits_reply or bool(run.typed.open))
            opening = self._take(run, "steer") if asks_again else await self._opening(run)
        while opening is not None and (opening or run.may_go_on()):
            self.models.record()
            if await recovery.should_run_again(await agent.run(opening)):
                opening = self._take(run, "steer")
                continue
            await recovery.compact_if_due()
            self.write_deferred()
            await self.history.sync()
            opening = self._take_queued(run)  # What came during those waits belongs to this run.

    async def _opening(self, run: Run) -> Sequence[Delivery] | None:
        """Returns the prompt, the next-turn messages, the hooks' messages, and any steering."""
        first = run.prompt or next(iter(self._first_waiting()), None)
        if first is None or run.stopped:
            return None
        content = first.message["content"]
        blocks = [] if isinstance(content, str) else content
        event = BeforeAgentStartEvent(
            prompt=text_of(content),
            images=[block for block in blocks if block["type"] == "image"],
            system_prompt=self.tools.system_prompt(),
        )
        added, run.system_prompt = await self.hooks.before_agent_start(event, run.signal)
        if run.stopped:
            return None
        if prompt := run.take_prompt():
            self.supervisor.join(run, [prompt])
            self.briefing.expect_input(prompt.entry_id, prompt.item.cursor)
        leading = (
            [DirectDelivery(prompt.message, prompt.entry_id)] if prompt else self._take_queued(run)
        )
        if leading is None:
            return None
        steering = self._take(run, "steer") if prompt else ()
        return [*leading, *self._take(run, "nextTurn"), *map(DirectDelivery, added), *steering]

    def _owes_aborted_reply(self, run: Run) -> bool:
        """Tells whether the user aborted, and the front end expects an aborted reply for that."""
        by_user = run.signal.aborted and not (run.error or self.queues.is_closing)
        return self.ends_aborts_with_reply and by_user

    def _first_waiting(self) -> list[QueuedInput]:
        return self.queues.waiting("steer") or self.queues.waiting("followUp")

    def _begin_turn(self, run: Run) -> TurnSetup:
        self.supervisor.before_reply(run)
        self.job_news.tell()
        self.plan.remind()
        self._write_between_turns()  # What came since the last turn belongs before the reply.
        system_prompt = (
            self.tools.system_prompt() if run.system_prompt is None else run.system_prompt
        )
        messages = self.manager.context.as_sent
        setup = self.calls.set_up_turn(system_prompt, self.tools.active(), messages, run.signal)
        return TurnSetup(setup.model, setup.tools, partial(self._ask_model, setup))

    async def _ask_model(self, setup: TurnSetup, reply: Reply) -> None:
        """Asks the model, and then applies the reply's context window and emits its notices."""
        await setup.ask_model(reply)
        if reply.window:
            self.models.fit_window(setup.model, reply.window)
        for notice in reply.notices:
            self.events.emit_now(Notice(level="warning", message=notice))

    async def _store(
        self,
        run: Run,
        recorder: Recorder,
        log: RunLog,
        recovery: Recovery,
        given: Message,
        entry_id: str | None,
    ) -> Stored:
        entry_id = entry_id or self.manager.reserve_id()
        message = await self.hooks.message_end(given, entry_id, run.signal)
        notes = await self.briefing.notes_for(message, entry_id, run.signal)
        await recorder.note(message, entry_id)
        run.count(message, changed_files=recorder.last_changed_files)
        log.before_storing(message, entry_id)
        self.history.store_message(message, entry_id, notes)
        if given["role"] == "assistant":
            await recovery.note(given)
        return Stored(message, entry_id)

    async def _end_turn(
        self, run: Run, recovery: Recovery, turn: Turn, results_await_model: bool
    ) -> Sequence[Delivery] | None:
        """Returns what the next turn delivers, or `None` if there is to be no next turn."""
        self._write_between_turns()
        if is_unfinished(turn.message) or run.signal.aborted:
            return None
        is_steered = bool(self.queues.waiting("steer"))
        goes_on = await self.supervisor.review(
            run, turn.message, results_await_model=results_await_model, is_steered=is_steered
        )
        if not goes_on and not self.queues.waiting("steer", "followUp"):
            return None
        await recovery.compact_if_due()
        if not run.may_go_on():
            return None
        return self._take(run, "steer") if goes_on else self._take_queued(run)

    def _write_between_turns(self) -> None:
        """Writes the waiting entries, which is safe once every tool call has its result."""
        self.models.record()
        self.history.write_deferred(shell_results=False)

    def _take(self, run: Run, queue: QueueName) -> Sequence[Delivery]:
        modes = self.settings.modes
        mode = {"steer": modes.steering_mode, "followUp": modes.follow_up_mode}.get(queue, "all")
        may_take = self.queues.waiting(queue) and run.may_go_on()
        batch = self.queues.take(queue, mode) if may_take else []
        self.supervisor.join(run, batch)
        for queued in batch:
            run.adopt(queued.promise)
            self.briefing.expect_input(queued.entry_id, queued.item.cursor)
        return batch

    def _take_queued(self, run: Run) -> Sequence[Delivery] | None:
        return self._take(run, "steer") or self._take(run, "followUp") or None

    async def _settle(self, run: Run, recorder: Recorder) -> None:
        if run.is_at_limit and self._first_waiting():
            run.leaves_queue = True
            self.queues.set_parked(True)
        self.supervisor.finish(run)
        self.write_deferred()
        if run.is_abandoned and not self.queues.is_closing:
            self.queues.set_parked(True)  # Nobody is there to take the queued input back.
        if run.stopped:
            run.cleared += self.queues.hand_back_due(run.take_prompt())
        run.closing = True
        settled = run.settled_event(recorder.changed_files)
        try:
            await recorder.finish()
            await self.hooks.notify(settled, run.signal)
        finally:
            if not run.is_abandoned:
                self.queues.forget_handed_back()
            if settled.error and settled.error.kind in ("limit", "loop"):
                self.queues.park_from_extensions()  # Or a hook could start the run all over again.
            run.resolve_promises(settled)
            self.phases.release(run, settled)
