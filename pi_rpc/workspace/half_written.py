"""Puts back the files that a kill left half written, from the records that `atomic.py` keeps."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.atomic import OVERWRITES, WHOLE, is_on_the_way, overwrite_file, replace_file
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.locations import own_dir

# A write follows its record at once, so a file that changed later than this has had another writer.
_WRITE_SECONDS = 10


async def put_back_half_written(agent_dir: Path) -> list[Diagnostic]:
    """Returns what to tell the user. Mostly there is no record, and this is one system call."""
    # Newest first, since putting a file back is a write in place too, and may have been cut short.
    records = sorted(own_dir(agent_dir, OVERWRITES).glob("*.record"), reverse=True)
    return await anyio.to_thread.run_sync(list, _settle_all(records, agent_dir)) if records else []


def _settle_all(records: list[Path], agent_dir: Path) -> Iterator[Diagnostic]:
    put_back: set[Path] = set()
    for record in records:
        with suppress(OSError), record.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # This fails while its writer lives.
            # An empty one may be about to be locked.
            if record.exists() and (data := file.read()):
                write = _parse(data)
                if write and (news := _settle(*write, record, agent_dir, put_back)):
                    yield news
                record.unlink()


def _parse(data: bytes) -> tuple[Path, bytes, bytes] | None:
    """Returns the path and both contents. If the record is not whole, the write never began."""
    with suppress(ValueError):
        path, old_size, new_size, both = data.split(b"\0", 3)
        if len(both) == int(old_size) + int(new_size):
            return Path(os.fsdecode(path)), both[: int(old_size)], both[int(old_size) :]
    return None


def _settle(
    path: Path, old: bytes, new: bytes, record: Path, agent_dir: Path, put_back: set[Path]
) -> Diagnostic | None:
    """Deals with one record. `put_back` collects the files whose last change is our own."""

    def keep(data: bytes, suffix: str) -> Path:
        copy = record.with_name(f"{record.stem}-{path.name[:50]}{suffix}")
        replace_file(copy, data, mode=0o600)
        return copy

    try:
        found = read_file(path, max(len(old), len(new)) + 1)
        if found in (old, new):
            return None
        # After a whole write, only a person's edit can make the file look half written.
        may_be_torn = not record.name.endswith(WHOLE) and is_on_the_way(found, old, new)
        is_later = path.stat().st_mtime > record.stat().st_mtime + _WRITE_SECONDS
        if may_be_torn and (path in put_back or not is_later) and path.resolve() == path:
            copy = keep(found, ".half")  # A very quick edit cannot be told from our write.
            overwrite_file(path, old, found, agent_dir)
            put_back.add(path)
            outcome = "It now holds what it held before that write"
            return _cut_short(path, f"{outcome}. What was found in it is in {copy}.")
        reason = "It has changed since, so it was left as it is"
    except OSError as error:
        reason = f"It could not be put back ({error.strerror or error})"
    copy = keep(old, ".old")
    return _cut_short(path, f"{reason}, and may be half written. Its old contents are in {copy}.")


def _cut_short(path: Path, outcome: str) -> Diagnostic:
    message = f"pi-rpc was stopped while it wrote {path}. {outcome}"
    return Diagnostic(severity="warning", message=message, path=str(path))
