"""A restore reverts only what is surely the agent's, while others work in the same directory."""

import json

import pytest

from pi_rpc import ConflictError, tool
from pi_rpc.client import spawn
from pi_rpc.session.checkpoints import authorship, call_recordings
from tests.support.editor import FakeEditor
from tests.support.restores import Pause, bash, ids, preview, restore, run, texts, write
from tests.support.sessions import call, calls, hook, scripted_session
from tests.support.trees import sh

COMMIT = "git add -A; git -c user.name=n -c user.email=e@example.com commit -qm c"
PROGRAM = "sh -c true"
"""Stands for a program that could change anything, such as a run of the tests."""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """On a busy machine no command would be quick. Those that pause are slow by their own word."""
    monkeypatch.setattr(authorship, "QUICK_SECONDS", 600)


@pytest.fixture
def pause(tmp_path):
    return Pause(tmp_path)


async def run_while(session, model, pause, command, meanwhile):
    model.add(calls(bash(command)), "Done")
    submission = await session.submit("Go")
    await pause.reached()
    await meanwhile() if callable(meanwhile) else sh(session.cwd, meanwhile)
    await pause.end()
    return await submission.wait()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["didSave", "no didSave", "more typing", "didClose"])
async def test_a_save_in_the_editor_during_a_command_is_the_users(project, pause, ending):
    async def save():
        editor.type("mine\n")
        editor.path.write_text("mine\n") if ending == "no didSave" else editor.save()
        if ending == "more typing":
            editor.type("mine!\n")
        elif ending == "didClose":
            editor.notify("didClose")

    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session, name_of_file="mine.py").open("old\n", "old\n")
        result = await run_while(session, model, pause, f"echo 1 > out; {pause}; {PROGRAM}", save)
        assert result.changed_files == await restore(session) == ["out"]
    assert texts(project) == {"mine.py": "mine\n"}


async def test_a_file_that_the_editor_only_reloads_stays_the_agents(project, pause):
    async def reload():
        editor.type("new\n")

    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("old\n", "old\n")
        await run_while(session, model, pause, f"echo new > a.txt; {pause}", reload)
        assert await restore(session) == ["a.txt"]


async def test_a_file_that_the_user_saves_and_the_command_names_is_in_doubt(project, pause):
    async def save():
        editor.type("mine\n")
        editor.save()

    async with scripted_session(project) as (session, model, _):
        editor = FakeEditor(project, session).open("old\n", "old\n")
        await run_while(session, model, pause, f"{pause}; echo more >> a.txt", save)
        assert await preview(session) == {"a.txt": "modified unknown conflict"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "listed"),
    [
        (PROGRAM, True),
        (f"{PROGRAM} README.md", True),
        (f"{PROGRAM} .", True),
        (f"! {PROGRAM} && echo passed >> README.md; true", True),
        ("cat README.md", False),
        ("sed -n 1p README.md", False),
    ],
)
@pytest.mark.parametrize("change", ["echo mine >> README.md", "rm README.md"])
async def test_what_a_slow_command_did_not_say_it_changes_is_in_doubt(
    project, pause, rest, listed, change
):
    sh(project, "echo old > README.md")
    async with scripted_session(project) as (session, model, _):
        result = await run_while(session, model, pause, f"{pause}; echo 1 > out; {rest}", change)
        assert result.changed_files == ["README.md"] * listed + ["out"]
        doubts = {each.path: each.changed_by for each in await session.diff()}
        assert doubts == {"README.md": "unknown"} | {"out": None} if listed else {"out": None}
        files = texts(project)
        with pytest.raises(ConflictError) as refusal:
            await restore(session)
        assert (refusal.value.data["paths"], texts(project)) == (["README.md"], files)
        assert await restore(session, paths=["out"]) == ["out"]
        assert texts(project) | {"out": "1\n"} == files


@pytest.mark.parametrize(("seconds", "verdict"), [(600, "agent restore"), (0, "unknown conflict")])
async def test_a_program_answers_for_unnamed_files_only_if_it_is_quick(
    project, monkeypatch, seconds, verdict
):
    monkeypatch.setattr(authorship, "QUICK_SECONDS", seconds)
    sh(project, "echo 'echo 1 > made' > make.sh")
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash("sh make.sh"))
        assert await preview(session) == {"made": f"deleted {verdict}"}


