"""MCP's reference servers, which `.ci/needs/mcp.sh` installs. The model is a scripted one."""

import json
import os
import socket
import subprocess
from contextlib import contextmanager

import anyio
import pytest

from pi_rpc.tools.tool import ToolError
from tests.support.mcp import START_WAIT, connected, mcp_tools, problems, result_of, text_from
from tests.support.sessions import said, scripted_session, sent

pytestmark = pytest.mark.slow

# The server would listen on every interface, so it is made to take our socket on loopback.
ON_STDIN = (
    "data:text/javascript,import {Server} from 'net'; const {listen} = Server.prototype;"
    "Server.prototype.listen = function (_, done) { return listen.call(this, {fd: 0}, done) }"
)
CALLS = {
    "echo": ({"message": "hi"}, "Echo: hi"),
    "get_annotated_message": ({"messageType": "error", "includeImage": True}, "Error"),
    "get_env": ({}, "PATH"),
    "get_resource_links": ({"count": 2}, "Read a link with mcp__s__read_mcp_resource"),
    "get_resource_reference": ({"resourceType": "Blob"}, "base64 blob"),
    "get_roots_list": ({}, "file://"),
    "get_structured_content": ({"location": "Chicago"}, "temperature"),
    "get_sum": ({"a": 1, "b": 2}, "is 3"),
    "get_tiny_image": ({}, "MCP logo"),
    "gzip_file_as_resource": ({"data": "data:text/plain,hi"}, "demo://resource/session/"),
    "read_mcp_resource": ({}, "demo://resource/dynamic/text/{resourceId}"),
    "toggle_simulated_logging": ({}, "Started"),
    "toggle_subscriber_updates": ({}, "Started"),
    "trigger_elicitation_request": ({}, "Name: Ada"),
    "trigger_long_running_operation": ({"duration": 0.02, "steps": 2}, "completed"),
    "trigger_url_elicitation": ({"url": "https://example.com/a", "errorPath": True}, "accept"),
}
PROMPTS = {
    "simple_prompt": "simple prompt",
    "args_prompt Paris Texas": "Paris, Texas",
    "completable_prompt name=Ada Sales": "promote Ada",
    "resource_prompt Text 2": "[Resource demo://resource/dynamic/text/2]",
}


def command(name, *arguments):
    if not (folder := os.environ.get("MCP_SERVERS")):
        pytest.skip("MCP_SERVERS is not set to the folder of MCP's reference servers")
    script = f"{folder}/server-{name}/dist/index.js"
    return {"command": os.environ["MCP_NODE"], "args": [script, *map(str, arguments)]}


@contextmanager
def serving(transport, listening):
    entry = command("everything", transport)
    argv = [entry["command"], "--import", ON_STDIN, *entry["args"]]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, stdin=listening, **quiet) as process:
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "http", "sse", "sse without a type"])
def everything(request):
    if request.param == "stdio":
        yield command("everything")
        return
    transport, path = ("streamableHttp", "/mcp") if request.param == "http" else ("sse", "/sse")
    with socket.create_server(("127.0.0.1", 0)) as listening, serving(transport, listening) as url:
        yield {"url": url + path} | ({} if " " in request.param else {"type": request.param})


async def wait_for_late_tools(session):
    """The server adds some tools once it knows what the client can do."""
    while "mcp__s__trigger_url_elicitation" not in mcp_tools(session):
        await text_from(session, "mcp__s__echo", message="Anything new?")


async def agreeable_user(dialog):
    if dialog.kind == "select":
        return dialog.options[0]
    return dialog.kind == "confirm" or ("Ada" if dialog.title.endswith(": String") else "")


