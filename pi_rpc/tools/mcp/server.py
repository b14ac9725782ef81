"""Holds an MCP server's tools, prompts and problems, and reconnects to it."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import anyio
from anyio.abc import TaskGroup

from pi_rpc.tools.arguments import coerce
from pi_rpc.tools.mcp.endpoints import DisconnectedError, Endpoint, ServerError, SessionLostError
from pi_rpc.tools.mcp.names import tool_names
from pi_rpc.tools.mcp.results import (
    present,
    prompt_as_result,
    resource_as_result,
    resources_as_result,
)
from pi_rpc.tools.tool import CallSummary, Exposure, Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal, background_tasks
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.jsonio import JsonObject, without_surrogates
from pi_rpc.types.messages import UserBlock
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.redaction import redact
from pi_rpc.workspace.threads import run_in_daemon_thread
from pi_rpc.workspace.workspace import Workspace

if TYPE_CHECKING:
    from pi_rpc.tools.mcp.connection import McpConnection, ServerListing
    from pi_rpc.tools.mcp.elicitation import ServerQuestions
    from pi_rpc.tools.mcp.schemas import McpToolListing

_Send: TypeAlias = Callable[["McpConnection"], Awaitable[JsonObject]]

_READER = "read_mcp_resource"
_READER_PARAMETERS: JsonObject = {
    "type": "object",
    "properties": {
        "uri": {"type": "string"},
        "cursor": {"type": "string", "description": "For the next page of the list"},
    },
}
_MAX_INSTRUCTION_CHARS = 4096
_MAX_DESCRIPTION_CHARS = 300
_MAX_QUOTED_CHARS = 2000
_MAX_DEFECTS = 10


async def load_library() -> None:
    await run_in_daemon_thread(partial(import_module, "pi_rpc.tools.mcp.connection"))


class ServerHost(NamedTuple):
    """Holds what a session gives its servers."""

    tasks: TaskGroup
    workspace: Workspace
    on_change: Callable[[], None]


class McpPrompt(NamedTuple):
    """Holds a server's prompt, which the user calls as a slash command."""

    description: str
    arguments: Mapping[str, bool]
    """Says for each argument, in order, whether it is required."""
    source: str
    get: Callable[[dict[str, str]], Awaitable[Sequence[UserBlock]]]
    """Returns its content for the arguments, or raises `ToolError`."""


@dataclass
class _Connecting:
    connection: "McpConnection | None" = None
    failure: str = "was stopped."
    settled: anyio.Event = field(default_factory=anyio.Event)
    """This is set once the server has listed its tools, or has failed to."""
    over: anyio.Event = field(default_factory=anyio.Event)


