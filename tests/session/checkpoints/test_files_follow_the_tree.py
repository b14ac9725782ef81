import os
import shlex
import shutil

import anyio
import pytest

from pi_rpc import (
    AbortedError,
    ConflictError,
    NotFoundError,
    SessionManager,
    StorageFailedError,
    create_agent_session,
    tool,
)
from pi_rpc.session.checkpoints import recorder, session_checkpoints
from pi_rpc.workspace.checkpoints import restoring
from tests.support.editor import FakeEditor
from tests.support.memory_server import served
from tests.support.restores import bash, ids, restore, run, statuses, warnings, write
from tests.support.sessions import Door, call, calls, hook, scripted_session
from tests.support.trees import sh, tree, wrap_git


async def test_a_client_sees_what_a_run_did_and_undoes_it(project):
    sh(project, "echo old > a; echo old > b")
    before = tree(project)
    async with served(project, calls(write("a"), bash("mv b c")), "Done") as peer:
        result = await peer.call("session/prompt", text="Go", wait=True)
        assert result["changedFiles"] == (await peer.event("agent_settled"))["changedFiles"]
        assert result["changedFiles"] == ["a", "b", "c"]
        files = (await peer.call("session/diff"))["files"]
        assert [tuple(each.values()) for each in files] == [
            ("a", "modified", "--- a/a\n+++ b/a\n@@ -1 +1 @@\n-old\n+new\n"),
            ("b", "deleted", "--- a/b\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"),
            ("c", "added", "--- /dev/null\n+++ b/c\n@@ -0,0 +1 @@\n+old\n"),
        ]
        first = (await peer.call("session/entries"))["entries"][0]["id"]
        assert (await peer.call("session/diff", **{"from": first}))["files"] == files

        sh(project, "echo mine > a")
        refusal = await peer.response(peer.post("session/branch", toStart=True, restoreFiles=True))
        assert refusal["error"]["data"] == {"name": "Conflict", "paths": ["a"]}
        moved = await peer.call("session/branch", toStart=True, restoreFiles=True, force=True)
        assert (moved["restored"], tree(project)) == (["a", "b", "c"], before)


async def test_files_follow_the_tree_in_either_direction_and_after_a_restart(project):
    sh(project, "echo 0 > a")
    start = tree(project)
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a", "1"))
        first = tree(project)
        await run(session, model, write("a", "2"), write("deep/b"))
        second, second_leaf = tree(project), session.session_manager.leaf_id
        assert await restore(session, ids(session, "user")[1], position="before") == ["a", "deep/b"]
        assert tree(project) == first
        await run(session, model, bash("rm a; echo 3 > c"))
        third, third_leaf = tree(project), session.session_manager.leaf_id

    manager = SessionManager.open(session.session_file)
    async with create_agent_session(session_manager=manager) as session:
        assert await statuses(session) == {"a": "deleted", "c": "added"}
        assert await statuses(session, third_leaf, second_leaf) == {
            "a": "added",
            "c": "deleted",
            "deep/b": "added",
        }
        for entry, files in [(second_leaf, second), (None, start), (third_leaf, third)]:
            await restore(session, entry)
            assert tree(project) == files
        middle = ids(session, "toolResult")[1]
        await session.branch(middle)
        assert tree(project) == third
        await restore(session, middle)
        assert ((project / "a").read_text(), os.listdir(project)) == ("2", ["a"])  # noqa: PTH208


@pytest.mark.parametrize("in_memory", [False, True])
async def test_a_fork_shares_the_checkpoints(project, agent_dir, in_memory):
    async with served(project, calls(write("a")), "Done") as peer:
        await peer.call("session/new", inMemory=in_memory)
        await peer.call("session/prompt", text="Go", wait=True)
        await peer.call("session/fork")
        moved = await peer.call("session/branch", toStart=True, restoreFiles=True)
        assert (moved["restored"], tree(project)) == (["a"], {})
        await peer.call("session/close")
        assert any(agent_dir.iterdir()) is not in_memory


async def test_the_users_edits_are_not_the_agents(project):
    @tool(read_only=True)
    async def look():
        sh(project, "echo mine > during")
        return "seen"

    def decide_slowly(event):
        if event.input.get("path") == "b":
            sh(project, "echo mine > deciding")

    async with scripted_session(project, custom_tools=[look]) as (session, model, _):
        await run(session, model, write("a"))
        sh(project, "echo mine > a; echo mine > between")
        hook(session, "tool_call", decide_slowly)
        turns = call("read", path="a"), [write("a"), write("b")], call("look"), write("c")
        result = await run(session, model, *turns)
        assert result.changed_files == ["a", "b", "c"]
        await restore(session, ids(session, "user")[1], position="before")
        assert {path.name: path.read_text() for path in project.iterdir()} == dict.fromkeys(
            ["a", "between", "deciding", "during"], "mine\n"
        )
        with pytest.raises(ConflictError):
            await restore(session)


