"""Stores the sign-ins to MCP servers, in a file of our own beside the providers' sign-ins.

An entry belongs to a server's name and its URL together, so a server that takes the name of
another never gets its tokens. Nothing here needs the mcp package.
"""

import hashlib
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pi_rpc.providers.auth.auth_file import AuthFile
from pi_rpc.providers.auth.secrets import Secrets
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import StorageFailedError
from pi_rpc.types.jsonio import JsonObject

SERVER_PREFIX = "mcp:"
"""A server is logged in to as a provider whose name starts with this."""


class ServerSignIns:
    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.file = AuthFile(path)
        self._secrets = secrets

    def refresh(self) -> None:
        """Takes in what any process has written, so that its tokens are hidden here too."""
        before = self.file.version
        self.file.read_if_changed()
        if self.file.version != before:
            for entry in map(_fields, self.file.entries.values()):
                for secret in entry["secrets"] if isinstance(entry.get("secrets"), list) else ():
                    self._secrets.add(str(secret))

    def of(self, name: str, url: str) -> "ServerSignIn":
        digest = hashlib.sha256(url.encode(errors="replace")).hexdigest()  # A URL can hold a key.
        return ServerSignIn(self.file, name, f"{name} {digest}")

    def named(self, name: str) -> list["ServerSignIn"]:
        """Returns the entries of a name, whatever their URLs."""
        keys = [key for key in self.file.entries if key.rpartition(" ")[0] == name]
        return [ServerSignIn(self.file, name, key) for key in keys]


@dataclass(frozen=True)
class ServerSignIn:
    """Implements `StoredSignIn`. The properties tell of the file as it was last refreshed."""

    file: AuthFile
    name: str
    key: str

    @property
    def login_command(self) -> str:
        return f"`pi-rpc login {SERVER_PREFIX}{self.name}`"

    @property
    def id(self) -> object:
        """Returns what tells one sign-in from the next. A refresh of the tokens keeps it."""
        return _fields(self.file.entries.get(self.key)).get("id")

    @property
    def is_usable(self) -> bool:
        return _fields(self.file.entries.get(self.key)).get("usable") is True

    def tokens(self) -> str | None:
        return _tokens_in(self._read())

    def replace_tokens(
        self, expected: str | None, new: str | None, *, secrets: Collection[str], usable: bool
    ) -> bool:
        def replace(entry: JsonObject) -> JsonObject:
            if _tokens_in(entry) != expected:
                return entry
            return (
                entry | {"tokens": new, "secrets": list(secrets), "usable": usable} if new else {}
            )

        return _tokens_in(self._change(replace)) == expected

    def challenge(self) -> dict[str, str] | None:
        return {name: str(text) for name, text in _fields(self._read().get("challenge")).items()}

    def keep_challenge(self, challenge: dict[str, str]) -> None:
        self._change(lambda entry: entry | {"challenge": challenge})

    def mark_new(self) -> None:
        """Records that the user has signed in, which makes every session connect again."""
        self._change(lambda entry: entry | {"id": new_id("signin"), "challenge": {}})

    def remove(self) -> None:
        if self.file.path.exists():
            self._change(lambda _: {})

    def _read(self) -> JsonObject:
        # A damaged file has its diagnostic, and must not stop a server that needs no sign-in.
        with suppress(StorageFailedError):
            return _fields(self.file.read().get(self.key))
        return {}

    def _change(self, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
        """Replaces the entry, and returns the old one. An empty one is removed."""
        return _fields(self.file.change(self.key, lambda entry: change(_fields(entry)) or None))


def _fields(entry: object) -> JsonObject:
    return entry if isinstance(entry, dict) else {}


def _tokens_in(entry: JsonObject) -> str | None:
    return tokens if isinstance(tokens := entry.get("tokens"), str) else None
