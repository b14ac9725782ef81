"""Keeps the editor's open documents, and knows which have unsaved changes.

LSP never says whether a document is saved, and versions do not tell: one may be opened with
changes, or be undone back to none. So each is compared with its file, and with what the file
held when the two were last known to agree. That second comparison tells the user's work from a
buffer that the disk has left behind.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias

import anyio

from pi_rpc.api.editor.text_edits import plain_text
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.workspace.charsets import decode_text
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.positions import PositionEncoding, path_of

Standing: TypeAlias = Literal["saved", "unsaved", "superseded"]
"""A buffer is superseded if it differs from its file but holds no work of the user's."""

_Stamp: TypeAlias = tuple[int, int] | None

# A file's time moves in steps, so a second write within one step leaves the stamp as it was.
_FINE_STEP_NS = 50_000_000
_COARSE_STEP_NS = 2_000_000_000


class Buffer:
    """Holds one open document, and compares it with its file.

    It reads the file on the event loop, so that neither can change during a comparison. No read is
    much larger than the text, which was parsed on the loop too. Reads and comparisons are cached,
    since every command asks about every buffer.
    """

    def __init__(self, uri: str, text: str, version: int) -> None:
        self.uri = uri
        self.path = Path(os.path.realpath(path)) if (path := path_of(uri)) else None
        self.reported_text = text
        self.reported_version = version
        self.in_sync = True
        """False once we have missed a change, until the client sends the whole text again."""
        self._assumed: tuple[str, int] | None = None
        self._awaited: dict[anyio.Event, str] = {}
        self._stamp = _stamp_of(self.path)
        self._last_read = b""
        self._last_read_under: tuple[_Stamp, int] | None = None
        self._compared_text = text
        self._comparisons: list[tuple[bytes, bool]] = []
        self._agreed = self._read_file()
        self._has_typing = not self._shows(self._agreed)
        """Whether the text has changes that were made in the editor, with no `didSave` since."""
        self._saving_for_agent: str | None = None

    @property
    def text(self) -> str:
        """Returns the text, with any edit of ours that the editor has accepted but not reported."""
        if not self.in_sync:
            raise OSError(
                "our copy of the editor's text is out of step. Ask the user to save or reopen it"
            )
        return without_surrogates(self._assumed[0] if self._assumed else self.reported_text)

    @property
    def version(self) -> int:
        return self._assumed[1] if self._assumed else self.reported_version

    @property
    def is_unsaved(self) -> bool:
        untouched = self.in_sync and self._shows(self._agreed)
        return not untouched and self.standing() == "unsaved"

    def standing(self) -> Standing:
        if not self.in_sync:
            return "unsaved"
        if self._shows(on_disk := self._read_file()):
            self._agreed = on_disk
            # Saving would make a loss of the bytes that the editor could not decode.
            return "superseded" if "\ufffd" in self.text else "saved"
        return "superseded" if self._shows(self._agreed) else "unsaved"

    def changed(self, text: str, version: int) -> None:
        self.reported_text, self.reported_version, self.in_sync = text, version, True
        if self._assumed and version >= self._assumed[1]:
            self._assumed = None
        for arrived, awaited in self._awaited.items():
            if self.holds(awaited):
                arrived.set()
        self._has_typing = not (self._saving_for_agent and self.holds(self._saving_for_agent))
        if (stamp := _stamp_of(self.path)) != self._stamp and self.standing() == "saved":
            self._stamp, self._has_typing = stamp, False  # The editor has reloaded the file.

    def saved(self) -> bool:
        """Takes note of a `didSave`, and returns whether it was the user who saved."""
        asked_for, self._saving_for_agent, self._has_typing = self._saving_for_agent, None, False
        if self.in_sync:
            self._agreed = self.text.encode()
        return asked_for is None or not self.holds(asked_for)

    def expect_save(self) -> None:
        """Notes that the agent is asking the editor to save an edit of its own."""
        self._saving_for_agent, self._has_typing = self.text, False

    @property
    def was_just_saved(self) -> bool:
        """Whether typing has reached the disk, though no `didSave` has said so yet."""
        return self._has_typing and self.standing() == "saved"

    def assume(self, text: str) -> None:
        """Assumes the editor's next version. If that is wrong, the editor only refuses an edit."""
        self._assumed = text, self.version + 1

    def holds(self, text: str) -> bool:
        """Returns whether the buffer has this text, apart from its line ends."""
        return self.in_sync and (
            plain_text(self.text).removesuffix("\n") == plain_text(text).removesuffix("\n")
        )

    @property
    def is_awaited(self) -> bool:
        return bool(self._awaited)

    @contextmanager
    def awaiting(self, text: str) -> Iterator[anyio.Event]:
        """Gives an event that is set when a change leads to this text."""
        arrived = anyio.Event()
        self._awaited[arrived] = text
        try:
            yield arrived
        finally:
            del self._awaited[arrived]

    def _shows(self, data: bytes) -> bool:
        """Returns whether an editor that had just loaded `data` could hold this text."""
        text = self._assumed[0] if self._assumed else self.reported_text
        if text is not self._compared_text:
            self._compared_text, self._comparisons = text, []
        for compared, verdict in self._comparisons:
            if compared == data:
                return verdict
        verdict = _could_show(self.text, data)
        self._comparisons = [*self._comparisons[-1:], (data, verdict)]
        return verdict

    def _read_file(self) -> bytes:
        """Returns the file's bytes. A missing file counts as empty, as it does in an editor."""
        longest_match = 4 * len(self.reported_text) + 1024 * 1024
        now, stamp = time.time_ns(), _stamp_of(self.path)
        if (stamp, longest_match) == self._last_read_under:
            return self._last_read
        try:
            data = read_file(self.path, longest_match) if self.path else b""
        except OSError:
            return b""
        if data != self._last_read:  # The same object is compared at no cost, and held once.
            self._last_read = data
        self._last_read_under = (stamp, longest_match) if _is_settled(stamp, now) else None
        return self._last_read


