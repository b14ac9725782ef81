"""Runs the tool calls of one reply, and gives each a result.

All are announced and checked first, then run in their order, and then their results are stored.
Neighbouring calls that only read, or that delegate to a child session, run at the same time.

If the session closes meanwhile, the calls that have not begun are left without a result, just as a
kill leaves them, so that a retry can run them.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Literal, NamedTuple, Protocol, TypeAlias

import anyio
from pydantic import TypeAdapter

from pi_rpc.providers.model import Model
from pi_rpc.tools.arguments import check_arguments
from pi_rpc.tools.tool import (
    CallSummary,
    DeniedError,
    HaltingToolError,
    StaleReplyError,
    Tool,
    ToolCall,
    ToolError,
)
from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.errors import describe_exception, describe_invalid
from pi_rpc.types.events import (
    SessionEvent,
    ToolExecutionEnd,
    ToolExecutionStart,
    ToolExecutionUpdate,
)
from pi_rpc.types.jsonio import JsonObject, as_json
from pi_rpc.types.messages import (
    AssistantMessage,
    ToolCallBlock,
    ToolResultMessage,
    UserBlock,
    is_unfinished,
    text_block,
    tool_calls_of,
)
from pi_rpc.types.tools import ToolResult
from pi_rpc.types.usage import Usage

logger = logging.getLogger(__name__)

_NOT_RUN = "Not run: the run was stopped first."
_INTERRUPTED = "Stopped while it ran. It may have done part of its work."
_CLOSED = "The session closed while this call ran. It may have done part of its work."
_POSTPONED = "Not run yet: the session closed first."
_HALTED = "Not run: an earlier call of this reply was refused, and this one may count on it."
_STALE = (
    "Not run: the user refused an earlier call of this reply and gave new instructions. "
    "Follow those first."
)
_CUT_OFF = (
    "Not run: your reply reached the output limit, so its tool calls may be incomplete. "
    "Send the call again; if it is large, split the work into smaller calls."
)

Halt: TypeAlias = Literal["changes", "all"] | None
"""Says which of a reply's remaining calls are refused because of an earlier one."""


class PreparedCall(NamedTuple):
    """A call that may run."""

    tool: Tool
    arguments: JsonObject
    around: Callable[[], AbstractAsyncContextManager[None]]
    """Encloses the run and `finish`, and does not count towards the call's duration."""
    finish: Callable[[ToolResult], Awaitable[ToolResult]]


class ToolPolicy(Protocol):
    def may_ask_about(self, tool: Tool, arguments: JsonObject) -> bool:
        """Returns whether a call may wait for the user, and so must follow those before it."""

    async def prepare(
        self, call: ToolCallBlock, tool: Tool, arguments: JsonObject
    ) -> PreparedCall | ToolResult:
        """Returns how to run a call, or the result to give instead. It may raise `ToolError`."""


class CallLog(Protocol):
    """Keeps the progress of the last reply's calls through a restart. They are numbered from 0."""

    @property
    def is_closing(self) -> bool:
        """Tells whether the session is closing, so that a later process may go on with the run."""

    async def begin(self, number: int) -> None:
        """Returns once it is on the disk that a call begins, or else aborts the run."""

    def withdraw(self, number: int) -> None:
        """Records that a call did not begin after all."""

    def finish(self, number: int, result: ToolResultMessage, *, halted: Halt) -> None:
        """Records a result until it is stored, and which of the later calls are to be refused."""


class OpenCall(NamedTuple):
    """A call whose result is not in the history. It runs unless it has a result already."""

    number: int
    call: ToolCallBlock
    result: ToolResultMessage | None = None


class OpenReply(NamedTuple):
    """A stored reply, with its calls that await a result."""

    message: AssistantMessage
    entry_id: str
    calls: Sequence[OpenCall]
    halted: Halt = None

    @classmethod
    def of(cls, message: AssistantMessage, entry_id: str) -> "OpenReply":
        calls = [] if is_unfinished(message) else tool_calls_of(message)
        return cls(message, entry_id, [OpenCall(*each) for each in enumerate(calls)])


