"""Puts questions to the user, one at a time, and asks again until the answer is clear."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import anyio

from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.terminal import one_line
from pi_rpc.tools.ask import OWN_WORDS
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.questions import Approval, ApprovalRequest, Dialog

T = TypeVar("T")

SKIP = "/skip"
_BELL = "\a"
_LOOK_SECONDS = 0.4
"""Keys that come this soon after a question were meant for something else."""

_Meaning = Literal["yes", "no", "always", "save"]
_WORDS: dict[_Meaning, str] = {
    "yes": "y|yes|yeah|yep|yup|ok|okay|sure|allow|approve|go ahead|do it",
    "no": "n|no|nope|nah|deny|refuse",
    "always": "a|always|always allow|allow always|yes always",
    "save": "s|save",
}
_COURTESY = "please|thanks|thank you"
# "no problem" and "no idea" refuse nothing, so words after "no" need a mark before them.
_INSTEAD = re.compile(r"(?:(?:n|no|nope|deny)\s*(?:[,.:;!]+|\s-)|n\s)\s*(\S.*)", re.I | re.S)


class UnclearAnswerError(Exception):
    """The line does not answer the question. The message says what would."""


@dataclass
class Question(Generic[T]):
    lines: Sequence[str]
    """These stay above the input line until the question is answered."""
    read: Callable[[str], T]
    """This returns what a line means, or raises `UnclearAnswerError`."""
    is_hidden: bool = False
    is_own: bool = False
    """Whether a command of the chat asks it, so that Ctrl+C dismisses it and stops no run."""
    can_be_skipped: bool = False
    answer: T | None = None
    answered: anyio.Event = field(default_factory=anyio.Event)


class Questions:
    def __init__(self, screen: Screen, activity: ActivityView) -> None:
        self.open: Question[Any] | None = None
        self._screen = screen
        self._activity = activity
        self._turn = anyio.Lock()

    def answer(self, line: str) -> None:
        """Answers the open question. Raises `UnclearAnswerError` if the line does not."""
        if question := self.open:
            if not (question.can_be_skipped and line.strip() == SKIP):
                question.answer = question.read(line)
            self.dismiss()

    def dismiss(self) -> None:
        if question := self.open:
            self.open = None
            question.answered.set()

    async def approve(self, request: ApprovalRequest) -> Approval | None:
        state = self._activity.state
        is_own = state and request.session_id == state.session_id
        call = self._activity.calls.get(request.tool_call_id) if is_own else None
        title = self._asker(request.session_id) + one_line(request.title)
        lines = [f"Allow? {title}", *filter(None, [request.caution])]
        lines.append('  y  yes    n  no; "n, use X" also tells the model what to do instead')
        if request.always:
            lines.append(f"  a  always allow {request.always}")
        if request.rules:
            lines.append(f"  s  save for this project: {', '.join(request.rules)}")
        if call:
            call.pause(request.patch)
        try:
            async with self._turn:
                self._show_call(request)
                question = Question(lines, partial(approval_from, request=request))
                return await self._interrupt(question)
        finally:
            if call:
                call.go_on()

    async def ask(self, dialog: Dialog) -> object:
        title = self._asker(dialog.session_id) + dialog.title
        options = dialog.options or []
        read: Callable[[str], object] = _any_words
        how = f"  Type your answer, or {SKIP}."
        if dialog.kind == "confirm":
            read, how = _yes_or_no, "  y or n"
        elif dialog.kind == "editor":
            how = f"  Type the new text, or {SKIP} to keep it."
        elif options:
            own = ", your own words" * (OWN_WORDS in options)
            read, how = partial(_choice, options), f"  Type a number{own}, or {SKIP}."
        async with self._turn:
            self._screen.tell("\n".join(filter(None, [title, dialog.message])), "bold")
            for number, option in enumerate(options, 1):
                self._screen.say(f"{number:>3}. {option}")
            answer = await self._interrupt(Question([how], read, can_be_skipped=True))
        return dialog.message if answer is None and dialog.kind == "editor" else answer

    async def ask_own(self, lines: Sequence[str], read: Callable[[str], T]) -> T | None:
        """Asks on behalf of a command. Returns `None` if the user presses Ctrl+C."""
        async with self._turn:
            await anyio.sleep(_LOOK_SECONDS)
            return await self._wait(Question(lines, read, is_own=True))

    async def ask_hidden(self, text: str) -> str | None:
        """Reads a line that is not shown. Returns `None` if the user presses Ctrl+C."""
        async with self._turn:
            return await self._wait(Question([text], str, is_hidden=True, is_own=True))

    def _asker(self, session_id: str) -> str:
        number = self._activity.attempts.number_of(session_id)
        return f"Attempt {number}: " if number else ""

    def _show_call(self, request: ApprovalRequest) -> None:
        if request.patch:
            self._screen.patch(request.patch)
        elif request.tool_name == "bash":
            self._screen.say(f"$ {request.args.get('command')}", "bold")
        else:
            self._screen.say(f"{request.tool_name} {encode_json(request.args).decode()}", "bold")

    async def _interrupt(self, question: Question[T]) -> T | None:
        self._screen.send_to_terminal(_BELL)
        await anyio.sleep(_LOOK_SECONDS)
        return await self._wait(question)

    async def _wait(self, question: Question[T]) -> T | None:
        self.open = question
        try:
            await question.answered.wait()
        finally:
            self.open = None
        return question.answer


def _yes_or_no(line: str) -> bool:
    if (meaning := meaning_of(line)) not in ("yes", "no"):
        raise UnclearAnswerError("Answer y or n.")
    return meaning == "yes"


def takeover_or_fork(line: str) -> Literal["takeover", "fork"]:
    match "".join(line.lower().split()):
        case "t" | "takeover":
            return "takeover"
        case "f" | "fork":
            return "fork"
    raise UnclearAnswerError("Answer t or f.")


def approval_from(line: str, request: ApprovalRequest) -> Approval:
    match meaning_of(line):
        case "yes":
            return Approval(decision="allow")
        case "no":
            return Approval(decision="deny")
        case "always" if request.always:
            return Approval(decision="allowAlways")
        case "save" if request.rules:
            return Approval(decision="allowAndSave")
        case "always" | "save":
            raise UnclearAnswerError("That is not offered for this call. Answer y or n.")
    if instead := _INSTEAD.fullmatch(line.strip()):
        return Approval(decision="deny", reason=instead[1])
    raise UnclearAnswerError(
        'Answer y or n. To refuse and say what to do instead, begin with "n,".'
    )


def meaning_of(line: str) -> _Meaning | None:
    words = " ".join(re.sub(r"[,.!]", " ", line.lower()).split())
    for meaning, said in _WORDS.items():
        if re.fullmatch(rf"(please )?({said})( ({said}|{_COURTESY})){{0,4}}", words):
            return meaning
    return None


def _any_words(line: str) -> str:
    if not line.strip():
        raise UnclearAnswerError(f"Type an answer, or {SKIP}.")
    return line


def _choice(options: list[str], line: str) -> str:
    numbered = {str(number): option for number, option in enumerate(options, 1)}
    named = {option.lower(): option for option in options}
    if chosen := (named | numbered).get(line.strip().lower()):
        return chosen
    if OWN_WORDS in options and not line.strip().isdecimal():
        return _any_words(line)
    raise UnclearAnswerError(f"Answer with a number from 1 to {len(options)}, or {SKIP}.")
