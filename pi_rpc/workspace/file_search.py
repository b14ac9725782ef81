"""Finds a project's files by a few letters of their paths. Import it only where it is used.

The list of files is kept between searches. Each search compares the times of the folders and of
the ignore files with those that it saw last, and lists again only the folders that have changed.
"""

import heapq
import os
import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import LCSseq

from pi_rpc.workspace.walking import IGNORE_FILES, IgnoreRule, children, inherited_rules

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
    rules: Sequence[IgnoreRule]
    files: list[str]
    folded: list[str]
    names: list[str]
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
        rules: Sequence[IgnoreRule] = inherited_rules(self._root)
        waiting = deque([(self._prefix, tuple(map(_stamp, above)), rules)])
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
            for each in folder.folders:
                waiting.append((each, folder.rule_stamps, folder.rules))
        if changed or len(folders) != len(self._folders):
            self.paths = list(chain.from_iterable(each.files for each in folders.values()))
            self.folded = list(chain.from_iterable(each.folded for each in folders.values()))
            self.names = list(chain.from_iterable(each.names for each in folders.values()))
        self._folders = folders

    def _list(self, path: str, above: tuple[object, ...], rules: Sequence[IgnoreRule]) -> _Folder:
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
        folded = [each.casefold() for each in files]
        names = [each.rpartition("/")[2] for each in folded]
        return _Folder(stamp, ignore_files, stamps, rules, files, folded, names, folders)


def search_files(root: Path, query: str, limit: int) -> list[str]:
    """Returns the best paths first, relative to `root`. It blocks."""
    index = _index_of(root)
    with index.lock:
        index.refresh()
        paths, folded, names = index.paths, index.folded, index.names
    words = query.casefold().removeprefix("./").split()
    if not words:
        return paths[:limit]
    # Each later pass looks only at what the ones before it have left.
    words.sort(key=len, reverse=True)
    found = [at for at, name in enumerate(names) if name.startswith(words[0])]
    if len(words) > 1 or len(found) < limit:  # Otherwise no other match could make the list.
        found = _having(words[0], folded)
    for word in words[1:]:
        found = [found[at] for at in _having(word, [folded[each] for each in found])]
    if not found and len(words) == 1 and len(words[0]) >= _SHORTEST_WITH_A_TYPO:
        found = _having(words[0], names, missing=1)
    folded, names = [folded[at] for at in found], [names[at] for at in found]
    ranks = map(sum, zip(*(_ranks(word, folded, names) for word in words), strict=True))
    best = heapq.nsmallest(limit, zip(ranks, map(len, folded), found, strict=True))
    return [paths[at] for _, _, at in best]


def _having(word: str, texts: list[str], missing: int = 0) -> list[int]:
    """Returns the places of the texts that have the word's letters in their order."""
    cutoff = len(word) - missing
    found = process.extract_iter(word, texts, scorer=LCSseq.similarity, score_cutoff=cutoff)
    return [at for _, _, at in found]


def _ranks(word: str, paths: list[str], names: list[str]) -> list[int]:
    """Returns how good each match is, with 0 for the best."""
    ranks = [3 if word in path else 5 for path in paths]
    for at in _having(word, names):
        name = names[at]
        if name.startswith(word):
            ranks[at] = 0 if name[len(word) : len(word) + 1] in ("", ".") else 1
        else:
            ranks[at] = 2 if word in name else min(ranks[at], 4)
    return ranks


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
