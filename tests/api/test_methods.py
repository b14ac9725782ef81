"""Each method's params, result and errors, as a client sees them."""

import base64
import io
from pathlib import Path

import pytest
from PIL import Image

from pi_rpc import SessionManager
from pi_rpc.api.params import PageParams, SessionParams
from pi_rpc.api.table import METHODS
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.session.agent_session import AgentSession
from tests.support.memory_server import held, served, start_held_run
from tests.support.session_files import chain, header, jsonl
from tests.support.sessions import write_settings
from tests.support.wire import request

CODES = {
    "InvalidRequest": -32600,
    "InvalidParams": -32602,
    "InternalError": -32603,
    "Busy": -32010,
    "NoActiveRun": -32011,
    "NoModel": -32012,
    "AuthRequired": -32013,
    "NotFound": -32014,
    "InvalidSession": -32015,
    "MissingSessionCwd": -32016,
    "SessionLocked": -32017,
    "StorageFailed": -32018,
    "NothingToCompact": -32019,
    "ProviderFailed": -32020,
    "Aborted": -32021,
    "Conflict": -32022,
    "TooLarge": -32023,
    "NothingToRetry": -32024,
}
REQUIRED = {
    "question/answer": {"questionId": "x"},
    "session/prompt": {"text": "Go"},
    "session/steer": {"text": "Go"},
    "session/followUp": {"text": "Go"},
    "session/nextTurn": {"text": "Go"},
    "session/bash": {"command": "true"},
    "session/branch": {"entryId": "x"},
    "session/label": {"entryId": "x"},
    "session/export": {"path": "x"},
    "session/import": {"path": "x"},
    "session/resume": {"session": "x"},
    "session/delete": {"session": "x"},
    "session/setModel": {"model": "x"},
}
SMALL_TAIL = {"compaction": {"keepRecentTokens": 1}}


def error(name, **data):
    return {"code": CODES[name], "name": name, **data}


def invalid(field):
    return error("InvalidParams", field=field)


def missing(kind, id):
    return error("NotFound", kind=kind, id=str(id))


def nulls_in(value, key=None):
    """The keys that hold null, at any depth."""
    if isinstance(value, dict):
        return {found for name, item in value.items() for found in nulls_in(item, name)}
    if isinstance(value, list):
        return {found for item in value for found in nulls_in(item, key)}
    return {key} if value is None else set()


def stored(path, cwd, ids="abc", **fields):
    path.write_bytes(jsonl(header(cwd=str(cwd), **fields), *chain(ids)))
    return str(path)


async def talk(peer, *texts):
    """Gives the entry ids of all the messages."""
    for text in texts:
        assert (await peer.call("session/prompt", text=text, wait=True))["outcome"] == "completed"
    return [message["entryId"] for message in (await peer.call("session/messages"))["messages"]]


async def test_initialize_describes_the_server_and_its_session_and_comes_once(project):
    async with served(project) as peer:
        result = await peer.call("initialize", processId=1, capabilities=[], trace="off")
        assert (result["protocolVersion"], result["serverInfo"]["name"]) == (1, "pi-rpc")
        assert result["capabilities"]["positionEncoding"] == "utf-16"
        assert result["methods"] == list(METHODS)
        state = result["session"]
        assert state == await peer.call("session/state")
        assert set(state) == {
            *("sessionId", "sessionFile", "cwd", "phase", "leafId", "model", "thinkingLevel"),
            *("thinkingLevels", "steeringMode", "followUpMode", "autoCompaction", "autoRetry"),
            *("activeTools", "permissions", "queue", "messageCount", "contextUsage", "diagnostics"),
        }
        assert set(state["model"]) - {"cost"} == {
            *("provider", "id", "name", "api", "reasoning", "input", "contextWindow", "maxTokens")
        }
        assert await peer.refusal("initialize") == error("InvalidRequest")


async def test_the_working_directory_is_the_flags_else_the_roots_else_the_processes(
    project, monkeypatch
):
    root = project / "my root é"
    root.mkdir()
    monkeypatch.chdir(project)
    for startup, params, cwd in [
        (Startup(), {"workspaceFolders": [{"uri": root.as_uri(), "name": "a"}]}, root),
        (Startup(), {"rootUri": root.as_uri(), "rootPath": "/", "workspaceFolders": None}, root),
        (Startup(), {"rootUri": None, "rootPath": str(root)}, root),
        (Startup(), {"rootUri": "untitled:one"}, project),
        (Startup(cwd=root), {"rootUri": "file:///nowhere"}, root),
    ]:
        async with served(project, startup=startup) as peer:
            assert (await peer.call("initialize", **params))["session"]["cwd"] == str(cwd)


async def test_initialize_can_be_tried_again_after_a_missing_root(project):
    async with served(project, startup=Startup()) as peer:
        gone = project / "gone"
        assert await peer.refusal("initialize", rootPath=str(gone)) == missing("file", gone)
        assert (await peer.call("initialize", rootPath=str(project)))["session"]["phase"] == "idle"


async def test_initialize_can_fall_back_to_a_new_session_that_says_why(project):
    (project / "damaged.jsonl").write_text("nonsense\n")
    homeless = stored(project / "homeless.jsonl", project / "gone")
    for session in ("nowhere", str(project / "damaged.jsonl"), homeless):
        async with served(project, startup=Startup(cwd=project, session=session)) as peer:
            refusal = (await peer.response(peer.post("initialize")))["error"]
            options = {"fallBackToNewSession": True}
            state = (await peer.call("initialize", initializationOptions=options))["session"]
        [diagnostic] = state["diagnostics"]
        assert (state["messageCount"], diagnostic["severity"]) == (0, "error")
        assert refusal["message"] in diagnostic["message"]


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


