"""Asks a mock of Gemini on loopback. Google's own addresses are only built, never reached."""

import json
import threading

import anyio
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pi_rpc.providers import event_stream
from pi_rpc.providers.auth.credentials import Access
from pi_rpc.providers.gemini.gemini_body import NO_SIGNATURE
from pi_rpc.providers.gemini.gemini_client import GeminiClient, GeminiVertexClient
from pi_rpc.providers.request import RequestHooks, RequestOptions
from pi_rpc.testing.loopback import serving
from tests.support.gemini import answering, check_request, chunk, function_call, stream
from tests.support.histories import assistant, call, result, user

MODEL = "gemini-3.5-flash"
METHOD = f"models/{MODEL}:streamGenerateContent"
HELLO = stream(chunk({"text": "Hello"}, finish="STOP"))


def google_error(code, status, message):
    return {"error": {"code": code, "message": message, "status": status}}


@pytest.fixture
def gateway(servers, runtime):
    """Makes a runtime whose one model is served by a handler."""

    def make(handler, environ=None, path="/v1beta", **provider):
        url = servers.enter_context(serving(handler)) + path
        models = [{"id": MODEL, "reasoning": True}]
        entry = {"api": "google-generative-ai", "apiKey": "the-gemini-key", **provider}
        entry = {name: value for name, value in entry.items() if value}
        return runtime(environ, {"mock": {"baseUrl": url, "models": models, **entry}})

    return make


@pytest.fixture
def answer(gateway):
    async def ask(*chunks):
        return (await gateway(answering(stream(*chunks), seen=[])).ask()).message()

    return ask


