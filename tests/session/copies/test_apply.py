"""Applying a private copy's work to the original, and undoing that."""

import os
import shutil

import pytest

from pi_rpc.types.errors import (
    ConflictError,
    InvalidParamsError,
    InvalidRequestError,
    NotFoundError,
    StorageFailedError,
)
from pi_rpc.workspace.checkpoints import restoring
from pi_rpc.workspace.checkpoints.changes import Change, Version
from pi_rpc.workspace.checkpoints.records import record_name
from pi_rpc.workspace.copies.place import copies_dir
from pi_rpc.workspace.copies.upkeep import list_copies
from tests.support.copies import (
    LINES,
    actions,
    change,
    committed,
    copy_of,
    everything_in,
    git,
    put,
    scripted_runtime,
    stored_copies,
)
from tests.support.disks import files_limited_to
from tests.support.editor import FakeEditor
from tests.support.restores import restore, run, statuses, texts, warnings, write
from tests.support.sessions import call, sent, write_settings

pytestmark = pytest.mark.anyio


def lines_of(name):
    return LINES.replace("line", name)


async def test_work_is_merged_around_the_users_and_can_be_undone(project, agent_dir):
    write_settings(agent_dir, {"checkpoints": {"maxFileBytes": 1000}})  # An apply has its own.
    names = ("both", "renamed", "moved", "deleted", "mode", "same")
    committed(project, {name: lines_of(name) for name in names} | {"binary": b"\0a"})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        for name in ("both", "renamed", "moved", "mode"):
            change(project / name, " 1\n", " user\n")
        (project / "moved").rename(project / "by-user")
        for name in ("both", "renamed", "moved"):
            change(copy.cwd / name, " 20\n", " agent\n")
        (copy.cwd / "renamed").rename(copy.cwd / "by-agent")
        (copy.cwd / "deleted").unlink()
        (copy.cwd / "mode").chmod(0o755)
        put(copy.cwd, {"binary": b"\0b", "same": "x", "new/file": "x", "big": bytes(2000)})
        put(project, {"same": "x"})
        before, work = everything_in(project), await copy.diff()
        assert await actions(copy) == {
            "big": "added apply",
            "binary": "modified apply",
            "both": "modified merge",
            "by-agent": "added merge",
            "by-user": "modified merge",
            "deleted": "deleted apply",
            "mode": "modified merge",
            "new/file": "added apply",
            "renamed": "deleted apply",
        }
        assert everything_in(project) == before

        await copy.apply()
        for name, old in {"both": "both", "by-agent": "renamed", "by-user": "moved"}.items():
            wanted = lines_of(old).replace(" 1\n", " user\n").replace(" 20\n", " agent\n")
            assert (project / name).read_text() == wanted
        assert (project / "mode").stat().st_mode & 0o777 == 0o755
        assert "user" in (project / "mode").read_text()
        assert await copy.diff() == []

        await copy.undo_restore()
        assert (everything_in(project), await copy.diff()) == (before, work)
        with pytest.raises(NotFoundError):
            await copy.undo_restore()


async def test_a_conflict_changes_nothing_and_paths_go_around_it(project):
    committed(project, {"text": "0", "binary": b"\0", "gone": "0", "dir/fine": "0", "old": LINES})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(project, {"text": "1", "binary": b"\0a", "added": "1", "blocked": "1"})
        put(copy.cwd, {"text": "2", "binary": b"\0b", "added": "2", "blocked/in": "2"})
        put(copy.cwd, {"gone": "2", "dir/fine": "2"})
        (project / "gone").unlink()
        (project / "old").rename(project / "ours")
        (copy.cwd / "old").rename(copy.cwd / "theirs")
        before = everything_in(project)
        with pytest.raises(ConflictError) as caught:
            await copy.apply()
        conflicts = ["added", "binary", "blocked/in", "gone", "text", "theirs"]
        assert (caught.value.data["paths"], everything_in(project)) == (conflicts, before)
        with pytest.raises(InvalidParamsError, match="no unapplied change to 'other'"):
            await copy.apply(["other"])
        assert (await copy.apply(["dir"])).applied == ["dir/fine"]
        assert set(await statuses(copy)) == {*conflicts, "old"}


@pytest.mark.parametrize("takes_edits", [True, False])
async def test_unsaved_text_is_copied_and_merged_with(project, takes_edits):
    committed(project, {"a.txt": LINES, "b": "0"})
    async with scripted_runtime(project) as (runtime, _):
        editor = FakeEditor(project, runtime.session, applies=takes_edits).open(LINES)
        editor.type(LINES.replace("line 1\n", "before\n"))
        copy = await copy_of(runtime)
        copy.workspace.editor = runtime.session.workspace.editor
        assert ((copy.cwd / "a.txt").read_text(), await copy.diff()) == (editor.text, [])
        change(copy.cwd / "a.txt", "line 10\n", "agent\n")
        put(copy.cwd, {"b": "1"})
        editor.type(typed := editor.text.replace("line 20\n", "since\n"))
        if takes_edits:
            await copy.apply()
            assert editor.text == typed.replace("line 10\n", "agent\n")
            assert texts(project) == {"a.txt": LINES, "b": "1"}
            await copy.undo_restore()
        else:
            with pytest.raises(ConflictError, match="unsaved changes"):
                await copy.apply()
        assert (editor.text, texts(project)) == (typed, {"a.txt": LINES, "b": "0"})


