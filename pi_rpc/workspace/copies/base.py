"""Keeps a copy's base: the files as they were copied, and then as each apply took them.

A copy's unapplied work is how its files differ from that base.
"""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pi_rpc.types.collector import collector_paused
from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version, blob_sizes
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.listing import Listing, list_files
from pi_rpc.workspace.checkpoints.objects import blob_id
from pi_rpc.workspace.checkpoints.records import record_name
from pi_rpc.workspace.checkpoints.users_git import Repositories
from pi_rpc.workspace.copies.links import Relocation, names_of_top
from pi_rpc.workspace.copies.place import CopyPlace
from pi_rpc.workspace.disk_files import open_to_read
from pi_rpc.workspace.threads import run_in_daemon_thread

CONTENTS = "base.bin"
MAX_FILES = 500_000
MAX_FILE_BYTES = 256 * 1024 * 1024
"""A larger file is copied, and a change to it is listed, but it is not applied."""
_FILES = "base.json"
_MOVES = "moves.json"
_TOO_LARGE = "too-large.json"
_EDITED = "edited"
_ROWS_A_LINE = 500  # JSON is made and parsed with the interpreter locked.


class BaseFile(NamedTuple):
    mode: int
    size: int
    offset: int
    inode: int
    changed_ns: int


@dataclass(frozen=True)
class Work:
    """Holds changes by their paths from the top, and the bytes of their blobs."""

    changes: Changes
    contents: Mapping[str, bytes]
    known: Collection[str]
    """These are all the files of the base."""
    repositories: Collection[str] = ()
    """These are the top folder, as an empty string, and each repository that is nested in it."""


def save_base(
    place: CopyPlace, files: Mapping[str, BaseFile], ignored: Iterable[str], too_large: list[str]
) -> None:
    """Writes a line with the ignored names, and then lines of files."""
    rows, lines = ((path, *file) for path, file in files.items()), [encode_json(list(ignored))]
    while batch := list(islice(rows, _ROWS_A_LINE)):
        lines.append(encode_json(batch))
    (place.folder / _TOO_LARGE).write_bytes(encode_json(too_large))
    (place.folder / _FILES).write_bytes(b"\n".join(lines))


def made_ns(place: CopyPlace) -> int:
    """Returns when the copy was made. It blocks."""
    return (place.folder / _FILES).stat().st_mtime_ns


def note_edit(place: CopyPlace, file: Path) -> None:
    """Makes a coming change to this real path count as work, even if git ignores the file.

    The base lacks what is ignored, so this keeps what the file holds beforehand. It blocks.
    """
    if not file.is_relative_to(place.top) or ".git" in file.relative_to(place.top).parts:
        return
    path = str(file.relative_to(place.top))
    if (note := place.folder / _EDITED / record_name(path)).exists():
        return
    version, contents = None, dict[str, bytes]()
    if file.is_file() and os.path.lexists(place.source_top / path):
        version = _version_of(file, file.lstat(), contents)
    _save_blobs(place, [version], contents)
    note.parent.mkdir(exist_ok=True)
    replace_file(note, encode_json([path, version]), mode=0o600)


def left_out_for_size(place: CopyPlace) -> list[str]:
    """Returns the ignored things that the copy lacks since they were too large. It blocks."""
    return list(decode_json((place.folder / _TOO_LARGE).read_bytes()))


def has_base(folder: Path) -> bool:
    return (folder / _FILES).exists()


def is_whole(place: CopyPlace) -> bool:
    """Tells a copy from the remains of a deleted one, in which every file would seem deleted."""
    return all(map(os.path.lexists, [place.cwd, place.top / ".git", place.folder / _FILES]))


def into_copy(place: CopyPlace) -> Relocation:
    """Returns what turns the original's paths into the copy's."""
    return Relocation(names_of_top(place.source_top, place.source, place.inside), place.top)


async def unapplied_work(git: Git, place: CopyPlace) -> Work:
    listing = await list_files(git, Repositories(git), place.top, MAX_FILES)
    try:
        return await run_in_daemon_thread(lambda: _Comparison(place).work(listing))
    except (ValueError, TypeError, LookupError) as error:
        raise OSError(f"the record of the copy's base is damaged ({error})") from error


def move_base(
    place: CopyPlace, key: str, files: Mapping[str, Version | None], contents: Mapping[str, bytes]
) -> None:
    """Makes these versions the base, until the move of this key is taken back. It blocks."""
    _save_blobs(place, files.values(), contents)
    _save_moves(place, _moves(place) | {key: dict(files)})


def has_move(place: CopyPlace, key: str) -> bool:
    return key in _moves(place)


def take_back_move(place: CopyPlace, key: str) -> None:
    _save_moves(place, {each: files for each, files in _moves(place).items() if each != key})


def base_restorer(place: CopyPlace) -> Callable[[], None]:
    """Returns a function that puts the base back where it is now. Both block."""
    return partial(_save_moves, place, _moves(place))


def _save_blobs(
    place: CopyPlace, versions: Iterable[Version | None], contents: Mapping[str, bytes]
) -> None:
    (place.folder / "blobs").mkdir(exist_ok=True)
    for blob in blob_sizes(versions):
        replace_file(place.folder / "blobs" / blob, contents[blob], mode=0o600)


