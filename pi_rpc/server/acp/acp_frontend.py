"""The ACP front end, which puts approvals and dialogs as ACP's permission requests and forms."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

from anyio.abc import TaskGroup

from pi_rpc.api.admission import Admission, Ticket
from pi_rpc.api.client_link import ClientFailedError, ClientLink
from pi_rpc.api.event_stream import StreamingFrontend, StreamOptions
from pi_rpc.api.wire_events import EventParams
from pi_rpc.server.acp.acp_editor import AcpEditor
from pi_rpc.server.acp.acp_params import AcpCapabilities
from pi_rpc.server.acp.session_updates import SessionUpdates
from pi_rpc.server.acp.subagents import Subagent
from pi_rpc.server.acp.tool_calls import kind_of, proposal, verbatim
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.questions import ApprovalRequest, Dialog
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import Environment

_Option: TypeAlias = tuple[str, str, str]
"""Holds the id, the name and the kind of one answer to a permission request."""

_PERMISSION = "session/request_permission"
_YES_OR_NO = [("0", "Yes", "allow_once"), ("1", "No", "reject_once")]


class AcpFrontend(StreamingFrontend):
    """Stands for an ACP client. ACP requires each to answer permission requests."""

    def __init__(self, link: ClientLink, admission: Admission, tasks: TaskGroup) -> None:
        super().__init__(link, admission, tasks)
        self.updates: dict[str, SessionUpdates] = {}
        """Has an item for each open session, under its id."""
        self.client = AcpCapabilities()
        self._shows_only_titles = False

    def declare(self, capabilities: AcpCapabilities, name: str) -> None:
        """Takes note of what the client can do."""
        self.client = capabilities
        # It shows no text of a call, and one fixed label and key for each kind of option.
        self._shows_only_titles = name.lower().startswith("codecompanion")

    @property
    def can_approve(self) -> bool:
        return True

    @property
    def can_ask(self) -> bool:
        return True

    def editor(
        self, session_id: str, environment: Environment, redact: Callable[[str], str]
    ) -> Editor:
        return AcpEditor(environment, self.client.fs, self.request, session_id)

    def follow(self, session: AgentSession) -> None:
        self.updates[session.session_id] = updates = self._updates_of(session)
        session.services.mcp.watch(updates.refresh_commands)
        self._stream(session, self._take_event, StreamOptions())

    def follow_side_session(self, session: AgentSession) -> None:
        if self.client.subagents and (parent := session.parent_link):
            child = Subagent(self._updates_of(session), parent.call.session_id, self.link)
            self.flush_events(parent.call.session_id)
            child.announce(parent.name)
            self._stream(session, child.take, StreamOptions())

    async def request(
        self, session_id: str, method: str, params: JsonObject, timeout: float | None = None
    ) -> object:
        await self._wait_until_introduced(session_id, method)
        return await super().request(session_id, method, params, timeout)

    async def approve(self, request: ApprovalRequest) -> object:
        await self._wait_until_introduced(request.session_id, _PERMISSION)
        updates, id = self.updates[request.session_id], request.tool_call_id
        options = [("allow", "Allow", "allow_once")]
        if request.always is not None:
            options.append(("allowAlways", f"Always allow {request.always}", "allow_always"))
        if request.rules and not self._shows_only_titles:  # No rule is saved unseen.
            saved = f"Always allow {', '.join(request.rules)} in this project"
            options.append(("allowAndSave", saved, "allow_always"))
        options.append(("deny", "Reject", "reject_once"))
        proposed = proposal(request, all_in_title=self._shows_only_titles)
        if request.parent:  # The client sees none of a child's calls, so this one is announced.
            tool = next((t for t in updates.session.tools if t.name == request.tool_name), None)
            kind = kind_of(request.tool_name, tool.kind if tool else "other")
            shown = {"name": request.tool_name, "kind": kind, **proposed}
            decision = await self._choose_on_new_call(updates, shown, options, refusal="deny")
        else:
            shown = updates.calls[id].fields("pending") | proposed
            decision = await self._choose(updates, shown, options)
            if decision not in (None, "deny"):
                updates.update_call(id, status="in_progress")
        return {"decision": decision} if decision else None

    async def ask(self, dialog: Dialog) -> object:
        updates = self.updates[dialog.session_id]
        if not updates.introduced.is_set():
            return None  # The client does not know the session, and would not until it answered.
        with suppress(ClientFailedError):
            if self.client.elicitation.form:
                return await self._ask_by_form(dialog)
            return await self._ask_by_permission(updates, dialog)
        return None

    async def cancel_turn(self, updates: SessionUpdates, before: Ticket | None = None) -> None:
        """Stops a session's work, and the requests for it that still wait in line."""
        if turn := updates.turn:
            turn.cancelled = turn.takes_queue_back = True
        self._admission.cancel_waiting_work(updates.session.session_id, before=before)
        # A cancellation has no response. The turn's own hands the queue back, if there is a turn.
        await updates.session.abort(keep_queue=True)
        if not turn:
            updates.remind_of_waiting_input()

    def _updates_of(self, session: AgentSession) -> SessionUpdates:
        editor, shows_notices = session.workspace.editor, self.client.session.notices is not None
        assert isinstance(editor, AcpEditor)
        return SessionUpdates(session, self.link, editor, shows_notices=shows_notices)

    def _take_event(self, params: EventParams) -> None:
        if params.event.type == "session_shutdown":
            del self.updates[params.session_id]
        else:
            self.updates[params.session_id].take(params.event)

    async def _wait_until_introduced(self, session_id: str, method: str) -> None:
        """Waits for the response that tells the client of a session."""
        if not (introduced := self.updates[session_id].introduced).is_set():
            with self._admission.awaiting_client(method):
                await introduced.wait()

    async def _ask_by_form(self, dialog: Dialog) -> object:
        message = dialog.message or ""
        value: JsonObject = {"type": "boolean" if dialog.kind == "confirm" else "string"}
        if dialog.kind == "select":
            value["enum"] = dialog.options
        elif dialog.kind == "editor":
            value["default"], message = message, ""
        form = {
            "mode": "form",
            "message": f"{dialog.title}\n\n{message}".strip(),
            "requestedSchema": {
                "type": "object",
                "properties": {"value": {"title": dialog.title, **value}},
                "required": ["value"],
            },
        }
        match await self.request(dialog.session_id, "elicitation/create", form):
            case {"action": "accept", "content": {"value": answer}}:
                return answer
        return None

    async def _ask_by_permission(self, updates: SessionUpdates, dialog: Dialog) -> object:
        """Asks a client that has no forms. There is no way to ask it for text."""
        shown: JsonObject = {"title": dialog.title, "kind": "other"}
        if dialog.message is not None:
            shown["content"] = [verbatim(dialog.message)]
        if dialog.kind == "confirm":
            chosen = await self._choose_on_new_call(updates, shown, _YES_OR_NO)
            return chosen and chosen == "0"
        if dialog.kind != "select":
            return None
        names = dialog.options or []
        if self._shows_only_titles:
            return await self._offer_in_turn(updates, shown, names)
        options = [(str(n), name, "allow_once") for n, name in enumerate(names)]
        options.append((str(len(options)), "Cancel", "reject_once"))
        chosen = await self._choose_on_new_call(updates, shown, options)
        return [*names, None][int(chosen)] if chosen else None

    async def _offer_in_turn(
        self, updates: SessionUpdates, shown: JsonObject, names: Sequence[str]
    ) -> str | None:
        """Offers each choice in a title of its own, until the user accepts one."""
        for number, name in enumerate(names, 1):
            title = f"{shown['title']} Choice {number} of {len(names)}: {name}"
            chosen = await self._choose_on_new_call(updates, shown | {"title": title}, _YES_OR_NO)
            if chosen != "1":
                return name if chosen else None
        return None

    async def _choose_on_new_call(
        self,
        updates: SessionUpdates,
        shown: JsonObject,
        options: Sequence[_Option],
        refusal: str | None = None,
    ) -> str | None:
        """Asks on a tool call that is made up for the question, and ends with its answer."""
        id, chosen = new_id("dialog"), None
        shown = {"toolCallId": id, "status": "pending", **shown}
        self.flush_events(updates.session.session_id)
        updates.send({"sessionUpdate": "tool_call", **shown})
        try:
            chosen = await self._choose(updates, shown, options)
        finally:
            updates.update_call(id, status="failed" if chosen in (None, refusal) else "completed")
        return chosen

    async def _choose(
        self, updates: SessionUpdates, call: JsonObject, options: Sequence[_Option]
    ) -> str | None:
        """Returns the id of the option that the user chose, if they chose one."""
        offered = [{"optionId": id, "name": name, "kind": kind} for id, name, kind in options]
        params = {"toolCall": call, "options": offered}
        match await self.request(updates.session.session_id, _PERMISSION, params):
            case {"outcome": {"outcome": "selected", "optionId": chosen}}:
                return next((id for id, _, _ in options if id == chosen), None)
            case {"outcome": {"outcome": "cancelled"}} if not self._admission.closing.aborted:
                # The user has stopped the turn. An abort waits for the task that is asking.
                self._tasks.start_soon(self._cancel_from_question, updates)
        return None

    async def _cancel_from_question(self, updates: SessionUpdates) -> None:
        with suppress(PiRpcError):  # There is no request that could fail with it.
            await self.cancel_turn(updates)
