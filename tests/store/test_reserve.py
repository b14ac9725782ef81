"""What a full disk refused is there when the session is next opened."""

import errno
import os
import re
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.pi_listings import export
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.first_session import FirstSession
from pi_rpc.runtime.held_elsewhere import stored_fork
from pi_rpc.runtime.targets import Targets
from pi_rpc.store import reserve, writer
from pi_rpc.store.import_and_trash import import_session, trash_session
from pi_rpc.store.listing import list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.pending import PendingEntry, PendingFile, PendingInput
from pi_rpc.types.errors import StorageFailedError
from pi_rpc.types.messages import user_message
from pi_rpc.types.state import QueueItem
from tests.support.session_files import records_in


@pytest.fixture
def full_disk(monkeypatch, tmp_path):
    """A mock of a full disk: no file may grow, and the blocks of any may be written over."""

    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def write_within(descriptor, data, offset, pwrite=os.pwrite):
        room = os.fstat(descriptor).st_size - offset
        return pwrite(descriptor, data[:room], offset) if room > 0 else refuse()

    @contextmanager
    def full():
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", refuse)
            patch.setattr(os, "pwrite", write_within)
            patch.setattr(os, "posix_fallocate", refuse, raising=False)
            patch.setattr(PendingFile, "_append", refuse)
            yield

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(writer, "_OTHER_DISKS", ())
    return full


@pytest.fixture
def begin(project, agent_dir):
    def begin():
        manager = SessionManager.create(project, agent_dir=agent_dir)
        manager.append_message(user_message("stored", []))
        manager.flush()
        return manager

    return begin


def say(manager, *texts):
    for text in texts:
        with pytest.raises(StorageFailedError):
            manager.append_message(user_message(text, []))


def kill(manager):
    manager._writer.close()


def reopened(manager, agent_dir, path=None):
    with SessionManager.open(path or manager.session_file, agent_dir=agent_dir) as again:
        return again


def test_entries_outlive_an_exit_and_leave_the_reserve_empty(begin, full_disk, agent_dir):
    manager = begin()
    with full_disk():
        say(manager, "one", "two é😀")
        with pytest.raises(StorageFailedError, match=r"No space.*return when the session is next"):
            manager.close()
    again = reopened(manager, agent_dir)
    assert again.get_entries() == manager.get_entries() == records_in(manager.session_file)[1:]
    assert "has the entries back" in again.diagnostics[0].message
    assert (agent_dir / "pi-rpc" / "reserve").read_bytes().strip(b"\0 \n") == b"0"
    assert reopened(manager, agent_dir).diagnostics == []


def test_they_outlive_kills_while_the_disk_stays_full(begin, full_disk, agent_dir):
    manager = begin()
    with full_disk():
        for text in ("one", "two", "three"):
            say(manager, text)
            kill(manager)
            entries = manager.get_entries()
            manager = SessionManager.open(manager.session_file, agent_dir=agent_dir)
            assert manager.get_entries() == entries
        kill(manager)
    assert len(reopened(manager, agent_dir).context.messages) == 4


def test_a_long_line_that_a_kill_left_half_erased_is_passed_over(begin, full_disk, agent_dir):
    erased, other = begin(), begin()
    with full_disk():
        say(erased, "x" * 900_000)
        say(other, "kept")
        kill(erased)
        kill(other)
    with (agent_dir / "pi-rpc" / "reserve").open("r+b") as file:
        file.readline()
        file.write(bytes(4096))
    assert reopened(other, agent_dir).get_entries() == other.get_entries()


def test_a_move_in_the_tree_is_kept(begin, full_disk, agent_dir):
    manager = begin()
    first = manager.leaf_id
    with full_disk():
        say(manager, "left behind")
        manager.branch(first)
        with pytest.raises(StorageFailedError):
            manager.mark_leaf()
        kill(manager)
    assert reopened(manager, agent_dir).leaf_id == first


def test_sessions_share_the_reserve_and_each_gets_its_own(begin, full_disk, agent_dir):
    managers = [begin() for _ in range(3)]
    with full_disk():
        for number in range(9):
            say(managers[number % 3], str(number))
        for manager in managers:
            kill(manager)
    for manager in (managers[1], managers[2], managers[0]):
        assert reopened(manager, agent_dir).get_entries() == manager.get_entries()


def test_a_copy_takes_nothing_from_the_original_and_a_moved_file_takes_all(
    begin, full_disk, agent_dir, tmp_path
):
    manager = begin()
    with full_disk():
        say(manager, "kept")
        kill(manager)
    copy = tmp_path / "copy.jsonl"
    copy.write_bytes(manager.session_file.read_bytes())
    assert len(reopened(manager, agent_dir, copy).get_entries()) == 1
    manager.session_file.unlink()
    assert reopened(manager, agent_dir, copy).get_entries() == manager.get_entries()


@pytest.mark.parametrize("stranger", [b"my notes\n", b'{"type":"session","id":"other"}\n'])
def test_entries_are_kept_for_a_session_that_another_file_has_displaced(
    begin, full_disk, agent_dir, stranger
):
    manager = begin()
    old = manager.session_file
    old.write_bytes(stranger)
    manager.append_message(user_message("moved", []))
    assert manager.session_file != old
    with full_disk():
        say(manager, "kept")
        with pytest.raises(StorageFailedError, match="return when the session is next opened"):
            manager.close()
    assert reopened(manager, agent_dir).get_entries() == manager.get_entries()


def test_entries_follow_what_is_left_of_a_file_that_lost_their_parent(begin, full_disk, agent_dir):
    manager = begin()
    shorter = manager.session_file.read_bytes()
    manager.append_message(user_message("cut off", []))
    with full_disk():
        say(manager, "kept")
        kill(manager)
    manager.session_file.write_bytes(shorter)
    first, _, last = manager.context.messages
    assert reopened(manager, agent_dir).context.messages == [first, last]