def _moves(place: CopyPlace) -> dict[str, dict[str, Version | None]]:
    try:
        stored = decode_json((place.folder / _MOVES).read_bytes())
    except FileNotFoundError:
        return {}
    return {
        key: {path: each and Version(*each) for path, each in files.items()}
        for key, files in stored.items()
    }


def _save_moves(place: CopyPlace, moves: Mapping[str, Mapping[str, Version | None]]) -> None:
    replace_file(place.folder / _MOVES, encode_json(moves), mode=0o600)


class _Comparison:
    """Compares a copy with its base. It reads only the files that were touched, and blocks."""

    def __init__(self, place: CopyPlace) -> None:
        self._place = place
        self._prefix = f"{place.top}/"
        ignored, *lines = (place.folder / _FILES).read_bytes().split(b"\n")
        self._made_ns = made_ns(place)
        with collector_paused():
            self._files = {path: tuple(row) for line in lines for path, *row in decode_json(line)}
        self._ignored = Listing(hidden=set(decode_json(ignored)))
        self._moved = self._edited_and_ignored()
        self._moved |= {p: v for files in _moves(place).values() for p, v in files.items()}
        self._is_real = cache(lambda folder: os.path.realpath(folder) == folder)

    def work(self, listing: Listing) -> Work:
        known = self._files.keys() | self._moved.keys()
        listed = {*listing.files, *listing.tracked_but_ignored} - known
        changes, contents = dict[str, Change](), dict[str, bytes]()
        for path in sorted([*known, *(each for each in listed if not self._ignored.hides(each))]):
            status = self._status(path)
            if status and self._is_untouched(path, status):
                continue
            read: dict[str, bytes] = {}
            after = status and _version_of(Path(self._prefix + path), status, read)
            change = _without_widening(Change(self._before(path, read), after))
            if change.before != change.after:
                changes[path] = change
                contents |= read
        in_base = {path for path in known if self._moved.get(path, True)}
        return Work(changes, contents, in_base, listing.folders)

    def _edited_and_ignored(self) -> dict[str, Version | None]:
        """Returns what each edited file that the base lacks held before, or `None` if it is new."""
        notes = (self._place.folder / _EDITED).glob("[!.]*")
        return {
            path: Version(*before) if before and self._ignored.hides(path) else None
            for path, before in (decode_json(each.read_bytes()) for each in notes)
            if path not in self._files
        }

    def _file(self, path: str) -> BaseFile | None:
        return BaseFile(*self._files[path]) if path in self._files else None

    def _status(self, path: str) -> os.stat_result | None:
        place = self._prefix + path
        try:
            status = os.lstat(place)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
        return status if is_file and self._is_real(place.rpartition("/")[0]) else None

    def _is_untouched(self, path: str, status: os.stat_result) -> bool:
        if path in self._moved or not (file := self._file(path)):
            return False
        # A second write in the same tick of the disk's clock would leave the same time.
        has_settled = file.changed_ns < self._made_ns or file.size > MAX_FILE_BYTES
        now = status.st_mode, status.st_ino, status.st_ctime_ns
        return has_settled and now == (file.mode, file.inode, file.changed_ns)

    def _before(self, path: str, read: dict[str, bytes]) -> Version | None:
        if path in self._moved:
            if (version := self._moved[path]) and version.blob:
                read[version.blob] = (self._place.folder / "blobs" / version.blob).read_bytes()
            return version
        if not (file := self._file(path)):
            return None
        if file.size > MAX_FILE_BYTES:
            return Version(file.mode, file.size, None)
        with (self._place.folder / CONTENTS).open("rb") as contents:
            contents.seek(file.offset)
            data = contents.read(file.size)
        if len(data) != file.size:
            raise ValueError(f"{CONTENTS} is cut short")
        if stat.S_ISLNK(file.mode):
            data = into_copy(self._place).of_link(path, data)
        return kept_version(file.mode, data, read)


def _version_of(file: Path, status: os.stat_result, read: dict[str, bytes]) -> Version:
    if stat.S_ISLNK(status.st_mode):
        return kept_version(status.st_mode, os.readlink(bytes(file)), read)  # noqa: PTH115
    if status.st_size > MAX_FILE_BYTES or not os.access(file, os.R_OK):
        return Version(status.st_mode, status.st_size, None, status.st_mtime_ns)
    with os.fdopen(open_to_read(file, os.O_NOFOLLOW), "rb") as opened:
        return kept_version(status.st_mode, opened.read(), read)


def _without_widening(change: Change) -> Change:
    """Keeps a file as private as it was. git forgets that whenever it writes the file anew."""
    before, after = change
    if before and after and not (before.mode ^ after.mode) & ~0o677:
        return Change(before, after._replace(mode=before.mode & after.mode))
    return change


def kept_version(mode: int, data: bytes, contents: dict[str, bytes]) -> Version:
    """Returns the version of these bytes, and adds them to `contents`."""
    contents[blob := blob_id(data)] = data
    return Version(mode, len(data), blob)
