"""Keeps a burst of work for many sessions from delaying the requests that come behind it.

Accepting a prompt takes some milliseconds on the event loop, since it is stored first. So once a
few sessions have been given work by one read of input, the work of further sessions is put off
until that input has been read, and then starts one request at a time. Order is kept: a session's
request starts at once when another request, or an answer that may concern it, arrives.
"""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint

from pi_rpc.api.admission import Ticket
from pi_rpc.workspace.pacing import requests_first

SESSIONS_AT_ONCE = 8

_Serve: TypeAlias = Callable[[], Coroutine[None, None, None]]


class Backlog:
    """Starts the task of each request, now or a little later."""

    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._put_off: dict[str, _Serve] = {}
        self._given_work: set[str] = set()
        self._input_read: anyio.Event | None = None
        self._is_catching_up = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Marks the block that dispatches the messages of one read."""
        self._input_read = done = anyio.Event()
        try:
            with requests_first():
                yield
        finally:
            self._input_read = None
            self._given_work.clear()
            done.set()

    def start(self, ticket: Ticket, serve: _Serve, *, reads_documents: bool) -> None:
        """Starts a request that has joined its lines, unless it can be put off.

        One that reads documents is never put off, since a change to them waits for no request.
        """
        current = ticket.sessions.peek(None)
        session_id = ticket.session_id or (current.session_id if current else "")
        may_be_answer = ticket.access == "urgent" and not ticket.session_id
        if ticket.scope == "connection" or may_be_answer:
            self.start_all()
        elif session_id in self._put_off:
            self._start_put_off(session_id)
        elif ticket.is_session_work and ticket.scope == "session" and ticket.session_id:
            is_burst = self._put_off or len(self._given_work) >= SESSIONS_AT_ONCE
            if is_burst and ticket.started and not reads_documents:
                self._put_off[session_id] = serve
                if not self._is_catching_up:
                    self._is_catching_up = True
                    self._tasks.start_soon(self._catch_up)
                return
            self._given_work.add(session_id)
        self._tasks.start_soon(serve)

    def start_all(self) -> bool:
        """Starts every request that was put off, and returns whether there was one."""
        session_ids = list(self._put_off)
        for session_id in session_ids:
            self._start_put_off(session_id)
        return bool(session_ids)

    def _start_put_off(self, session_id: str) -> None:
        self._tasks.start_soon(self._put_off.pop(session_id))

    async def _catch_up(self) -> None:
        with requests_first():
            while self._put_off:
                await (self._input_read.wait() if self._input_read else checkpoint())
                if self._put_off:
                    self._start_put_off(next(iter(self._put_off)))
        self._is_catching_up = False
