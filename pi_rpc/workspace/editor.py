"""Files as the user sees them: the editor's text where a document is open, and else the disk."""

import os
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pi_rpc.workspace.disk_files import Files
from pi_rpc.workspace.positions import PositionEncoding


class Write(NamedTuple):
    """One write of `edit` or `write`, as it was sent to the disk or the editor."""

    before: bytes | None
    """What it replaced. `None` stands for the file as it was on the disk."""
    after: bytes
    through_editor: bool

    @property
    def replaced_unsaved_text(self) -> bool:
        return self.through_editor and self.before is not None


class EditRefusedError(OSError):
    """The editor says that it did not make an edit."""


class Editor:
    """The files of one session. Failures are `OSError`s.

    This base class has no document open, so it uses only the disk.
    """

    def __init__(self, disk: Files) -> None:
        self.disk = disk
        self.last_write_ns = 0
        self._writes: dict[str, Write] = {}

    @property
    def takes_edits(self) -> bool:
        return False

    @property
    def position_encoding(self) -> PositionEncoding:
        return "utf-16"

    async def read(self, path: Path, size: int, start: int = 0) -> bytes:
        """Returns `size` bytes from `start`, and fewer only at the end of the file."""
        return await self.disk.read(path, size, start)

    async def read_before_write(self, path: Path, size: int) -> bytes:
        """Returns what a write expects to replace, which `write` must check again."""
        return await self.read(path, size)

    async def write(self, path: Path, data: bytes, replacing: bytes | None = None) -> list[str]:
        """Writes all or nothing, and returns what the model should be told besides.

        With `replacing`, it raises `FileChangedError` unless the file still holds just that.
        """
        with self.noting(path, Write(replacing, data, through_editor=False), unless=OSError):
            await self.disk.write(path, data, replacing)
        return []

    def last_write(self, path: Path) -> Write | None:
        return self._writes.get(os.path.realpath(path))

    def forget_writes(self) -> None:
        self._writes.clear()

    @contextmanager
    def noting(self, path: Path, write: Write, *, unless: type[OSError]) -> Iterator[None]:
        """Notes a write before it is sent, since one whose answer never comes may be made."""
        real = os.path.realpath(path)
        self._writes[real], self.last_write_ns = write, time.time_ns()
        try:
            yield
        except unless:
            self._writes.pop(real, None)
            raise

    def document_text(self, uri: str) -> str | None:
        """Returns the text of an open document, which need not be a file."""
        return None

    async def open_text(self, path: Path) -> str | None:
        """Returns the editor's text of a file that is open."""
        return None

    async def unsaved_text(self, path: Path) -> str | None:
        """Returns the editor's text of a file, if it has changes that the disk lacks."""
        return None

    def unsaved_paths(self) -> Collection[Path]:
        """Returns the real paths of the files that are known to have unsaved changes."""
        return ()

    async def replace_unsaved_text(self, path: Path, old: str, new: str) -> None:
        """Changes the editor's text, unless it is no longer `old`."""
        raise OSError("there is no editor")

    def saves_since(self, time_ns: int) -> Mapping[Path, bool]:
        """Returns the files that the user has saved, each with whether it is still as saved."""
        return {}
