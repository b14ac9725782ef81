import errno
import fcntl
import os
import sys
import threading

import pytest

from pi_rpc.workspace import atomic
from pi_rpc.workspace.atomic import FileChangedError, is_on_the_way, rewrite_file
from pi_rpc.workspace.disk_files import read_file
from pi_rpc.workspace.half_written import put_back_half_written

OLD = b"the old text"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has leases.")


class Killed(BaseException):
    """Nothing on the way out handles this, so the files stay as a kill would leave them."""


@pytest.fixture
def linked(tmp_path):
    path = tmp_path.resolve() / "files" / "f"
    path.parent.mkdir()
    path.write_bytes(OLD)
    os.link(path, path.with_name("link"))
    return path


def cut_after(monkeypatch, path, count):
    """Stops the writer once it has written `count` bytes to the file."""
    write_at, inode = atomic.write_at, path.stat().st_ino

    def cut(descriptor, data, offset):
        nonlocal count
        if os.fstat(descriptor).st_ino != inode:
            write_at(descriptor, data, offset)
            return
        write_at(descriptor, data[:count], offset)
        count -= len(data)
        if count <= 0:
            monkeypatch.setattr(atomic, "write_at", write_at)
            raise Killed

    monkeypatch.setattr(atomic, "write_at", cut)


def leave_half_written(monkeypatch, path, agent_dir, new=b"NEW CONTENTS, LONGER", count=10):
    cut_after(monkeypatch, path, count)
    with pytest.raises(Killed):
        rewrite_file(path, new, OLD, agent_dir)
    assert path.read_bytes() not in (OLD, new)


def an_hour_passes(*paths):
    for path in paths:
        earlier = path.stat().st_mtime - 3600
        os.utime(path, (earlier, earlier))


def left_in(agent_dir):
    return list((agent_dir / "pi-rpc" / "overwrites").iterdir())


@pytest.mark.parametrize(
    ("new", "count"),
    [(b"NEW CONTENTS, LONGER", count) for count in (1, 8, 9, 19)] + [(b"NEW", 1), (b"NEW", 3)],
)
async def test_a_half_written_file_is_put_back(monkeypatch, linked, agent_dir, new, count):
    leave_half_written(monkeypatch, linked, agent_dir, new, count)
    displaced = linked.read_bytes()
    (told,) = await put_back_half_written(agent_dir)
    assert (told.path, "holds what it held before" in told.message) == (str(linked), True)
    assert [path.read_bytes() for path in linked.parent.iterdir()] == [OLD, OLD]
    (copy,) = left_in(agent_dir)  # It could have been the user's.
    assert (copy.read_bytes(), str(copy) in told.message) == (displaced, True)


async def test_so_is_one_whose_repair_was_killed_too(monkeypatch, linked, agent_dir):
    leave_half_written(monkeypatch, linked, agent_dir, count=15)
    displaced = linked.read_bytes()
    an_hour_passes(linked, *left_in(agent_dir))
    cut_after(monkeypatch, linked, 2)
    with pytest.raises(Killed):
        await put_back_half_written(agent_dir)
    told = await put_back_half_written(agent_dir)
    kept = {each.read_bytes(): each for each in left_in(agent_dir)}
    assert (linked.read_bytes(), str(kept[displaced]) in told[-1].message) == (OLD, True)
    assert await put_back_half_written(agent_dir) == []


async def test_a_later_edit_that_looks_half_written_is_left_alone(monkeypatch, linked, agent_dir):
    cut_after(monkeypatch, linked, 0)
    with pytest.raises(Killed):
        rewrite_file(linked, OLD + b", wanted, unwanted", OLD, agent_dir)
    an_hour_passes(linked, *left_in(agent_dir))
    linked.write_bytes(mine := OLD + b", wanted")
    (told,) = await put_back_half_written(agent_dir)
    assert (linked.read_bytes(), "left as it is" in told.message) == (mine, True)


async def test_one_that_the_user_has_changed_since_is_left_alone(monkeypatch, linked, agent_dir):
    leave_half_written(monkeypatch, linked, agent_dir)
    linked.write_bytes(mine := linked.read_bytes().replace(b"old", b"own"))
    (told,) = await put_back_half_written(agent_dir)
    (copy,) = left_in(agent_dir)
    assert (linked.read_bytes(), copy.read_bytes()) == (mine, OLD)
    assert str(copy) in told.message
    assert await put_back_half_written(agent_dir) == []


