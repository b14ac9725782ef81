"""How long a private copy of a 20,000-file repository takes, beside `git worktree add`.

Run it as `python -m tests.benchmarks.copies [ROUNDS]`. A copy is timed from the request for a fork
to a session that is ready in it. The two take turns, so that both meet the same load.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import anyio

from pi_rpc import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.targets import fork_target
from tests.benchmarks.loop_pauses import loop_pauses

FILES = 20_000


def source_file(root, number):
    return root / f"package{number // 1000}/module{number // 10}/file{number}.py"


def make_repository(root):
    subprocess.run(["git", "init", "-q", root], check=True)
    (root / ".gitignore").write_text("".join(f"*.suffix{n}\nbuild{n}/\n" for n in range(25)))
    for number in range(FILES):
        path = source_file(root, number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(f"value_{number}_{line} = {line}\n" for line in range(200)))


def cpu_seconds():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


async def timed(work):
    """Gives the result, with the time, the CPU time and the event loop's longest pause in ms."""
    async with loop_pauses(0.001) as pauses:
        start, cpu_start = time.perf_counter(), cpu_seconds()
        result = await work
        elapsed, cpu = time.perf_counter() - start, cpu_seconds() - cpu_start
    return result, (elapsed * 1000, cpu * 1000, max(pauses))


def git(root, *arguments):
    settings = ["-c", "user.name=Benchmark", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)


async def main(scratch, rounds):
    root = scratch / "project"
    make_repository(root)
    git(root, "add", "--all")
    git(root, "commit", "--message", "First")
    git(root, "gc")
    samples = {}

    async def measure(name, work):
        result, sample = await timed(work)
        samples.setdefault(name, []).append(sample)
        return result

    factory = SessionFactory(agent_dir=scratch / "agent")
    async with create_agent_session_runtime(factory, cwd=root) as runtime:
        source, sessions = runtime.session, runtime.open_sessions
        for number in range(rounds):
            add = partial(git, root, "worktree", "add", "--detach", scratch / f"tree{number}")
            await measure("git worktree add", anyio.to_thread.run_sync(add))
            target = fork_target(source, None, "at", worktree=True)
            copy = await measure("a private copy", sessions.side.open(target, source))
            for index in range(10):
                source_file(copy.cwd, index * 1999).write_text(f"changed = {number, index}\n")
            assert len(await measure("diff of 10 files", copy.diff())) == 10
            assert len((await measure("apply of 10 files", copy.apply())).applied) == 10

    print(f"{'in ms':24}{'median':>8}{'slowest':>9}{'CPU':>7}{'longest pause':>15}")
    for name, rows in samples.items():
        times, cpu, pauses = zip(*rows, strict=True)
        print(
            f"{name:24}{median(times):8.0f}{max(times):9.0f}{median(cpu):7.0f}{max(pauses):15.0f}"
        )
    ours, gits = (
        median(row[0] for row in samples[x]) for x in ("a private copy", "git worktree add")
    )
    print(f"A private copy takes {ours / gits:.2f} times as long as git worktree add.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder
        anyio.run(main, Path(folder).resolve(), int(sys.argv[1]) if sys.argv[1:] else 5)
