"""Opening, listing, replaying and configuring sessions."""

import pytest

from pi_rpc.server.acp import acp_dialect
from tests.support.acp_client import acp_served
from tests.support.mcp import RUN, unruly
from tests.support.memory_server import held
from tests.support.sessions import NO_WAITS, call, calls, sent, summary, write_settings


def current_values(options):
    return {each["id"]: each["currentValue"] for each in options}


async def test_initialize_answers_with_version_1_and_opens_no_session(project):
    async with acp_served(project, session=False) as peer:
        result = await peer.call("initialize", protocolVersion=7, clientCapabilities=[])
        assert result["protocolVersion"] == 1
        assert result["agentCapabilities"]["mcpCapabilities"] == {"http": True, "sse": True}
        assert await peer.call("session/list") == {"sessions": []}
        assert (await peer.refusal("_pi/state"))["field"] == "sessionId"
        assert peer.server.dialect.connection.sessions.sessions == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "params", "code", "field"),
    [
        ("session/new", {"cwd": "project"}, -32602, "cwd"),
        ("session/new", {"cwd": "/no/such/folder"}, -32002, None),
        ("session/load", {"cwd": "/", "sessionId": "unknown"}, -32002, None),
        ("session/prompt", {"sessionId": "unknown", "prompt": []}, -32002, None),
        ("session/prompt", {"prompt": []}, -32602, "prompt"),
        ("session/prompt", {"prompt": [{"type": "audio", "data": ""}]}, -32602, "prompt.0"),
        ("session/set_mode", {"modeId": "banana"}, -32602, "modeId"),
        ("session/set_config_option", {"configId": "size", "value": "9"}, -32602, "configId"),
        ("session/set_config_option", {"configId": "model", "value": "a/b"}, -32602, "value"),
        ("authenticate", {"methodId": "other"}, -32602, "methodId"),
        ("_pi/state", {"sessionId": None}, -32602, "sessionId"),
        ("session/steer", {"text": "Our own method"}, -32601, None),
    ],
)
async def test_a_bad_request_gets_acps_code(project, method, params, code, field):
    async with acp_served(project) as peer:
        error = await peer.refusal(method, **{"sessionId": peer.session_id, **params})
        assert (error["code"], error.get("field")) == (code, field)


async def test_sessions_run_at_once_each_in_its_own_directory(project, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "a.txt").write_text("of the other")
    vetoes = "def setup(pi): pi.on('session_before_switch', lambda event, ctx: {'cancel': True})"
    read = calls(call("read", path="a.txt"))
    done = {"text": "Read.", "expect": {"lastMessageContains": "of the other"}}
    async with acp_served(project, held(), read, done, extension=vetoes) as peer:
        first, waiting = peer.session_id, await peer.start_held_turn()
        await peer.new_session(other)
        assert await peer.prompt("Read") == "end_turn"
        assert peer.said() == "Read."
        peer.model.open("held")
        assert await peer.result(waiting) == {"stopReason": "end_turn"}
        peer.session_id = first
        assert peer.said() == "Working"


async def test_load_replays_the_conversation_before_it_answers(project, agent_dir):
    write_settings(agent_dir, NO_WAITS | {"compaction": {"keepRecentTokens": 1}})
    (project / "a.txt").write_text("one\n")
    edit = call("edit", path="a.txt", edits=[{"oldText": "one", "newText": "two"}])
    replies = [
        summary("Summary", repeat=True),
        {"text": "Wrong start", "fault": "cut"},
        calls(edit, call("read", path=7), thinking="Hm.", text="Editing."),
        "Done.",
        "Yes.",
    ]
    async with acp_served(project, *replies, permissions="auto") as peer:
        await peer.prompt("Edit it")
        await peer.prompt("Sure?")
        await peer.prompt("/compact")
        live = [{**each, "sessionUpdate": "tool_call"} for each in peer.tool_calls()]
        await peer.replayed()
        assert [
            (each["sessionUpdate"], each["title"] if "title" in each else each["content"]["text"])
            for each in peer.updates()
        ] == [
            ("user_message_chunk", "Edit it"),
            ("agent_thought_chunk", "Hm."),
            ("agent_message_chunk", "Editing."),
            ("tool_call", "Edit a.txt"),
            ("tool_call", live[1]["title"]),
            ("agent_message_chunk", "Done."),
            ("user_message_chunk", "Sure?"),
            ("agent_message_chunk", "Yes."),
            (
                "agent_message_chunk",
                "\n\n[The earlier conversation was compacted into a summary.]\n\n",
            ),
        ]
        assert peer.tool_calls() == live
        await peer.until(lambda: peer.updates("available_commands_update"))


