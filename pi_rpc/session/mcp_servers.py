"""Keeps a session's MCP servers in step with its configuration."""

import math
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.mcp_config import (
    McpConfig,
    ServerConfig,
    ServerEntry,
    server_diagnostic,
)
from pi_rpc.resources.mcp_endpoints import resolve, sign_in_for
from pi_rpc.resources.mcp_tokens import tokens_in_entry
from pi_rpc.resources.paths import is_file
from pi_rpc.tools.mcp.endpoints import Endpoint
from pi_rpc.tools.mcp.server import McpPrompt, McpServer, ServerHost, about_server, load_library
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.state import Diagnostic
from pi_rpc.workspace.command_files import named_by_command
from pi_rpc.workspace.locations import absolute
from pi_rpc.workspace.workspace import Workspace

START_WAIT_SECONDS = 5.0
_REMOTE_STOP_SECONDS = 1.0
_MODULE = re.compile(r"""(?:^|\s)-m\s*["']?(\w+)""")


@dataclass
class _Running:
    config: ServerConfig
    server: McpServer
    sign_in: object
    """This identifies the sign-in that it was started with."""
    overdue: bool = False
    """This is true once a run has waited for the server in vain. No other run will wait."""

    @property
    def is_starting(self) -> bool:
        return not (self.server.settled.is_set() or self.server.tools)


