"""Lists and finds stored sessions, without locking or changing one or failing on a bad file.

What a list shows of a file is cached for each folder of sessions until the file changes. The caches
are private and disposable: if one cannot be read or written, the work is simply done again.
"""

import os
import stat
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, cast

from pi_rpc.store.layout import (
    CHILDREN,
    IN_COPIES,
    digest,
    is_safe_id,
    project_folder,
    sessions_root,
    worktree_of,
)
from pi_rpc.store.normalize import message_of, role_of, time_of
from pi_rpc.store.pending import PendingFile, PendingInput
from pi_rpc.store.reader import read_header, read_session, stamp_of
from pi_rpc.store.reserve import ids_in_reserve, read_whole_session
from pi_rpc.store.tree import EntryTree
from pi_rpc.types.attachments import typed_text
from pi_rpc.types.clock_and_ids import from_iso, to_iso
from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.errors import NotFoundError, PiRpcError
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json
from pi_rpc.types.messages import LlmMessage
from pi_rpc.types.records import Record
from pi_rpc.types.worktree import Worktree
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.copies.place import project_of
from pi_rpc.workspace.locations import absolute, make_private_dirs, own_dir

_FileStats: TypeAlias = dict[Path, os.stat_result]

_CACHE_FORMAT = 2  # Raise it whenever what is cached changes.
_CACHE_KINDS = _SUMMARIES, _TEXTS = "summaries", "texts"
_FIRST_MESSAGE_CHARS = 500
_SPEAKERS = ("user", "assistant")
_END_OF_TIME_MS = 253_402_300_800_000  # The year 10000, which ISO 8601 cannot spell.


class SessionSummary(Record):
    """A stored session."""

    session_id: str
    """The session's id."""
    path: str
    """The file's absolute path."""
    cwd: str
    """The working directory."""
    name: str | None = None
    """Its name."""
    created: str
    """ISO 8601."""
    modified: str
    """ISO 8601: when the user or the model last spoke."""
    message_count: int
    """On all branches."""
    first_message: str
    """The start of the first prompt that has any text."""
    parent_session: str | None = None
    """The file that it was forked from."""
    worktree: Worktree | None = None
    """The private copy that it works in. One that is gone is made anew on resuming."""
    open: bool = False
    """Whether this server has it open."""


def list_sessions(
    *, agent_dir: Path, session_dir: Path | None, cwd: Path | None, query: str | None = None
) -> list[SessionSummary]:
    """Returns the sessions of one project, or of all if `cwd` is `None`, newest first.

    `query` is looked for in the name, the id and what the user and the model said, in any case.
    """
    scope = _SessionScope(agent_dir, session_dir, cwd)
    wanted = (query or "").casefold()
    sessions: list[SessionSummary] = []
    for folder in scope.listed_folders():
        files = _session_files(folder)
        searched = _cached_search_texts(agent_dir, folder, files) if wanted else {}
        sessions += [
            summary if summary.message_count else _with_queued_text(summary, agent_dir)
            for path, summary in _cached_summaries(agent_dir, folder, files).items()
            if scope.includes(summary.cwd) and wanted in searched.get(path, "")
        ]
    return sorted(sessions, key=lambda summary: (summary.modified, summary.path), reverse=True)


def find_session(reference: str, *, agent_dir: Path, session_dir: Path | None, cwd: Path) -> Path:
    """Returns the file for a path, an id or a unique start of one. This project's come first."""
    with suppress(OSError, ValueError):  # An id need not be a possible file name.
        if (path := absolute(reference, cwd)).is_file():
            return path
    near_misses: list[dict[str, Path]] = []
    for project in (cwd, None):
        matches: dict[str, Path] = {}
        for path, header in _SessionScope(agent_dir, session_dir, project).headers():
            if header["id"] == reference:
                return path
            if reference and header["id"].startswith(reference):
                matches.setdefault(header["id"], path)
        near_misses.append(matches)
    if is_safe_id(reference):  # A child is found only by its whole id.
        for folder in _SessionScope(agent_dir, session_dir, None).folders():
            for path in folder.glob(f"*{CHILDREN}/*_{reference}.jsonl"):
                return path
    matches = near_misses[0] or near_misses[1]
    if len(matches) == 1:
        return matches.popitem()[1]
    advice = f"{len(matches)} ids start like that: give more of it." if matches else ""
    raise NotFoundError("session", reference, advice or "List the sessions to see their ids.")


