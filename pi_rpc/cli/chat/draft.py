"""Holds what the user has typed and not sent, so that none of it is lost."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition

from pi_rpc.cli.chat.input_history import InputHistory, holds_key
from pi_rpc.cli.chat.mentions import as_typed
from pi_rpc.cli.chat.questions import Question, Questions
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.types.events import InputReturned
from pi_rpc.types.messages import ImageBlock


class InputDraft:
    def __init__(
        self, screen: Screen, questions: Questions, history: InputHistory, completer: Completer
    ) -> None:
        self.buffer = Buffer(
            history=history.lines,
            completer=completer,
            complete_while_typing=Condition(lambda: not self.is_hidden),
            multiline=True,
        )
        self.aside = ""
        """This is the text that was set aside, so that the line can be used for something else."""
        self.images: list[ImageBlock] = []
        """These came back with a message from another client, and go with the next one."""
        self._screen = screen
        self._questions = questions
        self._history = history
        self._saved = ""
        self._began_at: Question[Any] | None = None
        self._rewound = ""
        self._resumed: set[str] = set()
        self._is_closed = False

    @property
    def question(self) -> Question[Any] | None:
        """The question that the line answers. A line begun before it came is a message."""
        question = self._questions.open
        if question and question.is_hidden:  # A key that was typed ahead must not be sent.
            return question
        return None if self.buffer.text and self._began_at is not question else question

    @property
    def is_hidden(self) -> bool:
        return bool(self._questions.open and self._questions.open.is_hidden)

    def note_key(self) -> None:
        """Notes which question is open when a line is begun. Call it before each key."""
        if not self.buffer.text:
            self._began_at = self._questions.open

    def take(self) -> str:
        """Empties the line and returns it. A draft under a line of the history is set aside."""
        line, place = self.buffer.text, self.buffer.working_index
        self.buffer.history_forward(sys.maxsize)
        if self.buffer.working_index != place and not self.is_hidden:
            self.aside = _joined(self.aside, self.buffer.text)
        self.buffer.reset()
        return line

    def remember(self, line: str) -> None:
        """Puts a line in the history, where the up arrow finds it."""
        self._history.add(line)
        if not self.buffer.text:
            self.buffer.reset()  # It reads the history again.

    def save(self) -> None:
        """Copies the unsent text to the disk if it has changed, so that a kill cannot lose it."""
        line = "" if self.is_hidden else self.buffer.text
        text = _joined(*("" if holds_key(each) else each for each in (self.aside, line)))
        # While a line of the history is shown, the draft under it is what must be kept.
        if text != self._saved and line not in self._history.lines.get_strings():
            self._saved = text
            self._history.save_unsent(text)

    def clear(self) -> None:
        self.remember(self.take())
        self.images = []

    def swap(self) -> None:
        """Sets the line aside, and brings back what was set aside."""
        earlier, self.aside = self.aside, ""
        self.set_aside()
        self._set(earlier)

    def set_aside(self) -> None:
        line = self.take()  # This may itself set a draft aside.
        self.aside = _joined(self.aside, line)

    def bring_back(self) -> None:
        """Brings back what was set aside, if the line is free."""
        if self.aside and not self.buffer.text and not self._questions.open:
            self.swap()

    def add(self, text: str, images: Sequence[ImageBlock] = ()) -> None:
        """Gives text back to the user. It never becomes part of an answer."""
        self.images += images
        if self._is_closed:
            self._say_unsent(text)
        elif self.question:
            self.aside = _joined(self.aside, text)
        else:
            self._set(_joined(self.buffer.text, text))

    def take_back(self, returned: InputReturned) -> None:
        if returned.reason == "rewound":
            self.drop_rewound()
        for item in returned.items:
            text, lost = as_typed(item, self._screen.cwd)
            # Each resume offers a queued item again, until a run begins.
            if item.id in self._resumed and text in _joined(self.aside, self.buffer.text):
                continue
            if returned.reason == "resumed":
                self._resumed.add(item.id)
            self.add(text, item.images or ())
            for words in () if self._is_closed else lost:
                news = f"The lines of {words} have changed, so the whole file is now attached."
                self._screen.say(news, "yellow")
            if returned.reason == "rewound":
                self._rewound = text

    def drop_rewound(self) -> None:
        """Drops the prompt that a move in the tree gave back, unless it was edited."""
        if self._rewound and self.aside == self._rewound:
            self.aside, self.images = "", []
        if self._rewound and self.buffer.text == self._rewound:
            self.buffer.reset()
            self.images = []
        self._rewound = ""

    def offer(self, start: str) -> bool:
        """Begins a command with its menu open, and returns whether the line was free for that."""
        if self.buffer.text or self._questions.open:
            return False
        self._set(start)
        self.buffer.start_completion()
        return True

    def close(self) -> list[str]:
        """Returns the unsent texts. They go in the history too, since the terminal may be gone."""
        self._is_closed = True
        line = self.take()
        left = [each for each in (self.aside, "" if self.is_hidden else line) if each.strip()]
        for text in left:
            self.remember(text)
        return [text for text in left if not holds_key(text)]

    def _say_unsent(self, text: str) -> None:
        self.remember(text)
        with suppress(OSError):
            self._screen.say(f"Not sent: {text}")

    def _set(self, text: str) -> None:
        self.buffer.document, self._began_at = Document(text), None


def _joined(first: str, second: str) -> str:
    return "\n".join(filter(None, [first, second]))