async def test_a_tool_round_trip_returns_each_signature(gateway):
    first = stream(
        chunk({"text": "Hm", "thought": True}),
        chunk({"text": "m.", "thought": True}, {"text": "I will "}),
        chunk({"text": "look."}, function_call(signature="Y2FsbA==", path="a"), function_call()),
        chunk({"text": ""}, finish="STOP"),
    )
    models = gateway(answering(first, HELLO, seen=(seen := [])))
    message = (await models.ask()).message()
    thought, said, *calls = message["content"]
    assert thought == {"type": "thinking", "thinking": "Hmm."}
    assert said == {"type": "text", "text": "I will look."}
    assert [each["arguments"] for each in calls] == [{"path": "a"}, {}]
    assert (message["stopReason"], message["rawStopReason"]) == ("toolUse", "STOP")

    await models.ask([user("Hello"), message, *(result(each["id"], "ok") for each in calls)])
    reply = check_request(seen[1].raw)["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in reply] == [None, None, "Y2FsbA==", None]
    assert seen[1].path == f"/v1beta/{METHOD}"
    assert seen[1].headers["x-goog-api-key"] == "the-gemini-key"
    assert seen[1].headers["user-agent"].startswith("google-genai-sdk/")


@pytest.mark.parametrize(
    ("parts", "blocks"),
    [
        (
            [{"text": "A"}, {"text": "", "thoughtSignature": "one"}],
            [{"type": "text", "text": "A", "textSignature": "one"}],
        ),
        (
            [{"text": "A", "thoughtSignature": "one"}, {"text": "B"}, {"thoughtSignature": "two"}],
            [
                {"type": "text", "text": "AB", "textSignature": "one"},
                {"type": "text", "text": "", "textSignature": "two"},
            ],
        ),
        (
            [{"text": "A", "thought": True, "thoughtSignature": "one"}, {"text": "B"}],
            [
                {"type": "thinking", "thinking": "A", "thinkingSignature": "one"},
                {"type": "text", "text": "B"},
            ],
        ),
        (
            [None, {"text": 1}, {"newKind": {}, "thoughtSignature": "one"}, {"text": "A"}],
            [{"type": "text", "text": "A"}],
        ),
    ],
)
async def test_parts_become_blocks_and_no_signature_is_lost(answer, parts, blocks):
    message = await answer(*map(chunk, parts), {"candidates": None}, chunk(finish="STOP"))
    assert (message["content"], message["stopReason"]) == (blocks, "stop")


async def test_a_call_keeps_its_id_unless_that_repeats(answer):
    message = await answer(chunk(function_call(id="a"), function_call(id="a"), finish="STOP"))
    first, second = (block["id"] for block in message["content"])
    assert first == "a" != second


async def test_usage_counts_cached_and_thought_tokens_even_after_the_finish(answer):
    late = {"promptTokenCount": 100, "candidatesTokenCount": 5, "thoughtsTokenCount": 20}
    message = await answer(
        chunk({"text": "A"}, usage={"promptTokenCount": 90, "cachedContentTokenCount": 60}),
        chunk(finish="STOP"),
        {"usageMetadata": late, "responseId": "r1"},
    )
    names = ("input", "cacheRead", "output", "reasoning", "totalTokens")
    assert [message["usage"][name] for name in names] == [40, 60, 25, 20, 125]
    assert message["responseId"] == "r1"


@pytest.mark.parametrize("reason", ["MAX_TOKENS", "CONTINUATION"])
async def test_a_reply_that_reaches_a_limit_says_so(answer, reason):
    assert (await answer(chunk({"text": "A"}, finish=reason)))["stopReason"] == "length"


@pytest.mark.parametrize(
    ("last", "kind", "retryable", "words"),
    [
        (chunk(finish="SAFETY"), "refusal", False, "blocked the reply (SAFETY)"),
        (chunk(finish="PUP_LIMITED_DISABLED"), "refusal", False, "limited the account"),
        (
            chunk(finish="MALFORMED_FUNCTION_CALL", finishMessage="print(x"),
            "overloaded",
            True,
            "could not read (MALFORMED_FUNCTION_CALL): print(x.",
        ),
        (chunk(finish="NEW_REASON"), "internal", False, "NEW_REASON"),
        (chunk(), "network", True, "ended before"),
        (
            {"promptFeedback": {"blockReason": "BLOCKLIST", "blockReasonMessage": "A word."}},
            "refusal",
            False,
            "blocked the prompt (BLOCKLIST): A word. Rephrase",
        ),
        (google_error(503, "UNAVAILABLE", "High demand."), "overloaded", True, "High demand"),
    ],
)
async def test_a_bad_end_is_explained(gateway, last, kind, retryable, words):
    reply = await gateway(answering(stream(chunk({"text": "A"}), last), seen=[])).ask()
    assert (reply.failure.kind, reply.failure.retryable) == (kind, retryable)
    assert words in reply.failure.message


@pytest.mark.parametrize("ending", [b"%s", b"[%s]", b"data: [%s]\n\n"])
async def test_an_error_after_some_chunks_is_read_in_any_form(gateway, ending):
    error = json.dumps(google_error(429, "RESOURCE_EXHAUSTED", "Slow down.")).encode()
    body = stream(chunk({"text": "A"})) + ending % error
    failure = (await gateway(answering(body, seen=[])).ask()).failure
    assert failure.kind == "rate_limit"
    assert "Slow down" in failure.message


@pytest.mark.parametrize(
    "refusal",
    [
        (400, [google_error(400, "INVALID_ARGUMENT", "Corrupted thought signature.")]),
        stream(chunk(finish="MISSING_THOUGHT_SIGNATURE")),
    ],
)
async def test_refused_signatures_give_way_to_the_placeholder(gateway, refusal):
    models = gateway(answering(refusal, HELLO, seen=(seen := [])))
    earlier = assistant({**call("a"), "thoughtSignature": "b2xk"}, by=models.available()[0])
    assert (await models.ask([user("Hi"), earlier, result("a")])).failure is None
    sent = [each.body["contents"][1]["parts"][0]["thoughtSignature"] for each in seen]
    assert sent == ["b2xk", NO_SIGNATURE]


async def test_a_second_try_does_not_inherit_the_reason_of_the_first(gateway, monkeypatch):
    monkeypatch.setattr(event_stream, "USAGE_SECONDS", 0)
    answers = stream(chunk(finish="MALFORMED_FUNCTION_CALL")), HELLO
    options = RequestOptions(max_retries=1, max_retry_delay_ms=1)
    reply = await gateway(answering(*answers, seen=[])).ask(options=options)
    assert reply.message()["content"] == [{"type": "text", "text": "Hello"}]


async def test_a_stream_that_stays_open_after_the_finish_settles(gateway, monkeypatch):
    async def lingering(_, connection):
        await connection.start(200, {"content-type": "text/event-stream"})
        await connection.write(HELLO)
        await anyio.sleep_forever()

    monkeypatch.setattr(event_stream, "USAGE_SECONDS", 0.01)
    assert (await gateway(lingering).ask()).message()["stopReason"] == "stop"


async def test_hooks_see_and_change_the_request(gateway):
    async def edit_payload(payload):
        return {**payload, "labels": {"team": "a"}}

    async def edit_headers(headers):
        return {"x-moved": headers.pop("x-goog-api-key"), **headers}

    async def on_response(status, _):
        statuses.append(status)

    statuses, seen = [], []
    hooks = RequestHooks(
        edit_payload=edit_payload, edit_headers=edit_headers, on_response=on_response
    )
    await gateway(answering((503, {}), seen=seen)).ask(hooks=hooks)
    [request] = seen
    assert request.body["labels"] == {"team": "a"}
    assert request.headers["x-moved"] == "the-gemini-key"
    assert "x-goog-api-key" not in request.headers
    assert statuses == [503]


async def test_a_redirect_is_not_followed(gateway):
    models = gateway(answering((307, {}, {"location": "/elsewhere"}), seen=(seen := [])))
    assert (await models.ask()).failure.status == 307
    assert len(seen) == 1


async def test_silence_times_out(gateway):
    async def silent(_, connection):
        await connection.start(200, {"content-type": "text/event-stream"})
        await anyio.sleep_forever()

    reply = await gateway(silent).ask(options=RequestOptions(idle_timeout_ms=30))
    assert "was silent" in reply.failure.message


async def test_an_abort_hangs_up(gateway):
    hung_up = threading.Event()

    async def endless(_, connection):
        await connection.start(200, {"content-type": "text/event-stream"})
        await connection.write(stream(chunk({"text": "A"})))
        try:
            await anyio.sleep_forever()
        finally:
            hung_up.set()

    async def abort(_):
        scope.cancel()

    with anyio.CancelScope() as scope:
        await gateway(endless).ask(on_update=abort)
    assert await anyio.to_thread.run_sync(hung_up.wait, 30)


@pytest.mark.parametrize("api", ["google-generative-ai", "google-vertex"])
async def test_the_sdk_takes_nothing_from_the_environment(gateway, servers, monkeypatch, api):
    other = servers.enter_context(serving(answering(HELLO, seen=(strays := []))))
    for name in ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, other)
    for name in ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENAI_API_VERSION"):
        monkeypatch.setenv(name, "stray")
    monkeypatch.setenv("GOOGLE_GENAI_USE_VERTEXAI", "1")
    monkeypatch.setenv("GOOGLE_GENAI_CLIENT_MODE", "replay")
    models = gateway(
        answering(HELLO, seen=(seen := [])),
        {"GOOGLE_CLOUD_PROJECT": "p"},
        api=api,
        apiKey=None,
        headers={"Authorization": "Bearer own"},
    )
    assert (await models.ask()).failure is None
    assert strays == []
    assert "stray" not in f"{seen[0].path} {seen[0].headers}"
    assert "x-goog-api-key" not in seen[0].headers
    assert seen[0].headers["authorization"] == "Bearer own"


