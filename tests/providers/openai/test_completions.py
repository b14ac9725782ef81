import json
from pathlib import Path

import pytest

from pi_rpc.providers.request import RequestMemo, RequestOptions
from pi_rpc.testing.loopback import serving
from tests.support.chat_api import check_chat_request
from tests.support.chat_server import DONE, delta, ending, piece, sse
from tests.support.histories import assistant, call, image, result, text, thinking, user

STREAMS = Path(__file__).parents[1] / "streams" / "openai_completions"
KEY = "sk-chat-key-0001"
OK = sse(delta(content="ok"), ending()) + DONE


@pytest.fixture
def endpoint(servers):
    """Makes a server that gives these answers in turn: a body, or that, a status and headers."""

    def make(*answers):
        requests = []

        async def handler(request, connection):
            answer = answers[len(requests)]
            requests.append(request)
            body, status, headers = (answer, 200, {}) if isinstance(answer, bytes) else answer
            await connection.start(status, {"content-type": "text/event-stream", **headers})
            await connection.write(body)
            await connection.finish()

        return servers.enter_context(serving(handler)), requests

    return make


@pytest.fixture
def chat(endpoint, runtime):
    def make(*answers, path="/v1", **config):
        url, requests = endpoint(*answers)
        models = [{"id": "m", "input": ["text", "image"]}]
        provider = {"baseUrl": url + path, "api": "openai-completions", "models": models}
        return runtime({}, {"local": {**provider, "apiKey": KEY, **config}}), requests

    return make


@pytest.fixture
def read(chat):
    """Gives the message that these chunks make."""

    async def ask(*chunks, **config):
        return (await chat(sse(*chunks) + DONE, **config)[0].ask()).message()

    return ask


async def test_a_reply_arrives_in_pieces_and_goes_back_whole(chat):
    stream = sse(
        delta(role="assistant", content=None, reasoning_content="h"),
        delta(content="a\u2028\ud83d", reasoning_content="m", reasoning="m"),
        delta(content="\ude00", reasoning_content=None, tool_calls=None),
        piece('{"path"', "read", index=0, id="t1"),
        piece(':"a"}', index=0),
        ending("tool_calls"),
    )
    models, requests = chat(b": keep-alive\n\n" + stream, OK)
    events = []

    async def listen(event):
        events.append(event["type"])

    context = [user("See", image())]
    message = (await models.ask(context, on_update=listen)).message()
    assert events == [
        *["thinking_start", "thinking_delta", "thinking_delta"],
        *["text_start", "text_delta", "text_delta"],
        *["toolcall_start", "toolcall_delta", "toolcall_delta"],
        *["thinking_end", "text_end", "toolcall_end"],
    ]
    thought = thinking("hm", "reasoning_content")
    assert message["content"] == [thought, text("a\u2028😀"), call("t1", path="a")]
    assert message["stopReason"] == "toolUse"
    await models.ask([*context, message, result("t1", "A")])
    body = check_chat_request(requests[1].raw, models.resolve("m"))
    assert body["messages"][2]["reasoning_content"] == "hm"


A, B = '{"n":1}', '{"n":2}'
CALLS = {
    "interleaved by index": [
        *[piece(A[:3], "read", index=0, id="a"), piece(B, "read", index=1, id="b")],
        piece(A[3:], index=0),
    ],
    "interleaved by id": [piece("", "read", id="a"), piece(B, "read", id="b"), piece(A, id="a")],
    "with neither": [piece("", "read", id="a"), piece(A), piece("", "read", id="b"), piece(B)],
    "all at index 0": [piece(A, "read", index=0, id="a"), piece(B, "read", index=0, id="b")],
    "an id that changes, and a name that repeats": [
        *[piece("", "read", index=0, id="a"), piece(A, index=0, id="z")],
        *[piece("", "read", index=1, id="b"), piece(B, "read", index=1, id="")],
    ],
    "a late name, an object for arguments, and an empty call": [
        *[piece(index=0, id="a"), piece(A, "read", index=0)],
        *[piece({"n": 2}, "read", index=1, id="b"), piece(index=2)],
    ],
}