async def test_a_write_that_was_whole_at_the_kill_stays(monkeypatch, linked, agent_dir):
    cut_after(monkeypatch, linked, len(OLD))
    with pytest.raises(Killed):
        rewrite_file(linked, OLD.upper(), OLD, agent_dir)
    assert await put_back_half_written(agent_dir) == []
    assert (linked.read_bytes(), left_in(agent_dir)) == (OLD.upper(), [])


async def test_an_edit_after_a_whole_write_is_not_taken_for_half_of_it(
    monkeypatch, linked, agent_dir
):
    def killed_in_the_sync(descriptor, fsync=os.fsync):
        if os.fstat(descriptor).st_ino == linked.stat().st_ino:
            monkeypatch.setattr(os, "fsync", fsync)
            raise Killed

    monkeypatch.setattr(os, "fsync", killed_in_the_sync)
    with pytest.raises(Killed):
        rewrite_file(linked, OLD + b", wanted, unwanted", OLD, agent_dir)
    linked.write_bytes(mine := OLD + b", wanted")
    (told,) = await put_back_half_written(agent_dir)
    assert (linked.read_bytes(), "left as it is" in told.message) == (mine, True)


async def test_a_write_that_is_under_way_is_left_to_its_writer(monkeypatch, linked, agent_dir):
    leave_half_written(monkeypatch, linked, agent_dir)
    half = linked.read_bytes()
    with left_in(agent_dir)[0].open("rb") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        assert await put_back_half_written(agent_dir) == []
    assert linked.read_bytes() == half


def test_only_what_the_write_itself_passes_through_counts_as_half_written():
    passed = [b"abc", b"abcX", b"abcXY", b"UbcXY", b"UVcXY", b"UVWXY"]
    assert all(is_on_the_way(each, b"abc", b"UVWXY") for each in passed)
    others = [b"", b"ab", b"Ubc", b"aVcXY", b"UVW", b"UVWXYZ"]
    assert not any(is_on_the_way(each, b"abc", b"UVWXY") for each in others)


def during_the_write(monkeypatch, action):
    write_over = atomic._write_over
    monkeypatch.setattr(atomic, "_write_over", lambda *given: (action(*given), write_over(*given)))


def until_someone_waits(file, thread):
    thread.start()
    while thread.is_alive() and fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK:
        os.sched_yield()


@on_linux
def test_a_save_after_the_last_check_waits_and_is_kept(monkeypatch, linked, agent_dir):
    def save(file, *_):
        assert fcntl.fcntl(file, fcntl.F_GETLEASE) == fcntl.F_WRLCK
        until_someone_waits(file, saver)
        assert saver.is_alive()

    saver = threading.Thread(target=linked.with_name("link").write_bytes, args=[b"the user's"])
    during_the_write(monkeypatch, save)
    rewrite_file(linked, b"new", OLD, agent_dir)
    saver.join()
    assert (linked.read_bytes(), left_in(agent_dir)) == (b"the user's", [])


@on_linux
def test_our_own_reader_waits_for_the_write(monkeypatch, linked):
    read = []
    reader = threading.Thread(target=lambda: read.append(read_file(linked, 100)))
    during_the_write(monkeypatch, lambda file, *_: until_someone_waits(file, reader))
    rewrite_file(linked, b"new", OLD)
    reader.join()
    assert read == [b"new"]


def test_a_program_that_keeps_the_file_open_and_writes_with_us_is_reported(monkeypatch, linked):
    write_over = atomic._write_over
    monkeypatch.setattr(atomic, "_LEASE_TRIES", 1)
    with linked.open("ab", buffering=0) as other:
        monkeypatch.setattr(atomic, "_write_over", lambda *a: (write_over(*a), other.write(b"!")))
        with pytest.raises(FileChangedError):
            rewrite_file(linked, b"new", OLD)
    assert linked.read_bytes() == b"new!"


def test_a_failed_sync_does_not_undo_a_later_save(monkeypatch, linked):
    def save_and_fail(descriptor, fsync=os.fsync):
        if os.fstat(descriptor).st_ino == linked.stat().st_ino:
            monkeypatch.setattr(os, "fsync", fsync)
            linked.write_bytes(b"the user's")
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", save_and_fail)
    with pytest.raises(OSError, match="Input/output"):
        rewrite_file(linked, b"new", OLD)
    assert linked.read_bytes() == b"the user's"
