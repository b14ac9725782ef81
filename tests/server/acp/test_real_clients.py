"""A real process under other people's clients, with every message checked against the schema."""

import json
import os
import shlex
from pathlib import Path

import anyio
import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.acp_client import PACKAGES, check_against_schema, selected, text
from tests.support.mcp import RUN, unruly
from tests.support.memory_server import held
from tests.support.real_server import SERVER
from tests.support.sessions import call, calls, failure

pytestmark = pytest.mark.skipif(
    not PACKAGES, reason="needs ACP_PACKAGES and ACP_NODE, as .ci/needs/acp.sh sets them"
)

AGENT = [*SERVER, "--mode", "acp"]
EDIT = call("edit", path="a.txt", edits=[{"oldText": "one", "newText": "two"}])


def check_exchange(messages):
    """Both directions, in order. Gives the methods that the agent used."""
    asked, used = {}, set()
    for message in messages:
        method, is_ours = message.get("method"), isinstance(message.get("id"), str)
        if method in ("session/update", "$/cancel_request") or (method and is_ours):
            used.add(method)
            check_against_schema(message, None)
        elif method:
            asked[message.get("id")] = method
        elif not is_ours:
            check_against_schema(message, asked[message["id"]])
    return used


class Client:
    def __init__(self):
        self.updates, self.working = [], anyio.Event()

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)
        if "Working" in self.said():
            self.working.set()

    async def request_permission(self, options, **_):
        return selected(next(each.option_id for each in options if each.kind == "allow_once"))

    async def read_text_file(self, path, **_):
        return {"content": Path(path).read_text() + "typed\n"}

    async def write_text_file(self, path, content, **_):
        Path(path).write_text(content)

    def said(self):
        chunks = (each for each in self.updates if each.session_update == "agent_message_chunk")
        return "".join(each.content.text for each in chunks)


def test_the_schema_check_can_fail():
    from jsonschema import ValidationError

    with pytest.raises(ValidationError):
        check_against_schema({"result": {"stopReason": "error"}}, "session/prompt")


@pytest.mark.slow
async def test_the_python_client_works_through_a_whole_session(project, caplog):
    import acp
    from acp.schema import ClientCapabilities, McpServerStdio

    (project / "a.txt").write_text("one\n")
    client, messages, cwd = Client(), [], str(project)
    can = ClientCapabilities(fs={"readTextFile": True, "writeTextFile": True})
    added = {"text": "Edited.", "expect": {"lastMessageContains": "42"}}
    replies = [calls(EDIT, call(RUN, code="6 * 7")), added, held(), failure(401)]
    with ScriptedModel(replies) as model:
        async with acp.spawn_agent_process(
            client,
            *AGENT,
            env=os.environ | model.environment,
            observers=[lambda event: messages.append(event.message)],
        ) as (agent, _):
            await agent.initialize(1, can)
            server = McpServerStdio(name="s", env=[], **unruly())
            id = (await agent.new_session(cwd, mcp_servers=[server])).session_id
            assert (await agent.prompt(id, [text("Edit")])).stop_reason == "end_turn"
            assert (project / "a.txt").read_text() == "two\ntyped\n"

            async def steer_and_cancel():
                await client.working.wait()
                await agent.ext_method("pi/steer", {"sessionId": id, "text": "Left"})
                await agent.cancel(id)

            async with anyio.create_task_group() as tasks:
                tasks.start_soon(steer_and_cancel)
                assert (await agent.prompt(id, [text("Go on")])).stop_reason == "cancelled"
            await agent.set_session_mode(id, "auto")
            await agent.set_config_option("mode", id, "ask")
            await agent.close_session(id)
            assert [each.title for each in (await agent.list_sessions(cwd)).sessions] == ["Edit"]
            client.updates.clear()
            await agent.load_session(cwd, id, [])
            assert client.said() == "Edited.Working"
            await agent.resume_session(id, cwd)
            with pytest.raises(acp.RequestError) as raised:
                await agent.prompt(id, [text("Again")])
            assert raised.value.code == acp.RequestError.auth_required().code
    assert check_exchange(messages) == {
        "session/update",
        "session/request_permission",
        "fs/read_text_file",
        "fs/write_text_file",
    }
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


async def acpx(project, *replies):
    """Its exit status, and the messages that passed."""
    command = [os.environ["ACP_NODE"], f"{PACKAGES}/.bin/acpx", "--cwd", str(project)]
    command += ["--agent", shlex.join(AGENT), "--approve-all", "--format", "json", "exec", "Go"]
    with ScriptedModel(replies) as model:
        ran = await anyio.run_process(command, env=os.environ | model.environment, check=False)
    return ran.returncode, [json.loads(line) for line in ran.stdout.splitlines()]


@pytest.mark.slow
async def test_acpx_edits_a_file_and_keeps_its_line_ends(project):
    (project / "a.txt").write_bytes(b"one\r\nend\r\n")
    status, messages = await acpx(project, calls(EDIT, thinking="Hm."), "Edited.")
    assert (status, messages[-1]["result"]) == (0, {"stopReason": "end_turn"})
    assert (project / "a.txt").read_bytes() == b"two\r\nend\r\n"
    assert check_exchange(messages) >= {"session/request_permission", "fs/write_text_file"}


@pytest.mark.slow
async def test_acpx_fails_when_the_run_does(project):
    status, messages = await acpx(project, failure(400, message="No good"))
    assert status == 1
    assert "No good" in messages[-1]["error"]["message"]
    assert check_exchange(messages) == {"session/update"}
