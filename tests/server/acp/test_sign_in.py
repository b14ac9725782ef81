"""Offering `pi-rpc login` to a client, and taking in what it stores."""

import json
import os

import anyio
import pytest

from pi_rpc.cli.arguments import parse_arguments
from tests.support.acp_client import acp_served

TERMINAL = {"auth": {"terminal": True}}
PROVIDER = """
def setup(pi):
    pi.register_provider("own", {
        "baseUrl": "http://127.0.0.1:9", "api": "anthropic-messages", "apiKey": "made-up",
        "models": [{"id": "m"}],
    })
"""


async def offered(peer, can):
    result = await peer.call("initialize", protocolVersion=1, clientCapabilities=can)
    (method,) = result["authMethods"]
    return method


def store_key(agent_dir):
    key = {"anthropic": {"type": "api_key", "key": "made-up"}}
    (agent_dir / "auth.json").write_text(json.dumps(key))


@pytest.mark.parametrize("can", [TERMINAL, {"_meta": {"terminal-auth": True}}])
@pytest.mark.parametrize("own_flags", [[], ["--mode", "acp", "--tools", "read"]])
async def test_a_client_with_a_terminal_is_offered_the_command(project, agent_dir, can, own_flags):
    async with acp_served(project, session=False) as peer:
        method = await offered(peer, can)
    arguments = parse_arguments([*own_flags, *method["args"]])
    assert (method["type"], arguments.command) == ("terminal", "login")
    assert arguments.agent_dir == str(agent_dir)


async def test_any_other_client_is_told_what_to_run(project):
    async with acp_served(project, session=False) as peer:
        method = await offered(peer, {"terminal": True})
        assert "type" not in method
        assert "pi-rpc login" in method["description"]
        assert await peer.call("authenticate", methodId=method["id"]) == {}


@pytest.mark.slow
async def test_a_session_is_refused_until_the_offered_command_has_stored_a_key(project):
    async with acp_served(project, environ={}, session=False) as peer:
        older = (await offered(peer, TERMINAL))["_meta"]["terminal-auth"]
        assert (await peer.refusal("session/new", cwd=str(project)))["code"] == -32000
        command = [older["command"], *older["args"], "anthropic"]
        await anyio.run_process(command, input=b"made-up", env={"HOME": os.environ["HOME"]})
        options = (await peer.new_session())["configOptions"]
        assert options[1]["currentValue"].startswith("anthropic/")


async def test_authenticate_gives_an_open_session_its_models(project, agent_dir):
    async with acp_served(project, environ={}) as peer:
        error = (await peer.response(peer.post("authenticate", methodId="login")))["error"]
        assert error["code"] == -32000
        assert "pi-rpc login" in error["message"]
        store_key(agent_dir)
        assert await peer.call("authenticate", methodId="login") == {}
        options = peer.updates("config_option_update")[-1]["configOptions"]
        assert options[1]["currentValue"].startswith("anthropic/")


async def test_an_extensions_provider_counts_as_credentials(project):
    async with acp_served(project, environ={}, can=TERMINAL, extension=PROVIDER) as peer:
        assert (await peer.on_session("_pi/state"))["model"]["provider"] == "own"
