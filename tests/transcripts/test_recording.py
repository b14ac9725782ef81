"""A connection is recorded, and the recording is then checked against a server with no model."""

import json
import os
import stat
from contextlib import contextmanager
from dataclasses import replace

import anyio
import pytest

from pi_rpc.testing import ScriptedModel
from pi_rpc.testing.forker import bare_environment
from pi_rpc.testing.transcripts.format import load_transcript
from pi_rpc.testing.transcripts.runner import Runner
from tests.support.real_server import ProcessPeer
from tests.support.transcripts import shipped
from tests.support.wire import PATIENCE

pytestmark = pytest.mark.slow

KEY = "sk-ant-0123456789-of-the-user"


@pytest.fixture
def recording(tmp_path):
    return tmp_path / "recordings" / "bug.jsonl"


@pytest.fixture
def record(forker, project, agent_dir, recording, tmp_path):
    @contextmanager
    def record(*replies, flags=(), file=recording):
        (their_input, input), (output, their_output) = os.pipe(), os.pipe()
        with (
            ScriptedModel(replies) as model,
            os.fdopen(input, "wb") as writer,
            os.fdopen(output, "rb") as reader,
            (tmp_path / "stderr").open("wb") as log,
        ):
            env = {**bare_environment(), **model.environment, "ANTHROPIC_API_KEY": KEY}
            env |= {"HOME": os.environ["HOME"], "PI_CODING_AGENT_DIR": str(agent_dir)}
            stdio = (their_input, their_output, log.fileno())
            server = forker.spawn([f"--record={file}", *flags], cwd=project, env=env, stdio=stdio)
            os.close(their_input)
            os.close(their_output)
            try:
                yield ProcessPeer(server, writer, reader, "lines"), model
            finally:
                server.kill()
                server.wait()

    return record


@pytest.fixture
def check(forker, recording):
    async def check():
        transcript = load_transcript(recording)
        await Runner(transcript, forker, PATIENCE).run()
        return transcript

    return check


async def finish(peer):
    peer.input.close()
    await peer.until_the_end()
    assert peer.exit_status() == 0


def in_two_parts(first, second, **block):
    return {"blocks": [{"type": "text", **block, "deltas": [first, {"gate": "g"}, second]}]}


def calling(name, **arguments):
    return {"toolCalls": [{"name": name, "arguments": arguments}]}


@pytest.mark.parametrize(
    "name",
    [
        "abort-hands-back-the-queue",
        "abort-withdraws-a-question",
        "bad-input-is-answered-and-survived",
        "compact-replaces-old-messages-with-a-summary",
        "end-of-input-aborts-the-run",
        "extension-asks-through-a-dialog",
        "models-are-listed-set-and-cycled",
        "overload-is-retried",
        "resume-needs-a-directory",
        "steer-joins-the-run-at-the-next-turn",
        "two-sessions-run-at-once",
    ],
)
async def test_a_recording_of_a_shipped_exchange_passes(forker, recording, check, name):
    transcript = shipped(name)
    flags = [*transcript.header.flags, f"--record={recording}"]
    header = transcript.header.model_copy(update={"flags": flags})
    await Runner(replace(transcript, header=header), forker, PATIENCE).run()
    assert (await check()).steps[-1][1].exit == 0


async def test_a_steer_and_an_abort_land_where_they_did_in_a_flowing_stream(record, check):
    flowing = {"text": "words " * 100_000, "delayMs": 1}
    with record(flowing, "Again.") as (peer, _):
        await peer.call("session/prompt", text="Talk.")
        await peer.event("message_update", 3)
        await peer.call("session/steer", text="Louder.")
        await peer.event("message_update", len(peer.events("message_update")) + 2)
        [cleared] = (await peer.call("session/abort"))["cleared"]
        await peer.call("session/prompt", text=cleared["text"], wait=True)
        await finish(peer)
    first = (await check()).header.script.replies[0]
    assert len(first.gates()) == 2
    spoken = "".join(each for each in first.blocks[0].deltas if isinstance(each, str))
    assert spoken + "Again." == "".join(peer.deltas())


