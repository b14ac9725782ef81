"""In a real terminal, no key loses what was typed, and nothing is approved by accident."""

import os
import re
import signal
from contextlib import closing

import pytest
from prompt_toolkit.completion import DummyCompleter
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES

from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.draft import InputDraft
from pi_rpc.cli.chat.input_history import InputHistory
from pi_rpc.cli.chat.questions import Question, Questions, UnclearAnswerError, approval_from
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.types.questions import ApprovalRequest
from tests.support.chat_terminal import CTRL_C, CTRL_S, CTRL_U, UP, scripted_chat
from tests.support.sessions import call, calls
from tests.support.wire import PATIENCE

TOUCH = calls(call("bash", command="touch made"))
AT_GATE = calls(call("bash", command="cat gate"))
CTRL_D, START_OF_PASTE = "\x04", "\x1b[200~"
UNKNOWN_KEYS = ["\x1b[1;3P", "\x1b[15;7~", "\x1b[121;5u"]
CHARACTERS = [chr(code) for code in range(128)]
ALL_KEYS = {*ANSI_SEQUENCES, *UNKNOWN_KEYS, *CHARACTERS[:32], *(f"\x1b{c}" for c in CHARACTERS)}
# Enter sends and Ctrl+C stops, as the tests below check.
KEYS = sorted(ALL_KEYS - {"\r", CTRL_C, f"\x1b{CTRL_C}", START_OF_PASTE})
TO_THE_END = "\x07\x07\x1b>\x1b[1;5F"  # It leaves any search, selection or line of the history.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "permissions", "state"),
    [
        (["Idle."], "ask", r"Idle\.(.|\n)*/help"),
        ([AT_GATE], "auto", "● cat gate"),
        ([TOUCH], "ask", "Allow"),
    ],
    ids=["idle", "run", "approval"],
)
def test_no_key_quits_sends_answers_or_loses_the_draft(project, script, permissions, state):
    os.mkfifo(project / "gate")
    with scripted_chat(project, script, f"--permissions={permissions}") as (terminal, process):
        terminal.type("begin\r")
        terminal.wait_for(state)
        clear = TO_THE_END + CTRL_U * 4
        staying = [key for key in KEYS if not (key.endswith(CTRL_D) and script == ["Idle."])]
        terminal.type("".join(f"{key}{clear}" for key in staying))
        terminal.type("".join(f"y{key}{clear}" for key in KEYS))
        # The keys that edit have the word "pad" to work on.
        terminal.type("".join(f" k{n} \npad{key}{TO_THE_END}" for n, key in enumerate(KEYS)))
        terminal.type(" the-end")
        terminal.wait_for(r"the-end\n.*(/help|Ctrl\+C stops)", patience=3 * PATIENCE)
        terminal.raw, before = b"", terminal.raw
        process.terminate()
        terminal.wait_for("To go on later")
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    kept = set(re.findall(r" k(\d+) ", terminal.raw.decode().partition("Not sent:")[2]))
    assert [key for number, key in enumerate(KEYS) if str(number) not in kept] == []
    assert not re.search(rb"Traceback|denied|Stopped|Not understood|queued|/retry", before)
    assert not (project / "made").exists()


@pytest.mark.slow
def test_a_clear_answer_counts_and_an_unclear_one_is_asked_again(project):
    other = calls(call("bash", command="touch other"))
    script = [TOUCH, other, {"text": "Fine.", "expect": {"lastMessageContains": "use make"}}]
    with scripted_chat(project, script) as (terminal, _):
        terminal.type("begin\r")
        terminal.wait_for(r"Allow\? touch made(.|\n)*save for this project: bash\(touch made\)")
        terminal.type("yes, but not there\r")
        terminal.wait_for(r"Not understood: yes, but not there(.|\n)*Allow\?")
        assert b"\a" in terminal.raw
        terminal.type(UP)
        terminal.wait_for(r"\? yes, but not there\n")
        terminal.type(f"{CTRL_U}/stats\r")
        terminal.wait_for(r"in all\nAllow\?")
        assert not (project / "made").exists()
        terminal.type("yes please\ry\r")  # The second is too early for the next question.
        terminal.wait_for(r"Allow\? touch other")
        assert (project / "made").exists()
        terminal.type(CTRL_C)
        terminal.wait_for(r"Stopped\.")
        terminal.type(f"{CTRL_U}use make\r")
        terminal.wait_for(r"Fine\.")
    assert not (project / "other").exists()