@dataclass
class _Job:
    """One call on its way to a result. A job that has a result is not executed."""

    number: int
    call: ToolCallBlock
    tool: Tool | None
    arguments: JsonObject
    prepared: PreparedCall | None = None
    result: ToolResult | None = None
    duration_ms: int | None = None
    was_cut_short: bool = False
    message: ToolResultMessage | None = None
    """A job that ends without one is left for a retry."""


class ToolCalls:
    """Gives every call of a reply exactly one result, unless the session closes first."""

    def __init__(
        self,
        policy: ToolPolicy,
        log: CallLog,
        model: Model,
        signal: AbortSignal,
        emit: Callable[[SessionEvent], Awaitable[None]],
        show_output: Callable[[SessionEvent], Awaitable[None]],
    ) -> None:
        self._policy = policy
        self._log = log
        self._model = model
        self._signal = signal
        self._emit = emit
        self._show_output = show_output
        self._halted: Halt = None
        self._beginning = anyio.Lock(fast_acquire=True)
        """Calls that overlap still begin in their order, however long each waits for the disk."""
        self.results_await_model = False

    async def answer(
        self,
        reply: OpenReply,
        tools: Mapping[str, Tool],
        store: Callable[[ToolResultMessage], Awaitable[None]],
    ) -> None:
        """Runs the calls and stores their results, in the order of the calls."""
        jobs = [_job_for(each, tools) for each in reply.calls]
        self._halted = reply.halted
        if reply.message["stopReason"] == "length":
            for job in jobs:
                job.result, job.message = ToolResult.error(_CUT_OFF), None
        for batch in self._batches(jobs):
            for job in batch:
                await self._prepare(job, tools)
            for at_once, neighbours in groupby(batch, _can_overlap):
                for stage in filter(None, _in_stages(list(neighbours))):
                    async with anyio.create_task_group() as tasks:
                        for job in stage:
                            if at_once:
                                tasks.start_soon(self._run, job)
                            else:
                                await self._run(job)
            for job in batch:
                if job.result is None or job.message is None:
                    return  # The log keeps the later results, so that they are stored in order.
                self.results_await_model |= not job.result.terminate
                await store(job.message)

    def _batches(self, jobs: list[_Job]) -> list[list[_Job]]:
        """Returns the calls in groups, each of which is finished before the next is announced."""
        if any(job.tool and job.tool.sequential for job in jobs):
            return [[job] for job in jobs]
        if not any(
            job.tool and self._policy.may_ask_about(job.tool, job.arguments) for job in jobs
        ):
            return [jobs]
        batches: list[list[_Job]] = []
        for delegates, neighbours in groupby(jobs, _delegates):
            group = list(neighbours)
            batches += [group] if delegates else [[job] for job in group]
        return batches

    def _is_stopped(self) -> bool:
        if self._log.is_closing:
            self._signal.abort()  # There may be no client left to approve or run a call.
        return self._signal.aborted

    async def _prepare(self, job: _Job, tools: Mapping[str, Tool]) -> None:
        if job.result is None:
            with self._failing(job):
                job.arguments = self._checked_arguments(job, tools)
        await self._emit(_start_event(job))
        self._refuse_if_halted(job)
        if job.tool and job.result is None and not self._is_stopped():
            with self._failing(job):
                verdict = await self._policy.prepare(job.call, job.tool, job.arguments)
                if isinstance(verdict, ToolResult):
                    job.result = verdict
                else:
                    job.prepared = verdict

    def _checked_arguments(self, job: _Job, tools: Mapping[str, Tool]) -> JsonObject:
        if job.tool is None:
            names = ", ".join(name for name, tool in tools.items() if tool.is_declared) or "none"
            raise ToolError(f"There is no tool '{job.call['name']}'. Your tools: {names}.")
        if problem := job.call.get("argumentsError"):
            raise ToolError(f"Not run: {problem.rstrip('.')}. Send the call again.")
        return check_arguments(job.tool, job.arguments)

    async def _run(self, job: _Job) -> None:
        self._refuse_if_halted(job)
        if job.prepared and job.result is None and not self._is_stopped():
            async with AsyncExitStack() as stack:
                async with self._beginning:
                    await stack.enter_async_context(job.prepared.around())
                    has_begun = await self._begin(job)
                if has_begun:
                    started = time.monotonic()
                    result = await self._execute(job, job.prepared)
                    job.duration_ms = round((time.monotonic() - started) * 1000)
                    job.result = _checked_result(await job.prepared.finish(result))
                    self._conclude(job)  # Before the checkpoint, which can take long.
        self._conclude(job)
        assert job.result
        await self._emit(
            ToolExecutionEnd(
                tool_call_id=job.call["id"],
                tool_name=job.call["name"],
                result=job.result,
                is_error=job.result.is_error,
                duration_ms=job.duration_ms,
            )
        )

    async def _begin(self, job: _Job) -> bool:
        """Returns whether a call may begin. One that only reads can safely begin twice."""
        if not self._is_stopped() and not _changes_nothing(job):
            await self._log.begin(job.number)
            if self._is_stopped():
                self._log.withdraw(job.number)
        return not self._signal.aborted

    def _conclude(self, job: _Job) -> None:
        if job.message:
            return
        can_run_later = job.duration_ms is None or (job.was_cut_short and _only_reads(job))
        if can_run_later and self._log.is_closing:
            self._signal.abort()
            job.result = ToolResult.error(_POSTPONED)
            return
        job.result = job.result or ToolResult.error(_NOT_RUN)
        job.message = result_message(job.call, job.result, job.duration_ms)
        self._log.finish(job.number, job.message, halted=self._halted)

    async def _execute(self, job: _Job, prepared: PreparedCall) -> ToolResult:
        async def report(output: str) -> None:
            if output and job.duration_ms is None:  # An abandoned thread may report late.
                await self._show_output(ToolExecutionUpdate(tool_call_id=call.id, delta=output))

        call = ToolCall(job.call["id"], prepared.arguments, report, self._model.sees_images)
        result = None
        with self._signal.scope():
            try:
                result = _checked_result(await prepared.tool.execute(call))
            except BaseException as error:
                if must_propagate(error):
                    raise
                result = self._failure(error)
        job.was_cut_short = result is None
        if job.was_cut_short and self._log.is_closing:
            so_far = call.result_if_aborted or ToolResult(content=[], is_error=True)
            result = _with_note(so_far, _CLOSED)
        result = result or call.result_if_aborted or ToolResult.error(_INTERRUPTED)
        return _with_note(result, call.note) if call.note else result

    def _refuse_if_halted(self, job: _Job) -> None:
        if self._halted == "all":
            job.result = job.result or _denial(_STALE)
        elif self._halted and not _changes_nothing(job):
            job.result = ToolResult.error(_HALTED)

    @contextmanager
    def _failing(self, job: _Job) -> Iterator[None]:
        """Makes an exception in the block the job's result."""
        try:
            yield
        except Exception as error:
            job.result = self._failure(error)

    def _failure(self, error: BaseException) -> ToolResult:
        if isinstance(error, StaleReplyError):
            self._halted = "all"
        elif isinstance(error, HaltingToolError):
            self._halted = self._halted or "changes"
        if isinstance(error, DeniedError):
            return _denial(str(error))
        if isinstance(error, ToolError):
            return ToolResult.error(str(error))
        logger.warning("A tool raised", exc_info=error)
        return ToolResult.error(f"The tool failed: {describe_exception(error)}")


