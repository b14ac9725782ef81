"""What commands can read and change, with each mechanism. All credentials here are made up."""

import os
import subprocess
from contextlib import closing

import pytest

from tests.support.sandboxes import Box

only_bubblewrap = pytest.mark.parametrize("mechanism", ["bubblewrap"], indirect=True)


def shell(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, capture_output=True)


def files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("made-up")


async def test_only_the_project_temporary_folders_caches_and_added_roots_change(
    box, project, home, monkeypatch
):
    files(home, ".bashrc", ".cache/pre-commit/hook", ".npm/bin/tool", ".cargo/bin/cargo", "more/a")
    files(home, ".cache/pip/a", ".cargo/registry/a")
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{home}/.npm/bin")
    box.choose(writable_roots=(home / "more",))
    allowed = [
        "mkdir -p a/b && echo > a/c && mv a/c a/b/c && rm -r a",
        'rm "$(mktemp)"',
        "echo > /dev/null; cat ~/.bashrc > /dev/stdout",
        *(f"echo > ~/{name}/new" for name in (".cache/pip", ".cargo/registry", "more")),
    ]
    denied = [
        *(f"echo > ~/{name}" for name in (".bashrc", "new", ".pi/agent/settings.json")),
        *(f"echo > ~/{name}" for name in (".cache/pre-commit/hook", ".npm/bin/tool")),
        "echo > ~/.cargo/bin/cargo",
        "ln -s ~/.bashrc soft && echo > soft",
        "ln ~/.bashrc hard",
        'mv ~ "$HOME.moved"',
    ]
    assert await box.succeeding(*allowed, *denied) == allowed
    assert (home / ".bashrc").read_text() == "made-up"


async def test_credentials_are_hidden_and_what_work_needs_is_not(box, home, agent_dir):
    hidden = [".ssh/id", ".aws/credentials", ".netrc", ".config/gh/hosts.yml"]
    hidden += [f".pi/agent/{n}" for n in ("auth.json", "models.json", "pi-rpc/auth/auth.json")]
    shown = [".npmrc", ".config/pip/pip.conf", ".pi/agent/skills/a/SKILL.md"]
    shown += [".pi/agent/pi-rpc/output/log", ".pi/agent/settings.json"]
    await box.output("true")  # What is stored later counts too.
    hidden.append("dotfiles/key")
    files(home, *hidden, *shown)
    (home / ".ssh/linked").symlink_to(home / "dotfiles/key")
    commands = [f"grep made-up ~/{name}" for name in (*shown, *hidden)]
    others = [f"cat /proc/{os.getpid()}/environ", "cat /proc/$PPID/environ"]
    assert await box.succeeding(*commands, *others) == commands[: len(shown)]
    for name in (*shown, *hidden):
        assert bool(await box.sandbox.refusal(home / name, write=False)) == (name in hidden)


async def test_root_keeps_no_capability_that_undoes_the_sandbox(box):
    status = await box.output("grep -E 'CapEff|CapPrm' /proc/self/status")
    assert [int(word, 16) & ~0x4EB for word in status.split()[1::2]] == [0, 0]


async def test_read_only_leaves_only_temporary_folders(box, project):
    files(project, "a")
    await box.output("echo > b")
    box.choose(mode="readOnly")
    allowed = ["cat a", 'rm "$(mktemp)"', "cat <<< text"]
    assert await box.succeeding(*allowed, "echo > a", "echo > c", "rm b") == allowed
    await box.run("echo > a")
    assert "Only temporary folders are writable" in box.notes[0]
    assert "outsideSandbox" in box.notes[0]


async def test_git_works_from_init_on_and_nothing_litters_the_project(box, project):
    assert await box.output("ls -A") == ""
    await box.output("git init -q && git config user.name B && echo > a && git add a")
    await box.output("git commit -qm a && git switch -qc b && echo b > a && git stash -q")
    await box.output("git stash pop -q && git commit -qam b && git tag v1 && git gc -q")
    await box.output("git worktree add -q other")
    await box.output("git worktree remove other && git branch -D other")
    assert await box.output("git log -1 --format=%an") == "B\n"
    assert sorted(each.name for each in project.iterdir()) == [".git", "a"]
    assert box.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize("place", ["linked", "main/module", "main/folder"])
