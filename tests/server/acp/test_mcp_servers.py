"""The prompts and questions of an MCP server that the client has named."""

import pytest

from tests.support.acp_client import acp_served, selected
from tests.support.mcp import RUN, unruly
from tests.support.sessions import call, calls

pytestmark = pytest.mark.slow

PROMPTS = """
handlers["initialize"] = lambda params: initialize(params) | {"capabilities": {"prompts": {}}}
handlers["prompts/list"] = lambda params: {"prompts": [{"name": "greet"}]}
said = {"role": "user", "content": {"type": "text", "text": "Greet the server"}}
handlers["prompts/get"] = lambda params: {"messages": [said]}
"""
FORM = {
    "message": "Choose.",
    "requestedSchema": {
        "type": "object",
        "properties": {"colour": {"type": "string", "enum": ["red", "blue"]}},
        "required": ["colour"],
    },
}


async def test_a_prompt_becomes_a_command_when_its_server_connects(project):
    reply = {"text": "Hello.", "expect": {"contains": "Greet the server"}}
    async with acp_served(project, reply, session=False) as peer:
        await peer.new_session(servers=[{"name": "s", **unruly(PROMPTS)}])
        await peer.until(lambda: "mcp__s__greet" in str(peer.updates("available_commands_update")))
        assert await peer.prompt("/mcp__s__greet") == "end_turn"


async def test_a_servers_question_reaches_the_editor(project):
    code = f"send(id='q', method='elicitation/create', params={FORM}) or sys.stdin.readline()"
    replies = calls(call(RUN, code=code)), {"text": ".", "expect": {"lastMessageContains": "blue"}}
    async with acp_served(project, *replies, permissions="auto", session=False) as peer:
        peer.handlers["session/request_permission"] = lambda params: selected("1")
        await peer.new_session(servers=[{"name": "s", **unruly()}])
        assert await peer.prompt("Go") == "end_turn"
