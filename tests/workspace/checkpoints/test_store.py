import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pi_rpc.workspace.checkpoints import pruning, restoring, scanning
from pi_rpc.workspace.checkpoints.changes import Change, CheckpointLimits, Version, blobs_of, invert
from pi_rpc.workspace.checkpoints.git import UnavailableError
from pi_rpc.workspace.checkpoints.objects import loose_files_of, packs_of, read_blobs
from pi_rpc.workspace.checkpoints.records import ChangeRecord, record_name
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.environment import LocalEnvironment
from tests.support.disks import files_limited_to
from tests.support.trees import sh, tree, trust_times, wrap_git

LIMITS = CheckpointLimits(max_files=100, max_file_bytes=100_000, max_total_bytes=10_000_000)
REPOSITORY = "git init -q --template= "


@pytest.fixture
def new_store(project, tmp_path):
    def new_store(root=project, temporary=False, **limits):
        stores = tmp_path / "agent/own/checkpoints"
        return CheckpointStore(
            LocalEnvironment(root), stores, lambda: replace(LIMITS, **limits), temporary=temporary
        )

    return new_store


async def changes_by(store, script, key=None):
    async with store.in_use():
        before = await store.snapshot()
        sh(store.root, script)
        changes, _ = await store.changes_since(before)
        if key:
            store.records.write(key, ChangeRecord(changes))
        return changes


async def files_of(store):
    async with store.in_use():
        return sorted((await store.snapshot()).files)


async def apply(store, changes):
    restoring.apply(store.root, changes, await read_blobs(store.git, blobs_of(changes)))


@pytest.mark.parametrize(
    ("setup", "script"),
    [
        ("echo 1 > a; echo 1 > b; : > empty", "echo 2 > a; rm b empty; mkdir -p c/d; echo > c/d/e"),
        (r"printf 'a\r\n\377\0' > a; echo '* text eol=lf' > .gitattributes", "echo > a"),
        ("touch a b c; chmod 600 a; chmod 755 b; chmod 400 c", "rm a; chmod 640 b; chmod 666 c"),
        ("echo 1 > a; chmod 444 a", "chmod 644 a; echo 2 > a; chmod 400 a"),
        ("echo 1 > a; echo 2 > b; ln -s ./a// c", "ln -sf b a; rm c; echo 3 > c; ln -s gone d"),
        ("echo 1 > a; mkdir -p b/c; echo 2 > b/c/d", "rm -r a b; mkdir a; echo > a/x; echo > b"),
        ("mkdir a b; echo 1 > a/x; echo 2 > b/x", "rm -r a; ln -s b a"),
        ("mkdir src; echo 1 > src/a", "mv src lib"),
        (
            """for n in '-r f' ':(x)*' 'q"\\' é "$(printf 'a\\nb')"; do echo 1 > "./$n"; done""",
            'for n in *; do echo 2 > "./$n"; done',
        ),
    ],
)
async def test_changes_can_be_undone_and_redone_exactly(project, new_store, setup, script):
    sh(project, setup)
    store, before = new_store(), tree(project)
    changes, after = await changes_by(store, script), tree(project)
    assert restoring.obstructed(project, invert(changes)) == []
    await apply(store, invert(changes))
    assert tree(project) == before
    await apply(store, changes)
    assert tree(project) == after


@pytest.mark.parametrize(
    ("setup", "root", "files"),
    [
        ("echo '*.o' > .gitignore; touch a.c a.o", ".", [".gitignore", "a.c"]),
        (
            f"{REPOSITORY}; mkdir .git/info s; echo b > .git/info/exclude;"
            "echo /s/a > .gitignore; touch top s/a s/b s/c",
            "s",
            ["c"],
        ),
        (f"{REPOSITORY}; echo out > .gitignore; mkdir -p out/x; touch out/x/a", "out/x", ["a"]),
        (
            f"{REPOSITORY} n; {REPOSITORY} n/m; echo b > n/.gitignore; touch n/a n/b n/m/b",
            ".",
            ["n/.gitignore", "n/a", "n/m/b"],
        ),
        (
            f"{REPOSITORY} --separate-git-dir ../module s; mkdir ../module/info;"
            "echo b > ../module/info/exclude; touch s/a s/b",
            ".",
            ["s/a"],
        ),
        ("mkdir -p ~/.config/git; echo .env > ~/.config/git/ignore; touch .env a", ".", ["a"]),
        (
            f"{REPOSITORY}; git config --global core.excludesFile '~/mine'; mkdir .git/info;"
            "printf '.env\\r\\n*.o' > ~/mine; echo '!b.o' > .git/info/exclude; touch .env a.o b.o",
            ".",
            ["b.o"],
        ),
        (
            f"{REPOSITORY}; mkdir -p s/out; touch s/a.o s/b.o s/out/a s/out/b top.o;"
            "git add s/a.o s/out/a top.o; printf '*.o\\nout' > .gitignore",
            "s",
            ["a.o", "out/a"],
        ),
        ("mkdir s; echo rubbish > s/.git; touch s/a; mkfifo pipe", ".", ["s/a"]),
    ],
)
async def test_ignore_files_are_honoured_and_nested_repositories_entered(
    project, new_store, setup, root, files
):
    sh(project, setup)
    assert await files_of(new_store(project / root)) == files


