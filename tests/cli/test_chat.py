import json
import os
import re
import shlex
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from pi_rpc.cli.chat import markdown
from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.markdown import Paragraphs
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.cli.chat.transcript import ChatTranscript
from tests.support.chat_terminal import BACKSPACE, CHAT, CTRL_C, CTRL_S, CTRL_U, chat_in_terminal
from tests.support.sessions import call, calls, summary, write_settings
from tests.support.wire import PATIENCE

UNCONFINED = [*CHAT, "--sandbox=off"]  # Only there is a command's $PPID the server.
FIX = call("edit", path="calc.py", edits=[{"oldText": "n - 2", "newText": "n - 1"}])


@pytest.fixture(autouse=True)
def calc(project):
    (project / "calc.py").write_bytes(b"def f(n):\r\n    return n - 2\r\n")
    return project / "calc.py"


@pytest.mark.slow
def test_each_piped_line_is_a_turn_or_a_command_and_the_output_is_plain(project, agent_dir, calc):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 2}})
    script = [summary("Short.", repeat=True), calls(FIX), "**Fixed** \x1b[2J.", "Second.", "Third."]
    (project / "script.json").write_text(json.dumps(script))
    lines = [
        *("fix it", "/diff", "!echo mine", "", "second", "/tree", "/compact", "/model", "/stats"),
        *("/branch 2", "/fork", "/resume", "/nonsense", "/model claude-haiku-4-5", "third"),
        *("quit", "never sent"),
    ]
    ran = subprocess.run(
        CHAT, input="\r\n".join(lines), text=True, capture_output=True, cwd=project
    )
    expected = [
        *(
            r"Session [0-9a-f-]{36} in",
            "> fix it",
            r"\+    return n - 1",
            r"\*\*Fixed\*\* \\x1b\[2J",
        ),
        *("modified calc.py", "!echo mine\nmine", "Second.", "1. fix it\n2. second", "Compacted"),
        *(
            "Using anthropic/scripted-model",
            "2 prompts, 3 replies, 1 tool call\n",
            "\nunknown in all\n",
            "Back before prompt 2",
            "Session",
        ),
        *(
            r" 2\. .* fix it",
            "/nonsense: there is no such command",
            "Using anthropic/claude-haiku",
            "Third.",
        ),
    ]
    assert re.search(".*".join(expected), ran.stdout, re.DOTALL), ran.stdout + ran.stderr
    assert "\x1b" not in ran.stdout
    assert "never sent" not in ran.stdout
    assert "pi-rpc chat --session" in ran.stderr
    assert ran.returncode == 1  # For the one line that failed.
    assert calc.read_bytes() == b"def f(n):\r\n    return n - 1\r\n"


@pytest.mark.slow
def test_a_user_approves_steers_stops_and_outlives_a_crash_in_a_terminal(project, calc):
    script = [
        calls(FIX, text="A **bold** plan \x1b[2J."),
        calls(call("bash", command="echo pid=$PPID; tail -f /dev/null")),
        {"text": "Done as told.", "expect": {"lastMessageContains": "also this"}},
    ]
    (project / "script.json").write_text(json.dumps(script))
    with chat_in_terminal(project, UNCONFINED) as (terminal, process):
        terminal.wait_for(r"scripted-model · context \d+%")
        terminal.type("fix it\r")
        assert "A bold plan \\x1b[2J." in terminal.wait_for(r"return n - 1[^$]*Allow\?")
        assert terminal.colour_of("+    return n - 1") == "green"
        assert b"n - 2" in calc.read_bytes()
        terminal.type("y\r")
        terminal.wait_for(r"\$ echo pid(.|\n)*Allow\?")
        terminal.type("a\r")
        server = int(re.search(r"pid=(\d+)", terminal.wait_for(r"pid=\d+"))[1])

        terminal.type("also this\r")
        terminal.wait_for(r"\(queued\) also this")
        terminal.type(CTRL_C)
        terminal.wait_for(r"Stopped\.\n> also this")  # It is back on the input line.
        terminal.type("\r")
        terminal.wait_for("Done as told")
        terminal.type("/sta")
        terminal.wait_for("show tokens and cost")
        terminal.type("\t")
        terminal.wait_for("> /stats")

        os.kill(server, signal.SIGKILL)
        terminal.wait_for(r"The server has exited(.|\n)*pi-rpc chat --session [0-9a-f-]{36}")
        assert process.wait(PATIENCE) == 1
    assert b"n - 1" in calc.read_bytes()


