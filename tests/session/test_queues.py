"""Accepted input is delivered or handed back."""

import anyio
import pytest

from pi_rpc import NotFoundError, TooLargeError
from pi_rpc.testing import ScriptedModel
from tests.support.histories import assistant, image, user
from tests.support.sessions import (
    Door,
    call,
    calls,
    failure,
    holding,
    hook,
    said,
    scripted_session,
    summary,
    transcript,
)

HELD = {"text": "ok", "gate": "held"}
OK = {"text": "ok", "repeat": True}


def texts(items):
    return [item.text for item in items]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("one-at-a-time", "go · through s1 ok s2 ok f1 ok f2 ok"),
        ("all", "go · through s1 s2 ok f1 f2 ok"),
    ],
)
async def test_steering_follows_the_tools_and_follow_ups_wait_for_the_end(project, mode, expected):
    door = Door()
    options = {
        "custom_tools": [door.tool()],
        "settings": {"steeringMode": mode, "followUpMode": mode},
    }
    script = [calls(call("door"), text="·"), OK]
    async with scripted_session(project, *script, **options) as (session, _, heard):
        run = await session.submit("go")
        await door.reached.wait()
        queued = [await session.follow_up("f1"), await session.steer("s1")]
        queued += [await session.follow_up("f2"), await session.steer("s2")]
        session.next_turn("later")
        door.open()
        results = [await submission.wait() for submission in queued]

        assert [text.split()[0] for _, text in transcript(session.messages)] == expected.split()
        assert {(r.disposition, r.run_id, r.outcome) for r in results} == {
            ("queued", run.run_id, "completed")
        }
        assert len(heard.of("agent_start")) == len(heard.of("agent_settled")) == 1
        assert texts(session.state().queue) == ["later"]


async def test_a_follow_up_waits_while_tool_results_await_the_model(project):
    script = [calls(call("bash", command="echo out")), OK]
    async with scripted_session(project, *script) as (session, _, _):
        await session.submit("go")
        await (await session.follow_up("more")).wait()

    assert [text for _, text in transcript(session.messages)][2:] == ["out\n", "ok", "more", "ok"]


async def test_an_item_leaves_its_queue_just_before_its_message_and_is_known_by_id(project):
    async with scripted_session(project, HELD, OK) as (session, model, heard):
        await session.submit("go")
        await model.reached("held")
        first, second, third = [await session.steer("same") for _ in range(3)]
        session.clear_queue([second.queue_id])
        heard.clear()
        model.open("held")
        await session.wait_for_idle()

    updates = [index for index, event in enumerate(heard) if event.type == "queue_update"]
    assert [heard[index + 1].queue_id for index in updates] == [first.queue_id, third.queue_id]
    assert [heard[index].steering for index in updates] == [["same"], []]
    assert (await second.wait()).outcome == "cleared"


async def test_a_steer_may_be_only_an_image(project):
    async with scripted_session(project, OK) as (session, model, _):
        await session.submit("go")
        await (await session.steer("", images=[image()])).wait()

    assert model.requests[-1].body["messages"][-1]["content"][0]["type"] == "image"


@pytest.mark.parametrize("outcome", ["aborted", "error"])
async def test_a_run_that_stops_hands_back_all_but_the_next_turn_queue(project, outcome):
    async with scripted_session(project, failure(400) | {"gate": "held"}) as (session, model, _):
        run = await session.submit("go")
        await model.reached("held")
        steer = await session.steer("steer")
        await session.follow_up("follow-up")
        session.next_turn("later")
        if outcome == "aborted":
            assert texts(await session.abort()) == ["steer", "follow-up"]
        model.open("held")
        result = await run.wait()

        assert (result.outcome, texts(result.cleared)) == (outcome, ["steer", "follow-up"])
        assert (await steer.wait()).outcome == "cleared"
        assert texts(session.state().queue) == ["later"]


async def test_items_kept_through_an_abort_start_nothing_and_go_with_the_next_run(project):
    async with scripted_session(project, HELD, OK) as (session, model, _):
        await session.submit("go")
        await model.reached("held")
        kept = await session.follow_up("kept")
        assert await session.abort(keep_queue=True) == []
        await session.bash("true")
        assert (session.phase, texts(session.state().queue)) == ("idle", ["kept"])

        result = await session.prompt("again")

        assert (await kept.wait()).run_id == result.run_id
        assert said(session) == ["go", "again", "kept"]


async def test_cancelling_a_queued_prompt_removes_only_it_and_an_unknown_id_nothing(project):
    async with scripted_session(project, HELD, OK) as (session, model, _):
        await session.submit("go")
        unwanted, wanted = await session.follow_up("no"), await session.follow_up("yes")
        unwanted.cancel()
        with pytest.raises(NotFoundError):
            session.clear_queue([wanted.queue_id, unwanted.queue_id])
        model.open("held")

        assert (await wanted.wait()).outcome == "completed"
        assert said(session) == ["go", "yes"]


async def test_the_queues_have_a_limit_and_what_is_in_them_is_handed_back_on_close(project):
    async with scripted_session(project) as (session, _, heard):
        for number in range(1000):
            session.next_turn(str(number))
        with pytest.raises(TooLargeError):
            session.next_turn("too many")

    assert len(heard[-1].cleared) == 1000


@pytest.mark.parametrize("name", ["turn_end", "agent_end", "agent_settled"])
async def test_input_queued_during_an_end_of_run_hook_is_delivered(project, name):
    door = Door()
    async with scripted_session(project, OK) as (session, _, heard):
        hook(session, name, door.wait)
        await session.submit("go")
        await door.reached.wait()
        late = await session.steer("late")
        door.open()
        await session.wait_for_idle()

        assert said(session) == ["go", "late"]
        assert (await late.wait()).run_id == heard.of("agent_settled")[-1].run_id


@pytest.mark.parametrize("phase", ["compaction", "branch_summary"])
async def test_input_queued_during_a_summary_is_delivered_after_it(project, phase):
    model = ScriptedModel([summary("Notes.", gate="held"), OK | {"expect": {"contains": "Notes."}}])
    options = {
        "session_manager": holding(project, user("one"), assistant("1"), user("two")),
        "settings": {"compaction": {"keepRecentTokens": 1}},
    }
    async with scripted_session(project, model=model, **options) as (session, _, heard):
        work = {
            "compaction": session.compact,
            "branch_summary": lambda: session.branch(None, summarize=True),
        }
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(work[phase])
            await model.reached("held")
            queued = await session.follow_up("next")
            model.open("held")

        assert (await queued.wait()).outcome == "completed"
        assert [e.phase for e in heard.of("phase_changed")] == [phase, "idle", "turn", "idle"]
