"""What a method is, and what its handler is given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pi_rpc.api.admission import Access, Place
from pi_rpc.api.event_stream import EventStream
from pi_rpc.api.params import Params
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.errors import AbortedError, PiRpcError
from pi_rpc.types.records import Record

if TYPE_CHECKING:
    from pi_rpc.api.connection import Connection

ParamsT = TypeVar("ParamsT", bound=Params)
ResultT = TypeVar("ResultT", bound=Record | None)


class Call:
    """One request. It holds admission until it is answered or calls `let_others_in`."""

    def __init__(self, connection: "Connection", place: Place) -> None:
        self.connection = connection
        self.place = place
        self.sessions = connection.sessions
        self.signal = place.signal
        """Aborted if the request is cancelled."""
        self.opened: list[EventStream] = []
        """The streams of the sessions that it opened, which wait for its response."""

    async def session(self) -> AgentSession:
        session = await self.sessions.get(self.place.session_id)
        self.stop_if_cancelled()
        return session

    def let_others_in(self) -> None:
        """The next request starts no sooner than this one next yields."""
        self.connection.admit_next(self)

    def stop_if_cancelled(self) -> None:
        if self.signal.aborted:
            raise AbortedError("The request was cancelled before it took effect.")


@dataclass(frozen=True)
class Method:
    """A row of the method table. The handler's docstring describes it."""

    name: str
    params: type[Params]
    result: type[Record] | None
    errors: Sequence[type[PiRpcError]]
    access: Access
    handler: Callable[[Call, Any], Awaitable[Record | None]]
    at_once: Callable[[AgentSession], Record] | None = None
    """Gives what the handler would, without a task, when no other request is in hand."""


def method(
    name: str,
    access: Access = "write",
    *,
    errors: Sequence[type[PiRpcError]] = (),
    at_once: Callable[[AgentSession], Record] | None = None,
) -> Callable[[Callable[[Call, ParamsT], Awaitable[ResultT]]], Method]:
    """Make a `Method` of a handler. Its annotations give the params and the result."""

    def build(handler: Callable[[Call, ParamsT], Awaitable[ResultT]]) -> Method:
        types = handler.__annotations__
        return Method(name, types["params"], types["return"], errors, access, handler, at_once)

    return build
