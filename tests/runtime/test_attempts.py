"""Attempts in process, on a scripted model. Each attempt has a model id, which picks its script."""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from pi_rpc import (
    AbortedError,
    Attachment,
    BusyError,
    InvalidParamsError,
    NotFoundError,
    SessionFactory,
    create_agent_session_runtime,
)
from tests.support.sessions import Heard, call, calls, failure, hook, said, sent

CHECK = "grep -q right a.txt"
PRICE = {"input": 1, "output": 1, "cacheRead": 1, "cacheWrite": 1}


@pytest.fixture(autouse=True)
def _project_and_models(project, agent_dir, model):
    (project / "a.txt").write_text("wrong\n")
    models = [{"id": name, "cost": PRICE} for name in "abcd"]
    provider = {"baseUrl": model.base_url, "apiKey": "k", "api": "anthropic-messages"}
    config = {"providers": {"scripted": {**provider, "models": models}}}
    (agent_dir / "models.json").write_text(json.dumps(config))


@asynccontextmanager
async def runtime_in(project, **options):
    async with create_agent_session_runtime(SessionFactory(**options), cwd=project) as runtime:
        runtime.session.subscribe(heard := Heard())
        yield runtime, heard


def script(model, **replies):
    """Gives each model its replies, and returns the arguments for one attempt on each."""
    for name, own in replies.items():
        model.add(*({**reply, "when": {"model": name}} for reply in own))
    return {"count": len(replies), "models": [f"scripted/{name}" for name in replies]}


def writes(content, path="a.txt", **more):
    return calls(call("write", path=path, content=content), **more)


def sets(content, **more):
    return calls(call("bash", command=f"printf '{content}' > a.txt"), **more)


def statuses(result):
    return [each.status for each in result.attempts]


def files_of(project):
    return {each.name: each.read_text() for each in project.iterdir() if each.is_file()}


async def until(heard, number, status):
    seen = 1
    while True:
        attempt = (await heard.until("attempt_update", seen)).attempt
        if (attempt.number, attempt.status) == (number, status):
            return attempt
        seen += 1


@pytest.mark.slow
async def test_the_smallest_pass_is_applied_without_what_the_check_left(project, model):
    given = script(
        model,
        a=[sets("right\\nand more\\n")],
        b=[sets("still wrong\\n")],
        c=[sets("right\\n"), {"text": "I kept it short."}],
    )
    async with runtime_in(project) as (runtime, heard):
        source = runtime.session
        check = f"echo junk > cache.txt; {CHECK} && echo tidied >> a.txt"
        result = await runtime.attempts("Make it right.", check=check, **given)
        assert (result.outcome, result.winner, result.applied) == ("applied", 3, ["a.txt"])
        assert statuses(result) == ["passed", "failed", "passed"]
        assert files_of(project) == {"a.txt": "right\n"}
        assert result.attempts[0].size.to_json() == {"files": 1, "added": 2, "removed": 1}
        assert heard.of("attempts_end")[0].result == result
        assert runtime.open_sessions.sessions == [source]

        total = sum(each.usage["cost"]["total"] for each in result.attempts)
        assert (await source.stats()).cost == pytest.approx(total)
        assert total > 0
        assert (said(source), source.interrupted) == (["Make it right."], None)
        await source.prompt("What did you do?")
        assert "I kept it short." in sent(model.requests[-1])

        await source.undo_restore()
        assert files_of(project) == {"a.txt": "wrong\n"}
        await runtime.resume(result.attempts[1].session_id)
        assert files_of(runtime.session.cwd) == {"a.txt": "still wrong\n"}
        assert runtime.session.messages[-1]["exitCode"] == 1


@pytest.mark.slow
async def test_only_a_finished_change_can_win_even_if_the_check_always_passes(project, model):
    given = script(
        model,
        a=[{"text": "Nothing to do."}],
        b=[writes("x", "b.txt"), failure(401)],
        c=[writes("x", "c.txt"), writes("y", "c.txt")],
        d=[writes("x", "d.txt"), {"text": "And then", "stopReason": "max_tokens"}],
    )
    async with runtime_in(project) as (runtime, _):
        result = await runtime.attempts("Go.", check="true", limits={"maxTurns": 2}, **given)
    assert (result.outcome, statuses(result)) == ("nonePassed", ["unchanged", *["error"] * 3])
    assert [each.error.kind for each in result.attempts[1:]] == ["auth", "limit", "limit"]
    assert [each.check for each in result.attempts] == [None] * 4
    assert files_of(project) == {"a.txt": "wrong\n"}


