"""Lists the applies that a directory has had, beside its checkpoints. It blocks.

So an apply can be undone from the copy's session or from the original's, also after a restart.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.types.records import Record
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.records import record_name
from pi_rpc.workspace.locations import own_dir


class Applied(Record):
    key: str
    """This names the record of what was changed, and the move of the copy's base."""
    copy_id: str
    session_id: str
    origin_id: str | None = None
    source: str
    paths: list[str]
    time_ns: int
    undone_ns: int | None = None
    is_finished: bool = True
    """This is false while the files are being changed, and so also after a kill."""


class Applies:
    def __init__(self, agent_dir: Path, directory: Path) -> None:
        store = own_dir(agent_dir, "checkpoints") / record_name(os.path.realpath(directory))
        self._folder = store / "applies"

    def add(self, applied: Applied) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        replace_file(self._folder / applied.key, encode_json(applied.to_json()), mode=0o600)

    def remove(self, applied: Applied) -> None:
        (self._folder / applied.key).unlink(missing_ok=True)

    def mark_undone(self, applied: Applied) -> None:
        self.add(applied.model_copy(update={"undone_ns": time.time_ns()}))

    def since(self, time_ns: int = 0) -> list[Applied]:
        """Returns the applies that were made or undone after a time, the oldest first."""
        found = []
        for path in self._folder.glob("[0-9]*"):
            with suppress(OSError, ValueError):
                if path.stat().st_mtime_ns > time_ns:
                    found.append(Applied.model_validate(decode_json(path.read_bytes())))
        return sorted(found, key=lambda each: each.time_ns)
