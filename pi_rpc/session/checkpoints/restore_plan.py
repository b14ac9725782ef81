"""Works out what a restore would do to each file, and which files are in conflict."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from pi_rpc.session.checkpoints.call_recordings import digest_of
from pi_rpc.session.checkpoints.timeline import FileHistory, IsGone, Reversal
from pi_rpc.session.checkpoints.unsaved_text import as_saved
from pi_rpc.types.errors import ConflictError
from pi_rpc.types.state import ChangedBy, RestoreFile
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import Change, Version, is_kept, status_of
from pi_rpc.workspace.checkpoints.listing import parents_of
from pi_rpc.workspace.checkpoints.objects import blob_id, read_blobs
from pi_rpc.workspace.checkpoints.records import ChangeRecord
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.checkpoints.users_git import Head, head_over
from pi_rpc.workspace.editor import Editor

_PATHS_IN_A_MESSAGE = 5
_UNKNOWN_TEXT = Version(0, 0, None)
_EMPTY = blob_id(b"")
_CONFLICTS: dict[str, tuple[ChangedBy, str]] = {
    "user": ("user", "It has changes that the agent did not make."),
    "unknown": ("unknown", "It changed while a command ran, and perhaps not by that command."),
    "checkout": ("unknown", "It changed when git went to another commit, which stays checked out."),
}
_IN_THE_WAY = "Another file is in its way."


@dataclass(frozen=True)
class FilePlan:
    disk: Change | None = None
    buffer: Change | None = None
    changed_by: ChangedBy = "agent"
    conflict: str | None = None
    """Why it takes `force`."""
    skip: str | None = None
    """Why it is left as it is, even with `force`."""
    loses_nothing: bool = False
    """The conflict is about unsaved text that stays in the editor."""

    def describe(self, path: str) -> RestoreFile:
        change = self.disk or self.buffer
        return RestoreFile(
            path=path,
            status=status_of(change) if change else "added",
            changed_by=self.changed_by,
            action="conflict" if self.conflict else "skip" if self.skip else "restore",
            reason=self.conflict or self.skip,
        )


@dataclass(frozen=True)
class RestorePlan:
    files: Mapping[str, FilePlan] = field(default_factory=dict)
    already_done: ChangeRecord = field(default_factory=ChangeRecord)
    """Files that the user has put back. They are recorded too, so that they can be redone."""
    unsaved: Mapping[str, str] = field(default_factory=dict)
    """The editor's text of the files that have unsaved changes."""
    heads: Mapping[str, Head] = field(default_factory=dict)

    @property
    def record(self) -> ChangeRecord:
        """The changes that are to be made."""
        going = {path: each for path, each in self.files.items() if not each.skip}
        return ChangeRecord(
            {path: each.disk for path, each in going.items() if each.disk},
            {path: each.buffer for path, each in going.items() if each.buffer},
            heads=self.heads,
        )

    @property
    def restored(self) -> list[str]:
        return [path for path, each in self.files.items() if not each.skip]

    @property
    def skipped(self) -> list[str]:
        return [path for path, each in self.files.items() if each.skip]

    @property
    def overruled(self) -> list[str]:
        """The files in which changes that may be the user's are lost."""
        forced = (path for path in self.restored if self.files[path].conflict)
        return [path for path in forced if not self.files[path].loses_nothing]

    def refuse_conflicts(
        self,
        outcome: str = "No file was changed.",
        advice: str = "Restore only the other files, or force it.",
    ) -> None:
        by_reason: dict[str, list[str]] = {}
        for path, each in self.files.items():
            if each.conflict:
                by_reason.setdefault(each.conflict, []).append(path)
        if by_reason:
            reasons = " ".join(f"{some(paths)}: {why}" for why, paths in by_reason.items())
            raise ConflictError(
                f"{outcome} {reasons} {advice}",
                *(path for path, each in self.files.items() if each.conflict),
            )


