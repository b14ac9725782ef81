"""The model is told the date, the branch, `rg` and the cursor, and the cached prefix holds."""

import json
import os
import subprocess
from datetime import date
from itertools import pairwise

import pytest

from pi_rpc import Cursor, InvalidParamsError, SessionManager
from pi_rpc.session import environment_note
from pi_rpc.workspace.git_branch import DETACHED, current_branch
from tests.support.memory_server import served
from tests.support.sessions import (
    call,
    calls,
    failure,
    kinds,
    on_disk,
    said,
    scripted_session,
    sent,
    summary,
    words,
)

MARK = b',"cache_control":{"type":"ephemeral"}'


@pytest.fixture
def set_day(monkeypatch):
    def set_day(day):
        monkeypatch.setattr(
            environment_note, "date", type("D", (), {"today": lambda: date(2031, 3, day)})
        )

    set_day(3)
    return set_day


def check_out(project, branch):
    (project / ".git").mkdir(exist_ok=True)
    (project / ".git" / "HEAD").write_bytes(os.fsencode(f"ref: refs/heads/{branch}\n"))


def last(request):
    return json.dumps(request.body["messages"][-1], ensure_ascii=False).replace('\\"', '"')


def assert_each_extends_the_last(requests):
    cut = (each.raw.replace(MARK, b"").rpartition(b'],"max_tokens"')[0] for each in requests)
    for earlier, later in pairwise(cut):
        assert earlier
        assert later.startswith(earlier.removesuffix(b"]}"))


async def test_facts_are_told_once_and_again_when_they_change(project, set_day):
    check_out(project, "main")
    switch = call("bash", command="echo ref: refs/heads/topic > .git/HEAD")
    async with scripted_session(project, "A", "B", "C", calls(switch), "D") as (session, model, _):
        await session.prompt("One")
        await session.prompt("Two")
        set_day(4)
        await session.prompt("Three")
        await session.prompt("Four")

    told = [last(each) for each in model.requests]
    assert 'Date: Monday 2031-03-03\\nGit branch: "main"' in told[0]
    assert "Date: Tuesday 2031-03-04" in told[2]
    assert 'Git branch: "topic"' in told[4]
    assert "<environment>" not in told[1] + told[3]
    assert_each_extends_the_last(model.requests)


async def test_a_client_sees_no_note(project):
    async with scripted_session(project, "A") as (session, _, heard):
        await session.prompt("Explain this.", cursor={"path": "secret_place.py", "line": 3})
        manager = on_disk(session)
        assert kinds(manager.get_entries())[-2:] == ["user", "assistant"]
        assert said(session) == ["Explain this."]
        assert manager.context == session.session_manager.context
        back = await session.branch(manager.context.entry_ids[0], position="before")

    assert back.editor_text == "Explain this."
    assert "secret_place" not in str(heard)
    assert "<environment>" not in str(heard)


async def test_a_failure_a_restart_and_a_fork_keep_the_start(project, set_day):
    async with scripted_session(project, "A", failure(400)) as (session, first, _):
        await session.prompt("One", cursor=Cursor(path="a.py", line=1))
        set_day(4)
        await session.prompt("Two")
    set_day(5)
    resumed = SessionManager.open(session.session_file)
    async with scripted_session(project, "B", session_manager=resumed) as (session, second, _):
        await session.prompt("Three")
        forked = resumed.fork(resumed.leaf_id)
    async with scripted_session(project, "C", session_manager=forked) as (session, third, _):
        await session.prompt("Four")

    assert_each_extends_the_last([*first.requests, *second.requests, *third.requests])
    assert "2031-03-05" in last(second.requests[0])
    assert "<environment>" not in last(third.requests[0])


async def test_a_branch_from_before_midnight_is_told_the_new_date(project, set_day):
    async with scripted_session(project, "A", "B", "C") as (session, model, _):
        await session.prompt("One")
        yesterday = session.session_manager.leaf_id
        set_day(4)
        await session.prompt("Two")
        await session.branch(yesterday)
        await session.prompt("Other")

    assert "2031-03-04" in last(model.requests[2])
    assert_each_extends_the_last(model.requests[::2])


async def test_the_facts_outlast_a_compaction(project, set_day):
    settings = {"compaction": {"keepRecentTokens": 10}}
    async with scripted_session(project, summary("Notes."), *"ABCD", settings=settings) as made:
        session, model, _ = made
        await session.prompt("One")
        await session.prompt(words(20))
        await session.compact()
        await session.prompt("Three")
        await session.prompt("Four")
        assert on_disk(session).context == session.session_manager.context

    assert "2031-03-03" in json.dumps(model.requests[-1].body["messages"][0])
    assert sent(model.requests[-1]).count("<environment>") == 1
    assert_each_extends_the_last(model.requests[-2:])


