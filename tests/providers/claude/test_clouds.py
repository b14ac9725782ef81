import json
import os
import sys
import threading
from functools import cache

import anyio
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pi_rpc.providers.auth import aws_credentials
from pi_rpc.providers.request import RequestHooks, RequestOptions
from pi_rpc.testing.loopback import serving
from tests.support.clouds import EVENTS, FRAMES, MockCloud, frame, frames, signer

SECRET, TOKEN = "q8Zr3Lk0Vw7Xn2Bc5Tm9Hy4", "IQo7Jb3Jp2Z9lu4X2Vj"
KEYS = {"AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": SECRET}
BEDROCK = "amazon-bedrock/us.anthropic.claude-opus-5-5"
VERTEX = "anthropic-vertex/claude-haiku-4-5@20251001"
FOUNDRY = "anthropic-foundry/claude-opus-5-5"
TOOLS = [{"name": "read", "description": "Reads.", "parameters": {"type": "object"}}]
FINE_GRAINED = "fine-grained-tool-streaming-2025-05-14"


@pytest.fixture
def cloud():
    return MockCloud()


@pytest.fixture
def url(cloud, servers):
    return servers.enter_context(serving(cloud))


@pytest.fixture
def on(url, runtime):
    """Makes a runtime whose clouds are all the mock, and whose model is the one named."""

    def make(model, variables, **files):
        addresses = {f"ANTHROPIC_{name}_BASE_URL": url for name in ("BEDROCK", "VERTEX", "FOUNDRY")}
        environ = {"HOME": os.environ["HOME"], "MODEL_ID": model, **addresses, **variables}
        return runtime(environ, **files)

    return make


@pytest.fixture
def aws(agent_dir):
    (folder := agent_dir.parent.parent / ".aws").mkdir()
    return folder


@cache
def private_key():
    return rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.fixture
def google(tmp_path, url):
    """A service account, since the token address of a user's credentials cannot be changed."""
    account = {"client_email": "a@p.test", "private_key": private_key().decode()}
    path = tmp_path / "account.json"
    path.write_text(json.dumps({"type": "service_account", "token_uri": f"{url}/token", **account}))
    return {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "GOOGLE_CLOUD_PROJECT": "p"}


def said(reply):
    assert reply.failure is None
    return reply.message()["content"][0]["text"]


def refusal(status, name, message):
    headers = {"x-amzn-errortype": f"{name}:http://internal.amazon.com/coral/"}
    return status, headers, json.dumps({"message": message}).encode()


