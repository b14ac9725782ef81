"""Workloads in a large git repository, with the sandbox and checkpoints on, as by default."""

import os
import subprocess
import tempfile
import time
from functools import cache
from itertools import count
from pathlib import Path
from statistics import median

from tests.benchmarks.against_pi.agents import Ours
from tests.benchmarks.against_pi.model import calling, saying

_numbers = count()


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def repository(files):
    """Returns one with 20 small files in each folder. Set REPOSITORIES to a folder to keep it."""
    root = Path(os.environ.get("REPOSITORIES") or _scratch().name).resolve() / f"r{files}"
    if not (root / ".git/index").exists():
        for number in range(files):
            path = root / f"package{number // 1000}/module{number // 20}/file{number}.py"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"value = {number}\n" * 20)
        (root / ".gitignore").write_text("build/\n*.pyc\n")
        git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "gc.auto=0"]
        for command in ("init -q", "add -A", "commit -qm Start", "repack -adq --window=0"):
            subprocess.run([*git, *command.split()], cwd=root, check=True)
    return root


def command_turn(trial, agent, program="echo"):
    """Each turn writes something new, so that there is a change to store."""
    text = f"{os.getpid()}-{next(_numbers)}"
    trial.model.replies += [calling("bash", {"command": f"{program} {text} > out"}), saying("Yes.")]
    start = time.perf_counter()
    agent.start_run("Go on.")
    settled = agent.line_with(b'"type":"agent_settled"')
    took = (time.perf_counter() - start) * 1000
    assert (trial.project / "out").read_text() == f"{text}\n"
    assert trial.kind is not Ours or b'"changedFiles":["out"]' in settled, settled
    return took


def _later_turns(trial, agent, files):
    command_turn(trial, agent)
    figures = {}
    # What a program writes cannot be read from the command, which can cost a look at every file.
    for name, program in [("command", "echo"), ("program's", "perl -le 'print shift'")]:
        times = [command_turn(trial, agent, program) for _ in range(7)]
        figures[f"a {name} turn in {files:,} files, ms"] = median(times)
    return figures


def large_repository(trial):
    trial.project = repository(20_000)
    agent = trial.spawn()
    time.sleep(3)
    first = {"the first command turn there, 3 s after spawn, ms": command_turn(trial, agent)}
    return _later_turns(trial, agent, 20_000) | first


def huge_repository(trial):
    trial.project = repository(200_000)
    agent = trial.spawn()
    time.sleep(3)
    first = {"the first in 200,000 files, 3 s after spawn, ms": command_turn(trial, agent)}
    return _later_turns(trial, agent, 200_000) | first
