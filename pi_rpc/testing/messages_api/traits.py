"""What each Claude model accepts. Kept apart from the agent's catalogue, which it checks."""

import re
from dataclasses import dataclass, replace

_EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class Traits:
    """The defaults are for a model that is not listed."""

    thinking_types: tuple[str, ...] = ("enabled", "adaptive", "disabled", "between_tools")
    efforts: tuple[str, ...] = _EFFORTS
    max_tokens: int | None = None
    max_images: int = 100
    temperature: bool = True
    prefill: bool = False
    system_messages: bool = False
    binds_signatures: bool = False


_BUDGET = Traits(("enabled", "disabled"), efforts=(), max_tokens=64_000, prefill=True)
_ADAPTIVE = Traits(("adaptive", "disabled"), max_tokens=128_000, max_images=600, temperature=False)
_EITHER = replace(
    _ADAPTIVE,
    thinking_types=("enabled", "adaptive", "disabled"),
    efforts=("low", "medium", "high", "max"),
    temperature=True,
)
_BINDING = replace(_ADAPTIVE, system_messages=True, binds_signatures=True)
_ALWAYS_THINKING = replace(_BINDING, thinking_types=("adaptive",))
_NEWER = Traits(binds_signatures=True)  # As all do since Fable 5.1. No more is known of these.

_MODELS = {
    "claude-haiku-4-5": _BUDGET,
    "claude-opus-4-5": replace(_BUDGET, efforts=("low", "medium", "high")),
    "claude-opus-4-6": _EITHER,
    "claude-sonnet-4-6": _EITHER,
    "claude-opus-4-7": _ADAPTIVE,
    "claude-opus-4-8": replace(_ADAPTIVE, system_messages=True),
    "claude-sonnet-5": _ADAPTIVE,
    "claude-opus-5": _BINDING,
    "claude-haiku-5-5": _BINDING,
    "claude-sonnet-5-5": _ALWAYS_THINKING,
    "claude-opus-5-5": _ALWAYS_THINKING,
    "claude-fable-5": replace(_ALWAYS_THINKING, binds_signatures=False),
    "claude-fable-5-1": _ALWAYS_THINKING,
    "claude-fable-5-2": _ALWAYS_THINKING,
    "claude-opus-5-6": _NEWER,
    "claude-sonnet-5-6": _NEWER,
}


def traits_of(model: str) -> Traits:
    return _MODELS.get(re.sub(r"-\d{8}$", "", model), Traits())