async def test_files_are_as_they_were_and_only_those_that_were_used(record, check, project):
    for name in ("edited.py", "shown.txt", "unused.txt", ".env"):
        (project / name).write_text(f"old {name} ${{name}}\n")
    (project / "id_rsa").write_text("BEGIN PRIVATE KEY")
    edit = calling(
        "edit", path=str(project / "edited.py"), edits=[{"oldText": "old", "newText": "new"}]
    )
    shell = calling("bash", command="cat shown.txt; test -e .env; test -e id_rsa; echo made > made")
    with record(edit, shell, calling("read", path="made"), "Done.") as (peer, _):
        await peer.call("session/prompt", text="Go.", wait=True)
        await finish(peer)
    (project / "edited.py").write_text("old, and the user's own")

    assert (await check()).header.files == {
        "edited.py": "old edited.py ${$}{name}\n",
        "shown.txt": "old shown.txt ${$}{name}\n",
    }
    assert (project / "edited.py").read_text() == "old, and the user's own"


async def test_neither_a_links_target_nor_mcp_tokens_are_copied(
    record, project, agent_dir, recording, tmp_path
):
    for path in (tmp_path / "outside", project / ".env"):
        path.write_text("made-up-secret")
    (agent_dir / "mcp.json").write_text('{"note": "made-up-secret"}')
    (project / "out").symlink_to(tmp_path / "outside")
    (project / "in").symlink_to(".env")
    listings = [calling("ls", path=path) for path in ("out", str(agent_dir / "mcp.json"))]
    shell = calling("bash", command="test -e out; test -e in")
    with record(shell, *listings, "Done.", flags=["--tools=bash,ls"]) as (peer, _):
        await peer.call("session/prompt", text="Go.", wait=True)
        await finish(peer)
    assert "made-up-secret" not in recording.read_text()


async def test_no_key_or_local_path_is_kept_even_if_a_message_lands_inside_it(
    record, check, project, recording
):
    (project / "config").write_text(f"key={KEY}")
    arguments = json.dumps({"path": str(project / "config")})
    call = in_two_parts(arguments[:14], arguments[14:], type="toolCall", name="read")
    echo = {"blocks": [{"type": "text", "deltas": [f"It is {KEY[:9]}", {"gate": "h"}, KEY[9:]]}]}
    with record(call, echo) as (peer, model):
        prompt = peer.post("session/prompt", text=f"{KEY} is my key.", wait=True)
        for gate, kind in (("g", "toolcall_delta"), ("h", "text_delta")):
            await peer.until(lambda kind=kind: peer.deltas(kind))
            await peer.call("session/state")
            model.open(gate)
        await peer.result(prompt)
        await finish(peer)

    text = recording.read_text()
    assert [part for part in (KEY[:9], KEY[9:], arguments[14:-10]) if part in text] == []
    assert stat.S_IMODE(recording.stat().st_mode) == 0o600
    assert stat.S_IMODE(recording.parent.stat().st_mode) == 0o700
    await check()


async def test_a_key_from_the_command_line_is_hidden_and_the_recording_plays(
    record, check, recording, agent_dir
):
    key = "own-0123456789-of-the-command-line"
    with ScriptedModel(["Hello."]) as model:
        own = {"baseUrl": model.base_url, "api": "anthropic-messages", "models": [{"id": "m"}]}
        (agent_dir / "models.json").write_text(json.dumps({"providers": {"own": own}}))
        with record(flags=["--model=own/m", f"--api-key={key}"]) as (peer, _):
            await peer.refusal("no/method", text=key)  # No session has learnt the key yet.
            await peer.call("session/prompt", text="Hi", wait=True)
            await finish(peer)
    assert key not in recording.read_text()
    await check()


async def test_a_session_with_a_real_models_thinking_is_resumed(record, check, tmp_path, project):
    header, user, reply, *_ = shipped("stats-add-up-the-session").header.sessions["stored.jsonl"]
    reply["message"]["content"].insert(
        0, {"type": "thinking", "thinking": "Hm.", "thinkingSignature": "EqQBCgIYAhIM"}
    )
    stored = "".join(json.dumps(each) + "\n" for each in (header, user, reply))
    (session := tmp_path / "elsewhere.jsonl").write_text(stored.replace("${project}", str(project)))
    blocks = [{"type": "redactedThinking"}, {"type": "text", "deltas": ["Red."]}]
    with record({"blocks": blocks}, flags=[f"--session={session}"]) as (peer, model):
        await peer.call("session/prompt", text="Another.", wait=True)
        await finish(peer)
        model.problems.clear()  # It refused the signature, and was asked again without it.
    assert (await check()).header.sessions == {"elsewhere.jsonl": stored}


