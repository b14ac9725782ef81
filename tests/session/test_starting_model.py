"""A model that cannot be used fails the prompt, which never goes to another provider."""

import subprocess
import sys
from dataclasses import replace

import pytest

from pi_rpc import AuthRequiredError, ModelRuntime, NoModelError, create_agent_session
from pi_rpc.api.jsonrpc import ERROR_CODES
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.errors import PiRpcError
from tests.server.pi_lines import front_end
from tests.support.acp_client import acp_served
from tests.support.histories import user
from tests.support.memory_server import served
from tests.support.resource_files import put
from tests.support.sessions import holding

NOWHERE = "http://127.0.0.1:9"
UNKNOWN = {"defaultProvider": "ghost", "defaultModel": "m"}
LOCAL = {"defaultProvider": "local", "defaultModel": "m"}


def provider(url=NOWHERE, **more):
    return {"api": "anthropic-messages", "baseUrl": url, "models": [{"id": "m"}], **more}


@pytest.fixture
def other(agent_dir):
    """A usable provider that the user did not choose, beside some that cannot be used."""
    with ScriptedModel([{"text": "Hello", "repeat": True}], model="o") as model:
        providers = {
            "other": provider(model.base_url, apiKey="k", models=[{"id": "o"}]),
            "keyless": provider(),
            "foreign": provider(apiKey="k", api="google-interactions"),
            "login": provider(),
        }
        put(agent_dir / "models.json", {"providers": providers})
        put(agent_dir / "auth.json", {"login": {"type": "oauth", "access": "made-up"}})
        yield model


def refusal(session):
    """The error of a prompt, found without sending one: some models here have real addresses."""
    with pytest.raises((NoModelError, AuthRequiredError)) as caught:
        session._models.require_usable()
    return caught.value.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (UNKNOWN, "no model 'ghost/m'"),
        ({"defaultProvider": "ghost"}, r"no model 'ghost/\*'"),
        ({"defaultProvider": "keyless"}, "keyless has no API key"),
        ({"defaultProvider": "keyless", "defaultModel": "m"}, "keyless has no API key"),
        ({"defaultProvider": "foreign", "defaultModel": "m"}, "its api is google"),
        ({"defaultProvider": "login", "defaultModel": "m"}, "OAuth login"),
        ({"defaultProvider": "openai", "defaultModel": "gpt"}, "Set OPENAI_API_KEY"),
        ({"defaultModel": "ghost/m"}, "no provider 'ghost'"),
        ({"defaultModel": "gemini"}, "no defaultProvider"),
        ({"defaultModel": "keyless/m", "enabledModels": ["other/*"]}, "keyless has no API key"),
        ({"enabledModels": ["keyless/*"]}, "keyless has no API key"),
        ({"enabledModels": ["ghost/*"]}, "No known model matches"),
        ({"defaultModel": ["m"]}, "defaultModel in .* was ignored"),
        ('{"defaultModel": ', "settings.json was not loaded: line 1"),
    ],
)
async def test_an_unusable_default_fails_until_the_user_chooses(
    other, project, agent_dir, settings, cause
):
    put(agent_dir / "settings.json", settings)
    async with create_agent_session(cwd=project) as session:
        await session.reload()
        with pytest.raises((NoModelError, AuthRequiredError), match=cause):
            await session.prompt("Private")
        assert other.requests == []

        await session.set_model("other/o", save_default=False)
        await session.reload()
        assert (await session.prompt("Hi")).text == "Hello"


async def test_mended_settings_take_effect_at_a_reload(other, project, agent_dir):
    put(agent_dir / "settings.json", {"defaultModel": "keyless/m"})
    async with create_agent_session(cwd=project) as session:
        put(agent_dir / "settings.json", {"defaultModel": "other/o"})
        await session.reload()
        assert (await session.prompt("Hi")).text == "Hello"


async def test_a_trusted_projects_broken_settings_count_too(other, project):
    put(project / ".pi/settings.json", "{")
    async with create_agent_session(cwd=project, trust_project=True) as session:
        assert "settings.json was not loaded" in refusal(session)


