"""Describes what a model can do, what it costs and where it is served."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from pi_rpc.types.models import THINKING_LEVELS, ModelInfo, Prices, ThinkingLevel
from pi_rpc.types.usage import Cost, Usage, prompt_tokens, total_tokens, unknown_cost


class PriceTier(Prices):
    """Holds the prices that apply to a whole request once its input passes a size."""

    input_tokens_above: int


@dataclass(frozen=True, kw_only=True)
class Model:
    """Describes one model. The defaults are those of an entry in `models.json`."""

    provider: str
    id: str
    name: str
    api: str
    reasoning: bool = False
    input: tuple[str, ...] = ("text",)
    context_window: int = 128_000
    knows_window: bool = field(default=True, repr=False)
    """If this is false, `context_window` is a guess, and what a server reports replaces it."""
    max_tokens: int = 16_384
    knows_max_tokens: bool = field(default=True, repr=False)
    """If this is false, `max_tokens` is a guess, and is sent only where the API needs a limit."""
    cost: Prices | None = None
    price_tiers: tuple[PriceTier, ...] = field(default=(), repr=False)
    thinking_level_map: Mapping[str, str | None] = field(
        default_factory=dict, repr=False, hash=False
    )
    """This maps each level to the provider's name for it. `None` removes the level."""
    base_url: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)
    """The values are as configured, so each may name a variable or a command."""
    compat: Mapping[str, object] = field(default_factory=dict, repr=False, hash=False)
    """These flags describe the quirks of an endpoint. Each API's module reads its own."""
    sampling_params: Mapping[str, object] = field(default_factory=dict, repr=False, hash=False)
    """These fields are added to every request's body. Only OpenAI's APIs take them."""
    sampling_params_by_thinking_level: Mapping[str, Mapping[str, object]] = field(
        default_factory=dict, repr=False, hash=False
    )

    @property
    def key(self) -> str:
        return f"{self.provider}/{self.id}"

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo(
            provider=self.provider,
            id=self.id,
            name=self.name,
            api=self.api,
            reasoning=self.reasoning,
            input=list(self.input),
            context_window=self.context_window,
            max_tokens=self.max_tokens,
            cost=self.cost,
        )

    @property
    def is_free(self) -> bool:
        return self.cost is not None and not (self.cost.input or self.cost.output)

    @property
    def sees_images(self) -> bool:
        return "image" in self.input

    @property
    def thinking_levels(self) -> list[ThinkingLevel]:
        """Returns the levels from least to most.

        `xhigh` and `max` count only if they are mapped.
        """
        names = {"xhigh": None, "max": None, **self.thinking_level_map}
        levels = [level for level in THINKING_LEVELS if names.get(level, level) is not None]
        return levels if self.reasoning and levels else ["off"]

    def clamp(self, level: ThinkingLevel) -> ThinkingLevel:
        """Returns the level if the model has it, else the nearest above it, else the highest."""
        levels = self.thinking_levels
        at_least = THINKING_LEVELS[THINKING_LEVELS.index(level) :]
        return next((other for other in at_least if other in levels), levels[-1])

    def price(self, usage: Usage) -> Cost:
        """Returns what one request cost, which is marked if the prices are unknown."""
        size = prompt_tokens(usage)
        tiers = [tier for tier in self.price_tiers if size > tier.input_tokens_above]
        prices = max(tiers, key=lambda tier: tier.input_tokens_above) if tiers else self.cost
        if prices is None:
            return unknown_cost(usage)
        hourly = usage.get("cacheWrite1h", 0)
        sent = usage["input"] * prices.input / 1e6
        received = usage["output"] * prices.output / 1e6
        read = usage["cacheRead"] * prices.cache_read / 1e6
        written = (
            (usage["cacheWrite"] - hourly) * prices.cache_write + hourly * 2 * prices.input
        ) / 1e6
        total = sent + received + read + written
        cost = Cost(input=sent, output=received, cacheRead=read, cacheWrite=written, total=total)
        if not total and total_tokens(usage):
            cost["unknown"] = False  # The model is free.
        return cost
