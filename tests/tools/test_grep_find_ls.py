import os
import subprocess

import anyio
import pytest

from pi_rpc.tools import grep_find_ls


def plant(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def tree(project):
    files = {
        ".gitignore": "build/\n",
        ".hidden.py": "needle\n",
        "build/out.py": "needle\n",
        "json.py": "raise SystemExit('the project was imported')",
        "src/Main.py": "one\r\nNeedle(2)\r\nthree\r\nfour\r\nneedle",
        "src/deep/notes.md": "needle é\n".encode("utf-16"),
        "src/image.bin": b"needle\0\0\0\0",
    }
    plant(project, files)
    os.mkfifo(project / "src/pipe")
    (project / "src/loop").symlink_to(project)


@pytest.mark.slow
@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        (
            {"pattern": "^needle"},
            [".hidden.py:1: needle", "src/Main.py:5: needle", "src/deep/notes.md:1: needle é"],
        ),
        (
            {"pattern": "NEEDLE(", "literal": True, "ignoreCase": True, "path": "src"},
            ["Main.py:2: Needle(2)"],
        ),
        ({"pattern": r"[[:digit:]]\)$", "glob": "*.{md,py}"}, ["src/Main.py:2: Needle(2)"]),
        ({"pattern": "needle", "glob": "!src"}, [".hidden.py:1: needle"]),
        ({"pattern": "needle", "path": "build"}, ["out.py:1: needle"]),
        (
            {"pattern": "eedle", "path": "src/Main.py", "context": 1},
            [
                "Main.py-1- one",
                "Main.py:2: Needle(2)",
                "Main.py-3- three",
                "Main.py-4- four",
                "Main.py:5: needle",
            ],
        ),
        ({"pattern": "absent"}, ["No matches."]),
    ],
)
async def test_grep_finds_lines_in_text_files_that_are_not_ignored(bench, arguments, lines):
    assert (await bench.text("grep", **arguments)).split("\n") == lines


@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    ("pattern", "paths"),
    [
        ("*.py", [".hidden.py", "json.py", "src/Main.py"]),
        ("{main,dee}*", ["src/Main.py", "src/deep/"]),
        ("MAIN*", ["No matches."]),
        ("./*.py", [".hidden.py", "json.py"]),
        ("src/**/*.md", ["src/deep/notes.md"]),
    ],
)
async def test_find_matches_names_or_paths(bench, pattern, paths):
    assert (await bench.text("find", pattern=pattern)).split("\n") == paths


async def test_ignore_files_mean_what_they_mean_to_git(bench, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    rules = "\ufeff*.log\r\n!keep.log\n/top\nbuild\nlib/**\n!lib/kept\ncache/  \n[z-a]\n\\#x\n# c\n"
    names = "a.log keep.log top s/top s/b.log build/x s/build/x lib/x lib/kept cache s/cache/x #x"
    plant(project, dict.fromkeys([*names.split(), "s/local", "w/a.py", "w/d/b.py", "w/d/c"], ""))
    nested = {"s/.gitignore": "!build\n", "w/.gitignore": "*\n!*/\n!*.py\n"}
    plant(project, {".gitignore": rules, ".git/info/exclude": "local\n", **nested})
    for path in (".", "s"):
        listed = subprocess.check_output(
            ["git", "ls-files", "-o", "--exclude-standard"], cwd=project / path, text=True
        )
        found = (await bench.text("find", pattern="*", path=path)).split("\n")
        assert sorted(name for name in found if not name.endswith("/")) == sorted(listed.split())


async def test_each_limit_is_noted_and_in_the_details(bench, project):
    plant(project, {"a": "x" * 600 + "\nx\n", "B/c": "x\n", "c": "x\n"})
    grep = await bench.run("grep", pattern="x", limit=2)
    assert grep.content[0]["text"].startswith(
        f"B/c:1: x\na:1: {'x' * 500}…\n\n[Stopped at 2 matches."
    )
    assert grep.details == {"matchLimitReached": 2, "linesTruncated": True}
    assert (await bench.run("find", pattern="*", limit=3)).details == {"resultLimitReached": 3}
    ls = await bench.run("ls", limit=2)
    assert ls.content[0]["text"] == "a\nB/\n\n[Stopped at 2 entries. Raise limit to see more.]"
    assert ls.details == {"entryLimitReached": 2}
    assert (await bench.run("ls", limit=3)).details is None


async def test_lines_are_numbered_across_a_long_file_and_output_is_capped(bench, project):
    plant(project, {"f": "x\r\n" * 200_000 + f"{'y' * 400}\n" * 200})
    result = await bench.run("grep", pattern="y|\r", limit=999)
    assert result.content[0]["text"].startswith("f:200001: y")
    assert result.details["truncation"]["truncatedBy"] == "bytes"


async def test_a_catastrophic_pattern_can_be_aborted_and_times_out(bench, project, monkeypatch):
    plant(project, {"f": "a" * 64 + "b"})
    with anyio.move_on_after(0.2) as scope:
        await bench.run("grep", pattern="(a+)+$")
    assert scope.cancelled_caught
    monkeypatch.setattr(grep_find_ls, "_TIME_LIMIT_SECONDS", 0.1)
    assert "Gave up after 0.1 s" in await bench.text("grep", pattern="(a+)+$")


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("grep", {"pattern": "f("}, "The pattern is invalid (missing ), unterminated"),
        (
            "grep",
            {"pattern": "x", "path": "gone"},
            "Cannot search gone: No such file or directory.",
        ),
        ("find", {"pattern": "[z-a]"}, "The glob is invalid (bad character range z-a)."),
        ("ls", {"path": "gone"}, "Cannot list gone: No such file or directory."),
    ],
)
async def test_a_search_that_cannot_be_made_says_why(bench, name, arguments, problem):
    assert problem in await bench.error(name, **arguments)


async def test_ls_copes_with_nothing_and_with_broken_links(bench, project):
    assert await bench.text("ls") == "[The directory is empty.]"
    (project / ".loop").symlink_to(".loop")
    assert await bench.text("ls", path="") == ".loop"
