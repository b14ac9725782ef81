"""`pi.on`, with the event and the answer of each hook spelt out for editors and type checkers."""

from collections.abc import Awaitable, Callable
from difflib import get_close_matches
from typing import Any, Generic, Literal, TypeAlias, TypeVar, get_args, overload

from pi_rpc.extensions import hook_types as hooks
from pi_rpc.extensions.context import ExtensionContext
from pi_rpc.types.events import MessageEnd
from pi_rpc.types.jsonio import JsonObject

E = TypeVar("E")
R = TypeVar("R")

HandlerOf: TypeAlias = Callable[
    [E, ExtensionContext], R | JsonObject | Awaitable[R | JsonObject | None] | None
]

NoticeName: TypeAlias = Literal[
    "agent_start",
    "agent_settled",
    "turn_start",
    "message_update",
    "tool_execution_start",
    "tool_execution_update",
    "tool_execution_end",
    "bash_execution_update",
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
_HookName: TypeAlias = Literal[
    "input",
    "before_agent_start",
    "context",
    "tool_call",
    "tool_result",
    "message_end",
    "user_bash",
    "session_before_switch",
    "session_before_fork",
    "session_before_compact",
    "session_before_tree",
    "before_provider_request",
    "before_provider_headers",
    "after_provider_response",
    "resources_discover",
]


class Subscription(Generic[E, R]):
    """What `pi.on` gives: a decorator if it had no handler, and else what unsubscribes."""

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


class Subscriptions:
    def __init__(self, add: Callable[[str, Callable[..., object]], Callable[[], None]]) -> None:
        self._add_handler = add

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
        self, name: NoticeName, handler: HandlerOf[Any, None] | None = None
    ) -> Subscription[Any, None]: ...
    def on(self, name: str, handler: HandlerOf[Any, Any] | None = None) -> Subscription[Any, Any]:
        """Call `handler(event, ctx)` for a hook or a session event. Also works as a decorator."""
        names = [*get_args(_HookName), *get_args(NoticeName)]
        if name not in names:
            guess = " or ".join(get_close_matches(str(name), names))
            raise ValueError(
                f"There is no hook '{name}'." + (f" Did you mean {guess}?" if guess else "")
            )
        subscription = Subscription[Any, Any](lambda function: self._add_handler(name, function))
        if handler is not None:
            subscription(handler)
        return subscription
