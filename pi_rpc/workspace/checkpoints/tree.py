"""Keeps the versions of a directory's files up to date, for all the sessions that work there.

A scan lists the directory and looks at every file. In a large directory it also starts a watcher,
and later updates look only where that points. Any doubt about the watcher leads to another scan.
"""

import asyncio
import os
import sys
import time
import weakref
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import anyio

from pi_rpc.types.abort import background_tasks
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits
from pi_rpc.workspace.checkpoints.git import Git, UnavailableError
from pi_rpc.workspace.checkpoints.git_copies import GitCopies, find_git_copies
from pi_rpc.workspace.checkpoints.known_files import KnownFiles
from pi_rpc.workspace.checkpoints.listing import Listing, is_within, list_files, list_parts
from pi_rpc.workspace.checkpoints.mounts import mounts_at
from pi_rpc.workspace.checkpoints.scanning import Scan
from pi_rpc.workspace.checkpoints.snapshots import FileSnapshot, Total, Versions, total_of
from pi_rpc.workspace.checkpoints.users_git import Repositories, git_dir, status_of_file, top_of
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.threads import run_in_daemon_thread

if TYPE_CHECKING:
    from pi_rpc.workspace.checkpoints.notifications import News, Watcher

FIRST_LISTING_SECONDS = 20.0
FEWEST_WATCHED = 500
"""With fewer files than this, a scan is about as quick."""
PREPARED_SECONDS = 120.0
"""A first scan that no checkpoint has needed by then gives back its memory and its watches."""
_MOST_PARTS = 200
_MOST_LISTINGS = 3
_RETRY_SECONDS = 60


class _AllFiles:
    def __contains__(self, path: object) -> bool:
        return True


