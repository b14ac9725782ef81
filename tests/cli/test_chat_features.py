"""What the chat offers beyond prompts, in a real terminal and with a scripted model."""

import base64
import json
import os
import re
from pathlib import Path

import pytest
from PIL import Image
from rich.segment import Segment

from pi_rpc.cli.chat.links import with_links
from pi_rpc.cli.chat.mentions import attachments_in, mention_of
from pi_rpc.cli.chat.screen import Screen
from tests.support.chat_terminal import (
    CHAT,
    CTRL_C,
    CTRL_O,
    CTRL_S,
    chat_in_terminal,
    scripted_chat,
)
from tests.support.sessions import call, calls, summary, write_settings

ANY = r"(?:.|\n)*"


def write(path, content="new\n"):
    return call("write", path=path, content=content)


@pytest.mark.slow
def test_a_first_run_offers_a_sign_in_and_remembers_the_model(project, agent_dir):
    with chat_in_terminal(project, CHAT[:4]) as (terminal, _):
        terminal.wait_for("Press Enter to sign in")
        terminal.type("\r")
        terminal.wait_for(r"> /login\n anthropic")
        terminal.type("\t\r")
        terminal.wait_for("API key for anthropic")
        terminal.type("made-up\r")
        terminal.wait_for(f"is stored{ANY}/help")
        terminal.type("/model\r")
        terminal.wait_for(r"> /model\n anthropic/")
        terminal.type("gemini flash")
        terminal.wait_for("needs /login google")
        terminal.type(f"{CTRL_C}/model haiku 4-5")
        terminal.wait_for(r"4-5\n anthropic/claude-haiku-4-5")
        terminal.type("\t\r")
        terminal.wait_for("in new sessions too")
        terminal.type("/model anthropic/claude-sonnet-4-6 once\r")
        terminal.wait_for("claude-sonnet-4-6 · ")
        terminal.type("/thinking high\r/permissions readonly\r/sandbox off\r")
        terminal.wait_for("readOnly · sandbox off · thinking high")
    saved = json.loads((agent_dir / "settings.json").read_text())
    assert saved["defaultModel"].startswith("claude-haiku-4-5")


@pytest.mark.slow
def test_a_prompt_with_no_key_waits_for_the_sign_in(project):
    with chat_in_terminal(project, CHAT[:4]) as (terminal, _):
        assert "pi-rpc login" not in terminal.wait_for("Press Enter to sign in")
        terminal.type("fix the bug\r")
        terminal.wait_for(r"> /login\n anthropic")
        terminal.type("\t\r")
        terminal.wait_for("API key for anthropic")
        terminal.type("made-up\r")
        terminal.wait_for(f"is stored{ANY}\n> fix the bug\n")


@pytest.mark.slow
def test_a_session_that_is_open_elsewhere_is_forked_or_taken_over(project):
    script = [calls(write("a"))]
    with scripted_chat(project, script) as (holder, _):
        holder.type("go\r")
        id = re.search(r"Session (\S+)", holder.wait_for(r"Allow\? Write a"))[1]
        holder.type("/followup later\r")
        holder.wait_for(r"\(queued\) later")
        with chat_in_terminal(project, [*CHAT, "--continue"]) as (taker, _):
            taker.wait_for("t  take it over")
            taker.type("y\r")
            taker.wait_for("Answer t or f")
            taker.type("t\r")
            taker.wait_for(f"Session {id}{ANY}/retry continues it{ANY}\n> later\n")
            assert "Allow?" not in holder.wait_for(f"takes it back{ANY}/help")
            holder.type(f"/resume {id} fork\r")
            holder.wait_for(rf"fork\n{ANY}Session (?!{id}){ANY}> go")
            holder.type(f"/resume {id} takeover\r")
            holder.wait_for(f"Session {id}{ANY}Session {id}{ANY}/retry continues it")
            taker.wait_for(f"takes it back{ANY}\n> later\n")
            taker.type(f"{CTRL_S}/resume {id} takeover\r")
            shown = taker.wait_for(f"takes it back{ANY}/retry continues it{ANY}\n> later\n")
            assert shown.count("later") == 1
    assert not (project / "a").exists()


