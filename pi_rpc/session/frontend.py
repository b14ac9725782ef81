"""Defines the user's side of a session: an editor, another client, a Python program, or nobody."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.tools.tool import Tool
from pi_rpc.types.questions import ApprovalRequest, Approve, AskUser, Dialog
from pi_rpc.types.state import Permissions
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.environment import Environment

if TYPE_CHECKING:
    from pi_rpc.session.agent_session import AgentSession


class Frontend:
    """Gives sessions access to the user. One instance serves all the sessions of a connection.

    This base class stands for no user: it answers no question, and has no tools, hooks or buffers.
    """

    @property
    def can_approve(self) -> bool:
        return False

    @property
    def can_ask(self) -> bool:
        return False

    @property
    def knows_children(self) -> bool:
        """Tells whether it can show children. If not, their requests appear as the parent's."""
        return False

    @property
    def takes_input_back(self) -> bool:
        """Tells whether it puts the items of `input_returned` in the user's input box."""
        return False

    @property
    def more_default_tools(self) -> Sequence[str]:
        """Returns the optional tools that it can show, which are then on by default."""
        return ()

    @property
    def default_permissions(self) -> Permissions:
        return "ask" if self.can_approve else "auto"

    @property
    def ends_aborts_with_reply(self) -> bool:
        """Tells whether an abort during tools must leave an empty, aborted reply, as in pi."""
        return False

    async def approve(self, request: ApprovalRequest) -> object:
        """Returns an `Approval`, or a dict of its fields. Anything else is a denial."""
        return None

    async def ask(self, dialog: Dialog) -> object:
        """Returns the user's answer to an extension's question, or `None`."""
        return None

    def tools(self, session_id: str) -> Sequence[Tool]:
        return ()

    def hooks(self, session_id: str) -> Mapping[str, Handler]:
        """Returns a handler for each hook that the front end takes part in."""
        return {}

    def editor(
        self, session_id: str, environment: Environment, redact: Callable[[str], str]
    ) -> Editor:
        """Returns the files as the user sees them, with any unsaved changes."""
        return Editor(environment.files)

    def follow(self, session: "AgentSession") -> None:
        """Is called with each session before it starts, which is the time to subscribe to it."""

    def follow_side_session(self, session: "AgentSession") -> None:
        """Is called in place of `follow` for a child or an attempt, which is never current."""


class ProgramFrontend(Frontend):
    """A Python program that runs the agent in its own process."""

    def __init__(
        self,
        approve: Approve | None,
        ask_user: AskUser | None,
        on_session: Callable[["AgentSession"], None],
    ) -> None:
        self._approve = approve
        self._ask_user = ask_user
        self._on_session = on_session

    @property
    def can_approve(self) -> bool:
        return self._approve is not None

    @property
    def can_ask(self) -> bool:
        return self._ask_user is not None

    @property
    def knows_children(self) -> bool:
        return True

    async def approve(self, request: ApprovalRequest) -> object:
        return await self._approve(request) if self._approve else None

    async def ask(self, dialog: Dialog) -> object:
        return await self._ask_user(dialog) if self._ask_user else None

    def follow(self, session: "AgentSession") -> None:
        self._on_session(session)
