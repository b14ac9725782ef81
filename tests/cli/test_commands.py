"""The commands that ask no model."""

import json
import os
import re
import subprocess
import sys

import pytest

from pi_rpc import __version__
from pi_rpc.cli.arguments import parse_arguments
from pi_rpc.cli.session_setup import factory_for
from tests.support.stored_sessions import store_session

KEY = "sk-ant-0123456789abcdef"


def findings(ran):
    return dict(re.findall(r"^([a-z ]+): +(.*)$", ran.out, re.MULTILINE))


def test_sessions_lists_those_of_this_directory_each_on_a_line(pi_rpc, project, tmp_path):
    assert pi_rpc("sessions").out.startswith(f"No sessions in {project}.")
    here = store_session(project, "Two\nlines \x1b[2J [bold]", "Apples")
    there = store_session(tmp_path, "Pears")
    _, row = pi_rpc("sessions").out.splitlines()
    assert row.startswith(here.session_id)
    assert row.endswith(r"2         Two lines \x1b[2J [bold]")
    assert len(pi_rpc("sessions", "--all").out.splitlines()) == 3
    assert pi_rpc("sessions", "pears").out.startswith("No sessions with 'pears'")
    for argv in (["--all", "pears"], ["--dir", tmp_path]):
        listed = json.loads(pi_rpc("sessions", "--json", *argv).out)["sessions"]
        assert [each["path"] for each in listed] == [str(there.session_file)]


def test_sessions_looks_in_the_session_dir(pi_rpc, project):
    stored = store_session(project, session_dir=project / "kept")
    assert stored.session_id in pi_rpc("sessions", "--session-dir", "kept").out


def test_models_says_which_are_usable_and_what_the_others_lack(pi_rpc, agent_dir):
    local = {"api": "anthropic-messages", "baseUrl": "http://127.0.0.1:1", "apiKey": KEY}
    models = [{"id": "tiny", "contextWindow": 4096}, {"name": "no id"}]
    config = {"providers": {"local": {**local, "models": models}}}
    (agent_dir / "models.json").write_text(json.dumps(config))
    ran = pi_rpc("models")
    rows = {row[0]: row[1:] for row in map(str.split, ran.out.splitlines()) if row}
    assert rows["local/tiny"] == ["4,096", "16,384", "unknown", "unknown", "yes"]
    assert rows["anthropic/claude-haiku-4-5"] == ["200,000", "64,000", "1", "5", "no"]
    assert (ran.status, ran.out.count("Set ANTHROPIC_API_KEY")) == (0, 1)
    assert "providers.local.models[1].id in " in ran.err
    as_json = pi_rpc("models", "--json").out
    assert [each["id"] for each in json.loads(as_json)["models"] if each["available"]] == ["tiny"]
    assert KEY not in as_json


def test_doctor_fails_without_credentials_and_says_what_to_set(pi_rpc):
    ran = pi_rpc("doctor")
    assert (ran.status, findings(ran)["model"]) == (1, "none")
    assert "Not ready. No model has credentials. Run `pi-rpc login`, set ANTHROPIC" in ran.out


@pytest.mark.parametrize(
    ("url", "shown", "status"),
    [
        (f"http://me:{KEY}@127.0.0.1:1/{KEY}?key={KEY}", "http://127.0.0.1:1", 0),
        (f"{KEY}:@127.0.0.1:1", "not an address", 1),
        ("http://[::1", "not an address", 1),
    ],
)
def test_doctor_shows_the_endpoint_and_no_key(pi_rpc, monkeypatch, agent_dir, url, shown, status):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
    ran = pi_rpc("doctor", "--model=claude-opus-5")
    assert (ran.status, findings(ran)["endpoint"]) == (status, shown)
    assert (KEY in ran.out + ran.err, list(agent_dir.iterdir())) == (False, [])