async def test_bedrock_gets_a_signed_request_in_its_own_form(on, cloud, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: a")
    models = on(BEDROCK, {**KEYS, "AWS_SESSION_TOKEN": TOKEN, "AWS_REGION": "us-west-2"})
    reply = await models.ask(tools=TOOLS, thinking_level="high")
    assert (said(reply), reply.usage["input"], reply.usage["output"]) == ("Hé\n", 7, 2)
    [sent] = cloud.requests
    assert sent.path == "/model/us.anthropic.claude-opus-5-5/invoke-with-response-stream"
    assert signer(sent, SECRET) == ("AKIAMADEUP", "us-west-2")
    assert signer(sent, "another") is None
    assert sent.headers["x-amz-security-token"] == TOKEN
    assert not sent.headers.keys() & {"anthropic-beta", "x-team", "x-api-key"}
    assert sent.body["anthropic_version"] == "bedrock-2023-05-31"
    assert sent.body["anthropic_beta"] == [FINE_GRAINED, "thinking-binding-controls-2026-08-01"]
    assert sent.body["thinking"]["type"] == "adaptive"
    assert not sent.body.keys() & {"model", "stream"}
    assert "eager_input_streaming" not in sent.body["tools"][0]


async def test_what_hooks_change_is_signed_and_an_arn_names_the_region(on, cloud):
    async def edit(fields):
        return fields | {"x-extra": "1"}

    arn = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/a1"
    models = on(f"amazon-bedrock/{arn}", {**KEYS, "AWS_REGION": "us-west-2"})
    assert said(await models.ask(hooks=RequestHooks(edit_payload=edit, edit_headers=edit)))
    [sent] = cloud.requests
    assert "profile%2Fa1/invoke" in sent.path
    assert sent.body["x-extra"] == sent.headers["x-extra"] == "1"
    assert signer(sent, SECRET) == ("AKIAMADEUP", "eu-west-1")


async def test_gov_cloud_is_sent_none_of_the_newer_thinking_fields(on, cloud):
    await on(BEDROCK, {**KEYS, "AWS_REGION": "us-gov-west-1"}).ask(thinking_level="high")
    assert cloud.requests[0].body["thinking"] == {"type": "adaptive"}


@pytest.mark.parametrize(
    ("variables", "headers", "authorization"),
    [
        ({"AWS_BEARER_TOKEN_BEDROCK": TOKEN, **KEYS}, {}, f"Bearer {TOKEN}"),
        (KEYS, {"Authorization": "Basic abc"}, "Basic abc"),
        ({"AWS_BEDROCK_SKIP_AUTH": "1"}, {}, None),
    ],
)
async def test_bedrock_without_a_signature(on, cloud, variables, headers, authorization):
    models = on(BEDROCK, variables, providers={"amazon-bedrock": {"headers": headers}})
    assert said(await models.ask())
    assert cloud.requests[0].headers.get("authorization") == authorization


async def test_a_stored_profile_wins_and_is_read_again_once_rewritten(on, cloud, aws, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    entry = {"type": "api_key", "env": {"AWS_PROFILE": "work"}}
    models = on(BEDROCK, KEYS, auth={"amazon-bedrock": entry})
    for turn, id in enumerate(["FIRST", "SECOND"], 1):
        profile = f"[work]\naws_access_key_id={id}\naws_secret_access_key={TOKEN}\n"
        (aws / "credentials").write_text(profile)
        os.utime(aws / "credentials", (turn, turn))
        assert said(await models.ask())
        assert signer(cloud.requests[-1], TOKEN) == (id, "us-east-1")


async def test_fetched_keys_are_kept_until_refused_and_are_secrets(on, cloud, aws):
    keys = {"Version": 1, "AccessKeyId": "A", "SecretAccessKey": SECRET, "SessionToken": TOKEN}
    (aws / "keys").write_text(json.dumps(keys))
    command = f"sh -c 'cat {aws}/keys; echo >> {aws}/runs'"
    (aws / "config").write_text(f"[default]\ncredential_process = {command}\n")
    models = on(BEDROCK, {})
    assert said(await models.ask())
    cloud.answers = [refusal(403, "InvalidSignatureException", f"x-amz-security-token:{TOKEN}")]
    failure = (await models.ask()).failure
    assert failure.kind == "auth"
    assert TOKEN not in failure.message
    assert (aws / "runs").read_text() == "\n"
    assert said(await models.ask())
    assert (aws / "runs").read_text() == "\n\n"


SSO = "sso_start_url=http://127.0.0.1\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r"


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (f"[profile work]\n{SSO}", "aws sso login --profile work"),
        ("[profile other]", "aws configure list-profiles"),
        ("[profile work]", "No AWS credentials were found"),
        ("[profile work]\nrole_arn=r\nmfa_serial=m\nsource_profile=work", "MFA code"),
        ("[profile work]\ncredential_process=echo nonsense", "get-caller-identity --profile work"),
        ("no section", "Unable to parse"),
    ],
)
async def test_aws_credentials_that_fail_say_what_to_do(on, cloud, aws, config, advice):
    (aws / "config").write_text(config)
    failure = (await on(BEDROCK, {"AWS_PROFILE": "work"}).ask()).failure
    assert (failure.kind, cloud.requests) == ("auth", [])
    assert advice in failure.message


