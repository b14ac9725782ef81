"""Decides where a model's requests go, and with which key."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pi_rpc.providers.auth import config_values, sign_in
from pi_rpc.providers.auth.cloud_accounts import SHARED_SECRETS, Account, cloud_account
from pi_rpc.providers.auth.config_values import ConfigValue
from pi_rpc.providers.auth.secrets import Secrets
from pi_rpc.providers.auth.sign_in import CHATGPT, SignIn, ended_advice, login_command
from pi_rpc.providers.auth.stored_logins import NOT_OUR_LOGIN, StoredLogins, key_variables
from pi_rpc.providers.catalogue import ANTHROPIC, built_in_providers
from pi_rpc.providers.model import Model
from pi_rpc.providers.provider_config import ProviderConfig
from pi_rpc.providers.reply import Failure, RequestFailedError
from pi_rpc.types.auth import AuthSource
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.hosts import is_web_address

BASE_URL_VARIABLE = "ANTHROPIC_BASE_URL"
_TOKEN_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_KEY_VARIABLE = "ANTHROPIC_API_KEY"
_LOGIN_VARIABLE = "ANTHROPIC_OAUTH_TOKEN"
_HEADERS_VARIABLE = "ANTHROPIC_CUSTOM_HEADERS"
_SECRET_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)
_KEY_HEADERS = {"authorization", "x-api-key", "api-key", "x-goog-api-key", "cf-aig-authorization"}
_NO_VERTEX_KEY = re.compile("gcp-vertex-credentials|<.*>")  # These tell pi to use the account.


@dataclass(frozen=True, kw_only=True)
class Access:
    """Holds the address, headers and key with which a model is reached."""

    base_url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    """The names are in lower case. These headers win over those that an API's module sets."""
    api_key: str | None = field(repr=False)
    key_origin: str
    """This tells the user where the key can be changed."""
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """This is the environment, with the `env` of the provider's entry in `auth.json` over it."""
    is_sign_in: bool = False
    """If this is true, `api_key` is the token of a subscription, such as ChatGPT's."""
    note_secret: Callable[[str], None] = field(default=lambda _: None, repr=False, compare=False)
    """This hides a key or token that an API's module fetches for itself."""


class Source(NamedTuple):
    """Tells where a provider's credentials come from, to a program and to the user."""

    kind: AuthSource
    origin: str


class _Key(NamedTuple):
    kind: AuthSource
    value: ConfigValue


