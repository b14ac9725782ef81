"""With `handBack`, each input that belongs in the user's box comes once, in `input_returned`."""

from base64 import b64decode
from contextlib import asynccontextmanager

import pytest

from pi_rpc.runtime.open_sessions import Startup
from tests.support.histories import image
from tests.support.memory_server import held, served, start_held_run


@asynccontextmanager
async def taking_back(project, *replies, **startup):
    async with served(project, *replies, startup=Startup(cwd=project, **startup)) as peer:
        await peer.call("initialize", initializationOptions={"handBack": True})
        yield peer


def returned(peer):
    events = peer.events("input_returned")
    return [(each["reason"], *(item["text"] for item in each["items"])) for each in events]


async def test_a_clear_an_abort_and_a_failure_each_return_their_items_once(project):
    async with taking_back(project, held(), {"error": {"status": 400}, "gate": "g"}) as peer:
        await start_held_run(peer)
        first = await peer.call("session/steer", text="One")
        await peer.call("session/followUp", text="Two", images=[image()])
        await peer.call("session/clearQueue", ids=[first["queueId"]])
        await peer.call("session/abort")
        await peer.call("session/prompt", text="Fail")
        await peer.model.reached("g")
        await peer.call("session/steer", text="Three")
        peer.model.open("g")
        await peer.call("session/waitForIdle")
    assert returned(peer) == [("undelivered", each) for each in ("One", "Two", "Three")]
    assert peer.events("input_returned")[1]["items"][0]["images"] == [image()]


@pytest.mark.parametrize("in_memory", [False, True])
async def test_a_close_returns_only_what_no_resume_can(project, in_memory):
    async with taking_back(project, held(), in_memory=in_memory) as peer:
        await start_held_run(peer)
        await peer.call("session/steer", text="Left")
    assert returned(peer) == [("undelivered", "Left")] * in_memory


async def test_what_was_queued_comes_back_at_each_resume_until_a_run_begins(project):
    async with taking_back(project, held()) as peer:
        await start_held_run(peer)
        queued = await peer.call("session/steer", text="Left")
    for goes_on in (False, True):
        async with taking_back(project, "Done", continue_latest=True) as peer:
            assert (await peer.call("session/state"))["queue"] == []
            if goes_on:
                await peer.call("session/prompt", text="Left, changed", wait=True)
                assert "'Left'" not in str(await peer.call("session/messages"))
        assert returned(peer) == [("resumed", "Left")]
        assert peer.events("input_returned")[0]["items"][0]["id"] == queued["queueId"]
    async with taking_back(project, continue_latest=True) as peer:
        pass
    assert returned(peer) == []


@pytest.mark.parametrize("method", ["session/branch", "session/fork"])
async def test_a_prompt_that_is_stepped_before_comes_back_whole(project, method):
    (project / "a.py:1").write_text("one\ntwo\nthree\n")
    (project / "b.png").write_bytes(b64decode(image(2)["data"]))
    text, picture = ((project / name).as_uri() for name in ("a.py:1", "b.png"))
    lines = {"start": {"line": 1, "character": 0}, "end": {"line": 3, "character": 0}}
    attachments = [{"uri": text, "range": lines}, {"uri": picture}, {"uri": text}]
    sent = {"text": "Look", "images": [image()], "attachments": attachments}
    async with taking_back(project, "Seen") as peer:
        await peer.call("session/prompt", **sent, wait=True)
        prompt = (await peer.call("session/messages"))["messages"][0]["entryId"]
        await peer.call("session/branch", entryId=prompt, position="before", dryRun=True)
        await peer.call(method, entryId=prompt, position="before")
        current = (await peer.call("session/state"))["sessionId"]
    [envelope] = peer.envelopes("input_returned")
    [item] = envelope["event"]["items"]
    assert (envelope["sessionId"], envelope["event"]["reason"]) == (current, "rewound")
    attachments[0]["passage"] = "two\nthree"
    assert {key: item[key] for key in sent} == sent