@pytest.mark.slow
async def test_a_check_that_hangs_fails_and_shows_the_end_of_its_output(project, model):
    async with runtime_in(project) as (runtime, _):
        given = script(model, a=[writes("x", "b.txt")])
        result = await runtime.attempts("Go.", check="sleep 60", check_seconds=0.05, **given)
        assert (statuses(result), result.attempts[0].check.timed_out) == (["failed"], True)
        given = script(model, a=[writes("x", "b.txt")])
        check = (await runtime.attempts("Go.", check="seq 9999; exit 3", **given)).attempts[0].check
        assert (check.exit_code, check.output.split()) == (3, list(map(str, range(9960, 10000))))


@pytest.mark.slow
async def test_the_check_is_confined_to_its_copy(project, model):
    async with runtime_in(project) as (runtime, _):
        if runtime.session.state().sandbox.mechanism != "bubblewrap":
            pytest.skip("It needs bubblewrap.")
        given = script(model, a=[writes("x", "b.txt")])
        result = await runtime.attempts("Go.", check=f"echo x > {project}/a.txt", **given)
    assert (statuses(result), files_of(project)) == (["failed"], {"a.txt": "wrong\n"})


@pytest.mark.slow
async def test_the_first_to_pass_stops_the_others_and_they_can_be_discarded(project, model):
    given = script(
        model, a=[writes("x", "b.txt"), {"gate": "never"}], b=[sets("right\\n", gate="go")]
    )

    async def let_b_go():
        await model.reached("never")
        model.open("go")

    async with runtime_in(project) as (runtime, _), anyio.create_task_group() as tasks:
        tasks.start_soon(let_b_go)
        result = await runtime.attempts(
            "Go.", check=CHECK, pick="first", discard_losers=True, **given
        )
        assert (result.winner, statuses(result)) == (2, ["stopped", "passed"])
        assert not list(runtime.services.agent_dir.glob("pi-rpc/copies/*/files"))


@pytest.mark.slow
async def test_a_conflict_gives_way_to_the_next_pass_or_keeps_the_work(project, model):
    async def edit_meanwhile(gate):
        await model.reached(gate)
        (project / "a.txt").write_text(f"mine {gate}\n")
        model.open(gate)

    async with runtime_in(project) as (runtime, _), anyio.create_task_group() as tasks:
        tasks.start_soon(edit_meanwhile, "1")
        given = script(model, a=[sets("x\\n", gate="1")], b=[writes("1\n2\n3\n", "b.txt")])
        result = await runtime.attempts("Go.", check="true", **given)
        assert (result.winner, result.applied) == (2, ["b.txt"])
        assert "a.txt" in result.attempts[0].conflict

        tasks.start_soon(edit_meanwhile, "2")
        given = script(model, a=[sets("x\\n", gate="2")])
        result = await runtime.attempts("Go.", check="true", **given)
        assert (result.outcome, files_of(project)["a.txt"]) == ("conflict", "mine 2\n")
        assert files_of(runtime.get_session(result.attempts[0].session_id).cwd)["a.txt"] == "x\n"


@pytest.mark.slow
async def test_without_a_check_the_caller_chooses(project, model):
    given = script(model, a=[sets("one\\n")], b=[sets("two\\n")])
    async with runtime_in(project) as (runtime, _):
        attachments = [Attachment(uri=(project / "a.txt").as_uri())]
        result = await runtime.attempts("Go.", attachments=attachments, **given)
        assert all("wrong" in sent(request) for request in model.requests)
        assert (result.outcome, statuses(result)) == ("unchecked", ["finished"] * 2)
        assert files_of(project) == {"a.txt": "wrong\n"}
        first, second = (runtime.get_session(each.session_id) for each in result.attempts)
        assert "+two" in (await second.diff())[0].patch
        await second.apply()
        assert files_of(project) == {"a.txt": "two\n"}
        for each in (first, second):
            await runtime.close_session(each.session_id)
        assert [Path(each.cwd).exists() for each in (first, second)] == [True, False]
        with pytest.raises(InvalidParamsError):
            await runtime.close_session(runtime.session.session_id)


@pytest.mark.slow
async def test_an_abort_applies_nothing_and_keeps_the_work(project, model):
    given = script(model, a=[sets("right\\n")], b=[sets("half\\n"), {"gate": "never"}])

    async def abort(source):
        await until(heard, 1, "passed")
        await model.reached("never")
        with pytest.raises(BusyError):
            await source.prompt("Hello?")
        await source.abort()

    async with runtime_in(project) as (runtime, heard), anyio.create_task_group() as tasks:
        tasks.start_soon(abort, runtime.session)
        result = await runtime.attempts("Go.", check=CHECK, **given)
        copies = [runtime.get_session(each.session_id).cwd for each in result.attempts]
    assert (result.outcome, statuses(result)) == ("aborted", ["passed", "stopped"])
    texts = [files_of(each)["a.txt"] for each in (project, *copies)]
    assert texts == ["wrong\n", "right\n", "half\n"]


