"""The checkpoints of one directory. Any number of sessions and processes may share them.

Failures are `OSError`s. Cancelling a method kills its git and leaves the store sound.
"""

import asyncio
import os
import shutil
import stat
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self
from weakref import WeakValueDictionary

from anyio import to_thread

from pi_rpc.workspace.checkpoints import locks, pruning
from pi_rpc.workspace.checkpoints.changes import (
    Changes,
    CheckpointLimits,
    Version,
    blob_sizes,
    compare,
)
from pi_rpc.workspace.checkpoints.git import Git, find_git
from pi_rpc.workspace.checkpoints.objects import (
    add_blobs,
    blob_id,
    commit_backup,
    keep_only,
    loose_files_of,
    pack_loose,
)
from pi_rpc.workspace.checkpoints.records import ChangeRecord, ChangeRecords, record_name
from pi_rpc.workspace.checkpoints.scanning import Scan
from pi_rpc.workspace.checkpoints.snapshots import FileSnapshot
from pi_rpc.workspace.checkpoints.tree import ProjectTree
from pi_rpc.workspace.checkpoints.users_git import Head, top_of
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.threads import run_in_daemon_thread

_shared: "WeakValueDictionary[object, ProjectTree]" = WeakValueDictionary()


class CheckpointStore:
    """Holds one directory's checkpoints. All but `records.read` and `prune` need it `in_use`."""

    def __init__(
        self,
        environment: Environment,
        stores: Path,
        limits: Callable[[], CheckpointLimits],
        *,
        left_out: Callable[[str], bool] = lambda path: False,
        temporary: bool = False,
        shared: bool = False,
    ) -> None:
        """`shared` stores of one directory, with equal `left_out`, look at its files together."""
        self.root = Path(os.path.realpath(environment.root))
        name = f"temporary-{os.urandom(8).hex()}" if temporary else record_name(str(self.root))
        self.folder = stores / name
        self.git = Git(self.folder / "repository.git", environment)
        self.records = ChangeRecords(self.folder / "records")
        self._tree = ProjectTree(self.root, self.folder, left_out)
        if shared:
            key = (self.folder, left_out, asyncio.get_running_loop())
            self._tree = _shared.setdefault(key, self._tree)
        self.join, self.leave = self._tree.join, self._tree.leave
        self._known = self._tree.known
        self._limits = limits
        self._left_out = left_out
        self.is_temporary = temporary
        self._owner: BinaryIO | None = None

    @asynccontextmanager
    async def in_use(self) -> AsyncIterator[Self]:
        """Prepares the store, and keeps it from being pruned during the block."""
        find_git()
        with await locks.share(self.folder / pruning.LOCK) as lock:
            if self.is_temporary and self._owner is None:
                self._owner = await locks.share(self.folder / pruning.OWNER)
            os.utime(lock.fileno())
            await to_thread.run_sync(self._prepare)
            yield self

    def name_of(self, path: Path) -> str | None:
        """Returns what a file is called in records, or `None` if it is never recorded."""
        real = Path(os.path.realpath(path))
        name = real.relative_to(self.root) if real.is_relative_to(self.root) else real
        if ".git" in map(str.casefold, name.parts) or self._left_out(str(real)):
            return None
        return str(name)

    async def prepare(self) -> None:
        """Makes the first snapshot quicker. It writes nothing, and needs no `in_use`."""
        with suppress(OSError):  # That snapshot will meet the same trouble, and report it.
            await self._tree.prepare(self._limits())

    async def snapshot(
        self, also: Iterable[str] = (), *, doubted: Collection[str] = (), thorough: bool = True
    ) -> FileSnapshot:
        """Returns the files that are tracked or not ignored, and these whether they are or not.

        Those of `also` that are `doubted` are read whatever their times say.
        `ProjectTree.update` explains `thorough`.
        """
        found = await self._tree.update(self._limits(), thorough=thorough)
        prefix = os.path.join(self.root, "")  # noqa: PTH118
        tracked = (p for p in found.listing.tracked_but_ignored if not self._left_out(prefix + p))
        names = [*tracked, *also]
        return replace(found, asked=await self._scan(doubted).of((), names)) if names else found

    async def changes_since(
        self, before: FileSnapshot, *, thorough: bool = True
    ) -> tuple[Changes, FileSnapshot]:
        """Takes another snapshot, and returns it with what has changed."""
        after = await self.snapshot(also=before.asked, thorough=thorough)

        def differ() -> tuple[dict[str, Version | None], dict[str, Version | None]]:
            old, new = before.files, after.files
            # A file that is no longer ignored is not new, and what it held is unknown.
            paths = [
                path
                for path in before.differences(after)
                if old.get(path) or path in before.asked or not before.listing.hides(path)
            ]
            return {path: old.get(path) for path in paths}, {path: new.get(path) for path in paths}

        old, new = await run_in_daemon_thread(differ)
        # A file that has left the listing may only be ignored now.
        if unlisted := [path for path, version in new.items() if not version]:
            new |= (found := await self._scan().of((), unlisted))
            after = replace(after, asked=after.asked | found)
        return await run_in_daemon_thread(partial(compare, old, new)), after

    async def keep(self, versions: Mapping[Version, bytes]) -> None:
        """Stores contents that were not read from the disk."""
        await add_blobs(self.git, [data for each, data in versions.items() if each.blob])

    def version_of(self, data: bytes, like: Version | None) -> Version:
        """Returns the version of a file that has these bytes and the mode of `like`."""
        mode = like.mode if like and stat.S_ISREG(like.mode) else stat.S_IFREG | 0o644
        fits = len(data) <= self._limits().max_file_bytes
        return Version(mode, len(data), blob_id(data) if fits else None)

    async def heads_around(self, paths: Iterable[str]) -> dict[str, Head]:
        """Returns what the repositories around these files have checked out, by top folder."""
        folders = {(self.root / path).parent for path in paths}
        tops = await run_in_daemon_thread(lambda: set(filter(None, map(top_of, folders))))
        ask = self._tree.repositories.head
        return {str(top): head for top in tops if (head := await ask(top))}

    async def versions_of(self, paths: Iterable[str]) -> dict[str, Version | None]:
        """Reads these files. Their times are not trusted, since they may be overwritten next."""
        names = dict.fromkeys(paths)
        return await self._scan(names).of((), names)

    async def seen_by(self, time_ns: int) -> dict[str, tuple[int, Version]]:
        """Returns each file's last stored version from before a time, with the time it got it."""
        return await run_in_daemon_thread(partial(self._known.as_of, time_ns))

    async def back_up(self, record: ChangeRecord) -> tuple[str, str]:
        """Keeps what these changes would overwrite. Returns the record's key and a git ref."""
        name = time.strftime("%Y%m%d-%H%M%S-") + os.urandom(3).hex()
        files = {path: before for path, (before, _) in record.as_user_sees.items() if before}
        for path in record.buffers.keys() & record.changes.keys():
            if on_disk := record.changes[path].before:
                files.setdefault(f"{path}.saved", on_disk)
        await to_thread.run_sync(self.records.write, name, record)
        return name, await commit_backup(self.git, name, files)

    async def prune(self) -> None:
        """Makes room if that is due and nobody is using the store, and deletes abandoned stores."""
        await run_in_daemon_thread(partial(pruning.sweep, self.folder.parent))
        most = self._limits().max_total_bytes
        if not (lock := locks.try_alone(self.folder / pruning.LOCK)):
            return
        with lock:
            loose = await to_thread.run_sync(loose_files_of, self.git)
            if not await to_thread.run_sync(pruning.is_due, self.git, loose, most):
                with suppress(OSError):  # One is damaged, and pruning may find that it can go.
                    if len(loose) > pruning.MOST_LOOSE:
                        await pack_loose(self.git, loose)
                    return
            await keep_only(self.git, await to_thread.run_sync(self._forget, most * 3 // 4))

    def discard(self) -> None:
        """Deletes a temporary store, with the folders above it that it alone was in. It blocks."""
        if self._owner:
            with self._owner, suppress(OSError):
                shutil.rmtree(self.folder)
                self.folder.parent.rmdir()
                self.folder.parent.parent.rmdir()

    def _prepare(self) -> None:
        self.git.create()
        self.records.folder.mkdir(mode=0o700, exist_ok=True)
        self._known.refresh()

    def _scan(self, doubted: Collection[str] = ()) -> Scan:
        return Scan(self.git, self.root, self._known, self._limits(), doubted)

    def _forget(self, room: int) -> set[str]:
        self._known.refresh()
        files = self._known.files
        present = self._tree.latest.files if self._tree.latest else files
        self._known.replace({path: known for path, known in files.items() if present.get(path)})
        sizes = blob_sizes(known.version for known in self._known.files.values())
        return pruning.drop_oldest(self.git, self.records, sizes, room)
