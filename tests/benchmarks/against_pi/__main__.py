"""pi-rpc and pi side by side: real processes, taking turns, against one scripted model.

Run it as `scripts/benchmark`. It reads memory from /proc, so it needs Linux.
"""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

from tests.benchmarks.against_pi import workloads
from tests.benchmarks.against_pi.agents import Ours, Pi
from tests.benchmarks.against_pi.model import Model
from tests.benchmarks.against_pi.targets import targets_for, verdict


class Trial:
    """One workload on one program, with folders and a model of its own."""

    def __init__(self, kind, stack):
        self.kind, self._stack = kind, stack
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        self.model = stack.enter_context(closing(Model()))
        self.project, self._agent_dir = self.root / "project", self.root / "agent"
        self.project.mkdir()
        self._agent_dir.mkdir()
        # A window so wide that no workload sets off a compaction.
        models = [{"id": "scripted", "contextWindow": 100_000_000, "maxTokens": 64_000}]
        provider = {"baseUrl": self.model.url, "api": "anthropic-messages", "apiKey": "no-secret"}
        providers = {"loopback": {**provider, "models": models}}
        (self._agent_dir / "models.json").write_text(json.dumps({"providers": providers}))

    def spawn(self):
        return self._stack.enter_context(closing(self.kind(self.project, self._agent_dir)))


def measure(kind, workload):
    with ExitStack() as stack:
        return workload(Trial(kind, stack))


def compare(first, second, rounds, targets=None):
    """Print a row for each figure of two measurements, which take turns at going first."""
    samples = defaultdict(lambda: ([], []))
    for number in range(rounds):
        for side in (number % 2, 1 - number % 2):
            for name, figure in (first, second)[side]().items():
                samples[name][side].append(figure)
    for name, (left, right) in samples.items():
        ratio = median(left) / median(right)
        cells = [name, summary(left), summary(right), f"{ratio:.2f}"]
        if targets is not None:
            cells.append(verdict(ratio, targets.get(name)))
        print(f"| {' | '.join(cells)} |", flush=True)


def summary(figures):
    digits = 0 if median(figures) >= 20 else 1 if median(figures) >= 2 else 2
    middle, low, high = (f"{pick(figures):,.{digits}f}" for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low}–{high})"


def main():
    by_name = {workload.__name__: workload for workload in workloads.ALL}
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=by_name, default=by_name, help="workloads")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-tenfold", action="store_true", help="leave out the second table")
    parser.add_argument("--python", help="install pi-rpc for this Python, and measure it there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.python:
            Ours.scripts = install(arguments.python, Path(scratch))
        report(arguments, [by_name[name] for name in arguments.only])


def install(python, venv):
    """Installs this checkout in a new environment, and returns the folder of its commands."""
    subprocess.run([python, "-m", "venv", venv], check=True)
    pip = [venv / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, Path(__file__).parents[3]], check=True)
    return venv / "bin"


def report(arguments, chosen):
    for kind in (Ours, Pi):
        measure(kind, workloads.first_reply)  # Fills the caches of the disk and of Python.

    version = subprocess.check_output([Ours.scripts / "python", "--version"], text=True).strip()
    print(f"pi-rpc runs on {version}.")
    print(f"The model is scripted. Median (least–most) of {arguments.rounds} rounds.\n")
    print("| Workload | pi-rpc | pi | pi-rpc ÷ pi | Target |\n|---|---|---|---|---|")
    targets = targets_for(version)
    for each in chosen:
        sides = partial(measure, Ours, each), partial(measure, Pi, each)
        compare(*sides, arguments.rounds, targets)
    scalable = [each for each in chosen if each in workloads.SCALABLE]
    if scalable and not arguments.no_tenfold:
        print("\n| Workload, pi-rpc alone | Ten times the size | As above | Growth |")
        print("|---|---|---|---|")
        for each in scalable:
            tenfold = partial(measure, Ours, partial(each, scale=10))
            compare(tenfold, partial(measure, Ours, each), arguments.rounds)


if __name__ == "__main__":
    main()