@pytest.mark.slow
def test_a_refusal_is_no_error_and_a_question_and_a_call_can_be_passed_over(project):
    os.mkfifo(project / "gate")
    script = [
        calls(call("todo", steps=[{"content": "Look", "status": "in_progress"}])),
        calls(write("a"), write("b")),
        calls(call("ask", question="Which?", choices=["Red", "Blue"])),
        calls(call("bash", command="cat gate")),
        "Done.",
    ]
    with scripted_chat(project, script, "--allow=bash") as (terminal, _):
        terminal.type("go\r")
        terminal.wait_for(r"Allow\? Write a")
        terminal.type("n, ask me\r")
        terminal.wait_for(rf"Write a \(denied\){ANY}Write b \(denied\){ANY}Type a number")
        assert terminal.colour_of("● Write b") != "red"
        terminal.type("/skip\r")
        terminal.wait_for(r"● cat gate \(\d+ s\)")
        terminal.type("/jobs stop\r")
        terminal.wait_for(rf"Done\.{ANY}/help")
        terminal.type("/plan\r")
        terminal.wait_for(r"/plan\n.*Look")
        terminal.type("/history 1\r")
        terminal.wait_for(rf"/history 1\n{ANY}Done\.")
        (project / "AGENTS.md").write_text("Be brief.")
        terminal.type("/reload\r")
        terminal.wait_for(r"(?i)/reload\n.*(again|reloaded)")


@pytest.mark.slow
def test_files_are_completed_attached_linked_and_come_back_with_their_prompt(project):
    (project / "my notes.txt").write_text("one\ntwo\n")
    (project / "calc.py").write_text("x = 1\n")
    Image.new("RGB", (2, 2)).save(project / "shot.png")
    reply = {"text": "See calc.py:1.\n\n```py\nx = 2\n```", "expect": {"contains": "one\ntwo"}}
    with scripted_chat(project, [reply, "Again."]) as (terminal, _):
        terminal.type("read @mynot")
        terminal.wait_for(r"\n my notes\.txt")
        terminal.type(f"\t\r\x1b[200~{project}/shot.png\x1b[201~")
        terminal.wait_for(r'\(attaches\) "my notes.txt", shot.png')
        terminal.type("\r")
        terminal.wait_for(f"Attached my notes.txt\n  Attached shot.png\nSee calc{ANY}/help")
        assert f";{(project / 'calc.py').as_uri()}#1\x1b\\calc.py:1".encode() in terminal.raw
        terminal.type("/copy code\r")
        terminal.wait_for("copy 1 line")
        assert b"\x1b]52;c;" + base64.b64encode(b"x = 2\n") in terminal.raw
        terminal.type("/followup second\r")
        terminal.wait_for(f"Again{ANY}/help")
        terminal.type("/rename Notes\r/export out.md\r/branch 2\r")
        terminal.wait_for(r"prompt 2\.\n> second\n")
        terminal.type(f"{CTRL_S}/branch 1\r")
        shown = terminal.wait_for(r'prompt 1\.\n\(attaches\) .*\n> read @"my notes.txt" @/')
        assert "set aside" not in shown
    assert "Notes" in (project / "out.md").read_text()


@pytest.mark.slow
def test_a_restore_shows_its_files_leaves_some_out_and_is_undone(project):
    script = [calls(write("a"), write("b"), write("c")), "Written.", calls(write("d")), "More."]
    with scripted_chat(project, script, "--permissions=auto") as (terminal, _):
        terminal.type("write\r")
        terminal.wait_for(rf"● Write a\n{ANY}\+new\n● Write b{ANY}Changed a, b, c{ANY}/help")
        terminal.type("more\r")
        terminal.wait_for(f"Changed d{ANY}/help")
        (project / "c").write_text("mine")
        terminal.type("/restore 1\r")
        terminal.wait_for(rf"\[x\] delete b\n  3\. \[ \] delete c{ANY}restore 3 files\?")
        terminal.type("2\r")
        terminal.wait_for(r"restore 2 files\?")
        terminal.type("y\r")
        terminal.wait_for(f"Restored: a, d{ANY}\n> write\n")
        assert [name for name in "abcd" if (project / name).exists()] == ["b", "c"]
        terminal.type(f"{CTRL_S}/undo\r")
        terminal.wait_for(r"back where it was\.\n>\n")
        assert all((project / name).exists() for name in "abcd")
        terminal.type("/diff all\r")
        terminal.wait_for(f"added a{ANY}added d")