async def test_no_summary_goes_elsewhere_when_a_resumed_session_has_no_usable_model(
    other, project, agent_dir
):
    put(agent_dir / "settings.json", UNKNOWN | {"compaction": {"keepRecentTokens": 1}})
    manager = holding(project, user("One"), user("Two"), user("Three"))
    manager.append({"type": "model_change", "provider": "gone", "modelId": "m"})
    async with create_agent_session(session_manager=manager) as session:
        assert "The default model cannot be used either" in session.model_fallback_message
        with pytest.raises(NoModelError, match="ghost"):
            await session.compact()
    assert other.requests == []


@pytest.mark.parametrize(
    ("settings", "environ", "options", "cause"),
    [
        (LOCAL, {}, {"model": "typo"}, "the default provider is local"),
        (LOCAL, {"MODEL_ID": "typo"}, {}, "the default provider is local"),
        ({}, {"MODEL_ID": "local/m"}, {"model": "typo"}, "the default provider is local"),
        ({"enabledModels": ["local/*"]}, {}, {"model": "typo"}, "the default provider is local"),
        ("{", {}, {"model": "typo"}, "could not be read"),
        ({}, {}, {"model": "lcoal/m"}, "no provider 'lcoal'"),
        ({}, {"MODEL_ID": "lcoal/m"}, {}, "no provider 'lcoal'"),
        ({}, {"MODEL_ID": "openai/gpt"}, {}, "Set OPENAI_API_KEY"),
        ({}, {}, {"scoped_models": ["lcoal/*"]}, "No known model matches"),
        (
            {"defaultModel": "openai/gpt"},
            {},
            {"scoped_models": ["openai/*", "claude*"]},
            "Set OPENAI_API_KEY",
        ),
        (
            {},
            {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": NOWHERE},
            {"model": "openai/gpt"},
            "OPENAI_BASE_URL is set",
        ),
    ],
)
async def test_a_name_that_may_mean_another_provider_is_not_guessed(
    project, agent_dir, settings, environ, options, cause
):
    put(agent_dir / "models.json", {"providers": {"local": provider(apiKey="k")}})
    put(agent_dir / "settings.json", settings)
    runtime = ModelRuntime(environ={"ANTHROPIC_API_KEY": "k", **environ})
    async with create_agent_session(cwd=project, model_runtime=runtime, **options) as session:
        assert cause in refusal(session)


async def test_a_gateway_does_not_stand_in_for_the_provider_that_was_named(project, agent_dir):
    name = "anthropic/claude-sonnet-5"
    gateway = provider(apiKey="k", models=[{"id": name}])
    put(agent_dir / "models.json", {"providers": {"gateway": gateway}})
    put(agent_dir / "settings.json", {"defaultModel": name})
    async with create_agent_session(cwd=project) as session:
        assert "Set ANTHROPIC_API_KEY" in refusal(session)


@pytest.mark.parametrize(
    ("options", "key"),
    [({}, "other/o"), ({"scoped_models": ["keyless/*"]}, "keyless/m")],
)
async def test_the_default_comes_before_enabled_models_but_after_the_flag(
    other, project, agent_dir, options, key
):
    put(agent_dir / "settings.json", {"defaultModel": "o", "enabledModels": ["claude*"]})
    async with create_agent_session(cwd=project, **options) as session:
        assert session.model.key == key


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"model": "claude-opus-5"}, {"model": "anthropic/new"}])
@pytest.mark.parametrize(
    "broken",
    [
        '{"providers": {',
        {"providers": [1]},
        {"providers": {"anthropic": NOWHERE}},
        {"providers": {"anthropic": {"baseUrl": [NOWHERE]}}},
        {"providers": {"anthropic": {"baseURL": NOWHERE}}},
    ],
)
async def test_a_gateways_key_never_goes_to_the_built_in_address(
    project, agent_dir, broken, options
):
    put(agent_dir / "auth.json", {"anthropic": {"type": "api_key", "key": "the-gateways"}})
    put(agent_dir / "models.json", {"providers": {"anthropic": {"baseUrl": NOWHERE}}})
    async with create_agent_session(cwd=project, **options) as running:
        put(agent_dir / "models.json", broken)
        await running.reload()
        assert "models.json" in refusal(running)
    async with create_agent_session(cwd=project, **options) as fresh:
        assert "models.json" in refusal(fresh)


