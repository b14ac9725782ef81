"""A run outlives a kill or a close, and no call runs twice."""

import shutil

import anyio
import pytest

from pi_rpc import Approval, ConflictError, NothingToRetryError, SessionManager, tool
from pi_rpc.store.import_and_trash import trash_session
from pi_rpc.types.limits import Limits
from tests.support.disks import files_limited_to
from tests.support.kills import Kill, resumed
from tests.support.memory_server import held
from tests.support.sessions import Door, call, calls, failure, hook, kinds, said, scripted_session

ENDINGS = pytest.mark.parametrize("ending", ["kill", "close"])
NO_CHECKPOINTS = {"checkpoints": {"enabled": False}}
ALLOW = Approval(decision="allow")


class Steps:
    """The tools a, b and c, which change things, and r, which reads. One may wait at the door."""

    def __init__(self, waits=None):
        self.ran, self.door, self._waits = [], Door(), waits
        self.options = {"custom_tools": [*map(self._tool, "abcr")], "settings": NO_CHECKPOINTS}

    def _tool(self, name):
        @tool(name=name, read_only=name == "r")
        async def step():
            self.ran.append(name)
            if name == self._waits:
                await self.door.wait()
            return f"did {name}"

        return step


async def cut_short(project, ending="kill", names="abc", waits="b"):
    """Gives the file of a session that ended while one call of a reply ran."""
    steps, reply = Steps(waits), calls(*map(call, names))
    async with scripted_session(project, reply, **steps.options) as (session, _, _):
        await session.submit("Go")
        await steps.door.reached.wait()
        assert session.interrupted is None
        kill = Kill(session)
    return kill.put_back() if ending == "kill" else session.session_file


async def cut_short_asking(project, ending, *script):
    door = Door()
    async with scripted_session(project, *script, approve=door.wait, permissions="ask") as opened:
        await opened[0].submit("Go")
        await door.reached.wait()
        kill = Kill(opened[0])
    return kill.put_back() if ending == "kill" else kill.file


def open_calls(session):
    return [(each.tool_name, each.status) for each in session.state().interrupted.tool_calls]


def run_files(agent_dir):
    return list(agent_dir.glob("pi-rpc/runs/*"))


@ENDINGS
async def test_a_retry_keeps_what_finished_runs_what_never_began_and_repeats_nothing(
    project, agent_dir, ending
):
    file, steps = await cut_short(project, ending), Steps()
    async with resumed(project, file, "Done.", **steps.options) as (session, _, _):
        killed = [("a", "finished"), ("b", "mayHaveRun")] if ending == "kill" else []
        assert open_calls(session) == [*killed, ("c", "pending")]
        assert (await session.retry().wait()).text == "Done."
        a, b, c = said(session, "toolResult")
        assert (steps.ran, a, c) == (["c"], "did a", "did c")
        assert ("may have run" if ending == "kill" else "may have done part") in b
        assert (session.interrupted, run_files(agent_dir)) == (None, [])


@ENDINGS
async def test_a_call_that_only_reads_runs_again(project, ending):
    file, steps = await cut_short(project, ending, "arc", waits="r"), Steps()
    async with resumed(project, file, "Done.", **steps.options) as (session, _, _):
        await session.retry().wait()
        assert (steps.ran, said(session, "toolResult")) == (["r", "c"], ["did a", "did r", "did c"])


@ENDINGS
async def test_a_new_prompt_says_that_the_calls_did_not_run(project, ending):
    file, steps = await cut_short(project, ending), Steps()
    async with resumed(project, file, "Done.", **steps.options) as (session, _, _):
        assert (await session.prompt("Other")).text == "Done."
        assert kinds({"message": m, "type": ""} for m in session.messages)[2:] == [
            *["toolResult"] * 3,
            *["user", "assistant"],
        ]
        a, _, c = said(session, "toolResult")
        assert (steps.ran, a, c[:8]) == ([], "did a", "Not run:")


async def test_a_kill_just_after_a_new_prompt_does_not_bring_the_old_calls_back(project):
    file, steps = await cut_short(project), Steps()
    async with resumed(project, file, held(), **steps.options) as (session, _, _):
        await session.submit("Other")
        kill = Kill(session)
    async with resumed(project, kill.put_back(), "Done.", **steps.options) as (session, _, _):
        await session.retry().wait()
        assert (steps.ran, said(session)) == ([], ["Go", "Other"])


async def test_a_kill_at_any_event_of_a_retry_repeats_nothing_either(project):
    file, steps, kills = await cut_short(project, waits="a"), Steps(), []
    async with resumed(project, file, "Done.", **steps.options) as (session, _, heard):
        session.subscribe(lambda _: kills.append((Kill(session), list(steps.ran))))
        await session.retry().wait()
        last = heard.outline().index("message_start:assistant")
    assert last > 12
    for kill, ran in kills[: last + 1 : 2]:
        steps = Steps()
        async with resumed(project, kill.put_back(), "Done.", **steps.options) as (session, _, _):
            await session.retry().wait()
            assert ran + steps.ran == ["b", "c"]
            assert said(session, "toolResult")[1:] == ["did b", "did c"]


