"""Requests take effect in order within a session, and no session waits for another.

A request stands in one or more lines, and starts when it is first in all of them. It leaves them
once it has claimed what it needs. There are three kinds of line:

- Each session has one for its requests.
- Each session has a second for what a session that is opened from it inherits, such as its rights.
  So an opening waits for an earlier `session/configure`, but not for a prompt's dialog.
- One line is for the current session. A request that changes which session is current holds it. One
  that only needs to know passes through it, and then joins its session's line.

Every line is in the order of arrival, so no two requests can wait for each other.
"""

from bisect import insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, TypeAlias
from weakref import WeakSet

import anyio

from pi_rpc.api.client_link import ClientFailedError
from pi_rpc.runtime.open_sessions import OpenSessions
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.types.abort import AbortSignal

Access: TypeAlias = Literal["read", "write", "urgent"]
"""An urgent request never waits. A read waits its turn, unless that turn awaits the client."""

Scope: TypeAlias = Literal["session", "settings", "close", "switch", "beside", "peer", "connection"]
"""What a request affects, and so what it keeps its order with.

- `session`: the session addressed.
- `settings`: that session, and what a session opened from it inherits.
- `close`: the same, and which session is current if it is that one.
- `switch`: the same, and always which session is current.
- `beside`: which session is current. It inherits from the one addressed, and leaves that alone.
- `peer`: no session but the stored one that it names.
- `connection`: every session. It must be quick, unless the dialect has only one.
"""

_Line: TypeAlias = tuple[Literal["requests", "inheritance", "current"], str]
_CURRENT: _Line = ("current", "")
_arrivals = count()


@dataclass(eq=False)
class Ticket:
    """Stands for one request from its arrival until its response."""

    id: Hashable
    access: Access
    scope: Scope
    sessions: OpenSessions
    session_id: str | None = None
    """If the request names none, this is filled in once the current session may change under it."""
    reference: str | None = None
    """The id or path of another session, which it opens or deletes."""
    is_session_work: bool = False
    """Whether an abort of its session cancels it."""
    signal: AbortSignal = field(default_factory=AbortSignal)
    arrival: int = field(default_factory=_arrivals.__next__)
    lines: set[_Line] = field(default_factory=set)
    referred_ids: list[str] = field(default_factory=list)
    started: bool = False
    called: anyio.Event | None = None
    questions_open: int = 0
    on_leaving: list[Callable[[], None]] = field(default_factory=list)


# A question reaches the front end through a session and an extension's code, which know nothing
# of requests. Only the task's context can say which request, if any, is waiting for the answer.
_own_ticket: ContextVar[Ticket] = ContextVar("own_ticket")


