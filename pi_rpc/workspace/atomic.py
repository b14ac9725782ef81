"""Writing a file so that a failure leaves the old contents whole."""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path


def replace_file(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Put a new file in the old one's place, in one step, and sync it to the disk.

    Symlinks are followed. An existing file keeps its mode; `mode` is for a new one.
    """
    target = Path(os.path.realpath(path))
    old = _writable_status(target)
    temporary = target.with_name(f".pi-rpc-{os.urandom(6).hex()}.tmp")
    first_mode = 0o600 if old else 0o666 if mode is None else mode
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, first_mode)
    try:
        _write_at(descriptor, data, 0)
        if old:
            with suppress(OSError):  # Only root may give a file away.
                os.fchown(descriptor, old.st_uid, old.st_gid)
            with suppress(PermissionError):  # FAT and some network disks have no modes.
                shutil.copystat(target, temporary)
            os.utime(descriptor)
        _sync(descriptor)
        temporary.replace(target)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)
    with suppress(OSError):  # The file is already in place.
        sync_path(target.parent)


def rewrite_file(path: Path, data: bytes) -> None:
    """As `replace_file`, but in place where a new file would lose hard links or the owner."""
    old = _writable_status(path)
    if old is None:
        replace_file(path, data)
    elif old.st_nlink > 1 or os.geteuid() not in (0, old.st_uid):
        _overwrite(path, data)
    else:
        try:
            replace_file(path, data)
        except OSError as error:
            # The folder is not ours to change, or the file is a mount point, as in a container.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
                raise
            _overwrite(path, data)


def sync_path(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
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


def _overwrite(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        descriptor = file.fileno()
        old = file.read(len(data))
        old_size = os.fstat(descriptor).st_size
        try:
            # Growing comes first, so that a full disk shows before any old byte is gone.
            _write_at(descriptor, data[old_size:], old_size)
            _sync(descriptor)
            try:
                _write_at(descriptor, data[:old_size], 0)
                _sync(descriptor)
            except OSError:
                _write_at(descriptor, old, 0)
                raise
        except OSError:
            file.truncate(old_size)
            raise
        file.truncate(len(data))


def _write_at(descriptor: int, data: bytes, offset: int) -> None:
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