async def test_params_are_read_as_real_clients_spell_them(project):
    spellings = [None, [], [None], {}, {"sessionId": None, "limit": None}, {"_meta": {"a": 1}}]
    async with served(project, "Hi") as peer:
        await peer.call("initialize", initializationOptions=[])
        peer.send({"jsonrpc": "2.0", "id": "absent", "method": "tools/list"})
        expected = await peer.result("absent")
        for id, params in enumerate(spellings):
            peer.send(request(id, "tools/list") | {"params": params})
            assert await peer.result(id) == expected
        started = await peer.call("session/prompt", text="Go", images=None, wait=None)
        assert set(started) == {"disposition", "runId"}


async def test_bad_params_name_their_field_and_change_nothing(project):
    image = {"data": "!", "mimeType": "image/png"}
    async with served(project) as peer:
        before = await peer.call("session/state")
        for method, params, field in [
            ("session/prompt", {}, "text"),
            ("session/prompt", {"text": " \n"}, "text"),
            ("session/prompt", {"text": 1}, "text"),
            ("session/prompt", {"text": "Go", "wait": "yes"}, "wait"),
            ("session/prompt", {"text": "Go", "wait": 1}, "wait"),
            ("session/prompt", {"text": "Go", "streaming_behavior": "steer"}, "streaming_behavior"),
            ("session/prompt", {"text": "Go", "streamingBehavior": "banana"}, "streamingBehavior"),
            ("session/prompt", {"images": [image]}, "images.0.data"),
            ("session/prompt", {"images": [{"data": ""}]}, "images.0.mimeType"),
            ("session/steer", {"text": "Go", "streamingBehavior": "followUp"}, "streamingBehavior"),
            ("session/nextTurn", {"text": ""}, "text"),
            ("session/bash", {"command": None}, "command"),
            ("session/bash", {"command": " "}, "command"),
            ("session/configure", {"autoRetry": False, "steeringMode": "banana"}, "steeringMode"),
            ("session/branch", {}, "entryId"),
            ("session/branch", {"entryId": "x", "toStart": True}, "entryId"),
            ("session/export", {"path": "a", "format": "pdf"}, "format"),
            ("session/tree", {"limit": 0}, "limit"),
            ("session/snapshot", {"limit": -1}, "limit"),
            ("session/state", [1], "params"),
        ]:
            peer.send(request(id := f"{method} {params}", method) | {"params": params})
            assert await peer.error(id) == invalid(field), id
            assert field in (await peer.response(id))["error"]["message"]
        assert await peer.call("session/state") == before


async def test_every_method_refuses_an_unknown_field_and_a_session_that_is_not_open(project):
    async with served(project) as peer:
        for name, method in METHODS.items():
            given = REQUIRED.get(name, {})
            if name != "initialize":
                assert await peer.refusal(name, bogus=1, **given) == invalid("bogus"), name
            if issubclass(method.params, SessionParams):
                refusal = await peer.refusal(name, sessionId="x", **given)
                assert refusal == missing("session", "x"), name
        assert not peer.events()


@pytest.mark.parametrize(
    "odd", ["", "\0", "\ud83d", "x" * 5000, "~\0", "../..", 10**30], ids=lambda odd: ascii(odd)[:9]
)
async def test_no_odd_value_in_any_field_is_an_internal_error(project, odd):
    inner = project / "a" / "b"
    inner.mkdir(parents=True)
    failures = []
    async with served(inner, environ={}, startup=Startup(cwd=inner)) as peer:
        await peer.call("session/bash", command="true")
        for name, method in METHODS.items():
            for field in method.params.model_json_schema()["properties"]:
                for value in (odd, [odd]):
                    params = REQUIRED.get(name, {}) | {field: value}
                    failure = (await peer.response(peer.post(name, **params))).get("error", {})
                    if failure.get("code") == CODES["InternalError"]:
                        failures.append((name, field, failure["message"][:80]))
    assert failures == []


async def test_a_fault_of_ours_is_an_error_and_the_connection_goes_on(project, monkeypatch):
    async with served(project) as peer:
        monkeypatch.setattr(AgentSession, "tree", lambda self: 1 / 0)
        assert await peer.refusal("session/tree") == error("InternalError")
        monkeypatch.setattr(SessionManager, "get_entries", lambda *_, **__: [{"id": object()}])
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
        assert set(stats["breakdown"][0]) == {"key", "tokens", "cost"}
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


async def test_every_list_in_pages_is_the_whole_list(project, agent_dir):
    (agent_dir / "prompts").mkdir()
    paged = [name for name, method in METHODS.items() if issubclass(method.params, PageParams)]
    async with served(project) as peer:
        for name in "abc":
            (agent_dir / "prompts" / f"{name}.md").write_text(name)
            await peer.call("session/new")
            for _ in range(3):
                await peer.call("session/bash", command="true")
        for method, params in [*((name, {}) for name in paged), (paged[1], {"branchOnly": True})]:
            whole = await peer.call(method, **params)
            [(key, items)] = [pair for pair in whole.items() if isinstance(pair[1], list)]
            pages = [await peer.call(method, limit=2, **params)]
            while cursor := pages[-1].get("nextCursor"):
                pages.append(await peer.call(method, limit=2, cursor=cursor, **params))
            assert len(pages) == (len(items) + 1) // 2 > 1, method
            assert [item for page in pages for item in page[key]] == items, method
            assert await peer.call(method, limit=len(items), **params) == whole, method
            refusal = await peer.refusal(method, cursor="stale", **params)
            assert refusal in (invalid("cursor"), missing("entry", "stale")), method