class Admission:
    """Keeps a client's requests in line."""

    def __init__(self) -> None:
        self.closing = AbortSignal()
        """Is aborted when the connection starts to shut down."""
        self._lines: dict[_Line, list[Ticket]] = {}
        self._in_line: set[Ticket] = set()
        self._unanswered: dict[Ticket, None] = {}
        self._one_left: anyio.Event | None = None
        self._introduced: WeakSet[AgentSession] = WeakSet()
        self._referred_to: Counter[str] = Counter()

    def join(self, ticket: Ticket) -> None:
        self._unanswered[ticket] = None
        if ticket.access == "urgent":
            return
        self._in_line.add(ticket)
        if ticket.session_id is not None:
            self._join_session(ticket, ticket.session_id)
        if self._depends_on_current(ticket):
            self._enter(ticket, _CURRENT)
        if ticket.reference is not None:
            self._join_referred(ticket, ticket.reference)
        if ticket.access == "read" and any(map(self._awaits_client, ticket.lines)):
            self._let_pass([ticket])
        self._advance(ticket.lines)

    @contextmanager
    def serving(self, ticket: Ticket) -> Iterator[None]:
        """Marks the current task as the request's own. The block sends its response."""
        _own_ticket.set(ticket)
        try:
            yield
        finally:
            del self._unanswered[ticket]
            self.leave(ticket)

    async def wait_for_turn(self, ticket: Ticket) -> None:
        """Returns early if the request is cancelled, and without yielding if it is first."""
        if ticket in self._in_line and not ticket.started:
            ticket.called = anyio.Event()
            with ticket.signal.scope():
                await ticket.called.wait()

    def leave(self, ticket: Ticket) -> None:
        self._in_line.discard(ticket)
        while ticket.referred_ids:
            self._referred_to -= Counter([ticket.referred_ids.pop()])
        self._step_out(ticket, ticket.lines)
        while ticket.on_leaving:
            ticket.on_leaving.pop(0)()
        if self._one_left:
            self._one_left.set()
            self._one_left = None

    def leave_session(self, ticket: Ticket) -> None:
        """Lets the session addressed go on, while the request goes on to open another."""
        self._step_out(ticket, ticket.lines - {_CURRENT})

    def leave_inheritance(self, ticket: Ticket) -> None:
        """Lets sessions be opened from the one addressed, since what they inherit is settled."""
        self._step_out(ticket, {line for line in ticket.lines if line[0] == "inheritance"})

    def settle_on(self, ticket: Ticket, session: AgentSession) -> None:
        """Moves a request from the line for the current session to the lines of its own session."""
        if ticket.scope in ("session", "settings") and _CURRENT in ticket.lines:
            ticket.session_id = session.session_id
            self._join_session(ticket, session.session_id)
            self._step_out(ticket, {_CURRENT})
            if ticket.scope == "session":
                self.leave_inheritance(ticket)

    def introduce(self, session: AgentSession, when_known: Callable[[], None]) -> None:
        """Registers a new session, and calls back once its opening request leaves the line."""
        self._introduced.add(session)
        opener = _own_ticket.get(None)
        if opener is None or opener not in self._in_line:
            when_known()
            return
        opener.on_leaving.append(when_known)
        line: _Line = ("requests", session.session_id)
        self._enter(opener, line)
        self._enter(opener, ("inheritance", session.session_id))
        # Those that were sent ahead for it need not wait for later switches.
        opener.on_leaving.append(lambda: self._stop_waiting_for_switches(line))

    def cancel(self, id: Hashable) -> None:
        for ticket in [each for each in self._unanswered if each.id == id]:
            ticket.signal.abort()

    def cancel_waiting_work(self, *session_ids: str | None, before: Ticket | None = None) -> None:
        """Cancels the work for a session that has yet to take effect, up to a later request."""
        for ticket in list(self._unanswered):
            if ticket is before:
                return
            is_waiting_work = ticket.is_session_work and ticket in self._in_line
            if is_waiting_work and ticket.session_id in session_ids:
                ticket.signal.abort()

    async def empty_the_line(self, patience: float) -> None:
        """Lets the requests in line take effect, and cancels those that take too long about it."""
        with anyio.move_on_after(patience):
            await self._wait_while(lambda: bool(self._in_line))
        for ticket in sorted(self._in_line, key=_place):
            ticket.signal.abort()
        await self._wait_while(lambda: bool(self._in_line))

    async def wait_until_answered(self, but: Ticket | None) -> None:
        await self._wait_while(lambda: any(ticket is not but for ticket in self._unanswered))

    @contextmanager
    def awaiting_client(self, question: str, timeout: float | None = None) -> Iterator[None]:
        """Bounds a wait for the client's answer, and raises `ClientFailedError` if it is cut short.

        Only a question that a person answers may go without a timeout.
        """
        asker = _own_ticket.get(None)
        with anyio.move_on_after(timeout) as deadline, ExitStack() as waiting:
            if asker and asker in self._in_line:
                # Others wait behind it, so the question must not outlast the need for it.
                waiting.enter_context(self._letting_reads_pass(asker))
                waiting.enter_context(self.closing.scope())
                waiting.enter_context(asker.signal.scope())
            yield
            return
        when = f"within {timeout:g} s" if deadline.cancelled_caught else "before it was withdrawn"
        raise ClientFailedError(f"The client did not answer {question} {when}.")

    @contextmanager
    def _letting_reads_pass(self, asker: Ticket) -> Iterator[None]:
        """Keeps reads from waiting, since the client may need to read in order to answer."""
        asker.questions_open += 1
        for line in list(self._lines):
            self._free_reads(line)
        try:
            yield
        finally:
            asker.questions_open -= 1

    def _depends_on_current(self, ticket: Ticket) -> bool:
        if ticket.session_id is None or _holds_current(ticket):
            return True
        if _CURRENT not in self._lines:
            return False
        first = self._lines[_CURRENT][0]
        if first.scope == "connection" or ticket.session_id in self._referred_to:
            return True
        if self._may_follow_unaddressed(ticket):
            return True
        # An earlier request may be about to open it.
        open_ids = (
            each.session_id for each in ticket.sessions.sessions if each in self._introduced
        )
        return ticket.session_id not in open_ids

    def _may_follow_unaddressed(self, ticket: Ticket) -> bool:
        """Returns whether an earlier request that names no session may turn out to be for this one.

        It waits behind an opening. If that fails or is vetoed, the current session stays current.
        """
        current = ticket.sessions.peek(None)
        if not current or current.session_id != ticket.session_id:
            return False
        return any(
            each.session_id is None
            and each.arrival < ticket.arrival
            and "write" in (each.access, ticket.access)
            and _lines_of(each, current.session_id) & _lines_of(ticket, current.session_id)
            for each in self._lines.get(_CURRENT, [])[1:]  # The first has joined its session.
        )

    def _join_session(self, ticket: Ticket, session_id: str) -> None:
        for line in _lines_of(ticket, session_id):
            self._enter(ticket, line)

    def _join_referred(self, ticket: Ticket, reference: str) -> None:
        """Puts a request behind the closing of the session that it refers to."""
        if ticket.scope == "peer":
            self._enter(ticket, ("requests", reference))
            return
        names = ticket.sessions.targets(None).names
        for session in self._introduced:  # One that is being closed is no longer listed as open.
            if session.session_id.startswith(reference) or names(reference, session):
                self._enter(ticket, ("inheritance", session.session_id))
                ticket.referred_ids.append(session.session_id)
        self._referred_to.update(ticket.referred_ids)

    def _advance(self, lines: set[_Line]) -> None:
        """Starts each request that has become first in all its lines."""
        for line in lines | self._pass_through_current():
            if line not in self._lines or (first := self._lines[line][0]).started:
                continue
            if all(self._lines[each][0] is first for each in first.lines):
                _start(first)
            else:
                self._free_reads(line)

    def _pass_through_current(self) -> set[_Line]:
        """Moves requests that wait for no switch to their session's lines, and returns those."""
        joined: set[_Line] = set()
        while _CURRENT in self._lines and not (first := self._lines[_CURRENT][0]).started:
            current = first.sessions.peek(None)
            if first.session_id is None and current:
                self._join_session(first, current.session_id)
            joined |= first.lines
            opens_one = not (current or first.session_id or first.scope == "peer")
            if opens_one or _holds_current(first):
                break
            if first.session_id is None and current and first.scope != "peer":
                first.session_id = current.session_id
            self._remove(first, _CURRENT)
            if first.access == "read" and any(map(self._awaits_client, first.lines)):
                for line in list(first.lines):
                    self._remove(first, line)
            if not first.lines:
                _start(first)
        return joined

    def _stop_waiting_for_switches(self, line: _Line) -> None:
        for ticket in list(self._lines.get(line, ())):
            is_waiting = ticket.scope in ("session", "settings") and not ticket.started
            if is_waiting and not self._may_follow_unaddressed(ticket):
                self._step_out(ticket, ticket.lines & {_CURRENT})
        self._advance({line})

    def _awaits_client(self, line: _Line) -> bool:
        """Returns whether the line cannot move until the client has answered a question."""
        first = self._lines[line][0]
        ahead = (each for each in first.lines if self._lines[each][0] is not first)
        return first.questions_open > 0 if first.started else any(map(self._awaits_client, ahead))

    def _free_reads(self, line: _Line) -> None:
        if line in self._lines and self._awaits_client(line):
            waiting = (each for each in self._lines[line] if not each.started)
            if reads := [each for each in waiting if each.access == "read"]:
                self._let_pass(reads)

    def _let_pass(self, reads: list[Ticket]) -> None:
        left = {line for read in reads for line in read.lines}
        for read in reads:
            for line in list(read.lines):
                self._remove(read, line)
            _start(read)
        self._advance(left)

    def _enter(self, ticket: Ticket, line: _Line) -> None:
        if line not in ticket.lines:
            ticket.lines.add(line)
            insort(self._lines.setdefault(line, []), ticket, key=_place)

    def _remove(self, ticket: Ticket, line: _Line) -> None:
        ticket.lines.remove(line)
        self._lines[line].remove(ticket)
        if not self._lines[line]:
            del self._lines[line]

    def _step_out(self, ticket: Ticket, lines: set[_Line]) -> None:
        was_first = {line for line in lines if self._lines[line][0] is ticket}
        for line in list(lines):
            self._remove(ticket, line)
        if was_first:
            self._advance(was_first)

    async def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition():
            self._one_left = self._one_left or anyio.Event()
            await self._one_left.wait()


def _lines_of(ticket: Ticket, session_id: str) -> set[_Line]:
    """Returns the lines of a session in which the request stands, if it addresses that session."""
    lines: set[_Line] = set()
    if ticket.scope in ("session", "settings", "close", "switch"):
        lines.add(("requests", session_id))
    if ticket.scope in ("settings", "close", "switch", "beside"):
        lines.add(("inheritance", session_id))
    return lines


def _holds_current(ticket: Ticket) -> bool:
    """Returns whether later requests must wait for this one to learn which session is current."""
    if ticket.scope != "close":
        return ticket.scope in ("switch", "beside", "connection")
    current = ticket.sessions.peek(None)
    return ticket.session_id in (None, current and current.session_id)


def _place(ticket: Ticket) -> tuple[bool, int]:
    return not ticket.started, ticket.arrival


def _start(ticket: Ticket) -> None:
    ticket.started = True
    if ticket.called:
        ticket.called.set()
