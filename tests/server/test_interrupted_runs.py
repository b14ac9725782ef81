"""Each dialect's client can go on after its connection ended with an approval open."""

import pytest

from tests.server.pi_lines import front_end
from tests.server.test_queue_on_resume import ENDINGS
from tests.support.acp_client import acp_served
from tests.support.memory_server import held, served
from tests.support.sessions import call, calls

WRITE = calls(call("write", path="notes.txt", content="once"))
TOLD = "The last run was interrupted. Send /retry to continue it.\n- Still to run: Write notes.txt"


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
async def test_the_question_outlives_the_connection(project, ending):
    async with served(project, WRITE) as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        peer.post("session/prompt", text="Go", wait=True)
        [before] = await peer.until(lambda: peer.sent_by_server("client/approve"))
        ENDINGS[ending](peer)
        await peer.until_the_end()
    async with served(project, "Done.") as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        state = (await peer.call("session/resume", session=before["params"]["sessionId"]))["state"]
        assert [each["status"] for each in state["interrupted"]["toolCalls"]] == ["pending"]
        retry = peer.post("session/retry", wait=True)
        [again] = await peer.until(lambda: peer.sent_by_server("client/approve"))
        assert again["params"]["toolCallId"] == before["params"]["toolCallId"]
        assert not (project / "notes.txt").exists()
        peer.send({"jsonrpc": "2.0", "id": again["id"], "result": {"decision": "allow"}})
        assert (await peer.result(retry))["changedFiles"] == ["notes.txt"]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["session/close", "end of input"])
async def test_an_acp_client_is_told_on_loading_and_goes_on_with_a_command(project, ending):
    async with acp_served(project, WRITE) as peer:
        peer.post_prompt("Go")
        await peer.until(lambda: peer.sent_by_server("session/request_permission"))
        await peer.on_session("_pi/followUp", text="Later")
        if ending == "session/close":
            await peer.on_session(ending)
    async with acp_served(project, "One.", "Two.", session=False) as again:
        again.session_id = peer.session_id
        await again.on_session("session/load", cwd=str(project), mcpServers=[])
        await again.on_session("session/set_mode", modeId="auto")
        assert TOLD in again.said()
        assert "retry" in str(again.updates("available_commands_update")[-1])
        assert (await again.result(again.post_prompt("/retry")))["stopReason"] == "end_turn"
        assert "retry" not in str(again.updates("available_commands_update")[-1])
        assert again.said("user_message_chunk") == "GoLater"
    assert (project / "notes.txt").read_text() == "once"


async def test_a_pi_front_end_goes_on_with_a_command(project):
    async with front_end.served(project, held()) as front:
        await front.start_held_run()
        file = (await front.call("get_state"))["sessionFile"]
    async with front_end.served(project, {"text": "Done.", "expect": {"lacks": "/retry"}}) as front:
        await front.call("switch_session", sessionPath=file)
        await front.call("prompt", message="/retry")
        await front.until(lambda: front.events("agent_settled"))
        assert await front.call("get_last_assistant_text") == {"text": "Done."}
