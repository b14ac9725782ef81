"""Accepted input outlives the process, once and only once."""

import asyncio
import base64
import io
import shutil

import anyio
import pytest
from PIL import Image

from pi_rpc import Attachment, SessionManager, StorageFailedError
from pi_rpc.store.import_and_trash import trash_session
from pi_rpc.store.listing import list_sessions
from tests.support.disks import files_limited_to
from tests.support.kills import Kill, resumed
from tests.support.memory_server import held
from tests.support.sessions import (
    Door,
    call,
    calls,
    failure,
    hook,
    kinds,
    said,
    scripted_session,
    sent,
    transcript,
)

GREETS = """
def setup(pi):
    @pi.on("session_start")
    async def greet(event, ctx):
        pi.send_message({"custom_type": "note", "content": "Hello"}, deliver_as="nextTurn")
"""


def waiting_in(file):
    with SessionManager.open(file) as manager:
        return [each.item.text for each in manager.pending_inputs()]


def queue_of(session):
    return [(item.queue, item.text) for item in session.state().queue]


def pending_files(agent_dir, pattern="*"):
    return list((agent_dir / "pi-rpc" / "pending").glob(pattern))


async def start_held(session, model):
    submission = await session.submit("Go")
    await model.reached("held")
    return submission


async def closed_with(project, *texts):
    async with scripted_session(project) as (session, _, _):
        for text in texts:
            session.next_turn(text)
    return session.session_file


@pytest.mark.parametrize("ending", ["kill", "leaving the block"])
async def test_the_queue_comes_back_whole_and_goes_with_the_next_prompt(project, agent_dir, ending):
    Image.new("RGB", (2, 2)).save(png := io.BytesIO(), "PNG")
    data = base64.b64encode(png.getvalue()).decode()
    image = {"type": "image", "data": data, "mimeType": "image/png"}
    (notes := project / "notes.txt").write_text("as it was read")
    async with scripted_session(project, held()) as (session, model, _):
        await start_held(session, model)
        await session.steer("Sooner \ud83d\n\u2028", images=[image])
        attached = [Attachment(uri=notes.as_uri())]
        await session.submit("Later", attachments=attached, streaming_behavior="followUp")
        session.next_turn("Next")
        queue, kill = session.state().queue, Kill(session)
    notes.write_text("changed since")
    file = kill.put_back() if ending == "kill" else session.session_file

    async with resumed(project, file, "One.", "Two.") as (session, model, _):
        await session.bash("true")  # Its end would start a run for items that are due.
        assert (session.phase, session.state().queue) == ("idle", queue)
        assert (await session.prompt("Again")).text == "Two."
        assert [text[:4] for text in said(session)] == ["Go", "Agai", "Next", "Soon", "Late"]
        assert "as it was read" in sent(model.requests[-1])
        assert "image/png" in sent(model.requests[-1])
        assert pending_files(agent_dir) == []


async def test_at_every_event_and_hook_each_input_is_either_delivered_or_queued(project):
    kills, accepted = [], []
    async with scripted_session(project, "One.", "Two.") as (session, _, _):

        def kill(_):
            kills.append((Kill(session), list(accepted)))

        session.next_turn("Next")
        accepted.append("Next")
        session.subscribe(kill)
        for name in ("before_agent_start", "turn_start", "message_start", "message_end"):
            hook(session, name, kill)
        for text, behavior in [("Go", None), ("Sooner", "steer"), ("Later", "followUp")]:
            await session.submit(text, streaming_behavior=behavior)
            accepted.append(text)
        await session.wait_for_idle()

    assert len(kills) > 30
    for each, texts in kills:
        with SessionManager.open(each.put_back()) as manager:
            fates = [text for _, text in transcript(manager.context.messages)]
            fates += [record.item.text for record in manager.pending_inputs()]
        assert [fates.count(text) for text in texts] == [1] * len(texts)


@pytest.mark.parametrize("ending", ["kill", "leaving the block"])
async def test_a_first_prompt_that_waits_for_a_hook_can_be_found(project, agent_dir, ending):
    door = Door()
    async with scripted_session(project) as (session, _, _):
        hook(session, "before_agent_start", door.wait)
        await session.submit("First")
        kill = Kill(session)
        await door.reached.wait()
    file = kill.put_back() if ending == "kill" else session.session_file

    [listed] = list_sessions(agent_dir=agent_dir, session_dir=None, cwd=project)
    assert (listed.first_message, listed.message_count) == ("First", 0)
    async with resumed(project, file) as (session, _, _):
        assert queue_of(session) == [("steer", "First")]


