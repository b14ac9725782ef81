"""A client with habits of its own can use the shipped transcripts."""

import json
import os
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pytest

from pi_rpc.client import spawn
from pi_rpc.testing.transcripts.format import Send, find_transcripts, shipped_suite
from pi_rpc.testing.transcripts.ordering import dig, event_type
from pi_rpc.testing.transcripts.replay import Replay
from pi_rpc.testing.transcripts.unmuting import Unmuter
from tests.support.schema import SchemaChecker
from tests.support.transcripts import shipped
from tests.support.wire import framed, request
from tests.transcripts.test_replay import COMMAND, GREETING, HELLO, replay

EVERYTHING = {
    **dict.fromkeys(("approvals", "dialogs", "save", "diagnostics", "handBack"), True),
    "hooks": ["tool_call"],
    "tools": [{"name": "mine", "description": "Mine.", "parameters": {"type": "object"}}],
    "mute": ["turn_start"],
}
READS = ("session/state", "session/snapshot", "session/history", "session/stats", "models/list")
ABOUT_FIRST_BYTES = ("bad-", "deep-", "initialize-must", "params-are")
"""These show what comes of a bad or a late first message, or of bytes that are no message."""
NAMES = [it.stem for it in find_transcripts([shipped_suite()])]


@pytest.mark.slow
@pytest.mark.parametrize("name", [it for it in NAMES if not it.startswith(ABOUT_FIRST_BYTES)])
def test_with_its_own_initialize_and_reads_between_all_steps(name):
    def client():
        yield request("own", "initialize", initializationOptions=EVERYTHING)
        for _, step in playing._steps:
            if isinstance(step, Send) and dig(step.send, "method") != "initialize":
                if dig(step.send, "method") != "exit":
                    yield from (request(f"read{next(ids)}", each) for each in reads)
                sent = playing._variables.fill(step.send)
                batch = (
                    [{"jsonrpc": "2.0", **each} for each in sent] if type(sent) is list else None
                )
                yield batch or {"jsonrpc": "2.0", **sent}

    def read():
        if message := next(messages, None):
            checker.sent(message)
        return framed(message) if message else b""

    transcript, ids, messages, checker, written = (
        shipped(name),
        count(),
        client(),
        SchemaChecker(),
        [],
    )
    own = {dig(step.send, "method") for _, step in transcript.steps if isinstance(step, Send)}
    reads = [each for each in READS if each not in own]
    playing = Replay(transcript, Path("/project"), read, written.append)
    playing.play()
    got = [json.loads(each) for each in written]
    for message in got:
        for each in message if isinstance(message, list) else [message]:
            checker.received(each)
    answered = [each["id"] for each in got if "result" in each]
    assert answered[0] == "own"
    assert [it for it in answered if str(it).startswith("read")] == [
        f"read{n}" for n in range(next(ids))
    ]
    assert "turn_start" not in map(event_type, got)


def test_the_events_that_are_made_up_are_those_that_a_server_sends():
    muted = ["phase_changed", "agent_start", "agent_end", "turn_start", "turn_end", "message_start"]
    steps = shipped("tool-call-takes-two-turns").steps
    real = [s.expect["params"] for _, s in steps if event_type(getattr(s, "expect", None))]
    unmuter = Unmuter([*muted, "message_update"])
    kept = [it for it in real if it["event"]["type"] not in [*muted, "message_update"]]
    made = [each for params in kept for each in (*unmuter.before(params), params)]

    def outline(params):
        event = params["event"]
        piece = dig(event, "assistantMessageEvent", "type")
        return event["type"], piece, event.get("entryIds"), event.get("phase"), params.get("runId")

    assert list(map(outline, made)) == list(map(outline, real))


def test_a_read_gives_what_has_been_played_so_far():
    status, sent = replay("prompt-streams-a-reply", GREETING, HELLO, request(9, "session/snapshot"))
    snapshot = next(each["result"] for each in sent if each.get("id") == 9)
    assert (status, [event_type(each) for each in sent].count("session_start")) == (0, 1)
    assert [each["role"] for each in snapshot["messages"]] == ["user", "assistant"]
    assert snapshot["state"]["sessionId"] == sent[0]["result"]["session"]["sessionId"]
    assert (snapshot["seq"], snapshot["state"]["phase"]) == (sent[-1]["params"]["seq"] - 1, "idle")


def test_a_client_must_declare_what_it_will_be_asked_and_give_the_same_answers():
    name, tidy = "approval-allows-and-denies", request(1, "session/prompt", text="Tidy up.")
    assert "should declare approvals" in replay(name, GREETING, tidy)[0]
    greeting = request(0, "initialize", initializationOptions={"approvals": True})
    denial = {"jsonrpc": "2.0", "id": "pi-1", "result": {"decision": "deny"}}
    assert "at result.decision" in replay(name, greeting, tidy, denial)[0]


def test_the_queue_matters_once_the_session_is_busy():
    prompt = request(1, "session/prompt", text="Write it in C.", streamingBehavior="steer")
    for queue, passes in (("steer", True), ("followUp", False), (None, False)):
        steer = request(2, "session/prompt", text="Use Rust.", streamingBehavior=queue)
        assert (replay("steer-joins-the-run-at-the-next-turn", prompt, steer)[0] == 0) is passes


@pytest.mark.slow
async def test_the_python_client():
    async with spawn(command=[*COMMAND, "prompt-streams-a-reply"]) as client:
        await client.initialize(mute=["message_update"], hand_back=True)
        assert (await client.state()).phase == "idle"
        result = await client.prompt("Say hello.", wait=True)
        assert (await client.stats()).assistant_messages == 1
    assert result.text == "Hello there, and welcome to the project."
    assert client._channel.process.returncode == 0


EMACS = """
(progn
  (require 'pi-rpc)
  (setq pi-rpc-command (json-parse-string (getenv "COMMAND") :array-type 'list))
  (pi-rpc)
  (insert "Tidy up.")
  (pi-rpc-send)
  (dolist (answer '((pi-rpc-allow) (pi-rpc-deny "Keep it.")))
    (while (not pi-rpc--question) (accept-process-output nil 0.05))
    (apply (car answer) (cdr answer)))
  (while (not (and (string-search "I kept it." (buffer-string)) (equal pi-rpc--phase "idle")))
    (accept-process-output nil 0.05))
  (let ((process (jsonrpc--process pi-rpc--connection)) (shown (buffer-string)))
    (pi-rpc--disconnect)
    (while (process-live-p process) (accept-process-output nil 0.05))
    (princ shown)
    (kill-emacs (process-exit-status process))))
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("emacs"), reason="needs emacs")
def test_the_emacs_client(project):
    client = Path(__file__).parents[2] / "clients" / "emacs"
    ended = subprocess.run(
        ["emacs", "-Q", "--batch", "-L", client, "--eval", EMACS],
        env=os.environ | {"COMMAND": json.dumps([*COMMAND, "approval-allows-and-denies"])},
        cwd=project,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert ended.returncode == 0, ended.stderr
    assert "> Tidy up.\n\n* Write new.txt\n\nAllow write?" in ended.stdout
