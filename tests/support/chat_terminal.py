import json
import os
import re
import select
import sys
import time
from contextlib import contextmanager, suppress

import pyte

from tests.support.pseudo_terminal import in_pseudo_terminal
from tests.support.wire import PATIENCE

CHAT = [sys.executable, "-m", "pi_rpc", "chat", "--scripted-model=script.json"]
CTRL_C, CTRL_O, CTRL_S, CTRL_U, BACKSPACE, UP = "\x03", "\x0f", "\x13", "\x15", "\x7f", "\x1b[A"


class Terminal:
    """A real pseudo-terminal, and an emulator that shows what a user would see in it."""

    def __init__(self, descriptor, columns):
        self._descriptor = descriptor
        self.screen = pyte.Screen(columns, 80)
        self.screen.write_process_input = self.type
        self._stream = pyte.ByteStream(self.screen)
        self.raw = self._untyped = b""
        os.set_blocking(descriptor, False)

    def type(self, keys):
        """It never blocks, since the chat may be waiting for us to read."""
        self._untyped += keys.encode()
        with suppress(BlockingIOError):
            self._untyped = self._untyped[os.write(self._descriptor, self._untyped) :]

    def wait_for(self, pattern, patience=PATIENCE):
        deadline = time.monotonic() + patience  # The spinner never stops writing.
        while not re.search(pattern, shown := "\n".join(map(str.rstrip, self.screen.display))):
            assert time.monotonic() < deadline, shown.rstrip()
            self._read(shown)
        return shown

    def _read(self, shown):
        while True:
            ours = [self._descriptor]
            ready = select.select(ours, ours if self._untyped else [], [], PATIENCE)
            assert any(ready), shown.rstrip()
            self.type("")
            if ready[0]:
                break
        data = os.read(self._descriptor, 65536)
        self.raw += data
        self._stream.feed(data)

    def colour_of(self, text):
        row = next(number for number, line in enumerate(self.screen.display) if text in line)
        return self.screen.buffer[row][self.screen.display[row].index(text)].fg


@contextmanager
def chat_in_terminal(project, command=CHAT, columns=100):
    env = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY")}
    env["SSH_TTY"] = "test"  # So that nothing reaches the real clipboard.
    started = in_pseudo_terminal(command, cwd=project, env=env, rows=80, columns=columns)
    with started as (descriptor, process):
        yield Terminal(descriptor, columns), process


@contextmanager
def scripted_chat(project, script, *flags):
    """Gives a chat with a scripted model, once it is ready."""
    (project / "script.json").write_text(json.dumps(script))
    with chat_in_terminal(project, [*CHAT, *flags]) as (terminal, process):
        terminal.wait_for("/help")
        yield terminal, process