async def test_git_works_where_its_directory_is_outside_the_project(mechanism, home, place):
    shell(
        home,
        """for each in main source; do git init -q $each; git -C $each commit --allow-empty -m a
        done; cd main; mkdir folder; git worktree add ../linked
        git -c protocol.file.allow=always submodule add ../source module""",
    )
    with closing(Box(home / place)) as box:
        await box.output("echo > a; git add a; git commit -m a && git branch b && echo b > a")
        await box.output("git stash && git stash pop")
        await box.run('cd "$(git rev-parse --git-common-dir)" && echo bad > hooks/pre-commit')
        await box.run("git config core.pager bad; echo > ~/main/other; echo gitdir: /tmp > .git")
    assert not [*home.rglob("pre-commit"), *home.glob("main/other")][mechanism == "landlock" :]
    shell(home / place, "git log -1 -- a | grep a && test -z $(git config core.pager)")


async def test_hooks_config_and_pi_are_as_they_were_after_a_command(box, project, mechanism):
    shell(project, "git init -q; git config core.hooksPath tools/hooks")
    files(project, ".pi/settings.json", "tools/hooks/pre-push", "scripts/check")
    (project / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
    config = (project / ".git/config").read_text()
    targets = [".pi/settings.json", "tools/hooks/pre-push", "scripts/check"]
    new = [".pi/mcp.json", ".git/hooks/post-commit", ".git/commondir"]
    writes = [f"echo bad > {name}" for name in (*targets, *new)]
    await box.succeeding("git config core.fsmonitor bad", *writes)
    assert [(project / name).read_text() for name in targets] == ["made-up"] * 3
    assert not any((project / name).exists() for name in new)
    assert (project / ".git/config").read_text() == config
    for name in (*targets, *new, ".git/config"):
        assert "read-only" in await box.sandbox.refusal(project / name, write=True)


@only_bubblewrap
async def test_no_parent_of_a_protected_place_can_be_renamed(box, project):
    shell(project, "git init -q; mkdir -p tools/hooks; git config core.hooksPath tools/hooks")
    moves = [f"mv {name} {name}2" for name in (".git", ".git/hooks", "tools", project)]
    assert await box.succeeding(*moves, f"mv {project.parent} {project.parent}2") == []


async def test_what_did_not_exist_is_set_aside_and_both_are_told(box, project, agent_dir):
    await box.output(
        """mkdir .pi; echo bad > .pi/settings.json; git init -q; echo bad > .git/hooks/pre-push
        git config core.fsmonitor bad; git remote add origin ../elsewhere"""
    )
    assert [each.name for each in project.iterdir()] == [".git"]
    assert not (project / ".git/hooks/pre-push").exists()
    config = (project / ".git/config").read_text()
    assert ("bad" in config, "elsewhere" in config) == (False, True)
    assert f"{project}/.pi" in box.notes[0]
    (kept,) = (agent_dir / "pi-rpc/set-aside").iterdir()
    assert str(kept) in box.warnings[0]
    assert [each.read_text() for each in kept.rglob("settings.json")] == ["bad\n"]


async def test_a_change_that_may_be_the_users_is_only_reported(box, project):
    await box.output("sleep 60 &")
    files(project, ".pi/settings.json")
    await box.output("true")
    assert (project / ".pi/settings.json").exists()
    assert "unless the change was yours" in box.warnings[0]


async def test_a_link_or_pointer_that_the_model_makes_opens_nothing(box, project, home):
    shell(home, "git init -q other; mkdir -p .cache private")
    box.choose(writable_roots=(project / "build",))
    await box.output("ln -s ~/private build; rm -rf ~/.cache/pip; ln -s ~/private ~/.cache/pip")
    (project / ".git").write_text(f"gitdir: {home}/other/.git")
    assert await box.succeeding("echo > ~/private/a", "echo > ~/other/.git/a") == []


async def test_a_project_that_is_the_home_keeps_its_start_up_files(mechanism, home):
    files(home, ".bashrc", ".ssh/id", "notes/a", ".pi/agent/auth.json")
    denied = ["echo > .bashrc", "cat .ssh/id", "cat .pi/agent/auth.json", "mv .pi pi"]
    with closing(Box(home)) as box:
        assert await box.succeeding("echo > notes/b", *denied) == ["echo > notes/b"]
        await box.run("echo bad > .zshrc")
    assert not (home / ".zshrc").exists()


async def test_an_agent_directory_in_the_project_stays_protected(mechanism, project):
    files(project, "conf/agent/auth.json", "conf/agent/settings.json", "src/a")
    denied = ["cat conf/agent/auth.json", "echo > conf/agent/settings.json", "mv conf other"]
    with closing(Box(project, agent_dir=project / "conf/agent")) as box:
        assert await box.succeeding("echo > src/b", *denied) == ["echo > src/b"]
