"""Tests paths against folders and globs. Each search's process imports this, so it stays light."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path


class Places:
    """Holds folders, each with a glob for what it covers there. An empty glob covers it all."""

    def __init__(self, places: Iterable[tuple[str, str]], *, restricts: bool) -> None:
        from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

        self._restricts = restricts
        self._places = [
            (
                self._fold(base).rstrip("/") + "/",
                glob and GitIgnoreSpecPattern(f"/{self._fold(glob)}"),
            )
            for base, glob in places
        ]

    def matches(self, path: str) -> bool:
        """Tests an absolute path, whose links are resolved here."""
        ways = SPELLINGS if self._restricts else [os.path.realpath]
        return any(map(self.matches_as_spelt, {way(path) for way in ways}))

    def matches_as_spelt(self, path: str) -> bool:
        path = self._fold(path)
        return any(
            f"{path}/".startswith(base) and (not glob or glob.match_file(path[len(base) :]))
            for base, glob in self._places
        )

    def _fold(self, text: str) -> str:
        return text.casefold() if self._restricts else text


def _through_real_folder(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.normpath(Path(os.path.realpath(folder), name))


SPELLINGS: list[Callable[[str], str]] = [os.path.normpath, _through_real_folder, os.path.realpath]
"""Each gives one of the names that links give a path."""
