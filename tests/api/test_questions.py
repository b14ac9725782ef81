"""Questions that the client answers after its handler has returned."""

from contextlib import asynccontextmanager

import pytest

from tests.support.extensions import write_extension
from tests.support.memory_server import served
from tests.support.questions import answer, asked, tool_results, withdrawn
from tests.support.sessions import call, calls
from tests.support.wire import notification

LATER, ALLOW = {"later": True}, {"decision": "allow"}
GUARD = """
def setup(pi):
    @pi.on("session_before_switch")
    async def ask(event, ctx):
        return {"cancel": not await ctx.ui.confirm("Sure?")}
"""


@asynccontextmanager
async def put_off(project):
    """Gives the peer, and the id of the approval that it has put off."""
    async with served(project, calls(call("bash", command="true")), "Ok.") as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        await peer.call("session/prompt", text="Go")
        request = await asked(peer, "client/approve")
        answer(peer, request, LATER)
        yield peer, request["params"]["questionId"]


@pytest.mark.parametrize(
    ("given", "refused"), [(ALLOW, False), ({"decision": "deny"}, True), (None, True)]
)
async def test_the_answer_counts_as_the_response_would_have_and_only_once(project, given, refused):
    async with put_off(project) as (peer, id):
        await peer.call("question/answer", questionId=id, answer=given)
        again = await peer.refusal("question/answer", questionId=id, answer=ALLOW)
        await peer.event("agent_settled")
    assert (again["name"], again["kind"]) == ("NotFound", "question")
    assert [failed for failed, _ in tool_results(peer)] == [refused]
    assert withdrawn(peer) == []


async def test_it_stays_open_until_an_abort_withdraws_it(project):
    async with put_off(project) as (peer, id):
        [pending] = (await peer.call("session/snapshot"))["pendingApprovals"]
        await peer.call("session/abort")
        assert withdrawn(peer) == [id] == [pending["questionId"]]
        late = await peer.refusal("question/answer", questionId=id, answer=ALLOW)
    assert late["name"] == "NotFound"


async def test_an_answer_passes_the_request_that_waits_for_it(project, agent_dir):
    write_extension(agent_dir / "extensions" / "guard.py", GUARD)
    async with served(project) as peer:
        await peer.call("initialize", initializationOptions={"dialogs": True})
        switch = peer.post("session/new")
        request = await asked(peer, "client/dialog")
        answer(peer, request, LATER)
        await peer.call("question/answer", questionId=request["id"], answer={"value": True})
        assert not (await peer.result(switch))["vetoed"]


async def test_an_abort_that_crosses_the_response_still_withdraws_it(project):
    async with served(project, calls(call("bash", command="true"))) as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        prompt = peer.post("session/prompt", text="Go", wait=True)
        id = (await asked(peer, "client/approve"))["id"]
        peer.send(
            [
                notification("$/cancelRequest", id=prompt),
                {"jsonrpc": "2.0", "id": id, "result": LATER},
            ]
        )
        await peer.event("agent_settled")
    assert withdrawn(peer) == [id]


async def test_shutdown_withdraws_it(project):
    async with put_off(project) as (peer, id):
        await peer.call("session/state")
        await peer.call("shutdown")
    assert withdrawn(peer) == [id]
