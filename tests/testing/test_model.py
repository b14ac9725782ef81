"""The scripted model as a client meets it: through the real SDK."""

import json
import re
import socket
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import anthropic
import anyio
import pytest

from pi_rpc.testing import ScriptedModel, ScriptError

MARK = {"cache_control": {"type": "ephemeral"}}
READ = {"name": "read", "arguments": {"path": "a.txt"}}


def user(content):
    return {"role": "user", "content": content}


def assistant(reply):
    return {"role": "assistant", "content": [block.to_dict() for block in reply.content]}


def answer_to(reply):
    return user([{"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "ok"}])


class Caller:
    def __init__(self, model, client):
        self.model, self.client = model, client

    def params(self, messages, fields):
        messages = [user(m) if isinstance(m, str) else m for m in messages or ["hi"]]
        return {"model": self.model.model, "max_tokens": 99, "messages": messages, **fields}

    async def ask(self, *messages, **fields):
        async with self.client.messages.stream(**self.params(messages, fields)) as stream:
            return await stream.get_final_message()

    async def text(self, *messages, **fields):
        return (await self.ask(*messages, **fields)).content[0].text

    async def create(self, *messages, **fields):
        return await self.client.messages.create(**self.params(messages, fields))

    async def deltas(self):
        events = await self.create(stream=True)
        return [event.delta async for event in events if event.type == "content_block_delta"]


@asynccontextmanager
async def calling(*replies, **options):
    with ScriptedModel(replies, **options) as model:
        # No certificates are loaded for plain HTTP, which saves most of each test's time.
        http = anthropic.DefaultAsyncHttpxClient(verify=False)
        async with anthropic.AsyncAnthropic(
            base_url=model.base_url, api_key="key", max_retries=0, http_client=http
        ) as client:
            yield model, Caller(model, client)


def take_problems(model):
    problems = model.problems.copy()
    model.problems.clear()
    return problems


@pytest.mark.parametrize("way", [Caller.ask, Caller.create])
async def test_a_tool_loop_with_signed_thinking_runs_to_its_end(way):
    first = {"thinking": "Look first.", "text": "Reading\u2028😀", "toolCalls": [READ]}
    second = {"text": "Done.", "expect": {"lastMessageContains": "ok", "contains": "a.txt"}}
    async with calling(first, second, model="claude-opus-5-5") as (model, caller):
        reply = await way(caller)
        thinking, text, call = reply.content
        assert (thinking.thinking, text.text) == ("Look first.", "Reading\u2028😀")
        assert (call.name, call.input, reply.stop_reason) == ("read", {"path": "a.txt"}, "tool_use")
        assert (reply.id, model.unused) == ("msg_scripted_1", 1)
        end = await way(caller, "hi", assistant(reply), answer_to(reply))
        assert (end.content[0].text, end.stop_reason, model.unused) == ("Done.", "end_turn", 0)


async def test_another_instance_takes_old_signatures_and_gives_new_call_ids():
    script = {"thinking": "hm", "toolCalls": [READ]}
    async with calling(script, model="claude-opus-5-5") as (_, caller):
        old = await caller.ask()
    async with calling(script, model="claude-opus-5-5") as (model, caller):
        with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
            await caller.ask("changed", assistant(old), answer_to(old))
        assert len(take_problems(model)) == 1
        new = await caller.ask("hi", assistant(old), answer_to(old))
    assert (old.content[1].id, new.content[1].id) == ("toolu_scripted_1", "toolu_scripted_2")


def test_a_synchronous_client_needs_only_the_environment(monkeypatch):
    with ScriptedModel(["Hello."]) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        with anthropic.Anthropic() as client:
            response = client.messages.with_raw_response.create(
                model=model.environment["MODEL_ID"], max_tokens=9, messages=[user("hi")]
            )
            assert response.headers["x-scripted-model"] == "true"
    [request] = model.requests
    assert request.body == json.loads(request.raw)
    assert request.body["model"] == "scripted-model"
    assert request.headers["authorization"] == "Bearer scripted-model-key"


@pytest.mark.parametrize(
    ("reply", "deltas"),
    [
        ({"text": "abcde", "chunkSize": 2}, ["ab", "cd", "e"]),
        ({"text": ["a", "", "\ud83d", "\ude00"]}, ["a", "", "\ud83d", "\ude00"]),
        ({"text": ["a", "b"], "delayMs": 0.01}, ["a", "b"]),
        ({"text": ["a"] * 20_000}, ["a"] * 20_000),
        ({}, []),
    ],
)
async def test_text_arrives_in_the_deltas_asked_for(reply, deltas):
    async with calling(reply) as (_, caller):
        assert [delta.text for delta in await caller.deltas()] == deltas


async def test_raw_arguments_are_sent_broken_as_they_are():
    reply = {"toolCalls": [{"name": "read", "arguments": '{"path": "a', "id": "mine"}]}
    async with calling(reply, reply | {"stopReason": "max_tokens"}) as (_, caller):
        assert [delta.partial_json for delta in await caller.deltas()] == ['{"path": "a']
        cut = await caller.ask()
        assert (cut.content[0].id, cut.stop_reason) == ("mine", "max_tokens")


async def test_the_cache_is_read_until_the_prefix_changes():
    def marked(letter):
        return user([{"type": "text", "text": letter * 400, **MARK}])

    async def counts(*messages, system="s"):
        prompt = [{"type": "text", "text": system * 40, **MARK}]
        usage = (await caller.ask(*messages, system=prompt)).usage
        return usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens

    async with calling({"text": "ok", "repeat": True}) as (_, caller):
        assert await counts(marked("a"), "tail") == (1, 0, 110)
        assert await counts("a" * 400, marked("b")) == (0, 110, 100)
        assert await counts("z" * 400, marked("b")) == (0, 10, 200)
        assert await counts("a" * 400, marked("b"), system="t") == (0, 0, 210)


@pytest.mark.parametrize(
    ("given", "counts"),
    [({}, (0, 100, 2)), ({"output_tokens": 7}, (0, 100, 7)), ({"input_tokens": 5}, (5, 0, 2))],
)
async def test_scripted_usage_replaces_the_simulated(given, counts):
    async with calling({"text": "12345678", "usage": given}) as (_, caller):
        usage = (await caller.ask("a" * 400, **MARK)).usage
    assert (usage.input_tokens, usage.cache_creation_input_tokens, usage.output_tokens) == counts


async def test_a_prompt_past_the_window_is_too_long_and_uses_no_reply():
    async with calling("Fits.", context_window=100) as (model, caller):
        with pytest.raises(anthropic.BadRequestError, match="too long: 101 tokens > 100 maximum"):
            await caller.ask("a" * 401)
        assert await caller.text("a" * 400) == "Fits."
        assert model.problems == []


@pytest.mark.parametrize(
    ("error", "body"),
    [
        ({"status": 429, "message": "m"}, {"type": "rate_limit_error", "message": "m"}),
        ({"status": 503, "message": "m"}, {"type": "api_error", "message": "m"}),
        ({"status": 429, "message": "m", "type": "t"}, {"type": "t", "message": "m"}),
        ({"status": 400, "body": {"type": "error", "error": {"code": 1}}}, {"code": 1}),
    ],
)
async def test_a_scripted_error_is_sent_and_is_no_problem(error, body):
    async with calling({"error": error | {"headers": {"Retry-After": "3"}}}) as (_, caller):
        with pytest.raises(anthropic.APIStatusError) as caught:
            await caller.ask()
    response = caught.value.response
    assert (response.status_code, response.headers["retry-after"]) == (error["status"], "3")
    assert response.json() == {"type": "error", "error": body}


async def test_an_error_body_need_not_be_json():
    async with calling({"error": {"status": 502, "body": "<h1>Bad</h1>"}}) as (_, caller):
        with pytest.raises(anthropic.APIStatusError) as caught:
            await caller.ask()
    assert caught.value.response.text == "<h1>Bad</h1>"


@pytest.mark.parametrize(
    ("reply", "error", "words"),
    [
        ({"fault": "cut"}, anthropic.APIConnectionError, None),
        ({"fault": "bad_json"}, json.JSONDecodeError, None),
        ({"fault": "error_event"}, anthropic.APIStatusError, "overloaded_error"),
        ({"fault": "error_event", "error": {"status": 500}}, anthropic.APIStatusError, "api_error"),
    ],
)
async def test_a_fault_strikes_after_the_last_delta(reply, error, words):
    async with calling(reply | {"text": "Half"}, "Next.") as (_, caller):
        events = await caller.create(stream=True)
        started = [await anext(events) for _ in range(3)]
        assert started[-1].delta.text == "Half"
        with pytest.raises(error, match=words):
            await anext(events)
        assert await caller.text() == "Next."


async def test_a_stream_can_end_cleanly_without_message_stop():
    async with calling({"text": "a", "fault": "no_message_stop"}) as (_, caller):
        events = [event.type async for event in await caller.create(stream=True)]
    assert events[-2:] == ["content_block_stop", "message_delta"]


async def test_silence_lasts_until_the_client_gives_up():
    async with calling({"text": "a", "fault": "silence"}) as (_, caller):
        with pytest.raises(anthropic.APITimeoutError):
            await caller.ask(timeout=anthropic.Timeout(None, read=0.05))


async def test_a_gate_holds_one_response_while_others_pass():
    answers = []

    async def ask():
        answers.append(await caller.text())

    held = [{"text": text, "gate": "g"} for text in ("Held.", "Still open.")]
    async with calling(held[0], "Free.", held[1]) as (model, caller):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask)
            await model.reached("g")
            await ask()
            model.open("g")
        await model.reached("g")
        await ask()
    assert answers == ["Free.", "Held.", "Still open."]


async def test_a_gate_after_text_holds_the_end_of_the_block():
    async with calling({"text": "a", "toolCalls": [READ], "gateAfterText": "g"}) as (model, caller):
        events = await caller.create(stream=True)
        started = [await anext(events) for _ in range(3)]
        await model.reached("g")
        assert started[-1].delta.text == "a"
        model.open("g")
        rest = [event.type async for event in events]
    assert (rest[0], rest[-1]) == ("content_block_stop", "message_stop")


async def test_a_client_that_leaves_at_a_gate_has_its_connection_closed():
    body = json.dumps({"model": "m", "max_tokens": 1, "messages": [user("hi")]})
    head = "POST /v1/messages?beta=true HTTP/1.1\r\nHost: h\r\nx-api-key: k\r\nanthropic-version: 1"
    with ScriptedModel([{"gate": "g"}]) as model:
        port = int(model.base_url.rpartition(":")[2])
        async with await anyio.connect_tcp("127.0.0.1", port) as stream:
            await stream.send(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            await model.reached("g")
            await stream.send_eof()
            assert [data async for data in stream] == []


def test_a_connection_is_kept_alive_and_rubbish_ends_only_its_own():
    with ScriptedModel() as model:
        address = ("127.0.0.1", int(model.base_url.rpartition(":")[2]))
        with socket.create_connection(address) as client:
            client.sendall(b"\x16\x03 rubbish\r\n\r\n")
            assert client.recv(99) == b""
        with socket.create_connection(address) as client, client.makefile("rb") as responses:
            client.sendall(b"GET /a HTTP/1.1\r\nHost: h\r\n\r\n")
            client.sendall(b"POST /v1/messages HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n")
            assert re.findall(rb"HTTP/1.1 (\d+)", responses.read()) == [b"404", b"401"]
        assert take_problems(model) == [
            "request 1: Not found: GET /a",
            "request 2: x-api-key header is required",
        ]


async def test_leaving_the_block_drops_held_connections_and_the_thread():
    model = ScriptedModel([{"text": "a", "gateAfterText": "g"}])
    threads = set(threading.enumerate())
    async with anthropic.AsyncAnthropic(api_key="key", max_retries=0) as client:
        with model:
            [thread] = set(threading.enumerate()) - threads
            client.base_url = model.base_url
            events = await Caller(model, client).create(stream=True)
        assert (thread.daemon, thread.is_alive()) == (True, False)
        with pytest.raises(anthropic.APIConnectionError):
            [event async for event in events]
    with pytest.raises(ScriptError, match="nothing reached 'other'"):
        await model.reached("other")
    with pytest.raises(ScriptError, match="not serving"):
        _ = model.base_url


async def test_a_request_takes_the_first_reply_that_it_may_and_then_the_fallback():
    summary = {"text": "Summary.", "when": {"systemContains": "Summarise"}, "repeat": True}
    for_b = {"text": "B.", "when": {"lastMessageContains": "b"}}

    def echo(body):
        return body["messages"][-1]["content"].upper()

    async with calling(summary, for_b, "Any.", fallback=echo) as (model, caller):
        assert [await caller.text(text) for text in "abb"] == ["Any.", "B.", "B"]
        assert [await caller.text(system="Summarise") for _ in range(2)] == ["Summary."] * 2
        model.add("Added.")
        assert await caller.text() == "Added."


@pytest.mark.parametrize(
    ("replies", "fallback", "problem"),
    [
        ([], None, "script is exhausted. The last message was 'hi'."),
        ([{"when": {"model": "other"}}], None, "no reply whose `when` holds"),
        ([{"expect": {"lacks": "hi"}}], None, "expected another request: the request contains"),
        ([{"fault": "cut"}], None, "needs a streaming request"),
        ([{"toolCalls": [{"name": "a", "arguments": "{"}]}], None, "needs a streaming request"),
        ([], lambda body: body["oops"], "The fallback raised KeyError('oops')"),
        ([], lambda body: {"txt": "a"}, "The fallback's reply: txt: Unknown key"),
    ],
)
async def test_a_problem_is_a_400_and_fails_the_block(replies, fallback, problem):
    async def run():
        async with calling(*replies, fallback=fallback) as (_, caller):
            with pytest.raises(anthropic.BadRequestError) as refusal:
                await caller.create()
            assert problem in refusal.value.body["error"]["message"]

    with pytest.raises(ScriptError, match=f"- request 1: .*{re.escape(problem)}"):
        await run()


async def test_a_reply_that_cannot_be_sent_is_a_problem_and_the_model_goes_on():
    unsendable = {"toolCalls": [{"name": "a", "arguments": {"b": object()}}]}
    async with calling(unsendable, "Next.") as (model, caller):
        with pytest.raises(anthropic.APIConnectionError):
            await caller.ask()
        assert "could not be sent" in take_problems(model)[0]
        assert await caller.text() == "Next."


async def test_an_error_in_flight_is_not_hidden_by_problems():
    with pytest.raises(anthropic.BadRequestError, match="exhausted"):
        async with calling() as (_, caller):
            await caller.ask()


async def test_waiting_for_a_gate_ends_when_the_request_is_refused_instead():
    async def ask_badly():
        with pytest.raises(anthropic.BadRequestError):
            await caller.ask(" ")

    async with calling({"gate": "g"}) as (model, caller), anyio.create_task_group() as tasks:
        tasks.start_soon(ask_badly)
        with pytest.raises(ScriptError, match="non-whitespace"):
            await model.reached("g")
        model.problems.clear()


def test_the_examples_in_the_docs_run(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "scripted-model.md").read_text()
    examples = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    (tmp_path / "script.json").write_text(examples["json"])
    assert ScriptedModel.from_file(tmp_path / "script.json").unused == 3
    names = {}
    exec(examples["python"], names)
    assert names["reply"].content[0].text == "Hello."
