import json
import sys
from contextlib import closing

import pytest

from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import OpenSessions, Startup
from pi_rpc.server.warm_up import expected_model, warm_up
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.records import Record
from tests.support.commands import Lifeline
from tests.support.fresh_python import printed_by
from tests.support.real_server import spawned, with_stand_ins, without_the_sdk

CLAUDE = {"ANTHROPIC_API_KEY": "k"}
DEFAULT = {"defaultProvider": "openai", "defaultModel": "gpt"}


@pytest.fixture(autouse=True)
def local_model(agent_dir):
    local = {"baseUrl": "http://127.0.0.1:1", "api": "openai-completions", "apiKey": "k"}
    providers = {"local": {**local, "models": [{"id": "m"}]}}
    (agent_dir / "models.json").write_text(json.dumps({"providers": providers}))


@pytest.mark.parametrize(
    ("environ", "options", "settings", "provider"),
    [
        ({}, {}, {}, "local"),
        (CLAUDE, {}, {}, "anthropic"),
        (CLAUDE, {"model": "local/m"}, {}, "local"),
        (CLAUDE, {"provider": "local"}, {}, "local"),
        (CLAUDE, {"scoped_models": ["local/*"]}, {}, "local"),
        (CLAUDE, {}, {"enabledModels": ["local/*"]}, "local"),
        (CLAUDE, {}, DEFAULT, "openai"),
        (CLAUDE, {}, {"defaultModel": "m", "enabledModels": ["claude*"]}, "local"),
        ({**CLAUDE, "OPENAI_API_KEY": "k"}, {}, DEFAULT, "openai"),
        ({**CLAUDE, "OPENAI_API_KEY": "k", "MODEL_ID": "m"}, {}, DEFAULT, "local"),
    ],
)
async def test_the_expected_model_is_the_one_that_the_session_gets(
    agent_dir, project, environ, options, settings, provider
):
    (agent_dir / "settings.json").write_text(json.dumps(settings))
    async with background_tasks() as tasks:
        factory = SessionFactory(environ=environ, **options)
        sessions = OpenSessions(factory, Startup(cwd=project), Frontend(), tasks)
        expected = expected_model(sessions)
        assert expected == (await sessions.get(None)).model == expected_model(sessions)
        assert expected.provider == provider
        await sessions.close_all()


def test_a_bad_model_name_is_left_for_the_session_to_report(project):
    factory = SessionFactory(model="m", provider="unknown")
    assert expected_model(OpenSessions(factory, Startup(cwd=project), None, None)) is None


async def test_it_builds_validators_without_opening_a_session(project, monkeypatch):
    class Unused(Record):
        name: str

    monkeypatch.setattr("pi_rpc.server.warm_up.record_types", lambda: [Unused])
    sessions = OpenSessions(SessionFactory(), Startup(cwd=project), None, None)
    assert not Unused.__pydantic_complete__
    await warm_up(sessions)
    assert Unused.__pydantic_complete__
    assert not sessions.used


async def test_a_failure_is_logged_and_does_not_end_the_server(project, monkeypatch, caplog):
    monkeypatch.setattr("pi_rpc.providers.apis.APIS", {})
    monkeypatch.setitem(sys.modules, "filelock", None)
    await warm_up(OpenSessions(SessionFactory(), Startup(cwd=project), None, None))
    assert "Warming up failed" in caplog.text


@pytest.mark.slow
async def test_a_server_for_a_chat_model_loads_that_sdk_unasked(project, tmp_path):
    lifeline = Lifeline(tmp_path / "lifeline")
    with_stand_ins(tmp_path, openai=f"import os\nos.system({lifeline.hold!r})\n")
    with closing(lifeline), spawned(project, without_the_sdk(tmp_path)):
        await lifeline.held()


@pytest.mark.slow
def test_it_imports_what_the_first_command_needs(project):
    program = f"""
        import sys, anyio
        from pathlib import Path
        from pi_rpc.providers import apis
        from pi_rpc.runtime.factory import SessionFactory
        from pi_rpc.runtime.open_sessions import OpenSessions, Startup
        from pi_rpc.server.warm_up import warm_up

        apis.APIS.clear()
        needed = ["tree_sitter_bash", "pi_rpc.workspace.sandbox.enclosure"]
        sessions = OpenSessions(SessionFactory(), Startup(cwd=Path({str(project)!r})), None, None)
        before = any(name in sys.modules for name in needed)
        anyio.run(warm_up, sessions)
        print(before, all(name in sys.modules for name in needed))
        """
    assert printed_by(program) == "False True"
