"""A command's output, of any size, in constant memory."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pi_rpc.tools.truncation import MAX_BYTES, MAX_LINES, Truncation, keep_tail
from pi_rpc.workspace.locations import make_private_dirs

MAX_SPILL_BYTES = 64 * 1024 * 1024
_KEPT_SPILL_BYTES = 1024 * 1024 * 1024  # They share a disk with the sessions.
_SPILL_SECONDS = 7 * 24 * 60 * 60
_TAIL_BYTES = 2 * MAX_BYTES  # More than is shown, so that what is shown starts on a whole line.


class CommandOutput:
    """Keeps the tail. Once there is more than can be shown, all goes to a private file too."""

    def __init__(self, spill_dir: Path) -> None:
        self.spill_path: str | None = None
        self.spill_problem: str | None = None
        """Why the file is missing, or lacks the end of the output."""
        self._spill_dir = spill_dir
        self._spill: BinaryIO | None = None
        self._tail = b""
        self._bytes = 0
        self._line_ends = 0

    def append(self, text: str) -> None:
        data = text.encode()
        self._bytes += len(data)
        self._line_ends += data.count(b"\n")
        self._tail += data
        if self._spill:
            self._save(data)
        elif not (self.spill_path or self.spill_problem) and self._is_too_long():
            self._save(self._tail)
        self._tail = self._tail[-_TAIL_BYTES:]

    def tail(self) -> Truncation:
        cut = keep_tail(self._tail.decode(errors="ignore"))
        return cut.model_copy(update={"total_lines": self._lines, "total_bytes": self._bytes})

    def close(self) -> None:
        if self._spill:
            with suppress(OSError):  # The write that failed has been noted.
                self._spill.close()
            self._spill = None

    @property
    def _lines(self) -> int:
        return self._line_ends + (self._tail[-1:] not in (b"", b"\n"))

    def _is_too_long(self) -> bool:
        return self._lines > MAX_LINES or self._bytes - self._tail.endswith(b"\n") > MAX_BYTES

    def _save(self, data: bytes) -> None:
        try:
            self._spill = self._spill or self._open_spill()
            self._spill.write(data[: MAX_SPILL_BYTES - self._spill.tell()])
            self._spill.flush()
            if self._bytes > MAX_SPILL_BYTES:
                self.spill_problem = f"the limit is {MAX_SPILL_BYTES >> 20} MiB"
        except OSError as error:
            self.spill_problem = error.strerror or str(error)
        if self.spill_problem:
            self.close()

    def _open_spill(self) -> BinaryIO:
        make_private_dirs(self._spill_dir)
        _remove_old_spills(self._spill_dir)
        descriptor, self.spill_path = tempfile.mkstemp(".log", "pi-bash-", self._spill_dir)
        return os.fdopen(descriptor, "wb")


def _remove_old_spills(folder: Path) -> None:
    spills = []
    for path in folder.glob("pi-bash-*.log"):
        with suppress(OSError):  # Another server may be removing them too.
            status = path.stat()
            spills.append((status.st_mtime, status.st_size, path))
    total = 0
    for modified, size, path in sorted(spills, reverse=True):
        total += size
        if total > _KEPT_SPILL_BYTES or modified < time.time() - _SPILL_SECONDS:
            with suppress(OSError):
                path.unlink()