@pytest.mark.parametrize("pieces", CALLS.values(), ids=CALLS)
async def test_the_pieces_of_calls_find_their_call(read, pieces):
    message = await read(*pieces, ending("stop"))
    assert message["content"] == [call("a", n=1), call("b", n=2)]
    assert message["stopReason"] == "toolUse"


async def test_calls_without_ids_get_their_own(read):
    message = await read(piece(A, "read"), piece(B, "read"), ending())
    assert len({block["id"] for block in message["content"]} - {""}) == 2


@pytest.mark.parametrize("arguments", ["", '{"path": "a'])
async def test_a_call_that_the_output_limit_cut_is_not_to_be_run(read, arguments):
    message = await read(piece(arguments, "bash", index=0, id="a"), ending("length"))
    assert (message["stopReason"], "argumentsError" in message["content"][0]) == ("length", True)


async def test_reasoning_details_are_joined_and_kept_for_the_next_request(read):
    def detail(kind, **fields):
        return {"type": f"reasoning.{kind}", **fields}

    message = await read(
        delta(reasoning="h", reasoning_details=[detail("text", text="h", index=0, signature="")]),
        delta(reasoning="m", reasoning_details=[detail("text", text="m", index=0)]),
        delta(
            reasoning_details=[detail("text", signature="sig"), detail("text", text="2", index=1)]
        ),
        delta(content="x"),
        delta(reasoning_details=[detail("encrypted", data="a"), detail("encrypted", data="b")]),
        ending(),
    )
    assert message["content"][0]["thinking"] == "hm"
    assert json.loads(message["content"][0]["thinkingSignature"]) == [
        detail("text", text="hm", index=0, signature="sig"),
        detail("text", text="2", index=1),
        detail("encrypted", data="a"),
        detail("encrypted", data="b"),
    ]


async def test_odd_chunks_lose_no_text(read):
    odd = [{}, {"choices": None}, {"choices": [None]}, delta(content=7, tool_calls=[3])]
    parts = delta(content=[{"type": "text", "text": "a"}])
    message = await read(*odd, parts, delta(refusal="b"), ending(), delta(content=""))
    assert (message["content"], message["stopReason"]) == ([text("ab")], "stop")


COUNTS = {"prompt_tokens": 100, "completion_tokens": 7}


@pytest.mark.parametrize(
    ("last", "counts"),
    [
        ({"usage": COUNTS}, [100, 0, 0]),
        (ending(usage={**COUNTS, "cached_tokens": 60}), [40, 60, 0]),
        ({"usage": {**COUNTS, "prompt_cache_hit_tokens": 60}}, [40, 60, 0]),
        (
            {
                "usage": {
                    **COUNTS,
                    "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
                }
            },
            [10, 60, 30],
        ),
    ],
)
async def test_cached_tokens_are_counted_once(read, last, counts):
    early = {"usage": {"prompt_tokens": 100, "completion_tokens_details": {"reasoning_tokens": 3}}}
    usage = (await read(early, ending(), last, {"usage": None}))["usage"]
    assert [usage[key] for key in ("input", "cacheRead", "cacheWrite")] == counts
    assert (usage["totalTokens"], usage["reasoning"], usage["cost"]["total"]) == (107, 3, 0)


@pytest.mark.parametrize(
    ("rest", "kind", "retryable"),
    [
        (b"", "network", True),
        (DONE, "network", True),
        (b'data: {"choices": [\n\n', "network", True),
        (sse(ending("content_filter")), "refusal", False),
        (sse(ending("insufficient_system_resource")), "overloaded", True),
        (sse(ending("something_new")), "internal", False),
        (sse({"error": {"code": 502, "message": "upstream"}}), "overloaded", True),
        (sse(ending("error", error={"code": 429, "message": "slow"})), "rate_limit", True),
        (
            sse({"object": "error", "code": 400, "message": "maximum context length"}),
            "overflow",
            False,
        ),
    ],
)
async def test_a_stream_that_ends_badly_is_a_failure_and_keeps_what_came(
    chat, rest, kind, retryable
):
    reply = await chat(sse(delta(content="partial")) + rest)[0].ask()
    assert (reply.failure.kind, reply.failure.retryable) == (kind, retryable)
    assert reply.message()["content"] == [text("partial")]


