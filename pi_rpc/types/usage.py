"""Token counts and what they cost."""

from collections.abc import Iterable
from typing import NotRequired

from typing_extensions import TypedDict


class Cost(TypedDict):
    """US dollars."""

    input: float
    output: float
    cacheRead: float
    cacheWrite: float
    total: float


class Usage(TypedDict):
    """The tokens of one request, or of several added up."""

    input: int
    output: int
    cacheRead: int
    cacheWrite: int
    totalTokens: int
    cacheWrite1h: NotRequired[int]
    """The part of `cacheWrite` that was written for an hour."""
    reasoning: NotRequired[int]
    """The part of `output` that was thinking."""
    cost: Cost


def no_usage() -> Usage:
    cost = Cost(input=0, output=0, cacheRead=0, cacheWrite=0, total=0)
    return Usage(input=0, output=0, cacheRead=0, cacheWrite=0, totalTokens=0, cost=cost)


def total_tokens(usage: Usage) -> int:
    """The size of the context once the reply is in it."""
    return usage["totalTokens"] or prompt_tokens(usage) + usage["output"]


def prompt_tokens(usage: Usage) -> int:
    return usage["input"] + usage["cacheRead"] + usage["cacheWrite"]


def sum_usage(usages: Iterable[Usage]) -> Usage:
    total = no_usage()
    for usage in usages:
        for kind in ("input", "output", "cacheRead", "cacheWrite"):
            total[kind] += usage[kind]
            total["cost"][kind] += usage["cost"][kind]
        for part in ("cacheWrite1h", "reasoning"):
            if part in usage:
                total[part] = total.get(part, 0) + usage[part]
        total["totalTokens"] += total_tokens(usage)
        total["cost"]["total"] += usage["cost"]["total"]
    return total
