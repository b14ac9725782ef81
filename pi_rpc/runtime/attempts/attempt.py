"""Runs one attempt, and then its check."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from pi_rpc.providers.model import Model
from pi_rpc.runtime.attempts.terms import AttemptTerms, Check
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.queues import Input, Terms
from pi_rpc.session.stats import total_usage
from pi_rpc.tools.shell_command import COULD_NOT_RUN, ShellCommand
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attempts import Attempt, CheckResult
from pi_rpc.types.clock_and_ids import new_id, now_ms
from pi_rpc.types.errors import (
    AbortedError,
    FailureKind,
    PiRpcError,
    describe_exception,
    failure_kind,
)
from pi_rpc.types.events import BashExecutionUpdate, SessionEvent
from pi_rpc.types.messages import ANSWER_CUT_OFF, BashExecutionMessage, is_answer_cut_off
from pi_rpc.types.state import RunError
from pi_rpc.types.usage import no_usage

logger = logging.getLogger(__name__)

_OUTPUT_LINES = 40
_OUTPUT_CHARS = 8000
_CUT_OFF = RunError(kind="limit", message=ANSWER_CUT_OFF)


class RunningAttempt:
    """Holds one attempt. `on_change` is called with each new `state`."""

    def __init__(self, number: int, model: Model, on_change: Callable[[Attempt], None]) -> None:
        self.model = model
        self.state = Attempt(number=number, model=model.key, status="starting", usage=no_usage())
        self.session: AgentSession | None = None
        self._on_change = on_change
        self._inherited_entries = 0
        self._leaf_at_check: str | None = None

    @property
    def is_unused_since_check(self) -> bool:
        """Tells whether its session is still open and has done nothing since its check."""
        session = self.session
        if session is None or session.phases.closed or session.phase != "idle":
            return False
        return session.session_manager.leaf_id == self._leaf_at_check

    def update(self, **changes: object) -> None:
        if self.session:  # The usage comes from its own entries, so summaries and children count.
            entries = self.session.session_manager.get_entries()[self._inherited_entries :]
            changes["usage"] = total_usage(entries)
        before, self.state = self.state, self.state.model_copy(update=changes)
        if self.state != before:
            self._on_change(self.state)

    def fail(self, error: Exception) -> None:
        if isinstance(error, AbortedError) or (self.session and self.session.phases.closed):
            self.update(status="stopped")
        else:
            self.update(status="error", error=as_run_error(error))

    def begin(self, session: AgentSession) -> None:
        self.session = session
        self._inherited_entries = len(session.session_manager.get_entries())
        self.update(status="working", session_id=session.session_id)

    async def work(self, given: Input, terms: AttemptTerms, stop: AbortSignal) -> None:
        """Runs until the status is final. A failure is stored in `state`, and is not raised."""
        assert self.session, "an attempt has begun before it works"
        unsubscribe = self.session.subscribe(self._count)
        try:
            await self._work(self.session, given, terms, stop)
        except Exception as error:
            self.fail(error)
        finally:
            unsubscribe()

    async def _work(
        self, session: AgentSession, given: Input, terms: AttemptTerms, stop: AbortSignal
    ) -> None:
        if stop.aborted:
            raise AbortedError("The attempt was stopped before it began.")
        own = replace(given, terms=Terms(terms.limits), id=new_id("item"))
        submission = session.lifecycle.runs.accept(own, None)
        with stop.calling(session.phases.abort):
            result = await submission.wait()
            await session.wait_for_idle()  # A client may have queued more for this attempt.
        await _stop_jobs(session)
        newest_first = (each for _, each in session.session_manager.messages_newest_first())
        error = result.error or (_CUT_OFF if is_answer_cut_off(newest_first) else None)
        size = await session.change_size()
        found = {"size": size, "text": result.text or None, "refused": result.refused}
        if error:
            self.update(status="error", error=error, **found)
        elif result.aborted or stop.aborted:
            self.update(status="stopped", **found)
        elif terms.check is None:
            self.update(status="finished", **found)
        elif not size.files:
            self.update(status="unchanged", **found)
        else:
            self.update(status="checking", **found)
            check = await _run_check(session, terms.check, stop)
            self._leaf_at_check = session.session_manager.leaf_id
            is_stopped = check.exit_code is None and not check.timed_out
            status = "stopped" if is_stopped else "passed" if check.exit_code == 0 else "failed"
            self.update(status=status, check=check)

    def _count(self, event: SessionEvent) -> None:
        if event.type == "turn_end":
            self.update()


def as_run_error(error: Exception) -> RunError:
    if isinstance(error, PiRpcError):
        return RunError(kind=failure_kind(error), message=error.message)
    logger.error("An attempt failed", exc_info=error)
    kind: FailureKind = "storage" if isinstance(error, OSError) else "internal"
    return RunError(kind=kind, message=describe_exception(error))


async def _stop_jobs(session: AgentSession) -> None:
    """Ends what was left running, which could change files after the check or answer for it."""
    for job in session.jobs:
        await session.stop_job(job.job_id)
    for process in session.workspace.environment.jobs():
        process.kill()


async def _run_check(session: AgentSession, check: Check, stop: AbortSignal) -> CheckResult:
    """Runs the check in the sandbox, since the code that it runs is the model's.

    Its output joins the attempt's history, so that a resumed attempt knows why it failed.
    """
    events, command_id = session.lifecycle.events, new_id("bash")
    shell = ShellCommand(session.workspace, session.workspace.sandbox, check.command, by_user=True)
    exit_code, timed_out, note = None, False, ""
    with session.phases.hold("shell", stop) as signal:

        async def report(output: str) -> None:
            await events.emit(BashExecutionUpdate(id=command_id, delta=output), signal)
            await events.drain()

        async with session.copies.unchanged(signal):
            try:
                with signal.scope():
                    exit_code = await shell.run(report, check.seconds)
                    timed_out = exit_code is None
            except ToolError as error:
                exit_code, note = COULD_NOT_RUN, f"Not run: {error}"
            await _stop_jobs(session)
        if timed_out:
            note = f"[Timed out after {check.seconds:g} s, and was killed.]"
        end = shell.output.read().end()
        output = "\n".join(filter(None, [end.content.rstrip("\n"), note]))
        message = {
            "role": "bashExecution",
            "command": check.command,
            "output": output,
            "exitCode": exit_code,
            "cancelled": exit_code is None,
            "truncated": end.truncated,
            "fullOutputPath": shell.output.file.path if shell.output.file else None,
            "timestamp": now_ms(),
        }
        given = {key: value for key, value in message.items() if value is not None}
        session.lifecycle.runs.history.add_message(cast("BashExecutionMessage", given))
    tail = "\n".join(output.rsplit("\n", _OUTPUT_LINES)[-_OUTPUT_LINES:])[-_OUTPUT_CHARS:]
    return CheckResult(exit_code=exit_code, timed_out=timed_out or None, output=tail)
