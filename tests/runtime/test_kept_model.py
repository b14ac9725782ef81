"""A switch never moves a conversation to a provider that the user has left."""

import pytest

from pi_rpc import NoModelError, SessionFactory, create_agent_session_runtime
from pi_rpc.testing import ScriptedModel
from tests.server.pi_lines import front_end
from tests.support.memory_server import served
from tests.support.resource_files import put

FLAGS = SessionFactory(model="cloud/big", thinking_level="low")


def provider(model, id):
    models = [{"id": id, "reasoning": True}]
    return {"api": "anthropic-messages", "baseUrl": model.base_url, "apiKey": "k", "models": models}


@pytest.fixture
def cloud(agent_dir):
    """Two scripted providers, of which this one must hear nothing."""
    with (
        ScriptedModel(fallback=lambda body: "Done.") as cloud,
        ScriptedModel(fallback=lambda body: "Done.") as local,
    ):
        providers = {"cloud": provider(cloud, "big"), "local": provider(local, "small")}
        put(agent_dir / "models.json", {"providers": providers})
        yield cloud
        assert cloud.requests == []


async def test_a_fork_a_return_and_a_new_session_keep_the_users_model(project, cloud):
    async with create_agent_session_runtime(FLAGS, cwd=project) as runtime:
        await runtime.session.set_model("local/small", save_default=False)
        runtime.session.configure(thinking_level="high")
        await runtime.session.prompt("Private")
        first = runtime.session.session_id
        for switch, level in [
            (runtime.fork, "high"),
            (runtime.new_session, "low"),
            (runtime.new_session, "low"),
            (lambda: runtime.resume(first), "high"),
        ]:
            await switch()
            session = runtime.session
            assert (session.model.key, session.thinking_level) == ("local/small", level)
            assert (await session.prompt("More")).outcome == "completed"


async def test_a_fork_from_before_the_users_choice_is_reopened_with_that_choice(project, cloud):
    async with served(project, model="local/small") as peer:
        await peer.call("session/prompt", text="Private", wait=True)
        await peer.call("session/setModel", model="cloud/big")
        earlier = (await peer.call("session/state"))["leafId"]
        await peer.call("session/setModel", model="local/small")
        fork = (await peer.call("session/fork", entryId=earlier, position="at"))["state"]
    async with served(project) as peer:
        state = (await peer.call("session/resume", session=fork["sessionFile"]))["state"]
        assert state["model"]["id"] == "small"


async def test_a_later_choice_does_not_move_a_session_that_the_user_comes_back_to(project, cloud):
    async with served(project, model="cloud/big") as peer:
        await peer.call("session/setModel", model="local/small")
        await peer.call("session/prompt", text="Private", wait=True)
        first = (await peer.call("session/state"))["sessionId"]
        await peer.call("session/close")
        assert (await peer.call("session/state"))["model"]["id"] == "small"
        await peer.call("session/setModel", model="cloud/big")
        assert (await peer.call("session/resume", session=first))["state"]["model"]["id"] == "small"


async def test_a_fork_fails_its_prompts_if_the_provider_is_gone(project, agent_dir, cloud):
    async with create_agent_session_runtime(FLAGS, cwd=project) as runtime:
        await runtime.session.set_model("local/small", save_default=False)
        await runtime.session.prompt("Private")
        put(agent_dir / "models.json", {"providers": {"cloud": provider(cloud, "big")}})
        await runtime.fork()
        await runtime.session.reload()
        with pytest.raises(NoModelError, match="local is no longer defined"):
            await runtime.session.prompt("More")


async def test_a_clone_in_pis_dialect_keeps_the_model(project, cloud):
    async with front_end.served(project, model="cloud/big") as front:
        await front.call("set_model", provider="local", modelId="small")
        await front.run("Private")
        await front.call("clone")
        await front.run("More")


async def test_a_new_session_in_pis_dialect_has_the_flags_model_as_in_pi(project, cloud):
    async with front_end.served(project, model="cloud/big") as front:
        await front.call("set_model", provider="local", modelId="small")
        await front.call("new_session")
        assert (await front.call("get_state"))["model"]["id"] == "big"


async def test_the_session_after_a_takeover_keeps_the_users_model(project, cloud):
    async with create_agent_session_runtime(FLAGS, cwd=project) as runtime:
        await runtime.session.set_model("local/small", save_default=False)
        await runtime.open_sessions.force_close(runtime.session, "takenOver")
        session = await runtime.open_sessions.get(None)
        assert (await session.prompt("Private")).outcome == "completed"
        assert session.model.key == "local/small"
