import json
from contextlib import suppress
from itertools import pairwise

import anyio
import httpx2
import pytest
from anyio.lowlevel import checkpoint
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.providers import event_stream
from pi_rpc.providers import reply as reply_module
from pi_rpc.providers.claude.messages_reader import MessagesReader
from pi_rpc.providers.reply import Reply, RequestFailedError
from pi_rpc.testing.loopback import serving
from pi_rpc.types.abort import AbortSignal
from tests.support.chat_server import delta, ending, piece, sse
from tests.support.histories import PLAIN, text

TEXT = "é\u2028\x85😀"
EVENTS = [
    {"type": "content_block_start", "content_block": {"type": "text", "text": TEXT}},
    {"type": "message_stop"},
]


def stream(ending="\n", events=EVENTS):
    lines = (f"data: {json.dumps(event, ensure_ascii=False)}" for event in events)
    return "".join(line + ending * 2 for line in lines).encode()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
async def test_a_line_may_end_in_any_of_the_three_ways(replay, ending):
    message = (await replay(stream(ending))).message()
    assert (message["stopReason"], message["content"]) == ("stop", [text(TEXT)])


@pytest.mark.parametrize(
    "media_type", ["text/plain", "application/json", "text/event-stream; charset=iso-8859-1"]
)
async def test_a_stream_is_read_as_utf_8_whatever_its_content_type(replay, media_type):
    message = (await replay(stream(), headers={"content-type": media_type})).message()
    assert (message["stopReason"], message["content"]) == ("stop", [text(TEXT)])


async def test_one_event_may_hold_a_whole_large_block(replay):
    block = {"type": "text", "text": "x" * 2_000_000}
    reply = await replay(stream(events=[{**EVENTS[0], "content_block": block}, EVENTS[1]]))
    assert reply.message()["content"] == [block]


