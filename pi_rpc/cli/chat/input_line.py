"""Runs the chat's input line, which stays open under the output and also answers questions."""

import sys
import time
from collections.abc import Coroutine, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field

import anyio
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.patch_stdout import patch_stdout
from prompt_toolkit.styles import Style

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.chat.commands import Chat, is_login
from pi_rpc.cli.chat.login import CANCELLED
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.session_setup import open_session
from pi_rpc.cli.terminal import one_line
from pi_rpc.client import Event, ServerExitedError
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.models import ModelInfo
from pi_rpc.types.questions import Approval, ApprovalRequest, Dialog
from pi_rpc.types.state import ContextUsage
from pi_rpc.types.usage import Usage, cost_text, is_cost_unknown
from pi_rpc.workspace.locations import absolute, default_agent_dir, make_private_dirs, own_dir

_YES = ("y", "yes")


@dataclass
class Question:
    text: str
    is_hidden: bool = False
    answer: str = ""
    answered: anyio.Event = field(default_factory=anyio.Event)


class Questions:
    def __init__(self, screen: Screen) -> None:
        self.open: Question | None = None
        self._screen = screen
        self._turn = anyio.Lock()

    def answer(self, line: str) -> None:
        if question := self.open:
            question.answer, self.open = line, None
            question.answered.set()

    async def approve(self, request: ApprovalRequest) -> Approval:
        async with self._turn:
            if request.parent:
                self._screen.say(request.title, "bold")
            if request.patch:
                self._screen.patch(request.patch)
                self._screen.approved.add(request.tool_call_id)
            elif request.tool_name == "bash":
                self._screen.say(f"$ {request.args.get('command')}", "bold")
            else:
                self._screen.say(
                    f"{request.tool_name} {encode_json(request.args).decode()}", "bold"
                )
            if request.caution:
                self._screen.say(request.caution, "bold")
            always = request.always and f"a (always: {request.always})"
            save = request.rules and f"s (save for this project: {', '.join(request.rules)})"
            answers = ", ".join(filter(None, ["y", always, save or None, "n"]))
            prompt = f"Allow? {answers}, or say what to do instead"
            while not (line := (await self._read(prompt)).strip()):
                pass  # A stray Enter decides nothing.
        if line.lower() in ("s", "save"):
            return Approval(decision="allowAndSave")
        if line.lower() in (*_YES, "a", "always"):
            return Approval(decision="allow" if line.lower() in _YES else "allowAlways")
        return Approval(decision="deny", reason=None if line.lower() in ("n", "no") else line)

    async def ask(self, dialog: Dialog) -> object:
        async with self._turn:
            self._screen.say("\n".join(filter(None, [dialog.title, dialog.message])), "bold")
            if dialog.kind == "confirm":
                return (await self._read("y or n")).strip().lower() in _YES
            if dialog.kind == "editor":
                return await self._read("New text, or Enter to keep it") or dialog.message
            options = {str(number): each for number, each in enumerate(dialog.options or (), 1)}
            for number, option in options.items():
                self._screen.say(f"{number:>3}. {option}")
            line = await self._read("Number" if options else "Answer")
            # Other text answers the model's `ask`. To an extension, it is no choice.
            return options.get(line.strip()) if options and line.strip().isdecimal() else line

    async def ask_hidden(self, text: str) -> str:
        async with self._turn:
            return await self._read(text, is_hidden=True)

    async def _read(self, text: str, *, is_hidden: bool = False) -> str:
        self.open = question = Question(text, is_hidden)
        try:
            await question.answered.wait()
        finally:
            self.open = None
        return question.answer


_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_BUSY = {
    "turn": "working",
    "branch_summary": "summarising",
    "compaction": "compacting",
    "shell": "running",
}
_STYLE = Style.from_dict(
    {
        "bottom-toolbar": "noreverse ansibrightblack",
        "preview": "ansibrightblack",
        "ask": "bold ansiyellow",
    }
)


