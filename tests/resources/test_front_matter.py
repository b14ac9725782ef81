import pytest

from pi_rpc.resources.front_matter import split_front_matter

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(80))


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("key: Use when:  asked ", "Use when:  asked"),
        ("key: plain # note", "plain"),
        ('key: "a: \\"b\\""', 'a: "b"'),
        ("key: 'it''s'", "it's"),
        ("key: >\n  one\n  two", "one two"),
        ("key: |\n  one\n\n  ---\n  two", "one\n\n---\ntwo"),
        ("key: one\n  two", "one two"),
        ("key: Use when: asked\n  twice\n# note\nnext: 1", "Use when: asked twice"),
        ("other: a: b\nkey: 'quoted'", "quoted"),
        ("key: [focus]", "[focus]"),
        ("key: [file] [line]", "[file] [line]"),
        ("key: *Bold* start", "*Bold* start"),
        ("key: `code` start", "`code` start"),
        ('key: "Quoted" start', '"Quoted" start'),
        ("key:unspaced", "unspaced"),
        ("key:\tafter a tab", "after a tab"),
        ("key: 2024-13-45", "2024-13-45"),
        ("key: 007", "007"),
        ("key: no", "no"),
        ("key: null", ""),
        ("key: !!python/name:os.getcwd text", "text"),
        ("key: a\x01b", "a\x01b"),
        ("first: &shared text\nkey: *shared", "text"),
        ("key: top\nmetadata:\n  key: nested", "top"),
        ("  key: indented", "indented"),
        ('{"key": "flow"}', "flow"),
        ("key: one\n...\nother: two", "one"),
        pytest.param(f"{BOMB}key: *a80", "*a80", id="alias bomb"),
        pytest.param(f"deep: {'[' * 200_000}\nkey: 'kept'", "kept", id="deep nesting"),
    ],
)
def test_a_value_is_read_as_its_author_meant_it(header, value):
    fields, body = split_front_matter(f"---\n{header}\n---\n\nBody.\n")
    assert (fields["key"], body) == (value, "Body.")


@pytest.mark.parametrize(
    ("text", "fields", "body"),
    [
        ("\n--- \na: b\n---\t\nOne\n---\nTwo", {"a": "b"}, "One\n---\nTwo"),
        ("---\na: b\n---", {"a": "b"}, ""),
        ("---\n---\nBody", {}, "Body"),
        ("---\n# note\n---\nBody", {}, "Body"),
    ],
)
def test_the_block_ends_at_its_first_closing_line(text, fields, body):
    assert split_front_matter(text) == (fields, body)


@pytest.mark.parametrize(
    "text", ["", " Body\n", "---\na: b\nBody\n", "---\nProse.\n---\nMore", "---\n- a\n- b\n---\n"]
)
def test_text_without_front_matter_is_all_body(text):
    assert split_front_matter(text) == ({}, text)
