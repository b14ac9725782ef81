"""What holds in pi's dialect whether or not pi is there to compare with."""

import json
from pathlib import Path

import anyio
import pytest

from pi_rpc import ResourceLoader
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.types.messages import text_of, user_message
from tests.server.pi_lines.front_end import served
from tests.support.children import agent
from tests.support.extensions import write_extension
from tests.support.memory_server import held
from tests.support.sessions import call, calls, failure, holding, words, write_settings
from tests.support.wire import PATIENCE

ASKING = """
    def setup(pi):
        @pi.register_command("ask")
        async def ask(args, ctx):
            ctx.ui.notify(repr(await ctx.ui.select("Which?", ["a", "b"], "Choose well.")))
    """


def with_extension(project, source):
    path = write_extension(project.parent / "extension.py", source)
    return {"resource_loader": ResourceLoader(extensions=[path])}


async def prompts(front):
    messages = (await front.call("get_messages"))["messages"]
    return [text_of(each["content"]) for each in messages if each["role"] == "user"]


BAD_LINES = [
    (b"Content-Length: 2", "parse", "not JSON"),
    (b"null", "parse", "must be a JSON object"),
    (b"[]", "parse", "must be a JSON object"),
    (b'"\xff"', "parse", "UTF-8"),
    (b"[" * 100_000, "parse", "nested too deeply"),
    ({"type": None}, "parse", '"type"'),
    ({"type": "initialize"}, "initialize", "Unknown command: initialize"),
    ({"type": "prompt", "message": " "}, "prompt", "message: is blank"),
    ({"type": "steer", "message": 5}, "steer", "message: "),
    ({"type": "prompt", "images": [{"data": "!", "mimeType": "x"}]}, "prompt", "images.0.data"),
    ({"type": "set_steering_mode", "mode": "banana"}, "set_steering_mode", "mode: "),
    ({"type": "set_thinking_level", "level": "banana"}, "set_thinking_level", "level: "),
    ({"type": "set_model", "provider": "anthropic", "modelId": "x"}, "set_model", "anthropic/x"),
    ({"type": "bash", "command": None}, "bash", "command: is required"),
    ({"type": "switch_session", "sessionPath": "a\0"}, "switch_session", "sessionPath: "),
]


async def test_each_bad_line_gets_an_error_and_changes_nothing(project):
    async with served(project) as front:
        for line, command, cause in BAD_LINES:
            front.send(line)
            response = await front.next_message()
            assert cause in response.pop("error"), line
            assert response == {"type": "response", "command": command, "success": False}
        state = await front.call("get_state")
        assert (state["steeringMode"], state["messageCount"]) == ("one-at-a-time", 0)


async def test_unknown_fields_and_stray_answers_are_passed_over(project):
    async with served(project, "Hi.") as front:
        front.send({"type": "extension_ui_response", "id": ["nobody's"], "value": "x"})
        assert await front.run("Go", sessionId="the front end's own", extra=1) == {
            "type": "agent_settled",
            "aborted": False,
        }
        assert [each["command"] for each in front.events("response")] == ["prompt"]


async def test_commands_in_one_write_take_effect_in_order(project):
    async with served(project, "One.", "Two.") as front:
        await front.run("Old")
        front.send(
            {"type": "set_follow_up_mode", "mode": "all"},
            {"type": "new_session"},
            {"type": "set_session_name", "name": "New"},
            {"type": "prompt", "message": "Fresh"},
        )
        await front.event("agent_settled", 2)
        state = await front.call("get_state")
        assert (state["followUpMode"], state["sessionName"]) == ("all", "New")
        assert await prompts(front) == ["Fresh"]


async def test_a_steer_that_comes_too_late_starts_a_run(project):
    async with served(project, "Steered.") as front:
        assert await front.call("steer", message="Late") == {"disposition": "queued"}
        await front.event("agent_settled")
        assert await front.call("get_last_assistant_text") == {"text": "Steered."}


async def test_input_that_is_queued_at_an_abort_can_still_be_taken_back(project):
    async with served(project, held()) as front:
        await front.start_held_run()
        await front.call("follow_up", message="Later")
        await front.call("abort")
        assert front.events("agent_settled") == [{"type": "agent_settled", "aborted": True}]
        assert await front.call("clear_queue") == {"steering": [], "followUp": ["Later"]}


async def test_input_that_is_queued_when_its_session_closes_is_shown_to_the_user(project):
    async with served(project, held()) as front:
        await front.start_held_run()
        await front.call("steer", message="Sooner")
        await front.call("abort")
        await front.call("new_session")
        assert front.notifications() == [("warning", "Not sent to the model:\n\nSooner")]


