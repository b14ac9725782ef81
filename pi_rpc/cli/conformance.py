"""`pi-rpc conformance` checks a server against transcripts, and can write a JUnit report."""

import os
import re
import shlex
import shutil
import textwrap
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.terminal import plain
from pi_rpc.testing.forker import Forker
from pi_rpc.testing.transcripts.format import (
    Transcript,
    TranscriptError,
    find_transcripts,
    load_transcript,
    shipped_suite,
)
from pi_rpc.testing.transcripts.runner import DEFAULT_TIMEOUT, Runner
from pi_rpc.testing.transcripts.server_process import Launcher, ServerCommand
from pi_rpc.testing.transcripts.update import update
from pi_rpc.types.errors import InvalidParamsError, StorageFailedError
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.sandbox.probe import probe

_MOST_JOBS = 8
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class TranscriptOutcome:
    path: Path
    seconds: float
    problem: str | None


def junit_report(outcomes: Sequence[TranscriptOutcome]) -> bytes:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="pi-rpc conformance",
        tests=str(len(outcomes)),
        failures=str(sum(bool(outcome.problem) for outcome in outcomes)),
        errors="0",
        time=f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    )
    for outcome in outcomes:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=_as_xml_text(outcome.path.absolute().parent.name),
            name=_as_xml_text(outcome.path.stem),
            time=f"{outcome.seconds:.3f}",
        )
        if outcome.problem:
            problem = _as_xml_text(outcome.problem)
            ElementTree.SubElement(case, "failure", message=problem.split("\n")[0]).text = problem
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _as_xml_text(text: str) -> str:
    return _NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)


def main(arguments: Arguments) -> int:
    if arguments.update and not arguments.paths:
        raise InvalidParamsError("--update", "rewrites files, so name them.")
    paths = find_transcripts([Path(each) for each in arguments.paths] or [shipped_suite()])
    for path in [each for each in paths if _lacks_a_sandbox(each)]:
        print("skipped", plain(path.stem), "(this machine has no sandbox)")
        paths.remove(path)
    jobs = arguments.jobs or min((os.cpu_count() or 1) + 1, _MOST_JOBS)
    numbers, started = count(1), time.monotonic()

    def report(outcome: TranscriptOutcome) -> None:
        progress = f"[{next(numbers):{len(str(len(paths)))}}/{len(paths)}]"
        verdict = "FAIL" if outcome.problem else "ok  "
        print(progress, verdict, plain(outcome.path.stem), f"({outcome.seconds:.1f} s)", flush=True)
        if outcome.problem:
            print(textwrap.indent(plain(outcome.problem), "    "), flush=True)

    with _launcher(arguments.server) as launcher:
        action = update if arguments.update else _check
        run = partial(action, launcher=launcher, timeout=arguments.timeout or DEFAULT_TIMEOUT)
        outcomes = anyio.run(run_suite, paths, run, jobs, report)
    failed = sum(bool(outcome.problem) for outcome in outcomes)
    print(f"{len(paths) - failed} passed, {failed} failed in {time.monotonic() - started:.1f} s")
    if arguments.junit:
        _save(Path(arguments.junit), junit_report(outcomes))
    return 1 if failed else 0


def _lacks_a_sandbox(path: Path) -> bool:
    with suppress(TranscriptError):  # It fails when its turn comes.
        return probe().mechanism == "none" and load_transcript(path).header.needs_sandbox
    return False


async def _check(transcript: Transcript, launcher: Launcher, timeout: float) -> None:
    await Runner(transcript, launcher, timeout).run()


def _launcher(command: str | None) -> AbstractContextManager[Launcher]:
    if command is None:
        return Forker()
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidParamsError("--server", f"{error}.") from None
    if not words or not (program := shutil.which(os.path.expanduser(words[0]))):  # noqa: PTH111
        raise InvalidParamsError("--server", f"{command!r} does not start with a program.")
    # The server runs in a scratch folder, where the likes of `node server.js` would be lost.
    rest = [str(absolute(word)) if os.path.isfile(word) else word for word in words[1:]]  # noqa: PTH113
    return nullcontext(ServerCommand([str(absolute(program)), *rest]))


def _save(path: Path, report: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(report)
    except OSError as error:
        raise StorageFailedError(path, error) from error


async def run_suite(
    paths: Sequence[Path],
    run: Callable[[Transcript], Awaitable[None]],
    jobs: int,
    on_outcome: Callable[[TranscriptOutcome], None],
) -> list[TranscriptOutcome]:
    """Runs the transcripts, `jobs` at a time, and returns their outcomes in the paths' order.

    One that fails does not stop the rest. `on_outcome` is called as each ends.
    """
    outcomes: dict[int, TranscriptOutcome] = {}
    remaining = iter(enumerate(paths))

    async def work() -> None:
        for index, path in remaining:
            started, problem = time.monotonic(), None
            try:
                await run(load_transcript(path))
            except TranscriptError as error:
                problem = error.message
            outcomes[index] = TranscriptOutcome(path, time.monotonic() - started, problem)
            on_outcome(outcomes[index])

    async with anyio.create_task_group() as workers:
        for _ in range(min(jobs, len(paths))):
            workers.start_soon(work)
    return [outcomes[index] for index in range(len(paths))]
