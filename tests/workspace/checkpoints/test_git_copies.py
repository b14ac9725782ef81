"""A first checkpoint takes files from the user's git, and must still hold their very bytes."""

import mmap
import shutil
import sys
from pathlib import Path

import pytest

from pi_rpc.workspace.checkpoints import git_copies, known_files, scanning, tree
from pi_rpc.workspace.checkpoints.changes import CheckpointLimits
from pi_rpc.workspace.checkpoints.objects import blob_id, blob_ids_of, read_blobs
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.environment import LocalEnvironment
from tests.support.trees import sh, trust_times
from tests.support.trees import tree as files_in

LIMITS = CheckpointLimits(max_files=1000, max_file_bytes=100_000, max_total_bytes=10_000_000)
# The old time keeps git from comparing the file again.
FILTERED = (
    "git config filter.{0}.clean 'tr 1 2'; echo 'a filter={0}' > .gitattributes;"
    "touch -t 200001010000 a"
)


@pytest.fixture
def read(monkeypatch):
    """Lists the files that are read from the disk, with even the smallest directory as large."""
    names, real = [], scanning._read
    monkeypatch.setattr(tree, "FEWEST_WATCHED", 0)
    monkeypatch.setattr(known_files, "_has_settled", lambda status, at_ns: True)
    monkeypatch.setattr(tree, "mounts_at", lambda root: [(Path("/"), "ext4")])
    monkeypatch.setattr(scanning, "_read", lambda p, s: names.append(Path(p).name) or real(p, s))
    return names


def store_of(root, tmp_path):
    return CheckpointStore(LocalEnvironment(root), tmp_path / "stores", lambda: LIMITS)


def stage(top, script, then="true"):
    sh(top, f"git init -q --template=; {script}; git add -A 2> /dev/null; {then}")


async def kept_by(store):
    async with store.in_use():
        files = {path: each for path, each in (await store.snapshot()).files.items() if each}
        contents = await read_blobs(store.git, {each.blob for each in files.values()})
    return {path: contents[each.blob] for path, each in files.items()}


def on_disk(root):
    paths = [each for each in root.rglob("*") if ".git" not in each.parts]
    return {
        str(each.relative_to(root)): bytes(each.readlink())
        if each.is_symlink()
        else each.read_bytes()
        for each in paths
        if each.is_symlink() or each.is_file()
    }


async def test_only_what_git_lacks_is_read_and_the_store_needs_git_no_more(tmp_path, read):
    (top := tmp_path / 'a: "b"').mkdir()
    script = "mkdir -p s/n; echo 0 > o; cd s; echo 1 > a; echo 2 > 'b\nc'; echo 3 > d; ln -s a l"
    stage(top, script, "echo 4 > d; echo 5 > new; cd n; echo 6 > e")
    stage(top / "s/n", "true")
    before, store = files_in(top), store_of(top / "s", tmp_path)
    assert await kept_by(store) == on_disk(top / "s")
    assert sorted(read) == ["d", "l", "new"]
    assert files_in(top) == before
    sh(top, "rm -rf .git s/n/.git")
    assert await kept_by(store) == on_disk(top / "s")


@pytest.mark.parametrize(
    ("script", "then"),
    [
        ("git config core.autocrlf true; printf '1\\r\\n' > a", "git config core.autocrlf false"),
        ("git config filter.f.clean 'tr 1 2'; echo 'a filter=f' > .gitattributes", "true"),
        ("echo 'a working-tree-encoding=IBM037' > .gitattributes; printf '\\361' > a", "true"),
        (FILTERED.format("f"), "git rm -qf .gitattributes"),
        # A stand-in for LFS, whose pointer to this file has the file's size.
        ("printf %0128d 1 > a; " + FILTERED.format("lfs"), "git rm -qf .gitattributes"),
        ("echo 2 > b", "git replace :a :b; rm a; git checkout-index -u a; git rm -qf b"),
        ("true", "git update-index --assume-unchanged a; echo 2 > a"),
        ("true", "git update-index --skip-worktree a; echo 2 > a"),
        ("true", "git rm -qf --cached a; echo 2 > a; git add --intent-to-add a"),
        (
            "echo 'a working-tree-encoding=IBM037' > .gitattributes; printf '\\361' > a;"
            "touch -t 200001010000 a",
            "git rm -qf .gitattributes",
        ),
        ("true", "cp -p a ../old; echo 2 > a; touch -r ../old a"),
        ("true", "rm -rf .git/objects/??"),
        ("true", "for each in .git/objects/??/*; do rm -f $each; echo x > $each; done"),
        ("true", "echo x > .git/index; echo 2 > a"),
        ("rm -rf .git; git init -q --template= --object-format=sha256", "true"),
    ],
)
async def test_a_file_is_kept_exactly_if_gits_copy_differs(project, tmp_path, read, script, then):
    stage(project, f"echo 1 > a; {script}", then)
    assert await kept_by(store_of(project, tmp_path)) == on_disk(project)
    assert "a" in read or "replace" in then  # There, git holds the bytes under another id.


