"""Holds the model's commands, each of which can outlast its call and become a background job.

A command runs in a task of the session from its start, and a call only watches it. So going to
the background is no more than the end of the watching.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectSendStream

from pi_rpc.tools.shell_command import COULD_NOT_RUN, ShellCommand
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.errors import NotFoundError, describe_exception
from pi_rpc.types.events import JobEnd, JobStart, Notice, SessionEvent
from pi_rpc.types.jobs import Job, JobStatus, name_job
from pi_rpc.workspace.processes import Process

logger = logging.getLogger(__name__)

ID_PREFIX = "job"
_ENDED_JOBS_KEPT = 100


class RunningCommand:
    """One of the model's commands, from its start until it has been read for the last time."""

    def __init__(self, shell: ShellCommand, call_id: str, timeout: float | None) -> None:
        self.shell = shell
        self.call_id = call_id
        self.timeout = timeout
        self.status: JobStatus = "running"
        self.exit_code: int | None = None
        self.failure: str | None = None
        """It says why the command could not be run."""
        self.started_at = now_ms()
        self._stopping = AbortSignal()
        self._ended = anyio.Event()
        self._watcher: MemoryObjectSendStream[str] | None = None

    async def run(self) -> None:
        status: JobStatus = "stopped"
        try:
            with self._stopping.scope():
                self.exit_code = await self.shell.run(self._pass_on, self.timeout)
                status = "timedOut" if self.exit_code is None else "exited"
        except Exception as error:  # It must not take the session's other tasks with it.
            if not isinstance(error, ToolError):
                logger.exception("A command could not be run")
            self.failure = str(error) if isinstance(error, ToolError) else describe_exception(error)
            status, self.exit_code = "exited", COULD_NOT_RUN
        finally:
            self.status = status
            self._ended.set()
            if self._watcher:
                self._watcher.close()

    async def watch(self, report: Callable[[str], Awaitable[None]]) -> None:
        """Reports new output until the end. The command waits while `report` does."""
        if self.status == "running":
            self._watcher, pieces = anyio.create_memory_object_stream[str]()
            with self._watcher, pieces:
                async for text in pieces:
                    await report(text)

    async def stop(self) -> None:
        """Kills all its processes and waits for them, which takes half a second at most."""
        self._stopping.abort()
        with anyio.CancelScope(shield=True):
            await self._ended.wait()

    async def _pass_on(self, text: str) -> None:
        if self._watcher:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._watcher.send(text)


@dataclass(eq=False)
class CallControl:
    """Lets the user end one call's watch over its command."""

    leave: AbortSignal = field(default_factory=AbortSignal)
    stops_command: bool = False
    yields_to_steering: bool = False


class Jobs:
    """A session's jobs. They last through aborts, moves and reloads, and end when it closes."""

    def __init__(
        self,
        tasks: TaskGroup,
        *,
        emit: Callable[[SessionEvent], None],
        yield_seconds: Callable[[], float],
        is_steered: Callable[[], bool],
        last_number: Callable[[], int],
    ) -> None:
        """`last_number` gives that of the newest job in the history, so that no id is reused."""
        self.yield_seconds = yield_seconds
        self._tasks = tasks
        self._emit = emit
        self._is_steered = is_steered
        self._last_number = last_number
        self._number = 0
        self._jobs: dict[str, RunningCommand] = {}
        self._calls: dict[str, CallControl] = {}

    def running(self) -> list[Job]:
        return [self.describe(id) for id, each in self._jobs.items() if each.status == "running"]

    def processes(self) -> list[Process]:
        running = (each.shell.process for each in self._jobs.values() if each.status == "running")
        return list(filter(None, running))

    def find(self, job_id: str) -> RunningCommand | None:
        return self._jobs.get(job_id)

    def describe(self, job_id: str) -> Job:
        command = self._jobs[job_id]
        return Job(
            job_id=job_id,
            tool_call_id=command.call_id,
            command=command.shell.text,
            status=command.status,
            exit_code=command.exit_code,
            started_at=command.started_at,
            output_path=command.shell.output.save().path,
        )

    def start(self, shell: ShellCommand, call_id: str, timeout: float | None) -> RunningCommand:
        command = RunningCommand(shell, call_id, timeout)
        self._tasks.start_soon(self._run, command)
        return command

    def adopt(self, command: RunningCommand) -> str:
        """Makes a job of a command that still runs, and returns its id."""
        ended = [id for id, each in self._jobs.items() if each.status != "running"]
        for old in ended[:-_ENDED_JOBS_KEPT]:
            del self._jobs[old]
        self._number = (self._number or self._last_number()) + 1
        job_id = f"{ID_PREFIX}{self._number}"
        self._jobs[job_id] = command
        self._emit(JobStart(job=self.describe(job_id)))
        return job_id

    async def stop(self, job_id: str) -> Job:
        """Ends a job with all its processes. One that has ended already is left as it is."""
        if (command := self.find(job_id)) is None:
            raise NotFoundError("job", job_id, "Jobs end when their session closes.")
        await command.stop()
        return self.describe(job_id)

    def end_call(self, call_id: str, *, stop: bool) -> None:
        """Makes a call return, now or as soon as it begins. Its command stops or becomes a job."""
        if (control := self._calls.get(call_id)) is None:
            raise NotFoundError("toolCall", call_id, "It has ended, or is not a call of bash.")
        control.stops_command |= stop
        control.leave.abort()

    @contextmanager
    def controlled(self, call_id: str, *, yields_to_steering: bool) -> Iterator[CallControl]:
        control = self._calls.setdefault(call_id, CallControl())
        control.yields_to_steering = yields_to_steering
        self._yield_to_steering()
        try:
            yield control
        finally:
            self._calls.pop(call_id, None)

    def follow(self, event: SessionEvent) -> None:
        """Listens to the session, since a client may name a call as soon as it has heard of it."""
        if event.type == "tool_execution_start" and event.tool_name == "bash":
            self._calls[event.tool_call_id] = CallControl()
        elif event.type == "tool_execution_end":
            self._calls.pop(event.tool_call_id, None)
        elif event.type == "queue_update":
            self._yield_to_steering()

    async def close(self) -> None:
        if running := self.running():
            async with anyio.create_task_group() as stopping:
                for job in running:
                    stopping.start_soon(self.stop, job.job_id)
            names = ", ".join(name_job(job.job_id, job.command) for job in running)
            self._emit(Notice(level="warning", message=f"Stopped as the session closed: {names}."))

    async def _run(self, command: RunningCommand) -> None:
        await command.run()
        if job_id := next((id for id, each in self._jobs.items() if each is command), None):
            self._emit(JobEnd(job=self.describe(job_id)))

    def _yield_to_steering(self) -> None:
        for control in self._calls.values():
            if control.yields_to_steering and self._is_steered():
                control.leave.abort()
