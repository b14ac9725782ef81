"""Turns the paths that lead into one folder, in links and in text, to another folder."""

import os
import re
from collections.abc import Iterable
from pathlib import Path


class Relocation:
    """Moves paths from a top folder, under any of its names, to another."""

    def __init__(self, old: Iterable[Path], new: Path) -> None:
        names = list(dict.fromkeys(map(os.fsencode, old)))
        self._real, self._new = names[0], os.fsencode(new)
        # The new name comes first, and so stays as it is, even where it lies in the old folder.
        any_name = b"|".join(map(re.escape, [self._new, *sorted(names, key=len, reverse=True)]))
        self._start = re.compile(rb"(?:%s)(?=/|\Z)" % any_name)
        self._anywhere = re.compile(rb"(?<![\w.-])(?:%s)(?![\w.-])" % any_name)

    def of_path(self, path: bytes) -> bytes:
        found = self._start.match(path)
        return self._new + path[found.end() :] if found else path

    def of_text(self, text: bytes) -> bytes:
        return self._anywhere.sub(lambda _: self._new, text)

    def of_link(self, name: str, target: bytes) -> bytes:
        """Returns the target that the link of this name, from the top, needs in the new folder."""
        if not target.startswith(b"/"):
            from_top = os.path.normpath(os.fsencode(Path(name).parent / os.fsdecode(target)))
            if from_top.split(b"/")[0] != b"..":
                return target
            target = os.path.normpath(self._real + b"/" + from_top)  # It leads out of the top.
        return self.of_path(target)


def names_of_top(top: Path, cwd: Path, inside: Path) -> list[Path]:
    """Returns a top's real path, and the name that it has by way of the working directory."""
    named = Path(*cwd.parts[: len(cwd.parts) - len(inside.parts)])
    return [top, named] if named.is_absolute() and os.path.realpath(named) == str(top) else [top]
