"""Copies the files, models and settings that a recorded run uses, each just before its first use.

People attach recordings to bug reports, so nothing is taken on the chance that it may matter,
and the models' addresses and keys are replaced.
"""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from pygls.uris import to_fs_path

from pi_rpc.providers.auth.secrets import ALL_SECRETS
from pi_rpc.providers.catalogue import ANTHROPIC, ANTHROPIC_API, built_in_models
from pi_rpc.providers.model import Model
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.open_sessions import Startup
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.store.layout import project_folder
from pi_rpc.store.listing import find_session
from pi_rpc.testing.transcripts.ordering import dig
from pi_rpc.types.errors import PiRpcError
from pi_rpc.types.events import SessionEvent
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.workspace.locations import absolute

MODEL_URL = "http://scripted-model.invalid"
"""Stands for the address of the scripted model."""
# These name places on the recording machine, or variables that hold keys.
_LOCAL_SETTINGS = {"session_dir", "extensions", "skills", "prompts", "packages", "pass_environment"}


def settings_file(session: AgentSession) -> list[JsonObject]:
    """Returns the user's and the project's settings as one, with only the keys that we act on."""
    values = session.services.settings.model_dump(
        mode="json", by_alias=True, exclude_unset=True, exclude_none=True, exclude=_LOCAL_SETTINGS
    )
    # Retries of that kind show nowhere, so only the last try is in the script.
    values.get("retry", {}).get("provider", {}).pop("maxRetries", None)
    return [values]


def configured_models(runtime: ModelRuntime) -> list[Model]:
    """Returns the models that the user listed or named. A built-in one is added when it is used."""
    named = runtime.environment_model()
    own = (model for model in runtime.models() if runtime.is_own(model) or model == named)
    return [model for model in own if model != built_in_models(ANTHROPIC).get(model.id)]


def models_setting(runtime: ModelRuntime, models: Iterable[Model]) -> JsonObject:
    """Returns a setup that spells out these models, since a release may change a built-in one."""
    providers: JsonObject = {}
    for model in models:
        provider = providers.setdefault(model.provider, {"baseUrl": MODEL_URL, "models": []})
        provider["models"].append(_entry(model))
        if model.provider != ANTHROPIC and not runtime.unavailable_reason(model):
            provider["apiKey"] = "scripted-model-key"
    named = runtime.environment_model()
    env = {"MODEL_ID": named and (named.id if named.provider == ANTHROPIC else named.key)}
    if not any(model.provider == ANTHROPIC for model in runtime.available()):
        env["ANTHROPIC_API_KEY"] = None
    return {"env": env, "agentFiles": {"models.json": [{"providers": providers}]}}


def _entry(model: Model) -> JsonObject:
    entry = {**model.info.to_json(), "api": ANTHROPIC_API}
    del entry["provider"]
    if model.price_tiers:
        entry["cost"]["tiers"] = [tier.to_json() for tier in model.price_tiers]
    return {
        **entry,
        "thinkingLevelMap": dict(model.thinking_level_map),
        "compat": dict(model.compat),
    }


_MAX_FILE_BYTES = 1024 * 1024
_MAX_SESSION_BYTES = 32 * 1024 * 1024
_MAX_WORDS = 200
_WORD = re.compile(r"[\w@+./-]+")
_CREDENTIAL_FILES = (
    "auth.json",
    "pi-rpc/auth/auth.json",
    "pi-rpc/auth/mcp.json",
    "models.json",
    "mcp.json",
)
_PLACEHOLDERS = {"files": "${project}", "agentFiles": "${agentDir}", "sessions": "${sessions}"}


