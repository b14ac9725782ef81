"""Finds out, once for the process, which mechanism can confine commands here.

It imports little, so that a server can start the trial before its own imports.
"""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import Future
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from pi_rpc.launch import outside_project

if TYPE_CHECKING:
    from pi_rpc.types.state import SandboxMechanism

_TRIAL = "--unshare-pid --unshare-ipc --as-pid-1 --ro-bind / / --dev /dev --proc /proc /bin/sh -c :"
_TIMEOUT_SECONDS = 10


class ProbeResult(NamedTuple):
    mechanism: "SandboxMechanism"
    program: str = ""
    obstacle: str = ""
    """This says why there is no better mechanism."""


@cache
def start_probe() -> Future[ProbeResult]:
    """Begins the trial in a thread, so that it can overlap with other work."""
    future = Future[ProbeResult]()

    def run() -> None:
        try:
            future.set_result(_find())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="pi-rpc probe", daemon=True).start()
    return future


async def wait_for_probe() -> None:
    from pi_rpc.workspace.threads import run_in_daemon_thread

    if not start_probe().done():
        await run_in_daemon_thread(probe)


def probe() -> ProbeResult:
    """Returns the best mechanism. It blocks unless `wait_for_probe` has returned."""
    return start_probe().result()


def _find() -> ProbeResult:
    if sys.platform != "linux":
        return ProbeResult("none", obstacle="the sandbox needs Linux")
    folders = outside_project(os.get_exec_path(), ".")  # The model could put a `bwrap` there.
    program = shutil.which("bwrap", path=os.pathsep.join(folders))
    obstacle = _obstacle_of(program) if program else "bubblewrap is not installed"
    if program and not obstacle:
        return ProbeResult("bubblewrap", program)
    from pi_rpc.workspace.sandbox import landlock

    if landlock.version() >= landlock.WITH_TRUNCATE:
        return ProbeResult("landlock", obstacle=obstacle)
    return ProbeResult(
        "none", obstacle=f"{obstacle}, and Landlock (Linux 6.2 or later) is not available"
    )


def _obstacle_of(program: str) -> str:
    try:
        trial = subprocess.run(
            [program, *_TRIAL.split()],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap cannot start ({error})"
    said = trial.stderr.decode(errors="replace").strip().partition("\n")[0]
    cause = said or f"exit code {trial.returncode}"
    return f"bubblewrap cannot start ({cause})" if trial.returncode else ""