class McpServer:
    """Connects at once. If the connection ends, the tools stay and the next call reconnects."""

    def __init__(
        self,
        name: str,
        host: ServerHost,
        *,
        prepare: Callable[[], Awaitable[Endpoint]],
        exposure: Callable[[str], Exposure | Literal["hidden"]],
        source: str,
    ) -> None:
        self.name = name
        self.tools: dict[str, Tool] = {}
        self.prompts: dict[str, McpPrompt] = {}
        self.instructions = ""
        self.failure: str | None = None
        """If the server is not connected, this says why."""
        self.warnings: list[str] = []
        self._host = host
        self._prepare = prepare
        self._exposure = exposure
        self._source = source
        self._reader: str | None = None
        self._stopping = AbortSignal()
        self._latest = self._start()

    @property
    def settled(self) -> anyio.Event:
        return self._latest.settled

    @property
    def over(self) -> anyio.Event:
        return self._latest.over

    def stop(self) -> None:
        self._stopping.abort()

    def _start(self) -> _Connecting:
        connecting = _Connecting()
        self._host.tasks.start_soon(self._run, connecting)
        return connecting

    async def _run(self, connecting: _Connecting) -> None:
        try:
            connecting.failure = await self._connect(connecting) or connecting.failure
        except ServerError as error:
            connecting.failure = str(error)
        except Exception as error:  # It must not take the session's other tasks with it.
            connecting.failure = self._quoted(f"failed: {describe_exception(error)}")
        finally:
            connecting.settled.set()
            connecting.over.set()
        if not self._stopping.aborted:
            self.failure = self._about(connecting.failure)
            self._host.on_change()

    async def _connect(self, connecting: _Connecting) -> str | None:
        """Runs a connection, and returns why it ended, or `None` if we ended it."""
        with self._stopping.scope():
            endpoint = await self._prepare()
            await load_library()
        if self._stopping.aborted:
            return None
        from pi_rpc.tools.mcp.connection import McpConnection

        workspace = self._host.workspace
        connecting.connection = connection = McpConnection(
            endpoint, workspace.environment, workspace.options().secrets, self._take_listing
        )
        async with background_tasks() as tasks:
            if endpoint.oauth:
                tasks.start_soon(_abort_when_cancelled, endpoint.oauth.abandoned)
            with connection.ending.following(self._stopping):
                await connection.run()
        if connection.failure is None:
            return None
        failure = self._quoted(str(connection.failure), endpoint.possible_tokens)
        printed = self._redacted(connection.printed, endpoint.possible_tokens).strip()
        printed = printed[-_MAX_QUOTED_CHARS:]
        return f"{failure} It last printed:\n{printed}" if printed else failure

    def _take_listing(self, listing: "ServerListing | None", found: Sequence[str]) -> None:
        problems = list(found)
        if listing is not None:
            problems += self._take_tools(listing)
            prompts = {each["name"]: each for each in reversed(listing.prompts)}
            names = tool_names(self.name, prompts)
            self.prompts = {names[name]: self._prompt(prompts[name]) for name in sorted(prompts)}
            said = self._redacted(listing.instructions).strip()
            cut = "\n[The rest is left out.]" if len(said) > _MAX_INSTRUCTION_CHARS else ""
            self.instructions = said[:_MAX_INSTRUCTION_CHARS] + cut
        if len(problems) > _MAX_DEFECTS:
            problems[_MAX_DEFECTS:] = [f"has {len(problems) - _MAX_DEFECTS} more such tools."]
        self.failure, self.warnings = None, [self._about(self._quoted(each)) for each in problems]
        self.settled.set()
        self._host.on_change()

    def _take_tools(self, listing: "ServerListing") -> list[str]:
        """Replaces the tools, and returns the problems of those that are left out."""
        by_name = {listed.name: listed for listed in reversed(listing.tools)}  # The first counts.
        adds_reader = listing.has_resources and _READER not in by_name
        names = tool_names(self.name, [*by_name, *[_READER] * adds_reader])
        tools, problems = [], []
        for name in sorted(names):
            if (exposure := self._exposure(name)) == "hidden":
                continue
            if (listed := by_name.get(name)) is None:
                tools.append(self._resource_tool(names[name], exposure))
            elif listed.defect:
                problems.append(f"has a tool {name[:100]!r} that is left out: {listed.defect}.")
            else:
                tools.append(self._tool(names[name], listed, exposure))
        self.tools = {tool.name: tool for tool in tools}
        self._reader = names[_READER] if adds_reader and names[_READER] in self.tools else None
        return problems

    def _tool(self, name: str, listed: "McpToolListing", exposure: Exposure) -> Tool:
        """Returns the tool. It is never `read_only`, since a server's claim cannot be checked."""

        async def execute(call: ToolCall) -> ToolResult:
            questions = self._questions(call)
            result = await self._request(lambda it: it.call(listed.name, call.arguments, questions))
            return await self._present(result, listed.name)

        return Tool(
            name=name,
            description=listed.description,
            parameters=listed.parameters,
            execute=execute,
            # The server checks them. Its patterns are not Python's, and could stall the loop.
            check_arguments=partial(coerce, schema=listed.parameters),
            summarize=lambda _: CallSummary(f"{self.name}: {listed.name}"),
            exposure=exposure if listed.is_declarable else "searchOnly",
        )

    def _resource_tool(self, name: str, exposure: Exposure) -> Tool:
        """Returns this server's own tool for resources, so that rules for the server cover it."""

        async def execute(call: ToolCall) -> ToolResult:
            if uri := call.arguments.get("uri"):
                read = await self._request(lambda it: it.read_resource(uri, self._questions(call)))
                return await self._present(resource_as_result(read), _READER)
            cursor = call.arguments.get("cursor") or None
            page = await self._request(lambda it: it.list_resources(cursor))
            clean = partial(redact, secrets=self._host.workspace.options().secrets)
            listed = await run_in_daemon_thread(partial(resources_as_result, page, clean))
            return await self._present(listed, _READER)

        def summarize(arguments: JsonObject) -> CallSummary:
            uri = arguments.get("uri")
            return CallSummary(f"{self.name}: {f'read {uri[:200]}' if uri else 'list resources'}")

        return Tool(
            name=name,
            description="Read a resource of this server. Without uri, list its resources.",
            parameters=_READER_PARAMETERS,
            execute=execute,
            summarize=summarize,
            exposure=exposure,
        )

    def _prompt(self, listed: JsonObject) -> McpPrompt:
        async def get(arguments: dict[str, str]) -> Sequence[UserBlock]:
            filled = await self._request(lambda it: it.get_prompt(listed["name"], arguments))
            if not filled["messages"]:
                raise ToolError(self._about("gave an empty prompt."))
            return (await self._present(prompt_as_result(filled), listed["name"])).content

        about = self._redacted(listed.get("description") or listed.get("title") or listed["name"])
        arguments = {
            without_surrogates(each["name"]): each.get("required", False)
            for each in listed.get("arguments", ())
        }
        return McpPrompt(
            " ".join(about.split())[:_MAX_DESCRIPTION_CHARS], arguments, self._source, get
        )

    def _questions(self, call: ToolCall) -> "ServerQuestions | None":
        from pi_rpc.tools.mcp.elicitation import ServerQuestions

        return ServerQuestions(self.name, call.ask, self._redacted) if call.ask else None

    async def _present(self, result: JsonObject, tool: str) -> ToolResult:
        workspace, details = self._host.workspace, {"server": self.name, "tool": tool}
        presenting = partial(
            present, result, details, workspace.options(), workspace.spill_dir, self._reader
        )
        return await run_in_daemon_thread(presenting)

    async def _request(self, send: _Send, *, may_repeat: bool = True) -> JsonObject:
        connecting = await self._connected()
        assert connecting.connection
        try:
            return await send(connecting.connection)
        except DisconnectedError as error:
            await connecting.over.wait()
            if may_repeat and isinstance(error, SessionLostError):
                return await self._request(send, may_repeat=False)
            raise ToolError(self._about(connecting.failure)) from None
        except ServerError as error:
            raise ToolError(self._about(self._quoted(str(error)))) from None

    async def _connected(self) -> _Connecting:
        if (connection := self._latest.connection) and connection.ending.aborted:
            await self.over.wait()
        if self.over.is_set() and not self._stopping.aborted:
            self._latest = self._start()
        connecting = self._latest
        await connecting.settled.wait()
        if connecting.over.is_set():
            raise ToolError(self._about(connecting.failure))
        return connecting

    def _about(self, problem: str) -> str:
        return about_server(self.name, problem)

    def _quoted(self, text: str, possible_tokens: Collection[str] = ()) -> str:
        return self._redacted(text, possible_tokens)[:_MAX_QUOTED_CHARS]

    def _redacted(self, text: str, possible_tokens: Collection[str] = ()) -> str:
        secrets = self._host.workspace.options().secrets
        return without_surrogates(redact(text, [*possible_tokens, *secrets]))


async def _abort_when_cancelled(signal: AbortSignal) -> None:
    try:
        await anyio.sleep_forever()
    finally:
        signal.abort()


def about_server(name: str, problem: str) -> str:
    return f"The MCP server '{name}' {problem}"