@pytest.mark.parametrize("way", ["abort", "clear", "cancel", "failure"])
async def test_what_the_user_was_handed_back_does_not_come_again(project, way):
    async with scripted_session(project, failure(400) | {"gate": "held"}) as (session, model, _):
        run = await start_held(session, model)
        session.next_turn("Stays")
        later = await session.follow_up("Later")
        if way == "abort":
            await session.abort()
        elif way == "clear":
            session.clear_queue([later.queue_id])
        elif way == "cancel":
            later.cancel()
        else:
            model.open("held")
            await run.wait()
        kill = Kill(session)

    assert waiting_in(session.session_file) == waiting_in(kill.put_back()) == ["Stays"]


async def test_input_stays_stored_until_a_slow_abort_has_handed_it_back(project):
    async with scripted_session(project, held()) as (session, model, _):
        kills = []
        hook(session, "agent_settled", lambda event: kills.append(Kill(session)))
        await start_held(session, model)
        await session.follow_up("Later")
        await session.abort()

    assert waiting_in(kills[0].put_back()) == ["Later"]


@pytest.mark.parametrize(("goes_on", "expected"), [(False, ["Later"]), (True, [])])
async def test_a_cancelled_call_takes_no_result_so_the_queue_stays(project, goes_on, expected):
    async with scripted_session(project, held(), "Done.") as (session, model, _):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(session.prompt, "Go")
            await model.reached("held")
            await session.follow_up("Later")
            tasks.cancel_scope.cancel()
        await session.wait_for_idle()
        assert queue_of(session) == [("followUp", "Later")]
        if goes_on:
            model.add("Done again.")
            await session.prompt("Something else")
            assert said(session) == ["Go", "Something else", "Later"]

    assert waiting_in(session.session_file) == expected


async def test_input_that_is_sent_again_takes_the_place_of_its_stored_copy(project):
    file = await closed_with(project, "Same", "Other")
    async with resumed(project, file, "Done.") as (session, _, _):
        await session.prompt("Same")
        assert said(session) == ["Same", "Other"]
    assert waiting_in(file) == []


async def test_input_that_was_taken_back_leaves_no_files(project, agent_dir):
    async with scripted_session(project) as (session, _, _):
        session.next_turn("Never mind")
        session.clear_queue()
    assert not session.session_file.exists()
    assert pending_files(agent_dir) == []


async def test_an_extension_that_greets_each_start_makes_no_file_and_no_pile(project, agent_dir):
    (agent_dir / "extensions").mkdir()
    (agent_dir / "extensions" / "greets.py").write_text(GREETS)
    assert not (await closed_with(project)).exists()
    file = await closed_with(project, "Mine")
    assert waiting_in(file) == ["Hello", "Mine"]
    async with resumed(project, file) as (session, _, _):
        assert queue_of(session) == [("nextTurn", "Mine"), ("nextTurn", "Hello")]


async def test_a_session_in_memory_stores_nothing(project, agent_dir):
    async with scripted_session(project, session_manager=SessionManager.in_memory()) as (s, _, _):
        s.next_turn("Private")
        assert pending_files(agent_dir) == []


async def test_entries_that_wait_for_the_end_of_a_turn_outlive_a_kill(project):
    door = Door()
    script = [calls(call("door")), "Done."]
    async with scripted_session(project, *script, custom_tools=[door.tool()]) as (s, _, heard):
        await s.submit("Go")
        await door.reached.wait()
        prompt_id = heard.of("message_end")[0].entry_id
        await s.bash("echo mine")
        s.rename("Named")
        s.label(prompt_id, "start")
        await s.set_model("claude-haiku-4-5", save_default=False)
        await s.set_model("claude-opus-4-6", save_default=False)
        early = Kill(s)
        door.open()
        await heard.until("turn_start", 2)
        late = Kill(s)  # The name is in the file by now, and the shell result is not.
        await s.wait_for_idle()

    for kill in (early, late):
        reply = {"text": "Yes.", "expect": {"contains": "echo mine"}}
        async with resumed(project, kill.put_back(), reply) as (session, _, _):
            manager = session.session_manager
            assert (manager.name, dict(manager.labels)) == ("Named", {prompt_id: "start"})
            assert session.model.id == "claude-opus-4-6"
            stored = kinds(manager.get_entries())
            counts = map(stored.count, ("bashExecution", "session_info", "label", "model_change"))
            assert list(counts) == [1, 1, 1, 2]
            assert (await session.prompt("There?")).text == "Yes."