def test_waiting_entries_and_withdrawals_are_kept_too(begin, full_disk, agent_dir):
    manager = begin()
    for name in ("stays", "withdrawn"):
        item = QueueItem(id=name, queue="steer", text=name)
        manager.add_pending(PendingInput(name, item, user_message(name, [])), create_file=True)
    with full_disk():
        manager.remove_pending(["withdrawn"])
        for name, is_kept in (("refused", False), ("happened", True)):
            with suppress(StorageFailedError):
                record = PendingEntry(name, {"type": "custom", "customType": name})
                manager.add_pending(record, create_file=False, keep_on_failure=is_kept)
        kill(manager)
    again = reopened(manager, agent_dir)
    assert [each.entry_id for each in again.pending_inputs()] == ["stays"]
    assert [each["id"] for each in again.get_entries()[1:]] == ["happened"]


def test_what_is_too_much_for_the_reserve_goes_to_another_disk(begin, full_disk, agent_dir):
    manager = begin()
    with full_disk():
        say(manager, "small", "x" * reserve.RESERVE_BYTES)
        with pytest.raises(StorageFailedError, match="The whole session is in") as raised:
            manager.close()
    copy = Path(re.search(r"is in (.*\.jsonl)", raised.value.message)[1])
    assert records_in(copy)[1:] == manager.get_entries()
    assert copy.stat().st_mode & 0o777 == 0o600
    assert reopened(manager, agent_dir).get_entries() == manager.get_entries()[:2]


@pytest.fixture
def closed(begin, full_disk):
    """A session whose last entry is only in the reserve."""
    manager = begin()
    with full_disk():
        say(manager, "only in the reserve")
        kill(manager)
    return manager


@pytest.mark.parametrize("way", ["session/fork", "--fork", "import"])
async def test_a_copy_of_a_closed_session_has_them_and_so_has_the_original(
    closed, project, agent_dir, way
):
    targets, path = Targets(SessionFactory(agent_dir=agent_dir), project), closed.session_file
    if way == "session/fork":
        copy = await (await stored_fork(targets, path, None, "at")).open()
    elif way == "--fork":
        first = FirstSession(session_id=None, fork=str(path), in_memory=False)
        copy = await (await first.target(targets)).open()
    else:
        copy = import_session(
            path, agent_dir=agent_dir, session_dir=None, cwd=None, check_cwd=lambda _: None
        )
    copy.close()
    assert records_in(copy.session_file)[1:] == closed.get_entries()
    assert reopened(closed, agent_dir).get_entries() == closed.get_entries()


def test_an_export_of_a_closed_session_has_them(closed, tmp_path):
    page = tmp_path / "page.html"
    export(Arguments(paths=[str(closed.session_file), str(page)]))
    assert "only in the reserve" in page.read_text()


def test_a_list_and_a_search_have_them_although_the_file_is_as_it_was(begin, full_disk, agent_dir):
    def counts(query):
        found = list_sessions(agent_dir=agent_dir, session_dir=None, cwd=None, query=query)
        return [each.message_count for each in found]

    manager = begin()
    assert (counts(None), counts("needle")) == ([1], [])
    with full_disk():
        say(manager, "needle")
        kill(manager)
    assert (counts(None), counts("needle")) == ([2], [2])


def test_a_list_does_not_show_input_that_was_withdrawn(project, full_disk, agent_dir):
    manager = SessionManager.create(project, agent_dir=agent_dir)
    for name in ("withdrawn", "stays"):
        item = QueueItem(id=name, queue="steer", text=name)
        manager.add_pending(PendingInput(name, item, user_message(name, [])), create_file=True)
    with full_disk():
        manager.remove_pending(["withdrawn"])
        kill(manager)
    (listed,) = list_sessions(agent_dir=agent_dir, session_dir=None, cwd=None)
    assert listed.first_message == "stays"


def test_they_go_to_the_trash_with_their_session_and_nothing_stays(begin, full_disk, agent_dir):
    other, manager = begin(), begin()
    with full_disk():
        say(other, "kept")
        with suppress(StorageFailedError):
            record = PendingEntry("waits", {"type": "custom", "customType": "secret"})
            manager.add_pending(record, create_file=False, keep_on_failure=True)
        say(manager, "secret", "a secret too long to keep" * reserve.RESERVE_BYTES)
        kill(manager)
        kill(other)
    trashed = trash_session(manager.session_file, agent_dir=agent_dir)
    assert b"secret" not in (agent_dir / "pi-rpc" / "reserve").read_bytes()
    assert records_in(trashed)[1:] == manager.get_entries()[:2]
    assert records_in(Path(f"{trashed}.pending"))[-1]["entry"] == record.fields
    assert reopened(other, agent_dir).get_entries() == other.get_entries()


def test_they_need_no_room_for_a_copy_of_the_file_to_go_with_it(closed, agent_dir):
    inode = closed.session_file.stat().st_ino
    trashed = trash_session(closed.session_file, agent_dir=agent_dir)
    assert trashed.stat().st_ino == inode
    assert records_in(trashed)[1:] == closed.get_entries()


def test_a_session_can_be_deleted_while_the_disk_is_full(closed, full_disk, agent_dir):
    with full_disk():
        trashed = trash_session(closed.session_file, agent_dir=agent_dir)
    assert (agent_dir / "pi-rpc" / "reserve").read_bytes().strip(b"\0 \n") == b"0"
    assert records_in(trashed)[1:] == closed.get_entries()[:1]
