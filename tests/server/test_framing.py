import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.server.framing import FrameDecoder, frame_message

BOM = b"\xef\xbb\xbf"
LIMIT = 40


def decoded(*chunks, limit=LIMIT):
    """The frames, with each error as its name."""
    decoder = FrameDecoder(limit)
    frames = [frame for chunk in chunks for frame in decoder.feed(chunk)] + decoder.finish()
    return [frame if isinstance(frame, bytes) else frame.name() for frame in frames]


def cut(data, places):
    bounds = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in pairwise(bounds)]


def headed(body):
    return frame_message(body, "headers")


@pytest.mark.parametrize(
    ("data", "frames"),
    [
        (b"", []),
        (b" \r\n" + BOM, []),
        (b"{}\n[]\n", [b"{}", b"[]"]),
        (b"{}\r\n\r\n\n[]", [b"{}\r", b"[]"]),
        (BOM + b"\n{}\n" + BOM + b"[]\n", [b"{}", b"[]"]),
        ('"\u2028\u2029\x85😀"\n'.encode(), ['"\u2028\u2029\x85😀"'.encode()]),
        (b"content\n{}\n", [b"content", b"{}"]),
        (b"{}\nContent-Length: 2\n", [b"{}", b"Content-Length: 2"]),
        (b"1" * LIMIT + b"\n", [b"1" * LIMIT]),
        (b"1" * (LIMIT + 1) + b"\n{}\n", ["TooLarge", b"{}"]),
        (b"1" * (LIMIT * 5), ["TooLarge"]),
        (headed(b"{}") + headed(b"[\n]"), [b"{}", b"[\n]"]),
        (BOM + b"\r\n" + headed(BOM + b"{}") + b"\r\n" + headed(b"[]") + b"\n", [b"{}", b"[]"]),
        (b"CONTENT-LENGTH:2\n\n{}content-length:  2 \r\n\r\n[]", [b"{}", b"[]"]),
        (b"Content-Type: application/vscode-jsonrpc\r\n" + headed(b"{}"), [b"{}"]),
        (b"Content-Length: 2\r\nContent-Type: a\r\nX-Trace: b\r\n\r\n{}", [b"{}"]),
        (headed(b"") + headed(b"{}"), [b"", b"{}"]),
        (headed(b"1" * LIMIT), [b"1" * LIMIT]),
        (headed(b"\n" * (LIMIT + 1)) + headed(b"{}"), ["TooLarge", b"{}"]),
        (b"Content-Length: 9\r\n\r\n{}", ["ParseError"]),
        (b"Content-Length: 9\r\n", ["ParseError"]),
        (b"Content-Length: two\r\n\r\n{}" + headed(b"[]"), ["ParseError", b"[]"]),
        (b"Content-Length: -2\r\n\r\n{}" + headed(b"[]"), ["ParseError", b"[]"]),
        (b"Content-Type: a\r\n\r\n{}" + headed(b"[]"), ["ParseError", b"[]"]),
        # The length counts characters, not bytes.
        (
            'Content-Length: 3\r\n\r\n"é"'.encode() + headed(b"[]"),
            [b'"\xc3\xa9', "ParseError", b"[]"],
        ),
    ],
)
def test_input_gives_the_same_frames_whole_or_byte_by_byte(data, frames):
    assert decoded(data) == frames
    assert decoded(*(data[i : i + 1] for i in range(len(data)))) == frames


PLACES = st.lists(st.integers(0, 2000), max_size=30)
BODIES = st.binary(max_size=50).map(lambda inside: b'"%b"' % inside.replace(b"\n", b""))
SCRAPS = st.sampled_from(
    [b"Content-Length:", b"Content-Type:", b" 2", b"99", b"\r\n", b"\n", b"{}", b"x" * 30, BOM]
)


@given(st.lists(BODIES, max_size=6), st.sampled_from(["lines", "headers"]), PLACES)
def test_every_message_is_found_or_refused_however_the_input_is_cut(bodies, framing, places):
    data = b"".join(frame_message(body, framing) for body in bodies)
    expected = [body if len(body) <= LIMIT else "TooLarge" for body in bodies]
    assert decoded(*cut(data, places)) == expected


@given(st.sampled_from([b"", headed(b"{}")]), st.lists(SCRAPS | st.binary(max_size=3)), PLACES)
def test_rubbish_gives_the_same_frames_however_it_is_cut(start, scraps, places):
    data = start + b"".join(scraps)
    assert decoded(*cut(data, places)) == decoded(data)


@given(st.binary(max_size=200), PLACES)
def test_the_next_header_is_found_after_any_rubbish(rubbish, places):
    data = headed(b"{}") + rubbish + headed(b"[]")
    assert decoded(*cut(data, places))[-1] == b"[]"


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"[", b"1"),
        (b"", b" "),
        (b"Content-Length: 99999999999\r\n\r\n", b"1"),
        (b"Content-Length: ", b"1"),
        (headed(b"{}"), b"x" * 1023 + b"\n"),
    ],
)
def test_endless_input_takes_bounded_memory(start, filler):
    chunk, decoder = filler * (65536 // len(filler)), FrameDecoder(limit=100_000)
    tracemalloc.start()
    try:
        frames = decoder.feed(start) + [frame for _ in range(100) for frame in decoder.feed(chunk)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(frames) <= 2
    assert peak < 500_000
