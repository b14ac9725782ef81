"""Stores the lines that the user has typed, and a copy of the text that is not sent yet.

Each chat keeps that copy in a file of its own, and holds the file's lock. So a file whose lock is
free was left by a chat that was killed, and the next chat moves its text into the history.
"""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from pi_rpc.cli.arguments import Arguments
from pi_rpc.workspace.checkpoints import locks
from pi_rpc.workspace.locations import absolute, default_agent_dir, make_private_dirs, own_dir


def holds_key(line: str) -> bool:
    """Tells whether a line may hold a key, and so must be neither shown nor kept."""
    words = line.split(maxsplit=1)
    return words[:1] == ["/login"] and len(words) > 1


class InputHistory:
    """Ignores every failure of the disk, since a full one must not end the chat."""

    def __init__(self, folder: Path | None) -> None:
        """With no `folder`, nothing is written to the disk."""
        self.lines: History = FileHistory(folder / "history") if folder else InMemoryHistory()
        self._unsent_path = folder / f"unsent-{uuid4().hex}" if folder else None
        self._unsent_file: BinaryIO | None = None

    def add(self, line: str) -> None:
        if line.strip() and not holds_key(line) and self.lines.get_strings()[-1:] != [line]:
            with suppress(OSError):
                self.lines.append_string(line)

    def save_unsent(self, text: str) -> None:
        """Replaces the copy of the unsent text. It is not synced, since a kill needs no sync."""
        if not self._unsent_path:
            return
        with suppress(OSError):
            self._unsent_file = self._unsent_file or locks.try_alone(self._unsent_path)
            if file := self._unsent_file:
                written = os.pwrite(file.fileno(), text.encode(errors="replace"), 0)
                os.ftruncate(file.fileno(), written)

    def recover_unsent(self) -> bool:
        """Adds the unsent text of killed chats to the history, and tells whether there was any."""
        has_found = False
        for path in self._unsent_path.parent.glob("unsent-*") if self._unsent_path else ():
            with suppress(OSError):
                if file := locks.try_alone(path):
                    with file:
                        if (text := file.read().decode(errors="replace")).strip():
                            self.lines.append_string(text)  # If this fails, the file stays.
                            has_found = True
                        path.unlink()
        return has_found

    def close(self) -> None:
        if self._unsent_path and self._unsent_file:
            with self._unsent_file, suppress(OSError):
                self._unsent_path.unlink()


def history_for(arguments: Arguments) -> InputHistory:
    if arguments.no_session:
        return InputHistory(None)
    folder = own_dir(absolute(arguments.agent_dir or default_agent_dir()), "chat")
    try:
        make_private_dirs(folder)
        (folder / "history").touch(mode=0o600)
    except OSError:
        return InputHistory(None)
    return InputHistory(folder)
