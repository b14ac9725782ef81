"""What a model is asked, whatever API it speaks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from pi_rpc.providers.history import EncodedHistory, HistoryFormat
from pi_rpc.providers.model import Model
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import Message
from pi_rpc.types.models import ThinkingLevel
from pi_rpc.types.tools import ToolSpec

_THINKING_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384}
_AMPLE_ROOM = 32_768
_MIN_ANSWER = 1024


@dataclass(frozen=True, kw_only=True)
class RequestOptions:
    """The settings that apply to every request."""

    idle_timeout_ms: int = 300_000
    """How long the provider may stay silent; 0 is for ever."""
    max_retries: int = 0
    """Further tries of a request that failed before any of its reply came."""
    max_retry_delay_ms: int = 60_000
    """The longest wait between those tries; 0 is no limit."""
    thinking_budgets: Mapping[str, int] = field(default_factory=dict)
    """Tokens by thinking level, for models that take a budget."""
    block_images: bool = False


@dataclass(frozen=True, kw_only=True)
class RequestHooks:
    """Each is called once for every HTTP request, retries included."""

    edit_payload: Callable[[JsonObject], Awaitable[JsonObject]] | None = None
    edit_headers: Callable[[dict[str, str]], Awaitable[dict[str, str]]] | None = None
    """Header names are in lower case, and the key is among the values."""
    on_response: Callable[[int, dict[str, str]], Awaitable[None]] | None = None
    """Is given the status and the headers, before the reply is read."""


class RequestMemo:
    """What one request of a conversation leaves for the next. Only providers look inside."""

    def __init__(self) -> None:
        self.refused_thinking: set[str] = set()
        """The keys of models that would not take their earlier thinking back."""
        self._history: EncodedHistory | None = None

    def keeps_thinking(self, request: "ModelRequest") -> bool:
        """A model that has no switch may think regardless, and then wants its thinking back."""
        may_think = request.level != "off" or not request.model.reasoning
        return may_think and request.model.key not in self.refused_thinking

    def encode(self, messages: Sequence[Message], form: HistoryFormat) -> EncodedHistory:
        if self._history is None or self._history.form != form:
            self._history = EncodedHistory(form)
        self._history.update(messages)
        return self._history


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    model: Model
    system_prompt: str
    messages: Sequence[Message]
    """The context as the session holds it. It is converted and repaired, and never changed."""
    tools: Sequence[ToolSpec] = ()
    thinking_level: ThinkingLevel = "off"
    context_tokens: int = 0
    """The caller's estimate of the input."""
    cache: bool = True
    """Whether to pay for writing the prompt cache."""
    options: RequestOptions = field(default_factory=RequestOptions)
    hooks: RequestHooks = RequestHooks()
    memo: RequestMemo | None = None

    @property
    def distinct_tools(self) -> list[ToolSpec]:
        """Of two with one name, the later counts."""
        return list({tool["name"]: tool for tool in self.tools}.values())

    @property
    def level(self) -> ThinkingLevel:
        """The thinking level that the model will really use."""
        return self.model.clamp(self.thinking_level)

    @property
    def thinking_budget(self) -> int:
        level = self.level if self.level in _THINKING_BUDGETS else "high"
        return self.options.thinking_budgets.get(level, _THINKING_BUDGETS[level])

    @property
    def thinking_room(self) -> int:
        """The largest budget that leaves some of the output for an answer."""
        return self.max_tokens - _MIN_ANSWER

    @property
    def max_tokens(self) -> int:
        """The output that still fits the window, with a margin since the input is estimated."""
        window = self.model.context_window
        free = window - self.context_tokens
        margin = min(4096, window // 8)  # A fixed margin would swallow a small window whole.
        room = free - max(margin, -(-self.context_tokens * 15 // 100))
        if room < _AMPLE_ROOM:
            room = min(_AMPLE_ROOM, free - margin)
        return max(1, min(room, self.model.max_tokens))
