"""Shows a child agent as a session of its own, to a client that declares `subagents`.

The client only watches it. The child's questions come in the user's session, as for any client.
"""

from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.wire_events import EventParams
from pi_rpc.server.acp.prompt_turn import stop_reason_of
from pi_rpc.server.acp.session_updates import SessionUpdates
from pi_rpc.types.jsonio import JsonObject


class Subagent:
    def __init__(self, updates: SessionUpdates, parent_id: str, link: ClientLink) -> None:
        self._updates = updates
        self._parent_id = parent_id
        self._link = link
        self._ending: JsonObject = {}

    def announce(self, title: str) -> None:
        """Introduces the child. ACP allows no update of the child's before this."""
        self._tell(title=title, cwd=str(self._updates.session.cwd), state={"state": "running"})

    def take(self, params: EventParams) -> None:
        event = params.event
        if event.type == "agent_settled":
            reason = "cancelled" if event.aborted else stop_reason_of(event.error)
            self._ending = {"stopReason": reason}
            if event.error and reason == "error":
                self._ending["error"] = {"code": -32603, "message": event.error.message}
        elif event.type == "session_shutdown":
            self._tell(state={"state": "idle", **self._ending})
        else:
            self._updates.show_work(event)

    def _tell(self, **fields: object) -> None:
        child_id = self._updates.session.session_id
        update = {"sessionUpdate": "subagent_update", "sessionId": child_id, **fields}
        self._link.notify("session/update", {"sessionId": self._parent_id, "update": update})
