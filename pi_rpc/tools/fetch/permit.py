"""Defines what `fetch` asks of its session before each request."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeAlias

from pi_rpc.types.urls import Address, Url


class Permit(Protocol):
    """Lets one URL be requested, once its addresses have been checked."""

    @property
    def is_named(self) -> bool:
        """Tells whether an `allow` rule names the host, so that a proxy may look it up."""

    def check_address(self, address: Address) -> None:
        """Raises `ToolError` unless the URL may be requested from this address."""


Admit: TypeAlias = Callable[[Url, Url], Awaitable[Permit]]
"""Takes the call's URL and the next one to request, and returns a permit or raises `ToolError`."""
