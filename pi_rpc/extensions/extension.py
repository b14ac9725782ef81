"""An `Extension` holds what one extension registered, and carries calls to and from its code.

That code never runs on the session's event loop, so it cannot stall the server. A plain function
gets a thread, and async code gets an event loop that belongs to the extension.
"""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import anyio

from pi_rpc.extensions.hook_runner import NOT_RETURNED, Handler, HookRunner, timed_call
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.bash import BashResult
from pi_rpc.tools.tool import Preview, Tool, ToolCall
from pi_rpc.types.abort import AbortSignal, must_propagate
from pi_rpc.types.events import ExtensionFailed, Notice
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import CustomMessage, UserMessage
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.questions import Dialog
from pi_rpc.types.state import CompactionResult, SessionState
from pi_rpc.types.tools import ToolResult
from pi_rpc.workspace.threads import run_in_daemon_thread

logger = logging.getLogger(__name__)

T = TypeVar("T")

DeliverAs: TypeAlias = Literal["steer", "followUp", "nextTurn"]

# How long cancelled work is given for its `finally` blocks before it is abandoned.
_UNWINDING_GRACE = 0.2

tool_signal: ContextVar[AbortSignal] = ContextVar("tool_signal")
"""Inside a tool, this is aborted when the call is. A plain function has no other way to tell."""


class SessionHost(Protocol):
    """The session offers this to its extensions. Every method is called on its event loop."""

    @property
    def manager(self) -> SessionManager: ...

    @property
    def can_ask(self) -> bool: ...

    def state(self) -> SessionState: ...

    def system_prompt(self) -> str: ...

    def tools(self) -> list[Tool]: ...

    def send(
        self, message: UserMessage | CustomMessage, queue: DeliverAs, trigger_turn: bool | None
    ) -> None: ...

    def append_entry(self, fields: JsonObject) -> None: ...

    def rename(self, name: str | None) -> None: ...

    def label(self, entry_id: str, label: str | None) -> None: ...

    def set_model(self, model: str) -> None: ...

    def configure(
        self,
        *,
        thinking_level: ThinkingLevel | None = None,
        active_tools: Sequence[str] | None = None,
    ) -> None: ...

    def notify(self, notice: Notice | ExtensionFailed) -> None: ...

    def abort(self) -> None: ...

    async def ask(self, dialog: Dialog) -> object: ...

    async def shell(self, command: str, signal: AbortSignal) -> BashResult: ...

    async def wait_for_idle(self) -> None: ...

    async def compact(self, instructions: str | None, signal: AbortSignal) -> CompactionResult: ...


class ExtensionCommand(NamedTuple):
    description: str
    handler: Handler


class Extension:
    """Holds one extension's tools and commands, and runs its code off the session's loop."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.tools: dict[str, Tool] = {}
        self.commands: dict[str, ExtensionCommand] = {}
        self.providers: list[str] = []
        self.on_unload = ExitStack()
        self.host: SessionHost | None = None
        self._loaded = True
        self._loop_thread = threading.get_ident()
        self._loop = asyncio.get_running_loop()
        self._token = anyio.lowlevel.current_token()
        self._extension_loop = _ExtensionLoop()

    def unload(self) -> None:
        self._loaded, self.host = False, None
        self.on_unload.close()
        self._extension_loop.close()

    async def call(self, function: Callable[..., object], *arguments: object) -> object:
        """Calls a plain function in a new thread, and an async one on the extension's loop."""
        if inspect.iscoroutinefunction(function):
            return await self._await(partial(function, *arguments))
        guarded = _no_interrupts()(partial(function, *arguments))
        outcome = await run_in_daemon_thread(guarded, may_wait=True)
        return await self._await(lambda: outcome) if inspect.isawaitable(outcome) else outcome

    def add_tool(self, tool: Tool, hooks: HookRunner) -> None:
        async def execute(call: ToolCall) -> ToolResult:
            report = call.report
            call.report = lambda output: _run_on(self._loop, partial(report, output))
            signal = AbortSignal()
            token = tool_signal.set(signal)
            with timed_call(signal) as running:
                try:
                    return await self._await(partial(tool.execute, call))
                except BaseException as error:
                    if must_propagate(error):
                        signal.abort()
                        if not running.asking_user and call.result_if_aborted is None:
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
        """Runs an action on the session's event loop, from whichever thread it is called in."""
        if threading.get_ident() != self._loop_thread:
            return anyio.from_thread.run_sync(self.on_loop, action, token=self._token)
        if not self._loaded:
            raise RuntimeError(
                "This extension is no longer loaded: its session closed or reloaded."
            )
        return action()

    def in_session(self, action: Callable[[SessionHost], T]) -> T:
        return self.on_loop(lambda: action(self._require_host()))

    def await_in_session(self, action: Callable[[SessionHost], Awaitable[T]]) -> Awaitable[T]:
        # A coroutine is true, so `if ctx.ui.confirm(...)` in a plain handler would always pass.
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise TypeError(
                "This call must be awaited, so the handler must be `async def`."
            ) from None
        return _run_on(self._loop, partial(self.in_session, action))

    async def _await(self, function: Callable[[], Awaitable[T]]) -> T:
        async def work() -> T:
            with _no_interrupts():
                return await function()

        return await self._extension_loop.run(work)

    def _require_host(self) -> SessionHost:
        if self.host is None:
            raise RuntimeError("There is no session yet. Do this in a session_start handler.")
        return self.host