async def test_load_gives_calls_that_share_an_id_each_their_own_result(project):
    for name in "ab":
        (project / f"{name}.txt").write_text(f"text of {name}")
    reads = [call("read", path=f"{name}.txt") | {"id": "call_0"} for name in "ab"]
    async with acp_served(project, calls(*reads), "Done.") as peer:
        await peer.prompt("Read both")
        await peer.replayed()
        first, second = peer.updates("tool_call")
    assert (first["title"], second["title"]) == ("Read a.txt", "Read b.txt")
    assert "text of a" in str(first["content"])
    assert "text of b" in str(second["content"])


async def test_resume_replays_nothing_and_keeps_the_context(project):
    async with acp_served(project, "Noted.", "Blue.") as peer:
        await peer.prompt("I like blue")
        await peer.on_session("session/close")
        peer.received.clear()
        resumed = await peer.on_session("session/resume", cwd=str(project))
        assert resumed["modes"]["currentModeId"] == "ask"
        await peer.prompt("Which colour?")
        assert (peer.said(), peer.said("user_message_chunk")) == ("Blue.", "")
        assert "I like blue" in sent(peer.model.requests[1])


async def test_load_takes_only_a_whole_id_in_the_sessions_own_directory(project, tmp_path):
    async with acp_served(project, "Hello.") as peer:
        await peer.prompt("Hi")
        id, file = peer.session_id, (await peer.on_session("_pi/state"))["sessionFile"]
        await peer.on_session("session/close")
        for reference in (id[:-1], file):
            error = await peer.refusal("session/load", sessionId=reference, cwd=str(project))
            assert error["code"] == -32002
        assert (await peer.refusal("session/load", sessionId=id, cwd="/"))["field"] == "cwd"
        moved = project.rename(tmp_path / "moved")
        await peer.on_session("session/load", cwd=str(moved))
        assert (await peer.on_session("_pi/state"))["cwd"] == str(moved)


async def test_list_gives_pages_of_one_directory_or_of_all(project, tmp_path, monkeypatch):
    monkeypatch.setattr(acp_dialect, "_PAGE_SIZE", 1)
    async with acp_served(project, "A.", "B.") as peer:
        await peer.prompt("The first\nprompt")
        first = peer.session_id
        await peer.new_session(tmp_path)
        await peer.prompt("Second")
        await peer.on_session("_pi/rename", name="Named")
        assert peer.updates("session_info_update")[0]["title"] == "Named"
        (own,) = (await peer.call("session/list", cwd=str(project)))["sessions"]
        assert (own["sessionId"], own["cwd"]) == (first, str(project))
        page = await peer.call("session/list")
        last = await peer.call("session/list", cursor=page["nextCursor"])
        titles = [each["title"] for each in page["sessions"] + last["sessions"]]
        assert titles == ["Named", "The first prompt"]
        assert "nextCursor" not in last


async def test_close_cancels_the_turn_and_forgets_the_session(project):
    async with acp_served(project, held()) as peer:
        turn = await peer.start_held_turn()
        assert await peer.on_session("session/close") == {}
        assert await peer.result(turn) == {"stopReason": "cancelled"}
        assert (await peer.error(peer.post_prompt("More")))["code"] == -32002