async def test_lfs_being_installed_causes_no_reading(project, tmp_path, read):
    stage(project, "git config filter.lfs.clean false; echo 1 > a")
    assert (await kept_by(store_of(project, tmp_path)), read) == ({"a": b"1\n"}, [])


def after_hashing(monkeypatch, change):
    async def hash_and_change(*given):
        blobs = await blob_ids_of(*given)
        change()
        return blobs

    monkeypatch.setattr(git_copies, "blob_ids_of", hash_and_change)


@pytest.mark.parametrize(
    "change", ["echo 2 > s/a; touch -t 200001010000 s/a", "mv s old; mv t s", "chmod +x s/a"]
)
async def test_a_file_that_changes_after_its_hashing_is_read(
    project, tmp_path, read, monkeypatch, change
):
    stage(project, "mkdir s t; echo 1 > s/a; echo 2 > t/a")
    after_hashing(monkeypatch, lambda: sh(project, change))
    assert await kept_by(store_of(project, tmp_path)) == on_disk(project)
    assert "a" in read


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says which files are mapped.")
async def test_a_write_through_a_map_after_the_hashing_is_kept(
    project, tmp_path, read, monkeypatch
):
    stage(project, "echo 1 > a")
    with (project / "a").open("r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    mapped[:1] = b"1"  # Later writes to this page leave the file's times as they are.
    after_hashing(monkeypatch, lambda: (mapped.write(b"2"), mapped.close()))
    assert await kept_by(store_of(project, tmp_path)) == {"a": b"2\n"}


async def test_a_file_that_changed_just_before_its_hashing_is_read(
    project, tmp_path, read, monkeypatch
):
    stage(project, "echo 1 > a")
    monkeypatch.setattr(known_files, "_has_settled", lambda status, at_ns: False)
    await kept_by(store_of(project, tmp_path))
    assert read == ["a"]


async def test_files_past_one_that_git_cannot_hash_are_read(project, tmp_path, read, monkeypatch):
    stage(project, "echo 1 > a; echo 2 > b; echo 3 > c")
    monkeypatch.setattr(git_copies, "held_open", lambda prefix: (project / "b").unlink() or ())
    assert await kept_by(store_of(project, tmp_path)) == on_disk(project)
    assert read == ["c"]


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux prepares a checkpoint.")
async def test_a_blob_that_git_loses_after_the_preparation_is_read(project, tmp_path, read):
    stage(project, "echo 1 > a; echo 2 > b")
    await (store := store_of(project, tmp_path)).prepare()
    assert read == []
    for each in (project / ".git/objects").glob("??"):
        shutil.rmtree(each)
    assert await kept_by(store) == {"a": b"1\n", "b": b"2\n"}


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux prepares a checkpoint.")
async def test_what_was_prepared_does_not_hide_a_later_version(
    project, tmp_path, read, monkeypatch
):
    trust_times(monkeypatch)
    stage(project, "echo 1 > a")
    await (store := store_of(project, tmp_path)).prepare()
    times = [(project / "a").stat().st_ctime_ns]
    for text in "23":
        while (project / "a").stat().st_ctime_ns == times[-1]:
            (project / "a").write_text(text)
        times.append((project / "a").stat().st_ctime_ns)
        async with store.in_use():
            await (store.versions_of(["a"]) if text == "2" else store.snapshot())
    seen = [(await store.seen_by(each))["a"][1].blob for each in times]
    assert seen == [blob_id(b"1\n"), blob_id(b"2"), blob_id(b"3")]