class RecordedSetup:
    def __init__(
        self,
        factory: SessionFactory,
        startup: Startup,
        set_up: Callable[[JsonObject], None],
        add_place: Callable[[str, str], None],
    ) -> None:
        self.project: Path | None = None
        """The project is unknown until it is clear whether `initialize` names it."""
        self._factory = factory
        self._agent_dir = factory.home
        self._startup = startup
        self._set_up = set_up
        self._add_place = add_place
        self._latest: AgentSession | None = None
        self._roots: dict[Path, tuple[str, str]] = {}
        """This maps each folder whose files are copied to a header field and a name prefix."""
        self._seen = {factory.home / name for name in (*_CREDENTIAL_FILES, "settings.json")}
        self._early_requests: list[JsonObject] = []
        self._numbers = count(1)
        self._add_root(factory.home, "agentFiles")
        add_place(str(absolute("~")), "${home}")

    def opened(self, session: AgentSession) -> None:
        """Copies what a session was opened with. Call it before the session does anything."""
        is_first, self._latest = self._latest is None, session
        if self.project is None:
            self._settle_project(session.cwd)
        elif not self._name_of(session.cwd):
            self._add_root(session.cwd, "agentFiles", f"projects/{next(self._numbers)}/")
        if (found := self._name_of(session.cwd)) and found[1] != ".":
            self._set_up({found[0]: {f"{found[1]}/": ""}})
        if is_first:
            self._set_up({"agentFiles": {"settings.json": settings_file(session)}})
        if session.session_file:
            if is_first and self._startup.continue_latest:
                self._copy_stored(session.session_file, "sessions")
            self._seen.add(session.session_file)
        for path in session.services.resources.extension_paths:
            self._copy_extension(path)
        early, self._early_requests = self._early_requests, []
        for request in early:
            self.requested(request)
        session.subscribe(lambda event: self._on_event(event, session.cwd))

    def requested(self, request: JsonObject) -> None:
        """Copies what a request will use. Call it before the request is handled."""
        if self._latest is None:
            self._early_requests.append(request)  # To be looked at again with its session.
            if self._early_requests[0].get("method") == "initialize":
                return
        project = self.project or self._settle_project(self._startup.cwd or absolute("."))
        cwd = self._latest.cwd if self._latest else project
        for path in _attached(dig(request, "params", "attachments")):
            self._copy(absolute(path, cwd))
        match request.get("method"), request.get("params"):
            case "session/bash", {"command": str(command)}:
                self._copy_named(command, cwd)
            case "session/resume" | "session/delete", {"session": str(reference)}:
                self._copy_session(reference, cwd)
            case "session/import", {"path": str(path)}:
                self._copy_stored(absolute(path, cwd), "files")
            case _, {"text": str(text)} if text.startswith("/") and self._latest:
                self._copy_command(text.split()[0][1:], self._latest)

    def _settle_project(self, cwd: Path) -> Path:
        self.project = cwd
        self._add_root(cwd, "files")
        self._add_root(project_folder(self._agent_dir, cwd), "sessions")
        if self._startup.session:
            self._copy_session(self._startup.session, cwd)
        return cwd

    def _on_event(self, event: SessionEvent, cwd: Path) -> None:
        if event.type == "tool_execution_start":
            for location in event.locations or ():
                self._copy(Path(location.path))
            if event.kind == "execute":
                self._copy_named(event.args.get("command"), cwd)

    def _copy_named(self, command: object, cwd: Path) -> None:
        """Copies the files that a command names, except those that look private.

        The command need not show their content, so the user may not expect it in the recording.
        """
        for word in _WORD.findall(command)[:_MAX_WORDS] if isinstance(command, str) else ():
            path = absolute(word, cwd)
            names = (self._name_of(path), self._name_of_target(path))
            if all(each and each[0] == "files" and "/." not in f"/{each[1]}" for each in names):
                self._copy(path, unless=b"PRIVATE KEY")

    def _copy_command(self, name: str, session: AgentSession) -> None:
        resources = session.services.resources
        for template in resources.templates:
            if name == template.name:
                self._copy_as(template.path, "agentFiles", f"prompts/{name}.md")
        for skill in resources.skills:
            if name == f"skill:{skill.name}":
                self._add_root(skill.path.parent, "agentFiles", f"skills/{skill.path.parent.name}/")
                self._copy(skill.path)

    def _copy_extension(self, path: Path) -> None:
        if path not in self._seen:
            name = f"extensions/{next(self._numbers):02}_{path.name}"  # They load in this order.
            self._move(path, "agentFiles", name)
            for module in sorted(path.rglob("*.py")):
                self._copy_as(module, "agentFiles", f"{name}/{module.relative_to(path)}")
            self._copy_as(path, "agentFiles", name)

    def _copy_session(self, reference: str, cwd: Path) -> None:
        with suppress(PiRpcError):
            folder = self._factory.session_dir_for(cwd)
            path = find_session(reference, agent_dir=self._agent_dir, session_dir=folder, cwd=cwd)
            self._copy_stored(path, "sessions")

    def _copy_stored(self, path: Path, field_if_elsewhere: str) -> None:
        field, name = self._name_of(path) or (field_if_elsewhere, path.name)
        self._move(path, field, name)
        self._copy_as(path, field, name, _MAX_SESSION_BYTES)

    def _move(self, path: Path, field: str, name: str) -> None:
        """Spells this path as the path of its copy from now on."""
        if path not in self._seen:
            self._add_place(str(path), f"{_PLACEHOLDERS[field]}/{name}".removesuffix("/"))

    def _copy(self, path: Path, unless: bytes | None = None) -> None:
        found, target = self._name_of(path), self._name_of_target(path)
        if found and target and found[0] == target[0]:  # A link out of its folder is not followed.
            self._copy_as(path, *found, unless=unless)

    def _copy_as(
        self,
        path: Path,
        field: str,
        name: str,
        limit: int = _MAX_FILE_BYTES,
        unless: bytes | None = None,
    ) -> None:
        """Copies a file once. One that does not exist yet is the run's own work, and is left."""
        if path in self._seen:
            return
        self._seen.add(path)
        data = _read(path, limit)
        is_credentials = any(_is_same(path, self._agent_dir / each) for each in _CREDENTIAL_FILES)
        is_credentials |= path.parts[-2:] == (".pi", "mcp.json")
        if data is None or is_credentials or (unless and unless in data):
            return
        try:
            self._set_up({field: {name: data.decode()}})
        except UnicodeDecodeError:
            if not any(os.fsencode(secret) in data for secret in list(ALL_SECRETS)):
                self._set_up({field: {name: {"base64": b64encode(data).decode()}}})

    def _add_root(self, folder: Path, field: str, prefix: str = "") -> None:
        self._roots[folder] = (field, prefix)
        self._move(folder, field, prefix)

    def _name_of(self, path: Path) -> tuple[str, str] | None:
        for folder in (path, *path.parents):
            if folder in self._roots:
                field, prefix = self._roots[folder]
                return field, str(Path(prefix, path.relative_to(folder)))
        return None

    def _name_of_target(self, path: Path) -> tuple[str, str] | None:
        """Returns the name of the file that the path's links lead to, if its folder is recorded."""
        with suppress(ValueError):
            target = Path(os.path.realpath(path))
            for root in sorted(self._roots, key=lambda each: len(each.parts), reverse=True):
                if target.is_relative_to(real_root := os.path.realpath(root)):
                    return self._name_of(root / target.relative_to(real_root))
        return None


def _attached(attachments: object) -> Iterator[str]:
    for attachment in attachments if isinstance(attachments, list) else ():
        if isinstance(uri := dig(attachment, "uri"), str):
            yield to_fs_path(uri) or uri


def _read(path: Path, limit: int) -> bytes | None:
    with suppress(OSError, ValueError):
        if path.is_file() and path.stat().st_size <= limit:
            return path.read_bytes()
    return None


def _is_same(path: Path, other: Path) -> bool:
    return os.path.realpath(path) == os.path.realpath(other)
