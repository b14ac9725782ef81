import json
from contextlib import ExitStack

import pytest

from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.testing import ScriptedModel
from pi_rpc.testing.loopback import serving
from tests.support.histories import user


class Asker(ModelRuntime):
    async def ask(self, messages=None, *, model=None, on_update=None, **fields):
        model = model or self.environment_model() or self.available()[0]
        fields.setdefault("system_prompt", "Be brief.")
        reply = Reply(model, on_update)
        request = ModelRequest(model=model, messages=messages or [user("Hello")], **fields)
        await self.stream(request, reply)
        return reply


@pytest.fixture
async def runtime(agent_dir):
    """Makes a runtime from an environment, the providers of models.json and auth.json."""
    made = []

    def make(environ=None, providers=None, auth=None):
        if providers is not None:
            (agent_dir / "models.json").write_text(json.dumps({"providers": providers}))
        if auth is not None:
            (agent_dir / "auth.json").write_text(json.dumps(auth))
        made.append(Asker(agent_dir, environ=environ or {}))
        return made[-1]

    yield make
    for each in made:
        await each.aclose()


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def scripted(servers):
    return lambda *replies, **options: servers.enter_context(ScriptedModel(replies, **options))


@pytest.fixture
def connect(scripted, runtime):
    """Makes a scripted model, and a runtime that talks to it."""

    def make(*replies, **options):
        server = scripted(*replies, **options)
        return runtime(server.environment), server

    return make


@pytest.fixture
def serve(servers, runtime):
    """Makes a runtime whose endpoint is a handler of HTTP requests."""

    def make(handler):
        url = servers.enter_context(serving(handler))
        return runtime({"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "k", "MODEL_ID": "plain"})

    return make


@pytest.fixture
def replay(serve):
    """Asks an endpoint that answers with exactly these bytes, and gives the reply."""

    async def ask(body, status=200, headers=None, **fields):
        async def handler(_, connection):
            await connection.start(status, headers or {"content-type": "text/event-stream"})
            await connection.write(body)
            await connection.finish()

        return await serve(handler).ask(**fields)

    return ask
