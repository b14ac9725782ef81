"""Headless Neovim, running a script that starts the server."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.support.real_server import SERVER


def run_neovim(script, project, model):
    """The script is given the server's command as its arguments, and prints JSON."""
    ended = subprocess.run(
        [_find_neovim(), "--clean", "--headless", "-l", script, *SERVER],
        cwd=project,
        env=os.environ | model.environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=90,
    )
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


def _find_neovim():
    path = shutil.which("nvim")
    if path is None:
        pytest.skip("Neovim is not on PATH")
    said = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout
    version = re.search(r"v(\d+)\.(\d+)", said)
    if (int(version[1]), int(version[2])) < (0, 11):
        pytest.skip(f"Neovim {version[0]} is older than 0.11")
    return path
