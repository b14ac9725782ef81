"""A server on the mcp package. With the argument `http`, its stdin is the socket to serve."""

import base64
import socket
import sys

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import EmbeddedResource, TextResourceContents

DOT = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
server = MCPServer("real", log_level="ERROR")
started, cancelled = anyio.Event(), anyio.Event()


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def mixed():
    note = TextResourceContents(uri="file:///note.txt", text="héllo")
    image = Image(data=base64.b64decode(DOT), format="gif")
    return ["x" * 10, image, EmbeddedResource(type="resource", resource=note)]


@server.tool()
def huge():
    return "x" * 2_000_000


@server.tool()
def fail():
    raise RuntimeError("on purpose")


@server.tool()
async def hang():
    started.set()
    try:
        await anyio.sleep_forever()
    finally:
        cancelled.set()


@server.tool()
async def until(event: str):
    global started, cancelled
    await (started if event == "started" else cancelled).wait()
    if event == "cancelled":
        started, cancelled = anyio.Event(), anyio.Event()
    return event


@server.tool()
async def grow(name: str, context: Context):
    server.add_tool(lambda: "new", name=name)
    await context.notify_tools_changed()
    await context.session.send_tool_list_changed()
    return "grown"


if sys.argv[1:] == ["http"]:
    import uvicorn

    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=0)])
else:
    server.run()
