"""Holds what a running child is given of its parent.

A child's rights are not copied. They are read from the parent at each use, so that a change which
the user makes to the parent reaches its children at once.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio

from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.types.children import Parent
from pi_rpc.types.usage import Usage

if TYPE_CHECKING:
    from pi_rpc.extensions.hooks import Hooks
    from pi_rpc.session.checkpoints.delegation import Delegation
    from pi_rpc.session.permissions import PermissionPolicy
    from pi_rpc.session.sandbox_choice import SandboxChoice


@dataclass
class Family:
    """Holds what all the descendants of one run share."""

    started: int = 0
    asking: anyio.Lock = field(default_factory=anyio.Lock)
    """The user gets one question at a time, so that an "always" spares them the next."""


@dataclass(frozen=True, kw_only=True)
class ParentLink:
    call: Parent
    top_call: Parent
    """This is the call in the session that the user talks to."""
    ancestors: tuple[str, ...]
    """These name the stored restrictions of the parent, of its parent, and so on."""
    name: str
    depth: int
    """A child of the user's session is at 1."""
    is_read_only: bool
    family: Family
    policy: "PermissionPolicy"
    sandbox: "SandboxChoice"
    hooks: "Hooks"
    tool_names: Callable[[], Sequence[str]]
    leaves_on: Callable[[str], bool]
    send: Callable[[ModelRequest, Reply], Awaitable[None]]
    """Sends a request within the limits of the parent's run, and charges it to that run."""
    charge: Callable[[Model, Usage], None]
    """Charges to the parent's run what was spent other than by a request, such as by a tool."""
    delegation: "Delegation | None"
    """Takes the child's changes to files. It is `None` for a child in a copy of its own."""

    @property
    def has_own_copy(self) -> bool:
        return self.delegation is None

    def signed(self, title: str) -> str:
        """Returns a text with the child's name in front."""
        return f"[{self.name}] {title}"
