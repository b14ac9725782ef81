"""Which tool calls may run. This is not a sandbox: an allowed command can do anything."""

import os
from dataclasses import dataclass
from pathlib import Path

from pi_rpc.extensions.hook_runner import (
    Handler,
    HookRunner,
    parser_of,
    waiting_for_user,
)
from pi_rpc.session.options import SessionOptions
from pi_rpc.tools.arguments import check_arguments
from pi_rpc.tools.tool import Preview, Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.approvals import Approval, ApprovalRequest
from pi_rpc.types.ids import new_id
from pi_rpc.types.jsonio import JsonObject, as_json, encode_json
from pi_rpc.types.messages import text_block
from pi_rpc.types.state import Permissions
from pi_rpc.types.tools import ToolResult

# Files in these folders make programs run.
_GUARDED_FOLDERS = frozenset({".pi", ".git"})


class _Question:
    type = "approve"

    def __init__(self, request: ApprovalRequest) -> None:
        self.request = request


@dataclass(frozen=True)
class _Grant:
    """The user's yes to one call."""

    proposed: JsonObject
    shown: Preview | None
    """`None` too if the user has sent the call to another file."""


class Approvals:
    def __init__(
        self, session_id: str, cwd: Path, options: SessionOptions, hooks: HookRunner
    ) -> None:
        self.mode: Permissions = options.permissions or ("ask" if options.approve else "auto")
        self.pending: list[ApprovalRequest] = []
        self._session_id = session_id
        self._cwd = cwd
        self._approve = options.approve
        self._hooks = hooks
        self._always: set[tuple[str, object]] = set()
        self._grants: dict[str, _Grant] = {}
        self._amended: dict[str, JsonObject] = {}

    def may_ask_about(self, tool: Tool) -> bool:
        return (
            self._approve is not None and self.mode in ("ask", "acceptEdits") and not tool.read_only
        )

    async def clear(
        self, call_id: str, tool: Tool, arguments: JsonObject, signal: AbortSignal
    ) -> JsonObject:
        """The arguments that the call may run with, or a `ToolError` that says why it may not."""
        self._grants.pop(call_id, None)  # An abort may have left it, and models reuse ids.
        self._refuse_if_read_only(tool)
        if not self._needs_approval(tool, arguments):
            return arguments
        if self._approve is None:
            raise ToolError(
                "Not run: this call needs the user's approval, and there is nobody to ask."
            )
        with signal.scope():
            return await self._obtain(call_id, tool, arguments, signal)
        raise ToolError("Not run: the run was stopped before the user approved.")

    async def confirm(self, tool: Tool, call: ToolCall) -> None:
        """Just before a cleared call runs: the file or the mode may have changed since."""
        grant = self._grants.pop(call.id, None)
        self._refuse_if_read_only(tool)
        if grant is None:
            if self._needs_approval(tool, call.arguments):
                raise ToolError("Not run: this call now needs the user's approval. Send it again.")
            return
        if grant.shown:
            if await _is_outdated(grant.shown, tool, grant.proposed):
                raise ToolError(
                    "Not run: the file changed while the user was deciding. Read it again."
                )
            call.replacing = grant.shown.before
        if call.arguments != grant.proposed:
            self._amended[call.id] = call.arguments

    def with_amendment(self, call_id: str, result: ToolResult) -> ToolResult:
        """The result, telling the model if the call that ran was not the one that it made."""
        if (arguments := self._amended.pop(call_id, None)) is None:
            return result
        note = f"The user changed this call. It ran with: {encode_json(arguments).decode()}"
        return result.model_copy(update={"content": [*result.content, text_block(note)]})

    async def _obtain(
        self, call_id: str, tool: Tool, arguments: JsonObject, signal: AbortSignal
    ) -> JsonObject:
        shown = await tool.preview(arguments) if tool.preview else None
        request = ApprovalRequest(
            session_id=self._session_id,
            question_id=new_id("question"),
            tool_call_id=call_id,
            tool_name=tool.name,
            args=as_json(arguments),
            title=tool.summarize(arguments).title if tool.summarize else tool.name,
            patch=shown.patch if shown else None,
            change=shown.change if shown else None,
        )
        answer = await self._ask(request, signal)
        if answer is None:
            raise ToolError("Not run: no approval came from the user.")
        if answer.decision == "deny":
            raise ToolError(f"Not run: the user refused. {answer.reason or ''}".strip())
        approved = arguments if answer.args is None else _checked_amendment(tool, answer.args)
        if answer.decision == "allowAlways":
            self._always.add(_scope(tool, approved))
        same_file = _files(tool, approved) == _files(tool, arguments)
        self._grants[call_id] = _Grant(arguments, shown if same_file else None)
        return approved

    async def _ask(self, request: ApprovalRequest, signal: AbortSignal) -> Approval | None:
        async def call(question: _Question, signal: AbortSignal) -> object:
            assert self._approve
            with waiting_for_user():
                return await self._approve(question.request)

        self.pending.append(request)
        try:
            handler = Handler("client", call)
            return await self._hooks.ask(handler, _Question(request), signal, parser_of(Approval))
        finally:
            self.pending.remove(request)

    def _refuse_if_read_only(self, tool: Tool) -> None:
        if self.mode == "readOnly" and not tool.read_only:
            raise ToolError("Not run: this session is read-only. Describe the change instead.")

    def _needs_approval(self, tool: Tool, arguments: JsonObject) -> bool:
        if self.mode == "auto" or tool.read_only or _scope(tool, arguments) in self._always:
            return False
        return not (self.mode == "acceptEdits" and self._edits_inside_cwd(tool, arguments))

    def _edits_inside_cwd(self, tool: Tool, arguments: JsonObject) -> bool:
        if tool.kind != "edit" or tool.summarize is None:
            return False
        locations = tool.summarize(arguments).locations
        return bool(locations) and all(self._is_inside(Path(each.path)) for each in locations)

    def _is_inside(self, path: Path) -> bool:
        try:
            parts = path.resolve().relative_to(self._cwd.resolve()).parts
        except (ValueError, OSError, RuntimeError):
            return False
        return _GUARDED_FOLDERS.isdisjoint(part.casefold() for part in parts)


def _scope(tool: Tool, arguments: JsonObject) -> tuple[str, object]:
    """What an `allowAlways` covers."""
    return tool.name, str(arguments.get("command")) if tool.name == "bash" else None


def _files(tool: Tool, arguments: JsonObject) -> set[str]:
    locations = tool.summarize(arguments).locations if tool.summarize else ()
    return {os.path.realpath(each.path) for each in locations}


def _checked_amendment(tool: Tool, arguments: JsonObject) -> JsonObject:
    try:
        return check_arguments(tool, arguments)
    except ToolError as error:
        raise ToolError(f"The user changed this call, and spoiled it. {error}") from None


async def _is_outdated(shown: Preview, tool: Tool, arguments: JsonObject) -> bool:
    try:
        return tool.preview is not None and await tool.preview(arguments) != shown
    except ToolError:
        return True
