import socket
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from tests.support.mcp import SERVERS, connected, mcp_tools, problems, result_of, text_from

pytestmark = pytest.mark.slow

REAL = [sys.executable, str(SERVERS / "real.py")]


@pytest.fixture(scope="module")
def url():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        subprocess.Popen([*REAL, "http"], stdin=listener) as process,
    ):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process.kill()


async def check_results(session):
    add = next(each for each in session.tools if each.name == "mcp__s__add")
    assert (add.description, add.parameters["required"]) == ("Add two numbers.", ["a", "b"])
    result = await result_of(session, "mcp__s__add", a=2, b=3)
    assert result.content == [{"type": "text", "text": "5"}]
    assert result.details == {"server": "s", "tool": "add", "structuredContent": {"result": 5}}

    text, image = (await result_of(session, "mcp__s__mixed")).content
    assert text["text"] == "xxxxxxxxxx\n[Resource file:///note.txt]\nhéllo"
    assert image["mimeType"] == "image/gif"

    huge = await result_of(session, "mcp__s__huge")
    assert Path(huge.details["fullOutputPath"]).read_text() == "x" * 2_000_000
    assert (await result_of(session, "mcp__s__fail")).is_error
    assert (await result_of(session, "mcp__s__add", a="two")).is_error


async def check_cancellation(session):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(result_of, session, "mcp__s__hang")
        await result_of(session, "mcp__s__until", event="started")
        tasks.cancel_scope.cancel()
    assert await text_from(session, "mcp__s__until", event="cancelled") == "cancelled"


async def check_changes(session, name):
    await result_of(session, "mcp__s__grow", name=name)
    with anyio.fail_after(30):
        while f"mcp__s__{name}" not in mcp_tools(session):  # Over HTTP the news comes apart.
            await result_of(session, "mcp__s__add", a=1, b=1)
    assert await text_from(session, f"mcp__s__{name}") == "new"


@pytest.mark.parametrize("transport", ["stdio", "http", "stateless"])
async def test_a_real_server_is_listed_called_cancelled_and_followed(project, url, transport):
    entry = {
        "stdio": {"command": REAL[0], "args": REAL[1:]},
        "http": {"url": url},
        "stateless": {"url": url, "protocol": "2026-07-28"},
    }[transport]
    async with connected(project, entry) as session:
        assert problems(session) == []
        await check_results(session)
        await check_cancellation(session)
        await check_changes(session, f"grown_over_{transport}")
        assert problems(session) == []
