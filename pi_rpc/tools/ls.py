"""The ls tool."""

import heapq
import os
from pathlib import Path

from pi_rpc.tools.definition import Definition, failing_as, field, fields, locate
from pi_rpc.tools.tool import ToolCall
from pi_rpc.tools.truncation import listing
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

_DEFAULT_LIMIT = 500


async def _run(workspace: Workspace, call: ToolCall) -> ToolResult:
    name, limit = call.arguments.get("path") or ".", call.arguments.get("limit", _DEFAULT_LIMIT)
    path = locate(workspace, name)
    with failing_as(f"list {name}"):
        names = await run_in_daemon_thread(lambda: _first_names(path, limit + 1))
    if len(names) > limit:
        note = f"Stopped at {limit} entries. Raise limit to see more."
        return listing(names[:limit], [note], {"entryLimitReached": limit})
    return listing(names, [] if names else ["The directory is empty."], {})


def _first_names(directory: Path, count: int) -> list[str]:
    with os.scandir(directory) as entries:
        first = heapq.nsmallest(count, entries, key=lambda entry: (entry.name.lower(), entry.name))
    # Unlike the entry's own method, this does not raise for a link that leads round in a circle.
    return [entry.name + "/" * os.path.isdir(entry) for entry in first]  # noqa: PTH112


LS = Definition(
    name="ls",
    kind="read",
    description="List one directory, dotfiles included. Directories end in /.",
    parameters=fields(
        [],
        path=field("string", default="."),
        limit=field("integer", minimum=1, default=_DEFAULT_LIMIT),
    ),
    run=_run,
    title=lambda arguments: f"List {arguments.get('path') or '.'}",
)