class InputLine:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._screen = chat.screen
        self._questions = Questions(chat.screen)
        self._completer = _Completer()
        self._model: ModelInfo | None = None
        self._usage: ContextUsage | None = None
        self._cost, self._is_cost_unknown = 0.0, False
        self._line_began_at: Question | None = None
        chat.on_draft = chat.on_refused = self._add_to_draft
        chat.screen.to_input_line = self._add_to_draft
        chat.ask_hidden = self._ask_hidden

    async def run(self, arguments: Arguments) -> None:
        """Runs until the user leaves. Raises `ServerExitedError` if the server exits first."""
        self._input: PromptSession[str] = PromptSession(
            self._prompt,
            bottom_toolbar=self._status,
            history=_history(arguments),
            completer=self._completer,
            key_bindings=self._keys(),
            style=_STYLE,
            is_password=Condition(self._is_hidden),
            refresh_interval=0.1,
            reserve_space_for_menu=4,
            erase_when_done=True,
            input=_AlwaysRawInput(sys.stdin),
        )
        self._input.app.key_processor.before_key_press += self._note_start_of_line
        try:
            with patch_stdout(raw=True), suppress(EOFError):
                async with background_tasks() as self._tasks:
                    # The input line comes first, since an extension may ask something at the start.
                    await self._input.prompt_async(
                        pre_run=lambda: self._start(self._follow(arguments))
                    )
        except ServerExitedError:
            self._screen.say_undelivered(self._screen.queue)
            if (draft := self._input.default_buffer.text) and not self._is_hidden():
                self._screen.say(f"Not sent: {draft}")
            raise
        finally:
            self._screen.to_input_line = None

    async def _follow(self, arguments: Arguments) -> None:
        chat, questions = self._chat, self._questions
        with chat.client.events() as events:
            state = await open_session(chat.client, arguments, questions.approve, questions.ask)
            chat.greet(state, replays=True)
            await chat.show_recent()
            others = set[str]()  # Of a child, only the cost of its messages counts here.
            async for envelope in events:
                if envelope.event.type == "session_open":
                    others.add(envelope.session_id)
                elif envelope.event.type == "session_start":
                    others.discard(envelope.session_id)
                if envelope.session_id not in others or envelope.event.type == "message_end":
                    await self._update_status(envelope)
        raise ServerExitedError("The server has exited.")

    async def _update_status(self, envelope: Event) -> None:
        chat, event = self._chat, envelope.event
        if event.type == "model_select":
            self._model, self._usage = event.model, event.context_usage
        elif event.type == "turn_end":
            self._usage = event.context_usage
        elif event.type == "message_end":
            if event.message["role"] == "assistant" or event.message["role"] == "toolResult":
                self._spend(event.message.get("usage"))
        elif event.type == "compaction_end":
            self._spend(event.result.usage if event.result else None)
            self._usage = (await chat.client.state()).context_usage
        elif event.type in ("session_start", "session_tree"):
            stats = await chat.client.stats()
            self._cost, self._is_cost_unknown = stats.cost, bool(stats.cost_unknown)
            state = await chat.client.state()
            self._model, self._usage = state.model, state.context_usage
            models = [each for each in await chat.client.list_models() if each.available]
            choices = {f"/model {each.provider}/{each.id}": "" for each in models}
            self._completer.lines = await chat.described_commands() | choices

    def _spend(self, usage: Usage | None) -> None:
        if usage:
            self._cost += usage["cost"]["total"]
            self._is_cost_unknown |= is_cost_unknown(usage)

    def _note_start_of_line(self, _: object) -> None:
        if not self._input.default_buffer.text:
            self._line_began_at = self._questions.open

    def _question(self) -> Question | None:
        """Returns the question that the line answers. A line begun before it came is a message."""
        question = self._questions.open
        if question and question.is_hidden:  # A key that was typed ahead must not be sent.
            return question
        is_message = self._input.default_buffer.text and self._line_began_at is not question
        return None if is_message else question

    def _is_hidden(self) -> bool:
        question = self._question()
        return bool(question and question.is_hidden)

    async def _ask_hidden(self, text: str) -> str:
        try:
            return await self._questions.ask_hidden(text)
        finally:
            self._input.default_buffer.reset()  # Half an answer would now be shown.

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()

        @keys.add("enter")
        def send(event: KeyPressEvent) -> None:
            line, is_answer = event.current_buffer.text, self._question() is not None
            event.current_buffer.reset(append_to_history=not (is_answer or is_login(line)))
            if is_answer:
                self._questions.answer(line)
            else:
                self._start(self._handle(line))

        @keys.add("escape", "enter")
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.insert_text("\n")

        @keys.add("c-c")
        def stop(event: KeyPressEvent) -> None:
            if self._is_hidden():
                event.current_buffer.reset()
                self._questions.answer(CANCELLED)
                return
            # Clearing the line must not fill it again with input that waits from earlier.
            clears_line = self._screen.phase == "idle" and bool(event.current_buffer.text)
            if clears_line:
                event.current_buffer.reset()
            self._start(self._abort(keep_queue=clears_line))

        return keys

    def _start(self, work: Coroutine[object, object, None]) -> None:
        """Runs the work while the input line stays open. If the work fails, the line closes."""

        async def run() -> None:
            try:
                await work
            except (PiRpcError, EOFError) as ending:
                if not self._input.app.is_done:
                    self._input.app.exit(exception=ending)

        self._tasks.start_soon(run)

    async def _handle(self, line: str) -> None:
        if is_login(line):
            self._screen.say("/login", "bold cyan")  # The rest may be a key.
        elif line.startswith("/") and line.split()[0] in self._chat.commands:
            self._screen.say(line, "bold cyan")
        if not await self._chat.handle(line):
            raise EOFError

    async def _abort(self, *, keep_queue: bool) -> None:
        self._screen.hand_back(await self._chat.client.abort(keep_queue=keep_queue))

    def _add_to_draft(self, text: str) -> None:
        buffer = self._input.default_buffer
        buffer.document = Document("\n".join(filter(None, [buffer.text, text])))

    def _prompt(self) -> StyleAndTextTuples:
        if question := self._question():
            return [("class:ask", f"{question.text}: ")]
        if self._questions.open:
            return [("class:ask", "A question waits. Send or clear this line.\n"), ("bold", "> ")]
        return [("class:preview", self._screen.preview()), ("bold", "> ")]

    def _status(self) -> str:
        if not self._completer.lines:
            return "starting"
        usage, phase = self._usage, self._screen.phase
        parts = [one_line(self._model.id) if self._model else "no model"]
        parts += [f"context {usage.percent:.0f}%"] if usage and usage.percent is not None else []
        if self._cost:
            parts.append(cost_text(self._cost, self._is_cost_unknown, digits=2))
        elif self._is_cost_unknown:
            parts.append("cost unknown")
        if phase == "idle":
            return " · ".join([*parts, "/help"])
        spinner = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
        return " · ".join([f"{spinner} {_BUSY.get(phase, phase)}", *parts, "Ctrl+C stops"])


class _AlwaysRawInput(Vt100Input):
    def cooked_mode(self) -> AbstractContextManager[None]:
        # Asked for at each print. The kernel would eat Backspace, and Ctrl+C would end the chat.
        return nullcontext()


class _Completer(Completer):
    def __init__(self) -> None:
        self.lines: dict[str, str] = {}
        """This maps each line that can be typed to its description."""

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        for line, about in self.lines.items():
            if typed and line.startswith(typed) and (" " in line) == (" " in typed):
                yield Completion(line, -len(typed), display_meta=one_line(about))


def _history(arguments: Arguments) -> History:
    if arguments.no_session:
        return InMemoryHistory()
    path = own_dir(absolute(arguments.agent_dir or default_agent_dir()), "chat") / "history"
    try:
        make_private_dirs(path.parent)
        path.touch(mode=0o600)
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
