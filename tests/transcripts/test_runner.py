"""The runner against the real server, with a meddler between the two."""

import json
import os
import threading
from contextlib import suppress
from itertools import count

import pytest

from pi_rpc.testing.transcripts.format import TranscriptError, load_transcript
from pi_rpc.testing.transcripts.ordering import dig, event_type
from pi_rpc.testing.transcripts.runner import Runner
from pi_rpc.testing.transcripts.update import update
from tests.support.transcripts import CLOSE, event, result, send, shipped

PATIENCE = 60


class Meddler:
    """Starts real servers and passes their messages through `change`. It mends `seq` after that."""

    def __init__(self, forker, change):
        self._forker, self._change = forker, change

    def spawn(self, flags, *, cwd, env, stdio):
        theirs, ours = os.pipe()
        server = self._forker.spawn(flags, cwd=cwd, env=env, stdio=(stdio[0], ours, stdio[2]))
        os.close(ours)
        threading.Thread(target=self._pass_on, args=(theirs, os.dup(stdio[1])), daemon=True).start()
        return server

    def _pass_on(self, source, target):
        seqs = count(1)
        with (
            suppress(BrokenPipeError),
            os.fdopen(source, "rb") as lines,
            os.fdopen(target, "wb", 0) as output,
        ):
            for message in self._change(map(json.loads, lines)):
                if event_type(message):
                    message["params"]["seq"] = next(seqs)
                output.write(json.dumps(message).encode() + b"\n")


def is_named(message, name):
    return name in (event_type(message), message.get("id"))


def dropping(name):
    return lambda messages: (each for each in messages if not is_named(each, name))


def doubling(name):
    return lambda messages: (each for each in messages for _ in range(1 + is_named(each, name)))


def delaying(name, until):
    def change(messages):
        held = []
        for message in messages:
            if is_named(message, name):
                held.append(message)
            else:
                yield from [message, *held] if is_named(message, until) else [message]

    return change


def altering(old, new):
    return lambda messages: (json.loads(json.dumps(each).replace(old, new)) for each in messages)


async def failure(transcript, launcher):
    with pytest.raises(TranscriptError) as raised:
        await Runner(transcript, launcher, PATIENCE).run()
    return raised.value.message.removeprefix(str(transcript.path))


STREAM, WAIT = "prompt-streams-a-reply", "prompt-with-wait-gives-text-and-usage"


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (STREAM, dropping("turn_start"), '- "turn_start"\n  + "message_start"'),
        (STREAM, dropping("session_shutdown"), "The server exited with status 0"),
        (STREAM, delaying("turn_end", "agent_end"), '- "turn_end"\n  + "agent_end"'),
        (STREAM, delaying(1, "agent_start"), "introduces a runId must precede"),
        (STREAM, doubling("session_shutdown"), "no line expects"),
        (STREAM, doubling(1), "no line expects"),
        (STREAM, altering("Hello", "Jello"), "at params.event.assistantMessageEvent.delta"),
        (STREAM, altering('"started"', '"queued"'), "at result.disposition (- expected, + got)"),
        (WAIT, delaying("agent_settled", 1), "only once the run has settled"),
        (WAIT, altering('"input": 120', '"input": 121'), "at result.usage.input"),
    ],
)
async def test_a_server_that_departs_fails(forker, name, change, words):
    assert words in await failure(shipped(name), Meddler(forker, change))


async def test_a_dropped_result_fails_at_its_line(forker, write_transcript):
    path = write_transcript(send(1, "session/waitForIdle"), CLOSE, result(1))
    said = await failure(load_transcript(path), Meddler(forker, dropping(1)))
    assert said == ":4: The server exited with status 0."


async def test_more_fields_other_prose_and_other_deltas_pass(forker):
    def change(messages):
        for message in altering("Use an id", "Try an id")(messages):
            message["vendor"] = "other"
            piece = dig(message, "params", "event", "assistantMessageEvent") or {}
            for letter in piece.get("delta", ""):
                piece["delta"] = letter
                yield message
            if "delta" not in piece:
                yield message

    for name in ("thinking-streams-before-text", "history-is-read-in-pages"):
        await Runner(shipped(name), Meddler(forker, change), PATIENCE).run()


async def test_a_server_has_a_scratch_home_and_none_of_our_variables(
    forker, write_transcript, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-user")
    command = 'echo "[$OPENAI_API_KEY] $GIVEN $HOME $PI_CODING_AGENT_DIR $(./bin/hello)"'
    path = write_transcript(
        send(1, "session/bash", command=command),
        result(1, output="[] ${project} ${home} ${agentDir} hi\n"),
        env={"GIVEN": "${project}"},
        files={"bin/hello": ["#!/bin/sh", "echo hi"]},
    )
    await Runner(load_transcript(path), forker, PATIENCE).run()


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([{"file": "b"}], ":3: b: No such file or directory."),
        ([{"file": "a", "text": "two\n"}], ":3: a has another text."),
        ([{"file": "a", "contains": ["two"]}], ":3: a lacks 'two'."),
        ([{"exit": 1}], ":3: The server exited with status 0, not 1."),
        ([{"reached": "never"}], ":3: The server exited with status 0."),
    ],
)
async def test_the_other_checks_can_fail(forker, write_transcript, lines, said):
    path = write_transcript(CLOSE, *lines, files={"a": "one\n"}, script=[{"gate": "never"}])
    assert (await failure(load_transcript(path), forker)).startswith(said)


async def test_a_request_that_the_script_refuses_is_shown(forker, write_transcript):
    path = write_transcript(
        send(1, "session/prompt", text="Hi", wait=True),
        result(1, outcome="completed"),
        script=[{"text": "Yes", "expect": {"contains": "Bye"}}],
    )
    assert "The model refused request 1" in await failure(load_transcript(path), forker)


async def test_update_fills_in_a_draft_keeps_what_it_spelt_out_and_is_then_stable(
    forker, write_transcript
):
    path = write_transcript(
        send(1, "session/nextTurn", text="Later"),
        {**result(1, queueId="${mine}"), "note": "Kept."},
        send(2, "session/clearQueue", ids=["${mine}"]),
        event("queue_update", items=[]),
    )
    await update(load_transcript(path), forker, PATIENCE)
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert {**result(1, queueId="${mine}"), "note": "Kept."} in lines
    assert result(2, cleared=[{"id": "${mine}", "queue": "nextTurn", "text": "Later"}]) in lines
    assert CLOSE in lines
    assert lines[-1] == {"exit": 0}

    filled = path.read_text()
    await update(load_transcript(path), forker, PATIENCE)
    assert sorted(path.read_text().splitlines()) == sorted(filled.splitlines())


@pytest.mark.slow
async def test_an_update_leaves_out_what_a_replaced_server_says(forker, tmp_path):
    path = tmp_path / "taken.jsonl"
    path.write_bytes(shipped("open-session-is-forked-and-taken-over").path.read_bytes())
    await update(load_transcript(path), forker, PATIENCE)
    assert "takenOver" not in path.read_text()
