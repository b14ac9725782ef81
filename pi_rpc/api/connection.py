"""Declares methods, and takes each request from its arrival through its handler to its response.

Every dialect has a table of `Method`s and a `Frontend`, and builds one `Connection` from them.
"""

import logging
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeAlias

from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint
from pydantic import ValidationError
from typing_extensions import TypeVar

from pi_rpc.api.admission import Access, Admission, Scope, Ticket
from pi_rpc.api.backlog import Backlog
from pi_rpc.api.params import Params, SessionParams
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import OpenSessions, Startup
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.frontend import Frontend
from pi_rpc.types.errors import (
    AbortedError,
    InternalError,
    InvalidRequestError,
    MethodNotFoundError,
    PiRpcError,
    describe_exception,
    invalid_params,
)
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record

logger = logging.getLogger(__name__)

FrontendT_co = TypeVar("FrontendT_co", bound=Frontend, default=Frontend, covariant=True)

Result: TypeAlias = Record | JsonObject | bytes | None
"""What a handler returns. Bytes are JSON already, and only pi's dialect takes them."""
Handler: TypeAlias = Callable[["Call[Any]", Any], Awaitable[Result]]
Respond: TypeAlias = Callable[[Result | PiRpcError], None]

# At shutdown, how long requests that were already received may wait for their turn.
_LAST_ADMISSION = 0.7


@dataclass(frozen=True)
class Method:
    """A row of a method table. The handler's docstring describes it."""

    name: str
    params: type[Params]
    result: type[Record] | None
    errors: Sequence[type[PiRpcError]]
    access: Access
    handler: Handler
    scope: Scope = "session"


def method(
    name: str,
    access: Access = "write",
    *,
    scope: Scope = "session",
    errors: Sequence[type[PiRpcError]] = (),
) -> Callable[[Handler], Method]:
    """Makes a `Method` of a handler, whose annotations give the params and the result."""

    def build(handler: Handler) -> Method:
        types = handler.__annotations__
        return Method(name, types["params"], types["return"], errors, access, handler, scope)

    return build


def method_table(*namespaces: Mapping[str, object]) -> dict[str, Method]:
    """Returns the methods that some modules define, by name and in the order of their source."""
    return {
        each.name: each
        for names in namespaces
        for each in names.values()
        if isinstance(each, Method)
    }


class Call(Generic[FrontendT_co]):
    """One request. It keeps its place in line until it is answered or calls `let_others_in`."""

    def __init__(self, connection: "Connection[FrontendT_co]", ticket: Ticket) -> None:
        self.connection = connection
        self.ticket = ticket
        self.frontend = connection.frontend
        self.sessions = connection.sessions
        self.signal = ticket.signal
        """Is aborted if the request is cancelled."""

    async def session(self) -> AgentSession:
        """Returns the session that the request addresses."""
        session = await self.sessions.get(self.ticket.session_id)
        self.connection.admission.settle_on(self.ticket, session)
        self.stop_if_cancelled()
        return session

    def let_others_in(self) -> None:
        """Leaves the line. The next request starts no sooner than this one next yields."""
        self.connection.admission.leave(self.ticket)

    def let_session_go_on(self) -> None:
        """Stops holding up the session addressed, once another is being opened beside it."""
        self.connection.admission.leave_session(self.ticket)

    def stop_if_cancelled(self) -> None:
        if self.signal.aborted:
            raise AbortedError("The request was cancelled before it took effect.")


class Connection(Generic[FrontendT_co]):
    """Serves the requests of one client."""

    def __init__(
        self,
        methods: Mapping[str, Method],
        frontend: FrontendT_co,
        admission: Admission,
        drain: Callable[[], Awaitable[None]],
        factory: SessionFactory,
        startup: Startup,
        tasks: TaskGroup,
    ) -> None:
        self.methods = methods
        self.frontend = frontend
        self.admission = admission
        self.sessions = OpenSessions(factory, startup, frontend, tasks)
        self.backlog = Backlog(tasks)
        self._drain = drain

    @property
    def closing(self) -> bool:
        return self.admission.closing.aborted

    def dispatch(self, name: str, raw_params: object, respond: Respond, id: Hashable) -> None:
        """Takes a request in and returns at once. One call of `respond` will succeed."""
        try:
            method, params = self._check(name, raw_params)
        except PiRpcError as error:
            respond(error)
            return
        if name == "shutdown":
            self.admission.closing.abort()
        ticket = self._ticket(id, method, params)
        self.admission.join(ticket)
        serve = partial(self._serve, Call(self, ticket), method, params, respond)
        self.backlog.start(ticket, serve, reads_documents=bool(getattr(params, "attachments", ())))

    async def shut_down(self, asking: Ticket | None = None) -> None:
        """Answers what was received, aborts what runs, and closes every session."""
        self.admission.closing.abort()
        if self.backlog.start_all():
            await checkpoint()  # They get the first step that any earlier request has had.
        for session in self.sessions.sessions:
            session.lifecycle.begin_closing()  # A run may fail first, for want of the client.
        await self.admission.empty_the_line(_LAST_ADMISSION)
        await self.sessions.close_all()
        await self.admission.wait_until_answered(but=asking)

    def _check(self, name: str, raw_params: object) -> tuple[Method, Params]:
        if self.closing:
            raise InvalidRequestError("The server is shutting down. Send exit.")
        if name not in self.methods:
            raise MethodNotFoundError(f"There is no method '{name}'. initialize lists the methods.")
        try:
            return self.methods[name], self.methods[name].params.model_validate(raw_params)
        except ValidationError as error:
            raise invalid_params(error) from None

    def _ticket(self, id: Hashable, method: Method, params: Params) -> Ticket:
        replaces_session = method.scope == "beside" and not getattr(params, "keep_open", True)
        return Ticket(
            id,
            method.access,
            "switch" if replaces_session else method.scope,
            self.sessions,
            session_id=getattr(params, "session_id", None),
            reference=getattr(params, "session", None) or getattr(params, "stored_id", None),
            is_session_work=method.access == "write" and isinstance(params, SessionParams),
        )

    async def _serve(self, call: Call, method: Method, params: Params, respond: Respond) -> None:
        with self.admission.serving(call.ticket):
            try:
                await self._wait_until_ready(call)
                respond(await method.handler(call, params))  # Raises if JSON cannot hold it.
                logger.info("%s: done", method.name)
            except PiRpcError as error:
                logger.info("%s: %s", method.name, error)
                respond(error)
            except Exception as error:
                logger.exception("%s failed", method.name)
                respond(InternalError(f"{method.name} failed: {describe_exception(error)}"))

    async def _wait_until_ready(self, call: Call) -> None:
        ticket = call.ticket
        await self.admission.wait_for_turn(ticket)
        with call.signal.scope():
            if ticket.access != "urgent":
                await self._drain()  # A client that does not read cannot pile up output.
            if ticket.is_session_work and (session := self.sessions.peek(ticket.session_id)):
                await session.phases.wait_for_aborted_work()
        call.stop_if_cancelled()
