"""Makes the ids of sessions and entries, and the paths of their files, by pi's rules."""

import hashlib
import itertools
import os
import re
import uuid
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from pi_rpc.types.clock_and_ids import now_ms, to_iso
from pi_rpc.types.entries import HeaderWorktree, SessionHeader
from pi_rpc.types.errors import StrPath

VERSION = 3
CHILDREN = ".children"
IN_COPIES = "private-copies"
"""This subfolder hides a copy's session from pi, which would resume it in the original."""
_LONGEST_NAME = 255


def new_header(
    cwd: Path, parent_session: StrPath | None = None, worktree: HeaderWorktree | None = None
) -> SessionHeader:
    header = SessionHeader(
        type="session",
        version=VERSION,
        id=new_session_id(),
        timestamp=to_iso(now_ms()),
        cwd=str(cwd),
    )
    if parent_session:
        header["parentSession"] = str(parent_session)
    if worktree:
        header["worktree"] = worktree
    return header


def worktree_of(header: SessionHeader) -> HeaderWorktree | None:
    """Returns the private copy that a header names, unless another program has spoilt that."""
    named: object = header.get("worktree")
    is_whole = isinstance(named, dict) and all(
        isinstance(named.get(each), str) for each in ("path", "source")
    )
    return header["worktree"] if is_whole else None


def new_session_id() -> str:
    """Returns a version 7 UUID, which the standard library lacks before Python 3.14."""
    data = bytearray(now_ms().to_bytes(6) + os.urandom(10))
    data[6] = 0x70 | data[6] & 0x0F
    data[8] = 0x80 | data[8] & 0x3F
    return str(uuid.UUID(bytes=bytes(data)))


def new_entry_id(taken: Container[str]) -> str:
    while (entry_id := os.urandom(4).hex()) in taken:
        pass
    return entry_id


def is_safe_id(session_id: str) -> bool:
    """Returns whether the id may be part of a file name."""
    return bool(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,126}[A-Za-z0-9])?", session_id))


def sessions_root(agent_dir: Path) -> Path:
    return agent_dir / "sessions"


def project_folder(agent_dir: Path, cwd: StrPath) -> Path:
    """Returns the folder where the sessions of one working directory are kept."""
    flat = re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", str(cwd)))
    encoded = flat.encode("utf-8", "replace")
    if len(encoded) + 4 > _LONGEST_NAME:  # No disk takes pi's name for so deep a directory.
        flat = f"{encoded[:200].decode('utf-8', 'ignore')}-{digest(flat)}"
    return sessions_root(agent_dir) / f"--{flat}--"


def children_folder(folder: Path, session_id: str) -> Path:
    """Returns the folder of a session's descendants, which neither we nor pi list."""
    return folder / f"{session_id if is_safe_id(session_id) else digest(session_id)}{CHILDREN}"


def listed_folder(session_file: Path) -> Path:
    """Returns the project's folder of sessions, also for a file in one of its subfolders."""
    folder = session_file.parent
    return folder.parent if folder.name.endswith(CHILDREN) or folder.name == IN_COPIES else folder


def file_in(folder: Path, header: SessionHeader) -> Path:
    """Returns the path for a new session of this folder."""
    is_apart = worktree_of(header) and not folder.name.endswith(CHILDREN)
    return (folder / IN_COPIES if is_apart else folder) / file_name(header)


def file_name(header: SessionHeader) -> str:
    return f"{re.sub(r'[^0-9A-Z]', '-', header['timestamp'][:32])}_{header['id']}.jsonl"


def digest(path: StrPath) -> str:
    """Returns a short file name that stands for a path."""
    return hashlib.sha256(str(path).encode("utf-8", "surrogatepass")).hexdigest()[:32]


@contextmanager
def claimed(wanted: Path) -> Iterator[Path]:
    """Creates an empty private file of this name, numbered if the name is taken.

    The file is removed if the block fails.
    """
    path = wanted
    for number in itertools.count(2):
        try:
            path.touch(mode=0o600, exist_ok=False)
            break
        except FileExistsError:
            path = wanted.with_stem(f"{wanted.stem}-{number}")
    try:
        yield path
    except Exception:
        path.unlink(missing_ok=True)
        raise
