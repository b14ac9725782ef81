"""Routes a client's JSON-RPC messages, for the native dialect and for ACP.

pygls's `JsonRPCProtocol` is not used. It drops bad JSON, batches and absent params, cancels with
`Task.cancel()`, which breaks through shields, and has no public way to replace its encoder.
"""

import logging
from collections.abc import Callable
from typing import TypeAlias

from pi_rpc.api.client_link import ClientLink
from pi_rpc.api.connection import Connection, Result
from pi_rpc.api.jsonrpc import Id, Refusal, id_in, parse_frame, response_to
from pi_rpc.server.outbox import Outbox
from pi_rpc.types.errors import MethodNotFoundError, PiRpcError
from pi_rpc.types.jsonio import JsonObject, encode_json
from pi_rpc.types.records import Record

logger = logging.getLogger(__name__)

_Send: TypeAlias = Callable[[bytes], None]

# The second is how clients of the Agent Client Protocol spell it.
_CANCEL_ID_FIELDS = {"$/cancelRequest": "id", "$/cancel_request": "requestId"}


class JsonRpcEndpoint:
    """Hands requests to the connection, and responses to the requests that wait for them."""

    def __init__(
        self,
        connection: Connection,
        link: ClientLink,
        outbox: Outbox,
        on_exit: Callable[[int], None],
    ) -> None:
        self.connection = connection
        self._link = link
        self._outbox = outbox
        self._on_exit = on_exit

    def receive(self, frame: bytes | Refusal) -> None:
        """Takes in one frame. This never waits for a handler."""
        parsed = parse_frame(frame) if isinstance(frame, bytes) else frame
        if isinstance(parsed, Refusal):
            self._miss_frame(frame)
        if isinstance(parsed, list):
            collect = self._collecting(sum(map(_is_answered, parsed)))
            for message in parsed:
                self._route(message, collect)
        else:
            self._route(parsed, self._outbox.send)

    def turn_away(self, frame: bytes | Refusal, error: PiRpcError) -> None:
        """Answers a frame's requests with the error. This touches nothing of the event loop."""
        parsed = parse_frame(frame) if isinstance(frame, bytes) else frame
        responses = [
            response_to(each.id, each.error)
            if isinstance(each, Refusal)
            else response_to(each["id"], error)
            for each in filter(_is_answered, parsed if isinstance(parsed, list) else [parsed])
        ]
        if responses:
            self._outbox.send(encode_json(responses if isinstance(parsed, list) else responses[0]))

    def _miss_frame(self, frame: bytes | Refusal) -> None:
        """Lets a dialect take note of a frame that could not be read."""

    def _response(self, id: Id, method: str, outcome: object) -> JsonObject:
        """Returns the response to a request. A dialect may spell errors in its own way."""
        return response_to(id, outcome)

    def _collecting(self, expected: int) -> _Send:
        responses: list[bytes] = []

        def collect(response: bytes) -> None:
            responses.append(response)
            if len(responses) == expected:
                self._outbox.send(b"[%b]" % b",".join(responses))

        return collect

    def _route(self, message: JsonObject | Refusal, send: _Send) -> None:
        if isinstance(message, Refusal):
            send(encode_json(response_to(message.id, message.error)))
            self._take_response({"id": message.id})  # It may be a malformed answer to us.
        elif "method" not in message:
            self._take_response(message)
        elif "id" in message:
            self._take_request(message["id"], message["method"], message.get("params"), send)
        else:
            self._take_notification(message["method"], message.get("params"))

    def _take_response(self, message: JsonObject) -> None:
        self.connection.backlog.start_all()  # The run that this lets go on must not miss a steer.
        self._link.pending.take_response(id_in(message), message)

    def _take_request(self, id: Id, method: str, params: object, send: _Send) -> None:
        def respond(outcome: Result | PiRpcError) -> None:
            plain = outcome.to_json() if isinstance(outcome, Record) else outcome
            send(encode_json(self._response(id, method, plain)))

        if self._take_control_message(method, params):
            respond(None)
        else:
            self.connection.dispatch(method, params, self._outbox.owing(respond), id)

    def _take_notification(self, method: str, params: object) -> None:
        def log_failure(outcome: Result | PiRpcError) -> None:
            # Editors send many notifications that mean nothing to us.
            if isinstance(outcome, PiRpcError) and not isinstance(outcome, MethodNotFoundError):
                logger.warning("The notification %s failed: %s", method, outcome.message)

        if not self._take_control_message(method, params) and not self.connection.closing:
            self.connection.dispatch(method, params, log_failure, object())

    def _take_control_message(self, method: str, params: object) -> bool:
        """Acts at once on a message that never waits in line, and returns whether it is one."""
        if method == "exit":
            self._on_exit(0 if self.connection.closing else 1)  # As in LSP.
        elif method in _CANCEL_ID_FIELDS:
            if (id := id_in(params, _CANCEL_ID_FIELDS[method])) is not None:
                self.connection.admission.cancel(id)
        else:
            return False
        return True


def _is_answered(message: JsonObject | Refusal) -> bool:
    return isinstance(message, Refusal) or ("method" in message and "id" in message)
