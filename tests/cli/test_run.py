import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing, suppress

import pytest

from pi_rpc import SessionManager
from tests.support.commands import Lifeline
from tests.support.sessions import call, calls, transcript
from tests.support.stored_sessions import store_session, traces

pytestmark = pytest.mark.slow

HOSTILE = "a\x1b]0;title\x07\x9b2J\rb"
SPELT_OUT = r"a\x1b]0;title\x07\x9b2J\rb"
SCRIPTED = "pi-rpc: The model is scripted: its replies come from a file."


def start(project, *argv, **options):
    command = [sys.executable, "-m", "pi_rpc", "run", *argv]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=project, **pipes | options)


def test_a_pipe_gets_the_answer_alone_and_the_rest_goes_to_standard_error(pi_rpc, scripted):
    expected = {"lastMessageContains": "Explain déjà\nvu please", "tools": ["bash"]}
    script = scripted(
        calls(call("bash", command="touch \x1b[2J"), text="First this.", expect=expected),
        {"text": HOSTILE, "expect": {"systemContains": "-Be brief, and kind"}},
    )
    flags = [script, "--tools=bash,read", "--exclude-tools=read", "--permissions=readOnly"]
    flags.append("--append-system-prompt=-Be brief, and kind")
    ran = pi_rpc(*flags, "run", "Explain", "-", "please", stdin="déjà\nvu".encode("utf-16"))
    assert (ran.status, ran.out) == (0, f"{SPELT_OUT}\n")
    label, title, failure = ran.err.splitlines()
    assert (label, title) == (SCRIPTED, r"> touch \x1b[2J")
    assert failure.startswith("  bash refused: Not run")


def test_json_gives_every_event_and_a_failed_run_fails_the_command(pi_rpc, scripted, agent_dir):
    ran = pi_rpc("run", "--json", "--no-session", scripted({"error": {"status": 401}}), "Hello")
    events = [json.loads(line) for line in ran.out.splitlines()]
    assert [each["seq"] for each in events] == list(range(1, len(events) + 1))
    settled = [each["event"] for each in events if each["event"]["type"] == "agent_settled"]
    assert [(each["outcome"], each["error"]["kind"]) for each in settled] == [("error", "auth")]
    assert (ran.status, ran.err) == (1, f"pi-rpc: {settled[0]['error']['message']}\n")
    assert traces(agent_dir) == ({}, [])
    assert [each for each in events if each.get("type") == "result"] == events[-1:]
    assert (events[-1]["exitStatus"], events[-1]["error"]) == (1, settled[0]["error"])


def test_a_terminal_gets_each_reply_as_text_on_lines_of_its_own(project, agent_dir, scripted):
    (agent_dir / "settings.json").write_text('{"retry": {"baseDelayMs": 0}}')
    script = scripted({"text": "Half", "fault": "error_event"}, f"{HOSTILE} ✓")
    screen, terminal = pty.openpty()
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    with start(project, script, "Hello", stdout=terminal, stderr=terminal, env=ascii_only) as run:
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", 0) as reader, suppress(OSError):  # Linux ends with EIO.
            while data := reader.read(4096):
                shown += data
    label, half, retry, answer = shown.decode().splitlines()
    assert (run.returncode, label, half, answer) == (0, SCRIPTED, "Half", f"{SPELT_OUT} ?")
    assert retry.endswith("Trying again in 0 s.")


async def test_ctrl_c_aborts_the_run_and_keeps_its_work(project, agent_dir, scripted):
    with closing(Lifeline(project / "tool")) as tool:
        script = scripted(calls(call("bash", command=f"{tool.hold} sleep 999")))
        with start(project, "--json", script, "Wait") as run:
            await tool.held()
            run.send_signal(signal.SIGINT)
            out, err = run.communicate()
        await tool.released()
    events = [json.loads(line)["event"] for line in out.splitlines()]
    assert [each["outcome"] for each in events if each["type"] == "agent_settled"] == ["aborted"]
    assert (run.returncode, err) == (130, b"")
    [file] = traces(agent_dir)[0]
    with SessionManager.open(file) as stored:
        roles = [message["role"] for message in stored.context.messages]
    assert roles == ["user", "assistant", "toolResult"]


async def test_a_signal_during_start_up_keeps_the_prompt_from_being_sent(
    project, agent_dir, scripted
):
    with closing(Lifeline(project / "setup")) as setup:
        (project / "slow.py").write_text(
            "import anyio\n"
            "async def setup(pi):\n"
            "    with open('setup', 'wb', 0) as lifeline:\n"
            "        lifeline.write(b'.')\n"
            "        await anyio.sleep_forever()\n"
        )
        with start(project, "--extension=slow.py", scripted("Sent."), "Hello") as run:
            await setup.held()
            run.terminate()
            out, _ = run.communicate()
    assert (run.returncode, out, traces(agent_dir)) == (143, b"", ({}, []))


def test_the_run_stops_when_nobody_reads_its_events(project, scripted):
    reader, writer = os.pipe()
    os.close(reader)
    script = scripted({"text": "Never.", "gate": "for ever"})
    with start(project, "--json", script, "Hello", stdout=writer) as run:
        os.close(writer)
        assert (run.communicate()[1], run.returncode) == (b"", 141)


def test_a_session_whose_directory_is_gone_goes_on_only_where_cwd_says(pi_rpc, project, scripted):
    (gone := project / "gone").mkdir()
    stored = store_session(gone, "Remember 42", "I will")
    gone.rmdir()
    flags = ["--session", stored.session_id, scripted("42")]
    refused = pi_rpc("run", *flags, "Which number?")
    advice = f"pi-rpc: --cwd: is needed, since the session's directory {gone} is gone.\n"
    assert refused == (1, "", advice)
    assert pi_rpc("run", *flags, "--cwd", project, "Which number?")[:2] == (0, "42\n")
    with SessionManager.open(stored.session_file) as reopened:
        texts = [text for _, text in transcript(reopened.context.messages)]
    assert texts == ["Remember 42", "I will", "Which number?", "42"]


def test_a_session_of_another_directory_says_where_it_works(pi_rpc, tmp_path):
    stored = store_session(tmp_path)
    ran = pi_rpc("run", "--session", stored.session_id, "Hello")
    assert f"pi-rpc: The session works in its own directory, {tmp_path}.\n" in ran.err


@pytest.mark.parametrize(
    ("argv", "stdin", "complaint"),
    [
        (["Hello"], b"", "No model has credentials. Run `pi-rpc login`, set ANTHROPIC"),
        (["--session=typo", "Hello"], b"", "There is no session 'typo'."),
        (["--cwd=/no/such", "Hello"], b"", "--cwd: /no/such is not a directory."),
        (["--scripted-model=typo", "Hello"], b"", "--scripted-model: typo: there is no such file."),
        ([" "], b"", "TEXT: the prompt is empty."),
        (["-"], b"\n", "TEXT: the prompt is empty."),
        (["-"], b"\x7fELF\x02\x01\x01\0\0\0\0", "TEXT: standard input is not text."),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(pi_rpc, argv, stdin, complaint):
    ran = pi_rpc("run", *argv, stdin=stdin)
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert ran.err.startswith(f"pi-rpc: {complaint}")
