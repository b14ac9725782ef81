"""No session's slow request holds up another session's, and each session keeps its order."""

import random
from contextlib import asynccontextmanager

import anyio
import pytest

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.errors import AbortedError
from tests.api.test_admission import ASKING, answer, install, question
from tests.support.acp_client import acp_served
from tests.support.memory_server import served
from tests.support.wire import PATIENCE, request

ASKS_ON_REQUEST = """
def setup(pi):
    @pi.on("input")
    async def ask(event, ctx):
        if event.text == "Ask":
            await ctx.ui.confirm("Sure?", "It matters.")
"""


class Gate:
    """Holds the next call of a method of ours until it is opened."""

    def __init__(self, monkeypatch, owner, name):
        self.reached, self._opened, real = anyio.Event(), anyio.Event(), getattr(owner, name)

        async def held(*args, **kwargs):
            monkeypatch.setattr(owner, name, real)
            self.reached.set()
            with anyio.fail_after(PATIENCE):
                await self._opened.wait()
            return await real(*args, **kwargs)

        monkeypatch.setattr(owner, name, held)

    def open(self):
        self._opened.set()


@asynccontextmanager
async def two_sessions(project, *replies):
    """Gives a peer, the id of a session that is not current, and that of the current one."""
    async with served(project, *replies) as peer:
        opened = await peer.call("initialize", initializationOptions={"dialogs": True})
        current = await peer.call("session/new", keepOpen=True)
        yield peer, opened["session"]["sessionId"], current["state"]["sessionId"]


async def name_of(peer, session_id=None):
    return (await peer.call("session/state", sessionId=session_id)).get("name")


async def test_a_dialog_holds_up_only_its_own_sessions_changes(project, agent_dir):
    install(agent_dir, ASKS_ON_REQUEST)
    async with two_sessions(project, "Other", "New", "Asker") as (peer, other, asker):
        prompt = peer.post("session/prompt", text="Ask", wait=True)
        rename = peer.post("session/rename", name="Later")
        asked = await question(peer)
        assert await name_of(peer) is await name_of(peer, asker) is None
        result = await peer.call("session/prompt", sessionId=other, text="Go", wait=True)
        assert result["text"] == "Other"
        await peer.call("session/new", keepOpen=True)
        assert (await peer.call("session/prompt", text="Go", wait=True))["text"] == "New"
        await peer.call("session/resume", session=asker, keepOpen=True)
        await peer.call("session/resume", session=other, keepOpen=True)
        assert not peer.is_answered(rename)
        peer.send(answer(asked, True))
        assert (await peer.result(prompt))["text"] == "Asker"
        await peer.result(rename)
        assert (await name_of(peer, asker), await name_of(peer)) == ("Later", None)


async def test_the_prompt_that_opens_the_first_session_holds_up_only_that(project, agent_dir):
    install(agent_dir, ASKS_ON_REQUEST)
    async with served(project, "Hello") as peer:
        await peer.call("initialize", initializationOptions={"dialogs": True})
        await peer.call("session/close")
        prompt = peer.post("session/prompt", text="Ask", wait=True)
        asked = await question(peer)
        rename = peer.post("session/rename", name="Later", sessionId=asked["params"]["sessionId"])
        await peer.call("session/new", keepOpen=True)
        assert not peer.is_answered(rename)
        peer.send(answer(asked, True))
        assert (await peer.result(prompt))["text"] == "Hello"


async def test_a_read_passes_a_switch_that_waits_behind_a_dialog(project, agent_dir):
    install(agent_dir, ASKS_ON_REQUEST)
    async with two_sessions(project) as (peer, _, asker):
        peer.post("session/prompt", text="Ask")
        await question(peer)
        switch = peer.post("session/new")
        assert (await peer.call("session/state"))["sessionId"] == asker
        assert not peer.is_answered(switch)


