"""`pi-rpc run` in a script: piped input, typed answers, limits and the exit status."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager

import anyio
import pytest

from pi_rpc.cli import piped_input
from pi_rpc.cli.arguments import parse_arguments, server_argv
from tests.cli.test_run import start
from tests.support.commands import Lifeline
from tests.support.sessions import call, calls

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def pipe(monkeypatch):
    """Makes a pipe the standard input, and gives its writing end."""
    monkeypatch.setattr(piped_input, "SILENCE_SECONDS", 0.01)
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


@contextmanager
def writing_to(pipe, *command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=pipe) as process:
        pipe.close()
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("early", ["", "A start"])
async def test_an_idle_input_is_given_up_and_what_comes_late_is_reported(pipe, capsys, early):
    pipe.write(early.encode())
    reader = piped_input.PipedInput()
    assert await reader.read() == early
    reader.report_unread()
    assert capsys.readouterr().err.count("\n") == 1
    pipe.write(b"Late")
    reader.report_unread()
    assert "came too late" in capsys.readouterr().err


@on_linux
async def test_a_slow_command_is_waited_for(pipe, monkeypatch):
    with writing_to(pipe, "cat") as cat, anyio.fail_after(20):
        monkeypatch.setattr(piped_input, "complain", lambda _: cat.communicate(b"At last"))
        assert await piped_input.PipedInput().read() == "At last"


@on_linux
async def test_sleep_is_not_waited_for(pipe):
    with writing_to(pipe, "sleep", "999"), anyio.fail_after(20):
        assert await piped_input.PipedInput().read() == ""


def test_limits_are_read_as_people_write_them_and_reach_the_server():
    given = parse_arguments(["--max-turns=3", "run", "--max-cost=$0.5", "--max-time=1.5m", "Hi"])
    assert server_argv(given) == ["--max-turns=3", "--max-cost=0.5", "--max-time=90.0"]


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["--max-turns=0", "Hi"], "'0' is not a whole number above 0"),
        (["--max-cost=0,5", "Hi"], "'0,5' is not an amount"),
        (["--max-cost=nan", "Hi"], "'nan' is not an amount"),
        (["--max-time=5ms", "Hi"], "'5ms' is not a time"),
        (["--retry"], "needs --continue or --session"),
        (["--retry", "--continue", "Hi"], "takes no TEXT"),
        ([], "required: TEXT"),
    ],
)
def test_a_bad_command_line_names_its_fault(pi_rpc, argv, complaint):
    ran = pi_rpc("run", *argv)
    assert (ran.status, complaint in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("", "is empty"), ('{\n"a" 1}', "line 2"), ("[]", "a JSON object")],
)
def test_a_bad_schema_file_still_gets_a_result_line(pi_rpc, project, text, cause):
    if text is not None:
        (project / "schema.json").write_text(text)
    ran = pi_rpc("run", "--json", "--output-schema=schema.json", "Hi")
    result = json.loads(ran.out)
    assert (ran.status, result["type"], result["outcome"]) == (1, "result", "error")
    assert cause in result["error"]["message"]


def test_the_doctor_finds_a_limit_that_cannot_be_kept(pi_rpc, scripted):
    ran = pi_rpc("doctor", scripted(), "--max-cost=2")
    assert (ran.status, "Not ready. limits.maxCost: cannot be kept." in ran.out) == (1, True)


@pytest.mark.slow
def test_piped_input_follows_the_text_and_only_the_json_is_printed(pi_rpc, project, scripted):
    (project / "schema.json").write_text('// Counts\n{"type": "array",}', encoding="utf-16")
    expected = {"lastMessageContains": "Count these\n\na\nb\n"}
    script = scripted({"text": "Sure:\n```json\n[ 2 ]\n```", "expect": expected})
    ran = pi_rpc("run", script, "--output-schema=schema.json", "Count these", stdin=b"a\nb\n")
    assert (ran.status, ran.out) == (0, "[2]\n")


@pytest.mark.slow
def test_a_limit_and_an_answer_that_was_cut_off_fail_the_command(pi_rpc, scripted):
    ran = pi_rpc("run", scripted(calls(call("read", path="a"))), "--max-turns=1", "Go")
    assert (ran.status, "limit of 1 turn" in ran.err) == (1, True)
    ran = pi_rpc(
        "run", scripted({"text": "Ha", "stopReason": "max_tokens"}), "--continue", "--retry"
    )
    assert (ran.status, ran.out, "cut off" in ran.err) == (1, "Ha\n", True)


@pytest.mark.slow
async def test_sigterm_leaves_the_run_interrupted(project, scripted):
    with closing(Lifeline(project / "tool")) as tool:
        both = calls(call("bash", command=f"{tool.hold} sleep 999"), call("bash", command=": >b"))
        with start(project, "--json", scripted(both), "Wait") as run:
            await tool.held()
            run.terminate()
            result = json.loads(run.communicate()[0].splitlines()[-1])
    assert (run.returncode, result["exitStatus"], result["outcome"]) == (143, 143, "aborted")
    with start(project, scripted("Done"), "--continue", "--retry") as run:
        assert (run.communicate()[0], (project / "b").exists()) == (b"Done\n", True)
