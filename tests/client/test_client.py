"""The typed client against the real server."""

import os
import signal

import anyio
import pytest

from pi_rpc import BusyError, MissingSessionCwdError, NotFoundError
from pi_rpc.api.methods.table import METHODS
from pi_rpc.client import ServerExitedError, spawn
from pi_rpc.client.channel import Channel
from pi_rpc.testing import ScriptedModel
from tests.support.memory_server import held
from tests.support.real_server import without_the_sdk
from tests.support.session_files import chain, header, jsonl
from tests.support.sessions import write_settings

GREETER = """
def setup(pi):
    @pi.register_command("greet")
    async def greet(arguments, ctx):
        pi.set_session_name(await ctx.ui.input("Name?"))
"""


async def run_and_queue(client, model):
    started = await client.prompt("Go")
    await model.reached("held")
    with pytest.raises(BusyError) as busy:
        await client.prompt("Too soon")
    assert busy.value.data["phase"] == "turn"
    steered = await client.steer("Left", run_id=started.run_id)
    followed = await client.follow_up("Then")
    later = await client.next_turn("Later")
    assert [item.text for item in await client.clear_queue([later.queue_id])] == ["Later"]
    assert (await client.snapshot(limit=1)).streaming_message["role"] == "assistant"
    assert [item.id for item in await client.abort()] == [steered.queue_id, followed.queue_id]
    assert (await client.retry(wait=True)).text == "One"
    await client.prompt("Second")
    await client.wait_for_idle()
    assert (await client.bash("echo hi", exclude_from_context=True)).exit_code == 0


async def read_and_move(client):
    first = await client.messages(limit=1)
    entry_id = first.messages[0]["entryId"]
    assert (await client.messages(cursor=first.next_cursor)).messages[-1]["command"] == "echo hi"
    await client.label(entry_id, "Start")
    assert "Start" in [node.label for node in (await client.tree()).nodes]
    entries = await client.entries(branch_only=True, cursor=entry_id, limit=1)
    assert entries.entries[0]["parentId"] == entry_id
    assert await client.diff() == []
    assert (await client.stats()).user_messages == 2
    assert "Summary" in (await client.compact("Be brief")).summary
    assert (await client.history()).messages[0] == first.messages[0]
    assert (await client.branch(entry_id, position="before")).editor_text == "Go"
    assert (await client.branch(None)).leaf_id is None
    assert (await client.branch(entry_id, dry_run=True, paths=[])).files == []
    with pytest.raises(NotFoundError, match="no restore to undo"):
        await client.undo_restore()
    await client.branch(entry_id)


async def choose(client):
    assert (await client.configure(auto_retry=False)).auto_retry is False
    assert "read" in [tool.name for tool in await client.list_tools() if tool.active]
    other = (await client.cycle_model()).model
    assert other.id in [model.id for model in await client.list_models()]
    assert (await client.set_model("scripted-model")).model.id == "scripted-model"
    assert (await client.reload()).diagnostics == []
    assert [command.name for command in await client.list_commands()] == ["greet"]
    assert (await client.prompt("/greet")).disposition == "handled"
    assert (await client.state()).name == "Name? Ada"


async def log_in_and_out(client):
    assert (await client.login("groq", "gsk-0123456789")).status.source == "storedKey"
    assert "groq" in [each.provider for each in await client.list_auth() if each.authenticated]
    assert not (await client.logout("groq")).status.authenticated


async def find_no_jobs(client):
    assert await client.list_jobs() == []
    assert await client.search_files("no such file", limit=1) == []
    for act in (client.stop_job, client.stop_call, client.background_call):
        with pytest.raises(NotFoundError, match="nothing"):
            await act("nothing")


