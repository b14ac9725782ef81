"""Imports a session file into the store, and moves one to the trash."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from pi_rpc.store.layout import claimed, file_in, is_safe_id, new_session_id, project_folder
from pi_rpc.store.listing import forget_session, stored_ids
from pi_rpc.store.lock import SessionLock
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.pending import PENDING, PendingFile
from pi_rpc.store.reader import read_header
from pi_rpc.store.reserve import ENTRIES, Reserve, read_whole_session
from pi_rpc.store.run_file import RUNS
from pi_rpc.store.writer import SessionWriter
from pi_rpc.types.errors import (
    ConflictError,
    InvalidSessionError,
    NotFoundError,
    SessionLockedError,
    StorageFailedError,
)
from pi_rpc.workspace.locations import absolute, make_private_dirs, own_dir

_BLANK = "It is empty, so it holds no session."


def import_session(
    path: Path,
    *,
    agent_dir: Path,
    session_dir: Path | None,
    cwd: Path | None,
    check_cwd: Callable[[Path], None],
    taken_ids: Collection[str] = (),
) -> SessionManager:
    """Opens a copy of the file, migrated and repaired, among the stored sessions.

    `check_cwd` may refuse the copy's working directory by raising; nothing is written before.
    """
    try:
        found = read_whole_session(path, agent_dir)
    except NotFoundError:
        raise NotFoundError("file", path, "Give the path of a session's .jsonl file.") from None
    if not (header := found.header):
        raise InvalidSessionError(path, _BLANK)
    directory = absolute(cwd or header["cwd"])
    check_cwd(directory)
    header["cwd"] = str(directory)
    folder = session_dir or project_folder(agent_dir, directory)
    if (
        not is_safe_id(header["id"])
        or header["id"] in taken_ids
        or header["id"] in stored_ids(agent_dir=agent_dir, session_dir=session_dir)
        or os.path.lexists(file_in(folder, header))
    ):
        header["id"] = new_session_id()
    writer = SessionWriter(file_in(folder, header), header, agent_dir)
    writer.diagnostics += found.diagnostics
    writer.create(found.entries)
    return SessionManager(header, directory, found.tree, writer)


def trash_session(path: Path, *, agent_dir: Path) -> Path:
    """Moves a session file that nobody has open to the trash folder, and returns its new path.

    Its entries in the reserve go with it, and so does its queued input, in a file of its own.
    """
    if (header := read_header(path)) is None:
        raise InvalidSessionError(path, _BLANK)
    try:
        lock = SessionLock(path, agent_dir)
    except SessionLockedError as error:
        raise ConflictError(error.message, path) from None
    trash = own_dir(agent_dir, "trash")
    pending = PendingFile(agent_dir, header["id"], path).path
    run_file = PendingFile(agent_dir, header["id"], path, RUNS).path
    kept_entries = Reserve(agent_dir, ENTRIES, header["id"], path)
    kept_pending = Reserve(agent_dir, PENDING, header["id"], path)
    try:
        make_private_dirs(trash)
        with claimed(trash / path.name) as target:
            shutil.move(path.resolve(), target)
        forget_session(path, agent_dir=agent_dir)
        kept_entries.move_to(target)
        pending_target = target.with_name(f"{target.name}.pending")
        if pending.exists():
            shutil.move(pending, pending_target)
        kept_pending.move_to(pending_target)
        run_file.unlink(missing_ok=True)
        if path.is_symlink():
            path.unlink()
    except OSError as error:
        raise StorageFailedError(path, error) from error
    finally:
        lock.release()
    return target
