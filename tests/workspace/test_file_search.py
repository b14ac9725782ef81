import os
import shutil

import pytest

from pi_rpc.workspace import file_search
from pi_rpc.workspace.file_search import search_files

FILES = ["src/parser.py", "src/parser_test.py", "docs/Old Parser.md", "parser/a.py", "parts/user.c"]


def make(project, *names):
    for name in names:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).touch()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("parser", FILES),
        ("srcpt", ["src/parser_test.py"]),
        ("OLD docs", ["docs/Old Parser.md"]),
        ("./parser/", ["parser/a.py"]),
        ("uesr.c", ["parts/user.c"]),
        ("zzz", []),
        ("\ud83d[*", []),
    ],
)
def test_the_best_match_comes_first(project, query, expected):
    make(project, *FILES)
    assert search_files(project, query, 50) == expected
    assert search_files(project, query, 1) == expected[:1]


@pytest.mark.parametrize("trusts_times", [False, True])
def test_each_search_sees_new_files_and_new_ignore_rules(project, monkeypatch, trusts_times):
    def everything():
        if trusts_times:  # The times are made to differ, as they would after a tick.
            for path in [project, *project.rglob("*")]:
                status = path.lstat()
                if status.st_mtime_ns > 10**12:
                    os.utime(path, ns=(0, next(ticks)), follow_symlinks=False)
        return search_files(project, "", 50)

    ticks = iter(range(1, 1000))
    if trusts_times:
        monkeypatch.setattr(file_search, "_TICK_NS", 0)
    make(project, "a/b/one", ".git/HEAD", ".git/info/exclude")
    assert everything() == ["a/b/one"]
    make(project, "a/b/two", "c/three")
    (project / "loop").symlink_to(project)
    assert everything() == ["c/three", "a/b/one", "a/b/two"]
    (project / ".gitignore").write_text("one\n")
    assert everything() == [".gitignore", "c/three", "a/b/two"]
    (project / ".gitignore").write_text("two\n")
    (project / ".git/info/exclude").write_text(".gitignore\n")
    shutil.rmtree(project / "c")
    assert everything() == ["a/b/one"]
    shutil.rmtree(project)
    assert search_files(project, "", 50) == []