async def switch(client, project):
    first = await client.state()
    exported = await client.export(project / "out.jsonl")
    assert (await client.fork(keep_open=True)).state.session_id != first.session_id
    view, heard = client.for_session(first.session_id), []
    view.subscribe(heard.append)
    await client.rename("Fork")
    await view.rename("Source")
    assert [each.event.name for each in heard] == ["Source"]
    await view.close_session()
    [listed] = (await client.list_sessions(query="Source")).sessions
    assert (listed.session_id, listed.open) == (first.session_id, False)
    assert (await client.resume(first.session_id)).state.name == "Source"
    assert (await client.new_session(in_memory=True)).state.session_file is None
    await client.delete_session(first.session_file)
    with pytest.raises(NotFoundError):
        await client.resume(first.session_id)
    assert (await client.import_session(exported.path)).state.name == "Name? Ada"


async def work_in_a_copy(client, project):
    copy = (await client.new_session(worktree=True)).state.worktree
    assert [each.path for each in await client.worktrees()] == [copy.path]
    await client.bash("touch kept dropped")
    assert (await client.apply(["kept"])).applied == ["kept"]
    assert await client.discard() == ["dropped"]
    assert (await client.new_session()).state.cwd == copy.source == str(project)
    tried = await client.attempts("Go", count=1, wait=True)
    assert [each.text for each in tried.attempts] == ["Summary"]


@pytest.mark.slow
async def test_every_method_of_the_protocol_has_a_typed_one_that_works(
    project, agent_dir, monkeypatch
):
    async def ask_user(dialog):
        return f"{dialog.title} Ada"

    def noting(channel, method, params):
        used.add(method)
        return send(channel, method, params)

    used, heard, send = set(), [], Channel.request
    monkeypatch.setattr(Channel, "request", noting)
    write_settings(agent_dir, {"compaction": {"keepRecentTokens": 1}})
    (greeter := project / "greeter.py").write_text(GREETER)
    with ScriptedModel([held(), "One", "Two", {"text": "Summary", "repeat": True}]) as model:
        environment = os.environ | model.environment
        async with spawn("--extension", greeter, cwd=project, env=environment) as client:
            client.subscribe(lambda event: 1 / (event.seq - 2))  # Its failure stops no other.
            client.subscribe(heard.append)
            opened = await client.initialize(mute=["turn_start"], ask_user=ask_user)
            assert opened.session.cwd == str(project)
            await run_and_queue(client, model)
            await read_and_move(client)
            await choose(client)
            await log_in_and_out(client)
            await find_no_jobs(client)
            await switch(client, project)
            await work_in_a_copy(client, project)
            assert {each["name"] for each in (await client.discover()).methods} >= set(METHODS)
            with pytest.raises(NotFoundError, match="nothing"):
                await client.answer("nothing", {"decision": "allow"})
            await client.shutdown()
    assert used == set(METHODS)
    assert [each.seq for each in heard[:3]] == [1, 2, 3]
    assert not {"unknown", "turn_start"} & {each.event.type for each in heard}
    assert all(each.event.to_json() == each.raw["event"] for each in heard)
    assert heard[-1].event.type == "session_shutdown"


async def test_errors_cancellation_and_the_servers_death_reach_the_caller(project, tmp_path):
    (moved := tmp_path / "moved.jsonl").write_bytes(jsonl(header(cwd="/no/such"), *chain("a")))
    environment = os.environ | without_the_sdk(tmp_path)
    async with spawn(cwd=project, env=environment, framing="headers") as client:
        with pytest.raises(MissingSessionCwdError) as refusal:
            await client.resume(moved)
        assert refusal.value.session_cwd == "/no/such"
        with client.events() as events:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(client.bash, "echo begun; sleep 999")
                while (await events.receive()).event.type != "bash_execution_update":
                    pass
                tasks.cancel_scope.cancel()
            await client.wait_for_idle()
            assert (await client.messages()).messages[0]["cancelled"]
            os.kill(client.pid, signal.SIGKILL)
            with pytest.raises(ServerExitedError, match="status -9"):
                await client.state()
            assert [each.event.type async for each in events][-1] == "phase_changed"
        with client.events() as events:
            assert [each async for each in events] == []
