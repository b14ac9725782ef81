"""An ACP client for the server in this process, and checks on all that an agent sends."""

import json
import os
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import anyio

from pi_rpc import ResourceLoader
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.abort import background_tasks
from tests.support.extensions import write_extension
from tests.support.memory_server import MemoryPeer
from tests.support.wire import PATIENCE, notification

PACKAGES = os.environ.get("ACP_PACKAGES")
"""A `node_modules` folder with acpx and ACP's SDK. Without it, the schema is not checked."""


@cache
def _definitions():
    schema = Path(PACKAGES, "@agentclientprotocol/sdk/schema/v1/schema.json")
    return json.loads(schema.read_text())["$defs"]


@cache
def _validator(method, is_result):
    from jsonschema import Draft202012Validator

    named = (
        name
        for name, each in _definitions().items()
        if each.get("x-method") == method and name.endswith("Response") == is_result
    )
    (name,) = named if method else ["Error"]
    return Draft202012Validator({"$defs": _definitions(), "$ref": f"#/$defs/{name}"})


def check_against_schema(message, answered_method):
    """By the method's own definition: the schema's root lets anything pass as an extension."""
    if "method" in message:
        _validator(message["method"], False).validate(message["params"])
    elif "error" in message:
        _validator(None, False).validate(message["error"])
    elif not answered_method.startswith("_"):
        _validator(answered_method, True).validate(message["result"])


def text(value):
    return {"type": "text", "text": value}


def selected(option):
    return {"outcome": {"outcome": "selected", "optionId": option}}


class AcpPeer(MemoryPeer):
    """`handlers` answer the agent's requests by method. An `OSError` is an error response."""

    def __init__(self, model, project):
        super().__init__(model, "lines", "acp")
        self.project = project
        self.session_id = None
        self.handlers = {}
        self._requests = {}
        self._known_sessions = set()

    def send(self, *messages):
        for each in messages:
            if "method" in each and "id" in each:
                self._requests[each["id"]] = each
                if each["method"] == "session/load":
                    self._known_sessions.add(each["params"]["sessionId"])
        super().send(*messages)

    async def next_message(self):
        if (message := await super().next_message()) is None:
            return None
        request = self._requests.get(message.get("id"), {})
        if PACKAGES:
            check_against_schema(message, request.get("method"))
        if "result" in message:
            self._known_sessions.add((request["params"] | message["result"]).get("sessionId"))
        elif "sessionId" in message.get("params", {}):
            assert message["params"]["sessionId"] in self._known_sessions, "not yet introduced"
            self._known_sessions.add(message["params"].get("update", {}).get("sessionId"))
        if handler := self.handlers.get(message.get("method")):
            try:
                outcome = {"result": handler(message["params"])}
            except OSError as error:
                outcome = {"error": {"code": -32603, "message": str(error)}}
            self.send({"jsonrpc": "2.0", "id": message["id"], **outcome})
        return message

    async def new_session(self, cwd=None, servers=()):
        opened = await self.call("session/new", cwd=str(cwd or self.project), mcpServers=servers)
        self.session_id = opened["sessionId"]
        return opened

    async def on_session(self, method, **params):
        return await self.call(method, sessionId=self.session_id, **params)

    def post_prompt(self, *blocks):
        prompt = [text(each) if isinstance(each, str) else each for each in blocks]
        return self.post("session/prompt", sessionId=self.session_id, prompt=prompt)

    async def prompt(self, *blocks):
        return (await self.result(self.post_prompt(*blocks)))["stopReason"]

    async def start_held_turn(self):
        id = self.post_prompt("Go")
        await self.until(lambda: "Working" in self.said())
        return id

    def cancel_turn(self):
        self.send(notification("session/cancel", sessionId=self.session_id))

    async def replayed(self):
        """Close the session and load it. Afterwards `received` starts with the replay."""
        await self.on_session("session/close")
        self.received.clear()
        return await self.on_session("session/load", cwd=str(self.project), mcpServers=[])

    def updates(self, *kinds):
        every = [message["params"] for message in self.sent_by_server("session/update")]
        own = [each["update"] for each in every if each["sessionId"] == self.session_id]
        return [each for each in own if not kinds or each["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk"):
        return "".join(each["content"].get("text", "") for each in self.updates(kind))

    def tool_calls(self):
        """Each as its updates have left it."""
        merged = {}
        for update in self.updates("tool_call", "tool_call_update"):
            is_known = update["toolCallId"] in merged
            assert is_known == (update["sessionUpdate"] == "tool_call_update")
            merged.setdefault(update["toolCallId"], {}).update(update)
        return list(merged.values())


@asynccontextmanager
async def acp_served(project, *replies, can=None, extension=None, session=True, **options):
    """Gives an initialized `AcpPeer`. `can` is its capabilities; `options` are the factory's."""
    if extension:
        path = write_extension(project.parent / "extension.py", extension)
        options["resource_loader"] = ResourceLoader(extensions=[path])
    with ScriptedModel(replies) as model:
        factory = SessionFactory(**{"environ": model.environment, **options})
        peer = AcpPeer(model, project)
        async with background_tasks() as tasks:
            await tasks.start(peer.serve, factory, Startup(cwd=project.parent))
            try:
                await peer.call("initialize", protocolVersion=1, clientCapabilities=can or {})
                if session:
                    await peer.new_session()
                yield peer
            finally:
                peer.handlers.clear()
                peer.close_input()
                with anyio.move_on_after(PATIENCE, shield=True):
                    await peer.until_the_end()