async def test_an_event_beyond_the_limit_fails_and_is_not_retried(replay, monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_EVENT_MB", 1)
    failure = (await replay(b"data: " + b"x" * 1_100_000)).failure
    assert (failure.message, failure.retryable) == (
        "The server sent an event of more than 1 MB.",
        False,
    )


MIXED = (
    ': keep-alive\n\nevent: a\ndata: {"n": "é\u2028😀"}\n\n'
    'data:{"n":\r\ndata: 2}\r\n\r\nevent: empty\n\ndata: {"n": 3}\r\rdata: {"n": "unended"}'
).encode()


@given(st.sets(st.integers(0, len(MIXED))))
async def test_events_are_the_same_however_the_bytes_are_chunked(cuts):
    seen = []

    class Collector:
        async def read(self, event):
            seen.append(event["n"])

        async def end(self):
            seen.append("end")

    async def chunks():
        for start, end in pairwise([0, *sorted(cuts), len(MIXED)]):
            yield MIXED[start:end]

    request = httpx2.Request("POST", "http://127.0.0.1")
    response = httpx2.Response(200, content=chunks(), request=request)
    await event_stream.read_events(response, Collector(), Reply(PLAIN))
    assert seen == ["é\u2028😀", 2, 3, "unended", "end"]


async def test_events_that_were_already_received_are_not_read_after_an_abort():
    seen, signal = [], AbortSignal()

    class Aborter:
        async def read(self, event):
            seen.append(event["n"])
            signal.abort()

        async def end(self):
            seen.append("end")

    request = httpx2.Request("POST", "http://127.0.0.1")
    response = httpx2.Response(200, content=stream(events=[{"n": 1}, {"n": 2}]), request=request)
    with signal.scope():
        await event_stream.read_events(response, Aborter(), Reply(PLAIN))
    assert seen == [1]


async def test_a_slow_reader_slows_the_download_and_gets_all_that_came_before_a_break():
    event, sent, leads = stream(events=[{"text": "x" * 1000}]), [], []

    class Slow:
        async def read(self, _):
            leads.append(len(sent) - len(leads))
            await checkpoint()

    async def chunks():
        for _ in range(500):
            sent.append(event)
            yield event
        raise httpx2.ReadError("broken")

    request = httpx2.Request("POST", "http://127.0.0.1")
    response = httpx2.Response(200, content=chunks(), request=request)
    with pytest.raises(httpx2.ReadError, match="broken"):
        await event_stream.read_events(response, Slow(), Reply(PLAIN))
    assert len(leads) == 500
    assert max(leads) < 100


def deltas(pieces, index=0):
    for each in pieces:
        piece = {"type": "text_delta", "text": each}
        yield {"type": "content_block_delta", "index": index, "delta": piece}


async def joined(*reads, abort_at=None):
    """Reads these events into two blocks. Returns the deltas with a `|` for each wait."""
    shown, signal = [], AbortSignal()

    async def show(update):
        if "delta" in update:
            shown.append(update["delta"])
            if len(shown) == abort_at:
                signal.abort()

    async def chunks():
        start = {"type": "content_block_start", "content_block": {"type": "text"}}
        yield stream(events=[start, start | {"index": 1}])
        for events in reads:
            yield stream(events=events)
            shown.append("|")

    reply = Reply(PLAIN, show, may_join=True)
    request = httpx2.Request("POST", "http://127.0.0.1")
    response = httpx2.Response(200, content=chunks(), request=request)
    with signal.scope(), suppress(RequestFailedError):
        await event_stream.read_events(response, MessagesReader(reply), reply)
    kept = "".join(block["text"] for block in reply.message()["content"])
    assert sorted(kept) == sorted("".join(shown).replace("|", ""))
    return shown


async def test_deltas_that_arrive_together_are_joined_and_none_waits_for_the_network():
    shown = await joined(deltas("abc"), deltas("d"), deltas("efg"))
    assert shown == ["a", "bc", "|", "d", "|", "e", "fg", "|"]


async def test_deltas_are_joined_only_within_a_block():
    events = [*deltas("abc"), *deltas("XYZ", 1), *deltas("d")]
    assert await joined(events) == ["a", "bc", "X", "YZ", "d", "|"]


async def test_joined_deltas_are_passed_on_before_a_failure():
    assert await joined([*deltas("abc"), {"type": "error"}]) == ["a", "bc"]


@pytest.mark.parametrize("abort_at", [1, 2, 3])
async def test_no_delta_follows_an_abort_among_joined_ones(abort_at):
    assert len(await joined(deltas("a" * 1000), abort_at=abort_at)) == abort_at


@pytest.fixture
def endless(servers, runtime):
    """Asks a chat server that sends an opening, and then the same bytes for ever, or nothing."""

    async def ask(opening, again, status=200):
        async def handler(_, connection):
            await connection.start(status, {"content-type": "text/event-stream"})
            await connection.write(opening)
            while again:
                await connection.write(again)
                await anyio.lowlevel.checkpoint()
            await anyio.sleep_forever()

        url = servers.enter_context(serving(handler))
        local = {"baseUrl": url, "api": "openai-completions", "apiKey": "k"}
        return await runtime({}, {"local": {**local, "models": [{"id": "m"}]}}).ask()

    return ask


@pytest.mark.parametrize("heartbeat", [b": ping\n\n", sse({"choices": []}), b""])
async def test_a_reply_that_has_stopped_settles_though_its_stream_goes_on(
    endless, monkeypatch, heartbeat
):
    monkeypatch.setattr(event_stream, "USAGE_SECONDS", 0.01)
    usage = {"choices": [], "usage": {"prompt_tokens": 7}}
    message = (await endless(sse(delta(content="ok"), ending(), usage), heartbeat)).message()
    assert (message["stopReason"], message["content"]) == ("stop", [text("ok")])
    assert message["usage"]["input"] == 7


@pytest.mark.parametrize(
    ("opening", "again", "words"),
    [
        (b"data: ", b"x" * 100_000, "an event of more than 1 MB"),
        (b"", b"x" * 100_000, "1 MB"),
        (b"", sse(delta(content="x" * 1000)), "100,000 characters"),
        (b"", sse(delta(content="x")), "6,250 pieces"),
        (b"", sse(piece("{}", "ls")), "2,000 blocks"),
        (b"", sse(delta(reasoning_details=[{"data": "x" * 100_000}])), "100,000 characters"),
        (b"", sse({"padding": "x" * 100_000}), "limit of 2 MB"),
    ],
    ids=["event", "line", "text", "pieces", "calls", "details", "stream"],
)
async def test_a_reply_that_never_ends_is_stopped_at_a_limit(
    endless, monkeypatch, opening, again, words
):
    monkeypatch.setattr(event_stream, "MAX_EVENT_MB", 1)
    monkeypatch.setattr(event_stream, "MAX_STREAM_MB", 2)
    monkeypatch.setattr(reply_module, "MAX_REPLY_CHARACTERS", 100_000)
    failure = (await endless(opening, again * (1 + 10_000 // len(again)))).failure
    assert words in failure.message
    assert not failure.retryable


async def test_heartbeats_alone_do_not_hold_a_run_for_ever(endless, monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_HEARTBEAT_MINUTES", 0)
    assert "only heartbeats" in (await endless(b"", b": ping\n\n")).failure.message


async def test_only_the_start_of_a_refusal_that_never_ends_is_read(endless):
    failure = (await endless(b"Busy. ", b"x" * 100_000, status=503)).failure
    assert (failure.kind, failure.message[:15]) == ("overloaded", "HTTP 503: Busy.")


@pytest.mark.parametrize("form", [b"data: [%s]\n\n", b"%s\n", b"[\n%s\n]"])
async def test_an_error_after_the_events_is_read_in_any_form(replay, form):
    error = b'{"error": {"code": 429, "message": "Slow down"}}'
    failure = (await replay(stream(events=EVENTS[:1]) + form % error)).failure
    assert (failure.kind, failure.message) == ("rate_limit", "Error: Slow down")