async def test_a_reload_that_takes_the_model_away_fails_until_it_is_back(other, project, agent_dir):
    path, local = agent_dir / "models.json", provider(other.base_url, apiKey="k")
    without = path.read_text()
    put(path, {"providers": {"local": local}})
    async with create_agent_session(cwd=project) as session:
        put(path, without)
        for _ in range(2):
            await session.reload()
            with pytest.raises(NoModelError, match="local is no longer defined"):
                await session.prompt("Private")
        put(path, {"providers": {"local": local}})
        await session.reload()
        assert (await session.prompt("Hi")).text == "Hello"
    assert [request.body["model"] for request in other.requests] == ["m"]


async def test_an_unlisted_model_follows_its_provider_to_the_new_keys_address(
    other, project, agent_dir
):
    put(agent_dir / "models.json", {"providers": {"local": provider(apiKey="old")}})
    async with create_agent_session(cwd=project, model="local/unlisted") as session:
        moved = provider(other.base_url, apiKey="new")
        put(agent_dir / "models.json", {"providers": {"local": moved}})
        await session.reload()
        assert session.model.base_url == other.base_url


async def test_a_programs_own_model_keeps_its_address_through_a_reload(project):
    runtime = ModelRuntime(environ={"ANTHROPIC_API_KEY": "k"})
    own = replace(runtime.models()[0], base_url=NOWHERE)
    async with create_agent_session(cwd=project, model_runtime=runtime, model=own) as session:
        await session.reload()
        assert session.model == own


async def test_the_native_dialect_opens_refuses_and_lets_the_user_choose(other, project, agent_dir):
    put(agent_dir / "settings.json", UNKNOWN)
    async with served(project, environ={}) as peer:
        assert (await peer.refusal("session/prompt", text="Private"))["code"] == ERROR_CODES[
            NoModelError
        ]
        assert other.requests == []
        assert any(each["available"] for each in (await peer.call("models/list"))["models"])
        await peer.call("session/setModel", model="other/o")
        assert (await peer.call("session/prompt", text="Hi", wait=True))["text"] == "Hello"


async def test_acp_opens_refuses_and_offers_the_other_models(other, project, agent_dir):
    put(agent_dir / "settings.json", UNKNOWN)
    async with acp_served(project, environ={}, session=False) as peer:
        options = {each["id"]: each for each in (await peer.new_session())["configOptions"]}
        response = await peer.response(peer.post_prompt("Private"))
        assert ("ghost" in response["error"]["message"], other.requests) == (True, [])
        assert [each["value"] for each in options["model"]["options"]] == ["none", "other/o"]
        await peer.on_session("session/set_config_option", configId="model", value="other/o")
        assert await peer.prompt("Hi") == "end_turn"


async def test_pis_dialect_opens_refuses_and_lets_the_user_choose(
    other, project, agent_dir, monkeypatch
):
    monkeypatch.setattr(ScriptedModel, "environment", {})
    put(agent_dir / "settings.json", UNKNOWN)
    async with front_end.served(project) as front:
        assert "ghost" in await front.refusal("prompt", message="Private")
        assert other.requests == []
        await front.call("set_model", provider="other", modelId="o")
        await front.run("Hi")
    assert len(other.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "typed"),
    [(["run", "Private"], ""), (["doctor"], ""), (["chat"], "Private\n/model other/o\nHi\n")],
)
async def test_the_commands_tell_the_same_story(other, project, agent_dir, words, typed):
    put(agent_dir / "settings.json", UNKNOWN)
    async with create_agent_session(cwd=project) as session:
        with pytest.raises(PiRpcError) as caught:
            await session.prompt("Private")
    command = [sys.executable, "-m", "pi_rpc", *words]
    ran = subprocess.run(command, input=typed, cwd=project, text=True, capture_output=True)
    assert caught.value.message in ran.stdout + ran.stderr
    assert typed or ran.returncode == 1
    assert ["Private" in str(each.body) for each in other.requests] == ([False] if typed else [])


@pytest.mark.parametrize("name", ["settings.json", "models.json", "auth.json"])
async def test_a_link_that_leads_nowhere_is_a_file_that_cannot_be_read(
    other, project, agent_dir, name
):
    (agent_dir / name).unlink(missing_ok=True)
    (agent_dir / name).symlink_to("unmounted/file")
    async with create_agent_session(cwd=project) as session:
        assert f"{name} is a link that leads nowhere" in refusal(session)


def test_so_is_a_file_in_a_folder_whose_link_leads_nowhere(tmp_path):
    (tmp_path / "linked").symlink_to("unmounted")
    assert "linked is a link that leads nowhere" in ModelRuntime(tmp_path / "linked").load_error