@pytest.mark.slow
def test_a_draft_is_set_aside_for_an_approval_and_comes_back(project):
    os.mkfifo(project / "gate")
    script = [AT_GATE, TOUCH, {"text": "Fine.", "expect": {"lastMessageContains": "use make"}}]
    with scripted_chat(project, script, "--allow=bash(cat gate)") as (terminal, _):
        terminal.type("begin\ryes")
        terminal.wait_for(r"● cat gate.*\n> yes\n")
        (project / "gate").write_text("open")
        terminal.wait_for(r"touch made\nA question waits.*\n> yes\n")
        terminal.type(f"{CTRL_S}no, use make\r")
        terminal.wait_for(r"touch made \(denied\)(.|\n)*Fine\.\n\n> yes\n")
        terminal.type(f"{UNKNOWN_KEYS[0]}!")
        terminal.wait_for(r"> yes!\n")
        terminal.type(f"{UP}\r")  # An earlier line is sent from over the draft.
        terminal.wait_for(r"> begin(.|\n)*> begin(.|\n)*\n> yes!\n")
    assert not (project / "made").exists()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGINT])
def test_a_signal_prints_the_draft_and_keeps_it_in_the_history(project, agent_dir, ending):
    with scripted_chat(project, []) as (terminal, process):
        terminal.type(f"first{CTRL_S}second")
        terminal.wait_for("> second")
        process.send_signal(ending)
        terminal.wait_for("Not sent: first\nNot sent: second")
        assert process.wait(PATIENCE) == 128 + ending
    assert "+second" in (agent_dir / "pi-rpc/chat/history").read_text()


@pytest.mark.slow
def test_the_next_chat_recovers_the_draft_of_one_that_was_killed(project, agent_dir):
    with scripted_chat(project, []) as (terminal, process):
        terminal.type("/plan\r")
        terminal.wait_for("There is no plan")
        terminal.type(f"first{CTRL_S}second")
        terminal.wait_for("> second")
        terminal.type(UP)  # The draft is now under a line of the history.
        terminal.wait_for("> /plan")
        process.kill()
        process.wait(PATIENCE)
    with scripted_chat(project, []) as (terminal, process):
        terminal.wait_for("A chat was killed with text unsent")
        terminal.type(UP)
        terminal.wait_for("> first\n  second")
        process.terminate()
        terminal.wait_for("Not sent")
        process.wait(PATIENCE)
    assert [each.name for each in (agent_dir / "pi-rpc/chat").iterdir()] == ["history"]


def test_the_draft_of_a_running_chat_is_left_alone_and_holds_no_key(tmp_path):
    screen = Screen(interactive=False)
    questions = Questions(screen, ActivityView(screen))
    with closing(InputHistory(tmp_path)) as history:
        draft = InputDraft(screen, questions, history, DummyCompleter())
        draft.add("kept")
        draft.set_aside()
        draft.add("/login anthropic made-up-key")
        draft.save()
        questions.open = Question(["API key"], str, is_hidden=True)
        draft.buffer.text = "made-up-key"
        draft.save()
        assert not InputHistory(tmp_path).recover_unsent()
        assert [(each.read_text(), each.stat().st_mode & 0o777) for each in tmp_path.iterdir()] == [
            ("kept", 0o600)
        ]


def answer(line, **offered):
    ids = {"session_id": "s", "question_id": "q", "tool_call_id": "c"}
    request = ApprovalRequest(**ids, tool_name="bash", args={}, title="ls", **offered)
    approval = approval_from(line, request)
    return approval.decision, approval.reason


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        *((yes, ("allow", None)) for yes in ("Y", "yes please", "Yes, go ahead!", " ok thanks ")),
        *((no, ("deny", None)) for no in ("n", "No.", "no thanks", "no, thank you")),
        ("no, use uv", ("deny", "use uv")),
        ("n use uv\nplease", ("deny", "use uv\nplease")),
        ("always", ("allowAlways", None)),
        ("s", ("allowAndSave", None)),
    ],
)
def test_a_clear_answer(line, meant):
    assert answer(line, always="this", rules=["bash(ls)"]) == meant


@pytest.mark.parametrize(
    "line",
    ["yes?", "yes but keep it", "yes no", "no problem", "not sure", "yy", "use uv", "a", "s", "."],
)
def test_an_unclear_answer_or_one_that_is_not_offered(line):
    with pytest.raises(UnclearAnswerError):
        answer(line)