async def test_a_failed_run_says_why_and_hands_its_queue_back(project):
    async with served(project, failure(400) | {"gate": "held"}) as front:
        await front.call("prompt", message="Go")
        await front.model.reached("held")
        await front.call("follow_up", message="Later")
        front.model.open("held")
        settled = await front.event("agent_settled")
        assert settled["error"]["kind"] == "invalid_request"
        assert [item["text"] for item in settled["cleared"]] == ["Later"]
        assert front.notifications() == [("warning", "Not sent to the model:\n\nLater")]


async def test_a_run_gives_way_to_no_switch_that_would_fail(project):
    async with served(project, held()) as front:
        await front.start_held_run()
        assert "01a2b3" in await front.refusal("switch_session", sessionPath="01a2b3")
        assert "nowhere" in await front.refusal("fork", entryId="nowhere")
        front.model.open("held")
        assert (await front.event("agent_settled"))["aborted"] is False


@pytest.mark.parametrize("command", ["new_session", "clone"])
async def test_a_switch_ends_a_run_and_leaves_its_queue_stored(command, project):
    async with served(project, held()) as front:
        await front.start_held_run()
        file = (await front.call("get_state"))["sessionFile"]
        await front.call("follow_up", message="Later")
        assert await front.call(command) == {"cancelled": False}
        assert front.notifications() == [("warning", "Not sent to the model:\n\nLater")]
        await front.call("switch_session", sessionPath=file)
        assert await front.call("clear_queue") == {"steering": [], "followUp": ["Later"]}


async def test_the_end_of_input_ends_a_run_once(project):
    async with served(project, held()) as front:
        await front.start_held_run()
    assert front.received[-1] == {"type": "agent_settled", "aborted": True}
    assert len(front.events("agent_settled")) == 1


async def test_abort_retry_leaves_a_run_alone_unless_it_waits_to_retry(project, agent_dir):
    write_settings(agent_dir, {"retry": {"baseDelayMs": 60_000}})
    async with served(project, failure(529) | {"gate": "held"}) as front:
        await front.call("prompt", message="Go")
        await front.model.reached("held")
        await front.call("abort_retry")
        front.model.open("held")
        await front.event("auto_retry_start")
        await front.call("abort_retry")
        assert [each["success"] for each in front.events("auto_retry_end")] == [False]
        assert (await front.call("get_state"))["isStreaming"] is False


async def test_the_state_says_when_a_compaction_is_under_way(project, agent_dir):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 100}})
    async with served(project, "One.", "Two.", held("The summary.")) as front:
        for _ in range(2):
            await front.run(words(200))
        id = front.post("compact")
        await front.model.reached("held")
        assert (await front.call("get_state"))["isCompacting"] is True
        front.model.open("held")
        await front.result(id)
        assert (await front.call("get_state"))["isCompacting"] is False


async def test_commands_that_run_together_are_told_apart_and_a_prompt_waits_for_them(project):
    async with served(project, "Seen.") as front:
        ids = {front.post("bash", command=f"echo {word}; sleep 600"): word for word in "ab"}
        await front.event("bash_execution_update", 2)
        assert await front.call("prompt", message="Go") == {"disposition": "queued"}
        await front.call("abort_bash")
        await front.event("agent_settled")
        updates = front.events("bash_execution_update")
        assert {each["id"]: each["delta"].strip() for each in updates} == ids
        assert [(await front.result(id))["cancelled"] for id in ids] == [True, True]
        assert [each["message"]["role"] for each in front.events("message_end")] == [
            "user",
            "assistant",
        ]


async def test_a_tools_updates_hold_its_output_so_far(project):
    command = "echo one; until [ -e go ]; do sleep 0.01; done; echo two; sleep 600"
    async with served(project, calls(call("bash", command=command))) as front:
        await front.call("prompt", message="Go")
        await front.event("tool_execution_update")
        (project / "go").touch()
        update = await front.event("tool_execution_update", 2)
        assert update["partialResult"]["content"] == [{"type": "text", "text": "one\ntwo\n"}]
        assert (update["toolName"], update["args"]) == ("bash", {"command": command})


async def test_a_front_end_that_stops_reading_holds_the_work_up_and_loses_nothing(project):
    async with served(project) as front:
        await front.call("get_state")
        front.stop_reading()
        id = front.post("bash", command="head -c 4000000 /dev/zero | tr '\\0' x")
        with anyio.fail_after(PATIENCE):
            while front.server.outbox._unwritten <= 1024 * 1024:
                await anyio.wait_all_tasks_blocked()
        naming = front.post("set_session_name", name="Held up")
        await anyio.wait_all_tasks_blocked()
        assert front.server.dialect.connection.sessions.peek(None).state().name is None
        front.resume_reading()
        await front.result(naming)
        assert (await front.result(id))["truncated"] is True
        assert sum(len(each["delta"]) for each in front.events("bash_execution_update")) == 4e6


