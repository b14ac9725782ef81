import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pi_rpc.tools.tool import ToolError
from tests.support.mcp import GOODBYE, connected, mcp_tools, offer, problems, text_from

SERVER = "The MCP server 's' "
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "plain", "version": "1"},
    },
    "tools/list": {"tools": [offer("t")]},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
}


class Handler(BaseHTTPRequestHandler):
    """`server.faults` has, for a method, the (status, body) of its next few answers."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        method = request["method"]
        self.server.heard.append((method, self.headers["authorization"]))
        if faults := self.server.faults.get(method):
            self.answer(*faults.pop(0))
        elif "id" in request:
            self.answer(200, {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS[method]})
        else:
            self.answer(202, "")

    def do_DELETE(self):
        self.server.heard.append(("DELETE", self.headers["authorization"]))
        self.server.may_say_goodbye.wait()
        self.answer(200, "")

    def answer(self, status, body):
        if status is None:
            return
        self.send_response(status)
        self.send_header(
            "content-type", "text/html" if isinstance(body, str) else "application/json"
        )
        self.send_header("mcp-session-id", "one")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.faults, server.may_say_goodbye = [], {}, threading.Event()
        server.may_say_goodbye.set()
        server.handle_error = lambda *_: None
        server.entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp"}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_say_goodbye.set()
        server.shutdown()


def methods(server):
    return [method for method, _ in server.heard if "/initialized" not in method]


async def test_headers_are_sent_and_the_session_is_ended(project, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "abc")
    monkeypatch.setattr(GOODBYE, 1000)
    entry = server.entry | {"headers": {"Authorization": "Bearer ${TOKEN}"}}
    async with connected(project, entry) as session:
        assert await text_from(session, "mcp__s__t") == "done"
    assert methods(server) == ["initialize", "tools/list", "tools/call", "DELETE"]
    assert {token for _, token in server.heard} == {"Bearer abc"}


async def test_a_server_on_this_machine_is_not_reached_through_a_proxy(
    project, server, monkeypatch
):
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # It does not listen, so it refuses.
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        async with connected(project, server.entry) as session:
            assert problems(session) == []
            assert await text_from(session, "mcp__s__t") == "done"


async def test_closing_does_not_wait_for_a_server_that_hangs(project, server):
    server.may_say_goodbye.clear()
    async with connected(project, server.entry) as session:
        assert mcp_tools(session) == ["mcp__s__t"]
    assert mcp_tools(session) == []


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ((401, ""), "needs a sign-in. Run `pi-rpc login mcp:s`"),
        ((403, ""), "answered with HTTP 403. Check the credentials in its entry, or run"),
        ((404, ""), "answered with HTTP 404. Check the url"),
        ((503, {}), "answered with HTTP 503."),
        ((200, "<html>"), "answered with an error: Unexpected content type: text/html"),
        ((None, ""), "broke the connection: Server disconnected"),
    ],
)
async def test_a_refusal_at_the_start_says_what_to_do(project, server, fault, problem):
    server.faults = {"initialize": [fault] * 2, "server/discover": [fault]}
    async with connected(project, server.entry) as session:
        assert problems(session)[0].startswith(SERVER + problem)


async def test_an_address_or_a_header_that_fails_is_not_quoted(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hush@127.0.0.1:{unused.getsockname()[1]}/hush?key=hush"
        async with connected(project, {"url": url}) as session:
            session.services.mcp.add_servers({"t": {"url": url, "headers": {"X": "hush\nhush"}}})
            await session.services.mcp.wait_for_tools()
            unreached, unsent = problems(session)
    assert unreached.startswith(SERVER + "could not be reached: ")
    assert unsent.endswith("HTTP cannot carry its header 'X'.")
    assert "hush" not in unreached + unsent


@pytest.mark.parametrize("status", [400, 404])
async def test_a_forgotten_session_is_begun_again_and_the_call_sent_once_more(
    project, server, status
):
    async with connected(project, server.entry) as session:
        server.faults = {"tools/call": [(status, "")]}
        assert await text_from(session, "mcp__s__t") == "done"
        assert methods(server).count("initialize") == 2
        server.faults = {"tools/call": [(status, "")] * 2}
        with pytest.raises(ToolError, match="It has ended the session"):
            await text_from(session, "mcp__s__t")


@pytest.mark.parametrize(
    ("fault", "problem", "connections"),
    [
        ((500, ""), "answered with HTTP 500", 1),
        ((200, ["x" * 2000]), "sent a message of more than", 1),
        ((None, ""), "broke the connection", 2),
    ],
)
async def test_a_call_that_may_have_run_is_not_sent_again(
    project, server, monkeypatch, fault, problem, connections
):
    monkeypatch.setattr("pi_rpc.tools.mcp.http.MAX_MESSAGE_BYTES", 1000)
    async with connected(project, server.entry) as session:
        server.faults = {"tools/call": [fault]}
        with pytest.raises(ToolError, match=problem):
            await text_from(session, "mcp__s__t")
        assert methods(server).count("tools/call") == 1
        assert await text_from(session, "mcp__s__t") == "done"
        assert methods(server).count("initialize") == connections
