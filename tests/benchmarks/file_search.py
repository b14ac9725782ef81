"""Measures `files/search` in a project of 20,000 files in 2,000 folders.

Run `.venv/bin/python -m tests.benchmarks.file_search`. Times are in milliseconds, in process.
"""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import anyio

from tests.benchmarks.loop_pauses import loop_pauses

WORDS = ["api", "cache", "client", "config", "event", "model", "parser", "session", "store", "view"]
QUERIES = ["", "s", "session", "sesspar", "cache view", "pkg7/model", "sesison", "qqqq"]
ROUNDS = 21


def fill(project):
    choose = random.Random(0).choice
    (project / ".git").mkdir()
    (project / ".gitignore").write_text("".join(f"*.out{n}\nbuild{n}/\n" for n in range(15)))
    for number in range(2000):
        folder = project / f"pkg{number % 40}" / f"{choose(WORDS)}{number}"
        folder.mkdir(parents=True)
        for n in range(10):
            (folder / f"{choose(WORDS)}_{choose(WORDS)}{n}.py").touch()


async def measure(project):
    from pi_rpc import create_agent_session

    async def timed(query):
        started, used = time.perf_counter(), time.process_time()
        await session.search_files(query)
        return (time.perf_counter() - started) * 1000, (time.process_time() - used) * 1000

    def report(what, times):
        clock, processor = map(statistics.median, zip(*times, strict=True))
        print(f"{what}: median {clock:.1f}, of which on a processor {processor:.1f}")

    async with create_agent_session(cwd=project) as session, loop_pauses(0.005) as pauses:
        report("first search", [await timed("session")])
        for query in QUERIES:
            report(repr(query), [await timed(query) for _ in range(ROUNDS)])
        times = []
        for number in range(ROUNDS):
            (project / "pkg1" / f"added{number}.py").touch()
            times.append(await timed("added"))
        report("after a file is added", times)
        print(f"the loop's longest pause: {max(pauses):.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"HOME": scratch, "PI_CODING_AGENT_DIR": f"{scratch}/agent"}
        (root := Path(scratch, "project")).mkdir()
        fill(root)
        anyio.run(measure, root)
