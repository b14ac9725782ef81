"""Passes a child's questions to its parent's client, and says whose they are."""

from collections.abc import Callable, Mapping, Sequence

from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.session.children.link import ParentLink
from pi_rpc.session.frontend import Frontend
from pi_rpc.tools.tool import Tool
from pi_rpc.types.questions import ApprovalRequest, Dialog
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import Environment


class ChildFrontend(Frontend):
    def __init__(self, client: Frontend, link: ParentLink) -> None:
        self._client = client
        self._link = link

    @property
    def can_approve(self) -> bool:
        return self._client.can_approve

    @property
    def can_ask(self) -> bool:
        return self._client.can_ask

    async def approve(self, request: ApprovalRequest) -> object:
        if not self._client.knows_children:
            request = request.model_copy(update=dict(self._link.top_call))
        return await self._client.approve(request)

    async def ask(self, dialog: Dialog) -> object:
        link = self._link
        whose = {
            "session_id": self._known_as(dialog.session_id),
            "parent": link.call,
            "title": link.signed(dialog.title),
        }
        async with link.family.asking:
            return await self._client.ask(dialog.model_copy(update=whose))

    def tools(self, session_id: str) -> Sequence[Tool]:
        return self._client.tools(self._known_as(session_id))

    def hooks(self, session_id: str) -> Mapping[str, Handler]:
        return self._client.hooks(self._known_as(session_id))

    def editor(
        self, session_id: str, environment: Environment, redact: Callable[[str], str]
    ) -> Editor:
        return self._client.editor(self._known_as(session_id), environment, redact)

    def _known_as(self, session_id: str) -> str:
        return session_id if self._client.knows_children else self._link.top_call.session_id
