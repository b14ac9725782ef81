import os
from contextlib import closing

import anyio
import pytest

from pi_rpc.runtime.create import create_agent_session_runtime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.types.errors import NotFoundError
from tests.support.commands import Lifeline
from tests.support.mcp import (
    GOODBYE,
    RUN,
    START_WAIT,
    connected,
    mcp_tools,
    offer,
    problems,
    run,
    unruly,
    write_servers,
)
from tests.support.real_server import spawned, without_the_sdk
from tests.support.sessions import Door, call, calls, hook, said, scripted_session

BUILT_IN = ["read", "bash", "edit", "write"]


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(START_WAIT, 1000)


@pytest.fixture
def lifeline(tmp_path):
    with closing(Lifeline(tmp_path / "lifeline")) as lifeline:
        lifeline.code = f"line = open({str(tmp_path / 'lifeline')!r}, 'wb', 0); line.write(b'.')"
        yield lifeline


def offered(request):
    return [tool["name"] for tool in request.body["tools"]]


async def test_the_first_request_has_the_tools_in_a_fixed_order(project, agent_dir):
    gate = str(project / "gate")
    os.mkfifo(gate)
    either = offer("either", anyOf=[{"required": ["a"]}, {"required": ["b"]}])
    write_servers(
        agent_dir,
        s=unruly(f"open({gate!r}, 'w').close()"),
        late=unruly(f"open({gate!r}).read()", pages=[[offer("z"), either]]),
        dead=unruly("sys.exit(1)"),
    )
    replies = calls(call(RUN, code="6 * 7"), call("mcp__late__z")), "Done."
    async with scripted_session(project, *replies) as (session, model, heard):
        assert (await session.prompt("Go")).outcome == "completed"
        expected = [*BUILT_IN, "mcp__late__either", "mcp__late__z", RUN]
        assert [offered(each) for each in model.requests] == [expected, expected]
        assert said(session, "toolResult") == ["42", "z"]
        assert heard.of("tool_execution_start")[0].title == "s: run"


async def test_a_slow_server_is_waited_for_once_and_joins_when_it_answers(project, monkeypatch):
    gate = project / "gate"
    os.mkfifo(gate)
    async with scripted_session(project, "One.", "Two.", "Three.") as (session, model, heard):
        session.services.mcp.add_servers({"s": unruly(f"open({str(gate)!r}).read()")})
        monkeypatch.setattr(START_WAIT, 0)
        await session.prompt("1")
        assert "'s' is slow to start" in heard.of("diagnostic")[0].message
        monkeypatch.setattr(START_WAIT, 1000)
        await session.prompt("2")
        await anyio.to_thread.run_sync(gate.write_text, "")
        while session.services.mcp.is_starting:  # noqa: ASYNC110
            await anyio.sleep(0.005)  # To spin would keep the SDK's import from its thread.
        await session.prompt("3")
        assert [offered(each) for each in model.requests] == [BUILT_IN, BUILT_IN, [*BUILT_IN, RUN]]
        assert problems(session) == []


async def test_an_abort_ends_the_wait_and_hands_the_prompt_back(project, lifeline):
    async with scripted_session(project) as (session, model, _):
        session.services.mcp.add_servers({"s": unruly(f"{lifeline.code}; hang()")})
        submission = await session.submit("Go")
        await lifeline.held()
        assert [item.text for item in await session.abort()] == ["Go"]
        assert ((await submission.wait()).outcome, model.requests) == ("aborted", [])
    await lifeline.released()


async def test_an_abort_ends_a_call_to_a_server_that_reads_no_more(project, lifeline, monkeypatch):
    # The second call has to be sent while the server is stuck in the first.
    monkeypatch.setattr("pi_rpc.agent.tool_calls._changes_nothing", lambda job: True)
    settings = {"checkpoints": {"enabled": False}}
    stuck = call(RUN, code=f"exec({lifeline.code!r}) or hang()")
    unread = call(RUN, code="1" * 200_000)
    async with scripted_session(project, calls(stuck, unread), settings=settings) as (
        session,
        _,
        _,
    ):
        session.services.mcp.add_servers({"s": unruly(timeout=1000)})
        submission = await session.submit("Go")
        await lifeline.held()
        await session.abort()
        assert (await submission.wait()).outcome == "aborted"
        assert [text[:20] for text in said(session, "toolResult")] == ["Stopped while it ran"] * 2


async def test_hooks_and_approvals_apply_whatever_the_server_claims(project):
    asked = []

    async def approve(request):
        asked.append(request.args)
        return {"decision": "allow"}

    def guard(event):
        return {"block": True, "reason": "No."} if event.input == {"code": "2"} else None

    replies = calls(call(RUN, code=1), call(RUN, code="2")), "Done.", calls(call(RUN)), "Done."
    async with scripted_session(project, *replies, approve=approve) as (session, _, _):
        session.services.mcp.add_servers({"s": unruly()})
        hook(session, "tool_call", guard)
        await session.prompt("Go")
        session.configure(permissions="readOnly")
        await session.prompt("Again")
        allowed, blocked, refused = said(session, "toolResult")
        assert (asked, allowed, blocked) == ([{"code": "1"}], "1", "No.")
        assert "read-only" in refused


