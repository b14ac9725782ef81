"""A prompt that returns to the input line attaches the same text, wherever its lines are now."""

from contextlib import closing

import pytest
from prompt_toolkit.completion import DummyCompleter

from pi_rpc.cli.chat.activity import ActivityView
from pi_rpc.cli.chat.draft import InputDraft
from pi_rpc.cli.chat.input_history import InputHistory
from pi_rpc.cli.chat.mentions import attachments_in
from pi_rpc.cli.chat.questions import Questions
from pi_rpc.cli.chat.screen import Screen
from pi_rpc.types.events import InputReturned
from tests.support.memory_server import served

KEY = "sk-made-up-0123456789"
BEFORE = f"one\ntwo\nthree = '{KEY}'\nfour\n"


@pytest.fixture
def go_back(project, tmp_path, agent_dir):
    """Sends a prompt, changes `a.py`, goes back, and returns what the input line then holds."""

    async def go_back(typed, after, attached=None):
        (agent_dir / "auth.json").write_text(f'{{"openai":{{"type":"api_key","key":"{KEY}"}}}}')
        (file := project / "a.py").write_text(BEFORE)
        attachments = [each.to_json() for each in attachments_in(attached or typed, project)]
        async with served(project, "Done") as peer:
            await peer.call("initialize", initializationOptions={"handBack": True})
            await peer.call("session/prompt", text=typed, attachments=attachments, wait=True)
            file.unlink() if after is None else file.write_bytes(after.encode())
            nodes = (await peer.call("session/tree"))["nodes"]
            prompt = next(each for each in nodes if each.get("role") == "user")
            await peer.call("session/branch", entryId=prompt["id"], position="before")
            returned = InputReturned.model_validate(await peer.event("input_returned"))
        assert KEY not in str(returned)
        screen = Screen(interactive=False)
        screen.cwd = project
        with closing(InputHistory(tmp_path)) as history:
            draft = InputDraft(
                screen, Questions(screen, ActivityView(screen)), history, DummyCompleter()
            )
            draft.take_back(returned)
            return draft.buffer.text

    return go_back


@pytest.mark.parametrize(
    ("typed", "after", "expected"),
    [
        ("Why @a.py:2-3?", f"new\nnew\n{BEFORE}", "Why @a.py:4-5?"),
        ('@"./a.py":4, (@a.py:2) @a.py', BEFORE[4:], '@"./a.py":3, (@a.py:1) @a.py'),
        ("@a.py:1-2", f"new\n{BEFORE}".replace("\n", "\r\n"), "@a.py:2-3"),
        ("@a.py:1", f"none\n{BEFORE}", "@a.py:2"),
        ("@a.py:2-3 is in two places", BEFORE * 2, "@a.py:2-3 is in two places"),
        ("@a.py:3-99 runs past the end", BEFORE, "@a.py:3-99 runs past the end"),
        ("@a.py:3-99", f"new\n{BEFORE}more\n", "@a.py:4-5"),
        ("@a.py:2-3, which is deleted", None, "@a.py:2-3, which is deleted"),
    ],
)
async def test_the_line_numbers_follow_the_text(go_back, capsys, typed, after, expected):
    assert await go_back(typed, after) == expected
    assert capsys.readouterr().out == ""


async def test_so_do_those_of_a_selection_that_an_editor_attached(go_back):
    assert await go_back("Why?", f"new\n{BEFORE}", attached="@a.py:2") == "Why? @a.py:3"


@pytest.mark.parametrize("after", ["one\n2\n", "two\none\ntwo\n"], ids=["gone", "ambiguous"])
async def test_the_whole_file_stands_in_for_lines_that_cannot_be_found(go_back, capsys, after):
    assert await go_back("Why @a.py:2?", after) == "Why @a.py?"
    assert "@a.py:2 have changed" in capsys.readouterr().out
