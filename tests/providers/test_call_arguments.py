import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.providers.call_arguments import read_arguments


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("one\ntwo\tthree", "one\ntwo\tthree"),
        (r"grep '\d+\.\s' a", r"grep '\d+\.\s' a"),
        (r"import re\nif x:\n\tre.match(\"\d\")\n", 'import re\nif x:\n\tre.match("\\d")\n'),
        (r"\\s\d", r"\s\d"),
        (r"C:\Users\me", r"C:\Users\me"),
        (r"\user \u00e9", "\\user é"),
        ("a \\\n  b", "a \\\n  b"),
        ("x,]\n", "x,]\n"),
    ],
)
def test_a_slip_whose_meaning_is_sure_is_mended(written, meant):
    assert read_arguments(f'{{"a": "{written}", "b": "\\b"}}') == {"a": meant, "b": "\b"}


@pytest.mark.parametrize(
    "written",
    [r"\bword\d", r"C:\dir\new", r"src\lib\test", r"\alpha \frac", r"it\'s", 'print(\\"\\n\\")\n'],
)
def test_a_string_that_can_be_read_in_two_ways_is_refused(written):
    with pytest.raises(ValueError, match="not valid JSON"):
        read_arguments(f'{{"a": "{written}"}}')


@pytest.mark.parametrize(
    "written",
    [r"src\utils\new.py", r"\newcommand{\vec}", r"\alpha + \nu", r"r'\d+[^\n]'", r"r'(\d)\n'"],
)
def test_what_looks_like_a_line_break_beside_a_stray_backslash_is_refused(written):
    with pytest.raises(ValueError, match="not valid JSON"):
        read_arguments(f'{{"a": "{written}"}}')


@pytest.mark.parametrize("text", ['{"a": [1,],}', json.dumps('{"a": [1]}')])
def test_a_last_comma_and_a_second_encoding_are_undone(text):
    assert read_arguments(text) == {"a": [1]}


@pytest.mark.slow
@given(st.dictionaries(st.text(), st.text() | st.lists(st.integers()), min_size=1), st.data())
def test_arguments_that_were_cut_off_are_never_completed(arguments, data):
    text = json.dumps(arguments)
    assert read_arguments(text) == arguments
    with pytest.raises(ValueError, match="cut off"):
        read_arguments(text[: data.draw(st.integers(1, len(text) - 1))])
