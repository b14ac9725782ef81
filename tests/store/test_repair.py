import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.store.repair import LinkCheck, with_sound_links, with_unique_ids
from pi_rpc.store.tree import positions_of
from tests.support.session_files import chain, compaction, entry

MISSING = object()


def sound_records():
    return [*chain("abc"), entry("compaction", "d", "b") | compaction("a"), *chain("ef")]


def checked(records):
    links = LinkCheck()
    for record in records:
        links.add(record)
    return links


def test_branches_roots_and_compactions_need_no_repair():
    links = checked(sound_records())
    assert links.is_sound
    assert links.positions == positions_of(sound_records())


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
    assert not checked(records).is_sound or (repaired, problems) == (records, [])
