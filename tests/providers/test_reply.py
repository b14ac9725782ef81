import pytest

from pi_rpc.providers.reply import Failure, Reply
from tests.support.histories import PLAIN, text


async def streamed(kind, *pieces, close=True):
    events = []

    async def listen(event):
        events.append(event)

    reply = Reply(PLAIN, listen)
    draft = await reply.open(kind, id="a", name="read")
    for piece in pieces:
        await reply.add(draft, piece)
    if close:
        await reply.close(draft)
    return reply, [event["delta"] for event in events if "delta" in event]


@pytest.mark.parametrize(
    ("pieces", "deltas"),
    [
        (["a\ud83d", "", "\ude00b"], ["a", "😀b"]),
        (["a\ud83d", "b"], ["a", "\ud83db"]),
        (["a\ud83d"], ["a", "\ud83d"]),
    ],
)
async def test_a_split_surrogate_pair_is_joined_and_a_lone_one_is_kept(pieces, deltas):
    reply, heard = await streamed("text", *pieces)
    assert heard == deltas
    assert reply.message()["content"] == [text("".join(deltas))]


@pytest.mark.parametrize(
    ("json", "arguments", "problem"),
    [
        ("", {}, ""),
        ('{"a": "\\ud83d"}', {"a": "\ud83d"}, ""),
        ('{"a": "cut', {}, "The arguments are cut off or are not valid JSON"),
        ("[" * 100_000, {}, "The arguments are cut off or are not valid JSON"),
        ("[1]", {}, "The arguments must be a JSON object."),
    ],
    ids=["none", "lone surrogate", "cut", "deep", "array"],
)
async def test_arguments_are_an_object_or_say_why_not(json, arguments, problem):
    reply, _ = await streamed("toolcall", json)
    (block,) = reply.message()["content"]
    assert block["arguments"] == arguments
    assert block.get("argumentsError", "").partition(":")[0] == problem


async def test_a_call_cut_off_before_its_arguments_is_not_taken_for_one_without_any():
    reply, _ = await streamed("toolcall")
    reply.finish("length")
    assert "ended before" in reply.message()["content"][0]["argumentsError"]


async def test_an_abort_keeps_what_came_and_leaves_earlier_snapshots_alone():
    reply, _ = await streamed("toolcall", '{"a"', close=False)
    pending = reply.message()
    reply.abort()
    aborted = reply.message()
    assert (pending["stopReason"], aborted["stopReason"]) == ("pending", "aborted")
    assert "argumentsError" not in pending["content"][0]
    assert "argumentsError" in aborted["content"][0]


def test_the_first_ending_stands():
    reply = Reply(PLAIN)
    reply.fail(Failure("network", "Cut."))
    reply.abort()
    message = reply.message()
    assert [message[key] for key in ("stopReason", "errorKind", "errorMessage")] == [
        "error",
        "network",
        "Cut.",
    ]
