import contextvars
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest

from pi_rpc.workspace import pacing
from pi_rpc.workspace.pacing import WorkSlots, requests_first
from pi_rpc.workspace.threads import CALLS_AT_A_TIME, run_in_daemon_thread
from tests.support.wire import PATIENCE


@pytest.fixture
def no_lapses(monkeypatch):
    """Only the gates of a test let a call go on, never the clock."""
    monkeypatch.setattr(pacing, "SLOW_SECONDS", 3600)
    monkeypatch.setattr(pacing, "GIVE_WAY_SECONDS", 3600)


@asynccontextmanager
async def held_calls(count, **options):
    """Gives a list that has an item for each call that has started. They end with the block."""
    gate, started = threading.Event(), []

    def call():
        started.append(True)
        gate.wait()

    with anyio.fail_after(PATIENCE):
        async with anyio.create_task_group() as tasks:
            for _ in range(count):
                tasks.start_soon(partial(run_in_daemon_thread, call, **options))
            await anyio.wait_all_tasks_blocked()
            try:
                yield started
            finally:
                gate.set()


async def until(condition):
    while not condition():
        await anyio.lowlevel.checkpoint()


async def test_the_function_sees_the_context_and_its_outcome_comes_back():
    variable = contextvars.ContextVar("variable")
    variable.set("value")
    assert await run_in_daemon_thread(variable.get) == "value"
    with pytest.raises(ZeroDivisionError):
        await run_in_daemon_thread(lambda: 1 / 0)


def test_stuck_threads_hold_up_neither_later_calls_nor_the_exit():
    script = """
import threading, anyio
from pi_rpc.workspace import pacing
from pi_rpc.workspace.threads import run_in_daemon_thread

pacing.SLOW_SECONDS = 0.001

async def main():
    async with anyio.create_task_group() as tasks:
        for _ in range(100):
            tasks.start_soon(run_in_daemon_thread, threading.Event().wait)
        while threading.active_count() <= 100:
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()
    print(threading.active_count(), await run_in_daemon_thread(lambda: "done"))

anyio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", script], timeout=60) == b"101 done\n"


async def test_only_a_few_calls_work_at_a_time(no_lapses):
    async with held_calls(20) as started:
        await until(lambda: len(started) >= CALLS_AT_A_TIME)
        await anyio.wait_all_tasks_blocked()
        assert len(started) == CALLS_AT_A_TIME
    assert len(started) == 20


async def test_calls_that_may_wait_hold_up_no_other(no_lapses):
    async with held_calls(20, may_wait=True) as started:
        await until(lambda: len(started) == 20)
        assert await run_in_daemon_thread(lambda: "done") == "done"


async def test_a_call_that_is_cancelled_while_it_gives_way_frees_its_place(no_lapses):
    ran = []
    with requests_first():
        async with anyio.create_task_group() as tasks:
            for _ in range(2 * CALLS_AT_A_TIME):
                tasks.start_soon(run_in_daemon_thread, partial(ran.append, True))
            await anyio.wait_all_tasks_blocked()
            tasks.cancel_scope.cancel()
    async with held_calls(CALLS_AT_A_TIME) as started:
        await until(lambda: len(started) == CALLS_AT_A_TIME)
    assert ran == []


async def test_requests_that_never_stop_do_not_stop_the_calls(monkeypatch):
    monkeypatch.setattr(pacing, "GIVE_WAY_SECONDS", 0)
    with anyio.fail_after(PATIENCE), requests_first():
        assert await run_in_daemon_thread(lambda: "done") == "done"


async def test_a_block_frees_its_place_when_it_fails(no_lapses):
    places = WorkSlots(1)
    with anyio.fail_after(PATIENCE):
        for _ in range(2):
            with pytest.raises(OSError, match="No start"):
                async with places.held():
                    raise OSError("No start")