@pytest.mark.slow
def test_a_plan_a_child_a_question_and_a_slow_call_are_in_view_and_unfold(project, agent_dir):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 2}})
    os.mkfifo(project / "gate")
    steps = [{"content": "Look", "status": "in_progress"}]
    script = [
        summary("The gist.", repeat=True),
        calls(call("todo", steps=steps), call("agent", task="Errand"), thinking="Hm. " * 30 + "So"),
        calls(call("bash", command="echo inner")),
        "Found it.",
        calls(call("ask", question="Which?", choices=["Red", "Blue"])),
        calls(call("bash", command="cat gate"), expect={"lastMessageContains": "chose: Blue"}),
        "Done.",
    ]
    with scripted_chat(project, script, "--permissions=auto") as (terminal, _):
        terminal.type("go\r")
        assert "inner" not in terminal.wait_for(f"/show 2.\n  Found it{ANY}Type a number")
        terminal.type("\r7\r")
        terminal.wait_for("a number from 1 to 3")
        terminal.type("2\r")
        terminal.wait_for(r"\[>\] Look\n● cat gate \(\d+ s\)")
        terminal.type("/jobs background\r")
        terminal.wait_for(rf"Done\.{ANY}1 job · /help")
        terminal.type("/show 2\r")
        terminal.wait_for(r"── 2: Agent: Errand\necho inner\nFound it\.")
        terminal.type(CTRL_O)
        terminal.wait_for(r"── 1: Thought(.|\n)*Hm\.\sSo")
        terminal.type("/compact\r")
        terminal.wait_for("Compacted the context")
        terminal.type(CTRL_O)
        terminal.wait_for("The gist")


@pytest.mark.slow
def test_attempts_are_approved_compared_applied_and_undone(project):
    first = {"when": {"lastMessageContains": "try it"}, "repeat": True}
    script = [calls(write("answer"), **first), {"text": "Tried.", "repeat": True}]
    protected = call("bash", command="mkdir .pi; echo {} >.pi/mcp.json")
    script.insert(0, calls(protected, when={"lastMessageContains": "configure it"}))
    with scripted_chat(project, script) as (terminal, _):
        terminal.type("/attempts 1 try it\r")
        terminal.wait_for(r"Allow\? Attempt 1: Write answer")
        terminal.type("y\r")
        terminal.wait_for(rf"finished .* 1 file, \+1 -0{ANY}Nothing was applied{ANY}/help")
        terminal.type("/attempts diff 1\r")
        terminal.wait_for("added answer")
        terminal.type("/attempts apply 1\r")
        terminal.wait_for("Applied: answer")
        assert (project / "answer").exists()
        terminal.type("/undo\r")
        terminal.wait_for("Restored: answer")
        assert not (project / "answer").exists()
        terminal.type("/attempts discard\r/permissions auto\r")
        terminal.wait_for(f"Closed 1 attempt{ANY}auto · ")
        terminal.type('/attempts 2 --check "test -f answer" try it\r')
        terminal.wait_for("Attempt 1 was applied")
        assert (project / "answer").exists()
        terminal.type("/sandbox off\r")
        terminal.wait_for("The sandbox is off")
        terminal.type("/attempts 1 --check true configure it\r")
        shown = terminal.wait_for(f"passed, not applied{ANY}/help")
        assert "use/attemptsapply1protected" in "".join(shown.split())  # Wherever it wraps.
        terminal.type("/attempts apply 1 protected\r")
        terminal.wait_for("Applied: .pi/mcp.json")


def test_mentions_name_files_and_lines_and_other_words_are_only_text(project):
    for name in ("a.py", "b c.py"):
        (project / name).touch()
    text = '@a.py, (@a.py:7-3) @"b c.py":2 me@a.py @property @a.py\'s @. @\0 @' + "x" * 5000
    found = attachments_in(text, project)
    assert [mention_of(each, project) for each in found] == ["@a.py", "@a.py:3-7", '@"b c.py":2']


def test_only_files_that_exist_are_linked(project):
    (project / "a.py").touch()
    text = f"a.py:3: b.py, (file://{project}/a.py#L4) and ./a.py."
    segments = list(with_links([Segment(text)], Path(project)))
    uri = (project / "a.py").as_uri()
    assert "".join(each.text for each in segments) == text
    assert [each.style.link for each in segments if each.style] == [f"{uri}#3", f"{uri}#4", uri]


def test_output_has_no_escape_codes_and_its_start_unfolds(capsys):
    screen = Screen(interactive=False)
    screen.output("t", "".join(f"\x1b[31m{n}\x1b[0m\n" for n in range(8)) + "10%\r100%")
    assert re.fullmatch(
        r"  \(3 earlier lines: /show 1\)\n(  \d\n){5}  100%\n", capsys.readouterr().out
    )
    assert (screen.unfold(), screen.unfold(2)) == (True, False)
    assert capsys.readouterr().out.startswith("── 1: t\n0\n1\n")
