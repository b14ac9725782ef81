"""The examples on the page run as they stand, and pass a user's strict type check."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import get_args

import pytest

import pi_rpc
from pi_rpc.extensions import events
from pi_rpc.extensions.api import SessionEventName
from pi_rpc.testing import ScriptedModel
from tests.support.sessions import call, calls

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "python-api.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def answer(text, **expect):
    return {"text": text, "expect": expect}


# For each example in turn: the model's replies, and what it then prints.
RUNS = [
    (
        [calls(call("read", path="README.md")), answer("Greetings.", lastMessageContains="Hi!")],
        "> Read README.md\nGreetings.\n",
    ),
    (
        [
            calls(call("stock", part="bolts"), expect={"tools": ["stock"]}),
            calls(call("stock", part="bolt"), expect={"lastMessageContains": "are: bolt."}),
            answer("Forty.", lastMessageContains="40"),
        ],
        "Forty.\n",
    ),
    (["I will.", answer("42", contains="Remember the number 42.")], "42\n"),
    ([answer("Red.", tools=["read"]), answer("Blue.", contains="Red.")], "2 messages\n"),
    ([answer("Hello.", tools=[])], "Hello.\n"),
    (["Hello."], "Hello. (completed)\n"),
]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(max(len(EXAMPLES), len(RUNS))))
def test_the_example_runs(number, project, monkeypatch, capsys):
    replies, printed = RUNS[number]
    (project / "README.md").write_text("Hi!")
    monkeypatch.chdir(project)
    with ScriptedModel(replies) as model:
        for name, value in model.environment.items():
            monkeypatch.setenv(name, value)
        exec(EXAMPLES[number], {"__name__": "__main__"})
    assert (capsys.readouterr().out, model.unused) == (printed, 0)


@pytest.mark.parametrize(
    ("module", "page"),
    [
        ("pi_rpc", "python-api.md"),
        ("pi_rpc.client", "python-api.md"),
        ("pi_rpc.extensions", "extensions.md"),
        ("pi_rpc.testing", "scripted-model.md"),
    ],
)
def test_every_exported_name_is_documented(module, page):
    words = set(re.findall(r"\w+", (DOCS / page).read_text(encoding="utf-8")))
    assert set(import_module(module).__all__) - words == set()


def test_every_class_that_the_pages_name_is_exported():
    text = PAGE + (DOCS / "extensions.md").read_text(encoding="utf-8")
    modules = ("pi_rpc", "pi_rpc.client", "pi_rpc.extensions", "pi_rpc.extensions.events")
    exported = {name for module in modules for name in import_module(module).__all__}
    assert set(re.findall(r"`((?:[A-Z][a-z]+)+)\b", text)) - exported == {"None", "False"}


def test_every_event_that_an_extension_can_hear_has_its_class():
    types = {getattr(events, name).model_fields["type"].default for name in events.__all__}
    assert types == {*get_args(SessionEventName), "message_end"}


@pytest.mark.slow
def test_a_users_strict_mypy_sees_the_types(project):
    for number, example in enumerate(EXAMPLES):
        (project / f"example_{number}.py").write_text(example)
    (project / "mistakes.py").write_text(
        f"from pi_rpc import {', '.join(pi_rpc.__all__)}\n"
        "from pi_rpc import no_such_name\n"
        "create_agent_session(thinking_level='banana')\n"
    )
    # None of these is in the API, and reading them would take mypy most of its time.
    skipped = "anthropic filelock h11 httpx jsonschema lsprotocol markdown_it PIL pygls rich"
    sections = ",".join(f"{name}.*" for name in skipped.split())
    (project / "mypy.ini").write_text(f"[mypy]\n[mypy-{sections}]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--cache-dir=/dev/null", "."]
    checked = subprocess.run(command, cwd=project, capture_output=True, text=True)
    errors = re.findall(r"^(\S+): error: .*\[(.*)\]$", checked.stdout, re.MULTILINE)
    assert errors == [("mistakes.py:2", "attr-defined"), ("mistakes.py:3", "arg-type")], checked
