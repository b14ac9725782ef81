"""pi's dialect, in which each line is a command that is dispatched and answered once."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from anyio.abc import TaskGroup

from pi_rpc.api.admission import Admission
from pi_rpc.api.connection import Connection, Method, Result, method, method_table
from pi_rpc.api.jsonrpc import Id, Refusal, id_in
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.server.outbox import Outbox
from pi_rpc.server.pi_lines import history_commands, run_commands, state_commands, switch_commands
from pi_rpc.server.pi_lines.pi_frontend import Fields, PiCall, PiFrontend
from pi_rpc.types.errors import AbortedError, MethodNotFoundError, ParseError, PiRpcError
from pi_rpc.types.jsonio import JsonObject, decode_json, encode_json

logger = logging.getLogger(__name__)


def _once_settled(command: Method) -> Method:
    """Returns a command that waits, if it comes between a run's last `agent_end` and its end."""

    async def handle(call: PiCall, params: Fields) -> Result:
        with call.signal.scope():
            await call.frontend.events.run.wait_until_settled()
        call.stop_if_cancelled()
        return await command.handler(call, params)

    if command.access == "urgent":
        return command
    # No command names a session, so they all stand in one line.
    return replace(command, handler=handle, scope="connection")


_TABLE = method_table(*map(vars, (run_commands, switch_commands, state_commands, history_commands)))
COMMANDS = {name: _once_settled(command) for name, command in _TABLE.items()}


@method("initialize", scope="connection")
async def _open_first_session(call: PiCall, params: Fields) -> None:
    await call.session()


class PiDialect:
    def __init__(
        self,
        outbox: Outbox,
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
        on_exit: Callable[[int], None],
    ) -> None:
        admission, first = Admission(), _open_first_session
        frontend = PiFrontend(outbox, admission)
        methods = COMMANDS | {first.name: first}
        self.connection = Connection(
            methods, frontend, admission, outbox.drain, factory, startup, tasks
        )
        self._outbox = outbox
        self._on_exit = on_exit
        # pi has no handshake: its session opens as it starts.
        self.connection.dispatch(first.name, {}, self._opened, None)

    def receive(self, frame: bytes | Refusal) -> None:
        """Takes in one frame. This never waits for a handler."""
        if isinstance(frame, Refusal):
            self._respond(frame.id, "parse", frame.error)
            return
        record = _parse(frame)
        if isinstance(record, PiRpcError):
            self._respond(None, "parse", record)
            return
        id, name = id_in(record), record.get("type")
        if not isinstance(name, str):
            self._respond(id, "parse", ParseError('"type" must be the name of a command.'))
        elif name == "extension_ui_response":
            self.connection.frontend.pending.take_response(id, record)
        elif name in COMMANDS:
            respond = self._outbox.owing(partial(self._respond, id, name))
            self.connection.dispatch(name, {**record, "id": id}, respond, name)
        else:
            self._respond(id, name, MethodNotFoundError(f"Unknown command: {name}"))

    def turn_away(self, frame: bytes | Refusal, error: PiRpcError) -> None:
        """Answers a command with the error. This touches nothing of the event loop."""
        record = _parse(frame) if isinstance(frame, bytes) else None
        if not isinstance(record, dict) or not isinstance(name := record.get("type"), str):
            self.receive(frame)  # It is only answered.
        elif name != "extension_ui_response":
            self._respond(id_in(record), name, error)

    def _opened(self, outcome: Result | PiRpcError) -> None:
        if isinstance(outcome, PiRpcError):
            logger.error("%s", outcome.message)
            # The end of input may cut the start short, which is no failure.
            self._on_exit(0 if isinstance(outcome, AbortedError) and self.connection.closing else 1)

    def _respond(self, id: Id, command: str, outcome: Result | PiRpcError) -> None:
        response: JsonObject = {} if id is None else {"id": id}
        response |= {"type": "response", "command": command, "success": True}
        if isinstance(outcome, PiRpcError):
            response |= {"success": False, "error": outcome.message}
        line = encode_json(response)
        if isinstance(outcome, bytes | dict):
            data = outcome if isinstance(outcome, bytes) else encode_json(outcome)
            line = b'%b,"data":%b}' % (line.removesuffix(b"}"), data)
        self._outbox.send(line)


def _parse(frame: bytes) -> JsonObject | PiRpcError:
    try:
        record = decode_json(frame)
    except ValueError as error:
        return ParseError(f"The line is not JSON in UTF-8: {error}")
    return record if isinstance(record, dict) else ParseError("A command must be a JSON object.")
