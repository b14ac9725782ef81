"""The front end of pi's dialect, and what the handlers of pi's commands have in common."""

import json
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, ConfigDict

from pi_rpc.api.admission import Admission
from pi_rpc.api.client_link import ClientFailedError, PendingRequests, Writer
from pi_rpc.api.connection import Call
from pi_rpc.api.params import Params, SessionParams
from pi_rpc.server.pi_lines.event_relay import EventRelay, ui_request
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.events import Notice, PlanUpdate
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.questions import Approval, ApprovalRequest, Dialog
from pi_rpc.types.state import Permissions

# Where pi puts the text that comes with each kind of dialog. A `select` has only its title.
_MESSAGE_FIELDS = {"confirm": "message", "input": "placeholder", "editor": "prefill"}


class PiFrontend(Frontend):
    """Stands for one of pi's front ends, which takes questions as extension UI requests."""

    def __init__(self, writer: Writer, admission: Admission) -> None:
        self.events = EventRelay(writer.send)
        self.pending = PendingRequests()
        self.modes: JsonObject = {}
        """Holds arguments of `AgentSession.configure`, which apply to later sessions too."""
        self.running_commands = 0
        """This counts the user's `bash` commands."""
        self.unasked_run: str | None = None
        """This is the last run that `steer` or `follow_up` started, which pi would not."""
        self._writer = writer
        self._admission = admission

    @property
    def can_approve(self) -> bool:
        return True

    @property
    def can_ask(self) -> bool:
        return True

    @property
    def default_permissions(self) -> Permissions:
        return "auto"  # It can approve, but pi never asks unless it is told to.

    @property
    def ends_aborts_with_reply(self) -> bool:
        return True

    def follow(self, session: AgentSession) -> None:
        session.configure(**self.modes)
        session.subscribe(self.events, drain=self._writer.drain)
        if plan := session.state().plan:
            self.events(PlanUpdate(plan=plan))
        if interrupted := session.interrupted:
            message = interrupted.summary("Send /retry to continue it.")
            self.events(Notice(level="warning", message=message))

    async def approve(self, request: ApprovalRequest) -> object:
        shown = request.patch or json.dumps(request.args, ensure_ascii=False, indent=2)
        if request.caution is not None:
            shown = f"{request.caution}\n\n{shown}"
        if request.parent is not None:
            shown = f"{request.title}\n\n{shown}"  # It says which child agent is asking.
        given = await self._request("confirm", title=f"Allow {request.tool_name}?", message=shown)
        return Approval(decision="allow" if given.get("confirmed") is True else "deny")

    async def ask(self, dialog: Dialog) -> object:
        kind, title, message = dialog.kind, dialog.title, dialog.message
        more: JsonObject = {}
        if kind == "select":
            title = f"{title}\n\n{message}" if message else title
            more["options"] = dialog.options
        elif message is not None or kind == "confirm":
            more[_MESSAGE_FIELDS[kind]] = message or ""
        with suppress(ClientFailedError):
            given = await self._request(kind, title=title, **more)
            return given.get("confirmed" if kind == "confirm" else "value")
        return None

    async def _request(self, method: str, **fields: object) -> JsonObject:
        """Returns the client's response, which is empty if the user cancelled."""
        question = ui_request(method, **fields)
        self.events.run.stop_holding()  # The front end may need to read in order to answer.
        with self._admission.awaiting_client(question["type"]):
            self._writer.send(encode_json(question))
            response = await self.pending.wait(question["id"])
        return {} if response.get("cancelled") else response


PiCall: TypeAlias = Call[PiFrontend]


class Fields(Params):
    """The fields of a command. As in pi, those that it does not know are passed over."""

    model_config = ConfigDict(extra="ignore")

    id: Any = None


class WorkFields(Fields, SessionParams):
    """The fields of a command that an abort cancels while it waits for its turn."""

    model_config = ConfigDict(extra="ignore")

    session_id: Annotated[None, BeforeValidator(lambda _: None)] = None
    """There is only the current session."""