class Credentials:
    """Finds what is stored, and keys in providers' configuration and in the environment."""

    def __init__(
        self,
        auth_path: Path,
        environ: Mapping[str, str],
        secrets: Secrets,
        diagnostics: list[Diagnostic],
        given_keys: Mapping[str, str] | None = None,
    ) -> None:
        self._given_keys = given_keys or {}
        self.stored = StoredLogins(auth_path, environ, secrets, diagnostics)
        self._environ = environ
        self._secrets = secrets
        self._command_output: dict[object, str] = {}
        providers = built_in_providers().values()
        shared = {*SHARED_SECRETS, *(name for it in providers for name in it.general_variables)}
        own = {_LOGIN_VARIABLE, *(name for it in providers for name in it.key_variables)}
        for name in filter(environ.get, own | shared):
            # The model's commands go on getting the variables that other tools need.
            secrets.add_configured(_variable(name, environ), () if name in shared else environ)
        self._note_secret_headers(self._environment_headers())

    @property
    def environment_url(self) -> str:
        return self._environ.get(BASE_URL_VARIABLE, "").strip()

    def refresh(self) -> object:
        """Takes in the logins of other processes. The result differs once they have changed."""
        self.stored.refresh()
        return self.stored.version

    def note_secrets(self, provider: str, config: ProviderConfig, models: list[Model]) -> None:
        """Learns a provider's secrets before any request needs them, since tools may print them."""
        if config.api_key:
            key = self._configured(provider, config.api_key, "apiKey")
            self._secrets.add_configured(key, self._environ)
        for headers in (config.headers or {}, *(model.headers for model in models)):
            self._note_secret_headers(self._configured_headers(provider, headers))

    def problem(self, model: Model, config: ProviderConfig) -> str | None:
        """Returns what the user must set before the model can be asked. No command is run."""
        account = self._account(model, config)
        if account and account.missing:
            return account.missing
        if not is_web_address(self.base_url(model, config)):
            place = f"the baseUrl of the provider {model.provider} in models.json"
            place = BASE_URL_VARIABLE if self.is_redirected(model.provider) else place
            return f"Set {place} to an address that starts with http:// or https://."
        if void := next((value for value in self._headers(model).values() if value.unset), None):
            return void.problem
        if signed_in := self._sign_in(model):
            return ended_advice(model.provider) if signed_in.has_ended else None
        if self._has_key(model, config) or (account and account.login):
            return None
        return self._explain_missing_key(model, config)

    def source(self, provider: str, config: ProviderConfig | None) -> Source | None:
        """Returns where the credentials of a provider's usual model come from, if it has any."""
        config = config or ProviderConfig.empty()
        model = _stand_in(provider, config)
        if signed_in := self._sign_in(model):
            return None if signed_in.has_ended else Source("signIn", "your sign-in with ChatGPT")
        if key := self._key(provider, config):
            return Source(key.kind, key.value.origin)
        if self._has_key(model, config):
            return Source("configuration", f"the headers of the provider {provider}")
        account = self._account(model, config)
        return Source("cloud", account.login) if account and account.login else None

    def missing_setup(self, provider: str, config: ProviderConfig) -> str | None:
        """Returns what a provider in a cloud needs besides a key, such as a resource's name."""
        account = self._account(_stand_in(provider, config), config)
        return account.missing if account else None

    def is_ambient(self, model: Model, config: ProviderConfig) -> bool:
        """Tells whether the model's only credentials were set up for other programs."""
        known = built_in_providers().get(model.provider)
        if model.provider in self.stored.keys:
            return False
        if key := self._key(model.provider, config):
            return bool(known and key.value.origin in known.general_variables)
        account = self._account(model, config)
        return bool(account and account.login)

    def is_redirected(self, provider: str) -> bool:
        """Tells whether the environment names the address, which must get no stored key."""
        return provider == ANTHROPIC and bool(self.environment_url)

    def base_url(self, model: Model, config: ProviderConfig | None = None) -> str:
        if self.is_redirected(model.provider):
            return self.environment_url
        account = self._account(model, config or ProviderConfig.empty())
        return (account and account.base_url) or model.base_url.strip()

    def variables(self, provider: str) -> Mapping[str, str]:
        stored = self.stored.keys.get(provider)
        return stored.environ if stored else self._environ

    async def access(self, model: Model, config: ProviderConfig) -> Access:
        """Resolves the address, headers and key of a model, or raises `RequestFailedError`."""
        self.refresh()
        if problem := self.problem(model, config):  # The user may have logged out during a run.
            raise RequestFailedError(Failure("auth", problem))
        provider, signed_in = model.provider, self._sign_in(model)
        account, source = self._account(model, config) or Account(), self._key(provider, config)
        headers = {name: await self._resolve(value) for name, value in self._headers(model).items()}
        for name in filter(_SECRET_HEADER.search, headers):
            self._secrets.add(headers[name])
        access = Access(
            base_url=self.base_url(model, config),
            headers=headers,
            api_key=None,
            key_origin=account.login or f"the headers of the provider {provider}",
            variables=self.variables(provider),
            note_secret=self._secrets.add,
        )
        if signed_in:
            origin = f"your sign-in with ChatGPT, or renew it with {login_command(provider)}"
            token = await self._token(provider, signed_in)
            return replace(access, api_key=token, key_origin=origin, is_sign_in=True)
        if source is None:
            return access
        key, origin = await self._resolve(source.value), source.value.origin
        self._secrets.add(key)
        # A gateway passes the usual headers on to the model's maker, who must not get its key.
        known = built_in_providers().get(provider)
        only_header = "authorization" if origin == _TOKEN_VARIABLE else known and known.key_header
        if only_header or (config.auth_header and not self.is_redirected(provider)):
            headers = {only_header or "authorization": f"Bearer {key}", **headers}
        return replace(
            access, headers=headers, api_key=None if only_header else key, key_origin=origin
        )

    async def api_key(self, provider: str, config: ProviderConfig | None) -> str | None:
        """Returns a provider's API key, never its sign-in. It may raise `RequestFailedError`."""
        self.refresh()
        if (source := self._key(provider, config or ProviderConfig.empty())) is None:
            return None
        self._secrets.add(key := await self._resolve(source.value))
        return key

    async def renew(self, model: Model, refused: Access) -> bool:
        """Takes note that a key was refused, and tells whether another try would have a new one."""
        self._command_output.clear()  # A key that a command gave may have expired.
        if not (refused.is_sign_in and (signed_in := self._sign_in(model))):
            return False
        try:
            as_sent = signed_in.model_copy(update={"access": refused.api_key})
            await self._token(model.provider, as_sent, was_refused=True)
        except RequestFailedError:
            return self.problem(model, ProviderConfig.empty()) is not None  # The next try says why.
        return True

    async def _token(self, provider: str, signed_in: SignIn, *, was_refused: bool = False) -> str:
        try:
            token = await self.stored.own.token(provider, signed_in, was_refused=was_refused)
        finally:
            self.refresh()  # This learns the new secrets, or that the sign-in has ended.
        self._secrets.add(token)
        return token

    def uses_sign_in(self, model: Model) -> bool:
        """Tells whether a model's requests go through a stored sign-in."""
        return self._sign_in(model) is not None

    def _sign_in(self, model: Model) -> SignIn | None:
        """Returns our sign-in, unless the model has been given another address than OpenAI's."""
        is_used = _takes_sign_in(model) and model.provider not in self._given_keys
        return self.stored.sign_ins.get(model.provider) if is_used else None

    def _account(self, model: Model, config: ProviderConfig) -> Account | None:
        variables = self.variables(model.provider)
        return cloud_account(model, variables, has_key=self._has_key(model, config))

    def _headers(self, model: Model) -> dict[str, ConfigValue]:
        stored = {} if self.is_redirected(model.provider) else model.headers
        exported = self._environment_headers() if model.provider == ANTHROPIC else {}
        return exported | self._configured_headers(model.provider, stored)

    def _has_key(self, model: Model, config: ProviderConfig) -> bool:
        return bool(self._key(model.provider, config) or self._headers(model).keys() & _KEY_HEADERS)

    def _key(self, provider: str, config: ProviderConfig) -> _Key | None:
        usable = (key for key in self._keys(provider, config) if not key.value.unset)
        if provider == "google-vertex":
            usable = (key for key in usable if not _NO_VERTEX_KEY.fullmatch(_text_of(key.value)))
        return next(usable, None)

    def _keys(self, provider: str, config: ProviderConfig) -> Iterator[_Key]:
        """Yields the keys that could be used for the provider, in order of preference."""
        if given := self._given_keys.get(provider):
            yield _Key("configuration", ConfigValue(config_values.escape(given), "--api-key", {}))
        variables = self._environ
        if not self.is_redirected(provider):
            variables = self.variables(provider)
            if (stored := self.stored.keys.get(provider)) and stored.text.strip():
                yield _Key("storedKey", stored)
            if config.api_key and config.api_key.strip():
                yield _Key("configuration", self._configured(provider, config.api_key, "apiKey"))
        for name in key_variables(provider):
            if variables.get(name, "").strip():
                yield _Key("environment", _variable(name, variables))

    def _explain_missing_key(self, model: Model, config: ProviderConfig) -> str:
        provider = model.provider
        if self.is_redirected(provider):
            return (
                f"Set {_KEY_VARIABLE} (to any value, if the server needs no key). "
                f"The address in {BASE_URL_VARIABLE} is never sent a stored key."
            )
        if void := next(self._keys(provider, config), None):
            return f"The provider {provider} has no API key: {void.value.problem}"
        advice = _login_advice(model, is_signed_in=provider in self.stored.sign_ins)
        if self.stored.has_sign_in_of_pi(provider):
            return f"{advice} What {self.stored.shared.path} holds for it now {NOT_OUR_LOGIN}."
        if provider == ANTHROPIC and self._environ.get(_LOGIN_VARIABLE):
            return f"{advice} {_LOGIN_VARIABLE} {NOT_OUR_LOGIN}."
        return advice

    def _configured(self, provider: str, text: str, what: str) -> ConfigValue:
        return ConfigValue(text, f"the {what} of the provider {provider}", self.variables(provider))

    def _configured_headers(
        self, provider: str, headers: Mapping[str, str]
    ) -> dict[str, ConfigValue]:
        return {
            name.lower(): self._configured(provider, text, f"header {name}")
            for name, text in headers.items()
        }

    def _environment_headers(self) -> dict[str, ConfigValue]:
        """Reads `ANTHROPIC_CUSTOM_HEADERS`, which has one literal `Name: value` on each line."""
        lines = (
            line.partition(":") for line in self._environ.get(_HEADERS_VARIABLE, "").split("\n")
        )
        return {
            name.strip().lower(): ConfigValue(config_values.escape(value), _HEADERS_VARIABLE, {})
            for name, _, value in lines
            if value.strip()
        }

    async def _resolve(self, value: ConfigValue) -> str:
        if not config_values.is_command(value.text):
            return config_values.expand(value.text, value.environ)
        # Each provider may have variables of its own, and must not get another's key.
        command = value.text, frozenset(value.environ.items())
        if command not in self._command_output:
            try:
                output = await config_values.run_command(value.text, value.environ)
            except config_values.CommandError as error:
                message = f"The command that gives {value.origin} {error}. Try it in a shell."
                raise RequestFailedError(Failure("auth", message)) from None
            self._command_output[command] = output
        return self._command_output[command]

    def _note_secret_headers(self, headers: Mapping[str, ConfigValue]) -> None:
        for name in filter(_SECRET_HEADER.search, headers):
            self._secrets.add_configured(headers[name], self._environ)


