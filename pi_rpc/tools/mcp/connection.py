"""Runs a connection to a server, from the handshake to its end. Importing this module is slow."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distributions
from typing import TypeAlias, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client import MCPMessage, SendNext
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from pydantic import BaseModel, ValidationError

from pi_rpc.tools.mcp.calls import OpenCalls
from pi_rpc.tools.mcp.elicitation import ServerQuestions
from pi_rpc.tools.mcp.endpoints import (
    DisconnectedError,
    Endpoint,
    HttpTarget,
    NotStreamableError,
    ServerError,
    SessionLostError,
    Streams,
    UnauthorizedError,
)
from pi_rpc.tools.mcp.http import explain_http, open_http, open_sse
from pi_rpc.tools.mcp.oauth import explain_request
from pi_rpc.tools.mcp.outbox import never_blocking
from pi_rpc.tools.mcp.schemas import McpToolListing, read_tools
from pi_rpc.tools.mcp.stdio import StdioTransport
from pi_rpc.types.abort import AbortSignal, background_tasks
from pi_rpc.types.errors import describe_exception, describe_invalid
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.workspace.environment import Environment
from pi_rpc.workspace.threads import run_in_daemon_thread

_T = TypeVar("_T")
_Send: TypeAlias = Callable[[Client, Callable[[], None]], Awaitable[_T]]
"""Makes a request, given the client and what restarts the timeout."""

_VERSION = next((each.version for each in distributions(name="pi-rpc")), "unknown")
_GOODBYE_SECONDS = 0.4  # With the second that hooks get, within the 1.5 s of a shutdown.
_NOT_ABOUT_REVISIONS = (NotStreamableError, UnauthorizedError)
_STATELESS = "2026-07-28"
_MAX_TOOLS = 2000
_MAX_PROMPTS = 500
_MAX_PAGES_TO_OPEN = 5
_PROMPTS_SECONDS = 10
_RELIST_PAUSE_SECONDS = 0.25
_RELIST_WAIT_SECONDS = 2
_RELISTEN_PAUSE_SECONDS = 2


@dataclass(frozen=True)
class ServerListing:
    """Holds all that a server offers."""

    tools: Sequence[McpToolListing]
    prompts: Sequence[JsonObject]
    has_resources: bool
    instructions: str


class McpConnection:
    """Sends requests to a server. Each returns the protocol's result, or raises `ServerError`.

    `on_listed` is given each listing and its problems. The listing is `None` if it failed.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        environment: Environment,
        secrets: Collection[str],
        on_listed: Callable[[ServerListing | None, Sequence[str]], None],
    ) -> None:
        self.failure: ServerError | None = None
        self.ending = AbortSignal()
        """Abort this to end the connection."""
        self._endpoint = endpoint
        self._environment = environment
        self._secrets = secrets
        self._on_listed = on_listed
        self._stdio: StdioTransport | None = None
        self._client: Client | None = None
        self._tools: list[McpToolListing] = []
        self._calls = OpenCalls(endpoint.timeout)
        self._turn = anyio.Lock()
        self._over_sse = False
        self._stale = anyio.Event()
        self._relisted = anyio.Event()
        self._relisted.set()

    @property
    def printed(self) -> str:
        """Returns the last output of the server's process that was not an MCP message."""
        return self._stdio.tail.decode(errors="replace") if self._stdio else ""

    async def run(self) -> None:
        """Connects, and returns when the connection is over."""
        target = self._endpoint.target
        transport = target.transport if isinstance(target, HttpTarget) else None
        refusal = None
        # The older handshake is tried first, since old servers break on any other first request.
        for mode in ("auto",) if self._endpoint.stateless else ("legacy", "auto"):
            if not (self.ending.aborted or isinstance(refusal, _NOT_ABOUT_REVISIONS)):
                refusal = await self._connect(mode, over_sse=transport == "sse")
        if isinstance(refusal, NotStreamableError) and transport == "either":
            over_sse = await self._connect("legacy", over_sse=True)
            refusal = over_sse if isinstance(over_sse, UnauthorizedError) else refusal
        if refusal:
            self._fail(refusal)

    async def call(
        self, tool: str, arguments: JsonObject, questions: ServerQuestions | None
    ) -> JsonObject:
        async def send(client: Client, renew: Callable[[], None]) -> JsonObject:
            async def extend(progress: float, total: float | None, message: str | None) -> None:
                renew()

            return _plain(await client.call_tool(tool, arguments, progress_callback=extend))

        result = await self._request(send, questions)
        with anyio.move_on_after(_RELIST_WAIT_SECONDS), self.ending.scope():
            await self._relisted.wait()  # If the call changed the tools, the next turn has them.
        return result

    async def read_resource(self, uri: str, questions: ServerQuestions | None) -> JsonObject:
        return _plain(await self._request(lambda client, _: client.read_resource(uri), questions))

    async def list_resources(self, cursor: str | None) -> JsonObject:
        """Returns a page of resources. The first has the templates too."""

        async def send(client: Client, renew: Callable[[], None]) -> JsonObject:
            page: JsonObject = {}
            if cursor is None:
                with suppress(MCPError):  # A server need not have this method.
                    page = _plain(await client.list_resource_templates())
                    page.pop("nextCursor", None)
            try:
                return page | _plain(await client.list_resources(cursor=cursor))
            except MCPError as error:
                if error.code != types.METHOD_NOT_FOUND:
                    raise
                return page

        return await self._request(send, None)

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> JsonObject:
        return _plain(
            await self._request(lambda client, _: client.get_prompt(name, arguments), None)
        )

    async def _request(self, send: _Send[_T], questions: ServerQuestions | None) -> _T:
        """Sends a request. Calls take turns if we could not tell which one a question is about."""
        assert self._client, "nothing is offered before the handshake"
        has_one_stream = self._stdio is not None or self._over_sse
        must_wait = questions and has_one_stream and self._client.protocol_version < _STATELESS
        async with self._turn if must_wait else nullcontext():
            if self.ending.aborted:
                raise SessionLostError("closed the connection.")
            return await self._send(self._client, send, questions)

    async def _send(self, client: Client, send: _Send[_T], questions: ServerQuestions | None) -> _T:
        try:
            with self._calls.making(questions) as renew:
                try:
                    return await send(client, renew)
                except MCPError as error:
                    if error.code != types.URL_ELICITATION_REQUIRED:
                        raise
                    await self._have_pages_opened(error)
                return await send(client, renew)
        except Exception as error:
            explained = self._explain(error)
            if isinstance(explained, DisconnectedError):
                self._fail(explained)
            raise explained from None

    async def _have_pages_opened(self, error: MCPError) -> None:
        """Asks the user to open the pages without which the server will not take a request."""
        wanted = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
        for page in wanted[:_MAX_PAGES_TO_OPEN]:
            if (await self._calls.answer(_plain(page)))["action"] != "accept":
                raise ServerError("first needs the user to open a page, which was not agreed to.")

    def _fail(self, error: ServerError) -> None:
        if not self.ending.aborted:
            self.failure = error
            self.ending.abort()

    async def _connect(self, mode: str, *, over_sse: bool) -> ServerError | None:
        """Returns the error if the server refused this way of connecting, and another may do."""
        refusal, timeout = None, self._endpoint.timeout
        try:
            with anyio.move_on_after(timeout) as limit, ExitStack() as opening:
                opening.enter_context(self.ending.calling(limit.cancel))
                async with self._transport(over_sse=over_sse) as streams:
                    opening.close()
                    limit.deadline = float("inf")
                    # Under a cancellation or an error, the library's goodbye has no deadline.
                    try:
                        with self.ending.scope():
                            await self._run_client(streams, mode)
                    except Exception as error:
                        refusal = self._explain(error)
                        is_answer = type(_first_error(error)) is MCPError
                        if self._client or not (
                            is_answer or isinstance(refusal, NotStreamableError)
                        ):
                            self._fail(refusal)
                    limit.deadline = anyio.current_time() + _GOODBYE_SECONDS
            if limit.cancelled_caught and refusal is None:
                self._fail(self._explain(TimeoutError()))
        except Exception as error:
            refusal = refusal or self._explain(error)
            if self._client or not over_sse:
                self._fail(refusal)
        return None if self.ending.aborted else refusal

    def _transport(self, *, over_sse: bool) -> AbstractAsyncContextManager[Streams]:
        target, self._over_sse = self._endpoint.target, over_sse
        if isinstance(target, HttpTarget):
            return open_sse(target, self._fail) if over_sse else open_http(target)
        self._stdio = StdioTransport(target, self._fail)
        return self._stdio.open(self._environment)

    async def _run_client(self, streams: Streams, mode: str) -> None:
        client = Client(
            never_blocking(streams, self._fail),
            mode=mode,
            client_info=types.Implementation(name="pi-rpc", version=_VERSION),
            message_handler=self._on_message,
            list_roots_callback=self._roots if self._endpoint.roots else None,
            elicitation_callback=self._elicit,
            middleware=[self._read_tool_page],
            validate_tool_results=False,
        )
        with anyio.fail_after(self._endpoint.timeout) as starting:
            async with client as self._client, background_tasks() as tasks:
                await self._list(client)
                starting.deadline = float("inf")
                tasks.start_soon(self._listen, client)
                await self._keep_listing(client)

    async def _list(self, client: Client) -> None:
        has, problems = client.server_capabilities, list[str]()
        self._tools = []
        if has.tools:
            problems += await self._list_tools(client)
        elif not (has.prompts or has.resources):
            with suppress(MCPError):  # Some servers have tools, and declare nothing.
                problems += await self._list_tools(client)
        prompts: list[JsonObject] = []
        if has.prompts:
            try:
                prompts = await self._list_prompts(client)
            except (MCPError, TimeoutError, ValidationError) as error:
                problems.append(f"has no usable prompts. Asked for them, it {self._explain(error)}")
        tools, instructions = self._tools[:_MAX_TOOLS], client.instructions or ""
        self._on_listed(ServerListing(tools, prompts, bool(has.resources), instructions), problems)

    async def _list_tools(self, client: Client) -> list[str]:
        """Requests every page, which `_read_tool_page` collects, and returns the problems."""
        cursor = None
        for _ in range(_MAX_TOOLS):
            cursor = (await client.list_tools(cursor=cursor)).next_cursor
            if not cursor or len(self._tools) > _MAX_TOOLS:
                break
        if cursor or len(self._tools) > _MAX_TOOLS:
            return [f"lists more than {_MAX_TOOLS} tools or pages. Some are left out."]
        return []

    async def _list_prompts(self, client: Client) -> list[JsonObject]:
        prompts: list[JsonObject] = []
        cursor = None
        # It ends before the start does, so that a failure here does not cost the tools.
        with anyio.fail_after(min(_PROMPTS_SECONDS, self._endpoint.timeout / 2)):
            while len(prompts) < _MAX_PROMPTS:
                page = await client.list_prompts(cursor=cursor)
                prompts += map(_plain, page.prompts)
                if not (cursor := page.next_cursor):
                    break
        return prompts[:_MAX_PROMPTS]

    async def _read_tool_page(self, message: MCPMessage, call_next: SendNext) -> JsonObject:
        """Reads the tools before the library does, since it refuses a page for one bad tool."""
        result = await call_next(message)
        if message.method != "tools/list" or not isinstance(result.get("tools"), list):
            return result
        listed = result["tools"][: _MAX_TOOLS + 1]
        tools = await run_in_daemon_thread(partial(read_tools, listed, self._secrets))
        self._tools += tools
        sound = [each for each in tools if not each.defect]
        return result | {"tools": [{"name": t.name, "inputSchema": t.parameters} for t in sound]}

    async def _keep_listing(self, client: Client) -> None:
        while True:
            await self._stale.wait()
            self._stale, relisted = anyio.Event(), self._relisted
            try:
                with anyio.fail_after(self._endpoint.timeout):
                    await self._list(client)
            except Exception as error:
                problem = f"changed its tools. Asked for them, it {self._explain(error)}"
                self._on_listed(None, [problem])
            relisted.set()
            await anyio.sleep(_RELIST_PAUSE_SECONDS)

    async def _listen(self, client: Client) -> None:
        """Subscribes to changes, which a stateless server announces only on request."""
        has = client.server_capabilities
        tools, prompts = (bool(each and each.list_changed) for each in (has.tools, has.prompts))
        with suppress(ListenNotSupportedError, MCPError, SubscriptionLost):
            while tools or prompts:
                listening = client.listen(tools_list_changed=tools, prompts_list_changed=prompts)
                async with listening as changes:
                    self._note_change()
                    with suppress(SubscriptionLost):
                        async for _ in changes:
                            self._note_change()
                await anyio.sleep(_RELISTEN_PAUSE_SECONDS)

    async def _on_message(self, message: object) -> None:
        if isinstance(
            message, types.ToolListChangedNotification | types.PromptListChangedNotification
        ):
            self._note_change()

    def _note_change(self) -> None:
        if not self._stale.is_set():
            self._stale.set()
            self._relisted = anyio.Event()

    async def _roots(self, context: object) -> types.ListRootsResult:
        roots = [{"uri": root.as_uri()} for root in self._endpoint.roots]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        return types.ElicitResult.model_validate(await self._calls.answer(_plain(params)))

    def _explain(self, error: BaseException) -> ServerError:
        oauth = self._endpoint.oauth
        match error := _first_error(error):
            case ServerError():
                return error
            case (OAuthError() as denial) | MCPError(__cause__=OAuthError() as denial) if oauth:
                return explain_request(denial, oauth.stored)
            case TimeoutError() | RequestTimeoutError():
                seconds = self._endpoint.timeout
                return ServerError(f"did not answer within its timeout of {seconds:g} seconds.")
            case (httpx2.RequestError() as cause) | MCPError(
                __cause__=httpx2.RequestError() as cause
            ):
                return explain_http(cause)
            case ConnectionClosedError():
                return DisconnectedError("closed the connection.")
            case MCPError():
                return ServerError(f"answered with an error: {error.message}")
            case ValidationError():
                return ServerError(f"gave an answer that is not MCP: {describe_invalid(error)}")
        return ServerError(f"failed: {describe_exception(error)}")


def _plain(value: BaseModel) -> JsonObject:
    return value.model_dump(by_alias=True, exclude_none=True)


def _first_error(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
