"""How long a key waits for its echo in `pi-rpc chat`, while a scripted model floods it.

Run it as `python -m tests.benchmarks.chat_typing`.
"""

import json
import os
import select
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median

from tests.support.pseudo_terminal import in_pseudo_terminal

ROUNDS = 5
DELTAS = 20_000
KEY_GAP_SECONDS = 0.01
PATIENCE_SECONDS = 60
END = "THE-END"
CLEAR_LINE = b"\x15"
WHERE_IS_THE_CURSOR = b"\x1b[6n"


def reply(delta):
    return {"text": [*map(delta, range(DELTAS)), f"\n\n{END}"]}


def code_delta(n):
    fence = {0: "```python\n", DELTAS - 1: "\n```"}
    return fence.get(n) or (f"x{n} = ", "f(", f"{n}", ")\n")[(n - 1) % 4]


OUTPUT = {"name": "bash", "arguments": {"command": "yes 123456789 | head -c 10000000"}}
FLOODS = {
    "paragraphs": [reply(lambda n: f"w{n}\n\n" if n % 50 == 49 else f"w{n} ")],
    "one paragraph": [reply(lambda n: f"w{n} ")],
    "a list": [reply(lambda n: f"\n- **w{n}** " if n % 10 == 0 else f"w{n} ")],
    "code": [reply(code_delta)],
    "10 MB of output": [{"toolCalls": [OUTPUT]}, END],
}


class Terminal:
    """It only searches bytes, since an emulator would take longer than the chat."""

    def __init__(self, descriptor):
        self._descriptor = descriptor
        self.output = bytearray()

    def type(self, keys):
        os.write(self._descriptor, keys)

    def read(self, seconds):
        if select.select([self._descriptor], [], [], seconds)[0]:
            # A request may be split between two reads.
            unanswered = max(0, len(self.output) - len(WHERE_IS_THE_CURSOR) + 1)
            self.output += os.read(self._descriptor, 1 << 20)
            self.type(b"\x1b[1;1R" * self.output.count(WHERE_IS_THE_CURSOR, unanswered))

    def read_for(self, seconds):
        end = time.perf_counter() + seconds
        while (left := end - time.perf_counter()) > 0:
            self.read(left)

    def check_patience(self, start, awaited):
        if time.perf_counter() - start > PATIENCE_SECONDS:
            raise TimeoutError(f"No {awaited} after {bytes(self.output[-500:])!r}")

    def seconds_until(self, wanted):
        start, offset = time.perf_counter(), len(self.output)
        while self.output.find(wanted, offset) < 0:
            self.read(PATIENCE_SECONDS)
            self.check_patience(start, repr(wanted))
        return time.perf_counter() - start


@contextmanager
def chat(script):
    flags = ["--scripted-model=script.json", "--permissions=auto"]
    command = [sys.executable, "-m", "pi_rpc", "chat", *flags]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "script.json").write_text(json.dumps(script))
        env = {"HOME": home, "PATH": os.defpath}
        started = in_pseudo_terminal(command, cwd=home, env=env, rows=40, columns=100)
        with started as (descriptor, process):
            terminal = Terminal(descriptor)
            yield terminal
            terminal.type(CLEAR_LINE + b"exit\r")
            start = time.perf_counter()
            while process.poll() is None:
                terminal.read(0.1)
                terminal.check_patience(start, "exit")


def longest_wait_and_total(script):
    with chat(["Warmed up.", *script]) as terminal:
        terminal.seconds_until(b"/help")
        terminal.type(b"hello\r")
        terminal.seconds_until(b"Warmed up.")
        terminal.read_for(0.5)
        terminal.type(b"flood\r")
        start, waits = time.perf_counter(), []
        for code_point in count(0x4E00):  # Keys that are in no reply.
            # The preview shows the end before it is drawn, so the last key comes after the run.
            _, ended, after = terminal.output.partition(END.encode())
            key = chr(code_point).encode()
            terminal.type(CLEAR_LINE + key)
            waits.append(terminal.seconds_until(key))
            if ended and b"/help" in after:
                break
            terminal.read_for(KEY_GAP_SECONDS)
            terminal.check_patience(start, "end of the run")
        return max(waits), time.perf_counter() - start


if __name__ == "__main__":
    for name, script in FLOODS.items():
        waits, totals = zip(*(longest_wait_and_total(script) for _ in range(ROUNDS)), strict=True)
        spread = f"{min(waits) * 1000:.0f} to {max(waits) * 1000:.0f}"
        print(
            f"{name}: longest wait {median(waits) * 1000:.0f} ms ({spread}),"
            f" all drawn in {median(totals):.1f} s",
            flush=True,
        )
