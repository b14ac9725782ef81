"""A session in this process, on a scripted model that refuses invalid requests."""

import inspect
import json
import shutil
from contextlib import asynccontextmanager
from dataclasses import replace

import anyio

from pi_rpc import ModelRuntime, SessionManager, SettingsManager, create_agent_session, tool
from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.session.summary_prompts import ROLE
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.messages import text_of
from tests.support.models import guess_model

NO_WAITS = {"retry": {"baseDelayMs": 0}}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def calls(*tool_calls, **more):
    """A scripted reply that calls tools."""
    return {"toolCalls": list(tool_calls), **more}


def failure(status, **more):
    """A scripted HTTP error."""
    return {"error": {"status": status, **more}}


def summary(text=None, **more):
    """A scripted reply that only a request for a summary takes. Put it before the others."""
    return {"text": text, "when": {"systemContains": ROLE}, **more}


def words(tokens, word="word"):
    """Text that starts with `word` and is estimated at this many tokens."""
    return word.ljust(4 * tokens, ".")


def write_settings(agent_dir, settings):
    (agent_dir / "settings.json").write_text(json.dumps(settings))


def transcript(messages):
    """Each message as (role, text)."""
    return [
        (each["role"], text_of(each.get("content", each.get("summary", each.get("output")))))
        for each in messages
    ]


def said(session, role="user"):
    """The text of each message of one role in the context."""
    return [text for each, text in transcript(session.messages) if each == role]


def kinds(entries):
    """The role of each entry's message, or else the entry's type."""
    return [each.get("message", {}).get("role", each["type"]) for each in entries]


def sent(request):
    """All the text of a request's messages."""
    return json.dumps(request.body["messages"], ensure_ascii=False)


def on_disk(session):
    """The session as it would be resumed if the process died now."""
    copy = shutil.copy(session.session_file, session.session_file.with_suffix(".copy"))
    with SessionManager.open(copy) as manager:
        return manager


def holding(project, *messages):
    """A stored session that starts with these messages."""
    manager = SessionManager.create(project)
    for message in messages:
        manager.append_message(message)
    return manager


def hook(session, name, function):
    """Handle a hook with a function of its event, plain or async. Gives the remover."""

    async def handle(event, signal):
        answer = function(event)
        return await answer if inspect.isawaitable(answer) else answer

    return session.services.extensions.hooks.add(name, Handler("test", handle))


class Door:
    """A place where work waits for the test. `wait` suits a hook, and `tool()` the model."""

    def __init__(self):
        self.reached = anyio.Event()
        self._opened = anyio.Event()

    def open(self):
        self._opened.set()

    async def wait(self, *_):
        self.reached.set()
        await self._opened.wait()

    def tool(self, name="door", **options):
        @tool(name=name, **options)
        async def pass_through():
            await self.wait()
            return f"through {name}"

        return pass_through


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

    def outline(self):
        """The types of the events, with the role of each message and without its pieces."""
        return [
            f"{event.type}:{event.message['role']}"
            if event.type in ("message_start", "message_end")
            else event.type
            for event in self
            if event.type != "message_update"
        ]

    async def until(self, type, count=1):
        """The `count`th event of a type, whether it has come already or is still to."""
        while len(self.of(type)) < count:
            await self._grew.wait()
        return self.of(type)[count - 1]


@asynccontextmanager
async def scripted_session(project, *replies, model=None, settings=None, window=None, **options):
    """Gives (session, scripted model, events). Pass `model` to build the script yourself.

    `settings` stand in for the file's. `window` is the size that the session believes in.
    """
    if settings is not None:
        options["settings_manager"] = SettingsManager.in_memory(settings)
    with model or ScriptedModel(replies, context_window=window) as model:
        if window:
            options["model"] = replace(guess_model(model.model), context_window=window)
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
