"""Requests take effect in order, and only what must wait does."""

import pytest

from tests.support.memory_server import held, served, start_held_run
from tests.support.wire import notification, request

ABORTED = {"code": -32021, "name": "Aborted"}

ASKING = """
def setup(pi):
    @pi.on({hook!r})
    async def ask(event, ctx):
        if getattr(event, "reason", None) != "startup":
            agreed = await ctx.ui.confirm("Sure?", "It matters.")
            return {{"cancel": not agreed}} if {hook!r} == "session_before_switch" else None
"""


def install(agent_dir, source):
    (agent_dir / "extensions").mkdir()
    (agent_dir / "extensions" / "mine.py").write_text(source)


async def question(peer):
    return (await peer.until(lambda: peer.sent_by_server("client/dialog")))[-1]


def answer(asked, value):
    return {"jsonrpc": "2.0", "id": asked["id"], "result": {"value": value}}


async def asking_during_new(peer):
    """Send `session/new` with id "new", and give the question that it waits on."""
    await peer.call("initialize", initializationOptions={"dialogs": True})
    peer.send(request("new", "session/new"))
    return await question(peer)


@pytest.mark.parametrize("in_batch", [False, True])
async def test_a_prompt_just_behind_new_goes_to_the_new_session(project, in_batch):
    async with served(project, "Hello") as peer:
        old = (await peer.call("session/state"))["sessionId"]
        both = [request(1, "session/new"), request(2, "session/prompt", text="Hi", wait=True)]
        peer.send(*[both] if in_batch else both)
        new = (await peer.result(1))["state"]["sessionId"]
        assert (await peer.result(2))["text"] == "Hello"
        assert {each["sessionId"] for each in peer.envelopes("message_end")} == {new} != {old}


async def test_reads_see_the_writes_before_them_and_not_those_after(project):
    async with served(project) as peer:
        pairs = [
            (notification("session/rename", name=str(n)), request(n, "session/state"))
            for n in range(50)
        ]
        peer.send(*(message for pair in pairs for message in pair))
        assert [(await peer.result(n))["name"] for n in range(50)] == [str(n) for n in range(50)]


async def test_of_two_prompts_in_one_write_the_second_is_busy(project):
    async with served(project, held()) as peer:
        peer.send(*(request(id, "session/prompt", text="Go") for id in (1, 2)))
        assert (await peer.result(1))["disposition"] == "started"
        assert await peer.error(2) == {"code": -32010, "name": "Busy", "phase": "turn"}


async def test_an_abort_just_behind_a_prompt_stops_it_and_hands_it_back(project):
    async with served(project, "Next") as peer:
        await peer.call("initialize")
        peer.send([request(1, "session/prompt", text="Oops"), request(2, "session/abort")])
        [item] = (await peer.result(2))["cleared"]
        assert (item["queue"], item["text"]) == ("prompt", "Oops")
        assert (await peer.event("agent_settled"))["outcome"] == "aborted"
        assert (await peer.call("session/prompt", text="Again", wait=True))["text"] == "Next"


async def test_prompt_abort_prompt_in_one_write_runs_the_second(project):
    second = {"text": "Second", "when": {"lastMessageContains": "Two"}}
    async with served(project, second, held()) as peer:
        await peer.call("initialize")
        peer.send(
            request(1, "session/prompt", text="One", wait=True),
            request(2, "session/abort"),
            request(3, "session/prompt", text="Two", wait=True),
        )
        assert (await peer.result(1))["outcome"] == "aborted"
        assert (await peer.result(3))["text"] == "Second"


async def test_an_abort_cancels_a_prompt_that_waits_its_turn_but_not_initialize(project):
    async with served(project) as peer:
        peer.send(
            request(1, "initialize"),
            request(2, "session/prompt", text="Go"),
            request(3, "session/state"),
            request(4, "session/abort"),
        )
        assert (await peer.result(1))["protocolVersion"] == 1
        assert await peer.error(2) == ABORTED
        assert (await peer.result(3))["messageCount"] == 0
        assert await peer.result(4) == {"cleared": []}


async def test_cancelling_a_waiting_prompt_aborts_its_run(project):
    async with served(project, held("Half"), "Next") as peer:
        waiting = peer.post("session/prompt", text="Go", wait=True)
        await peer.until(peer.deltas)
        peer.cancel(waiting)
        result = await peer.result(waiting)
        assert (result["outcome"], result["text"]) == ("aborted", "Half")
        assert (await peer.call("session/prompt", text="Again", wait=True))["text"] == "Next"


async def test_cancelling_a_queued_prompt_removes_only_its_item(project):
    async with served(project, held(), "Kept") as peer:
        run_id = await start_held_run(peer)
        dropped, kept = (peer.post("session/followUp", text="Same", wait=True) for _ in range(2))
        peer.cancel(dropped)
        result = await peer.result(dropped)
        assert (result["disposition"], result["outcome"]) == ("queued", "cleared")
        assert [item["id"] for item in result["cleared"]] == [result["queueId"]]
        peer.model.open("held")
        result = await peer.result(kept)
        assert (result["runId"], result["outcome"], result["text"]) == (run_id, "completed", "Kept")


async def test_cancelling_a_prompt_that_was_answered_leaves_its_run_alone(project):
    async with served(project, held()) as peer:
        await peer.result(started := peer.post("session/prompt", text="Go"))
        peer.cancel(started)
        await peer.call("session/state")
        peer.model.open("held")
        assert (await peer.event("agent_settled"))["outcome"] == "completed"


