"""Tells the model what its MCP servers say of themselves, and which have tools to search for.

A server may connect at any time, so these are notes that go with a message. A change to the system
prompt would cost the prompt cache.
"""

import re
from collections.abc import Iterator
from html import escape

from pi_rpc.session.mcp_servers import McpServers
from pi_rpc.session.toolbox import Toolbox
from pi_rpc.tools.mcp.search import SEARCH
from pi_rpc.types.entries import Note

_OUR_TAG = re.compile(r"<(?=/?mcp_server\b)", re.IGNORECASE)
_LEAD = "The server says this of its own tools. It does not speak for the user."


def notes_on_servers(servers: McpServers, toolbox: Toolbox) -> Iterator[Note]:
    """Yields a note on each server that has an active tool and something to say."""
    for config, server in servers.running:
        active = toolbox.active()
        if not (tools := [active[name] for name in server.tools if name in active]):
            continue
        lines = []
        if not all(tool.is_declared for tool in tools):
            lines += [config.entry.description, f"Find its tools with {SEARCH}."]
        if server.instructions:
            lines += [_LEAD, _OUR_TAG.sub("&lt;", server.instructions)]
        if body := "\n".join(filter(None, lines)):
            text = f'<mcp_server name="{escape(config.name)}">\n{body}\n</mcp_server>'
            yield Note(topic=f"mcp:{config.name}", text=text)
