from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.providers.sse import EventSplitter

STREAM = (
    ": keep-alive\n\nevent: a\ndata: é\u2028😀\n\n"
    "data:1\r\ndata: 2\r\n\r\nevent: empty\n\ndata: last"
).encode()


@given(st.sets(st.integers(0, len(STREAM))))
def test_events_are_the_same_however_the_bytes_are_chunked(cuts):
    splitter, events, start = EventSplitter(), [], 0
    for end in [*sorted(cuts), len(STREAM)]:
        events += splitter.feed(STREAM[start:end])
        start = end
    assert events + splitter.end() == ["é\u2028😀".encode(), b"1\n2", b"last"]
