"""Two servers and one session: a takeover and a fork."""

from pathlib import Path

import pytest

from pi_rpc.runtime import held_elsewhere
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.store.lock import is_takeover_requested, request_takeover
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.errors import StorageFailedError
from tests.support.memory_server import held, served, start_held_run
from tests.support.questions import asked, withdrawn
from tests.support.sessions import call, calls


@pytest.fixture(autouse=True)
def quick_watch(monkeypatch):
    monkeypatch.setattr(held_elsewhere, "WATCH_SECONDS", 0.01)


async def test_a_takeover_keeps_the_run_and_the_queue_and_can_be_taken_back(project):
    latest = Startup(cwd=project, continue_latest=True)
    async with (
        served(project, calls(call("bash", command="touch made"))) as holder,
        served(project, "Done", startup=latest) as taker,
    ):
        await holder.call("initialize", initializationOptions={"approvals": True})
        await holder.call("session/prompt", text="Go")
        question = await asked(holder, "client/approve")
        await holder.call("session/steer", text="Left")
        opened = await taker.call(
            "initialize", initializationOptions={"fallBackToNewSession": True}
        )
        [locked] = opened["session"]["diagnostics"]
        assert locked["code"] == "session_locked"
        state = (await taker.call("session/resume", session=locked["path"], takeOver=True))["state"]
        assert (await holder.event("session_shutdown"))["reason"] == "takenOver"
        assert withdrawn(holder) == [question["id"]]
        assert [each["status"] for each in state["interrupted"]["toolCalls"]] == ["pending"]
        assert (await taker.call("session/retry", wait=True))["text"] == "Done"
        assert (project / "made").exists()
        assert (await holder.refusal("session/resume", session=locked["path"]))[
            "name"
        ] == "SessionLocked"
        back = (await holder.call("session/resume", session=locked["path"], takeOver=True))["state"]
        assert back["diagnostics"] == []
        assert "Left" in str(await holder.call("session/messages"))


async def test_a_holder_that_does_not_listen_keeps_the_session(project, agent_dir, monkeypatch):
    monkeypatch.setattr(held_elsewhere, "PATIENCE_SECONDS", 0)
    async with served(project, "Hi") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        path = (await peer.call("session/state"))["sessionFile"]
        own = (await peer.call("session/new"))["state"]["sessionId"]
        with SessionManager.open(path):
            refusal = await peer.refusal("session/resume", session=path, takeOver=True)
            assert refusal["name"] == "SessionLocked"
            assert not is_takeover_requested(Path(path), agent_dir)
            monkeypatch.setattr(held_elsewhere, "PATIENCE_SECONDS", 60)
            waiting = peer.post("session/resume", session=path, takeOver=True)
            await peer.event("phase_changed", len(peer.events("phase_changed")) + 1)
            peer.cancel(waiting)
            assert (await peer.error(waiting))["name"] == "Aborted"
        assert (await peer.call("session/state"))["sessionId"] == own
        await peer.call("session/resume", session=path, takeOver=True)


async def test_a_holder_that_cannot_store_its_entries_keeps_them(project, agent_dir, monkeypatch):
    def fail(manager):
        raise StorageFailedError(path, "The disk is full")

    async with served(project, "Hi") as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        path = Path((await peer.call("session/state"))["sessionFile"])
        with monkeypatch.context() as patch:
            patch.setattr(SessionManager, "sync", fail)
            request = request_takeover(path, agent_dir)
            assert "disk is full" in (await peer.event("diagnostic"))["message"]
            request.release()
        assert not peer.events("session_shutdown")


def test_the_request_of_a_process_that_died_counts_for_nothing(project, agent_dir):
    request = request_takeover(project / "s.jsonl", agent_dir)
    [file] = agent_dir.rglob("*.wanted.lock")
    assert is_takeover_requested(project / "s.jsonl", agent_dir)
    request.release()
    file.write_text("1")
    assert not is_takeover_requested(project / "s.jsonl", agent_dir)


async def test_a_fork_of_a_stored_session_reports_its_damaged_lines(project):
    async with served(project, "Hello") as first:
        await first.call("session/prompt", text="Hi", wait=True)
        file = Path((await first.call("session/state"))["sessionFile"])
    header, rest = file.read_text().split("\n", 1)
    file.write_text(f"{header}\n{{broken\n{rest}")
    async with served(project) as other:
        fork = (await other.call("session/fork", session=str(file)))["state"]
    assert fork["messageCount"] == 2
    assert any("line 2" in each["message"] for each in fork["diagnostics"])


async def test_a_fork_of_a_held_session_leaves_it_alone_and_keeps_its_restrictions(project):
    async with served(project, held()) as holder, served(project, "Forked") as other:
        await holder.call("session/configure", permissions="readOnly")
        await start_held_run(holder)
        source = await holder.call("session/state")
        before = Path(source["sessionFile"]).read_bytes()
        fork = (await other.call("session/fork", session=source["sessionId"]))["state"]
        assert fork["sessionId"] != source["sessionId"]
        assert (fork["messageCount"], fork["permissions"]) == (1, "readOnly")
        assert (await other.call("session/prompt", text="On", wait=True))["text"] == "Forked"
        assert Path(source["sessionFile"]).read_bytes() == before
        assert (await holder.call("session/state"))["phase"] == "turn"
        refusal = await other.refusal("session/fork", session=source["sessionId"], worktree=True)
        assert refusal["field"] == "worktree"
