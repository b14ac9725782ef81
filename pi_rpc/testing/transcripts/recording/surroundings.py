"""What a recorded run depended on, each part copied just before it is first used.

People attach recordings to bug reports, so nothing is taken on the chance that it may matter.
"""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from pygls.uris import to_fs_path

from pi_rpc.session.agent_session import AgentSession
from pi_rpc.store.layout import project_folder
from pi_rpc.testing.transcripts.recording.configuration import settings_file
from pi_rpc.testing.transcripts.traffic import dig
from pi_rpc.types.events import SessionEvent
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.workspace.locations import absolute

_MAX_FILE_BYTES = 1024 * 1024
_MAX_SESSION_BYTES = 32 * 1024 * 1024
_MAX_WORDS = 200
_WORD = re.compile(r"[\w@+./-]+")
_CREDENTIAL_FILES = ("auth.json", "models.json")
_PLACEHOLDERS = {"files": "${project}", "agentFiles": "${agentDir}"}


class Surroundings:
    def __init__(
        self,
        agent_dir: Path,
        secrets: Collection[str],
        set_up: Callable[[JsonObject], None],
        add_place: Callable[[str, str], None],
    ) -> None:
        self.latest: AgentSession | None = None
        self._agent_dir = agent_dir
        self._secrets = secrets
        self._set_up = set_up
        self._add_place = add_place
        self._roots: dict[Path, tuple[str, str]] = {}
        """For each folder whose files are copied: the header's field, and a prefix for names."""
        self._seen = {agent_dir / name for name in (*_CREDENTIAL_FILES, "settings.json")}
        self._early_requests: list[JsonObject] = []
        self._expects_copy = False
        self._numbers = count(1)
        self._add_root(agent_dir, "agentFiles")
        add_place(str(absolute("~")), "${home}")

    def opened(self, session: AgentSession) -> None:
        """Before the session has done anything."""
        is_first, self.latest = self.latest is None, session
        if is_first:
            self._add_root(session.cwd, "files")
            self._add_place(str(project_folder(self._agent_dir, session.cwd)), "${sessions}")
            self._set_up({"agentFiles": {"settings.json": settings_file(session)}})
        elif not self._name_of(session.cwd):
            self._add_root(session.cwd, "agentFiles", f"projects/{next(self._numbers)}/")
        if (found := self._name_of(session.cwd)) and found[1] not in ("", "."):
            self._set_up({found[0]: {f"{found[1]}/": ""}})
        if session.session_file and self._expects_copy:
            self._seen.add(session.session_file)
        elif session.session_file:
            self._copy_session(session.session_file)
        self._expects_copy = False
        for path in session.services.resources.extension_paths:
            self._copy_extension(path)
        while self._early_requests:
            self.requested(self._early_requests.pop(0))
        session.subscribe(lambda event: self._on_event(event, session.cwd))

    def requested(self, request: JsonObject) -> None:
        """Before the request is handled."""
        method, params = request.get("method"), request.get("params")
        if method in ("session/fork", "session/import", "session/resume"):
            self._expects_copy = method != "session/resume"
        if self.latest is None:
            self._early_requests.append(request)
            return
        for path in _attached(params):
            self._copy(absolute(path, self.latest.cwd))
        if method == "session/bash":
            self._copy_named(dig(params, "command"), self.latest.cwd)
        elif method == "session/import" and isinstance(path := dig(params, "path"), str):
            self._copy_import(absolute(path, self.latest.cwd))
        elif isinstance(text := dig(params, "text"), str) and text.startswith("/"):
            self._copy_command(text.split()[0][1:], self.latest)

    def _on_event(self, event: SessionEvent, cwd: Path) -> None:
        if event.type == "tool_execution_start":
            for location in event.locations or ():
                self._copy(Path(location.path))
            if event.kind == "execute":
                self._copy_named(event.args.get("command"), cwd)

    def _copy_named(self, command: object, cwd: Path) -> None:
        """The files that a command names. It need not show them, so none that looks private."""
        for word in _WORD.findall(command)[:_MAX_WORDS] if isinstance(command, str) else ():
            found = self._name_of(path := absolute(word, cwd))
            if found and found[0] == "files" and "/." not in f"/{found[1]}":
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
            for module in sorted(path.rglob("*.py")):
                self._copy_as(module, "agentFiles", f"{name}/{module.relative_to(path)}")
            self._copy_as(path, "agentFiles", name)

    def _copy_session(self, path: Path) -> None:
        if path not in self._seen and path.is_file():
            self._add_place(str(path), f"${{sessions}}/{path.name}")
        self._copy_as(path, "sessions", path.name, _MAX_SESSION_BYTES)

    def _copy_import(self, path: Path) -> None:
        field, name = self._name_of(path) or ("files", path.name)
        if path not in self._seen:
            self._add_place(str(path), f"{_PLACEHOLDERS[field]}/{name}")
            self._copy_as(path, field, name, _MAX_SESSION_BYTES)

    def _copy(self, path: Path, unless: bytes | None = None) -> None:
        if path not in self._seen and (found := self._name_of(path)):
            self._copy_as(path, *found, unless=unless)

    def _copy_as(
        self,
        path: Path,
        field: str,
        name: str,
        limit: int = _MAX_FILE_BYTES,
        unless: bytes | None = None,
    ) -> None:
        """A file that does not exist yet is the run's own work from now on."""
        if path in self._seen:
            return
        self._seen.add(path)
        data = _read(path, limit)
        is_credentials = any(_is_same(path, self._agent_dir / each) for each in _CREDENTIAL_FILES)
        if data is None or is_credentials or (unless and unless in data):
            return
        try:
            self._set_up({field: {name: data.decode()}})
        except UnicodeDecodeError:
            if not any(os.fsencode(secret) in data for secret in list(self._secrets)):
                self._set_up({field: {name: {"base64": b64encode(data).decode()}}})

    def _add_root(self, folder: Path, field: str, prefix: str = "") -> None:
        self._roots[folder] = (field, prefix)
        self._add_place(str(folder), f"{_PLACEHOLDERS[field]}/{prefix}".removesuffix("/"))

    def _name_of(self, path: Path) -> tuple[str, str] | None:
        for folder in (path, *path.parents):
            if folder in self._roots:
                field, prefix = self._roots[folder]
                return field, str(Path(prefix, path.relative_to(folder)))
        return None


def _attached(params: Any) -> Iterator[str]:
    attachments = dig(params, "attachments")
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
