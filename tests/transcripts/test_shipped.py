"""The transcripts in protocol/transcripts."""

from typing import get_args

import pytest

from pi_rpc.api.jsonrpc import ERROR_CODES
from pi_rpc.api.methods.table import METHODS
from pi_rpc.api.wire_events import WireEvent
from pi_rpc.testing.transcripts.format import (
    Expect,
    Send,
    find_transcripts,
    load_transcript,
    shipped_suite,
)
from pi_rpc.testing.transcripts.ordering import dig, event_type
from pi_rpc.testing.transcripts.runner import Runner
from pi_rpc.types import errors
from pi_rpc.workspace.sandbox.probe import probe

PATHS = find_transcripts([shipped_suite()])
# It reports a fault of the server's own, so any input that caused it would be a bug to fix.
CANNOT_BE_PROVOKED = {"InternalError"}


@pytest.fixture(scope="module")
def transcripts():
    return [load_transcript(path) for path in PATHS]


def messages(transcript, kind, key):
    traffic = [getattr(step, key) for _, step in transcript.steps if isinstance(step, kind)]
    return [each for batch in traffic for each in (batch if isinstance(batch, list) else [batch])]


def expected(transcripts):
    return [message for each in transcripts for message in messages(each, Expect, "expect")]


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
async def test_the_server_conforms(path, forker):
    transcript = load_transcript(path)
    if transcript.header.needs_sandbox and probe().mechanism == "none":
        pytest.skip(probe().obstacle)
    await Runner(transcript, forker, timeout=60).run()


def test_every_method_is_shown_to_succeed(transcripts):
    succeeded = set()
    for transcript in transcripts:
        answered = [each["id"] for each in expected([transcript]) if "result" in each]
        sent = messages(transcript, Send, "send")
        succeeded |= {each.get("method") for each in sent if each.get("id") in answered}
    assert set(METHODS) - succeeded == set()


def test_every_event_is_shown(transcripts):
    every = {event.model_fields["type"].default for event in get_args(WireEvent)}
    assert every - set(map(event_type, expected(transcripts))) == set()


def test_every_error_is_shown(transcripts):
    kinds = [
        each for each in errors.PiRpcError.__subclasses__() if each.__module__ == errors.__name__
    ]
    every = {
        (each.name(), ERROR_CODES[each]) for each in kinds if each.name() not in CANNOT_BE_PROVOKED
    }
    shown = {
        (dig(each, "error", "data", "name"), dig(each, "error", "code"))
        for each in expected(transcripts)
    }
    assert every - shown == set()


def test_questions_to_the_client_and_their_withdrawal_are_shown(transcripts):
    asked = {each.get("method") for each in expected(transcripts)}
    assert asked >= {
        "client/dialog",
        "client/approve",
        "client/tool",
        "client/hook",
        "$/cancelRequest",
    }


def test_there_are_forty_or_more_in_both_framings_and_each_runs_to_the_exit(transcripts):
    assert len(transcripts) >= 40
    assert {each.header.framing for each in transcripts} == {"lines", "headers"}
    for transcript in transcripts:
        assert transcript.header.about
        assert hasattr(transcript.steps[-1][1], "exit"), transcript.path
