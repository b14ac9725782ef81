"""What a private copy holds, and that the original stays as it is."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.targets import fork_target
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import AbortedError, StorageFailedError
from tests.support.copies import (
    LINES,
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
from tests.support.restores import bash, ids, run, statuses, texts, warnings, write
from tests.support.sessions import write_settings

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


async def test_git_works_in_a_copy_and_nothing_of_it_reaches_the_original(project, tmp_path):
    committed(project, {"a": "1", "staged": "1", "gone": "1", "stashed": "1"})
    git(tmp_path, "init", "-q", "--bare", "remote")
    git(project, "remote", "add", "origin", tmp_path / "remote")
    put(project, {"stashed": "2"})
    git(project, "stash")
    put(project, {"a": "2", "staged": "2", "new": "1"})
    git(project, "add", "staged")
    (project / "gone").unlink()
    status, before = git(project, "status", "-sb"), everything_in(project)
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        assert copy.state().worktree.to_json() == {"path": str(copy.cwd), "source": str(project)}
        assert (git(copy.cwd, "status", "-sb"), git(copy.cwd, "stash", "list")) == (status, "")
        assert await copy.diff() == []
        put(copy.cwd, {"a": "3"})
        for command in ("stash", "stash pop", "commit -qam Second", "tag v1", "gc -q --prune=now"):
            git(copy.cwd, *command.split())
        with pytest.raises(subprocess.CalledProcessError):
            git(copy.cwd, "push", "origin", "main")
        assert everything_in(project) == before

        shutil.rmtree(project / ".git")  # No `git gc` can take more.
        assert git(copy.cwd, "log", "--format=%s").split() == ["Second", "First"]
        git(copy.cwd, "fsck")
        assert (await copy.apply()).applied == ["a"]


async def test_bytes_modes_and_links_are_kept_whatever_gits_filters(project, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    committed(project, {".gitattributes": "*.bin filter=x\n", "dos": "a\r\n", "x.bin": b"\0\1"})
    git(project, "config", "core.autocrlf", "input")
    git(project, "config", "filter.x.clean", f"touch {tmp_path}/ran; cat")
    put(project, {odd: "1", "run": "1", "large": bytes(3 * 2**20)})
    put(tmp_path, {"beside": "outside"})
    (project / "run").chmod(0o777)
    for name, target in {"near": "dos", "far": project / "dos", "out": "../beside"}.items():
        (project / name).symlink_to(target)
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        theirs, ours = everything_in(copy.cwd), everything_in(project)
        assert all(theirs[name] == ours[name] for name in (odd, "run", "large", "dos", "near"))
        assert (copy.cwd / "far").readlink() == copy.cwd / "dos"
        assert (copy.cwd / "out").read_text() == "outside"
        assert await copy.diff() == []
        put(copy.cwd, {odd: "2"})
        (copy.cwd / "again").symlink_to(copy.cwd / "run")
        assert (await copy.apply()).applied == ["again", odd]
        assert (project / "again").readlink() == project / "run"
        assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["none", "unborn", "subfolder", "linked", "submodule", "ignored"])
async def test_every_kind_of_repository(project, tmp_path, kind):
    cwd = project
    if kind in ("none", "unborn"):
        put(project, {"a": "1"})
        if kind == "unborn":
            git(project, "init", "-q")
    else:
        committed(project, {"a": "1", "sub/a": "1", ".gitignore": "scratch\n"})
    if kind == "subfolder":
        cwd = project / "sub"
    elif kind == "ignored":
        put(cwd := project / "scratch", {"a": "1"})
    elif kind == "linked":
        git(project, "worktree", "add", "-q", cwd := tmp_path / "linked")
    elif kind == "submodule":
        committed(tmp_path / "library", {"b": "1"})
        git(project, "submodule", "add", "-q", tmp_path / "library")
    before = everything_in(tmp_path)
    async with scripted_runtime(cwd) as (runtime, _):
        copy = await copy_of(runtime)
        changed = ["a", "library/b"] if kind == "submodule" else ["a"]
        for path in (copy.cwd / each for each in reversed(changed)):
            path.write_text("2")
            git(path.parent, "add", "-A")
            git(path.parent, "commit", "-qm", "Work")
        assert git(copy.cwd, "status", "--porcelain") == ""
        assert everything_in(tmp_path) == before
        assert (await copy.apply()).applied == changed
        assert all((cwd / each).read_text() == "2" for each in changed)


async def test_an_empty_submodule_stays_and_an_included_file_is_not_copied_out(project, tmp_path):
    committed(project, {"a": "1"})
    committed(tmp_path / "library", {"b": "1"})
    git(project, "submodule", "add", "-q", tmp_path / "library")
    git(project, "commit", "-qm", "Second")
    git(project, "submodule", "deinit", "-q", "--all")
    put(tmp_path, {"included": "[user]\nname = Ada\n[default]\nkey = made-up\n"})
    git(project, "config", "include.path", tmp_path / "included")
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        assert git(copy.cwd, "status", "--porcelain") == ""
        settings = (copy.cwd / ".git/config").read_text()
        assert ("Ada" in settings, "made-up" in settings) == (True, False)


async def test_a_fork_at_an_earlier_entry_has_the_files_of_then(project):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, model):
        source = runtime.session
        await run(source, model, write("a", "1"))
        await run(source, model, write("a", "2"), write("later", "2"))
        copy = await copy_of(runtime, source, ids(source, "user")[1], "before")
        assert (texts(copy.cwd), texts(project)) == ({"a": "1"}, {"a": "2", "later": "2"})
        assert await copy.diff() == []


async def test_copies_of_one_reading_and_a_copy_of_a_copy(project, agent_dir):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        source, sessions = runtime.session, runtime.open_sessions
        async with source.files_at() as files:
            put(project, {"since": "1"})
            targets = [fork_target(source, None, "at", worktree=files) for _ in "12"]
            outer, other = [await sessions.side.open(each, source) for each in targets]
        put(outer.cwd, {"a": "1"})
        git(outer.cwd, "commit", "-qam", "Outer")
        inner = await copy_of(runtime, outer)
        assert (texts(other.cwd), texts(inner.cwd)) == ({"a": "0"}, {"a": "1"})
        assert git(inner.cwd, "log", "--format=%s").split() == ["Outer", "First"]
        put(inner.cwd, {"b": "x\ny\n"})
        assert (await inner.change_size()).to_json() == {"files": 1, "added": 2, "removed": 0}
        await inner.apply()
        assert await statuses(outer) == {"a": "modified", "b": "added"}
        assert texts(project) == {"a": "0", "since": "1"}
    assert len(stored_copies(agent_dir)) == 1


async def test_ignored_things_lead_to_the_copy_and_are_never_applied(project, agent_dir):
    write_settings(agent_dir, {"worktree": {"ignored": {"data": "link"}, "maxIgnoredBytes": 9999}})
    committed(
        project, {".gitignore": ".venv/\ndata/\nbuild/\nhuge\nnode_modules\n", "src/m.py": ""}
    )
    put(project, {"data/x": "1", "build/x": "1", "huge": bytes(10_000), "node_modules/x": "1"})
    put(project, {".venv/lib/m.pth": f"{project}/src\n{project}-old\n"})
    put(project, {".venv/bin/tool": f"#!{project}/.venv/bin/python\n"})
    (project / "node_modules/own").symlink_to(project / "src")
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        at = copy.cwd
        assert (at / ".venv/lib/m.pth").read_text() == f"{at}/src\n{project}-old\n"
        assert (at / ".venv/bin/tool").read_text() == f"#!{at}/.venv/bin/python\n"
        assert (at / "node_modules/own").resolve() == at / "src"
        assert (at / "data").readlink() == project / "data"
        assert not (at / "build").exists()
        assert "lacks huge" in warnings(copy)[0]
        assert git(at, "status", "--porcelain") == ""
        put(at, {".gitignore": "", "node_modules/x": "2"})
        assert (await copy.apply()).applied == [".gitignore"]


@pytest.mark.parametrize("inside", [True, False])
async def test_an_active_environment_imports_the_copys_code(project, tmp_path, monkeypatch, inside):
    committed(project, {".gitignore": ".venv\n", "src/mine.py": ""})
    venv = (project if inside else tmp_path) / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    put(next(venv.glob("lib/*/site-packages")), {"mine.pth": f"{project}/src\n"})
    monkeypatch.setenv("PATH", f"{venv}/bin:{os.environ['PATH']}")
    async with scripted_runtime(project) as (runtime, _):
        copy = await copy_of(runtime)
        result = await copy.bash("python3 -B -c 'import mine; print(mine.__file__)'")
        assert result.output.strip() == f"{copy.cwd}/src/mine.py"


async def test_a_copy_of_the_home_leaves_out_its_credentials(agent_dir):
    home = agent_dir.parent.parent
    put(home, {"notes": "1", ".ssh/id_rsa": "made up", ".pi/agent/auth.json": json.dumps({})})
    async with scripted_runtime(home) as (runtime, _):
        assert texts((await copy_of(runtime)).cwd) == {"notes": "1"}


async def test_an_abort_makes_no_copy_and_no_session(project, agent_dir):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        source, signal = runtime.session, AbortSignal()
        async with source.files_at() as files:
            target = fork_target(source, None, "at", worktree=files, signal=signal)
            signal.abort()
            with pytest.raises(AbortedError, match="No private copy"):
                await runtime.open_sessions.side.open(target, source)
        assert stored_copies(agent_dir) == list(agent_dir.glob("sessions/**/*.jsonl")) == []


async def test_a_full_disk_makes_no_copy_and_no_session(project, agent_dir):
    committed(project, {".gitignore": "ignored\n", "ignored": bytes(200_000)})
    before = everything_in(project)
    async with scripted_runtime(project) as (runtime, _):
        with files_limited_to(100_000), pytest.raises(StorageFailedError, match="No private copy"):
            await copy_of(runtime)
        assert stored_copies(agent_dir) == list(agent_dir.glob("sessions/**/*.jsonl")) == []
    assert everything_in(project) == before


async def test_the_users_later_edits_are_not_in_an_earlier_fork_and_outlive_its_apply(project):
    committed(project, {"seen": LINES, "untouched": "0"})
    async with scripted_runtime(project, sandbox="off") as (runtime, model):
        source = runtime.session
        await run(source, model, [write("written", LINES), write("gone")], bash("true"))
        entry, then = source.session_manager.leaf_id, texts(project)
        await run(source, model)
        for name in ("seen", "written"):
            change(project / name, "line 2\n", "user\n")
        (project / "gone").unlink()
        copy = await copy_of(runtime, source, entry)
        assert texts(copy.cwd) == then
        change(copy.cwd / "seen", "line 19\n", "agent\n")
        await copy.apply()
    edited = LINES.replace("line 2\n", "user\n")
    both = edited.replace("line 19\n", "agent\n")
    assert texts(project) == {"seen": both, "written": edited, "untouched": "0"}


async def test_a_late_abort_lets_go_of_the_new_copy(project, agent_dir, monkeypatch):
    committed(project, {"a": "0"})
    async with scripted_runtime(project) as (runtime, _):
        source, signal, create = runtime.session, AbortSignal(), SessionFactory.create_services

        async def create_and_abort(factory, *arguments):
            services = await create(factory, *arguments)
            signal.abort()
            return services

        monkeypatch.setattr(SessionFactory, "create_services", create_and_abort)
        target = fork_target(source, None, "at", worktree=True)
        with pytest.raises(AbortedError):
            await runtime.open_sessions.side.open(target, source, signal=signal)
        assert stored_copies(agent_dir) == list(agent_dir.glob("sessions/**/*.jsonl")) == []