async def test_a_second_apply_takes_only_the_new_work(project):
    committed(project, {"a": LINES})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        change(copy.cwd / "a", "line 2\n", "first\n")
        await copy.apply()
        change(project / "a", "first\n", "the user's\n")
        change(copy.cwd / "a", "line 19\n", "second\n")
        assert "first" not in (await copy.diff())[0].patch
        await copy.apply()
        wanted = LINES.replace("line 2\n", "the user's\n").replace("line 19\n", "second\n")
        assert (project / "a").read_text() == wanted


async def test_the_originals_model_is_told_and_its_undo_brings_back_a_removed_copy(
    project, agent_dir
):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, model):
        source = runtime.session
        await run(source, model, write("own"))
        await restore(source)
        copy = await copy_of(runtime)
        put(copy.cwd, {"a": "1"})
        await copy.apply()
        await runtime.open_sessions.force_close(copy)
        assert stored_copies(agent_dir) == []
        await run(source, model)
        assert "It changed: a." in sent(model.requests[-1])

        assert (await source.undo_restore()).restored == ["a"]
        assert (await source.undo_restore()).restored == ["own"]
        await runtime.resume(copy.session_id)
        assert (await statuses(runtime.session), texts(project)["a"]) == ({"a": "modified"}, "0")


async def test_a_private_file_stays_private_when_git_writes_it_anew(project):
    committed(project, {"key": "0"})
    (project / "key").chmod(0o600)
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd, {"key": "1"})
        git(copy.cwd, "stash")
        assert await copy.diff() == []
        git(copy.cwd, "stash", "pop")
        await copy.apply()
        assert everything_in(project)["key"] == (0o100600, b"1")


async def test_protected_files_are_applied_only_when_asked_for(project):
    committed(project, {"a": "0"})
    git(project, "config", "core.hooksPath", "checks")
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd, {"a": "1", ".pi/settings.json": "{}", "checks/pre-commit": "true"})
        with pytest.raises(ConflictError, match="grant rights") as caught:
            await copy.apply(["."])
        assert caught.value.data["paths"] == [".pi/settings.json", "checks/pre-commit"]
        assert (await copy.apply([".pi/settings.json"])).protected == [".pi/settings.json"]
        assert (await copy.apply(allow_protected=True)).applied == ["a", "checks/pre-commit"]


async def test_a_full_disk_applies_nothing(project):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd, {"a": "1", "z": bytes(200_000)})
        with files_limited_to(100_000), pytest.raises(StorageFailedError):
            await copy.apply()
        assert texts(project) == {"a": "0"}
        assert (await copy.apply()).applied == ["a", "z"]


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_deleted_copy_deletes_nothing_and_is_made_anew(project, depth):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        with pytest.raises(InvalidRequestError, match="not work in a private copy"):
            await runtime.session.apply()
        copy = await copy_of(runtime)
        shutil.rmtree([copy.cwd, *copy.cwd.parents][depth])
        with pytest.raises(NotFoundError, match="has been deleted"):
            await copy.apply()
        await runtime.open_sessions.force_close(copy)
        await runtime.resume(copy.session_id)
        assert texts(project) == texts(runtime.session.cwd) == {"a": "0"}
        assert runtime.session.cwd == copy.cwd
        assert "made anew" in warnings(runtime.session)[0]


async def test_what_a_check_leaves_is_not_work(project):
    committed(project, {"a": "0", "b": "0"})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd, {"a": "1"})
        async with copy.copies.unchanged():
            put(copy.cwd, {"a": "2", "b": "2", "output/x": "2"})
        assert texts(copy.cwd) == {"a": "1", "b": "0"}


@pytest.mark.parametrize("then", ["apply", "undo_restore"])
async def test_an_apply_that_a_kill_cut_short_is_made_good(
    project, agent_dir, tmp_path, monkeypatch, then
):
    committed(project, {"a": LINES})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        (copy.cwd / "a").rename(copy.cwd / "z")
        put(copy.cwd, {"m": "1"})
        change(project / "a", "line 2\n", "the user's\n")
        mine = (project / "a").read_text()
        store = agent_dir / "pi-rpc/checkpoints" / record_name(str(project)) / "applies"

        def die(root, changes, contents, agent_dir):
            """Keeps what a kill after the first file would leave on the disk."""
            shutil.copytree(store, tmp_path / "left")
            (root / "a").unlink()
            raise OSError("killed")

        with monkeypatch.context() as patched, pytest.raises(StorageFailedError):  # noqa: PT012
            patched.setattr(restoring, "apply", die)
            await copy.apply()
        shutil.copytree(tmp_path / "left", store, dirs_exist_ok=True)

        if then == "apply":
            await copy.apply()
            assert texts(project) == {"m": "1", "z": mine}
        await copy.undo_restore()
        assert texts(project) == {"a": mine}
        assert await actions(copy) == {"a": "deleted apply", "m": "added apply", "z": "added merge"}


