import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pi_rpc.api.editor.lsp_types import ContentChange
from pi_rpc.server import text_changes
from pi_rpc.server.text_changes import apply_changes
from pi_rpc.workspace.positions import split_lines
from tests.support.editor import span

TEXTS = st.text("a\r\né", max_size=8)
PLACES = st.tuples(st.integers(0, 4), st.integers(0, 3))


def change(start, end, text):
    return ContentChange.model_validate({"range": span(*start, *end), "text": text})


def offset(text, line, column):
    lines = split_lines(text)
    if line >= len(lines):
        return len(text)
    return len("".join(lines[:line])) + min(column, len(lines[line].rstrip("\r\n")))


@settings(max_examples=200)
@given(TEXTS, st.lists(st.tuples(PLACES, PLACES, TEXTS), max_size=6))
@example("a\rb\nc", [((1, 0), (1, 1), ""), ((1, 0), (1, 0), "X")])
@example("a\nb", [((0, 1), (0, 1), "\r"), ((1, 0), (1, 0), "X")])
def test_many_changes_give_what_each_would_in_turn(text, steps):
    expected, changes = text, []
    for *places, new in steps:
        start, end = sorted(places)
        if start[0] <= len(split_lines(expected)):
            changes.append(change(start, end, new))
            kept = expected[: offset(expected, *start)], expected[offset(expected, *end) :]
            expected = new.join(kept)
    assert apply_changes(text, changes, "utf-16") == expected


def test_only_the_lines_that_change_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(text_changes, "MAX_REWRITTEN_CHARS", 1000)
    changes = [change((0, 0), (0, 1), "b")] * 100
    assert apply_changes("a\n" * 1000, changes, "utf-16") == "b\n" + "a\n" * 999
    with pytest.raises(ValueError, match="very long lines"):
        apply_changes("a" * 1000, changes, "utf-16")
