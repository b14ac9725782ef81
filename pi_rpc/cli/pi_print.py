"""pi's `-p` and `--mode json` send the messages of the command line in turn, and exit."""

import signal
import sys
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import anyio

from pi_rpc.cli.arguments import Arguments
from pi_rpc.cli.piped_input import PipedInput
from pi_rpc.cli.session_setup import factory_for, start_logging, startup_for
from pi_rpc.cli.terminal import STOPPED_BY, complain, one_line, plain
from pi_rpc.launch import make_sdk_imports_lazy
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import OpenSessions, Startup
from pi_rpc.server.outbox import Outbox
from pi_rpc.server.pi_lines.event_relay import EventRelay
from pi_rpc.server.serve import leave
from pi_rpc.server.stdio import PrivateStdio
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.abort import background_tasks
from pi_rpc.types.errors import InvalidParamsError, PiRpcError
from pi_rpc.types.events import AgentSettled, SessionEvent
from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.messages import ANSWER_CUT_OFF, AssistantMessage, ImageBlock
from pi_rpc.workspace.charsets import decode_text, detect_charset
from pi_rpc.workspace.images import ImageError, fit_image, image_format
from pi_rpc.workspace.locations import absolute

_LAST_WRITE_SECONDS = 1.0


@dataclass(frozen=True)
class _Request:
    """Holds what the command line and standard input ask for."""

    piped: str
    files: str
    images: Sequence[ImageBlock]
    messages: Sequence[str]
    as_json: bool


def main(arguments: Arguments) -> NoReturn:
    if arguments.record:
        raise InvalidParamsError("--record", "records our own protocol only. Use `pi-rpc run`.")
    make_sdk_imports_lazy()
    start_logging(arguments.log_file)
    files, images = _read_files(arguments.paths)
    piped = anyio.run(PipedInput().read).strip()
    request = _Request(piped, files, images, arguments.text, arguments.json)
    startup, is_terminal = startup_for(arguments), sys.stdout.isatty()
    with factory_for(arguments) as factory:
        stdio = PrivateStdio()
        printer = _Printer(stdio, request, is_terminal=is_terminal)
        leave(stdio, None, anyio.run(printer.run, factory, startup))


def _read_files(names: Sequence[str]) -> tuple[str, list[ImageBlock]]:
    """Returns the files' text, marked up as pi's front ends expect to find it, and the images."""
    text, images = "", []
    for name in names:
        path = absolute(name)
        try:
            data = path.read_bytes()
            if charset := data and detect_charset(data):
                text += f'<file name="{path}">\n{decode_text(data, charset)}\n</file>\n'
            elif image_format(data):
                images.append(fit_image(data, resize=False))
                text += f'<file name="{path}"></file>\n'
            elif data:
                raise InvalidParamsError(f"@{name}", "it is neither text nor an image.")
        except OSError as error:
            raise InvalidParamsError(f"@{name}", f"{error.strerror}.") from None
        except ImageError as error:
            raise InvalidParamsError(f"@{name}", str(error)) from None
    return text, images


class _Printer(Frontend):
    """Stands for a script, which answers no question. All but the result goes to stderr."""

    def __init__(self, stdio: PrivateStdio, request: _Request, *, is_terminal: bool) -> None:
        self._stdio = stdio
        self._request = request
        self._is_terminal = is_terminal
        self._outbox = Outbox(stdio.write)
        self._reply: AssistantMessage | None = None
        self._settled: AgentSettled | None = None
        self._stopped_by: int | None = None

    @property
    def ends_aborts_with_reply(self) -> bool:
        return True

    def follow(self, session: AgentSession) -> None:
        session.subscribe(self._note)
        if self._request.as_json:
            self._outbox.send(encode_json(session.session_manager.header))
            relay = EventRelay(self._outbox.send, notify=lambda _, message: complain(message))
            session.subscribe(relay, drain=self._outbox.drain)

    async def run(self, factory: SessionFactory, startup: Startup) -> int:
        """Returns the exit status. Whatever ends the work, the session is stored and closed."""
        status, work = 1, anyio.CancelScope()
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async with background_tasks() as tasks:
                tasks.start_soon(self._stop_on, signals, work)
                tasks.start_soon(self._write, work)
                sessions = OpenSessions(factory, startup, self, tasks)
                try:
                    with work:
                        await self._send_all(await sessions.get(None))
                        status = await self._conclude()
                except PiRpcError as error:
                    complain(error.message)
                finally:
                    await sessions.close_all()
                with anyio.move_on_after(_LAST_WRITE_SECONDS):
                    await self._outbox.drain(down_to=0)
        return STOPPED_BY + self._stopped_by if self._stopped_by else status

    async def _send_all(self, session: AgentSession) -> None:
        request = self._request
        first, *rest = request.messages or [""]
        parts = (request.piped, session.workspace.redact(request.files) + first)
        images = request.images
        for text in filter(str.strip, ["\n\n".join(filter(None, parts)), *rest]):
            await session.submit(text, images=images)
            await session.wait_for_idle()
            images = ()

    async def _conclude(self) -> int:
        reply, settled = self._reply, self._settled
        await self._outbox.drain(down_to=0)
        if self._request.as_json or settled is None:
            return 0  # As in pi, the events are what tells of a failure.
        if settled.outcome != "completed" or reply is None:
            complain(settled.error.message if settled.error else "The run was aborted.")
            return 1
        text = "".join(f"{each['text']}\n" for each in reply["content"] if each["type"] == "text")
        try:
            await self._stdio.write(
                (plain(text) if self._is_terminal else text).encode(errors="replace")
            )
        except OSError:
            return STOPPED_BY + signal.SIGPIPE
        if reply["stopReason"] == "length":
            complain(ANSWER_CUT_OFF)
            return 1
        return 0

    def _note(self, event: SessionEvent) -> None:
        if event.type == "message_end" and event.message["role"] == "assistant":
            self._reply = event.message
        elif event.type == "agent_settled":
            self._settled = event
            for call in event.refused or ():
                complain(one_line(f"Refused: {call.title}. {call.reason}"))
        elif event.type == "extension_error":
            complain(event.summary())
        elif (event.type == "diagnostic" or event.type == "notice") and not self._request.as_json:
            complain(event.message)

    async def _write(self, work: anyio.CancelScope) -> None:
        await self._outbox.run()
        self._stopped_by = signal.SIGPIPE  # The agent must not go on with nobody watching.
        work.cancel()

    async def _stop_on(self, signals: AsyncIterator[int], work: anyio.CancelScope) -> None:
        async for number in signals:
            if self._stopped_by:  # An extension may be holding up the close.
                leave(self._stdio, None, STOPPED_BY + number)
            self._stopped_by = number
            work.cancel()
