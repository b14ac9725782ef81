"""Gives the paths of pi's agent directory, and of our folders in it."""

import os
from contextlib import suppress
from pathlib import Path

from pi_rpc.types.errors import StrPath


def absolute(path: StrPath, base: Path | None = None) -> Path:
    """Makes a path absolute from `base` or the process's cwd, expanding `~` and folding `..`."""
    with suppress(ValueError):  # No user has such a name.
        path = os.path.expanduser(path)  # noqa: PTH111
    # Not `resolve()`: a symlinked directory keeps the name by which the user knows it.
    return Path(os.path.abspath(Path(base or "", path)))  # noqa: PTH100


def default_agent_dir() -> Path:
    return absolute(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")


def own_dir(agent_dir: Path, name: str) -> Path:
    """Returns a folder for what only pi-rpc uses, apart from the files shared with pi."""
    return agent_dir / "pi-rpc" / name


def make_private_dirs(path: Path) -> None:
    """Creates the folder and its missing parents, each open to its owner alone."""
    if path.is_dir():
        return
    for folder in reversed([path, *path.parents]):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