@pytest.mark.parametrize(
    ("method", "params", "slow"),
    [
        ("session/prompt", {"text": "Go"}, (AgentSession, "submit")),
        ("session/export", {"path": "out.html"}, (AgentSession, "export")),
        ("session/reload", {}, (AgentSession, "reload")),
        ("session/stats", {}, (AgentSession, "stats")),
        ("session/new", {}, (SessionFactory, "create_session")),
        ("session/new", {"keepOpen": True, "worktree": True}, (SessionFactory, "create_session")),
        ("session/fork", {"keepOpen": True}, (SessionFactory, "create_session")),
    ],
)
async def test_slow_work_holds_up_what_follows_it_and_no_other_session(
    project, monkeypatch, method, params, slow
):
    async with two_sessions(project, "One", "Two") as (peer, other, current):
        gate = Gate(monkeypatch, *slow)
        work = peer.post(method, **params)
        await gate.reached.wait()
        if params.get("keepOpen"):
            await peer.call("session/rename", sessionId=current, name="Free")
        behind = peer.post("session/state")
        await peer.call("session/rename", sessionId=other, name="Free")
        for session_id in (other, current) if params.get("keepOpen") else (other,):
            assert await name_of(peer, session_id) == "Free"
        await peer.call("session/close", sessionId=other)
        assert not peer.is_answered(behind)
        gate.open()
        expected = (await peer.result(work)).get("state", {"sessionId": current})
        assert (await peer.result(behind))["sessionId"] == expected["sessionId"]


async def test_a_session_inherits_the_rights_set_before_its_opening_and_none_set_after(
    project, monkeypatch
):
    async with two_sessions(project) as (peer, _, source):
        export = Gate(monkeypatch, AgentSession, "export")
        peer.post("session/export", path="out.jsonl")
        peer.post("session/configure", permissions="readOnly")
        new = peer.post("session/new", keepOpen=True, worktree=True)
        peer.post("session/configure", sessionId=source, permissions="allow")
        await export.reached.wait()
        export.open()
        assert (await peer.result(new))["state"]["permissions"] == "readOnly"


async def test_requests_by_name_keep_their_order_with_those_for_the_current_session(
    project, agent_dir
):
    install(agent_dir, ASKING.format(hook="session_before_switch"))
    async with served(project) as peer:
        opened = await peer.call("initialize", initializationOptions={"dialogs": True})
        first, new = opened["session"]["sessionId"], peer.post("session/new", keepOpen=True)
        peer.send(answer(await question(peer), True))
        await peer.result(new)
        peer.received.clear()
        peer.post("session/resume", session=first, keepOpen=True)
        peer.post("session/rename", name="Earlier")
        last = peer.post("session/rename", name="Later", sessionId=first)
        peer.send(answer(await question(peer), True))
        await peer.result(last)
        assert await name_of(peer) == "Later"