async def test_a_file_that_the_user_already_put_back_is_no_conflict_and_can_be_redone(project):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a"))
        tip = session.session_manager.leaf_id
        (project / "a").unlink()
        assert await restore(session) == []
        assert await restore(session, tip) == ["a"]


async def test_a_conflict_changes_nothing_and_what_force_overwrites_can_be_had_back(project):
    sh(project, "echo old > gone; echo old > folder")
    async with scripted_session(project) as (session, model, _):
        script = "touch edited moded unsaved plain; rm gone folder; mkdir folder"
        await run(session, model, bash(script))
        sh(project, "echo mine > edited; chmod 700 moded; echo mine > gone; touch folder/mine")
        FakeEditor(project, session, name_of_file="unsaved", applies=False).open("mine")
        files, leaf = tree(project), session.session_manager.leaf_id
        for summarize in (False, True):
            with pytest.raises(ConflictError) as refusal:
                await restore(session, summarize=summarize)
            assert refusal.value.data["paths"] == ["edited", "folder", "gone", "moded", "unsaved"]
            assert (tree(project), session.session_manager.leaf_id) == (files, leaf)

        moved = await session.branch(None, restore_files=True, force=True)
        assert moved.not_restored == ["folder"]
        assert sorted(tree(project)) == ["folder", "folder/mine", "gone"]
        [command] = [message.partition("To see a file: ")[2] for message in warnings(session)]
        assert sh(project, command.replace(":PATH", ":edited")) == b"mine\n"


async def test_a_move_that_does_not_happen_changes_no_file(project, monkeypatch):
    def refuse(*_):
        raise StorageFailedError("file", "full")

    def fail_at_b(root, path, *rest):
        if path == "b":
            raise OSError(28, "No space left on device")
        put(root, path, *rest)

    put = restoring._put
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash("echo > a; echo > b"))
        state = tree(project), session.session_manager.leaf_id
        remove = hook(session, "session_before_tree", lambda event: {"cancel": True})
        assert await restore(session) is None
        remove()
        for fault in [
            (session.session_manager, "mark_leaf", refuse),
            (restoring, "_put", fail_at_b),
        ]:
            with monkeypatch.context() as patch:
                patch.setattr(*fault)
                with pytest.raises(StorageFailedError):
                    await restore(session)
            assert (tree(project), session.session_manager.leaf_id) == state
        assert await restore(session) == ["a", "b"]


async def test_a_file_that_was_edited_by_name_is_restored_or_else_reported(project, tmp_path):
    outside = tmp_path.resolve() / "outside"
    sh(project, "echo '.e*' > .gitignore; echo old > .env; echo old > ../outside; seq 99 > large")
    settings = {"checkpoints": {"maxFileBytes": 50}}
    async with scripted_session(project, settings=settings) as (session, model, _):
        writes = [write(".env"), write(outside), write("large"), write(".git/x")]
        result = await run(session, model, writes, bash("echo more >> .env; echo > .else"))
        assert result.changed_files == [".env", str(outside), "large"]
        assert [bool(each.patch) for each in await session.diff()] == [True, True, False]
        moved = await session.branch(None, restore_files=True)
        assert (moved.restored, moved.not_restored) == ([".env", str(outside)], ["large"])
        assert sh(project, "cat .env ../outside large .else") == b"old\nold\nnew\n\n"


async def test_the_sessions_own_files_are_left_out(project):
    home = project / "agent"
    manager = SessionManager.create(project, project, agent_dir=home)
    async with scripted_session(project, agent_dir=home, session_manager=manager) as (s, model, _):
        script = f"touch a agent/auth.json; chmod 400 {shlex.quote(str(s.session_file))}"
        result = await run(s, model, bash(script))
        assert result.changed_files == ["a"]


async def test_patches_apply_and_hold_no_key(project, tmp_path):
    async with scripted_session(project) as (session, model, _):
        key = model.environment["ANTHROPIC_API_KEY"]
        (project / "keys").write_text("x" * 74 + key + "\n" + "\n" * 9 + key + "\n")
        sh(project, r"""seq 3000 > 'a b'; printf 'x\r\ny' > 'q"é'; printf '\0' > binary""")
        copy = shutil.copytree(project, tmp_path / "copy")
        script = "(echo; seq 3000; echo) > 'a b'; for f in q* binary keys; do echo z >> $f; done"
        await run(session, model, bash(script))
        patches = {each.path: each.patch for each in await session.diff()}
    assert (patches.pop("binary"), patches["a b"].count("\n")) == (None, 12)
    assert key[:6] not in patches.pop("keys")
    (tmp_path / "patch").write_text("".join(patches.values()))
    sh(copy, "git apply ../patch")
    assert [tree(copy)[path] for path in patches] == [tree(project)[path] for path in patches]


