"""Plays the client's side of a transcript against a server, and checks what comes back."""

import tempfile
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path

import anyio

from pi_rpc.server.framing import frame_message
from pi_rpc.testing.model import ScriptedModel
from pi_rpc.testing.script import ScriptError, parse_script
from pi_rpc.testing.transcripts import format, ordering
from pi_rpc.testing.transcripts.format import (
    Expect,
    Step,
    Traffic,
    Transcript,
    TranscriptError,
    as_written,
)
from pi_rpc.testing.transcripts.ordering import with_version
from pi_rpc.testing.transcripts.patterns import INCLUDES, DepartureError, Variables, mismatch, shown
from pi_rpc.testing.transcripts.server_process import Launcher, Scratch, ServerProcess, bytes_of
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.jsonio import JsonObject, encode_json

_ANOTHER_MESSAGE = "The server sent something else."


class Inbox:
    def __init__(
        self, server: ServerProcess, variables: Variables, ignored: Collection[str]
    ) -> None:
        self._server = server
        self._variables = variables
        self._ignored = ignored
        self._numbers = count()
        self._waiting: dict[int, Traffic] = {}
        self._requests: dict[str, JsonObject] = {}

    def sent(self, message: Traffic) -> None:
        if isinstance(message, dict) and "method" in message:
            self._requests[repr(message.get("id"))] = message

    def add(self, message: Traffic) -> None:
        if ordering.event_type(message) not in self._ignored:
            self._waiting[next(self._numbers)] = message

    async def expect(self, step: Expect) -> None:
        pattern = step.expect
        if ordering.event_type(pattern) in self._ignored:
            return
        if isinstance(pattern, dict) and ordering.delta_holder(pattern):
            await self._expect_deltas(pattern)
            return
        number = await self._next_in_lane(pattern)
        message = self._waiting.pop(number)
        if differences := self._variables.match(for_any_order(pattern, message), message):
            raise mismatch(_ANOTHER_MESSAGE, differences, message)
        self._check_overtakers(number, message)

    def require_empty(self) -> None:
        for message in self._waiting.values():
            raise DepartureError(
                f"The server sent a message that no line expects: {shown(message)}"
            )

    def leftovers(self) -> list[Traffic]:
        return list(self._waiting.values())

    async def _expect_deltas(self, pattern: JsonObject) -> None:
        """Take the pattern's text from the front of the deltas, however they were cut."""
        wanted, joined = str(self._variables.fill(ordering.delta_holder(pattern)["delta"])), ""
        while len(joined) < len(wanted):
            number = await self._next_in_lane(pattern)
            message = self._waiting[number]
            delta = ordering.delta_holder(message).get("delta")
            if delta is None:
                problem = f"These deltas end early, after {shown(joined)}."
                differences = self._variables.match(pattern, message)
                raise mismatch(problem if joined else _ANOTHER_MESSAGE, differences, message)
            piece = delta[: len(wanted) - len(joined)]
            is_right = wanted.startswith(piece, len(joined))
            joined += piece
            so_far = wanted if is_right else joined
            if differences := self._variables.match(pattern, ordering.with_delta(message, so_far)):
                raise mismatch(_ANOTHER_MESSAGE, differences, message)
            if piece == delta:
                del self._waiting[number]
            else:
                self._waiting[number] = ordering.with_delta(message, delta[len(piece) :])

    async def _next_in_lane(self, pattern: Traffic) -> int:
        """Returns the number of the message that the pattern stands for, once it has come.

        Sessions may start in any order, so a new one is known by its first message.
        """
        is_new = self._variables.is_unbound(ordering.session_of(pattern))
        is_new = is_new and not ordering.delta_holder(pattern)  # Those match only when joined.
        while True:
            others: list[object] = []
            for number, message in self._waiting.items():
                session = ordering.session_of(message)
                if session not in others and ordering.is_in_lane(pattern, message, self._variables):
                    if not is_new or self._variables.allows(pattern, message):
                        return number
                    others.append(session)
            await self._server.more()

    def _check_overtakers(self, number: int, message: Traffic) -> None:
        for other_number, other in self._waiting.items():
            if other_number > number:
                break
            if promise := ordering.broken_promise(message, other, self._request_of(other)):
                raise DepartureError(f"{promise} This came too early: {shown(other)}")

    def _request_of(self, response: Traffic) -> JsonObject | None:
        """Returns a response's request, with `sessionId` filled in if only one session is known."""
        request = self._requests.get(repr(ordering.dig(response, "id")))
        sessions = list(self._server.seqs.last)
        if request and len(sessions) == 1:
            return {**request, "params": {"sessionId": sessions[0]}}
        return request


def for_any_order(pattern: Traffic, message: Traffic) -> object:
    """Returns a pattern that takes the responses of a batch in any order."""
    are_batches = isinstance(pattern, list) and isinstance(message, list)
    return {INCLUDES: pattern} if are_batches and len(pattern) == len(message) else pattern


DEFAULT_TIMEOUT = 20.0
_LOG_TAIL_BYTES = 2000
_LEFTOVERS_SHOWN = 3


class Runner:
    """Runs one transcript, once. `timeout` is the number of seconds that any one line may take."""

    def __init__(
        self, transcript: Transcript, launcher: Launcher, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.transcript = transcript
        self._launcher = launcher
        self._timeout = timeout
        self._unsent = b""

    async def run(self) -> None:
        """Plays the transcript. Raises `TranscriptError` at the first line that does not hold."""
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
        """Waits until the model reaches the gate, or until the server fails and so never will."""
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
