"""Playing the client's side of a transcript against a server."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio

from pi_rpc.server.framing import frame_message
from pi_rpc.testing.model import ScriptedModel
from pi_rpc.testing.script import ScriptError, parse_script
from pi_rpc.testing.transcripts import format
from pi_rpc.testing.transcripts.format import Step
from pi_rpc.testing.transcripts.inbox import Inbox
from pi_rpc.testing.transcripts.loading import Transcript, TranscriptError, as_written
from pi_rpc.testing.transcripts.patterns import Variables
from pi_rpc.testing.transcripts.scratch import Scratch, bytes_of
from pi_rpc.testing.transcripts.server_process import Launcher, ServerProcess
from pi_rpc.testing.transcripts.traffic import with_version
from pi_rpc.testing.transcripts.wording import DepartureError, shown
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.tasks import background_tasks

DEFAULT_TIMEOUT = 20.0
_LOG_TAIL_BYTES = 2000
_LEFTOVERS_SHOWN = 3


class Runner:
    """Runs once. `timeout` is the number of seconds that any one line may take."""

    def __init__(
        self, transcript: Transcript, launcher: Launcher, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.transcript = transcript
        self._launcher = launcher
        self._timeout = timeout
        self._unsent = b""

    async def run(self) -> None:
        """Raises `TranscriptError` at the first line that does not hold."""
        line = 1
        async with self._staged():
            try:
                self._scratch.lay_out(self.transcript.header, self.variables)
                await self._start_server(self.transcript.header.flags)
                for line, step in self.transcript.steps:  # noqa: B007 - the handler names it.
                    await self._take_in_time(step)
            except (DepartureError, ScriptError) as error:
                problem = "\n".join([str(error), *self._clues()])
                raise TranscriptError(self.transcript.path, line, problem) from None

    def make_inbox(self, server: ServerProcess) -> Inbox:
        return Inbox(server, self.variables, self.transcript.header.ignore)

    async def take(self, step: Step) -> None:
        if not isinstance(step, format.Send | format.Raw | format.Note):
            unsent, self._unsent = self._unsent, b""
            await self._server.write(unsent)
        match step:
            case format.Send():
                message = with_version(self.variables.fill(step.send))
                self._inbox.sent(message)
                self._unsent += frame_message(encode_json(message), self.transcript.header.framing)
            case format.Raw():
                self._unsent += bytes_of(step.raw)
            case format.Expect():
                await self._inbox.expect(step)
            case format.Reached():
                await self._await_gate(step.reached)
            case format.Open():
                self._model.open(step.open)
            case format.Close():
                self._server.end_input()
            case format.Exit():
                await self._expect_exit(step.exit)
            case format.FileCheck():
                self._scratch.check(step, self.variables)

    @asynccontextmanager
    async def _staged(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as self._stack:
            folder = tempfile.TemporaryDirectory(prefix="pi-rpc-", ignore_cleanup_errors=True)
            self._scratch = Scratch(Path(self._stack.enter_context(folder)))
            self._log = self._scratch.root / "stderr"
            self._log.touch()
            self.variables = Variables(self._scratch.places)
            script = self.variables.fill(as_written(self.transcript.header.script))
            self._model = ScriptedModel.from_script(parse_script(script, "script"))
            self._stack.enter_context(self._model)
            self._stack.callback(self._model.problems.clear)  # `_expect_exit` reports them.
            self.variables.values["modelUrl"] = self._model.base_url
            yield

    async def _start_server(self, flags: Sequence[str]) -> None:
        header = self.transcript.header
        self._server = server = ServerProcess(header.framing)
        self._inbox = self.make_inbox(server)
        self._stack.push_async_callback(server.aclose)
        env = self._scratch.environment(self._model.environment | self.variables.fill(header.env))
        flags = self.variables.fill(list(flags))
        await server.start(self._launcher, flags, self._scratch.project, env, self._log)
        tasks = await self._stack.enter_async_context(background_tasks())
        tasks.start_soon(server.read, self._inbox.add)

    async def _take_in_time(self, step: Step) -> None:
        with anyio.move_on_after(self._timeout) as waiting:
            await self.take(step)
        if waiting.cancelled_caught:
            others = self._inbox.leftovers()[:_LEFTOVERS_SHOWN]
            waited = f"Waited {self._timeout:g} s in vain for {shown(as_written(step))}"
            raise DepartureError("\n".join([waited, *(f"It did send {shown(m)}" for m in others)]))
        if isinstance(step, format.Restart):
            if not step.keep_running:
                await self._server.kill()
            await self._start_server(step.restart)

    async def _await_gate(self, gate: str) -> None:
        """A server that has failed will never get there, so that is not waited out."""
        with anyio.CancelScope() as waiting:
            async with background_tasks() as tasks:
                tasks.start_soon(self._server.call_on_failure, waiting.cancel)
                await self._model.reached(gate)
        if waiting.cancelled_caught:
            await self._server.more()

    async def _expect_exit(self, expected: int) -> None:
        status = await self._server.exit_status()
        self._inbox.require_empty()
        if status != expected:
            raise DepartureError(f"The server exited with status {status}, not {expected}.")
        if self._model.problems:
            raise DepartureError("The server made a request of the model that it should not.")

    def _clues(self) -> list[str]:
        clues = [f"The model refused {problem}" for problem in self._model.problems]
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_TAIL_BYTES))
            said = log.read(_LOG_TAIL_BYTES).decode(errors="replace").strip()
        return [*clues, f"Its standard error ends:\n{said}"] if said else clues
