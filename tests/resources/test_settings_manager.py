import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.resources.settings import Settings
from pi_rpc.resources.settings_manager import SettingsManager
from tests.support.resource_files import SAVED_FORMS, only_message, put


@pytest.fixture
def user_file(agent_dir):
    return agent_dir / "settings.json"


@pytest.fixture
def layered(project, user_file):
    def layered(user, in_project=None, *, trusted=True):
        put(user_file, user)
        put(project / ".pi/settings.json", in_project or {})
        manager = SettingsManager(project)
        manager.reload(project_trusted=trusted)
        return manager

    return layered


def test_without_files_the_defaults_are_pis(project):
    manager = SettingsManager(project)
    compaction, retry = manager.current.compaction, manager.current.retry
    assert (compaction.reserve_tokens, compaction.keep_recent_tokens) == (16384, 20000)
    assert (retry.max_retries, retry.base_delay_ms, retry.provider.max_retries) == (3, 2000, 0)
    assert (manager.current, manager.diagnostics) == (Settings(), [])


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_FORMS)
def test_settings_load_however_they_were_saved(project, user_file, encoding, line_end):
    put(user_file, '{ // mine\n "defaultModel": "café", /* x */\n}\n', encoding, line_end)
    manager = SettingsManager(project)
    assert (manager.current.default_model, manager.diagnostics) == ("café", [])


def test_a_trusted_project_merges_deeply_and_only_resource_lists_add_up(layered):
    current = layered(
        {"retry": {"maxRetries": 7, "baseDelayMs": 1}, "enabledModels": ["a"], "skills": ["u"]},
        {"retry": {"baseDelayMs": 2}, "enabledModels": ["b"], "skills": ["p"]},
    ).current
    assert (current.retry.max_retries, current.retry.base_delay_ms) == (7, 2)
    assert (current.enabled_models, current.skills) == (["b"], ["p", "u"])


def test_nothing_of_an_untrusted_project_takes_effect(layered, project):
    manager = layered({}, {"sessionDir": "/x", "shellPath": "/y", "retry": 5})
    manager.reload(project_trusted=False)
    assert (manager.current, manager.diagnostics) == (Settings(), [])
    assert SettingsManager(project).current == Settings()


def test_a_project_cannot_set_the_default_trust(layered):
    manager = layered({}, {"defaultProjectTrust": "always"})
    assert manager.current.default_project_trust == "ask"
    assert "defaultProjectTrust" in only_message(manager)


@pytest.mark.parametrize(
    ("user", "in_project", "merged"),
    [
        (None, ["+grep"], ["+grep"]),
        (["read"], None, ["read"]),
        (["read"], ["+grep", "-read"], ["read", "+grep", "-read"]),
        (["read"], ["ls", "+grep"], ["ls", "+grep"]),
        (["read"], [], []),
        ([], ["+grep", "+ls", "-ls"], ["grep"]),
    ],
)
def test_a_project_adjusts_or_replaces_the_tools(layered, user, in_project, merged):
    manager = layered({"defaultTools": user}, {"defaultTools": in_project})
    assert manager.current.default_tools == merged


@pytest.mark.parametrize(
    ("bad", "key", "attribute", "value"),
    [
        ({"steeringMode": "banana"}, "steeringMode", "steering_mode", "one-at-a-time"),
        ({"retry": {"maxRetries": -1}}, "retry.maxRetries", "retry.max_retries", 7),
        ({"retry": {"maxRetries": True}}, "retry.maxRetries", "retry.max_retries", 7),
        ({"retry": {"maxRetries": 1.5}}, "retry.maxRetries", "retry.max_retries", 7),
        ({"retry": {"enabled": "no", "maxRetries": 1}}, "retry.enabled", "retry.max_retries", 1),
        ({"retry": [1]}, "retry", "retry.max_retries", 7),
        ({"retry": None}, "retry", "retry.max_retries", 7),
        ({"enabledModels": ["a", 1, "b"]}, "enabledModels[1]", "enabled_models", ["a", "b"]),
        ({"defaultTools": [1]}, "defaultTools[0]", "default_tools", None),
        ({"skills": "mine"}, "skills", "skills", []),
        ({"skills": ["~\0"]}, "skills[0]", "skills", []),
        ({"sessionDir": "\ud83d"}, "sessionDir", "session_dir", None),
        ({"packages": [{}]}, "packages[0].source", "packages", []),
    ],
)
def test_one_bad_value_is_named_and_the_rest_loads(layered, project, bad, key, attribute, value):
    manager = layered({"retry": {"maxRetries": 7}}, {**bad, "defaultModel": "m"})
    assert attrgetter(attribute)(manager.current) == value
    assert manager.current.default_model == "m"
    assert only_message(manager).startswith(f"{key} in {project}/.pi/settings.json was ignored.")