def _job_for(open_call: OpenCall, tools: Mapping[str, Tool]) -> _Job:
    number, call, message = open_call
    tool = tools.get(call["name"])
    if tool and tool.forward:  # Events, hooks and rules all see the tool that is really called.
        with suppress(ToolError):  # The check of its arguments reports it.
            tool, arguments = tool.forward(call["arguments"])
            call = {**call, "name": tool.name, "arguments": arguments}
    job = _Job(number, call, tool, call["arguments"], message=message)
    if message:
        job.duration_ms = message.get("durationMs")
        job.result = ToolResult(
            content=message["content"],
            details=message.get("details"),
            is_error=message["isError"],
            denied=message.get("denied"),
            usage=message.get("usage"),
        )
    return job


def _only_reads(job: _Job) -> bool:
    return job.tool is None or job.tool.read_only


def _changes_nothing(job: _Job) -> bool:
    return _only_reads(job) or job.result is not None


def _delegates(job: _Job) -> bool:
    return job.tool is not None and job.tool.delegates


def _can_overlap(job: _Job) -> bool:
    return _changes_nothing(job) or _delegates(job)


def _in_stages(jobs: list[_Job]) -> tuple[list[_Job], list[_Job]]:
    """Puts off the reads that follow a delegation, since they count on the child's changes."""
    now: list[_Job] = []
    later: list[_Job] = []
    has_delegated = False
    for job in jobs:
        reads_files = job.tool is not None and job.tool.kind in ("read", "search")
        (later if has_delegated and reads_files else now).append(job)
        has_delegated |= _delegates(job)
    return now, later


