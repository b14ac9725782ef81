"""The demo's project, and what its scripted model says."""

import shlex
import sys
from pathlib import Path

from pi_rpc.types.jsonio import JsonObject

FIX_PROMPT = "factorial(5) comes out as 15. Find the cause and fix it."
STEER = "And run the tests when you are done."
DIVIDE_PROMPT = "Now add a divide function, with a test."
BRANCH_PROMPT = "Before we add anything: why did factorial(5) give 15?"
RESUME_PROMPT = "Where were we?"
STEER_GATE = "before the fix"

TEST_COMMAND = [sys.executable, "-B", "-m", "unittest", "-q"]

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
_BRANCH_SUMMARY = "## Progress\nAdded divide() to calc.py, with a test. All 3 tests pass."
_SUMMARY = """\
## Goal
Make factorial() in calc.py right.
## Progress
It recursed on n - 2. It now recurses on n - 1, and the tests pass."""


def create_project(directory: Path) -> None:
    directory.mkdir()
    # With Windows line ends, which an edit must match through and keep.
    (directory / "calc.py").write_text(_CALC, newline="\r\n")
    (directory / "test_calc.py").write_text(_TESTS)


def replies() -> list[JsonObject]:
    """Each checks the request that it answers, so the demo fails if the agent misbehaves."""
    command = shlex.join([Path(sys.executable).name, *TEST_COMMAND[1:]])
    run_tests = {"name": "bash", "arguments": {"command": command}}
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
    ]


def _reply(expected: str | list[str], text: str, *calls: JsonObject) -> JsonObject:
    reply = {"expect": {"lastMessageContains": expected}, "toolCalls": list(calls)}
    return {**reply, "text": text, "chunkSize": 6, "delayMs": 4} if text else reply


def _edit(path: str, old: str, new: str) -> JsonObject:
    return {
        "name": "edit",
        "arguments": {"path": path, "edits": [{"oldText": old, "newText": new}]},
    }
