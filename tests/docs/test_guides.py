"""The guides' examples run as they are written, against scripted models."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pi_rpc.testing import ScriptedModel
from pi_rpc.testing.loopback import serving
from pi_rpc.workspace.sandbox.probe import probe
from tests.support.chat_server import says
from tests.support.sessions import call, calls

pytestmark = pytest.mark.slow

GUIDES = Path(__file__).parents[2] / "docs" / "guides"


def blocks(guide, language):
    page = (GUIDES / f"{guide}.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


@pytest.fixture
def shell(project):
    """Runs a script in the project, with this environment's `pi-rpc` and `python3`."""

    def run(script, *, typed="", status=0, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        ran = subprocess.run(
            ["bash", "-ec", script],
            cwd=project,
            env=os.environ | variables | {"PATH": path},
            input=typed,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == status, ran.stderr
        return ran

    return run


@pytest.fixture
def plugin(project):
    [source] = blocks("write-a-plugin", "python")
    (project / "plugin.py").write_text(source)


def test_the_plugin_asks_and_shows_the_reply(plugin, shell, project):
    [script], [printed] = blocks("write-a-plugin", "sh"), blocks("write-a-plugin", "text")
    question, _, rest = shell(script, typed="y\n").stdout.partition(": ")
    assert question.startswith("Write notes.txt?")
    assert rest.strip() == printed.strip()
    assert (project / "notes.txt").read_text() == "Hello\n"


def test_a_replay_passes_the_right_client_and_fails_a_wrong_one(plugin, shell, project):
    right, wrong, _ = blocks("test-a-client", "sh")
    assert "I kept it.\n[completed]" in shell(right).stdout
    assert "Make a mess." in shell(wrong, status=3).stderr
    assert not (project / "new.txt").exists()


def test_a_recording_replays(plugin, shell):
    printed = shell(blocks("test-a-client", "sh")[2]).stdout
    assert printed.split() == ["Hello.", "[completed]"] * 2


def test_a_model_in_models_json_answers(shell, agent_dir):
    asked = []

    async def server(request, connection):
        if request.method == "POST":
            asked.append((request.path, request.body["model"]))
        status = 200 if request.method == "POST" else 404
        await connection.start(status, {"content-type": "text/event-stream"})
        await connection.write(says("It adds."))
        await connection.finish()

    [models] = blocks("use-your-own-model", "json")
    with serving(server) as url:
        (agent_dir / "models.json").write_text(re.sub(r"http://127.0.0.1:\d+", url, models))
        assert shell(blocks("use-your-own-model", "sh")[1]).stdout == "It adds.\n"
    assert asked == [("/v1/chat/completions", "local")]


def test_a_model_named_by_variables_answers(shell):
    script = blocks("use-your-own-model", "sh")[2]
    with ScriptedModel([{"text": "It adds.", "expect": {"model": "local"}}]) as model:
        script, replaced = re.subn(r"http://127.0.0.1:\d+", model.base_url, script)
        assert replaced == 1
        assert shell(script).stdout == "It adds.\n"


@pytest.fixture
def unattended(shell, project):
    """Runs a script whose model works, is refused a push, and answers. Gives its output."""
    if probe().mechanism == "none":
        pytest.skip(probe().obstacle)

    def run(script, answer, **variables):
        work = calls(call("bash", command="touch ran"), call("bash", command="git push origin"))
        with ScriptedModel([work, answer], model="claude-opus-5-5") as model:
            ran = shell(script, **model.environment, **variables)
        assert (project / "ran").exists()
        assert "bash(git push *)" in ran.stderr
        return ran.stdout

    return run


def test_the_unattended_command_works_within_its_rules(unattended):
    [script] = blocks("run-unattended", "sh")
    assert unattended(script, "Fixed.") == "Fixed.\n"


def test_the_ci_job_writes_its_answer(unattended, tmp_path):
    [job] = blocks("run-unattended", "yaml")
    script = re.search(r"run: \|\n(.*?)\n  - run", job, re.DOTALL)[1]
    unattended(script, '{"passing": true}', RUNNER_TEMP=str(tmp_path))
    assert json.loads((tmp_path / "answer.json").read_text()) == {"passing": True}