async def test_a_tree_deeper_than_any_encoder_goes_is_sent_whole(project):
    with holding(project, *(user_message(str(n)) for n in range(2000))) as manager:
        path = str(manager.session_file)
    async with served(project, startup=Startup(cwd=project, session=path)) as front:
        front.post("get_tree")
        line = await front._read()  # Too deep for `json`, too.
    assert line.count(b'"children":[') == 2000
    assert line.endswith(b"]}" * 2000 + b'],"leafId":"%b"}}\n' % manager.leaf_id.encode())


@pytest.mark.parametrize(
    ("answer", "seen"),
    [
        ({"value": "b"}, "'b'"),
        ({"value": "not offered"}, "None"),
        ({"value": "b", "cancelled": True}, "None"),
        ({}, "None"),
    ],
)
async def test_an_extension_gets_the_answer_to_its_dialog(answer, seen, project):
    async with served(project, **with_extension(project, ASKING)) as front:
        id = front.post("prompt", message="/ask")
        asked = await front.answer_dialog(**answer)
        assert (asked["title"], asked["options"]) == ("Which?\n\nChoose well.", ["a", "b"])
        assert await front.result(id) == {"disposition": "handled"}
        assert front.notifications() == [("info", seen)]


async def test_an_abort_ends_a_dialog_and_a_late_answer_does_nothing(project):
    async with served(project, **with_extension(project, ASKING)) as front:
        id = front.post("prompt", message="/ask")
        asked = await front.event("extension_ui_request")
        await front.call("abort")
        await front.response(id)
        front.send({"type": "extension_ui_response", "id": asked["id"], "value": "a"})
        await front.call("get_state")
        assert front.notifications() == []


@pytest.mark.parametrize("confirmed", [True, False])
async def test_an_approval_is_a_confirm_dialog(confirmed, project):
    replies = calls(call("bash", command="touch made")), "Done."
    async with served(project, *replies, permissions="ask") as front:
        await front.call("prompt", message="Go")
        asked = await front.answer_dialog(confirmed=confirmed)
        await front.event("agent_settled")
    assert (asked["method"], json.loads(asked["message"])) == ("confirm", {"command": "touch made"})
    assert (project / "made").exists() == confirmed


async def test_a_diagnostic_reaches_the_user_unasked(project, agent_dir):
    path = write_extension(agent_dir / "extensions/old.ts", "")
    async with served(project) as front:
        notice = await front.event("extension_ui_request")
    assert (notice["notifyType"], notice["message"].count(str(path))) == ("warning", 1)


async def test_a_session_that_cannot_be_opened_ends_the_server(project, caplog):
    async with served(project, startup=Startup(cwd=project, session="no.jsonl")) as front:
        await front.until_the_end()
    assert (front.server.exit_status, front.received) == (1, [])
    assert "no.jsonl" in caplog.text


async def test_only_the_first_session_gets_the_name_from_the_command_line(project):
    async with served(project, startup=Startup(cwd=project, name="Mine")) as front:
        assert (await front.call("get_state"))["sessionName"] == "Mine"
        assert Path((await front.call("export_html"))["path"]).parent == project
        await front.call("new_session")
        assert "sessionName" not in await front.call("get_state")


async def test_without_discovery_only_the_named_extensions_load(project, agent_dir):
    write_extension(agent_dir / "extensions/found.py", ASKING.replace('"ask"', '"found"'))
    named = write_extension(project.parent / "named.py", ASKING)
    loader = ResourceLoader(extensions=[named], discover_extensions=False)
    async with served(project, resource_loader=loader) as front:
        [command] = (await front.call("get_commands"))["commands"]
    assert (command["name"], command["sourceInfo"]["scope"]) == ("ask", "temporary")


async def test_a_childs_approval_arrives_and_its_events_do_not(project):
    delegates = calls(agent("Write it", name="Scribe"))
    writes = calls(call("write", path="a.txt", content="a"))
    options = {"tools": ["+agent"], "permission_rules": {"ask": ["write"]}}
    async with served(project, delegates, writes, "Written.", "Done.", **options) as front:
        await front.call("prompt", message="Go")
        dialog = await front.answer_dialog(confirmed=True)
        await front.event("agent_settled")
        assert "Scribe" in dialog["message"]
        assert (project / "a.txt").read_text() == "a"
        assert [each["toolName"] for each in front.events("tool_execution_start")] == ["agent"]
        assert len(front.events("agent_start")) == 1


async def test_the_model_asks_through_pis_dialogs(project):
    asks = calls(call("ask", question="Which?", choices=["a", "b"]))
    async with served(project, asks, "Done.", tools=["+ask"]) as front:
        await front.call("prompt", message="Go")
        choice = await front.answer_dialog(value="Something else…")
        typed = await front.answer_dialog(value="c")
        end = await front.event("tool_execution_end")
        assert (choice["method"], choice["options"][:2]) == ("select", ["a", "b"])
        assert (typed["method"], typed["title"]) == ("input", "Which?")
        assert text_of(end["result"]["content"]) == "The user wrote: c"
