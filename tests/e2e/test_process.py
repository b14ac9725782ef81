"""What only a real process shows: its streams, its signals and its end."""

import base64
import io
import json
import os
import pty
import random
import signal
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from pi_rpc.testing import ScriptedModel
from tests.support.commands import Lifeline
from tests.support.memory_server import held
from tests.support.real_server import SERVER, socket_pair, spawned, without_the_sdk
from tests.support.session_files import records_in
from tests.support.sessions import call, calls
from tests.support.wire import PATIENCE, error_of, framed, notification, request

EXTENSION = """
import os, subprocess, sys, time

print("imported")

def setup(pi):
    @pi.register_command("noise")
    async def noise(arguments, ctx):
        print("x" * 2_000_000)
        os.write(1, b"stray\\n")
        subprocess.run(["echo", "child"])
        ctx.ui.notify(repr(sys.stdin.read()))

    @pi.register_command("stall")
    def stall(lifeline, ctx):
        def block():
            with open(lifeline, "w") as file:
                file.write(".")
            time.sleep(999)

        pi._extension.on_loop(block)  # Nothing public reaches the server's loop.
"""


@pytest.fixture
def no_sdk(tmp_path):
    return without_the_sdk(tmp_path)


@pytest.fixture
def extension(agent_dir):
    (agent_dir / "extensions").mkdir()
    (agent_dir / "extensions" / "rude.py").write_text(EXTENSION)


@pytest.fixture
def lifeline(tmp_path):
    lifeline = Lifeline(tmp_path / "lifeline")
    yield lifeline
    lifeline.close()


def noisy_image():
    """Over 5 MB in base64."""
    picture = io.BytesIO()
    pixels = random.Random(0).randbytes(1150 * 1150 * 3)
    Image.frombytes("RGB", (1150, 1150), pixels).save(picture, "BMP")
    return {"data": base64.b64encode(picture.getvalue()).decode(), "mimeType": "image/bmp"}


@pytest.mark.parametrize(
    ("framing", "pair", "also_signal"),
    [("lines", os.pipe, False), pytest.param("headers", socket_pair, True, marks=pytest.mark.slow)],
)
async def test_a_session_works_and_is_stored_when_input_ends_mid_run(
    project, framing, pair, also_signal
):
    write = calls(call("write", path="a.txt", content="é\u2028😀"))
    with (
        ScriptedModel([write, "Written", held("Half")]) as model,
        spawned(project, model.environment, "--stdio", framing=framing, pair=pair) as peer,
    ):
        file = Path((await peer.call("initialize"))["session"]["sessionFile"])
        result = await peer.call("session/prompt", text="Go", images=[noisy_image()], wait=True)
        assert (result["outcome"], result["text"]) == ("completed", "Written")
        assert (project / "a.txt").read_text("utf-8") == "é\u2028😀"
        waiting = peer.post("session/prompt", text="More", wait=True)
        await peer.until(lambda: "Half" in peer.deltas())
        peer.input.close()
        if also_signal:
            peer.process.terminate()
        await peer.until_the_end()
        assert (await peer.result(waiting))["outcome"] == "aborted"
        assert len(peer.events("agent_settled")) == 2
        assert peer.events("session_shutdown") == peer.events()[-1:]
        assert records_in(file)[-1]["message"]["content"][0]["text"] == "Half"
        assert (peer.exit_status(), peer.process.stderr.read()) == (0, b"")


