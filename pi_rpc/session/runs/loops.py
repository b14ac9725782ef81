"""Notices a model that goes round in circles.

A step is a tool call together with its result. A turn makes progress if it has a step that the run
has not seen, one that waits for something, or one that succeeds and changes files. Only the repeats
since the last progress count, so a test that fails in the same way after each new edit never adds
up, and a cycle of any length does.
"""

import hashlib
import json
import re
from collections import Counter
from typing import NamedTuple

from pi_rpc.tools.output_file import OUTPUT_FILE_NAME
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message, ToolCallBlock, ToolResultMessage, tool_calls_of

# A call that succeeds has more repeats, since there are more good reasons to make it again.
_REPEATS_TO_WARN = {"failed": 4, "succeeded": 7}
_REPEATS_TO_STOP = {"failed": 9, "succeeded": 15}

_SLEEPS = re.compile(r"(?:^|[;&|({\n]|\b(?:do|then|else)\s)\s*(?:\S*/)?sleep\b")
_MAY_WAIT = re.compile("sleep|wait|watch|poll", re.IGNORECASE)
_REAL_WAIT_MS = 1000


class Loop(NamedTuple):
    tool: str
    times: int
    """This is how often the same call has given the same result."""
    is_hopeless: bool
    """This is false when the model is to be told, and true when it has gone on regardless."""


class _CallFingerprint(NamedTuple):
    tool: str
    ending: str
    digest: bytes


class LoopDetector:
    def __init__(self) -> None:
        self._seen: set[_CallFingerprint] = set()
        self._repeats: Counter[_CallFingerprint] = Counter()
        self._calls: list[ToolCallBlock] = []
        self._steps: set[_CallFingerprint] = set()
        self._made_progress = False
        self._has_warned = False

    def note(self, message: Message, *, changed_files: bool = False) -> None:
        if message["role"] == "user":  # Doing it again may be just what was asked.
            self._start_afresh()
        elif message["role"] == "assistant":
            self._calls = list(tool_calls_of(message))
        elif message["role"] == "toolResult" and self._calls:
            call = self._calls.pop(0)  # Results come in the order of the calls.
            self._made_progress |= _waits(call, message) or (
                changed_files and not message["isError"]
            )
            text = _comparable(call, message)
            ending = "failed" if message["isError"] else "succeeded"
            self._steps.add(
                _CallFingerprint(call["name"], ending, hashlib.sha256(text.encode()).digest())
            )

    def end_turn(self) -> Loop | None:
        """Returns a loop when it is first seen, and again when it has gone on too long."""
        steps, made_progress = self._steps, self._made_progress
        self._steps, self._made_progress = set(), False
        if made_progress or not steps <= self._seen:
            self._seen |= steps
            self._start_afresh()
            return None
        self._repeats.update(steps)
        allowed = _REPEATS_TO_STOP if self._has_warned else _REPEATS_TO_WARN
        for step in sorted(steps):
            if self._repeats[step] >= allowed[step.ending]:
                loop = Loop(step.tool, self._repeats[step] + 1, is_hopeless=self._has_warned)
                self._has_warned = True
                return loop
        return None

    def _start_afresh(self) -> None:
        self._repeats.clear()
        self._has_warned = False


def _comparable(call: ToolCallBlock, result: ToolResultMessage) -> str:
    """Returns a step as text, without the names that we make up anew for each call."""
    text = json.dumps([call["arguments"], result["content"]], sort_keys=True)
    if job := _job_of(result):  # A job is known by its command.
        text = text.replace(str(job.get("jobId")), "") + str(job.get("command"))
    return OUTPUT_FILE_NAME.sub("", text)


def _job_of(result: ToolResultMessage) -> JsonObject | None:
    details = result.get("details")
    job = details.get("job") if isinstance(details, dict) else None
    return job if isinstance(job, dict) else None


def _waits(call: ToolCallBlock, result: ToolResultMessage) -> bool:
    """Tells whether a call is honest polling: it sleeps, or waits for something still to end."""
    arguments, job = call["arguments"], _job_of(result)
    if arguments.get("job") and job:
        return job.get("status") == "running"
    if "durationMs" not in result:  # It was refused, and never ran.
        return False
    if call["name"] == "bash" and _SLEEPS.search(str(arguments.get("command"))):
        return True
    took_long = result["durationMs"] >= _REAL_WAIT_MS
    return took_long and bool(_MAY_WAIT.search(f"{call['name']} {arguments}"))
