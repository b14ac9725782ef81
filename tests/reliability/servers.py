"""Real servers that start quickly, each on pipes of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import anyio

from tests.support.wire import Peer

ROOT = Path(__file__).parents[2]


class Server(Peer):
    def __init__(self, pid, input, output, reap):
        super().__init__(self._write_all, self._read_lines)
        self.pid, self.exit_status = pid, None
        self._input, self._output, self._reap = os.fdopen(input, "wb"), output, reap
        self._unfinished = b""

    async def prompt(self, text, **params):
        return await self.call("session/prompt", text=text, wait=True, **params)

    async def entries(self):
        page = await self.call("session/entries")
        entries = page["entries"]
        while "nextCursor" in page:
            page = await self.call("session/entries", cursor=page["nextCursor"])
            entries += page["entries"]
        return entries

    async def kill(self):
        """SIGKILL, and then read all that it had sent."""
        os.kill(self.pid, signal.SIGKILL)
        await self._see_out()

    async def leave(self):
        self._input.close()
        await self._see_out()

    def close(self):
        if self.exit_status is None:
            os.kill(self.pid, signal.SIGKILL)
            self._reap(self.pid)
        self._input.close()
        os.close(self._output)

    async def _see_out(self):
        await self.until_the_end()
        self.exit_status = self._reap(self.pid)

    def _write_all(self, data):
        self._input.write(data)
        self._input.flush()

    async def _read_lines(self):
        """Whole ones only, since a kill may cut the last."""
        pieces = [self._unfinished]
        while b"\n" not in pieces[-1]:
            await anyio.wait_readable(self._output)
            pieces.append(os.read(self._output, 1 << 20))
            if not pieces[-1]:
                return b""
        lines, _, self._unfinished = b"".join(pieces).rpartition(b"\n")
        return lines + b"\n"


class Servers:
    def __init__(self, control):
        self._control = control

    @contextmanager
    def start(self, project, environment, *flags, umask=0o022):
        (their_input, input), (output, their_output) = os.pipe(), os.pipe()
        order = {
            "cwd": str(project),
            "environment": os.environ | environment,
            "flags": list(map(str, flags)),
            "umask": umask,
        }
        pid = self._ask(order, their_input, their_output)
        os.close(their_input)
        os.close(their_output)
        with closing(Server(pid, input, output, reap=self._ask)) as server:
            yield server

    def _ask(self, order, *descriptors):
        data = json.dumps(order).encode() + b"\n"
        socket.send_fds(self._control, [data[:1]], descriptors)
        self._control.sendall(data[1:])
        return int(self._control.recv(64))


@contextmanager
def warm_servers():
    ours, theirs = socket.socketpair()
    argv = [sys.executable, "-m", "tests.reliability.warm_parent"]
    with subprocess.Popen(argv, cwd=ROOT, stdin=theirs, stdout=subprocess.PIPE), ours:
        theirs.close()
        yield Servers(ours)
