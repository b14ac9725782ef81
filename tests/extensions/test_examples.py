import os
import re
import sys
from pathlib import Path

import pytest

from pi_rpc import ResourceLoader
from tests.support.extensions import write_extension
from tests.support.sessions import call, calls, scripted_session, transcript, write_settings

ROOT = Path(__file__).parents[2]


def with_example(project, name, *replies, **options):
    loader = ResourceLoader(extensions=[ROOT / "examples" / "extensions" / f"{name}.py"])
    return scripted_session(project, *replies, resource_loader=loader, **options)


def results(session):
    return [text for role, text in transcript(session.messages) if role == "toolResult"]


async def test_protect_paths(project):
    (project / ".env").write_text("SECRET=1")
    (project / "alias").symlink_to(".env")
    paths = [".env", "@.env", "alias", "src/../.git/config", "a.py"]
    writes = calls(*(call("write", path=path, content="x") for path in paths))
    async with with_example(project, "protect_paths", writes, "Ok.") as (session, _, _):
        await session.prompt("Go")
    assert ["is protected" in text for text in results(session)] == [True] * 4 + [False]
    assert (project / ".env").read_text() == "SECRET=1"
    assert (project / "a.py").read_text() == "x"


@pytest.mark.parametrize("answer", [True, False])
async def test_confirm_commands(project, answer):
    (project / "build").mkdir()
    asked = []

    async def ask_user(dialog):
        asked.append(dialog.message)
        return answer

    script = [calls(call("bash", command="echo safe"), call("bash", command="rm -fr build")), "Ok."]
    async with with_example(project, "confirm_commands", *script, ask_user=ask_user) as (
        session,
        _,
        _,
    ):
        await session.prompt("Go")
    assert asked == ["rm -fr build"]
    assert (project / "build").exists() != answer


async def test_todo_follows_the_branch(project):
    script = [
        calls(call("todo", add=["test"]), call("todo", add=["ship"])),
        "Planned.",
        calls(call("todo", done=["test"]), call("todo", done=["nap"])),
        "Tested.",
    ]
    async with with_example(project, "todo", *script) as (session, _, heard):
        await session.prompt("Plan")
        planned = session.state().leaf_id
        await session.prompt("Work")
        assert "Not on the list" in results(session)[-1]
        await session.prompt("/todos")
        await session.branch(planned)
        await session.prompt("/todos")
    assert [notice.message for notice in heard.of("notice")] == ["- ship", "- test\n- ship"]


async def test_instant_summary(project, agent_dir):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 2}})
    script = [calls(call("write", path="a.py", content="x")), "One.", "Two."]
    async with with_example(project, "instant_summary", *script) as (session, model, _):
        await session.prompt("Make a.py")
        await session.prompt("Thanks")
        result = await session.compact()
    assert result.summary == "The user asked: Make a.py\nChanged: a.py"
    assert len(model.requests) == 3


async def test_format_on_edit(project, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # For ruff.
    sources = {"my file.py": "x=1\n", "tidy.py": "x = 1\n", "broken.py": "def (\n"}
    writes = calls(*(call("write", path=path, content=text) for path, text in sources.items()))
    async with with_example(project, "format_on_edit", writes, "Ok.") as (session, _, _):
        await session.prompt("Go")
    changed, tidy, broken = results(session)
    assert (project / "my file.py").read_text() == "x = 1\n"
    assert "Read it again" in changed
    assert "formatter" not in tidy
    assert "The formatter failed" in broken


async def test_the_extension_in_the_manual(project, agent_dir):
    source = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "extensions.md").read_text(), re.S)[
        1
    ]
    write_extension(agent_dir / "extensions" / "mine.py", source)
    (project / "a.txt").write_text("one two three")
    script = [calls(call("word_count", path="a.txt"), call("bash", command="sudo true")), "Ok."]
    async with scripted_session(project, *script) as (session, _, _):
        await session.prompt("Go")
    assert results(session) == ["3", "No sudo here."]
