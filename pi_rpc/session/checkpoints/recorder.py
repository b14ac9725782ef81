"""Records what the tools of one run change, with one record for each call.

A call's record is an empty file while the call runs, is written when it ends, and gets its final
name when the result is stored. So a kill loses no finished call's record, and leaves a trace of the
call that it cut short.
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
from anyio import to_thread

from pi_rpc.session.checkpoints.call_recordings import CommandRecording, EditRecording
from pi_rpc.session.checkpoints.delegation import DelegatedWork, Delegation, Folder, TimedRecord
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.checkpoints.timeline import has_run, open_call_key, run_key, tool_key, total_of
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal, background_tasks
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, ToolCallBlock
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.checkpoints.snapshots import FileSnapshot
from pi_rpc.workspace.command_files import NamedFiles, named_by_command, named_by_text
from pi_rpc.workspace.threads import run_in_daemon_thread

ABORT_GRACE_SECONDS = 0.5


class Recorder:
    """Records one run. Trouble with checkpoints is a diagnostic, and never stops the run."""

    def __init__(self, checkpoints: SessionCheckpoints, signal: AbortSignal) -> None:
        self._checkpoints = checkpoints
        self._store = checkpoints.store
        self._workspace = checkpoints.workspace
        self._signal = signal
        self._using = AsyncExitStack()
        """Keeps the contents from being pruned until the records that name them are written."""
        self._ended: list[tuple[str, str, ChangeRecord | None]] = []
        """The id, key and record of each call that has ended and whose result is not stored."""
        self._snapshot: FileSnapshot | None = None
        self._steps: list[ChangeRecord] = []
        self._missed_some = False
        self.last_changed_files = False
        """Whether the message that was noted last is the result of a call that changed files."""
        self._run_key = ""
        self._resumed_key: str | None = None
        self._for_parent = checkpoints.delegation
        self.folder = self._for_parent.folder if self._for_parent else Folder()
        self._delegating = 0
        """The number of calls that delegate and are running."""
        self._delegated = DelegatedWork()
        self._adopting = anyio.Lock()

    @property
    def changed_files(self) -> list[str] | None:
        """The files that the run changed, or `None` if it only read or some are unknown."""
        return (
            list(total_of(self._steps).changes) if self._steps and not self._missed_some else None
        )

    @asynccontextmanager
    async def recording(
        self, call: ToolCallBlock, tool: Tool, arguments: JsonObject
    ) -> AsyncIterator[None]:
        """Records what the block changes as the work of this call."""
        if tool.delegates:
            async with self._recording_children(call["id"]):
                yield
        elif tool.read_only:
            yield
        else:
            async with AsyncExitStack() as stack:
                if self._for_parent and tool.kind == "edit":
                    with self._signal.scope():
                        await stack.enter_async_context(self.folder.editing)
                async with self._recording_call(call, tool, arguments):
                    yield

    def delegation(self, call_id: str) -> Delegation:
        """Returns what makes the changes of a running call's child those of the call."""
        key = next(key for each, key, _ in reversed(self._ended) if each == call_id)
        return Delegation(self._checkpoints, self.folder, partial(self._adopt, key))

    @asynccontextmanager
    async def _recording_children(self, call_id: str) -> AsyncIterator[None]:
        if not self._delegating:
            self._delegated = DelegatedWork()
        self._delegating += 1
        key, is_on = self._key_of(call_id), not self._checkpoints.why_off
        self._ended.append((call_id, key, ChangeRecord() if is_on else None))
        if is_on:
            async with self._adopting:
                with self._attempt():
                    await self._using.enter_async_context(self._store.in_use())
                await self._replace(key, ChangeRecord())
        try:
            yield
        finally:
            self._delegating -= 1

    async def _adopt(self, key: str, timed: TimedRecord | None) -> None:
        """Writes each of a child's changes at once, so that a kill loses none that is finished."""
        async with self._adopting:
            changed = self._delegated.add(key, timed) if timed else {key: None}
            for owner, whole in changed.items():
                await self._replace(owner, whole)
            if self._for_parent:
                await self._for_parent.adopt(timed)

    async def _replace(self, key: str, record: ChangeRecord | None) -> None:
        """Gives a call that delegates a new record, unless part of its work is unknown already."""
        for index, (call_id, own_key, earlier) in enumerate(self._ended):
            if own_key == key and earlier:
                is_written = record and await self._write(key, record)
                self._ended[index] = call_id, key, record if is_written else None

    def _key_of(self, call_id: str) -> str:
        repeat = sum(each == call_id for each, _, _ in self._ended)
        return open_call_key(self._run_key, call_id, repeat)

    @asynccontextmanager
    async def _recording_call(
        self, call: ToolCallBlock, tool: Tool, arguments: JsonObject
    ) -> AsyncIterator[None]:
        timed = recording = None
        key = self._key_of(call["id"])
        async with AsyncExitStack() as stack:
            if not self._checkpoints.why_off:
                with self._attempt():
                    named, planned = await run_in_daemon_thread(
                        partial(self._plan, tool, arguments)
                    )
                    await self._using.enter_async_context(self._store.in_use())
                    running = await stack.enter_async_context(self._checkpoints.announced(named))
                    await planned.begin(running)
                    await to_thread.run_sync(self._store.records.reserve, key)
                    recording = planned
            async with background_tasks() as tasks:
                if isinstance(recording, CommandRecording):
                    tasks.start_soon(recording.watch.keep_looking)
                yield
            if recording:
                if self._checkpoints.left_a_job(call["id"]):  # It may not have got that far yet.
                    named.conditional.update(named.written, named.outputs)
                with self._attempt(ABORT_GRACE_SECONDS):
                    timed = await recording.end(running)
                if timed is None and self._signal.aborted:
                    self._checkpoints.warn(
                        "An abort left no time to record what its tools had changed."
                    )
        if isinstance(recording, CommandRecording):
            self._snapshot = recording.snapshot
        if timed and not await self._write(key, timed.record):
            timed = None
        self._ended.append((call["id"], key, timed.record if timed else None))
        if timed and self._for_parent:
            await self._for_parent.adopt(timed)

    async def note(self, message: Message, entry_id: str) -> None:
        """Gives a call's record its final name, just before its result is stored."""
        self.last_changed_files = False
        if message["role"] == "assistant":
            self._run_key = run_key(entry_id, message)
        if message["role"] != "toolResult":
            return
        records, call_id = self._store.records, message["toolCallId"]
        if self._ended and self._ended[0][0] == call_id:
            _, key, record = self._ended.pop(0)
            if record is None:
                with suppress(OSError):
                    records.remove(key)
            is_missed = has_run(message)
        elif self._run_key == self._resumed_key:
            key = open_call_key(self._run_key, call_id)
            record, is_missed = None, True
            with self._attempt(ABORT_GRACE_SECONDS):
                record, is_missed = await to_thread.run_sync(records.get, key), records.has(key)
        else:
            return
        self.last_changed_files = bool(record and (record.as_user_sees or record.removed))
        if record and self._move(key, tool_key(entry_id, message)):
            self._steps.append(record)
        else:
            self._missed_some |= is_missed
            if is_missed and self._for_parent:
                await self._for_parent.adopt(None)
        if not self._ended:
            await self._using.aclose()

    def resume(self, reply: Message, entry_id: str) -> None:
        """Takes over the records that an earlier process made for the calls of a reply."""
        self._run_key = self._resumed_key = run_key(entry_id, reply)

    async def finish(self) -> None:
        await self._using.aclose()
        if self.changed_files is not None:
            await self._write(self._run_key, total_of(self._steps))
        if self._steps:
            with self._attempt():
                await self._store.prune()

    def _plan(
        self, tool: Tool, arguments: JsonObject
    ) -> tuple[NamedFiles, EditRecording | CommandRecording]:
        store, workspace, edited = self._store, self._workspace, self._checkpoints.edited
        paths = []
        if tool.kind == "edit" and tool.summarize:
            with suppress(Exception):  # Another's tool may fail here, and then names no file.
                paths = [Path(each.path) for each in tool.summarize(arguments).locations]
        edited.update(filter(None, map(store.name_of, paths)))
        if tool.preview and len(paths) == 1:
            named = NamedFiles({os.path.realpath(paths[0])})
            return named, EditRecording(store, workspace, paths[0])
        named = _named_by(tool, arguments, workspace.cwd)
        named.written.update(map(os.path.realpath, paths))
        jobs = self._checkpoints.jobs
        return named, CommandRecording(store, workspace, named, set(edited), self._snapshot, jobs)

    async def _write(self, key: str, record: ChangeRecord) -> bool:
        with self._attempt(ABORT_GRACE_SECONDS):
            async with self._store.in_use():
                await to_thread.run_sync(self._store.records.write, key, record)
                return True
        return False

    def _move(self, key: str, new_key: str) -> bool:
        with self._attempt():
            self._store.records.move(key, new_key)
            return True
        return False

    @contextmanager
    def _attempt(self, grace: float = 0) -> Iterator[None]:
        try:
            with self._signal.scope(grace):
                yield
        except OSError as error:
            self._checkpoints.report(error)


def _named_by(tool: Tool, arguments: JsonObject, cwd: Path) -> NamedFiles:
    if tool.name == "bash" and isinstance(command := arguments.get("command"), str):
        if arguments.get("job"):  # It only waits, and runs nothing.
            return named_by_command("", cwd)
        is_job = arguments.get("background")
        return named_by_command(f"{{ {command}\n}} &" if is_job else command, cwd)
    return named_by_text((each for each in arguments.values() if isinstance(each, str)), cwd)
