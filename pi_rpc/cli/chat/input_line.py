"""Runs the chat's input line, which stays open under the output and also answers questions."""

import re
import shlex
import signal
import sys
from collections.abc import Coroutine
from contextlib import AbstractContextManager, nullcontext, suppress
from mimetypes import guess_type

import anyio
from anyio.abc import TaskGroup
from prompt_toolkit import Application
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.key_binding.bindings.named_commands import get_by_name
from prompt_toolkit.keys import Keys
from prompt_toolkit.patch_stdout import patch_stdout

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.chat import layout
from pi_rpc.cli.chat.chat import Chat, User
from pi_rpc.cli.chat.commands import COMMANDS, handle
from pi_rpc.cli.chat.input_history import holds_key
from pi_rpc.cli.chat.links import file_named
from pi_rpc.cli.chat.mentions import mention
from pi_rpc.cli.chat.questions import UnclearAnswerError, takeover_or_fork
from pi_rpc.cli.session_setup import open_session
from pi_rpc.client import Event, ServerExitedError
from pi_rpc.types.errors import PiRpcError, SessionLockedError
from pi_rpc.types.state import SessionState
from pi_rpc.workspace.positions import with_lf

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_CHANGE_THE_STATE = (
    "session_start",
    "session_tree",
    "model_select",
    "thinking_level_changed",
    "compaction_end",
)
_LONGEST_PATH = 4096
_UNKNOWN_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O\d*[A-Za-z])")


