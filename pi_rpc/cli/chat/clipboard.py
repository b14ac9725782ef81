"""Puts text on the user's clipboard."""

import base64
import os
import sys
from contextlib import suppress
from subprocess import DEVNULL, CalledProcessError

import anyio

_PATIENCE_SECONDS = 2


async def copy_on_desktop(text: str) -> bool:
    """Returns whether a program of this machine's desktop took the text."""
    commands = [["pbcopy"]] if sys.platform == "darwin" and "SSH_TTY" not in os.environ else []
    commands += [["wl-copy"]] if os.environ.get("WAYLAND_DISPLAY") else []
    if os.environ.get("DISPLAY"):
        commands += [["xclip", "-selection", "clipboard"], ["xsel", "--clipboard", "--input"]]
    for command in commands:
        with suppress(OSError, CalledProcessError), anyio.move_on_after(_PATIENCE_SECONDS):
            # They stay behind to serve the text, and would keep a pipe open.
            await anyio.run_process(command, input=_bytes(text), stdout=DEVNULL, stderr=DEVNULL)
            return True
    return False


def request_to_copy(text: str) -> str:
    """Returns the code (OSC 52) that asks a terminal to copy, which also works over SSH."""
    return f"\x1b]52;c;{base64.b64encode(_bytes(text)).decode()}\x1b\\"


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")
