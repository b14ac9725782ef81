"""Finds a project's files by a few letters of their paths. Import it only where it is used.

The list of files is kept between searches. Each search compares the times of the folders and of
the ignore files with those that it saw last, and lists again only the folders that have changed.
"""

import heapq
import os
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from pi_rpc.workspace.walking import IGNORE_FILES, Rule, children, inherited_rules

MAX_ENTRIES = 500_000
"""The listing stops at about this many files and folders, and leaves out the deepest."""
_SHORTEST_WITH_A_TYPO = 4
_SECOND_NS = 10**9
_TICK_NS = 20_000_000


class _Folder(NamedTuple):
    stamp: object
    ignore_files: list[str]
    rule_stamps: tuple[object, ...]
    """These are the stamps of every ignore file that applies, from the outermost on."""
    rules: Sequence[Rule]
    files: list[str]
    folders: list[str]


class _Index:
    def __init__(self, root: Path) -> None:
        self.lock = threading.Lock()
        self.paths: list[str] = []
        self.folded: list[str] = []
        self.names: list[str] = []
        self._root = root
        self._prefix = str(root).rstrip("/") + "/"
        self._folders: dict[str, _Folder] = {}

    def refresh(self) -> None:
        above = (str(each / name) for each in self._root.parents for name in IGNORE_FILES)
        waiting = deque([(self._prefix, tuple(map(_stamp, above)), inherited_rules(self._root))])
        folders: dict[str, _Folder] = {}
        count, changed = 0, False
        while waiting and count < MAX_ENTRIES:
            path, stamps, rules = waiting.popleft()
            folder = self._folders.get(path)
            if folder is None or not _is_current(folder, path, stamps):
                old, folder = folder, self._list(path, stamps, rules)
                changed |= old is None or old.files != folder.files
            folders[path] = folder
            count += len(folder.files) + 1
            waiting += ((each, folder.rule_stamps, folder.rules) for each in folder.folders)
        if changed or len(folders) != len(self._folders):
            self.paths = [path for folder in folders.values() for path in folder.files]
            self.folded = [path.casefold() for path in self.paths]
            self.names = [path.rpartition("/")[2] for path in self.folded]
        self._folders = folders

    def _list(self, path: str, above: tuple[object, ...], rules: Sequence[Rule]) -> _Folder:
        """Takes the stamps first, so that a change during the listing shows next time."""
        stamp = _stamp(path)
        present = (name for name in IGNORE_FILES if os.path.lexists(path + name.partition("/")[0]))
        ignore_files = [path + name for name in present]
        stamps = (*above, *map(_stamp, ignore_files))
        files, folders = [], []
        try:
            for entry, is_directory, rules in children(path, rules):  # noqa: B007, B020
                if is_directory:
                    folders.append(entry.path + "/")
                elif entry.is_file(follow_symlinks=False) or os.path.isfile(entry):  # noqa: PTH113
                    files.append(entry.path.removeprefix(self._prefix))
        except OSError:
            stamp = object()  # It is gone or closed to us, so the next search tries again.
        return _Folder(stamp, ignore_files, stamps, rules, files, folders)


def search_files(root: Path, query: str, limit: int) -> list[str]:
    """Returns the best paths first, relative to `root`. It blocks."""
    index = _index_of(root)
    with index.lock:
        index.refresh()
        paths, folded, names = index.paths, index.folded, index.names
    words = query.casefold().removeprefix("./").split()
    if not words:
        return paths[:limit]
    found: Iterable[int] = _having(words[0], folded)
    for word in words[1:]:
        found = set(found).intersection(_having(word, folded))
    if not found and len(words) == 1 and len(words[0]) >= _SHORTEST_WITH_A_TYPO:
        found = _having(words[0], names, missing=1)
    ranks = dict.fromkeys(found, 0)
    for word in words:
        in_name = set(_having(word, names))
        for at in ranks:
            ranks[at] += _rank(word, folded[at], names[at], at in in_name)
    best = heapq.nsmallest(limit, ((rank, len(paths[at]), at) for at, rank in ranks.items()))
    return [paths[at] for _, _, at in best]


def _having(word: str, texts: list[str], missing: int = 0) -> list[int]:
    """Returns the places of the texts that have the word's letters in their order."""
    cutoff = len(word) - missing
    found = process.extract(word, texts, scorer=LCSseq.similarity, score_cutoff=cutoff, limit=None)
    return [at for _, _, at in found]


def _rank(word: str, path: str, name: str, is_scattered_in_name: bool) -> int:
    """Returns how good a match is, with 0 for the best."""
    if word in name:
        if not name.startswith(word):
            return 2
        return 0 if name[len(word) : len(word) + 1] in ("", ".") else 1
    if word in path:
        return 3
    return 4 if is_scattered_in_name else 5


@lru_cache(maxsize=4)
def _index_of(root: Path) -> _Index:
    """Sessions in one folder share its list."""
    return _Index(root)


def _is_current(folder: _Folder, path: str, above: tuple[object, ...]) -> bool:
    stamps = (*above, *map(_stamp, folder.ignore_files)) if folder.ignore_files else above
    return folder.stamp == _stamp(path) and folder.rule_stamps == stamps


def _stamp(path: str) -> object:
    """Returns a value that differs once the file has changed."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    changed = status.st_ctime_ns
    # A second change within the same tick of the file system's clock would get the same time.
    tick = _TICK_NS if changed % _SECOND_NS else 2 * _SECOND_NS
    if abs(time.time_ns() - changed) < tick:
        return object()
    return changed, status.st_mtime_ns, status.st_ino
