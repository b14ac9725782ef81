"""Surrounds each tool call with hooks, the user's approval, and a checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from pi_rpc.agent.tool_calls import PreparedCall
from pi_rpc.extensions.hook_table import ToolCallEvent, ToolResultEvent
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session.approvals import Approvals
from pi_rpc.session.briefing import Briefing
from pi_rpc.session.checkpoints.recorder import Recorder
from pi_rpc.session.rules.refusal import RefusedError
from pi_rpc.tools.arguments import check_arguments
from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.jsonio import JsonObject, as_json
from pi_rpc.types.messages import ToolCallBlock
from pi_rpc.types.permission_rules import RefusedCall
from pi_rpc.types.tools import ToolResult

_REPLACEABLE = ("content", "details", "is_error", "usage")


@dataclass(frozen=True, eq=False)
class SessionToolPolicy:
    """Implements `ToolPolicy` for one run."""

    hooks: Hooks
    approvals: Approvals
    briefing: Briefing
    recorder: Recorder
    signal: AbortSignal
    on_refused: Callable[[RefusedCall], None]

    def may_ask_about(self, tool: Tool, arguments: JsonObject) -> bool:
        return self.approvals.may_ask_about(tool, arguments)

    async def prepare(
        self, call: ToolCallBlock, tool: Tool, arguments: JsonObject
    ) -> PreparedCall | ToolResult:
        if self.hooks.handlers("tool_call"):
            event = ToolCallEvent(
                tool_call_id=call["id"], tool_name=tool.name, input=as_json(arguments)
            )
            if block := await self.hooks.tool_call(event, self.signal):
                refusal = ToolResult.error(block.reason or "Not run: an extension blocked it.")
                return refusal.model_copy(update={"terminate": block.terminate, "denied": True})
            try:
                arguments = check_arguments(tool, as_json(event.input))
            except (ToolError, ValueError) as error:
                return ToolResult.error(f"Not run: an extension spoiled the arguments. {error}")
        if self.may_ask_about(tool, arguments):  # The user must not approve a call in vain.
            with self.signal.scope():
                await self.briefing.before_call(call["id"], tool, arguments)
        with self._noting_refusal(call, tool, arguments):
            tool, arguments = await self.approvals.authorize(
                call["id"], tool, arguments, self.signal
            )

        async def execute(running: ToolCall) -> ToolResult:
            await self.briefing.before_call(call["id"], tool, arguments)
            with self._noting_refusal(call, tool, arguments):
                return await tool.execute(running)

        return PreparedCall(
            replace(tool, execute=execute),
            arguments,
            around=partial(self.recorder.recording, call, tool, arguments),
            finish=partial(self._finish, call, arguments),
        )

    @contextmanager
    def _noting_refusal(
        self, call: ToolCallBlock, tool: Tool, arguments: JsonObject
    ) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            refused = RefusedCall(
                tool_call_id=call["id"],
                tool_name=tool.name,
                args=as_json(arguments),
                title=tool.summarize(arguments).title if tool.summarize else tool.name,
                reason=error.reason,
                rules=list(error.rules) or None,
            )
            self.on_refused(refused)
            raise

    async def _finish(
        self, call: ToolCallBlock, arguments: JsonObject, result: ToolResult
    ) -> ToolResult:
        if not self.hooks.handlers("tool_result"):
            return result
        event = ToolResultEvent(
            tool_call_id=call["id"],
            tool_name=call["name"],
            input=as_json(arguments),
            **{name: getattr(result, name) for name in _REPLACEABLE},
        )
        event = await self.hooks.tool_result(event, self.signal)
        return result.model_copy(update={name: getattr(event, name) for name in _REPLACEABLE})
