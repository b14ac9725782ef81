"""`pi-rpc conformance`: check a server against transcripts."""

import os
import shlex
import shutil
import textwrap
import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import count
from pathlib import Path

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.terminal import plain
from pi_rpc.testing.forker import Forker
from pi_rpc.testing.transcripts.junit import Outcome, junit_report
from pi_rpc.testing.transcripts.loading import Transcript, find_transcripts, shipped_suite
from pi_rpc.testing.transcripts.runner import DEFAULT_TIMEOUT, Runner
from pi_rpc.testing.transcripts.server_process import Command, Launcher
from pi_rpc.testing.transcripts.suite import run_suite
from pi_rpc.testing.transcripts.update import update
from pi_rpc.types.errors import InvalidParamsError, StorageFailedError
from pi_rpc.workspace.locations import absolute

_MOST_JOBS = 8


def main(arguments: Arguments) -> int:
    if arguments.update and not arguments.paths:
        raise InvalidParamsError("--update", "rewrites files, so name them.")
    paths = find_transcripts([Path(each) for each in arguments.paths] or [shipped_suite()])
    jobs = arguments.jobs or min((os.cpu_count() or 1) + 1, _MOST_JOBS)
    numbers, started = count(1), time.monotonic()

    def report(outcome: Outcome) -> None:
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
    return nullcontext(Command([str(absolute(program)), *rest]))


def _save(path: Path, report: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(report)
    except OSError as error:
        raise StorageFailedError(path, error) from error
