"""A session's diagnostics, each announced once."""

from collections.abc import Callable, Iterable

from pi_rpc.session.events import EventHub
from pi_rpc.types.diagnostics import Diagnostic
from pi_rpc.types.events import DiagnosticEvent


class Diagnostics:
    def __init__(self, events: EventHub, others: Callable[[], Iterable[Diagnostic]]) -> None:
        self._events = events
        self._others = others
        self._own: dict[Diagnostic, None] = {}
        self._storage_trouble: Diagnostic | None = None
        self._announced: set[Diagnostic] = set()

    def all(self) -> list[Diagnostic]:
        return [*self._others(), *self._own, *filter(None, [self._storage_trouble])]

    def add(self, diagnostic: Diagnostic) -> None:
        self._own[diagnostic] = None
        self.announce()

    def set_storage_trouble(self, trouble: Diagnostic | None) -> None:
        """Unlike the others, this one is over as soon as a write succeeds."""
        if trouble != self._storage_trouble:
            self._storage_trouble = trouble
            self.announce()

    def announce(self) -> None:
        """Send an event for each that is new."""
        current = self.all()
        new = [each for each in current if each not in self._announced]
        self._announced = set(current)
        for diagnostic in new:
            self._events.emit_now(DiagnosticEvent(**dict(diagnostic)))