async def test_closing_a_closed_session_succeeds(project):
    async with acp_served(project) as peer:
        closes = [peer.post("session/close", sessionId=peer.session_id) for _ in range(2)]
        assert [await peer.result(each) for each in closes] == [{}, {}]
        assert await peer.on_session("session/close") == {}


async def test_a_mode_is_the_same_choice_whichever_way_it_is_set(project):
    async with acp_served(project, calls(call("write", path="a", content="")), "No.") as peer:
        await peer.on_session("session/set_mode", modeId="auto")
        (update,) = peer.updates("config_option_update")
        assert current_values(update["configOptions"])["mode"] == "auto"
        await peer.on_session("session/set_config_option", configId="mode", value="readOnly")
        modes = [each["currentModeId"] for each in peer.updates("current_mode_update")]
        assert modes == ["auto", "readOnly"]
        await peer.prompt("Write")
        assert not (project / "a").exists()


async def test_the_model_and_its_thinking_are_config_options(project):
    async with acp_served(project, "Hi.", session=False) as peer:
        options = {each["id"]: each for each in (await peer.new_session())["configOptions"]}
        model = next(m["value"] for m in options["model"]["options"] if "opus" in m["value"])
        await peer.on_session("session/set_config_option", configId="model", value=model)
        result = await peer.on_session(
            "session/set_config_option", configId="thinking", value="low"
        )
        chosen = {"mode": "ask", "model": model, "thinking": "low"}
        assert current_values(result["configOptions"]) == chosen
        await peer.prompt("Hi")
        assert f"anthropic/{peer.model.requests[0].body['model']}" == model
        assert current_values((await peer.replayed())["configOptions"]) == chosen


async def test_commands_are_announced_and_again_after_a_reload(project, agent_dir):
    async with acp_served(project) as peer:
        await peer.until(lambda: peer.updates("available_commands_update"))
        (agent_dir / "prompts").mkdir()
        (agent_dir / "prompts" / "review.md").write_text("Review it.")
        await peer.on_session("_pi/reload")
        assert [
            [each["name"] for each in update["availableCommands"]]
            for update in peer.updates("available_commands_update")
        ] == [["compact"], ["compact", "review"]]


async def test_files_can_be_searched_by_name(project):
    (project / "notes.md").touch()
    async with acp_served(project) as peer:
        found = await peer.on_session("_pi/files/search", query="note", novel=True)
        assert found == {"files": [{"path": "notes.md"}]}


async def test_a_branch_is_redrawn_by_loading_the_open_session(project):
    async with acp_served(project, "One.", "Two.") as peer:
        await peer.prompt("First")
        await peer.prompt("Second")
        second = (await peer.on_session("_pi/tree"))["nodes"][-2]["id"]
        moved = await peer.on_session("_pi/branch", entryId=second, position="before")
        assert moved["editorText"] == "Second"
        peer.received.clear()
        await peer.on_session("session/load", cwd=str(project), mcpServers=[])
        assert (peer.said("user_message_chunk"), peer.said()) == ("First", "One.")


async def test_the_clients_mcp_servers_get_their_values_literally(project):
    value = "!touch ran; echo $HOME"
    server = {"name": "s", **unruly(), "env": [{"name": "VALUE", "value": value}]}
    old = {"type": "sse", "name": "old", "url": "nowhere", "headers": []}
    ask = calls(call(RUN, code="os.environ['VALUE']"))
    done = {"text": "Done.", "expect": {"lastMessageContains": value}}
    async with acp_served(project, ask, done, permissions="auto", session=False) as peer:
        await peer.new_session(servers=[server, old])
        assert await peer.prompt("Go") == "end_turn"
        assert "needs a url" in peer.said()
        await peer.new_session()
        assert RUN not in (await peer.on_session("_pi/state"))["activeTools"]
