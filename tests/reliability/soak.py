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

from tests.reliability.workload import workload
from tests.support.real_server import spawned

CENSUSES = 10
# How much each may rise after the first census. Pools come and go, and tasks take a moment to end.
SLACK = {"descriptors": 2, "threads": 2, "tasks": 2, "children": 0, "sessions": 0}
MAX_BYTES_PER_STORED_BYTE = 8
"""Parsed JSON takes a few times the room of its text."""
TURNS = {"<stream>": 40, "<tools>": 25, "<fill>": 4, "<fail>": 3, "<hang>": 7, "<sleep>": 7}
ABORT_AFTER = {"<hang>": "message_update", "<sleep>": "tool_execution_update"}


class Soak:
    """One session stays open throughout, so that closing it cannot hide a leak."""

    def __init__(self, server, state, rng):
        self.tally = Counter()
        self._server, self._rng = server, rng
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
        self._server.received.clear()
        await self._server.call("session/prompt", text="/census")
        counts = json.loads((await self._server.event("notice"))["message"])
        return counts | {"history": self._file.stat().st_size}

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
        first = (await call("session/new", keepOpen=True))["state"]["sessionFile"]
        await self._ask(word)
        await call("session/bash", command="sleep 999 &")
        await call("session/fork")
        await call("session/resume", session=first)
        await call("session/resume", session=self._id)
        self.tally["switches"] += 4


def check(first, last, reopened):
    for name, slack in SLACK.items():
        assert last[name] <= first[name] + slack, f"{name} leak"
    ratio = (last["resident"] - first["resident"]) / (last["history"] - first["history"])
    print(f"Resident memory grew by {ratio:.1f} bytes for each byte of history.")
    assert ratio < MAX_BYTES_PER_STORED_BYTE, "memory grows faster than the history"
    assert last["blocks"] < reopened["blocks"] * 1.05, "a live session holds more than its file"


async def soak(scratch, *, turns, seed):
    flags = ("--thinking", "low", "--extension", str(Path(__file__).with_name("census.py")))
    with workload(scratch) as load, spawned(load.project, load.environment, *flags) as server:
        state = await server.call("session/state")
        run, rows = Soak(server, state, random.Random(seed)), {}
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
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        await soak(Path(scratch).resolve(), **vars(parser.parse_args()))
    print(f"Nothing leaked, in {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    anyio.run(main)
