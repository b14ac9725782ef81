import pytest

from pi_rpc.session.runs.loops import LoopDetector
from tests.support.sessions import call, calls, said, scripted_session

SAME = calls(call("read", path="missing"))


def loops_in(turns):
    """Gives the loops that are seen in turns of one call each: (tool, arguments, output, more)."""
    detector, seen = LoopDetector(), []
    for name, arguments, output, more in turns:
        block = {"type": "toolCall", "id": "c", "name": name, "arguments": arguments}
        detector.note({"role": "assistant", "content": [block]})
        result = {"role": "toolResult", "content": output, "isError": False, "durationMs": 1}
        detector.note(result | more)
        seen.append(detector.end_turn())
    return [(loop.times, loop.is_hopeless) for loop in seen if loop]


def bash(command, output="", **more):
    return "bash", {"command": command}, output, more


def job(status):
    return "bash", {"job": "j1"}, "Nothing new.", {"details": {"job": {"status": status}}}


async def test_a_model_that_repeats_itself_is_told_and_then_stopped(project):
    async with scripted_session(project, SAME | {"repeat": True}) as (session, model, _):
        result = await session.prompt("Go")
        assert (result.error.kind, len(model.requests)) == ("loop", 10)
        assert "same call to read 10 times" in result.error.message
        told = ["same tool calls" in str(each.body["messages"]) for each in model.requests]
        assert (told.index(True), len(said(session, "custom"))) == (5, 1)


@pytest.mark.parametrize(("count", "settings"), [(5, {}), (10, {"loopDetection": False})])
async def test_a_model_that_heeds_the_warning_or_is_not_watched_completes(project, count, settings):
    async with scripted_session(project, *[SAME] * count, "Done", settings=settings) as (s, *_):
        assert (await s.prompt("Go")).outcome == "completed"


@pytest.mark.parametrize(
    "cycle",
    [
        [bash("ls", "a b")],
        [bash("ls"), bash("pwd"), bash("git status")],
        [bash("pytest", "1 failed", durationMs=60_000)],
        [bash("grep -n sleep main.py")],
        [job("exited")],
    ],
)
def test_these_make_no_progress(cycle):
    assert loops_in(cycle * 16)[:2] == [(8, False), (16, True)]


@pytest.mark.parametrize(
    "cycle",
    [
        lambda n: [bash("sleep 5; curl -s localhost:8000", "refused", isError=True)],
        lambda n: [bash("cat status", "running"), bash("cd app && /bin/sleep 0.1")],
        lambda n: [bash("kubectl wait --for=condition=ready pod/a", "no", durationMs=30_000)],
        lambda n: [job("running")],
        lambda n: [bash("tail -1 log", f"{n} done")],
        lambda n: [("edit", {"newText": str(n)}, "Edited.", {}), bash("pytest", "1 failed")],
    ],
)
def test_polling_and_new_edits_are_no_loop(cycle):
    assert loops_in([turn for n in range(150) for turn in cycle(n)]) == []


async def test_the_name_of_the_saved_output_hides_no_loop(project):
    long = calls(call("bash", command="seq 2001; exit 1"))
    async with scripted_session(project, *[long] * 5, "Done") as (session, model, _):
        await session.prompt("Go")
        assert "same tool calls" in str(model.requests[-1].body["messages"])


@pytest.mark.parametrize(
    ("command", "loops"), [("make", [(8, False), (16, True)]), ("make {}", [])]
)
def test_a_job_is_known_by_its_command_and_not_by_its_id(command, loops):
    def ended(n):
        details = {"job": {"jobId": f"job{n}", "command": command.format(n), "status": "exited"}}
        return "bash", {"job": f"job{n}"}, f"job{n} has ended.", {"details": details}

    assert loops_in(map(ended, range(16))) == loops


@pytest.mark.slow
@pytest.mark.parametrize(("command", "warnings"), [('rm "$(ls q* | head -1)"', 0), ("echo >a", 1)])
async def test_a_call_that_changes_files_is_progress(project, command, warnings):
    for n in range(9):
        (project / f"q{n}").write_text("work")
    same = calls(call("bash", command=command))
    async with scripted_session(project, *[same] * 9, "Done") as (session, *_):
        assert (await session.prompt("Go")).outcome == "completed"
        assert len(said(session, "custom")) == warnings
