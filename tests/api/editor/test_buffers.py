"""Which text counts: the editor's or the disk's."""

import os
import time

import pytest

from pi_rpc.api.editor import buffers
from tests.support.editor import FakeEditor


@pytest.mark.parametrize(
    ("on_disk", "text", "is_unsaved"),
    [
        (b"a\nb\n", "a\nb\n", False),
        (b"a\r\nb\n", "a\r\nb\r\n", False),
        (b"\xef\xbb\xbfa\n", "a\n", False),
        (b"a", "a\n", False),
        (b"caf\xe9\n", "café\n", False),
        (b"\x93a\x94\n", "“a”\n", False),
        (b"caf\xe9\n", "caf\ufffd\n", False),
        ("é😀\r\n".encode("utf-16"), "é😀\n", False),
        (None, "\n", False),
        (None, "new\n", True),
        (b"a\n", "a", True),
        (b"a\n", "", True),
        (b"a\n", "a \n", True),
    ],
)
def test_what_an_editor_does_on_loading_is_not_an_unsaved_change(
    project, on_disk, text, is_unsaved
):
    editor = FakeEditor(project).open(text, on_disk)
    assert editor.buffers.unsaved_paths() == ({editor.path} if is_unsaved else set())


def test_undoing_saving_and_closing_each_end_the_unsaved_state(project):
    editor = FakeEditor(project).open("dirty\n", "one\n")
    steps = [
        (lambda: editor.type("one\n"), False),
        (lambda: editor.type("two\n"), True),
        (editor.save, False),
        (lambda: editor.type("one\n"), True),
        (lambda: editor.notify("didClose"), False),
    ]
    for step, is_unsaved in steps:
        step()
        assert bool(editor.buffers.unsaved_paths()) == is_unsaved


@pytest.mark.parametrize("save", [False, True])
@pytest.mark.parametrize(
    "history",
    [
        lambda editor: editor.open("one\n", "one\n"),
        lambda editor: editor.open("dirty\n", "one\n").type("one\n"),
        lambda editor: editor.open("one\n", "zero\n").save(),
        lambda editor: (
            editor.open("zero\n", "zero\n").path.write_text("one\n"),
            editor.type("one\n"),
        ),
    ],
    ids=["opened", "undone", "saved", "reloaded"],
)
async def test_a_change_on_disk_under_a_clean_buffer_is_read_and_kept(project, history, save):
    editor = FakeEditor(project, save=save)
    history(editor)
    editor.path.write_text("one\nformatted\n")
    assert await editor.read() == "one\nformatted\n"
    await editor.edit("one", "two")
    assert (editor.on_disk, editor.asked) == ("two\nformatted\n", [])
    assert editor.buffers.unsaved_paths() == set()


async def test_a_deleted_file_is_gone_unless_its_buffer_has_unsaved_work(project):
    editor = FakeEditor(project, save=True).open("one\n", "one\n")
    editor.path.unlink()
    assert "No such file" in await editor.read()
    editor.type("mine\n")
    assert await editor.read() == "mine\n"


async def test_when_both_have_changed_neither_is_lost(project):
    editor = FakeEditor(project, save=True).open("one\n", "one\n")
    editor.type("one mine\n")
    editor.path.write_text("theirs\n")
    await editor.edit("one", "two")
    assert (editor.text, editor.on_disk) == ("two mine\n", "theirs\n")


async def test_a_file_is_matched_by_its_real_path(project):
    (project / "real dir").mkdir()
    (project / "link").symlink_to("real dir")
    (project / "a.txt").symlink_to("real dir/é#.txt")
    editor = FakeEditor(project)
    editor.uri = f"file://localhost{project}/link/%c3%a9%23.txt"
    editor.open("mine\n")
    assert await editor.read() == "mine\n"
    await editor.edit("mine", "ours")
    assert editor.text == "ours\n"


async def test_of_two_buffers_for_one_file_the_unsaved_one_counts(project):
    editor = FakeEditor(project).open("one\n", "one\n")
    (project / "link").symlink_to("a.txt")
    editor.uri = (project / "link").as_uri()
    editor.open("mine\n")
    assert await editor.read() == "mine\n"


async def test_a_document_whose_path_is_a_pipe_is_not_waited_for(project):
    os.mkfifo(project / "a.txt")
    assert await FakeEditor(project).open("mine\n").read() == "mine\n"


def test_a_file_is_read_and_compared_again_only_after_a_change(project, monkeypatch):
    monkeypatch.setattr(buffers, "_is_settled", lambda stamp, now: True)
    editor = FakeEditor(project).open("dirty\n", "one\n")
    with monkeypatch.context() as patch:
        patch.delattr(buffers, "read_file")
        patch.delattr(buffers, "_could_show")
        assert editor.buffers.unsaved_paths() == {editor.path}
    editor.path.write_text("dirty\n")
    assert editor.buffers.unsaved_paths() == set()


def test_a_write_that_leaves_a_fresh_stamp_as_it_was_is_seen(project, monkeypatch):
    stamp = (time.time_ns() + 10**12, 4)
    monkeypatch.setattr(buffers, "_stamp_of", lambda path: stamp)
    editor = FakeEditor(project).open("two\n", "one\n")
    editor.path.write_text("two\n")
    assert editor.buffers.unsaved_paths() == set()