@pytest.mark.slow
@ENDINGS
@pytest.mark.parametrize("change", ["none", "a line is added"])
async def test_an_approval_is_asked_again_against_the_file_as_it_now_is(project, ending, change):
    (notes := project / "notes.txt").write_text("old\n")
    edit = call("edit", path="notes.txt", edits=[{"oldText": "old", "newText": "new"}])
    file, asked = await cut_short_asking(project, ending, calls(edit)), []
    added = "" if change == "none" else "the user's\n"
    notes.write_text(f"old\n{added}")

    async def approve(request):
        asked.append(request)
        return ALLOW

    async with resumed(project, file, "Done.", approve=approve, permissions="ask") as opened:
        assert open_calls(opened[0]) == [("edit", "pending")]
        await opened[0].retry().wait()
    [request] = asked
    assert f"+new\n{' ' if added else ''}{added}" in request.patch
    assert notes.read_text() == f"new\n{added}"


async def test_a_write_does_not_replace_what_was_saved_while_the_session_was_down(project):
    (notes := project / "notes.txt").write_text("old\n")
    script = (
        calls(call("read", path="notes.txt")),
        calls(call("write", path="notes.txt", content="")),
    )
    file = await cut_short_asking(project, "kill", *script)
    async with resumed(project, file, "Done.") as (session, _, _):
        while notes.stat().st_ctime_ns // 10**6 <= session.messages[-1]["timestamp"]:
            notes.write_text("the user's\n")  # A file's clock ticks more slowly than ours.
        await session.retry().wait()
        assert "have not seen" in said(session, "toolResult")[-1]
    assert notes.read_text() == "the user's\n"


async def test_the_rest_of_a_reply_stays_refused_after_a_denial_with_instructions(project):
    async def deny(_):
        return Approval(decision="deny", reason="Do something else.")

    steps, kills = Steps(), []
    options = {"approve": deny, "permissions": "ask", **steps.options}
    async with scripted_session(project, calls(*map(call, "ab")), "Done.", **options) as opened:
        session = opened[0]
        hook(session, "tool_execution_end", lambda _: kills.append(Kill(session)))
        await session.prompt("Go")
    async with resumed(project, kills[0].put_back(), "Done.", **steps.options) as (session, _, _):
        await session.retry().wait()
        a, b = said(session, "toolResult")
        assert (steps.ran, "Do something else." in a, "Follow those" in b) == ([], True, True)


@ENDINGS
async def test_a_retry_asks_again_for_a_reply_and_delivers_the_queue_once(project, ending):
    async with scripted_session(project, held()) as (session, model, _):
        hook(session, "before_agent_start", lambda _: {"systemPrompt": "For this run."})
        run = await session.submit("Go")
        await model.reached("held")
        await session.steer("Sooner")
        await session.follow_up("Later")
        kill = Kill(session)
    file = kill.put_back() if ending == "kill" else kill.file
    first = {"text": "One.", "expect": {"systemContains": "For this run."}}
    async with resumed(project, file, first, "Two.") as (session, _, _):
        assert session.interrupted.to_json() == {"runId": run.run_id, "toolCalls": []}
        assert (await session.retry().wait()).text == "Two."
        assert said(session) == ["Go", "Sooner", "Later"]


async def test_a_retry_delivers_a_prompt_that_never_reached_the_history(project):
    async with scripted_session(project, "One.", held()) as (session, _, _):
        await session.prompt("Go")
        await session.submit("Again")
        kill = Kill(session)
    async with resumed(project, kill.put_back(), "Two.") as (session, _, _):
        assert (await session.retry().wait()).text == "Two."
        assert said(session) == ["Go", "Again"]


@pytest.mark.parametrize("reply", ["Done.", failure(400)])
async def test_a_run_that_completed_or_failed_is_not_interrupted(project, agent_dir, reply):
    async with scripted_session(project, reply) as (session, _, _):
        await session.prompt("Go")
    async with resumed(project, session.session_file) as (session, _, _):
        assert (session.interrupted, run_files(agent_dir)) == (None, [])


async def test_a_kill_during_an_abort_leaves_the_run_aborted(project):
    steps = Steps("a")
    async with scripted_session(project, calls(*map(call, "ab")), **steps.options) as opened:
        submission = await opened[0].submit("Go")
        await steps.door.reached.wait()
        submission.cancel()
        kill = Kill(opened[0])
    async with resumed(project, kill.put_back(), "Done.", **steps.options) as (session, _, _):
        assert session.interrupted is None
        await session.retry().wait()
        assert (steps.ran, said(session, "toolResult")[1][:8]) == (["a"], "Not run:")


