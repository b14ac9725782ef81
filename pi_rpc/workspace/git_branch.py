"""Finds the git branch of a folder, without running anything that the repository names."""

import os
import re
import subprocess
from pathlib import Path

from pi_rpc.workspace.disk_files import read_file

DETACHED = ""
_BRANCH = "refs/heads/"
_IN_REFTABLE = f"ref: {_BRANCH}.invalid"
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_MAX_BYTES = 4096
_TIMEOUT_SECONDS = 2


def current_branch(folder: Path) -> str | None:
    """Returns the branch's name, `DETACHED`, or `None` if no repository tells. It blocks."""
    folder = Path(os.path.realpath(folder))
    places = (each / ".git" for each in (folder, *folder.parents))
    try:
        git_dir = next(filter(os.path.lexists, places), None)
        if git_dir is None:
            return None
        if git_dir.is_file():  # A worktree or a submodule.
            git_dir = git_dir.parent / _first_line(git_dir).removeprefix("gitdir: ")
        head = _first_line(git_dir / "HEAD")
        if head == _IN_REFTABLE:
            return _ask_git(git_dir)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    if head.startswith(f"ref: {_BRANCH}"):
        return head.removeprefix(f"ref: {_BRANCH}")
    return DETACHED if _COMMIT.fullmatch(head) else None


def _first_line(path: Path) -> str:
    return os.fsdecode(read_file(path, _MAX_BYTES).partition(b"\n")[0].rstrip(b"\r"))


def _ask_git(git_dir: Path) -> str | None:
    """Asks for a HEAD that only git can read. This command runs no hook, filter or monitor."""
    command = ["git", "--no-pager", f"--git-dir={git_dir}", "symbolic-ref", "--quiet", "HEAD"]
    done = subprocess.run(
        command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
    )
    name = os.fsdecode(done.stdout).strip().removeprefix(_BRANCH)
    return {0: name, 1: DETACHED}.get(done.returncode)
