"""Events as a client gets them: their order, their shapes, merging, muting and snapshots."""

import os
from pathlib import Path
from unittest.mock import ANY

import pytest

from pi_rpc import ToolCall, tool
from tests.support.memory_server import held, served, start_held_run
from tests.support.session_files import records_in
from tests.support.sessions import NO_WAITS, call, calls, write_settings
from tests.support.wire import request

NEVER = 60_000
"""As `coalesceMs`: only another event sends the deltas that wait."""


async def initialize(peer, **options):
    return (await peer.call("initialize", initializationOptions=options))["session"]


def output(peer, type="tool_execution_update"):
    return "".join(event["delta"] for event in peer.events(type))


def first_mention(peer, text):
    return next(message for message in peer.received if text in str(message))


async def test_a_run_with_a_tool_gives_these_events(project):
    (project / "a.txt").write_text("inside")
    async with served(project, calls(call("read", path="a.txt")), "Done") as peer:
        state = await initialize(peer, mute=["message_update"])
        result = await peer.call("session/prompt", text="Go", wait=True)
        events = peer.events()
        stored = [entry["id"] for entry in records_in(Path(state["sessionFile"]))[-4:]]
    message = ["message_start", "message_end"]
    assert [event["type"] for event in events] == [
        *["session_start", "phase_changed", "agent_start"],
        *["turn_start", *message, *message, "tool_execution_start", "tool_execution_end"],
        *[*message, "turn_end", "turn_start", *message, "turn_end"],
        *["agent_end", "phase_changed", "agent_settled"],
    ]
    assert not any("content" in event["message"] for event in peer.events("message_start"))
    assert [event["entryId"] for event in peer.events("message_end")] == stored
    assert peer.events("turn_end", "agent_end") == [
        {"type": "turn_end", "entryIds": stored[1:3], "contextUsage": ANY},
        {"type": "turn_end", "entryIds": stored[3:], "contextUsage": ANY},
        {"type": "agent_end", "entryIds": stored, "willRetry": False},
    ]
    [started] = peer.events("tool_execution_start")
    assert (started["kind"], started["locations"]) == ("read", [{"path": str(project / "a.txt")}])
    assert "a.txt" in started["title"]
    settled = {key: value for key, value in events[-1].items() if key != "type"}
    assert result == {"disposition": "started", "text": "Done", **settled}
    outside = [each["event"] for each in peer.envelopes() if each.get("runId") != result["runId"]]
    assert [event["type"] for event in outside] == [
        "session_start",
        "phase_changed",
        "session_shutdown",
    ]


async def test_a_response_comes_before_the_events_that_carry_its_ids(project):
    async with served(project, "One", "Two") as peer:
        for method in ("initialize", "session/new", "session/fork"):
            response = await peer.response(peer.post(method))
            state = response["result"].get("state") or response["result"]["session"]
            assert first_mention(peer, state["sessionId"]) is response
        for method in ("session/prompt", "session/steer"):
            response = await peer.response(peer.post(method, text="Go"))
            assert first_mention(peer, response["result"]["runId"]) is response
            await peer.call("session/waitForIdle")


@pytest.mark.parametrize("method", ["session/state", "session/snapshot", "session/stats"])
async def test_the_request_that_happens_to_open_the_session_is_answered_first(project, method):
    async with served(project) as peer:
        peer.send(request(1, method))
        assert (await peer.next_message())["id"] == 1
        assert await peer.event("session_start") == {"type": "session_start", "reason": "startup"}


async def test_a_first_snapshot_counts_the_events_that_it_already_reflects(project, agent_dir):
    (agent_dir / "settings.json").write_text("{broken")
    async with served(project) as peer:
        snapshot = await peer.call("session/snapshot")
        await peer.event("diagnostic")
        assert len(snapshot["state"]["diagnostics"]) == 1
        assert snapshot["seq"] == peer.envelopes("diagnostic")[0]["seq"]


async def test_seq_starts_again_when_a_session_is_opened_again(project):
    async with served(project) as peer:
        first = (await initialize(peer))["sessionId"]
        await peer.call("session/bash", command="true")
        second = (await peer.call("session/new"))["state"]["sessionId"]
        await peer.call("session/resume", session=first)
        await peer.event("session_start", 3)
        starts = [
            (each["sessionId"], each["seq"], each["event"].get("previousSessionId"))
            for each in peer.envelopes("session_start")
        ]
        assert starts == [(first, 1, None), (second, 1, first), (first, 1, second)]
        assert [event["reason"] for event in peer.events("session_shutdown")] == ["new", "resume"]


@pytest.mark.parametrize(("coalesce", "deltas"), [(0, list("abcd")), (NEVER, ["a", "bcd"])])
async def test_the_first_delta_of_each_block_goes_alone_and_the_rest_merged(
    project, coalesce, deltas
):
    reply = {"thinking": "abcd", "text": "abcd", "chunkSize": 1}
    async with served(project, reply, reply) as peer:
        await initialize(peer, coalesceMs=coalesce)
        for _ in range(2):
            await peer.call("session/prompt", text="Go", wait=True)
        assert peer.deltas("thinking_delta") == peer.deltas("text_delta") == deltas * 2
        piece = {"type": "text_delta", "contentIndex": 1, "delta": deltas[-1]}
        assert {"type": "message_update", "assistantMessageEvent": piece} in peer.events()


