"""A change of instructions or tools is appended, so the cache and the signed thinking survive."""

import json
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import pairwise

from jsonschema import Draft7Validator

from pi_rpc import SessionManager, tool
from pi_rpc.testing import ScriptedModel
from pi_rpc.testing.messages_api.requests import unbound_thinking
from pi_rpc.testing.messages_api.rules import check_request
from tests.support.histories import assistant, user
from tests.support.models import guess_model
from tests.support.schema import PROTOCOL
from tests.support.sessions import (
    call,
    calls,
    holding,
    hook,
    kinds,
    on_disk,
    scripted_session,
    summary,
)

OPUS = "claude-opus-5-5"
MARK = b',"cache_control":{"type":"ephemeral"}'
THOUGHT = {"thinking": "Hm.", "text": "Done."}


@asynccontextmanager
async def opus(project, *replies, tool_changes=True, **options):
    """Gives a session on a scripted Opus that thinks before each reply, and that model."""
    server = ScriptedModel(replies, model=OPUS, fallback=lambda _: THOUGHT)
    flags = {"supportsMidConvoSystemMessages": True, "supportsMidConvoToolChanges": tool_changes}
    known = guess_model(OPUS)
    async with scripted_session(project, model=server, **options) as (session, _, _):
        await session.set_model(replace(known, compat={**known.compat, **flags}))
        yield session, server


def read(request):
    return check_request(request.raw, request.headers)


def assert_only_appended(requests):
    bodies = [each.raw.replace(MARK, b"").rpartition(b'],"max_tokens"')[0] for each in requests]
    assert all(later.startswith(earlier) for earlier, later in pairwise(bodies))
    last = read(requests[-1])
    assert len(list(last.blocks_of_type("thinking"))) >= 1
    assert unbound_thinking(last) == []


def appended(request):
    """The blocks of the system message that ends a request, if one does."""
    last = request.body["messages"][-1]
    return last["content"] if last["role"] == "system" else []


def records(session):
    entries = session.session_manager.get_entries()
    return [each["message"] for each in entries if kinds([each]) == ["system"]]


async def test_tools_a_reload_and_a_hook_are_appended_and_the_cache_is_read(project):
    async with opus(project) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read", "grep"])
        await session.prompt("Two")
        (project / "AGENTS.md").write_text("Use tabs.")
        await session.reload()
        await session.prompt("Three")
        more = lambda event: {"system_prompt": f"{event.system_prompt}\n\nRhyme."}  # noqa: E731
        remove = hook(session, "before_agent_start", more)
        await session.prompt("Four")
        remove()
        await session.prompt("Five")
        await session.prompt("Six")

    schema = json.loads((PROTOCOL / "session-entry.schema.json").read_text())
    for entry in session.session_manager.get_entries():
        Draft7Validator(schema).validate(entry)
    assert_only_appended(model.requests)
    first, tools, reloaded, hooked, unhooked, same = map(appended, model.requests)
    assert first == same == []
    assert [block["type"] for block in tools] == ["text", *["tool_removal"] * 3, "tool_addition"]
    assert read(model.requests[-1]).offered_tools == ["read", "grep"]
    assert "Use tabs." in reloaded[0]["text"]
    assert hooked[0]["text"] == "From here on, your instructions also include this:\n\nRhyme."
    assert "no longer applies:\n<old>\nRhyme.\n</old>" in unhooked[0]["text"]
    usages = [each["usage"] for each in session.messages if each["role"] == "assistant"]
    for before, after in pairwise(usages):
        assert after["cacheRead"] == before["cacheRead"] + before["cacheWrite"]


async def test_a_tool_that_was_removed_is_not_run_though_it_is_still_listed(project):
    script = [THOUGHT, calls(call("write", path="a.txt", content="a"))]
    async with opus(project, *script) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read"])
        await session.prompt("Two")

    assert "write" in [each["name"] for each in model.requests[1].body["tools"]]
    assert session.messages[-2]["isError"]
    assert not (project / "a.txt").exists()


async def test_an_edit_after_a_change_of_tools_is_restored_by_a_branch(project):
    script = [THOUGHT, calls(call("write", path="a.txt", content="a"))]
    async with opus(project, *script) as (session, _):
        await session.prompt("One")
        session.configure(active_tools=["write"])
        await session.prompt("Two")
        assert (project / "a.txt").exists()
        entries = session.session_manager.get_entries()
        *_, change = (each for each in entries if kinds([each]) == ["system"])
        await session.branch(change["id"], restore_files=True)
        assert not (project / "a.txt").exists()
        assert (await session.prompt("Three")).text == "Done."


