"""The place where a session works: a root, its files, and the one way to start a process."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Protocol

import anyio
import anyio.lowlevel

from pi_rpc.workspace.disk_files import DiskFiles, Files
from pi_rpc.workspace.processes import REAP_SECONDS, Process, registry


class Environment(Protocol):
    @property
    def root(self) -> Path: ...

    @property
    def files(self) -> Files: ...

    def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        variables: Mapping[str, str],
        timeout: float | None = None,
        stdio: Sequence[int] = (),
        keep_jobs: bool = False,
    ) -> AbstractAsyncContextManager[Process]:
        """Runs a command to its end. If the block is cancelled or raises, it is killed whole.

        `stdio` are pipes for its stdin and stdout; with them, its output is stderr alone. The
        background jobs that it leaves end with it, or with `keep_jobs` last until `close`.
        """

    def jobs(self) -> list[Process]:
        """Returns the commands that have ended and left background jobs running."""

    def close(self) -> None:
        """Ends every command and job."""


class LocalEnvironment:
    """This machine, with all the user's rights. Writes in place are recorded in `agent_dir`."""

    def __init__(self, root: Path, agent_dir: Path | None = None) -> None:
        self.root = root
        self.files = DiskFiles(agent_dir)
        self._running: set[Process] = set()
        self._lingering: set[Process] = set()
        self._on_close: list[Callable[[], None]] = []

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        variables: Mapping[str, str],
        timeout: float | None = None,
        stdio: Sequence[int] = (),
        keep_jobs: bool = False,
    ) -> AsyncIterator[Process]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        process = Process(registry.spawn(argv, cwd, variables, stdio), timeout)
        # A key's command may start an agent, as gpg does, which is the user's to keep.
        async with self.owning(process, keep_jobs=keep_jobs, spare_daemons=not stdio):
            yield process

    @asynccontextmanager
    async def owning(
        self, process: Process, *, keep_jobs: bool, spare_daemons: bool = False
    ) -> AsyncIterator[None]:
        """Sees a process to its end as `spawn` does, whoever started it."""
        self._running.add(process)
        try:
            yield
            await process.wait()
        except BaseException:
            process.kill()
            try:
                with anyio.move_on_after(REAP_SECONDS, shield=True):
                    await process.wait()
            finally:
                process.release()
            raise
        else:
            if keep_jobs:
                self._lingering.add(process)
                process.linger(lambda: self._lingering.discard(process))
            else:
                process.kill(spare_daemons=spare_daemons)
                process.release()
        finally:
            self._running.discard(process)

    def jobs(self) -> list[Process]:
        return [each for each in self._lingering if each.is_alive]

    def on_close(self, close: Callable[[], None]) -> None:
        """Has the next `close` call this, once the commands are dead."""
        self._on_close.append(close)

    def close(self) -> None:
        for process in self._running:
            process.kill()
        while self._lingering:
            process = self._lingering.pop()
            process.kill()
            process.release()
        while self._on_close:
            self._on_close.pop()()