@pytest.mark.parametrize("loss", ["copied", "removed", "damaged", "of an earlier instant"])
async def test_without_a_sound_record_every_call_may_have_run(project, agent_dir, loss):
    file, steps = await cut_short(project, names="abcr"), Steps()
    [record] = run_files(agent_dir)
    lines = record.read_bytes().splitlines(keepends=True)
    if loss == "copied":
        file = shutil.copy(file, file.with_name("copy.jsonl"))
    elif loss == "removed":
        record.unlink()
    else:
        record.write_bytes(b"".join([*lines[:-1], b"{\n"] if loss == "damaged" else lines[:4]))
    async with resumed(project, file, "Done.", **steps.options) as (session, _, _):
        assert open_calls(session) == [*((name, "mayHaveRun") for name in "abc"), ("r", "pending")]
        await session.retry().wait()
        assert steps.ran == ["r"]


async def test_the_record_follows_a_moved_file_and_survives_a_torn_line(project, agent_dir):
    file, steps = await cut_short(project), Steps()
    [record] = run_files(agent_dir)
    record.write_bytes(record.read_bytes() + b'{"entryId":"ca')
    moved = file.rename(file.with_name("moved.jsonl"))
    async with resumed(project, moved, "Done.", **steps.options) as (session, _, _):
        await session.retry().wait()
        assert steps.ran == ["c"]


async def test_the_record_goes_with_a_deleted_session(project, agent_dir):
    trash_session(await cut_short(project), agent_dir=agent_dir)
    assert run_files(agent_dir) == []


async def test_a_fork_runs_none_of_the_calls_and_its_source_still_can(project):
    file, steps = await cut_short(project), Steps()
    with SessionManager.open(file) as source, source.fork(source.leaf_id) as fork:
        pass
    async with resumed(project, fork.session_file, "Done.", **steps.options) as (session, _, _):
        assert session.interrupted is None
        assert ((await session.retry().wait()).text, steps.ran) == ("Done.", [])
    async with resumed(project, file, "Done.", **steps.options) as (session, _, _):
        await session.retry().wait()
        assert steps.ran == ["c"]


async def test_the_run_belongs_to_its_place_in_the_tree(project):
    file, steps = await cut_short(project), Steps()
    async with resumed(project, file, "Done.", "Again.", **steps.options) as (session, _, _):
        reply = session.session_manager.leaf_id
        await session.branch(None)
        assert session.interrupted is None
        with pytest.raises(NothingToRetryError):
            session.retry()
        await session.branch(reply)
        await session.retry().wait()
        await session.branch(reply)
        assert session.interrupted is None
        await session.retry().wait()
        assert steps.ran == ["c"]


@pytest.mark.parametrize("how", ["retry", "prompt"])
async def test_nothing_comes_between_the_calls_and_their_results(project, how):
    file = await cut_short(project)
    async with resumed(project, file, "Done.", **Steps().options) as (session, _, _):
        await session.bash("echo mine")
        await (session.retry().wait() if how == "retry" else session.prompt("Other"))
        roles = [message["role"] for message in session.messages]
        assert (roles[2:5], roles.count("bashExecution")) == (["toolResult"] * 3, 1)


async def test_a_call_does_not_begin_if_that_cannot_be_recorded(project):
    file, steps = await cut_short(project), Steps()
    async with resumed(project, file, **steps.options) as (session, _, _):
        with files_limited_to(0):
            result = await session.retry().wait()
        assert (result.error.kind, steps.ran) == ("storage", [])


async def test_a_restore_knows_of_a_killed_call_and_keeps_the_record_of_a_finished_one(project):
    door = Door()

    @tool
    async def scribble():
        await anyio.Path(project / "half.txt").write_text("half")
        await door.wait()

    reply = calls(call("write", path="whole.txt", content="whole"), call("scribble"))
    async with scripted_session(project, reply, custom_tools=[scribble]) as (session, _, _):
        await session.submit("Go")
        await door.reached.wait()
        kill = Kill(session)
    async with resumed(project, kill.put_back(), "Done.") as (session, _, _):
        with pytest.raises(ConflictError, match="scribble"):
            await session.branch(None, restore_files=True)
        assert (await session.retry().wait()).changed_files is None
        with pytest.raises(ConflictError, match="files: scribble"):
            await session.branch(None, restore_files=True)
        moved = await session.branch(None, restore_files=True, force=True)
        assert moved.restored == ["whole.txt"]


@ENDINGS
async def test_a_restart_is_no_way_round_a_limit(project, ending):
    steps, script = Steps("a"), [calls(call("a"), call("b"))]
    async with scripted_session(project, *script, **steps.options) as (session, _, _):
        await session.submit("Go", limits=Limits(max_turns=2))
        await steps.door.reached.wait()
        kill = Kill(session)
    file = kill.put_back() if ending == "kill" else kill.file
    async with resumed(project, file, calls(call("c")), **steps.options) as (session, model, _):
        assert (await session.retry().wait()).error.kind == "limit"
        assert (steps.ran[:2], len(model.requests)) == (["a", "b"], 1)
