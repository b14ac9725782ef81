"""The client against servers that misbehave."""

import json
import shlex

import anyio
import pytest

from pi_rpc import PiRpcError, TooLargeError
from pi_rpc.client import ServerExitedError, UnknownEvent, spawn
from tests.support.wire import framed, notification, request


def server(*messages, framing="lines", before="", after="cat >/dev/null"):
    """A command that says these once it has been sent a line."""
    said = b"".join(framed(message, framing) for message in messages).decode()
    return ["sh", "-c", f"{before}\nread line; printf %s {shlex.quote(said)}; {after}"]


def response(**outcome):
    return {"jsonrpc": "2.0", "id": 1, **outcome}


def event(**fields):
    return notification("session/event", sessionId="s", seq=1, event=fields)


async def test_a_server_that_cannot_start_is_named():
    with pytest.raises(ServerExitedError, match="Could not start /no/such"):
        async with spawn(command=["/no/such"]):
            pass


async def test_a_server_that_exits_is_quoted():
    async with spawn(command=["sh", "-c", "echo Bad flag >&2; exit 2"]) as client:
        for _ in range(2):
            with pytest.raises(ServerExitedError, match=r"status 2\. Bad flag"):
                await client.state()


@pytest.mark.parametrize("framing", ["lines", "headers"])
async def test_what_a_wrapper_script_prints_is_passed_over(framing):
    command = server(7, response(result=1), framing=framing, before="echo Activating")
    async with spawn(command=command, framing=framing) as client:
        with anyio.fail_after(30):
            assert await client.request("any") == 1


async def test_an_error_that_is_newer_than_the_client_keeps_its_code():
    error = {"code": -32099, "message": "New", "data": {"name": "Newer"}}
    async with spawn(command=server(response(error=error))) as client:
        with pytest.raises(PiRpcError, match="New") as refusal:
            await client.request("any")
    assert (refusal.value.code, refusal.value.data) == (-32099, {"name": "Newer"})


async def test_newer_events_fields_and_values_are_tolerated():
    events = [{"type": "newer"}, {"type": "phase_changed", "phase": "newer"}]
    sent = [*(event(**each) for each in events), event(type="agent_start", newer=1)]
    async with spawn(command=server(*sent, response(result=1))) as client:
        client.subscribe((heard := []).append)
        await client.request("any")
    assert [each.raw["event"] for each in heard if each.event == UnknownEvent()] == events
    assert heard[-1].event.type == "agent_start"


async def test_other_tasks_run_between_the_events_of_a_burst():
    burst = [event(type="agent_start")] * 5
    turns_at_event, turns = [], 0

    async def take_turns():
        nonlocal turns
        while True:
            turns += 1
            await anyio.lowlevel.checkpoint()

    async with spawn(command=server(*burst, response(result=1))) as client:
        client.subscribe(lambda _: turns_at_event.append(turns))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(take_turns)
            await client.request("any")
            tasks.cancel_scope.cancel()
    assert len(set(turns_at_event)) == len(burst)


async def test_a_message_that_the_server_would_refuse_namelessly_is_not_sent(monkeypatch):
    monkeypatch.setattr("pi_rpc.client.channel.MAX_MESSAGE_BYTES", 100)
    async with spawn(command=server()) as client:
        with pytest.raises(TooLargeError):
            await client.prompt("x" * 100)


async def test_each_request_from_the_server_is_answered_unless_it_is_withdrawn(tmp_path):
    async def ask_user(dialog):
        if dialog.title == "withdrawn":
            await anyio.sleep_forever()
        raise RuntimeError("No terminal")

    dialog = {"sessionId": "s", "questionId": "q", "kind": "input"}
    command = server(
        request("a", "client/dialog", title="withdrawn", **dialog),
        notification("$/cancelRequest", id="a"),
        request("b", "client/dialog", title="fails", **dialog),
        request("c", "client/newer"),
        after=f"head -n 2 >{tmp_path / 'answers'}",
    )
    async with spawn(command=command) as client:
        with pytest.raises(ServerExitedError):
            await client.initialize(ask_user=ask_user)
    answers = map(json.loads, (tmp_path / "answers").read_text().splitlines())
    assert {each["id"]: each["error"]["code"] for each in answers} == {"b": -32603, "c": -32601}


@pytest.mark.parametrize("answer", [{"value": object()}, {"value": "x" * 1000}])
async def test_an_answer_that_cannot_be_sent_becomes_an_error(tmp_path, monkeypatch, answer):
    async def handler(params):
        return answer

    monkeypatch.setattr("pi_rpc.client.channel.MAX_MESSAGE_BYTES", 500)
    command = server(request("a", "client/tool", name="t"), after=f"head -n 1 >{tmp_path / 'sent'}")
    async with spawn(command=command) as client:
        client.on_request("client/tool", handler)
        with pytest.raises(ServerExitedError):
            await client.request("any")
    assert json.loads((tmp_path / "sent").read_text())["error"]["code"] == -32603


async def test_an_on_stderr_that_raises_does_not_end_the_client():
    command = ["sh", "-c", "echo Bad flag >&2; exit 2"]
    async with spawn(command=command, on_stderr=lambda text: 1 / 0) as client:
        with pytest.raises(ServerExitedError, match="Bad flag"):
            await client.state()
