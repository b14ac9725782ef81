"""Directories of files, made by a shell and compared exactly."""

import os
import shutil
import subprocess

from pi_rpc.workspace.checkpoints import known_files


def sh(directory, script):
    done = subprocess.run(["sh", "-ec", script], cwd=directory, check=True, capture_output=True)
    return done.stdout


def tree(directory):
    """The mode and contents of everything below a directory, or `folder`."""

    def describe(path):
        if path.is_symlink():
            return "link", os.readlink(path)  # noqa: PTH115
        return "folder" if path.is_dir() else (oct(path.stat().st_mode), path.read_bytes())

    return {str(path.relative_to(directory)): describe(path) for path in directory.rglob("*")}


def wrap_git(monkeypatch, folder, script):
    """Run a line of shell before each git command, with that command's arguments."""
    program = folder / "bin/git"
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\n{script}\nexec {shutil.which("git")} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")


def trust_times(monkeypatch):
    """Has checkpoints treat every file as one that was last changed long ago."""
    monkeypatch.setattr(known_files, "_has_settled", lambda status, at_ns: True)
    monkeypatch.setattr(known_files, "_WRITE_BACK_NS", -(10**12))
