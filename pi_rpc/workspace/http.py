"""Holds what our HTTP clients share: the certificates, and a limit on a response's size."""

import ssl
from collections.abc import AsyncIterable, AsyncIterator, Callable
from functools import cache
from typing import TypeAlias

import httpx2

BodyFilter: TypeAlias = Callable[[AsyncIterable[bytes]], AsyncIterator[bytes]]


@cache
def certificates() -> ssl.SSLContext:
    """Returns the trusted certificates. The first call blocks while they load."""
    return httpx2.create_ssl_context()


def filter_body(response: httpx2.Response, through: BodyFilter) -> None:
    """Passes a response's bytes through a generator, whoever reads them later."""
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _Filtered(response.stream, through)


def limit_body(response: httpx2.Response, max_bytes: int, error: Exception | None = None) -> None:
    """Ends a response's body once it is past a size. Its reader then gets `error`, if given."""

    async def limited(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in body:
            yield chunk
            if (size := size + len(chunk)) > max_bytes:
                if error:
                    raise error
                return

    filter_body(response, limited)


class _Filtered(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream, through: BodyFilter) -> None:
        self._body = body
        self._through = through

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._through(self._body)

    async def aclose(self) -> None:
        await self._body.aclose()
