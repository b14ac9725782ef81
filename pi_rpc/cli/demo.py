"""`pi-rpc demo` does a whole job on a scratch project, and checks each step.

Each step goes through the protocol. Only the model is scripted.
"""

import json
import os
import shlex
import shutil
import site
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from rich.text import Text

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.attempts_view import outcome_of, size_of
from pi_rpc.cli.terminal import console, one_line, plain, prompt_tree
from pi_rpc.client import Client, Event, spawn
from pi_rpc.store.tree import TreeNode
from pi_rpc.testing import ScriptedModel
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import InternalError
from pi_rpc.types.events import ToolExecutionEnd, ToolExecutionStart
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantMessageEvent, text_of
from pi_rpc.types.state import PromptResult

_INTRODUCTION = (
    "The model in this demo is scripted: its replies were written beforehand, so no key is needed. "
    "The server, its tools, the files and the JSON-RPC between them are real."
)
_FAREWELL = """\
To use a real model:

  export ANTHROPIC_API_KEY=...
  pi-rpc run "Explain what this project does"

For a compatible endpoint, also set ANTHROPIC_BASE_URL and MODEL_ID.
"""
_INDENT = " " * 9
_STAND_INS = {"branch_summary": "(a summary of the other branch)", "message": "(the reply)"}

FIX_PROMPT = "factorial(5) comes out as 15. Find the cause and fix it."
STEER = "And run the tests when you are done."
DIVIDE_PROMPT = "Now add a divide function, with a test."
BRANCH_PROMPT = "Before we add anything: why did factorial(5) give 15?"
RESUME_PROMPT = "Where were we?"
ATTEMPTS_PROMPT = "Make factorial() refuse negative numbers."
STEER_GATE = "before the fix"

TEST_COMMAND = [sys.executable, "-B", "-m", "unittest", "-q"]
_RUN_TESTS = shlex.join([Path(sys.executable).name, *TEST_COMMAND[1:]])

_CALC = """\
def add(a, b):
    return a + b


def factorial(n):
    if n <= 1:
        return 1
    return n * factorial(n - 2)
"""
_TESTS = """\
import unittest

import calc


class CalcTest(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(2, 3), 5)

    def test_factorial(self):
        self.assertEqual(calc.factorial(5), 120)
"""
_DIVIDE = "    return a + b\n\n\ndef divide(a, b):\n    return a / b\n"
_DIVIDE_TEST = """\
    def test_divide(self):
        self.assertEqual(calc.divide(7, 2), 3.5)

    def test_factorial(self):"""
_NEGATIVE_TEST = """\

    def test_negative(self):
        self.assertEqual(calc.factorial(0), 1)
        self.assertRaises(ValueError, calc.factorial, -1)
"""
_GUARDS = {
    "It refuses 0 too.": "    if n <= 0:\n        raise ValueError(n)\n",
    "It adds one guard.": "    if n < 0:\n        raise ValueError(n)\n",
    "It also checks the type.": (
        "    if not isinstance(n, int):\n        raise TypeError(n)\n"
        "    if 0 > n:\n        raise ValueError(n)\n"
    ),
}
_BRANCH_SUMMARY = "## Progress\nAdded divide() to calc.py, with a test. All 3 tests pass."
_SUMMARY = """\
## Goal
Make factorial() in calc.py right.
## Progress
It recursed on n - 2. It now recurses on n - 1, and the tests pass."""


def main(arguments: Arguments) -> int:
    narrator = Narrator()
    narrator.say("pi-rpc demo", "bold")
    narrator.say(_INTRODUCTION)
    with (
        TemporaryDirectory(prefix="pi-rpc-demo-") as scratch,
        ScriptedModel(replies()) as model,
    ):
        anyio.run(_Tour(Path(scratch).resolve(), model, narrator).run)
    narrator.say()
    narrator.say("The demo passed, with a scripted model.", "bold green")
    for line in _FAREWELL.splitlines():
        narrator.say(line)
    return 0