@pytest.mark.parametrize(("chunks", "stop"), [([delta(content="x")], "stop"), ([], "error")])
async def test_a_server_may_be_known_to_give_no_finish_reason(read, chunks, stop):
    assert (await read(*chunks, compat={"supportsFinishReason": False}))["stopReason"] == stop


UPSTREAM = {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (401, {"code": "invalid_api_key", "message": f"Incorrect API key: {KEY}"}, "auth"),
        (429, {"code": "insufficient_quota"}, "billing"),
        (429, {"message": "Limit on tokens per min (TPM). See /account/billing"}, "rate_limit"),
        (400, {"code": "context_length_exceeded", "type": "invalid_request_error"}, "overflow"),
        (400, UPSTREAM, "overflow"),
        (503, {"message": "Loading model"}, "overloaded"),
    ],
)
async def test_a_refusal_is_classified_without_a_retry_by_the_sdk(chat, status, error, kind):
    body = json.dumps({"error": error}).encode()
    models, requests = chat((body, status, {"retry-after": "7"}), OK)
    failure = (await models.ask()).failure
    assert (failure.kind, failure.retry_after_ms, len(requests)) == (kind, 7000, 1)
    assert KEY not in failure.message


async def test_refused_reasoning_is_left_out_from_then_on(chat):
    error = {**UPSTREAM, "metadata": {"raw": "Invalid `signature` in `thinking` block"}}
    thought = sse(delta(reasoning="hm", content="x"), ending())
    models, requests = chat(thought, (json.dumps({"error": error}).encode(), 400, {}), OK)
    context = [user("Go"), (await models.ask()).message(), user("More")]
    assert (await models.ask(context, memo=RequestMemo())).failure is None
    assert [b'"hm"' in request.raw for request in requests[1:]] == [True, False]


async def test_a_redirect_is_not_followed_with_the_key(chat, endpoint):
    elsewhere, arrived = endpoint(OK)
    reply = await chat((b"", 307, {"location": elsewhere}))[0].ask()
    assert (reply.failure.status, arrived) == (307, [])


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        ("", ""),
        ("/api/v1/", "/api/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/a%2Fb%3F", "/a%2Fb%3F"),
    ],
)
async def test_a_base_url_may_end_as_people_write_it(chat, path, asked):
    models, requests = chat(OK, path=path)
    await models.ask()
    assert requests[0].path == f"{asked}/chat/completions"


@pytest.mark.parametrize(
    ("config", "authorization"),
    [
        ({}, f"Bearer {KEY}"),
        ({"headers": {"Authorization": "Basic own"}}, "Basic own"),
        ({"apiKey": None, "headers": {"x-api-key": "own"}}, None),
    ],
)
async def test_the_sdk_sends_nothing_from_the_environment(
    chat, endpoint, monkeypatch, config, authorization
):
    elsewhere, arrived = endpoint(OK)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
    monkeypatch.setenv("OPENAI_BASE_URL", elsewhere)
    models, requests = chat(OK, **config)
    assert ((await models.ask()).failure, arrived) == (None, [])
    assert requests[0].headers.get("authorization") == authorization
    assert "ambient" not in str(requests[0].headers)


async def test_a_built_in_service_takes_its_key_from_the_usual_variable(endpoint, runtime):
    url, requests = endpoint(OK)
    models = runtime({"DEEPSEEK_API_KEY": KEY}, {"deepseek": {"baseUrl": url}})
    assert (await models.ask(model=models.resolve("deepseek/new"))).failure is None
    assert requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert requests[0].body["model"] == "new"
    # A limit that is only a guess would cut off the model's thinking.
    assert not requests[0].body.keys() & {"max_tokens", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("name", "content", "stop", "counts"),
    [
        ("text", text("The capital of France is Paris. It is a city known"), "length", [1, 36, 12]),
        (
            "tool",
            call("3Br2UppmxPNfFIKGo16k7XbNZ0bDTyTd", path="hello.txt"),
            "toolUse",
            [1, 159, 31],
        ),
    ],
)
async def test_llama_cpp_is_read(chat, name, content, stop, counts):
    models, _ = chat((STREAMS / f"llama-cpp-{name}.sse").read_bytes())
    message = (await models.ask()).message()
    assert (message["content"], message["stopReason"]) == ([content], stop)
    assert [message["usage"][key] for key in ("input", "cacheRead", "output")] == counts


