import pytest
from hypothesis import given
from hypothesis import strategies as st

from pi_rpc.store.manager import SessionManager
from pi_rpc.store.tree import is_notable
from tests.support.session_files import compaction, reply, talk, transcript, user


def edit(target, content=None):
    return {
        "type": "context_edit",
        "targetId": target,
        "replacement": content and {"content": content},
    }


def test_only_the_last_compaction_counts(manager):
    ids = talk(manager, "q1", "a1", "q2", "a2")
    manager.append(compaction(ids[0]) | {"summary": "older"})
    talk(manager, "q3")
    last = manager.append(compaction(ids[2]))
    talk(manager, "q4")
    assert transcript(manager) == ["sum", "q2", "a2", "q3", "q4"]
    assert manager.context.entry_ids[:2] == [last["id"], ids[2]]
    assert (manager.context.compaction, manager.context.measured_from) == (last, 4)


def test_a_compaction_that_names_itself_keeps_nothing(manager):
    talk(manager, "q", "a")
    manager.append(compaction("self"), entry_id="self")
    assert transcript(manager) == ["sum"]


def test_the_last_edit_of_a_message_applies_on_its_own_branch(manager):
    question, answer = talk(manager, "q", "a")
    for fields in (edit(answer), edit(question), edit(answer, "short")):
        manager.append(fields)
    assert manager.context.messages == [reply("short")]
    manager.branch(answer)
    assert transcript(manager) == ["q", "a"]


@pytest.mark.parametrize(("stop", "measured_from"), [("error", 0), ("aborted", 0), ("length", 2)])
def test_hiding_a_reply_outdates_usage_unless_it_was_unfinished(manager, stop, measured_from):
    talk(manager, "q", "a")
    manager.append(edit(manager.append_message(reply("cut", stopReason=stop))["id"]))
    assert (transcript(manager), manager.context.measured_from) == (["q", "a"], measured_from)


def test_model_and_level_are_the_last_on_the_path(manager):
    context = manager.context
    manager.append({"type": "thinking_level_change", "thinkingLevel": "high"})
    _, answer = talk(manager, "q", "a")
    manager.append({"type": "model_change", "provider": "other", "modelId": "two"})
    manager.append(compaction(answer))
    assert (context.model, context.thinking_level) == (("other", "two"), "high")
    manager.branch(answer)
    assert (context.model, context.thinking_level) == (("acme", "one"), "high")
    manager.branch(None)
    assert (context.model, context.thinking_level) == (None, None)


STEPS = {
    "prompt": lambda m, _: m.append_message(user("q")),
    "odd": lambda m, _: m.append_message({"role": "assistant", "content": None}),
    "reply": lambda m, _: m.append_message(reply("a")),
    "failure": lambda m, _: m.append_message(reply("", stopReason="error", model="two")),
    "system": lambda m, _: m.append_message(user("s", role="system")),
    "custom": lambda m, _: m.append_message(user("c", role="custom")),
    "level": lambda m, at: m.append({"type": "thinking_level_change", "thinkingLevel": at}),
    "label": lambda m, at: m.append({"type": "label", "targetId": at, "label": "l"}),
    "summary": lambda m, at: m.append({"type": "branch_summary", "summary": "b", "fromId": at}),
    "compact": lambda m, at: m.append(compaction(at)),
    "hide": lambda m, at: m.append(edit(at)),
    "replace": lambda m, at: m.append(edit(at, "new")),
    "move": lambda m, at: (m.branch(at), m.mark_leaf()),
}


@given(st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 6)), min_size=10))
def test_the_live_context_is_what_a_fresh_open_or_a_fork_gives(project, reopen, steps):
    manager = SessionManager.create(project)
    talk(manager, "first")
    context = manager.context
    for name, back in steps:
        entries = manager.get_entries()
        target = entries[max(0, len(entries) - 1 - back)]["id"]
        before = dict(zip(context.entry_ids, context.messages, strict=True))
        revision = context.revision
        STEPS[name](manager, target)
        after = dict(zip(context.entry_ids, context.messages, strict=True))
        assert context == manager.build_session_context()
        notable = filter(is_notable, manager.entries_newest_first())
        assert list(manager.notable_newest_first()) == list(notable)
        grew = list(map(id, after.values()))[: len(before)] == list(map(id, before.values()))
        assert grew == (context.revision == revision)
        if name != "move":
            assert all(after[key] is before[key] for key in before.keys() & after.keys() - {target})
    fork = SessionManager.restore(manager.snapshot()).fork(manager.leaf_id)
    assert fork.context.messages == context.messages
    reopened = reopen(manager)
    assert (reopened.context, reopened.labels) == (context, manager.labels)
    assert list(reopened.notable_newest_first()) == list(manager.notable_newest_first())
    path = [entry["id"] for entry in reopened.get_branch()]
    boundary = context.compaction and context.compaction["firstKeptEntryId"]
    on_path = not boundary or boundary in path
    strays = ["on another branch" in each.message for each in reopened.diagnostics]
    assert strays == ([] if on_path else [True])
