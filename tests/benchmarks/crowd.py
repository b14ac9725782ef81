"""Runs 100 sessions' commands at once in 2,000 files, and times one's `session/state`.

Run `.venv/bin/python -m tests.benchmarks.crowd` on Linux. The model is scripted.
"""

import json
import re
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.against_pi.__main__ import Trial
from tests.benchmarks.against_pi.agents import Ours
from tests.benchmarks.against_pi.model import calling, saying
from tests.benchmarks.against_pi.repositories import repository

SESSIONS, FILES = 100, 2000


class Replies:
    """Answers a prompt with a command, and a command's result with a word."""

    def __init__(self):
        self._own = threading.local()

    def append(self, body):
        self._own.body = body

    def popleft(self):
        last = json.loads(self._own.body)["messages"][-1]["content"]
        if last[0]["type"] == "tool_result":
            return saying("Done.")
        return calling("bash", {"command": re.search(r"echo \S+ > out\d+", str(last))[0]})


class Measured(Ours):
    def loop_seconds(self):
        """Returns the CPU time of the event loop, which a busy machine does not inflate."""
        return int(Path(f"/proc/{self._process.pid}/schedstat").read_text().split()[0]) / 1e9


def main():
    with ExitStack() as stack:
        trial = Trial(Measured, stack)
        trial.project = repository(FILES)
        trial.model.bodies = trial.model.replies = Replies()
        agent = trial.spawn()
        opened = [agent.ask("session/new", keepOpen=True) for _ in range(SESSIONS)]
        ids = [each["result"]["state"]["sessionId"] for each in opened]
        bystander = ids[-1]  # A server holds 100 sessions at most. This one's prompt comes last.
        for name in ("first commands", "second commands"):
            start, waits, work, settled = time.perf_counter(), [], [], []
            for number, id in enumerate(ids):
                agent.start_run(f"echo {start} > out{number}", sessionId=id)
            while len(settled) < SESSIONS:
                asked, marker = time.perf_counter(), agent.send(agent.STATE, sessionId=bystander)
                cpu = agent.loop_seconds()
                while marker not in (line := agent.line_with(b'"jsonrpc"')):
                    settled += [line] * (b'"type":"agent_settled"' in line)
                waits.append(time.perf_counter() - asked)
                work.append(agent.loop_seconds() - cpu)
                time.sleep(0.01)
            kept = sum(b'"changedFiles":["out' in line for line in settled)
            took, longest = time.perf_counter() - start, max(waits)
            print(
                f"{name}: {kept} of {SESSIONS} have checkpoints after {took:.1f} s. The longest"
                f" wait was {longest * 1000:.0f} ms, of {len(waits)}. The event loop worked for"
                f" at most {max(work) * 1000:.0f} ms of a wait, and {max(work[1:]) * 1000:.0f} ms"
                " after the first, which is sent behind all the prompts."
            )


if __name__ == "__main__":
    main()