async def test_a_cancelled_command_is_aborted_and_an_aborted_one_reports(project):
    async with served(project) as peer:
        cancelled = peer.post("session/bash", command="echo one; sleep 999")
        aborted = peer.post("session/bash", command="echo two; sleep 999")
        await peer.event("bash_execution_update", 2)
        peer.cancel(cancelled)
        assert await peer.error(cancelled) == ABORTED
        await peer.call("session/abort")
        result = await peer.result(aborted)
        assert (result["output"].strip(), result["cancelled"]) == ("two", True)
        messages = (await peer.call("session/messages"))["messages"]
        assert [message["output"].strip() for message in messages] == ["one", "two"]


async def test_sessions_run_at_once_each_in_its_own_directory(project):
    (project / "other").mkdir()
    async with served(project, held("A", "a"), held("B", "b")) as peer:
        first = (await peer.call("session/state"))["sessionId"]
        await start_held_run(peer, "a")
        second = (await peer.call("session/new", cwd="other", keepOpen=True))["state"]["sessionId"]
        await start_held_run(peer, "b")
        for session_id, cwd in ((first, project), (second, project / "other")):
            ran = await peer.call("session/bash", sessionId=session_id, command="pwd")
            assert ran["output"].strip() == str(cwd)
        await peer.call("session/abort", sessionId=first)
        peer.model.open("b")
        await peer.call("session/waitForIdle")
        settled = peer.envelopes("agent_settled")
        outcomes = [(each["sessionId"], each["event"]["outcome"]) for each in settled]
        assert outcomes == [(first, "aborted"), (second, "completed")]


async def test_while_a_switch_asks_the_user_reads_go_on_and_writes_wait(project, agent_dir):
    install(agent_dir, ASKING.format(hook="session_before_switch"))
    async with served(project) as peer:
        asked = await asking_during_new(peer)
        rename = peer.post("session/rename", name="New")
        old = await peer.call("session/state")
        assert (old["phase"], peer.is_answered(rename)) == ("switching", False)
        dialog = {"kind": "confirm", "title": "Sure?", "message": "It matters."}
        assert asked["params"] == {
            "sessionId": old["sessionId"],
            "questionId": asked["id"],
            **dialog,
        }
        peer.send(answer(asked, True))
        new = await peer.call("session/state")
        await peer.result(rename)
        assert (await peer.call("session/state"))["name"] == "New"
        assert new["sessionId"] == (await peer.result("new"))["state"]["sessionId"]
        assert new["sessionId"] != old["sessionId"]


async def test_a_refused_switch_leaves_the_session_idle(project, agent_dir):
    install(agent_dir, ASKING.format(hook="session_before_switch"))
    async with served(project) as peer:
        asked = await asking_during_new(peer)
        peer.send(answer(asked, False))
        result = await peer.result("new")
        assert (result["vetoed"], result["state"]["phase"]) == (True, "idle")
        assert result["state"]["sessionId"] == asked["params"]["sessionId"]


@pytest.mark.parametrize("hook", ["session_before_switch", "session_start"])
@pytest.mark.parametrize(
    "message",
    [
        notification("$/cancelRequest", id="new"),
        request(1, "session/abort"),
        request(1, "shutdown"),
    ],
    ids=lambda message: message["method"],
)
async def test_an_open_dialog_is_withdrawn_and_holds_nothing_up(project, agent_dir, hook, message):
    install(agent_dir, ASKING.format(hook=hook))
    async with served(project) as peer:
        asked = await asking_during_new(peer)
        peer.send(message)
        await peer.response("new")
        assert notification("$/cancelRequest", id=asked["id"]) in peer.received
        if "id" in message:
            await peer.result(1)


async def test_an_abort_leaves_other_sessions_waiting_requests_alone(project, agent_dir):
    install(agent_dir, ASKING.format(hook="input"))
    async with served(project) as peer:
        opened = await peer.call("initialize", initializationOptions={"dialogs": True})
        other = opened["session"]["sessionId"]
        await peer.call("session/new", keepOpen=True)
        prompt = peer.post("session/prompt", text="Go")
        await question(peer)
        mine = peer.post("session/rename", name="Mine")
        theirs = peer.post("session/rename", name="Theirs", sessionId=other)
        await peer.call("session/abort")
        assert await peer.error(prompt) == await peer.error(mine) == ABORTED
        assert await peer.result(theirs) == {}


async def test_a_command_is_handled_with_no_run_and_holds_up_no_request(project, agent_dir):
    install(
        agent_dir,
        """
def setup(pi):
    @pi.register_command("ask")
    async def ask(arguments, ctx):
        ctx.ui.notify(await ctx.ui.input("Name?"))
""",
    )
    async with served(project) as peer:
        await peer.call("initialize", initializationOptions={"dialogs": True})
        [command] = (await peer.call("commands/list"))["commands"]
        assert (command["name"], command["source"]) == ("ask", "extension")
        prompt = peer.post("session/prompt", text="/ask", wait=True)
        asked = await question(peer)
        await peer.call("session/rename", name="Meanwhile")
        peer.send(answer(asked, "Ada"))
        assert await peer.result(prompt) == {"disposition": "handled"}
        assert peer.events("notice") == [{"type": "notice", "level": "info", "message": "Ada"}]


async def test_a_client_that_did_not_declare_dialogs_is_never_asked(project, agent_dir):
    install(agent_dir, ASKING.format(hook="session_before_switch"))
    async with served(project) as peer:
        await peer.call("initialize")
        assert (await peer.call("session/new"))["vetoed"]
        assert not peer.sent_by_server("client/dialog")