class Planner:
    """The store must be in use."""

    def __init__(self, store: CheckpointStore, editor: Editor) -> None:
        self._store = store
        self._editor = editor

    async def plan(
        self,
        histories: Mapping[str, FileHistory],
        *,
        chosen: bool = False,
        in_editor: Collection[str] = (),
    ) -> RestorePlan:
        """Plans each file by itself. `chosen` means that the user named these files.

        The files `in_editor` go through the editor if they are open, even if they are saved.
        """
        on_disk = await self._store.versions_of(histories)
        heads = await self._store.heads_around(histories)
        files, texts, done = {}, {}, {}
        for path, history in histories.items():
            text, unsaved = await self._unsaved(path, on_disk[path], path in in_editor)
            if text is not None:
                texts[path] = text
            if history.was_unsaved and not unsaved and on_disk[path] != history.shown.left:
                history = await self._in_files_form(path, history)
            each = _plan_file(history, on_disk[path], unsaved, self._editor.takes_edits)
            if each.disk or each.buffer:
                head = head_over(self._store.root / path, heads)
                files[path] = _with_reservations(each, history, head, chosen=chosen)
            elif history.shown.left != history.shown.wanted and not unsaved:
                done[path] = Change(history.shown.left, on_disk[path])
        return RestorePlan(files, ChangeRecord(done), texts, heads)

    def finish(
        self,
        plan: RestorePlan,
        only_copies: Callable[[IsGone], Collection[Version]] = lambda is_gone: (),
        removed: Collection[str] = (),
        left_out: Iterable[FileHistory] | None = None,
    ) -> RestorePlan:
        """Adds what depends on all the files together. It blocks.

        `left_out` is given if the user chose files, and holds those that they did not.
        """
        root, files = self._store.root, dict(plan.files)
        made = {path for path, change in plan.record.changes.items() if change.after}
        coming_back = {*made, *(parent for path in made for parent in parents_of(path))}

        def is_gone(path: str, state: tuple[int, str] | None = None) -> bool:
            if path in made or (path in coming_back and not os.path.lexists(root / path)):
                return False
            if state:
                return digest_of(root / path, state[0]) != state[1]
            return path not in coming_back and not os.path.lexists(root / path)

        renamed = (each.shown.wanted for each in left_out or () if each.shown.left is None)
        precious = {*only_copies(is_gone), *(each for each in renamed if each and each.size)}
        for path, each in plan.files.items():
            if each.disk and each.disk.before in precious and not each.skip:
                why = "It may be the only copy of a file that this restore does not bring back."
                # A user who names it can still have it removed, by force.
                conflict, skip = (None, why) if left_out is None else (why, None)
                files[path] = replace(each, conflict=conflict, skip=skip)
        for path in restoring.obstructed(root, replace(plan, files=files).record.changes):
            files[path] = FilePlan(files[path].disk, None, "user", _IN_THE_WAY, _IN_THE_WAY)
        for path in filter(is_gone, removed):
            files.setdefault(path, FilePlan(skip="It is ignored, so no checkpoint holds it."))
        return replace(plan, files=dict(sorted(files.items())))

    async def _in_files_form(self, path: str, history: FileHistory) -> FileHistory:
        """Encodes a buffer's versions as its file, which may be possible now that it is saved."""
        left, wanted, doubt = history.shown
        kept = {each.blob: each for each in (left, wanted) if each and each.blob}
        converted: dict[Version | None, Version] = {}
        for blob, data in (await read_blobs(self._store.git, kept)).items():
            with suppress(UnicodeDecodeError):
                saved = await as_saved(self._store.root / path, data.decode())
                converted[kept[blob]] = version = self._store.version_of(saved, kept[blob])
                await self._store.keep({version: saved})
        shown = Reversal(converted.get(left, left), converted.get(wanted, wanted), doubt)
        return history._replace(shown=shown)

    async def _unsaved(
        self, path: str, like: Version | None, even_if_saved: bool
    ) -> tuple[str | None, Version | None]:
        place = self._store.root / path
        get = self._editor.open_text if even_if_saved else self._editor.unsaved_text
        try:
            text = None if place.is_symlink() else await get(place)
        except OSError:
            return None, _UNKNOWN_TEXT
        if text is None:
            return None, None
        return text, self._store.version_of(await as_saved(place, text), like)


def _plan_file(
    history: FileHistory, on_disk: Version | None, unsaved: Version | None, takes_edits: bool
) -> FilePlan:
    shown, stored = history.shown, history.stored
    if unsaved is None:
        # If the agent's edit to a buffer was not saved but thrown away, only the disk is left.
        discarded = stored and on_disk != shown.left and on_disk == stored.left
        disk, doubt = _undoing(stored if stored and discarded else shown, on_disk)
        return _contested(FilePlan(disk), doubt)
    disk, doubt = _undoing(stored, on_disk) if stored else (None, None)
    if shown.left == shown.wanted or _same_text(unsaved, shown.wanted):
        return _contested(FilePlan(disk), doubt)
    buffer = Change(unsaved, shown.wanted)
    if takes_edits and is_kept(buffer):
        in_buffer = shown.doubt if _same_text(unsaved, shown.left) else "user"
        return _contested(FilePlan(disk, buffer), in_buffer or doubt)
    if disk:
        return _contested(FilePlan(disk, loses_nothing=not doubt), "user")
    why = "It has unsaved changes that cannot be undone through the editor."
    return FilePlan(None, buffer, "user", why, why)


def _undoing(reversal: Reversal, present: Version | None) -> tuple[Change | None, str | None]:
    if reversal.wanted in (present, reversal.left):
        return None, None
    return Change(present, reversal.wanted), reversal.doubt if present == reversal.left else "user"


def _contested(plan: FilePlan, doubt: str | None) -> FilePlan:
    if doubt is None:
        return plan
    changed_by, why = _CONFLICTS[doubt]
    return replace(plan, changed_by=changed_by, conflict=why)


def _with_reservations(
    plan: FilePlan, history: FileHistory, head: Head | None, *, chosen: bool
) -> FilePlan:
    if history.is_job_output and not chosen:
        why = "A background job writes to it."
        return replace(plan, changed_by="job", conflict=None, skip=why)
    if plan.disk and not is_kept(plan.disk):
        plan = replace(plan, skip="It is too large for a checkpoint, or cannot be read.")
    then = history.head
    if then and head and then.branch != head.branch and then.commit != head.commit:
        return replace(plan, conflict=f"It belongs on {then}, and git is now on {head}.")
    return plan


def _same_text(one: Version | None, other: Version | None) -> bool:
    """Compares two versions as an editor would, which shows a missing file as empty."""
    first, second = (each.blob or each if each else _EMPTY for each in (one, other))
    return first == second


def some(paths: list[str]) -> str:
    """Names the first few."""
    more = len(paths) - _PATHS_IN_A_MESSAGE
    return ", ".join(paths[:_PATHS_IN_A_MESSAGE]) + (f" and {more} more" if more > 0 else "")
