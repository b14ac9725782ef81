"""Allows only one writer for each session file.

The lock is the kernel's, so it is free the moment its holder dies. It is taken on a file in a
folder of our own, named for the session's real path and holding the owner's process id.
"""

import os
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from pi_rpc.store.layout import digest
from pi_rpc.types.errors import SessionLockedError, StorageFailedError
from pi_rpc.workspace.locations import make_private_dirs, own_dir

_WAIT_SECONDS = 0.1  # Enough to outlast a process that is only sweeping or letting go.


class SessionLock:
    """The lock is held from construction until `release()`."""

    def __init__(self, session_file: Path, agent_dir: Path, *, is_request: bool = False) -> None:
        from filelock import FileLock, Timeout

        _request_path.cache_clear()  # A link on the way to the file may lead elsewhere by now.
        folder = own_dir(agent_dir, "locks")
        self._path = _lock_path(session_file, agent_dir, is_request)
        self._lock = FileLock(self._path, mode=0o600, thread_local=False, on_acquired=_write_pid)
        try:
            make_private_dirs(folder)
            _remove_stale_locks(folder)
            self._lock.acquire(timeout=_WAIT_SECONDS, poll_interval=0.005)
        except Timeout:
            raise SessionLockedError(session_file, self._holder()) from None
        except OSError as error:
            raise StorageFailedError(folder, error) from error

    def release(self) -> None:
        # Unlinking first is safe: filelock turns down a lock won on a file that has no name.
        if self._lock.is_locked and self._holder() in (os.getpid(), None):
            with suppress(OSError):
                self._path.unlink()
        self._lock.release()

    def _holder(self) -> int | None:
        try:
            return int(self._path.read_bytes())
        except (OSError, ValueError):
            return None


def request_takeover(session_file: Path, agent_dir: Path) -> SessionLock:
    """Asks the holder to give a session up, for as long as the returned lock is held."""
    return SessionLock(session_file, agent_dir, is_request=True)


def is_takeover_requested(session_file: Path, agent_dir: Path) -> bool:
    """Tells whether a living process is asking for a session. Mostly this is one `stat`."""
    path = _request_path(session_file, agent_dir)
    try:
        if path.exists():
            from filelock import FileLock

            with FileLock(path, mode=0o600, blocking=False):
                path.unlink()
    except OSError as error:
        return isinstance(error, TimeoutError)  # filelock's `Timeout` is one.
    return False


@lru_cache(maxsize=256)
def _request_path(session_file: Path, agent_dir: Path) -> Path:
    return _lock_path(session_file, agent_dir, is_request=True)


def _lock_path(session_file: Path, agent_dir: Path, is_request: bool) -> Path:
    name = digest(os.path.realpath(session_file))
    return own_dir(agent_dir, "locks") / f"{name}{'.wanted' * is_request}.lock"


def _write_pid(descriptor: int) -> None:
    with suppress(OSError):  # On a full disk the lock still holds, and only the id is lost.
        os.ftruncate(descriptor, 0)
        os.write(descriptor, str(os.getpid()).encode())


@cache
def _remove_stale_locks(folder: Path) -> None:
    """Removes, once in each process, the files that killed holders left."""
    from filelock import FileLock

    for path in folder.glob("*.lock"):
        with suppress(OSError), FileLock(path, mode=0o600, blocking=False):  # Timeout is one.
            path.unlink()
