"""Downloads a URL from an address that has been checked. Importing this is slow.

Each request goes straight to a new transport. There is no client, so nothing keeps cookies, reads
.netrc or follows a redirect unchecked.
"""

import socket
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from email.message import Message
from functools import partial
from ipaddress import ip_address
from itertools import chain, zip_longest
from urllib.parse import urljoin

import httpx2

from pi_rpc.tools.fetch.permit import Admit, Permit
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.urls import Address, Url
from pi_rpc.workspace.hosts import UnusableProxyError, proxy_for
from pi_rpc.workspace.http import certificates
from pi_rpc.workspace.threads import run_in_daemon_thread

MAX_BODY_BYTES = 5 * 1024 * 1024
MAX_REDIRECTS = 10
_NEXT_ADDRESS_SECONDS = 4
_HEADERS = {
    "User-Agent": "pi-rpc",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
# Stacked encodings can take any time to give one byte, and the loop would wait for them.
_ENCODINGS = ("", "identity", "gzip", "deflate", "utf-8", "none")
_TEXT_ENDINGS = ("json", "jsonl", "xml", "javascript", "ecmascript", "yaml", "toml", "/x-sh", "sql")
UNKNOWN_TYPES = ("", "application/octet-stream", "binary/octet-stream")


@dataclass(frozen=True)
class Download:
    url: Url
    """This is where the last redirect led."""
    status: int
    media_type: str
    charset: str | None
    body: bytes
    is_cut: bool


async def download(first: Url, admit: Admit) -> Download:
    """Follows redirects, and raises `ToolError` for anything but a response that may be text."""
    url = first
    for _ in range(MAX_REDIRECTS + 1):
        try:
            async with _requested(url, await admit(first, url)) as response:
                if not response.has_redirect_location:
                    return await _read(url, response)
                location = response.headers["location"]
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnusableProxyError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise ToolError(f"Cannot fetch {url}: {cause}.") from None
        try:
            url = Url.parse(urljoin(str(url), location))
        except ValueError as error:
            raise ToolError(f"{url} redirects to a URL that cannot be fetched: {error}.") from None
    raise ToolError(f"Cannot fetch {first}: it redirects more than {MAX_REDIRECTS} times.")


def resolve(host: str) -> list[Address]:
    """Returns a name's addresses, in the order that the system prefers. It blocks."""
    answers = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(str(each[4][0]).partition("%")[0]) for each in answers))


def new_transport(proxy: str | None) -> httpx2.AsyncBaseTransport:
    """Returns what opens the connections. It blocks while the certificates load."""
    return httpx2.AsyncHTTPTransport(verify=certificates(), proxy=proxy)


@asynccontextmanager
async def _requested(url: Url, permit: Permit) -> AsyncIterator[httpx2.Response]:
    proxy = proxy_for(str(url))
    *others, last = await _destinations(url, permit, has_proxy=proxy is not None)
    async with await run_in_daemon_thread(partial(new_transport, proxy)) as transport:
        for host in others:
            try:
                request = _request(url, host, _NEXT_ADDRESS_SECONDS)
                response = await transport.handle_async_request(request)
                break
            except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
                continue
        else:
            try:
                response = await transport.handle_async_request(_request(url, last, None))
            except httpx2.ProxyError as error:
                advice = "" if last == url.host else f" {_leave_to_proxy(url)}"
                raise ToolError(f"Cannot fetch {url}: the proxy said {error}.{advice}") from None
        async with aclosing(response):
            yield response


async def _destinations(url: Url, permit: Permit, *, has_proxy: bool) -> list[str]:
    """Returns what to connect to, in order. One address that is refused refuses them all."""
    by_name = has_proxy and permit.is_named
    try:
        look_up = partial(resolve, url.host)
        found = [url.address] if url.address else await run_in_daemon_thread(look_up, may_wait=True)
    except OSError as error:
        if by_name:
            return [url.host]
        advice = f" {_leave_to_proxy(url)}" if has_proxy else ""
        raise ToolError(f"Cannot find the host {url.host}: {error.strerror}.{advice}") from None
    for address in found:
        permit.check_address(address)
    if by_name:
        return [url.host]
    # The two kinds take turns, since a network often has no route for one of them.
    preferred = [each for each in found if each.version == found[0].version]
    mixed = zip_longest(preferred, (each for each in found if each not in preferred))
    return [str(each) for each in chain.from_iterable(mixed) if each is not None]


def _leave_to_proxy(url: Url) -> str:
    return f"With the user's allow rule fetch({url.site}), the proxy would be given the name."


def _request(url: Url, host: str, connect_seconds: float | None) -> httpx2.Request:
    """Returns a request to `host`, whose certificate must still be that of the URL's own host."""
    return httpx2.Request(
        "GET",
        str(replace(url, host=host)),
        headers={"Host": url.site, **_HEADERS},
        extensions={"sni_hostname": url.host, "timeout": {"connect": connect_seconds}},
    )


async def _read(url: Url, response: httpx2.Response) -> Download:
    header = Message()
    header["content-type"] = given = response.headers.get("content-type", "")
    kind = given.partition(";")[0].strip().lower()
    is_text = kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS) or kind in UNKNOWN_TYPES
    if response.is_success and not is_text:
        raise ToolError(f"{url} is {kind[:100]}, and fetch reads only HTML, text and JSON.")
    encoding = response.headers.get("content-encoding", "").strip().lower()
    if encoding not in _ENCODINGS:
        raise ToolError(f"Cannot fetch {url}: it came in the encoding {encoding[:100]}.")
    body = bytearray()
    if is_text:
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    break
    charset, is_cut = header.get_content_charset(), len(body) > MAX_BODY_BYTES
    return Download(url, response.status_code, kind, charset, bytes(body[:MAX_BODY_BYTES]), is_cut)
