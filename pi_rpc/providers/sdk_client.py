"""Sends a prepared request, by itself or through Anthropic's or OpenAI's SDK.

Those two have the same public names. The SDK supplies the authentication and its headers, sends
the request and raises the errors. We give it the key and the address, so that it never looks for
its own, and a body of ready bytes.
"""

import ssl
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any, Protocol, cast

import anyio
import httpx2

from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.event_stream import Reader, read_events
from pi_rpc.providers.failures import classify_response, network_failure
from pi_rpc.providers.pools import Pools
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest, RequestMemo
from pi_rpc.providers.request_body import provider_json
from pi_rpc.types.jsonio import decode_json
from pi_rpc.workspace.hosts import proxy_for

NO_KEY = "none"
"""An SDK is given this when there is no key, or it would look for one. It is never sent."""

_JSON_HEADERS = {"accept": "application/json", "content-type": "application/json"}
_CONNECT_TIMEOUT_SECONDS = 15

Send = Callable[[httpx2.URL, bytes, dict[str, str], httpx2.Timeout], Awaitable[httpx2.Response]]
"""This returns the response whatever its status, since a hook is shown refusals too."""


class Sdk(Protocol):
    """Lists what we use of an SDK's client, such as `AsyncAnthropic` or `AsyncOpenAI`."""

    @property
    def post(self) -> Callable[..., Awaitable[Any]]: ...
    @property
    def user_agent(self) -> str: ...
    @property
    def auth_headers(self) -> Mapping[str, str]: ...
    @property
    def default_headers(self) -> Mapping[str, object]: ...
    def platform_headers(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class Post:
    """Holds one request as an API's module has prepared it, with the reader for its response."""

    url: httpx2.URL
    body: bytes
    headers: dict[str, str] = field(repr=False)
    reader: Reader


def sdk_headers(sdk: Sdk, access: Access) -> dict[str, str]:
    """Returns the headers that an SDK makes for itself and for the key, with lower-case names.

    Its `default_headers` would also hold what it found in the environment, such as
    `OPENAI_CUSTOM_HEADERS`, and that is not meant for every host.
    """
    own = {"user-agent": sdk.user_agent, **sdk.platform_headers()}
    own |= sdk.auth_headers if access.api_key else {}
    return _JSON_HEADERS | {name.lower(): value for name, value in own.items()}


class HttpClient:
    """Keeps the connections of one API, and turns a prepared request into a reply."""

    def __init__(self, *sdk_errors: type[Exception]) -> None:
        self.pools = Pools()
        self.sdk_errors = sdk_errors
        """An SDK raises these for a connection that fails, also while its response is read."""

    async def aclose(self) -> None:
        await self.pools.aclose()

    def refusal(self, response: httpx2.Response) -> Failure:
        """Returns the failure that a response with a bad status stands for."""
        return classify_response(response.status_code, response.content, response.headers)

    async def read(self, response: httpx2.Response, reader: Reader, reply: Reply) -> None:
        """Hands the events of a successful response to the reader."""
        await read_events(response, reader, reply)

    async def ask(
        self, post: Post, request: ModelRequest, reply: Reply, send: Send | None = None
    ) -> None:
        """Runs the hooks, sends the request and finishes the reply, or raises a failure."""
        reply.raw_stop_reason = ""  # An earlier try may have left its own.
        hooks, body, headers = request.hooks, post.body, post.headers
        if hooks.edit_payload:
            body = provider_json(await hooks.edit_payload(decode_json(body)))
        if hooks.edit_headers:
            headers = await hooks.edit_headers(headers)
        _check_headers(headers)
        idle_seconds = request.options.idle_timeout_ms / 1000 or None
        timeout = httpx2.Timeout(idle_seconds, connect=_CONNECT_TIMEOUT_SECONDS)
        try:
            response = await (send or self._send)(post.url, body, headers, timeout)
            try:
                if hooks.on_response:
                    await hooks.on_response(response.status_code, dict(response.headers))
                if not response.is_success:
                    await response.aread()
                    raise RequestFailedError(self.refusal(response))
                await self.read(response, post.reader, reply)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except self.sdk_errors as error:
            raise _connection_failure(error.__cause__ or error, post.url, idle_seconds) from None
        except (httpx2.RequestError, ssl.SSLError) as error:
            raise _connection_failure(error, post.url, idle_seconds) from None

    async def _send(
        self, url: httpx2.URL, body: bytes, headers: dict[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        pool = self.pools.for_url(str(url))
        outgoing = pool.build_request("POST", url, content=body, headers=headers, timeout=timeout)
        return await pool.send(outgoing, stream=True)


class SdkClient(HttpClient, ABC):
    """Asks every endpoint of one API. A subclass makes the SDK's client and the request."""

    package: ModuleType
    """This is the SDK's top-level module."""

    def __init__(self) -> None:
        super().__init__(self.package.APIConnectionError)
        self._sdks: dict[tuple[str, str | None], Sdk] = {}

    @abstractmethod
    def connect(self, base_url: str, api_key: str, pool: httpx2.AsyncClient) -> Sdk:
        """Returns the SDK's client for one address and key, with its own retries turned off."""

    @abstractmethod
    def prepare(
        self, sdk: Sdk, access: Access, request: ModelRequest, memo: RequestMemo, reply: Reply
    ) -> Post:
        """Returns the request to send, before any hook has edited it."""

    async def stream(
        self, request: ModelRequest, access: Access, memo: RequestMemo, reply: Reply
    ) -> None:
        sdk = self._sdk_for(access)
        post = self.prepare(sdk, access, request, memo, reply)
        await self.ask(post, request, reply, partial(send_through, self.package, sdk))

    async def aclose(self) -> None:
        self._sdks.clear()
        await super().aclose()

    def _sdk_for(self, access: Access) -> Sdk:
        identity = (access.base_url, access.api_key)
        if identity not in self._sdks:
            pool = self.pools.for_url(access.base_url)
            self._sdks[identity] = self.connect(access.base_url, access.api_key or NO_KEY, pool)
        return self._sdks[identity]


async def send_through(
    package: ModuleType,
    sdk: Sdk,
    url: httpx2.URL,
    body: bytes,
    headers: dict[str, str],
    timeout: httpx2.Timeout,
) -> httpx2.Response:
    """Sends a request with an SDK's client. With the first two arguments given, it is a `Send`."""
    # The SDK would put back what a hook removed, and add what it found in the environment.
    defaults = ("authorization", *map(str.lower, sdk.default_headers))
    options = {"headers": dict.fromkeys(defaults, package.omit) | headers, "timeout": timeout}
    try:
        response = await sdk.post(
            str(url), cast_to=httpx2.Response, content=body, stream=True, options=options
        )
    except package.APIStatusError as error:
        response = error.response
    return cast(httpx2.Response, response)


def _check_headers(headers: dict[str, str]) -> None:
    """Refuses values that the SDK would report as a broken connection, to be retried in vain."""
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            problem = "holds a line break, or another character that HTTP cannot carry"
            message = f"The header {name} {problem}. Check the key and the configured headers."
            raise RequestFailedError(Failure("auth", message))


def _connection_failure(
    cause: BaseException, url: httpx2.URL, idle_seconds: float | None
) -> RequestFailedError:
    host = url.netloc.decode()
    if isinstance(cause, httpx2.ReadTimeout | httpx2.WriteTimeout):
        return network_failure(f"{host} was silent for {idle_seconds:g} seconds.")
    reason = (str(cause) or type(cause).__name__).removesuffix(".")
    advice = "Check the network and the base URL."
    if proxy := proxy_for(str(url)):
        host += f" through the proxy {httpx2.URL(proxy).netloc.decode()}"  # It has no password.
        advice = "Check the proxy, or name the host in NO_PROXY."
    if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return network_failure(f"Could not connect to {host}: {reason}. {advice}")
    return network_failure(f"The connection to {host} broke: {reason}.")