def _denial(text: str) -> ToolResult:
    return ToolResult(content=[text_block(text)], is_error=True, denied=True)


def _with_note(result: ToolResult, note: str) -> ToolResult:
    return result.model_copy(update={"content": [*result.content, text_block(note)]})


def _start_event(job: _Job) -> ToolExecutionStart:
    def titled(summary: CallSummary) -> ToolExecutionStart:
        return ToolExecutionStart(
            tool_call_id=job.call["id"],
            tool_name=job.call["name"],
            args=job.call["arguments"],
            title=summary.title,
            kind=job.tool.kind if job.tool else "other",
            locations=list(summary.locations) or None,
        )

    if job.tool and job.tool.summarize and (job.result is None or job.message):
        try:
            return titled(job.tool.summarize(job.arguments))
        except Exception:  # A title is only for show, so the call goes on without it.
            logger.warning("A tool could not describe its call", exc_info=True)
    return titled(CallSummary(job.call["name"]))


def _checked_result(result: object) -> ToolResult:
    """Returns the result as it will read back from the file, or an error if it cannot be stored."""
    if not isinstance(result, ToolResult):
        return ToolResult.error(f"The tool returned {type(result).__name__}, not a ToolResult.")
    try:
        content, usage = _content_and_usage().validate_python((result.content, result.usage))
        details = as_json(result.details)
    except ValueError as error:
        return ToolResult.error(f"The tool's result cannot be stored: {describe_invalid(error)}")
    return result.model_copy(update={"content": content, "usage": usage, "details": details})


def result_message(
    call: ToolCallBlock, result: ToolResult, duration_ms: int | None
) -> ToolResultMessage:
    message = ToolResultMessage(
        role="toolResult",
        toolCallId=call["id"],
        toolName=call["name"],
        content=result.content,
        isError=result.is_error,
        timestamp=now_ms(),
    )
    if result.denied and result.is_error:
        message["denied"] = True
    if result.details is not None:
        message["details"] = result.details
    if result.usage is not None:
        message["usage"] = result.usage
    if duration_ms is not None:
        message["durationMs"] = duration_ms
    return message


@cache
def _content_and_usage() -> TypeAdapter[tuple[list[UserBlock], Usage | None]]:
    return TypeAdapter(tuple[list[UserBlock], Usage | None])