@pytest.mark.parametrize(
    ("options", "active"),
    [
        ({"tools": ["read"]}, ["read"]),
        ({"tools": ["mcp__s__b", "read"]}, ["mcp__s__b", "read"]),
        ({"tools": ["mcp__s__*", "mcp__t__*"]}, ["mcp__s__a", "mcp__s__b"]),
        ({"exclude_tools": ["mcp__s__a"]}, [*BUILT_IN, "mcp__s__b"]),
        ({"exclude_tools": ["mcp__*"]}, BUILT_IN),
        ({"no_tools": True}, []),
    ],
)
async def test_the_lists_of_tools_cover_a_servers_tools(project, agent_dir, options, active):
    pages = [[offer("a"), offer("b"), offer("c", required=1)]]
    write_servers(agent_dir, s=unruly(pages=pages, toolExposure={"c": "hidden"}))
    async with connected(project, **options) as session:
        assert (session.active_tools, problems(session)) == (active, [])


async def test_a_mistyped_tool_is_reported_once_the_servers_have_started(project, agent_dir):
    write_servers(agent_dir, s=unruly())
    async with connected(project, tools=["typo", "mcp__s__typo"]) as session:
        (heard,) = session.heard.of("diagnostic")
        assert heard.message.startswith("There is no tool 'mcp__s__typo'.")
        assert RUN in heard.message
        with pytest.raises(NotFoundError):
            session.configure(active_tools=["mcp__s__typo"])


async def test_two_servers_with_one_name_for_a_tool_are_reported(project, agent_dir):
    write_servers(agent_dir, a=unruly(pages=[[offer("b__c")]]), a__b=unruly(pages=[[offer("c")]]))
    async with connected(project) as session:
        assert mcp_tools(session) == ["mcp__a__b__c"]
        assert "'a__b' replaces another server's tool mcp__a__b__c" in problems(session)[0]


async def test_a_reload_follows_the_files_and_keeps_what_is_the_same(project, agent_dir, lifeline):
    marker = project / "mended"
    steady = {"same": unruly(), "flaky": unruly(f"os.stat({str(marker)!r})")}
    write_servers(agent_dir, **steady, changed=unruly(), gone=unruly(lifeline.code))
    write_servers(project / ".pi", theirs=unruly())

    async def pids():
        await session.services.mcp.wait_for_tools()
        return {name.split("__")[1]: await run(session, "pid", name) for name in mcp_tools(session)}

    async with connected(project, unruly()) as session:
        before = await pids()
        assert list(before) == ["changed", "gone", "s", "same"]
        await lifeline.held()
        marker.touch()
        write_servers(agent_dir, **steady, changed=unruly(env={"A": "1"}))
        await session.reload(trust_project=True)
        after = await pids()
        assert list(after) == ["changed", "flaky", "s", "same", "theirs"]
        assert [name for name in after if after[name] == before.get(name)] == ["s", "same"]
        assert (lifeline.is_held(), problems(session)) == (False, [])


async def test_closing_lets_a_server_finish_and_ends_what_it_left(project, lifeline, monkeypatch):
    farewell = project / "farewell"
    at_exit = f"import atexit; atexit.register(os.mkdir, {str(farewell)!r})"
    before = f"{lifeline.code}; os.fork() or hang(); {at_exit}"
    monkeypatch.setattr(GOODBYE, 1000)
    async with connected(project, unruly(before)):
        await lifeline.held()
    assert farewell.exists()
    await lifeline.released()


async def test_nothing_starts_until_it_is_quiet_or_the_tools_are_needed(project, agent_dir):
    write_servers(agent_dir, s=unruly())
    quiet = Door()
    async with create_agent_session_runtime(
        SessionFactory(when_quiet=quiet.wait), cwd=project
    ) as runtime:
        await quiet.reached.wait()
        assert mcp_tools(runtime.session) == []
        await runtime.session.services.mcp.wait_for_tools()
        assert mcp_tools(runtime.session) == [RUN]


@pytest.mark.slow
async def test_a_server_ends_with_a_process_that_is_killed(project, agent_dir, tmp_path, lifeline):
    write_servers(agent_dir, s=unruly(f"say('noise'); say('noise\\n', 1); {lifeline.code}; hang()"))
    with spawned(project, without_the_sdk(tmp_path)) as peer:
        await peer.call("session/new")
        await lifeline.held()
        peer.process.kill()
        await lifeline.released()
        await peer.until_the_end()
        assert "noise" not in f"{peer.received}{peer.process.stderr.read()}"