@contextmanager
def _no_interrupts() -> Iterator[None]:
    """Turns interrupts into errors. No signal reaches these threads, so the code raised them."""
    try:
        yield
    except (KeyboardInterrupt, GeneratorExit) as error:
        raise RuntimeError(f"it raised {type(error).__name__}") from error


async def _run_on(loop: asyncio.AbstractEventLoop, function: Callable[[], Awaitable[T]]) -> T:
    """Awaits `function()` on another thread's loop, with a copy of the context variables."""
    home, finished, stop = asyncio.get_running_loop(), anyio.Event(), AbortSignal()
    outcome: Future[T] = Future()

    async def work() -> None:
        try:
            with stop.scope():
                outcome.set_result(await function())
        except BaseException as error:
            outcome.set_exception(error)
        with suppress(RuntimeError):  # That loop has closed, so nobody is waiting.
            home.call_soon_threadsafe(finished.set)

    asyncio.run_coroutine_threadsafe(work(), loop)
    try:
        await finished.wait()
    except asyncio.CancelledError:
        with suppress(RuntimeError), anyio.move_on_after(_UNWINDING_GRACE, shield=True):
            loop.call_soon_threadsafe(stop.abort)
            await finished.wait()
        raise
    return outcome.result()


class _ExtensionLoop:
    """Runs async code on a loop that starts on first use, and is replaced if a call blocks it."""

    def __init__(self) -> None:
        self._thread: _LoopThread | None = None
        self._closed = False

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        await anyio.lowlevel.checkpoint_if_cancelled()
        if self._thread and self._thread.is_stuck:
            self._retire()
        thread = self._thread = self._thread or _LoopThread()
        try:
            return await thread.run(function)
        finally:
            if self._closed:
                self._retire()

    def close(self) -> None:
        """Lets the calls in progress finish, and then cancels the tasks that they left behind."""
        self._closed = True
        self._retire()

    def _retire(self) -> None:
        if self._thread:
            self._thread.stop_when_unused()
        self._thread = None


class _LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopped = self._loop.create_future()
        self._calls = 0
        self._retired = False
        self.is_stuck = False
        threading.Thread(target=self._serve, name="pi-rpc extension", daemon=True).start()

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        returned = False

        async def watched() -> T:
            nonlocal returned
            try:
                return await function()
            finally:
                returned = True

        self._calls += 1
        try:
            return await _run_on(self._loop, watched)
        finally:
            self._calls -= 1
            if not returned:
                self.is_stuck = True  # Until the loop shows otherwise.
                self._loop.call_soon_threadsafe(setattr, self, "is_stuck", False)
            if self._retired:
                self.stop_when_unused()

    def stop_when_unused(self) -> None:
        self._retired = True
        if not self._calls:
            self._loop.call_soon_threadsafe(self._stopped.set_result, None)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):
            while not self._stopped.done():
                try:
                    self._loop.run_until_complete(self._stopped)
                except (SystemExit, KeyboardInterrupt, RuntimeError):
                    logger.exception("A task of an extension tried to stop its loop")
