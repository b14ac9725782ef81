"""Holds the keys and sign-ins that are stored on this machine, and follows changes to them.

pi has one entry of `auth.json` for each provider. One that is its sign-in is never used or changed
here, so a key for that provider goes to our own file, which also has our sign-ins.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from pi_rpc.providers.auth import config_values
from pi_rpc.providers.auth.auth_file import AuthFile, Version, type_of
from pi_rpc.providers.auth.cloud_accounts import SHARED_SECRETS, with_stored
from pi_rpc.providers.auth.config_values import ConfigValue
from pi_rpc.providers.auth.secrets import Secrets
from pi_rpc.providers.auth.server_sign_ins import ServerSignIns
from pi_rpc.providers.auth.sign_in import (
    CHATGPT,
    SIGN_IN_PROVIDERS,
    OwnAuthFile,
    SignIn,
    login_command,
    sign_in_of,
)
from pi_rpc.providers.catalogue import built_in_providers
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.records import Record
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import ALL_OR_NOTHING, validate_config
from pi_rpc.workspace.locations import own_dir

NOT_OUR_LOGIN = "is an OAuth login, which is not pi-rpc's to use"


class _StoredKey(Record):
    """Holds an entry of `auth.json`."""

    type: Literal["api_key"]
    key: str | None = Field(default=None, repr=False)
    env: Annotated[dict[str, str] | None, ALL_OR_NOTHING] = Field(default=None, repr=False)


class Removed(NamedTuple):
    had_key: bool
    sign_in: SignIn | None


class StoredLogins:
    def __init__(
        self,
        auth_path: Path,
        environ: Mapping[str, str],
        secrets: Secrets,
        diagnostics: list[Diagnostic],
    ) -> None:
        self.shared = AuthFile(auth_path)
        self.own = OwnAuthFile(own_dir(auth_path.parent, "auth") / "auth.json")
        self.servers = ServerSignIns(self.own.path.with_name("mcp.json"), secrets)
        self.keys: dict[str, ConfigValue] = {}
        self.sign_ins: dict[str, SignIn] = {}
        self._environ = environ
        self._secrets = secrets
        self._diagnostics = diagnostics
        self._reported: list[Diagnostic] = []
        self.refresh()

    @property
    def version(self) -> tuple[Version, ...]:
        return self.shared.version, self.own.version, self.servers.file.version

    def refresh(self) -> None:
        """Takes in what any process has written. With no change, it costs three `stat`s."""
        before = self.version
        self.shared.read_if_changed()
        self.own.read_if_changed()
        self.servers.refresh()
        if self.version == before:
            return
        found = [file.error for file in (self.shared, self.own, self.servers.file) if file.error]
        self.keys, self.sign_ins = {}, {}
        for file in (self.own, self.shared):
            for provider, entry in file.entries.items():
                self._load(file, provider, entry, found)
        others = [each for each in self._diagnostics if each not in self._reported]
        self._diagnostics[:], self._reported = [*others, *found], found

    def has_sign_in_of_pi(self, provider: str) -> bool:
        return type_of(self.shared.entries.get(provider)) == "oauth"

    def save_key(self, provider: str, key: str) -> tuple[Path, SignIn | None]:
        """Stores a key, and returns where, with the sign-in that it replaces. It blocks."""

        def with_key(entry: object) -> object:
            kept = entry if isinstance(entry, dict) and type_of(entry) == "api_key" else {}
            return {**kept, "type": "api_key", "key": config_values.escape(key)}

        old = self.shared.change(provider, lambda it: it if _is_pis(it) else with_key(it))
        if _is_pis(old):
            return self.own.path, sign_in_of(self.own.change(provider, with_key))
        return self.shared.path, sign_in_of(self._remove_own(provider))

    def remove(self, provider: str) -> Removed:
        """Removes the provider's key and our sign-in. It blocks."""
        shared = None
        # Trouble with that file must not keep the user signed in.
        if self.shared.path.exists() and (provider != CHATGPT or provider in self.keys):
            shared = self.shared.change(provider, lambda it: it if _is_pis(it) else None)
        own = self._remove_own(provider)
        had_key = (shared is not None and not _is_pis(shared)) or type_of(own) == "api_key"
        return Removed(had_key, sign_in_of(own))

    def _remove_own(self, provider: str) -> object:
        return self.own.change(provider, lambda _: None) if self.own.path.exists() else None

    def _load(self, file: AuthFile, provider: str, entry: object, found: list[Diagnostic]) -> None:
        path = file.path
        fields: JsonObject = entry if isinstance(entry, dict) else {}
        for name in ("access", "refresh"):
            self._secrets.add(str(fields.get(name, "")))
        if file is self.own and provider in SIGN_IN_PROVIDERS and (sign_in := sign_in_of(entry)):
            self.sign_ins[provider] = sign_in
        elif type_of(entry) == "oauth":
            if provider not in self.own.entries:
                message = f"{path}: {provider} {NOT_OUR_LOGIN}. {_instead_of_pis(provider)}"
                found.append(Diagnostic(severity="info", message=message, path=str(path)))
        elif stored := validate_config(_StoredKey, entry, path, found, under=(provider,)):
            environ = with_stored(self._environ, stored.env or {})
            key = ConfigValue(stored.key or "", f"the key of {provider} in {path}", environ)
            self.keys[provider] = key
            self._secrets.add_configured(key, self._environ)
            for name in (*key_variables(provider), *SHARED_SECRETS):
                self._secrets.add(environ.get(name, ""))


def key_variables(provider: str) -> tuple[str, ...]:
    """Returns the environment variables that can hold a provider's key, in order of preference."""
    known = built_in_providers().get(provider)
    return (*known.key_variables, *known.general_variables) if known else ()


def _instead_of_pis(provider: str) -> str:
    if provider in SIGN_IN_PROVIDERS:
        return f"Run {login_command(provider)} to sign in with ChatGPT here too."
    return f"`pi-rpc login` stores an API key, and `pi-rpc login {CHATGPT}` signs in with ChatGPT."


def _is_pis(entry: object) -> bool:
    """Tells whether an entry is pi's sign-in, or of a kind that we do not know."""
    return type_of(entry) not in (None, "api_key")