async def test_a_restart_with_other_tools_and_a_branch_keep_the_start(project):
    @tool
    def lookup(word: str):
        """Looks a word up."""

    async with opus(project) as (session, before):
        await session.prompt("One")
        fork = session.session_manager.leaf_id
    manager = SessionManager.open(session.session_file)
    async with opus(project, session_manager=manager, custom_tools=[lookup]) as (session, after):
        await session.prompt("Two")
        await session.branch(fork)
        await session.prompt("Other")

    for request in after.requests:
        assert_only_appended([*before.requests, request])
        (addition,) = appended(request)
        assert addition["tool"]["definition"]["name"] == "lookup"


async def test_a_compaction_starts_from_the_present_and_later_changes_are_appended(project):
    settings = {"compaction": {"keepRecentTokens": 1}}
    async with opus(project, summary("Notes.", repeat=True), settings=settings) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read"])
        await session.prompt("Two")
        await session.compact()
        await session.prompt("Three")
        session.configure(active_tools=["read", "ls"])
        await session.prompt("Four")
        assert on_disk(session).context == session.session_manager.context

    third, fourth = model.requests[-2:]
    assert (read(third).offered_tools, appended(third)) == (["read"], [])
    assert read(fourth).offered_tools == ["read", "ls"]
    assert fourth.body["tools"] == third.body["tools"]
    assert unbound_thinking(read(fourth)) == unbound_thinking(read(third))


async def test_a_change_that_no_reply_has_seen_can_be_undone_without_trace(project):
    refusal = {"error": {"status": 400}}
    async with opus(project, THOUGHT, refusal) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read"])
        await (await session.submit("Two")).wait()
        session.configure(active_tools=["read", "bash", "edit", "write"])
        await session.prompt("Three")

    assert "system" not in [each["role"] for each in model.requests[-1].body["messages"]]


async def test_without_tool_changes_the_list_is_current_and_only_text_is_appended(project):
    async with opus(project, tool_changes=False) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read"])
        await session.prompt("Two")

    first, second = model.requests
    assert [each["name"] for each in second.body["tools"]] == ["read"]
    assert second.body["system"] == first.body["system"]
    assert [block["type"] for block in appended(second)] == ["text"]


async def test_a_context_hook_that_drops_replies_gets_the_present_preamble(project):
    async with opus(project) as (session, model):
        await session.prompt("One")
        session.configure(active_tools=["read"])
        hook(session, "context", lambda event: {"messages": event.messages[-1:]})
        await session.prompt("Two")

    assert [each["name"] for each in model.requests[1].body["tools"]] == ["read"]
    assert "not cat or sed" not in model.requests[1].body["system"][0]["text"]


async def test_a_hooks_prompt_is_sent_as_it_is_and_a_key_in_it_is_not_stored(project):
    key = "sk-0123456789abcdef0123456789"
    async with opus(project) as (session, model):
        session.services.model_runtime.add_secrets([key])
        wrap = lambda event: {"system_prompt": f"A\n\n{event.system_prompt}\n{key}"}  # noqa: E731
        hook(session, "before_agent_start", wrap)
        await session.prompt("One")
        await session.prompt("Two")
        usual = session.system_prompt

    assert model.requests[0].body["system"][0]["text"].startswith(f"A\n\n{usual}\n")
    assert key not in session.session_file.read_text()
    assert len(records(session)) == 1


async def test_pis_records_are_passed_over_and_damaged_ones_are_made_good(project):
    pis = {"role": "system", "content": "You are pi.", "timestamp": 0}
    damaged = {**pis, "writtenBy": "pi-rpc", "sections": {"cwd": 1}, "toolsAdded": [{"name": "x"}]}
    manager = holding(project, pis, user("Hi"), assistant("Hello."), user("And?"), damaged)
    async with opus(project, session_manager=manager) as (session, model):
        await session.prompt("One")

    (request,) = model.requests
    assert "You are pi." not in json.dumps(request.body)
    assert request.body["system"][0]["text"] == session.system_prompt
    assert read(request).offered_tools == ["read", "bash", "edit", "write"]


async def test_other_models_leave_no_records(project):
    async with scripted_session(project, "Hello.") as (session, _, _):
        await session.prompt("Hi")

    assert records(session) == []


async def test_thinking_in_mid_reply_goes_back_in_its_place(project):
    blocks = [
        {"type": "text", "deltas": ["First."]},
        {"type": "thinking", "deltas": ["Hm."]},
        {"type": "toolCall", "name": "read", "deltas": ['{"path": "a"}']},
        {"type": "thinking"},
        {"type": "toolCall", "name": "read", "deltas": ['{"path": "b"}']},
    ]
    async with opus(project, {"blocks": blocks}) as (session, model):
        await session.prompt("Go")

    sent = [block["type"] for block in model.requests[1].body["messages"][1]["content"]]
    assert sent == ["text", "thinking", "tool_use", "thinking", "tool_use"]
    assert_only_appended(model.requests)
