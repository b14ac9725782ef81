"""Keeps the record of the run in progress, from which a retry goes on after a restart."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio

from pi_rpc.agent.tool_calls import Halt
from pi_rpc.session.queues import Queues
from pi_rpc.session.runs.interruption import Leftover, find_leftover, last_message
from pi_rpc.session.runs.run import Run
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.run_file import RunFile
from pi_rpc.types.errors import StorageFailedError
from pi_rpc.types.messages import Message, ToolResultMessage
from pi_rpc.types.state import Interrupted


class RunLogs:
    """Knows what a session's last run left undone, and starts the log of the next."""

    def __init__(
        self, agent_dir: Path, manager: SessionManager, queues: Queues, tools: Toolbox
    ) -> None:
        self._manager = manager
        self._queues = queues
        self._tools = tools
        path = manager.session_file
        self._file = RunFile(agent_dir, manager.session_id, path) if path else None

    def leftover(self) -> Leftover | None:
        """Returns what the last run left undone. Ask only while there is no run."""
        return find_leftover(self._manager, self._file, self._tools.all())

    def interrupted(self) -> Leftover | None:
        """Returns what the last run left undone, but only if a retry would go on with it."""
        left = self.leftover()
        has_work = left and (left.awaits_reply or self._queues.waiting("steer", "followUp"))
        return left if left and has_work and not left.was_stopped else None

    def describe(self) -> Interrupted | None:
        left = self.interrupted()
        return left.describe(self._tools.all()) if left else None

    def start(self, run: Run, left: Leftover | None, *, goes_on: bool) -> "RunLog":
        """Records that a run starts. Unless it `goes_on`, the calls that were left never run."""
        log = RunLog(run, self._file, self._manager, self._queues)
        if file := self._file:
            last_id, _ = last_message(self._manager, file.place.values() if left else ())
            if not (left and left.run_id):
                file.clear()
            elif not goes_on:
                file.update("reply", dropped=True)
            file.update("run", id=run.id, stopped=False)
            file.update("place", last=last_id, next=None)
            log.save()
        return log


@dataclass(frozen=True, eq=False)
class RunLog:
    """Records one run, and implements `CallLog` for it. A memory-only session has no file."""

    run: Run
    file: RunFile | None
    manager: SessionManager
    queues: Queues

    @property
    def is_closing(self) -> bool:
        return self.queues.is_closing and self.file is not None and not self.file.run.get("stopped")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Records an abort at once, since a kill may follow before the run has settled."""
        with self.run.signal.calling(self._note_abort):
            yield

    def before_storing(self, message: Message, entry_id: str) -> None:
        if file := self.file:
            last_id, _ = last_message(self.manager, file.place.values())
            file.update("place", last=last_id, next=entry_id)
            if message["role"] == "assistant":
                file.track_reply(entry_id)
            self.save()

    async def begin(self, number: int) -> None:
        if not (file := self.file):
            return
        try:
            file.begin_call(number)
            await anyio.to_thread.run_sync(file.sync)
        except StorageFailedError as error:
            self.run.storage_failed(error)

    def withdraw(self, number: int) -> None:
        if self.file:
            self.file.withdraw_call(number)
            self.file.save()

    def finish(self, number: int, result: ToolResultMessage, *, halted: Halt) -> None:
        if self.file:
            self.file.update("reply", halted=halted)
            self.file.finish_call(number, result)
            self.save()

    def save(self) -> None:
        if self.file:
            self.file.keep({**self.run.to_keep(), "systemPrompt": self.run.system_prompt})
            self.file.save()

    def end(self) -> None:
        """Removes the record, unless the run was cut short because the session is closing."""
        if self.is_closing and self.run.signal.aborted:
            self.save()
        elif self.file:
            self.file.clear()
            self.file.save()

    def _note_abort(self) -> None:
        if self.file and not self.queues.is_closing:
            self.file.update("run", stopped=True)
            self.file.save()
