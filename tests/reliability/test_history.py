"""What can happen to a session's file, seen by the client of a real server."""

import stat
from pathlib import Path

import pytest

from tests.support.session_files import chain, compaction, entry, header, jsonl, records_in, said
from tests.support.sessions import call, calls, transcript

pytestmark = pytest.mark.slow

FILLS_THE_DISK = Path(__file__).with_name("disk_extension.py")


async def context_of(server):
    messages = (await server.call("session/messages"))["messages"]
    return [text for _, text in transcript(messages)]


async def file_of(server):
    return Path((await server.call("session/state"))["sessionFile"])


async def test_a_second_server_is_refused_until_the_holder_is_killed(start, model, lifeline):
    model.add("a", calls(call("bash", command=f"{lifeline.hold} sleep 999")))
    holder, second = start(), start()
    await holder.prompt("q")
    path = await file_of(holder)
    holder.post("session/prompt", text="more")
    await lifeline.held()
    refusal = await second.refusal("session/resume", session=str(path))
    assert refusal == {
        "code": -32017,
        "name": "SessionLocked",
        "path": str(path),
        "pid": holder.pid,
    }
    assert (await second.refusal("session/delete", session=str(path)))["name"] == "Conflict"
    await holder.kill()
    await second.call("session/resume", session=str(path))
    assert await context_of(second) == ["q", "a", "more", ""]


async def test_what_pi_appends_in_mid_run_becomes_a_branch(start, model):
    model.add({"text": "a", "gate": "reply"}, {"text": "b", "expect": {"lacks": "by pi"}})
    server = start()
    asked = server.post("session/prompt", text="q", wait=True)
    await model.reached("reply")
    path = await file_of(server)
    prompt = records_in(path)[-1]["id"]
    with path.open("ab") as file:
        file.write(jsonl(said("pi", prompt, "by pi")))
    model.open("reply")
    assert (await server.result(asked))["outcome"] == "completed"
    assert "added to by another program" in (await server.event("diagnostic"))["message"]
    await server.prompt("r")
    nodes = (await server.call("session/tree"))["nodes"]
    assert [node["preview"] for node in nodes if node["parentId"] == prompt] == ["by pi", "a"]
    await server.kill()
    assert await context_of(start("--session", path)) == ["q", "a", "r", "b"]


async def test_a_full_disk_ends_the_run_and_loses_nothing_once_space_returns(start, model, project):
    model.add(calls(call("write", path="new", content="x"), text="a", gate="reply"), "b")
    server = start("--extension", FILLS_THE_DISK)
    asked = server.post("session/prompt", text="q", wait=True)
    await model.reached("reply")
    path = await file_of(server)
    before = path.read_bytes()
    await server.prompt(f"/room {len(before) + 10}")
    model.open("reply")
    assert (await server.result(asked))["error"]["kind"] == "storage"
    for method, params in [("session/rename", {"name": "n"}), ("session/new", {})]:
        assert (await server.refusal(method, **params))["name"] == "StorageFailed"
    assert path.read_bytes() == before
    assert not (project / "new").exists()

    await server.prompt("/room")
    assert (await server.prompt("r"))["outcome"] == "completed"
    await server.kill()
    resumed = start("--session", path)
    stored = [each["message"] for each in await resumed.entries() if "message" in each]
    assert stored == [event["message"] for event in server.events("message_end")]
    assert [role for role, _ in transcript(stored)][:3] == ["user", "assistant", "toolResult"]
    assert (await resumed.call("session/state"))["diagnostics"] == []


async def test_all_that_a_server_creates_is_private(start, model, project, agent_dir):
    model.add(calls(call("bash", command="seq 3000")), "a")
    old = project / "old.jsonl"
    old.write_bytes(jsonl(header(version=2, cwd=str(project)), said("a", None)))
    old.chmod(0o600)
    server = start("--log-file", project / "logs" / "log", umask=0)
    await server.prompt("q")
    first = await file_of(server)
    for suffix in ("jsonl", "md", "html"):
        await server.call("session/export", path=f"export.{suffix}")
    await server.call("session/fork")
    await server.call("session/delete", session=str(first))
    await server.call("session/import", path=str(old))
    await server.call("session/resume", session=str(old))
    await server.call("session/list", query="q")
    made = [*agent_dir.rglob("*"), *project.rglob("*")]
    assert {"cache", "locks", "output", "trash", "old.jsonl.v2.bak"} <= {path.name for path in made}
    # git makes the objects of a checkpoint read-only, even for their owner.
    modes = {path: stat.S_IMODE(path.stat().st_mode) | stat.S_IWUSR for path in made}
    assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in made}


async def test_a_chain_of_120_000_entries_can_be_used_in_every_way(start, model, project):
    ids = [f"{number:08x}" for number in range(120_000)]
    # Most are not messages, which keeps the test quick and the chain as deep.
    records = [entry("custom", *link) for link in zip(ids, [None, *ids], strict=False)]
    records[::1000] = chain(ids)[::1000]
    records.append(entry("compaction", "last", ids[-1]) | compaction(ids[-1000]))
    path = project / "long.jsonl"
    path.write_bytes(jsonl(header(cwd=str(project)), *records))
    model.add({"text": "a", "expect": {"contains": ids[-1000], "lacks": ids[0]}})
    server = start()
    await server.call("session/resume", session=str(path))
    assert (await server.call("session/tree", limit=1))["leafId"] == "last"
    assert (await server.call("session/stats"))["userMessages"] == 120
    await server.call("session/export", path="long.html")
    assert ids[-1000] in (project / "long.html").read_text()
    await server.call("session/fork")
    assert (await server.prompt("q"))["text"] == "a"
    assert await context_of(server) == ["sum", ids[-1000], "q", "a"]
