"""Matches files against the patterns of permission rules, which are written as in .gitignore."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from pi_rpc.workspace.copies.place import CopyPlace, copy_around
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.places import SPELLINGS, Places


class PathPattern(Places):
    """A pattern covers what it matches and all below that. Making one looks at the disk.

    One that `restricts` is read widely: it ignores letter case, holds under every name that links
    give a file, and if it is a bare name it holds outside the project too. One that allows holds
    only for where a file really is.
    """

    def __init__(self, pattern: str, root: str, *, restricts: bool) -> None:
        super().__init__(places_of(pattern, root, restricts=restricts), restricts=restricts)


def places_of(pattern: str, root: str, *, restricts: bool) -> set[tuple[str, str]]:
    """Returns where a pattern holds. Call it outside the sandbox, which hides a copy's record."""
    pattern = pattern.rstrip("/") or "/"
    is_name = "/" not in pattern and pattern not in ("~", ".", "..")
    parts = ["**", pattern] if is_name else pattern.split("/")
    fixed = next((i for i, p in enumerate(parts) if re.search(r"[*?\[\\]", p)), len(parts))
    prefix, rest = "/".join(parts[:fixed]) or "/" * pattern.startswith("/"), parts[fixed:]
    places = {(_anchored(prefix, root), "/".join(rest))}
    if restricts:
        if rest == ["**"]:
            rest = []  # To remove or move the folder is to change what it holds.
        bases = {str(absolute(prefix, Path(root))), f"{root}/{prefix}"}
        bases |= {"/"} if parts[0] == "**" and "/" not in pattern.removeprefix("**/") else set()
        places = {(way(base), "/".join(rest)) for base in bases for way in SPELLINGS}
        if is_name:
            places.add((os.path.realpath(f"{root}/{pattern}"), ""))
    if copy := copy_around(root):
        places |= {each for place in places for each in _mirrored(place, copy, restricts)}
    return places


def _mirrored(place: tuple[str, str], copy: CopyPlace, restricts: bool) -> list[tuple[str, str]]:
    """Returns a pattern of the original's for a private copy, and the reverse if it restricts."""
    base, glob = Path(place[0]), place[1]
    if base.is_relative_to(copy.top):
        return [
            (str(top / base.relative_to(copy.top)), glob) for top in copy.originals if restricts
        ]
    if own := copy.counterpart(base):
        return [(str(own), glob)]
    if not copy.project_top.is_relative_to(base):
        return []
    # It starts above the project. What is left of it after the folders on the way holds inside.
    rests = [glob.split("/") if glob else []]
    for folder in copy.project_top.relative_to(base).parts:
        rests += [rest[1:] for rest in rests if rest[:1] == ["**"]]
        fitting = (r for r in rests if not r or fnmatchcase(folder.casefold(), r[0].casefold()))
        rests = [rest if rest[:1] == ["**"] else rest[1:] for rest in fitting]
    return [(str(copy.top), "/".join(rest)) for rest in rests]


def _anchored(prefix: str, root: str) -> str:
    """Resolves only the links that the model cannot have made: to the project, home or `/tmp`."""
    path = absolute(prefix, Path(root))
    for start in (root, absolute("~"), Path(*path.parts[:2])):
        if path.is_relative_to(start):
            return str(os.path.realpath(start) / path.relative_to(start))
    return str(path)
