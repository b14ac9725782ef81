"""A server's questions to the user, its prompts and its resources."""

import json
from dataclasses import replace

import anyio
import pytest

from pi_rpc.tools.mcp.calls import OpenCalls
from pi_rpc.tools.mcp.elicitation import ServerQuestions
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.errors import InvalidParamsError
from tests.support.children import agent, delegating, family, follow_children, of_child, results
from tests.support.mcp import (
    START_WAIT,
    connected,
    mcp_tools,
    problems,
    run,
    text_from,
    unruly,
    write_servers,
)
from tests.support.memory_server import served
from tests.support.sessions import call, calls, said, scripted_session

NAME = {"name": {"type": "string"}}


def form(properties, required=()):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"message": "Tell me.", "requestedSchema": schema}


def answering(*answers):
    left, seen = list(answers), []

    async def ask(*dialog):
        seen.append(dialog)
        return left.pop(0)

    return ServerQuestions("s", ask, str), seen


def offering(**capabilities):
    return (
        f"handlers['initialize'] = lambda p: initialize(p) | {{'capabilities': {capabilities}}}\n"
    )


@pytest.mark.parametrize(
    ("field", "answers", "value"),
    [
        ({"type": "string"}, ["Ada"], "Ada"),
        ({"type": "string", "default": "x"}, [""], "x"),
        ({"type": "string", "format": "email"}, ["no", "a@b.c"], "a@b.c"),
        ({"type": "integer", "maximum": 5}, ["1.5", "6", "0"], 0),
        ({"type": "boolean"}, ["No"], False),
        ({"type": "string", "enum": ["a", "b"], "enumNames": ["A", "B"]}, ["B"], "b"),
        ({"oneOf": [{"const": "a", "title": "T"}, {"const": "b", "title": "T"}]}, ["T (b)"], "b"),
        (
            {"type": "array", "items": {"enum": ["a", "b", "c"]}, "default": ["a"]},
            ["[ ] c", "[x] a", "[ ] b", "(done)"],
            ["b", "c"],
        ),
    ],
)
async def test_each_kind_of_field_is_asked_for_and_checked(field, answers, value):
    interview, seen = answering(*answers)
    answer = await interview.answer(form({"f": field}, ["f"]))
    assert answer == {"action": "accept", "content": {"f": value}}
    assert [title for _, title, _, _ in seen] == ["The MCP server 's' asks for: f"] * len(answers)


@pytest.mark.parametrize(
    ("request_", "answers", "action"),
    [
        (form(NAME), [None], "cancel"),
        (form({"n": {"type": "number"}}, ["n"]), ["a", "", "true"], "cancel"),
        (form(NAME | {"other": {"type": "string"}}), ["Ada", "", False], "decline"),
        (form({}), [True], "accept"),
        ({"mode": "url", "message": "Pay.", "url": "https://example.com/pay"}, [True], "accept"),
        ({"mode": "url", "message": "Pay.", "url": "https://example.com/pay"}, [False], "decline"),
        ({"mode": "url", "message": "Pay.", "url": "file:///nothing"}, [], "decline"),
    ],
)
async def test_the_user_can_refuse(request_, answers, action):
    interview, seen = answering(*answers)
    assert ((await interview.answer(request_))["action"], len(seen)) == (action, len(answers))


async def test_a_question_reaches_the_user_or_is_declined(project):
    code = f"send(id='q', method='elicitation/create', params={form(NAME)}) or input()"

    async def ask_user(dialog):
        return dialog.session_id

    async with connected(project, unruly(), ask_user=ask_user) as session:
        answer = json.loads(await run(session, code))["result"]
        assert answer == {"action": "accept", "content": {"name": session.session_id}}
    async with connected(project, unruly()) as session:
        assert json.loads(await run(session, code))["result"] == {"action": "decline"}


async def test_a_stateless_server_asks_in_its_result(project):
    question = {"method": "elicitation/create", "params": form(NAME)}
    script = f"""
done = {{'resultType': 'complete', 'ttlMs': 0, 'cacheScope': 'private'}}
found = {{'supportedVersions': ['2026-07-28'], 'capabilities': {{'tools': {{}}}}}}
handlers['server/discover'] = lambda p: done | found
handlers['tools/list'] = lambda p: done | list_tools(p)
def ask_first(params):
    if answers := params.get('inputResponses'):
        return done | {{'content': [{{'type': 'text', 'text': answers['q']['content']['name']}}]}}
    return {{'resultType': 'input_required', 'inputRequests': {{'q': {question}}}}}
handlers['tools/call'] = ask_first
"""

    async def ask_user(dialog):
        return "Ada"

    async with connected(project, unruly(script, protocol="2026-07-28"), ask_user=ask_user) as s:
        assert await run(s, "") == "Ada"


async def test_a_question_goes_to_its_own_call_stops_its_clock_and_ends_with_it():
    open_calls, asked, outcomes = OpenCalls(1000), anyio.Event(), []

    async def hang(*dialog):
        asked.set()
        await anyio.sleep_forever()

    async def question():
        outcomes.append(await open_calls.answer(form(NAME)))

    async def another_call(task_status):
        with open_calls.making(answering("wrong")[0]):
            task_status.started()
            await asked.wait()

    async with anyio.create_task_group() as tasks:
        with open_calls.making(ServerQuestions("s", hang, str)) as renew:
            assert anyio.current_effective_deadline() < float("inf")
            await tasks.start(another_call)
            tasks.start_soon(question)
            await asked.wait()
            renew()
            assert anyio.current_effective_deadline() == float("inf")
    assert outcomes == [{"action": "cancel"}]


