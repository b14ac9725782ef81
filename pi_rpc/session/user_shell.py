"""Runs the user's own commands. They need no approval, and the model reads their output later."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from pi_rpc.extensions.hook_runner import HandlerFailedError
from pi_rpc.extensions.hook_table import UserBashEvent
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session.checkpoints.session_checkpoints import SessionCheckpoints
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.phase import Phases
from pi_rpc.tools.bash import BashResult, run_user_command
from pi_rpc.tools.shell_command import COULD_NOT_RUN
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.clock_and_ids import new_id, now_ms
from pi_rpc.types.errors import BusyError, InvalidParamsError
from pi_rpc.types.events import BashExecutionUpdate
from pi_rpc.types.messages import BashExecutionMessage
from pi_rpc.workspace.command_files import named_by_command
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace


@dataclass(frozen=True, eq=False)
class UserShell:
    workspace: Workspace
    hooks: Hooks
    events: EventHub
    phases: Phases
    history: HistoryWriter
    checkpoints: SessionCheckpoints

    async def run(
        self, command: str, *, exclude_from_context: bool, caller: AbortSignal | None
    ) -> BashResult:
        if not command.strip():
            raise InvalidParamsError("command", "is blank")
        if self.phases.phase == "switching":
            raise BusyError("switching")
        event = UserBashEvent(
            command=command, exclude_from_context=exclude_from_context, cwd=str(self.workspace.cwd)
        )
        with self.phases.share(caller, "shell") as signal:
            result = await self._run(event, signal)
            fields = {"role": "bashExecution", "command": command, **result.to_json()}
            message = cast("BashExecutionMessage", {**fields, "timestamp": now_ms()})
            if exclude_from_context:
                message["excludeFromContext"] = True
            self.history.add_message(message)
        return result

    async def _run(self, event: UserBashEvent, signal: AbortSignal) -> BashResult:
        command_id = new_id("bash")

        async def report(output: str) -> None:
            await self.events.emit(BashExecutionUpdate(id=command_id, delta=output), signal)
            await self.events.drain()

        try:
            if stand_in := await self.hooks.user_bash(event, signal):
                return BashResult(**dict(stand_in))
            async with self._announced(event.command):
                return await run_user_command(
                    self.workspace, event.command, report=report, signal=signal
                )
        except (HandlerFailedError, ToolError) as error:
            return BashResult(
                output=f"Not run: {error}",
                exit_code=None if signal.aborted else COULD_NOT_RUN,
                cancelled=signal.aborted,
                truncated=False,
            )

    @asynccontextmanager
    async def _announced(self, command: str) -> AsyncIterator[None]:
        """Announces the command, so that no agent takes its changes for its own work."""
        async with AsyncExitStack() as stack:
            if not self.checkpoints.why_off:
                named = await run_in_daemon_thread(
                    partial(named_by_command, command, self.workspace.cwd)
                )
                with suppress(OSError):
                    await stack.enter_async_context(self.checkpoints.announced(named))
            yield
