import h11
import pytest
from h11._readers import READERS, ChunkedReader
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.providers.http_chunks import join_chunks

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
TRICKY = st.lists(st.sampled_from([b"\r\n", b"0", b"1", b"a", b"\n"]), min_size=1, max_size=12)
SIZES = st.sampled_from([b"%x", b"%x", b"%X", b"0%x", b"%x;name=value", b"%x "])
CHUNKS = st.builds(
    lambda data, size: b"%b\r\n%b\r\n" % (size % len(data), data), TRICKY.map(b"".join), SIZES
)
DAMAGE = st.sampled_from([b"zz\r\n", b"1\r\nabc\r\n", b"1\r\na\n", b"-1\r\n", b"ffff\r\n"])


def received(reads, *, joining):
    """The pieces of the body, and how it ended."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(READERS[h11.SEND_BODY], "chunked", ChunkedReader)
        if joining:
            join_chunks()
        connection, pieces = h11.Connection(h11.CLIENT), []
        connection.send(h11.Request(method="GET", target="/", headers=[("host", "here")]))
        try:
            for data in (HEAD, *reads, b""):
                connection.receive_data(data)
                while (event := connection.next_event()) is not h11.NEED_DATA:
                    if isinstance(event, h11.EndOfMessage):
                        return pieces, list(event.headers)
                    if isinstance(event, h11.Data):
                        pieces.append(bytes(event.data))
        except h11.RemoteProtocolError as error:
            return pieces, str(error)


@given(
    st.lists(CHUNKS, max_size=8),
    st.lists(DAMAGE | CHUNKS, max_size=2),
    st.sampled_from([b"0\r\n\r\n", b"0\r\nlast: word\r\n\r\n", b""]),
    st.integers(1, 120),
)
def test_any_response_in_any_pieces_reads_as_it_does_in_h11(chunks, rest, end, size):
    body = b"".join([*chunks, *rest, end])
    reads = [body[start : start + size] for start in range(0, len(body), size)]
    ours, theirs = received(reads, joining=True), received(reads, joining=False)
    assert (b"".join(ours[0]), ours[1]) == (b"".join(theirs[0]), theirs[1])


def test_chunks_that_arrive_together_are_one_piece_and_none_waits_for_the_next():
    reads = [b"1\r\na\r\n2\r\nbc\r\n1\r\nd\r\n", b"1\r\ne\r\n", b"0\r\n\r\n"]
    assert received(reads, joining=True) == ([b"abcd", b"e"], [])
