"""Sessions that have MCP servers."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from pi_rpc import SessionManager, create_agent_session
from pi_rpc.tools.tool import ToolCall
from pi_rpc.types.messages import text_of
from tests.support.sessions import Heard

SERVERS = Path(__file__).with_name("mcp_servers")
START_WAIT = "pi_rpc.session.mcp_servers.START_WAIT_SECONDS"
GOODBYE = "pi_rpc.tools.mcp.connection._GOODBYE_SECONDS"
RUN = "mcp__s__run"


def unruly(before="", pages=None, **entry):
    script = {"before": before, **({} if pages is None else {"pages": pages})}
    arguments = ["-I", "-S", str(SERVERS / "unruly.py"), json.dumps(script)]
    return {"command": sys.executable, "args": arguments, **entry}


def offer(name, **schema):
    return {"name": name, "inputSchema": {"type": "object", **schema}}


def write_servers(folder, **servers):
    folder.mkdir(exist_ok=True)
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


@asynccontextmanager
async def connected(project, entry=None, **options):
    """A session with no model, once its servers have started or failed. `entry` is server `s`."""
    manager = SessionManager.in_memory(project)
    async with create_agent_session(session_manager=manager, **options) as session:
        session.heard = Heard()
        session.subscribe(session.heard)
        session.services.mcp.add_servers({"s": entry} if entry else {})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(START_WAIT, 1000)
            await session.services.mcp.wait_for_tools()
            yield session


def mcp_tools(session):
    return [name for name in session.active_tools if name.startswith("mcp__")]


def problems(session):
    return [each.message for each in session.state().diagnostics]


async def result_of(session, tool, /, **arguments):
    found = next(each for each in session.tools if each.name == tool)
    return await found.execute(ToolCall("call", arguments, report=None))


async def text_from(session, tool, /, **arguments):
    return text_of((await result_of(session, tool, **arguments)).content)


async def run(session, code, tool=RUN):
    """What the expression comes to in an unruly server."""
    return await text_from(session, tool, code=code)
