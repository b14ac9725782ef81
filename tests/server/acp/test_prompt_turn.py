"""A prompt turn: its content, its updates and how it ends."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.support.acp_client import acp_served, text
from tests.support.memory_server import held
from tests.support.sessions import NO_WAITS, call, calls, failure, sent, summary, write_settings
from tests.support.wire import notification, request

NOTICES = {"session": {"notices": {}}}
STARTS_A_RUN = """
    def setup(pi):
        pi.register_command("go", lambda args, ctx: pi.send_user_message("Go"))
    """


def encoded(data):
    return base64.b64encode(data).decode()


def png():
    Image.new("RGB", (2, 2)).save(buffer := io.BytesIO(), "PNG")
    return encoded(buffer.getvalue())


def resource(uri, **fields):
    return {"type": "resource", "resource": {"uri": uri, **fields}}


async def test_every_update_of_a_turn_comes_before_its_response(project):
    async with acp_served(project, {"thinking": "Hm.", "text": ["Hel", "lo", "."]}) as peer:
        assert await peer.prompt("Hi") == "end_turn"
        assert (peer.said("agent_thought_chunk"), peer.said()) == ("Hm.", "Hello.")
        assert peer.said("user_message_chunk") == ""
        count = len(peer.updates())
    assert len(peer.updates()) == count


@pytest.mark.parametrize(
    ("reply", "code", "kind", "words"),
    [
        (failure(400, message="No good"), -32603, "invalid_request", "No good"),
        (failure(529) | {"repeat": True}, -32603, "overloaded", "verloaded"),
        (failure(401), -32000, "auth", "ANTHROPIC_API_KEY"),
    ],
)
async def test_a_failed_run_is_an_error(project, agent_dir, reply, code, kind, words):
    write_settings(agent_dir, NO_WAITS)
    async with acp_served(project, reply) as peer:
        error = (await peer.response(peer.post_prompt("Hi")))["error"]
        assert (error["code"], error["data"]["kind"]) == (code, kind)
        assert words in error["message"]


async def test_missing_credentials_are_auth_required_and_say_what_to_set(project):
    async with acp_served(project, environ={}) as peer:
        error = (await peer.response(peer.post_prompt("Hi")))["error"]
        assert error["code"] == -32000
        assert "ANTHROPIC_API_KEY" in error["message"]


async def test_the_cursor_comes_in_the_prompts_meta(project):
    (project / "here.py").write_text("one\ntwo\n")
    ours = {"pi": {"cursor": {"path": "here.py", "line": 2}}}
    async with acp_served(project, {"text": "Two.", "expect": {"contains": "here.py"}}) as peer:
        result = await peer.on_session("session/prompt", prompt=[text("This?")], _meta=ours)
        assert result == {"stopReason": "end_turn"}


async def test_the_output_limit_is_max_tokens(project):
    async with acp_served(project, {"text": "Cut", "stopReason": "max_tokens"}, "Whole") as peer:
        assert [await peer.prompt("A"), await peer.prompt("B")] == ["max_tokens", "end_turn"]


async def test_a_refused_prompt_is_not_sent_again(project):
    refusal = {"text": "No", "stopReason": "refusal"}
    next_reply = {"text": "Fine.", "expect": {"contains": "Before", "lacks": "Refused"}}
    async with acp_served(project, "Yes.", refusal, next_reply) as peer:
        reasons = [await peer.prompt(each) for each in ("Before", "Refused", "After")]
        assert reasons == ["end_turn", "refusal", "end_turn"]


async def test_text_from_a_failed_attempt_is_marked_as_discarded(project, agent_dir):
    write_settings(agent_dir, NO_WAITS)
    replies = [failure(529), {"text": "It is 5", "fault": "cut"}, "It is 4."]
    async with acp_served(project, *replies, can=NOTICES) as peer:
        assert await peer.prompt("2 + 2?") == "end_turn"
        assert peer.said() == (
            "It is 5\n\n[The unfinished reply above is discarded. The model starts again.]\n\n"
            "It is 4."
        )
        assert len({each["messageId"] for each in peer.updates("agent_message_chunk")}) == 3
        assert [each["title"][:7] for each in peer.updates("notice")] == ["Retry 1", "Retry 2"]


@pytest.mark.parametrize("by_id", [False, True])
async def test_cancel_gives_cancelled_and_a_prompt_right_behind_it_runs(project, by_id):
    async with acp_served(project, held(), "Again.") as peer:
        turn, id = await peer.start_held_turn(), peer.session_id
        cancel = notification("session/cancel", sessionId=id)
        peer.send(
            notification("$/cancel_request", requestId=turn) if by_id else cancel,
            request("next", "session/prompt", sessionId=id, prompt=[text("More")]),
        )
        assert await peer.result(turn) == {"stopReason": "cancelled"}
        assert await peer.result("next") == {"stopReason": "end_turn"}


async def test_a_prompt_that_is_cancelled_before_it_starts_gives_cancelled(project):
    async with acp_served(project) as peer:
        id = peer.session_id
        peer.send(
            request("slow", "session/new", cwd=str(project)),
            request("turn", "session/prompt", sessionId=id, prompt=[text("Go")]),
            notification("session/cancel", sessionId=id),
        )
        assert await peer.result("turn") == {"stopReason": "cancelled"}


async def test_a_second_prompt_is_refused_and_steering_joins_the_turn(project):
    steered = {"text": "Turned.", "expect": {"lastMessageContains": "Left"}}
    async with acp_served(project, held(), steered) as peer:
        turn = await peer.start_held_turn()
        assert (await peer.error(peer.post_prompt("Second")))["name"] == "Busy"
        assert (await peer.on_session("_pi/steer", text="Left"))["disposition"] == "queued"
        peer.model.open("held")
        assert await peer.result(turn) == {"stopReason": "end_turn"}
        assert (peer.said("user_message_chunk"), peer.said()) == ("Left", "WorkingTurned.")


async def test_a_cancelled_turn_hands_back_what_was_queued(project):
    async with acp_served(project, held()) as peer:
        turn = await peer.start_held_turn()
        await peer.on_session("_pi/followUp", text="Later")
        peer.cancel_turn()
        (item,) = (await peer.result(turn))["_meta"]["pi"]["cleared"]
        assert item["text"] == "Later"


async def test_a_run_that_fails_outside_a_turn_is_a_notice(project):
    async with acp_served(project, failure(400, message="No good"), can=NOTICES) as peer:
        await peer.on_session("_pi/steer", text="Go")
        (notice,) = await peer.until(lambda: peer.updates("notice"))
        assert notice["severity"] == "error"
        assert "No good" in notice["title"]


async def test_a_run_that_a_command_starts_belongs_to_its_turn(project):
    async with acp_served(project, "Went.", failure(400), extension=STARTS_A_RUN) as peer:
        assert await peer.prompt("/go") == "end_turn"
        assert peer.said() == "Went."
        assert (await peer.error(peer.post_prompt("/go")))["kind"] == "invalid_request"


async def test_cancelling_a_commands_request_stops_the_run_that_it_started(project):
    async with acp_served(project, held(), extension=STARTS_A_RUN) as peer:
        turn = peer.post_prompt("/go")
        await peer.until(peer.said)
        peer.send(notification("$/cancel_request", requestId=turn))
        assert await peer.result(turn) == {"stopReason": "cancelled"}
        assert (await peer.on_session("_pi/state"))["phase"] == "idle"


async def test_half_an_emoji_does_not_lose_the_prompt(project):
    async with acp_served(project, "Seen.") as peer:
        assert await peer.prompt("a\ud83d", resource("untitled:1", text="b\ud83d")) == "end_turn"


async def test_without_notices_a_diagnostic_waits_for_the_next_turn(project, agent_dir):
    (agent_dir / "settings.json").write_text("{broken")
    async with acp_served(project, "Hello.") as peer:
        await peer.on_session("_pi/state")
        assert peer.said() == ""
        await peer.prompt("Hi")
        assert "settings.json" in peer.said().removesuffix("]\n\nHello.")


async def test_images_and_resources_reach_the_model(project):
    (project / "a.py").write_text("saved")
    async with acp_served(project, "Seen.") as peer:
        await peer.prompt(
            "Compare ",
            resource((project / "a.py").as_uri(), text="unsaved"),
            "with",
            {"type": "resource_link", "name": "b", "uri": (project / "b c.py").as_uri()},
            {"type": "image", "mimeType": "image/png", "data": png()},
            resource("zed:///shot", mimeType="image/png", blob=png()),
            resource("zed:///note", blob=encoded("café".encode())),
        )
        *blocks, note = peer.model.requests[0].body["messages"][-1]["content"]
        assert note["text"].startswith("<environment>")
        assert [each.get("text", each["type"]) for each in blocks] == [
            f"Compare @{project}/a.py with @{project}/b c.py zed:///shot zed:///note",
            "image",
            "image",
            'Attached: "a.py"\n```\nunsaved\n```',
            'Attached: "zed:///note"\n```\ncafé\n```',
        ]


async def test_a_template_does_not_swallow_an_embedded_resource(project, agent_dir):
    (agent_dir / "prompts").mkdir()
    (agent_dir / "prompts" / "review.md").write_text("Review $1 closely.")
    async with acp_served(project, "Fine.") as peer:
        await peer.prompt("/review", resource("untitled:1", text="x = 'a  b'"))
        assert "Review untitled:1 closely." in sent(peer.model.requests[0])
        assert "x = 'a  b'" in sent(peer.model.requests[0])


@pytest.mark.parametrize("blob", ["not base64!", encoded(b"%PDF\0\0\1\2\3")])
async def test_a_blob_that_is_neither_text_nor_an_image_is_refused(project, blob):
    async with acp_served(project) as peer:
        error = await peer.error(peer.post_prompt("See", resource("file:///a.pdf", blob=blob)))
        assert (error["code"], error["field"]) == (-32602, "prompt.1.resource.blob")


async def test_compact_is_a_command_and_a_method(project, agent_dir):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 1}})
    asked = summary("Summary", expect={"contains": "keep the names"})
    reply = {"text": "Noted.", "usage": {"input_tokens": 90_000}, "repeat": True}
    async with acp_served(project, asked, summary("Second", repeat=True), reply) as peer:
        assert (await peer.error(peer.post_prompt("/compact")))["name"] == "NothingToCompact"
        await peer.prompt("One")
        await peer.prompt("Two")
        assert await peer.prompt("/compact keep the names") == "end_turn"
        assert "was compacted" in peer.said()
        assert peer.updates("usage_update")[-1]["used"] < 10_000
        await peer.prompt("Three")
        assert "Second" in (await peer.on_session("_pi/compact"))["summary"]


async def test_usage_gives_the_context_and_the_whole_sessions_cost(project, agent_dir):
    reply = {"text": "Hi.", "usage": {"input_tokens": 900, "output_tokens": 100}, "repeat": True}
    async with acp_served(project, reply, session=False) as peer:
        model = {"id": "m", "contextWindow": 50_000, "cost": {"input": 1000, "output": 1000}}
        provider = {"baseUrl": peer.model.base_url, "apiKey": "k", "api": "anthropic-messages"}
        providers = {"own": provider | {"models": [model]}}
        (agent_dir / "models.json").write_text(json.dumps({"providers": providers}))
        await peer.new_session()
        await peer.on_session("session/set_config_option", configId="model", value="own/m")
        await peer.prompt("One")
        await peer.replayed()
        await peer.prompt("Two")
        assert [
            (each["used"], each["size"], each["cost"]["amount"])
            for each in peer.updates("usage_update")
        ] == [(1000, 50_000, pytest.approx(1)), (1000, 50_000, pytest.approx(2))]


async def test_the_end_of_input_ends_a_turn_and_its_tool_call(project):
    sleeps = calls(call("bash", command="echo started; sleep 999"))
    async with acp_served(project, sleeps, permissions="auto") as peer:
        turn = peer.post_prompt("Go")
        await peer.until(lambda: peer.updates("tool_call_update"))
    assert await peer.result(turn) == {"stopReason": "cancelled"}
    assert [each["status"] for each in peer.tool_calls()] == ["failed"]
