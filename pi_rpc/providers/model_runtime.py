"""Lists the models that a session may use, and sends their requests."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from pi_rpc.providers import apis
from pi_rpc.providers.auth.credentials import Access, Credentials
from pi_rpc.providers.auth.secrets import Secrets, is_dummy
from pi_rpc.providers.catalogue import ANTHROPIC, built_in_providers
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_list import ModelList
from pi_rpc.providers.model_names import (
    match_pattern,
    match_patterns,
    model_named,
    model_of,
    search_models,
)
from pi_rpc.providers.provider_config import ProviderConfig, load_providers, parse_provider
from pi_rpc.providers.reply import Failure, Reply, RequestFailedError
from pi_rpc.providers.request import ModelRequest
from pi_rpc.providers.requester import Requester
from pi_rpc.types.errors import FailureKind, InvalidParamsError, NotFoundError, StrPath
from pi_rpc.types.models import THINKING_LEVELS, ThinkingLevel
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.locations import absolute, default_agent_dir


class ModelRuntime:
    """Holds the built-in models, those of `models.json` and of extensions, and their keys."""

    def __init__(
        self,
        agent_dir: StrPath | None = None,
        *,
        environ: Mapping[str, str] | None = None,
        api_keys: Mapping[str, str] | None = None,
    ) -> None:
        """`api_keys` maps a provider to a key that outranks all its other credentials."""
        self._api_keys = dict(api_keys or {})
        self._agent_dir = default_agent_dir() if agent_dir is None else absolute(agent_dir)
        self.models_file = self._agent_dir / "models.json"
        self._environ = os.environ if environ is None else environ
        self._secrets = Secrets()
        self._registered: dict[str, ProviderConfig] = {}
        self._requester = Requester(self)
        self.reload()

    def reload(self) -> None:
        """Reads the files and the environment again. Registered providers stay."""
        self.diagnostics: list[Diagnostic] = []
        environ = dict(self._environ)
        self.model_id = environ.get("MODEL_ID", "").strip()
        self._openai_url = environ.get("OPENAI_BASE_URL", "").strip().rstrip("/")
        self._configured = load_providers(self.models_file, self.diagnostics)
        lost = self.diagnostics and not self._configured
        self.models_error = self.diagnostics[-1].message if lost else None
        """If nothing of `models.json` could be loaded, this says why."""
        for key in self._api_keys.values():
            self._secrets.add(key)
            if not is_dummy(key):  # As in `--api-key "$MY_KEY"`.
                self._secrets.variables.update(name for name in environ if environ[name] == key)
        self._credentials = Credentials(
            self._agent_dir / "auth.json", environ, self._secrets, self.diagnostics, self._api_keys
        )
        self._rebuild()

    def register_provider(self, name: str, config: Mapping[str, object]) -> None:
        """Adds a provider in the shape of `models.json`, or sets some keys of an existing one."""
        provider = parse_provider(name, config)
        for model in provider.over(self._configured.get(name)).own_models(name):
            for key, value in (("api", model.api), ("baseUrl", model.base_url)):
                if not value and name not in built_in_providers():
                    raise InvalidParamsError(f"{name}.{key}", f"the model {model.id} needs it.")
        self._registered[name] = provider
        self._rebuild()

    def unregister_provider(self, name: str) -> None:
        if self._registered.pop(name, None) is not None:
            self._rebuild()

    @property
    def credentials(self) -> Credentials:
        return self._credentials

    @property
    def providers(self) -> Mapping[str, ProviderConfig]:
        """Returns every provider's name, with what `models.json` and extensions say of it."""
        return self._list.providers

    @property
    def secrets(self) -> Collection[str]:
        """Returns a live view of every key loaded so far, except for placeholders."""
        self._credentials.refresh()  # Another process may just have stored one.
        return self._secrets.values

    def add_secrets(self, values: Iterable[str]) -> None:
        """Adds other tokens to be hidden wherever the models' keys are."""
        for value in values:
            self._secrets.add(value)

    @property
    def secret_variables(self) -> Collection[str]:
        """Returns a live view of the environment variables that hold keys."""
        return self._secrets.variables

    @property
    def load_error(self) -> str | None:
        """Returns why `models.json` or `auth.json` was not loaded, or `None` if both were."""
        errors = (each.message for each in self.diagnostics if each.severity == "error")
        return self.models_error or next(errors, None)

    @property
    def is_redirected(self) -> bool:
        """Tells whether `ANTHROPIC_BASE_URL` names the address of the provider anthropic."""
        return bool(self._credentials.environment_url)

    def models(self) -> list[Model]:
        """Returns Claude's models, the configured ones, and those of providers with credentials."""
        return list(self._list.offered())

    def search(self, text: str = "") -> list[Model]:
        """Returns the models, of any provider, whose `provider/id` or name holds each word."""
        return search_models(self._list, text)

    def available(self) -> list[Model]:
        """Returns the models that can be asked, with the best default first."""
        return list(filter(self._list.is_usable, self._list.offered()))

    def default_model(self, provider: str | None = None) -> Model | None:
        """Returns a provider's default, or the best usable model that the user has set up."""
        if provider is None:
            return self._list.default()
        return next(iter(self._list.of(provider).values()), None)

    def unavailable_reason(self, model: Model) -> str | None:
        if model.api not in apis.APIS:
            problem = f"its api is {model.api}" if model.api else "its api is not set"
            spoken = ", ".join(apis.APIS)
            return f"{model.key} cannot be used: {problem}, and pi-rpc speaks only {spoken}."
        if self._would_miss_openai_url(model):
            return (
                "OPENAI_BASE_URL is set, but pi-rpc does not read it and would ask OpenAI. "
                f"Set the baseUrl of the provider openai in {self.models_file}, or unset it."
            )
        return self._credentials.problem(model, self._provider(model))

    def address_of(self, model: Model) -> str:
        return self._credentials.base_url(model)

    def has_built_in_address(self, model: Model) -> bool:
        """Tells whether the model is reached at its provider's own address."""
        known = built_in_providers().get(model.provider)
        address = self.address_of(model) if model.provider == ANTHROPIC else model.base_url
        return bool(known and address.strip().rstrip("/") in known.addresses.values())

    def has_address_variable(self, model: Model) -> bool:
        """Tells whether `ANTHROPIC_BASE_URL` or `OPENAI_BASE_URL` is set for its provider."""
        return self._credentials.is_redirected(model.provider) or self._would_miss_openai_url(model)

    def is_from_environment(self, model: Model) -> bool:
        """Tells whether only environment variables can have set up the model's provider."""
        return self._list.is_from_environment(model)

    def is_ambient(self, model: Model) -> bool:
        """Tells whether the model's only credentials are ones that were set for other tools."""
        return self._credentials.is_ambient(model, self._provider(model))

    def is_logged_in(self, model: Model) -> bool:
        """Tells whether the user stored a key or a sign-in for the model's provider."""
        stored = self._credentials.stored
        return model.provider in stored.keys or model.provider in stored.sign_ins

    def is_own(self, model: Model) -> bool:
        """Tells whether the model is one of Claude's, or is listed by the user or an extension."""
        return self._list.is_own(model)

    def address_problem(self, model: Model) -> str | None:
        """Returns why the model's built-in address may not be the one that the user configured."""
        if self.models_error and self.has_built_in_address(model):
            return f"The address of {model.key} is not known. {self.models_error}"
        return None

    def define(self, provider: str, id: str) -> Model | None:
        """Returns the model as it is now configured, listed or not, if its provider exists."""
        return self._list.define(provider, id) if provider in self.providers else None

    def find(self, provider: str, id: str) -> Model | None:
        return self._list.of(provider).get(id)

    def recall(self, provider: str, id: str) -> Model | None:
        """Returns the model that a stored session names. A hosted service takes any id."""
        # An unlisted id under anthropic is mostly that of a gateway which is no longer set.
        takes_any = provider != ANTHROPIC and provider in built_in_providers()
        return self.define(provider, id) if takes_any else self.find(provider, id)

    def environment_model(self) -> Model | None:
        """Returns the model that `MODEL_ID` names."""
        return self._list.first

    def resolve(
        self,
        name: str,
        provider: str | None = None,
        *,
        allow_unknown: bool = False,
        exact: bool = False,
        usual: Model | None = None,
    ) -> Model:
        """Returns the model meant by `provider/id`, an id or, unless `exact`, a part of a name.

        `usual` is the model that would be used otherwise. With `allow_unknown`, an id that nobody
        lists is anthropic's.
        """
        if provider:
            return model_of(self._list, provider, name.strip(), exact=exact)
        return model_named(
            self._list, name.strip(), allow_unknown=allow_unknown, exact=exact, usual=usual
        )

    def match(
        self, patterns: Sequence[str], unlisted: Model | None = None, usual: str | None = None
    ) -> list[Model]:
        """Returns the models that names or globs pick, in order.

        `unlisted` can be picked too. `usual` is the default provider.
        """
        return match_patterns(self._list, patterns, unlisted, usual)

    def split_level(self, name: str, provider: str | None) -> tuple[str, ThinkingLevel | None]:
        """Takes the thinking level off a listed model's name, as in pi's `sonnet-5-5:high`."""
        stem, _, suffix = name.strip().rpartition(":")
        level = next((each for each in THINKING_LEVELS if each == suffix), None)
        names = [f"{provider}/{each}" if provider else each for each in (name.strip(), stem)]
        whole, without = (level and match_pattern(self._list, each, None, None) for each in names)
        return (stem, level) if without and not whole else (name, None)

    async def stream(self, request: ModelRequest, reply: Reply) -> None:
        """Asks the model and ends the reply. A failure goes into the reply and is not raised."""
        await self._requester.stream(request, reply)

    async def aclose(self) -> None:
        """Closes the connections. A later request would open new ones."""
        await self._requester.aclose()

    async def access(self, model: Model) -> Access:
        """Returns how the model is reached, or raises `RequestFailedError` if it cannot be."""
        if reason := self.unavailable_reason(model):
            kind: FailureKind = "auth" if model.api in apis.APIS else "invalid_request"
            raise RequestFailedError(Failure(kind, reason))
        return await self._credentials.access(model, self._provider(model))

    async def renew(self, model: Model, refused: Access) -> bool:
        """Takes note that a key was refused, and tells whether another try would have a new one."""
        return await self._credentials.renew(model, refused)

    def _rebuild(self) -> None:
        configs = dict(self._configured)
        for name, config in self._registered.items():
            configs[name] = config.over(configs.get(name))
        self._list = ModelList(configs, self)
        for name, config in configs.items():
            ids = [*(entry.id for entry in config.models), *config.model_overrides]
            models = [self._list.define(name, id) for id in ids]
            self._credentials.note_secrets(name, config, models)
        if self.model_id:
            self._list = ModelList(configs, self, first=self._resolve_model_id())

    def _resolve_model_id(self) -> Model:
        id = self.model_id
        elsewhere = any(model.key == id and model.provider != ANTHROPIC for model in self._list.own)
        # With an address, the id is that endpoint's own, and may be such as openai/gpt-5.4.
        if elsewhere or not self.is_redirected:
            with suppress(NotFoundError):
                return self.resolve(id, allow_unknown=True, exact=True)
        return self._list.define(ANTHROPIC, id)

    def _would_miss_openai_url(self, model: Model) -> bool:
        if model.provider != "openai":
            return False
        built_in = built_in_providers()["openai"].base_url
        is_other = self._openai_url not in ("", built_in)
        return is_other and model.base_url == built_in and not self._provider(model).base_url

    def _provider(self, model: Model) -> ProviderConfig:
        return self.providers.get(model.provider) or ProviderConfig.empty()
