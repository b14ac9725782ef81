"""Works out what applying a copy's work would do to each file of the original."""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pi_rpc.session.checkpoints.restore_plan import FilePlan, RestorePlan
from pi_rpc.session.checkpoints.unsaved_text import as_saved
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.worktree import ApplyFile
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version, blob_sizes, status_of
from pi_rpc.workspace.checkpoints.git import Git
from pi_rpc.workspace.checkpoints.listing import list_files, parents_of
from pi_rpc.workspace.checkpoints.objects import read_blobs
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.checkpoints.users_git import Repositories
from pi_rpc.workspace.copies.base import MAX_FILES, Work, into_copy, kept_version
from pi_rpc.workspace.copies.links import Relocation
from pi_rpc.workspace.copies.merging import Merger, Outcome, Versions
from pi_rpc.workspace.copies.place import CopyPlace
from pi_rpc.workspace.editor import Editor
from pi_rpc.workspace.threads import run_in_daemon_thread

_PROTECTED = (
    "It can grant rights or run by itself. Look at the change, and then name the file in paths "
    "or set allowProtected."
)
_UNSAVED = "It has unsaved changes, and this change cannot be made through the editor."


@dataclass(frozen=True)
class ApplyPlan:
    plan: RestorePlan
    merged: Collection[str]
    contents: dict[str, bytes]

    def describe(self) -> list[ApplyFile]:
        return [
            ApplyFile(
                path=path,
                status=status_of(each.disk or each.buffer or Change(None, None)),
                action="conflict" if each.conflict else "merge" if path in self.merged else "apply",
                reason=each.conflict,
            )
            for path, each in self.plan.files.items()
        ]

    def refusing(self, protected: Iterable[str]) -> "ApplyPlan":
        """Returns the plan with these protected files as conflicts."""
        return replace(self, plan=_with_conflicts(self.plan, protected, _PROTECTED))

    def refuse_conflicts(self) -> None:
        self.plan.refuse_conflicts("Nothing was applied.", "The work is still in the copy.")


def name_from(cwd: Path, path: Path) -> str:
    """Returns a real path as results give it: relative to the directory, unless outside it."""
    return str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)


def choose(
    place: CopyPlace, changes: Changes, paths: Sequence[str] | None
) -> tuple[Changes, set[str]]:
    """Returns the changes that `paths` selects, and the files that it names one by one."""
    if paths is None:
        return changes, set()
    if isinstance(paths, str):
        raise InvalidParamsError("paths", "must be a list of paths, not one string")
    under: dict[str, list[str]] = {}
    for path in changes:
        for name in (path, *parents_of(path), "."):
            under.setdefault(name, []).append(path)
    names = set()
    for index, given in enumerate(paths):
        in_copy = into_copy(place).of_path(os.fsencode(os.path.normpath(place.cwd / given)))
        name = name_from(place.top, Path(os.fsdecode(in_copy)))
        if not given or name not in under:
            problem = f"the copy has no unapplied change to '{given}'. A dry run lists the files"
            raise InvalidParamsError(f"paths.{index}", problem)
        names.add(name)
    return {path: changes[path] for name in sorted(names) for path in under[name]}, names


class ApplyPlanner:
    """Plans one apply. The store is the original's, and must be in use."""

    def __init__(
        self, place: CopyPlace, work: Work, git: Git, store: CheckpointStore, editor: Editor
    ) -> None:
        self._place = place
        self._work = work
        self._git = git
        self._store = store
        self._editor = editor
        self._contents = dict(work.contents)
        self._present: dict[str, Version | None] = {}
        """These are the original's files as the user sees them."""
        self._ours: dict[str, Version | None] = {}
        """These are the same, with links as they would be in the copy."""
        self._unsaved: dict[str, str] = {}
        self._unreadable: set[str] = set()

    def name_of(self, path: str) -> str:
        return name_from(self._store.root, self._place.source_top / path)

    async def plan(self, changes: Changes) -> ApplyPlan:
        merger = Merger(self._git, self._contents)
        outcomes = await merger.merge(changes, await self._read(changes), self._new_files)
        files = {
            self.name_of(path): self._plan_file(path, outcome)
            for path, outcome in sorted(outcomes.items())
            if outcome.conflict or outcome.version != self._ours[path]
        }
        plan = RestorePlan(
            files, unsaved=self._unsaved, heads=await self._store.heads_around(files)
        )
        in_the_way = await run_in_daemon_thread(
            partial(restoring.obstructed, self._store.root, plan.record.changes)
        )
        plan = _with_conflicts(plan, in_the_way, "Another file is in its way.")
        merged = {self.name_of(path) for path, each in outcomes.items() if each.is_merged}
        return ApplyPlan(plan, merged, self._contents)

    def _plan_file(self, path: str, outcome: Outcome) -> FilePlan:
        out_of_copy = Relocation([self._place.top], self._place.source_top)
        wanted = self._with_link_moved(outcome.version, out_of_copy.of_path)
        change, name = Change(self._present[path], wanted), self.name_of(path)
        if name in self._unreadable:
            return FilePlan(change, conflict=_UNSAVED)
        if name not in self._unsaved:
            return FilePlan(change, conflict=outcome.conflict)
        is_text = change.before and wanted and change.before.mode == wanted.mode
        refusal = None if is_text and self._editor.takes_edits else _UNSAVED
        return FilePlan(buffer=change, conflict=outcome.conflict or refusal)

    async def _read(self, paths: Iterable[str]) -> Versions:
        names = {path: self.name_of(path) for path in paths}
        on_disk = await self._store.versions_of(names.values())
        if missing := blob_sizes(on_disk.values()).keys() - self._contents.keys():
            self._contents |= await read_blobs(self._store.git, missing)
        relocation = into_copy(self._place)
        for path, name in names.items():
            self._present[path] = present = await self._as_user_sees(name, on_disk[name])
            self._ours[path] = self._with_link_moved(present, partial(relocation.of_link, path))
        return {path: self._ours[path] for path in names}

    async def _as_user_sees(self, name: str, on_disk: Version | None) -> Version | None:
        place = self._store.root / name
        try:
            text = None if place.is_symlink() else await self._editor.unsaved_text(place)
        except OSError:
            self._unreadable.add(name)
            return on_disk
        if text is None:
            return on_disk
        self._unsaved[name], data = text, await as_saved(place, text)
        return kept_version(self._store.version_of(data, on_disk).mode, data, self._contents)

    async def _new_files(self) -> Versions:
        """Returns the original's files that the base lacks. One may be an old one, renamed."""
        top = self._place.source_top
        listing = await list_files(self._git, Repositories(self._git), top, MAX_FILES)
        new = (path for path in listing.files if path not in self._work.known)
        return await self._read(path for path in new if self._store.name_of(top / path))

    def _with_link_moved(
        self, version: Version | None, move: Callable[[bytes], bytes]
    ) -> Version | None:
        if version and version.blob and stat.S_ISLNK(version.mode):
            return kept_version(version.mode, move(self._contents[version.blob]), self._contents)
        return version


def _with_conflicts(plan: RestorePlan, paths: Iterable[str], why: str) -> RestorePlan:
    refused = {p: replace(plan.files[p], conflict=plan.files[p].conflict or why) for p in paths}
    return replace(plan, files={**plan.files, **refused})
