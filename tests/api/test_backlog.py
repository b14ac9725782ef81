"""A burst of prompts for many sessions delays no request behind it, and changes no outcome."""

from contextlib import asynccontextmanager

import pytest

from pi_rpc.api import backlog
from pi_rpc.workspace import pacing
from tests.api.test_fairness import two_sessions
from tests.support.memory_server import served
from tests.support.questions import answer, asked
from tests.support.sessions import call, calls
from tests.support.wire import notification, request

SESSIONS = 5


@pytest.fixture(autouse=True)
def small_bursts(monkeypatch):
    monkeypatch.setattr(backlog, "SESSIONS_AT_ONCE", 2)
    monkeypatch.setattr(pacing, "GIVE_WAY_SECONDS", 3600)


@asynccontextmanager
async def burst(project):
    """Gives the peer, an idle session, and an unsent prompt for each of the others by its id."""
    async with two_sessions(project, *["Hello"] * SESSIONS) as (peer, bystander, _):
        opened = [await peer.call("session/new", keepOpen=True) for _ in range(SESSIONS)]
        ids = [each["state"]["sessionId"] for each in opened]
        prompts = {id: request(id, "session/prompt", sessionId=id, text="Go") for id in ids}
        peer.received.clear()
        yield peer, bystander, prompts


def answered(peer):
    return [each["id"] for each in peer.received if "method" not in each]


async def test_a_request_behind_the_burst_waits_for_few_prompts_and_no_run(project):
    async with burst(project) as (peer, bystander, prompts):
        peer.send(*prompts.values(), request("probe", "session/state", sessionId=bystander))
        for id in prompts:
            await peer.result(id)
        ids = list(prompts)
        assert answered(peer) == [*ids[:2], "probe", *ids[2:]]
        for id in prompts:
            await peer.call("session/waitForIdle", sessionId=id)
        kinds = [each.get("id") or each["params"]["event"]["type"] for each in peer.received]
        assert kinds.index("probe") < kinds.index("message_end")
        assert kinds.count("agent_settled") == SESSIONS


@pytest.mark.parametrize("is_named", [True, False])
async def test_a_later_request_for_a_session_waits_only_for_its_own_prompt(project, is_named):
    async with burst(project) as (peer, _, prompts):
        *others, last = prompts
        address = {"sessionId": last} if is_named else {}
        peer.send(*prompts.values(), request("probe", "session/state", **address))
        assert (await peer.result("probe"))["phase"] == "turn"
        for id in prompts:
            await peer.result(id)
        assert answered(peer) == [*others[:2], last, "probe", *others[2:]]


async def test_an_abort_behind_the_burst_finds_its_prompt_accepted(project):
    async with burst(project) as (peer, _, prompts):
        *_, last = prompts
        peer.send(*prompts.values(), request("abort", "session/abort", sessionId=last))
        assert (await peer.result(last))["runId"]
        assert [each["text"] for each in (await peer.result("abort"))["cleared"]] == ["Go"]


async def test_a_shutdown_behind_the_burst_finds_every_prompt_accepted(project):
    async with burst(project) as (peer, _, prompts):
        peer.send(*prompts.values(), request("end", "shutdown"))
        assert all([(await peer.result(id))["runId"] for id in prompts])


async def test_an_attachment_in_the_burst_has_the_text_from_before_a_later_change(project):
    async with burst(project) as (peer, _, prompts):
        *_, last = prompts
        document = {"uri": "untitled:one", "version": 1}
        prompts[last]["params"] |= {"attachments": [{"uri": "untitled:one"}], "wait": True}
        peer.send(
            notification("textDocument/didOpen", textDocument=document | {"text": "earlier"}),
            *prompts.values(),
            notification(
                "textDocument/didChange",
                textDocument=document | {"version": 2},
                contentChanges=[{"text": "later"}],
            ),
        )
        await peer.result(last)
        assert "earlier" in str(await peer.call("session/messages", sessionId=last))


@pytest.mark.parametrize("is_later", [False, True])
async def test_an_answer_does_not_overtake_a_steer_in_the_burst(project, is_later):
    replies = calls(call("bash", command="touch x")), {"text": "Ok.", "repeat": True}
    async with served(project, *replies) as peer:
        opened = await peer.call("initialize", initializationOptions={"approvals": True})
        asker = opened["session"]["sessionId"]
        await peer.call("session/prompt", text="Go")
        id, denial = (question := await asked(peer, "client/approve"))["id"], {"decision": "deny"}
        others = [await peer.call("session/new", keepOpen=True) for _ in range(SESSIONS)]
        ids = [each["state"]["sessionId"] for each in others]
        if is_later:
            answer(peer, question, {"later": True})
        peer.send(
            *(request(each, "session/prompt", sessionId=each, text="Go") for each in ids),
            request("steer", "session/steer", sessionId=asker, text="Otherwise"),
            request("deny", "question/answer", questionId=id, answer=denial)
            if is_later
            else {"jsonrpc": "2.0", "id": id, "result": denial},
        )
        await peer.result("steer")
        await peer.call("session/waitForIdle", sessionId=asker)
    kinds = [each["event"]["type"] for each in peer.envelopes() if each["sessionId"] == asker]
    queued = next(each for each in peer.envelopes("queue_update") if "Otherwise" in str(each))
    (denied,) = peer.envelopes("tool_execution_end")
    assert queued["seq"] < denied["seq"]
    assert kinds.count("agent_settled") == 1
