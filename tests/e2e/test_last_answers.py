"""Every request is answered before the process exits, even if its deadline comes first."""

import json
import subprocess
import sys

import anyio
import pytest

from tests.support.commands import Lifeline
from tests.support.real_server import spawned, without_the_sdk
from tests.support.wire import PATIENCE, framed, notification, request

pytestmark = pytest.mark.slow

EXTENSION = """
import threading

from pi_rpc.server import serve

serve._LAST_WRITE_PATIENCE *= 100  # A busy machine may keep the test from reading.

def setup(pi):
    @pi.register_command("stall")
    def stall(lifeline, ctx):
        def block():
            with open(lifeline, "w") as file:
                file.write(".")
            threading.Event().wait()

        pi._extension.on_loop(block)  # Nothing public reaches the server's loop.
"""


@pytest.fixture
def lifeline(tmp_path, agent_dir):
    (agent_dir / "extensions").mkdir()
    (agent_dir / "extensions" / "stall.py").write_text(EXTENSION)
    lifeline = Lifeline(tmp_path / "lifeline")
    yield lifeline
    lifeline.close()


async def rest_of(peer):
    data = b""
    with anyio.fail_after(PATIENCE):
        while piece := await peer._read():
            data += piece
    return [json.loads(line) for line in (peer._buffer + data).splitlines()]


def answers_in(messages):
    return [each for each in messages if "id" in each and "method" not in each]


@pytest.mark.parametrize("mode", ["native", "acp", "rpc"])
async def test_requests_are_answered_although_the_loop_stands_still(
    project, tmp_path, lifeline, mode
):
    environment = without_the_sdk(tmp_path) | {"ANTHROPIC_API_KEY": "made-up"}
    flags = [] if mode == "native" else ["--mode", mode]
    with spawned(project, environment, *flags) as peer:
        peer._schema = None
        if mode == "acp":
            session = await peer.call("session/new", cwd=str(project), mcpServers=[])

        def prompt(id, text):
            if mode == "rpc":
                return {"id": id, "type": "prompt", "message": text}
            if mode == "native":
                return request(id, "session/prompt", text=text)
            blocks = [{"type": "text", "text": text}]
            return request(id, "session/prompt", sessionId=session["sessionId"], prompt=blocks)

        stall = f"/stall {tmp_path / 'lifeline'}"
        peer.send(*(prompt(id, stall) for id in range(30)))
        await lifeline.held()
        peer.send(prompt(30, "This is still in the pipe."))
        peer.send_bytes(framed(prompt(31, "This has no line end.")).rstrip())
        peer.input.close()
        answers = answers_in(await rest_of(peer))
        assert sorted(each["id"] for each in answers) == list(range(32))
        assert all("exited before" in json.dumps(each["error"]) for each in answers[-2:])
        assert peer.exit_status() == 0


async def test_a_long_answer_is_finished_and_a_batch_is_answered_whole(project, tmp_path, lifeline):
    text = "x" * 300_000  # More than a pipe holds, and less than holds up the next request.
    with spawned(project, without_the_sdk(tmp_path)) as peer:
        await peer.call("session/nextTurn", text=text)
        stall = request("stall", "session/prompt", text=f"/stall {tmp_path / 'lifeline'}")
        peer.send(request("long", "session/state"), [request("early", "nothing"), stall])
        await lifeline.held()
        peer.send([request("unread", "session/state"), notification("exit")])
        peer.process.terminate()
        *_, batch, unread = messages = await rest_of(peer)
        (long,) = answers_in(messages)
        assert long["result"]["queue"][0]["text"] == text
        assert [each["id"] for each in batch + unread] == ["early", "stall", "unread"]
        assert peer.exit_status() == 0


LAST_WRITE = """
import os, select, socket
from pi_rpc.server.stdio import PrivateStdio

report, (ours, theirs) = os.dup(1), socket.socketpair()
os.dup2(ours.fileno(), 1)
stdio, wait, received = PrivateStdio(), select.select, bytearray()

def wait_while_the_client_reads_once(readers, writers, *rest):
    if writers:
        received.extend(theirs.recv(65536))
    return wait(readers, writers, *rest)

ours.sendall(b"x")
select.select = wait_while_the_client_reads_once
stdio.write_last(0, b"x" * 1_000_000, patience=0)
ours.shutdown(socket.SHUT_WR)
os.write(report, b"%d" % len(received + theirs.makefile("rb").read()))
"""


def test_a_slow_reader_of_a_socket_is_not_taken_for_one_that_has_stopped():
    done = subprocess.run([sys.executable, "-c", LAST_WRITE], capture_output=True, timeout=PATIENCE)
    assert done.stdout == b"1000001"
