"""Changes files on the disk, all of them or none. It blocks."""

import errno
import os
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pi_rpc.workspace.atomic import replace_file, rewrite_file
from pi_rpc.workspace.checkpoints.changes import Changes, Version
from pi_rpc.workspace.checkpoints.listing import parents_of


def obstructed(root: Path, changes: Changes) -> list[str]:
    """Returns the files that cannot be made, since something that is to stay is in their way."""
    leaving = {root / path for path, change in changes.items() if change.after is None}
    return [
        path
        for path, change in changes.items()
        if change.before is None and _is_obstructed(root / path, leaving)
    ]


def apply(
    root: Path, changes: Changes, contents: Mapping[str, bytes], agent_dir: Path | None = None
) -> None:
    """Makes the changes.

    `contents` holds the blobs of both sides, so that a failure can be undone. With `agent_dir`,
    the next session puts back a file that a kill left half written.
    """
    begun = []
    try:
        # Deleting comes first, since a file may stand where a folder is to be, or the reverse.
        for path in sorted(changes, key=lambda each: changes[each].after is not None):
            begun.append(path)
            _put(root, path, changes[path].after, contents, agent_dir)
    except OSError as error:
        error.filename = str(root / begun[-1])
        for path in reversed(begun):
            with suppress(OSError):
                _put(root, path, changes[path].before, contents, agent_dir)
        raise


def _is_obstructed(place: Path, leaving: Collection[Path]) -> bool:
    for parent in reversed(place.parents):
        if os.path.lexists(parent) and not _is_folder(parent):
            return parent not in leaving
    return _is_folder(place) and _holds_more_than(place, leaving)


def _holds_more_than(folder: Path, leaving: Collection[Path]) -> bool:
    return any(
        _holds_more_than(path, leaving) if _is_folder(path) else path not in leaving
        for path in folder.iterdir()
    )


def _put(
    root: Path,
    path: str,
    version: Version | None,
    contents: Mapping[str, bytes],
    agent_dir: Path | None,
) -> None:
    place = root / path
    if os.path.realpath(place.parent) != str(place.parent):
        raise OSError(errno.ELOOP, "A folder has become a symlink")
    if version is None:
        place.unlink(missing_ok=True)
        _remove_emptied_folders(root, path)
        return
    assert version.blob, "only kept versions are restored"
    place.parent.mkdir(parents=True, exist_ok=True)
    if _is_folder(place):
        _remove_empty_tree(place)
    elif place.is_symlink() or stat.S_ISLNK(version.mode):
        place.unlink(missing_ok=True)
    if stat.S_ISLNK(version.mode):
        os.symlink(contents[version.blob], bytes(place))  # noqa: PTH211
    else:
        _write(place, contents[version.blob], stat.S_IMODE(version.mode), agent_dir)


def _write(place: Path, data: bytes, mode: int, agent_dir: Path | None) -> None:
    if not place.exists():
        replace_file(place, data, mode=mode)  # After a kill, another mode would seem the user's.
    elif place.read_bytes() != data:
        _set_mode(place, mode | stat.S_IWUSR)
        rewrite_file(place, data, None, agent_dir)
    _set_mode(place, mode)


def _set_mode(place: Path, mode: int) -> None:
    if stat.S_IMODE(place.stat().st_mode) != mode:  # Only its owner may even ask.
        place.chmod(mode)


def _remove_emptied_folders(root: Path, path: str) -> None:
    if not path.startswith("/"):
        with suppress(OSError):
            for parent in parents_of(path):
                (root / parent).rmdir()


def _remove_empty_tree(folder: Path) -> None:
    for path in folder.iterdir():
        if _is_folder(path):
            _remove_empty_tree(path)
    folder.rmdir()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
