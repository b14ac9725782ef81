"""Finds and imports extensions, and holds those of one session from loading to unloading."""

import importlib.util
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, cast

import anyio

from pi_rpc.extensions.api import CommandEvent, ExtensionAPI, SharedServices
from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.extensions.extension import Extension, ExtensionCommand, SessionHost
from pi_rpc.extensions.hook_runner import LOADING_GRACE, UNATTENDED_TIMEOUT
from pi_rpc.extensions.hook_table import ResourcesDiscoverEvent, ResourcesDiscoverResult
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.events import ExtensionFailed
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.config_files import read_config_text
from pi_rpc.workspace.redaction import redact

logger = logging.getLogger(__name__)

T = TypeVar("T")

ENTRY_POINT_GROUP = "pi_rpc.extensions"

_module_numbers = count(1)


class ExtensionSource(NamedTuple):
    name: str
    """Diagnostics call the extension by this name."""
    load: Callable[[], object]
    """Imports the extension, and returns its module or `setup` itself. It blocks."""
    places: Callable[[], list[Path]]
    """Returns the files and folders that hold its code."""
    forget: Callable[[], None] = lambda: None


def source_at(path: Path) -> ExtensionSource:
    """Returns the source for a file or a package.

    Each load makes new modules, so sessions share no globals and a reload sees every edit.
    """
    module_name = f"pi_rpc_extension_{next(_module_numbers)}"
    load, forget = partial(_import, path, module_name), partial(_forget, module_name)
    return ExtensionSource(str(path), load, lambda: [path], forget)


def installed_sources() -> list[ExtensionSource]:
    if not any(map(_mentions_our_group, sys.path)):
        return []  # Spares most start-ups the import of importlib.metadata, and its full scan.
    from importlib.metadata import entry_points

    found = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
    return [
        ExtensionSource(point.value, point.load, partial(_places_of, point.value))
        for point in found
    ]


def import_setup(source: ExtensionSource) -> Callable[..., object]:
    loaded = source.load()
    setup = getattr(loaded, "setup", loaded)
    if not callable(setup):
        raise TypeError("it has no function setup(pi)")
    return setup


