"""What a client adds to any message is ignored."""

import pytest

from pi_rpc.server.acp.acp_dialect import EXTENSIONS
from tests.support.acp_client import AcpPeer, acp_served, selected, text
from tests.support.memory_server import held
from tests.support.sessions import call, calls, sent
from tests.support.wire import notification

NOISE = {"novel": {"deep": [1]}, "nothing": None, "_meta": {"vendor": True, "pi": None}}
EVERYTHING = {
    "fs": {"readTextFile": True, "writeTextFile": True},
    "session": {"notices": {}},
    "elicitation": {"form": {}},
}
ASKS = """
def setup(pi):
    async def ask(args, ctx):
        ctx.ui.notify(f"Got {await ctx.ui.input('Name?')}")

    pi.register_command("ask", ask)
"""


def noisy(value):
    if isinstance(value, dict):
        return NOISE | {key: noisy(item) for key, item in value.items()}
    return [*map(noisy, value), None] if isinstance(value, list | tuple) else value


@pytest.fixture
def methods_sent(monkeypatch):
    """Adds noise to every object and list that a peer sends, and collects the methods."""
    methods, send = set(), AcpPeer.send

    def send_noisily(peer, *messages):
        methods.update(each.get("method") for each in messages)
        send(peer, *({"method": None, "error": None} | noisy(each) for each in messages))

    monkeypatch.setattr(AcpPeer, "send", send_noisily)
    return methods


async def test_every_method_and_every_answer_may_have_more_in_it(project, methods_sent):
    write = calls(call("write", path="a.txt", content="new\n"))
    async with acp_served(project, write, "Done.", held(), can=EVERYTHING, extension=ASKS) as peer:
        peer.handlers = {
            "session/request_permission": lambda params: selected("allow"),
            "fs/read_text_file": lambda params: {"content": ""},
            "fs/write_text_file": lambda params: {},
            "elicitation/create": lambda params: {"action": "accept", "content": {"value": "Ada"}},
        }
        await peer.call("authenticate", methodId="login")
        link = {"type": "resource_link", "uri": "zed://a"}
        embedded = {"type": "resource", "resource": {"uri": "zed://b", "text": "Embedded"}}
        assert await peer.prompt("Write", link, embedded) == "end_turn"
        assert [each["status"] for each in peer.tool_calls()] == ["completed"]
        await peer.prompt("/ask")
        assert peer.updates("notice")[-1]["title"] == "Got Ada"
        turn = await peer.start_held_turn()
        peer.cancel_turn()
        assert await peer.result(turn) == {"stopReason": "cancelled"}
        await peer.on_session("session/set_mode", modeId="auto")
        await peer.on_session("session/set_config_option", configId="mode", value="ask", type="id")
        assert len((await peer.call("session/list"))["sessions"]) == 1
        await peer.replayed()
        server = {"name": "s", "type": "novel", "env": [{"name": "A", "value": "b"}]}
        await peer.on_session("session/resume", cwd=str(project), mcpServers=[server])
        for name in EXTENSIONS:  # Most lack what they need, and must complain only of that.
            response = await peer.response(peer.post(f"_pi/{name}", sessionId="unknown"))
            assert response["error"]["data"].get("field") not in NOISE
            assert "novel" not in response["error"]["message"]
        assert set(peer.server.dialect.connection.methods) <= methods_sent


async def test_an_unknown_notification_gets_no_answer_and_no_warning(project, caplog):
    async with acp_served(project, "Hello.") as peer:
        peer.send(notification("document/didOpen", uri="a"), notification("_vendor/ping"))
        assert await peer.prompt("Hi") == "end_turn"
        assert not [each for each in peer.received if "error" in each]
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


async def test_a_prompts_own_limits_field_is_not_taken_for_ours(project):
    async with acp_served(project, "Hello.") as peer:
        result = await peer.on_session("session/prompt", prompt=[text("Hi")], limits="theirs")
        assert result == {"stopReason": "end_turn"}


async def test_content_of_an_unknown_kind_is_left_out_and_the_user_is_told(project):
    video = {"type": "video", "text": "Moving"}
    async with acp_served(project, "Hello.") as peer:
        assert await peer.prompt("Hi", video, video) == "end_turn"
        assert "Moving" not in sent(peer.model.requests[0])
        assert peer.said() == "\n\n[Content of the unknown kind 'video' was left out.]\n\nHello."
        error = (await peer.response(peer.post_prompt(video)))["error"]
        assert "unknown kind: video" in error["message"]


@pytest.mark.parametrize(
    "can",
    ["all", {"fs": True, "elicitation": {"form": 1}, "auth": []}, {"fs": {"readTextFile": "no"}}],
)
async def test_a_capability_in_an_unknown_form_is_one_that_the_client_lacks(project, can):
    (project / "a.txt").write_text("On the disk")
    done = {"text": "Read.", "expect": {"lastMessageContains": "On the disk"}}
    async with acp_served(project, calls(call("read", path="a.txt")), done, can=can) as peer:
        assert await peer.prompt("Read") == "end_turn"
