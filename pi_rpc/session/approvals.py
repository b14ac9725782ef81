"""Asks the user about the tool calls that the permission policy does not let run unasked."""

import logging
import os
from contextlib import nullcontext
from dataclasses import replace

import anyio

from pi_rpc.extensions.hook_runner import parser_of
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.frontend import Frontend
from pi_rpc.session.permissions import PermissionPolicy, Ruling, files_of
from pi_rpc.session.rules.refusal import RefusedError
from pi_rpc.tools.arguments import check_arguments
from pi_rpc.tools.tool import DeniedError, Preview, StaleReplyError, Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import describe_exception, describe_invalid
from pi_rpc.types.events import Notice
from pi_rpc.types.jsonio import JsonObject, as_json, encode_json
from pi_rpc.types.questions import Approval, ApprovalRequest
from pi_rpc.types.tools import ToolResult

logger = logging.getLogger(__name__)


class Approvals:
    def __init__(
        self,
        session_id: str,
        policy: PermissionPolicy,
        frontend: Frontend,
        hooks: Hooks,
        events: EventHub,
        link: ParentLink | None = None,
    ) -> None:
        self._link = link
        self.pending: list[ApprovalRequest] = []
        self._session_id = session_id
        self._policy = policy
        self._frontend = frontend
        self._hooks = hooks
        self._events = events

    def may_ask_about(self, tool: Tool, arguments: JsonObject) -> bool:
        can_ask = self._frontend.can_approve
        return can_ask and self._policy.may_need_approval(_as_judged(tool), arguments)

    async def authorize(
        self, call_id: str, tool: Tool, arguments: JsonObject, signal: AbortSignal
    ) -> tuple[Tool, JsonObject]:
        """Returns the tool and the arguments that a call may run with, or raises `ToolError`.

        The tool is wrapped to check again as it runs, since the file or the mode may change.
        """
        tool = _as_judged(tool)
        with signal.scope():
            ruling = await self._policy.rule_on(tool, arguments)
            if not ruling.needs_approval:
                return self._unasked(tool), arguments
            if not self._frontend.can_approve:
                raise _nobody_to_ask(ruling)
            async with self._link.family.asking if self._link else nullcontext():
                if self._link:  # The answer to a sibling may have covered this call too.
                    ruling = await self._policy.rule_on(tool, arguments)
                if not ruling.needs_approval:
                    return self._unasked(tool), arguments
                return await self._get_approval(call_id, tool, arguments, ruling)
        raise ToolError("Not run: the run was stopped before the user approved.")

    async def _get_approval(
        self, call_id: str, tool: Tool, arguments: JsonObject, ruling: Ruling
    ) -> tuple[Tool, JsonObject]:
        shown = await tool.preview(arguments) if tool.preview else None
        answer = await self._ask(self._request(call_id, tool, arguments, ruling, shown))
        approved = arguments if answer.args is None else _checked_amendment(tool, answer.args)
        if answer.args is not None:
            # After an amendment, the call that the user wrote counts, not the one turned down.
            amended = await self._policy.rule_on(tool, approved)
            ruling = replace(
                amended,
                grant=amended.grant if ruling.grant else None,
                rules=amended.rules if ruling.rules else (),
            )
        await self._remember(answer, ruling)
        same_file = _files(tool, approved) == _files(tool, arguments)
        return self._approved(tool, arguments, ruling, shown if same_file else None), approved

    async def _remember(self, answer: Approval, ruling: Ruling) -> None:
        if answer.decision == "allowAlways" and ruling.grant:
            self._policy.remember(ruling.grant)
        elif answer.decision == "allowAndSave" and (rules := answer.rules or ruling.rules):
            problem = await anyio.to_thread.run_sync(self._policy.rules.save, rules)
            if problem:
                self._events.emit_now(Notice(level="warning", message=problem))

    def _unasked(self, tool: Tool) -> Tool:
        async def execute(call: ToolCall) -> ToolResult:
            ruling = await self._policy.rule_on(tool, call.arguments)
            if ruling.needs_approval and not self._frontend.can_approve:
                raise _nobody_to_ask(ruling)
            if ruling.needs_approval:
                raise ToolError("Not run: this call now needs the user's approval. Send it again.")
            call.hidden_paths = self._policy.hidden_paths(is_approved=False)
            self._policy.keep_inside(tool, call)
            return await tool.execute(call)

        return replace(tool, execute=execute)

    def _approved(
        self, tool: Tool, proposed: JsonObject, ruling: Ruling, shown: Preview | None
    ) -> Tool:
        async def execute(call: ToolCall) -> ToolResult:
            await self._policy.refuse_if_forbidden(tool, call.arguments)
            if shown and await _is_outdated(shown, tool, proposed):
                raise ToolError(
                    "Not run: the file changed while the user was deciding. Read it again."
                )
            call.replacing = shown.before if shown else None
            if call.arguments != proposed:
                amended = encode_json(call.arguments).decode()
                call.note = f"The user changed this call. It ran with: {amended}"
            call.hidden_paths = self._policy.hidden_paths(is_approved=True)
            if not ruling.is_outside:
                self._policy.keep_inside(tool, call)
            return await tool.execute(call)

        return replace(tool, execute=execute)

    def _request(
        self, call_id: str, tool: Tool, arguments: JsonObject, ruling: Ruling, shown: Preview | None
    ) -> ApprovalRequest:
        title, link = tool.summarize(arguments).title if tool.summarize else tool.name, self._link
        return ApprovalRequest(
            session_id=self._session_id,
            question_id=new_id("question"),
            tool_call_id=call_id,
            tool_name=tool.name,
            args=as_json(arguments),
            title=link.signed(title) if link else title,
            patch=shown.patch if shown else None,
            change=shown.change if shown else None,
            always=ruling.grant.description if ruling.grant else None,
            caution=ruling.caution,
            rules=list(ruling.rules) or None,
            outside_sandbox=ruling.is_outside or None,
            parent=link.call if link else None,
        )

    async def _ask(self, request: ApprovalRequest) -> Approval:
        """Returns the user's approval. Raises on a refusal, a failure or an invalid answer."""
        answer = given = None
        self.pending.append(request)
        try:
            given = await self._frontend.approve(request)
        except BaseException as error:
            if must_propagate(error):
                raise
            logger.warning("The client failed to ask for an approval", exc_info=error)
            self._hooks.report("client", "approve", describe_exception(error))
        finally:
            self.pending.remove(request)
        try:
            answer = None if given is None else parser_of(Approval)(given)
        except ValueError as error:
            problem = f"Its answer was not used: {describe_invalid(error)}"
            self._hooks.report("client", "approve", problem)
        if answer is None:
            raise DeniedError("Not run: no approval came from the user.")
        if answer.decision == "deny":
            if instructions := (answer.reason or "").strip():
                raise StaleReplyError(f"Not run: the user refused. {instructions}")
            raise DeniedError("Not run: the user refused.")
        return answer


def _as_judged(tool: Tool) -> Tool:
    """Treats a tool that delegates as read-only, since each call of its child is judged anew."""
    return replace(tool, read_only=True) if tool.delegates else tool


def _nobody_to_ask(ruling: Ruling) -> RefusedError:
    message = "Not run: this call needs the user's approval, and there is nobody to ask."
    reason = "It needs approval, and there is nobody to ask."
    if ruling.caution:
        reason = f"{reason} {ruling.caution}"
        message += " It cannot leave the sandbox." if ruling.is_outside else f" {ruling.caution}"
    return RefusedError(message, reason, ruling.rules)


def _files(tool: Tool, arguments: JsonObject) -> set[str]:
    return {os.path.realpath(path) for path in files_of(tool, arguments)}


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
