"""Running many transcripts at once. One that fails does not stop the rest."""

import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import anyio

from pi_rpc.testing.transcripts.junit import Outcome
from pi_rpc.testing.transcripts.loading import Transcript, TranscriptError, load_transcript


async def run_suite(
    paths: Sequence[Path],
    run: Callable[[Transcript], Awaitable[None]],
    jobs: int,
    on_outcome: Callable[[Outcome], None],
) -> list[Outcome]:
    """`on_outcome` hears of each as it ends. The result is in the order of the paths."""
    outcomes: dict[int, Outcome] = {}
    remaining = iter(enumerate(paths))

    async def work() -> None:
        for index, path in remaining:
            started, problem = time.monotonic(), None
            try:
                await run(load_transcript(path))
            except TranscriptError as error:
                problem = error.message
            outcomes[index] = Outcome(path, time.monotonic() - started, problem)
            on_outcome(outcomes[index])

    async with anyio.create_task_group() as workers:
        for _ in range(min(jobs, len(paths))):
            workers.start_soon(work)
    return [outcomes[index] for index in range(len(paths))]
