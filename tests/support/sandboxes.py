"""A sandbox with a chosen mechanism, in a scratch home."""

import os
from dataclasses import replace

import pytest

from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.sandbox import landlock, probe
from pi_rpc.workspace.sandbox.options import SandboxOptions
from pi_rpc.workspace.sandbox.sandbox import Sandbox

_usual = probe.start_probe


def use_mechanism(monkeypatch, name):
    """Stands in for the probe's answer. The mechanism itself is real."""
    monkeypatch.delenv("PI_RPC_ACCEPT_NO_SANDBOX", raising=False)
    found = _usual().result()
    if name == "bubblewrap" and found.mechanism != name:
        pytest.skip(found.obstacle)
    if name == "landlock" and landlock.version() < landlock.WITH_TRUNCATE:
        pytest.skip("Landlock is not available")
    if name != "bubblewrap":
        future = probe.Future()
        future.set_result(probe.ProbeResult(name, obstacle="a test says so"))
        monkeypatch.setattr(probe, "start_probe", lambda: future)


class Box:
    def __init__(self, project, **options):
        self.options = SandboxOptions(**{"mode": "workspace", **options})
        self.warnings, self.notes, self.saved = [], [], []
        self.sandbox = Sandbox(
            LocalEnvironment(project),
            lambda: self.options,
            self.warnings.append,
            lambda _: self.saved,
        )

    def choose(self, **options):
        self.options = replace(self.options, **options)

    def start(self, command, **more):
        argv, root = ["bash", "-c", command], self.sandbox.root
        return self.sandbox.spawn(argv, cwd=root, variables=os.environ, keep_jobs=True, **more)

    async def run(self, command):
        """Returns the exit code and the output."""
        async with self.start(command, timeout=60) as process:
            output = b"".join([piece async for piece in process]).decode()
        self.notes = self.sandbox.notes_on(process, output)
        return await process.wait(), output

    async def output(self, command):
        code, output = await self.run(command)
        assert code == 0, output
        return output

    async def succeeding(self, *commands):
        """Returns those of the commands that succeed, from one shell."""
        script = "".join(
            f"({each}) >/dev/null 2>&1 && echo {n}\n" for n, each in enumerate(commands)
        )
        return [commands[int(n)] for n in (await self.run(script))[1].split()]

    def close(self):
        self.sandbox.close()
