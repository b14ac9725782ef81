import json

import anthropic
import pytest

from pi_rpc.providers import pools, sdk_client
from pi_rpc.providers.reply import RequestFailedError
from pi_rpc.providers.request import RequestHooks
from pi_rpc.testing.loopback import serving
from pi_rpc.workspace import hosts

BOTH_APIS = pytest.mark.parametrize("api", ["anthropic-messages", "openai-completions"])


@BOTH_APIS
@pytest.mark.parametrize(("is_local", "reached"), [(True, "server"), (False, "proxy")])
async def test_only_a_request_for_another_machine_goes_to_the_proxy(
    servers, runtime, monkeypatch, api, is_local, reached
):
    def answering(name):
        async def handler(_, connection):
            await connection.start(400, {})
            await connection.write(name.encode())
            await connection.finish()

        return servers.enter_context(serving(handler))

    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", answering("proxy"))
    if not is_local:  # So that no test has to name another machine.
        monkeypatch.setattr(hosts, "is_this_machine", lambda _: False)
    provider = {"baseUrl": answering("server"), "api": api, "apiKey": "k", "models": [{"id": "m"}]}
    assert (await runtime({}, {"p": provider}).ask()).failure.message == f"HTTP 400: {reached}"


@pytest.mark.parametrize("content", [None, "no certificate"])
def test_certificates_that_cannot_be_loaded_are_explained(tmp_path, monkeypatch, content):
    path = tmp_path / "certificates.pem"
    if content:
        path.write_text(content)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    with pytest.raises(RequestFailedError, match="Check SSL_CERT_FILE") as raised:
        pools.tls_context.__wrapped__()
    assert not raised.value.failure.retryable


@pytest.fixture
def refusing(servers, runtime):
    """Makes a runtime whose endpoint refuses everything, and a list of the headers it was sent."""

    def make(api, status=400, body=b"", **config):
        sent = []

        async def handler(request, connection):
            sent.append(request.headers)
            await connection.start(status, {})
            await connection.write(body)
            await connection.finish()

        address = {"baseUrl": servers.enter_context(serving(handler)), "api": api}
        provider = {**address, "apiKey": "k", "models": [{"id": "m"}], **config}
        return runtime({}, {"p": provider}), sent

    return make


SDK_VERSION = anthropic.Anthropic(api_key="k").default_headers["anthropic-version"]


@pytest.mark.parametrize(
    ("is_anthropic", "config", "expected"),
    [
        (True, {}, ["Bearer k", None, SDK_VERSION]),
        (True, {"headers": {"X-Api-Key": "own"}}, [None, "own", "2023-06-01"]),
        (False, {}, [None, "k", "2023-06-01"]),
    ],
)
async def test_anthropic_gets_the_sdks_authentication_and_other_endpoints_the_older_form(
    refusing, monkeypatch, is_anthropic, config, expected
):
    models, sent = refusing("anthropic-messages", **config)
    if is_anthropic:
        address = models.available()[0].base_url
        monkeypatch.setattr("pi_rpc.providers.claude.messages.ANTHROPIC_URL", address)
    await models.ask()
    names = ("authorization", "x-api-key", "anthropic-version")
    assert [sent[0].get(name) for name in names] == expected


@BOTH_APIS
async def test_a_hook_sees_the_sdks_headers_and_can_remove_them(refusing, api):
    seen = {}

    async def remove_all(headers):
        seen.update(headers)
        return {}

    models, sent = refusing(api)
    await models.ask()
    await models.ask(hooks=RequestHooks(edit_headers=remove_all))
    assert {"user-agent", "x-stainless-lang"} < seen.keys()
    assert seen.items() <= sent[0].items()
    assert not seen.items() & sent[1].items()


@BOTH_APIS
@pytest.mark.parametrize("config", [{}, {"apiKey": None, "headers": {"x-api-key": "own"}}])
async def test_the_sdks_variables_and_files_add_nothing_to_a_request(
    refusing, monkeypatch, tmp_path, api, config
):
    models, sent = refusing(api, **config)
    await models.ask()
    await models.aclose()

    for folder, content in [
        ("configs", {"authentication": {"type": "user_oauth"}, "workspace_id": "ambient"}),
        ("credentials", {"type": "oauth_token", "access_token": "ambient"}),
    ]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "default.json").touch(0o600)
        (tmp_path / folder / "default.json").write_text(json.dumps(content))
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    await models.ask()
    await models.aclose()

    headers = "Authorization: a\nX-Api-Key: a\nUser-Agent: a\nAnthropic-Beta: a\nX-Team: a"
    for maker in ("ANTHROPIC", "OPENAI"):
        monkeypatch.setenv(f"{maker}_CUSTOM_HEADERS", headers)
        for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "WORKSPACE_ID", "PROFILE"):
            monkeypatch.setenv(f"{maker}_{name}", "ambient")
    await models.ask()
    assert sent == [sent[0]] * 3
    assert sdk_client.NO_KEY not in str(sent)


@BOTH_APIS
@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (304, b"", "invalid_request"),
        (400, b'{"error": {"type": ["odd"], "code": {}, "details": 1}}', "invalid_request"),
        (400, b'{"error": {"details": {"error_code": []}, "message": 1}}', "invalid_request"),
        (401, b"\xff<html>", "auth"),
        (429, b'{"error": "slow down"}', "rate_limit"),
        (502, b"[]", "overloaded"),
    ],
)
async def test_a_refusal_of_any_shape_survives_the_sdks_error(refusing, api, status, body, kind):
    models, sent = refusing(api, status, body)
    failure = (await models.ask()).failure
    assert (failure.status, failure.kind, len(sent)) == (status, kind, 1)
