import re
import stat
import uuid

import pytest

from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import InvalidParamsError, InvalidRequestError, NotFoundError
from tests.support.session_files import (
    chain,
    compaction,
    entry,
    header,
    records_in,
    reply,
    said,
    talk,
    transcript,
    user,
)

MODEL = {"type": "model_change", "provider": "acme", "modelId": "two"}


def label(target, text):
    return {"type": "label", "targetId": target, "label": text}


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_a_session_is_named_and_placed_as_in_pi(agent_dir):
    manager = SessionManager.create("/srv/my proj:a.b")
    path = manager.session_file
    assert path.parent == agent_dir / "sessions" / "--srv-my proj-a.b--"
    assert re.fullmatch(rf"[\d-]{{10}}T[\d-]{{12}}Z_{manager.session_id}\.jsonl", path.name)
    assert uuid.UUID(manager.session_id).version == 7


def test_a_directory_too_deep_for_one_file_name_still_gets_a_folder(reopen):
    manager = SessionManager.create("/é" * 200)
    talk(manager, "q", "a")
    assert transcript(reopen(manager)) == ["q", "a"]


def test_a_session_that_has_seen_no_work_leaves_nothing(manager, agent_dir):
    manager.append(MODEL)
    manager.close()
    assert list(agent_dir.iterdir()) == []


@pytest.mark.parametrize("trigger", ["reply", "flush", "sync"])
def test_entries_are_held_until(manager, trigger):
    manager.append(MODEL)
    manager.append_message(user("q"))
    assert not manager.session_file.exists()
    if trigger == "reply":
        manager.append_message(reply("a"))
    else:
        getattr(manager, trigger)()
    assert records_in(manager.session_file) == [manager.header, *manager.get_entries()]


def test_all_that_the_store_creates_is_private(manager, agent_dir):
    with manager.fork(talk(manager, "q", "a")[1]):
        modes = {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in agent_dir.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


def test_an_entry_takes_its_reserved_id_once(manager):
    reserved = manager.reserve_id()
    assert manager.append(MODEL | {"id": "x", "parentId": "y"}, entry_id=reserved)["id"] == reserved
    assert manager.parent_of(reserved) is None
    with pytest.raises(InvalidParamsError, match="taken"):
        manager.append(MODEL, entry_id=reserved)


@pytest.mark.parametrize(
    "fields",
    [
        {"type": "custom", "data": object()},
        {"type": "custom", "data": nested(5000)},
        {"type": "session"},
        {"data": 1},
        compaction("nowhere"),
    ],
)
def test_what_cannot_be_stored_changes_nothing(manager, fields):
    talk(manager, "q", "a")
    before = manager.session_file.read_bytes()
    with pytest.raises(InvalidParamsError):
        manager.append(fields, keep_on_failure=True)
    assert manager.to_jsonl() == manager.session_file.read_bytes() == before


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (nested(200), nested(200)),
        ("cut \ud83d \u2028\r\n", "cut \ud83d \u2028\r\n"),
        ({1: (float("nan"),)}, {"1": [None]}),
    ],
)
def test_a_value_is_the_same_before_and_after_a_reopen(manager, reopen, given, kept):
    manager.append_message(reply("a", extra=given))
    restored = SessionManager.restore(manager.snapshot())
    for holder in (manager, restored, reopen(manager)):
        assert holder.context.messages[0]["extra"] == kept


def test_history_does_not_follow_the_state_that_it_was_given(manager):
    state = ["first"]
    message = user("done", role="toolResult", details=state)
    assert manager.append_message(message)["message"] is message
    custom = manager.append({"type": "custom", "customType": "todo", "data": state})
    state.append("second")
    assert custom["data"] == manager.context.messages[0]["details"] == ["first"]


def test_a_custom_message_is_stored_as_pi_stores_it(manager):
    stored = manager.append_message(user("note", role="custom", customType="x", display=False))
    assert stored["type"] == "custom_message"
    assert set(stored) == {
        "type",
        "id",
        "parentId",
        "timestamp",
        "customType",
        "content",
        "display",
    }
    assert transcript(manager) == ["note"]


def test_unknown_entries_and_fields_are_kept(write):
    records = [header(mood="calm"), entry("hologram", "h", None, x=1), said("a", "h") | {"y": 2}]
    path = write(*records)
    with SessionManager.open(path) as manager, manager.fork("a") as fork:
        assert manager.to_jsonl() == path.read_bytes()
        assert fork.get_entries() == records[1:]
        assert manager.diagnostics == []


def test_the_last_name_and_label_win_on_any_branch(manager, reopen):
    first, second = talk(manager, "q", "a")
    for fields in (label(first, "old"), label(second, "gone"), label(second, "")):
        manager.append(fields)
    manager.append({"type": "session_info", "name": " two\r\nlines "})
    manager.branch(first)
    manager.append(label(first, "new"))
    for holder in (manager, reopen(manager)):
        assert (holder.name, holder.labels) == ("two lines", {first: "new"})


@pytest.mark.parametrize("index", [0, None])
def test_a_marked_move_survives_a_restart(manager, reopen, index):
    ids = talk(manager, "q", "a")
    target = None if index is None else ids[index]
    manager.branch(target)
    manager.mark_leaf()
    manager.mark_leaf()
    assert [stored["type"] for stored in manager.get_entries()] == ["message", "message", "custom"]
    assert manager.leaf_id == reopen(manager).leaf_id == target


