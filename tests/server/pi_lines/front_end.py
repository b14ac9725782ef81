"""A front end of pi's, for a server in this process or for any executable."""

import os
import subprocess
from contextlib import asynccontextmanager, contextmanager

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.testing import ScriptedModel
from tests.support.memory_server import MemoryPeer, serving
from tests.support.real_server import ProcessPeer


class SpeaksPi:
    """Makes a `Peer` send commands and read pi's records."""

    speaks_native = False

    def post(self, type, **fields):
        id = f"req-{next(self._ids)}"
        self.send({"id": id, "type": type, **fields})
        return id

    async def result(self, id):
        response = await self.response(id)
        assert response["success"] is True, response
        return response.get("data")

    async def error(self, id):
        response = await self.response(id)
        assert response["success"] is False, response
        return response["error"]

    def events(self, *types):
        return [record for record in self.received if record["type"] in types]

    def notifications(self):
        requests = self.events("extension_ui_request")
        return [(r["notifyType"], r["message"]) for r in requests if r["method"] == "notify"]

    async def run(self, message, **fields):
        """Prompt, and give the `agent_settled`."""
        before = len(self.events("agent_settled"))
        await self.call("prompt", message=message, **fields)
        return await self.event("agent_settled", before + 1)

    async def start_held_run(self, message="Go"):
        """Prompt, and return once the `held` reply has begun to arrive."""
        before = len(self.deltas())
        await self.call("prompt", message=message)
        await self.until(lambda: len(self.deltas()) > before)

    async def answer_dialog(self, **fields):
        """Answer the next request from an extension, and give it."""
        request = await self.event(
            "extension_ui_request", len(self.events("extension_ui_request")) + 1
        )
        self.send({"type": "extension_ui_response", "id": request["id"], **fields})
        return request

    def _note(self, record):
        if record["type"] == "response" and "id" in record:
            assert record["id"] not in self._responses, "a command was answered twice"
            self._responses[record["id"]] = record


class MemoryFrontEnd(SpeaksPi, MemoryPeer):
    pass


class ProcessFrontEnd(SpeaksPi, ProcessPeer):
    pass


@asynccontextmanager
async def served(project, *replies, startup=None, **options):
    """`options` are the factory's."""
    with ScriptedModel(replies) as model:
        factory = SessionFactory(environ=model.environment, **options)
        front = MemoryFrontEnd(model, "lines", "rpc")
        async with serving(front, factory, startup or Startup(cwd=project)):
            yield front


@contextmanager
def spawned(command, project, agent_dir, *flags):
    environment = {
        "PI_CODING_AGENT_DIR": str(agent_dir),
        "PI_OFFLINE": "1",
        "PI_SKIP_VERSION_CHECK": "1",
        # Nothing else is passed on, lest pi find a key to one of its many providers.
        **{name: os.environ[name] for name in ("PATH", "HOME", "NO_PROXY")},
    }
    with subprocess.Popen(
        [*command, "--mode", "rpc", *flags],
        cwd=project,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        try:
            yield ProcessFrontEnd(process, process.stdin, process.stdout, "lines")
        finally:
            process.kill()
