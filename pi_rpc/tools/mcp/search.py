"""Lets the model search for MCP tools and call them, when there are too many to declare.

Most APIs lose the prompt cache when the list of tools changes. So a tool that is found is never
declared: the model calls it through a second tool, and neither of the two ever changes.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from pi_rpc.tools.arguments import check_arguments, coerce
from pi_rpc.tools.mcp.names import PREFIX
from pi_rpc.tools.tool import CallSummary, Tool, ToolCall, ToolError
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.messages import text_block
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.threads import run_in_daemon_thread

SEARCH, CALL = "tool_search", "call_mcp_tool"
MOST_DECLARED_TOOLS = 40
MOST_DECLARED_BYTES = 40_000
_MOST_SHOWN, _MOST_NAMED = 5, 40
_MOST_SHOWN_BYTES = 20_000
_NAME_WEIGHT = 3
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]+")
_SEARCH_PARAMETERS: JsonObject = {
    "type": "object",
    "properties": {"query": {"type": "string", "description": "Keywords, or exact tool names"}},
    "required": ["query"],
}
_CALL_PARAMETERS: JsonObject = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "arguments": {"type": "object", "additionalProperties": True},
    },
    "required": ["name"],
}


def with_search(active: Mapping[str, Tool], named: Collection[str]) -> dict[str, Tool]:
    """Returns the tools with their exposure decided, and the pair if any is left to a search.

    `named` are the tools that the user asked for by name.
    """
    # A list that has the search tool is likely the list of all active tools, sent back to us.
    named = () if SEARCH in named else set(named)
    undecided = [t for name, t in active.items() if t.exposure == "auto" and name not in named]
    searched = {
        name
        for name, tool in active.items()
        if tool.exposure == "searchOnly" or (tool.exposure == "search" and name not in named)
    }
    if _are_too_many(undecided):
        searched.update(tool.name for tool in undecided)
    tools = {n: _exposed(tool, is_searched=n in searched) for n, tool in active.items()}
    if not searched:
        return tools
    served = {name: tool for name, tool in tools.items() if name.startswith(PREFIX)}
    return tools | {SEARCH: _search_tool(served), CALL: _call_tool(served)}


def without_search(active: Mapping[str, Tool]) -> dict[str, Tool]:
    """Returns the tools that can be declared, for a session that has no search."""
    usable = (tool for tool in active.values() if tool.exposure != "searchOnly")
    return {tool.name: _exposed(tool, is_searched=False) for tool in usable}


def _exposed(tool: Tool, *, is_searched: bool) -> Tool:
    if is_searched:
        return replace(tool, exposure="search")
    return tool if tool.is_declared else replace(tool, exposure="direct")


def _are_too_many(tools: Sequence[Tool]) -> bool:
    if len(tools) > MOST_DECLARED_TOOLS:
        return True
    return sum(len(encode_json(tool.spec)) for tool in tools) > MOST_DECLARED_BYTES


def _search_tool(tools: Mapping[str, Tool]) -> Tool:
    async def execute(call: ToolCall) -> ToolResult:
        ranked = await run_in_daemon_thread(partial(_ranked, tools, call.arguments["query"]))
        text = _described(ranked) if ranked else _nothing_found(tools)
        names = [tool.name for tool in ranked[:_MOST_SHOWN]]
        return ToolResult(content=[text_block(text)], details={"tools": names})

    return Tool(
        name=SEARCH,
        description="Find tools of the connected MCP servers that are not in your list. "
        f"Returns their names and parameters, for {CALL}.",
        parameters=_SEARCH_PARAMETERS,
        execute=execute,
        summarize=lambda arguments: CallSummary(f"Search tools: {arguments['query'][:100]}"),
        kind="search",
        read_only=True,
    )


def _call_tool(tools: Mapping[str, Tool]) -> Tool:
    def forward(arguments: JsonObject) -> tuple[Tool, JsonObject]:
        given = coerce(arguments, _CALL_PARAMETERS)
        name, inner = given.get("name"), given.get("arguments", {})
        if not isinstance(name, str) or name not in tools:
            raise ToolError(f"There is no MCP tool {str(name)[:100]!r}. Find one with {SEARCH}.")
        if not isinstance(inner, dict) or given.keys() - {"name", "arguments"}:
            raise ToolError("Nothing was run. Put the tool's arguments in the object `arguments`.")
        return tools[name], inner

    def check(arguments: JsonObject) -> JsonObject:
        forward(arguments)
        return arguments

    def summarize(arguments: JsonObject) -> CallSummary:
        tool, inner = forward(arguments)
        summary = tool.summarize and tool.summarize(check_arguments(tool, inner))
        return summary or CallSummary(tool.name)

    async def execute(call: ToolCall) -> ToolResult:
        # To run the tool from here would pass by its rules and hooks.
        raise ToolError(f"{CALL} only names another tool. Call that tool itself.")

    return Tool(
        name=CALL,
        description=f"Call a tool that {SEARCH} found, with arguments that fit its parameters.",
        parameters=_CALL_PARAMETERS,
        execute=execute,
        check_arguments=check,
        summarize=summarize,
        forward=forward,
    )


def _ranked(tools: Mapping[str, Tool], query: str) -> list[Tool]:
    """Returns the tools that the query names, or else those with its words, the rarest first."""
    if exact := [tools[name] for name in re.findall(r"\w+", query) if name in tools]:
        return list({tool.name: tool for tool in exact}.values())
    wanted = _words(query)
    weights: dict[str, dict[str, int]] = {}
    for name, tool in tools.items():
        about = " ".join([tool.description, *tool.parameters.get("properties", ())])
        in_name = dict.fromkeys(wanted & _words(name.removeprefix(PREFIX)), _NAME_WEIGHT)
        if found := dict.fromkeys(wanted & _words(about), 1) | in_name:
            weights[name] = found
    uses = Counter(word for found in weights.values() for word in found)

    def rank(name: str) -> tuple[float, int]:
        found = weights[name].items()
        return -sum(n * math.log(1 + len(tools) / uses[word]) for word, n in found), len(name)

    return [tools[name] for name in sorted(weights, key=rank)]


def _words(text: str) -> set[str]:
    """Returns the words in lower case, cut so that a singular and its plural are the same."""
    return {re.sub(r"(?<=\w{3})(ies|es|s|e|y)$", "", word.lower()) for word in _WORD.findall(text)}


def _described(ranked: Sequence[Tool]) -> str:
    lines: list[str] = []
    for tool in ranked[:_MOST_SHOWN]:
        line = encode_json(tool.spec).decode()
        if lines and sum(map(len, lines)) + len(line) > _MOST_SHOWN_BYTES:
            break
        lines.append(line)
    if others := [tool.name for tool in ranked[len(lines) :]]:
        some = ", ".join(others[:_MOST_NAMED])
        lines.append(f"{len(others)} more match. Search for a name to see its parameters: {some}")
    return "\n".join(lines)


def _nothing_found(tools: Mapping[str, Tool]) -> str:
    servers = Counter(name.removeprefix(PREFIX).partition("__")[0] for name in tools)
    counts = ", ".join(f"{server} ({count} tools)" for server, count in servers.items())
    return f"No tool matches. Try other words, or the name of a server: {counts}."
