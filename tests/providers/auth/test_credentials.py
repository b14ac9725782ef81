import os

import pytest

from pi_rpc.providers.auth import config_values

STORED = {"anthropic": {"type": "api_key", "key": "stored-key-0001"}}
LOGIN = {"anthropic": {"type": "oauth", "access": "login-token-0001", "refresh": "r"}}
ENV_KEY = {"ANTHROPIC_API_KEY": "env-key-0001"}


@pytest.fixture
def server(scripted):
    return scripted({"text": "ok", "repeat": True})


@pytest.fixture
def configured(runtime, server):
    """Makes a runtime in which models.json sends one provider's requests to the server."""

    def make(environ=None, auth=None, name="anthropic", **config):
        address = {"baseUrl": server.base_url, "api": "anthropic-messages"}
        return runtime(environ, {name: {**address, "models": [{"id": "m"}], **config}}, auth)

    return make


def sent_keys(server):
    headers = server.requests[-1].headers
    return headers.get("x-api-key"), headers.get("authorization")


@pytest.mark.parametrize(
    ("environ", "auth", "config", "sent"),
    [
        (ENV_KEY, STORED, {"apiKey": "file"}, ("stored-key-0001", None)),
        (ENV_KEY, LOGIN, {"apiKey": "file"}, ("file", None)),
        (ENV_KEY, {}, {"apiKey": "$UNSET"}, ("env-key-0001", None)),
        ({**ENV_KEY, "ANTHROPIC_AUTH_TOKEN": "token"}, {}, {}, (None, "Bearer token")),
        ({"ANTHROPIC_API_KEY": " !$literal\n"}, {}, {}, ("!$literal", None)),
        ({}, {}, {"apiKey": "k", "authHeader": True}, ("k", "Bearer k")),
        ({}, {}, {"headers": {"Authorization": "Bearer own"}}, (None, "Bearer own")),
        ({"A": "1", "B": "2"}, {}, {"apiKey": "$!$A-${B}x$$"}, ("!1-2x$", None)),
        ({"WORD": "no"}, {}, {"apiKey": "WORD"}, ("WORD", None)),
        ({"A": "made"}, {}, {"apiKey": "!echo noise >&2; echo $A"}, ("made", None)),
        (
            {"A": "process"},
            {"anthropic": {"type": "api_key", "key": "$A", "env": {"A": "own"}}},
            {},
            ("own", None),
        ),
    ],
)
async def test_the_first_key_that_resolves_is_sent(configured, server, environ, auth, config, sent):
    await configured(environ, auth, **config).ask()
    assert sent_keys(server) == sent


async def test_an_address_from_the_environment_gets_nothing_that_is_stored(runtime, server):
    providers = {"anthropic": {"apiKey": "file", "authHeader": True, "headers": {"x-team": "t"}}}
    address = {"ANTHROPIC_BASE_URL": server.base_url, "MODEL_ID": "m"}

    failure = (await runtime(address, providers, STORED).ask()).failure
    assert (failure.kind, server.requests) == ("auth", [])
    assert "Set ANTHROPIC_API_KEY" in failure.message

    await runtime(address | ENV_KEY, providers, STORED).ask()
    assert sent_keys(server) == ("env-key-0001", None)
    assert "x-team" not in server.requests[0].headers


