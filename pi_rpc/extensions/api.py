"""The `pi` that an extension's `setup` is given."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, get_args, overload

from pi_rpc.extensions.context import CommandContext, ExtensionContext
from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.extensions.extension import Command, Extension, tool_signal
from pi_rpc.extensions.hook_runner import Handler, parser_of
from pi_rpc.extensions.hook_types import CustomMessageDraft
from pi_rpc.extensions.hooks import Hooks
from pi_rpc.extensions.host import DeliverAs
from pi_rpc.extensions.subscriptions import NoticeName, Subscriptions
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.tools.function import tool
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.jsonio import JsonObject, as_json
from pi_rpc.types.messages import CustomMessage, UserMessage, text_of, user_message
from pi_rpc.types.models import ThinkingLevel

CommandHandler: TypeAlias = Callable[[str, CommandContext], object]
CommandT = TypeVar("CommandT", bound=CommandHandler)
ToolT = TypeVar("ToolT", bound=Tool | Callable[..., object])


@dataclass(frozen=True)
class Surroundings:
    """What all the extensions of one session share."""

    cwd: Path
    hooks: Hooks
    bus: EventBus
    model_runtime: ModelRuntime


@dataclass(frozen=True)
class CommandEvent:
    type: str
    arguments: str


class ExtensionAPI(Subscriptions):
    """Every method may be called from a plain handler or an async one.

    During `setup` there is no session yet, so only `on`, `events` and `register_*` work.
    """

    def __init__(self, extension: Extension, surroundings: Surroundings) -> None:
        super().__init__(self._subscribe)
        self._extension = extension
        self._shared = surroundings
        self.events: EventBus = _OwnedBus(surroundings.bus, extension)
        """Shared with the session's other extensions."""

    @property
    def context(self) -> ExtensionContext:
        """For code that is handed none, such as a tool."""
        return ExtensionContext(self._extension, self._shared.cwd, tool_signal.get(AbortSignal()))

    def register_tool(self, definition: ToolT) -> ToolT:
        """Add a `Tool`, or a typed function as `@tool` would read it. Also a decorator."""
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
        """Have the prompt `/name args` call `handler(args, ctx)`. Also a decorator."""
        if not isinstance(name, str) or name.split() != [name] or name.startswith("/"):
            raise ValueError(f"{name!r} cannot name a command. Give one word, without the slash.")

        def register(function: CommandHandler) -> CommandHandler:
            async def call(event: CommandEvent, signal: AbortSignal) -> None:
                context = CommandContext(self._extension, self._shared.cwd, signal)
                await self._extension.call(function, event.arguments, context)

            about = description or (inspect.getdoc(function) or "").partition("\n")[0]
            command = Command(about, Handler(self._extension.source, call))
            self._extension.on_loop(lambda: self._extension.commands.update({name: command}))
            return function

        return register if handler is None else register(handler)

    def register_provider(self, name: str, config: Mapping[str, object]) -> None:
        """Add a provider, in the shape that it would have in `models.json`."""
        self._extension.on_loop(lambda: self._shared.model_runtime.register_provider(name, config))
        self._extension.providers.append(name)

    def send_message(
        self,
        message: CustomMessageDraft | JsonObject,
        *,
        deliver_as: DeliverAs = "steer",
        trigger_turn: bool | None = None,
    ) -> None:
        """Give the model a custom message.

        During a run it is queued; otherwise it joins the history and starts nothing.
        `trigger_turn=True` starts a run if there is none, and `False` never causes a turn.
        """
        self._send(parser_of(CustomMessageDraft)(message).to_message(), deliver_as, trigger_turn)

    def send_user_message(self, text: str, *, deliver_as: DeliverAs = "followUp") -> None:
        """Speak as the user: start a run, or queue. No hook, command or template sees the text."""
        self._send(user_message(text), deliver_as, True)

    def append_entry(self, custom_type: str, data: object = None) -> None:
        """Store JSON on the current branch. The model never sees it."""
        fields = {"type": "custom", "customType": custom_type}
        stored = as_json(fields if data is None else {**fields, "data": data})
        self._extension.in_session(lambda host: host.append_entry(stored))

    def set_session_name(self, name: str | None) -> None:
        self._extension.in_session(lambda host: host.rename(name))

    def set_label(self, entry_id: str, label: str | None) -> None:
        self._extension.in_session(lambda host: host.label(entry_id, label))

    def set_model(self, model: str) -> None:
        """For this session only. Raises `NotFoundError` or `AuthRequiredError`."""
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
        extension, is_notice = self._extension, hook in get_args(NoticeName)

        async def call(event: object, signal: AbortSignal) -> object:
            context = ExtensionContext(extension, self._shared.cwd, signal)
            # An event holds the history's own messages.
            return await extension.call(function, deepcopy(event) if is_notice else event, context)

        handler = Handler(extension.source, call)
        remove = extension.on_loop(
            lambda: extension.on_unload.callback(self._shared.hooks.add(hook, handler))
        )
        return lambda: extension.on_loop(remove)


class _OwnedBus(EventBus):
    """The shared bus, whose subscriptions end when the extension is unloaded."""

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
