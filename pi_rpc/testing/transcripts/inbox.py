"""A server's messages, from their arrival until a line of the transcript accounts for them."""

from collections.abc import Collection
from itertools import count

from pi_rpc.testing.transcripts import traffic
from pi_rpc.testing.transcripts.format import Expect, Traffic
from pi_rpc.testing.transcripts.patterns import INCLUDES, Variables
from pi_rpc.testing.transcripts.server_process import ServerProcess
from pi_rpc.testing.transcripts.wording import DepartureError, mismatch, shown
from pi_rpc.types.jsonio import JsonObject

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
        if traffic.event_type(message) not in self._ignored:
            self._waiting[next(self._numbers)] = message

    async def expect(self, step: Expect) -> None:
        pattern = step.expect
        if traffic.event_type(pattern) in self._ignored:
            return
        if isinstance(pattern, dict) and traffic.delta_holder(pattern):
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
        wanted, joined = str(self._variables.fill(traffic.delta_holder(pattern)["delta"])), ""
        while len(joined) < len(wanted):
            number = await self._next_in_lane(pattern)
            message = self._waiting[number]
            delta = traffic.delta_holder(message).get("delta")
            if delta is None:
                problem = f"These deltas end early, after {shown(joined)}."
                differences = self._variables.match(pattern, message)
                raise mismatch(problem if joined else _ANOTHER_MESSAGE, differences, message)
            piece = delta[: len(wanted) - len(joined)]
            is_right = wanted.startswith(piece, len(joined))
            joined += piece
            so_far = wanted if is_right else joined
            if differences := self._variables.match(pattern, traffic.with_delta(message, so_far)):
                raise mismatch(_ANOTHER_MESSAGE, differences, message)
            if piece == delta:
                del self._waiting[number]
            else:
                self._waiting[number] = traffic.with_delta(message, delta[len(piece) :])

    async def _next_in_lane(self, pattern: Traffic) -> int:
        while True:
            for number, message in self._waiting.items():
                if traffic.is_in_lane(pattern, message, self._variables):
                    return number
            await self._server.more()

    def _check_overtakers(self, number: int, message: Traffic) -> None:
        for other_number, other in self._waiting.items():
            if other_number > number:
                break
            if promise := traffic.broken_promise(message, other, self._request_of(other)):
                raise DepartureError(f"{promise} This came too early: {shown(other)}")

    def _request_of(self, response: Traffic) -> JsonObject | None:
        """With its `sessionId` filled in, if there is only one that it can mean."""
        request = self._requests.get(repr(traffic.dig(response, "id")))
        sessions = list(self._server.seqs.last)
        if request and len(sessions) == 1:
            return {**request, "params": {"sessionId": sessions[0]}}
        return request


def for_any_order(pattern: Traffic, message: Traffic) -> object:
    """The responses of a batch may come in any order."""
    are_batches = isinstance(pattern, list) and isinstance(message, list)
    return {INCLUDES: pattern} if are_batches and len(pattern) == len(message) else pattern
