import errno
import os
import stat
from pathlib import Path

import pytest

from pi_rpc.workspace.atomic import replace_file, rewrite_file
from tests.support.disks import files_limited_to


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_mode_is_for_a_new_file_and_an_old_one_keeps_its_own(tmp_path):
    path = tmp_path / ("n" * 255)
    replace_file(path, b"one", mode=0o600)
    assert mode_of(path) == 0o600
    path.chmod(0o754)
    os.utime(path, (0, 0))
    replace_file(path, b"two", mode=0o600)
    assert (path.read_bytes(), mode_of(path)) == (b"two", 0o754)
    assert path.stat().st_mtime > 0


def test_a_symlink_is_followed_even_to_a_missing_file(tmp_path):
    (tmp_path / "link").symlink_to("real")
    replace_file(tmp_path / "link", b"data")
    assert (tmp_path / "real").read_bytes() == b"data"


def test_a_failed_write_leaves_the_original_and_nothing_else(tmp_path):
    (tmp_path / "f").write_bytes(b"old")
    with files_limited_to(1_000_000), pytest.raises(OSError, match="File too large"):
        replace_file(tmp_path / "f", bytes(2_000_000))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "f").write_bytes(b"old")
    monkeypatch.setattr(os, "access", lambda *_: False)  # A mode would not stop root.
    with pytest.raises(PermissionError):
        replace_file(tmp_path / "f", b"new")
    assert (tmp_path / "f").read_bytes() == b"old"


@pytest.mark.parametrize("data", [b"", b"short", b"longer than the old one"])
def test_a_file_that_cannot_be_renamed_over_is_rewritten_in_place(tmp_path, monkeypatch, data):
    def busy(*_):
        raise OSError(errno.EBUSY, "busy")

    (tmp_path / "f").write_bytes(b"the old one")
    monkeypatch.setattr(Path, "replace", busy)
    rewrite_file(tmp_path / "f", data)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [data]


@pytest.mark.parametrize("size", [1_500_000, 2_500_000])
def test_a_rewrite_in_place_that_fails_half_way_is_undone(tmp_path, size):
    (tmp_path / "f").write_bytes(b"o" * 2_000_000)
    os.link(tmp_path / "f", tmp_path / "link")
    with files_limited_to(1_000_000), pytest.raises(OSError, match="File too large"):
        rewrite_file(tmp_path / "f", b"n" * size)
    assert (tmp_path / "link").read_bytes() == b"o" * 2_000_000


def test_a_disk_that_cannot_sync_is_still_written(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    replace_file(tmp_path / "file", b"new")
    assert (tmp_path / "file").read_bytes() == b"new"
