import pytest

from tests.support.editor import KEY, FakeEditor, failing, span

ASK = "client/diagnostics"
EDITED = "Edited a.txt; the first change is at line 1."


def error(line, message="bad name", **more):
    return {"range": span(line, 0, line, 1), "message": message, "severity": 1, **more}


async def said_after(project, before, after):
    """What the model is told of an edit that moves every line down by two."""
    editor, answers = FakeEditor(project, diagnostics=True).open("x\ny\n"), iter([before, after])

    def answer(params):
        assert params == {"uri": editor.uri}
        given = next(answers)
        return given(params) if callable(given) else {"diagnostics": given}

    editor.handlers[ASK] = answer
    said = await editor.edit("x\n", "new\nnewer\nx\n")
    assert said.startswith(EDITED)
    return said.partition("[The editor reports new errors:\n")[2].removesuffix("]").splitlines()


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ([], [error(0, source="lint", code=7)], ["line 1: lint 7: bad name"]),
        (None, [error(0, severity=None)], ["line 1: bad name"]),
        ([error(1)], [error(3)], []),
        ([error(1)], [error(0)], []),
        ([error(1)], [error(1), error(3)], ["line 2: bad name"]),
        ([error(1, "see line 1")], [error(3, "see line 3")], []),
        ([error(1)], [error(3, "other")], ["line 4: other"]),
        ([], [error(0, severity=2)], []),
        ([], [error(99, "two\n  lines")], ["line 100: two lines"]),
        ([], [error(0, "x" * 290 + KEY)], ["line 1: " + "x" * 290 + "[redacted …"]),
        ([], [error(0)] * 12, ["line 1: bad name"] * 10 + ["and 2 more"]),
    ],
)
async def test_only_errors_that_the_edit_introduced_are_shown(project, before, after, lines):
    assert await said_after(project, before, after) == lines


@pytest.mark.parametrize("bad", [failing, lambda _: None, lambda _: {}, [{"message": 1}], "none"])
async def test_with_no_usable_answer_the_edit_stands_and_nothing_is_blamed_on_it(project, bad):
    assert await said_after(project, bad, [error(0)]) == []
    assert await said_after(project, [], bad) == []


async def test_a_file_that_is_not_open_is_asked_about_too(project):
    editor = FakeEditor(project, diagnostics=True)
    editor.handlers[ASK] = lambda _: {"diagnostics": [error(0)] if editor.path.exists() else []}
    assert "line 1: bad name" in await editor.run("write", path="a.txt", content="x")
    assert editor.asked == [(ASK, {"uri": editor.uri})] * 2
