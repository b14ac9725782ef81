import json
import re
import sys
from pathlib import Path

import pytest

from pi_rpc.client import spawn
from pi_rpc.server.framing import FrameDecoder
from pi_rpc.testing.transcripts.format import TranscriptError, shipped_suite
from pi_rpc.testing.transcripts.replay import Replay
from pi_rpc.types.errors import InvalidRequestError
from tests.support.transcripts import shipped
from tests.support.wire import framed, notification, request

COMMAND = [sys.executable, "-P", "-m", "pi_rpc", "replay"]
HELLO = request("mine", "session/prompt", text="Say hello.")
GREETING = request("hi", "initialize")


def replay(name, *messages, framing="lines"):
    """Gives the exit status or the departure, and what the client was sent."""
    chunks, written = iter([framed(message, framing) for message in messages]), []
    try:
        outcome = Replay(
            shipped(name), Path("/project"), lambda: next(chunks, b""), written.append
        ).play()
    except TranscriptError as error:
        outcome = error.message.partition(".jsonl")[2]
    frames = FrameDecoder(framing=framing).feed(b"".join(written))
    return outcome, [json.loads(frame) for frame in frames]


@pytest.mark.slow
async def test_our_client_cannot_tell_a_replay_from_a_server(project):
    deltas = []
    command = [*COMMAND, "steer-joins-the-run-at-the-next-turn"]
    async with spawn("--stdio", f"--cwd={project}", command=command, framing="headers") as client:
        mute = ["agent_start", "agent_end", "turn_start", "turn_end", "phase_changed"]
        with client.events() as events:
            state = (await client.initialize(mute=mute)).session
            started = await client.prompt("Write it in C.")
            queued = await client.steer("Use Rust.", run_id=started.run_id)
            async for envelope in events:
                event = envelope.event
                if event.type == "message_update":
                    deltas.append(event.assistant_message_event.get("delta", ""))
                if event.type == "agent_settled":
                    break
    assert state.cwd == str(project)
    assert (queued.disposition, event.run_id) == ("queued", started.run_id)
    assert "".join(deltas) == "Starting in CRust it is."


@pytest.mark.slow
async def test_a_departure_is_an_error_a_complaint_and_status_3():
    said = []
    command = [*COMMAND, shipped_suite() / "prompt-streams-a-reply.jsonl"]
    async with spawn(command=command, on_stderr=said.append) as client:
        with pytest.raises(InvalidRequestError, match=r"reply\.jsonl:2: "):
            await client.prompt("Say goodbye.")
    assert '  - "Say hello."\n  + "Say goodbye."' in "".join(said)
    assert client._channel.process.returncode == 3


@pytest.mark.parametrize("framing", ["lines", "headers"])
def test_the_client_gets_its_own_framing_and_ids_and_believable_values(framing):
    status, (response, *events) = replay("prompt-streams-a-reply", HELLO, framing=framing)
    assert (status, response["id"]) == (0, "mine")
    assert "$" not in json.dumps([response, events])
    assert [each["params"]["seq"] for each in events] == list(range(1, len(events) + 1))
    assert re.fullmatch(r"[0-9a-f-]{36}", events[0]["params"]["sessionId"])
    assert events[1]["params"]["runId"] == response["result"]["runId"]


def test_a_snapshot_has_the_seq_of_the_event_before_it():
    prompt = request(1, "session/prompt", text="Count.")
    _, sent = replay("snapshot-redraws-in-mid-stream", prompt, request(2, "session/snapshot"))
    at = next(index for index, message in enumerate(sent) if message.get("id") == 2)
    assert sent[at]["result"]["seq"] == sent[at - 1]["params"]["seq"]


def test_a_cancellation_names_the_clients_own_id():
    name, compact = "cancel-stops-a-compaction", request(70, "session/compact")
    assert replay(name, compact, notification("$/cancelRequest", id=70))[0] == 0
    assert "at params.id" in replay(name, compact, notification("$/cancelRequest", id=1))[0]


def test_what_an_editor_adds_is_no_departure():
    status, sent = replay(
        "prompt-streams-a-reply",
        notification("textDocument/didOpen"),
        request(
            1, "session/prompt", text="Say hello.", wait=False, images=[], streamingBehavior=None
        ),
        request(2, "shutdown"),
        notification("exit"),
    )
    assert (status, sent[-1]) == (0, {"jsonrpc": "2.0", "id": 2, "result": None})


def test_the_workspace_root_is_the_project_and_the_status_is_the_transcripts():
    mute = ["agent_start", "agent_end", "turn_start", "turn_end", "message_start", "phase_changed"]
    options = {"mute": mute}
    hello = request(1, "initialize", rootUri="file:///my%20app", initializationOptions=options)
    assert replay("text-survives-the-wire", hello)[1][0]["result"]["session"]["cwd"] == "/my app"
    messages = (request(1, "session/waitForIdle"), notification("exit"))
    assert replay("exit-without-shutdown-is-status-1", *messages)[0] == 1


@pytest.mark.parametrize(
    ("messages", "start", "words"),
    [
        ([], ":2:", "The client's input ended"),
        ([request(1, "session/new")], ":2:", '- "session/prompt"\n  + "session/new"'),
        ([request(1, "session/state")], ":2:", "The client's input ended"),
        (
            [request(1, "session/state", limt=1), HELLO],
            ":2:",
            "would refuse this session/state. limt",
        ),
        ([request(1, "session/state", sessionId="x"), HELLO], ":2:", "no session 'x'"),
        ([request(1, "initialize", initializationOptions={"mute": 1})], ":2:", "mute"),
        ([GREETING, GREETING], ":2:", '+ "initialize"'),
        ([request(1, "session/configure", permissions="auto"), HELLO], ":2:", "session/configure"),
        ([notification("session/prompt", text="Say hello.")], ":2:", "at id"),
        (
            [request(1, "session/prompt", text="Say hello.", limits={"maxTurns": 1})],
            ":2:",
            "at params.limits",
        ),
        ([{"id": 1}], ":2:", "input that gets InvalidRequest"),
        ([HELLO, HELLO], ":19:", "The client should be done"),
    ],
)
def test_a_departure_names_its_line(messages, start, words):
    said, _ = replay("prompt-streams-a-reply", *messages)
    assert said.startswith(start)
    assert words in said