async def test_all_that_the_everything_server_offers(project, everything, monkeypatch):
    monkeypatch.setattr(START_WAIT, 1000)
    reply = {"text": ".", "repeat": True}
    async with scripted_session(project, reply, ask_user=agreeable_user) as (session, model, _):
        session.services.mcp.add_servers({"s": everything})
        await session.services.mcp.wait_for_prompts()
        assert session.commands, problems(session)
        for typed, expected in PROMPTS.items():
            await session.prompt(f"/mcp__s__{typed}")
            assert expected in said(session)[-1]
        assert len(session.commands) == len(PROMPTS)
        assert sent(model.requests[-1]).count("Server Instructions") == 1
        await wait_for_late_tools(session)
        assert mcp_tools(session) == [f"mcp__s__{name}" for name in CALLS]
        (problem,) = problems(session)
        assert "'simulate-research-query' that is left out: it runs only as a task" in problem
        for name, (arguments, expected) in CALLS.items():
            assert expected in await text_from(session, f"mcp__s__{name}", **arguments), name
        pictured = await result_of(session, "mcp__s__get_tiny_image")
        assert [block["type"] for block in pictured.content] == ["text", "image"]
        for line in (await text_from(session, "mcp__s__read_mcp_resource")).splitlines():
            uri = line.split()[0].replace("{resourceId}", "1")
            text = await text_from(session, "mcp__s__read_mcp_resource", uri=uri)
            assert text.startswith(f"[Resource {uri}")


async def test_an_sse_server_that_restarts_is_connected_to_again(project):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        async with connected(project) as session:
            with serving("sse", listening) as url:
                session.services.mcp.add_servers({"s": {"url": f"{url}/sse", "type": "sse"}})
                await session.services.mcp.wait_for_tools()
            await session.services.mcp.running[0][1].over.wait()
            assert problems(session)[0] == "The MCP server 's' closed the connection."
            with serving("sse", listening):
                assert await text_from(session, "mcp__s__echo", message="hi") == "Echo: hi"


async def test_a_page_that_nobody_can_open_fails_the_call(project):
    async with connected(project, command("everything")) as session:
        await wait_for_late_tools(session)
        arguments = CALLS["trigger_url_elicitation"][0]
        with pytest.raises(ToolError, match="needs the user to open a page"):
            await text_from(session, "mcp__s__trigger_url_elicitation", **arguments)


async def test_the_filesystem_server_keeps_the_directory_that_it_was_given(project):
    (data := project / "data").mkdir()
    (project / "outside.txt").write_text("Not for the server.")
    note, moved = str(data / "a/note.txt"), str(data / "moved.txt")
    steps = [
        ("create_directory", {"path": str(data / "a")}, "created"),
        ("write_file", {"path": note, "content": "one"}, "wrote"),
        ("edit_file", {"path": note, "edits": [{"oldText": "one", "newText": "two"}]}, "+two"),
        ("read_file", {"path": note}, "two"),
        ("read_text_file", {"path": note}, "two"),
        ("read_media_file", {"path": note}, "two"),
        ("read_multiple_files", {"paths": [note]}, "two"),
        ("get_file_info", {"path": note}, "size: 3"),
        ("move_file", {"source": note, "destination": moved}, "moved"),
        ("list_directory", {"path": str(data)}, "moved.txt"),
        ("list_directory_with_sizes", {"path": str(data)}, "3 B"),
        ("directory_tree", {"path": str(data)}, json.dumps("moved.txt")),
        ("search_files", {"path": str(data), "pattern": "*.txt"}, moved),
        ("read_text_file", {"path": str(project / "outside.txt")}, "Access denied"),
        ("list_allowed_directories", {}, str(data)),
    ]
    async with connected(project, command("filesystem", data)) as session:
        assert problems(session) == []
        assert set(mcp_tools(session)) == {f"mcp__s__{name}" for name, _, _ in steps}
        for name, arguments, expected in steps:
            assert expected in await text_from(session, f"mcp__s__{name}", **arguments), name


async def test_the_filesystem_server_gets_the_project_if_it_was_given_nothing(project):
    async with connected(project, command("filesystem")) as session:
        with anyio.fail_after(30):  # It asks for the roots in the background.
            while str(project) not in await text_from(session, "mcp__s__list_allowed_directories"):
                pass
