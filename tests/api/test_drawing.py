"""What a client draws without working it out: cost, history, the fate of calls, and diffs."""

import pytest

from pi_rpc.types.jsonio import encode_json
from tests.support.children import agent, delegating, of_child
from tests.support.memory_server import served
from tests.support.questions import answer, asked
from tests.support.restores import write
from tests.support.sample_entries import HEADER, chain, reply, result, usage, user
from tests.support.sample_entries import call as stored_call
from tests.support.sessions import call, calls, write_settings


def stored(project, *entries):
    lines = [HEADER | {"cwd": str(project)}, *chain(*entries)]
    (project / "old.jsonl").write_bytes(b"".join(encode_json(each) + b"\n" for each in lines))
    return "old.jsonl"


def costs(peer, session_id):
    return [it["cost"] for it in peer.envelopes() if "cost" in it and it["sessionId"] == session_id]


def statuses(page):
    return [each["status"] for each in page["toolCalls"]]


async def test_the_cost_follows_the_statistics_whatever_is_muted_and_counts_children(
    project, agent_dir
):
    prices = {"cost": {"input": 1000, "output": 1000, "cacheRead": 1000, "cacheWrite": 1000}}
    models = {"providers": {"anthropic": {"modelOverrides": {"scripted-model": prices}}}}
    (agent_dir / "models.json").write_bytes(encode_json(models))
    script = [*of_child("Look", calls(call("read", path="a")), "Seen"), *delegating(agent("Look"))]
    async with served(project, *script, tools=["+agent"]) as peer:
        options = {"mute": ["turn_end", "message_end"]}
        state = (await peer.call("initialize", initializationOptions=options))["session"]
        assert "cost" not in state
        await peer.call("session/prompt", text="Go", wait=True)
        totals = [each["total"] for each in costs(peer, state["sessionId"])]
        assert len(totals) >= 3
        assert totals == sorted(set(totals))
        assert totals[-1] == pytest.approx((await peer.call("session/stats"))["cost"])
        assert (await peer.call("session/state"))["cost"] == {"total": totals[-1]}


async def test_a_stored_cost_is_there_at_once_and_says_if_it_is_partial(project):
    unpriced = usage(input=5) | {"cost": {"total": 0}}
    entries = reply("a", usage=usage(input=1000)), reply("b", usage=unpriced), reply("c", usage=7)
    async with served(project) as peer:
        state = (await peer.call("session/resume", session=stored(project, *entries)))["state"]
        stats = await peer.call("session/stats")
    assert state["cost"] == {"total": stats["cost"], "unknown": True}
    assert stats["cost"] > 0


async def test_history_reaches_behind_a_compaction_and_keeps_a_result_with_its_call(
    project, agent_dir
):
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 1}})
    reads = calls(call("read", path="a"), call("read", path="b"))
    async with served(project, reads, "One", "Two", {"text": "Summary", "repeat": True}) as peer:
        for text in ("First", "Second"):
            await peer.call("session/prompt", text=text, wait=True)
        await peer.call("session/compact")
        whole = await peer.call("session/history")
        pages = [await peer.call("session/snapshot", history=True, limit=2)]
        while cursor := pages[0].get("nextCursor"):
            pages.insert(0, await peer.call("session/history", cursor=cursor, limit=2))
        assert (await peer.refusal("session/history", cursor="stale"))["name"] == "InvalidParams"
    assert [[each["role"] for each in page["messages"]] for page in pages] == [
        ["user"],
        ["assistant", "toolResult", "toolResult"],
        ["assistant", "user"],
        ["assistant", "compactionSummary"],
    ]
    assert [each for page in pages for each in page["messages"]] == whole["messages"]
    assert pages[1]["toolCalls"] == whole["toolCalls"] != []


async def test_each_call_has_its_fate(project):
    commands = (call("bash", command=each) for each in ("exit 1", "touch a", "touch b", "rm c"))
    async with served(project, calls(*commands), "Done") as peer:
        await peer.call("initialize", initializationOptions={"approvals": True})
        await peer.call(
            "session/configure",
            permissionRules={"deny": ["bash(rm *)"], "ask": ["bash"], "allow": []},
        )
        await peer.call("session/prompt", text="Go")
        answer(peer, await asked(peer, "client/approve"), {"decision": "allow"})
        second = await asked(peer, "client/approve", 2)
        assert statuses(await peer.call("session/snapshot")) == [
            "failed",
            "running",
            *["pending"] * 2,
        ]
        answer(peer, second, {"decision": "allow"})
        answer(peer, await asked(peer, "client/approve", 3), {"decision": "deny"})
        await peer.call("session/waitForIdle")
        assert statuses(await peer.call("session/history")) == [
            "failed",
            "done",
            "denied",
            "denied",
        ]
    ends = peer.events("tool_execution_end")
    assert [each["result"].get("denied") for each in ends] == [None, None, True, True]


async def test_an_older_denial_and_a_call_that_a_kill_left_are_known(project):
    made = reply(stored_call("bash", "c", command="a"), stored_call("bash", "d", command="b"))
    name = stored(project, user("Go"), made, result("Not run: the user refused.", isError=True))
    async with served(project) as peer:
        await peer.call("session/resume", session=name)
        assert statuses(await peer.call("session/snapshot")) == ["denied", "interrupted"]


async def test_the_diff_from_the_start_spans_runs_and_follows_restores(project):
    async def changed():
        return [each["path"] for each in (await peer.call("session/diff", fromStart=True))["files"]]

    async with served(project, calls(write("a")), "One", calls(write("b")), "Two") as peer:
        assert await changed() == []
        await peer.call("session/prompt", text="First", wait=True)
        leaf = (await peer.call("session/state"))["leafId"]
        await peer.call("session/prompt", text="Second", wait=True)
        assert await changed() == ["a", "b"]
        await peer.call("session/branch", entryId=leaf, restoreFiles=True)
        assert await changed() == ["a"]
        await peer.call("session/undoRestore")
        assert await changed() == ["a", "b"]
        refusal = await peer.refusal("session/diff", fromStart=True, to=leaf)
        assert refusal["field"] == "fromStart"


async def test_a_write_shows_what_it_changed_and_no_key(project, agent_dir):
    (project / "a").write_text("same\nold\n")
    (project / "b").write_text("gsk-0123456789abcdef\n")
    writes = write("a", "same\nnew\n"), write("a", "same\nnew\n"), write("b", "")
    async with served(project, calls(*writes), "Ok") as peer:
        await peer.call("auth/login", provider="groq", apiKey="gsk-0123456789abcdef")
        await peer.call("session/prompt", text="Go", wait=True)
    first, second, third = (each["result"] for each in peer.events("tool_execution_end"))
    assert first["details"] == {"patch": "--- a\n+++ a\n@@ -1,2 +1,2 @@\n same\n-old\n+new\n"}
    assert "details" not in second
    assert "0123456789abcdef" not in str(third)


async def test_the_first_state_says_that_there_is_no_key_until_a_login(project):
    async with served(project, environ={}) as peer:
        problem = (await peer.call("initialize"))["session"]["modelProblem"]
        assert problem["name"] == (await peer.refusal("session/prompt", text="Go"))["name"]
        await peer.call("auth/login", provider="groq", apiKey="gsk-0123456789")
        assert "modelProblem" not in await peer.call("session/state")
        await peer.call("auth/logout", provider="groq")
        problem = (await peer.call("session/state"))["modelProblem"]
        assert (problem["name"], problem["provider"]) == ("AuthRequired", "groq")
