"""The native dialect's front end, which passes a session's events and questions to the client."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, get_args

from anyio.abc import TaskGroup
from pydantic import ConfigDict, ValidationError

from pi_rpc.api.admission import Admission
from pi_rpc.api.client_link import ClientFailedError, ClientLink
from pi_rpc.api.editor.buffers import Buffers
from pi_rpc.api.editor.lsp_editor import Abilities, LspEditor
from pi_rpc.api.event_stream import StreamingFrontend, StreamOptions
from pi_rpc.api.initialize_params import ClientTool, InitializationOptions, InitializeParams
from pi_rpc.api.params import Params
from pi_rpc.api.pending_sign_ins import PendingSignIns
from pi_rpc.api.wire_events import EVENT_METHOD, EventParams
from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import describe_invalid
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import UserBlock, text_block
from pi_rpc.types.questions import ApprovalRequest, Dialog
from pi_rpc.types.records import Record, Verbatim
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.positions import PositionEncoding

_INCREMENTAL_SYNC = 2


class ClientToolCall(Record):
    """A call of one of the client's tools."""

    session_id: str
    """The session's id."""
    tool_call_id: str
    """The id of the tool call."""
    name: str
    """The tool's name."""
    args: Verbatim[JsonObject]
    """Checked against the tool's `parameters`."""


class ClientToolAnswer(Params):
    """What the client's tool gave."""

    model_config = ConfigDict(extra="ignore")

    content: str | list[UserBlock]
    """What the model is shown."""
    is_error: bool = False
    """Whether the call failed."""
    details: Any = None
    """Any JSON, for front ends and extensions. The model never sees it."""


class NativeFrontend(StreamingFrontend):
    """Stands for a client of our own protocol, which offers what it declared in `initialize`."""

    def __init__(self, link: ClientLink, admission: Admission, tasks: TaskGroup) -> None:
        super().__init__(link, admission, tasks)
        self.buffers = Buffers()
        self.sign_ins = PendingSignIns(link)
        self._options = InitializationOptions.model_construct()  # Defaults need no validator.
        self._can = Abilities()

    def declare(self, params: InitializeParams) -> JsonObject:
        """Takes note of what the client can do, and returns our LSP capabilities."""
        workspace, options = params.capabilities.workspace, params.initialization_options
        self._options = options
        self._can = Abilities(
            applies_edits=workspace.apply_edit,
            saves=options.save,
            diagnoses=options.diagnostics,
            normalizes_line_ends=workspace.workspace_edit.normalizes_line_endings,
            # It opens documents at version 0, and its first change takes them past 1.
            lowest_checked_version=1 if params.client_info.name == "Neovim" else None,
        )
        capabilities = server_capabilities(params)
        self.buffers.encoding = capabilities["positionEncoding"]
        return capabilities

    @property
    def can_approve(self) -> bool:
        return self._options.approvals

    @property
    def can_ask(self) -> bool:
        return self._options.dialogs

    @property
    def knows_children(self) -> bool:
        return True

    @property
    def takes_input_back(self) -> bool:
        return self._options.hand_back

    @property
    def more_default_tools(self) -> Sequence[str]:
        return self._options.optional_tools

    async def approve(self, request: ApprovalRequest) -> object:
        answer = await self.request(request.session_id, "client/approve", request.to_json())
        if stream := self.streams.get(request.session_id):
            stream.live.start_clock(request.tool_call_id)  # The user's time is not the call's.
        return _as_meant(answer)

    async def ask(self, dialog: Dialog) -> object:
        with suppress(ClientFailedError):
            answer = await self.request(dialog.session_id, "client/dialog", dialog.to_json())
            return answer.get("value") if isinstance(answer, dict) else None
        return None

    def tools(self, session_id: str) -> Sequence[Tool]:
        return [self._tool(session_id, each) for each in self._options.tools]

    def hooks(self, session_id: str) -> Mapping[str, Handler]:
        call = partial(self._call_hook, session_id, self._options.hook_timeout_ms / 1000)
        handler = Handler("client", call, failure_vetoes=True, goes_last=True)
        return dict.fromkeys(self._options.hooks, handler)

    def editor(
        self, session_id: str, environment: Environment, redact: Callable[[str], str]
    ) -> Editor:
        return LspEditor(
            environment.files, self.buffers, self._can, self.request, session_id, redact
        )

    def follow(self, session: AgentSession) -> None:
        options = StreamOptions(frozenset(self._options.mute), self._options.coalesce_ms)
        self._stream(session, self._send_event, options)

    def follow_side_session(self, session: AgentSession) -> None:
        self.follow(session)

    def _send_event(self, params: EventParams) -> None:
        self.link.notify(EVENT_METHOD, params.to_json())

    async def _call_hook(
        self, session_id: str, timeout: float, event: Record, signal: AbortSignal
    ) -> object:
        params = {"event": event.to_json()}
        return _as_meant(await self.request(session_id, "client/hook", params, timeout))

    def _tool(self, session_id: str, declared: ClientTool) -> Tool:
        async def execute(call: ToolCall) -> ToolResult:
            params = ClientToolCall(
                session_id=session_id, tool_call_id=call.id, name=declared.name, args=call.arguments
            )
            timeout = declared.timeout_ms / 1000
            try:
                answer = ClientToolAnswer.model_validate(
                    await self.request(session_id, "client/tool", params.to_json(), timeout)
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


def server_capabilities(params: InitializeParams) -> JsonObject:
    """Returns our LSP capabilities for a client."""
    offered = params.capabilities.general.position_encodings
    encoding = next((each for each in offered if each in get_args(PositionEncoding)), "utf-16")
    sync = {"openClose": True, "change": _INCREMENTAL_SYNC, "save": {"includeText": True}}
    return {"positionEncoding": encoding, "textDocumentSync": sync}


def _as_meant(answer: object) -> object:
    if isinstance(answer, dict):  # Emacs writes false as null, and Lua an empty object as [].
        return {k: v for k, v in answer.items() if v is not None and k != "_meta"} or None
    return None if answer == [] else answer
