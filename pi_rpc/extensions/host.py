"""What extensions need of the session above them."""

from collections.abc import Sequence
from typing import Literal, Protocol, TypeAlias

from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.tool import Tool
from pi_rpc.tools.user_command import BashResult
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.dialogs import Dialog
from pi_rpc.types.events import ExtensionFailed, Notice
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import CustomMessage, UserMessage
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.state import CompactionResult, SessionState

DeliverAs: TypeAlias = Literal["steer", "followUp", "nextTurn"]


class SessionHost(Protocol):
    """Every method is called on the event loop."""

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
