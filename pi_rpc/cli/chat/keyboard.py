"""Reads the terminal's keys."""

import re
from contextlib import AbstractContextManager, nullcontext

from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress

_UNKNOWN_KEY = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|O\d*[A-Za-z])")


class Keyboard(Vt100Input):
    def cooked_mode(self) -> AbstractContextManager[None]:
        # Asked for at each print. The kernel would eat Backspace, and Ctrl+C would end the chat.
        return nullcontext()

    def read_keys(self) -> list[KeyPress]:
        """Drops a key that prompt_toolkit does not know, and would type out as `[1;3P`."""
        keys = super().read_keys()
        spelt = "".join(key.data if len(key.data) == 1 else "\0" for key in keys)
        for unknown in reversed(list(_UNKNOWN_KEY.finditer(spelt))):
            del keys[unknown.start() : unknown.end()]
        return keys
