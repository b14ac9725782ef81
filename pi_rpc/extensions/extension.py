"""One loaded extension: what it has registered, and the bridge between its code and the loop."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import anyio

from pi_rpc.extensions.hook_runner import NOT_RETURNED, Handler, HookRunner, watching
from pi_rpc.extensions.host import SessionHost
from pi_rpc.extensions.own_loop import OwnLoop, run_on
from pi_rpc.tools.tool import Preview, Tool, ToolCall
from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.threads import run_in_daemon_thread

T = TypeVar("T")

tool_signal: ContextVar[AbortSignal] = ContextVar("tool_signal")
"""Inside a tool: aborted once its call is given up on, which a plain function cannot else tell."""


@dataclass(frozen=True)
class Command:
    description: str
    handler: Handler


class Extension:
    """Its handlers and tools run off the session's loop, so none can stall the server."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tools: dict[str, Tool] = {}
        self.commands: dict[str, Command] = {}
        self.providers: list[str] = []
        self.on_unload = ExitStack()
        self.host: SessionHost | None = None
        self._loaded = True
        self._loop_thread = threading.get_ident()
        self._loop = asyncio.get_running_loop()
        self._token = anyio.lowlevel.current_token()
        self._own_loop = OwnLoop()

    def unload(self) -> None:
        self._loaded, self.host = False, None
        self.on_unload.close()
        self._own_loop.close()

    async def call(self, function: Callable[..., object], *arguments: object) -> object:
        """A plain function gets a thread of its own, and an async one the extension's loop."""
        if inspect.iscoroutinefunction(function):
            return await self._await(partial(function, *arguments))
        outcome = await run_in_daemon_thread(_no_interrupts()(partial(function, *arguments)))
        return await self._await(lambda: outcome) if inspect.isawaitable(outcome) else outcome

    def add_tool(self, tool: Tool, hooks: HookRunner) -> None:
        async def execute(call: ToolCall) -> ToolResult:
            report = call.report
            call.report = lambda output: run_on(self._loop, partial(report, output))
            signal = AbortSignal()
            token = tool_signal.set(signal)
            with watching(signal) as watch:
                try:
                    return await self._await(partial(tool.execute, call))
                except BaseException as error:
                    if must_propagate(error):
                        signal.abort()
                        if not watch.asking_user and call.result_if_aborted is None:
                            hooks.report(self.source, f"tool:{tool.name}", NOT_RETURNED)
                    raise
                finally:
                    tool_signal.reset(token)

        async def preview(arguments: JsonObject) -> Preview:
            assert tool.preview
            return await self._await(partial(tool.preview, arguments))

        bridged = replace(tool, execute=execute, preview=preview if tool.preview else None)
        self.on_loop(lambda: self.tools.update({tool.name: bridged}))

    def on_loop(self, action: Callable[[], T]) -> T:
        """Carry out an action of the extension's, from whichever thread it is in."""
        if threading.get_ident() != self._loop_thread:
            return anyio.from_thread.run_sync(self.on_loop, action, token=self._token)
        if not self._loaded:
            raise RuntimeError(
                "This extension is no longer loaded: its session closed or reloaded."
            )
        return action()

    def in_session(self, action: Callable[[SessionHost], T]) -> T:
        return self.on_loop(lambda: action(self._require_host()))

    def awaited(self, action: Callable[[SessionHost], Awaitable[T]]) -> Awaitable[T]:
        # A coroutine is true, so `if ctx.ui.confirm(...)` in a plain handler would always pass.
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise TypeError(
                "This call must be awaited, so the handler must be `async def`."
            ) from None
        return run_on(self._loop, partial(self.in_session, action))

    async def _await(self, function: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            with _no_interrupts():
                return await function()

        return await self._own_loop.run(work)

    def _require_host(self) -> SessionHost:
        if self.host is None:
            raise RuntimeError("There is no session yet. Do this in a session_start handler.")
        return self.host


@contextmanager
def _no_interrupts() -> Iterator[None]:
    """No signal reaches an extension's threads, so these can only be its own doing."""
    try:
        yield
    except (KeyboardInterrupt, GeneratorExit) as error:
        raise RuntimeError(f"it raised {type(error).__name__}") from error
