"""Finding one kind of resource in a folder, however the folder is linked or overgrown."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pi_rpc.resources.patterns import Rules, git_rules
from pi_rpc.resources.places import exists, is_folder
from pi_rpc.resources.problems import Problems
from pi_rpc.resources.skills import SKILL_FILE

MAX_FOLDERS = 2000
SCRIPT_SUFFIXES = (".ts", ".mts", ".js", ".mjs", ".cjs")

_IGNORE_FILES = (".gitignore", ".ignore", ".fdignore")
_PASSED_OVER = ("node_modules", "__pycache__")
_EXTENSION_MARKS = ("__init__.py", "index.ts", "index.js")

_Ignores: TypeAlias = tuple[tuple[Path, Rules], ...]


@dataclass
class _Listing:
    """What a folder holds, less the hidden and the ignored."""

    folder: Path
    files: list[Path]
    subfolders: list[Path]
    """The walk goes on into whatever its caller leaves in here."""


def find_skills(root: Path, problems: Problems, *, shared: bool = False) -> list[Path]:
    """Each SKILL.md, and loose Markdown: at the top, or in a `shared` folder only below it."""
    found = []
    for listing in _walk(root, problems):
        if (skill := listing.folder / SKILL_FILE) in listing.files:
            found.append(skill)
            listing.subfolders.clear()  # They are that skill's own material.
        elif (listing.folder == root) != shared:
            found += [file for file in listing.files if file.suffix == ".md"]
    return sorted(found)


def find_templates(root: Path, problems: Problems, *, nested: bool = True) -> list[Path]:
    found = []
    for listing in _walk(root, problems):
        found += [file for file in listing.files if file.suffix == ".md"]
        if not nested:
            break
    return sorted(found)


def find_extensions(root: Path, problems: Problems) -> list[Path]:
    """The modules and packages directly in the folder, those in pi's languages included."""
    top = next(_walk(root, problems), _Listing(root, [], []))
    files = [file for file in top.files if file.suffix in (".py", *SCRIPT_SUFFIXES)]
    packages = [
        folder
        for folder in top.subfolders
        if is_extension(folder) or exists(folder / "package.json")
    ]
    return sorted(path for path in files + packages if not path.name.startswith("_"))


def is_extension(folder: Path) -> bool:
    """Whether the folder is one extension, as opposed to a folder of them."""
    return any(exists(folder / name) for name in _EXTENSION_MARKS)


def _walk(root: Path, problems: Problems) -> Iterator[_Listing]:
    """Breadth first, so that one huge subtree cannot use up the limit before its siblings."""
    waiting: deque[tuple[Path, _Ignores]] = deque([(root, ())] if is_folder(root) else [])
    seen: set[tuple[int, int]] = set()
    while waiting and len(seen) < MAX_FOLDERS:
        folder, ignores = waiting.popleft()
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            listing, ignores = _list(folder, ignores, problems)
        except OSError as error:
            problems.warn(folder, f"was not searched: {error.strerror}.")
            continue
        yield listing
        waiting.extend((subfolder, ignores) for subfolder in listing.subfolders)
    if waiting:
        problems.warn(
            root,
            f"was searched only in part: it has over {MAX_FOLDERS} folders. "
            "Name those that hold no resources in a .ignore file there.",
        )


def _list(folder: Path, ignores: _Ignores, problems: Problems) -> tuple[_Listing, _Ignores]:
    with os.scandir(folder) as scan:
        entries = {entry.name: entry for entry in scan}
    # A skill's own ignore files are about its material, which is not searched.
    if SKILL_FILE not in entries:
        texts = [problems.read(folder / name) or "" for name in _IGNORE_FILES if name in entries]
        if texts:
            ignores = ((folder, git_rules("\n".join(texts).split("\n"))), *ignores)
    listing = _Listing(folder, [], [])
    for name, entry in sorted(entries.items()):
        if name.startswith(".") or name in _PASSED_OVER:
            continue
        path = folder / name
        is_subfolder = is_folder(path) if entry.is_symlink() else entry.is_dir()
        if _ignored(path, "/" if is_subfolder else "", ignores):
            continue
        if entry.is_symlink() and not exists(path):
            problems.warn(path, "is a link that leads nowhere.")
        else:
            (listing.subfolders if is_subfolder else listing.files).append(path)
    return listing, ignores


def _ignored(path: Path, ending: str, ignores: _Ignores) -> bool:
    """The nearest ignore file that speaks of the path decides."""
    verdicts = (rules(f"{path.relative_to(folder)}{ending}") for folder, rules in ignores)
    return next((verdict for verdict in verdicts if verdict is not None), False)
