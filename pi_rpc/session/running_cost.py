"""Keeps the cost of a session up to date, reading each entry only once."""

from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.stats import total_usage
from pi_rpc.store.manager import SessionManager
from pi_rpc.types.entries import Entry
from pi_rpc.types.state import RunningCost
from pi_rpc.types.usage import is_cost_unknown

_FREE = RunningCost(total=0)


class CostMeter:
    def __init__(self, manager: SessionManager, history: HistoryWriter) -> None:
        self._manager = manager
        self._history = history
        self._last_id: str | None = None
        self._stored = _FREE

    def read(self) -> RunningCost | None:
        """Returns the cost that the statistics would give, or `None` if nothing is spent."""
        if entries := self._manager.get_entries(self._last_id):
            self._last_id, self._stored = entries[-1]["id"], _plus(self._stored, entries)
        waiting = self._history.waiting_usage
        cost = _plus(self._stored, waiting) if waiting else self._stored
        return cost if cost.total or cost.unknown else None


def _plus(cost: RunningCost, entries: list[Entry]) -> RunningCost:
    total, unknown = cost.total, bool(cost.unknown)
    for entry in entries:
        if (dollars := _plain_cost(entry, unknown)) is None:
            usage = total_usage([entry])
            dollars, unknown = usage["cost"]["total"], unknown or is_cost_unknown(usage)
        total += dollars
    return RunningCost(total=total, unknown=unknown or None)


def _plain_cost(entry: Entry, is_unknown_already: bool) -> float | None:
    """Returns the cost of an ordinary message. Checking each in full would slow a long resume."""
    try:
        if entry["type"] != "message":
            return None
        message = entry["message"]
        if message["role"] != "assistant":
            return None if "usage" in message else 0
        cost = message["usage"]["cost"]
        is_plain = is_unknown_already or not is_cost_unknown(message["usage"])
        return cost["total"] if 0 <= cost["total"] < 1e9 and is_plain else None
    except (AttributeError, LookupError, TypeError):
        return None