async def test_an_undo_that_a_kill_cut_short_leaves_the_work_in_the_copy(
    project, agent_dir, tmp_path, monkeypatch
):
    committed(project, {"a": "0"})
    copies = copies_dir(agent_dir)
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd, {"m": "1", "z": "2"})
        await copy.apply()

        def die(root, changes, contents, agent_dir):
            """Keeps what a kill after the first file would leave on the disk."""
            shutil.copytree(copies, tmp_path / "left")
            (root / "m").unlink()
            raise OSError("killed")

        monkeypatch.setattr(restoring, "apply", die)
        with pytest.raises(StorageFailedError):
            await copy.undo_restore()
        assert await copy.diff() == []  # A mere failure leaves the work applied.
    shutil.copytree(tmp_path / "left", copies, dirs_exist_ok=True)
    for mark in copies.glob("*/in-use"):
        os.utime(mark, (0, 0))
    assert [each.path for each in await list_copies(agent_dir)] == [str(copy.cwd)]
    assert texts(copy.cwd) == {"a": "0", "m": "1", "z": "2"}


async def test_ignored_files_that_the_model_edits_are_work(project):
    committed(project, {".gitignore": "*.env\n", "old.env": "A=1\n"})
    async with scripted_runtime(project) as (runtime, model):
        outer = await copy_of(runtime)
        copy = await copy_of(runtime, outer)
        put(copy.cwd, {"output.env": "1"})
        edit = call("edit", path="old.env", edits=[{"oldText": "1", "newText": "2"}])
        await run(copy, model, [edit, write("new.env")])
        await copy.apply()
        assert await statuses(outer) == {"new.env": "added", "old.env": "modified"}
        await outer.apply()
        assert texts(project) == {".gitignore": "*.env\n", "old.env": "A=2\n", "new.env": "new\n"}


async def test_a_change_of_line_ends_is_no_conflict(project):
    committed(project, {"ours": LINES, "theirs": LINES})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        for name in ("ours", "theirs"):
            change(project / name, "line 2\n", "user\n")
            change(copy.cwd / name, "line 19\n", "agent\n")
        change(project / "ours", "\n", "\r\n")
        change(copy.cwd / "theirs", "\n", "\r\n")
        await copy.apply()
    wanted = LINES.replace("line 2\n", "user\n").replace("line 19\n", "agent\n")
    for name in ("ours", "theirs"):
        assert (project / name).read_bytes() == wanted.replace("\n", "\r\n").encode()


def test_a_new_file_has_its_mode_from_the_first_moment(project, monkeypatch):
    monkeypatch.setattr("pathlib.Path.chmod", lambda *_: pytest.fail("A kill could come first."))
    restoring.apply(project, {"run": Change(None, Version(0o100700, 1, "blob"))}, {"blob": b"1"})
    assert everything_in(project) == {"run": (0o100700, b"1")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "ours", "theirs", "merged"),
    [
        ("utf-16", "utf-16", "utf-16", "utf-16"),
        ("utf-16-be", "utf-16-be", "utf-16-be", "utf-16-be"),
        ("utf-32", "utf-32", "utf-32", "utf-32"),
        ("utf-8", "utf-16", "utf-8", "utf-16"),
        ("utf-16", "utf-16", "utf-8", "utf-8"),
    ],
)
async def test_utf_16_and_32_merge_as_text(project, base, ours, theirs, merged):
    text = LINES.replace("\n", " \u0a0d\U0001f600\r\n")  # The first has the bytes of a line end.
    user, agent = text.replace("line 2 ", "usér "), text.replace("line 19 ", "agent ")
    committed(project, {"f": text.encode(base)})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(project, {"f": user.encode(ours)})
        put(copy.cwd, {"f": agent.encode(theirs)})
        await copy.apply()
    assert (project / "f").read_bytes() == user.replace("line 19 ", "agent ").encode(merged)


async def test_utf_16_conflicts_on_one_line_or_when_it_is_damaged(project):
    def changed(line, to):
        return LINES.replace(f"line {line}\n", f"{to}\n").encode("utf-16")

    committed(project, dict.fromkeys(["same", "damaged"], LINES.encode("utf-16")))
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(project, {"same": changed(2, "user"), "damaged": changed(2, "user") + b"x"})
        put(copy.cwd, {"same": changed(2, "agent"), "damaged": changed(19, "agent")})
        assert set((await actions(copy)).values()) == {"modified conflict"}