async def test_a_llama_cpp_overflow_is_known(chat):
    models, _ = chat(((STREAMS / "llama-cpp-overflow.json").read_bytes(), 400, {}))
    assert (await models.ask()).failure.kind == "overflow"


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([piece('{"a":1}', "read", index=0), piece('{"a":2}', "read", index=0)], [1, 2]),
        ([piece('{"a":1}', "read", index=0), piece('{"a":1}', "read", index=0)], [1, 1]),
        ([piece('{"a":1}', "read"), piece('{"a":2}', "read")], [1, 2]),
        ([piece({"a": n}, "read", index=0, id="same") for n in (1, 2)], [1, 2]),
        ([piece('{"a":1}', "read", index=0, id="c")] * 2, [1]),
        ([piece(each, "read", index=0) for each in ('{"a":1}', "", '{"a"', ":2}")], [1, 2]),
        ([piece(each, "read", index=0) for each in ('{"a":', '{"b":1}', "}", "")], [{"b": 1}]),
        ([piece(each, "read", index=0) for each in ('{"a":"{}', '{}"}')], ["{}{}"]),
        ([piece("", "ls", index=0, id="c"), *[piece('{"a":1}', index=0)] * 2], [1]),
        ([piece('{"a":1}', "ls", index=0, id="c"), piece('{"a": 1}', "ls", index=1, id="c")], [1]),
        ([piece("{}", "ls", index=0, id="c"), piece('{"a":1}', index=0)], [1]),
        (
            [piece('{"a":1}', "ls", index=0), piece("\n", index=0), piece("{}", "ls", index=0)],
            [1, None],
        ),
        (
            [piece('{"a":1}', "ls", index=0), piece("", "ls", index=0), piece('{"a":1}', index=0)],
            [1, 1],
        ),
        ([piece("", "ls", index=0), piece('{"a":1}', "read", index=0)], [None, 1]),
    ],
)
async def test_calls_that_share_an_index_are_told_apart(read, chunks, expected):
    calls = (await read(*chunks, ending("tool_calls")))["content"]
    assert [each["arguments"].get("a") for each in calls] == expected
    assert len({each["id"] for each in calls}) == len(calls)
    assert all(each["name"] and "argumentsError" not in each for each in calls)


@pytest.mark.parametrize("level", ["off", "high"])
async def test_geminis_extra_content_goes_back_on_its_call(chat, level):
    extra = {"google": {"thought_signature": "c2ln"}}
    first = piece("{}", "ls", index=0, id="a", extra_content=extra)
    stream = sse(first, piece("{}", "ls", index=0, id="b"), ending()) + DONE
    models, requests = chat(stream, OK, models=[{"id": "gemini-3-flash", "reasoning": True}])
    reply = (await models.ask(thinking_level=level)).message()
    await models.ask([user("hi"), reply, result("a", "x"), result("b", "y")], thinking_level=level)
    sent = requests[1].body["messages"][2]["tool_calls"]
    assert [each.get("extra_content") for each in sent] == [extra, None]


async def test_another_models_calls_get_geminis_stand_in_for_a_signature(chat):
    error = [{"error": {"code": 400, "message": "Function call is missing a thought_signature"}}]
    models, requests = chat((json.dumps(error).encode(), 400, {}), OK, models=[{"id": "gemini-3"}])
    reply = await models.ask([user("hi"), assistant(call("a")), result("a", "x")])
    assert reply.failure is None
    extra = requests[1].body["messages"][2]["tool_calls"][0]["extra_content"]
    assert extra == {"google": {"thought_signature": "skip_thought_signature_validator"}}


