"""Measures the least that a start can cost: a script that only uses the model's SDK, beside pi.

Run it as `.venv/bin/python -m tests.benchmarks.start_floor`, with `REAL_PI` set.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path

from tests.benchmarks.against_pi import workloads
from tests.benchmarks.against_pi.__main__ import compare, install, measure
from tests.benchmarks.against_pi.agents import Ours, Pi


class BareSdk(Ours):
    name = "the bare script"

    def __init__(self, project, agent_dir):
        models = json.loads((agent_dir / "models.json").read_text())
        self._url = models["providers"]["loopback"]["baseUrl"]
        super().__init__(project, agent_dir)

    def command(self):
        return [self.scripts / "python", Path(__file__).with_name("bare_sdk.py"), self._url]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--python", help="install the SDK for this Python, and measure it there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.python:
            BareSdk.scripts = install(arguments.python, Path(scratch))
        for kind in (BareSdk, Pi):
            measure(kind, workloads.first_reply)  # Fills the caches of the disk and of Python.
        print(f"The model is scripted. Median (least–most) of {arguments.rounds} rounds.\n")
        print("| Workload | The SDK alone | pi | The SDK ÷ pi |\n|---|---|---|---|")
        for each in (workloads.first_reply, workloads.first_prompt):
            compare(partial(measure, BareSdk, each), partial(measure, Pi, each), arguments.rounds)


if __name__ == "__main__":
    main()
