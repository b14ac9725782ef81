"""Keeps a record of the watched places while a command runs, in case the server is killed.

The server holds a lock on the record, so one that nobody holds is from a server that has died.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pi_rpc.workspace.locations import make_private_dirs, own_dir

if TYPE_CHECKING:
    from pi_rpc.workspace.sandbox.watch import PlaceWatch


@contextmanager
def recording(watch: "PlaceWatch", project: Path, agent_dir: Path) -> Iterator[None]:
    """Keeps the record for the length of the block. Without room for one, the command goes on."""
    import fcntl

    folder, prefix = _names(project, agent_dir)
    with ExitStack() as stack:
        with suppress(OSError):
            make_private_dirs(folder)
            descriptor, name = tempfile.mkstemp(prefix=prefix, dir=folder)
            stack.callback(os.close, descriptor)
            stack.callback(_remove, Path(name))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            places = [str(each) for each in watch.recorded_places]
            os.write(descriptor, json.dumps([places, watch.digests()]).encode())
        yield


def changed_unwatched(project: Path, agent_dir: Path) -> list[Path]:
    """Returns what has changed since commands that a server's death cut short, once. It blocks."""
    folder, prefix = _names(project, agent_dir)
    changed: set[str] = set()
    for record in folder.glob(f"{prefix}*") if os.path.isdir(folder) else ():  # noqa: PTH112
        import fcntl

        from pi_rpc.workspace.sandbox.watch import PlaceWatch

        with suppress(OSError, ValueError, TypeError), record.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            places, before = json.load(file)
            record.unlink()
            now = PlaceWatch(map(Path, places), project).digests()
            changed |= {path for path, _ in now.items() ^ dict(before).items()}
    return sorted(map(Path, changed))


def _names(project: Path, agent_dir: Path) -> tuple[Path, str]:
    return own_dir(agent_dir, "watches"), hashlib.sha256(os.fsencode(project)).hexdigest()[:16]


def _remove(record: Path) -> None:
    with suppress(OSError):
        record.unlink()
