"""Starts servers in milliseconds, for tests. POSIX only.

Most of a fresh server's start is imports. Here one process does them once, and each server is a
fork of it that runs as `python -m pi_rpc` does, on its own streams, directory and environment:

    with Forker() as forker:
        server = forker.spawn(["--no-session"], cwd=project, env=env, stdio=(input, output, 2))
        server.wait()
"""

import gc
import json
import os
import runpy
import select
import signal
import site
import socket
import subprocess
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn, Self

import anyio

from pi_rpc.launch import make_sdk_imports_lazy, python_command

# What a server imports at its start or on first use.
_MODULES = (
    "pi_rpc.cli.main",
    "pi_rpc.cli.pi_arguments",
    "pi_rpc.cli.serve",
    "pi_rpc.cli.session_setup",
    "pi_rpc.server.native_dialect",
    "pi_rpc.server.serve",
    "pi_rpc.server.text_changes",
    "pi_rpc.session.rules.matching",
    "pi_rpc.tools.schema_validation",
    "pi_rpc.workspace.sandbox.enclosure",
    "pi_rpc.workspace.sandbox.watch",
    "pi_rpc.workspace.shell.command_line",
    "pi_rpc.workspace.walking",
    "anyio.streams.tls",
    "filelock",
    "httpcore2",
    "jsonschema",
)
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH")
_NUMBER_BYTES = 4


def bare_environment() -> dict[str, str]:
    """Returns the variables that a program needs in order to run, and no credentials."""
    passed = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    passed["PI_RPC_ACCEPT_NO_SANDBOX"] = "1"  # A test's events must not depend on the machine.
    # Or an installation made with `pip install --user` would be lost along with HOME.
    return {**passed, "PYTHONUSERBASE": site.getuserbase()}


class ForkedServer:
    """Offers as much of `subprocess.Popen` as a test needs. It leads its own process group."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self.pid = self._read_number()
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not select.select([self._line], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("pi-rpc", timeout or 0)
            with self._line:
                self.returncode = self._read_number()
        return self.returncode

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def _read_number(self) -> int:
        if not (data := self._line.recv(_NUMBER_BYTES, socket.MSG_WAITALL)):
            raise ChildProcessError("The process that forks servers has ended.")
        return int.from_bytes(data, signed=True)


class Forker:
    """Spawns servers by forking. Threads may share it. The first `spawn` waits for the imports."""

    def __enter__(self) -> Self:
        self._control, theirs = socket.socketpair()
        with theirs:
            self._parent = subprocess.Popen(
                python_command(__name__),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=bare_environment(),
                start_new_session=True,
            )
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the forking process. Servers that still run are left to their owners."""
        self._control.close()
        self._parent.kill()
        self._parent.wait()

    def spawn(
        self,
        flags: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdio: Sequence[int],
        umask: int | None = None,
    ) -> ForkedServer:
        """`env` is the whole environment. The server gets copies of the three descriptors."""
        line, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno(), *stdio])
        line.sendall(json.dumps([list(flags), str(cwd), dict(env), umask]).encode())
        line.shutdown(socket.SHUT_WR)
        return ForkedServer(line)


def _fork_on_request() -> None:
    control = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 4)[1]:
        if os.fork() == 0:
            try:
                control.detach()
                _watch_server(socket.socket(fileno=descriptors[0]), descriptors[1:])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _watch_server(line: socket.socket, stdio: Sequence[int]) -> None:
    """Only a parent can learn an exit status, so each server has one of its own."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (pid := os.fork()) == 0:
        _become_server(line, stdio)
    for descriptor in (0, *stdio):
        os.close(descriptor)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    line.sendall(status.to_bytes(_NUMBER_BYTES, signed=True))


def _become_server(line: socket.socket, stdio: Sequence[int]) -> NoReturn:
    status = 1
    try:
        os.setsid()
        with line, line.makefile("rb") as request:
            flags, cwd, env, umask = json.load(request)
            line.sendall(os.getpid().to_bytes(_NUMBER_BYTES))
        for target, descriptor in enumerate(stdio):
            os.dup2(descriptor, target)
            os.close(descriptor)
        # The parent's objects remember what kind of file was behind them.
        sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
        os.chdir(cwd)
        if umask is not None:
            os.umask(umask)
        os.environ.clear()
        os.environ.update(env)
        sys.argv = ["pi-rpc", *flags]
        runpy.run_module("pi_rpc", run_name="__main__")
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code))
    except BaseException:
        traceback.print_exc()
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


def _warm_up() -> None:
    """Does a server's imports in advance. It starts no thread, since a fork would lack it."""
    gc.disable()
    make_sdk_imports_lazy()
    from pi_rpc.providers.apis import import_sdk
    from pi_rpc.types.collector import freeze_for_good
    from pi_rpc.types.records import record_types

    for name in _MODULES:
        import_module(name)
    anyio.run(anyio.sleep, 0)  # This imports anyio's backend.
    import_sdk("anthropic-messages")
    for record in record_types():
        record.model_rebuild(raise_errors=False)
    freeze_for_good()
    gc.enable()


if __name__ == "__main__":
    _warm_up()
    _fork_on_request()
