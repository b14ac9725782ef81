from pathlib import Path

import pytest

from pi_rpc.resources.loader import Resources
from pi_rpc.resources.templates import PromptTemplate
from tests.support.resource_files import SAVED_FORMS, names, put


def expand(body, text):
    return Resources(templates=[PromptTemplate("t", "", None, Path("t.md"), body)]).expand(text)


@pytest.mark.parametrize(
    ("body", "expanded"),
    [
        ("$1|$3|$4|$0|$10", "a|c|||"),
        ("$@|$ARGUMENTS", "a b c|a b c"),
        ("${1:-x}|${4:-x $1}|${@:-x}|${ARGUMENTS:-x}", "a|x $1|a b c|a b c"),
        ("${@:2}|${@:2:1}|${@:0:2}|${@:1:0}|${@:9}", "b c|b|a b||"),
        ("${1}|$HOME|$|$$1", "${1}|$HOME|$|$a"),
        pytest.param("$" + "9" * 5000, "$" + "9" * 5000, id="a huge position"),
    ],
)
def test_placeholders_are_filled(body, expanded):
    assert expand(body, "/t a b c") == expanded


@pytest.mark.parametrize(
    ("typed", "expanded"),
    [
        ("", "none|"),
        ("\na\n\tb", "a|b"),
        (""" "a b" 'c d'""", "a b|c d"),
        (""" don't "x""", "don't|\"x"),
        (' x"a b"', 'x"a|b"'),
        (' "a"b c', "ab|c"),
        (' "" b', "none|b"),
        (r' "a \"q\" \n" z', r'a "q" \n|z'),
        (r' "a\" b', r'"a\"|b'),
        (r" $2 \1", r"$2|\1"),
    ],
)
def test_arguments_are_split_as_in_pi(typed, expanded):
    assert expand("${1:-none}|$2", f"/t{typed}") == expanded


@pytest.mark.parametrize("text", ["", "/", "t", " /t", "/tt", "/t/file", "/skill:t", "see /t"])
def test_other_text_passes_through(text):
    assert expand("body", text) == text


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_FORMS)
def test_a_template_loads_however_it_was_saved(load, agent_dir, encoding, line_end):
    text = "---\ndescription: Café\nargument-hint: [focus]\n---\nOne $1\nTwo\n"
    path = put(agent_dir / "prompts/review.md", text, encoding, line_end)
    assert load().templates == [PromptTemplate("review", "Café", "[focus]", path, "One $1\nTwo")]


def test_the_first_line_describes_a_template_that_has_no_description(load, agent_dir):
    put(agent_dir / "prompts/long.md", "\n\n" + "x" * 61)
    put(agent_dir / "prompts/short.md", "First\nSecond")
    assert [template.description for template in load().templates] == ["x" * 60 + "...", "First"]


def test_only_a_listed_folder_is_searched_below_its_top(load, agent_dir):
    for name in ("prompts/a.md", "prompts/sub/b.md", "prompts/c.txt", "more/sub/d.md"):
        put(agent_dir / name)
    put(agent_dir / "settings.json", {"prompts": ["more"]})
    assert names(load().templates) == ["d", "a"]
