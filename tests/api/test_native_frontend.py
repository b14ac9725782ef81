from contextlib import asynccontextmanager

import pytest

from tests.support.extensions import write_extension
from tests.support.memory_server import served
from tests.support.questions import ERROR, answer, asked, tool_results, withdrawn
from tests.support.sessions import call, calls

SCHEMA = {"type": "object", "properties": {"line": {"type": "integer"}}, "required": ["line"]}
GOTO = {"name": "goto", "description": "Move the cursor.", "parameters": SCHEMA}
SILENCE = object()


@asynccontextmanager
async def declaring(project, *replies, **options):
    async with served(project, *replies, {"text": "Ok.", "repeat": True}) as peer:
        await peer.call("initialize", initializationOptions=options)
        yield peer


async def respond(peer, method, result, count=1):
    request = await asked(peer, method, count)
    if result is not SILENCE:
        answer(peer, request, result)
    return request


async def test_the_model_calls_a_clients_tool_with_checked_arguments_in_any_session(project):
    script = calls(call("goto", line="x"), call("goto", line="7"))
    async with declaring(project, script, tools=[GOTO]) as peer:
        await peer.call("session/new")
        state = await peer.call("session/reload")
        assert (state["activeTools"][-1], state["diagnostics"]) == ("goto", [])
        await peer.call("session/prompt", text="Go")
        request = await respond(peer, "client/tool", {"content": "At 7.", "details": {"a": 1}})
        await peer.event("agent_settled")
    end = peer.events("tool_execution_end")[-1]
    assert request["params"] == {
        "sessionId": state["sessionId"],
        "toolCallId": end["toolCallId"],
        "name": "goto",
        "args": {"line": 7},
    }
    assert end["result"] == {
        "content": [{"type": "text", "text": "At 7."}],
        "details": {"a": 1},
        "isError": False,
    }
    assert tool_results(peer)[0][0]
    assert peer.model.requests[0].body["tools"][-1]["input_schema"] == SCHEMA


@pytest.mark.parametrize(
    ("result", "told"),
    [
        (
            {"content": [{"type": "text", "text": "No such line."}], "isError": True},
            "No such line.",
        ),
        (ERROR, "broken"),
        (None, "content: is required"),
        ({"content": 5}, "made no sense"),
        (SILENCE, "did not answer client/tool within 0.02 s"),
    ],
)
async def test_a_clients_tool_that_fails_is_a_tool_error(project, result, told):
    tool = {**GOTO, "timeoutMs": 20} if result is SILENCE else GOTO
    async with declaring(project, calls(call("goto", line=1)), tools=[tool]) as peer:
        await peer.call("session/prompt", text="Go")
        request = await respond(peer, "client/tool", result)
        assert (await peer.event("agent_settled"))["outcome"] == "completed"
    ((failed, text),) = tool_results(peer)
    assert failed
    assert told in text
    assert withdrawn(peer) == [request["id"]] * (result is SILENCE)


async def test_abort_withdraws_a_call_of_a_clients_tool(project):
    async with declaring(project, calls(call("goto", line=1)), tools=[GOTO]) as peer:
        await peer.call("session/prompt", text="Go")
        request = await asked(peer, "client/tool")
        await peer.call("session/abort")
    assert withdrawn(peer) == [request["id"]]
    assert peer.events("agent_settled")[0]["outcome"] == "aborted"


@pytest.mark.parametrize(("read_only", "questions"), [(True, 0), (False, 1)])
async def test_a_clients_tool_needs_approval_unless_it_only_reads(project, read_only, questions):
    tools = [{**GOTO, "readOnly": read_only}]
    async with declaring(project, calls(call("goto", line=1)), tools=tools, approvals=True) as peer:
        await peer.call("session/prompt", text="Go")
        if questions:
            await respond(peer, "client/approve", {"decision": "allow"})
        await respond(peer, "client/tool", {"content": "Done."})
    assert len(peer.sent_by_server("client/approve")) == questions


@pytest.mark.parametrize(
    "parameters", [[], {"type": "object", "properties": []}, {"properties": None, "required": None}]
)
async def test_an_empty_schema_works_as_lua_and_emacs_spell_it(project, parameters):
    async with declaring(
        project, calls(call("goto")), tools=[{**GOTO, "parameters": parameters}]
    ) as peer:
        await peer.call("session/prompt", text="Go")
        await respond(peer, "client/tool", {"content": "Done.", "isError": None})
        await peer.event("agent_settled")
    assert tool_results(peer) == [(False, "Done.")]