async def test_anthropic_variables_are_only_for_anthropic(configured, server, monkeypatch):
    variables = {"ANTHROPIC_AUTH_TOKEN": "token", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: $ours"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    other = configured(variables, name="other", apiKey="own")
    await other.ask(model=other.resolve("m"))
    assert sent_keys(server) == ("own", None)
    await configured(ENV_KEY).ask()
    assert sent_keys(server) == ("env-key-0001", None)
    await configured(variables).ask()
    assert [request.headers.get("x-team") for request in server.requests] == [None, None, "$ours"]


@pytest.mark.parametrize(
    ("environ", "auth", "config", "advice"),
    [
        ({}, {}, {}, "Set ANTHROPIC_API_KEY, or run `pi-rpc login anthropic`"),
        ({}, LOGIN, {}, "is an OAuth login, which is not pi-rpc's to use"),
        ({}, {}, {"name": "p"}, "Set its apiKey in models.json"),
        ({"MINE": ""}, {}, {"apiKey": "$MINE"}, "needs the variable MINE"),
        (ENV_KEY, {}, {"headers": {"x-team": "$TEAM"}}, "header x-team of the provider anthropic"),
        (ENV_KEY, {}, {"baseUrl": "localhost:8080"}, "Set the baseUrl of the provider anthropic"),
        ({**ENV_KEY, "ANTHROPIC_BASE_URL": "http://h:port"}, {}, {}, "Set ANTHROPIC_BASE_URL to"),
    ],
)
def test_an_unusable_model_says_what_to_set(configured, environ, auth, config, advice):
    models = configured(environ, auth, **config)
    assert advice in models.unavailable_reason(models.resolve("m"))


async def test_a_command_runs_only_for_a_request_and_again_once_its_key_is_refused(
    runtime, scripted, tmp_path
):
    server = scripted("ok", {"error": {"status": 401, "message": "Bad command-key-1"}}, "ok")
    runs = tmp_path / "runs"
    command = f"!echo >> '{runs}'; echo command-key-$(($(wc -l < '{runs}')))"
    models = runtime(
        {"PATH": os.defpath}, {"anthropic": {"baseUrl": server.base_url, "apiKey": command}}
    )
    assert models.available()
    assert not runs.exists()
    replies = [await models.ask() for _ in range(3)]
    keys = [request.headers["x-api-key"] for request in server.requests]
    assert keys == ["command-key-1", "command-key-1", "command-key-2"]
    assert replies[1].failure.message == (
        "HTTP 401 authentication_error: Bad [redacted API key]. "
        "Check the apiKey of the provider anthropic."
    )


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        ("!echo secret; exit 3", "ended with exit code 3"),
        ("!true", "printed nothing"),
        ("!yes secret", "printed too much"),
        ("secret\nlines", "holds a line break"),
        ("secret…", "holds a line break, or another character"),
    ],
)
async def test_a_key_that_cannot_be_had_or_sent_is_explained_unquoted(configured, key, problem):
    failure = (await configured(apiKey=key).ask()).failure
    assert (failure.kind, failure.retryable) == ("auth", False)
    assert problem in failure.message
    assert "secret" not in failure.message


async def test_a_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(config_values, "COMMAND_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(config_values.CommandError, match="took more than"):
        await config_values.run_command("!sleep 600", {"PATH": os.defpath})


def test_every_loaded_key_is_a_secret_but_placeholders_and_plain_headers(runtime):
    environ = {**ENV_KEY, "GATE": "gate-key-0001", "TEAM": "platform-team-1", "LOCAL": "ollama"}
    providers = {
        "gate": {"headers": {"Authorization": "Bearer $GATE", "x-team": "$TEAM"}},
        "local": {"apiKey": "$LOCAL"},
        "studio": {"apiKey": "placeholder"},
    }
    models = runtime(environ, providers, {**LOGIN, "openai": STORED["anthropic"]})
    expected = {"env-key-0001", "gate-key-0001", "login-token-0001", "stored-key-0001"}
    assert set(models.secrets) == expected
    assert set(models.secret_variables) == {"ANTHROPIC_API_KEY", "GATE", "LOCAL"}


def test_one_bad_entry_of_auth_json_is_named_and_the_rest_loads(runtime, agent_dir):
    models = runtime(auth={"a": "bare-key", "b": {"type": "api_key", "key": 1}, **STORED})
    places = [diagnostic.message.partition(" was")[0] for diagnostic in models.diagnostics]
    assert places == [f"{key} in {agent_dir / 'auth.json'}" for key in ("a", "b.key")]
    assert models.available()


async def test_one_command_gives_each_provider_the_key_of_its_own_variables(runtime, server):
    address = {"baseUrl": server.base_url, "api": "anthropic-messages", "models": [{"id": "m"}]}
    auth = {
        name: {"type": "api_key", "key": "!echo key-of-$ACCOUNT", "env": {"ACCOUNT": name}}
        for name in ("home", "work")
    }
    models = runtime({}, dict.fromkeys(auth, address), auth)
    for model in models.available():
        await models.ask(model=model)
    assert [each.headers["x-api-key"] for each in server.requests] == ["key-of-home", "key-of-work"]
