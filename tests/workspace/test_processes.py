import os
import signal
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

from pi_rpc.workspace import processes, watchdog
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.processes import kill_process_groups
from tests.support.commands import Lifeline

# Job control puts a job in a group of its own. Only /proc shows us those.
OWN_GROUP = "set -m;" if sys.platform == "linux" else ""
STUBBORN = f"trap '' TERM HUP; sleep 999 & {OWN_GROUP} sleep 999 & echo started; wait"
SERVER = """
import os, subprocess, sys, anyio
from pi_rpc.workspace import processes
from pi_rpc.workspace.environment import LocalEnvironment

async def main(command, moment):
    def start(command):
        spawn = LocalEnvironment("/").spawn
        return spawn(["bash", "-c", command], cwd="/", variables=os.environ, keep_jobs=True)

    if moment == "spawning":
        async with start("true"):
            popen = subprocess.Popen

        def spawn_and_die(*arguments, **options):
            popen(*arguments, **options)
            os.read(0, 1)
            os.kill(os.getpid(), 9)

        subprocess.Popen = spawn_and_die
    async with start(command) as process:
        await anext(aiter(process))
        if moment == "after the watchdog was killed":
            processes.registry._watchdog.kill()
            processes.registry._watchdog.wait()
            async with start("true"):
                pass
        if moment == "with a forked worker" and os.fork() == 0:
            os.read(0, 1)
            os._exit(0)
        os.kill(os.getpid(), 9)

anyio.run(main, *sys.argv[1:])
"""
EMBEDDER = """
import os, sys, anyio
from pi_rpc.workspace.environment import LocalEnvironment

async def main():
    spawn = LocalEnvironment("/").spawn
    async with spawn(["bash", "-c", sys.argv[1]], cwd="/", variables=os.environ, keep_jobs=True):
        pass

anyio.run(main)
"""


@pytest.fixture
def lifeline(tmp_path):
    with closing(Lifeline(tmp_path / "lifeline")) as lifeline:
        yield lifeline


def start(owner, command):
    return owner.spawn(["bash", "-c", command], cwd="/", variables=os.environ, keep_jobs=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "moment", ["running", "spawning", "after the watchdog was killed", "with a forked worker"]
)
async def test_commands_end_when_the_server_is_killed(lifeline, moment):
    argv = [
        sys.executable,
        "-c",
        SERVER,
        lifeline.hold + STUBBORN.replace("TERM", "TERM PIPE"),
        moment,
    ]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0) as server:
        await lifeline.held()
        if moment == "spawning":
            server.stdin.close()
        assert server.wait() == -signal.SIGKILL
        await lifeline.released()


async def test_a_program_that_just_ends_takes_its_jobs_along_without_a_warning(lifeline):
    argv = [sys.executable, "-X", "dev", "-c", EMBEDDER, f"{lifeline.hold} sleep 999 &"]
    warnings = (await anyio.run_process(argv)).stderr.splitlines()
    # On a busy machine, asyncio also says which steps took over a tenth of a second.
    assert [line for line in warnings if not line.startswith(b"Executing <")] == []
    await lifeline.held()
    await lifeline.released()


def test_groups_that_start_during_the_kill_end_too(monkeypatch):
    # Group 3 appears only once group 2, which started it, has been seen.
    scans, killed = iter([{1, 2}, {2, 3}, {3}]), []
    monkeypatch.setattr(watchdog, "processes_of", lambda _: dict(enumerate(next(scans))))
    monkeypatch.setattr(os, "killpg", lambda group, _: killed.append(group))
    watchdog.kill_commands({1})
    assert killed == [1, 2, 3]


async def test_kill_process_groups_ends_every_command(lifeline):
    with closing(LocalEnvironment("/")) as owner:
        async with start(owner, lifeline.hold + STUBBORN) as process:
            async for _ in process:
                kill_process_groups()
            assert await process.wait() == 137
    await lifeline.released()


async def test_a_command_that_left_nothing_behind_is_forgotten_at_once():
    known = set(processes.registry.names)
    async with start(LocalEnvironment("/"), "echo hi") as process:
        assert [data async for data in process] == [b"hi\n"]
    assert processes.registry.names <= known
