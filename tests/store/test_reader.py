"""A file opens with all that is intact, or is refused untouched."""

import codecs
import copy
import json
import os

import pytest

from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import InvalidSessionError, NotFoundError
from tests.support.histories import accepted
from tests.support.session_files import (
    chain,
    compaction,
    entry,
    header,
    jsonl,
    reply,
    said,
    talk,
    transcript,
    user,
    warnings_of,
)

A, B, C = chain("abc")
CLEAN = jsonl(header(), A, B, C)
CALL = {"type": "toolCall", "id": "c", "name": "read", "arguments": {}}
MALFORMED = "line 3 has malformed or unknown content"


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Open these bytes, add to them and open them again. Gives the first open's warnings."""
    monkeypatch.setattr(os, "fsync", lambda _: None)  # Hundreds of files, none of them precious.
    path = tmp_path / "session.jsonl"

    def check(data, expected):
        path.write_bytes(data)
        with SessionManager.open(path) as manager:
            assert transcript(manager) == list(expected)
            talk(manager, "next")
        assert path.read_bytes().startswith(data)
        with SessionManager.open(path) as reopened:
            assert transcript(reopened) == [*expected, "next"]
        return warnings_of(manager)

    return check


def refusal(path):
    before = path.read_bytes()
    with pytest.raises(InvalidSessionError) as caught:
        SessionManager.open(path)
    assert path.read_bytes() == before
    return caught.value


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        codecs.BOM_UTF8 + CLEAN,
        b"\n \n" + CLEAN.replace(b"\n", b"\n\t\r\n\n"),
        jsonl(header(), B, A, C),
        jsonl(header(cwd="~\0"), A, B, C),
        jsonl(header(), A, B | {"message": user("b", content=["b"])}, C),
    ],
)
def test_harmless_forms_open_without_a_word(check, data):
    assert check(data, "abc") == ""


@pytest.mark.parametrize("data", [b"", b"\n", codecs.BOM_UTF8])
def test_a_blank_file_becomes_a_session(check, data):
    assert check(data, "") == ""


@pytest.mark.slow
def test_a_file_cut_at_any_byte_keeps_every_whole_entry(check, tmp_path):
    data = jsonl(header(), *chain(["é", "b"])).replace(b"\\u00e9", "é".encode())
    header_end, *ends = (index for index, byte in enumerate(data) if byte == ord("\n"))
    for size in range(1, header_end):
        (tmp_path / "cut").write_bytes(data[:size])
        assert refusal(tmp_path / "cut").data["line"] == 1
    for size in range(header_end, len(data)):
        whole = sum(end <= size for end in ends)
        warnings = check(data[:size], "éb"[:whole])
        torn = b"\n" not in data[size - 1 : size + 1]
        assert (f"line {whole + 2} is damaged" in warnings) == torn


@pytest.mark.parametrize("index", range(4))
@pytest.mark.parametrize(
    "damage",
    [
        lambda line: line[:40],
        lambda line: line[40:],
        lambda line: b"\0" * len(line),
        lambda _: b"\xff\xfe\xfd",
        lambda _: b"null",
        lambda _: b'{"type":7}',
        lambda _: b'{"type":' * 5000,
    ],
)
def test_a_damaged_line_costs_only_its_own_entry(check, damage, index):
    lines = jsonl(*chain("abcd")).splitlines()
    lines[index] = damage(lines[index])
    warnings = check(jsonl(header(), *lines), "abcd"[:index] + "abcd"[index + 1 :])
    assert f"line {index + 2} is damaged" in warnings


@pytest.mark.parametrize(
    ("records", "expected", "warning"),
    [
        ([A, said("b", "gone"), C], "abc", "line 3 has lost its parent"),
        ([A, said("b", ["a"]), C], "abc", "line 3 has lost its parent"),
        ([A, said("b", "b"), C], "abc", "line 3 has a parent that does not precede it"),
        ([said("a", "c"), B, C], "abc", "line 2 has a parent that does not precede it"),
        ([said("a", "b"), said("b", "gone"), C], "abc", "cycle"),
        ([A, B, A, C, B], "abc", "line 4 repeats an earlier line"),
        (
            [A, B, said("a", "b", "again"), said("c", "a")],
            ["a", "b", "again", "c"],
            "line 2 has no",
        ),
        ([A, dict(reversed(A.items())), B], "ab", "line 2 has no id"),
        ([A, B | {"id": None}, C], "abc", "line 3 has no id"),
        ([A, B | {"message": 5}, C], "ac", "line 3 holds no message"),
        ([A, B | {"type": "massage"}, C], "ac", "line 3 holds no message"),
        ([A, header(id="other"), B], "ab", "line 3 is a second header"),
        ([A, jsonl(B)[:-30] + jsonl(C).strip()], "ac", "line 3 is damaged"),
        ([jsonl(A, B, C).replace(b"\n", b"\r")], "abc", "line 2 is damaged"),
        ([A, b"\0" * 99 + jsonl(B).strip(), C], "abc", "line 3 is damaged"),
        ([jsonl(A).replace(b'xt":"a', b'xt":"\xe9'), B], "\ufffdb", "line 2 is damaged"),
        ([A, *[b"junk"] * 30], "a", "10 more problems follow, from line 23"),
        ([A, B | {"message": user("b", content=[{"type": "text"}])}], ["a", ""], MALFORMED),
        ([A, B | {"message": user("b", content=["b", {"type": "audio"}])}], "ab", MALFORMED),
        ([A, B | {"message": user("b", content=7)}], ["a", ""], MALFORMED),
        ([A, B | {"message": reply("b", content=["b", CALL | {"arguments": 7}])}], "ab", MALFORMED),
        (
            [A, entry("compaction", "k", "a") | compaction("a") | {"summary": [7]}],
            ["", "a"],
            MALFORMED,
        ),
        (
            [A, B, said("c", "a"), entry("compaction", "k", "c") | compaction("b")],
            ["sum"],
            "line 5 keeps from an entry on another branch",
        ),
    ],
)
def test_damage_is_worked_around_and_named(check, records, expected, warning):
    assert warning in check(jsonl(header(), *records), expected)


