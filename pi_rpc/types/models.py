"""What may be said in public about a model."""

from typing import Literal, TypeAlias, get_args

from pi_rpc.types.records import Record

ThinkingLevel: TypeAlias = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


class Prices(Record):
    """US dollars for a million tokens."""

    input: float = 0
    output: float = 0
    cache_read: float = 0
    cache_write: float = 0


class ModelInfo(Record):
    """A model, without its address, headers or key."""

    provider: str
    id: str
    name: str
    api: str
    reasoning: bool
    input: list[str]
    """`text`, and `image` if the model can see."""
    context_window: int
    max_tokens: int
    cost: Prices | None = None
