"""A session in this process, on a scripted model that refuses invalid requests."""

import json
from contextlib import asynccontextmanager

import anyio

from pi_rpc import ModelRuntime, create_agent_session
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.messages import text_of

NO_WAITS = {"retry": {"baseDelayMs": 0}}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def calls(*tool_calls, **more):
    """A scripted reply that calls tools."""
    return {"toolCalls": list(tool_calls), **more}


def write_settings(agent_dir, settings):
    (agent_dir / "settings.json").write_text(json.dumps(settings))


def transcript(messages):
    """Each message as (role, text)."""
    return [
        (each["role"], text_of(each.get("content", each.get("summary", each.get("output")))))
        for each in messages
    ]


class Heard(list):
    """A listener that keeps the events, and can wait for one."""

    def __init__(self):
        super().__init__()
        self._grew = anyio.Event()

    def __call__(self, event):
        self.append(event)
        self._grew.set()
        self._grew = anyio.Event()

    def of(self, *types):
        return [event for event in self if event.type in types]

    async def until(self, type, count=1):
        """The `count`th event of a type, whether it has come already or is still to."""
        while len(self.of(type)) < count:
            await self._grew.wait()
        return self.of(type)[count - 1]


@asynccontextmanager
async def scripted_session(project, *replies, model=None, **options):
    """Gives (session, scripted model, events). Pass `model` to build the script yourself."""
    with model or ScriptedModel(replies) as model:
        runtime = ModelRuntime(environ=model.environment)
        try:
            async with create_agent_session(
                cwd=project, model_runtime=runtime, **options
            ) as session:
                heard = Heard()
                session.subscribe(heard)
                yield session, model, heard
        finally:
            await runtime.aclose()