class ProjectTree:
    def __init__(self, root: Path, folder: Path, left_out: Callable[[str], bool]) -> None:
        self.known = KnownFiles(folder / "known-files.jsonl")
        self.latest: FileSnapshot | None = None
        self._root = root
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._left_out = left_out
        self._git = Git(folder / "repository.git", LocalEnvironment(root))
        self.repositories = Repositories(self._git)
        self._turn = anyio.Lock()
        self._begun = self._finished = self._thorough = 0
        """These number the last update to begin, to finish, and to finish with no blind spot."""
        self._watcher: Watcher | None = None
        self._close_watcher: Callable[[], object] = lambda: None
        self._conditions: object = None
        """This is all that the listing depends on and the watcher does not see."""
        self._limits: CheckpointLimits | None = None
        self._unwatchable: set[str] = set()
        self._doubted: set[str] = set()
        """These may have changed with no new times. A scan that takes over must read them too."""
        self._unstored: Scan | None = None
        self._is_prepared = False
        self._next_try = 0.0
        self._total = Total()
        self._sessions: weakref.WeakSet[object] = weakref.WeakSet()

    def join(self, session: object) -> None:
        self._sessions.add(session)

    def leave(self, session: object) -> None:
        """Gives back the watches after the last session, which may stay in memory for a while."""
        self._sessions.discard(session)
        if not self._sessions:
            self._stop_watching()

    async def update(self, limits: CheckpointLimits, *, thorough: bool) -> FileSnapshot:
        """Returns the files as they are now. Callers who wait together share one update.

        Unless it is `thorough`, it may miss a write through a hard link that is new, in a directory
        with too many files to watch each.
        """
        asked_at = self._begun
        async with self._turn:
            done = self._thorough if thorough else self._finished
            if done <= asked_at or limits != self._limits:
                self._begun += 1
                try:
                    await self._update(limits, thorough)
                except BaseException:
                    self._stop_watching()  # Its news has been taken and not used.
                    raise
                self._finished = self._begun
                if thorough or not self._watcher or self._watcher.hears_of_links:
                    self._thorough = self._begun
            assert self.latest
            return self.latest

    async def prepare(self, limits: CheckpointLimits) -> None:
        """Does a large repository's first scan ahead of time, and leaves nothing on the disk."""
        if self._is_prepared or sys.platform != "linux":
            return
        self._is_prepared = True
        if not await run_in_daemon_thread(partial(is_large_repository, self._root)):
            return
        async with self._turn:
            if self.latest:
                return
            try:
                with TemporaryDirectory(prefix="pi-rpc-") as folder:
                    git = Git(Path(folder), self._git.environment)
                    git.create()
                    await run_in_daemon_thread(partial(self.known.refresh, create=False))
                    await self._scan(limits, git, self.repositories.using(git), ahead=True)
            except BaseException:
                self._stop_watching()
                raise
        asyncio.get_running_loop().call_later(PREPARED_SECONDS, self._expire, weakref.ref(self))

    @staticmethod
    def _expire(reference: "weakref.ref[ProjectTree]") -> None:
        if (tree := reference()) and not tree._begun:
            tree._stop_watching()
            tree.latest = tree._unstored = None
            tree._is_prepared = False

    async def _update(self, limits: CheckpointLimits, thorough: bool) -> None:
        owed: Collection[str] = ()
        ahead, self._unstored = self._unstored, None
        if ahead and ahead.is_outdated:
            self._stop_watching()
        elif ahead:
            await ahead.store_read()
            owed = ahead.unread
        if not (limits == self._limits and await self._follow(limits, thorough, owed)):
            await self._scan(limits, self._git, self.repositories)
        self._doubted = set()
        if self._total.size > (most := limits.max_total_bytes // 2):
            raise UnavailableError(f"the files in {self._root} take more than {most:,} bytes")
        if self._total.files > limits.max_files:
            raise UnavailableError(f"{self._root} has more than {limits.max_files:,} files")

    async def _scan(
        self, limits: CheckpointLimits, git: Git, repositories: Repositories, *, ahead: bool = False
    ) -> None:
        is_only_scanned = self.latest and not self._watcher
        self._stop_watching()
        new_scan = partial(Scan, self._git, self._root, self.known, limits)
        # There, a write through a map may never change a file's times.
        is_in_memory = mounts_at(self._root)[0][1] == "tmpfs"
        doubted = _AllFiles() if is_in_memory else self._doubted
        scan = new_scan(doubted)
        async with background_tasks() as tasks:
            if is_only_scanned:
                tasks.start_soon(scan.look_ahead)
            listing = await self._list(git, repositories, limits)
            if is_only_scanned:
                await scan.looked_ahead.wait()
        may_watch = sys.platform == "linux" and time.monotonic() >= self._next_try
        # This comes before the watcher, which would hear of each file that git opens.
        copies = None if is_in_memory else await self._git_copies(git, listing, limits)
        if may_watch and len(listing.files) >= FEWEST_WATCHED:
            listing = await self._start_watching(git, repositories, listing, limits)
        paths = await run_in_daemon_thread(partial(self._recorded, listing.files))
        if watcher := self._watcher:
            await run_in_daemon_thread(partial(watcher.watch_files, paths))
        if ahead and not watcher:
            return
        if watcher or copies:
            scan = new_scan(doubted, git_copies=copies)
        if ahead:
            versions, self._unstored = await scan.without_storing(paths), scan
        else:
            versions = await scan.of(paths, ())
        if watcher:  # This comes last, so that it forgets the many files that we opened ourselves.
            held = await run_in_daemon_thread(watcher.held_files)
            if not ahead:
                versions |= await new_scan(held).of(held & versions.keys(), ())
        self._total = await run_in_daemon_thread(partial(total_of, versions, limits.max_file_bytes))
        self._unwatchable, self._limits = scan.unwatchable, limits
        self.latest = FileSnapshot(replace(listing, files=[]), versions)

    async def _git_copies(
        self, git: Git, listing: Listing, limits: CheckpointLimits
    ) -> GitCopies | None:
        if self.latest or len(listing.files) - len(self.known.files) < FEWEST_WATCHED:
            return None
        new = await run_in_daemon_thread(
            lambda: self._recorded(p for p in listing.files if p not in self.known.files)
        )
        with suppress(OSError):  # The files can still be read.
            return await find_git_copies(git, self._root, listing.tops.values(), new, limits)
        return None

    async def _list(
        self, git: Git, repositories: Repositories, limits: CheckpointLimits
    ) -> Listing:
        # A busy machine does not make a directory large.
        seconds = FIRST_LISTING_SECONDS * max(1, os.getloadavg()[0] / (os.cpu_count() or 1))
        with anyio.move_on_after(None if self.latest else seconds):
            return await list_files(git, repositories, self._root, limits.max_files)
        raise UnavailableError(f"{self._root} is too large to list in {seconds:.0f} seconds")

    async def _start_watching(
        self, git: Git, repositories: Repositories, listing: Listing, limits: CheckpointLimits
    ) -> Listing:
        """Lists again until every folder was watched before it was listed, or gives up."""
        with suppress(OSError):
            self._watcher = watcher = await run_in_daemon_thread(partial(self._watch, listing))
            await self._watch_folders(watcher, [""], listing)
            for _ in range(_MOST_LISTINGS):
                folders, hidden = listing.folders, listing.hidden
                self._conditions = await self._conditions_of(listing, watcher, repositories)
                listing = await list_files(git, repositories, self._root, limits.max_files)
                # Any other folder that is new has caused an event.
                shown = list(hidden - listing.hidden)
                is_any_new = await self._watch_folders(watcher, shown, listing)
                if not is_any_new and listing.folders == folders:
                    return listing
        self._stop_watching()
        self._next_try = time.monotonic() + _RETRY_SECONDS
        return listing

    def _watch(self, listing: Listing) -> "Watcher":
        from pi_rpc.workspace.checkpoints import notifications

        (_, kind), *inside = mounts_at(self._root)
        points = (str(point.relative_to(self._root)) for point, _ in inside)
        if kind not in notifications.LOCAL_FILE_SYSTEMS or not all(map(listing.hides, points)):
            raise OSError("This file system may change without notice")
        watcher = notifications.Watcher(self._root, kind)
        self._close_watcher = weakref.finalize(self, watcher.close)
        return watcher

    def _stop_watching(self) -> None:
        self._close_watcher()
        self._watcher = None

    async def _watch_folders(self, watcher: "Watcher", tops: list[str], listing: Listing) -> bool:
        def skips(folder: str) -> bool:
            is_own = bool(folder) and self._left_out(f"{self._prefix}{folder}/")
            return is_own or folder in listing.hidden

        return await run_in_daemon_thread(partial(watcher.watch_folders, tops, skips))

    async def _conditions_of(
        self, listing: Listing, watcher: "Watcher", repositories: Repositories
    ) -> object:
        def look() -> object:
            root, top = self._root.stat(), top_of(self._root) or self._root
            above = [each for each in self._root.parents if each.is_relative_to(top)]
            gits = [git_dir(self._root / each) for each in sorted(watcher.repositories)]
            return (
                (root.st_dev, root.st_ino, top, mounts_at(self._root), self.known.prunings),
                [status_of_file(each / ".gitignore") for each in above],
                [os.path.lexists(git / n) for git in gits for n in ("HEAD", "objects", "refs")],
            )

        found = [await run_in_daemon_thread(look)]
        for top in listing.tops.values():
            found += [await repositories.ignore_rules(top), await repositories.tracked(top)]
        return found

    async def _follow(
        self, limits: CheckpointLimits, thorough: bool, owed: Collection[str]
    ) -> bool:
        """Brings the snapshot up to date from the watcher's news. Returns whether it could."""
        watcher, old = self._watcher, self.latest
        if not (watcher and old):
            return False
        news = await run_in_daemon_thread(watcher.take_news)
        self._doubted |= news.written | news.held
        if news.is_incomplete or not os.path.isdir(self._root):  # noqa: ASYNC240, PTH112
            return False
        if self._conditions != await self._conditions_of(old.listing, watcher, self.repositories):
            return False
        parts = await run_in_daemon_thread(partial(self._parts_to_list, old, news))
        if parts is None or not (listed := await self._list_parts(watcher, old, news, parts)):
            return False
        listing = listed

        def choose() -> tuple[set[str], Versions]:
            paths = {*news.written, *news.named, *news.opened, *news.held, *self._unwatchable}
            if thorough and not watcher.hears_of_links:
                paths.update(self.known.touched(self._prefix, old.base | old.recent))
            paths = {p for p in (*paths, *owed) if old.recent.get(p, old.base.get(p))}
            gone = dict.fromkeys(paths & parts)
            if leads := tuple(f"{each}/" for each in parts - (news.named - news.folders)):
                gone |= dict.fromkeys(p for p in old.files if p.startswith(leads))
            paths = paths.difference(gone).union(self._recorded(listing.files))
            watcher.watch_files(paths & {*news.named, *listing.files, *self._unwatchable})
            return paths, gone

        paths, gone = await run_in_daemon_thread(choose)
        scan = Scan(
            self._git,
            self._root,
            self.known,
            limits,
            self._doubted,
            maps_are_doubted=watcher.hears_of_maps,
        )
        found = gone | await scan.of(paths, ())
        self._unwatchable = scan.unwatchable
        heads = {str(t): h for t in listing.tops.values() if (h := await self.repositories.head(t))}
        listing = replace(listing, files=[], heads=heads)

        def advance() -> tuple[FileSnapshot, Versions, Total]:
            new, changed = old.followed_by(listing, found)
            files, most = old.files, limits.max_file_bytes
            came, went = total_of(changed, most), total_of({p: files.get(p) for p in changed}, most)
            size, count = self._total.size + came.size, self._total.files + came.files
            return (
                new,
                changed,
                Total(size - went.size, count - went.files),
            )

        self.latest, changed, self._total = await run_in_daemon_thread(advance)
        # Rules that changed with no event, as through a hard link, have not been listed by.
        return not any(_is_rules(path) and not is_within(path, parts) for path in changed)

    def _parts_to_list(self, old: FileSnapshot, news: "News") -> set[str] | None:
        """Returns the files and folders that git must be asked about, or `None` for all."""
        files, hidden = old.files, old.listing.hidden
        parts = {path for path in news.named if not files.get(path)} | news.folders
        parts |= {path for path in news.written if not files.get(path) and path not in hidden}
        parts |= {p.rpartition("/")[0] for p in news.named | news.written if _is_rules(p)}
        if "" in parts or any(path.rpartition("/")[2] == ".git" for path in parts):
            return None
        parts = {path for path in parts if not is_within(path.rpartition("/")[0], parts)}
        parts = set(self._recorded(p for p in parts if not self._left_out(f"{self._prefix}{p}/")))
        return None if any(is_within(each, parts) for each in old.listing.folders) else parts

    async def _list_parts(
        self, watcher: "Watcher", old: FileSnapshot, news: "News", parts: set[str]
    ) -> Listing | None:
        """Returns the old listing brought up to date, with only the files of these parts."""
        if not parts:
            return old.listing

        def begin() -> tuple[list[str], set[str]]:
            watcher.forget_folders(parts - (news.named - news.folders))
            hidden = {path for path in old.listing.hidden if not is_within(path, parts)}
            return [each for each in parts if os.path.lexists(self._prefix + each)], hidden

        present, hidden = await run_in_daemon_thread(begin)
        for _ in range(_MOST_LISTINGS if len(present) <= _MOST_PARTS else 0):
            found = await list_parts(self._git, self.repositories, self._root, old.listing, present)
            try:
                if found and await self._watch_folders(watcher, present, found):
                    continue
            except OSError:
                return None
            return found and replace(old.listing, files=found.files, hidden=hidden | found.hidden)
        return None

    def _recorded(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not self._left_out(self._prefix + path)]


def is_large_repository(root: Path) -> bool:
    """Guesses from the size of git's index, which takes at least 64 bytes for each file."""
    top = top_of(root)
    index = top and status_of_file(git_dir(top) / "index")
    return bool(index and index[1] >= 64 * FEWEST_WATCHED)


def _is_rules(path: str) -> bool:
    return path.rpartition("/")[2] == ".gitignore"
