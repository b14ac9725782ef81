"""A first checkpoint takes files from the user's git, and must still hold their very bytes."""

import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from pi_rpc.workspace.checkpoints import scanning, tree
from pi_rpc.workspace.checkpoints.objects import blob_id, read_blobs
from pi_rpc.workspace.checkpoints.scanning import Limits
from pi_rpc.workspace.checkpoints.store import CheckpointStore
from pi_rpc.workspace.environment import LocalEnvironment
from tests.support.trees import sh, trust_times
from tests.support.trees import tree as files_in

LIMITS = Limits(max_files=1000, max_file_bytes=100_000, max_total_bytes=10_000_000)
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
    monkeypatch.setattr(tree, "mounts_at", lambda root: [(Path("/"), "ext4")])
    monkeypatch.setattr(scanning, "_read", lambda p, s: names.append(Path(p).name) or real(p, s))
    return names


def store_of(root, tmp_path):
    return CheckpointStore(LocalEnvironment(root), tmp_path / "stores", lambda: LIMITS)


def stage(top, script, then="true"):
    """Adds what the script makes, as if git had read it a while later."""
    sh(top, f"git init -q --template=; {script}; git add -A 2> /dev/null; {then}")
    os.utime(top / ".git/index", (time.time() + 10,) * 2)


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
    assert sorted(read) == ["d", "new"]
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
        ("echo 2 > b", "git replace :a :b; rm a; git checkout-index -u a"),
        ("true", "git update-index --assume-unchanged a; echo 2 > a"),
        ("true", "git update-index --skip-worktree a; echo 2 > a"),
        ("true", "git rm -qf --cached a; git add --intent-to-add a"),
        ("true", "cp -p a ../old; echo 2 > a; touch -r ../old a"),
        ("true", "rm -rf .git/objects/??"),
        ("true", "for each in .git/objects/??/*; do rm -f $each; echo x > $each; done"),
        ("true", "echo x > .git/index"),
        ("rm -rf .git; git init -q --template= --object-format=sha256", "true"),
    ],
)
async def test_a_file_is_read_if_gits_copy_may_differ(project, tmp_path, read, script, then):
    stage(project, f"echo 1 > a; {script}", then)
    assert await kept_by(store_of(project, tmp_path)) == on_disk(project)
    assert "a" in read


async def test_lfs_being_installed_causes_no_reading(project, tmp_path, read):
    stage(project, "git config filter.lfs.clean false; echo 1 > a")
    assert (await kept_by(store_of(project, tmp_path)), read) == ({"a": b"1\n"}, [])


async def test_a_file_is_read_if_only_its_modification_time_tells(
    project, tmp_path, read, monkeypatch
):
    """A mock of a disk that gives a file's creation as its last change."""
    stage(project, "echo 1 > a; touch -t 200001010000 a")
    created_ns, look = (project / "a").stat().st_ctime_ns, scanning.Scan._take_staged
    sh(project, "echo 2 > a")

    def take_staged(scan, path, status):
        times = {"st_ctime_ns": created_ns, "st_mtime_ns": status.st_mtime_ns}
        return look(scan, path, os.stat_result(status, times))

    monkeypatch.setattr(scanning.Scan, "_take_staged", take_staged)
    assert await kept_by(store_of(project, tmp_path)) == {"a": b"2\n"}


async def test_a_file_that_changed_just_as_git_read_it_is_read(project, tmp_path, read):
    stage(project, "echo 1 > a")
    os.utime(project / ".git/index", ns=((project / "a").stat().st_ctime_ns,) * 2)
    await kept_by(store_of(project, tmp_path))
    assert read == ["a"]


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