@pytest.mark.parametrize("key", ["the-key\nwith-a-break", "the-kéy-with-an-accent"])
async def test_a_key_that_http_cannot_carry_is_named_and_not_shown(gateway, key):
    failure = (await gateway(answering(HELLO, seen=[]), apiKey=key).ask()).failure
    assert failure.kind == "auth"
    assert "x-goog-api-key" in failure.message
    assert "with-a" not in failure.message


async def test_vertex_signs_in_with_default_credentials_and_again_after_a_401(
    gateway, servers, tmp_path, monkeypatch
):
    tokens = [(200, {"access_token": f"token-{n}", "expires_in": 3600}) for n in (1, 2)]
    token_url = servers.enter_context(serving(answering(*tokens, seen=[])))
    key = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # Only a service account's file can name the address that gives its tokens.
    account = {"type": "service_account", "client_email": "a@p.test", "token_uri": token_url}
    path = tmp_path / "account.json"
    path.write_text(json.dumps({**account, "private_key": key.decode()}))
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "q")
    environ = {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "GOOGLE_CLOUD_PROJECT": "p"}
    handler = answering(HELLO, (401, {}), HELLO, seen=(seen := []))
    models = gateway(handler, environ, api="google-vertex", apiKey=None, path=f"/v1/{PLACE}")
    model = models.find("mock", MODEL)

    failures = [(await models.ask(model=model)).failure for _ in range(3)]
    assert [failure and failure.kind for failure in failures] == [None, "auth", None]
    sent = [each.headers["authorization"] for each in seen]
    assert sent == ["Bearer token-1", "Bearer token-1", "Bearer token-2"]
    assert seen[0].path == f"/v1/{PLACE}/publishers/google/{METHOD}"
    assert seen[0].headers["x-goog-user-project"] == "q"
    assert "x-goog-api-key" not in seen[0].headers


GOOGLE = "https://aiplatform.googleapis.com"
PLACE = "projects/p/locations/eu"


@pytest.mark.parametrize(
    ("client", "base", "key", "expected"),
    [
        (GeminiClient, "https://gate.test/google/v1beta/", "k", "https://gate.test/google/v1beta"),
        (GeminiVertexClient, GOOGLE, "k", f"{GOOGLE}/v1beta1/publishers/google"),
        (GeminiVertexClient, GOOGLE, None, f"{GOOGLE}/v1beta1/{PLACE}/publishers/google"),
        (GeminiVertexClient, f"{GOOGLE}/v1", None, f"{GOOGLE}/v1/{PLACE}/publishers/google"),
        (
            GeminiVertexClient,
            f"{GOOGLE}/v1/{PLACE}",
            None,
            f"{GOOGLE}/v1/{PLACE}/publishers/google",
        ),
        (
            GeminiVertexClient,
            "https://gate.test/a",
            "k",
            "https://gate.test/a/v1/publishers/google",
        ),
        (
            GeminiVertexClient,
            "https://gate.test/v1beta1",
            None,
            "https://gate.test/v1beta1/publishers/google",
        ),
    ],
)
async def test_addresses(client, base, key, expected):
    access = Access(
        base_url=base,
        headers={} if key else {"authorization": "Bearer own"},
        api_key=key,
        key_origin="",
        variables={"GCLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "eu"},
    )
    url, headers = await client().address(MODEL, access)
    assert str(url) == f"{expected}/{METHOD}?alt=sse"
    assert headers.get("x-goog-api-key") == key
