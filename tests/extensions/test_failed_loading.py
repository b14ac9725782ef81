"""An extension that fails to load may have been a permission gate, so the session asks."""

import pytest

from pi_rpc import ResourceLoader
from tests.server.pi_lines import front_end
from tests.support.acp_client import acp_served, selected
from tests.support.extensions import write_extension
from tests.support.memory_server import served
from tests.support.questions import tool_results
from tests.support.sessions import call, calls, said, scripted_session, write_settings

GOOD, BROKEN = "def setup(pi): pass", "def setup(:"
SCRIPT = [calls(call("write", path="a.txt", content="x")), "Done."]


def naming(path):
    return {"resource_loader": ResourceLoader(extensions=[path])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("named", "files"),
    [
        ("gate.py", {}),
        ("gate", {}),
        ("gate.py", {"gate.py": BROKEN}),
        ("gate.py", {"gate.py": "def setup(pi): raise KeyError"}),
        ("gate.py", {"gate.py": "import sys; sys.exit()"}),
        ("gate.py", {"gate.py": ""}),
        ("gate.ts", {"gate.ts": "export default () => {}"}),
        ("gate.txt", {"gate.txt": GOOD}),
        ("gate", {"gate/index.ts": "export default () => {}"}),
        ("gates", {"gates/a.py": GOOD, "gates/b.ts": "export default () => {}"}),
        ("gates", {"gates/README.md": "None yet."}),
    ],
)
async def test_with_a_named_extension_missing_and_nobody_to_ask_nothing_runs(project, named, files):
    for name, source in files.items():
        write_extension(project.parent / name, source)
    options = naming(project.parent / named)
    async with scripted_session(project, *SCRIPT, **options) as (session, _, _):
        await session.prompt("Go")
        (diagnostic,) = session.state().diagnostics
        assert (session.state().permissions, diagnostic.severity) == ("ask", "error")
        assert str(project.parent / named) in diagnostic.message
        assert "without approval" in diagnostic.message
        assert "nobody to ask" in said(session, "toolResult")[0]
    assert not (project / "a.txt").exists()


@pytest.mark.parametrize(
    ("chosen", "in_force"), [("auto", "ask"), ("acceptEdits", "ask"), ("readOnly", "readOnly")]
)
async def test_the_fallback_follows_each_reload(project, chosen, in_force):
    gate = write_extension(project / "gate.py", GOOD)
    async with scripted_session(project, permissions=chosen, **naming(gate)) as (session, _, _):
        modes = [session.state().permissions]
        for source in (BROKEN, GOOD):
            gate.write_text(source)
            await session.reload()
            modes.append(session.state().permissions)
    assert modes == [chosen, in_force, chosen]


@pytest.mark.parametrize(
    ("files", "settings", "mode"),
    [
        ({"extensions/gate.py": BROKEN}, {}, "ask"),
        ({}, {"extensions": ["gone.py"]}, "ask"),
        ({}, {"extensions": ["gates"]}, "ask"),
        ({}, {"extensions": ["gates/*.py"]}, "ask"),
        ({}, {"extensions": "gate.py"}, "ask"),
        ({}, {"defaultTools": "read"}, "ask"),
        ({}, {"packages": ["./kit"]}, "ask"),
        ({}, {"packages": [{"source": "npm:kit", "extensions": ["gate.py"]}]}, "ask"),
        ({"settings.json": '{"defaultTools": ["read"'}, {}, "ask"),
        ({}, {"extensions": ["gone.ts", "gone/*.js"], "skills": ["gone"], "retry": 1}, "auto"),
        ({}, {"packages": ["npm:kit", "git:example.com/a/b", "./a.ts"]}, "auto"),
        ({}, {"packages": [{"source": "./kit", "extensions": []}]}, "auto"),
        ({"extensions/kit/index.ts": "export default () => {}"}, {}, "auto"),
        ({"extensions/for_pi.ts": "export default () => {}"}, {}, "auto"),
    ],
)
async def test_an_extension_that_was_found_counts_unless_it_is_pis(
    project, agent_dir, files, settings, mode
):
    write_settings(agent_dir, settings)
    for name, source in files.items():
        write_extension(agent_dir / name, source)
    async with scripted_session(project) as (session, _, _):
        assert session.state().permissions == mode


@pytest.mark.parametrize(
    ("name", "mode"),
    [("extensions", "ask"), ("extensions/gate", "ask"), ("extensions/a.ts", "auto")],
)
async def test_a_link_that_leads_nowhere_counts(project, agent_dir, name, mode):
    (agent_dir / name).parent.mkdir(exist_ok=True)
    (agent_dir / name).symlink_to("unmounted")
    async with scripted_session(project) as (session, _, _):
        (diagnostic,) = session.state().diagnostics
        assert (session.state().permissions, diagnostic.path) == (mode, str(agent_dir / name))


async def test_an_installed_package_that_fails_counts(project, tmp_path, monkeypatch):
    info = tmp_path / "site/kit-1.dist-info"
    write_extension(info / "METADATA", "Name: kit\nVersion: 1\n")
    write_extension(info / "entry_points.txt", "[pi_rpc.extensions]\nkit = no_such_gate\n")
    monkeypatch.syspath_prepend(info.parent)
    async with scripted_session(project) as (session, _, _):
        assert session.state().permissions == "ask"


async def test_the_user_can_overrule_the_fallback_until_the_next_load(project):
    async with served(project, *SCRIPT * 2, **naming(project / "gone.py")) as peer:
        await peer.call("session/prompt", text="Go", wait=True)
        await peer.call("session/configure", permissions="auto")
        await peer.call("session/prompt", text="Go", wait=True)
        assert [failed for failed, _ in tool_results(peer)] == [True, False]
        assert (await peer.call("session/reload"))["permissions"] == "ask"
        assert (await peer.call("session/new"))["state"]["permissions"] == "ask"


async def test_an_acp_client_is_asked_even_with_auto(project):
    async with acp_served(project, *SCRIPT, extension=BROKEN, permissions="auto") as peer:
        peer.handlers["session/request_permission"] = lambda params: selected("deny")
        await peer.prompt("Go")
        assert len(peer.sent_by_server("session/request_permission")) == 1
    assert not (project / "a.txt").exists()


async def test_a_front_end_of_pis_is_asked_and_told_of_a_protected_file(project):
    gate = write_extension(project / "gate.ts", "export default () => {}")
    script = [calls(call("write", path=".envrc", content="x")), "Done."]
    async with front_end.served(project, *script, **naming(gate)) as front:
        await front.call("prompt", message="Go")
        (question,) = await front.until(
            lambda: [r for r in front.events("extension_ui_request") if r["method"] == "confirm"]
        )
        assert question["message"].startswith(f"{project / '.envrc'} is protected")
        front.send({"type": "extension_ui_response", "id": question["id"], "confirmed": False})
        await front.event("agent_settled")
    assert not (project / ".envrc").exists()