KEYS = st.sampled_from(
    [
        *(field.alias for field in Settings.model_fields.values()),
        *("provider", "maxRetries", "modelOverrides", "reserveTokens", "source", "\ud83d"),
    ]
)
JSON = st.recursive(
    st.sampled_from([None, True, -1, 3, 1e99, "", "all", "\ud83d"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(KEYS, JSON), st.dictionaries(KEYS, JSON))
def test_no_mixture_of_values_hides_a_good_one(layered, user, in_project):
    manager = layered(user, {**in_project, "defaultModel": "m"})
    assert manager.current.default_model == "m"


def test_a_key_that_is_half_an_emoji_is_one_bad_value(layered):
    manager = layered({"thinkingBudgets": {"\ud83d": "x", "low": 1}, "defaultModel": "m"})
    assert manager.current.default_model == "m"
    assert "thinkingBudgets" in manager.diagnostics[0].message


def test_a_broken_file_does_not_hide_the_other_layer(layered, user_file):
    manager = layered("{oops", {"defaultModel": "m"})
    assert manager.current.default_model == "m"
    assert f"{user_file} was not loaded: line 1" in only_message(manager)


def test_numbers_may_be_spelled_as_pi_accepts_them(layered):
    current = layered('{"httpIdleTimeoutMs": "disabled", "retry": {"baseDelayMs": 2e4}}').current
    assert (current.http_idle_timeout_ms, current.retry.base_delay_ms) == (0, 20000)


def test_each_compaction_value_is_overridden_for_a_model_on_its_own():
    values = {"keepRecentTokens": 5, "modelOverrides": {"p/m": {"reserveTokens": 0}}}
    compaction = SettingsManager.in_memory({"compaction": values}).current.compaction
    own, other = compaction.for_model("p/m"), compaction.for_model("p/other")
    assert (own.reserve_tokens, own.keep_recent_tokens, other.reserve_tokens) == (0, 5, 16384)


def test_settings_in_memory_touch_no_file(user_file):
    put(user_file, {"defaultProvider": "disk"})
    manager = SettingsManager.in_memory({"steeringMode": "all"})
    assert manager.save({"defaultModel": "m"}) is None
    manager.reload(project_trusted=True)
    assert manager.current == Settings(steering_mode="all", default_model="m")
    assert json.loads(user_file.read_text()) == {"defaultProvider": "disk"}


def test_saving_keeps_unknown_keys_bad_values_and_changes_made_meanwhile(layered, user_file):
    manager = layered({}, {"shellPath": "/project/sh"})
    meanwhile = {"theme": "dunkel ü \ud83d", "retry": "bad"}
    put(user_file, meanwhile)
    assert manager.save({"defaultModel": "m"}) is None
    assert json.loads(user_file.read_text()) == {**meanwhile, "defaultModel": "m"}
    assert manager.current == Settings(default_model="m", shell_path="/project/sh")
    assert list(user_file.parent.iterdir()) == [user_file]


def test_saving_none_unsets_a_key(layered, project):
    manager = layered({"defaultModel": "m"})
    assert manager.save({"defaultModel": None}) is None
    assert manager.current == SettingsManager(project).current == Settings()


def test_the_first_save_makes_a_private_file(project, tmp_path):
    assert SettingsManager(project, tmp_path / "new").save({"defaultModel": "m"}) is None
    assert (tmp_path / "new/settings.json").stat().st_mode & 0o777 == 0o600


def test_saving_goes_through_a_link(project, user_file, tmp_path):
    user_file.symlink_to(put(tmp_path / "dotfile", {}))
    SettingsManager(project).save({"defaultModel": "m"})
    assert json.loads((tmp_path / "dotfile").read_text()) == {"defaultModel": "m"}


@pytest.mark.parametrize(
    ("text", "reason"),
    [("{oops", "line 1"), ("[]", "object"), ("{} // mine", "comments"), ('{"a": 1e999}', "range")],
)
def test_a_file_that_saving_would_harm_is_left_alone(layered, user_file, text, reason):
    manager = layered(text)
    assert reason in manager.save({"defaultModel": "m"}).message
    assert (user_file.read_text(), manager.current.default_model) == (text, "m")


def test_a_bad_value_is_not_saved(layered, user_file):
    assert "steeringMode" in layered({}).save({"steeringMode": "banana"}).message
    assert user_file.read_text() == "{}"


def test_saving_waits_for_pis_lock(layered, agent_dir, monkeypatch, user_file):
    manager, lock = layered({}), agent_dir / "settings.json.lock"
    lock.mkdir()

    def pi_finishes(_):
        put(user_file, {"theme": "dark"})
        lock.rmdir()

    monkeypatch.setattr(time, "sleep", pi_finishes)
    assert manager.save({"defaultModel": "m"}) is None
    assert json.loads(user_file.read_text()) == {"theme": "dark", "defaultModel": "m"}


def test_a_held_lock_is_reported_and_a_stale_one_is_taken(layered, agent_dir, monkeypatch):
    manager, lock = layered({}), agent_dir / "settings.json.lock"
    lock.mkdir()
    monkeypatch.setattr(time, "sleep", lambda _: None)
    assert str(lock) in manager.save({"defaultModel": "m"}).message
    os.utime(lock, (0, 0))
    assert manager.save({"defaultModel": "m"}) is None
    assert not lock.exists()


def test_saves_at_the_same_time_all_land(project, user_file):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda key: SettingsManager(project).save({key: 1}), "abcd"))
    assert (results, sorted(json.loads(user_file.read_text()))) == ([None] * 4, list("abcd"))