@pytest.mark.parametrize("lost", ["b", "bc"])
def test_losing_the_boundary_of_a_compaction_does_not_lose_what_it_kept(check, lost):
    records = [b"junk" if record["id"] in lost else record for record in chain("abcde")]
    data = jsonl(header(), *records, entry("compaction", "k", "e") | compaction("b"))
    warnings = check(data, ["sum", *"bcde"[len(lost) :]])
    assert "line 7 has lost the first entry that it kept" in warnings


@pytest.mark.parametrize(("depth", "kept"), [(100, True), (101, False), (600, False)])
def test_arguments_too_deep_for_a_provider_do_not_fail_every_request(write, depth, kept):
    arguments = json.loads('{"a":' * depth + "0" + "}" * depth)
    message = reply("b", content=[CALL | {"arguments": arguments}])
    with SessionManager.open(write(header(), A, B | {"message": message})) as manager:
        (sent,) = accepted(manager.context.messages)["messages"][1]["content"]
        assert sent["input"] == (arguments if kept else {})
        assert (MALFORMED in warnings_of(manager)) != kept


def test_a_branch_from_an_entry_whose_id_was_reused_is_found_again(write, reopen):
    manager = SessionManager.open(write(header(), A, said("a", None, "usurper")))
    manager.branch(manager.get_entries()[0]["id"])
    talk(manager, "next")
    assert transcript(reopen(manager)) == ["a", "next"]


def test_entries_are_given_as_stored_and_links_as_repaired(write):
    with SessionManager.open(write(header(), A, C)) as manager:
        assert (manager.get_entries(), manager.parent_of("c")) == ([A, C], "a")


@pytest.mark.parametrize("value", [None, True, 7, "", [], {"a": []}])
def test_any_field_of_any_entry_may_hold_the_wrong_thing(write, value):
    records = [
        entry("model_change", "m", "a", provider="p", modelId="m"),
        entry("thinking_level_change", "t", "m", thinkingLevel="low"),
        entry("label", "l", "t", targetId="a", label="x"),
        entry("session_info", "n", "l", name="x"),
        entry("context_edit", "e", "n", targetId="a", replacement={"content": "x"}),
        entry("compaction", "k", "e") | compaction("a"),
    ]
    for index, name in [(index, name) for index, item in enumerate(records) for name in item]:
        odd = copy.deepcopy(records)
        odd[index][name] = value
        with SessionManager.open(write(header(), A, *odd, said("z", "k"))) as manager:
            fork = SessionManager.restore(manager.snapshot()).fork("z")
            assert manager.tree_nodes()[-1].preview == transcript(manager)[-1] == "z"
            assert transcript(fork) == transcript(manager)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (jsonl(header(version=99), A), "version is 99"),
        (jsonl(header(version="3")), "version is '3'"),
        (jsonl(header(id=5)), "starts with a header"),
        (jsonl(A, B), "starts with a header"),
        (b"# My notes\n" + CLEAN, "starts with a header"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (b"x" * 2_000_000, "too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_session_is_refused_untouched(tmp_path, agent_dir, data, cause):
    (tmp_path / "file").write_bytes(data)
    assert cause in refusal(tmp_path / "file").message
    assert list(agent_dir.iterdir()) == []


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_no_file_is_refused_at_once(tmp_path, make):
    make(tmp_path / "odd")
    with pytest.raises(InvalidSessionError, match="ordinary file"):
        SessionManager.open(tmp_path / "odd")


@pytest.mark.parametrize("name", ["typo.jsonl", "no/folder.jsonl", "nul\0"])
def test_a_mistyped_path_is_not_found_and_not_created(tmp_path, name):
    with pytest.raises(NotFoundError) as caught:
        SessionManager.open(tmp_path / name)
    assert (caught.value.data["kind"], list(tmp_path.iterdir())) == ("session", [])
