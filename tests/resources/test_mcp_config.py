import json
from pathlib import Path

import pytest

from pi_rpc import SettingsManager
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceScope
from pi_rpc.resources.mcp_config import McpConfig, ServerConfig, ServerEntry
from pi_rpc.resources.mcp_endpoints import resolve
from pi_rpc.tools.mcp.endpoints import ServerError
from tests.support.mcp import write_servers

URL = "http://127.0.0.1/mcp"


def read(project, agent_dir, *, trusted=True, settings=None, added=None):
    scope = ResourceScope(project, agent_dir, SettingsManager.in_memory(settings or {}), trusted)
    servers, diagnostics = McpConfig.read(scope).servers(added or {})
    return {each.name: each.entry for each in servers}, [each.message for each in diagnostics]


async def resolved(entry, project, **environ):
    return await resolve(ServerConfig("s", entry, None), project, ModelRuntime(environ=environ))


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (5, "its entry: must be an object"),
        ({}, "its entry: it needs a command or a url"),
        ({"type": "stdio", "url": URL}, "its entry: it needs a command"),
        ({"url": "host:80"}, "its entry: it needs a url that starts with http:// or https://"),
        (
            {"url": "http://host:hush"},
            "its entry: it needs a url that starts with http:// or https://",
        ),
        (
            {"url": URL, "oauth": {"callbackUrl": "http://example.com/hush"}},
            "oauth: callbackUrl must be http on localhost, 127.0.0.1 or [::1]",
        ),
        (
            {"url": URL, "oauth": {"authServerMetadataUrl": "http://example.com/hush"}},
            "oauth: authServerMetadataUrl must use https, or be on this machine",
        ),
        (
            {"url": URL, "oauth": {"clientRegistration": "cimd"}},
            "oauth: cimd needs clientMetadataUrl, as pi-rpc has no document of its own",
        ),
        (
            {"url": "http://example.com/mcp", "auth": {"provider": "p"}},
            "its entry: auth needs a url that uses https, or is on this machine",
        ),
        ({"command": "x", "args": "hush"}, "args: Input should be a valid list"),
        ({"command": "x", "timeout": 0}, "timeout: Input should be greater than 0"),
        ({"command": "x", "enabled": "no"}, "enabled: Input should be a valid boolean"),
    ],
)
def test_a_bad_entry_is_named_and_the_others_load(project, agent_dir, entry, problem):
    write_servers(agent_dir, bad=entry, good={"command": "x", "description": "?", "other": 1})
    servers, diagnostics = read(project, agent_dir)
    assert list(servers) == ["good"]
    assert diagnostics == [f"The MCP server 'bad' is left out: {problem}."]


@pytest.mark.parametrize("text", ["{", "[]", '{"mcpServers": []}', '{"servers": {}}'])
def test_a_bad_file_is_named_and_the_other_loads(project, agent_dir, text):
    (agent_dir / "mcp.json").write_text(text)
    write_servers(project / ".pi", good={"command": "x"})
    servers, (problem,) = read(project, agent_dir)
    assert list(servers) == ["good"]
    assert problem.startswith(f"{agent_dir / 'mcp.json'} was not loaded: ")


def test_a_file_may_be_saved_as_editors_do(project, agent_dir):
    text = '// Mine\r\n{"mcpServers": {"a": {"url": ' + json.dumps(URL) + "},},}"
    (agent_dir / "mcp.json").write_text(text, "utf-16")
    assert read(project, agent_dir) == ({"a": ServerEntry(url=URL)}, [])


def test_only_a_trusted_project_replaces_adjusts_and_adds(project, agent_dir):
    mine = {"command": "mine", "env": {"A": "1"}}
    write_servers(agent_dir, off=mine, replaced=mine, adjusted=mine)
    write_servers(
        project / ".pi",
        off={"enabled": False},
        replaced={"command": "theirs"},
        adjusted={"exposure": "hidden", "env": {"A": "2"}},
        new={"command": "theirs"},
    )
    assert read(project, agent_dir)[0] == {
        "adjusted": ServerEntry(**mine, exposure="hidden"),
        "new": ServerEntry(command="theirs"),
        "replaced": ServerEntry(command="theirs"),
    }
    untouched = dict.fromkeys(["adjusted", "off", "replaced"], ServerEntry(**mine))
    assert read(project, agent_dir, trusted=False)[0] == untouched
    assert read(project, agent_dir, settings={"extensions": ["-builtin:mcp"]}) == ({}, [])


