"""Thousands of turns in one server, which must hold no more at the end than its history needs.

python -m tests.reliability.soak --turns 2000 --seed 1
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import anyio

from pi_rpc.workspace.checkpoints.tree import FEWEST_WATCHED
from pi_rpc.workspace.locations import own_dir
from tests.reliability.workload import workload
from tests.support.real_server import spawned

CENSUSES = 10
# How much each may rise after the first census. Pools come and go, and tasks take a moment to end.
SLACK = {"descriptors": 2, "threads": 2, "tasks": 2}
SLACK |= dict.fromkeys(["processes", "watches", "temporary files", "sessions"], 0)
PASSING_FILES = ("locks", "pending", "runs", "calls", "watches", "overwrites")
"""The server's own folders whose files last only as long as a session, a run or a call."""
FEWEST_TURNS = 300
"""Memory grows in steps of a megabyte, which outweigh the history of a shorter run."""
MAX_BYTES_PER_STORED_BYTE = 8
"""Parsed JSON takes a few times the room of its text."""
TURNS = {"<stream>": 40, "<tools>": 25, "<fill>": 4, "<fail>": 3, "<hang>": 7, "<sleep>": 7}
ABORT_AFTER = {"<hang>": "message_update", "<sleep>": "tool_execution_update"}


class Soak:
    """One session stays open throughout, so that closing it cannot hide a leak."""

    def __init__(self, server, state, rng, scratch):
        self.tally = Counter()
        self._server, self._rng, self._scratch = server, rng, scratch
        self._id, self._file = state["sessionId"], Path(state["sessionFile"])

    async def turn(self):
        (word,) = self._rng.choices(list(TURNS), list(TURNS.values()))
        self._server.received.clear()
        if self._rng.random() < 0.05:
            await self._in_other_sessions(word)
        else:
            await self._ask(word)
            if word == "<stream>":
                await self._rearrange()
        ends = self._server.events("compaction_end")
        self.tally["compactions"] += sum("result" in end for end in ends)

    async def census(self):
        await anyio.sleep(1.5)  # A watcher's thread takes up to a second to see that it is closed.
        self._server.received.clear()
        await self._server.call("session/prompt", text="/census")
        counts = json.loads((await self._server.event("notice"))["message"])
        folders = [own_dir(self._scratch / "agent", name) for name in PASSING_FILES]
        passing = [each for folder in folders for each in folder.rglob("*") if each.is_file()]
        passing += [*self._scratch.glob("tmp/*"), *self._scratch.rglob(".pi-rpc-*")]
        return counts | {"temporary files": len(passing), "history": self._file.stat().st_size}

    async def _ask(self, word):
        asked = self._server.post("session/prompt", text=word, wait=True)
        if word in ABORT_AFTER:
            await self._server.event(ABORT_AFTER[word])
            await self._server.call("session/abort")
        settled = await self._server.result(asked)
        expected = "aborted" if word in ABORT_AFTER else "error" if word == "<fail>" else None
        assert settled["outcome"] == (expected or "completed"), settled
        self.tally[f"turns {settled['outcome']}"] += 1
        if expected:  # Or the next prompt would share a message with this one's word.
            await self._server.call("session/prompt", text="<check>", wait=True)

    async def _rearrange(self):
        server, chance = self._server, self._rng.random()
        if chance < 0.1:
            await server.call("session/compact")
        elif chance < 0.15:
            prompt = server.events("message_end")[0]["entryId"]
            await server.call("session/branch", entryId=prompt, position="before", summarize=True)
            self.tally["branches"] += 1

    async def _in_other_sessions(self, word):
        call = self._server.call
        folder = self._scratch / self._rng.choice(["project", f"other{self.tally['switches']}"])
        fill(folder)
        first = (await call("session/new", keepOpen=True, cwd=str(folder)))["state"]["sessionFile"]
        await self._ask(word)
        await call("session/bash", command="sleep 999 &")
        await call("session/fork")
        await call("session/resume", session=first)
        await call("session/resume", session=self._id)
        self.tally["switches"] += 4


def fill(project):
    """Gives a project enough files that the server watches it for changes."""
    for number in range(FEWEST_WATCHED + 50):
        if not (path := project / f"package{number // 50}/file{number}.py").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"value = {number}\n")


def check(first, last, reopened):
    assert all(last[name] for name in SLACK), "the census is blind to something"
    for name, slack in SLACK.items():
        assert last[name] <= first[name] + slack, f"{name} leak"
    ratio = (last["resident"] - first["resident"]) / (last["history"] - first["history"])
    print(f"Resident memory grew by {ratio:.1f} bytes for each byte of history.")
    assert ratio < MAX_BYTES_PER_STORED_BYTE, "memory grows faster than the history"
    assert last["blocks"] < reopened["blocks"] * 1.05, "a live session holds more than its file"


async def soak(scratch, *, turns, seed):
    flags = ("--thinking", "low", "--extension", str(Path(__file__).with_name("census.py")))
    fill(scratch / "project")
    (scratch / "tmp").mkdir()
    own = {"TMPDIR": str(scratch / "tmp")}
    with workload(scratch) as load, spawned(load.project, load.environment | own, *flags) as server:
        state = await server.call("session/state")
        run, rows = Soak(server, state, random.Random(seed), scratch), {}
        for turn in range(1, turns + 1):
            await run.turn()
            load.model.requests.clear()
            if turn % (turns // CENSUSES) == 0:
                rows[turn] = await run.census()
                print(turn, rows[turn], flush=True)
        await server.call("session/new")
        await server.call("session/resume", session=state["sessionFile"])
        reopened = await run.census()
    print("reopened", reopened, dict(run.tally), sep="\n")
    check(rows[min(rows)], rows[max(rows)], reopened)


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.turns < FEWEST_TURNS:
        parser.error(f"--turns must be at least {FEWEST_TURNS}, or memory cannot be judged")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        await soak(Path(scratch).resolve(), **vars(arguments))
    print(f"Nothing leaked, in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    anyio.run(main)
