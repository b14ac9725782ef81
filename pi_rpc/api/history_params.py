"""The parameters of the methods that read a session's history, move in it and compact it."""

from typing import Annotated

from pydantic import Field

from pi_rpc.api.params import PageParams, PathText, SessionParams
from pi_rpc.session.export.save import ExportFormat
from pi_rpc.types.state import Position


class CompactParams(SessionParams):
    """How to compact."""

    instructions: str | None = None
    """What the summary should take particular care of."""


class BranchParams(SessionParams):
    """Where to move the leaf."""

    entry_id: str | None = None
    """Give this or `toStart`."""
    to_start: bool = False
    """Move to before the first entry."""
    position: Position = "at"
    """`before` moves to the entry's parent."""
    summarize: bool = False
    """Attach a summary of the branch that is left."""
    instructions: str | None = None
    """What the summary should take particular care of."""
    label: str | None = None
    """Goes on the summary if there is one, else on the entry."""
    restore_files: bool = False
    """Also put the files that the agent changed back as they were at that point."""
    paths: list[PathText] | None = None
    """Restore only these files and folders, relative to cwd or absolute. Implies `restoreFiles`."""
    dry_run: bool = False
    """Change nothing, and give the `files` that a restore would change."""
    force: bool = False
    """Restore even the files that someone else may have changed. They are backed up first."""


class UndoRestoreParams(SessionParams):
    """How to undo the last restore."""

    force: bool = False
    """Put back even the files that have changed since. They are backed up first."""


class ApplyParams(SessionParams):
    """Which of a private copy's work to apply."""

    paths: list[PathText] | None = None
    """Only these files and folders, as `session/diff` names them. The rest stays unapplied."""
    dry_run: bool = False
    """Change nothing, and list what would happen to each file."""
    allow_protected: bool = False
    """Also apply files that can grant rights or run by themselves, unnamed by `paths`."""


class DiffParams(SessionParams):
    """Two entries. With neither, the last run."""

    from_: str | None = Field(default=None, alias="from")
    """By default the last prompt before `to`."""
    to: str | None = None
    """By default the leaf."""
    from_start: bool = False
    """In place of entries: all that the session has done to files, less what was restored."""


class ExportParams(SessionParams):
    """Where and how to write the session."""

    path: PathText
    """Relative to the session's working directory."""
    format: ExportFormat | None = None
    """Default: by the path's suffix, else `jsonl`."""
    overwrite: bool = False
    """Without it, an existing file is a `Conflict`."""


class SnapshotParams(SessionParams):
    """How much to redraw."""

    limit: Annotated[int, Field(ge=0)] | None = None
    """How many of the latest messages to give. Default: all."""
    history: bool = False
    """Give the last page of `session/history` in place of the context."""


class EntriesParams(PageParams):
    """Which entries to give. `cursor` may be any entry's id."""

    branch_only: bool = False
    """Give only the path from the root to the leaf."""


class LabelParams(SessionParams):
    """A label for an entry."""

    entry_id: str
    """On any branch."""
    label: str | None = None
    """Absent or empty, it clears the label."""


class RenameParams(SessionParams):
    """A name for the session."""

    name: str | None = None
    """Absent or blank, it clears the name."""