async def test_merged_deltas_go_out_although_the_stream_has_paused(project):
    async with served(project, held(list("abcd"))) as peer:
        await start_held_run(peer)
        assert await peer.until(lambda: "".join(peer.deltas()) == "abcd")


async def test_output_is_not_held_up_by_the_pace_of_the_reply(project):
    @tool
    async def chatter(running: ToolCall):
        for piece in "abc":
            await running.report(piece)
        await peer.model.reached("never")

    async with served(project, calls(call("chatter"), text="Hi"), custom_tools=[chatter]) as peer:
        await initialize(peer, coalesceMs=NEVER)
        await peer.call("session/prompt", text="Go")
        await peer.until(lambda: output(peer) == "abc")
        assert [event["delta"] for event in peer.events("tool_execution_update")] == ["a", "bc"]


async def test_a_muted_event_is_not_numbered_and_still_sends_the_deltas_before_it(project):
    @tool
    async def chatter(running: ToolCall):
        for piece in "abc":
            await running.report(piece)
        raise SystemExit

    kept = "tool_execution_update"
    async with served(project, calls(call("chatter")), "Done", custom_tools=[chatter]) as peer:
        others = ["session", "agent", "turn", "message", "tool_execution"]
        mute = [f"{each}_{edge}" for each in others for edge in ("start", "end")]
        await initialize(peer, mute=[*mute, "message_update", "phase_changed", "agent_settled"])
        await peer.call("session/prompt", text="Go", wait=True)
        assert [(each["seq"], each["event"]["type"]) for each in peer.envelopes()] == [
            (1, kept),
            (2, kept),
        ]


async def test_a_commands_output_comes_before_its_result_during_a_run_too(project):
    os.mkfifo(project / "gate")
    async with served(project, held()) as peer:
        await start_held_run(peer)
        ran = peer.post("session/bash", command="echo one; read <gate; echo two")
        await peer.event("bash_execution_update")
        (project / "gate").write_text("\n")
        await peer.result(ran)
        assert output(peer, "bash_execution_update") == "one\ntwo\n"


async def test_events_for_35000_lines_are_in_proportion_to_them(project):
    async with served(project, calls(call("bash", command="seq 35000")), "Done") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        printed = "".join(f"{number}\n" for number in range(1, 35001))
        assert output(peer) == printed
        assert len(str(peer.events())) < 2 * len(printed)


async def test_a_flood_is_thinned_and_every_byte_is_accounted_for(project):
    @tool
    async def flood(running: ToolCall):
        for _ in range(20):
            await running.report("é" * 100_000)
        await running.report("end")

    async with served(project, calls(call("flood")), "Done", custom_tools=[flood]) as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        skipped = sum(event.get("skippedBytes", 0) for event in peer.events())
        assert output(peer).endswith("end")
        assert len(output(peer).encode()) + skipped == 4_000_003
        assert skipped > 0


def redraw(snapshot, envelopes):
    """The texts of the finished replies, from a snapshot and the deltas after it alone."""
    replies = [each for each in snapshot["messages"] if each["role"] == "assistant"]
    replies += filter(None, [snapshot.get("streamingMessage")])
    drawn = [[block.get(block["type"], "") for block in each["content"]] for each in replies]
    for event in (each["event"] for each in envelopes if each["seq"] > snapshot["seq"]):
        piece = event.get("assistantMessageEvent", {"type": ""})
        if event["type"] == "message_start" and event["message"]["role"] == "assistant":
            drawn.append([])
        elif piece["type"].endswith("_start"):
            drawn[-1].append("")
        elif piece["type"] in ("text_delta", "thinking_delta"):
            drawn[-1][piece["contentIndex"]] += piece["delta"]
    return drawn


@pytest.mark.parametrize("coalesce", [0, NEVER])
async def test_a_snapshot_at_any_moment_and_the_later_events_give_the_whole_run(project, coalesce):
    slowly = {"chunkSize": 2, "delayMs": 1}
    first = calls(call("bash", command="echo hi"), thinking="Let me see", text="Running", **slowly)
    async with served(project, first, {"text": "It said hi, then", **slowly}) as peer:
        await initialize(peer, coalesceMs=coalesce)
        await peer.call("session/prompt", text="Go")
        snapshots = [await peer.call("session/snapshot")]
        while snapshots[-1]["state"]["phase"] != "idle":
            if snapshots[-1]["seq"] == (snapshot := await peer.call("session/snapshot"))["seq"]:
                await peer.next_message()
            snapshots.append(snapshot)
        assert any("streamingMessage" in snapshot for snapshot in snapshots)
        for snapshot in snapshots:
            drawn = redraw(snapshot, peer.envelopes())
            assert drawn == [["Let me see", "Running", ""], ["It said hi, then"]]


