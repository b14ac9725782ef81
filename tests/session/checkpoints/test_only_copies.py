"""A restore never removes the only copy of something that checkpoints do not hold."""

import json

import pytest

from pi_rpc import ConflictError
from pi_rpc.session.checkpoints import authorship, call_recordings
from tests.support.restores import bash, restore, run, texts
from tests.support.sessions import scripted_session
from tests.support.trees import sh


@pytest.fixture(autouse=True)
def ignored(project, monkeypatch):
    monkeypatch.setattr(authorship, "QUICK_SECONDS", 600)
    sh(project, "printf '.env\ndata/\n' > .gitignore; echo key > .env; echo far > ../outside")
    sh(project, "mkdir -p data/deep; echo one > data/a; echo two > data/deep/b; seq 999 > large")
    sh(project, "touch -t 200001010000 .env data/a data/deep/b large ../outside")


@pytest.mark.slow
@pytest.mark.parametrize(
    "commands",
    [
        ["mv .env .env.bak; mv data data_old"],
        ["mkdir old; mv .env old/env; mv data/* old"],
        ["cp .env .env.bak", "rm .env"],
        ["mv data/a a", "mv a b"],
        ["sed -i s/key/other/ .env"],
    ],
)
async def test_ignored_files_that_a_command_names_come_back(project, commands):
    before = texts(project)
    async with scripted_session(project) as (session, model, _):
        await run(session, model, *map(bash, commands))
        assert (await session.branch(None, restore_files=True)).not_restored is None
    assert texts(project) == before


@pytest.mark.slow
@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize(
    ("commands", "left"),
    [
        (["sh -c 'mv .env kept'"], [".env", "kept"]),
        (["sh -c 'mv .env first'", "mv first kept", "echo more >> kept"], [".env", "kept"]),
        (["mv data kept"], ["data", "kept/a", "kept/deep/b"]),
        (["cp -r data kept", "rm -r data"], ["data", "kept/a", "kept/deep/b"]),
        (["tar cf kept data && rm -r data"], ["data", "kept"]),
        (["sh -c 'cat data/a > kept; rm -r data'"], ["data", "kept"]),
        (["cp -r data kept && rm -rf data && mkdir data"], ["kept/a", "kept/deep/b"]),
        (["tar cf kept data", "rm -r data/deep"], ["data/deep", "kept"]),
        (["cp .env kept", "sh -c 'echo new > .env'"], ["kept"]),
        (["cat ../outside > kept; rm ../outside"], ["kept"]),
        (["mv ../outside kept"], ["kept"]),
        (["cp ../outside kept", "rm ../outside"], ["kept"]),
        (["head -3 large > kept; rm large"], ["kept", "large"]),
    ],
)
async def test_what_may_be_the_only_copy_stays_and_is_reported(
    project, monkeypatch, commands, left, force
):
    monkeypatch.setattr(call_recordings, "MOST_MOVED_FILES", 1)
    settings = {"checkpoints": {"maxFileBytes": 2000 if "large" in left else 100_000}}
    async with scripted_session(project, settings=settings) as (session, model, _):
        await run(session, model, *map(bash, commands))
        before = texts(project)
        await run(session, model, bash("echo 1 > plain"))
        moved = await session.branch(None, restore_files=True, force=force)
    assert (moved.restored, moved.not_restored, texts(project)) == (["plain"], left, before)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["cp -p .env copy", "cp -a data copy", "tar xf ../archive", "cp ../outside copy"]
)
async def test_a_copy_of_what_is_still_there_is_removed(project, command):
    sh(project, "cp -p ../outside copy; tar cf ../archive copy; rm copy")
    before = texts(project)
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash(command))
        assert await restore(session)
    assert texts(project) == before


async def test_what_is_made_after_an_ignored_folder_is_removed_is_no_copy_of_it(project):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash("rm -r data && sh -c 'echo 1 > made'"))
        moved = await session.branch(None, restore_files=True)
    assert (moved.restored, moved.not_restored) == (["made"], ["data"])


@pytest.mark.parametrize("command", ["mv large kept", "sh -c 'cp -p ../outside kept'"])
async def test_a_file_that_may_be_the_only_copy_goes_only_by_name_and_by_force(project, command):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash(command))
        with pytest.raises(ConflictError, match="only copy"):
            await restore(session, paths=["kept"])
        assert await restore(session, paths=["kept"], force=True) == ["kept"]


async def test_a_record_of_the_first_release_is_judged_by_its_command(project, agent_dir):
    async with scripted_session(project) as (session, model, _):
        await run(session, model, bash("sh -c 'mv .env kept'"), bash("echo 1 > plain"))
        for path in agent_dir.glob("pi-rpc/checkpoints/*/records/*"):
            changes = json.loads(path.read_text())["changes"]
            path.write_text(json.dumps({"version": 1, "changes": changes}))
        moved = await session.branch(None, restore_files=True)
    assert (moved.restored, moved.not_restored) == (["plain"], ["kept"])