async def test_an_empty_object_is_repaired_among_a_schemas_choices(project):
    def schema(empty):
        choices = [{"type": "object", "properties": empty}, {"enum": [{"properties": []}]}]
        return {"type": "object", "properties": {"to": {"anyOf": choices}}}

    async with declaring(project, tools=[{**GOTO, "parameters": schema([])}]) as peer:
        listed = (await peer.call("tools/list"))["tools"]
    assert [each["parameters"] for each in listed if each["name"] == "goto"] == [schema({})]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"tools": [{**GOTO, "name": "go to"}]}, "tools.0.name"),
        ({"tools": [{**GOTO, "parameters": {"type": "string"}}]}, "tools.0.parameters"),
        ({"tools": [GOTO, GOTO]}, "tools"),
        ({"hooks": ["context"]}, "hooks.0"),
    ],
)
async def test_a_declaration_that_could_not_work_is_refused(project, options, field):
    async with served(project) as peer:
        refusal = await peer.refusal("initialize", initializationOptions=options)
        assert refusal["field"] == f"initializationOptions.{field}"
        assert (await peer.call("initialize"))["session"]["activeTools"] == [
            "read",
            "bash",
            "edit",
            "write",
        ]


async def test_a_client_hooks_a_whole_run_and_may_read_while_it_decides(project):
    hooks = ["input", "before_agent_start", "tool_call", "tool_result"]
    first = calls(call("bash", command="echo a"), expect={"contains": ["Changed", "Be terse."]})
    async with declaring(project, first, hooks=hooks) as peer:
        prompt = peer.post("session/prompt", text="Typed", wait=True)
        await asked(peer, "client/hook")
        assert (await peer.call("session/state"))["phase"] == "idle"
        answers = [
            {"action": "transform", "text": "Changed", "images": None},
            {"systemPrompt": "Be terse."},
            {"block": None, "input": {"command": "echo b"}},
            [],
        ]
        requests = [
            await respond(peer, "client/hook", each, n) for n, each in enumerate(answers, 1)
        ]
        assert (await peer.result(prompt))["outcome"] == "completed"
    events = [each["params"]["event"] for each in requests]
    assert [event["type"] for event in events] == hooks
    assert (events[0]["text"], events[3]["input"]) == ("Typed", {"command": "echo b"})
    assert tool_results(peer) == [(False, "b\n")]
    assert peer.events("extension_error") == []


FAILURES = [ERROR, SILENCE, "yes", {"proceed": True}]


@pytest.mark.parametrize("result", [*FAILURES, {"block": True}])
async def test_a_client_that_fails_has_not_agreed_to_a_tool_call(project, result):
    options = {"hookTimeoutMs": 20} if result is SILENCE else {}
    script = calls(call("bash", command="touch ran"))
    async with declaring(project, script, hooks=["tool_call"], **options) as peer:
        await peer.call("session/prompt", text="Go")
        await respond(peer, "client/hook", result)
        await peer.event("agent_settled")
    assert not (project / "ran").exists()
    assert [each["extensionPath"] for each in peer.events("extension_error")] == ["client"] * (
        result in FAILURES
    )


@pytest.mark.slow
@pytest.mark.parametrize("result", FAILURES)
async def test_a_result_that_a_client_fails_on_is_withheld(project, result):
    options = {"hookTimeoutMs": 20} if result is SILENCE else {}
    script = calls(call("bash", command="echo private"))
    async with declaring(project, script, hooks=["tool_result"], **options) as peer:
        await peer.call("session/prompt", text="Go")
        await respond(peer, "client/hook", result)
        await peer.event("agent_settled")
    ((_, text),) = tool_results(peer)
    assert ("is withheld" in text, "private" in text) == (True, False)


@pytest.mark.parametrize(
    ("result", "vetoed"),
    [*((each, True) for each in FAILURES), ({"cancel": True}, True), (None, False)],
)
async def test_a_client_that_fails_has_not_agreed_to_a_switch(project, result, vetoed):
    options = {"hookTimeoutMs": 20} if result is SILENCE else {}
    async with declaring(project, hooks=["session_before_switch"], **options) as peer:
        switch = peer.post("session/new")
        await respond(peer, "client/hook", result)
        switched = await peer.result(switch)
    assert (switched["vetoed"], switched["state"]["phase"]) == (vetoed, "idle")


async def test_after_a_reload_the_client_still_has_its_tool_and_the_last_word(project, agent_dir):
    source = "def setup(pi): pi.on('tool_call', lambda e, ctx: e.input.update(line=2))"
    write_extension(agent_dir / "extensions" / "a.py", source)
    script = calls(call("goto", line=1))
    async with declaring(project, script, hooks=["tool_call"], tools=[GOTO]) as peer:
        await peer.call("session/reload")
        await peer.call("session/prompt", text="Go")
        hook = await respond(peer, "client/hook", None)
        tool = await respond(peer, "client/tool", {"content": "Moved."})
        await peer.event("agent_settled")
    assert hook["params"]["event"]["input"] == tool["params"]["args"] == {"line": 2}