def latest_session(*, agent_dir: Path, session_dir: Path | None, cwd: Path) -> Path | None:
    """Returns the project's session that was last written to, of those that work in `cwd`."""
    copy = str(cwd) if project_of(cwd, agent_dir) != cwd else None
    for path, header in _SessionScope(agent_dir, session_dir, cwd).headers():
        if ((named := worktree_of(header)) and named["path"]) == copy:
            return path
    return None


def stored_ids(*, agent_dir: Path, session_dir: Path | None) -> set[str]:
    return {header["id"] for _, header in _SessionScope(agent_dir, session_dir, None).headers()}


def forget_session(path: Path, *, agent_dir: Path) -> None:
    """Takes a deleted session's text out of the caches of its folder."""
    for kind in _CACHE_KINDS:
        old = _load(cache_file := _cache_file(agent_dir, path.parent, kind))
        new = {key: value for key, value in old.items() if not key.startswith(f"{path.name} ")}
        if new.keys() != old.keys():
            with suppress(OSError):
                cache_file.unlink()  # There may be no room to write the rest.
            _save(cache_file, new)


def _with_queued_text(summary: SessionSummary, agent_dir: Path) -> SessionSummary:
    """Shows the first queued input as the first message of a session that has none yet."""
    pending = PendingFile(agent_dir, summary.session_id, Path(summary.path))
    pending.read()
    pending.read_reserve()
    queued = (each.item.text for each in pending.records.values() if isinstance(each, PendingInput))
    text = next(filter(None, queued), "")
    return summary.model_copy(update={"first_message": text[:_FIRST_MESSAGE_CHARS]})


class _SessionScope:
    """Selects the sessions of one project, or of all projects."""

    def __init__(self, agent_dir: Path, session_dir: Path | None, cwd: Path | None) -> None:
        self._agent_dir = agent_dir
        self._session_dir = session_dir
        self._cwd = cwd and project_of(cwd, agent_dir)
        self.includes = cache(self._includes)

    def folders(self) -> list[Path]:
        if self._session_dir:
            return [self._session_dir]
        if not self._cwd:
            return [Path(item.path) for item in _scan(sessions_root(self._agent_dir))]
        # pi names a project by its real path, and we by the path that the user gave.
        names = (self._cwd, os.path.realpath(self._cwd))
        return list({project_folder(self._agent_dir, name) for name in names})

    def listed_folders(self) -> list[Path]:
        folders = self.folders()
        return [*folders, *filter(os.path.isdir, (each / IN_COPIES for each in folders))]

    def headers(self) -> Iterator[tuple[Path, SessionHeader]]:
        """Yields each session's path and header, the most recently written first."""
        files = [item for each in self.listed_folders() for item in _session_files(each).items()]
        files.sort(key=lambda item: (item[1].st_mtime_ns, item[0].name), reverse=True)
        for path, _ in files:
            try:
                header = read_header(path)
            except PiRpcError:
                continue
            if header and self.includes(header["cwd"]):
                yield path, header

    def _includes(self, session_cwd: str) -> bool:
        if not self._cwd:
            return True
        with suppress(ValueError):
            if session_cwd and os.path.realpath(session_cwd) == os.path.realpath(self._cwd):
                return True
        if self._session_dir:
            return False
        # `/a/b` and `/a-b` share a folder. A session of any other directory was put here by hand.
        return project_folder(self._agent_dir, session_cwd) not in self.folders()


def _session_files(folder: Path) -> _FileStats:
    files = {}
    for item in _scan(folder):
        with suppress(OSError):
            if item.name.endswith(".jsonl") and stat.S_ISREG((status := item.stat()).st_mode):
                files[folder / item.name] = status
    return files


