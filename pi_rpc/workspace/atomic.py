"""Writes a file so that a failure, or a save at the same moment, leaves the old contents whole."""

import errno
import fcntl
import os
import shutil
import signal
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from pi_rpc.workspace.locations import make_private_dirs, own_dir

# The folder is not ours to change, or the file is a mount point, as in a container.
_NOT_REPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
_LEASE_TRIES = 20
_LEASE_PAUSE_SECONDS = 0.005

OVERWRITES = "overwrites"
"""This folder of ours has a record of each write in place, for as long as the write lasts.

A record is the file's path, the old size and the new size, each ended by a NUL, and then the old
and the new contents. Its writer holds a lock on it. `half_written.py` reads those that are left.
"""
WHOLE = ".whole.record"
"""A record's name ends in this once every byte is written, and only the sync is left."""


class FileChangedError(OSError):
    def __init__(self) -> None:
        super().__init__("something else just changed it. Read it again")


def replace_file(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Puts a new file in the old one's place in one step, and syncs it to the disk.

    Symlinks are followed. An existing file keeps its mode, and its owner and group as far as we
    may give them; `mode` is for a new one.
    """
    target = Path(os.path.realpath(path))
    with _successor(target, data, mode) as temporary:
        temporary.replace(target)


def rewrite_file(
    path: Path, data: bytes, replacing: bytes | None = None, agent_dir: Path | None = None
) -> None:
    """Replaces a file, but in place if a new one would lose its hard links, owner or group.

    With `replacing`, it raises `FileChangedError` unless the file holds just that. A missing file
    holds nothing. With `agent_dir`, the next session undoes a write in place that was cut short.
    """
    target = Path(os.path.realpath(path))
    old = _writable_status(target)
    if old is None or (old.st_nlink == 1 and os.geteuid() in (0, old.st_uid)):
        try:
            with _successor(target, data, None) as temporary:
                new = temporary.stat()
                if old is None or (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid):
                    _put_in_place(temporary, target, data, replacing)
                    return
        except OSError as error:
            if old is None or error.errno not in _NOT_REPLACEABLE:
                raise
    overwrite_file(target, data, replacing, agent_dir)


def sync_path(path: Path) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def require_ordinary_file(path: Path, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not an ordinary file, but a device, pipe or socket", str(path))


def _writable_status(path: Path) -> os.stat_result | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    require_ordinary_file(path, status)
    if not os.access(path, os.W_OK):  # A rename would go straight past a read-only mode.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
    return status


@contextmanager
def _successor(target: Path, data: bytes, mode: int | None) -> Iterator[Path]:
    """Gives a synced file beside the target. Whatever has its name afterwards is deleted."""
    old = _writable_status(target)
    temporary = target.with_name(f".pi-rpc-{os.urandom(6).hex()}.tmp")
    first_mode = 0o600 if old else 0o666 if mode is None else mode
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode)
    try:
        try:
            write_at(descriptor, data, 0)
            if old:
                # One at a time: any member may give a file to a group, but only root to a user.
                for owner in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(OSError):
                        os.fchown(descriptor, *owner)
                with suppress(PermissionError):  # FAT and some network disks have no modes.
                    shutil.copystat(target, temporary)
                os.utime(descriptor)
            _sync(descriptor)
        finally:
            os.close(descriptor)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)
    with suppress(OSError):  # The file is already in place.
        sync_path(target.parent)


def _put_in_place(temporary: Path, target: Path, data: bytes, replacing: bytes | None) -> None:
    """Swaps the new file in. The old one stays in hand, so that a late save is found."""
    if replacing is None:
        temporary.replace(target)
        return
    if not _holds(target, replacing):
        raise FileChangedError
    try:
        if not (swap if target.exists() else rename_unless_taken)(temporary, target):
            temporary.replace(target)
    except (FileExistsError, FileNotFoundError):
        raise FileChangedError from None
    if temporary.exists() and not _holds(temporary, replacing):
        if _holds(target, data):  # Or else a still newer save is there.
            temporary.replace(target)
        raise FileChangedError


def _holds(path: Path, data: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(data) + 1) == data
    except FileNotFoundError:
        return not data


def overwrite_file(
    path: Path, data: bytes, replacing: bytes | None, agent_dir: Path | None
) -> None:
    """Writes in place. The old contents outlive a kill, or a failure that cannot be undone."""
    old = path.read_bytes() if replacing is None else replacing
    with ExitStack() as stack:
        file = stack.enter_context(path.open("r+b"))
        record = _record(stack, agent_dir, path, old, data) if agent_dir else None
        backup = record or _safety_copy(path, old)
        is_whole = True
        try:
            try:
                with _keeping_others_out(file):
                    if not _is_at(file, path) or _start_of(file, len(old) + 1) != old:
                        raise FileChangedError
                    is_whole = False
                    _write_over(file, len(old), data)
                    is_ours = _start_of(file, len(data) + 1) == data
                with suppress(OSError):
                    backup = record.rename(record.with_suffix(WHOLE)) if record else backup
                _sync(file.fileno())
            except OSError as error:
                if not is_whole and not (is_whole := _undo(file, old, data)):
                    cure = "The next session to start will put it back"
                    cure = cure if record else f"Its old contents are in {backup}"
                    raise OSError(error.errno, f"{error.strerror}. {cure}") from error
                raise
            is_whole = True
            if not is_ours:
                raise FileChangedError
        finally:
            if is_whole:
                backup.unlink(missing_ok=True)


def is_on_the_way(found: bytes, old: bytes, new: bytes) -> bool:
    """Returns whether a file holds `found` at some point while `new` is written over `old`."""
    grown = old + new[len(old) :]
    if len(old) <= len(found) and grown.startswith(found):
        return True
    low, high = 0, len(new)
    while low < high:  # Finds how much of `new` is there, without a step for each byte.
        middle = (low + high + 1) // 2
        low, high = (middle, high) if found.startswith(new[:middle]) else (low, middle - 1)
    return found == new or (len(found) == len(grown) and found[low:] == grown[low:])


def _write_over(file: BinaryIO, old_size: int, data: bytes) -> None:
    # Growing comes first, so that a full disk shows before any old byte is gone.
    write_at(file.fileno(), data[old_size:], old_size)
    write_at(file.fileno(), data[:old_size], 0)
    os.ftruncate(file.fileno(), len(data))


def _undo(file: BinaryIO, old: bytes, new: bytes) -> bool:
    """Puts the old contents back, unless another program has saved since. Returns success."""
    try:
        with _keeping_others_out(file):
            if is_on_the_way(_start_of(file, max(len(old), len(new)) + 1), old, new):
                os.ftruncate(file.fileno(), len(old))
                write_at(file.fileno(), old, 0)
        _sync(file.fileno())
    except OSError:
        return False
    return True


@contextmanager
def _keeping_others_out(file: BinaryIO) -> Iterator[None]:
    """Makes any program that opens the file wait until the block ends, if the system allows.

    Linux gives such a lease to the file's owner, once nobody else has the file open.
    """
    is_held = False
    if sys.platform == "linux":
        with suppress(OSError):
            # We are signalled when somebody waits. SIGIO, the default, would end the process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            for _ in range(_LEASE_TRIES):
                with suppress(BlockingIOError):
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    is_held = True
                    break
                time.sleep(_LEASE_PAUSE_SECONDS)  # The other may be in the middle of a save.
    try:
        yield
    finally:
        if sys.platform == "linux" and is_held:
            with suppress(OSError):  # The kernel takes back a lease that is held for long.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def _is_at(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


def _start_of(file: BinaryIO, size: int) -> bytes:
    """Reads through the open file, since to open it again would wait for our own lease."""
    data = b""
    while piece := os.pread(file.fileno(), size - len(data), len(data)):
        data += piece
    return data


def _record(stack: ExitStack, agent_dir: Path, path: Path, old: bytes, new: bytes) -> Path | None:
    """Records a write in `OVERWRITES`, locked until `stack` closes. Returns `None` on failure."""
    record = own_dir(agent_dir, OVERWRITES) / f"{time.time_ns()}-{os.urandom(6).hex()}.record"
    try:
        make_private_dirs(record.parent)
        descriptor = os.open(record, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        write_at(descriptor, b"%b\0%d\0%d\0%b%b" % (bytes(path), len(old), len(new), old, new), 0)
        _sync(descriptor)
        sync_path(record.parent)
    except OSError:
        with suppress(OSError):
            record.unlink()
        return None
    return record


def _safety_copy(path: Path, data: bytes) -> Path:
    """Copies a file beside itself, or to the temporary folder if its own is closed to us."""
    name = f".pi-rpc-{os.urandom(6).hex()}-{path.name[:50]}.old"
    try:
        return _create_private(path.with_name(name), data)
    except OSError as error:
        if error.errno not in _NOT_REPLACEABLE:
            raise
        return _create_private(Path(tempfile.gettempdir(), name), data)


def _create_private(path: Path, data: bytes) -> Path:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_at(descriptor, data, 0)
        _sync(descriptor)
    except BaseException:
        path.unlink()
        raise
    finally:
        os.close(descriptor)
    with suppress(OSError):
        sync_path(path.parent)
    return path


def write_at(descriptor: int, data: bytes, offset: int) -> None:
    written = 0
    while written < len(data):
        written += os.pwrite(descriptor, memoryview(data)[written:], offset + written)


def _sync(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some shared folders and network disks have no such call, and must still be usable.
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
            raise


_AT_FDCWD = -100
_NOREPLACE = 1
_EXCHANGE = 2


def swap(first: Path, second: Path) -> bool:
    """Exchanges two files in one step. Returns `False` if the system or the disk cannot."""
    return _rename(first, second, _EXCHANGE)


def rename_unless_taken(source: Path, target: Path) -> bool:
    """Renames, or raises `FileExistsError`. Returns `False` if the system or the disk cannot."""
    return _rename(source, target, _NOREPLACE)


def _rename(source: Path, target: Path, flags: int) -> bool:
    import ctypes

    if not (call := _renameat2()):
        return False
    if call(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), flags) == 0:
        return True
    number = ctypes.get_errno()
    # Some containers answer a call that they do not know with EPERM.
    if number in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM):
        return False
    raise OSError(number, os.strerror(number), str(target))


@cache
def _renameat2() -> Any:
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