class InputLine:
    """Binds every key that sends or leaves, so that none of prompt_toolkit's can do either."""

    def __init__(self, chat: Chat, user: User, tasks: TaskGroup) -> None:
        self.ended_by: signal.Signals | None = None
        self._chat = chat
        self._draft, self._questions = user.draft, user.questions
        self._tasks = tasks
        self._app: Application[None] = Application(
            layout.around(user, chat.activity, chat.screen),
            style=layout.STYLE,
            key_bindings=self._keys(),
            refresh_interval=0.1,
            erase_when_done=True,
            input=_Keyboard(sys.stdin),
            before_render=lambda _: user.draft.save(),
        )
        self._app.key_processor.before_key_press += lambda _: self._draft.note_key()
        chat.client.subscribe(self._take_back)

    async def run(self, arguments: Arguments) -> None:
        """Runs until the user leaves. Raises `ServerExitedError` if the server exits first."""

        def begin() -> None:
            # The input line comes first, since an extension may ask something at the start.
            self._start(self._end_at_signal())
            self._start(self._follow(arguments))

        lost: list[str] = []
        try:
            with patch_stdout(raw=True), suppress(EOFError):
                await self._app.run_async(pre_run=begin, handle_sigint=False)
        except ServerExitedError:
            lost = [item.text for item in self._chat.activity.queue]
            raise
        finally:
            for text in [*lost, *self._draft.close()]:
                self._draft.add(text)

    async def _end_at_signal(self) -> None:
        with anyio.open_signal_receiver(*_ENDING_SIGNALS) as signals:
            async for self.ended_by in signals:  # A second one must not cut the ending short.
                self._end(EOFError())

    async def _follow(self, arguments: Arguments) -> None:
        chat, questions = self._chat, self._questions
        with chat.client.events() as events:
            state = await open_session(
                chat.client,
                arguments,
                questions.approve,
                questions.ask,
                for_a_person=True,
                if_locked=self._take_over_or_fork,
            )
            await chat.enter(state, replay=True)
            async for envelope in events:
                if not chat.transcript.is_shown(envelope):
                    continue
                if envelope.event.type in _CHANGE_THE_STATE:
                    await chat.refresh()
                elif envelope.event.type == "phase_changed":
                    self._bring_back_if_idle()
        raise ServerExitedError("The server has exited.")

    async def _take_over_or_fork(self, locked: SessionLockedError) -> SessionState:
        client, path = self._chat.client, locked.data["path"]
        lines = [
            "Another program has this session open.",
            "  t  take it over, which stops its run there    f  fork it    Ctrl+C  leave",
        ]
        way = await self._questions.ask_own(lines, takeover_or_fork)
        if way is None:
            raise locked
        if way == "fork":
            return (await client.fork(session=path)).state
        return (await client.resume(path, take_over=True)).state

    def _take_back(self, envelope: Event) -> None:
        if envelope.event.type == "input_returned" and self._chat.transcript.is_shown(envelope):
            self._draft.take_back(envelope.event)

    def _bring_back_if_idle(self) -> None:
        if self._chat.activity.phase == "idle":
            self._draft.bring_back()

    def _keys(self) -> KeyBindings:
        keys, draft = KeyBindings(), self._draft
        typing = has_focus(draft.buffer)  # As opposed to searching the history.
        shown = typing & Condition(lambda: not draft.is_hidden)
        empty = Condition(lambda: not draft.buffer.text)

        @keys.add("enter", filter=typing)
        def send(event: KeyPressEvent) -> None:
            if event.data == "\r":
                self._enter()
            else:  # With Shift or Ctrl, on a terminal that tells them apart.
                new_line(event)

        @keys.add("escape", "enter", filter=typing)
        @keys.add("c-j", filter=typing)
        def new_line(_: KeyPressEvent) -> None:
            draft.buffer.insert_text("\n")

        @keys.add("escape", "#")  # prompt_toolkit would clear the line.
        @keys.add("c-@")  # It would begin a selection, and ignore what is typed next.
        @keys.add("c-s", filter=typing)
        def ignore(_: KeyPressEvent) -> None:
            pass

        @keys.add("c-o")
        def unfold(_: KeyPressEvent) -> None:
            if not self._chat.screen.unfold():
                self._chat.screen.say("Nothing is folded.", "dim")

        @keys.add(Keys.BracketedPaste, filter=shown)
        def paste(event: KeyPressEvent) -> None:
            text = with_lf(event.data)
            draft.buffer.insert_text(self._dropped_image(text) or text)

        keys.add("c-s", filter=shown)(lambda _: draft.swap())
        keys.add("c-c", filter=typing)(lambda _: self._stop())
        keys.add("c-d", filter=typing & empty)(lambda _: self._leave())
        keys.add("c-z", save_before=lambda _: False)(get_by_name("undo"))
        return keys

    def _enter(self) -> None:
        draft, state = self._draft, self._chat.activity.state
        menu = draft.buffer.complete_state
        if menu and (chosen := menu.current_completion) and chosen.text.startswith("@"):
            draft.buffer.insert_text(" ")  # The file is chosen, and the message goes on.
            return
        question, is_hidden = draft.question, draft.is_hidden
        line = draft.take()
        if is_hidden:
            self._questions.answer(line)
        elif question and line.strip() and line.split()[0] not in COMMANDS:
            self._answer(line)
        elif line.strip():
            draft.remember(line)
            self._start(self._handle(line))
        elif state and state.model_problem and not question:
            self._start(self._handle("/login"))

    def _answer(self, line: str) -> None:
        try:
            self._questions.answer(line)
        except UnclearAnswerError as unclear:
            self._draft.remember(line)
            self._chat.screen.say(f"Not understood: {line}", "yellow")
            self._chat.screen.tell(f"{unclear} The up arrow brings your words back.", "yellow")

    def _stop(self) -> None:
        draft, question = self._draft, self._questions.open
        if question and question.is_own:
            if question.is_hidden:
                draft.take()
            self._questions.dismiss()
            return
        # Clearing the line must not fill it again with input that waits from earlier.
        is_idle = self._chat.activity.phase == "idle" and not question
        clears_line = is_idle and bool(draft.buffer.text or draft.images)
        if clears_line:
            draft.clear()
        self._start(self._abort(keep_queue=clears_line))

    def _leave(self) -> None:
        if self._chat.activity.phase != "idle" or self._questions.open:
            self._chat.screen.say("Work is under way. Ctrl+C stops it, and /exit leaves.", "dim")
        elif self._draft.aside:
            self._draft.bring_back()
        else:
            self._end(EOFError())

    def _dropped_image(self, pasted: str) -> str | None:
        """Returns the mention of an image whose path was pasted, as dropping a file does."""
        if len(pasted) > _LONGEST_PATH:
            return None
        names = [pasted.strip()]
        with suppress(ValueError):
            names += words if len(words := shlex.split(pasted)) == 1 else []
        before = self._draft.buffer.document.text_before_cursor
        is_message = not (before.startswith("!") or before[-1:].strip() or self._draft.question)
        for name in names if is_message else ():
            is_image = name.startswith("/") and (guess_type(name)[0] or "").startswith("image/")
            if is_image and file_named(name, self._chat.screen.cwd):
                return f"{mention(name)} "
        return None

    def _start(self, work: Coroutine[object, object, None]) -> None:
        """Runs the work while the input line stays open. If the work fails, the line closes."""

        async def run() -> None:
            try:
                await work
            except (PiRpcError, EOFError) as ending:
                self._end(ending)

        self._tasks.start_soon(run)

    def _end(self, cause: Exception) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit(exception=cause)

    async def _handle(self, line: str) -> None:
        if holds_key(line):
            self._chat.screen.say("/login", "bold cyan")
        elif line.split()[0] in COMMANDS:
            self._chat.screen.say(line, "bold cyan")
        if not await handle(self._chat, line):
            raise EOFError
        self._bring_back_if_idle()

    async def _abort(self, *, keep_queue: bool) -> None:
        await self._chat.client.abort(keep_queue=keep_queue)


class _Keyboard(Vt100Input):
    def cooked_mode(self) -> AbstractContextManager[None]:
        """Stays in raw mode during a print, or Backspace would be lost and Ctrl+C would kill us."""
        return nullcontext()

    def read_keys(self) -> list[KeyPress]:
        """Drops a key that prompt_toolkit does not know, and would type out as `[1;3P`."""
        keys = super().read_keys()
        spelt = "".join(key.data if len(key.data) == 1 else "\0" for key in keys)
        for unknown in reversed(list(_UNKNOWN_KEY.finditer(spelt))):
            del keys[unknown.start() : unknown.end()]
        return keys
