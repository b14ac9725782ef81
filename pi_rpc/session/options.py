"""The choices that shape a session: those made at its start, and those open to change."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from pi_rpc.providers.model import Model
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.tools.tool import Tool
from pi_rpc.types.approvals import Approve
from pi_rpc.types.dialogs import AskUser
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.models import THINKING_LEVELS, ThinkingLevel
from pi_rpc.types.records import Record
from pi_rpc.types.state import Permissions, QueueMode


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """The options of `create_agent_session` that are not services."""

    model: str | Model | None = None
    provider: str | None = None
    thinking_level: ThinkingLevel | None = None
    scoped_models: Sequence[str] = ()
    tools: Sequence[str] | None = None
    exclude_tools: Sequence[str] = ()
    no_tools: bool = False
    custom_tools: Sequence[Tool] = ()
    permissions: Permissions | None = None
    """By default `ask` if there is an `approve`, else `auto`."""
    approve: Approve | None = None
    """Asks the user about a tool call. Without it, a call that needs approval is denied."""
    ask_user: AskUser | None = None
    """Answers the questions of extensions. Without it, every answer is no."""

    def __post_init__(self) -> None:
        if self.thinking_level not in (None, *THINKING_LEVELS):
            raise InvalidParamsError("thinking_level", f"must be one of {THINKING_LEVELS}")
        if self.permissions not in (None, *get_args(Permissions)):
            raise InvalidParamsError("permissions", f"must be one of {get_args(Permissions)}")
        for name in ("scoped_models", "tools", "exclude_tools"):
            if isinstance(getattr(self, name), str):
                raise InvalidParamsError(name, "must be a list of names, not one string")


class Configuration(Record):
    """What can be chosen for an open session. What is `None` is left as it was."""

    thinking_level: ThinkingLevel | None = None
    steering_mode: QueueMode | None = None
    follow_up_mode: QueueMode | None = None
    auto_compaction: bool | None = None
    auto_retry: bool | None = None
    active_tools: Sequence[str] | None = None
    permissions: Permissions | None = None


class Modes:
    """Each follows the settings until it is chosen for this session."""

    def __init__(self, services: AgentSessionServices) -> None:
        self._services = services
        self._chosen = Configuration.model_construct()

    def choose(self, change: Configuration) -> None:
        given = {name: value for name, value in change if value is not None}
        self._chosen = self._chosen.model_copy(update=given)

    @property
    def steering(self) -> QueueMode:
        return self._chosen.steering_mode or self._services.settings.steering_mode

    @property
    def follow_up(self) -> QueueMode:
        return self._chosen.follow_up_mode or self._services.settings.follow_up_mode

    @property
    def auto_compaction(self) -> bool:
        chosen = self._chosen.auto_compaction
        return self._services.settings.compaction.enabled if chosen is None else chosen

    @property
    def auto_retry(self) -> bool:
        chosen = self._chosen.auto_retry
        return self._services.settings.retry.enabled if chosen is None else chosen
