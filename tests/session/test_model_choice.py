import json

import pytest

from pi_rpc import (
    AuthRequiredError,
    InvalidParamsError,
    ModelRuntime,
    NotFoundError,
    SessionManager,
    SettingsManager,
    create_agent_session,
)
from tests.support.histories import user
from tests.support.sessions import holding, kinds

OPUS, SONNET, HAIKU = "claude-opus-4-6", "claude-sonnet-4-6", "claude-haiku-4-5"
KEYLESS = {"api": "anthropic-messages", "baseUrl": "http://127.0.0.1:9", "models": [{"id": "m"}]}


@pytest.fixture
def start(project):
    """Opens a session that has a key and asks no model."""

    def start(stored=None, level=None, settings=None, environ=None, **options):
        runtime = ModelRuntime(environ={"ANTHROPIC_API_KEY": "test-key", **(environ or {})})
        runtime.register_provider("keyless", KEYLESS)
        if stored:
            options["session_manager"] = manager = holding(project, user("Hi"))
            provider, model_id = stored.split("/")
            manager.append({"type": "model_change", "provider": provider, "modelId": model_id})
            manager.append({"type": "thinking_level_change", "thinkingLevel": level or "off"})
        if settings:
            options["settings_manager"] = SettingsManager.in_memory(settings)
        return create_agent_session(cwd=project, model_runtime=runtime, **options)

    return start


FROM_SETTINGS = {"settings": {"defaultModel": HAIKU}}
FROM_ENVIRONMENT = FROM_SETTINGS | {"environ": {"MODEL_ID": "unheard-of"}}
FROM_SESSION = FROM_ENVIRONMENT | {"stored": f"anthropic/{SONNET}"}


@pytest.mark.parametrize(
    ("sources", "chosen"),
    [
        ({}, "claude-opus-5-5"),
        ({"scoped_models": ["*sonnet-4*"]}, SONNET),
        (FROM_SETTINGS, HAIKU),
        (FROM_ENVIRONMENT, "unheard-of"),
        (FROM_SESSION, SONNET),
        (FROM_SESSION | {"model": OPUS}, OPUS),
        ({"stored": "anthropic/unlisted", "settings": {"defaultModel": "unlisted"}}, "unlisted"),
    ],
)
async def test_the_model_is_the_option_the_sessions_the_environments_or_the_settings(
    start, sources, chosen
):
    async with start(**sources) as session:
        assert (session.model.id, session.model_fallback_message) == (chosen, None)


@pytest.mark.parametrize("stored", ["gone/model", "keyless/m"])
async def test_a_model_that_cannot_be_restored_gives_way_to_the_default_and_says_so(start, stored):
    async with start(stored, **FROM_SETTINGS) as session:
        message = session.state().model_fallback_message
        assert session.model.id == HAIKU
        assert stored in message
        assert HAIKU in message

        await session.set_model(OPUS)
        assert session.model_fallback_message is None


LOW = {"settings": {"defaultThinkingLevel": "low"}}


@pytest.mark.parametrize(
    ("sources", "level"),
    [
        ({}, "medium"),
        (LOW, "low"),
        (LOW | {"stored": f"anthropic/{OPUS}", "level": "high"}, "high"),
        (LOW | {"stored": f"anthropic/{OPUS}", "level": "high", "thinking_level": "off"}, "off"),
        ({"model": OPUS, "thinking_level": "xhigh"}, "max"),
        ({"model": HAIKU, "thinking_level": "max"}, "high"),
        ({"model": "anthropic/plain", "thinking_level": "high"}, "off"),
    ],
)
async def test_the_level_is_the_option_the_branchs_or_the_settings_clamped(start, sources, level):
    async with start(**sources) as session:
        assert session.thinking_level == level


async def test_a_new_session_first_records_its_model_and_level_and_a_resumed_one_nothing(start):
    async with start() as session:
        entries = session.session_manager.get_entries()
        assert kinds(entries) == ["model_change", "thinking_level_change"]
        await session.bash("true")

    with_work = session.session_file.read_bytes()
    async with start(session_manager=SessionManager.open(session.session_file)) as resumed:
        assert resumed.messages == session.messages
    assert session.session_file.read_bytes() == with_work


async def test_set_model_records_announces_clamps_and_saves_the_default(start, agent_dir):
    async with start(model=OPUS, thinking_level="max") as session:
        session.subscribe((heard := []).append)
        await session.set_model(HAIKU)

        selected, clamped = heard
        assert (selected.model.id, selected.previous_model.id, selected.source) == (
            *(HAIKU, OPUS, "set"),
        )
        context = session.session_manager.context
        assert (context.model[1], context.thinking_level, clamped.level) == (HAIKU, "high", "high")

        await session.set_model(OPUS, save_default=False)
        assert session.thinking_level == "max"

    saved = json.loads((agent_dir / "settings.json").read_text())
    assert saved == {"defaultProvider": "anthropic", "defaultModel": HAIKU}
    async with start() as later:
        assert later.model.id == HAIKU


async def test_a_change_of_model_takes_the_level_that_the_settings_give_it(start):
    async with start(settings={"modelThinkingLevels": {f"anthropic/{HAIKU}": "low"}}) as session:
        await session.set_model(HAIKU)

        assert session.thinking_level == "low"


async def test_a_bad_choice_changes_nothing(start):
    async with start() as session:
        before = session.state()
        with pytest.raises(NotFoundError, match="Did you mean"):
            await session.set_model("opus")
        with pytest.raises(AuthRequiredError):
            await session.set_model("keyless/m")
        with pytest.raises(InvalidParamsError, match="steering"):
            session.configure(thinking_level="high", steering_mode="banana")
        with pytest.raises(NotFoundError, match="nothing"):
            session.configure(thinking_level="high", active_tools=["nothing"])

        assert session.state() == before


async def test_cycling_goes_round_the_usable_scoped_models_or_else_all_usable_ones(start):
    async with start(scoped_models=[SONNET, "keyless/m", HAIKU, OPUS]) as session:
        visited = []
        for backward in (False, False, False, True):
            await session.cycle_model(backward=backward, save_default=False)
            visited.append(session.model.id)
        assert visited == [HAIKU, OPUS, SONNET, OPUS]

    async with start() as session:
        await session.cycle_model(backward=True)
        assert session.model == session.services.model_runtime.available()[-1]