def usual_variable(provider: str) -> str | None:
    """Returns the environment variable that the user is told to put a provider's key in."""
    return _KEY_VARIABLE if provider == ANTHROPIC else next(iter(key_variables(provider)), None)


def _login_advice(model: Model, *, is_signed_in: bool) -> str:
    provider = model.provider
    if (is_signed_in or provider == CHATGPT) and not _takes_sign_in(model):
        return (
            f"A sign-in with ChatGPT is sent only to OpenAI's Responses API at {sign_in.API_URL}. "
            f"In models.json, remove the baseUrl and api of {provider}, or give it an apiKey."
        )
    if provider == CHATGPT:
        return f"To use your ChatGPT plan, sign in: run {login_command(provider)}."
    where = usual_variable(provider)
    where = where or "its apiKey in models.json (to any value, if the server needs no key)"
    advice = (
        f"The provider {provider} has no API key. Set {where}, or run `pi-rpc login {provider}`"
    )
    can_sign_in = provider in sign_in.SIGN_IN_PROVIDERS and _takes_sign_in(model)
    return f"{advice}, which can also sign in with ChatGPT." if can_sign_in else f"{advice}."


def _takes_sign_in(model: Model) -> bool:
    return model.api == sign_in.API and model.base_url.strip().rstrip("/") == sign_in.API_URL


def _stand_in(provider: str, config: ProviderConfig) -> Model:
    """Returns a model with the provider's API, address and headers. It reads no list of models."""
    known = built_in_providers().get(provider)
    return Model(
        provider=provider,
        id="",
        name="",
        api=config.api or (known.api if known else ""),
        base_url=config.base_url or (known.base_url if known else ""),
        headers=config.headers or {},
    )


def _variable(name: str, environ: Mapping[str, str]) -> ConfigValue:
    return ConfigValue(f"${name}", name, environ)


def _text_of(value: ConfigValue) -> str:
    is_command = config_values.is_command(value.text)
    return value.text if is_command else config_values.expand(value.text, value.environ)
