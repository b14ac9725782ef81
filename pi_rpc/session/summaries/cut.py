"""Where to cut a context. Pure functions over its messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from pi_rpc.types.messages import Message
from pi_rpc.types.tokens import estimate_tokens


@dataclass(frozen=True)
class Budget:
    """Token limits, scaled down so that a small window still has room to work in."""

    threshold: int
    """Compact above this."""
    keep: int
    """About how much of the newest history stays as it is."""

    @classmethod
    def of(cls, window: int, reserve: int, keep: int) -> "Budget":
        threshold = window - min(reserve, window // 4)
        return cls(threshold, min(keep, threshold // 2))


def find_cut(messages: Sequence[Message], budget: Budget) -> int:
    """The index of the first message to keep. 0 means that there is nothing to summarise."""
    legal = _legal_cuts(messages)
    if not legal:
        return 0
    tails = list(accumulate(estimate_tokens(message) for message in reversed(messages)))[::-1]
    reach = max((index for index, tail in enumerate(tails) if tail >= budget.keep), default=0)
    candidates = [index for index in legal if index >= reach] or legal[-1:]
    for index in candidates:
        if tails[index] <= budget.threshold:
            return index if tails[index] < tails[legal[0]] else 0
    # Even the last step is too large. Tool output can go; a prompt must reach the model as typed.
    if messages[legal[-1]]["role"] == "assistant":
        return len(messages)
    return legal[-1] if tails[legal[-1]] < tails[0] else 0


def find_overflow_cut(messages: Sequence[Message], budget: Budget) -> int:
    """As `find_cut`, once the provider has shown that the window may be smaller than assumed."""
    size = sum(map(estimate_tokens, messages))
    cut = find_cut(messages, budget) if budget.keep <= size // 2 else 0
    return cut or find_cut(messages, Budget(threshold=size // 2, keep=size // 4))


def find_turn_start(messages: Sequence[Message], cut: int) -> int:
    """Where the turn that the cut falls in began; `cut` itself if it splits none."""
    if cut < len(messages) and _opens_turn(messages[cut]):
        return cut
    return next((index for index in reversed(range(cut)) if _opens_turn(messages[index])), cut)


def _opens_turn(message: Message) -> bool:
    return message["role"] not in ("assistant", "toolResult")


def _legal_cuts(messages: Sequence[Message]) -> list[int]:
    """The places that part no tool result from the reply that called for it."""
    legal = []
    results_follow = False
    for index in reversed(range(len(messages))):
        role = messages[index]["role"]
        results_follow = role == "toolResult" or (results_follow and role != "assistant")
        if not results_follow:
            legal.append(index)
    return legal[::-1]