class Narrator:
    def __init__(self) -> None:
        self._console = console()
        self._started: dict[str, ToolExecutionStart] = {}
        self._steps = 0

    def say(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(plain(text), style), soft_wrap=text.startswith(" "))

    def step(self, title: str, methods: str) -> None:
        self._steps += 1
        self._console.print()
        self._console.print(
            Text.assemble((f"{self._steps}. {title}", "bold"), (f"  {methods}", "dim"))
        )

    def note(self, text: str, style: str = "dim") -> None:
        for line in text.splitlines():
            self.say(f"{_INDENT}{line}".rstrip(), style)

    def say_prompt(self, text: str) -> None:
        self._label("you", "bold cyan", text + "\n")

    def draw_tree(self, nodes: list[TreeNode], leaf_id: str | None) -> None:
        for lines, node in prompt_tree(nodes, leaf_id):
            what = node.preview if node.role == "user" else _STAND_INS[node.type]
            self.note(f"{lines}{one_line(what)}{'  <- leaf' * (node.id == leaf_id)}", "")

    def on_event(self, envelope: Event) -> None:
        event = envelope.event
        if event.type == "message_update":
            self._draw_piece(event.assistant_message_event)
        elif event.type == "message_end" and event.message["role"] == "user":
            self.say_prompt(text_of(event.message["content"]))
        elif event.type == "tool_execution_start":
            self._started[event.tool_call_id] = event
        elif event.type == "tool_execution_end":
            self._draw_tool(self._started.pop(event.tool_call_id), event)
        elif event.type == "agent_settled":
            self.note(f"run {event.outcome}")

    def _draw_piece(self, piece: AssistantMessageEvent) -> None:
        if piece["type"] == "text_start":
            self._label("agent", "bold magenta", "")
        elif piece["type"] == "text_delta":
            self._console.print(plain(piece["delta"]), end="", soft_wrap=True)
        elif piece["type"] == "text_end":
            self._console.print()

    def _draw_tool(self, start: ToolExecutionStart, end: ToolExecutionEnd) -> None:
        self._label("tool", "bold red" if end.is_error else "bold yellow", start.title + "\n")
        lines = text_of(end.result.content).strip().splitlines()
        if start.kind == "edit" and not end.is_error:
            for line in end.result.details["diff"].splitlines():
                if line.startswith(("+", "-")):
                    self.note(line, "green" if line.startswith("+") else "red")
        elif start.kind == "read" and not end.is_error:
            self.note(f"{len(lines)} lines")
        else:
            self.note("\n".join(line for line in lines if line.strip("-")))

    def _label(self, who: str, style: str, text: str) -> None:
        self._console.print(
            Text.assemble((f"  {who:<7}", style), plain(text)), end="", soft_wrap=True
        )


class _Tour:
    def __init__(self, scratch: Path, model: ScriptedModel, narrator: Narrator) -> None:
        self._project = scratch / "project"
        self._model = model
        self._narrator = narrator
        create_project(self._project)
        agent_dir = scratch / "agent"
        agent_dir.mkdir()
        # The session is tiny, so next to nothing may be kept if there is to be a compaction.
        settings = {"compaction": {"keepRecentTokens": 20}}
        (agent_dir / "settings.json").write_text(json.dumps(settings))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "PI_"))}
        self._environment = (
            inherited
            | model.environment
            | {
                "HOME": str(scratch),
                "PI_CODING_AGENT_DIR": str(agent_dir),
                "PYTHONUSERBASE": site.getuserbase(),  # Which would otherwise move with HOME.
                "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
                "no_proxy": "127.0.0.1",
            }
        )

    async def run(self) -> None:
        await self._expect_tests(passing=False)
        async with spawn(cwd=self._project, env=self._environment) as client:
            client.subscribe(self._narrator.on_event)
            session_id = (await client.initialize()).session.session_id
            await self._fix(client)
            await self._extend(client)
            await self._branch(client)
            await self._compact(client)
            context = (await client.messages()).messages
        async with spawn(cwd=self._project, env=self._environment) as client:
            stop_narrating = client.subscribe(self._narrator.on_event)
            self._narrator.step("Resume in a new process", "session/resume")
            await client.resume(session_id)
            _check((await client.messages()).messages == context, "the resumed context differs")
            self._narrator.note(
                f"the same {len(context)} messages, read back from the session file"
            )
            _completed(await client.prompt(RESUME_PROMPT, wait=True))
            stop_narrating()
            await self._try_three_ways(client)

    async def _fix(self, client: Client) -> None:
        async def steer() -> None:
            await self._model.reached(STEER_GATE)
            await client.steer(STEER)
            self._model.open(STEER_GATE)

        self._narrator.step("Fix a fault, steered in mid-run", "session/prompt, session/steer")
        async with background_tasks() as tasks:
            tasks.start_soon(steer)
            _completed(await client.prompt(FIX_PROMPT, wait=True))
        await self._expect_tests(passing=True)

    async def _extend(self, client: Client) -> None:
        self._narrator.step("Go on in a second turn", "session/prompt")
        _completed(await client.prompt(DIVIDE_PROMPT, wait=True))
        await self._expect_tests(passing=True)
        source = await anyio.Path(self._project, "calc.py").read_bytes()
        _check(source.count(b"\n") == source.count(b"\r\n"), "calc.py lost its CRLF line ends")

    async def _branch(self, client: Client) -> None:
        self._narrator.step("Go back, and ask something else", "session/branch, session/tree")
        second_prompt = [node for node in (await client.tree()).nodes if node.role == "user"][-1]
        moved = await client.branch(second_prompt.id, position="before", summarize=True)
        _check(moved.editor_text == DIVIDE_PROMPT, "the branch is in the wrong place")
        _completed(await client.prompt(BRANCH_PROMPT, wait=True))
        tree = await client.tree()
        self._narrator.note("\nboth branches stay in the session:")
        self._narrator.draw_tree(tree.nodes, tree.leaf_id)

    async def _compact(self, client: Client) -> None:
        self._narrator.step("Compact the context", "session/compact")
        before = (await client.state()).message_count
        result = await client.compact()
        after = (await client.state()).message_count
        _check(after < before, "the compaction removed nothing")
        self._narrator.note(f"{before} messages became {after}; this stands in for the older ones:")
        self._narrator.note((result.summary or "").split("\n\n<")[0], "")

    async def _try_three_ways(self, client: Client) -> None:
        narrator = self._narrator
        narrator.step("Try three ways at once, and keep the best", "session/attempts")
        if not shutil.which("git"):
            narrator.note("left out, since private copies need git")
            return
        async with await anyio.open_file(self._project / "test_calc.py", "a") as tests:
            await tests.write(_NEGATIVE_TEST)
        await self._expect_tests(passing=False)
        narrator.say_prompt(ATTEMPTS_PROMPT)
        narrator.note("each attempt works in its own copy of the project, where the tests then run")
        result = await client.attempts(ATTEMPTS_PROMPT, count=3, check=_RUN_TESTS, wait=True)
        for each in result.attempts:
            outcome, is_winner = outcome_of(each), each.number == result.winner
            line = f"{each.number}  {outcome:<17}{size_of(each):<15}{each.text or ''}"
            narrator.note(f"{line}{'  <- applied' * is_winner}", "green" if is_winner else "")
        _check(result.applied == ["calc.py"], result.error.message if result.error else "none won")
        await self._expect_tests(passing=True)
        narrator.note("the smallest change that passed is now in the project")

    async def _expect_tests(self, *, passing: bool) -> None:
        tests = await anyio.run_process(TEST_COMMAND, cwd=self._project, check=False)
        verdict = "fail" if passing else "pass before the fix"
        _check((tests.returncode == 0) == passing, f"the project's tests {verdict}")