async def test_the_last_run_includes_its_follow_ups(project):
    async with scripted_session(project, calls(write("a")), "Done", "Yes") as (session, model, _):
        await session.submit("Go")
        await (await session.follow_up("Sure?")).wait()
        assert await statuses(session) == {"a": "added"}
        await run(session, model, call("read", path="a"))
        assert await statuses(session) == {}


async def test_a_run_that_only_reads_or_is_refused_starts_no_git(project, agent_dir):
    async with scripted_session(project, permissions="readOnly") as (session, model, _):
        result = await run(session, model, [call("read", path="a"), write("a")])
        assert (result.changed_files, await session.diff(), await restore(session)) == (
            None,
            [],
            [],
        )
    assert not (agent_dir / "pi-rpc/checkpoints").exists()


async def test_a_pruned_checkpoint_is_an_error_in_either_direction(project, agent_dir):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, write("a"), bash("touch b; false"))
        tip, middle = session.session_manager.leaf_id, ids(session, "toolResult")[0]
        await restore(session, middle)
        shutil.rmtree(agent_dir / "pi-rpc/checkpoints")
        for attempt in (restore(session), restore(session, tip, force=True), session.diff()):
            with pytest.raises(NotFoundError, match=r"no checkpoint .* pruned"):
                await attempt
        assert (list(tree(project)), session.session_manager.leaf_id) == (["a"], middle)


@pytest.mark.parametrize(
    ("path", "settings", "reason", "warned"),
    [
        ("/nowhere", {}, "git is not installed", True),
        (None, {"maxFiles": 0}, "more than 0 files", True),
        (None, {"enabled": False}, "enabled is false", False),
    ],
)
async def test_without_checkpoints_the_rest_works(
    project, monkeypatch, path, settings, reason, warned
):
    (project / "a").touch()
    monkeypatch.setenv("PATH", path or os.environ["PATH"])
    async with scripted_session(project, settings={"checkpoints": settings}) as (session, model, _):
        result = await run(session, model, bash("echo new > a"))
        assert (result.outcome, result.changed_files) == ("completed", None)
        assert [reason in message for message in warnings(session)] == [True] * warned
        with pytest.raises(NotFoundError, match=reason):
            await restore(session)
        await session.branch(None)
        assert (project / "a").read_text() == "new\n"


@pytest.mark.parametrize(("set_up", "changed"), [("git init -q", ["a"]), ("true", None)])
async def test_only_a_repository_has_the_higher_limits(project, monkeypatch, set_up, changed):
    monkeypatch.setattr(session_checkpoints, "_ELSEWHERE", (1, 2**30))
    sh(project, f"{set_up}; touch a b")
    async with scripted_session(project) as (session, model, _):
        assert (await run(session, model, bash("echo new > a"))).changed_files == changed


async def test_what_an_aborted_tool_changed_is_recorded(project, monkeypatch):
    monkeypatch.setattr(recorder, "ABORT_GRACE_SECONDS", 60)
    door = Door()
    script = calls(call("door"))
    async with scripted_session(project, script, custom_tools=[door.tool()]) as (session, _, _):
        submission = await session.submit("Go")
        await door.reached.wait()
        (project / "a").touch()
        await session.abort()
        assert (await submission.wait()).changed_files == ["a"]
        assert await restore(session) == ["a"]


async def test_a_git_that_hangs_holds_up_no_abort_and_spoils_no_later_run(
    project, tmp_path, monkeypatch
):
    monkeypatch.setattr(recorder, "ABORT_GRACE_SECONDS", 0)
    hang, hanging = tmp_path / "hang", tmp_path / "hanging"
    os.mkfifo(hanging)
    wrap_git(monkeypatch, tmp_path, f"if rm {hang}; then echo > {hanging}; sleep 600; fi")

    async def abort_once_it_hangs():
        await anyio.to_thread.run_sync(hanging.read_bytes)
        await session.abort()

    async with scripted_session(project, calls(bash(f"touch a {hang}"))) as (session, model, _):
        submission = await session.submit("Go")
        await abort_once_it_hangs()
        assert (await submission.wait()).changed_files is None
        assert warnings(session) == ["An abort left no time to record what its tools had changed."]

        assert (await run(session, model, write("b"))).changed_files == ["b"]
        hang.touch()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(abort_once_it_hangs)
            with pytest.raises(AbortedError):
                await restore(session, ids(session, "user")[1])
        assert sorted(tree(project)) == ["a", "b"]
