import json
import os

import anyio
import pytest

from pi_rpc.tools.tool import ToolError
from tests.support.mcp import RUN, connected, mcp_tools, offer, problems, run, text_from, unruly

SERVER = "The MCP server 's' "


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (unruly("sys.exit('no database')"), "exited with code 1. It last printed:\nno database"),
        (
            unruly("say('usage: x', 1); exit = os._exit(2)"),
            "exited with code 2. It last printed:\nusage: x",
        ),
        (unruly("os.kill(pid, 9)"), "exited with code 137."),
        (unruly("hang()", timeout=0.05), "did not answer within its timeout of 0.05 seconds."),
        (unruly("del handlers['tools/list']"), "answered with an error: KeyError('tools/list')"),
        (
            unruly("handlers['tools/list'] = lambda _: {}"),
            "gave an answer that is not MCP: tools: is required",
        ),
        (unruly(cwd="/missing"), "was not started: its cwd /missing is not a directory."),
        (unruly(env={"A": "${UNSET}"}), "was not started: A needs $UNSET, which is not set."),
        (
            unruly(env={"A": "!exit 3"}),
            "was not started: the command for A ended with exit code 3.",
        ),
        ({"command": "a\0b"}, "failed: ValueError: embedded null byte"),
    ],
)
async def test_a_server_that_cannot_start_says_why(project, entry, problem):
    async with connected(project, entry) as session:
        assert (await session.heard.until("diagnostic")).message == SERVER + problem
        assert problems(session) == [SERVER + problem]
        assert session.active_tools == ["read", "bash", "edit", "write"]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"command": "no-such-program"}, "no-such-program: not found"),
        (
            unruly("while True: say('y\\n' * 999, 1)"),
            "floods its output with lines that are not MCP.",
        ),
        (unruly("while True: say('y' * 2**20, 1)"), "sent a message of more than 32 MiB."),
        (unruly("say('.' * 10**6 + 'the cause'); sys.exit(1)"), "....the cause"),
        (
            unruly("while True: send(id='1' * 9999, method='ping')"),
            "has stopped reading our messages.",
        ),
    ],
)
async def test_a_flood_or_a_missing_program_gives_a_short_diagnostic(
    project, monkeypatch, entry, problem
):
    monkeypatch.setattr("pi_rpc.tools.mcp.outbox._MAX_UNSENT", 10)
    async with connected(project, entry) as session:
        message = (await session.heard.until("diagnostic")).message
        assert problem in message
        assert len(message) < 2200


async def test_rubbish_between_messages_and_endless_logging_do_no_harm(project):
    rubbish = "say(b'Listening\\n\\n[]\\nnull\\n{\"a\\xff\\n{}\\r\\n', 1); say('log ' * 100_000)"
    async with connected(project, unruly(rubbish)) as session:
        assert await run(session, f"exec({rubbish!r}) or 'é\\u2028\\ud83d'") == "é\u2028\ufffd"
        assert await run(session, "send(id=99, result={}) or send(method='what') or 1") == "1"
        assert await run(session, f"len({'x' * 300_000!r})") == "300000"
        assert problems(session) == []


async def test_a_server_that_dies_in_a_call_is_started_again_by_the_next(project):
    async with connected(project, unruly()) as session:
        first = await run(session, "pid")
        with pytest.raises(ToolError) as failure:
            await run(session, "sys.exit('out of memory')")
        died = SERVER + "exited with code 1. It last printed:\nout of memory"
        assert (str(failure.value), problems(session), mcp_tools(session)) == (died, [died], [RUN])
        assert await run(session, "pid") != first
        assert problems(session) == []


async def test_a_server_that_dies_between_calls_is_reported_and_started_once(project):
    marker = project / "broken"
    entry = unruly(f"if os.path.exists({str(marker)!r}): sys.exit('still broken')")
    async with connected(project, entry) as session:
        marker.touch()
        os.kill(int(await run(session, "pid")), 9)
        assert (await session.heard.until("diagnostic")).message == SERVER + "exited with code 137."
        with pytest.raises(ToolError, match="still broken"):
            await run(session, "pid")
        marker.unlink()
        pids = []

        async def ask():
            pids.append(await run(session, "pid"))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(ask)
            tasks.start_soon(ask)
        assert pids[0] == pids[1]


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("1 / 0", "answered with an error: ZeroDivisionError"),
        ("{'content': 5}", "gave an answer that is not MCP: "),
    ],
)
async def test_a_bad_answer_fails_only_its_call(project, code, problem):
    async with connected(project, unruly()) as session:
        first = await run(session, "pid")
        with pytest.raises(ToolError, match=SERVER + problem):
            await run(session, code)
        assert await run(session, "pid") == first