async def test_credentials_that_never_load_meet_the_idle_timeout(on, monkeypatch):
    released = threading.Event()
    # The thread's whole work is replaced, since it may only get going after the test has ended.
    monkeypatch.setattr(aws_credentials, "_refreshed", lambda *_: released.wait())
    models = on(BEDROCK, {"AWS_REGION": "us-east-1"})
    reply = await models.ask(options=RequestOptions(idle_timeout_ms=20))
    released.set()
    assert reply.failure.message == "Loading the AWS credentials took more than 0.02 seconds."


@pytest.mark.parametrize(
    ("status", "name", "message", "kind", "advice"),
    [
        (429, "ThrottlingException", "Too many tokens, please wait.", "rate_limit", ""),
        (400, "ServiceQuotaExceededException", "Over the quota.", "rate_limit", ""),
        (400, "ValidationException", "Input is too long for requested model.", "overflow", ""),
        (424, "ModelErrorException", "Try again.", "overloaded", ""),
        (403, "AccessDeniedException", "You have no access to the model.", "auth", "console"),
        (403, "ExpiredTokenException", "The token is expired", "auth", "Renew"),
        (400, "ValidationException", "Model identifier is invalid.", "invalid_request", "us-east"),
        (400, "ValidationException", "No on-demand throughput.", "invalid_request", "Put global."),
    ],
)
async def test_bedrocks_exceptions_are_classified(on, cloud, status, name, message, kind, advice):
    in_stream = frame({"message": message}, exception_type=name[0].lower() + name[1:])
    cloud.answers = [refusal(status, name, message), (200, FRAMES, frames(EVENTS[:3]) + in_stream)]
    models = on(BEDROCK, KEYS)
    for _ in range(1 if name == "ExpiredTokenException" else 2):
        failure = (await models.ask()).failure
        assert (failure.kind, failure.retryable) == (kind, kind in ("rate_limit", "overloaded"))
        assert message.removesuffix(".") in failure.message
        assert advice in failure.message


@pytest.mark.parametrize(
    ("headers", "body", "words"),
    [
        (FRAMES, frames(EVENTS[:3])[:-9], "ended before"),
        (FRAMES, frames(EVENTS).replace(b"chunk", b"chunx"), "damaged"),
        (FRAMES, frame({"bytes": 1}, event_type="chunk"), "damaged"),
        ({"content-type": "text/html"}, b"<html>Sign in</html>", "text/html in place of"),
    ],
    ids=["cut", "checksum", "payload", "page"],
)
async def test_a_bad_stream_from_bedrock_is_explained(on, cloud, headers, body, words):
    cloud.answers = [(200, headers, body)]
    assert words in (await on(BEDROCK, KEYS).ask()).failure.message


async def test_a_stalled_stream_can_time_out_or_be_aborted(on, cloud):
    cloud.answers, cloud.stalls = [(200, FRAMES, frames(EVENTS[:3]))] * 2, True
    models = on(BEDROCK, KEYS)
    with anyio.CancelScope() as scope:

        async def abort(_):
            scope.cancel()

        await models.ask(on_update=abort)
    assert scope.cancelled_caught
    reply = await models.ask(options=RequestOptions(idle_timeout_ms=50))
    assert "was silent" in reply.failure.message


async def test_another_makers_model_on_bedrock_is_refused(on, cloud):
    failure = (await on("amazon-bedrock/us.amazon.nova-pro-v1:0", KEYS).ask()).failure
    assert "speaks only to Claude" in failure.message
    assert cloud.requests == []


@pytest.mark.parametrize(
    ("model", "package", "module", "extra"),
    [
        (BEDROCK, "boto3", "claude.bedrock", "aws"),
        (VERTEX, "google.auth", "auth.google_credentials", "google"),
    ],
)
async def test_a_missing_extra_is_named(on, google, monkeypatch, model, package, module, extra):
    monkeypatch.setitem(sys.modules, package, None)
    for name in (module, "claude.vertex"):
        monkeypatch.delitem(sys.modules, f"pi_rpc.providers.{name}", raising=False)
        monkeypatch.delattr(f"pi_rpc.providers.{name}", raising=False)
    assert f"pip install '.[{extra}]'" in (await on(model, KEYS | google).ask()).failure.message


