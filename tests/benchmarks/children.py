"""Measures the memory that ten streaming children add to a server.

Run `.venv/bin/python -m tests.benchmarks.children` on Linux. The server is a real process, and the
model is scripted. Each child streams 100 KB, and all ten are held in mid-reply at the same time.
"""

import statistics
import tempfile
from pathlib import Path

import anyio

from pi_rpc.testing import ScriptedModel
from tests.support.children import agent, delegating, of_child
from tests.support.real_server import spawned

CHILDREN = 10
ROUNDS = 3
THINKING, TEXT = "word " * 18_000, "word " * 2_000


def megabytes(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


async def measure(scratch):
    tasks = [f"TASK-{number}" for number in range(CHILDREN)]
    reply = {"thinking": THINKING, "text": TEXT}
    streams = [of_child(task, reply | {"gateAfterText": task})[0] for task in tasks]
    home = {"HOME": str(scratch), "PI_CODING_AGENT_DIR": str(scratch / "agent")}
    (project := scratch / "project").mkdir()
    with (
        ScriptedModel(["Hello"]) as model,
        spawned(project, model.environment | home, "--tools=+agent") as peer,
    ):
        await peer.call("initialize")
        await peer.call("session/prompt", text="Load all that a run needs.", wait=True)
        before = megabytes(peer.process.pid, "VmRSS")
        model.add(*streams, *delegating(*map(agent, tasks)))
        prompt = peer.post("session/prompt", text="Go", wait=True)
        streamed = 0
        while streamed < CHILDREN * len(TEXT):
            event = (await peer.next_message()).get("params", {}).get("event", {})
            piece = event.get("assistantMessageEvent", {})
            streamed += len(piece["delta"]) if piece.get("type") == "text_delta" else 0
        streaming = megabytes(peer.process.pid, "VmRSS")
        for task in tasks:
            model.open(task)
        assert (await peer.result(prompt))["outcome"] == "completed"
        return before, streaming - before, megabytes(peer.process.pid, "VmHWM") - before


def main():
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as scratch:
            rounds.append(anyio.run(measure, Path(scratch)))
    before, streaming, peak = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"resident before: {before:.1f} MB; added by {CHILDREN} children while they stream: "
        f"{streaming:.1f} MB; added at the peak: {peak:.1f} MB (medians of {ROUNDS})"
    )


if __name__ == "__main__":
    main()
