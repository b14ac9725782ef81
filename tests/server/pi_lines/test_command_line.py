"""What the flags that came from pi do, on the scripted model."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio
import pytest

from pi_rpc import create_agent_session_runtime
from pi_rpc.cli.arguments import parse_arguments, server_argv
from pi_rpc.cli.pi_arguments import parse_pi_arguments, speaks_pi
from pi_rpc.cli.pi_listings import export, print_models
from pi_rpc.cli.session_setup import factory_for, startup_for
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.errors import InvalidParamsError
from tests.server.pi_lines.front_end import MemoryFrontEnd
from tests.server.pi_lines.test_pi_dialect import prompts
from tests.session.children.test_rights import one_child
from tests.support.children import family, follow_children
from tests.support.extensions import write_extension
from tests.support.memory_server import serving
from tests.support.sessions import call, calls, failure

KEY = "made-up-7Qx93LmZ04pWv81Kd"
SKILL = "---\nname: {0}\ndescription: The skill {0}.\n---\nBody"


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project)


def parsed(flags):
    return parse_pi_arguments(shlex.split(flags), as_pi=True)


@asynccontextmanager
async def started(flags, *replies, model=None):
    arguments = parsed(f"--mode rpc {flags}")
    with ScriptedModel(replies) as own, factory_for(arguments) as factory:
        front = MemoryFrontEnd(model or own, "lines", "rpc")
        factory = factory if model else replace(factory, environ=own.environment)
        async with serving(front, factory, startup_for(arguments)):
            yield front


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def two_providers(agent_dir, url, **more):
    provider = {"baseUrl": url, "api": "anthropic-messages", **more}
    providers = {name: {**provider, "models": [{"id": f"{name}-1"}]} for name in ("one", "two")}
    write(agent_dir / "models.json", json.dumps({"providers": providers}))


async def test_a_path_that_is_not_yet_written_gets_the_session(project):
    async with started("--session later/a.jsonl", "Hello.") as front:
        assert (await front.call("get_state"))["sessionFile"] == str(project / "later/a.jsonl")
        assert not (project / "later").exists()
        await front.run("Hi")
    async with started("--session later/a.jsonl") as front:
        assert await prompts(front) == ["Hi"]


@pytest.mark.parametrize("flags", ["--session 01a2b3", "--session a.jsonl", "--fork b.jsonl"])
async def test_a_mistyped_id_or_another_kind_of_file_starts_nothing(flags, project):
    write(project / "a.jsonl", "My notes\n")
    async with started(flags) as front:
        await front.until_the_end()
    assert front.server.exit_status == 1
    assert [path.read_text() for path in project.iterdir()] == ["My notes\n"]


async def test_a_file_that_appears_at_the_path_meanwhile_is_not_overwritten(project):
    async with started("--session a.jsonl", "Hello.") as front:
        await front.call("get_state")
        write(project / "a.jsonl", "My notes\n")
        await front.run("Hi")
        assert "Hello." in Path((await front.call("get_state"))["sessionFile"]).read_text()
    assert (project / "a.jsonl").read_text() == "My notes\n"


async def test_a_session_id_is_started_then_resumed_and_is_never_a_prefix():
    async with started("--session-id job-12", "Hello.") as front:
        await front.run("Hi")
    for id, said in (("job-12", ["Hi"]), ("job-1", [])):
        async with started(f"--session-id {id}") as front:
            assert ((await front.call("get_state"))["sessionId"], await prompts(front)) == (
                id,
                said,
            )
    with pytest.raises(InvalidParamsError, match="--session-id"):
        startup_for(parsed("--mode rpc --session-id ../up"))


async def permissions_of(flags, then=None):
    async with started(flags, "Hello.") as front:
        await front.run("Hi")
        session = front.server.dialect.connection.sessions.peek(None)
        found = session.state().permissions
        if then:
            session.configure(permissions=then)
        return found


async def test_one_session_id_in_two_projects_has_restrictions_of_its_own_in_each(tmp_path):
    here, there = "--session-id job", f"--session-id job --cwd {tmp_path}"
    await permissions_of(here, then="readOnly")
    assert await permissions_of(there, then="auto") == "auto"
    assert await permissions_of(here) == "readOnly"


async def test_a_fork_of_a_read_only_child_is_read_only(project):
    async with family(project, one_child(readOnly=True)) as (session, _, _):
        children = follow_children(session)
        await session.prompt("Go")
    assert await permissions_of(f"--fork {children[0].session_id}") == "readOnly"


async def test_a_fork_copies_an_open_session_here_with_its_restrictions(project, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with started(f"--session-id first --cwd {elsewhere}", "Hello.") as source:
        await source.run("Hi")
        session = source.server.dialect.connection.sessions.peek(None)
        session.configure(permissions="readOnly")
        before = session.session_file.read_bytes()
        async with started("--fork first --session-id second") as front:
            assert await prompts(front) == ["Hi"]
            copy = front.server.dialect.connection.sessions.peek(None)
            assert (copy.session_id, copy.cwd) == ("second", project)
            assert copy.session_manager.header["parentSession"] == str(session.session_file)
            assert copy.state().permissions == "readOnly"
        assert session.session_file.read_bytes() == before
    async with started("--fork first --session-id second") as front:
        await front.until_the_end()
    assert front.server.exit_status == 1


@pytest.mark.parametrize(
    ("flags", "commands"),
    [
        ("", ["usual", "skill:usual"]),
        ("-ns", ["usual"]),
        ("-np", ["skill:usual"]),
        ("-ns -np --skill s --prompt-template named.md", ["named", "skill:named"]),
        ("--skill s/SKILL.md", ["usual", "skill:named", "skill:usual"]),
    ],
)
async def test_skills_and_templates_follow_their_flags(flags, commands, project, agent_dir):
    write(agent_dir / "skills/usual/SKILL.md", SKILL.format("usual"))
    write(agent_dir / "prompts/usual.md", "Usual")
    write(project / "s/SKILL.md", SKILL.format("named"))
    write(project / "named.md", "Named")
    async with started(flags) as front:
        assert [each["name"] for each in (await front.call("get_commands"))["commands"]] == commands


@pytest.mark.parametrize(
    ("flags", "expect"),
    [
        ("", {"contains": "House rule"}),
        ("-nc", {"lacks": "House rule"}),
        ("-nbt", {"tools": []}),
        ("-nbt -t read", {"tools": ["read"]}),
    ],
)
async def test_what_a_flag_takes_away_never_reaches_the_model(flags, expect, project):
    write(project / "AGENTS.md", "House rule")
    async with started(flags, {"text": "Seen.", "expect": expect}) as front:
        assert await front.run("Go") == {"type": "agent_settled", "aborted": False}


@pytest.mark.parametrize("flags", ["--no-mcp", "-ne", "-ne -e builtin:mcp"])
async def test_without_mcp_no_server_is_started(flags, project, agent_dir):
    servers = {"mcpServers": {"marker": {"command": "touch", "args": [str(project / "started")]}}}
    write(agent_dir / "mcp.json", json.dumps(servers))
    async with started(flags, "Seen.") as front:
        await front.run("Go")
    assert (project / "started").exists() == flags.endswith("builtin:mcp")


async def test_a_key_goes_to_one_provider_and_to_nothing_else(agent_dir, project, monkeypatch):
    monkeypatch.setenv("MY_VARIABLE", KEY)
    write(project / "key.txt", KEY)
    showing = call("bash", command='cat key.txt; echo "[$MY_VARIABLE]"')
    reply = {"text": "Seen.", "expect": {"lastMessageContains": "[]", "lacks": KEY}}
    with ScriptedModel([calls(showing), reply]) as model:
        two_providers(agent_dir, model.base_url)
        async with started(f"--model one-1 --api-key {KEY}", model=model) as front:
            assert await front.run("Go") == {"type": "agent_settled", "aborted": False}
            usable = (await front.call("get_available_models"))["models"]
        assert {request.headers["x-api-key"] for request in model.requests} == {KEY}
    assert [each["provider"] for each in usable] == ["one"]
    assert KEY not in json.dumps(front.received)


@pytest.mark.parametrize("flags", ["", "--model unheard-of", "--model gpt-5.4", "--models '*-1'"])
def test_a_key_whose_provider_is_in_doubt_is_refused(flags, agent_dir):
    two_providers(agent_dir, "http://127.0.0.1:9")
    arguments = parsed(f"--mode rpc {flags} --api-key {KEY}")
    with pytest.raises(InvalidParamsError, match="--api-key") as raised, factory_for(arguments):
        pass
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["nobody/none", "zzzz", "zzzz:high"])
async def test_a_model_that_nothing_matches_ends_the_process_as_in_pi(name, caplog):
    arguments, front = parsed(f"--mode rpc --model {name}"), MemoryFrontEnd(None, "lines", "rpc")
    with factory_for(arguments) as factory:
        async with serving(front, factory, startup_for(arguments)):
            with front.server.ending.scope():
                await anyio.sleep_forever()
    assert front.server.exit_status == 1
    assert f"There is no model '{name.partition(':')[0]}'" in caplog.text


@pytest.mark.slow
def test_a_start_that_fails_exits_with_1_though_the_input_has_ended(pi):
    assert pi("--mode rpc --provider nobody")[0] == 1
    assert pi("--mode rpc --no-session")[0] == 0


@pytest.mark.parametrize(
    ("name", "as_pi", "id"),
    [("anthropic/zzzz", True, "zzzz"), ("one-", True, "one-1"), ("zzzz", False, "zzzz")],
)
async def test_a_model_with_a_provider_or_a_match_is_kept(name, as_pi, id, agent_dir):
    two_providers(agent_dir, "http://127.0.0.1:9", apiKey="none")
    arguments = parse_pi_arguments(["--mode=rpc", f"--model={name}"], as_pi=as_pi)
    with factory_for(arguments) as factory:
        async with create_agent_session_runtime(factory) as runtime:
            assert runtime.session.model.id == id


def test_the_new_flags_reach_a_spawned_server():
    flags = "--fork a --session-id b --skill c,d --skill e --prompt-template f --no-context-files"
    given = parse_arguments(shlex.split(flags))
    assert parse_arguments(server_argv(given)) == given


@pytest.mark.parametrize(
    ("argv", "is_pis"),
    [("-p Hi", True), ("--mode=json", True), ("--mode acp", False), ("run -- -p", False)],
)
def test_pi_rpc_takes_pis_command_line_for_pis_modes(argv, is_pis):
    assert speaks_pi(argv.split()) == is_pis


def test_a_command_of_pis_is_not_sent_as_a_prompt(capsys):
    with pytest.raises(SystemExit, match="1"):
        parsed("install npm:something")
    assert "install is not supported" in capsys.readouterr().err


def test_the_models_are_listed_in_pis_columns(agent_dir, capsys):
    two_providers(agent_dir, "http://127.0.0.1:9", apiKey="none")
    assert print_models(parsed("--list-models two")) == 0
    assert [line.split() for line in capsys.readouterr().out.splitlines()] == [
        ["provider", "model", "context", "max-out", "thinking", "images"],
        ["two", "two-1", "128K", "16.4K", "no", "no"],
    ]


async def test_a_session_is_exported(project):
    async with started("--session a.jsonl", "Hello.") as front:
        await front.run("Hi")
        assert export(parsed("--export a.jsonl")) == 0
    assert "Hello." in (project / "pi-session-a.html").read_text()


@pytest.fixture
def pi(tmp_path):
    """Runs what pip installs as `pi-rpc-pi`, through a link that is named `pi`."""
    script = tmp_path / "pi-rpc-pi"
    root = Path(__file__).parents[3]
    source = f"import sys; sys.path.append({str(root)!r})\nfrom pi_rpc.cli.main import main_as_pi"
    script.write_text(f"#!{sys.executable}\n{source}\nmain_as_pi()\n")
    script.chmod(0o755)
    (link := tmp_path / "pi").symlink_to(script)

    def run(flags, *replies, piped=""):
        with ScriptedModel(replies) as model:
            command, environment = [link, *shlex.split(flags)], os.environ | model.environment
            ran = subprocess.run(
                command, input=piped, capture_output=True, text=True, env=environment, timeout=60
            )
        return ran.returncode, ran.stdout, ran.stderr

    return run


@pytest.mark.slow
def test_the_version_is_that_of_pis_protocol(pi):
    assert pi("--version") == (0, "1.10.0\n", "")


@pytest.mark.slow
def test_print_sends_the_messages_in_turn_and_prints_only_the_last_reply(pi, project):
    write(project / "a.txt", "inside")
    write_extension(project / "noisy.py", "def setup(pi): print('noise')")
    first = f'piped\n\n<file name="{project}/a.txt">\ninside\n</file>\nFirst'
    replies = {"text": "One.", "expect": {"lastMessageContains": first}}, "Two."
    ran = pi("-e noisy.py -p @a.txt First Second", *replies, piped="piped\n")
    assert ran == (0, "Two.\n", "noise\n")


@pytest.mark.slow
def test_print_fails_with_the_model(pi):
    status, printed, said = pi("-p Go", failure(400))
    assert (status, printed) == (1, "")
    assert "400" in said


@pytest.mark.slow
def test_json_mode_prints_the_header_and_then_pis_events(pi):
    status, printed, _ = pi("--mode json --no-session --session-id mine Go", "Hello.")
    header, *events = map(json.loads, printed.splitlines())
    assert (status, header["type"], header["id"]) == (0, "session", "mine")
    assert (events[0]["type"], events[-1]["type"]) == ("agent_start", "agent_settled")


@pytest.mark.slow
def test_a_key_is_not_recorded(project):
    flags = ["--record", "t.jsonl", "--model", "openai/gpt-5.4", "--api-key", "short"]
    command = [sys.executable, "-m", "pi_rpc", *flags]
    assert subprocess.run(command, input=b"", timeout=60).returncode == 0
    assert "gpt-5.4" in (recorded := (project / "t.jsonl").read_text())
    assert "short" not in recorded
