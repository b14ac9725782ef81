"""Which orders pass, with no process: every single change to a transcript's messages is tried."""

from itertools import count, pairwise

import pytest

from pi_rpc.testing.transcripts.format import Expect
from pi_rpc.testing.transcripts.ordering import SeqCheck, event_type, session_of
from pi_rpc.testing.transcripts.patterns import PLACES, DepartureError, Variables
from pi_rpc.testing.transcripts.runner import Inbox
from tests.support.transcripts import shipped

NAMES = ["tool-call-takes-two-turns", "two-sessions-run-at-once", "tools-edit-and-write-files"]


class FinishedServer:
    seqs = SeqCheck()

    async def more(self):
        raise DepartureError("No more.")


def variables():
    return Variables({name: f"/{name}" for name in PLACES})


def expectations(name):
    steps = [step for _, step in shipped(name).steps if isinstance(step, Expect)]
    known, numbers = variables(), count()
    return steps, [known.fill(step.expect, lambda _: f"id-{next(numbers)}") for step in steps]


async def passes(steps, messages):
    inbox = Inbox(FinishedServer(), variables(), ())
    for message in messages:
        inbox.add(message)
    try:
        for step in steps:
            await inbox.expect(step)
        inbox.require_empty()
    except DepartureError:
        return False
    return True


@pytest.mark.parametrize("name", NAMES)
async def test_any_message_that_is_dropped_or_doubled_fails(name):
    steps, messages = expectations(name)
    assert await passes(steps, messages)
    for at in range(len(messages)):
        assert not await passes(steps, messages[:at] + messages[at + 1 :]), messages[at]
        assert not await passes(steps, messages[: at + 1] + messages[at:]), messages[at]


@pytest.mark.parametrize("name", NAMES)
async def test_two_events_may_swap_only_between_sessions_or_as_ends_of_parallel_tools(name):
    steps, messages = expectations(name)
    for at, (one, other) in enumerate(pairwise(messages)):
        if event_type(one) and event_type(other):
            are_ends = event_type(one) == event_type(other) == "tool_execution_end"
            swapped = [*messages[:at], other, one, *messages[at + 2 :]]
            may_swap = are_ends or session_of(one) != session_of(other)
            assert await passes(steps, swapped) == may_swap, (one, other)


async def test_one_session_may_run_wholly_ahead_of_another():
    steps, messages = expectations("two-sessions-run-at-once")
    first = session_of(messages[1])
    reordered = sorted(messages, key=lambda each: session_of(each) == first)
    assert reordered != messages
    assert await passes(steps, reordered)


def event_of(session, kind, call):
    event = {"type": kind, "toolCallId": call}
    return {"method": "session/event", "params": {"sessionId": session, "event": event}}


@pytest.mark.parametrize(
    ("order", "is_right"), [("0123", True), ("2301", True), ("2013", True), ("1023", False)]
)
async def test_sessions_that_start_in_any_order_are_known_by_their_first_event(order, is_right):
    lines = [(1, "start", "a"), (1, "end", "a"), (2, "start", "b"), (2, "end", "b")]
    steps = [Expect(expect=event_of(f"${{session{n}}}", *rest)) for n, *rest in lines]
    messages = [event_of(f"id-{n}", *rest) for n, *rest in lines]
    assert await passes(steps, [messages[int(at)] for at in order]) == is_right


@pytest.mark.parametrize(("order", "is_right"), [("012", True), ("201", True), ("102", False)])
async def test_the_updates_of_different_attempts_may_swap(order, is_right):
    messages = []
    for number, status in [(1, "working"), (1, "passed"), (2, "working")]:
        event = {"type": "attempt_update", "attempt": {"number": number, "status": status}}
        messages.append({"method": "session/event", "params": {"sessionId": "s", "event": event}})
    steps = [Expect(expect=message) for message in messages]
    assert await passes(steps, [messages[int(at)] for at in order]) == is_right


def output(call, delta):
    event = {"type": "tool_execution_update", "toolCallId": call, "delta": delta}
    return {"method": "session/event", "params": {"sessionId": "s", "event": event}}


@pytest.mark.parametrize(
    ("pieces", "is_right"),
    [
        ([("a", "one two"), ("b", "three")], True),
        ([("b", "th"), ("a", "on"), ("b", "ree"), ("a", "e "), ("a", "two")], True),
        ([("a", "one"), ("b", "three")], False),
        ([("a", "one two!"), ("b", "three")], False),
        ([("a", "two"), ("a", "one "), ("b", "three")], False),
        ([("a", "one "), ("b", "three"), ("b", "two")], False),
    ],
)
async def test_deltas_may_be_cut_anywhere_and_nothing_else(pieces, is_right):
    lines = [("a", "one"), ("b", "three"), ("a", " two")]
    steps = [Expect(expect=output(*line)) for line in lines]
    assert await passes(steps, [output(*piece) for piece in pieces]) == is_right


@pytest.mark.parametrize(
    ("seqs", "is_right"),
    [([1, 2, 3], True), ([0, 1], False), ([1, 3], False), ([1, 1], False), ([True], False)],
)
def test_seq_has_no_gaps(seqs, is_right):
    check = SeqCheck()
    events = ({"method": "session/event", "params": {"sessionId": "s", "seq": n}} for n in seqs)
    assert (not any(map(check.problem, events))) == is_right