@pytest.mark.slow
def test_a_line_begun_before_a_question_is_no_answer_and_a_crash_loses_no_input(project):
    wait = call("bash", command="echo pid=$PPID; cat gate")
    script = [calls(wait), calls(call("bash", command="touch made"))]
    (project / "script.json").write_text(json.dumps(script))
    os.mkfifo(project / "gate")
    with chat_in_terminal(project, [*UNCONFINED, "--session-dir=stored"], 200) as (terminal, _):
        terminal.wait_for("context")
        terminal.type("begin\r")
        terminal.wait_for(r"Allow\?")
        terminal.type("y\r")
        server = int(re.search(r"pid=(\d+)", terminal.wait_for(r"pid=\d+"))[1])
        terminal.type("y")
        terminal.wait_for("> y\n")
        (project / "gate").write_text("open")
        terminal.wait_for(r"touch made\nA question waits.*\n> y\n")
        terminal.type("\r")
        terminal.wait_for(r"Allow\? touch made\n.*\n  a  always allow this exact command")
        terminal.type("\rdraft")  # Nor is an empty line.
        terminal.wait_for("draft")
        os.kill(server, signal.SIGKILL)
        shown = terminal.wait_for(r"Not sent: y\nNot sent: draft\n(.|\n)*later: .*stored.*json")
    assert "Not run" not in shown
    assert not (project / "made").exists()

    (project / "script.json").write_text('[{"text": "Back.", "expect": {"contains": "begin"}}]')
    advised = shlex.split(re.search("later: pi-rpc (.*)", shown)[1])
    with chat_in_terminal(project, [*CHAT[:3], *advised]) as (terminal, _):
        terminal.wait_for(r"> begin\n● echo pid(.|\n)*● touch made")
        terminal.type("again\r")
        terminal.wait_for(r"Back\.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "shown"),
    [
        (CTRL_C, r"Stopped\.\n> draft\n"),
        (f"{CTRL_U}new", r"\n> new\n"),
        (f"{BACKSPACE}!", r"\n> draf!\n"),
    ],
)
def test_a_key_pressed_while_the_chat_prints_does_what_it_always_does(project, keys, shown):
    more_than_a_terminal_holds = {"oldText": "n - 2", "newText": f"{'x' * 90}\n" * 1000}
    script = [
        calls(call("bash", command="cat gate")),
        calls(call("edit", path="calc.py", edits=[more_than_a_terminal_holds])),
        calls(call("bash", command="cat gate # again")),
    ]
    (project / "script.json").write_text(json.dumps(script))
    os.mkfifo(project / "gate")
    with chat_in_terminal(project, [*CHAT, "--permissions=auto"]) as (terminal, _):
        terminal.wait_for("context")
        terminal.type("begin\rdraft")
        terminal.wait_for(r"● cat gate\n> draft")
        (project / "gate").write_text("open")
        terminal.wait_for(r"\+xxx")  # The chat now waits for us to read the rest.
        terminal.type(keys)
        terminal.wait_for(shown)


@pytest.mark.slow
def test_the_cost_adds_up_over_processes_and_the_history_is_in_the_agent_dir(project, agent_dir):
    reply = {"text": "Dear.", "usage": {"input_tokens": 0, "output_tokens": 20_000}}
    (project / "script.json").write_text(json.dumps([reply, reply]))
    command = [*CHAT, "--model=claude-haiku-4-5", "--agent-dir=own", "--continue"]
    for before, after in (("%", r"\$0\.10"), (r"\$0\.10", r"\$0\.20")):
        with chat_in_terminal(project, command) as (terminal, _):
            terminal.wait_for(f"{before} · /help")
            terminal.type("spend\r")
            terminal.wait_for(f"{after} · /help")
    assert "spend" in (project / "own/pi-rpc/chat/history").read_text()
    assert not (agent_dir / "pi-rpc").exists()


@pytest.mark.slow
def test_a_missing_key_is_named_in_whole_words_and_the_message_is_kept(project):
    command = [*CHAT[:4], "--model=anthropic/claude-sonnet-4-5"]
    with chat_in_terminal(project, command, columns=30) as (terminal, _):
        terminal.wait_for("claude-sonnet")
        terminal.type("keep me\r")
        terminal.wait_for(r"ANTHROPIC_API_KEY(.|\n)*Ctrl\+S\) keep me\n> /login")
        terminal.type(f"{CTRL_U}{CTRL_S}")
        terminal.wait_for(r"\n> keep me")


def test_an_attachment_in_the_history_is_shown_by_its_title(capsys):
    mark = {"uri": "file:///a.py", "title": "a.py:3-7"}
    content = [{"type": "text", "text": "Why?"}, {"type": "text", "text": "x", "attachment": mark}]
    screen = Screen(interactive=False)
    ChatTranscript(screen, ActivityView(screen)).message({"role": "user", "content": content})
    assert capsys.readouterr().out == "> Why?\n  Attached a.py:3-7\n"


