"""Finds out what one tool call changes, by looking at the files before and after it."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from pi_rpc.session.checkpoints.authorship import Evidence, Watch, is_slow
from pi_rpc.session.checkpoints.delegation import TimedRecord
from pi_rpc.session.checkpoints.unsaved_text import as_saved
from pi_rpc.workspace.checkpoints.changes import Change, Changes, Version, compare
from pi_rpc.workspace.checkpoints.records import ChangeRecord, Mark
from pi_rpc.workspace.checkpoints.running_calls import RunningCall, Span
from pi_rpc.workspace.checkpoints.snapshots import FileSnapshot
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.command_files import NamedFiles
from pi_rpc.workspace.processes import Process
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

MOST_MOVED_FILES = 1000
_MOST_SOURCES = 100
_MOST_DIGESTED = 10_000


class EditRecording:
    """Records `edit` and `write`, which change one file and say exactly how."""

    def __init__(self, store: CheckpointStore, workspace: Workspace, path: Path) -> None:
        self._store = store
        self._editor = workspace.editor
        self._path = Path(os.path.realpath(path))
        self._names = list(filter(None, [store.name_of(path)]))
        self._before: dict[str, Version | None] = {}
        self._started_ns = 0

    async def begin(self, running: RunningCall) -> None:
        self._editor.forget_writes()
        self._before = await self._store.versions_of(self._names)
        self._started_ns = time.time_ns()

    async def end(self, running: RunningCall) -> TimedRecord:
        span = Span(self._started_ns, time.time_ns())
        record = await self._record(slow=is_slow(*span))
        return TimedRecord(record, span, self._editor.last_write_ns)

    async def _record(self, *, slow: bool) -> ChangeRecord:
        write = self._editor.last_write(self._path)
        if write is None or not self._names:
            return ChangeRecord()
        store, [name] = self._store, self._names
        before, after = self._before[name], (await store.versions_of([name]))[name]
        old, new = write.before, write.after
        if write.through_editor:
            old = old and await as_saved(self._path, old.decode())
            new = await as_saved(self._path, new.decode())
        replaced = (
            before if old is None or (not old and not before) else store.version_of(old, before)
        )
        written = store.version_of(new, after)
        if replaced and old is not None and replaced != before:
            await store.keep({replaced: old})
        heads = await store.heads_around([name])
        if after != before:
            # A formatter follows a write at once. A later change may be a person's.
            marks: dict[str, Mark] = {name: "unknown"} if slow and after != written else {}
            return ChangeRecord(compare({name: replaced}, {name: after}), marks=marks, heads=heads)
        if not write.through_editor:
            return ChangeRecord()
        await store.keep({written: new})
        unsaved = {name: Change(replaced, written)}
        return ChangeRecord({name: Change(before, before)}, buffers=unsaved, heads=heads)


class CommandRecording:
    """Records a command or any other tool, which may change whatever it likes."""

    def __init__(
        self,
        store: CheckpointStore,
        workspace: Workspace,
        named: NamedFiles,
        edited: set[str],
        earlier: FileSnapshot | None,
        jobs: Callable[[], list[Process]],
    ) -> None:
        """`edited` files are recorded even if ignored. `earlier` is the run's last snapshot."""
        self._store = store
        self._workspace = workspace
        self._named = named
        self._edited = edited
        self.watch = Watch(named.written - named.outputs)
        self._earlier = earlier
        self._jobs = jobs
        self._sources: dict[str, tuple[int, str] | None] = {}
        self._changed_ns: dict[str, int] = {}
        self._before_ns = 0
        self._is_plain = False
        self.snapshot: FileSnapshot | None = None
        """The latest that was taken."""

    async def begin(self, running: RunningCall) -> None:
        self._changed_ns = await self.watch.begin()
        at_stake = await run_in_daemon_thread(self._files_at_stake)
        self._is_plain = await run_in_daemon_thread(self._writes_only_plain_files)
        self._before_ns = time.time_ns()
        self.snapshot = before = await self._store.snapshot(
            also=[*self._edited, *at_stake], doubted=at_stake, thorough=not self._is_plain
        )
        self._sources = await run_in_daemon_thread(partial(self._unrecorded_inputs, before))
        await self.watch.look_outside_call()
        running.command_started_ns = time.time_ns()

    async def end(self, running: RunningCall) -> TimedRecord:
        running.command_ended_ns, before = time.time_ns(), self.snapshot
        command = Span(running.command_started_ns, running.command_ended_ns)
        assert before
        await self.watch.look_during_call()
        span = Span(self._before_ns, time.time_ns())
        changes, self.snapshot = await self._store.changes_since(
            before, thorough=not self._is_plain
        )
        await self.watch.look_outside_call()
        saves = self._workspace.editor.saves_since(running.started_ns) if changes else {}
        jobs, after = self._jobs(), self.snapshot

        def judge() -> TimedRecord:
            slow = self._named.waits or is_slow(*command)
            evidence = Evidence(
                named=self._named,
                command=command,
                kin_commands=running.kin_commands,
                others=running.others(),
                saves=saves,
                unsettled=self.watch.unsettled(slow=slow) | self._already_changing(before, changes),
                job_outputs=self._outputs_of(jobs),
                checked_out=_checked_out(before, after),
                known_blobs=cache(lambda: {v.blob for v in before.files.values() if v and v.blob}),
            )
            record, root = self._record(before, after, changes, evidence), self._store.root
            shared = {
                path: change
                for path, change in changes.items()
                if path not in record.changes and evidence.may_share(str(root / path), change)
            }
            return TimedRecord(record, span, command.started_ns, shared)

        timed = await run_in_daemon_thread(judge)
        self._note_as_seen(timed.record)
        return timed

    def _record(
        self, before: FileSnapshot, after: FileSnapshot, changes: Changes, evidence: Evidence
    ) -> ChangeRecord:
        root = self._store.root
        authors = {path: evidence.author(str(root / path), each) for path, each in changes.items()}
        changes = {path: change for path, change in changes.items() if authors[path]}
        named = filter(None, (self._name_inside(path) for path in self._changed_ns))
        ignored = {
            *before.listing.hidden - after.listing.hidden,
            *filter(before.listing.hides, named),
        }
        removed = sorted(path for path in ignored if not os.path.lexists(root / path))
        sources = dict(self._sources)
        if self._named.changes_others:
            too_large = (p for p, (old, new) in changes.items() if old and not (old.blob or new))
            lost = (
                p for p in (*removed, *too_large) if str(root / p) not in self._named.removed_first
            )
            sources = dict.fromkeys(lost) | sources
        return ChangeRecord(
            changes,
            marks={path: mark for path, mark in authors.items() if mark and mark != "agent"},
            sources=sources if changes else {},
            removed=removed,
            heads=before.listing.heads if changes else {},
        )

    def _writes_only_plain_files(self) -> bool:
        """Returns whether the command names each file that it changes, and none has other links."""
        named = self._named
        if named.changes_others or named.destinations or named.moved or named.copied:
            return False
        try:
            found = [*map(os.stat, filter(os.path.exists, named.written | named.outputs))]
        except OSError:
            return False
        return all(each.st_nlink == 1 and not stat.S_ISDIR(each.st_mode) for each in found)

    def _files_at_stake(self) -> set[str]:
        """Returns the files in the directory that the command says it changes.

        They may be ignored.
        """
        paths = list(self._named.written)
        for folder in self._named.moved:
            if len(inside := list(islice(_files_in(folder), MOST_MOVED_FILES))) < MOST_MOVED_FILES:
                paths += inside
        return set(filter(None, map(self._name_inside, filter(os.path.isfile, paths))))

    def _name_inside(self, path: str) -> str | None:
        name = self._store.name_of(Path(path))
        return None if name is None or Path(name).is_absolute() else name

    def _unrecorded_inputs(self, before: FileSnapshot) -> dict[str, tuple[int, str] | None]:
        """Returns what the command reads and no checkpoint holds."""
        named, root, now = self._named, self._store.root, time.time_ns()
        sources: dict[str, tuple[int, str] | None] = {}
        for path in filter(os.path.lexists, {*named.inputs, *named.moved, *named.copied}):
            is_copied = path in named.copied and path not in named.moved
            name = self._store.name_of(Path(path))
            if name is None or (Path(name).is_absolute() and path in named.inputs):
                continue
            if (version := before.files.get(name)) and version.blob:
                continue
            if version or Path(name).is_absolute() or before.listing.hides(name):
                hidden = [name]
            else:  # Of a folder that is recorded, only the ignored files are at stake.
                inside = (p for p in before.listing.hidden if Path(p).is_relative_to(name))
                hidden = [*islice(inside, _MOST_SOURCES)] if is_copied else []
            sources |= {p: (now, digest_of(root / p, now)) if is_copied else None for p in hidden}
        return sources

    def _note_as_seen(self, record: ChangeRecord) -> None:
        """Notes that the model knows what its command wrote, though not what it only moved."""
        moved = {old.blob for old, new in record.changes.values() if old and not new}
        for name, (old, new) in record.changes.items():
            if new and new.blob and new.blob not in moved and name not in record.marks:
                path, before = self._store.root / name, old and (old.blob or "")
                changed_ns = self._changed_ns.get(str(path))
                self._workspace.seen.changed_by_command(path, before, new.blob, changed_ns)

    def _already_changing(self, before: FileSnapshot, changes: Changes) -> set[str]:
        """Returns the unnamed files that had changed since the run's last command."""
        earlier = self._earlier.files if self._earlier else before.files
        busy = (
            p for p in changes if earlier.get(p) != before.files.get(p) and p not in self._edited
        )
        return {str(self._store.root / p) for p in busy} - self._named.written - self._named.outputs

    def _outputs_of(self, jobs: list[Process]) -> set[str] | None:
        if not jobs:
            return None
        named = self._named
        held_open = set().union(*(job.files_being_written() for job in jobs))
        return named.background_outputs | (held_open - named.written - named.outputs)


def digest_of(place: Path, until_ns: int) -> str:
    """Returns a digest of a file, or of a folder's files, leaving out what is newer. It blocks."""
    digest = hashlib.sha256()
    for path in islice(chain([str(place)], _files_in(str(place))), _MOST_DIGESTED):
        with suppress(OSError):
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns <= until_ns:
                digest.update(f"{path!a} {status.st_size} {status.st_mtime_ns}\n".encode())
    return digest.hexdigest()


def _checked_out(before: FileSnapshot, after: FileSnapshot) -> tuple[str, ...]:
    old, new = before.listing.heads, after.listing.heads
    return tuple(f"{top}/" for top in old if top in new and old[top].commit != new[top].commit)


def _files_in(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        yield from (f"{parent}/{name}" for name in sorted(names))
