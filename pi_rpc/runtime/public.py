"""Lists what `pi_rpc` exports. A name that has been released here stays."""

from pi_rpc.extensions.event_bus import EventBus
from pi_rpc.providers.model_runtime import ModelRuntime
from pi_rpc.resources.loader import ResourceLoader
from pi_rpc.resources.settings_manager import SettingsManager
from pi_rpc.runtime.create import (
    create_agent_session,
    create_agent_session_from_services,
    create_agent_session_runtime,
    create_agent_session_services,
)
from pi_rpc.runtime.factory import SessionFactory
from pi_rpc.runtime.session_runtime import AgentSessionRuntime
from pi_rpc.session.agent_session import AgentSession
from pi_rpc.session.options import SessionOptions
from pi_rpc.session.queues import Submission
from pi_rpc.session.services import AgentSessionServices
from pi_rpc.store.manager import SessionManager
from pi_rpc.tools.decorator import tool
from pi_rpc.tools.tool import Tool, ToolCall, ToolError
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.entries import Entry
from pi_rpc.types.errors import (
    AbortedError,
    AuthRequiredError,
    BusyError,
    ConflictError,
    InvalidParamsError,
    InvalidSessionError,
    MissingSessionCwdError,
    NoActiveRunError,
    NoModelError,
    NotFoundError,
    NothingToCompactError,
    NothingToRetryError,
    PiRpcError,
    ProviderFailedError,
    SessionLockedError,
    StorageFailedError,
    TooLargeError,
)
from pi_rpc.types.events import SessionEvent
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import Message
from pi_rpc.types.model_input import convert_to_llm
from pi_rpc.types.questions import Approval, ApprovalRequest, Dialog
from pi_rpc.types.state import PromptResult, SessionState
from pi_rpc.types.tools import ToolResult

__all__ = [
    "AbortSignal",
    "AbortedError",
    "AgentSession",
    "AgentSessionRuntime",
    "AgentSessionServices",
    "Approval",
    "ApprovalRequest",
    "Attachment",
    "AuthRequiredError",
    "BusyError",
    "ConflictError",
    "Cursor",
    "Dialog",
    "Entry",
    "EventBus",
    "InvalidParamsError",
    "InvalidSessionError",
    "Limits",
    "Message",
    "MissingSessionCwdError",
    "ModelRuntime",
    "NoActiveRunError",
    "NoModelError",
    "NotFoundError",
    "NothingToCompactError",
    "NothingToRetryError",
    "PiRpcError",
    "PromptResult",
    "ProviderFailedError",
    "ResourceLoader",
    "SessionEvent",
    "SessionFactory",
    "SessionLockedError",
    "SessionManager",
    "SessionOptions",
    "SessionState",
    "SettingsManager",
    "StorageFailedError",
    "Submission",
    "TooLargeError",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "convert_to_llm",
    "create_agent_session",
    "create_agent_session_from_services",
    "create_agent_session_runtime",
    "create_agent_session_services",
    "tool",
]
