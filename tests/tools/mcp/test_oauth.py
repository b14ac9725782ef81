"""Sign-ins to an MCP server, against a mock of it and of its authorization server."""

import json
import socket
import stat
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qsl, urlsplit

import anyio
import pytest

from pi_rpc import create_agent_session
from pi_rpc.providers.auth.oauth_redirect import Redirect
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.session.mcp_logins import LoginsWithServers
from pi_rpc.tools.tool import ToolError
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import AuthRequiredError, InvalidParamsError
from tests.support.mcp import (
    START_WAIT,
    connected,
    mcp_tools,
    problems,
    text_from,
    unruly,
    write_servers,
)
from tests.support.mcp_oauth import browse, oauth_server
from tests.support.memory_server import served

TOKEN, TOOLS = "mcp__s__token", ["mcp__s__admin", "mcp__s__token"]
LOGIN = "Run `pi-rpc login mcp:s`"

pytestmark = pytest.mark.slow


@pytest.fixture
def server(agent_dir, monkeypatch):
    monkeypatch.setattr(START_WAIT, 1000)
    monkeypatch.setattr("webbrowser.open", lambda *_: pytest.fail("A browser was opened."))
    with oauth_server() as server:
        write_servers(agent_dir, s={"url": server.url})
        yield server


@pytest.fixture
def tokens_file(agent_dir):
    return agent_dir / "pi-rpc/auth/mcp.json"


def logins(project):
    """Has nothing in common with any session, as in another process."""
    return LoginsWithServers(ModelRuntime(), SessionFactory().mcp_servers_in(project))


async def sign_in(project):
    async with background_tasks() as tasks:
        return await logins(project).sign_in(
            "mcp:s", Redirect(), lambda page: tasks.start_soon(browse, page.url)
        )


def let_expire(tokens_file):
    entries = json.loads(tokens_file.read_text())
    for entry in entries.values():
        record = json.loads(entry["tokens"])
        record["tokens"] |= {"issued_at": time.time() - 99, "expires_at": time.time() - 9}
        entry["tokens"] = json.dumps(record)
    tokens_file.write_text(json.dumps(entries))


async def test_a_client_signs_in_and_out_and_the_session_follows(project, server, tokens_file):
    async def tools():
        await peer.call("commands/list")  # It waits for the servers.
        return [each for each in (await peer.call("session/state"))["activeTools"] if "mcp" in each]

    async def status():
        return (await peer.call("auth/list"))["providers"][-1]

    async with served(project, environ={}) as peer:
        assert ((await status())["provider"], await tools()) == ("mcp:s", [])
        assert any(LOGIN in each["message"] for each in peer.events("diagnostic"))
        assert not peer.sent_by_server("auth/openUrl")
        id = peer.post("auth/login", provider="mcp:s")
        [page] = await peer.until(lambda: peer.sent_by_server("auth/openUrl"))
        assert not (await status())["authenticated"]  # The sign-in holds up no other request.
        ended_at = await browse(page["params"]["url"], comes_back=False)
        await peer.call("auth/login", provider="mcp:s", redirectUrl=ended_at)
        assert (await peer.result(id))["status"]["source"] == "signIn"
        assert await tools() == TOOLS
        assert stat.S_IMODE(tokens_file.stat().st_mode) == 0o600
        await peer.call("session/bash", command=f"cat {tokens_file}")
        assert (await peer.call("auth/logout", provider="mcp:s"))[
            "message"
        ] == "Logged out of mcp:s."
        assert (await tools(), (await status())["authenticated"]) == ([], False)
    assert set(server.refresh) <= set(server.revoked)
    said = json.dumps(peer.received) + tokens_file.read_text()
    assert [each for each in (*server.access, *server.refresh) if each in said] == []


async def test_a_sign_in_by_another_process_is_used_at_the_next_run(project, server):
    async with connected(project) as session:
        assert mcp_tools(session) == []
        await sign_in(project)
        await session.services.mcp.wait_for_tools()
        assert (mcp_tools(session), problems(session)) == (TOOLS, [])
        assert await text_from(session, TOKEN) == "got [redacted API key]"
    assert server.authorizations[0]["scope"] == "read"


async def test_an_sse_server_takes_a_sign_in_too(project, server, agent_dir):
    write_servers(agent_dir, s={"url": server.url, "type": "sse"})
    async with connected(project) as session:
        assert "needs a sign-in" in problems(session)[0]
        await sign_in(project)
        await session.services.mcp.wait_for_tools()
        server.access.clear()
        assert await text_from(session, TOKEN) == "got [redacted API key]"
        server.access.clear()
        server.refresh.clear()
        with pytest.raises(ToolError, match=LOGIN):
            await text_from(session, TOKEN)


