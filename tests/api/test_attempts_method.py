"""`session/attempts` on the wire. Its transcripts show the rest."""

import pytest

from tests.support.memory_server import served


@pytest.mark.slow
async def test_a_snapshot_has_the_attempts_until_an_abort_ends_them(project):
    async with served(project, {"gate": "never", "repeat": True}) as peer:
        source = (await peer.call("session/state"))["sessionId"]
        started = await peer.call("session/attempts", text="Go.", count=2, check="true")
        assert "outcome" not in started
        await peer.model.reached("never")
        snapshot = await peer.call("session/snapshot")
        assert (snapshot["state"]["sessionId"], snapshot["state"]["phase"]) == (source, "attempts")
        assert [each["number"] for each in snapshot["attempts"]] == [1, 2]
        assert snapshot["attempts"][0]["status"] == "working"
        await peer.call("session/abort")
        snapshot = await peer.call("session/snapshot")
        assert ("attempts" in snapshot, snapshot["state"]["phase"]) == (False, "idle")
        assert snapshot["messages"][-1]["details"]["outcome"] == "aborted"