def test_aws_secrets_are_hidden_but_commands_still_get_them(on):
    models = on(BEDROCK, {**KEYS, "AWS_BEARER_TOKEN_BEDROCK": TOKEN})
    assert {SECRET, TOKEN} <= set(models.secrets)
    assert not [name for name in models.secret_variables if name.startswith("AWS_")]


async def test_vertex_gets_a_token_that_is_kept_until_refused(on, cloud, google):
    models = on(VERTEX, {**google, "CLOUD_ML_REGION": "us-east5"})
    assert said(await models.ask(tools=TOOLS)) == "Hé\n"
    [sent] = cloud.requests
    model = "publishers/anthropic/models/claude-haiku-4-5@20251001"
    assert sent.path == f"/v1/projects/p/locations/us-east5/{model}:streamRawPredict"
    assert (sent.body["anthropic_version"], sent.body["stream"]) == ("vertex-2023-10-16", True)
    assert "model" not in sent.body
    assert sent.headers["anthropic-beta"] == FINE_GRAINED

    cloud.answers = [(401, {}, b"{}")]
    assert (await models.ask()).failure.kind == "auth"
    assert said(await models.ask())
    first, second = (f"Bearer {token}" for token in cloud.tokens)
    assert [each.headers["authorization"] for each in cloud.requests] == [first, first, second]
    assert set(cloud.tokens) <= set(models.secrets)


@pytest.mark.parametrize("content", [None, "{", "[]", '{"type": "service_account"}'])
async def test_google_credentials_that_fail_say_what_to_do(on, cloud, google, tmp_path, content):
    cloud.token_error = {"error": "invalid_grant", "error_description": "Revoked."}
    if content:
        (tmp_path / "account.json").write_text(content)
    failure = (await on(VERTEX, google).ask()).failure
    assert (failure.kind, cloud.requests) == ("auth", [])
    assert "gcloud auth application-default login" in failure.message


async def test_a_model_that_vertex_does_not_serve_says_what_to_do(on, cloud, google):
    cloud.answers = [(404, {}, b'[{"error": {"code": 404, "message": "Model not found."}}]')]
    message = (await on(VERTEX, google).ask()).failure.message
    assert "Model Garden of the project p" in message
    assert "location global" in message


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"apiKey": SECRET}, {"x-api-key": SECRET, "api-key": SECRET}),
        ({"apiKey": f"!echo {TOKEN}", "authHeader": True}, {"authorization": f"Bearer {TOKEN}"}),
    ],
)
async def test_foundry_gets_a_key_or_a_token(on, cloud, monkeypatch, config, expected):
    for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "for-anthropic")
    assert said(await on(FOUNDRY, {}, providers={"anthropic-foundry": config}).ask())
    [sent] = cloud.requests
    assert (sent.path, sent.body["model"]) == ("/v1/messages", "claude-opus-5-5")
    assert {k: v for k, v in sent.headers.items() if "key" in k or "auth" in k} == expected


async def test_cloudflares_gateway_gets_its_key_in_its_own_header(runtime, url, cloud):
    variables = {"CLOUDFLARE_API_KEY": SECRET, "CLOUDFLARE_ACCOUNT_ID": "a"}
    config = {"baseUrl": url + "/{CLOUDFLARE_ACCOUNT_ID}", "api": "anthropic-messages"}
    providers = {"cloudflare-ai-gateway": config}
    models = runtime({**variables, "MODEL_ID": "cloudflare-ai-gateway/claude-opus-5"}, providers)
    assert said(await models.ask())
    [sent] = cloud.requests
    assert sent.path == "/a/v1/messages"
    assert [k for k, v in sent.headers.items() if SECRET in v] == ["cf-aig-authorization"]


def test_the_machines_credentials_make_no_cloud_the_default(runtime, google):
    models = runtime({**KEYS, **google})
    assert {"amazon-bedrock", "anthropic-vertex"} <= {each.provider for each in models.available()}
    assert models.default_model() is None
    assert models.resolve("claude-opus-5-5").provider == "anthropic"