def test_a_marker_stands_for_its_parent_even_after_pi_hangs_entries_on_it(write):
    marker = entry("custom", "m", "b", customType="pi-rpc.leaf")
    tag = entry("label", "l", "d", targetId="m", label="here")
    with SessionManager.open(
        write(header(), *chain("abc"), marker, said("d", "m"), tag)
    ) as manager:
        assert [stored["id"] for stored in manager.get_branch()] == list("abdl")
        assert (manager.parent_of("d"), manager.parent_of("m")) == ("b", "a")
        assert manager.get_entry("m")["id"] == "b"
        assert manager.kept_boundary("d") == "d"
        assert [stored["id"] for stored in manager.get_entries("c", 2)] == ["m", "d"]
        nodes = [(node.id, node.parent_id, node.label) for node in manager.tree_nodes()]
        assert nodes[1:4] == [("b", "a", "here"), ("c", "b", None), ("d", "b", None)]
        manager.branch("m")
        assert manager.leaf_id == "b"


@pytest.mark.parametrize(
    "method",
    ["get_entry", "get_entries", "get_branch", "parent_of", "branch", "fork", "kept_boundary"],
)
def test_an_unknown_entry_is_not_found(manager, method):
    with pytest.raises(NotFoundError) as caught:
        getattr(manager, method)("nope")
    assert caught.value.data == {"kind": "entry", "id": "nope"}


def test_a_boundary_steps_back_over_silent_entries_but_not_over_a_compaction(manager):
    manager.append(compaction(talk(manager, "q", "a")[0]))
    first_silent = manager.append(MODEL)["id"]
    manager.append(MODEL)
    assert manager.kept_boundary(talk(manager, "next")[0]) == first_silent


def test_a_node_shows_the_start_of_its_entry_on_one_line(manager):
    manager.append(MODEL)
    manager.append_message(user("two\n lines " + "x" * 500))
    manager.append_message(reply("", content=[{"type": "toolCall", "id": "c", "name": "read"}]))
    model, prompt, call = (node.to_json() for node in manager.tree_nodes())
    assert (model["parentId"], model["preview"], "role" in model) == (None, "acme/two", False)
    assert prompt["preview"] == "two lines " + "x" * 109 + "…"
    assert (call["role"], call["preview"]) == ("assistant", "read")


def test_a_fork_over_labels_and_a_compaction_has_the_same_context(manager, reopen):
    first, _ = talk(manager, "q1", "a1")
    boundary = manager.append(label(first, "old"))["id"]
    talk(manager, "q2", "a2")
    target = manager.append(compaction(boundary))["id"]
    talk(manager, "later")
    manager.append(label(first, "new"))
    before = manager.session_file.read_bytes()
    fork = reopen(manager.fork(target))
    assert transcript(fork) == ["sum", "q2", "a2"]
    assert (fork.labels, fork.diagnostics) == ({first: "new"}, [])
    assert fork.header["parentSession"] == str(manager.session_file)
    assert fork.session_file.parent == manager.session_file.parent
    assert manager.session_file.read_bytes() == before


def test_a_fork_has_a_file_as_soon_as_it_holds_a_message(manager):
    model = manager.append(MODEL)["id"]
    with manager.fork(talk(manager, "q")[0]) as fork, manager.fork(model) as empty:
        assert len(records_in(fork.session_file)) == 3
        assert not empty.session_file.exists()
        talk(empty, "other", "a")
        assert len(records_in(empty.session_file)) == 4


def test_a_memory_session_and_its_fork_never_touch_the_disk(agent_dir):
    with SessionManager.in_memory() as manager, manager.fork(talk(manager, "q", "a")[0]) as fork:
        fork.flush()
    assert (fork.session_file, transcript(fork), list(agent_dir.iterdir())) == (None, ["q"], [])


def test_a_snapshot_is_out_of_everyones_reach(manager):
    manager.branch(talk(manager, "q", "a")[0])
    snapshot = manager.snapshot()
    talk(manager, "later")
    snapshot.entries[0]["message"]["content"].clear()
    restored = SessionManager.restore(snapshot)
    assert (restored.session_id, restored.session_file) == (manager.session_id, None)
    assert (transcript(restored), len(restored.get_entries())) == (["q"], 2)


def test_an_export_opens_on_the_same_leaf(manager, write):
    manager.branch(talk(manager, "q", "a")[0])
    with SessionManager.open(write(manager.to_jsonl())) as copy:
        assert (copy.leaf_id, copy.context) == (manager.leaf_id, manager.context)
    assert len(manager.get_entries()) == 2


def test_a_given_cwd_is_not_written(write, project, reopen):
    manager = SessionManager.open(write(header()), cwd=project)
    talk(manager, "q")
    assert (manager.cwd, str(reopen(manager).cwd)) == (project, "/p")


def test_a_closed_session_refuses_writes(manager):
    talk(manager, "q", "a")
    manager.close()
    with pytest.raises(InvalidRequestError, match="closed"):
        talk(manager, "late")
    assert transcript(manager) == ["q", "a"]


@pytest.mark.slow
def test_a_chain_of_120_000_entries_needs_no_recursion(write):
    line = b'{"type":"custom","id":"%d","parentId":"%d"}'
    lines = (line % (number, number - 1) for number in range(1, 120_000))
    with SessionManager.open(write(header(), said("0", None), *lines)) as manager:
        assert transcript(manager) == ["0"]
        assert len(manager.get_branch()) == 120_000
        assert manager.kept_boundary("119999") == "1"
        with manager.fork(manager.leaf_id) as fork:
            assert len(fork.get_entries()) == 120_000
