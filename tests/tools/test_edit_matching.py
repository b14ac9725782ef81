import re

from hypothesis import given, settings
from hypothesis import strategies as st

from pi_rpc.tools.diffs import diff_of
from pi_rpc.tools.edit_matching import Edit, TextReplacement, match_edits, replace
from pi_rpc.workspace.charsets import UTF_8

NOISE = [
    b"a",
    b" ",
    b"\t",
    b"\n",
    b"\r",
    b"\r\n",
    b"\xff",
    b"\xe2\x80",
    *map(str.encode, "é’“—ﬁ½\xa0\u2028\ufeff\u0301😀"),
]
# As the file has it, and as a model types it.
SPELLINGS = [
    ("b", "b"),
    ("’", "'"),
    ("”", '"'),
    ("–", "-"),
    ("ﬁ", "fi"),
    ("\xa0b", " b"),
    ("e\u0301", "é"),
    ("\r\n", "\n"),
    (" \t\n", "\n"),
    ("\rb", "\nb"),
]
noise = st.lists(st.sampled_from(NOISE)).map(b"".join)


@settings(max_examples=150)
@given(noise, st.lists(st.sampled_from(SPELLINGS)), noise)
def test_bytes_outside_the_match_never_change(before, spellings, after):
    real, typed = (f"<{''.join(pair[side] for pair in spellings)}>" for side in (0, 1))
    text = UTF_8.decode(before + real.encode() + after)
    replacements = match_edits(text, [Edit(typed, "NEW")])
    assert UTF_8.encode(replace(text, replacements)) == before + b"NEW" + after


@given(*[st.text("ab\n")] * 2)
def test_an_exact_match_becomes_exactly_the_new_text(old, new):
    text = f"\n{old}!"
    assert replace(text, match_edits(text, [Edit(f"{old}!", f"{new}!")])) == f"\n{new}!"


def apply_patch(text, patch):
    """Strictly: every count, line number and line of context must be right."""
    old, new, position = re.findall(r".*\n|.+", text), [], 0
    for hunk in re.split(r"(?m)^@@ ", patch)[1:]:
        header, _, body = hunk.partition("\n")
        rows = re.findall(r"(?m)^([-+ ])(.*\n)(\\ No newline at end of file\n)?", body)
        rows = [(sign, line[:-1] if unended else line) for sign, line, unended in rows]
        removed = [line for sign, line in rows if sign != "+"]
        added = [line for sign, line in rows if sign != "-"]
        old_first, old_count, new_first, new_count = map(int, re.findall(r"\d+", header))
        start = old_first - bool(old_count)
        new += old[position:start]
        assert start >= position
        assert (old[start : start + old_count], len(added)) == (removed, new_count)
        assert new_first - bool(new_count) == len(new)
        new += added
        position = start + old_count
    return "".join(new + old[position:])


@settings(max_examples=100)
@given(st.data())
def test_the_patch_turns_the_old_text_into_the_new(data):
    texts = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c", "\r\n", "d\n" * 9])).map("".join)
    text = data.draw(texts) + data.draw(st.sampled_from(["zz", "z\n"]))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(text)), min_size=2, max_size=8)))
    spans = zip(cuts[::2], cuts[1::2], strict=False)
    replacements = [TextReplacement(start, end, data.draw(texts)) for start, end in spans]
    new = replace(text, replacements)
    if new != text:
        assert apply_patch(text, diff_of("f", text, replacements).patch) == new


def test_distant_changes_in_a_large_repetitive_file_give_a_small_diff():
    text = "first\n" + "same\n" * 100_000 + "last\n"
    diff = diff_of("f", text, match_edits(text, [Edit("first", "1"), Edit("last", "2")]))
    same = " same\n" * 4
    assert diff.patch == (
        f"--- f\n+++ f\n@@ -1,5 +1,5 @@\n-first\n+1\n{same}"
        f"@@ -99998,5 +99998,5 @@\n{same}-last\n+2\n"
    )


def test_a_large_rewrite_is_shown_as_one_replaced_block():
    old, new = ("".join(f"{n}\n{mark}{n}\n" for n in range(5000)) for mark in "ab")
    diff = diff_of("f", old, [TextReplacement(0, len(old), new)])
    assert diff.patch.count("\n-") == 9999
    assert apply_patch(old, diff.patch) == new
