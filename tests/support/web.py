"""A made-up web for `fetch`: a stub resolver, and a stub transport that opens no connection."""

import socket
from ipaddress import ip_address

import httpx2

from pi_rpc.tools.fetch import download
from tests.support.sessions import call, calls, said, scripted_session

PUBLIC = "93.184.216.34"
PUBLIC_V6 = "2606:2800:220:1::1"


class StubWeb:
    """Every name has the address `PUBLIC` unless `names` has others, and every page says "page"."""

    def __init__(self, monkeypatch):
        self.names, self.pages = {}, {}
        self.looked_up, self.requests, self.proxies = [], [], []
        monkeypatch.setattr(download, "resolve", self._resolve)
        monkeypatch.setattr(download, "new_transport", self._transport)
        without_proxies(monkeypatch)

    def redirect(self, source, target):
        self.pages[source] = lambda _: httpx2.Response(302, headers={"location": target})

    def serve(self, where, body, kind="text/plain", status=200, **headers):
        headers |= {"content-type": kind} if kind else {}
        self.pages[where] = lambda _: httpx2.Response(
            status, headers=headers, stream=httpx2.ByteStream(body)
        )

    @property
    def connected(self):
        return [each.url.host for each in self.requests]

    def _resolve(self, host):
        self.looked_up.append(host)
        if not (found := self.names.get(host, [PUBLIC])):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [ip_address(each) for each in found]

    def _transport(self, proxy):
        self.proxies.append(proxy)
        return httpx2.MockTransport(self._answer)

    def _answer(self, request):
        self.requests.append(request)
        page = self.pages.get(request.headers["host"] + request.url.path)
        return page(request) if page else httpx2.Response(200, text="page")


def without_proxies(monkeypatch):
    for kind in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{kind}_proxy", raising=False)
        monkeypatch.delenv(f"{kind}_proxy".upper(), raising=False)


def fetch(url, **more):
    return calls(call("fetch", url=url, **more))


async def fetched(project, *urls, **options):
    """Returns what a scripted model is told of each URL, which it fetches in one reply."""
    reply = calls(*(call("fetch", url=url) for url in urls))
    async with scripted_session(project, reply, "Done.", tools=["fetch"], **options) as (
        session,
        *_,
    ):
        await session.prompt("Go")
        return said(session, "toolResult")