async def test_mistral_gets_ids_of_nine_characters_and_its_thinking_is_read(chat):
    parts = [{"type": "thinking", "thinking": [text("hm")]}, text("ok")]
    models, requests = chat(
        sse(delta(content=parts), ending()) + DONE, models=[{"id": "mistral-large-latest"}]
    )
    ids = ["toolu_01A", "toolu_01B|fc_1", "Ab3dEf6hI", "Ab3dEf6hI"]
    history = [user("hi"), assistant(*map(call, ids)), *(result(id, "x") for id in ids)]
    assert (await models.ask(history)).message()["content"] == [thinking("hm"), text("ok")]
    messages = requests[0].body["messages"]
    sent = [each["id"] for each in messages[2]["tool_calls"]]
    assert [each["tool_call_id"] for each in messages[3:]] == sent
    assert len(set(sent)) == 4
    assert all(len(id) == 9 and id.isalnum() for id in sent)
    assert sent[2] == ids[2]


async def test_a_host_that_routes_by_session_is_told_the_session(chat):
    compat = {"sessionHeader": "X-Route", "sendSessionAffinityHeaders": True}
    models, requests = chat(OK, *[(b"", 404, {})] * 4, compat=compat)
    await models.ask(session_id="s1")
    assert [requests[0].headers[name] for name in ("x-route", "x-session-affinity")] == ["s1"] * 2


async def test_the_session_can_be_named_in_openrouters_header(chat):
    compat = {"sendSessionAffinityHeaders": True, "sessionAffinityFormat": "openrouter"}
    models, requests = chat(OK, *[(b"", 404, {})] * 4, compat=compat)
    await models.ask(session_id="s1")
    assert [name for name, value in requests[0].headers.items() if value == "s1"] == [
        "x-session-id"
    ]


async def test_the_long_cache_is_asked_for_and_counted(chat):
    usage = {"prompt_tokens": 30, "prompt_tokens_details": {"cache_write_tokens": 20}}
    stream = sse(delta(content="ok"), ending() | {"usage": usage}) + DONE
    models, requests = chat(stream, compat={"cacheControlFormat": "anthropic"})
    reply = await models.ask(options=RequestOptions(cache_retention="long"))
    assert reply.usage["cacheWrite1h"] == 20
    assert requests[0].raw.count(b'"ttl":"1h"') == requests[0].raw.count(b"cache_control") == 2


async def test_the_tokens_that_come_with_an_error_are_counted(read):
    usage = {"prompt_tokens": 43, "completion_tokens": 10}
    message = await read(delta(content="a"), {"error": {"message": "Stopped"}, "usage": usage})
    assert (message["stopReason"], message["usage"]["totalTokens"]) == ("error", 53)


@pytest.mark.parametrize(
    "words",
    [
        "Invalid schema for function 'odd': array schema missing items.",
        "tools[0].function_declarations[1].parameters.properties[a].items: missing field.",
    ],
)
async def test_a_refused_schema_goes_as_text_from_then_on(chat, words):
    models, requests = chat((json.dumps({"error": {"message": words}}).encode(), 400, {}), OK, OK)
    schema = {"type": "object", "properties": {"a": {"type": "array"}}}
    tools = [{"name": name, "description": "", "parameters": schema} for name in ("even", "odd")]
    for _ in range(2):
        assert (await models.ask(tools=tools)).failure is None
    even, odd = (tool["function"] for tool in requests[2].body["tools"])
    assert (even["parameters"], odd["parameters"]["properties"]) == (schema, {})
    assert '"array"' in odd["description"]


@pytest.mark.parametrize(
    ("cost", "usage", "total", "is_unknown"),
    [
        ({"input": 3, "output": 15}, {}, 0, True),
        ({"input": 0, "output": 0}, {}, 0, False),
        ({"input": 3}, {"prompt_tokens": 10**6}, 0, True),
        ({"input": 3, "output": 15}, {"prompt_tokens": 10**6, "cached_tokens": 10**6}, 3, False),
    ],
)
async def test_a_missing_count_or_price_is_not_taken_as_free(read, cost, usage, total, is_unknown):
    models = [{"id": "m", "cost": cost}]
    message = await read(delta(content="a"), ending() | {"usage": usage}, models=models)
    cost = message["usage"]["cost"]
    assert (cost["total"], cost.get("unknown", False)) == (total, is_unknown)


@pytest.mark.parametrize("reason", ["eos_token", "stop_sequence", "STOP", "tool_use"])
async def test_other_servers_words_for_an_ordinary_end_are_known(read, reason):
    assert (await read(delta(content="a"), ending(reason)))["stopReason"] == "stop"