class Buffers:
    """Holds the open documents of one connection, which all its sessions share."""

    def __init__(self) -> None:
        self.encoding: PositionEncoding = "utf-16"
        self.by_uri: dict[str, Buffer] = {}
        self._saves: dict[Path, tuple[int, _Stamp]] = {}
        """For each file, when the user last saved it, and its stamp if it held what they saved."""

    def at(self, path: Path) -> Buffer | None:
        """Returns a file's buffer.

        If links let it be open twice, the one with the user's work wins.
        """
        if not self.by_uri:
            return None
        real = Path(os.path.realpath(path))
        found = [buffer for buffer in self.by_uri.values() if buffer.path == real]
        if len(found) > 1:
            found.sort(key=lambda buffer: not buffer.is_unsaved)
        return found[0] if found else None

    def named(self, uri: str) -> Buffer | None:
        """Returns the buffer with this URI, or else one that has the same file."""
        return self.by_uri.get(uri) or (self.at(path) if (path := path_of(uri)) else None)

    def unsaved_paths(self) -> set[Path]:
        return {each.path for each in self.by_uri.values() if each.path and each.is_unsaved}

    def note_save(self, uri: str) -> None:
        buffer, path = self.named(uri), path_of(uri)
        if (buffer is None or buffer.saved()) and path:
            as_saved = buffer is None or buffer.standing() == "saved"
            real = Path(os.path.realpath(path))
            self._saves[real] = time.time_ns(), _stamp_of(real) if as_saved else None

    def saves_since(self, time_ns: int) -> dict[Path, bool]:
        """Returns the files that the user has saved, each with whether it is still as saved."""
        reported = {
            path: stamp is not None and stamp == _stamp_of(path)
            for path, (saved_ns, stamp) in self._saves.items()
            if saved_ns >= time_ns
        }
        buffers = self.by_uri.values()
        return reported | {each.path: True for each in buffers if each.path and each.was_just_saved}


def _stamp_of(path: Path | None) -> _Stamp:
    with suppress(OSError):
        if path:
            status = path.stat()
            return status.st_ctime_ns, status.st_size
    return None


def _is_settled(stamp: _Stamp, now_ns: int) -> bool:
    """Returns whether any later write is sure to change the stamp."""
    if stamp is None:
        return False
    return now_ns - stamp[0] > (_FINE_STEP_NS if stamp[0] % 1_000_000 else _COARSE_STEP_NS)


def _could_show(text: str, data: bytes) -> bool:
    shown = plain_text(text)
    return any(shown in (each, each + "\n") for each in map(plain_text, _decodings(data)))


def _decodings(data: bytes) -> Iterator[str]:
    yield data.decode("utf-8", "replace")
    if data.isascii() and b"\0" not in data and b"\x1b" not in data:
        return  # Every encoding reads it alike.
    yield data.decode("latin-1")  # Vim shows it so, whatever we take it for.
    yield decode_text(data)
