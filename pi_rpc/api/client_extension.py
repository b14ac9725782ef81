"""The client as an extension: its tools, its hooks, and the questions that its user answers."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from pydantic import ConfigDict, ValidationError

from pi_rpc.api.initialize_params import ClientTool, InitializationOptions
from pi_rpc.api.link import ClientFailedError
from pi_rpc.api.params import Params
from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.approvals import ApprovalRequest
from pi_rpc.types.dialogs import Dialog
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import UserBlock, text_block
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.tools import ToolResult
from pi_rpc.types.validation import describe_invalid


class Ask(Protocol):
    async def __call__(
        self, session_id: str, method: str, params: JsonObject, timeout: float | None = None
    ) -> object: ...


class ClientToolCall(Record):
    """A call of one of the client's tools."""

    session_id: str
    tool_call_id: str
    name: str
    """The tool's."""
    args: Verbatim[JsonObject]
    """Checked against the tool's `parameters`."""


class ClientToolAnswer(Params):
    """What the client's tool gave."""

    model_config = ConfigDict(extra="ignore")

    content: str | list[UserBlock]
    """What the model is shown."""
    is_error: bool = False
    details: Any = None


class ClientExtension:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._options: InitializationOptions | None = None

    def declare(self, options: InitializationOptions, factory: SessionFactory) -> SessionFactory:
        """Take note of what the client can do. Gives the factory that makes use of it."""
        self._options = options
        return replace(
            factory,
            approve=self._approve if options.approvals else None,
            ask_user=self._ask_user if options.dialogs else None,
        )

    def join(self, session: AgentSession) -> None:
        if self._options is None:
            return
        extensions, id = session.services.extensions, session.session_id
        extensions.client_tools = {each.name: self._tool(id, each) for each in self._options.tools}
        call = partial(self._call_hook, id, self._options.hook_timeout_ms / 1000)
        for hook in dict.fromkeys(self._options.hooks):
            extensions.hooks.add(hook, Handler("client", call, failure_vetoes=True, goes_last=True))

    async def _approve(self, request: ApprovalRequest) -> Any:
        return _as_meant(await self._ask(request.session_id, "client/approve", request.to_json()))

    async def _ask_user(self, dialog: Dialog) -> object:
        with suppress(ClientFailedError):
            answer = await self._ask(dialog.session_id, "client/dialog", dialog.to_json())
            return answer.get("value") if isinstance(answer, dict) else None
        return None

    async def _call_hook(
        self, session_id: str, timeout: float, event: Record, signal: AbortSignal
    ) -> object:
        params = {"event": event.to_json()}
        return _as_meant(await self._ask(session_id, "client/hook", params, timeout))

    def _tool(self, session_id: str, declared: ClientTool) -> Tool:
        async def execute(call: ToolCall) -> ToolResult:
            params = ClientToolCall(
                session_id=session_id, tool_call_id=call.id, name=declared.name, args=call.arguments
            )
            timeout = declared.timeout_ms / 1000
            try:
                answer = ClientToolAnswer.model_validate(
                    await self._ask(session_id, "client/tool", params.to_json(), timeout)
                )
            except ClientFailedError as error:
                raise ToolError(f"{error} The tool may have done part of its work.") from None
            except ValidationError as error:
                raise ToolError(
                    f"The client's answer made no sense: {describe_invalid(error)}"
                ) from None
            content = answer.content
            blocks: list[UserBlock] = [text_block(content)] if isinstance(content, str) else content
            return ToolResult(content=blocks, is_error=answer.is_error, details=answer.details)

        return Tool(
            name=declared.name,
            description=declared.description,
            parameters=declared.parameters,
            execute=execute,
            read_only=declared.read_only,
        )


def _as_meant(answer: object) -> object:
    if isinstance(answer, dict):  # Emacs writes false as null, and Lua an empty object as [].
        return {k: v for k, v in answer.items() if v is not None and k != "_meta"} or None
    return None if answer == [] else answer
