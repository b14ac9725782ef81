import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pi_rpc.api.editor.lsp_types import ContentChange
from pi_rpc.api.editor.text_edits import text_edits
from pi_rpc.server.text_changes import apply_changes
from tests.support.editor import applied, span

PIECES = ["a", "b", "é", "😀", "😁", "\r\n", "\n", "\r", "\f", "\u2028", "\x85", "line\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)


def edits_of(old, new, encoding="utf-16"):
    return [each.to_json() for each in text_edits(old, new, encoding)]


@settings(max_examples=150)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS), max_size=3))
@example([("a\r", "\n", "b")])
@example([("a", "\r", ""), ("\nb", "", "")])
def test_our_ranges_give_the_new_text_in_every_encoding(parts):
    old = "".join(kept + before for kept, before, _ in parts)
    new = "".join(kept + after for kept, _, after in parts)
    for encoding in ("utf-8", "utf-16", "utf-32"):
        edits, synced = edits_of(old, new, encoding), old
        assert applied(old, edits, encoding) == new
        for edit in reversed(edits):  # As an editor reports them back.
            change = ContentChange.model_validate({"range": edit["range"], "text": edit["newText"]})
            synced = apply_changes(synced, [change], encoding)
        assert synced == new


@pytest.mark.parametrize(
    ("old", "new", "edits"),
    [
        ("same\n", "same\n", []),
        ("😀 one\n", "😀 ore\n", [(span(0, 4, 0, 5), "r")]),
        ("😀", "😁", [(span(0, 0, 0, 2), "😁")]),
        ("a\nb\nc\n", "A\nb\nC\n", [(span(0, 0, 0, 1), "A"), (span(2, 0, 2, 1), "C")]),
        ("a\r\nb", "a\nb", [(span(0, 1, 1, 0), "\n")]),
        ("a\fb\u2028c\nd", "a\fb\u2028c\nD", [(span(1, 0, 1, 1), "D")]),
        ("a\r\n", "a\r\nb\r\n", [(span(0, 1, 0, 1), "\r\nb")]),
    ],
)
def test_ranges_cover_only_what_changed(old, new, edits):
    assert [(each["range"], each["newText"]) for each in edits_of(old, new)] == edits


def test_a_long_file_gets_small_ranges_for_few_changes_and_one_for_very_many():
    lines = [f"line {number}\n" for number in range(20_000)]
    old = "".join(lines)
    assert len(edits_of(old, "".join(["first\n", *lines[1:-1], "last\n"]))) == 2
    new = old.replace("0\n", "x\n")
    edits = edits_of(old, new)
    assert (len(edits), applied(old, edits)) == (1, new)