def _completed(result: PromptResult) -> None:
    _check(result.outcome == "completed", result.error.message if result.error else "a run stopped")


def _check(holds: bool, problem: str) -> None:
    if not holds:
        raise InternalError(f"The demo failed: {problem}")


def create_project(directory: Path) -> None:
    directory.mkdir()
    # With Windows line ends, which an edit must match through and keep.
    (directory / "calc.py").write_text(_CALC, newline="\r\n")
    (directory / "test_calc.py").write_text(_TESTS)


def replies() -> list[JsonObject]:
    """Returns the model's replies. Each checks its request, so a faulty agent fails the demo."""
    run_tests = {"name": "bash", "arguments": {"command": _RUN_TESTS}}
    read = {"name": "read", "arguments": {"path": "calc.py"}}
    fix = _edit("calc.py", "factorial(n - 2)", "factorial(n - 1)")
    add_divide = _edit("calc.py", "    return a + b\n", _DIVIDE)
    add_test = _edit("test_calc.py", "    def test_factorial(self):", _DIVIDE_TEST)
    return [
        _reply(FIX_PROMPT, "I will read the code first.", read),
        _reply("factorial(n - 2)", "It steps down by 2, so it skips every other factor.", fix)
        | {"gateAfterText": STEER_GATE},
        _reply(STEER, "Running the tests, as you asked.", run_tests),
        _reply(["Ran 2 tests", "OK"], "Fixed in calc.py:8. Both tests pass."),
        _reply(DIVIDE_PROMPT, "Two files to change; I can do both at once.", add_divide, add_test),
        _reply("test_calc.py", "", run_tests),
        _reply(["Ran 3 tests", "OK"], "Added divide() in calc.py:5. All three tests pass."),
        _reply(DIVIDE_PROMPT, _BRANCH_SUMMARY),
        _reply([BRANCH_PROMPT, "Added divide()"], "It multiplied only 5, 3 and 1, which is 15."),
        _reply(["<conversation>", FIX_PROMPT], _SUMMARY),
        _reply(RESUME_PROMPT, "factorial() is fixed, and I had just explained the fault.")
        | {"expect": {"contains": "It recursed on n - 2", "lacks": FIX_PROMPT}},
        *(reply for text, guard in _GUARDS.items() for reply in _attempt(text, guard)),
    ]


def _attempt(text: str, guard: str) -> list[JsonObject]:
    """Returns the replies of one attempt. They go to whichever attempt asks first."""
    edit = _edit("calc.py", "    if n <= 1:\n", f"{guard}    if n <= 1:\n")
    return [
        {"when": {"lastMessageContains": ATTEMPTS_PROMPT}, "toolCalls": [edit]},
        {"when": {"contains": json.dumps(guard)[1:-1]}, "text": text},
    ]


def _reply(expected: str | list[str], text: str, *calls: JsonObject) -> JsonObject:
    reply = {"expect": {"lastMessageContains": expected}, "toolCalls": list(calls)}
    return {**reply, "text": text, "chunkSize": 6, "delayMs": 4} if text else reply


def _edit(path: str, old: str, new: str) -> JsonObject:
    return {
        "name": "edit",
        "arguments": {"path": path, "edits": [{"oldText": old, "newText": new}]},
    }
