"""`pi-rpc run --attempts` and `pi-rpc copies`, with a scripted model."""

import json
import re
import shlex

import pytest

from tests.support.sessions import call, calls


def attempt(answer):
    """Returns the replies of whichever attempt asks first."""
    write = call("write", path="answer.txt", content=f"is {answer}\n")
    return [
        calls(write, when={"lastMessageContains": "Answer."}),
        {"text": f"I wrote {answer}.", "when": {"contains": f"is {answer}"}},
    ]


def advised(output, start):
    """Returns the words of a command that the output tells the user to type."""
    return shlex.split(re.search(rf"pi-rpc ({start} .*)", output)[1])


@pytest.mark.slow
def test_if_none_passes_the_printed_commands_go_on_from_there(pi_rpc, scripted, project):
    model, answer = scripted(*attempt(41), *attempt(41)), project / "answer.txt"
    ran = pi_rpc("run", model, "--attempts=2", "--check=echo Not 42; false", "Answer.")
    assert (ran.status, answer.exists()) == (1, False)
    assert len(re.findall(r"failed \(exit 1\) +unknown +[\d,]+ +1 file, \+1 -0", ran.out)) == 2
    assert "  Not 42\n" in ran.out
    assert "[2] checking\n" in ran.err
    assert ran.err.endswith("pi-rpc: No attempt passed, so nothing was applied.\n")
    assert advised(ran.out, "chat")[-1] in pi_rpc("copies").out

    again = pi_rpc("run", scripted("I changed nothing."), "--attempts=1", "Answer.")
    assert (again.status, "2 earlier copies are still kept" in again.out) == (0, True)

    assert pi_rpc(*advised(ran.out, "copies diff")).out.endswith("+is 41\n")
    applied = pi_rpc(*advised(ran.out, "copies apply"))
    assert (applied.status, answer.read_text()) == (0, "is 41\n")
    assert (pi_rpc(*advised(applied.out, "copies undo")).status, answer.exists()) == (0, False)
    assert pi_rpc(*advised(ran.out, "copies discard")).out == "Discarded 2 copies.\n"
    assert json.loads(pi_rpc("copies", "--json").out) == {"worktrees": []}


@pytest.mark.slow
def test_json_ends_with_the_result_of_the_attempts(pi_rpc, scripted, project):
    model = scripted(*attempt(41), *attempt(42))
    ran = pi_rpc("run", model, "--json", "--attempts=2", "--check=grep 42 answer.txt", "Answer.")
    *_, end, result = map(json.loads, ran.out.splitlines())
    assert (ran.status, (project / "answer.txt").read_text()) == (0, "is 42\n")
    assert (result["sessionId"], result["seq"]) == (end["sessionId"], end["seq"] + 1)
    assert (result["exitStatus"], result["outcome"]) == (0, "applied")
    assert result["attempts"][result["winner"] - 1]["text"] == "I wrote 42."


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("run --attempts=0 Go", "above 0"),
        ("run --attempts=21 Go", "at most 20"),
        ("run --check=true Go", "--check needs --attempts"),
        ("run --attempts=2 --pick=first Go", "need --check"),
        ("run --attempts=2 --retry --continue", "excludes --retry"),
        ("run --attempts=2 --no-session Go", "excludes --no-session"),
        ("copies apply", "takes the id of one session"),
        ("copies discard", "either ids or --all"),
        ("copies discard nothing", "'nothing' has no private copy"),
    ],
)
def test_bad_flags_are_refused(pi_rpc, words, problem):
    ran = pi_rpc(*words.split())
    assert ran.status != 0
    assert problem in ran.err


@pytest.mark.slow
def test_the_work_can_be_found_after_the_project_has_moved(pi_rpc, scripted, project):
    (old := project / "old").mkdir()
    pi_rpc("run", scripted(*attempt(41)), f"--cwd={old}", "--attempts=1", "Answer.")
    old.rename(project / "new")
    assert pi_rpc(*advised(pi_rpc("copies").out, "copies diff")).out.endswith("+is 41\n")
