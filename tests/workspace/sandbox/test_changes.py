"""Whose changes to protected places are undone, and how git fares with tracked ones."""

import sys

import pytest

from pi_rpc.workspace.sandbox.authorship import Authorship
from tests.workspace.sandbox.test_files import files, only_bubblewrap, shell

BRANCHES = """git init -qb main; echo a > README; git add .; git commit -m a; git checkout -b feat
mkdir .pi .husky; echo {} > .pi/settings.json; echo true > .husky/pre-push; git add .
git commit -m b; git branch same; git config core.hooksPath .husky"""


async def beside(box, project, command, script):
    """Runs the user's script while the model's command waits."""
    async with box.start(f"{command}; echo; until [ -e go ]; do sleep 0.01; done") as process:
        async for _ in process:
            if not (project / "go").exists():
                shell(project, f"{script}; touch go")
    return " ".join(box.sandbox.notes_on(process, ""))


async def test_the_users_changes_during_a_command_stay(box, project):
    shell(project, "git init -q; git commit --allow-empty -m a")
    script = """mkdir .pi; echo {} > .pi/settings.json; echo true > .git/hooks/pre-push
    git config alias.st status; git sparse-checkout set src"""
    note = await beside(box, project, "cat .pi/settings.json 2>&-", script)
    shell(project, "git st; ls .pi/settings.json .git/hooks/pre-push .git/config.worktree")
    assert ("left as it is" in note, "left as it is" in box.warnings[0]) == (True, True)


async def test_only_the_commands_own_unsaved_file_leaves_a_new_folder(box, project):
    box.saved.append(project / ".pi/saved")
    await beside(box, project, "mkdir .pi; touch .pi/bad .pi/saved", "touch .pi/mine")
    assert sorted(each.name for each in (project / ".pi").iterdir()) == ["mine", "saved"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["git checkout feat", "git checkout feat && touch .pi .husky"])
async def test_what_a_checkout_brings_stays(box, project, command):
    shell(project, f"{BRANCHES}; git checkout main")
    await box.output(command)
    assert await box.output("git status --short") == ""


def test_which_commands_name_a_place(project):
    def names(script, path):
        places = [project / ".pi", project / ".git/config"]
        return Authorship(script, project, places, []).is_the_commands(project / path)

    code = "open('.pi/a', 'w')"
    writes = ["cd .pi && echo > a", "rm -r .pi", "cp x .pi", "echo | tee $PWD/.pi/a"]
    writes += [f'{sys.executable} -c "{code}"', f"python3 - <<'E'\n{code}\nE", "sh -c '>.pi/a'"]
    others = ["cp .pi/a x", "bash -c 'cat .pi/a'", "git add .pi", "ruff format .", "mkdir -p .pi"]
    others += ["echo .pi/a > x", "make < .pi/a", "touch .pi/b", "timeout 9 grep x .pi/a", "sh x"]
    assert [each for each in (*writes, *others) if names(each, ".pi/a")] == writes
    sets = ["git config a.b c", "git -C . config --unset a.b"]
    gets = ["git config a.b", "git config --get a.b c", "git config -l", "git status"]
    assert [each for each in (*sets, *gets) if names(each, ".git/config")] == sets


@only_bubblewrap
async def test_git_commands_that_would_rewrite_a_protected_file_are_foreseen(box, project):
    shell(project, f"{BRANCHES}; echo b > README")
    assert await box.sandbox.command_refusal("git stash -u") is None
    shell(project, "echo changed > .pi/settings.json")
    refused = ["stash -u", "stash push -m a", "checkout main", "switch -c x main", "revert HEAD"]
    refused += ["reset --hard", "restore ."]
    fine = ["stash list", "stash push README", "checkout same", "checkout -b x", "merge main"]
    fine += ["checkout main -- README", "reset main"]
    found = [each for each in (*refused, *fine) if await box.sandbox.command_refusal(f"git {each}")]
    assert found == refused
    await box.run("git stash")
    assert "stopped halfway" in box.notes[0]


@only_bubblewrap
async def test_a_setting_that_git_could_not_save_is_explained_despite_exit_code_0(box, project):
    shell(project, BRANCHES)
    await box.output("git branch --track topic main; true")
    assert "could not save a setting" in box.notes[0]


async def test_a_token_in_a_cache_does_not_close_it(box, home, mechanism):
    files(home, ".cache/huggingface/token")
    await box.output("cd ~/.cache; mkdir new huggingface/hub; echo > new/a; cat new/a")
    is_admitted = any("huggingface/token" in gap for gap in box.sandbox.state.gaps or ())
    is_read = bool(await box.succeeding("cat ~/.cache/huggingface/token"))
    assert is_read == is_admitted == (mechanism == "landlock")
    box.choose(mode="readOnly")
    assert await box.succeeding("cat ~/.cache/huggingface/token") == []
