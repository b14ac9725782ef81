"""Runs the server on the process's standard streams, and makes it exit on time."""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from typing import NoReturn

import anyio

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.first_checkpoint import prepare_checkpoints
from pi_rpc.server.outbox import Tap
from pi_rpc.server.server import Server
from pi_rpc.server.stdio import PrivateStdio
from pi_rpc.server.warm_up import warm_up
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.timing import mark
from pi_rpc.workspace.processes import kill_process_groups

logger = logging.getLogger(__name__)

_SHUTDOWN_DEADLINE = 1.5
# After the deadline, a client that takes nothing for this long has stopped reading.
_LAST_WRITE_PATIENCE = 0.4
# A request that was sent at the spawn is in the pipe already, so this only has to let it be read.
_WARM_UP_WHEN_QUIET_FOR = 0.01
# While a thread works, the loop waits this long after each system call. Python's default is 5 ms.
_THREAD_SWITCH_SECONDS = 0.001


def serve(factory: SessionFactory, startup: Startup, mode: str, tap: Tap | None = None) -> NoReturn:
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    anyio.run(_serve, PrivateStdio(), factory, startup, mode, tap)
    raise AssertionError("the server leaves by itself")


async def _serve(
    stdio: PrivateStdio, factory: SessionFactory, startup: Startup, mode: str, tap: Tap | None
) -> None:
    server = None
    try:
        async with background_tasks() as tasks:
            server = Server(stdio, factory, startup, tasks, mode, tap)
            tasks.start_soon(_end_when, _watch_for_the_end(stdio, tap, server), server)
            tasks.start_soon(_warm_up_when_quiet, server)
            mark("start the server")
            with server.ending.calling(stdio.stop_waiting_for_hangup):
                await server.run()
    except BaseException:
        logger.exception("The server failed")
        _answer_and_leave(stdio, tap, server, 1)
    leave(stdio, tap, server.exit_status)


def _watch_for_the_end(stdio: PrivateStdio, tap: Tap | None, server: Server) -> asyncio.Event:
    """Returns an event that a signal or a hang-up sets. Either also starts the exit deadline."""
    loop, told_to_end = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, told_to_end.set)
        # The loop is still woken by the signal. This handler runs even while the loop is stalled.
        signal.signal(number, lambda *_: stdio.stop_waiting_for_hangup())

    def keep_deadline() -> None:
        if stdio.wait_for_hangup() == "output":  # The end of input is the reader's to find.
            loop.call_soon_threadsafe(told_to_end.set)
        time.sleep(_SHUTDOWN_DEADLINE)
        _answer_and_leave(stdio, tap, server, server.exit_status)

    # A thread, so that the deadline holds even if an extension has stalled the event loop.
    threading.Thread(target=keep_deadline, name="deadline", daemon=True).start()
    return told_to_end


async def _warm_up_when_quiet(server: Server) -> None:
    """Warms up after the first response, since the two compete for the interpreter."""
    with anyio.move_on_after(_WARM_UP_WHEN_QUIET_FOR):
        await server.outbox.first_written.wait()
    if server.heard_from_client:
        await server.outbox.first_written.wait()
        mark("write the first response")
    if not server.ending.aborted:
        sessions = server.dialect.connection.sessions
        await warm_up(sessions)
        mark("warm up")
        # This comes second, since it can go on while the model answers.
        await prepare_checkpoints(sessions)


async def _end_when(told: asyncio.Event, server: Server) -> None:
    await told.wait()
    server.ending.abort()


def _answer_and_leave(
    stdio: PrivateStdio, tap: Tap | None, server: Server | None, status: int
) -> NoReturn:
    """Exits without waiting for the event loop, but leaves no request unanswered."""
    try:
        if server:
            offset, rest = server.give_up(_LAST_WRITE_PATIENCE)
            kill_process_groups()  # They need not wait for a slow reader.
            stdio.write_last(offset, rest, _LAST_WRITE_PATIENCE)
    finally:
        leave(stdio, tap, status)


def leave(stdio: PrivateStdio, tap: Tap | None, status: int) -> NoReturn:
    """Exits at once. The interpreter's own exit would wait for threads and imports."""
    try:
        kill_process_groups()
        if tap:
            tap.leaving(status)
        stdio.restore()
    finally:
        os._exit(status)
