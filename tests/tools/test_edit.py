import os
import stat
from functools import partial

import anyio
import pytest

from pi_rpc.tools.edit import plan_edit
from pi_rpc.tools.edit_matching import match_edits
from pi_rpc.workspace import disk_files as files
from tests.support.disks import files_limited_to

SOURCE = """\
def total(items):
    result = 0
    for item in items:
        result += item
    return result
"""


def edits(*pairs):
    return [{"oldText": old, "newText": new} for old, new in pairs]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\nb\r\nc\rd", "b", "x\ny", b"a\nx\r\ny\r\nc\rd"),
        (b"a\r\nb", "b", "x\ny", b"a\r\nx\r\ny"),
        (b"a\r\nb\r\nc", "\nb\n", "", b"ac"),
        (b"\xef\xbb\xbfa\n", "a", "x", b"\xef\xbb\xbfx\n"),
        (b"caf\xe9 \x81\na\n", "a\n", "x\n", b"caf\xe9 \x81\nx\n"),
        (b"un caf\xe9 noir\n", "café", "thé", b"un th\xe9 noir\n"),
        (b"caf\xe9\n", "café", "thé", b"th\xe9\n"),
        ("éé".encode() + b"\xff a\xfe", "a\ufffd", "b", "éé".encode() + b"\xff b"),
        (b"\xef\xbb\xbf\xff a\xfe", "a\ufffd", "é", b"\xef\xbb\xbf\xff \xc3\xa9"),
        ("‘a’ say(“hi”) — ﬁn  \n".encode(), 'say("hi")', "x", "‘a’ x — ﬁn  \n".encode()),
        ("ﬁ ½ “a” ½".encode(), '"a"', "x", "ﬁ ½ x ½".encode()),
        (b"a  \nb\t\nc \n", "a\nb", "x", b"x\t\nc \n"),
        (b"a \nb\n", "a\nb  ", "x", b"x\n"),
        ("a \n’\n".encode(), "\n'", "", b"a \n"),
        ("it's it’s".encode(), "it's", "x", "x it’s".encode()),
        ("\ufeffa\r\né".encode("utf-16-le"), "a", "😀\n", "\ufeff😀\r\n\r\né".encode("utf-16-le")),
        ("one two".encode("utf-16-be"), "two", "2", "one 2".encode("utf-16-be")),
        (b"a\r\nb\nc\rd", "a\nb\nc\nd", "a\nx\ny\nc\nd", b"a\r\nx\ny\nc\rd"),
        ("a  \nb\n“c”".encode(), 'a\nb\n"c"', 'a\nx\n"c"', "a  \nx\n“c”".encode()),
        (b"a\na\n", "a\na", "a\na\na", b"a\na\na\n"),
        (b"a", "a", r"\1 $& \g<0>", rb"\1 $& \g<0>"),
        (b"a\n", "a\n", "", b""),
    ],
)
async def test_only_the_matched_bytes_change(bench, project, before, old, new, after):
    (project / "f").write_bytes(before)
    await bench.run("edit", path="f", edits=edits((old, new)))
    assert (project / "f").read_bytes() == after


async def test_every_edit_is_matched_against_the_original(bench, project):
    (project / "f").write_text("ab")
    await bench.run("edit", path="f", edits=edits(("b", "a"), ("a", "b")))
    assert (project / "f").read_text() == "ba"