def _scan(folder: Path) -> Iterable[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except (OSError, ValueError):
        return []


def _cached_summaries(
    agent_dir: Path, folder: Path, files: _FileStats
) -> dict[Path, SessionSummary]:
    values = _cached(agent_dir, _cache_file(agent_dir, folder, _SUMMARIES), files, _summarise)
    return {path: SessionSummary(path=str(path), **fields) for path, fields in values.items()}


def _cached_search_texts(agent_dir: Path, folder: Path, files: _FileStats) -> dict[Path, str]:
    """Returns the case-folded text that a search looks through, for each file."""
    return _cached(agent_dir, _cache_file(agent_dir, folder, _TEXTS), files, _searchable_text)


def _summarise(header: SessionHeader, tree: EntryTree) -> JsonObject:
    roles = [role_of(entry) for entry in tree.entries]
    spoken = [entry for entry, role in zip(tree.entries, roles, strict=True) if role in _SPEAKERS]
    prompts = (_text_of(entry) for entry in spoken if role_of(entry) == "user")
    created = from_iso(header["timestamp"])
    created = created if _is_time(created) else 0
    parent = header.get("parentSession")
    return {
        "session_id": header["id"],
        "cwd": header["cwd"],
        "name": tree.name,
        "created": to_iso(created),
        "modified": to_iso(max(filter(_is_time, map(time_of, spoken)), default=created)),
        "message_count": sum(role not in (None, "system") for role in roles),
        "first_message": next(filter(None, prompts), "")[:_FIRST_MESSAGE_CHARS],
        "worktree": worktree_of(header),
        "parent_session": parent if isinstance(parent, str) else None,
    }


def _searchable_text(header: SessionHeader, tree: EntryTree) -> str:
    said = (_text_of(entry) for entry in tree.entries if role_of(entry) in _SPEAKERS)
    return "\n".join([header["id"], tree.name or "", *said]).casefold()


def _text_of(entry: Entry) -> str:
    return typed_text(cast(LlmMessage, message_of(entry))["content"])


def _is_time(unix_ms: int) -> bool:
    return 0 < unix_ms < _END_OF_TIME_MS


def _cache_file(agent_dir: Path, folder: Path, kind: str) -> Path:
    return own_dir(agent_dir, "cache") / f"{digest(folder)}.{kind}"


def _cached(
    agent_dir: Path,
    cache_file: Path,
    files: _FileStats,
    compute: Callable[[SessionHeader, EntryTree], object],
) -> dict[Path, Any]:
    old = _load(cache_file)
    new: JsonObject = {}
    values = {}
    reserved = ids_in_reserve(agent_dir)
    for path, status in files.items():
        key = f"{path.name} {stamp_of(status)}"
        with suppress(PiRpcError):
            if reserved and (header := read_header(path)) and header["id"] in reserved:
                # The file's stamp says nothing of those entries, so this is not cached.
                values[path] = compute(header, read_whole_session(path, agent_dir).tree)
            elif key in old:
                values[path] = new[key] = old[key]
            elif (found := read_session(path)).header:
                values[path] = new[key] = compute(found.header, found.tree)
    if new.keys() != old.keys():
        _save(cache_file, new)
    return values


def _save(cache_file: Path, values: JsonObject) -> None:
    with suppress(OSError):
        make_private_dirs(cache_file.parent)
        data = encode_json(values)
        replace_file(cache_file, _checksum(data) + data, mode=0o600)


def _load(cache_file: Path) -> JsonObject:
    with suppress(OSError):
        if cache_file.is_file():
            checksum, newline, data = cache_file.read_bytes().partition(b"\n")
            if checksum + newline == _checksum(data):
                return cast(JsonObject, decode_json(data))
    return {}


def _checksum(data: bytes) -> bytes:
    """Returns the cache's first line, a checksum which saves checking each value in the rest."""
    return b"%d %08x\n" % (_CACHE_FORMAT, zlib.crc32(data))
