"""`ExtensionAPI` is the `pi` that an extension's `setup` is given."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, get_args, overload

from pi_rpc.extensions import hook_table as hooks
from pi_rpc.extensions.context import CommandContext, ExtensionContext
from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.extensions.extension import DeliverAs, Extension, ExtensionCommand, tool_signal
from pi_rpc.extensions.hook_runner import Handler, parser_of
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.tools.decorator import tool
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.events import MessageEnd
from pi_rpc.types.jsonio import JsonObject, as_json
from pi_rpc.types.messages import CustomMessage, UserMessage, text_of, user_message
from pi_rpc.types.models import ThinkingLevel

E = TypeVar("E")
R = TypeVar("R")

HandlerOf: TypeAlias = Callable[
    [E, ExtensionContext], R | JsonObject | Awaitable[R | JsonObject | None] | None
]
CommandHandler: TypeAlias = Callable[[str, CommandContext], object]
CommandT = TypeVar("CommandT", bound=CommandHandler)
ToolT = TypeVar("ToolT", bound=Tool | Callable[..., object])


SessionEventName: TypeAlias = Literal[
    "agent_start",
    "agent_settled",
    "turn_start",
    "message_update",
    "tool_execution_start",
    "tool_execution_update",
    "tool_execution_end",
    "bash_execution_update",
    "job_start",
    "job_end",
    "plan_update",
    "queue_update",
    "compaction_start",
    "compaction_end",
    "auto_retry_start",
    "auto_retry_end",
    "summarization_retry_scheduled",
    "summarization_retry_attempt_start",
    "summarization_retry_finished",
    "entry_appended",
    "session_info_changed",
    "thinking_level_changed",
    "model_select",
    "phase_changed",
    "session_start",
    "session_shutdown",
    "session_tree",
    "diagnostic",
    "message_start",
    "turn_end",
    "agent_end",
]


class Subscription(Generic[E, R]):
    """`pi.on` returns this. It is a decorator if no handler was given, and else unsubscribes."""

    def __init__(self, add: Callable[[Callable[..., object]], Callable[[], None]]) -> None:
        self._add = add
        self._remove: Callable[[], None] = lambda: None

    @overload
    def __call__(self) -> None: ...
    @overload
    def __call__(self, handler: HandlerOf[E, R]) -> HandlerOf[E, R]: ...
    def __call__(self, handler: HandlerOf[E, R] | None = None) -> HandlerOf[E, R] | None:
        if handler is None:
            self._remove()
        else:
            self._remove = self._add(handler)
        return handler


class SharedServices(NamedTuple):
    """Holds what all the extensions of one session share."""

    cwd: Path
    hooks: Hooks
    bus: EventBus
    model_runtime: ModelRuntime


@dataclass(frozen=True)
class CommandEvent:
    type: str
    arguments: str


class ExtensionAPI:
    """Every method may be called from a plain handler or an async one.

    During `setup` there is no session yet, so only `on`, `events` and `register_*` work.
    """

    def __init__(self, extension: Extension, shared: SharedServices) -> None:
        self._extension = extension
        self._shared = shared
        self.events: EventBus = _ExtensionBus(shared.bus, extension)
        """The event bus is shared with the session's other extensions."""

    @property
    def context(self) -> ExtensionContext:
        """Returns a `ctx` for code that is handed none, such as a tool."""
        return ExtensionContext(self._extension, self._shared.cwd, tool_signal.get(AbortSignal()))

    # Only type checkers read these overloads. A test keeps them in step with the hook table.
    @overload
    def on(
        self,
        name: Literal["input"],
        handler: HandlerOf[hooks.InputEvent, hooks.InputResult] | None = None,
    ) -> Subscription[hooks.InputEvent, hooks.InputResult]: ...
    @overload
    def on(
        self,
        name: Literal["before_agent_start"],
        handler: HandlerOf[hooks.BeforeAgentStartEvent, hooks.BeforeAgentStartResult] | None = None,
    ) -> Subscription[hooks.BeforeAgentStartEvent, hooks.BeforeAgentStartResult]: ...
    @overload
    def on(
        self,
        name: Literal["context"],
        handler: HandlerOf[hooks.ContextEvent, hooks.ContextResult] | None = None,
    ) -> Subscription[hooks.ContextEvent, hooks.ContextResult]: ...
    @overload
    def on(
        self,
        name: Literal["tool_call"],
        handler: HandlerOf[hooks.ToolCallEvent, hooks.ToolCallResult] | None = None,
    ) -> Subscription[hooks.ToolCallEvent, hooks.ToolCallResult]: ...
    @overload
    def on(
        self,
        name: Literal["tool_result"],
        handler: HandlerOf[hooks.ToolResultEvent, hooks.ToolResultResult] | None = None,
    ) -> Subscription[hooks.ToolResultEvent, hooks.ToolResultResult]: ...
    @overload
    def on(
        self,
        name: Literal["message_end"],
        handler: HandlerOf[MessageEnd, hooks.MessageEndResult] | None = None,
    ) -> Subscription[MessageEnd, hooks.MessageEndResult]: ...
    @overload
    def on(
        self,
        name: Literal["user_bash"],
        handler: HandlerOf[hooks.UserBashEvent, hooks.UserBashResult] | None = None,
    ) -> Subscription[hooks.UserBashEvent, hooks.UserBashResult]: ...
    @overload
    def on(
        self,
        name: Literal["session_before_switch"],
        handler: HandlerOf[hooks.SessionBeforeSwitchEvent, hooks.CancelResult] | None = None,
    ) -> Subscription[hooks.SessionBeforeSwitchEvent, hooks.CancelResult]: ...
    @overload
    def on(
        self,
        name: Literal["session_before_fork"],
        handler: HandlerOf[hooks.SessionBeforeForkEvent, hooks.CancelResult] | None = None,
    ) -> Subscription[hooks.SessionBeforeForkEvent, hooks.CancelResult]: ...
    @overload
    def on(
        self,
        name: Literal["session_before_compact"],
        handler: HandlerOf[hooks.SessionBeforeCompactEvent, hooks.SessionBeforeCompactResult]
        | None = None,
    ) -> Subscription[hooks.SessionBeforeCompactEvent, hooks.SessionBeforeCompactResult]: ...
    @overload
    def on(
        self,
        name: Literal["session_before_tree"],
        handler: HandlerOf[hooks.SessionBeforeTreeEvent, hooks.SessionBeforeTreeResult]
        | None = None,
    ) -> Subscription[hooks.SessionBeforeTreeEvent, hooks.SessionBeforeTreeResult]: ...
    @overload
    def on(
        self,
        name: Literal["before_provider_request"],
        handler: HandlerOf[hooks.BeforeProviderRequestEvent, None] | None = None,
    ) -> Subscription[hooks.BeforeProviderRequestEvent, None]: ...
    @overload
    def on(
        self,
        name: Literal["before_provider_headers"],
        handler: HandlerOf[hooks.BeforeProviderHeadersEvent, None] | None = None,
    ) -> Subscription[hooks.BeforeProviderHeadersEvent, None]: ...
    @overload
    def on(
        self,
        name: Literal["after_provider_response"],
        handler: HandlerOf[hooks.AfterProviderResponseEvent, None] | None = None,
    ) -> Subscription[hooks.AfterProviderResponseEvent, None]: ...
    @overload
    def on(
        self,
        name: Literal["resources_discover"],
        handler: HandlerOf[hooks.ResourcesDiscoverEvent, hooks.ResourcesDiscoverResult]
        | None = None,
    ) -> Subscription[hooks.ResourcesDiscoverEvent, hooks.ResourcesDiscoverResult]: ...
    @overload
    def on(
        self, name: SessionEventName, handler: HandlerOf[Any, None] | None = None
    ) -> Subscription[Any, None]: ...
    def on(self, name: str, handler: HandlerOf[Any, Any] | None = None) -> Subscription[Any, Any]:
        """Calls `handler(event, ctx)` for a hook or a session event. It is also a decorator."""
        names = [*hooks.HOOKS, *get_args(SessionEventName)]
        if name not in names:
            guess = " or ".join(get_close_matches(str(name), names))
            raise ValueError(
                f"There is no hook '{name}'." + (f" Did you mean {guess}?" if guess else "")
            )
        subscription = Subscription[Any, Any](lambda function: self._subscribe(name, function))
        if handler is not None:
            subscription(handler)
        return subscription

    def register_tool(self, definition: ToolT) -> ToolT:
        """Adds a `Tool`, or a typed function as `@tool` would read it. It is also a decorator."""
        made = definition if isinstance(definition, Tool) else tool(definition)
        self._extension.add_tool(made, self._shared.hooks)
        return definition

    @overload
    def register_command(
        self, name: str, *, description: str | None = None
    ) -> Callable[[CommandT], CommandT]: ...
    @overload
    def register_command(
        self, name: str, handler: CommandT, *, description: str | None = None
    ) -> CommandT: ...
    def register_command(
        self, name: str, handler: CommandHandler | None = None, *, description: str | None = None
    ) -> object:
        """Makes the prompt `/name args` call `handler(args, ctx)`. It is also a decorator."""
        if not isinstance(name, str) or name.split() != [name] or name.startswith("/"):
            raise ValueError(f"{name!r} cannot name a command. Give one word, without the slash.")

        def register(function: CommandHandler) -> CommandHandler:
            async def call(event: CommandEvent, signal: AbortSignal) -> None:
                context = CommandContext(self._extension, self._shared.cwd, signal)
                await self._extension.call(function, event.arguments, context)

            about = description or (inspect.getdoc(function) or "").partition("\n")[0]
            command = ExtensionCommand(about, Handler(self._extension.source, call))
            self._extension.on_loop(lambda: self._extension.commands.update({name: command}))
            return function

        return register if handler is None else register(handler)

    def register_provider(self, name: str, config: Mapping[str, object]) -> None:
        """Adds a provider, in the shape that it would have in `models.json`."""
        self._extension.on_loop(lambda: self._shared.model_runtime.register_provider(name, config))
        self._extension.providers.append(name)

    def send_message(
        self,
        message: hooks.CustomMessageDraft | JsonObject,
        *,
        deliver_as: DeliverAs = "steer",
        trigger_turn: bool | None = None,
    ) -> None:
        """Gives the model a custom message.

        During a run it is queued; otherwise it joins the history and starts nothing.
        `trigger_turn=True` starts a run if there is none, and `False` never causes a turn.
        """
        self._send(
            parser_of(hooks.CustomMessageDraft)(message).to_message(), deliver_as, trigger_turn
        )

    def send_user_message(self, text: str, *, deliver_as: DeliverAs = "followUp") -> None:
        """Starts a run with the text, or queues it. No hook, command or template sees the text."""
        self._send(user_message(text), deliver_as, True)

    def append_entry(self, custom_type: str, data: object = None) -> None:
        """Stores JSON on the current branch. The model never sees it."""
        fields = {"type": "custom", "customType": custom_type}
        stored = as_json(fields if data is None else {**fields, "data": data})
        self._extension.in_session(lambda host: host.append_entry(stored))

    def set_session_name(self, name: str | None) -> None:
        self._extension.in_session(lambda host: host.rename(name))

    def set_label(self, entry_id: str, label: str | None) -> None:
        self._extension.in_session(lambda host: host.label(entry_id, label))

    def set_model(self, model: str) -> None:
        """Sets this session's model. Raises `NotFoundError` or `AuthRequiredError`."""
        self._extension.in_session(lambda host: host.set_model(model))

    def set_thinking_level(self, level: ThinkingLevel) -> None:
        self._extension.in_session(lambda host: host.configure(thinking_level=level))

    def get_all_tools(self) -> list[Tool]:
        return self._extension.in_session(lambda host: host.tools())

    def get_active_tools(self) -> list[str]:
        return self.context.state.active_tools

    def set_active_tools(self, names: Sequence[str]) -> None:
        self._extension.in_session(lambda host: host.configure(active_tools=names))

    def _send(
        self, message: UserMessage | CustomMessage, queue: DeliverAs, trigger_turn: bool | None
    ) -> None:
        if queue not in get_args(DeliverAs):
            raise ValueError(f"deliver_as must be one of {get_args(DeliverAs)}.")
        content = message["content"]
        has_image = not isinstance(content, str) and any(b["type"] == "image" for b in content)
        if not text_of(content).strip() and not has_image:
            raise ValueError("A message cannot be blank.")
        self._extension.in_session(lambda host: host.send(message, queue, trigger_turn))

    def _subscribe(self, hook: str, function: Callable[..., object]) -> Callable[[], None]:
        extension = self._extension
        # A session event holds the history's own messages, as `message_end` does outside a turn.
        needs_copy = hook == "message_end" or hook not in hooks.HOOKS

        async def call(event: object, signal: AbortSignal) -> object:
            context = ExtensionContext(extension, self._shared.cwd, signal)
            return await extension.call(function, deepcopy(event) if needs_copy else event, context)

        handler = Handler(extension.source, call)
        remove = extension.on_loop(
            lambda: extension.on_unload.callback(self._shared.hooks.add(hook, handler))
        )
        return lambda: extension.on_loop(remove)


class _ExtensionBus(EventBus):
    """Wraps the shared bus, so that subscriptions end when the extension is unloaded."""

    def __init__(self, bus: EventBus, extension: Extension) -> None:
        self._bus = bus
        self._extension = extension

    def on(self, channel: str, handler: Callable[[Any], object]) -> Callable[[], None]:
        extension = self._extension
        return extension.on_loop(
            lambda: extension.on_unload.callback(self._bus.on(channel, handler))
        )

    def emit(self, channel: str, data: object = None) -> None:
        self._bus.emit(channel, data)