async def test_a_new_file_in_a_folder_that_a_slow_command_names_is_in_doubt(project, pause):
    (project / "src").mkdir()
    async with scripted_session(project) as (session, model, _):
        await run_while(session, model, pause, f"chmod -R u+w src; {pause}", "echo mine > src/a")
        assert await preview(session) == {"src/a": "deleted unknown conflict"}


async def test_a_log_that_a_job_opens_for_each_line_is_the_jobs(project, pause, tmp_path):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash(f"({Pause(tmp_path, 'job')}) > /dev/null 2>&1 &"))
        await run_while(session, model, pause, f"{pause}; {PROGRAM}", "echo hit >> app.log")
        assert await preview(session) == {"app.log": "deleted job skip"}


async def test_a_named_file_that_changes_twice_in_a_slow_command_is_in_doubt(
    project, pause, monkeypatch
):
    watches, make = [], authorship.Watch
    monkeypatch.setattr(
        call_recordings, "Watch", lambda paths: watches.append(make(paths)) or watches[0]
    )
    monkeypatch.setattr(authorship, "_ONE_CHANGE_SECONDS", 0)

    async def append():
        await watches[0].look_during_call()
        sh(project, "echo mine >> a")

    async with scripted_session(project) as (session, model, _):
        await run_while(session, model, pause, f"echo 1 > a; {pause}", append)
        assert await preview(session) == {"a": "deleted unknown conflict"}


async def test_a_file_that_was_changing_before_a_quick_command_is_in_doubt(project):
    @tool(read_only=True)
    async def look():
        sh(project, "echo mine > notes")

    sh(project, "echo 'echo more >> notes' > add.sh")
    async with scripted_session(project, custom_tools=[look]) as (session, model, _):
        await run(session, model, bash("true"), call("look"), bash("sh add.sh"))
        assert await preview(session) == {"notes": "modified unknown conflict"}


async def test_an_edit_answers_for_no_other_file(project):
    async with scripted_session(project) as (session, model, _):
        hook(session, "tool_result", lambda event: sh(project, "echo mine > other") and None)
        assert (await run(session, model, write("a"))).changed_files == ["a"]
        await restore(session)
    assert texts(project) == {"other": "mine\n"}


@pytest.mark.slow
@pytest.mark.parametrize("theirs", [write("theirs"), bash("echo new > theirs")])
async def test_two_sessions_each_answer_for_their_own_file(project, pause, theirs):
    async def other_works():
        assert (await run(other, others_model, theirs)).changed_files == ["theirs"]

    async with (
        scripted_session(project) as (session, model, _),
        scripted_session(project) as (other, others_model, _),
    ):
        command = f"echo 1 > ours; {pause}; {PROGRAM}"
        result = await run_while(session, model, pause, command, other_works)
        assert result.changed_files == await restore(session) == ["ours"]
        assert texts(project) == {"theirs": "new\n"}
        assert await restore(other) == ["theirs"]


@pytest.mark.slow
async def test_another_process_in_a_subfolder_answers_for_its_own_file(project, pause, tmp_path):
    (project / "sub").mkdir()
    (tmp_path / "script.json").write_text(json.dumps([calls(write("theirs")), "Done"]))

    async def other_works():
        flags = "--scripted-model", str(tmp_path / "script.json")
        async with spawn(*flags, cwd=project / "sub") as client:
            assert (await client.prompt("Go", wait=True)).changed_files == ["theirs"]

    async with scripted_session(project) as (session, model, _):
        command = f"echo 1 > ours; {pause}; {PROGRAM}"
        result = await run_while(session, model, pause, command, other_works)
        assert result.changed_files == await restore(session) == ["ours"]
    assert texts(project) == {"sub/theirs": "new\n"}


async def test_a_quick_program_beside_another_sessions_is_in_doubt(project, pause):
    async def other_works():
        await run(other, others_model, bash("sh make.sh"))

    sh(project, "echo 'echo 1 > made' > make.sh")
    async with (
        scripted_session(project) as (session, model, _),
        scripted_session(project) as (other, others_model, _),
    ):
        await run_while(session, model, pause, f"{pause}; {PROGRAM}", other_works)
        assert (
            await preview(session) == await preview(other) == {"made": "deleted unknown conflict"}
        )