async def test_a_server_of_the_same_name_elsewhere_gets_no_token(project, server):
    await sign_in(project)
    with oauth_server() as other:
        write_servers(project / ".pi", s={"url": other.url})
        async with connected(project, trust_project=True) as session:
            assert "needs a sign-in" in problems(session)[0]
        assert set(other.bearers) == {""}
    async with connected(project, trust_project=False) as session:
        assert mcp_tools(session) == TOOLS


async def test_an_expired_token_is_renewed_before_it_is_sent(project, server, tokens_file):
    await sign_in(project)
    (old,), server.bearers = server.access, []
    let_expire(tokens_file)
    async with connected(project) as session:
        assert await text_from(session, TOKEN) == "got [redacted API key]"
        assert old not in server.bearers
        server.access.clear()  # Now the server refuses a token that has not expired.
        assert await text_from(session, TOKEN) == "got [redacted API key]"
    assert server.grants == ["authorization_code", "refresh_token", "refresh_token"]


async def test_processes_that_renew_at_once_spend_the_token_once(project, server, tokens_file):
    script = """
import anyio, sys
from pi_rpc import create_agent_session
from pi_rpc.session import mcp_servers
from pi_rpc.tools.mcp import connection
from tests.support.mcp import text_from
async def main():
    mcp_servers.START_WAIT_SECONDS = 1000
    async with create_agent_session(cwd=sys.argv[1]) as session:
        await session.services.mcp.wait_for_tools()
        print("ready", flush=True)
        input()
        print(await text_from(session, "mcp__s__token"))
anyio.run(main)
"""
    await sign_in(project)
    command, pipe = [sys.executable, "-c", script, project], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as first,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as second,
    ):
        assert [each.stdout.readline() for each in (first, second)] == [b"ready\n"] * 2
        let_expire(tokens_file)
        server.before_refresh = lambda: second.stdin.write(b"\n")  # While the first has the turn.
        first.stdin.write(b"\n")
        assert [each.stdout.read() for each in (first, second)] == [b"got [redacted API key]\n"] * 2
    assert server.grants == ["authorization_code", "refresh_token"]


async def test_a_sign_in_that_has_ended_says_what_to_do_and_stops_nothing_else(project, server):
    await sign_in(project)
    async with connected(project) as session:
        session.services.mcp.add_servers({"t": unruly()})
        await session.services.mcp.wait_for_tools()
        server.access.clear()
        server.refresh.clear()
        with pytest.raises(ToolError, match=LOGIN):
            await text_from(session, TOKEN)
        assert problems(session) == [
            f"The MCP server 's' no longer takes your sign-in. {LOGIN} to sign in again."
        ]
        assert await text_from(session, "mcp__t__run", code="1 + 1") == "2"
        assert not logins(project).status("mcp:s").authenticated
        await sign_in(project)
        assert await text_from(session, TOKEN) == "got [redacted API key]"


async def test_the_next_sign_in_asks_for_the_rights_that_a_call_lacked(project, server):
    await sign_in(project)
    async with connected(project) as session:
        with pytest.raises(ToolError, match="needs more rights"):
            await text_from(session, "mcp__s__admin")
        await sign_in(project)
        assert (await text_from(session, "mcp__s__admin")).startswith("got")
    assert server.authorizations[-1]["scope"] == "read admin"


