"""A session at one instant."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from pi_rpc.types.entries import Entry, SessionHeader
from pi_rpc.types.jsonio import decode_json


@dataclass(frozen=True)
class SessionSnapshot:
    """Held as bytes, so nothing can alter it: each read of a property gives a fresh copy."""

    leaf_id: str | None
    cwd: Path
    _header: bytes = field(repr=False)
    _entries: bytes = field(repr=False)

    @property
    def header(self) -> SessionHeader:
        return cast(SessionHeader, decode_json(self._header))

    @property
    def entries(self) -> list[Entry]:
        return [decode_json(line) for line in self._entries.splitlines()]
