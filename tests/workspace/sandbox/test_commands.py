"""How commands, jobs and sockets behave in the sandbox. Every server here is the test's own."""

import errno
import os
import socket
import subprocess
import sys

import anyio
import pytest

from pi_rpc.workspace.sandbox import landlock, probe

also_off = pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock", "off"], indirect=True)
PYTHON = f"{sys.executable} -I -S -c"
DAEMON = "(env -i setsid bash -c 'exec 3>lifeline; printf . >&3; exec sleep 60' >/dev/null 2>&1 &)"

_SERVER = """
import anyio, os, sys
from pathlib import Path
from pi_rpc.workspace.environment import LocalEnvironment
from pi_rpc.workspace.sandbox.options import SandboxOptions
from pi_rpc.workspace.sandbox.sandbox import Sandbox

async def main(root, mechanism, command):
    options = SandboxOptions(mode="off" if mechanism == "off" else "workspace")
    box = Sandbox(LocalEnvironment(Path(root)), lambda: options)
    assert box.state.mechanism == mechanism.replace("off", "none")
    async with box.spawn(["bash", "-c", command], cwd=root, variables=os.environ, keep_jobs=True):
        pass
    await anyio.sleep_forever()

anyio.run(main, *sys.argv[1:])
"""


def break_bubblewrap(folder, monkeypatch):
    (folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1")
    (folder / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def connect(family, address):
    return f'{PYTHON} "from socket import *; socket({family}).connect({address!r})"'


async def test_exit_codes_signals_timeouts_and_output_are_as_outside(box):
    assert await box.run("echo a; echo b >&2; cat; exit 3") == (3, "a\nb\n")
    assert await box.run("kill -TERM $$") == (143, "")
    assert await box.run("yes | head -1; ls /proc/self/fd") == (0, "y\n0\n1\n2\n3\n")
    async with box.start("sleep 60", timeout=0.01) as process:
        assert (await process.wait(), process.timed_out) == (137, True)
    with pytest.raises(OSError, match="too long") as raised:
        await box.run(":" + " " * 200_000)
    assert raised.value.errno == errno.E2BIG


async def test_a_later_command_kills_an_earlier_ones_job_under_new_mounts(box, lifeline, project):
    pid = await box.output("(exec 3>lifeline 4>log; printf . >&3; exec sleep 60) & echo $!")
    await lifeline.held()
    (job,) = box.sandbox.jobs()
    assert str(project / "log") in job.files_being_written()
    for command in ("git init -q", "git status", f"kill {pid}"):
        assert lifeline.is_held()
        await box.output(command)
    await lifeline.released()


@pytest.mark.parametrize("mechanism", ["bubblewrap"], indirect=True)
async def test_a_config_that_the_user_replaces_is_still_read_only(box, project):
    await box.output("git init -q")
    for name in "AB":
        for _ in range(2):  # The second file can get the number of the first one's inode.
            subprocess.run(["git", "config", "user.name", name], cwd=project, check=True)
        assert await box.output("git config user.name C 2>&-; git config user.name") == f"{name}\n"


async def test_a_command_that_kills_the_helper_does_not_wedge_the_next(box, mechanism):
    # Only in a PID namespace of its own does -1 name nothing but this test's processes.
    everything = "[ $PPID = 1 ] && kill -9 -1" if mechanism == "bubblewrap" else "kill $PPID"
    for command in (everything, "kill -9 $PPID", "git init -q", "kill -9 $PPID; sleep 60"):
        await box.run(command)
        assert await box.run("echo on") == (0, "on\n")


async def test_one_helper_serves_until_the_files_need_other_mounts(box):
    await box.output("git init -q")
    assert len({await box.output("echo $PPID; touch a; git add a") for _ in range(3)}) == 1


@also_off
async def test_an_abort_ends_a_daemon_of_that_command_alone(box, lifeline):
    pid = await box.output("sleep 60 & echo $!")
    with anyio.CancelScope() as scope:
        async with box.start(f"{DAEMON}; sleep 60"):
            await lifeline.held()
            scope.cancel()
    await lifeline.released()
    await box.output(f"kill {pid}")


@also_off
async def test_a_daemon_is_a_job_until_the_close(box, lifeline):
    await box.output(DAEMON)
    await lifeline.held()
    assert len(box.sandbox.jobs()) == 1
    box.close()
    await lifeline.released()


@also_off
@pytest.mark.slow
async def test_a_daemon_ends_with_a_killed_server(mechanism, project, home, lifeline, monkeypatch):
    if mechanism == "landlock":
        break_bubblewrap(home, monkeypatch)
        monkeypatch.setenv("TMPDIR", str(project))  # Or the kill would leave a folder in /tmp.
    with subprocess.Popen([sys.executable, "-c", _SERVER, project, mechanism, DAEMON]) as server:
        try:
            await lifeline.held()
        finally:
            server.kill()
    await lifeline.released()


@pytest.mark.parametrize("mechanism", ["bubblewrap"], indirect=True)
@pytest.mark.slow
async def test_a_change_before_a_servers_death_is_reported_once(box, project, lifeline):
    script = _SERVER.replace("        pass\n", "        print(flush=True); await anyio.sleep(60)\n")
    command = f"mkdir .pi; echo bad > .pi/settings.json; {DAEMON}"
    argv = [sys.executable, "-c", script, project, "bubblewrap", command]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            await lifeline.held()
            assert box.sandbox.unreported_changes() == []
        finally:
            server.kill()
    (warning,) = box.sandbox.unreported_changes()
    assert f"{project}/.pi/settings.json changed" in warning
    assert box.sandbox.unreported_changes() == []


async def test_a_dev_server_outlives_its_command_and_is_reached_from_outside(box, project):
    serve = """import socket
server = socket.create_server(('127.0.0.1', 0))
print(server.getsockname()[1], flush=True)
server.accept()[0].send(b'page')"""
    port = await box.output(f'read port < <({PYTHON} "{serve}"); echo $port')
    async with await anyio.connect_tcp("127.0.0.1", int(port)) as stream:
        assert await stream.receive() == b"page"


async def test_the_network_can_be_turned_off(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        await box.output(command)
        box.choose(network=False)
        assert (await box.run(command))[0] == 1
    assert "The network is off." in box.notes[0]


@pytest.mark.parametrize("kernel", ["this", "older"])
async def test_a_socket_that_leads_outside_is_out_of_reach(
    box, mechanism, home, monkeypatch, kernel
):
    if kernel == "older":
        version = min(landlock.version(), landlock.WITH_SOCKETS - 1)
        monkeypatch.setattr(landlock, "version", lambda: version)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(home / "run"))
    (home / "run").mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(home / "run/bus"))
        server.listen()
        code, _ = await box.run(connect("AF_UNIX", str(home / "run/bus")))
    is_admitted = any("Unix sockets" in gap for gap in box.sandbox.state.gaps or ())
    assert code == (0 if is_admitted else 1)
    own = "s = socket(AF_UNIX); s.bind('s'); s.listen(); socket(AF_UNIX).connect('s')"
    await box.output(f'{PYTHON} "from socket import *; {own}"')


async def test_jobs_with_earlier_rights_are_known(box):
    await box.output("sleep 60 &")
    assert not box.sandbox.has_looser_jobs()
    for change, expected in (({"mode": "off"}, False), ({"mode": "readOnly"}, True)):
        box.choose(**change)
        assert box.sandbox.has_looser_jobs() == expected


@pytest.mark.parametrize("mechanism", ["landlock"], indirect=True)
def test_the_probe_falls_back_and_says_why(mechanism, home, monkeypatch):
    break_bubblewrap(home, monkeypatch)
    obstacle = "bubblewrap cannot start (bwrap: no namespaces)"
    assert probe._find() == probe.ProbeResult("landlock", obstacle=obstacle)
    monkeypatch.setattr(landlock, "version", lambda: 0)
    assert probe._find().mechanism == "none"
