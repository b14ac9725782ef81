"""Adds up what a session has used and cost, and what the prompt cache should have saved."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import anyio

from pi_rpc.store.normalize import message_of, usage_of
from pi_rpc.types.entries import Entry
from pi_rpc.types.messages import Message, tool_calls_of
from pi_rpc.types.records import Record
from pi_rpc.types.state import ContextUsage
from pi_rpc.types.usage import Usage, is_cost_unknown, prompt_tokens, sum_usage

if TYPE_CHECKING:
    from pi_rpc.providers.model_runtime import ModelRuntime
    from pi_rpc.store.manager import SessionManager

CacheReadPrice: TypeAlias = Callable[[str, str], float]
"""US dollars for a million tokens read from the cache, by provider and model id."""

_SIDE_WORK = "Tools/summaries"
# A cache ends at a mark, not at the prompt's last token, so a small shortfall is no miss.
_MISS_THRESHOLD = 1024


class TokenTotals(Record):
    """Tokens by the rate at which they were charged."""

    input: int
    """For input that was neither read from the prompt cache nor written to it."""
    output: int
    """For output."""
    cache_read: int
    """For input read from the prompt cache."""
    cache_write: int
    """For input written to the prompt cache."""
    total: int
    """The other four added up."""


class UsageShare(Record):
    """The part of the totals that one model used, or that tools and summaries used."""

    key: str
    """`provider/model`, or `Tools/summaries`."""
    tokens: int
    """A number of tokens."""
    cost: float
    """US dollars, for the tokens that have a known price."""
    cost_unknown: bool | None = None
    """True if some tokens have no known price, so that `cost` is not the whole. Else absent."""


class CacheMisses(Record):
    """Prompts that had been sent before, and were paid for again."""

    miss_count: int
    """The number of requests that missed."""
    missed_tokens: int
    """The tokens that were paid for again."""
    missed_cost: float
    """US dollars beyond what reading those tokens from the cache would have cost."""
    cost_unknown: bool | None = None
    """True if `missedCost` leaves out tokens that have no known price. Else absent."""


class SessionStats(Record):
    """Totals over a whole session: every branch, compacted and hidden messages too."""

    session_file: str | None = None
    """The session's file."""
    session_id: str
    """The session's id."""
    user_messages: int
    """The number of the user's messages."""
    assistant_messages: int
    """The number of replies."""
    tool_calls: int
    """The number of tool calls."""
    tool_results: int
    """The number of tool results."""
    total_messages: int
    """All `message` entries, the user's shell commands among them."""
    tokens: TokenTotals
    """All tokens, by the rate at which they were charged."""
    cost: float
    """US dollars, for the tokens that have a known price."""
    cost_unknown: bool | None = None
    """True if some tokens have no known price, so that `cost` is not the whole. Else absent."""
    context_usage: ContextUsage | None = None
    """Absent without a model."""
    breakdown: list[UsageShare]
    """The costliest first."""
    cache_misses: CacheMisses
    """What the prompt cache should have saved, and did not."""


class _Charge(NamedTuple):
    key: str
    usage: Usage
    replied_by: tuple[str, str] | None = None
    """The provider and the model that was asked, if this paid for a reply."""
    warms_cache: bool = False
    rewrites_context: bool = False


async def current_stats(
    manager: "SessionManager",
    waiting: Sequence[Entry],
    runtime: "ModelRuntime",
    context_usage: ContextUsage | None,
) -> SessionStats:
    """Counts an open session in a thread, with the entries that are `waiting` to be stored."""

    def cache_read_price(provider: str, model_id: str) -> float:
        model = runtime.find(provider, model_id)
        return model.info.cost.cache_read if model and model.info.cost else 0

    count = partial(
        session_stats,
        [*manager.get_entries(), *waiting],
        session_id=manager.session_id,
        session_file=str(manager.session_file) if manager.session_file else None,
        context_usage=context_usage,
        cache_read_price=cache_read_price,
    )
    return await anyio.to_thread.run_sync(count)


