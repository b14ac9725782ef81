"""Loads AGENTS.md and CLAUDE.md, the standing instructions that need no trust."""

import os
from collections.abc import Container, Iterable
from pathlib import Path
from typing import NamedTuple

from pi_rpc.resources.links import ProjectLinks
from pi_rpc.resources.paths import real
from pi_rpc.workspace.config_files import Problems

_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


class ContextFile(NamedTuple):
    path: Path
    text: str


def load_context_files(
    cwd: Path, agent_dir: Path, links: ProjectLinks, problems: Problems
) -> list[ContextFile]:
    """Loads one file from the agent directory, and then one from each folder down to cwd."""
    found: dict[str, ContextFile] = {}
    for folder in (agent_dir, *reversed(cwd.parents), cwd):
        file = context_file_in(folder, found, links, problems)
        if file and file.text.strip():
            found.setdefault(real(file.path), file)
    return list(found.values())


def folders_with_context(cwd: Path, paths: Iterable[str | Path]) -> list[Path]:
    """Returns the real folders below cwd that hold a context file, and are or hold a path."""
    root, folders = Path(real(cwd)), set[Path]()
    for path in paths:
        target = Path(real(cwd / path))
        if target.is_relative_to(root):
            depth = len(target.parts) - len(root.parts)
            folders.update([target, *target.parents][:depth])
    existing = filter(os.path.isdir, folders)
    return sorted(each for each in existing if any(os.path.lexists(each / n) for n in _NAMES))


def context_file_in(
    folder: Path, loaded: Container[str], links: ProjectLinks, problems: Problems
) -> ContextFile | None:
    """Returns a folder's first usable context file, unless its real path is in `loaded`."""
    for name in _NAMES:
        path = folder / name
        # Looking first keeps quiet about a folder that is closed to us.
        if not os.path.lexists(path):
            continue
        if real(path) in loaded:
            return None
        if links.allows_context_file(path) and (text := problems.read(path)) is not None:
            return ContextFile(path, text)
    return None