@pytest.mark.parametrize(
    ("setup", "script", "changed"),
    [
        ("mkdir out; touch .env out/a; printf '.env\nout' > .gitignore", "rm .gitignore", 1),
        ("touch a", "echo a > .gitignore", 1),
        ("mkdir shut; touch shut/a; chmod 0 shut", "chmod 700 shut", 0),
    ],
)
async def test_a_file_that_comes_into_view_or_leaves_it_has_not_changed(
    project, new_store, setup, script, changed
):
    sh(project, setup)
    assert list(await changes_by(new_store(), script)) == [".gitignore"] * changed


async def test_the_users_repository_runs_nothing_and_is_not_changed(
    project, tmp_path, new_store, monkeypatch
):
    spy = f"touch {tmp_path}/ran; cat"
    sh(
        project,
        f"""{REPOSITORY}; echo '* filter=spy diff=spy' > .gitattributes; echo 1 > a; git add a
        echo a > ~/ignore
        for scope in --local --global; do
          git config $scope filter.spy.clean '{spy}'; git config $scope core.fsmonitor '{spy}'
          git config $scope core.excludesFile ~/ignore
        done""",
    )
    before = tree(project / ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", str(project / ".git/index"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(project / ".git/objects"))
    assert list(await changes_by(new_store(), "echo 2 > a")) == ["a"]
    assert tree(project / ".git") == before
    assert not (tmp_path / "ran").exists()


async def test_a_change_within_one_tick_of_the_clock_is_seen(project, new_store, monkeypatch):
    sh(project, "echo 1 > a")
    frozen = (project / "a").stat()
    monkeypatch.setattr(scanning, "signature_of", lambda status: (status.st_size,))
    monkeypatch.setattr(scanning.time, "time_ns", lambda: frozen.st_ctime_ns + 1)
    assert list(await changes_by(new_store(), "echo 2 > a")) == ["a"]


async def test_only_changed_files_are_read_again_even_after_a_restart(
    project, new_store, monkeypatch
):
    sh(project, "echo 1 > a; echo 1 > b; touch -t 200001010000 b")
    trust_times(monkeypatch)
    await files_of(new_store())
    read, real = [], scanning._read
    monkeypatch.setattr(scanning, "_read", lambda p, s: read.append(Path(p).name) or real(p, s))
    script = "echo 2 > new; touch -r b new; mv new b"
    assert list(await changes_by(new_store(), script)) == read == ["b"]


async def test_a_large_file_is_noticed_but_not_kept(project, new_store):
    changes = await changes_by(new_store(max_file_bytes=3), "echo 12 > a; echo 123 > b")
    assert [bool(change.after.blob) for change in changes.values()] == [True, False]


@pytest.mark.parametrize(
    ("limits", "problem"),
    [({"max_files": 1}, "more than 1 files"), ({"max_total_bytes": 7}, "more than 3 bytes")],
)
async def test_a_directory_that_is_too_large_is_not_copied(project, new_store, limits, problem):
    sh(project, "echo 1 > a; echo 2 > b")
    store = new_store(**limits)
    with pytest.raises(UnavailableError, match=problem):
        await files_of(store)
    assert packs_of(store.git) == loose_files_of(store.git) == []


async def test_a_directory_that_takes_too_long_to_list_is_given_up(
    tmp_path, new_store, monkeypatch
):
    wrap_git(monkeypatch, tmp_path, "sleep 600")
    monkeypatch.setattr("pi_rpc.workspace.checkpoints.tree.FIRST_LISTING_SECONDS", 0.01)
    with pytest.raises(UnavailableError, match="too large to list"):
        await files_of(new_store())


@pytest.mark.parametrize(
    "trouble",
    [
        "kill -9 $$",
        pytest.param(
            "exec > /dev/full",
            marks=pytest.mark.skipif(not Path("/dev/full").exists(), reason="It needs /dev/full."),
        ),
    ],
)
async def test_an_answer_that_git_could_not_give_is_not_taken_for_an_empty_one(
    project, tmp_path, new_store, monkeypatch, trouble
):
    sh(project, REPOSITORY + "; echo a > .gitignore; echo 1 > a; git add -f a")
    (once := tmp_path / "once").touch()
    script = f'case "$*" in *ls-files*) if rm {once} 2> /dev/null; then {trouble}; fi; esac'
    wrap_git(monkeypatch, tmp_path, script)
    store = new_store()
    with pytest.raises(OSError, match="git ls-files failed"):
        await files_of(store)
    assert list(await changes_by(store, "echo 2 > a")) == ["a"]


async def test_the_store_is_private(project, tmp_path, new_store):
    store = new_store()
    changes = await changes_by(store, "echo 1 > a", "key")
    await store.back_up(ChangeRecord(invert(changes)))
    assert [p for p in (tmp_path / "agent").rglob("*") if p.stat().st_mode & 0o077] == []


async def test_a_failed_restore_is_undone(project, new_store):
    sh(project, "echo 1 > a; head -c 9000 /dev/zero > z")
    store = new_store()
    changes = invert(await changes_by(store, "echo 2 > a; echo 2 > new; echo 2 > z"))
    contents, before = await read_blobs(store.git, blobs_of(changes)), tree(project)
    with files_limited_to(100), pytest.raises(OSError, match="/z"):
        restoring.apply(project, changes, contents)
    assert tree(project) == before


async def test_pruning_drops_the_oldest_and_keeps_the_rest_whole(project, new_store):
    store, other = new_store(max_total_bytes=200_000), new_store()
    steps = []
    for number in range(5):
        steps.append(await changes_by(store, "head -c 45000 /dev/urandom > a", str(number)))
        os.utime(store.records.folder / record_name(str(number)), (number, number))
    async with other.in_use():
        await store.prune()
    assert list(store.records.read("01234")) == list("01234")

    await store.prune()
    assert list(store.records.read("01234")) == ["3", "4"]
    assert sum(path.stat().st_size for path in store.git.directory.rglob("*/*/*")) < 150_000
    await apply(store, invert(steps[3]))
    with pytest.raises(OSError, match="missing"):
        await read_blobs(store.git, blobs_of(steps[0]))


@pytest.mark.parametrize("damage", ["true", "mkdir -p 00; touch 00/" + "0" * 38])
async def test_loose_objects_are_packed_and_none_is_lost(project, new_store, monkeypatch, damage):
    monkeypatch.setattr(pruning, "MOST_LOOSE", 2)
    store = new_store()
    steps = [await changes_by(store, f"echo {number} > a", str(number)) for number in range(3)]
    sh(store.git.directory / "objects", f"{damage}; mkdir -p ff; touch ff/.pi-rpc-0.tmp")
    await store.prune()
    assert loose_files_of(store.git) == []
    contents = await read_blobs(store.git, [each["a"].after.blob for each in steps])
    assert list(contents.values()) == [b"0\n", b"1\n", b"2\n"]


async def test_a_process_does_not_count_on_blobs_that_another_pruned(project, new_store):
    sh(project, "head -c 30000 /dev/urandom > a; cp a ../saved")
    mine, other = new_store(), new_store(max_total_bytes=80_000)
    await files_of(mine)
    for _ in range(2):
        await changes_by(other, "head -c 30000 /dev/urandom > a")
    await other.prune()
    sh(project, "cp ../saved a")
    before = tree(project)
    await apply(mine, invert(await changes_by(mine, "rm a")))
    assert tree(project) == before


async def test_a_store_that_is_deleted_or_torn_starts_again(project, new_store):
    sh(project, "echo 1 > a")
    store = new_store()
    await files_of(store)
    shutil.rmtree(store.folder)
    await apply(store, invert(await changes_by(store, "rm a")))
    sh(store.folder, "printf '\n[[\"a\", [1' >> known-files.jsonl; : > repository.git/HEAD")
    await apply(store, invert(await changes_by(new_store(), "rm a")))
    assert (project / "a").read_text() == "1\n"


async def test_abandoned_stores_are_swept(project, tmp_path, new_store):
    (tmp_path / "old").mkdir()
    current, old = new_store(), new_store(tmp_path / "old")
    living, dead = new_store(temporary=True), new_store(temporary=True)
    for store in (current, old, living, dead):
        await files_of(store)
    os.utime(old.folder / "lock", (0, 0))
    dead._owner.close()
    await current.prune()
    assert set(current.folder.parent.iterdir()) == {current.folder, living.folder}
    living.discard()


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (
            '{"version":1,"changes":{"\\udcff":[null,[33188,2,"ab",0]]}}',
            {
                "key": ChangeRecord(
                    {"\udcff": Change(None, Version(0o100644, 2, "ab"))}, judged=False
                )
            },
        ),
        ('{"version":2,"changes":{}}', {}),
        ('{"version":1,"chan', {}),
        ("[]", {}),
    ],
)
def test_the_stored_format_is_read_and_any_other_counts_as_missing(new_store, text, found):
    records = new_store().records
    records.folder.mkdir(parents=True)
    (records.folder / "2c70e12b7a0646f92279f427c7b38e73").write_text(text)
    assert records.read(["key"]) == found
