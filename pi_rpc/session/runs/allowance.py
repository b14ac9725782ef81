"""Counts a run's turns, cost and time against its limits, and fits each request to what is left.

A cost is known only after its request. So a request is not sent if its input is expected to cost
more than is left, and its output is capped at what the rest will buy.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import anyio

from pi_rpc.providers.model import Model
from pi_rpc.providers.request import ModelRequest
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.limits import LimitName, Limits
from pi_rpc.types.messages import AssistantMessage, Message, is_unfinished
from pi_rpc.types.model_input import estimate_tokens
from pi_rpc.types.state import RunError
from pi_rpc.types.usage import Usage, is_cost_unknown, no_usage, prompt_tokens, total_tokens

_LEAST_OUTPUT = 1024
_UNITS: dict[LimitName, str] = {
    "maxTurns": "{:,.0f} turn(s)",
    "maxCost": "${:,.10g}",
    "maxSeconds": "{:,.10g} s",
}


@dataclass
class _Bound:
    limit: float
    """This is the limit as the user gave it."""
    end: float
    """This is the run's total at which the limit is reached, since it may be added mid-run."""


class Allowance:
    """Holds what one run has used and may still use. `on_timeout` is called when time is up."""

    def __init__(self, on_timeout: Callable[[RunError], None]) -> None:
        self._on_timeout = on_timeout
        self._loop = asyncio.get_running_loop()
        self._bounds: dict[LimitName, _Bound] = {}
        self._turns = 0
        self._cost = 0.0
        self._is_cost_unknown = False
        self._timer: asyncio.TimerHandle | None = None
        self._reserved: dict[anyio.Event, float] = {}
        """This is the most that each request of a child may cost. Its event is set when it ends."""

    @property
    def limits_cost(self) -> bool:
        return "maxCost" in self._bounds

    @property
    def reached(self) -> RunError | None:
        """Returns the error for a limit that allows no further request, if there is one."""
        if self._is_cost_unknown:
            return self.cannot_count("The cost of a reply or of a tool's work is not known.")
        return next((self.error(name) for name in self._bounds if self._left(name) <= 0), None)

    def left(self) -> JsonObject:
        """Returns what is left of each limit, for `cut_to`."""
        return {name: self._left(name) for name in self._bounds}

    def limits(self) -> JsonObject:
        """Returns each limit in force as it was given, for `cut_to`."""
        return {name: bound.limit for name, bound in self._bounds.items()}

    def tighten(self, limits: Limits | None) -> None:
        """Adds limits that count from now. One that is looser than what is left has no effect."""
        given = limits.to_json() if limits else {}
        for name in _UNITS:
            if name in given and given[name] < self._left(name):
                self._bounds[name] = _Bound(given[name], self._used(name) + given[name])
        self._set_timer()

    def cut_to(self, left: JsonObject, limits: JsonObject) -> None:
        """Allows no more than an interrupted run had left of its limits, whoever had set them."""
        for name in _UNITS:
            if isinstance(amount := left.get(name), int | float) and amount < self._left(name):
                self._bounds[name] = _Bound(limits.get(name, amount), self._used(name) + amount)
        self._set_timer()

    def stop_clock(self) -> None:
        if self._timer:
            self._timer.cancel()

    @asynccontextmanager
    async def reserving(self, request: ModelRequest) -> AsyncIterator[None]:
        """Waits until the request could not pass a limit together with those under way."""
        usage = no_usage()
        usage["output"] = request.max_tokens
        most = max(
            request.model.price({**usage, "input": request.context_tokens})["total"],
            request.model.price({**usage, "cacheWrite": request.context_tokens})["total"],
        )
        while self._reserved and (
            len(self._reserved) >= self._left("maxTurns")
            or sum(self._reserved.values()) + most > self._left("maxCost")
        ):
            await next(iter(self._reserved)).wait()
        ended = anyio.Event()
        self._reserved[ended] = most
        try:
            yield
        finally:
            del self._reserved[ended]
            ended.set()

    def count_turn(self) -> None:
        self._turns += 1

    def charge(self, usage: Usage) -> None:
        self._cost += usage["cost"]["total"]
        self._is_cost_unknown |= self.limits_cost and is_cost_unknown(usage)

    def charge_unreported(self, request: ModelRequest, reply: AssistantMessage) -> None:
        """Allows for the tokens of a reply that its provider did not count."""
        usage, model = reply["usage"], request.model
        if is_unfinished(reply) and reply["content"]:  # Most counts come at a stream's end.
            missing = no_usage()
            missing["input"] = 0 if prompt_tokens(usage) else request.context_tokens
            missing["output"] = max(0, estimate_tokens(reply) - usage["output"])
            self._cost += model.price(missing)["total"]
        elif not is_unfinished(reply) and not total_tokens(usage):
            self._is_cost_unknown |= model.cost is not None and not model.is_free

    def fitted(self, request: ModelRequest) -> ModelRequest | None:
        """Returns the request with its output capped, or `None` if its input costs too much."""
        model = request.model
        usage = no_usage()
        usage["cacheRead"] = min(_cached_tokens(model, request.messages), request.context_tokens)
        usage["input"] = request.context_tokens - usage["cacheRead"]
        spare = self._left("maxCost") - model.price(usage)["total"]
        if spare <= 0:
            return None
        token_price = model.price({**usage, "output": 1})["output"]
        # A cap below the thinking budget would change that budget, and so lose the prompt cache.
        least = _LEAST_OUTPUT + (request.thinking_budget if request.level != "off" else 0)
        cap = max(least, spare / token_price) if token_price else math.inf
        if cap >= request.max_tokens:
            return request
        if not model.knows_max_tokens:
            request = replace(request, model=replace(model, knows_max_tokens=True))
        return replace(request, output_limit=int(cap))

    def error(self, name: LimitName, how: str = "reached") -> RunError:
        message = f"The run {how} its limit of {self._describe_limit(name)}."
        return RunError(kind="limit", limit=name, message=message)

    def cannot_count(self, cause: str) -> RunError:
        message = f"{cause} The limit of {self._describe_limit('maxCost')} cannot be kept."
        return RunError(kind="limit", limit="maxCost", message=message)

    def _describe_limit(self, name: LimitName) -> str:
        limit = self._bounds[name].limit
        amount = _UNITS[name].format(limit).replace("(s)", "" if limit == 1 else "s")
        return f"{amount} ({name})"

    def _used(self, name: LimitName) -> float:
        return {"maxTurns": self._turns, "maxCost": self._cost}.get(name, self._loop.time())

    def _left(self, name: LimitName) -> float:
        bound = self._bounds.get(name)
        return round(bound.end - self._used(name), 12) if bound else math.inf

    def _set_timer(self) -> None:
        self.stop_clock()
        if bound := self._bounds.get("maxSeconds"):
            self._timer = self._loop.call_at(bound.end, self._on_timeout, self.error("maxSeconds"))


def _cached_tokens(model: Model, messages: Sequence[Message]) -> int:
    """Returns how much of the input is likely to be in the provider's cache."""
    for message in reversed(messages):
        if message["role"] == "assistant" and not is_unfinished(message):
            usage = message["usage"]
            is_cached = message["model"] == model.id and usage["cacheRead"] + usage["cacheWrite"]
            return prompt_tokens(usage) if is_cached else 0
    return 0