ENDINGS = {
    "SIGTERM": (os.pipe, lambda peer: peer.process.terminate(), 0),
    "SIGKILL": (os.pipe, lambda peer: peer.process.kill(), -signal.SIGKILL),
    "exit": (os.pipe, lambda peer: peer.send(notification("exit")), 1),
    "closed pipe": (os.pipe, lambda peer: peer.output.close(), 0),
    "closed socket": (socket_pair, lambda peer: peer.output.close(), 0),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
async def test_no_child_is_left_although_input_stays_open(project, no_sdk, lifeline, ending):
    pair, end, status = ENDINGS[ending]
    with spawned(project, no_sdk, pair=pair) as peer:
        file = Path((await peer.call("session/state"))["sessionFile"])
        peer.post("session/bash", command=f"trap '' TERM; {lifeline.hold} sleep 999 & wait")
        await lifeline.held()
        await peer.call("session/state")  # Then no write is left that could notice the end.
        end(peer)
        assert peer.exit_status() == status
        await lifeline.released()
        if ending != "SIGKILL":
            assert records_in(file)[-1]["message"]["cancelled"]
            assert peer.process.stderr.read() == b""


@pytest.mark.parametrize(
    "end",
    [lambda peer: peer.process.terminate(), lambda peer: peer.input.close()],
    ids=["SIGTERM", "end of input"],
)
@pytest.mark.slow
async def test_the_server_leaves_even_if_an_extension_stalls_it(
    project, tmp_path, no_sdk, extension, lifeline, end
):
    with spawned(project, no_sdk) as peer:
        peer.post("session/prompt", text=f"/stall {tmp_path / 'lifeline'}")
        await lifeline.held()
        end(peer)
        assert peer.exit_status() == 0


@pytest.mark.slow
async def test_the_server_leaves_even_if_its_output_is_never_read(project, no_sdk):
    with spawned(project, no_sdk) as peer:
        await peer.call("session/nextTurn", text="x" * 1_000_000)
        peer.send(request(1, "shutdown"), notification("exit"))
        assert peer.exit_status() == 0


@pytest.mark.slow
async def test_the_wire_is_private_and_no_response_waits_for_the_sdk_or_for_stderr(
    project, no_sdk, extension
):
    with spawned(project, no_sdk, framing="headers") as peer:
        assert (await peer.call("initialize"))["session"]["diagnostics"] == []
        assert await peer.call("session/prompt", text="/noise") == {"disposition": "handled"}
        assert (await peer.event("notice"))["message"] == "''"
        peer.send(b" " * (64 * 1024 * 1024 + 1))
        refusal = error_of(await peer.next_message())
        assert refusal == {"code": -32023, "name": "TooLarge", "limit": 64 * 1024 * 1024}
        assert await peer.call("shutdown") is None
        peer.send(notification("exit"))
        await peer.until_the_end()
        assert peer.exit_status() == 0
        assert peer.process.stderr.read().startswith(b"imported\nxxx")


def run_server(project, environment, **streams):
    options = {"cwd": project, "env": os.environ | environment, "timeout": PATIENCE}
    return subprocess.run(SERVER, check=True, stderr=subprocess.PIPE, **options, **streams)


def test_input_and_output_can_be_files(project, no_sdk):
    requests, responses = project / "in", project / "out"
    requests.write_bytes(b"".join(framed(request(id, "session/abort")) for id in range(100)))
    with requests.open("rb") as stdin, responses.open("wb") as stdout:
        run_server(project, no_sdk, stdin=stdin, stdout=stdout)
    answered = [(each["id"], each["result"]) for each in records_in(responses)]
    assert answered == [(id, {"cleared": []}) for id in range(100)]


def test_with_the_null_device_for_input_it_says_nothing_and_leaves(project, no_sdk):
    ended = run_server(project, no_sdk, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    assert ended.stdout == ended.stderr == b""


def test_on_a_terminal_it_gives_a_hint_answers_and_leaves_at_ctrl_d(project, no_sdk):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs, "rb") as other_end:
        terminal.write(framed(request(1, "session/abort")) + b"\x04")
        ended = run_server(project, no_sdk, stdin=theirs, stdout=theirs)
        _echo, response = terminal.readline(), terminal.readline()
        assert json.loads(response.lstrip(b"^D\b"))["result"] == {"cleared": []}
        assert b"pi-rpc demo" in ended.stderr
        assert os.get_blocking(other_end.fileno())
