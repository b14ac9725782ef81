"""One loaded extension: what it has registered, and the bridge between its code and the loop."""

import inspect
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio

from pi_rpc.extensions.hook_runner import Handler
from pi_rpc.extensions.host import SessionHost
from pi_rpc.tools.tool import Tool
from pi_rpc.workspace.threads import run_in_daemon_thread

T = TypeVar("T")


@dataclass(frozen=True)
class Command:
    description: str
    handler: Handler


class Extension:
    def __init__(self, source: str) -> None:
        self.source = source
        self.tools: dict[str, Tool] = {}
        self.commands: dict[str, Command] = {}
        self.providers: list[str] = []
        self.on_unload = ExitStack()
        self.host: SessionHost | None = None
        self._loaded = True
        self._loop_thread = threading.get_ident()
        self._loop = anyio.lowlevel.current_token()

    def unload(self) -> None:
        self._loaded, self.host = False, None
        self.on_unload.close()

    def on_loop(self, action: Callable[[], T]) -> T:
        """Carry out an action of the extension's, from whichever thread it is in."""
        if threading.get_ident() != self._loop_thread:
            return anyio.from_thread.run_sync(self.on_loop, action, token=self._loop)
        if not self._loaded:
            raise RuntimeError(
                "This extension is no longer loaded: its session closed or reloaded."
            )
        return action()

    def in_session(self, action: Callable[[SessionHost], T]) -> T:
        return self.on_loop(lambda: action(self._require_host()))

    def awaited(self, action: Callable[[SessionHost], Awaitable[T]]) -> Awaitable[T]:
        # A coroutine is true, so `if ctx.ui.confirm(...)` in a plain handler would always pass.
        if threading.get_ident() != self._loop_thread:
            raise TypeError("This call must be awaited, so the handler must be `async def`.")
        return self.in_session(action)

    def _require_host(self) -> SessionHost:
        if self.host is None:
            raise RuntimeError("There is no session yet. Do this in a session_start handler.")
        return self.host


async def call_plain_or_async(function: Callable[..., object], *arguments: object) -> object:
    """A plain function gets a thread, so that one which blocks cannot stall the server."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments)
    outcome = await run_in_daemon_thread(partial(function, *arguments))
    return await outcome if inspect.isawaitable(outcome) else outcome
