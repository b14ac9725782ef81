"""What only a real server shows: its standard output, and questions to a real client."""

import anyio
import pytest

from pi_rpc import AbortedError
from pi_rpc.client import spawn
from tests.support.extensions import write_extension

NOISY = """
import os

print("at import")

def setup(pi):
    @pi.register_command("noise")
    def noise(arguments, ctx):
        print('{"jsonrpc": "2.0", "id": 2, "result": "forged"}')
        os.write(1, b"Content-Length: 9999\\r\\n\\r\\n" + b"x" * 2_000_000)
        os.system("echo from a child")
        raise ValueError("after the noise")
"""
ASKING = """
def setup(pi):
    @pi.on("session_before_switch")
    async def ask(event, ctx):
        return {"cancel": not await ctx.ui.confirm("Leave?", event.reason)}
"""


async def test_an_extension_that_prints_and_raises_leaves_the_wire_clean(project):
    path = write_extension(project / "noisy.py", NOISY)
    async with spawn("--extension", path, cwd=project, framing="headers") as client:
        with client.events() as events:
            assert [each.name for each in await client.list_commands()] == ["noise"]
            assert (await client.prompt("/noise", wait=True)).to_json() == {
                "disposition": "handled"
            }
            async for envelope in events:
                if envelope.event.type == "extension_error":
                    break
        assert envelope.event.to_json() == {
            "type": "extension_error",
            "extensionPath": str(path),
            "event": "/noise",
            "error": "ValueError: after the noise",
        }
        assert (await client.state()).phase == "idle"


async def test_a_question_during_a_switch_lets_reads_through_and_can_be_aborted(project, agent_dir):
    write_extension(agent_dir / "extensions" / "asking.py", ASKING)
    answers, phases, heard = [False, RuntimeError("no screen"), "abort", True], [], []

    async def ask_user(dialog):
        assert (dialog.kind, dialog.title, dialog.message) == ("confirm", "Leave?", "new")
        phases.append((await client.state()).phase)
        answer = answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        if answer == "abort":
            await client.abort()
            await anyio.sleep_forever()
        return answer

    async with spawn(cwd=project) as client:
        client.subscribe(lambda envelope: heard.append(envelope.event.type))
        first = (await client.initialize(ask_user=ask_user)).session.session_id
        for _refusal in range(2):
            switched = await client.new_session()
            assert (switched.vetoed, switched.state.session_id, switched.state.phase) == (
                True,
                first,
                "idle",
            )
        with pytest.raises(AbortedError):
            await client.new_session()
        assert (await client.new_session()).state.session_id != first
    assert phases == ["switching"] * 4
    assert "extension_error" not in heard
