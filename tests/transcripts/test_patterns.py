import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.testing.transcripts.generalize import Generalizer
from pi_rpc.testing.transcripts.patterns import Variables, check_placeholders, escape
from pi_rpc.types.usage import no_usage


def variables():
    return Variables({"project": "/scratch"})


@pytest.mark.parametrize(
    ("pattern", "value"),
    [
        ({"a": 1}, {"a": 1, "added": 2}),
        ({"a": 0}, {"a": 0.0}),
        ({"a": 0.3}, {"a": 0.1 + 0.2}),
        ({"a": "${absent}"}, {}),
        (["${run1}", "${run2}", "${run1}"], ["x", "y", "x"]),
        (["${entry1}", "${cursor1}"], ["x", "x"]),
        (["${run1}", "The run ${run1}."], ["x", "The run x."]),
        ("${project}/a.py", "/scratch/a.py"),
        ("echo ${HOME} ${$}{name} $5", "echo ${HOME} ${name} $5"),
        ({"$like": {"n": 1, "list": [1]}}, {"n": 2.5, "list": []}),
        ({"$includes": [{"a": 2}, {"a": 1}]}, [{"a": 1}, {"a": 3}, {"a": 2}]),
        (["${now}", "${date}", "${usage}"], [5, "2026-01-01T00:00:00.000Z", no_usage()]),
    ],
)
def test_a_pattern_matches(pattern, value):
    assert variables().match(pattern, value) == []


@pytest.mark.parametrize(
    ("pattern", "value", "path"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 2}}, ".a.b"),
        ({"a": None}, {}, ".a"),
        ({"a": 1}, {"a": True}, ".a"),
        ({"a": False}, {"a": 0}, ".a"),
        ({"a": 1}, {"a": "1"}, ".a"),
        ({"a": {}}, {"a": []}, ".a"),
        ({"a": "${absent}"}, {"a": None}, ".a"),
        ([1], [1, 2], ""),
        ([1, 2], [2, 1], "[0]"),
        (["${run1}", "${run1}"], ["x", "y"], "[1]"),
        (["${run1}", "${run2}"], ["x", "x"], "[1]"),
        ({"a": "${run1}"}, {}, ".a"),
        ({"a": "${run1}"}, {"a": None}, ".a"),
        ({"a": {"$like": "text"}}, {}, ".a"),
        ({"$like": {"n": 1}}, {"n": "1"}, ".n"),
        ({"$includes": [1, 1]}, [1], "[]"),
        ("${now}", "5", ""),
        ("${usage}", {**no_usage(), "cost": None}, ".cost"),
    ],
)
def test_a_difference_is_named_by_its_path(pattern, value, path):
    assert variables().match(pattern, value)[0].path == path


def test_a_failed_match_binds_nothing():
    known = variables()
    assert known.match(["${run1}", 1], ["x", 2])
    assert known.match("${run1}", "y") == []
    assert known.match("${run1}", "x")
    assert known.match("${run2}", "y")


@given(st.lists(st.sampled_from(["$", "{", "}", "${", "now", "project", "/app", "a", " "])))
def test_any_text_stays_text(pieces):
    text = "<" + "".join(pieces)
    generalizer = Generalizer()
    generalizer.add_place("/app", "${project}")
    for pattern in (escape(text), generalizer.portable(text)):
        check_placeholders(pattern, {"project"}, binds=False)
        assert Variables({"project": "/app"}).fill(pattern) == text


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("/a/b", "${project}"),
        ("file:///a/b/c.py", "file://${project}/c.py"),
        ("Look in /a/b.", "Look in ${project}."),
        ('{"text":"one\\n/a/b/c"}', '{"text":"one\\n${project}/c"}'),
        ("/a/bc /a/b-2 /x/a/b", "/a/bc /a/b-2 /x/a/b"),
        ("/a/b/.pi/x", "${agentDir}/x"),
    ],
)
def test_only_whole_paths_are_replaced_and_the_longest_first(text, pattern):
    generalizer = Generalizer()
    generalizer.add_place("/a/b", "${project}")
    generalizer.add_place("/a/b/.pi", "${agentDir}")
    generalizer.add_place("/", "${home}")
    assert generalizer.portable(text) == pattern