class ExtensionSet:
    """Holds the extensions of one session.

    An extension is loaded whole or not at all. Of two tools or commands, the first counts.
    """

    def __init__(self, cwd: Path, model_runtime: ModelRuntime, bus: EventBus) -> None:
        self.hooks = Hooks(self._report)
        self.diagnostics: list[Diagnostic] = []
        self.failures: list[Diagnostic] = []
        """These are the diagnostics which say that an extension was not loaded."""
        self._shared = SharedServices(cwd, self.hooks, bus, model_runtime)
        self._loaded: list[Extension] = []
        self._host: SessionHost | None = None

    @property
    def sources(self) -> list[str]:
        return [extension.source for extension in self._loaded]

    @property
    def tools(self) -> dict[str, Tool]:
        return _first_of_each([extension.tools for extension in self._loaded])

    @property
    def commands(self) -> dict[str, ExtensionCommand]:
        return _first_of_each([extension.commands for extension in self._loaded])

    async def load(self, sources: Sequence[ExtensionSource], signal: AbortSignal) -> None:
        """Replaces the loaded extensions with these. An abort only shortens the wait for each."""
        for extension in self._loaded:
            self._discard(extension)
        self._loaded, self.diagnostics, self.failures = [], [], []
        for source in sources:
            await self._load_one(source, signal)
        if self._host:
            self.attach(self._host)

    def attach(self, host: SessionHost) -> None:
        self._host = host
        for extension in self._loaded:
            extension.host = host

    def unload(self) -> None:
        """Unloads every extension, but keeps its providers, which other sessions may be using."""
        self._host = None
        while self._loaded:
            self._loaded.pop().unload()

    async def discover_resources(
        self, event: ResourcesDiscoverEvent, signal: AbortSignal
    ) -> ResourcesDiscoverResult:
        found = (await self.hooks.fire(event, signal, UNATTENDED_TIMEOUT)).answers
        return ResourcesDiscoverResult(
            skill_paths=tuple(path for each in found for path in each.skill_paths),
            prompt_paths=tuple(path for each in found for path in each.prompt_paths),
        )

    def command_for(self, text: str) -> tuple[ExtensionCommand, CommandEvent] | None:
        """Returns the command that a prompt names, if it names one."""
        if not text.startswith("/") or not self._loaded:
            return None
        name, *arguments = text.split(maxsplit=1)
        command = self.commands.get(name[1:])
        return (command, CommandEvent(name, "".join(arguments).strip())) if command else None

    async def _load_one(self, source: ExtensionSource, signal: AbortSignal) -> None:
        extension = Extension(source.name)
        extension.on_unload.callback(source.forget)
        try:
            problem = await self._set_up(extension, source, signal)
        except BaseException:
            self._discard(extension)
            raise
        if problem:
            self._discard(extension)
            self.failures.append(self._diagnose("error", source.name, f"was not loaded: {problem}"))
            return
        clashes = (extension.tools.keys() & self.tools) | (
            extension.commands.keys() & self.commands
        )
        for name in sorted(clashes):
            self._diagnose("warning", source.name, f"also defines '{name}'. The first is used.")
        self._loaded.append(extension)

    async def _set_up(
        self, extension: Extension, source: ExtensionSource, signal: AbortSignal
    ) -> str | None:
        """Imports the extension and runs its `setup`. Returns what went wrong, if anything did."""
        with anyio.move_on_after(UNATTENDED_TIMEOUT), signal.scope(LOADING_GRACE):
            try:
                setup = cast("Callable[..., object]", await extension.call(import_setup, source))
                await extension.call(setup, ExtensionAPI(extension, self._shared))
            except BaseException as error:
                if must_propagate(error):
                    raise
                logger.warning("%s was not loaded", source.name, exc_info=error)
                return describe_exception(error) + _line_in(source.name, error)
            return None
        if signal.aborted:
            return "it was still loading after an abort. Reload to try again."
        return f"its import and setup took more than {UNATTENDED_TIMEOUT:g} s."

    def _discard(self, extension: Extension) -> None:
        extension.unload()
        for name in extension.providers:
            self._shared.model_runtime.unregister_provider(name)

    def _report(self, failure: ExtensionFailed) -> None:
        if self._host:
            self._host.notify(failure.model_copy(update={"error": self._redacted(failure.error)}))
        else:
            problem = f"failed in {failure.event}: {failure.error}"
            self._diagnose("error", failure.extension_path, problem)

    def _diagnose(
        self, severity: Literal["warning", "error"], source: str, problem: str
    ) -> Diagnostic:
        message = self._redacted(f"The extension {source} {problem}")
        self.diagnostics.append(Diagnostic(severity=severity, message=message, path=source))
        return self.diagnostics[-1]

    def _redacted(self, text: str) -> str:
        return redact(text, self._shared.model_runtime.secrets)


def _first_of_each(groups: Sequence[dict[str, T]]) -> dict[str, T]:
    merged: dict[str, T] = {}
    for group in groups:
        merged |= {name: item for name, item in group.items() if name not in merged}
    return merged


def _line_in(source: str, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(source)]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""


def _import(path: Path, module_name: str) -> object:
    file = path / "__init__.py" if path.is_dir() else path
    search = [str(file.parent)] if file.name == "__init__.py" else None
    spec = importlib.util.spec_from_file_location(
        module_name, file, submodule_search_locations=search
    )
    text = read_config_text(file)
    if spec is None or text is None:
        raise FileNotFoundError(f"{file} is not a Python file")
    importlib.invalidate_caches()
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Compiled here, since cached bytecode misses an edit made within the same second.
    exec(compile(text, file, "exec", dont_inherit=True), module.__dict__)
    return module


def _places_of(entry_point: str) -> list[Path]:
    """Returns the whole top-level package, since the extension may import any part of it."""
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(re.split(r"[.:\s]", entry_point)[0]):
            found = spec.submodule_search_locations or filter(None, [spec.origin])
            return [Path(each) for each in found]
    return []


def _forget(module_name: str) -> None:
    for name in [name for name in list(sys.modules) if name.partition(".")[0] == module_name]:
        del sys.modules[name]


def _mentions_our_group(folder: str) -> bool:
    """Runs for every new session, so it avoids Path objects, which would triple its time."""
    folder = folder or "."
    with suppress(OSError):
        for name in os.listdir(folder):  # noqa: PTH208
            if name.endswith((".dist-info", ".egg-info")):
                path = f"{folder}/{name}/entry_points.txt"
                with suppress(OSError), open(path, "rb", buffering=0) as file:  # noqa: PTH123
                    if ENTRY_POINT_GROUP.encode() in file.read():
                        return True
    return False