class McpServers:
    """Runs the servers. They connect after `start`, once `when_quiet` returns or a run begins."""

    def __init__(
        self,
        cwd: Path,
        model_runtime: ModelRuntime,
        when_quiet: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        self._cwd = cwd
        self._model_runtime = model_runtime
        self._when_quiet = when_quiet
        self._needed = AbortSignal()
        self._config = McpConfig()
        self._added: dict[str, JsonObject] = {}
        self._config_problems: list[Diagnostic] = []
        self._host: ServerHost | None = None
        self._running: list[_Running] = []
        self._stopped: list[_Running] = []
        self._watchers: list[Callable[[], None]] = []

    @property
    def tools(self) -> dict[str, Tool]:
        """Returns the tools ordered by server and name, which keeps the prompt cache valid."""
        return {name: tool for each in self._running for name, tool in each.server.tools.items()}

    @property
    def prompts(self) -> dict[str, McpPrompt]:
        return {name: it for each in self._running for name, it in each.server.prompts.items()}

    @property
    def running(self) -> list[tuple[ServerConfig, McpServer]]:
        return [(each.config, each.server) for each in self._running]

    @property
    def configured(self) -> list[ServerConfig]:
        """Returns the servers that are turned on, whether or not they have started."""
        return self._config.servers(self._added)[0]

    @property
    def is_starting(self) -> bool:
        return any(each.is_starting for each in self._running)

    @property
    def programs(self) -> list[Path]:
        """Returns the scripts and Python modules that the servers' commands name. It blocks."""
        return [path for each in self._running for path in _programs(each.config.entry, self._cwd)]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return [*self._config_problems, *self._server_problems()]

    def add_servers(self, servers: Mapping[str, JsonObject]) -> None:
        """Adds entries shaped as in `mcp.json`. They replace its own, and outlast a reload."""
        for entry in servers.values():
            self._model_runtime.add_secrets(tokens_in_entry(entry))
        self._added |= deepcopy(dict(servers))
        self._follow_config()
        if self._host:
            self._host.on_change()

    def configure(self, config: McpConfig) -> None:
        """Applies a configuration. A connected server whose entry is the same is left alone."""
        self._model_runtime.add_secrets(config.tokens)
        self._config = config
        self._follow_config()

    def start(self, tasks: TaskGroup, workspace: Workspace, on_change: Callable[[], None]) -> None:
        def changed() -> None:
            for watcher in (on_change, *self._watchers):
                watcher()

        self._host = ServerHost(tasks, workspace, changed)
        self._follow_config()

    def watch(self, watcher: Callable[[], None]) -> None:
        """Calls `watcher` whenever the tools or prompts may have changed, until the close."""
        self._watchers.append(watcher)

    def follow_logins(self) -> None:
        """Connects again to each server that any process has signed in to, or out of."""
        if not (self._host and self._running):
            return
        self._model_runtime.credentials.refresh()
        for index, each in enumerate(self._running):
            if each.sign_in != self._sign_in(each.config):
                self._stop(each)
                self._running[index] = self._launch(each.config, self._host)

    async def wait_for_tools(self) -> None:
        """Waits a few seconds for the servers that are starting, but only once for each."""
        if not (awaited := await self._wait_for_starting()):
            return
        for each in awaited:
            each.overdue = each.is_starting
        if self._host:
            self._host.on_change()

    async def wait_for_prompts(self) -> None:
        """Waits as `wait_for_tools` does, without using up the wait of the first run."""
        await self._wait_for_starting()

    async def _wait_for_starting(self) -> list[_Running]:
        self._needed.abort()
        self.follow_logins()
        if awaited := [each for each in self._running if each.is_starting and not each.overdue]:
            with suppress(Exception):  # Each server reports it.
                await load_library()
            with anyio.move_on_after(START_WAIT_SECONDS):
                for each in awaited:
                    await each.server.settled.wait()
        return awaited

    async def aclose(self) -> None:
        self._host = None
        self._follow_config()
        await self._wait_for_stopped()

    def _follow_config(self) -> None:
        wanted, self._config_problems = self._config.servers(self._added)
        kept = {}
        for each in self._running:
            if self._host and each.config in wanted and not each.server.over.is_set():
                kept[each.config.name] = each
            else:
                self._stop(each)
        host = self._host
        self._running = [kept.get(c.name) or self._launch(c, host) for c in wanted] if host else []

    def _launch(self, config: ServerConfig, host: ServerHost) -> _Running:
        server = McpServer(
            config.name,
            host,
            prepare=partial(self._prepare, config),
            exposure=config.entry.exposure_of,
            source=str(config.path or f"mcp:{config.name}"),
        )
        return _Running(config, server, self._sign_in(config))

    def _stop(self, running: _Running) -> None:
        running.server.stop()
        self._stopped.append(running)

    def _sign_in(self, config: ServerConfig) -> object:
        return stored.id if (stored := sign_in_for(config, self._model_runtime)) else None

    async def _prepare(self, config: ServerConfig) -> Endpoint:
        if self._when_quiet:
            with self._needed.scope():
                await self._when_quiet()
        await self._wait_for_stopped()  # One may hold a port or a lock that its successor needs.
        endpoint = await resolve(config, self._cwd, self._model_runtime)
        self._model_runtime.add_secrets(endpoint.tokens)  # A `!command` may have given some.
        return endpoint

    async def _wait_for_stopped(self) -> None:
        """Waits for the servers that were stopped, but not long for a remote one.

        A remote one may be refreshing its tokens. That goes on in the background, or they would be
        lost.
        """
        stopped, soon = list(self._stopped), anyio.current_time() + _REMOTE_STOP_SECONDS
        for each in stopped:
            with anyio.CancelScope(deadline=math.inf if each.config.entry.is_stdio else soon):
                await each.server.over.wait()
        self._stopped = [each for each in self._stopped if each not in stopped]

    def _server_problems(self) -> Iterator[Diagnostic]:
        taken: set[str] = set()
        for each in self._running:
            server, path = each.server, each.config.path
            if server.failure:
                yield server_diagnostic("error", server.failure, path)
            problems = [
                f"replaces another server's tool {name}. Rename one of the servers."
                for name in sorted(taken.intersection(server.tools))
            ]
            if each.overdue and each.is_starting:
                problems.append("is slow to start. The model gets its tools once it answers.")
            for warning in (*server.warnings, *(about_server(server.name, p) for p in problems)):
                yield server_diagnostic("warning", warning, path)
            taken.update(server.tools)


def _programs(entry: ServerEntry, cwd: Path) -> Iterator[Path]:
    folder, words = absolute(entry.cwd or ".", cwd), [entry.command or "", *entry.args]
    paths = [absolute(word, folder) for word in words if word]
    for script in (word for word in entry.args if " " in word):  # As after `sh -c`.
        named = named_by_command(script, folder)
        paths += map(Path, named.inputs | named.mentioned)
    yield from filter(is_file, paths)
    # A module counts even if it is not there, since a new one would replace the installed one.
    for module in _MODULE.findall(" ".join(words)):
        for root in (".", "src", *entry.env.get("PYTHONPATH", "").split(":")):
            yield from (absolute(root or ".", folder) / name for name in (module, f"{module}.py"))