@pytest.mark.parametrize(
    ("before", "pairs", "problem"),
    [
        ("a\nb\na\n", [("b", "c"), ("a", "x")], "edits[1].oldText occurs 2 times, at lines 1, 3."),
        ("aaa", [("aa", "x")], "occurs 2 times, at line 1."),
        ("a\n" * 99, [("a", "x")], "occurs more than 10 times, first at lines 1, 2, 3,"),
        ("‘a’ ‚a’", [("'a'", "x")], "occurs 2 times"),
        ("x\nabc", [("bc", "1"), ("ab", "2")], "edits[0].oldText overlaps edits[1] at line 2."),
        ("a", [("", "x")], "edits[0].oldText is empty."),
        ("a\r\n", [("a\r\n", "a\n")], "newText is the same"),
        ("ab", [("a ", "x")], "was not found"),
        ("café", [("cafe", "x")], "was not found"),
        ("a\n\nb", [(" \n ", "x")], "was not found"),
        ("", [("a", "b")], "The file is empty."),
        ("a", [(str(n), "") for n in range(7)], "Also failed: edits[5], edits[6]"),
        (SOURCE, [("class Unrelated:", "")], "Nothing like it is there."),
        (SOURCE, [("    result = 1", "    result = 0")], "newText is already at line 2."),
        (
            SOURCE,
            [("for item in items:\n\tresult += item", "")],
            "differs only in whitespace, first at line 4. From line 3 it reads:\n"
            "    for item in items:\n        result += item",
        ),
        (
            SOURCE,
            [("def total(items):\n    result = 1\n    for item in items:", "")],
            "differs first at line 2. From line 1 it reads:\ndef total(items):\n    result = 0\n",
        ),
        (SOURCE, [("for itm in items:", "")], "From line 3 it reads:\n    for item in items:"),
    ],
)
async def test_a_failed_edit_changes_nothing_and_says_how_to_recover(
    bench, project, before, pairs, problem
):
    (project / "f").write_bytes(before.encode())
    assert problem in await bench.error("edit", path="f", edits=edits(*pairs))
    assert (project / "f").read_bytes() == before.encode()


@pytest.mark.parametrize(
    ("before", "problem"),
    [
        ("a 日本語".encode("iso2022_jp"), "only a guess"),
        (b"a caf\xe9", "only a guess (Windows-1252), and the change adds '→'"),
        (b"\xff\xfea\x00b", "f is UTF-16LE, and damaged at byte 4."),
        (b"a \0\0\0", "f is binary"),
    ],
)
async def test_an_edit_that_the_encoding_cannot_take_is_refused(bench, project, before, problem):
    (project / "f").write_bytes(before)
    assert problem in await bench.error("edit", path="f", edits=edits(("a ", "→")))
    assert (project / "f").read_bytes() == before


async def test_the_details_have_pis_shape(bench, project):
    (project / "f").write_text("".join(f"l{number};\n" for number in range(1, 13)))
    result = await bench.run("edit", path="f", edits=edits(("l6;", "x\ny")))
    assert result.details == {
        "diff": "    ...\n  2 l2;\n  3 l3;\n  4 l4;\n  5 l5;\n- 6 l6;\n+ 6 x\n+ 7 y\n"
        "  7 l7;\n  8 l8;\n  9 l9;\n 10 l10;\n    ...",
        "patch": "--- f\n+++ f\n@@ -2,9 +2,10 @@\n l2;\n l3;\n l4;\n l5;\n-l6;\n+x\n+y\n"
        " l7;\n l8;\n l9;\n l10;\n",
        "firstChangedLine": 6,
    }


async def test_a_huge_patch_is_left_out_of_the_details(bench, project):
    (project / "f").write_text("x" * 600_000 + "a")
    result = await bench.run("edit", path="f", edits=edits(("a", "b")))
    assert result.details == {"firstChangedLine": 1}


async def test_a_plan_writes_nothing(bench, project):
    (project / "f").write_text("a\n")
    plan = await plan_edit(bench.workspace, {"path": "f", "edits": edits(("a", "b"))})
    assert (plan.before, plan.after, (project / "f").read_text()) == (b"a\n", b"b\n", "a\n")
    assert plan.diff.patch.endswith("-a\n+b\n")


