import re

import anyio
import pytest

from pi_rpc import (
    AbortedError,
    InvalidParamsError,
    NotFoundError,
    ProviderFailedError,
    SessionManager,
)
from tests.support import histories
from tests.support.histories import assistant, result, user
from tests.support.sessions import (
    failure,
    holding,
    hook,
    kinds,
    on_disk,
    said,
    scripted_session,
    sent,
    summary,
    transcript,
    words,
)

HISTORY = [
    *(user("first"), assistant("one"), user("second")),
    *(assistant(histories.call("c", "edit", path="a.py")), result("c", "edited"), assistant("two")),
]


def session_of(project, *replies, messages=HISTORY):
    manager = SessionManager.create(project)
    manager.append({"type": "custom", "customType": "root"})
    author = {"model": "scripted-model"}
    for message in messages:
        manager.append_message(message | author if message["role"] == "assistant" else message)
    return scripted_session(project, *replies, session_manager=manager)


def ids(session):
    return list(session.session_manager.context.entry_ids)


async def test_a_move_changes_the_context_keeps_the_old_branch_and_survives_a_restart(project):
    reply = {"text": "Fine.", "expect": {"contains": "one", "lacks": "second"}}
    async with session_of(project, reply) as (session, _, heard):
        _, one, second, *_, tip = ids(session)
        moved = await session.branch(second, position="before")

        assert (moved.leaf_id, moved.editor_text) == (one, "second")
        assert [(e.old_leaf_id, e.new_leaf_id) for e in heard.of("session_tree")] == [(tip, one)]
        assert on_disk(session).leaf_id == one
        assert on_disk(session).get_entries()[-1]["customType"] == "pi-rpc.leaf"
        assert len(session.tree()) == len(HISTORY) + 1

        await session.prompt("other")
        await session.branch(tip)
        assert said(session) == ["first", "second"]


async def test_a_move_to_the_start_empties_the_context_also_after_a_restart(project):
    async with session_of(project) as (session, _, _):
        assert (await session.branch(None)).leaf_id is None

    assert on_disk(session).context.messages == session.messages == []


async def test_a_move_to_where_the_leaf_is_or_to_nowhere_writes_nothing(project):
    async with session_of(project) as (session, _, heard):
        before = session.session_file.read_bytes()
        await session.branch(ids(session)[-1], summarize=True)
        with pytest.raises(NotFoundError):
            await session.branch("nowhere")
        with pytest.raises(InvalidParamsError, match="position"):
            await session.branch(ids(session)[0], position="after")

        assert (session.session_file.read_bytes(), heard.of("session_tree")) == (before, [])


async def test_a_move_between_a_call_and_its_result_still_gives_a_valid_request(project):
    reply = {"text": "Fine.", "expect": {"contains": "may have run in part"}}
    async with session_of(project, reply) as (session, _, _):
        await session.branch(ids(session)[3])

        assert (await session.prompt("Go on")).text == "Fine."


async def test_the_live_model_and_level_stay_and_are_recorded_on_the_new_path(project):
    async with scripted_session(project, "Hello.") as (session, _, _):
        await session.prompt("Hi")
        await session.set_model("claude-opus-4-6")
        await session.branch(ids(session)[0])

    stored = on_disk(session)
    assert kinds(stored.get_branch())[2:] == ["user", "model_change", "thinking_level_change"]
    assert (stored.context.model[1], stored.context.thinking_level) == ("claude-opus-4-6", "medium")


async def test_a_summary_of_the_branch_left_hangs_at_the_new_place_with_the_label(project):
    asked = {"contains": ["second", "two", "Mind a.py"], "lacks": ["first", "edited"]}
    async with session_of(project, summary("Tried.", expect=asked), "Fine.") as (session, model, _):
        _, one, *_, tip = ids(session)
        moved = await session.branch(one, summarize=True, instructions="Mind a.py", label="try 1")
        await session.prompt("other")

    stored = on_disk(session)
    entry = stored.get_entry(moved.summary_entry_id)
    assert (entry["parentId"], entry["fromId"]) == (one, tip)
    assert entry["details"] == {"readFiles": [], "modifiedFiles": ["a.py"]}
    assert stored.labels == {moved.summary_entry_id: "try 1"}
    assert "<summary>\\nTried.\\n\\n<modified-files>" in sent(model.requests[1])


async def test_a_summary_inherits_the_files_of_the_summaries_that_it_covers(project):
    async with session_of(project, summary("Tried.", repeat=True)) as (session, _, _):
        await session.branch(ids(session)[1], summarize=True)
        await session.branch(None, summarize=True)

    assert on_disk(session).get_branch()[-1]["details"]["modifiedFiles"] == ["a.py"]


async def test_a_branch_larger_than_the_window_is_summarised_from_its_newest_part(project):
    manager = holding(project, *(user(words(1000, f"part{number}")) for number in range(9)))
    options = {"session_manager": manager, "window": 4096}
    async with scripted_session(project, summary("Tried.", repeat=True), **options) as (
        s,
        model,
        _,
    ):
        await s.branch(None, summarize=True)

    assert re.findall(r"part(\d)", "".join(map(sent, model.requests))) == ["5", "6", "7", "8"]


async def test_without_a_summary_the_label_goes_on_the_target_and_can_be_cleared(project):
    async with session_of(project) as (session, _, _):
        one = ids(session)[1]
        await session.branch(one, label="here")
        assert on_disk(session).labels == {one: "here"}

        session.label(one, None)
        assert on_disk(session).labels == {}


async def test_a_branch_that_the_model_never_saw_gets_no_summary(project):
    messages = [user("first"), assistant("Half", stop="aborted")]
    async with session_of(project, messages=messages) as (session, _, _):
        await session.bash("echo private", exclude_from_context=True)

        assert (await session.branch(ids(session)[0], summarize=True)).summary_entry_id is None


async def test_a_failed_aborted_or_refused_move_leaves_the_leaf_alone(project):
    async def abort():
        await model.reached("never")
        await session.abort()

    async with session_of(project, failure(400), {"gate": "never"}) as (session, model, _):
        before = session.state()
        with pytest.raises(ProviderFailedError):
            await session.branch(None, summarize=True)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(abort)
            with pytest.raises(AbortedError):
                await session.branch(None, summarize=True)
        hook(session, "session_before_tree", lambda event: {"cancel": True})

        assert (await session.branch(None)).vetoed
        assert session.state() == before


async def test_an_extension_may_supply_the_summary(project):
    manager = holding(project, *HISTORY)
    async with scripted_session(project, session_manager=manager) as (session, _, _):
        hook(session, "session_before_tree", lambda event: {"summary": {"summary": "Mine."}})
        await session.branch(None, summarize=True)

    assert transcript(on_disk(session).context.messages) == [("branchSummary", "Mine.")]
