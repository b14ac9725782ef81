"""Stores how far a session's run has got, so that another process can go on with it.

The file has the form of the pending file, in a folder of its own, and is removed when the run ends.
Its records are:

    run           the run's id, and whether it was stopped
    kept NAME     a value that the run needs again, such as its limits
    place         the id of the last message, and of the one that is about to be stored
    reply         the reply whose calls are tracked
    call ID N     that reply's call number N began, or has this result

A call with no record never began, but only if `reply` names its reply. So a file that is missing,
damaged or left behind by the history can never make a call run twice.
"""

from pathlib import Path
from typing import cast

from pi_rpc.store.normalize import message_of
from pi_rpc.store.pending import PendingEntry, PendingFile
from pi_rpc.store.tree import new_entry
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import ToolResultMessage

RUNS = "runs"


class RunFile:
    """Holds one session's records. Changes reach the disk at the next `save` or `begin_call`."""

    def __init__(self, agent_dir: Path, session_id: str, session_file: Path) -> None:
        self._file = PendingFile(agent_dir, session_id, session_file, RUNS)
        self._file.load_unless_damaged()

    @property
    def run(self) -> JsonObject:
        return self._get("run")

    @property
    def place(self) -> JsonObject:
        return self._get("place")

    @property
    def reply(self) -> JsonObject:
        return self._get("reply")

    @property
    def kept(self) -> JsonObject:
        keys = (key for key in self._file.records if key.startswith("kept "))
        return {key.removeprefix("kept "): self._get(key).get("value") for key in keys}

    def update(self, key: str, **fields: object) -> None:
        record = {**self._get(key), "type": "run", **fields}
        if record != self._get(key):
            self._file.hold(PendingEntry(key, record))

    def keep(self, values: JsonObject) -> None:
        self._file.remove(f"kept {name}" for name in self.kept.keys() - values.keys())
        for name, value in values.items():
            self.update(f"kept {name}", value=value)

    def track_reply(self, entry_id: str) -> None:
        """Starts on a reply of which no call has begun."""
        self.update("reply", id=entry_id, dropped=False, halted=None)
        self._file.remove([key for key in self._file.records if key.startswith("call ")])

    def has_begun(self, number: int) -> bool:
        return self._call_key(number) in self._file.records

    def result_of(self, number: int) -> ToolResultMessage | None:
        fields = {"type": "message", "message": self._get(self._call_key(number)).get("result")}
        message = message_of(new_entry(fields, "", None))
        is_result = message is not None and message["role"] == "toolResult"
        return cast("ToolResultMessage", message) if is_result else None

    def begin_call(self, number: int) -> None:
        """Writes that a call begins, or raises `StorageFailedError` with nothing changed."""
        self._file.add(PendingEntry(self._call_key(number), {"type": "run"}))

    def withdraw_call(self, number: int) -> None:
        self._file.remove([self._call_key(number)])

    def finish_call(self, number: int, result: ToolResultMessage) -> None:
        self.update(self._call_key(number), result=result)

    def clear(self) -> None:
        self._file.remove(["reply", *self._file.records])  # Without it, no call is tracked.

    def save(self) -> None:
        """Writes the changes. If the disk is full, they are written ahead of the next ones."""
        self._file.try_to_save()

    def sync(self) -> None:
        """Waits until what was saved is on the disk."""
        self._file.sync()

    def _call_key(self, number: int) -> str:
        return f"call {self.reply.get('id')} {number}"

    def _get(self, key: str) -> JsonObject:
        record = self._file.records.get(key)
        return record.fields if isinstance(record, PendingEntry) else {}
