"""Recording what the tools of one run change.

Calls that run together share a checkpoint before them and one after. The changes go to the first
of their results, and the others get an empty record, which tells them from a lost one.
"""

from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

from anyio import to_thread

from pi_rpc.session.checkpoints.keeper import CheckpointKeeper
from pi_rpc.session.checkpoints.timeline import has_run, run_key, tool_key
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, ToolResultMessage
from pi_rpc.workspace.checkpoints.changes import Changes, combine
from pi_rpc.workspace.checkpoints.store import Snapshot
from pi_rpc.workspace.workspace import Workspace

ABORT_GRACE_SECONDS = 0.5


class Recorder:
    """Trouble with checkpoints is a diagnostic, and never stops the run."""

    def __init__(self, keeper: CheckpointKeeper, workspace: Workspace, signal: AbortSignal) -> None:
        self._keeper = keeper
        self._store = keeper.store
        self._built_on = workspace.built_on
        self._signal = signal
        self._using = AsyncExitStack()
        self._expected: list[str] = []
        self._before: Snapshot | None = None
        self._batch_is_recorded = False
        self._steps: list[Changes] = []
        self._missed_some = False
        self._run_key = ""

    @property
    def changed_files(self) -> list[str] | None:
        """`None` if no tool could have changed any, or if they are not all known."""
        return list(combine(self._steps)) if self._steps and not self._missed_some else None

    def expect(self, call_id: str, tool: Tool, arguments: JsonObject) -> None:
        """This call is going to run."""
        if tool.read_only:
            return
        self._expected.append(call_id)
        self._batch_is_recorded = False
        if tool.kind == "edit" and tool.summarize:
            paths = (Path(each.path) for each in tool.summarize(arguments).locations)
            self._keeper.named.update(filter(None, map(self._store.name_of, paths)))

    async def look_before(self, *, afresh: bool) -> None:
        """Have a checkpoint of all that the expected calls may change."""
        if not self._expected or self._keeper.why_off:
            return
        before, self._before, named = self._before, None, set(self._keeper.named)
        with self._attempt():
            if before is None or afresh:
                await self._using.enter_async_context(self._store.in_use())
                before = await self._store.snapshot(also=named)
            elif unseen := named.difference(before.files):
                before.files.update(await self._store.versions_of(unseen))
            self._before = before

    async def note(self, message: Message, entry_id: str) -> None:
        """This message is about to be stored."""
        if message["role"] == "assistant":
            self._run_key = run_key(entry_id, message)
        elif message["role"] == "toolResult" and message["toolCallId"] in self._expected:
            self._expected.remove(message["toolCallId"])
            if not await self._record(message, entry_id) and has_run(message):
                self._missed_some = True

    async def finish(self) -> None:
        await self._using.aclose()
        if self.changed_files is not None:
            with self._attempt(ABORT_GRACE_SECONDS):
                await self._write(self._run_key, combine(self._steps))
        if self._steps:
            with self._attempt():
                await self._store.prune()

    async def _record(self, result: ToolResultMessage, entry_id: str) -> bool:
        before, self._before = self._before, None
        users_texts = self._built_on.copy()
        self._built_on.clear()
        if before is None and not self._batch_is_recorded:
            return False
        async with self._using:
            with self._attempt(ABORT_GRACE_SECONDS):
                changes = await self._store.changes_since(before) if before else {}
                if users_texts:
                    changes = await self._store.starting_from(users_texts, changes)
                await self._write(tool_key(entry_id, result), changes)
                self._steps.append(changes)
                self._batch_is_recorded = True
                return True
        if self._signal.aborted:
            self._keeper.warn("An abort left no time to record what its tools had changed.")
        return False

    async def _write(self, key: str, changes: Changes) -> None:
        async with self._store.in_use():
            await to_thread.run_sync(self._store.records.write, key, changes)

    @contextmanager
    def _attempt(self, grace: float = 0) -> Iterator[None]:
        try:
            with self._signal.scope(grace):
                yield
        except OSError as error:
            self._keeper.report(error)