async def test_progress_puts_off_the_timeout_and_silence_does_not(project, monkeypatch):
    progress = (
        "send(method='notifications/progress', params={'progress': 1, "
        "'progressToken': params['_meta']['progressToken']})"
    )
    fail_after, scopes = anyio.fail_after, []

    class Watched:
        def __init__(self, seconds):
            self.timer = fail_after(seconds)

        def __enter__(self):
            scope = self.timer.__enter__()
            scopes.append((scope, scope.deadline))
            return scope

        def __exit__(self, *error):
            return self.timer.__exit__(*error)

    async with connected(project, unruly()) as session:
        monkeypatch.setattr(anyio, "fail_after", Watched)
        await run(session, progress)
        scope, first_deadline = scopes[0]
        assert scope.deadline > first_deadline
        monkeypatch.setattr(anyio, "fail_after", lambda seconds: fail_after(0))
        with pytest.raises(ToolError, match="did not answer within its timeout of 60 seconds"):
            await run(session, "1")
        monkeypatch.undo()


async def test_a_server_that_has_only_the_stateless_revision_is_found_out(project):
    stateless = """
cached = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
handlers = {
    "server/discover": lambda _: {"supportedVersions": ["2026-07-28"], "capabilities": {}} | cached,
    "tools/list": lambda params: list_tools(params) | cached,
    "tools/call": lambda params: call_tool(params) | {"resultType": "complete"},
}"""
    async with connected(project, unruly(stateless)) as session:
        assert await run(session, "heard") == "['server/discover', 'tools/list', 'tools/call']"


async def test_a_server_is_greeted_in_the_old_way_and_told_the_directory(project):
    async with connected(project, unruly()) as session:
        assert await run(session, "heard[:2]") == "['initialize', 'notifications/initialized']"
        answer = json.loads(await run(session, "send(id='r', method='roots/list') or input()"))
        assert answer["result"]["roots"] == [{"uri": project.as_uri()}]


async def test_pages_are_joined_and_a_bad_tool_costs_only_itself(project):
    pages = [[offer("z"), 5, offer("a.b")], [offer("bad", required=1), offer("z"), {"name": "m"}]]
    async with connected(project, unruly(pages=pages)) as session:
        assert mcp_tools(session) == ["mcp__s__a_b", "mcp__s__m", "mcp__s__z"]
        assert await text_from(session, "mcp__s__a_b") == "a.b"
        assert problems(session) == [
            SERVER + "has a tool '' that is left out: it has no usable name.",
            SERVER + "has a tool 'bad' that is left out: "
            "its schema is not valid JSON Schema 2020-12 at '$.required'.",
        ]


@pytest.mark.parametrize("size", [1, 7])
async def test_an_endless_list_is_cut(project, monkeypatch, size):
    monkeypatch.setattr("pi_rpc.tools.mcp.connection._MAX_TOOLS", 5)
    tools = f"[{{'name': f't{{len(heard)}}_{{n}}'}} for n in range({size})]"
    endless = f"handlers['tools/list'] = lambda _: {{'tools': {tools}, 'nextCursor': 'again'}}"
    async with connected(project, unruly(endless)) as session:
        assert len(mcp_tools(session)) == 5
        assert problems(session) == [
            SERVER + "lists more than 5 tools or pages. Some are left out."
        ]


async def test_a_call_that_changes_the_tools_returns_once_they_are_known(project):
    changed = "[send(method='notifications/tools/list_changed') for _ in range(200)]"
    async with connected(project, unruly()) as session:
        await run(session, f"pages[0].append({offer('new')}) or {changed}")
        assert mcp_tools(session) == ["mcp__s__new", RUN]
        await run(session, f"pages.clear() or {changed}")
        assert mcp_tools(session) == ["mcp__s__new", RUN]
        assert "changed its tools. Asked for them, it answered with an" in problems(session)[0]


async def test_our_keys_reach_a_server_only_through_its_entry(project, monkeypatch):
    key = "sk-ant-0123456789"
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    monkeypatch.setenv("ORDINARY", "kept")
    look = "[os.environ.get(name) for name in ('ANTHROPIC_API_KEY', 'ORDINARY', 'GIVEN')]"
    async with connected(project, unruly(env={"GIVEN": "$ANTHROPIC_API_KEY"})) as session:
        assert await run(session, look) == "[None, 'kept', '[redacted API key]']"


async def test_secrets_stay_out_of_what_explains_a_failure(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hush-from-a-variable")
    env = {"A": "x:${TOKEN}:y", "B": "!echo hush-from-a-command", "C": "hush-as-written"}
    tell = "print(*map(os.environ.get, ['TOKEN', 'B', 'C']), *sys.argv[2:]); sys.exit(1)"
    entry = unruly(tell, env=env)
    entry["args"] += ["--api-key", "hush-as-a-flag", "pg://me:hush-in-a-url@db/x"]
    async with connected(project, entry) as session:
        (problem,) = problems(session)
        assert "hush" not in problem
        assert problem.count("[redacted API key]") == 5