async def test_a_registered_client_is_used_as_pi_configures_it(
    project, server, agent_dir, tokens_file, monkeypatch
):
    server.registers, server.clients["mine"] = False, "made-up-4417-client-key"
    with pytest.raises(AuthRequiredError, match=r"set oauth\.clientId"):
        await sign_in(project)
    monkeypatch.setenv("MINE", server.clients["mine"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        oauth = {"clientId": "mine", "clientSecret": "$MINE", "callbackPort": port, "scope": "a b"}
        write_servers(agent_dir, s={"url": server.url, "oauth": oauth})
        with pytest.raises(AuthRequiredError, match="Its port cannot be used"):
            await sign_in(project)
    await sign_in(project)
    (asked,) = server.authorizations
    assert (asked["redirect_uri"], asked["scope"]) == (f"http://127.0.0.1:{port}/callback", "a b")
    assert server.clients["mine"] not in tokens_file.read_text()
    let_expire(tokens_file)
    async with connected(project) as session:
        assert mcp_tools(session) == TOOLS


async def test_the_authorization_server_can_be_named(project, server, agent_dir):
    server.metadata = {"issuer": f"{server.origin}/other"}
    with pytest.raises(AuthRequiredError, match=r"set oauth\.authServerMetadataUrl"):
        await sign_in(project)
    server.is_discoverable = False
    oauth = {"authServerMetadataUrl": f"{server.origin}/as", "callbackUrl": "http://localhost/back"}
    write_servers(agent_dir, s={"url": server.url, "oauth": oauth})
    assert (await sign_in(project)).status.authenticated
    back = urlsplit(server.authorizations[0]["redirect_uri"])
    assert (back.hostname, back.path, back.port > 0) == ("localhost", "/back", True)


async def test_a_refusal_in_the_browser_says_what_to_do(project, server):
    server.user_agrees = False
    with pytest.raises(AuthRequiredError, match=f"refused in the browser. {LOGIN}"):
        await sign_in(project)


async def test_a_sign_in_that_never_returns_ends_and_frees_its_port(project, server, monkeypatch):
    async def forever(self):
        raise TimeoutError  # As the deadline does.

    monkeypatch.setattr(Redirect, "wait", forever)
    pages = []
    with pytest.raises(AuthRequiredError, match=f"not finished within 10 minutes. {LOGIN}"):
        await logins(project).sign_in("mcp:s", Redirect(), pages.append)
    back = urlsplit(dict(parse_qsl(urlsplit(pages[0].url).query))["redirect_uri"])
    socket.create_server(("127.0.0.1", back.port)).close()
    monkeypatch.setattr("pi_rpc.providers.auth.logins.SIGN_IN_SECONDS", 0)
    with pytest.raises(AuthRequiredError, match="not finished within 0 minutes"):
        await logins(project).sign_in("mcp:s", Redirect(), pages.append)
    assert len(pages) == 1


@pytest.mark.parametrize("page", ["javascript:void(0)", "file:///nothing"])
async def test_only_a_web_address_is_handed_to_the_user(project, server, page):
    server.metadata, shown = {"authorization_endpoint": page}, []
    with pytest.raises(AuthRequiredError, match="http or https"), anyio.fail_after(30):
        await logins(project).sign_in("mcp:s", Redirect(), shown.append)
    assert shown == []


async def test_a_wrong_name_or_kind_of_login_is_explained(project, agent_dir, server):
    keyed = {"url": server.url, "headers": {"Authorization": "Bearer x"}}
    write_servers(agent_dir, s={"url": server.url}, local={"command": "x"}, keyed=keyed)
    known = logins(project)
    assert [each.provider for each in known.statuses() if "mcp" in each.provider] == ["mcp:s"]
    for name, problem in {"s": "is mcp:s", "mcp:x": "no MCP", "mcp:keyed": "no sign-in"}.items():
        with pytest.raises(InvalidParamsError, match=problem):
            await known.sign_in(name, Redirect(), print)
    with pytest.raises(InvalidParamsError, match="headers"):
        await known.save_key("mcp:s", "key")


async def test_a_sign_in_can_be_removed_after_its_entry(project, agent_dir, server, tokens_file):
    await sign_in(project)
    write_servers(agent_dir)
    assert "has not revoked" in (await logins(project).log_out("mcp:s")).message
    assert json.loads(tokens_file.read_text()) == {}


async def test_a_damaged_file_of_tokens_is_named_and_kept(project, server, tokens_file):
    tokens_file.parent.mkdir(parents=True)
    tokens_file.write_text("{")
    async with connected(project) as session:
        assert [str(tokens_file) in each for each in problems(session)] == [True, False]
    assert tokens_file.read_text() == "{"


async def test_the_commands_sign_in_and_out(project, server):
    def command(*words):
        return [sys.executable, "-m", "pi_rpc", *words, "--cwd", project]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("login", "mcp:s"), **pipes) as login:
        await browse(next(line for line in login.stdout if line.startswith("http")).strip())
        assert login.stdout.read().strip() == "Signed in to the MCP server 's'."
    assert subprocess.check_output(command("logout", "mcp:s")) == b"Logged out of mcp:s.\n"


@pytest.fixture
def hung(server):
    """Makes the next refresh hang. It gives the events of its start and of its release."""
    begun, released = threading.Event(), threading.Event()
    server.before_refresh = lambda: (begun.set(), released.wait())
    yield begun, released
    released.set()


async def test_a_refresh_that_hangs_does_not_hold_up_the_exit(project, tokens_file, hung):
    await sign_in(project)
    let_expire(tokens_file)
    async with create_agent_session(cwd=project):
        await anyio.to_thread.run_sync(hung[0].wait)
        start = time.monotonic()
    assert time.monotonic() - start < 15  # The library gives up after 30 s.


async def test_a_slow_refresh_holds_up_no_other_server_and_its_tokens_are_kept(
    project, server, agent_dir, tokens_file, hung
):
    await sign_in(project)
    let_expire(tokens_file)
    async with create_agent_session(cwd=project) as session:
        await anyio.to_thread.run_sync(hung[0].wait)
        [(_, left)] = session.services.mcp.running
        write_servers(agent_dir, t=unruly())
        await session.reload()
        await session.services.mcp.wait_for_tools()
        assert (mcp_tools(session), left.over.is_set()) == (["mcp__t__run"], False)
        hung[1].set()
        await left.over.wait()
    assert all(token in tokens_file.read_text() for token in server.refresh)
