"""Says where a private copy is, and what it is a copy of.

A copy has a folder of its own in the agent directory. The project's files are in `files/`, and the
rest of the folder is out of the sandbox's reach.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pi_rpc.types.jsonio import decode_json, encode_json
from pi_rpc.types.worktree import Worktree
from pi_rpc.workspace.atomic import replace_file
from pi_rpc.workspace.locations import own_dir

_RECORD = "copy.json"
_ID = re.compile(r"[0-9a-f]{12}")
_FOLDER = re.compile(rf".*/pi-rpc/copies/{_ID.pattern}(?=/files/)")


@dataclass(frozen=True)
class CopyPlace:
    """Holds a copy's real paths. A `top` is a repository's top folder, which is what is copied."""

    folder: Path
    source: Path
    """This is the working directory that was copied, as it was named. It may be in another copy."""
    source_top: Path
    inside: Path
    """This leads from a top to the working directory."""
    project: Path
    """This is the user's own directory, whose settings and trust hold in the copy."""
    project_top: Path
    session_id: str
    origin_id: str | None
    """This is the session that the files were taken from."""

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def top(self) -> Path:
        return self.folder / "files" / (self.project_top.name or "project")

    @property
    def cwd(self) -> Path:
        return self.top / self.inside

    @property
    def objects(self) -> Path:
        """Returns the folder of the git objects that the copy's repositories borrow."""
        return self.folder / "borrowed"

    @property
    def originals(self) -> list[Path]:
        """Returns the folders that a session in the copy must not change."""
        return list(dict.fromkeys([self.source_top, self.project_top]))

    def has_files(self) -> bool:
        """Tells whether anything is left in the copy. It blocks."""
        return any(self.top.glob("*"))

    def describe(self) -> Worktree:
        return Worktree(path=str(self.cwd), source=str(self.source))

    def counterpart(self, path: Path) -> Path | None:
        """Returns the copy's own file for a real path in an original, or else `None`."""
        if not path.is_relative_to(self.folder):
            for top in self.originals:
                if path.is_relative_to(top):
                    return self.top / path.relative_to(top)
        return None

    def save(self) -> None:
        fields = {name: value and str(value) for name, value in vars(self).items()}
        replace_file(self.folder / _RECORD, encode_json(fields), mode=0o600)


def copies_dir(agent_dir: Path) -> Path:
    return own_dir(Path(os.path.realpath(agent_dir)), "copies")


def new_copy_id() -> str:
    return os.urandom(6).hex()


def is_copy_id(value: object) -> bool:
    return isinstance(value, str) and bool(_ID.fullmatch(value))


def id_in(path: str) -> str:
    """Returns the id of the copy that a path is in, or else an id that stands for the path."""
    found = _FOLDER.match(path)
    return found[0][-12:] if found else hashlib.sha256(os.fsencode(path)).hexdigest()[:12]


def project_of(directory: Path, agent_dir: Path) -> Path:
    """Returns the user's own directory for one that may be in a copy."""
    place = copy_around(directory, agent_dir)
    return place.project if place else directory


def has_record(folder: Path) -> bool:
    """Tells whether the copy was finished, even if its record cannot be read now."""
    return os.path.lexists(folder / _RECORD)


def load_place(folder: Path) -> CopyPlace | None:
    """Returns the copy in a folder, or `None` if it is unfinished or gone. It blocks."""
    with suppress(OSError, ValueError, TypeError, LookupError):
        stored = decode_json((folder / _RECORD).read_bytes())
        paths = ("source", "source_top", "inside", "project", "project_top")
        source, source_top, inside, project, project_top = (Path(stored[each]) for each in paths)
        ids = stored["session_id"], stored["origin_id"]
        return CopyPlace(folder, source, source_top, inside, project, project_top, *ids)
    return None


def copy_around(path: str | Path, agent_dir: Path | None = None) -> CopyPlace | None:
    """Returns the copy that a path is in. With `agent_dir`, only that directory's copies count."""
    found = _FOLDER.match(str(path))
    if not found or (agent_dir and Path(found[0]).parent != copies_dir(agent_dir)):
        return None
    return load_place(Path(found[0]))


def stored_places(copies: Path) -> Iterator[CopyPlace]:
    """Yields the finished copies. It blocks."""
    folders = (each for each in sorted(copies.glob("*")) if is_copy_id(each.name))
    yield from filter(None, map(load_place, folders))