async def test_the_users_own_command_during_the_agents_is_theirs(project, pause, agent_dir):
    async def user_works():
        await session.bash("echo mine > mine")

    async with scripted_session(project) as (session, model, _):
        result = await run_while(session, model, pause, f"{pause}; {PROGRAM} > ours", user_works)
        assert result.changed_files == await restore(session) == ["ours"]
    assert not (agent_dir / "pi-rpc/calls").exists()


@pytest.mark.parametrize(
    "server",
    ["(echo up; {pause}; echo hit; {again}) > dev.log 2>&1 &", "sh serve.sh > /dev/null 2>&1 &"],
)
async def test_a_servers_log_stands_in_the_way_of_no_restore(project, pause, tmp_path, server):
    again, started = Pause(tmp_path, "again"), tmp_path / "started"
    script = f"exec 3> dev.log; echo > {started}; {pause}; echo hit >&3; {again}"
    (project / "serve.sh").write_text(script)
    sh(project, f"mkfifo {started}")
    command = server.format(pause=pause, again=again)
    command += f" cat {started}" if "serve.sh" in command else " until [ -s dev.log ]; do :; done"
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("app.py"), bash(command))
        await pause.reached()
        await pause.end()
        await again.reached()
        assert await preview(session) == {
            "app.py": "deleted agent restore",
            "dev.log": "deleted job skip",
        }
        moved = await session.branch(None, restore_files=True)
        assert (moved.restored, moved.not_restored) == (["app.py"], ["dev.log"])
        assert texts(project)["dev.log"].endswith("hit\n")


async def test_a_tracked_file_is_recorded_though_it_is_ignored(project):
    sh(project, f"git init -q; echo old > a.lock; {COMMIT}; echo '*.lock' > .gitignore")
    sh(project, "echo 'echo new > a.lock; echo new > b.lock' > make.sh")
    async with scripted_session(project) as (session, model, _):
        assert (await run(session, model, bash("sh make.sh"))).changed_files == ["a.lock"]
        await restore(session)
    assert sh(project, "cat a.lock b.lock") == b"old\nnew\n"


@pytest.mark.parametrize("command", ["ls", "cat .env"])
async def test_a_file_in_the_global_ignore_file_is_not_copied(project, agent_dir, command):
    sh(project, "git init -q; echo KEY=hunter2 > .env; echo 1 > a; echo .env > ~/ignore")
    sh(project, "git config --global core.excludesFile ~/ignore")
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash(command))
    [repository] = agent_dir.glob("pi-rpc/checkpoints/*/repository.git")
    stored = sh(project, f"git --git-dir={repository} cat-file --batch-all-objects --batch")
    assert (b"\n1\n" in stored, b"hunter2" in stored) == (True, False)


@pytest.fixture
def branches(project):
    sh(project, f"git init -qb main; echo main > a; echo same > b; {COMMIT}")
    sh(project, f"git checkout -qb other; echo other > a; {COMMIT}; git checkout -q main")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("git checkout -q other", "belongs on main, and git is now on other"),
        ("git merge -q other", "git went to another commit"),
        ("git reset -q --hard other", "git went to another commit"),
    ],
)
async def test_one_commits_files_are_not_laid_on_another(project, branches, command, words):
    async with scripted_session(project) as (session, model, _):
        assert (await run(session, model, bash(command))).changed_files == ["a"]
        with pytest.raises(ConflictError, match=words):
            await restore(session)
    assert sh(project, "git status --porcelain; cat a") == b"other\n"


async def test_an_edit_is_not_undone_on_a_branch_that_the_user_went_to(project, branches):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("b"))
        sh(project, "git checkout -q other")
        with pytest.raises(ConflictError, match="belongs on main"):
            await restore(session)
        sh(project, "git checkout -q main")
        assert await restore(session) == ["b"]


async def test_a_new_branch_or_a_commit_stands_in_the_way_of_no_restore(project, branches):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a"), bash("git checkout -qb topic"))
        assert await restore(session) == ["a"]
        await run(session, model, bash(f"echo new > b; {COMMIT}"))
        assert await restore(session, ids(session, "user")[1]) == ["b"]
