"""Counts tokens, and what they cost."""

from collections.abc import Iterable
from typing import NotRequired

from typing_extensions import TypedDict


class Cost(TypedDict):
    """US dollars."""

    input: float
    """For input that was neither read from the prompt cache nor written to it."""
    output: float
    """For output."""
    cacheRead: float
    """For input read from the prompt cache."""
    cacheWrite: float
    """For input written to the prompt cache."""
    total: float
    """The other four added up."""
    unknown: NotRequired[bool]
    """True if some tokens have no known price, and the amounts leave those out. A total of 0 for
    any tokens is unknown too, unless this is false."""


class Usage(TypedDict):
    """The tokens of one request, or of several added up."""

    input: int
    """For input that was neither read from the prompt cache nor written to it."""
    output: int
    """For output."""
    cacheRead: int
    """For input read from the prompt cache."""
    cacheWrite: int
    """For input written to the prompt cache."""
    totalTokens: int
    """The four counts added up."""
    cacheWrite1h: NotRequired[int]
    """The part of `cacheWrite` that was written for an hour."""
    reasoning: NotRequired[int]
    """The part of `output` that was thinking."""
    cost: Cost
    """What the tokens cost, as far as their prices are known."""


def no_usage() -> Usage:
    cost = Cost(input=0, output=0, cacheRead=0, cacheWrite=0, total=0)
    return Usage(input=0, output=0, cacheRead=0, cacheWrite=0, totalTokens=0, cost=cost)


def unknown_cost(usage: Usage) -> Cost:
    """Returns the cost of tokens that have no known price. Without any tokens it is a plain 0."""
    cost = no_usage()["cost"]
    if total_tokens(usage):
        cost["unknown"] = True
    return cost


def total_tokens(usage: Usage) -> int:
    """Returns the size of the context once the reply is in it."""
    return usage["totalTokens"] or prompt_tokens(usage) + usage["output"]


def prompt_tokens(usage: Usage) -> int:
    return usage["input"] + usage["cacheRead"] + usage["cacheWrite"]


def sum_usage(usages: Iterable[Usage]) -> Usage:
    total, is_unknown = no_usage(), False
    for usage in usages:
        is_unknown = is_unknown or is_cost_unknown(usage)
        for kind in ("input", "output", "cacheRead", "cacheWrite"):
            total[kind] += usage[kind]
            total["cost"][kind] += usage["cost"][kind]
        for part in ("cacheWrite1h", "reasoning"):
            if part in usage:
                total[part] = total.get(part, 0) + usage[part]
        total["totalTokens"] += total_tokens(usage)
        total["cost"]["total"] += usage["cost"]["total"]
    if is_unknown or is_cost_unknown(total):
        total["cost"]["unknown"] = is_unknown
    return total


def is_cost_unknown(usage: Usage) -> bool:
    """Tells whether some of the tokens have no known price.

    pi and our first release store a bare 0 for those, so a 0 is free only if it says so.
    """
    cost = usage["cost"]
    return bool(cost.get("unknown", not cost["total"] and total_tokens(usage)))


def cost_text(dollars: float, is_unknown: bool | None, digits: int = 4) -> str:
    """Returns a cost as it is shown. `dollars` is the part that is known."""
    if not is_unknown:
        return f"${dollars:,.{digits}f}"
    return f"${dollars:,.{digits}f} + unknown" if dollars else "unknown"
