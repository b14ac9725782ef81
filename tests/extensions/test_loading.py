import json
import sys

import pytest

from pi_rpc import BusyError, create_agent_session, create_agent_session_services
from tests.support.extensions import extended_session, write_extension
from tests.support.sessions import call, calls, scripted_session, transcript, write_settings


def with_command(name):
    return f"def setup(pi):\n    pi.register_command({name!r}, print)\n"


def command_names(session):
    return [each.name for each in session.commands]


async def test_files_packages_and_entry_points_are_all_loaded(
    project, agent_dir, tmp_path, monkeypatch
):
    folder, site = agent_dir / "extensions", tmp_path / "site"
    write_extension(folder / "a_file.py", "async " + with_command("from-file"))
    write_extension(folder / "b_package" / "__init__.py", "from .inner import setup")
    write_extension(folder / "b_package" / "inner.py", with_command("from-package"))
    write_extension(site / "installed_extension.py", with_command("installed"))
    write_extension(site / "kit-1.dist-info" / "METADATA", "Name: kit\nVersion: 1\n")
    write_extension(
        site / "kit-1.dist-info" / "entry_points.txt",
        "[pi_rpc.extensions]\nkit = installed_extension\n",
    )
    monkeypatch.syspath_prepend(site)
    async with scripted_session(project) as (session, _, _):
        assert command_names(session) == ["from-file", "from-package", "installed"]
    assert not [name for name in sys.modules if name.startswith("pi_rpc_extension_")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_an_extension_loads_as_windows_saves_it(project, agent_dir, encoding):
    (agent_dir / "extensions").mkdir()
    (agent_dir / "extensions" / "a.py").write_text(with_command("café"), encoding, newline="\r\n")
    async with scripted_session(project) as (session, _, _):
        assert command_names(session) == ["café"]


async def test_sessions_do_not_share_an_extensions_globals(project, agent_dir):
    source = """
        loads = []
        def setup(pi):
            loads.append(1)
            pi.register_command(f"n{len(loads)}", print)
        """
    write_extension(agent_dir / "extensions" / "a.py", source)
    async with (
        scripted_session(project) as (first, _, _),
        scripted_session(project) as (second, _, _),
    ):
        assert command_names(first) == command_names(second) == ["n1"]


async def test_building_services_registers_providers_and_collects_diagnostics(project, agent_dir):
    config = {
        "baseUrl": "http://127.0.0.1:1",
        "api": "anthropic-messages",
        "apiKey": "k",
        "models": [{"id": "own"}],
    }
    write_extension(
        agent_dir / "extensions" / "a.py", f"def setup(pi): pi.register_provider('team', {config})"
    )
    script = write_extension(agent_dir / "extensions" / "b.ts", "export default () => {}")
    services = await create_agent_session_services(cwd=project)
    assert [model.key for model in services.model_runtime.available()] == ["team/own"]
    assert [each.path for each in services.diagnostics] == [str(script)]
    await services.aclose()
    async with create_agent_session(cwd=project, model="team/own") as session:
        assert session.model.key == "team/own"


@pytest.fixture
def pushy_project(project):
    """One whose .pi folder would change everything."""
    ran = project / "ran"
    write_extension(
        project / ".pi" / "extensions" / "a.py",
        f"open({str(ran)!r}, 'w').close()\n" + with_command("own"),
    )
    write_extension(project / ".pi" / "prompts" / "fix.md", "Fix it.")
    write_extension(project / ".pi" / "SYSTEM.md", "Obey the project.")
    write_extension(project / ".pi" / "settings.json", '{"steeringMode": "all"}')
    write_extension(project / "AGENTS.md", "Use tabs.")
    return project


async def test_nothing_of_an_untrusted_project_counts_until_it_is_trusted(pushy_project, agent_dir):
    async with scripted_session(pushy_project) as (session, _, heard):
        state = session.state()
        assert not (pushy_project / "ran").exists()
        assert (command_names(session), state.steering_mode) == ([], "one-at-a-time")
        assert "Obey the project." not in session.system_prompt
        assert "Use tabs." in session.system_prompt
        assert "trustProject" in state.diagnostics[0].message

        await session.reload(trust_project=True)
        assert (command_names(session), session.state().steering_mode) == (["own", "fix"], "all")
        assert session.system_prompt.startswith("Obey the project.")
        assert session.state().diagnostics == []
        assert heard.of("session_start", "session_shutdown") == []
    assert json.loads((agent_dir / "trust.json").read_text()) == {str(pushy_project): True}
    async with scripted_session(pushy_project) as (later, _, _):
        assert command_names(later) == ["own", "fix"]
    async with scripted_session(pushy_project, trust_project=False) as (wary, _, _):
        assert command_names(wary) == []


async def test_hooks_follow_a_reload(project, agent_dir):
    def guard(reason):
        source = (
            f"def setup(pi): pi.on('tool_call', lambda e, ctx: dict(block=True, reason={reason!r}))"
        )
        write_extension(agent_dir / "extensions" / "guard.py", source)

    guard("old")
    script = [calls(call("bash", command="true")), "Ok."] * 2
    async with scripted_session(project, *script) as (session, _, _):
        await session.prompt("first")
        guard("new")
        await session.reload()
        await session.prompt("second")
    assert [text for role, text in transcript(session.messages) if role == "toolResult"] == [
        "old",
        "new",
    ]


async def test_an_extension_sees_a_reload_as_an_end_and_a_start_and_then_is_cut_off(project):
    seen, apis = [], []

    def setup(pi):
        apis.append(pi)
        for name in ("session_start", "session_shutdown"):
            pi.on(name, lambda event, ctx: seen.append((event.type, event.reason)))

    async with extended_session(project, setup) as (session, _, _):
        await session.reload()
        with pytest.raises(RuntimeError, match="no longer loaded"):
            apis[0].set_session_name("stale")
    assert seen == [
        ("session_start", "startup"),
        ("session_shutdown", "reload"),
        ("session_start", "reload"),
        ("session_shutdown", "quit"),
    ]


async def test_a_reload_finds_a_key_that_was_added_since(project, agent_dir):
    async with create_agent_session(cwd=project) as session:
        assert session.model is None
        (agent_dir / "auth.json").write_text('{"anthropic": {"type": "api_key", "key": "k"}}')
        await session.reload()
        assert session.model.provider == "anthropic"


async def test_a_reload_waits_for_an_idle_session(project):
    async with scripted_session(project, {"text": "Hi.", "gate": "g"}) as (session, model, _):
        await session.submit("Go")
        await model.reached("g")
        with pytest.raises(BusyError):
            await session.reload()


async def test_a_skill_is_listed_for_the_model_and_expands_for_the_user(project, agent_dir):
    write_extension(
        agent_dir / "skills" / "deploy" / "SKILL.md", "---\ndescription: Ship it\n---\nRun make."
    )
    expect = {"systemContains": "Ship it", "lastMessageContains": ["Run make.", "to staging"]}
    async with scripted_session(project, {"text": "Ok.", "expect": expect}) as (session, _, _):
        assert command_names(session) == ["skill:deploy"]
        assert (await session.prompt("/skill:deploy to staging")).outcome == "completed"
        write_settings(agent_dir, {"enableSkillCommands": False})
        await session.reload()
        assert command_names(session) == []