async def test_a_full_disk_refuses_input_and_changes_nothing(project):
    async with scripted_session(project, held()) as (session, model, _):
        with files_limited_to(10), pytest.raises(StorageFailedError, match="free space"):
            await session.submit("Refused")
        assert session.phase == "idle"
        await start_held(session, model)
        await session.steer("Kept")
        with files_limited_to(10):
            with pytest.raises(StorageFailedError):
                await session.follow_up("Refused")
            with pytest.raises(StorageFailedError):
                session.next_turn("Refused")
            with pytest.raises(StorageFailedError):
                session.rename("Refused")
        session.next_turn("After")
        assert queue_of(session) == [("steer", "Kept"), ("nextTurn", "After")]
        assert session.state().name is None
    assert waiting_in(session.session_file) == ["Kept", "After"]


async def test_a_prompt_whose_entry_never_found_room_is_queued_on_resume(project, agent_dir):
    async with scripted_session(project, "Long. " * 500) as (session, _, _):
        await session.prompt("Go")
        (agent_dir / "pi-rpc" / "reserve").unlink()  # Or the entry would find room there.
        with files_limited_to(session.session_file.stat().st_size):
            assert (await session.prompt("No room")).error.kind == "storage"
            await session.lifecycle.close()
    assert waiting_in(session.session_file) == ["No room"]


DAMAGE = {
    "torn": (lambda lines: [*lines[:2], lines[2][:30]], ["One"]),
    "garbage": (lambda lines: [lines[0], b"\xff\x00[\n", b"7\n", lines[2]], ["Two"]),
    "first line": (lambda lines: [b"{\n", *lines[1:]], ["One", "Two"]),
    "no content": (lambda lines: [*lines[:2], lines[2].replace(b"content", b"x")], ["One"]),
    "later version": (lambda lines: [b'{"version":2}\n', *lines[1:]], []),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_store_gives_what_is_whole_and_is_kept(project, agent_dir, damage):
    file = await closed_with(project, "One", "Two")
    [path], (spoil, whole) = pending_files(agent_dir), DAMAGE[damage]
    path.write_bytes(spoiled := b"".join(spoil(path.read_bytes().splitlines(keepends=True))))
    async with resumed(project, file) as (session, _, _):
        assert [each.path for each in session.state().diagnostics] == [str(path)]
        session.next_turn("Three")
    assert waiting_in(file) == [*whole, "Three"]
    assert [each.read_bytes() for each in pending_files(agent_dir, "*.bak")] == [spoiled]


async def test_a_store_that_someone_deletes_is_written_again(project, agent_dir):
    async with scripted_session(project) as (session, _, _):
        session.next_turn("One")
        shutil.rmtree(agent_dir / "pi-rpc" / "pending")
        session.next_turn("Two")
    assert waiting_in(session.session_file) == ["One", "Two"]


async def test_the_queue_follows_a_moved_session_and_no_fork_export_or_copy(project, agent_dir):
    async with scripted_session(project, "Hi.") as (session, _, _):
        await session.prompt("Hi")
        session.next_turn("Mine")
        await session.branch(session.session_manager.get_entries()[-2]["id"])
        with session.session_manager.fork(session.session_manager.leaf_id) as fork:
            assert fork.pending_inputs() == []
        exported = await session.export("out.jsonl")
    copy = shutil.copy(session.session_file, project / "copy.jsonl")
    assert [waiting_in(each) for each in (fork.session_file, exported, copy)] == [[], [], []]

    moved = session.session_file.rename(project / "moved.jsonl")
    assert (waiting_in(moved), waiting_in(copy)) == (["Mine"], [])
    trashed = trash_session(moved, agent_dir=agent_dir)
    assert pending_files(agent_dir) == []
    assert b"Mine" in trashed.with_name("moved.jsonl.pending").read_bytes()


async def test_a_thousand_large_items_are_each_written_about_once(project, agent_dir):
    async with scripted_session(project) as (session, _, _):
        ids = [session.next_turn(f"{n} " + "x" * 10_000).queue_id for n in range(1000)]
        [path] = pending_files(agent_dir)
        full = last = path.stat()
        rewritten = 0
        for id in ids[:-1]:
            session.clear_queue([id])
            now = path.stat()
            rewritten += now.st_size if now.st_size < last.st_size else 0
            last = now
    assert full.st_size < 21_000_000  # Each holds its text as typed and as it will be sent.
    assert rewritten < full.st_size
    assert last.st_size < 2_000_000
    assert [text[:4] for text in waiting_in(session.session_file)] == ["999 "]


async def test_a_prompt_just_after_a_cancelled_task_takes_the_queue_along(project):
    async with scripted_session(project, held(), "One.", "Two.") as (session, model, _):
        task = asyncio.create_task(session.prompt("Go"))
        await model.reached("held")
        await session.follow_up("Later")
        task.cancel()
        await asyncio.wait([task])
        await session.prompt("Next")
        assert said(session) == ["Go", "Next", "Later"]
