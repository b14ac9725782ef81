"""Describes a model as clients see it."""

from typing import Literal, TypeAlias, get_args

from pi_rpc.types.records import Record

ThinkingLevel: TypeAlias = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
THINKING_LEVELS: tuple[ThinkingLevel, ...] = get_args(ThinkingLevel)


class Prices(Record):
    """US dollars for a million tokens."""

    input: float = 0
    """For input that was neither read from the prompt cache nor written to it."""
    output: float = 0
    """For output."""
    cache_read: float = 0
    """For input read from the prompt cache."""
    cache_write: float = 0
    """For input written to the prompt cache."""


class ModelInfo(Record):
    """A model, without its address, headers or key."""

    provider: str
    """The provider's name."""
    id: str
    """The provider's id for the model."""
    name: str
    """Its name."""
    api: str
    """The API that the model is reached through, such as `anthropic-messages`."""
    reasoning: bool
    """Whether the model can think."""
    input: list[str]
    """`text`, and `image` if the model can see."""
    context_window: int
    """The most tokens that the model can hold."""
    max_tokens: int
    """The most tokens in one reply."""
    cost: Prices | None = None
    """In US dollars. A model has none if its prices are unknown."""
