"""A command ends with its run, and a background job with its session or its server."""

import os
import signal

import pytest

from pi_rpc.types.messages import text_of
from tests.support.sessions import call, calls

pytestmark = pytest.mark.slow

STUBBORN = "trap '' TERM HUP INT; sleep 999 & nohup sleep 999 >/dev/null 2>&1 &"
ENDINGS = {
    "close": lambda server: server.call("session/close"),
    "new session": lambda server: server.call("session/new"),
    "end of input": lambda server: server.leave(),
    "SIGKILL": lambda server: server.kill(),
}


@pytest.mark.parametrize("ending", ENDINGS)
async def test_a_background_job_outlives_its_run_but_not(start, model, lifeline, ending):
    model.add(calls(call("bash", command=f"{lifeline.hold} {STUBBORN}")), "a")
    server = start()
    assert (await server.prompt("q"))["outcome"] == "completed"
    await server.call("session/abort")
    await lifeline.held()
    assert lifeline.is_held()
    await ENDINGS[ending](server)
    await lifeline.released()


@pytest.mark.parametrize("ending", ["abort", signal.SIGTERM, signal.SIGKILL])
async def test_a_running_command_ends_whole(start, model, lifeline, ending):
    model.add(calls(call("bash", command=f"{lifeline.hold} {STUBBORN} echo started; wait")))
    server = start()
    server.post("session/prompt", text="q")
    await server.event("tool_execution_update")
    await lifeline.held()
    if ending == "abort":
        await server.call("session/abort")
    else:
        os.kill(server.pid, ending)
    await lifeline.released()


async def test_a_session_lives_through_the_loss_of_its_directory(start, model, project):
    tools = calls(call("bash", command="pwd"), call("write", path="f", content="x"))
    model.add("a", tools, "b", tools, "c")
    server = start()
    await server.prompt("q")
    project.rmdir()
    assert (await server.prompt("r"))["text"] == "b"
    for end in server.events("tool_execution_end"):
        assert f"{project} no longer exists" in text_of(end["result"]["content"])
    assert "no longer exists" in (await server.call("session/bash", command="pwd"))["output"]
    assert len((await server.call("session/list"))["sessions"]) == 1
    project.mkdir()
    assert (await server.prompt("s"))["text"] == "c"
    failed = [end["isError"] for end in server.events("tool_execution_end")]
    assert (failed, (project / "f").read_text()) == ([True, True, False, False], "x")