@pytest.mark.parametrize(
    ("flags", "heading", "finding"),
    [
        ([], "model", "anthropic/claude-opus-5-5, thinking medium"),
        (["--model=claude-opus-5", "--thinking=low"], "model", "claude-opus-5, thinking low"),
        (["--models=typo, *haiku-4*"], "model", "anthropic/claude-haiku-4-5"),
        (["--provider=anthropic", "--model=a/b"], "model", "anthropic/a/b"),
        (["--model=claude-new"], "warning", "does not list anthropic/claude-new"),
        (["--no-tools"], "tools", "none"),
        (["--tools=raed"], "warning", "There is no tool 'raed'"),
        ([], "warning", "--approve"),
        (["--no-approve"], "templates", "none"),
        (["--approve"], "templates", "review"),
    ],
)
def test_doctor_shows_what_the_flags_do(pi_rpc, project, monkeypatch, flags, heading, finding):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    (project / ".pi/prompts").mkdir(parents=True)
    (project / ".pi/prompts/review.md").write_text("Review it.")
    ran = pi_rpc("doctor", *flags)
    assert ran.status == 0
    assert re.search(rf"^{heading}: .*{re.escape(finding)}", ran.out, re.MULTILINE)


def test_a_scripted_model_is_never_sent_the_users_key(pi_rpc, monkeypatch, scripted):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", KEY)
    with factory_for(parse_arguments([scripted("Hi")])) as factory:
        assert KEY not in factory.environ.values()
        assert (factory.provider, factory.model) == ("anthropic", "scripted-model")


@pytest.mark.parametrize(
    ("argv", "complaint"),
    [
        (["sessions", "--cwd=/no/such\x1b"], r"--cwd: /no/such\x1b is not a directory."),
        (["models", "--cwd=/dev/null"], "--cwd: /dev/null is not a directory."),
        (["doctor", "--session=typo"], "There is no session 'typo'."),
        (["doctor", "--provider=typo", "--model=x"], "There is no model 'typo/x'."),
        (["doctor", "--scripted-model=."], "--scripted-model: . was not loaded"),
    ],
)
def test_a_bad_value_gets_one_line_that_names_it(pi_rpc, argv, complaint):
    ran = pi_rpc(*argv)
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert ran.err.startswith(f"pi-rpc: {complaint}")


@pytest.mark.parametrize(
    "argv",
    [
        ["typo"],
        ["run"],
        ["--thinking=banana"],
        ["--mod=x"],
        ["--continue", "--no-session"],
        ["doctor", "--approve", "--no-approve"],
        ["--session=x", "run", "--no-session", "Hello"],
        ["--no-approve", "doctor", "--approve"],
    ],
)
def test_a_bad_command_line_gets_a_line_of_usage_and_the_error(pi_rpc, argv):
    ran = pi_rpc(*argv)
    usage, error = ran.err.splitlines()
    assert (ran.status, usage.startswith("usage: pi-rpc"), ": error: " in error) == (2, True, True)


def test_a_deleted_directory_gets_advice(pi_rpc, project, tmp_path):
    project.rmdir()
    assert pi_rpc("sessions") == (
        1,
        "",
        "pi-rpc: --cwd: is needed, since this directory is gone.\n",
    )
    assert pi_rpc("sessions", "--cwd", tmp_path).status == 0


def test_the_version_and_the_help(pi_rpc):
    assert pi_rpc("--version") == (0, f"pi-rpc {__version__}\n", "")
    assert "--continue" in pi_rpc("run", "--help").out.partition("\nsession:\n")[2]


@pytest.mark.slow
@pytest.mark.parametrize(("timing", "printed"), [({}, False), ({"PI_TIMING": "1"}, True)])
def test_the_phases_of_start_up_are_printed_only_if_asked_for(project, timing, printed):
    ran = subprocess.run(
        [sys.executable, "-m", "pi_rpc", "--stdio", "--log-file=logs/server.log"],
        input='{"jsonrpc":"2.0","id":1,"method":"session/state"}\n',
        capture_output=True,
        text=True,
        cwd=project,
        env=os.environ | timing,
    )
    assert json.loads(ran.stdout.splitlines()[0])["result"]["cwd"] == str(project)
    phases = [
        re.fullmatch(r"pi-rpc timing: .* ms .*\)  (.*)", line)[1]
        for line in ran.stderr.splitlines()
    ]
    assert bool(phases) == ({"import the server", "create the session"} < set(phases)) == printed
    assert (project / "logs/server.log").stat().st_mode & 0o777 == 0o600


def test_models_shortens_a_long_list_and_searches_every_provider(pi_rpc, monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "k")
    listed, found = pi_rpc("models").out, pi_rpc("models", "xai/grok").out
    assert (listed.count("openrouter/"), "openrouter has" in listed) == (1, True)
    assert ("xai/grok-4.7" in found, "XAI_API_KEY" in found) == (True, True)
    assert "No model has 'zzz'" in pi_rpc("models", "zzz").out
