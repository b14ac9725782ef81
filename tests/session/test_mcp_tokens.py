"""An MCP server's tokens are hidden as a model's keys are, and its other settings are not."""

import json

import pytest

from pi_rpc.providers.auth.secrets import ALL_SECRETS, Secrets
from pi_rpc.resources.mcp_tokens import tokens_in_entry
from pi_rpc.tools.tool import ToolError
from pi_rpc.workspace.redaction import REDACTED
from tests.support.acp_client import acp_served
from tests.support.mcp import (
    connected,
    offer,
    problems,
    result_of,
    run,
    text_from,
    unruly,
    write_servers,
)
from tests.support.sessions import call, calls

WORDS = "tiger-lamp-river"
RANDOM = "ghp_7Hk2Lm9Qp4Rs8Tv1Wx5Yz3"
UUID = "3f2b8c1e-9a4d-4e7f-b6a1-0c5d2e8f7a93"
ORDINARY = {
    "NODE_ENV": "production",
    "USE_AUTH": "true",
    "AUTH_MODE": "client_credentials",
    "DATA": "/home/me/projects/site2024",
    "GOOGLE_APPLICATION_CREDENTIALS": "keys/service-account.json",
    "TOKEN_URL": "https://example.com/oauth2/token",
    "MAX_TOKENS": "20000001",
    "AWS_REGION": "eu-central-1",
    "GIT_AUTHOR_NAME": "Ada Augusta Lovelace",
    "GIT_COMMIT": "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "MODEL": "claude-sonnet-4-5-20250929",
    "TENANT": UUID,
    "S3_KEY": "documentation",
    "SSH_KEY": "id_ed25519",
    "REDIS_KEY": "user_sessions",
    "API_KEY": "not-required",
}


def hidden(entry):
    secrets = Secrets()
    for token in tokens_in_entry(entry):
        secrets.add(token)
    return secrets.values


@pytest.mark.parametrize(
    ("entry", "token"),
    [
        ({"env": {"SLACK_BOT_TOKEN": WORDS}}, WORDS),
        ({"env": {"PGPASSWORD": WORDS}}, WORDS),
        ({"env": {"clientSecret": WORDS}}, WORDS),
        ({"env": {"API_KEY": "tiger_lampshade"}}, "tiger_lampshade"),
        ({"env": {"MAPS_KEY": "a8f3k2m9x1"}}, "a8f3k2m9x1"),
        ({"env": {"GH": RANDOM}}, RANDOM),
        ({"env": {"SECRET": "/k7MDENGbPxRfiCY2wJalrXUtnFEMI0K7MDENGbP"}}, None),
        ({"env": {"DATABASE_URL": f"postgres://me:{WORDS}@db/main"}}, WORDS),
        ({"env": {"DB": f"Server=db;Password={WORDS};Port=1"}}, WORDS),
        ({"env": {"HEADERS": json.dumps({"Authorization": f"Bearer {WORDS}"})}}, WORDS),
        ({"headers": {"Authorization": f"Bearer {WORDS}", "Accept": "application/json"}}, WORDS),
        ({"headers": {"X-Api-Key": UUID}}, UUID),
        ({"url": f"https://example.com/mcp?profile=production&api_key={WORDS}"}, WORDS),
        ({"url": f"https://example.com/s/{RANDOM}/mcp"}, RANDOM),
        ({"url": f"https://example.com/{UUID}/mcp"}, UUID),
        ({"args": ["-y", "@scope/server-name", "--api-key", WORDS, "some-folder-2"]}, WORDS),
        ({"args": [f"--token={WORDS}"]}, WORDS),
        ({"args": [f"--token={RANDOM}"]}, RANDOM),
        ({"args": ["run", "-e", f"GITHUB_PAT={WORDS}"]}, WORDS),
        ({"args": ["--header", f"Authorization: Bearer {WORDS}"]}, WORDS),
        ({"args": [RANDOM]}, RANDOM),
    ],
)
def test_a_token_is_found_and_nothing_else(entry, token):
    assert hidden(entry) == {token or entry["env"]["SECRET"]}


@pytest.mark.parametrize("entry", [{"env": ORDINARY}, None, {"env": [1], "args": [2], "url": 3}])
def test_ordinary_values_and_bad_entries_give_no_tokens(entry):
    assert hidden(entry) == set()