PROMPTS = (
    offering(prompts={})
    + """
del handlers['tools/list']
arguments = [{'name': 'city', 'required': True}, {'name': 'note'}]
listed = [{'name': 'trip-plan', 'description': 'Plans.', 'arguments': arguments}]
handlers['prompts/list'] = lambda _: {'prompts': [*listed, {'name': 'broken'}]}
said = lambda city, note='': {'role': 'user', 'content': {'type': 'text', 'text': f'{city}|{note}'}}
handlers['prompts/get'] = lambda p: {'messages': [said(**p['arguments'])]}
"""
)


async def test_prompts_are_commands_and_a_server_needs_no_tools(project, monkeypatch):
    monkeypatch.setattr(START_WAIT, 1000)
    typed = {"Oslo": "Oslo|", '"New York" go by  train': "New York|go by train"}
    typed |= {'note="a b" Rome': "Rome|a b"}
    async with scripted_session(project, {"text": ".", "repeat": True}) as (session, _, _):
        session.services.mcp.add_servers({"s": unruly(PROMPTS)})
        for text in typed:
            await session.prompt(f"/mcp__s__trip_plan {text}")
        assert said(session) == list(typed.values())
        assert (problems(session), mcp_tools(session)) == ([], [])
        command = session.commands[-1]
        assert (command.description, command.argument_hint) == ("Plans.", "<city> [note]")
        for text, problem in {
            "trip_plan": "lacks the argument city",
            "broken x": "too many arguments",
            "broken": "'s' answered with an error",
        }.items():
            with pytest.raises(InvalidParamsError, match=problem):
                await session.prompt(f"/mcp__s__{text}")


async def test_a_prompt_that_the_server_keeps_waiting_holds_up_no_request(
    project, agent_dir, monkeypatch
):
    monkeypatch.setattr(START_WAIT, 1000)
    write_servers(agent_dir, s=unruly(PROMPTS + "handlers['prompts/get'] = lambda _: input()"))
    async with served(project) as peer:
        await peer.call("commands/list")
        id = peer.post("session/prompt", text="/mcp__s__broken")
        with anyio.fail_after(20):
            await peer.call("session/rename", name="Meanwhile")
        await peer.call("session/abort")
        assert (await peer.response(id))["error"]["data"]["name"] == "Aborted"


async def test_a_list_of_prompts_that_fails_does_not_cost_the_tools(project):
    async with connected(project, unruly(offering(prompts={}, tools={}))) as session:
        assert mcp_tools(session) == ["mcp__s__run"]
        assert "has no usable prompts" in problems(session)[0]


async def test_a_server_that_declares_and_has_nothing_is_fine(project):
    async with connected(project, unruly(offering() + "del handlers['tools/list']")) as session:
        assert (mcp_tools(session), problems(session)) == ([], [])


async def test_resources_are_listed_and_read_and_a_link_names_the_tool(project):
    script = """
pages_ = {None: {'resources': [{'uri': 'n://1', 'name': 'One'}], 'nextCursor': 'c'}}
pages_['c'] = {'resources': [{'uri': 'n://2', 'name': 'Two'}, {'uri': 'ui://x', 'name': 'App'}]}
handlers['resources/list'] = lambda p: pages_[p.get('cursor')]
handlers['resources/read'] = lambda p: {'contents': [{**p, 'text': {'n://1': 'Hi'}[p['uri']]}]}
"""
    reader = "mcp__s__read_mcp_resource"
    async with connected(project, unruly(offering(resources={}, tools={}) + script)) as session:
        assert (
            await text_from(session, reader) == '[There are more, with the cursor "c".]\nn://1 One.'
        )
        assert await text_from(session, reader, cursor="c") == "n://2 Two."
        assert await text_from(session, reader, uri="n://1") == "[Resource n://1]\nHi"
        with pytest.raises(ToolError, match="answered with an error"):
            await text_from(session, reader, uri="n://3")
        link = {"content": [{"type": "resource_link", "uri": "n://1", "name": "One"}]}
        assert (await run(session, repr(link))).endswith(f"[Read a link with {reader}.]")


async def test_children_that_share_a_server_each_get_their_own_question(project, monkeypatch):
    monkeypatch.setattr(START_WAIT, 1000)
    asked, script = {}, delegating(agent("TASK-A"), agent("TASK-B"))
    for task in ("TASK-A", "TASK-B"):
        question = form(NAME) | {"message": task}
        code = f"send(id='q', method='elicitation/create', params={question}) or input()"
        script += of_child(task, calls(call("mcp__s__run", code=code)), "Done")

    async def ask_user(dialog):
        asked[dialog.message.split()[0]] = dialog.session_id
        return dialog.session_id

    async with family(project, script, ask_user=ask_user) as (session, _, _):
        children = follow_children(session)
        session.services.mcp.add_servers({"s": unruly()})
        await session.prompt("Go")
    assert len(children) == 2
    for child in children:
        assert [task for task in asked if task in said(child)[0]] == [
            task for task, id in asked.items() if id == child.session_id
        ]
        assert json.loads(results(child)[0][1])["result"]["content"] == {"name": child.session_id}


async def test_a_token_is_hidden_before_a_long_description_is_cut(project):
    token = "ghp_7Hk2Lm9Qp4Rs8Tv1Wx5Yz3"
    page = {"resources": [{"uri": "n://1", "name": "n", "description": "." * 177 + token}]}
    script = offering(resources={}) + f"handlers['resources/list'] = lambda p: {page}"
    async with connected(project, unruly(script, env={"GH": token})) as session:
        assert "ghp_" not in await text_from(session, "mcp__s__read_mcp_resource")

    questions, seen = answering("Ada")
    questions = replace(questions, clean=lambda text: text.replace(token, "[hidden]"))
    await questions.answer(form({"name": {"type": "string", "description": "." * 3970 + token}}))
    assert "ghp_" not in str(seen)
