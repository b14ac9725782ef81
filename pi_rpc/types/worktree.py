"""Defines what a client learns of a private copy of the project, and of applying its work."""

from typing import Literal, TypeAlias

from pi_rpc.types.records import Record

FileStatus: TypeAlias = Literal["added", "modified", "deleted"]
Provision: TypeAlias = Literal["copy", "link", "skip"]


class Worktree(Record):
    """A private copy of the project."""

    path: str
    """The working directory in the copy."""
    source: str
    """The working directory that it was copied from, and that its work is applied to."""


class StoredWorktree(Worktree):
    """A private copy that is on the disk."""

    session_id: str
    """The session that it was made for. A memory-only or deleted one cannot be resumed."""
    open: bool
    """Whether a session of any process is working in it."""


class ChangeSize(Record):
    """How much unapplied work a private copy has."""

    files: int
    """The number of files that differ."""
    added: int
    """The number of lines added to text files."""
    removed: int
    """The number of lines removed from text files."""


class ApplyFile(Record):
    """What applying would do to one file of the original."""

    path: str
    """Relative to the original's working directory, unless outside it."""
    status: FileStatus
    """A renamed file is one deleted and one added."""
    action: Literal["apply", "merge", "conflict"]
    """A `merge` joins the copy's change with the original's. A `conflict` fails the whole."""
    reason: str | None = None
    """Why it is a conflict, in words for the user."""


class ApplyResult(Record):
    """What applying a private copy's work did."""

    applied: list[str]
    """The files that were written or deleted. Empty in a dry run."""
    files: list[ApplyFile] | None = None
    """With `dryRun`, each file that would change or is in conflict."""
    protected: list[str] | None = None
    """Those of the files that can grant rights or run by themselves."""