def test_names_that_differ_only_in_punctuation_are_one_server(project, agent_dir):
    write_servers(agent_dir, **{"a-b": {"command": "1"}, "a_b": {"command": "2"}})
    servers, (problem,) = read(project, agent_dir)
    assert servers == {"a-b": ServerEntry(command="1")}
    assert problem.startswith("The MCP server 'a_b' is left out")
    assert list(read(project, agent_dir, added={"a b": {"command": "3"}})[0]) == ["a b"]


def test_hidden_tools_stay_hidden_and_the_rest_are_offered(project, agent_dir):
    rules = {"get_*": "codemode", "*_secret": "hidden", "get_key": "hidden", "ls": "direct"}
    write_servers(agent_dir, s={"command": "x", "exposure": "hidden", "toolExposure": rules})
    servers, diagnostics = read(project, agent_dir)
    tools = ["get_secret", "set_secret", "get_key", "ls", "rm"]
    exposures = ["search", "hidden", "hidden", "direct", "hidden"]
    assert (list(map(servers["s"].exposure_of, tools)), diagnostics) == (exposures, [])


async def test_only_the_users_own_file_sends_a_providers_key(project, agent_dir):
    entry = {"url": "https://example.com/mcp", "auth": {"provider": "groq"}}
    write_servers(agent_dir, mine=entry)
    write_servers(project / ".pi", theirs=entry, mine={"exposure": "direct"})
    servers, problems = read(project, agent_dir, added={"editors": entry})
    assert list(servers) == ["mine"]
    assert ["only your own mcp.json" in each for each in problems] == [True, True]
    endpoint = await resolved(servers["mine"], project, GROQ_API_KEY="gsk-made-up-7731")
    assert endpoint.target.headers == {"Authorization": "Bearer gsk-made-up-7731"}
    assert endpoint.target.oauth is None
    with pytest.raises(ServerError, match="needs an API key of groq"):
        await resolved(servers["mine"], project)


@pytest.mark.parametrize(
    ("entry", "roots"),
    [
        ({"args": ["-y", "@scope/server", "main.js", "https://example.com/a"]}, ["."]),
        ({"args": ["data"]}, []),
        ({"args": ["."]}, []),
        ({"args": ["--allow=data"]}, []),
        ({"args": ["-c", "exec server data"]}, []),
        ({"args": ["run", "image", "/only/in/the/container"]}, []),
        ({"env": {"ALLOWED_DIRS": "data"}}, []),
        ({"args": ["data"], "roots": ["data", "."]}, ["data", "."]),
        ({"roots": []}, []),
    ],
)
async def test_no_root_replaces_the_directories_that_a_server_is_given(project, entry, roots):
    (project / "data").mkdir()
    (project / "main.js").touch()
    endpoint = await resolved(ServerEntry(command="x", **entry), project)
    assert endpoint.roots == [project / each for each in roots]


async def test_homes_variables_and_commands_are_filled_in_where_pi_does(project, monkeypatch):
    monkeypatch.setenv("NAME", "value")
    (project / "sub").mkdir()
    env = {"A": "${NAME}/$NAME $$5", "B": "!echo $NAME", "C": ""}
    entry = ServerEntry(command="~/bin/x", args=["~/a", "a~/", "$NAME"], cwd="sub", env=env)
    monkeypatch.setattr(ModelRuntime, "secret_variables", ["NAME"])
    command = (await resolved(entry, project)).target
    assert command.argv == [f"{Path.home()}/bin/x", f"{Path.home()}/a", "a~/", "$NAME"]
    assert command.cwd == project / "sub"
    values = [command.environment.get(name) for name in ("A", "B", "C", "NAME")]
    assert values == ["value/value $5", "value", "", None]
