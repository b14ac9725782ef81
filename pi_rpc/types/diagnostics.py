"""Trouble that does not stop the work, and that the user should hear of."""

from typing import Literal

from pi_rpc.types.records import Record


class Diagnostic(Record):
    severity: Literal["info", "warning", "error"]
    message: str
    path: str | None = None
    """The file that it concerns."""
    code: Literal["untrusted_project"] | None = None
    """Set where a client can offer the cure: here, `session/reload` with `trustProject`."""
