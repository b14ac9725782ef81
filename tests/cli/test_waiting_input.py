"""The terminal commands show the input that waits, and the input that comes back."""

import json
import subprocess
import sys

import pytest

from tests.support.chat_terminal import CHAT, CTRL_C, UP, chat_in_terminal
from tests.support.sessions import failure, scripted_session

pytestmark = pytest.mark.slow


async def leave_a_follow_up(project):
    async with scripted_session(project, {"text": "Never.", "gate": "held"}) as (session, model, _):
        await session.submit("Go")
        await model.reached("held")
        await session.follow_up("Later")


def run(project, replies, *arguments, input=""):
    (project / "script.json").write_text(json.dumps(replies))
    command = [sys.executable, "-m", "pi_rpc", *arguments, "--scripted-model=script.json"]
    ran = subprocess.run(
        [*command, "--continue"], input=input, text=True, capture_output=True, cwd=project
    )
    return ran.stdout + ran.stderr


async def test_the_chat_shows_what_waits_keeps_it_through_a_switch_and_sends_it(project):
    await leave_a_follow_up(project)
    shown = run(project, [], "chat", input="/new\n")
    assert "goes with your next prompt:\n- Later" in shown
    assert "Not sent: Later" in shown
    assert "> Later\nTwo." in run(project, ["One.", "Two."], "chat", input="Again\n")


async def test_what_waits_comes_back_to_the_line_and_a_cleared_line_is_in_the_history(project):
    await leave_a_follow_up(project)
    (project / "script.json").write_text("[]")
    with chat_in_terminal(project, [*CHAT, "--continue"]) as (terminal, _):
        terminal.wait_for(r"\n> Later\n.*/help")
        terminal.type(f" on{CTRL_C}")
        terminal.wait_for(r"\n>\n")
        terminal.type(UP)
        terminal.wait_for("> Later on")


async def test_a_single_run_that_fails_shows_the_earlier_input_that_it_did_not_send(project):
    await leave_a_follow_up(project)
    assert "Not sent: Later" in run(project, [failure(400)], "run", "Again")


async def test_the_chat_offers_to_go_on_with_an_interrupted_run(project):
    await leave_a_follow_up(project)
    shown = run(project, ["One.", "Two."], "chat", input="/retry\n")
    assert "The last run was interrupted. /retry continues it." in shown
    assert "> Later\nTwo." in shown