async def test_a_recording_holds_when_the_server_is_killed_in_mid_stream(record, check, recording):
    with record(in_two_parts("Half", "never")) as (peer, _):
        await peer.call("session/prompt", text="Talk.")
        await peer.until(peer.deltas)
        await peer.call("session/steer", text="Are you stuck?")
        with anyio.fail_after(PATIENCE):
            while "Are you stuck?" not in recording.read_text():
                await peer.call("session/state")
    transcript = await check()
    assert transcript.header.script.replies[0].blocks[0].deltas[0] == "Half"


async def test_an_earlier_recording_is_moved_aside(record, check, recording):
    recording.parent.mkdir()
    recording.write_text("the crash")
    with record() as (peer, _):
        await peer.call("session/state")
        await finish(peer)
    assert recording.with_name("bug-2.jsonl").read_text() == "the crash"
    await check()


async def test_a_recording_plays_without_the_agent_dir_that_it_was_given(
    record, check, project, recording
):
    (own := project.parent / "own").mkdir()
    (own / "settings.json").write_text('{"steeringMode": "all"}')
    with record(flags=["--agent-dir=../own"]) as (peer, _):
        assert (await peer.call("session/state"))["steeringMode"] == "all"
        await finish(peer)
    assert "--agent-dir" not in recording.read_text()
    await check()


async def test_the_connection_outlives_a_recording_that_cannot_be_written(record, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with record("Hello.", file=pipe) as (peer, _):
        await peer.call("session/state")
        os.close(reader)
        assert (await peer.call("session/prompt", text="Hi.", wait=True))["text"] == "Hello."
        await finish(peer)
    assert f"The recording in {pipe} ends here" in (tmp_path / "stderr").read_text()


@pytest.mark.parametrize(("flags", "words"), [([], "Could not use"), (["--mode=acp"], "--record")])
async def test_a_recording_that_cannot_begin_is_refused(record, tmp_path, flags, words):
    with record(file=tmp_path, flags=flags) as (peer, _):
        assert peer.exit_status() == 1
    assert words in (tmp_path / "stderr").read_text()


async def test_a_login_leaves_no_key_in_the_recording_or_the_log_however_it_is_sent(
    record, check, recording, tmp_path
):
    def login(id, params, start='"jsonrpc":"2.0",'):
        return f'{{{start}"id":{id},"method":"auth\\/login","params":{params}}}\n'.encode()

    log = tmp_path / "log"
    with record(flags=[f"--log-file={log}"]) as (peer, _):
        await peer.call("auth/list")
        await peer.call("auth/login", provider="groq", apiKey="Zq7x")  # Too short to be a secret.
        await peer.call("auth/login", provider="xai", apiKey="sk-Zq7x-0123456789")
        await peer.refusal("auth/login", provider="sk-Zq7x-1123456789", apiKey="groq")
        await peer.refusal("auth/login", provider="groq", key="sk-Zq7x-2123456789")
        await peer.refusal("auth/login", provider="openai", redirectUrl="http://h/?code=Zq7x")
        await peer.refusal("login", provider="groq", apiKey="sk-Zq7x-3123456789")
        peer.send_bytes(login(1, '["groq","sk-Zq7x-4123456789"]'))
        await peer.error(1)
        peer.send_bytes(login(2, '{"apiKey":"sk-Zq7x-5123456789"}', start=""))
        await peer.error(2)
        peer.send_bytes(login(3, '{"apiKey":"sk-Zq7x-6123456789'))
        await peer.call("auth/logout", provider="groq")
        await finish(peer)
    assert "auth/login: done" in log.read_text()
    assert "Zq7x" not in recording.read_text() + log.read_text() + (tmp_path / "stderr").read_text()
    await check()


async def test_our_sign_in_is_neither_copied_nor_shown(record, recording, agent_dir):
    tokens = {"access": "access-Zq7x-0001", "refresh": "refresh-Zq7x-0002"}
    entry = {"type": "chatgpt", "clientId": "oaiapp_1", "subject": "user-1", **tokens}
    (file := agent_dir / "pi-rpc" / "auth" / "auth.json").parent.mkdir(parents=True)
    file.write_text(json.dumps({"openai-codex": entry}))
    read = {"toolCalls": [{"name": "read", "arguments": {"path": str(file)}}]}
    with record(read, "Done.", flags=["--sandbox=off"]) as (peer, _):  # It would hide the file.
        await peer.call("session/prompt", text="Read it", wait=True)
        await finish(peer)
    lines = recording.read_text().splitlines()
    assert any("oaiapp_1" in line for line in lines)
    assert not any("Zq7x" in line or ("oaiapp_1" in line and '"setup"' in line) for line in lines)