async def test_a_session_can_be_closed_resumed_and_used_in_one_write(project):
    async with two_sessions(project, "Hello") as (peer, other, _):
        await peer.call("session/prompt", sessionId=other, text="Go", wait=True)
        file = (await peer.call("session/state", sessionId=other))["sessionFile"]
        peer.send(
            request(1, "session/close", sessionId=other),
            request(2, "session/resume", session=file, keepOpen=True),
            request(3, "session/state", sessionId=other),
            request(4, "session/close", sessionId=other),
            request(5, "session/delete", session=other),
        )
        results = [await peer.result(id) for id in range(1, 6)]
        assert results[2]["messageCount"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
async def test_requests_sent_together_end_as_they_would_one_at_a_time(project, seed):
    chance = random.Random(seed)
    async with two_sessions(project) as (peer, *ids):
        names, current, expected = dict.fromkeys(ids), ids[1], {}
        for step in range(150):
            named = chance.choice([None, *ids])
            match chance.choice(["rename", "state", "tree", "configure", "resume", "fail"]):
                case "rename":
                    names[named or current] = str(step)
                    peer.post("session/rename", sessionId=named, name=str(step))
                case "state":
                    state = peer.post("session/state", sessionId=named)
                    expected[state] = (named or current, names[named or current])
                case "resume":
                    current = chance.choice(ids)
                    peer.post("session/resume", sessionId=named, session=current, keepOpen=True)
                case "fail":
                    method = chance.choice(["resume", "fork", "delete"])
                    params = {} if method == "delete" else {"sessionId": named, "keepOpen": True}
                    peer.post(f"session/{method}", session="missing", **params)
                case other:
                    peer.post(f"session/{other}", sessionId=named)
        for id, (session_id, name) in expected.items():
            state = await peer.result(id)
            assert (state["sessionId"], state.get("name")) == (session_id, name)


async def test_in_acp_a_slow_opening_holds_up_no_prompt_and_no_other_opening(project, monkeypatch):
    async with acp_served(project, "Hello") as peer:
        gate, first = Gate(monkeypatch, SessionFactory, "create_session"), peer.session_id
        slow = peer.post("session/new", cwd=str(project), mcpServers=[])
        await gate.reached.wait()
        assert await peer.prompt("Go") == "end_turn"
        quick = (await peer.new_session())["sessionId"]
        await peer.call("session/list")
        gate.open()
        assert len({first, quick, (await peer.result(slow))["sessionId"]}) == 3


async def test_in_acp_a_slow_prompt_holds_up_no_other_session(project, monkeypatch):
    async with acp_served(project, "One", "Two") as peer:
        gate = Gate(monkeypatch, AgentSession, "submit")
        slow = peer.post_prompt("Go")
        await gate.reached.wait()
        await peer.new_session()
        assert await peer.prompt("Go") == "end_turn"
        gate.open()
        assert (await peer.result(slow))["stopReason"] == "end_turn"


async def test_in_acp_a_prompt_sent_behind_a_load_waits_for_it(project):
    async with acp_served(project, "One", "Two") as peer:
        await peer.prompt("Go")
        peer.post("session/close", sessionId=peer.session_id)
        peer.post("session/load", sessionId=peer.session_id, cwd=str(project), mcpServers=[])
        assert await peer.prompt("Again") == "end_turn"


async def test_naming_the_current_session_does_not_overtake_during_a_delete(project, monkeypatch):
    async with two_sessions(project) as (peer, other, current):
        gate = Gate(monkeypatch, OpenSessions, "delete")
        peer.post("session/delete", session="missing")
        first = peer.post("session/rename", name="First")
        last = peer.post("session/rename", name="Last", sessionId=current)
        await gate.reached.wait()
        await peer.call("session/rename", name="Other", sessionId=other)
        gate.open()
        await peer.result(first)
        await peer.result(last)
        assert await name_of(peer) == "Last"


@pytest.mark.parametrize("method", ["session/new", "session/fork"])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_naming_a_session_does_not_overtake_behind_an_opening_that_fails(
    project, monkeypatch, method, is_stored
):
    async with two_sessions(project, "Hello") as (peer, other, current):
        held, real_switch = anyio.Event(), OpenSessions.switch

        async def switch(sessions, session_id, target, **options):
            if target.reason != "resume":
                options["done_with_previous"]()
                await held.wait()
                raise AbortedError("It was cancelled.")
            return await real_switch(sessions, session_id, target, **options)

        monkeypatch.setattr(OpenSessions, "switch", switch)
        ahead = []
        if is_stored:  # The requests arrive before their session is open.
            await peer.call("session/prompt", text="Go", wait=True)
            await peer.call("session/close")
            ahead = [request(0, "session/resume", session=current, keepOpen=True)]
        peer.send(
            *ahead,
            request("opening", method, keepOpen=True),
            request("first", "session/rename", name="First"),
            request("read", "session/state", sessionId=current),
            request("last", "session/rename", name="Last", sessionId=current),
        )
        if is_stored:
            await peer.result(0)
        await peer.call("session/rename", name="Other", sessionId=other)
        held.set()
        assert (await peer.result("read")).get("name") == "First"
        await peer.result("last")
        assert await name_of(peer) == "Last"
