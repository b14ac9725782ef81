"""auth/list, auth/login and auth/logout, with a scripted model and a mock of OpenAI's sign-in."""

import json
import logging
import socket
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from pi_rpc.testing import ScriptedModel
from tests.support.chatgpt import SECRET, chatgpt_in_this_process, visit
from tests.support.memory_server import served
from tests.support.responses_api import function_call
from tests.support.sessions import write_settings

KEY, CHATGPT = f"sk-{SECRET}-0123456789", "openai-codex"


@pytest.fixture
def mock(monkeypatch, agent_dir):
    with chatgpt_in_this_process(monkeypatch, agent_dir) as mock:
        yield mock


@pytest.fixture
def model(agent_dir):
    with ScriptedModel([{"text": "Hello.", "repeat": True}]) as model:
        providers = {"anthropic": {"baseUrl": model.base_url}}
        (agent_dir / "models.json").write_text(json.dumps({"providers": providers}))
        yield model


@pytest.fixture
def keyless(project, agent_dir, caplog):
    """Serves with no credentials, and afterwards looks for a secret in all that was put out."""

    @asynccontextmanager
    async def keyless():
        caplog.set_level(logging.DEBUG, "pi_rpc")
        async with served(project, environ={}) as peer:
            yield peer
        written = [path for path in agent_dir.rglob("*") if path.is_file()]
        for path in (each for each in written if each.name != "auth.json"):
            assert SECRET.encode() not in path.read_bytes(), path
        assert SECRET not in json.dumps(peer.received) + caplog.text

    return keyless


async def start_sign_in(peer):
    """Returns the request's id and the address to open."""
    before = len(peer.sent_by_server("auth/openUrl"))
    id = peer.post("auth/login", provider=CHATGPT)
    [page] = await peer.until(lambda: peer.sent_by_server("auth/openUrl")[before:])
    return id, page["params"]["url"]


async def test_the_key_of_the_command_line_is_listed_before_a_session_is_open(project):
    async with served(project, environ={}, api_keys={"anthropic": KEY}) as peer:
        before = await peer.call("auth/list")
        await peer.call("session/state")
        assert before == await peer.call("auth/list")
    assert "anthropic" in [
        each["provider"] for each in before["providers"] if each["authenticated"]
    ]


async def test_a_key_takes_effect_in_every_session_and_so_does_a_logout(keyless, model):
    async with keyless() as peer:
        first = (await peer.call("session/state"))["sessionId"]
        await peer.call("session/new", keepOpen=True)
        assert (await peer.refusal("session/prompt", text="Hi"))["name"] == "NoModel"
        peer.post("auth/login", provider="anthropic", apiKey=KEY)
        prompted = await peer.call("session/prompt", text="Hi", wait=True)
        assert (prompted["text"], model.requests[0].headers["x-api-key"]) == ("Hello.", KEY)
        assert len({each["sessionId"] for each in peer.envelopes("model_select")}) == 2
        shown = await peer.call(
            "session/bash", command="cat ~/.pi/agent/auth.json", sessionId=first
        )
        assert "[redacted API key]" in shown["output"]

        await peer.call("auth/logout", provider="anthropic")
        refusal = await peer.refusal("session/prompt", text="Hi", sessionId=first)
        assert (refusal["name"], refusal["provider"]) == ("AuthRequired", "anthropic")


async def test_logging_in_opens_no_session_so_it_may_come_before_initialize(keyless, model):
    async with keyless() as peer:
        assert not any(
            each["authenticated"] for each in (await peer.call("auth/list"))["providers"]
        )
        await peer.call("auth/login", provider="anthropic", apiKey=KEY)
        assert (await peer.call("initialize"))["session"]["model"]["provider"] == "anthropic"


async def test_the_next_prompt_has_the_key_that_another_process_wrote(keyless, model, agent_dir):
    async with keyless() as peer:
        await peer.refusal("session/prompt", text="Hi")
        for key in (KEY, f"{KEY}-new"):
            entries = {"anthropic": {"type": "api_key", "key": key}}
            (agent_dir / "auth.json").write_text(json.dumps(entries))
            assert any(each["available"] for each in (await peer.call("models/list"))["models"])
            await peer.call("session/prompt", text="Hi", wait=True)
            assert model.requests[-1].headers["x-api-key"] == key


async def test_invalid_params_quote_no_key(keyless):
    async with keyless() as peer:
        for params in (
            {"apiKey": KEY},
            {"provider": KEY},
            {"provider": "groq"},
            {"provider": "groq", "key": KEY},
            {"provider": "groq", "apiKey": [KEY]},
            {"provider": "groq", "apiKey": f"{KEY}\ud800"},
            {"provider": CHATGPT, "redirectUrl": KEY},
            {"provider": "openai", "apiKey": KEY, "redirectUrl": KEY},
        ):
            assert (await peer.refusal("auth/login", **params))["name"] == "InvalidParams"


async def test_the_default_of_pi_leads_to_our_sign_in_and_then_works(keyless, mock, agent_dir):
    # The sandbox would not let the model read the tokens at all.
    settings = {"defaultProvider": CHATGPT, "defaultModel": "gpt-5.5", "sandbox": "off"}
    write_settings(agent_dir, settings)
    of_pi = {"type": "oauth", "access": "pis-access-0001", "refresh": "r", "expires": 9e15}
    (agent_dir / "auth.json").write_text(json.dumps({CHATGPT: of_pi}))
    mock.replies = [function_call("call_1", "fc_1", path=f"{agent_dir}/pi-rpc/auth/auth.json")]
    async with keyless() as peer:
        error = (await peer.response(peer.post("session/prompt", text="Hi")))["error"]
        assert error["data"] == {"name": "AuthRequired", "provider": CHATGPT}
        assert "run `pi-rpc login openai-codex`" in error["message"]

        id, url = await start_sign_in(peer)
        await peer.call("session/rename", name="Other requests go on")
        assert await visit(mock.approve(url, state="of-an-earlier-sign-in")) == 400
        assert not peer.is_answered(id)
        assert await visit(mock.approve(url)) == 200
        assert (await peer.result(id))["status"]["account"] == "ada@example.com"

        assert (await peer.call("session/prompt", text="Hi", wait=True))["text"] == "Hello."
        assert set(mock.bearers) == mock.access
        assert "[redacted API key]" in json.dumps(peer.events("tool_execution_end"))


async def test_a_browser_on_another_machine_is_finished_with_its_address(keyless, mock):
    async with keyless() as peer:
        id, url = await start_sign_in(peer)
        for wrong in (url, "http://[", mock.approve(url, state="é")):
            refusal = await peer.refusal("auth/login", provider=CHATGPT, redirectUrl=wrong)
            assert refusal["field"] == "redirectUrl"
        pasted = await peer.call("auth/login", provider=CHATGPT, redirectUrl=mock.approve(url))
        assert pasted == await peer.result(id)
        assert pasted["status"]["source"] == "signIn"


@pytest.mark.parametrize("ending", ["cancel", "auth/login", "auth/logout", "shutdown"])
async def test_a_waiting_sign_in_can_be_ended(keyless, mock, ending):
    async with keyless() as peer:
        id, url = await start_sign_in(peer)
        if ending == "cancel":
            peer.cancel(id)
        else:
            peer.post(ending, **({} if ending == "shutdown" else {"provider": CHATGPT}))
        assert (await peer.error(id))["name"] == "Aborted"
    socket.create_server(("127.0.0.1", urlsplit(mock.approve(url)).port)).close()  # It is free.
    assert mock.grants == []