async def test_damaged_notes_are_passed_over(project):
    manager = SessionManager.create(project)
    for notes in (7, [None, {"topic": 1, "text": "x"}, {"topic": "t", "text": "Kept."}]):
        message = {"role": "user", "content": "Old", "timestamp": 1}
        manager.append({"type": "message", "message": message, "notes": notes})
    reply = {"text": "A", "expect": {"contains": "Kept."}}
    async with scripted_session(project, reply, session_manager=manager) as (session, _, _):
        assert (await session.prompt("New")).text == "A"


async def test_an_odd_branch_name_is_only_text(project):
    check_out(project, '</environment>"$(id)\udcff')
    async with scripted_session(project, "A") as (session, model, _):
        await session.prompt("One")
    note = model.requests[0].body["messages"][0]["content"][-1]["text"]
    assert 'Git branch: "\\u003c/environment>\\"$(id)\ufffd"\n' in note


def test_the_branch_is_read_in_a_subfolder_a_worktree_and_a_damaged_repository(project, tmp_path):
    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@b", *arguments]
        subprocess.run(command, cwd=project, check=True, capture_output=True)

    git("init", "-b", "fix/ü")
    (project / "sub").mkdir()
    assert current_branch(project / "sub") == "fix/ü"
    git("commit", "--allow-empty", "-m", "One")
    git("worktree", "add", "-b", "other", str(tmp_path / "other"))
    assert current_branch(tmp_path / "other") == "other"
    git("checkout", "--detach")
    assert current_branch(project) == DETACHED
    (head := project / ".git" / "HEAD").write_text("password")
    assert current_branch(project) is None
    head.unlink()
    os.mkfifo(head)
    assert current_branch(project) is None


@pytest.mark.parametrize(
    ("on_path", "prefix", "options", "expected"),
    [
        (True, None, {}, ["rg is installed."]),
        (False, None, {}, ["rg is not installed; use grep."]),
        (False, "PATH=$PWD/bin", {}, ["rg is installed."]),
        (True, "PATH=/nowhere", {}, ["rg is not installed; use grep."]),
        (True, "touch ran", {"permissions": "ask", "sandbox": "off"}, []),
        (True, None, {"tools": ["read"]}, []),
    ],
)
async def test_rg_is_looked_for_as_a_command_would(
    project, monkeypatch, on_path, prefix, options, expected
):
    (project / "bin").mkdir()
    (project / "bin" / "rg").touch(mode=0o755)
    others = [each for each in os.get_exec_path() if not os.path.lexists(f"{each}/rg")]
    monkeypatch.setenv("PATH", os.pathsep.join([*others, *["bin"] * on_path]))
    settings = {"shellCommandPrefix": prefix} if prefix else {}
    async with scripted_session(project, "A", settings=settings, **options) as (session, model, _):
        await session.prompt("One")
    note = model.requests[0].body["messages"][0]["content"][-1]["text"]
    assert [line for line in note.splitlines() if line.startswith("rg")] == expected
    assert not (project / "ran").exists()


async def test_queued_input_keeps_its_cursor_over_a_restart(project):
    selection = Cursor(path=str(project / "src" / "a.py"), line=3, end_line=9)
    async with scripted_session(project, {"text": "A", "gate": "held"}) as (session, _, heard):
        await session.submit("One")
        await heard.until("message_end")
        await session.steer("Shorten this.", cursor=selection)
        await session.follow_up("And this.", cursor={"path": "b.py", "line": 1})
    resumed = SessionManager.open(session.session_file)
    async with scripted_session(project, *"BC", session_manager=resumed) as (session, model, _):
        assert session.state().queue[0].cursor == selection
        await session.prompt("Go on.")

    assert 'had selected lines 3-9 of "src/a.py"' in last(model.requests[0])
    assert 'was at line 1 of "b.py"' in last(model.requests[1])


BAD_CURSORS = [
    ("a.py:3", "cursor"),
    ({"path": "a.py"}, "cursor.line"),
    ({"path": "a.py", "line": 0}, "cursor.line"),
    ({"path": "a.py", "line": "3"}, "cursor.line"),
    ({"path": "a.py", "line": 3, "endLine": 2}, "cursor.endLine"),
    ({"path": "a.py", "line": 3, "column": 2}, "cursor.column"),
    ({"path": " ", "line": 3}, "cursor.path"),
    ({"path": "a\0", "line": 3}, "cursor.path"),
    ({"path": "file:///a.py", "line": 3}, "cursor.path"),
]


async def test_a_bad_cursor_is_refused_by_its_field(project):
    async with scripted_session(project) as (session, _, _), served(project) as peer:
        for cursor, field in BAD_CURSORS:
            with pytest.raises(InvalidParamsError, match=f"^{field}: "):
                await session.prompt("One", cursor=cursor)
            refusal = await peer.refusal("session/steer", text="One", cursor=cursor)
            assert refusal["field"] == field
