"""Starts the attempts, waits for them, and applies the one that wins."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import anyio
from anyio.abc import TaskGroup

from pi_rpc.extensions.hook_table import SessionBeforeForkEvent
from pi_rpc.runtime.attempts import report
from pi_rpc.runtime.attempts.attempt import RunningAttempt, as_run_error
from pi_rpc.runtime.attempts.terms import AttemptTerms
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.runtime.targets import fork_target
from pi_rpc.session import prompt_input
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.phase import Activity
from pi_rpc.session.queues import Input, Terms
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.attempts import Attempt, AttemptsOutcome, AttemptsResult
from pi_rpc.types.errors import AbortedError, ConflictError, InvalidParamsError, PiRpcError
from pi_rpc.types.events import AttemptsEnd, AttemptsStart, AttemptUpdate, MessageStart
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.state import RunError
from pi_rpc.types.usage import sum_usage
from pi_rpc.workspace.locations import absolute

_NAME_CHARS = 80
_MOVED_ON = "It was not applied, since its session was used or closed after the check."


async def start_attempts(
    sessions: OpenSessions,
    source: AgentSession,
    terms: AttemptTerms,
    text: str,
    images: Sequence[ImageBlock],
    attachments: Sequence[Attachment],
    cursor: Cursor | None,
    signal: AbortSignal,
) -> "Attempts":
    """Returns once the attempts hold the source. If it raises, nothing was done or stored."""
    source.phases.require_idle()
    if source.services.extensions.command_for(text):
        raise InvalidParamsError("text", "is an extension's command, which starts its own runs")
    if cursor:  # A relative path names the file in each copy.
        path = source.workspace.short_name(absolute(cursor.path, source.cwd))
        cursor = cursor.model_copy(update={"path": path})
    # Once and in the source, so that all get the same message, with the editor's unsaved text.
    given = await prompt_input.prepare_input(
        source.services,
        source.workspace,
        source.phases,
        text,
        images,
        attachments,
        cursor,
        Terms(),
        None,
        signal,
    )
    if given is None:
        raise AbortedError("An extension dealt with the prompt, so no attempt was made.")
    question = SessionBeforeForkEvent(entry_id=source.session_manager.leaf_id, position="at")
    with source.phases.share(signal) as asking:
        if await source.lifecycle.is_vetoed(question, asking) or asking.aborted:
            raise AbortedError("The session was not allowed to fork, so no attempt was made.")
    attempts = Attempts(sessions, source, terms, given)
    attempts.start()
    return attempts


class Attempts:
    """Holds the source session until every attempt has ended, and then sends `attempts_end`."""

    def __init__(
        self, sessions: OpenSessions, source: AgentSession, terms: AttemptTerms, given: Input
    ) -> None:
        self._sessions = sessions
        self._source = source
        self._terms = terms
        self._given = given
        self._events = source.lifecycle.events
        self._history = source.lifecycle.runs.history
        self._activity = Activity("attempts")
        self._stop = AbortSignal()
        """This stops the attempts that are still at work, after an abort or a first pass."""
        self._attempts = [
            RunningAttempt(number, model, self._announce)
            for number, model in enumerate(terms.models, 1)
        ]
        self._passed: list[RunningAttempt] = []
        self._winner: RunningAttempt | None = None
        self._applied: list[str] | None = None
        self._error: RunError | None = None
        self._outcome: AttemptsOutcome | None = None

    @property
    def result(self) -> AttemptsResult:
        states = [each.state for each in self._attempts]
        return AttemptsResult(
            attempts=states,
            usage=sum_usage(each.usage for each in states),
            outcome=self._outcome,
            winner=self._winner.state.number if self._winner else None,
            applied=self._applied,
            error=self._error,
        )

    def start(self) -> None:
        self._source.phases.claim(self._activity)
        self._source.lifecycle.tasks.start_soon(self._run)

    def abort(self) -> None:
        self._activity.signal.abort()

    async def wait(self) -> AttemptsResult:
        await self._activity.done.wait()
        return self.result

    async def _run(self) -> None:
        check = self._terms.check.command if self._terms.check else None
        self._events.deliver(AttemptsStart(attempts=self.result.attempts, check=check))
        try:
            with self._stop.following(self._activity.signal):
                async with anyio.create_task_group() as working:
                    await self._open_all(working)
            await self._apply_the_best()
            self._outcome = self._find_outcome()
            report.record(self._history, self.result, check)
            await self._close_if_applied()
        finally:
            self._source.phases.release(self._activity, AttemptsEnd(result=self.result))

    async def _open_all(self, working: TaskGroup) -> None:
        """Starts each attempt as soon as it has its copy. All copies are of one snapshot."""
        source = self._source
        try:
            prompt_id = self._store_prompt()
            async with source.files_at(signal=self._stop) as files:
                for attempt in self._attempts:
                    if self._stop.aborted:
                        break
                    try:
                        target = fork_target(source, prompt_id, "before", worktree=files)
                        opened = await self._sessions.side.open(
                            target, source, model=attempt.model, signal=self._stop
                        )
                        opened.rename(self._name_of(attempt))
                    except Exception as error:
                        attempt.fail(error)
                    else:
                        attempt.begin(opened)
                        working.start_soon(partial(self._run_one, attempt))
        except AbortedError:
            pass
        except Exception as error:
            self._error = as_run_error(error)
        for attempt in self._attempts:
            if attempt.state.status == "starting":
                attempt.update(status="stopped")

    def _store_prompt(self) -> str:
        entry_id = self._source.session_manager.reserve_id()
        self._events.deliver(MessageStart(message=self._given.message))
        self._history.store_message(self._given.message, entry_id)
        return entry_id

    def _name_of(self, attempt: RunningAttempt) -> str:
        about = " ".join(self._given.text.split())[:_NAME_CHARS]
        return f"Attempt {attempt.state.number} of {len(self._attempts)}: {about}"

    async def _run_one(self, attempt: RunningAttempt) -> None:
        await attempt.work(self._given, self._terms, self._stop)
        if attempt.state.status == "passed":
            self._passed.append(attempt)
            if self._terms.pick == "first":
                self._stop.abort()

    async def _apply_the_best(self) -> None:
        """Applies the best that passed. One that cannot be merged gives way to the next."""
        signal = self._activity.signal
        is_by_size = self._terms.pick == "smallest"
        for attempt in sorted(self._passed, key=_rank) if is_by_size else self._passed:
            if signal.aborted:
                return
            try:
                if not (attempt.session and attempt.is_unused_since_check):
                    raise ConflictError(_MOVED_ON)
                self._applied = (await attempt.session.apply(signal=signal)).applied
            except ConflictError as conflict:
                attempt.update(conflict=conflict.message)
                continue
            except AbortedError:
                self.abort()
            except Exception as error:
                self._error = as_run_error(error)
            else:
                self._winner = attempt
            return

    def _find_outcome(self) -> AttemptsOutcome:
        if self._winner:
            return "applied"
        if self._error:
            return "error"
        if self._activity.signal.aborted:
            return "aborted"
        if self._terms.check is None:
            return "unchecked"
        return "conflict" if self._passed else "nonePassed"

    async def _close_if_applied(self) -> None:
        """Closes the attempts if one was applied. Otherwise they stay, for the client to choose."""
        if self._winner:
            async with anyio.create_task_group() as closing:
                for attempt in self._attempts:
                    closing.start_soon(self._close, attempt)

    async def _close(self, attempt: RunningAttempt) -> None:
        if session := attempt.session:
            if self._terms.discard_losers and attempt is not self._winner:
                with suppress(PiRpcError):  # Then its copy stays, and is listed.
                    await session.discard()
            await self._sessions.force_close(session)

    def _announce(self, attempt: Attempt) -> None:
        self._events.deliver(AttemptUpdate(attempt=attempt))


def _rank(attempt: RunningAttempt) -> tuple[float, ...]:
    state, size = attempt.state, attempt.state.size
    assert size, "an attempt is measured before its check"
    return size.added + size.removed, size.files, state.usage["cost"]["total"], state.number