async def test_a_snapshot_has_the_reply_and_the_tools_in_progress(project):
    command = "echo so far; sleep 999"
    reply = calls(call("bash", command=command), gateAfterText="held", chunkSize=1000)
    async with served(project, reply) as peer:
        await peer.call("session/prompt", text="Go")
        [arguments] = await peer.until(lambda: peer.deltas("toolcall_delta"))
        [block] = (await peer.call("session/snapshot"))["streamingMessage"]["content"]
        assert (block["name"], block["partialJson"]) == ("bash", arguments)
        peer.model.open("held")
        await peer.event("tool_execution_update")
        snapshot = await peer.call("session/snapshot", limit=1)
        [started] = peer.events("tool_execution_start")
        assert snapshot["runningTools"][0].pop("startedAt") >= snapshot["messages"][0]["timestamp"]
        assert snapshot["runningTools"] == [{**started, "output": "so far\n"}]
        assert [message["role"] for message in snapshot["messages"]] == ["assistant"]
        assert (snapshot["seq"], snapshot["pendingApprovals"]) == (peer.envelopes()[-1]["seq"], [])
        assert "streamingMessage" not in snapshot
        await peer.call("session/abort")
        snapshot = await peer.call("session/snapshot", limit=0)
        assert snapshot["runningTools"] == snapshot["messages"] == []


@pytest.mark.parametrize(
    ("status", "kind"), [(400, "invalid_request"), (401, "auth"), (529, "overloaded")]
)
async def test_a_failed_run_settles_once_with_its_cause_and_its_queue(
    project, agent_dir, status, kind
):
    write_settings(agent_dir, NO_WAITS)
    async with served(project, {"error": {"status": status}, "gate": "g", "repeat": True}) as peer:
        await peer.call("session/prompt", text="Go")
        queued = await peer.call("session/followUp", text="Then")
        peer.model.open("g")
        await peer.call("session/waitForIdle")
    [settled] = peer.events("agent_settled")
    assert (settled["outcome"], settled["error"]["kind"]) == ("error", kind)
    assert settled["cleared"] == [{"id": queued["queueId"], "queue": "followUp", "text": "Then"}]


async def test_a_queued_item_leaves_its_queue_just_before_its_message(project):
    async with served(project, held(), "Steered") as peer:
        run_id = await start_held_run(peer)
        queued = await peer.call("session/steer", text="Left", runId=run_id)
        assert queued == {"disposition": "queued", "runId": run_id, "queueId": queued["queueId"]}
        peer.model.open("held")
        await peer.event("agent_settled")
        added, removed = peer.envelopes("queue_update")
        item = {"id": queued["queueId"], "queue": "steer", "text": "Left"}
        assert (added["event"]["items"], removed["event"]["items"]) == ([item], [])
        assert peer.events()[removed["seq"]]["queueId"] == item["id"]


async def test_events_carry_the_use_of_the_context_that_the_state_has(project):
    async with served(project, "Hi") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        before = (await peer.call("session/state"))["contextUsage"]
        assert (await peer.event("turn_end"))["contextUsage"] == before
        after = (await peer.call("session/cycleModel"))["contextUsage"]
        assert (await peer.event("model_select"))["contextUsage"] == after
        assert after["contextWindow"] != before["contextWindow"]


async def test_a_snapshot_describes_stored_calls_as_their_start_events_did(project):
    made = calls(call("read", path="a.txt", offset=2), call("bash", command="true"), call("read"))
    async with served(project, made, calls(call("nothing")), "Done") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        snapshot = await peer.call("session/snapshot")
        assert (await peer.call("session/snapshot", limit=1))["toolCalls"] == []
    first, second, _ = (m["entryId"] for m in snapshot["messages"] if m["role"] == "assistant")
    assert [each.pop("entryId") for each in snapshot["toolCalls"]] == [first] * 3 + [second]
    statuses = [each.pop("status") for each in snapshot["toolCalls"]]
    assert statuses == ["failed", "done", "failed", "failed"]
    assert snapshot["toolCalls"] == [
        {key: value for key, value in start.items() if key not in ("type", "toolName", "args")}
        for start in peer.events("tool_execution_start")
    ]


async def test_going_back_to_an_open_session_is_announced(project):
    async with served(project) as peer:
        first = (await peer.call("session/state"))["sessionId"]
        second = (await peer.call("session/new", keepOpen=True))["state"]["sessionId"]
        for _ in range(2):  # The second time, nothing changes.
            await peer.call("session/resume", session=first, keepOpen=True)
    [selected] = peer.envelopes("session_select")
    assert (selected["sessionId"], selected["event"]["previousSessionId"]) == (first, second)


async def test_a_branch_with_no_summary_has_a_phase_of_its_own(project):
    async with served(project) as peer:
        await peer.call("session/branch", toStart=True)
    assert [each["phase"] for each in peer.events("phase_changed")] == ["branching", "idle"]
