"""Measures how long one session's `session/state` waits while another session is kept busy.

Run `.venv/bin/python -m tests.benchmarks.fairness [WORD...]` on Linux. Words choose rows by name.
The server is a real process with 1 GB of data memory, and the model is scripted. The bystander's
state is asked for again and again, and each wait counts from when its request has been written.
"""

import base64
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Future
from itertools import count
from pathlib import Path

from pi_rpc.testing import ScriptedModel
from tests.support.real_server import SERVER
from tests.support.wire import framed, notification, request

EXTENSION = """
import os, time

def setup(pi):
    if os.path.exists(os.path.join(os.environ["HOME"], "slow")):
        time.sleep(1)

    @pi.on("input")
    async def ask(event, ctx):
        if event.text == "Ask":
            await ctx.ui.confirm("Sure?", "Nobody answers.")

    @pi.on("input")
    def dawdle(event, ctx):
        if event.text == "Dawdle":
            time.sleep(1)
"""
LINE = "    total = compute(first, second) + other[index]\n"
ROWS = {}


class Bench:
    """A server with two sessions. It does not parse large answers, which would be its own wait."""

    def __init__(self, home, model):
        self.home, self.project, self.model = home, home / "project", model
        self.project.mkdir()
        (home / "agent/extensions").mkdir(parents=True)
        (home / "agent/extensions/slow.py").write_text(EXTENSION)
        own = {"HOME": str(home), "PI_CODING_AGENT_DIR": str(home / "agent")}
        self.process = subprocess.Popen(
            SERVER,
            cwd=self.project,
            env=os.environ | model.environment | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=1 << 20,
        )
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        self._ids, self._answers, self._writing = count(), {}, threading.Lock()
        self.longest = self.cpu = 0
        threading.Thread(target=self._read, daemon=True).start()
        opened = self.call("initialize", initializationOptions={"dialogs": True})
        self.bystander = opened["session"]["sessionId"]
        model.add("Hello")
        self.call("session/prompt", text="Load all that a run needs.", wait=True)
        self.call("session/new", keepOpen=True)

    def send(self, data):
        with self._writing:
            self.process.stdin.write(data)
            self.process.stdin.flush()

    def prepare(self, method, **params):
        """Returns a request's bytes, and the future of its answer."""
        id = next(self._ids)
        self._answers[id] = Future()
        return framed(request(id, method, **params)), self._answers[id]

    def call(self, method, **params):
        data, answer = self.prepare(method, **params)
        self.send(data)
        return json.loads(answer.result(120))["result"]

    def open_document(self, name, text, on_disk):
        (path := self.project / name).write_text(on_disk)
        document = {"uri": path.as_uri(), "version": 1, "languageId": "python", "text": text}
        self.send(framed(notification("textDocument/didOpen", textDocument=document)))
        return path.as_uri()

    def during(self, method, **params):
        return self.during_bytes(*self.prepare(method, **params))

    def during_bytes(self, data, answer, expected=b'"result"'):
        """Sends the data, and times the bystander until the answer has come."""
        self.call("session/state", sessionId=self.bystander)
        self.send(data)
        while True:
            probe, probed = self.prepare("session/state", sessionId=self.bystander)
            self.send(probe)
            start, cpu = time.perf_counter(), self._cpu_seconds()
            assert b'"result"' in probed.result(120)
            self.longest = max(self.longest, time.perf_counter() - start)
            self.cpu = max(self.cpu, self._cpu_seconds() - cpu)
            if answer.done():
                break
            time.sleep(0.002)
        assert expected in answer.result()[:60], answer.result()[:300]

    def _cpu_seconds(self):
        """Returns the CPU time of all the server's threads, which a busy machine inflates less."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def _read(self):
        start = b'{"jsonrpc":"2.0","id":'
        for line in self.process.stdout:
            id = line[len(start) : 40].partition(b",")[0]
            if line.startswith(start) and id.isdigit() and b'"method"' not in line[:50]:
                self._answers.pop(int(id)).set_result(line)


def row(name):
    return lambda function: ROWS.setdefault(name, function)


def large_session(bench):
    """Returns the path of a session of 20,000 messages and 49 MB."""
    if (path := bench.home / "large.jsonl").exists():
        return str(path)
    stamp, cost = {"timestamp": "2026-01-01T00:00:00.000Z"}, {"input": 0, "output": 0, "total": 0}
    reply = {"api": "anthropic-messages", "provider": "anthropic", "model": "scripted"}
    reply |= {"stopReason": "stop", "usage": {"input": 1, "output": 1, "cost": cost}}
    lines = [{"type": "session", "version": 3, "id": "large", "cwd": str(bench.project), **stamp}]
    for n in range(20_000):
        text = f"Step {n}.\n\n```python\n{LINE * 42}```\n"
        message = {"content": [{"type": "text", "text": text}], "timestamp": n}
        message |= {"role": "assistant", **reply} if n % 2 else {"role": "user"}
        links = {"id": f"{n:08x}", "parentId": f"{n - 1:08x}" if n else None}
        lines.append({"type": "message", **links, **stamp, "message": message})
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    return str(path)


@row("an unanswered dialog")
def dialog(bench):
    abort = threading.Timer(1, bench.call, ["session/abort"])
    abort.start()
    bench.during_bytes(*bench.prepare("session/prompt", text="Ask"), b'"error"')
    abort.join()


@row("a slow hook")
def hook(bench):
    bench.model.add("Hello")
    bench.during("session/prompt", text="Dawdle", wait=True)


@row("a slow open and a slow reload")
def opening(bench):
    (bench.home / "slow").touch()
    bench.during("session/new", keepOpen=True)
    bench.during("session/reload")
    (bench.home / "slow").unlink()


@row("a private copy of 2,000 files")
def private_copy(bench):
    (other := bench.home / "other").mkdir()
    for n in range(2000):
        (other / f"{n}.py").write_text(f"# {n}\n{LINE * 20}")
    bench.during("session/new", keepOpen=True, worktree=True, cwd=str(other))
    bench.call("session/new", cwd=str(bench.project))


@row("49 MB: import, resume, fork")
def large_openings(bench):
    bench.during("session/import", path=large_session(bench))
    bench.during("session/resume", session=large_session(bench))
    bench.during("session/fork")


@row("49 MB: four resumes with no pause")
def large_resumes(bench):
    """The closed sessions are not freed in an idle moment, so a search of all objects is forced."""
    for _ in range(4):
        bench.during("session/new")
        bench.during("session/resume", session=large_session(bench))


def on_large_session(name, *calls):
    @row(f"49 MB: {name}")
    def measure(bench):
        bench.call("session/resume", session=large_session(bench))
        for method, params in calls:
            bench.during(f"session/{method}", **params)


for suffix in ("jsonl", "html", "md"):
    on_large_session(f"export as {suffix}", ("export", {"path": f"../export.{suffix}"}))
on_large_session("stats", ("stats", {}))
PAGED = ("entries", "messages", "history", "snapshot", "tree")
on_large_session("pages of 200 messages", *((each, {"limit": 200}) for each in PAGED))
on_large_session("all of it in one answer", *((each, {}) for each in PAGED))


@row("200 changes to a 5 MB document")
def changes(bench):
    uri = bench.open_document("large.py", LINE * 100_000, LINE * 100_000)
    time.sleep(2)  # The server imports pygls after the first document is opened.
    places = ({"line": 500 * n, "character": 4} for n in range(200))
    edits = [{"range": {"start": at, "end": at}, "text": "new\n"} for at in places]
    document = {"uri": uri, "version": 2}
    bench.during("textDocument/didChange", textDocument=document, contentChanges=edits)


@row("a command with 1,000 open documents")
def documents(bench):
    bench.call("session/new", cwd=str(bench.project))
    for n in range(1000):
        bench.open_document(f"{n}.py", LINE * 2000 + "typed" * (n % 2), LINE * 2000)
    bench.model.add({"toolCalls": [{"name": "bash", "arguments": {"command": "true"}}]}, "Done")
    bench.during("session/prompt", text="Go", wait=True)


@row("a 60 MB message of {},")
def many_values(bench):
    data, answer = bench.prepare("session/prompt", images=["BULK"])
    bench.during_bytes(data.replace(b'"BULK"', b"{}," * 20_000_000 + b"{}"), answer, b'"error"')


@row("a 60 MB document")
def long_text(bench):
    document = {"uri": "untitled:long", "version": 1, "text": LINE * 1_170_000}
    bench.during("textDocument/didOpen", textDocument=document)
    bench.call("textDocument/didClose", textDocument=document | {"text": ""})


@row("a prompt with a 9 MB image")
def image(bench):
    from io import BytesIO

    from PIL import Image

    Image.frombytes("RGB", (1500, 1500), os.urandom(6_750_000)).save(file := BytesIO(), "PNG")
    picture = {"data": base64.b64encode(file.getvalue()).decode(), "mimeType": "image/png"}
    bench.call("session/new")
    bench.model.add("Noise")
    bench.during("session/prompt", text="What is it?", images=[picture], wait=True)


def main(words):
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel([]) as model:
        bench = Bench(Path(scratch), model)
        print(f"{'During':40}{'longest wait':>14}{'CPU in one wait':>18}")
        try:
            for name, measure in ROWS.items():
                if not words or any(word in name for word in words):
                    bench.longest = bench.cpu = 0
                    measure(bench)
                    waits = f"{bench.longest * 1000:11.0f} ms{bench.cpu * 1000:15.0f} ms"
                    print(f"{name:40}{waits}", flush=True)
        finally:
            bench.process.kill()
            bench.process.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
