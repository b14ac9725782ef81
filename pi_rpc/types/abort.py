"""Stopping a piece of work at its waits, and nowhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio


class AbortSignal:
    """Work wraps each of its waits in `scope()`, and `abort()` cancels those.

    The code between the waits always runs, so closing events and the entries that keep a
    history valid need no shield and no second code path.
    """

    def __init__(self) -> None:
        self.aborted = False
        self._listeners: dict[object, Callable[[], object]] = {}

    def abort(self) -> None:
        if not self.aborted:
            self.aborted = True
            for listener in list(self._listeners.values()):
                listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener` if an abort comes before or during the block."""
        key = object()
        self._listeners[key] = listener
        try:
            if self.aborted:
                listener()
            yield
        finally:
            del self._listeners[key]

    @contextmanager
    def scope(self, grace: float = 0) -> Iterator[anyio.CancelScope]:
        """A cancel scope that ends `grace` seconds after an abort."""

        def expire() -> None:
            scope.deadline = anyio.current_time() + grace

        with anyio.CancelScope() as scope, self.calling(expire):
            yield scope
