"""Old and damaged files become valid trees."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.store.manager import SessionManager
from pi_rpc.store.migrate_and_repair import sound_tree, with_sound_links, with_unique_ids
from pi_rpc.store.tree import positions_of
from pi_rpc.types.errors import StorageFailedError
from tests.support.disks import files_limited_to
from tests.support.session_files import (
    TIME,
    chain,
    compaction,
    entry,
    header,
    records_in,
    transcript,
    user,
)

MISSING = object()

HOOK = user("hook", role="hookMessage", customType="x", display=True)
VERSION_1 = [
    {"type": "session", "id": "old", "timestamp": TIME, "cwd": "/p", "provider": "acme"},
    *({"type": "message", "timestamp": TIME, "message": m} for m in (user("a"), user("b"), HOOK)),
    {"type": "compaction", "timestamp": TIME, "summary": "sum", "firstKeptEntryIndex": 2},
]
VERSION_2 = [header(version=2), *chain("b"), chain("bh")[1] | {"message": HOOK}]


@pytest.mark.parametrize(
    ("records", "version", "expected"),
    [(VERSION_1, 1, ["sum", "b", "hook"]), (VERSION_2, 2, ["b", "hook"])],
)
def test_an_old_file_is_replaced_and_its_original_kept(write, reopen, records, version, expected):
    path = write(*records, b"torn")
    original = path.read_bytes()
    manager = SessionManager.open(path)
    assert transcript(manager) == expected
    assert manager.context.messages[-1]["role"] == "custom"
    assert records_in(path) == [records[0] | {"version": 3}, *manager.get_entries()]
    assert path.with_suffix(f".jsonl.v{version}.bak").read_bytes() == original
    assert (reopen(manager).context, reopen(manager).diagnostics) == (manager.context, [])


def test_a_number_that_json_cannot_write_means_the_same_after_migration(write, reopen):
    result = b'{"type":"message","message":{"role":"toolResult","isError":1e999}}'
    manager = SessionManager.open(write(header(version=1), result))
    assert reopen(manager).context == manager.context


def test_an_earlier_original_is_not_overwritten(write, tmp_path):
    (tmp_path / "session.jsonl.v1.bak").write_text("precious")
    SessionManager.open(write(*VERSION_1)).close()
    assert (tmp_path / "session.jsonl.v1.bak").read_text() == "precious"
    assert records_in(tmp_path / "session.jsonl.v1-2.bak") == VERSION_1


@pytest.mark.parametrize("room", [0.5, 1], ids=["for half the copy", "for the copy alone"])
def test_a_migration_that_fails_leaves_only_the_original(write, room):
    path = write(*VERSION_1)
    with pytest.raises(StorageFailedError), files_limited_to(int(path.stat().st_size * room)):
        SessionManager.open(path)
    assert (list(path.parent.iterdir()), records_in(path)) == ([path], VERSION_1)
    with SessionManager.open(path) as manager:
        assert transcript(manager) == ["sum", "b", "hook"]


def sound_records():
    return [*chain("abc"), entry("compaction", "d", "b") | compaction("a"), *chain("ef")]


def test_branches_roots_and_compactions_need_no_repair():
    tree = sound_tree(sound_records())
    assert {id: tree.position(id) for id in "abcdef"} == positions_of(sound_records())
    assert [each["id"] for each in tree.notable_ancestry("d")] == ["d"]


@pytest.mark.parametrize("field", ["id", "parentId", "firstKeptEntryId"])
@given(st.integers(0, 5), st.sampled_from([*"abcdefz", "", None, 1, [], MISSING]))
def test_what_the_check_passes_a_repair_would_leave_alone(field, index, value):
    records, lines, problems = sound_records(), list(range(6)), []
    records[index][field] = value
    if value is MISSING:
        del records[index][field]

    def report(line, problem):
        problems.append(problem)

    repaired = with_sound_links(*with_unique_ids(records, lines, report), report)
    assert sound_tree(records) is None or (repaired, problems) == (records, [])
