"""Whatever happens to the file while it is open, nothing is lost."""

import errno
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import SessionLockedError, StorageFailedError
from tests.support.disks import files_limited_to
from tests.support.session_files import (
    header,
    jsonl,
    records_in,
    said,
    talk,
    transcript,
    warnings_of,
)


@pytest.fixture
def full_disk(manager):
    """A disk with room for ten more bytes, on which the block must fail."""

    @contextmanager
    def full_disk():
        path = manager.session_file
        size = path.stat().st_size if path.exists() else 0
        with pytest.raises(StorageFailedError, match="too large"), files_limited_to(size + 10):
            yield

    return full_disk


def append_to(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_on_a_full_disk_the_half_line_goes_and_the_message_waits(manager, full_disk, reopen):
    talk(manager, "q", "a")
    before = manager.session_file.read_bytes()
    with full_disk():
        talk(manager, "kept")
    with full_disk():
        manager.append({"type": "session_info", "name": "dropped"})
    assert manager.session_file.read_bytes() == before
    assert (transcript(manager), manager.name) == (["q", "a", "kept"], None)
    talk(manager, "later")
    assert records_in(manager.session_file)[1:] == manager.get_entries()
    assert transcript(reopen(manager)) == ["q", "a", "kept", "later"]
    assert manager.diagnostics == []


def test_a_first_write_that_fails_is_made_up_for(manager, full_disk, reopen):
    with full_disk():
        talk(manager, "q", "a")
    assert transcript(reopen(manager)) == ["q", "a"]


def test_a_rollback_that_fails_loses_nothing(manager, full_disk, reopen, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EFBIG, "File too large")

    talk(manager, "q", "a")
    with full_disk(), monkeypatch.context() as patch:
        patch.setattr(os, "ftruncate", refuse)
        talk(manager, "kept")
    assert transcript(reopen(manager)) == ["q", "a", "kept"]
    assert "line 4 is damaged" in warnings_of(manager)


def test_a_move_is_recorded_once_the_disk_has_room(manager, full_disk, reopen):
    first, _ = talk(manager, "q", "a")
    with full_disk():
        talk(manager, "waits")
    manager.branch(first)
    with full_disk():
        manager.mark_leaf()
    assert reopen(manager).leaf_id == first


def test_close_unlocks_even_when_it_fails(manager, full_disk, reopen):
    talk(manager, "q", "a")
    with full_disk():
        talk(manager, "waits")
    with full_disk():
        manager.close()
    assert transcript(reopen(manager)) == ["q", "a", "waits"]


def test_an_append_goes_on_while_sync_waits_for_the_disk(manager, monkeypatch):
    talk(manager, "q", "a")
    entered, resume, synced = threading.Event(), threading.Event(), []

    def slow_fsync(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        entered.set()
        resume.wait()

    monkeypatch.setattr(os, "fsync", slow_fsync)
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(manager.sync)
        entered.wait()
        talk(manager, "meanwhile")
        resume.set()
        syncing.result()
    path = manager.session_file
    assert (synced, len(records_in(path))) == ([path.stat().st_ino, path.parent.stat().st_ino], 4)


def test_after_a_failed_sync_the_bytes_are_written_anew(manager, monkeypatch):
    def fail(_):
        raise OSError(errno.EIO, "Input/output error")

    talk(manager, "q", "a")
    path = manager.session_file
    before, inode = path.read_bytes(), path.stat().st_ino
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        for _ in range(2):
            with pytest.raises(StorageFailedError, match="Input/output"):
                manager.sync()
    manager.sync()
    assert (path.read_bytes(), manager.diagnostics) == (before, [])
    assert path.stat().st_ino != inode


def test_two_holders_that_cannot_see_each_others_lock_lose_nothing(manager, tmp_path, reopen):
    talk(manager, "q", "a")
    with SessionManager.open(manager.session_file, agent_dir=tmp_path / "elsewhere") as other:
        for turn in "123":
            (theirs,) = talk(other, f"theirs {turn}")
            talk(manager, f"ours {turn}")
    reopened = reopen(manager)
    assert transcript(reopened) == ["q", "a", "ours 1", "ours 2", "ours 3"]
    reopened.branch(theirs)
    assert transcript(reopened) == ["q", "a", "theirs 1", "theirs 2", "theirs 3"]


def test_what_pi_appends_joins_the_tree_as_a_branch(manager, reopen):
    _, answer = talk(manager, "q", "a")
    append_to(manager.session_file, jsonl(said("pi", answer)) + b'{"type":"mess')
    before = manager.session_file.read_bytes()
    (ours,) = talk(manager, "ours")
    assert manager.parent_of("pi") == manager.parent_of(ours) == answer
    assert "added to by another program from line 4" in warnings_of(manager)
    assert "line 5 is damaged" in warnings_of(manager)
    assert manager.session_file.read_bytes().startswith(before)
    reopened = reopen(manager)
    assert transcript(reopened) == transcript(manager) == ["q", "a", "ours"]
    assert reopened.get_entries() == manager.get_entries()


def test_what_pi_appends_goes_before_entries_that_wait(manager, full_disk, reopen):
    _, answer = talk(manager, "q", "a")
    with full_disk():
        talk(manager, "waits")
    append_to(manager.session_file, jsonl(said("pi", answer)))
    reopened = reopen(manager)
    assert reopened.get_entries() == manager.get_entries()
    assert transcript(reopened) == ["q", "a", "waits"]


def test_an_append_in_the_instant_before_ours_is_noticed_next_time(manager, monkeypatch):
    _, answer = talk(manager, "q", "a")
    write = os.write

    def overtaken(descriptor, data):
        append_to(manager.session_file, jsonl(said("pi", answer)))
        return write(descriptor, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", overtaken)
        talk(manager, "ours")
    manager.sync()
    assert records_in(manager.session_file)[1:] == manager.get_entries()


def test_marking_the_leaf_takes_pis_entries_into_account(manager, reopen):
    _, answer = talk(manager, "q", "a")
    append_to(manager.session_file, jsonl(said("pi", answer)))
    manager.mark_leaf()
    assert reopen(manager).leaf_id == answer


@pytest.mark.parametrize(
    "remove",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b""),
        lambda path: path.rename(path.with_name("renamed")),
        lambda path: shutil.rmtree(path.parent.parent),
    ],
)
@pytest.mark.parametrize("more", [[], ["next"]])
def test_a_file_that_is_gone_is_written_again(manager, reopen, remove, more):
    talk(manager, "q", "a")
    remove(manager.session_file)
    talk(manager, *more)
    assert transcript(reopen(manager)) == ["q", "a", *more]
    assert "written again" in warnings_of(manager)


@pytest.mark.parametrize(
    ("change", "line"),
    [
        (lambda data: data[:-20], 3),
        (lambda data: data.replace(b"question", b"QUESTION"), 2),
        (lambda data: data.replace(b"answer", b"a longer answer"), 3),
        (lambda data: data.replace(b'"version":3', b'"version":2'), 1),
        (lambda data: data.splitlines(keepends=True)[0] + jsonl(said("pi", None)), 2),
    ],
)
def test_a_changed_file_is_kept_and_written_again_with_both_sides(manager, reopen, change, line):
    talk(manager, "question", "answer")
    path = manager.session_file
    path.write_bytes(theirs := change(path.read_bytes()))
    os.utime(path, (0, 0))  # The clock of a disk may not have ticked since our write.
    talk(manager, "next")
    assert f"changed by another program from line {line} on" in warnings_of(manager)
    assert path.with_suffix(".jsonl.changed.bak").read_bytes() == theirs
    reopened = reopen(manager)
    assert transcript(reopened) == ["question", "answer", "next"]
    assert ("pi" in {entry["id"] for entry in reopened.get_entries()}) == (b'"pi"' in theirs)


def test_a_file_saved_again_with_the_same_entries_is_simply_followed(manager, tmp_path):
    talk(manager, "q", "a")
    path = manager.session_file
    (tmp_path / "copy").write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    (tmp_path / "copy").replace(path)
    talk(manager, "next")
    assert (records_in(path)[1:], manager.diagnostics) == (manager.get_entries(), [])


@pytest.mark.parametrize("stranger", [b"my notes\n", jsonl(header(), said("a", None))])
def test_another_file_in_our_place_is_left_alone(manager, reopen, stranger):
    talk(manager, "q", "a")
    old = manager.session_file
    old.write_bytes(stranger)
    talk(manager, "next")
    assert old.read_bytes() == stranger
    assert f"The session is in {manager.session_file}" in warnings_of(manager)
    with pytest.raises(SessionLockedError):
        SessionManager.open(manager.session_file)
    assert transcript(reopen(manager)) == ["q", "a", "next"]
