"""Holds the parts of a chat, and does what several of its commands need."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.mentions import attachments_in
from pi_rpc.cli.chat.questions import Questions
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.chat.transcript import ChatTranscript
from pi_rpc.client import Client
from pi_rpc.types.attachments import Attachment
from pi_rpc.types.errors import AuthRequiredError, NoModelError
from pi_rpc.types.messages import ImageBlock
from pi_rpc.types.state import SessionState

if TYPE_CHECKING:  # A pipe needs no prompt_toolkit.
    from pi_rpc.cli.chat.draft import InputDraft

_RECENT_MESSAGES = 12


@dataclass(frozen=True)
class User:
    """Stands for a person at a terminal, who answers questions and has an input line."""

    draft: "InputDraft"
    questions: Questions

    async def ask_hidden(self, text: str) -> str | None:
        """Reads a line that is not shown. Returns `None` if the user presses Ctrl+C."""
        try:
            return await self.questions.ask_hidden(text)
        finally:
            self.draft.buffer.reset()  # Half an answer would now be shown.


class Chat:
    def __init__(
        self,
        client: Client,
        screen: Screen,
        activity: ActivityView,
        user: User | None,
        *,
        saves: bool,
    ) -> None:
        """A piped chat has no `user`. With `saves`, a choice of model becomes the default."""
        self.client = client
        self.screen = screen
        self.activity = activity
        self.user = user
        self.saves = saves
        self.transcript = ChatTranscript(screen, activity)
        self.listed_sessions: list[str] = []
        self.after_restore: tuple[str | None, str | None] | None = None
        """This holds the session's leaf before the last restore, and its leaf after it."""
        client.subscribe(self.transcript.on_event)

    async def enter(self, state: SessionState, *, replay: bool = False) -> None:
        """Announces the session that was opened, and any interruption or problem with its model."""
        screen = self.screen
        screen.cwd, self.after_restore = Path(state.cwd), None
        self.activity.set_state(state)
        name = f" ({state.name})" if state.name else ""
        screen.say(f"Session {state.session_id}{name} in {state.cwd}", "dim")
        if replay:
            snapshot = await self.client.snapshot(limit=_RECENT_MESSAGES, history=True)
            if snapshot.next_cursor:
                screen.say("/history shows the earlier messages.", "dim")
            self.transcript.replay(snapshot.messages, snapshot.tool_calls)
        if state.interrupted:
            screen.say(state.interrupted.summary("/retry continues it."), "yellow")
        self.say_model_problem()

    async def refresh(self) -> SessionState:
        self.activity.set_state(state := await self.client.state())
        self.screen.cwd = Path(state.cwd)
        return state

    def say_model_problem(self) -> None:
        if self.user and (state := self.activity.state) and state.model_problem:
            self.screen.tell(
                state.model_problem.message.replace("pi-rpc login", "/login"), "yellow"
            )
            self.screen.tell("Press Enter to sign in, or choose another model with /model.", "bold")

    def pick(self, command: str) -> bool:
        """Opens the menu of a command's choices, and returns whether that was possible."""
        return bool(self.user and self.user.draft.offer(f"{command} "))

    async def send(
        self,
        line: str,
        request: Callable[[list[Attachment], list[ImageBlock]], Awaitable[object]],
    ) -> None:
        """Makes a request with what the line attaches. The line comes back if that fails."""
        if not self.user:  # Piped text may be anyone's, so it attaches nothing.
            await request([], [])
            return
        draft = self.user.draft
        images, draft.images = draft.images, []
        try:
            await request(attachments_in(line, self.screen.cwd), images)
        except (NoModelError, AuthRequiredError):
            draft.add(line, images)
            draft.set_aside()  # In the line, it would take the Enter that is to sign in.
            self.pick("/login")
            raise
        except BaseException:
            draft.add(line, images)
            raise