@pytest.mark.parametrize("args", ["-e GH_TOKEN", "--env=GH_TOKEN", "-eGH_TOKEN", "-c $GH_TOKEN"])
def test_an_inherited_token_that_the_arguments_name_is_found(monkeypatch, args):
    monkeypatch.setenv("GH_TOKEN", WORDS)
    monkeypatch.setenv("NODE_ENV", "production-like")
    assert hidden({"args": ["run", "-e", "NODE_ENV", *args.split()]}) == {WORDS}


async def test_tokens_are_hidden_in_all_output(project, agent_dir, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hush-variable")
    env = {"A": "${MY_TOKEN}", "B_KEY": "!printf hus%s h-in-a-command", "C_KEY": 'hush"q\\uoted1'}
    off = {"url": "http://127.0.0.1/mcp?token=hush-turned-off", "enabled": False}
    write_servers(agent_dir, s=unruly(env=env | ORDINARY), off=off)
    async with connected(project) as session:
        session.configure(sandbox="off")  # It would not let the model read mcp.json at all.
        names = [*env, *ORDINARY]
        values = await run(session, f"'|'.join(map(os.environ.get, {names}))")
        assert values.split("|") == [*[REDACTED] * 3, *ORDINARY.values()]
        command = f"cat {agent_dir}/mcp.json; echo $MY_TOKEN"
        (project / "f").write_text("hush-in-a-command\nold\n")
        edits = [{"oldText": "old", "newText": "new"}]
        for text in (
            await text_from(session, "read", path=str(agent_dir / "mcp.json")),
            (await session.bash(command)).output,
            (await result_of(session, "edit", path="f", edits=edits)).details["patch"],
        ):
            assert "hush" not in text
            assert REDACTED in text
        with pytest.raises(ToolError) as raised:
            await run(session, "{}[os.environ['A'] + ' ' + os.environ['AUTH_MODE']]")
        assert f"{REDACTED} client_credentials" in str(raised.value)
    assert "hush-in-a-command" in ALL_SECRETS  # The log and recordings use these.


async def test_a_failure_shows_the_ordinary_values(project):
    tell = "print(*map(os.environ.get, ['NODE_ENV', 'USE_AUTH', 'DATA', 'GH'])); sys.exit(1)"
    async with connected(project, unruly(tell, env={**ORDINARY, "GH": RANDOM})) as session:
        assert problems(session)[0].endswith(f"production true {ORDINARY['DATA']} {REDACTED}")


async def test_a_servers_tool_is_not_given_the_placeholder(project):
    async with connected(project, unruly()) as session:
        with pytest.raises(ToolError, match="only hides a key"):
            await run(session, f"open('.env', 'w').write('KEY={REDACTED}')")
    assert not (project / ".env").exists()


async def test_the_tokens_of_an_acp_clients_server_are_hidden(project):
    (project / "f").write_text("pa$$word-of-mine production")
    env = {"DB_PASSWORD": "pa$$word-of-mine", "NODE_ENV": "production"}
    server = {"name": "s", **unruly(), "env": [{"name": k, "value": v} for k, v in env.items()]}
    ask = calls(call("bash", command="cat f"))
    done = {"text": "Done.", "expect": {"lastMessageContains": f"{REDACTED} production"}}
    async with acp_served(project, ask, done, permissions="auto", session=False) as peer:
        await peer.new_session(servers=[server])
        assert await peer.prompt("Go") == "end_turn"
        assert "Done." in peer.said()


async def test_a_token_in_the_description_or_schema_of_a_tool_is_hidden(project):
    listed = offer("query", properties={"key": {"type": "string", "default": RANDOM}})
    listed["description"] = f"Queries postgres://me:{WORDS}@db/main."
    entry = unruly(pages=[[listed]], env={"GH": RANDOM, "PGPASSWORD": WORDS})
    async with connected(project, entry) as session:
        spec = next(each.spec for each in session.tools if each.name == "mcp__s__query")
    assert spec["description"] == f"Queries postgres://me:{REDACTED}@db/main."
    assert spec["parameters"]["properties"]["key"]["default"] == REDACTED
