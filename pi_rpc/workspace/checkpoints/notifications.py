"""Learns from Linux's inotify which files of a directory may have changed. It blocks.

The kernel queues an event before the call that caused it returns. So one read of the whole queue is
a barrier: every change that was finished by then has been heard of, or the queue says that it
overflowed. Two kinds of write cause no event in the file's folder:

- A write through a memory map. The file must have been opened first, so a file that was opened is
  looked at every time, until no process is found to hold it.
- A write through a hard link elsewhere. A file with several links is looked at every time. Only a
  watch on the file itself tells of a new link, so files are watched too if there is room.
"""

import errno
import os
import select
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakSet

from inotify_simple import INotify, flags

from pi_rpc.workspace.checkpoints.listing import is_within
from pi_rpc.workspace.checkpoints.open_files import held_open

LOCAL_FILE_SYSTEMS = {"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "tmpfs", "overlay"}
"""On a network, FUSE or shared-folder file system, a change can come from beyond this kernel."""
_SHARE_OF_WATCHES = 4  # The user's editor needs watches too, so we take at most a quarter.
_MOST_OPENED = 1000
_MOST_CHANGED = 100_000
_GATHER_SECONDS = 0.01

# These are plain numbers, since they are tested for each event.
_NAMING = int(flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO)
_WRITING = int(flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE)
_OPEN, _CLOSE = int(flags.OPEN), int(flags.CLOSE_WRITE | flags.CLOSE_NOWRITE)
_LOST, _ENDED = int(flags.Q_OVERFLOW | flags.UNMOUNT), int(flags.IGNORED)
_IS_FOLDER, _MOVED_ITSELF = int(flags.ISDIR), int(flags.MOVE_SELF)
_OF_FILE = int(flags.ATTRIB | flags.MODIFY | flags.DONT_FOLLOW | flags.MASK_ADD)
_OF_FOLDER = _NAMING | _WRITING | _OPEN | _CLOSE | _MOVED_ITSELF | flags.DONT_FOLLOW | flags.ONLYDIR

_watchers: "WeakSet[Watcher]" = WeakSet()


@dataclass
class News:
    is_incomplete: bool = False
    written: set[str] = field(default_factory=set)
    """These are files whose contents or status changed."""
    named: set[str] = field(default_factory=set)
    """These are files that came or went."""
    folders: set[str] = field(default_factory=set)
    """These came, went or had their permissions changed."""
    opened: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    """These are open now, so they can change while their times stay the same."""


class Watcher:
    """Watches one directory. `OSError` means that it cannot, and it must then be closed."""

    def __init__(self, root: Path, file_system: str) -> None:
        self.hears_of_maps = file_system != "overlay"
        """Whether a file counts as open until its last map has gone."""
        self._most_opened = 0
        self._prefix = os.path.join(root, "")  # noqa: PTH118
        self._limit = watch_limit() // _SHARE_OF_WATCHES
        self._inotify = INotify(nonblocking=True)
        self._lock = threading.Lock()
        self._folders: dict[int, str] = {}
        """Each path ends in a slash, but the root's is empty."""
        self._files: dict[int, str] = {}
        self._news = News()
        self._opened: set[str] = set()
        self._unclosed: Counter[str] = Counter()
        """These are counted, since one reader may close a file that another still has mapped."""
        self._held: set[str] | None = None
        self._is_closed = False
        self.hears_of_links = True
        """Whether every file has a watch of its own."""
        self.repositories: set[str] = set()
        """These are the folders that have a `.git`, whether or not git accepts it."""
        _watchers.add(self)
        threading.Thread(target=self._keep_reading, name="pi-rpc watcher", daemon=True).start()

    def close(self) -> None:
        """Has the reading thread let go of the watches, which the kernel is slow to do."""
        self._is_closed = self._news.is_incomplete = True

    def watch_folders(self, tops: Iterable[str], skips: Callable[[str], bool]) -> bool:
        """Watches these folders and those in them. Returns whether any was not yet watched."""
        left, is_any_new, room = list(tops), False, self._room(len(self._files))
        while left:
            if skips(folder := left.pop()):
                continue
            lead = f"{folder}/" if folder else ""
            with suppress(FileNotFoundError, NotADirectoryError):
                with self._lock:
                    watch = self._add(folder, _OF_FOLDER)
                    is_any_new |= self._folders.get(watch) != lead
                    self._folders[watch] = lead
                if len(self._folders) > room:
                    raise OSError(errno.ENOSPC, "There are too many folders to watch")
                with os.scandir(self._prefix + folder) as entries:
                    for entry in entries:
                        if entry.name == ".git":
                            self.repositories.add(folder)
                        elif entry.is_dir(follow_symlinks=False):
                            left.append(lead + entry.name)
        return is_any_new

    def forget_folders(self, tops: Collection[str]) -> None:
        """Stops watching these folders and those in them, which may have moved."""
        with self._lock:
            for watch, lead in list(self._folders.items()) if tops else ():
                if is_within(lead, tops):
                    del self._folders[watch]
                    self._remove(watch)

    def watch_files(self, paths: Collection[str]) -> None:
        """Watches the files that now have these names. Without room, it watches no file at all."""
        with self._lock:
            self._opened.update(paths)  # They may have been opened under other names.
        room = self._room(len(self._folders))
        try:
            if self.hears_of_links and len(paths) <= room:
                for path in paths:
                    with self._lock:
                        self._watch_file(path)
                if len(self._files) <= room:
                    return
        except OSError:
            pass
        with self._lock:
            self.hears_of_links = False
            while self._files:
                self._remove(self._files.popitem()[0])

    def take_news(self) -> News:
        """Returns all that has happened since the last call."""
        self._forget_closed_files()
        with self._lock:
            self._read()
            news, self._news = self._news, News(self._is_closed)
            news.opened |= self._opened
            news.held = {*self._unclosed, *(self._held or ())}
        return news

    def held_files(self) -> set[str]:
        """Returns the files that may be open now."""
        self._forget_closed_files()
        with self._lock:
            return {*self._unclosed, *(self._held or ())}

    def _forget_closed_files(self) -> None:
        """Asks which files are still open, at first and then whenever many have been opened."""
        with self._lock:
            self._read()
            if self._held is not None and len(self._opened) + len(self._held) <= self._most_opened:
                return
            opened, self._opened = self._opened, set()
        held = set(held_open(self._prefix))
        with self._lock:
            # Elsewhere, a file that was open for writing is reported when its last map goes.
            if not self.hears_of_maps:
                self._news.opened |= opened | (self._held or set())
            self._held, self._most_opened = held, len(held) + _MOST_OPENED
            # The kernel merges equal events, so a count can be too high.
            for path in self._unclosed.keys() - held - self._opened:
                del self._unclosed[path]

    def _add(self, path: str, mask: int) -> int:
        if self._is_closed:
            raise OSError(errno.EBADF, "The watcher has given up")
        return int(self._inotify.add_watch(self._prefix + path, mask))

    def _watch_file(self, path: str) -> None:
        try:
            watch = self._add(path, _OF_FILE)
        except (FileNotFoundError, NotADirectoryError):
            return
        except PermissionError:  # What cannot be read is looked at every time.
            return
        if watch not in self._folders:
            self._files[watch] = path

    def _room(self, taken: int) -> int:
        others = (each for each in list(_watchers) if each is not self and not each._is_closed)
        return self._limit - taken - sum(len(o._folders) + len(o._files) for o in others)

    def _remove(self, watch: int) -> None:
        if not self._is_closed:
            with suppress(OSError):  # The kernel has removed it, with its file.
                self._inotify.rm_watch(watch)

    def _keep_reading(self) -> None:
        """Keeps the queue from overflowing while a search opens every file."""
        poll = select.poll()
        poll.register(self._inotify)
        try:
            while not self._is_closed:
                if poll.poll(1000):
                    time.sleep(_GATHER_SECONDS)
                    with self._lock:
                        self._read()
        finally:
            with self._lock:
                self.close()
                self._inotify.close()

    def _read(self) -> None:
        news = self._news
        for watch, mask, _, name in () if self._is_closed else self._inotify.read(timeout=0):
            lead = self._folders.get(watch)
            if mask & _LOST:
                news.is_incomplete = True
            elif lead is None:
                if path := self._files.pop(watch, "") if mask & _ENDED else self._files.get(watch):
                    news.written.add(path)
            elif name:
                self._note(lead + name, mask)
            elif mask & (_ENDED | _MOVED_ITSELF | _WRITING):
                news.folders.add(lead[:-1])
        if len(news.named) + len(news.folders) + len(news.written) > _MOST_CHANGED:
            self.close()  # An idle session must not grow without end.

    def _note(self, path: str, mask: int) -> None:
        if mask & _IS_FOLDER:
            if mask & (_NAMING | _WRITING):
                self._news.folders.add(path)
        elif mask & _OPEN:
            self._opened.add(path)
            self._unclosed[path] += 1
        elif mask & _NAMING:
            self._news.named.add(path)
        else:
            if mask & _CLOSE and (left := self._unclosed.pop(path, 1) - 1):
                self._unclosed[path] = left
            if mask & _WRITING:
                self._news.written.add(path)


def watch_limit() -> int:
    return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
