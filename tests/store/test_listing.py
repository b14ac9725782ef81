import os
import stat
from pathlib import Path

import pytest

from pi_rpc.store import listing
from pi_rpc.store.import_and_trash import trash_session
from pi_rpc.store.layout import project_folder
from pi_rpc.store.listing import find_session, latest_session, list_sessions
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import NotFoundError
from tests.support.session_files import TIME, TIME_MS, entry, header, jsonl, reply, talk, user

HERE = Path("/a/b")


@pytest.fixture
def store(agent_dir):
    def store(session_id, *messages, cwd=HERE, folder=None, name=None, **fields):
        folder = folder or project_folder(agent_dir, cwd)
        folder.mkdir(parents=True, exist_ok=True)
        entries = [entry("message", f"m{n}", None, message=m) for n, m in enumerate(messages)]
        named = entry("session_info", "n", None, name=name)
        path = folder / f"{session_id}.jsonl"
        path.write_bytes(jsonl(header(id=session_id, cwd=str(cwd), **fields), *entries, named))
        return path

    return store


@pytest.fixture
def scope(agent_dir):
    return {"agent_dir": agent_dir, "session_dir": None, "cwd": HERE}


def ids(scope, **changes):
    return [summary.session_id for summary in list_sessions(**scope | changes)]


def test_a_summary_has_the_fields_of_the_protocol(store, scope):
    messages = (user("", role="system"), user("x" * 600), reply("a", timestamp=TIME_MS + 1000))
    path = store("one", *messages, name="Fix", parentSession="/old.jsonl")
    assert [summary.to_json() for summary in list_sessions(**scope)] == [
        {
            "sessionId": "one",
            "path": str(path),
            "cwd": "/a/b",
            "name": "Fix",
            "created": TIME,
            "modified": "2026-01-02T03:04:06.678Z",
            "messageCount": 2,
            "firstMessage": "x" * 500,
            "parentSession": "/old.jsonl",
            "open": False,
        }
    ]


def test_a_project_lists_its_own_sessions_newest_first(store, scope):
    store("new", user("", timestamp=TIME_MS + 3))
    store("old", user("", timestamp=TIME_MS + 1))
    store("same-folder", user("", timestamp=TIME_MS + 2), cwd="/a-b")
    store("elsewhere", cwd="/c")
    assert ids(scope) == ["new", "old"]
    assert ids(scope, cwd=None) == ["new", "same-folder", "old", "elsewhere"]


def test_a_session_moved_to_a_projects_folder_belongs_to_it(store, scope, agent_dir):
    store("moved", cwd="/old/place", folder=project_folder(agent_dir, HERE))
    assert ids(scope) == ["moved"]


def test_a_project_is_the_same_through_a_symlink(store, scope, project, tmp_path):
    store("real", cwd=project)
    (tmp_path / "link").symlink_to(project)
    assert ids(scope, cwd=tmp_path / "link") == ["real"]


def test_a_flat_folder_is_filtered_by_cwd(store, scope, tmp_path):
    store("here", folder=tmp_path)
    store("there", cwd="/c\0", folder=tmp_path)
    assert ids(scope, session_dir=tmp_path) == ["here"]
    assert ids(scope, session_dir=tmp_path, cwd=None) == ["there", "here"]


@pytest.mark.parametrize(
    ("query", "expected"),
    [("STRASSE", ["one"]), ("parser", ["one"]), ("TWO", ["two"]), ("fine", ["two"]), (".*", [])],
)
def test_a_query_matches_name_id_and_text_in_any_case(store, scope, query, expected):
    store("one", user("Straße \ud83d"), name="The Parser")
    store("two", user("q"), reply("Fine."))
    assert ids(scope, query=query) == expected


def test_bad_and_old_files_are_neither_fatal_nor_touched(store, scope):
    old = store("old", user("", timestamp=10**30), version=1, timestamp=5, parentSession=7)
    before, folder = old.read_bytes(), old.parent
    store("future", version=99)
    (folder / "junk.jsonl").write_bytes(b"\xff")
    (folder / "empty.jsonl").touch()
    (folder / "folder.jsonl").mkdir()
    (folder / "dangling.jsonl").symlink_to("nowhere")
    (folder.parent / "stray").touch()
    os.mkfifo(folder / "pipe.jsonl")
    assert ids(scope, cwd=None) == ids(scope, query="OLD") == ["old"]
    assert latest_session(**scope) == find_session("o", **scope) == old
    assert old.read_bytes() == before


@pytest.mark.parametrize("query", [None, "one"])
def test_only_files_that_changed_are_read_again(store, scope, monkeypatch, query):
    path, _ = store("one"), store("two")
    list_sessions(**scope, query=query)
    read, read_session = set(), listing.read_session
    monkeypatch.setattr(listing, "read_session", lambda p: read.add(p) or read_session(p))
    with SessionManager.open(path) as manager:
        talk(manager, "q")
        assert max(found.message_count for found in list_sessions(**scope, query=query)) == 1
    assert read == {path}


@pytest.mark.parametrize("spoil", [lambda data: data.replace(b"Fix", b"Fax"), lambda _: b""])
def test_the_cache_is_private_and_disposable(store, scope, agent_dir, spoil):
    store("one", name="Fix")
    expected = list_sessions(**scope)
    (cache,) = (agent_dir / "pi-rpc" / "cache").iterdir()
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    cache.write_bytes(spoil(cache.read_bytes()))
    assert list_sessions(**scope) == expected
    cache.unlink()
    cache.mkdir()
    assert list_sessions(**scope) == expected


def test_a_deleted_sessions_text_leaves_the_caches(store, scope, agent_dir):
    deleted = store("one", user("a secret"))
    store("two", user("a greeting"))
    assert ids(scope, query="secret") == ["one"]
    trash_session(deleted, agent_dir=agent_dir)
    caches = [each.read_text() for each in (agent_dir / "pi-rpc" / "cache").iterdir()]
    assert [("secret" in each, "greeting" in each) for each in caches] == [(False, True)] * 2


@pytest.mark.parametrize(
    ("reference", "expected"),
    [("abc1", "abc1"), ("abd", "abd1"), ("x", "x1"), ("x2", "x2"), ("z", "z1"), ("abc", "abc")],
)
def test_an_id_is_found_whole_or_by_its_start(store, scope, reference, expected):
    for session_id in ("abc1", "abd1", "x1"):
        store(session_id)
    for session_id in ("abc", "x2", "z1"):
        store(session_id, cwd="/c")
    assert find_session(reference, **scope).stem == expected


@pytest.mark.parametrize("reference", ["ab", "", "*", "ab?1", "../--a-b--/abc1", "\0", "x" * 5000])
def test_an_ambiguous_or_odd_id_is_not_found(store, scope, reference):
    store("abc1")
    store("abd1")
    with pytest.raises(NotFoundError) as caught:
        find_session(reference, **scope)
    assert ("2 ids start like that" in caught.value.message) == (reference == "ab")


def test_a_path_is_relative_to_the_cwd(store, scope, project):
    path = store("one", folder=project.parent)
    assert find_session("../one.jsonl", **scope | {"cwd": project}) == path


def test_the_latest_session_is_the_last_written(store, scope):
    assert latest_session(**scope) is None
    latest = store("a")
    os.utime(store("b", user("", timestamp=TIME_MS + 9)), (0, 0))
    assert latest_session(**scope) == latest
