"""The grep, find and ls tools.

A regular expression can run for ever while it holds the interpreter's lock, so that no thread
could be abandoned. The searching is therefore done by a child process: `search_worker`.
"""

import heapq
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from pi_rpc.launch import outside_project, python_command
from pi_rpc.tools.arguments import ToolArguments
from pi_rpc.tools.builtin_base import BuiltinTool, allowed_path, noting_unsaved, reporting_os_errors
from pi_rpc.tools.tool import ToolCall, ToolError
from pi_rpc.tools.truncation import list_result
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.path_patterns import places_of
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

_TIME_LIMIT_SECONDS = 60.0
_GREP_LIMIT = 100
_FIND_LIMIT = 1000
_LS_LIMIT = 500
_WORKER = python_command("pi_rpc.tools.search_worker", "-W", "ignore")


class GrepArguments(ToolArguments):
    pattern: str = Field(description="Python regular expression")
    path: str = Field(".", description="Directory or file")
    glob: str | None = Field(None, description="Only such files, as in *.{c,h} or src/**/*.py")
    ignore_case: bool | None = None
    literal: bool | None = Field(None, description="Take pattern as plain text")
    context: int | None = Field(None, ge=0, description="Lines to show around each match")
    limit: int = Field(_GREP_LIMIT, ge=1)


class FindArguments(ToolArguments):
    pattern: str = Field(description="*.py matches names at any depth; src/**/*.py matches paths")
    path: str = "."
    limit: int = Field(_FIND_LIMIT, ge=1)


class LsArguments(ToolArguments):
    path: str = "."
    limit: int = Field(_LS_LIMIT, ge=1)


async def _grep(workspace: Workspace, call: ToolCall) -> ToolResult:
    request = {"limit": _GREP_LIMIT, **call.arguments, "tool": "grep"}
    return await _search(workspace, request, call.hidden_paths, limit_detail="matchLimitReached")


async def _find(workspace: Workspace, call: ToolCall) -> ToolResult:
    request = {"limit": _FIND_LIMIT, **call.arguments, "tool": "find"}
    return await _search(workspace, request, call.hidden_paths, limit_detail="resultLimitReached")


async def _search(
    workspace: Workspace, request: JsonObject, hidden: Sequence[str], limit_detail: str
) -> ToolResult:
    name = request.get("path") or "."
    root = await allowed_path(workspace, request)
    with reporting_os_errors(f"search {name}"):
        secrets = list(workspace.options().secrets)
        denied = await run_in_daemon_thread(lambda: _places(hidden, str(workspace.cwd)))
        lines, facts = await _run_worker(
            workspace, {**request, "path": str(root), "denied": denied, "secrets": secrets}
        )
    if "error" in facts:
        raise ToolError(f"Cannot search {name}: {facts['error']}")
    notes, details = [], {}
    if "limitReached" in facts:
        notes.append(f"Stopped at {request['limit']} matches. Narrow the search, or raise limit.")
        details[limit_detail] = request["limit"]
    if "linesTruncated" in facts:
        notes.append("Long lines end in …; read shows them whole.")
        details["linesTruncated"] = True
    if "timedOut" in facts:
        notes.append(f"Gave up after {_TIME_LIMIT_SECONDS:g} s. Use a simpler pattern or a path.")
    if "denied" in facts:
        notes.append("Files that the user's rules keep from you were left out.")
    if "unreadable" in facts:
        notes.append("Some files could not be read.")
    return list_result(lines or ["No matches."], notes, details)


def _places(patterns: Sequence[str], cwd: str) -> list[tuple[str, str]]:
    return [place for each in patterns for place in places_of(each, cwd, restricts=True)]


async def _run_worker(workspace: Workspace, request: JsonObject) -> tuple[list[str], JsonObject]:
    """Returns the worker's lines of output, and the facts that it reported about them."""
    given = workspace.options().environment
    environment = {
        **(os.environ if given is None else given),
        "PYTHONPATH": os.pathsep.join(outside_project(sys.path, str(workspace.cwd))),
        "PI_RPC_SEARCH": json.dumps(request),  # Not an argument, which other users could see.
    }
    async with workspace.sandbox.spawn(
        _WORKER, cwd=Path("/"), variables=environment, timeout=_TIME_LIMIT_SECONDS
    ) as worker:
        output = b"".join([data async for data in worker]).decode(errors="replace")
        exit_code = await worker.wait()
    lines: list[str] = []
    facts: JsonObject = {"timedOut": True} if worker.timed_out else {}
    if exit_code and not worker.timed_out:
        facts["error"] = output.strip().rpartition("\n")[2] or f"exit code {exit_code}."
    for line in output.splitlines():
        with suppress(ValueError):  # Cut off by the time limit, or a stray warning.
            match json.loads(line):
                case str(text):
                    lines.append(text)
                case dict(fact):
                    facts |= fact
    return lines, facts


async def _ls(workspace: Workspace, call: ToolCall) -> ToolResult:
    name, limit = call.arguments.get("path") or ".", call.arguments.get("limit", _LS_LIMIT)
    path = await allowed_path(workspace, call.arguments)
    with reporting_os_errors(f"list {name}"):
        names = await run_in_daemon_thread(lambda: _first_names(path, limit + 1))
    if len(names) > limit:
        note = f"Stopped at {limit} entries. Raise limit to see more."
        return list_result(names[:limit], [note], {"entryLimitReached": limit})
    return list_result(names, [] if names else ["The directory is empty."], {})


def _first_names(directory: Path, count: int) -> list[str]:
    with os.scandir(directory) as entries:
        first = heapq.nsmallest(count, entries, key=lambda entry: (entry.name.lower(), entry.name))
    # Unlike the entry's own method, this does not raise for a link that leads round in a circle.
    return [entry.name + "/" * os.path.isdir(entry) for entry in first]  # noqa: PTH112


def _title(verb: str, arguments: JsonObject) -> str:
    place = f" in {arguments['path']}" if arguments.get("path") else ""
    return f"{verb} {arguments['pattern']}{place}"


GREP = BuiltinTool(
    name="grep",
    kind="search",
    description=(
        "Search text files line by line, giving `file:line: text` with files relative to path. "
        "Includes dotfiles; skips what .gitignore names."
    ),
    arguments=GrepArguments,
    run=noting_unsaved(_grep),
    title=lambda arguments: _title("Search for", arguments),
)

FIND = BuiltinTool(
    name="find",
    kind="search",
    description=(
        "Find files and directories by glob, relative to path. "
        "Includes dotfiles; skips what .gitignore names."
    ),
    arguments=FindArguments,
    run=_find,
    title=lambda arguments: _title("Find", arguments),
)


LS = BuiltinTool(
    name="ls",
    kind="read",
    description="List one directory, dotfiles included. Directories end in /.",
    arguments=LsArguments,
    run=_ls,
    title=lambda arguments: f"List {arguments.get('path') or '.'}",
)