async def test_write_makes_directories_and_writes_exactly_what_it_is_given(bench, project):
    result = await bench.run("write", path="a/b/f", content="é\r\nx")
    patch = "--- /dev/null\n+++ a/b/f\n@@ -0,0 +1,2 @@\n+é\r\n+x\n\\ No newline at end of file\n"
    assert (result.content[0]["text"], result.details) == ("Wrote a/b/f.", {"patch": patch})
    assert (project / "a/b/f").read_bytes() == "é\r\nx".encode()


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("folder", "Is a directory"),
        ("new/", "must name a file"),
        ("pipe", "Not an ordinary file"),
        ("pipe/f", "Not a directory"),
    ],
)
async def test_write_refuses_what_is_not_an_ordinary_file(bench, project, path, problem):
    (project / "folder").mkdir()
    os.mkfifo(project / "pipe")
    assert problem in await bench.error("write", path=path, content="x")


CHANGES = pytest.mark.parametrize(
    ("name", "arguments"),
    [("edit", {"edits": edits(("old", "new" * 400_000))}), ("write", {"content": "new" * 400_000})],
    ids=["edit", "write"],
)
LINKS = pytest.mark.parametrize("link", [os.symlink, os.link])


@CHANGES
@LINKS
async def test_links_and_mode_are_kept(bench, project, name, arguments, link):
    real, alias = project / "real", project / "alias"
    real.write_text("old")
    real.chmod(0o751)
    link(real, alias)
    await bench.run(name, path="alias", **arguments)
    assert real.read_text() == "new" * 400_000
    assert alias.samefile(real)
    assert stat.S_IMODE(real.stat().st_mode) == 0o751


@CHANGES
@LINKS
async def test_the_original_survives_a_full_disk(bench, project, name, arguments, link):
    (project / "real").write_text("old")
    link(project / "real", project / "alias")
    with files_limited_to(1_000_000):
        problem = await bench.error(name, path="alias", **arguments)
    assert problem == f"Cannot {name} alias: File too large."
    assert {path.name: path.read_text() for path in project.iterdir()} == {
        "real": "old",
        "alias": "old",
    }


@CHANGES
async def test_a_write_that_has_begun_gives_its_result_despite_an_abort(
    bench, project, monkeypatch, name, arguments
):
    (project / "f").write_text("old")
    rewrite_file = files.rewrite_file

    def abort_then_rewrite(*arguments):
        anyio.from_thread.run_sync(scope.cancel)
        rewrite_file(*arguments)

    monkeypatch.setattr(files, "rewrite_file", abort_then_rewrite)
    with anyio.CancelScope() as scope:
        result = await bench.run(name, path="f", **arguments)
    assert (scope.cancel_called, scope.cancelled_caught, result.is_error) == (True, False, False)
    assert (project / "f").read_text() == "new" * 400_000


@CHANGES
async def test_an_abort_before_the_write_leaves_the_file(bench, project, name, arguments):
    (project / "f").write_text("old")
    with anyio.CancelScope() as scope:
        scope.cancel()
        await bench.run(name, path="f", **arguments)
    assert (project / "f").read_text() == "old"


@LINKS
async def test_calls_on_one_real_file_take_turns_in_order(bench, other_bench, project, link):
    (project / "real").touch()
    link(project / "real", project / "alias")
    seen = {}

    async def look(step):
        seen[step] = await bench.text("read", path="real")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(partial(bench.run, "write", path="real", content="<0>"))
        for step in range(10):
            session, path = (bench, "real") if step % 2 else (other_bench, "alias")
            change = edits((f"<{step}>", f"<{step + 1}>"))
            tasks.start_soon(partial(session.run, "edit", path=path, edits=change))
            tasks.start_soon(look, step)
    assert seen == {step: f"<{step + 1}>" for step in range(10)}


@pytest.mark.parametrize("saved", ["old and more", "OLD", "ol"])
async def test_an_edit_does_not_undo_what_was_saved_while_it_matched(
    bench, project, monkeypatch, saved
):
    def match_while_an_editor_saves(*arguments):
        (project / "f").write_text(saved)
        return match_edits(*arguments)

    (project / "f").write_text("old")
    monkeypatch.setattr("pi_rpc.tools.edit.match_edits", match_while_an_editor_saves)
    assert "just changed f" in await bench.error("edit", path="f", edits=edits(("old", "new")))
    assert (project / "f").read_text() == saved
