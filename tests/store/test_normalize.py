import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from pi_rpc.store.normalize import is_plain_message, loses_content, message_of, role_of, usage_of
from pi_rpc.types.messages import Message, text_block
from pi_rpc.types.usage import no_usage
from tests.support.session_files import TIME_MS, entry, reply, user

CALL = {"type": "toolCall", "id": "c", "name": "read", "arguments": {}, "partialJson": "{"}
IMAGE = {"type": "image", "data": "AA==", "mimeType": "image/png"}
THOUGHT = {"type": "thinking", "thinking": "hm", "thinkingSignature": "s"}
BASH = {"command": "ls", "output": "", "exitCode": -9, "cancelled": False, "truncated": False}
SOUND = [
    user("hi", content="plain", unknown=1),
    user("hi", content=[IMAGE]),
    reply("", content=[THOUGHT, text_block("so"), CALL], errorKind="auth", durationMs=3),
    user("r", role="toolResult", toolCallId="c", toolName="read", isError=False, usage=no_usage()),
    user("note", role="custom", customType="x", display=True, details=None),
    {"role": "bashExecution", **BASH, "timestamp": 1},
    {"role": "branchSummary", "summary": "s", "fromId": "a", "timestamp": 1},
]
MESSAGE = TypeAdapter(Message)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "text", "x"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["type", "text"]), inner),
    max_leaves=4,
)


def stored(message):
    return entry("message", "a", None, message=message)


def places(value):
    """Every container and key within a value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("message", SOUND)
def test_a_sound_message_is_the_stored_object(message):
    assert message_of(stored(message)) is message


@pytest.mark.parametrize(
    ("odd", "mended"),
    [
        (user("", content=None), user("", content=[])),
        (user("", content=[None, {"type": "video"}, CALL, "hi"]), user("hi")),
        (user("", content=text_block("hi")), user("hi")),
        (user("hi", timestamp="noon"), user("hi")),
        (reply("", content="hi", usage=None, stopReason="new", errorMessage=None), reply("hi")),
        (reply("", content=[CALL | {"arguments": None}]), reply("", content=[CALL])),
    ],
)
def test_an_odd_message_is_mended_in_a_copy(odd, mended):
    before = copy.deepcopy(odd)
    assert message_of(stored(odd)) == mended
    assert odd == before


@pytest.mark.parametrize(
    "silent",
    [
        stored(user("prompt", role="system")),
        stored(user("?", role="robot")),
        stored(user("?", role=[])),
        stored(None),
        entry("branch_summary", "a", None, summary="", fromId="b"),
        entry("hologram", "a", None, message=user("hi")),
    ],
)
def test_some_entries_give_no_message(silent):
    assert message_of(silent) is None


def test_a_derived_message_has_the_time_of_its_entry():
    source = entry("compaction", "a", None, summary="s", tokensBefore=7.0)
    expected = {"role": "compactionSummary", "summary": "s", "tokensBefore": 7}
    assert message_of(source) == expected | {"timestamp": TIME_MS}


def test_usage_keeps_its_numbers_and_zeroes_the_rest():
    odd = {"input": 3, "output": "4", "cacheRead": -1, "cost": {"total": 0.5, "input": 1e999}}
    assert usage_of(odd) == no_usage() | {"input": 3, "cost": no_usage()["cost"] | {"total": 0.5}}


@given(JSON)
def test_any_value_in_any_place_gives_a_conforming_message_or_none(value):
    for message in copy.deepcopy(SOUND):
        for holder, key in list(places(message)):
            sound, holder[key] = holder[key], value
            if (mended := message_of(stored(message))) is None:
                assert key == "role"
            else:
                MESSAGE.validate_python(mended, strict=True)
            holder[key] = sound


@given(JSON | st.sampled_from(["user", "assistant", "thinking", "toolCall", "image", "custom"]))
def test_what_passes_for_a_plain_message_has_a_role_and_loses_nothing(value):
    messages = [user("hi"), reply("", content=[text_block("a"), THOUGHT, CALL])]
    for each in map(stored, copy.deepcopy(messages)):
        assert is_plain_message(each)
        for holder, key in list(places(each)):
            sound, holder[key] = holder[key], value
            assert not is_plain_message(each) or (role_of(each) and not loses_content(each))
            holder[key] = sound
