"""What each method does, and its errors, as a client sees them."""

import base64
import io
from pathlib import Path

from PIL import Image

from pi_rpc import SessionManager
from pi_rpc.session.agent_session import AgentSession
from tests.support.memory_server import held, served, start_held_run
from tests.support.refusals import CODES, error, missing
from tests.support.session_files import stored
from tests.support.sessions import write_settings
from tests.support.wire import request

SMALL_TAIL = {"compaction": {"keepRecentTokens": 1}}


def nulls_in(value, key=None):
    """The keys that hold null, at any depth."""
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in nulls_in(item, name)}
    if isinstance(value, list):
        return {found for item in value for found in nulls_in(item, key)}
    return {key} if value is None else set()


async def talk(peer, *texts):
    """Gives the entry ids of all the messages."""
    for text in texts:
        assert (await peer.call("session/prompt", text=text, wait=True))["outcome"] == "completed"
    return [message["entryId"] for message in (await peer.call("session/messages"))["messages"]]


async def test_an_abort_that_names_a_run_stops_no_other_work(project):
    async with served(project, "Hi", held()) as peer:
        over = (await peer.call("session/prompt", text="Go", wait=True))["runId"]
        running = await start_held_run(peer)
        await peer.call("session/steer", text="More")
        command = peer.post("session/bash", command="echo started; sleep 600")
        await peer.event("bash_execution_update")
        assert await peer.call("session/abort", runId=over) == {"cleared": []}
        assert (await peer.call("session/state"))["runId"] == running
        [item] = (await peer.call("session/abort", runId=running))["cleared"]
        assert item["text"] == "More"
        assert (await peer.event("agent_settled", 2))["outcome"] == "aborted"
        assert (await peer.call("session/state"))["phase"] == "shell"
        assert not peer.is_answered(command)


async def test_a_fault_of_ours_is_an_error_and_the_connection_goes_on(project, monkeypatch):
    async with served(project) as peer:
        monkeypatch.setattr(AgentSession, "tree", lambda self: 1 / 0)
        assert await peer.refusal("session/tree") == error("InternalError")
        no_json = [{"type": "custom", "id": object()}]
        monkeypatch.setattr(SessionManager, "get_entries", lambda *_, **__: no_json)
        assert await peer.refusal("session/entries") == error("InternalError")
        peer.send([request(1, "session/entries"), request(2, "session/state")])
        assert await peer.error(1) == error("InternalError")
        assert (await peer.result(2))["phase"] == "idle"


async def test_what_is_not_there_is_named(project):
    async with served(project) as peer:
        before = await peer.call("session/state")
        for method, params, expected in [
            ("session/branch", {"entryId": "x"}, missing("entry", "x")),
            ("session/fork", {"entryId": "x"}, missing("entry", "x")),
            ("session/label", {"entryId": "x"}, missing("entry", "x")),
            ("session/entries", {"cursor": "x"}, missing("entry", "x")),
            ("session/setModel", {"model": "x/y"}, missing("model", "x/y")),
            ("session/configure", {"activeTools": ["x"]}, missing("tool", "x")),
            ("session/clearQueue", {"ids": ["x"]}, missing("queueItem", "x")),
            ("session/resume", {"session": "x"}, missing("session", "x")),
            ("session/delete", {"session": "x"}, missing("session", "x")),
            ("session/import", {"path": "x"}, missing("file", project / "x")),
            ("session/new", {"cwd": "x"}, missing("file", project / "x")),
            ("session/steer", {"text": "Go", "runId": "x"}, error("NoActiveRun")),
            ("session/followUp", {"text": "Go", "runId": "x"}, error("NoActiveRun")),
            ("session/compact", {}, error("NothingToCompact")),
            ("session/retry", {}, error("NothingToRetry")),
        ]:
            assert await peer.refusal(method, **params) == expected, method
        assert await peer.call("session/state") == before


async def test_with_no_credentials_a_prompt_says_what_to_set(project):
    async with served(project, environ={}) as peer:
        response = await peer.response(peer.post("session/prompt", text="Go"))
        assert response["error"]["code"] == CODES["NoModel"]
        assert "ANTHROPIC_API_KEY" in response["error"]["message"]
        [model] = (await peer.call("models/list", limit=1))["models"]
        assert model["available"] is False
        refusal = await peer.refusal("session/setModel", model=model["id"])
        assert refusal == error("AuthRequired", provider="anthropic")


async def test_what_needs_an_idle_session_is_busy_and_the_run_and_queue_go_on(project, tmp_path):
    other = stored(tmp_path / "other.jsonl", project)
    async with served(project, held(), "Followed") as peer:
        await start_held_run(peer)
        queued = peer.post("session/prompt", text="Then", streamingBehavior="followUp", wait=True)
        for method, params in [
            *((f"session/{each}", {}) for each in ("compact", "fork", "new", "close", "reload")),
            ("session/retry", {}),
            ("session/prompt", {"text": "Go"}),
            ("session/branch", {"toStart": True}),
            ("session/resume", {"session": other}),
            ("session/import", {"path": other}),
        ]:
            assert await peer.refusal(method, **params) == error("Busy", phase="turn"), method
        peer.model.open("held")
        assert (await peer.result(queued))["text"] == "Followed"


