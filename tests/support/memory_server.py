"""The whole server in this process, with memory in place of standard input and output."""

from collections import deque
from contextlib import asynccontextmanager

import anyio

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.server import Server
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.abort import background_tasks
from tests.support.wire import PATIENCE, Peer


class Pipe:
    """Each write is one read. An empty one ends it."""

    def __init__(self):
        self._chunks = deque()
        self._grew = anyio.Event()

    def write(self, data):
        self._chunks.append(data)
        self._grew.set()

    def read_ready(self):
        return self._chunks.popleft() if self._chunks else None

    async def wait_readable(self):
        while not self._chunks:
            self._grew = anyio.Event()
            await self._grew.wait()

    async def read(self):
        await self.wait_readable()
        return self._chunks.popleft() if self._chunks[0] else b""


class MemoryPeer(Peer):
    def __init__(self, model, framing, mode="native"):
        self._input, self._output = Pipe(), Pipe()
        self.speaks_native = mode == "native"
        super().__init__(self._input.write, self._output.read, framing)
        self.model = model
        self._mode = mode
        self._reading = anyio.Event()
        self._reading.set()
        self._output_is_closed = False

    def close_input(self):
        self._input.write(b"")

    def close_output(self):
        self._output_is_closed = True

    def stop_reading(self):
        self._reading = anyio.Event()

    def resume_reading(self):
        self._reading.set()

    async def serve(self, factory, startup, task_status):
        async with background_tasks() as tasks:
            transport = _Transport(self._input, self._write)
            self.server = Server(transport, factory, startup, tasks, self._mode)
            task_status.started()
            await self.server.run()
        self._output.write(b"")

    async def _write(self, data):
        if not self._reading.is_set():
            await self._reading.wait()
        if self._output_is_closed:
            raise BrokenPipeError
        self._output.write(data)


class _Transport:
    def __init__(self, input, write):
        self.wait_readable, self.read_ready = input.wait_readable, input.read_ready
        self.write = write


@asynccontextmanager
async def serving(peer, factory, startup):
    """Runs a `MemoryPeer`'s server, and sees it out at the end of the block."""
    async with background_tasks() as tasks:
        await tasks.start(peer.serve, factory, startup)
        try:
            yield
        finally:
            peer.resume_reading()
            peer.close_input()
            with anyio.move_on_after(PATIENCE, shield=True):
                await peer.until_the_end()


@asynccontextmanager
async def served(project, *replies, framing="lines", startup=None, **options):
    """Gives a `MemoryPeer` whose server has a scripted model. `options` are the factory's."""
    with ScriptedModel(replies) as model:
        factory = SessionFactory(**{"environ": model.environment, **options})
        peer = MemoryPeer(model, framing)
        async with serving(peer, factory, startup or Startup(cwd=project)):
            yield peer


def held(text="Working", gate="held"):
    """A reply that streams its text and then waits."""
    return {"text": text, "gateAfterText": gate}


async def start_held_run(peer, gate="held", **params):
    """Prompt, and give the run's id once its `held` reply has begun to arrive."""
    before = len(peer.deltas())
    started = await peer.call("session/prompt", text="Go", **params)
    await peer.model.reached(gate)
    await peer.until(lambda: len(peer.deltas()) > before)
    return started["runId"]