def rendered(text, **options):
    return "".join(each.text for each in markdown.render(text, Console(width=30), **options))


def test_a_path_keeps_its_underscores():
    assert rendered("See a/__init__.py, **now**").strip() == "See a/__init__.py, now"


def test_markdown_keeps_tags_and_spells_out_what_entities_stand_for():
    lines = rendered("List<String> &#x202e;\nnext\n\n<script>x</script>\n- a\n\n---").split("\n")
    assert [line.strip() for line in lines[:7]] == [
        *(r"List<String> \u202e", "next", "", "<script>x</script>", "", "• a", "")
    ]


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize("colour", [True, False])
def test_long_code_is_drawn_as_it_comes_and_can_be_copied(gap, colour):
    code = "".join(f"x = {n}  # {'wide ' * 10}.{gap}" for n in range(450)) + "end\n"
    paragraphs = Paragraphs(cut_long=True)
    parts = [*paragraphs.add(f"```python\n{code}```"), paragraphs.finish()]
    assert max(part.count("\n") for part in parts) <= 200
    assert (
        "".join(rendered(part, colour_code=colour) + "\n" * part.endswith("\n") for part in parts)
        == code
    )


@pytest.mark.parametrize(
    ("line", "pieces"), [("- item {}", 4), ("{}. item", 4), ("1. item {}", 1), ("| row {} |", 1)]
)
def test_a_long_list_is_drawn_in_pieces_unless_a_cut_would_change_it(line, pieces):
    paragraphs = Paragraphs(cut_long=True)
    parts = paragraphs.add("".join(f"{line.format(n)}\n" for n in range(1, 101)))
    assert len([*parts, paragraphs.finish()]) == pieces


@given(st.data())
def test_a_reply_is_cut_into_the_same_parts_however_it_streams(data):
    parts = ["One\nline.\n", "````md\n```\n\nstill code\n````\n", "- item\n\n  more of it\n", "End"]
    text = "\n".join(parts)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    paragraphs, drawn = Paragraphs(), []
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        drawn += paragraphs.add(text[start:end])
    assert paragraphs.preview(2) == "End"
    assert [*drawn, paragraphs.finish()] == [*parts[:2], "\n".join(parts[2:])]


@pytest.mark.slow
@pytest.mark.parametrize("line", ["/model ghost/m", "/resume ghost"])
def test_piped_lines_do_not_go_on_after_a_switch_that_failed(project, line):
    (project / "script.json").write_text('["Heard."]')
    ran = subprocess.run(
        CHAT, input=f"{line}\nprivate\n", text=True, capture_output=True, cwd=project
    )
    assert (ran.returncode, "Heard." in ran.stdout) == (1, False)
    assert "were not sent" in ran.stderr


@pytest.mark.slow
def test_a_restore_can_be_undone(project, calc):
    (project / "script.json").write_text(json.dumps([calls(FIX), "Fixed."]))
    lines = "fix it\n/branch 1 restore\n!cat calc.py\n/undo\n"
    ran = subprocess.run(CHAT, input=lines, text=True, capture_output=True, cwd=project)
    assert re.search("Restored: calc.py.*n - 2.*undone.*Restored: calc.py", ran.stdout, re.DOTALL)
    assert b"n - 1" in calc.read_bytes()


@pytest.mark.slow
def test_jobs_are_listed_and_stopped(project):
    script = [calls(call("bash", command="sleep 600", background=True)), "Started."]
    (project / "script.json").write_text(json.dumps(script))
    lines = "serve\n/jobs\n/jobs stop job1\n/jobs\n/jobs background\n"
    ran = subprocess.run(CHAT, input=lines, text=True, capture_output=True, cwd=project)
    shown = ["job1  sleep 600", "pi-bash-", "was stopped", "No job is", "no command is running"]
    assert re.search(".*".join(shown), ran.stdout, re.DOTALL)


@pytest.mark.slow
def test_a_child_shows_only_as_its_parents_call(project):
    script = [calls(call("agent", task="Errand")), calls(FIX, text="Chatter"), "Fixed.", "Done."]
    (project / "script.json").write_text(json.dumps(script))
    ran = subprocess.run(
        [*CHAT, "--tools=+agent"], input="go\n", text=True, capture_output=True, cwd=project
    )
    assert "> go\n● Agent: Errand\n  Fixed." in ran.stdout
    assert "Chatter" not in ran.stdout
