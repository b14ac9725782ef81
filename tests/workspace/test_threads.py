import contextvars
import subprocess
import sys

import pytest

from pi_rpc.workspace.threads import run_in_daemon_thread


async def test_the_function_sees_the_context_and_its_outcome_comes_back():
    variable = contextvars.ContextVar("variable")
    variable.set("value")
    assert await run_in_daemon_thread(variable.get) == "value"
    with pytest.raises(ZeroDivisionError):
        await run_in_daemon_thread(lambda: 1 / 0)


def test_stuck_threads_hold_up_neither_later_calls_nor_the_exit():
    script = """
import threading, anyio
from pi_rpc.workspace.threads import run_in_daemon_thread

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
