"""The transport gives what httpx2's own gives. Every server is a scripted one on loopback."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from itertools import pairwise

import httpcore2
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.providers.joining_transport import JoiningStream, JoiningTransport
from tests.tools.fetch.test_tls import contexts

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
TWO, END = b"3\r\none\r\n3\r\ntwo\r\n", b"0\r\n\r\n"
RESPONSES = {
    "plain": HEAD + TWO + END,
    "empty": HEAD + END,
    "extensions": HEAD + b'3;a=b;c="d"\r\none\r\nA\r\n0123456789\r\n' + END,
    "spaces after the size": HEAD + b"003  \r\none\r\n" + END,
    "trailers": HEAD + TWO + b"0\r\nx-sum: 1\r\n\r\n",
    "framing as data": HEAD + b"5\r\n0\r\n\r\n\r\n" + END,
    "bare line ends in the head": HEAD.replace(b"\r\n", b"\n") + TWO + END,
    "continue": b"HTTP/1.1 100 Continue\r\n\r\n" + HEAD + TWO + END,
    "refusal": HEAD.replace(b"200", b"500") + TWO + END,
    "a length": b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(HEAD + TWO), HEAD + TWO),
    "a length as well": HEAD.replace(b"OK", b"OK\r\ncontent-length: 2") + TWO + END,
    "no length": b"HTTP/1.1 200 OK\r\n\r\n" + TWO,
    "more after the end": HEAD + TWO + END + HEAD + TWO + END,
    "cut between chunks": HEAD + TWO,
    "cut in a chunk": HEAD + TWO + b"9\r\nthr",
    "a bad size": HEAD + TWO + b"zz\r\nthree\r\n" + END,
    "a chunk too long": HEAD + TWO + b"2\r\nthree\r\n" + END,
    "no response": b"",
}


async def received(stream):
    """Returns the pieces of the body as httpcore2 reads them, and the kind of error at the end."""
    url, pieces = httpcore2.URL("http://127.0.0.1/"), []
    async with httpcore2.AsyncHTTP11Connection(url.origin, stream) as connection:
        try:
            async with connection.stream("GET", url) as response:
                async for piece in response.aiter_stream():
                    pieces.append(piece)
        except httpcore2.ProtocolError as error:
            return pieces, type(error)
    return pieces, None


async def test_the_chunks_of_one_read_become_one():
    reads = [HEAD + TWO, TWO + TWO + END]
    pieces, error = await received(JoiningStream(httpcore2.AsyncMockStream(reads)))
    assert (pieces, error) == ([b"onetwo", b"onetwoonetwo"], None)


async def test_a_body_is_the_same_as_h11_alone_reads_it_wherever_a_read_ends():
    for name, whole in RESPONSES.items():
        for cut in (9, *range(len(HEAD) - 2, len(whole) + 1)):
            await check_reads(name, [whole[:cut], whole[cut:]])


@given(st.sampled_from(list(RESPONSES)), st.sets(st.integers(len(HEAD), 120)))
async def test_a_body_is_the_same_in_many_reads(name, cuts):
    whole = RESPONSES[name]
    await check_reads(name, [whole[a:b] for a, b in pairwise([0, *sorted(cuts), 999])])


async def check_reads(name, reads):
    pieces, error = await received(JoiningStream(httpcore2.AsyncMockStream(list(reads))))
    expected, expected_error = await received(httpcore2.AsyncMockStream(list(reads)))
    assert (b"".join(pieces), error) == (b"".join(expected), expected_error), name


@pytest.mark.parametrize("opening", [b"3;", b"0\r\nx-endless: "])
async def test_a_line_that_never_ends_is_refused(opening):
    reads = [HEAD + TWO + opening, *[b"a" * 60_000] * 9]
    result = await received(JoiningStream(httpcore2.AsyncMockStream(reads)))
    assert result == ([b"onetwo"], httpcore2.RemoteProtocolError)
    assert len(reads) == 7


async def answer_each(reader, writer, response):
    with suppress(OSError, EOFError):
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(response)
    writer.close()


@asynccontextmanager
async def client_of(response, server_tls=None, client_tls=None):
    """Yields a client whose server gives each request this response, and the connections."""
    connections = []

    async def handle(reader, writer):
        connections.append(writer)
        await answer_each(reader, writer, response)

    tls = client_tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    transport = JoiningTransport(tls, httpx2.Limits(), [])
    async with await asyncio.start_server(handle, "127.0.0.1", 0, ssl=server_tls) as server:
        url = (
            f"{'https' if server_tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
        async with httpx2.AsyncClient(transport=transport, base_url=url) as client:
            yield client, connections


async def test_tls_is_checked_and_a_connection_is_used_again(tmp_path):
    tls = contexts(tmp_path / "made-up.pem", "model.example")
    async with client_of(HEAD + TWO + END, *tls) as (client, connections):
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            await client.get("/")
        for _ in range(2):
            async with client.stream("GET", "/", extensions={"sni_hostname": "model.example"}) as r:
                assert [piece async for piece in r.aiter_bytes()] == [b"onetwo"]
        assert len(connections) == 1


async def open_socks_tunnel(reader, writer):
    """Returns the name and password that the client gave."""
    await reader.readexactly(3)
    writer.write(b"\x05\x02")
    login = await reader.read(100)
    writer.write(b"\x01\x00")
    await reader.read(100)
    writer.write(b"\x05\x00\x00\x01" + bytes(6))
    return login


async def open_http_tunnel(reader, writer):
    head = await reader.readuntil(b"\r\n\r\n")
    writer.write(HEAD)  # Some proxies call a tunnel chunked.
    return head


@pytest.mark.parametrize(
    ("scheme", "open_tunnel", "login"),
    [("http", open_http_tunnel, b"Basic bWU6cEBzcw=="), ("socks5", open_socks_tunnel, b"me\4p@ss")],
)
async def test_chunks_are_joined_in_a_proxys_tunnel(tmp_path, scheme, open_tunnel, login):
    server_tls, client_tls = contexts(tmp_path / "made-up.pem", "model.example")
    logins = []

    async def handle(reader, writer):
        logins.append(await open_tunnel(reader, writer))
        await writer.start_tls(server_tls)
        await answer_each(reader, writer, HEAD + TWO + END)

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        proxy = httpx2.Proxy(f"{scheme}://me:p%40ss@127.0.0.1:{server.sockets[0].getsockname()[1]}")
        transport = JoiningTransport(client_tls, httpx2.Limits(), [], proxy)
        async with httpx2.AsyncClient(transport=transport) as client:
            for _ in range(2):
                async with client.stream("GET", "https://model.example/") as response:
                    assert [piece async for piece in response.aiter_bytes()] == [b"onetwo"]
    assert [login in each for each in logins] == [True]


@pytest.mark.parametrize(
    ("response", "error"),
    [
        (b"", httpx2.ReadTimeout),
        (HEAD + TWO, httpx2.ReadTimeout),
        (HEAD + b"zz\r\n", httpx2.RemoteProtocolError),
    ],
)
async def test_failures_are_raised_as_httpx2_names_them(response, error):
    timeout = httpx2.Timeout(None, read=0.02 if error is httpx2.ReadTimeout else None)
    async with client_of(response) as (client, _):
        with pytest.raises(error):
            await client.get("/", timeout=timeout)