def session_stats(
    entries: Sequence[Entry],
    *,
    session_id: str,
    session_file: str | None,
    context_usage: ContextUsage | None,
    cache_read_price: CacheReadPrice,
) -> SessionStats:
    read = [(entry, message_of(entry) if entry["type"] == "message" else None) for entry in entries]
    messages = [message for _, message in read if message]
    charges = [charge for entry, message in read if (charge := _charge_of(entry, message))]
    roles = Counter(message["role"] for message in messages)
    usage = sum_usage(charge.usage for charge in charges)
    misses = list(_cache_misses(charges, cache_read_price))
    return SessionStats(
        session_file=session_file,
        session_id=session_id,
        user_messages=roles["user"],
        assistant_messages=roles["assistant"],
        tool_calls=sum(len(tool_calls_of(m)) for m in messages if m["role"] == "assistant"),
        tool_results=roles["toolResult"],
        total_messages=len(messages),
        tokens=_token_totals(usage),
        cost=usage["cost"]["total"],
        cost_unknown=is_cost_unknown(usage) or None,
        context_usage=context_usage,
        breakdown=_breakdown(charges),
        cache_misses=CacheMisses(
            miss_count=len(misses),
            missed_tokens=sum(tokens for tokens, _ in misses),
            missed_cost=sum(cost or 0 for _, cost in misses),
            cost_unknown=any(cost is None for _, cost in misses) or None,
        ),
    )


def total_usage(entries: Iterable[Entry]) -> Usage:
    charges = (_charge_of(entry, message_of(entry)) for entry in entries)
    return sum_usage(charge.usage for charge in charges if charge)


def _charge_of(entry: Entry, message: Message | None) -> _Charge | None:
    if entry["type"] in ("compaction", "branch_summary"):
        return _Charge(_SIDE_WORK, usage_of(entry.get("usage")), rewrites_context=True)
    if entry["type"] == "usage":
        key = _model_key(entry.get("provider"), entry.get("model"))
        warms_cache = entry.get("kind") == "cache_warm"
        return _Charge(key, usage_of(entry.get("usage")), warms_cache=warms_cache)
    if message and message["role"] == "assistant":
        provider, model = message["provider"], message["model"]
        key = _model_key(provider, message.get("responseModel") or model)
        return _Charge(key, message["usage"], replied_by=(provider, model))
    if message and message["role"] == "toolResult" and "usage" in message:
        return _Charge(_SIDE_WORK, message["usage"])
    return None


def _model_key(provider: object, model: object) -> str:
    return f"{provider or 'unknown'}/{model or 'unknown'}"


def _token_totals(usage: Usage) -> TokenTotals:
    return TokenTotals(
        input=usage["input"],
        output=usage["output"],
        cache_read=usage["cacheRead"],
        cache_write=usage["cacheWrite"],
        total=prompt_tokens(usage) + usage["output"],
    )


def _breakdown(charges: Iterable[_Charge]) -> list[UsageShare]:
    usages: defaultdict[str, list[Usage]] = defaultdict(list)
    for charge in charges:
        usages[charge.key].append(charge.usage)
    shares = []
    for key, usage in zip(usages, map(sum_usage, usages.values()), strict=True):
        tokens, cost = _token_totals(usage).total, usage["cost"]["total"]
        if tokens or cost:
            unknown = is_cost_unknown(usage) or None
            shares.append(UsageShare(key=key, tokens=tokens, cost=cost, cost_unknown=unknown))
    return sorted(shares, key=lambda share: -share.cost)


def _cache_misses(
    charges: Iterable[_Charge], price: CacheReadPrice
) -> Iterator[tuple[int, float | None]]:
    """Yields each miss's tokens, and its dollars if known. The last prompt should be cached."""
    previous, has_cache = 0, False
    for charge in charges:
        usage, prompt = charge.usage, prompt_tokens(charge.usage)
        if charge.rewrites_context:
            previous, has_cache = 0, False
        elif prompt and (charge.replied_by or charge.warms_cache):
            # A provider that never reports cache use has no cache to miss.
            has_cache = has_cache or charge.warms_cache or prompt > usage["input"]
            missed = min(previous, prompt) - usage["cacheRead"]
            if charge.replied_by and has_cache and missed > _MISS_THRESHOLD:
                waste = missed * _waste_per_token(usage, charge.replied_by, price)
                yield missed, None if is_cost_unknown(usage) else waste
            previous = prompt


def _waste_per_token(usage: Usage, model: tuple[str, str], price: CacheReadPrice) -> float:
    cost, read = usage["cost"], usage["cacheRead"]
    paid_rate = (cost["input"] + cost["cacheWrite"]) / (usage["input"] + usage["cacheWrite"])
    read_rate = cost["cacheRead"] / read if read else price(*model) / 1e6
    return max(0, paid_rate - read_rate)
