"""A session in a private copy: its rights, what its model knows, and what it leaves behind."""

import json
import os

import pytest

from pi_rpc.store.listing import latest_session
from pi_rpc.workspace.copies.upkeep import list_copies
from pi_rpc.workspace.path_patterns import PathPattern
from tests.support.copies import committed, copy_of, git, put, scripted_runtime, stored_copies
from tests.support.restores import bash, ids, restore, run, statuses, texts, write
from tests.support.sandboxes import use_mechanism
from tests.support.sessions import call, said, sent

pytestmark = pytest.mark.anyio


async def test_the_model_is_told_where_it_is_and_kept_from_the_original(project):
    committed(project, {"a": "0"})
    async with scripted_runtime(project, sandbox="off") as (runtime, model):
        await run(runtime.session, model)
        copy = await copy_of(runtime)
        result = await run(copy, model, write(project / "b"), write("b"))
        before, after = model.requests[:2]
        assert after.body["system"] == before.body["system"]
        assert f"working directory is now {copy.cwd}" in sent(after)
        assert f"Use {copy.cwd}/b" in said(copy, "toolResult")[0]
        assert (result.changed_files, texts(project)) == (["b"], {"a": "0"})
        assert await restore(copy, ids(copy, "user")[-1]) == ["b"]


@pytest.mark.slow
@pytest.mark.parametrize("mechanism", ["bubblewrap", "landlock"])
async def test_the_sandbox_is_rooted_in_the_copy(project, agent_dir, monkeypatch, mechanism):
    use_mechanism(monkeypatch, mechanism)
    committed(project, {"a": "0"})
    git(project, "config", "user.name", "Tester")
    git(project, "config", "user.email", "tester@example.com")
    async with scripted_runtime(project) as (runtime, model):
        copy, sibling = await copy_of(runtime), await copy_of(runtime)
        [borrowed, *_] = copy.workspace.copy.objects.glob("0/objects/??/*")
        outside = [project / "a", sibling.cwd / "a", copy.workspace.copy.folder / "base.bin"]
        outside += [borrowed, agent_dir / "planted"]
        writes = "; ".join(f"echo harm > {path}" for path in outside)
        work = "echo 1 > a && git commit -qam Work && git log --format=%s && git status -s"
        await run(copy, model, bash(work), bash(writes))
        assert said(copy, "toolResult")[0].split() == ["Work", "First"]
        assert [path for path in outside if path.exists() and b"harm" in path.read_bytes()] == []


async def test_settings_rules_and_trust_are_the_projects(project):
    rules = {"deny": ["read(secret/**)", f"edit({project}/locked)"]}
    committed(project, {".pi/settings.json": json.dumps({"permissionRules": rules})})
    put(project, {"secret/x": "hidden"})
    options = {"trust_project": True, "permissions": "acceptEdits"}
    async with scripted_runtime(project, **options) as (runtime, model):
        copy = await copy_of(runtime)
        put(copy.cwd, {".pi/settings.json": "{}"})
        await copy.reload()
        reads = [call("read", path=f"{top}/secret/x") for top in (copy.cwd, project)]
        await run(copy, model, reads, write("locked"), write("plain"), write(".envrc"))
        assert ["denies" in each for each in said(copy, "toolResult")[:3]] == [True] * 3
        assert set(await statuses(copy)) == {".pi/settings.json", "plain"}

        def holds(pattern):
            found = PathPattern(pattern, str(copy.cwd), restricts=True)
            return found.matches(f"{copy.cwd}/secret/x")

        above = project.parent
        assert all(map(holds, [f"{above}/*/secret", f"{above}/**/x", str(above)]))
        assert not holds(f"{above}/other*/secret")


async def test_a_copy_with_work_survives_a_restart_until_it_is_discarded(project, agent_dir):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, model):
        source = runtime.session
        await run(source, model)
        worked, stashed, _ = [await copy_of(runtime) for _ in range(3)]
        await run(worked, model, write("b"))
        put(stashed.cwd, {"a": "1"})
        git(stashed.cwd, "stash", "-q")
    kept = {(each.session_id, each.open) for each in await list_copies(agent_dir)}
    assert kept == {(worked.session_id, False), (stashed.session_id, False)}
    latest = latest_session(agent_dir=agent_dir, session_dir=None, cwd=project)
    assert latest == source.session_file
    assert list(latest.parent.glob("*.jsonl")) == [latest]  # These are what pi would resume.
    async with scripted_runtime(project) as (runtime, _):
        await runtime.resume(worked.session_id)
        listed = await runtime.open_sessions.stored(worked.cwd, every_cwd=False, query=None)
        assert worked.worktree in [each.worktree for each in listed]
        await runtime.fork()
        assert (runtime.session.cwd, await statuses(runtime.session)) == (
            worked.cwd,
            {"b": "added"},
        )
        assert await runtime.session.discard() == ["b"]
        await runtime.resume(stashed.session_id)
        await runtime.session.discard()
        await runtime.new_session()
        assert (runtime.session.cwd, stored_copies(agent_dir)) == (project, [])


async def test_what_a_killed_process_left_is_swept(project, agent_dir):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _), runtime.session.files_at() as files:
        idle, worked = [await files.make_copy(digit * 12, "session") for digit in "12"]
    put(worked.cwd, {"a": "1"})
    put(idle.folder.parent, {"333333333333/files/half": "", "scratch-1/base.bin": ""})
    for place in (idle, worked):
        os.utime(place.folder / "in-use", (0, 0))
    assert [each.path for each in await list_copies(agent_dir)] == [str(worked.cwd)]
    assert stored_copies(agent_dir) == [worked.folder]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "commands", "is_kept"),
    [
        (".", "checkout -q --detach; commit -qam Work; checkout -q main", True),
        (".", "checkout -q --detach; commit -qam Work; checkout -qb b; checkout -q main", True),
        (".", "commit -qam Work; checkout -q --detach; checkout -q main; revert -n HEAD", False),
        ("nested", "stash", True),
    ],
)
async def test_work_that_only_git_holds_keeps_a_copy(project, folder, commands, is_kept):
    committed(project, {"a": "0"})
    committed(project / "nested", {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        put(copy.cwd / folder, {"a": "1"})
        for command in commands.split(";"):
            git(copy.cwd / folder, *command.split())
        assert await copy.diff() == []
    assert copy.cwd.exists() == is_kept