async def test_queued_input_is_handed_back_or_kept_as_asked(project):
    picture = io.BytesIO()
    Image.new("RGB", (2, 2)).save(picture, "PNG")
    data = base64.b64encode(picture.getvalue()).decode()
    image = {"type": "image", "data": data, "mimeType": "image/png"}
    async with served(project, held(), held(gate="again")) as peer:
        await start_held_run(peer)
        shown = (await peer.call("session/steer", images=[image]))["queueId"]
        later = (await peer.call("session/nextTurn", text="Later"))["queueId"]
        then = (await peer.call("session/followUp", text="Then"))["queueId"]
        assert await peer.call("session/clearQueue", ids=[]) == {"cleared": []}
        assert await peer.call("session/clearQueue", ids=[shown]) == {
            "cleared": [{"id": shown, "queue": "steer", "text": "", "images": [image]}]
        }
        assert await peer.call("session/abort", keepQueue=True) == {"cleared": []}
        assert [item["id"] for item in (await peer.call("session/state"))["queue"]] == [later, then]
        assert (await peer.call("session/retry"))["disposition"] == "started"
        await peer.model.reached("again")
        assert [item["id"] for item in (await peer.call("session/abort"))["cleared"]] == [then]
        assert [item["id"] for item in (await peer.call("session/clearQueue"))["cleared"]] == [
            later
        ]


async def test_the_thousand_and_first_queued_message_is_refused(project):
    async with served(project) as peer:
        await peer.call("initialize", initializationOptions={"mute": ["queue_update"]})
        peer.send(*(request(id, "session/nextTurn", text="a") for id in range(1001)))
        assert await peer.error(1000) == error("TooLarge", limit=1000)
        assert len((await peer.call("session/clearQueue"))["cleared"]) == 1000


async def test_the_hundred_and_first_open_session_is_refused(project):
    async with served(project) as peer:
        peer.send(*(request(id, "session/new", keepOpen=True) for id in range(101)))
        assert await peer.error(100) == error("TooLarge", limit=100)
        assert await peer.call("session/close") == {}
        assert (await peer.call("session/new", keepOpen=True))["vetoed"] is False


async def test_history_is_moved_in_labelled_forked_and_compacted(project, agent_dir):
    write_settings(agent_dir, SMALL_TAIL)
    async with served(project, "One", "Two", {"text": "Summary", "repeat": True}) as peer:
        _, reply, second, leaf = await talk(peer, "First", "Second")
        assert await peer.call("session/branch", entryId=second, position="before") == {
            "leafId": reply,
            "vetoed": False,
            "editorText": "Second",
        }
        moved = {"type": "session_tree", "oldLeafId": leaf, "newLeafId": reply}
        assert peer.events("session_tree") == [moved]
        await peer.call("session/branch", entryId=leaf)
        summarized = await peer.call("session/branch", entryId=reply, summarize=True, label="Try")
        nodes = {node["id"]: node for node in (await peer.call("session/tree"))["nodes"]}
        assert nodes[summarized["summaryEntryId"]]["label"] == "Try"
        assert nodes[second] | {"timestamp": ""} == {
            "id": second,
            "parentId": reply,
            "type": "message",
            "role": "user",
            "preview": "Second",
            "timestamp": "",
        }
        await peer.call("session/branch", entryId=leaf)
        compacted = await peer.call("session/compact", instructions="Be brief")
        assert set(compacted) - {"details"} == {
            *("summary", "firstKeptEntryId", "tokensBefore", "estimatedTokensAfter"),
            *("usage", "vetoed"),
        }
        assert await peer.event("compaction_end") == peer.events("compaction_end")[-1]
        assert (await peer.call("session/messages"))["messages"][0]["role"] == "compactionSummary"
        stats = await peer.call("session/stats")
        assert set(stats["breakdown"][0]) == {"key", "tokens", "cost", "costUnknown"}
        assert set(stats["cacheMisses"]) == {"missCount", "missedTokens", "missedCost"}
        forked = await peer.call("session/fork", entryId=second, position="before")
        assert (forked["editorText"], forked["state"]["messageCount"]) == ("Second", 2)
        await peer.call("session/branch", toStart=True)
        assert await peer.call("session/messages") == {"messages": []}
        await peer.call("session/snapshot")
        await peer.call("session/entries")
    assert nulls_in(peer.received) <= {"parentId", "leafId", "newLeafId", "oldLeafId"}