@pytest.mark.slow
async def test_work_that_changed_after_its_check_is_not_applied(project, model):
    given = script(model, a=[sets("right\\n")], b=[{"text": "No.", "gate": "go"}])

    async def meddle():
        passed = await until(heard, 1, "passed")
        await runtime.get_session(passed.session_id).bash("echo broken > a.txt")
        model.open("go")

    async with runtime_in(project) as (runtime, heard), anyio.create_task_group() as tasks:
        tasks.start_soon(meddle)
        result = await runtime.attempts("Go.", check=CHECK, **given)
    assert (result.outcome, files_of(project)) == ("conflict", {"a.txt": "wrong\n"})


@pytest.mark.slow
async def test_a_deleted_copy_fails_its_attempt_and_harms_no_other(project, model):
    given = script(model, a=[{"text": "Done.", "gate": "go"}], b=[sets("right\\n")])

    async def delete():
        working = await until(heard, 1, "working")
        await model.reached("go")
        shutil.rmtree(runtime.get_session(working.session_id).cwd)
        model.open("go")

    async with runtime_in(project) as (runtime, heard), anyio.create_task_group() as tasks:
        tasks.start_soon(delete)
        result = await runtime.attempts("Go.", check=CHECK, **given)
    assert (statuses(result), files_of(project)) == (["error", "passed"], {"a.txt": "right\n"})


async def test_if_no_copy_can_be_made_the_result_says_why(project, model, monkeypatch):
    async with runtime_in(project, sandbox="off") as (runtime, _):
        monkeypatch.setenv("PATH", "")
        result = await runtime.attempts("Go.", count=2, check="true")
        assert (result.outcome, statuses(result)) == ("error", ["stopped"] * 2)
        assert "git" in result.error.message
        assert (runtime.session.phase, model.requests) == ("idle", [])


@pytest.mark.slow
async def test_closing_the_runtime_ends_attempts_that_were_left(project, model):
    given = script(model, a=[{"gate": "never"}], b=[{"gate": "never"}])
    async with runtime_in(project) as (runtime, heard), anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: runtime.attempts("Go.", check=CHECK, **given))
        await model.reached("never")
        tasks.cancel_scope.cancel()
    assert heard.of("attempts_end")[0].result.outcome == "aborted"
    assert all(each.phases.closed for each in runtime.open_sessions.sessions)


@pytest.mark.slow
async def test_the_cost_limit_is_shared_and_calls_that_nobody_can_allow_are_listed(project, model):
    dear = writes("x", "b.txt", usage={"input_tokens": 600_000})
    given = script(model, a=[dear], b=[sets("right\\n")])
    async with runtime_in(project, permissions="acceptEdits", limits={"maxCost": 1}) as (
        runtime,
        _,
    ):
        runtime.session.configure(auto_compaction=False)
        first, second = (await runtime.attempts("Go.", check=CHECK, **given)).attempts
    assert (first.error.limit, "$0.5 " in first.error.message) == ("maxCost", True)
    assert (second.status, len(second.refused)) == ("unchanged", 1)


async def test_bad_input_is_refused_before_any_work(project, model, agent_dir):
    bad = [
        ("count", {"count": 0}),
        ("count", {"count": 21}),
        ("count", {"count": True}),
        ("text", {"text": " "}),
        ("check", {"check": " "}),
        ("checkSeconds", {"check": "true", "check_seconds": 0}),
        ("pick", {"pick": "first"}),
        ("pick", {"check": "true", "pick": "best"}),
        ("discardLosers", {"discard_losers": True}),
        ("models", {"models": ["scripted/*"]}),
        ("models", {"models": "scripted/a"}),
        ("limits.maxCost", {"limits": {"maxCost": 1}}),
    ]
    async with runtime_in(project) as (runtime, heard):
        for field, given in bad:
            with pytest.raises(InvalidParamsError, match=f"^{field}: "):
                await runtime.attempts(**{"text": "Go.", "count": 2, **given})
        with pytest.raises(NotFoundError):
            await runtime.attempts("Go.", count=2, models=["scripted/a", "nowhere/none"])
        hook(runtime.session, "session_before_fork", lambda event: {"cancel": True})
        with pytest.raises(AbortedError):
            await runtime.attempts("Go.", count=2)
        runtime.session.configure(permissions="readOnly")
        with pytest.raises(InvalidParamsError, match="read-only"):
            await runtime.attempts("Go.", count=2, check="true")
        assert (heard.of("attempts_start"), runtime.session.messages) == ([], [])
    assert (model.requests, list(agent_dir.glob("pi-rpc/copies/*"))) == ([], [])
