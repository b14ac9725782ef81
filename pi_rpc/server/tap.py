"""A way to listen to a connection."""

from typing import Protocol

from pi_rpc.server.framing import Frame, Framing


class Tap(Protocol):
    """Hears of everything in the order in which it takes effect. It never raises."""

    def received(self, frames: list[Frame], framing: Framing) -> None:
        """The frames of one read, before any of them is handled."""

    def sent(self, body: bytes) -> None: ...

    def input_ended(self) -> None:
        """Also for whatever else ends the server."""

    def leaving(self, status: int) -> None:
        """The process is about to exit. This alone may block, and may come from any thread."""