async def test_a_compaction_that_fails_or_is_cancelled_says_so(project, agent_dir):
    write_settings(agent_dir, SMALL_TAIL)
    async with served(project, "One", "Two", {"error": {"status": 400}}, held()) as peer:
        before = await talk(peer, "First", "Second")
        failure = error("ProviderFailed", kind="invalid_request", status=400)
        assert await peer.refusal("session/compact") == failure
        compacting = peer.post("session/compact")
        await peer.model.reached("held")
        assert (await peer.call("session/state"))["phase"] == "compaction"
        peer.cancel(compacting)
        assert await peer.error(compacting) == error("Aborted")
        assert await talk(peer) == before
        edges = [event["type"] for event in peer.events("compaction_start", "compaction_end")]
        assert edges == ["compaction_start", "compaction_end"] * 2


async def test_a_session_is_exported_imported_closed_and_deleted(project):
    async with served(project) as peer:
        await peer.call("session/bash", command="echo hi")
        await peer.call("session/rename", name="Mine")
        first, target = await peer.call("session/state"), str(project / "out.jsonl")
        assert await peer.call("session/export", path="out.jsonl") == {"path": target}
        assert await peer.refusal("session/export", path=target) == error(
            "Conflict", paths=[target]
        )
        await peer.call("session/export", path=target, overwrite=True)
        refusal = await peer.refusal("session/export", path="out.jsonl/inside")
        assert refusal == error("StorageFailed", path=f"{target}/inside")
        (loop := project / "loop").symlink_to("loop")
        assert await peer.refusal("session/export", path="loop") == error(
            "Conflict", paths=[str(loop)]
        )
        refusal = await peer.refusal("session/export", path="loop/inside")
        assert refusal == error("StorageFailed", path=f"{loop}/inside")
        copy = (await peer.call("session/import", path=target, keepOpen=True))["state"]
        assert (copy["name"], copy["sessionId"] == first["sessionId"]) == ("Mine", False)
        refusal = await peer.refusal("session/delete", session=first["sessionId"])
        assert refusal == error("Conflict", paths=[first["sessionFile"]])
        assert await peer.call("session/close", sessionId=first["sessionId"]) == {}
        listed = (await peer.call("session/list", query="mine"))["sessions"]
        assert {each["sessionId"]: each["open"] for each in listed} == {
            first["sessionId"]: False,
            copy["sessionId"]: True,
        }
        assert await peer.call("session/delete", session=first["sessionId"]) == {}
        assert not Path(first["sessionFile"]).exists()
        assert "sessionFile" not in (await peer.call("session/new", inMemory=True))["state"]


async def test_a_failed_resume_says_why_and_the_session_goes_on(project, tmp_path):
    future = stored(tmp_path / "future.jsonl", project, version=99)
    moved = stored(tmp_path / "moved.jsonl", project / "gone")
    async with served(project) as peer, served(project) as rival:
        before = await peer.call("session/state")
        refusal = await peer.refusal("session/resume", session=future)
        assert (refusal["code"], refusal["path"]) == (CODES["InvalidSession"], future)
        assert await peer.refusal("session/resume", session=moved) == error(
            "MissingSessionCwd",
            sessionFile=moved,
            sessionCwd=str(project / "gone"),
            fallbackCwd=str(project),
        )
        resumed = await rival.call("session/resume", session=moved, cwd=str(project))
        assert (resumed["state"]["cwd"], resumed["state"]["messageCount"]) == (str(project), 3)
        refusal = await peer.refusal("session/resume", session=moved, cwd=str(project))
        assert (refusal["code"], refusal["path"]) == (CODES["SessionLocked"], moved)
        assert await peer.call("session/state") == before


async def test_choices_come_back_in_the_state_and_are_saved_only_if_asked(project, agent_dir):
    async with served(project) as peer:
        change = {"steeringMode": "all", "autoRetry": False, "activeTools": ["read"]}
        before = await peer.call("session/state")
        after = await peer.call("session/configure", autoCompaction=None, **change)
        assert after == before | change | {"contextUsage": after["contextUsage"]}
        tools = (await peer.call("tools/list"))["tools"]
        assert [each["name"] for each in tools if each["active"]] == ["read"]
        cycled = await peer.call("session/cycleModel")
        assert (await peer.event("model_select"))["model"] == cycled["model"] != before["model"]
        assert (await peer.call("session/cycleModel", backward=True))["model"] == before["model"]
        assert not (agent_dir / "settings.json").exists()
        await peer.call("session/setModel", model=cycled["model"]["id"], saveDefault=True)
        assert cycled["model"]["id"] in (agent_dir / "settings.json").read_text()
        write_settings(agent_dir, {"followUpMode": "all"})
        assert (await peer.call("session/reload"))["followUpMode"] == "all"
    assert "scripted-model-key" not in str(peer.received)
