"""Charges what a child spends to its parent, request by request.

Each request is fitted to the limits of the parent's run and counted there at once. The parent's
history gets one `usage` entry for each child and model, which is kept up to date on the disk while
it waits for the end of the turn. So the parent's statistics are whole after a kill too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply
from pi_rpc.providers.request import ModelRequest
from pi_rpc.session.history_writer import HistoryWriter
from pi_rpc.session.runs.run import Run
from pi_rpc.session.runs.supervisor import Supervisor
from pi_rpc.types.messages import is_unfinished
from pi_rpc.types.state import RunError
from pi_rpc.types.usage import Usage, no_usage, sum_usage, total_tokens


@dataclass(frozen=True)
class Spending:
    """Counts what one child spends. The run, supervisor and history are the parent's."""

    run: Run
    supervisor: Supervisor
    history: HistoryWriter
    save_run: Callable[[], None]
    charge_parent: Callable[[Model, Usage], None] | None
    """This is set if the parent is itself a child."""
    entries: dict[str, tuple[str, Usage]] = field(default_factory=dict)
    """This holds, for each model, the id of its entry and the usage so far."""

    @property
    def total(self) -> Usage:
        return sum_usage(usage for _, usage in self.entries.values())

    async def send(self, request: ModelRequest, reply: Reply) -> None:
        allowance = self.run.allowance
        async with allowance.reserving(request):
            fitted = allowance.reached or request
            if allowance.limits_cost:
                fitted = self.supervisor.fit(self.run, request)
            if isinstance(fitted, RunError):
                return reply.overrule(Failure("limit", fitted.message))
            try:
                await self.supervisor.stream(fitted, reply)
            except BaseException:
                reply.abort()
                raise
            finally:
                message = reply.message()
                if request.memo is not None and not is_unfinished(message):
                    allowance.count_turn()
                if allowance.limits_cost:
                    allowance.charge_unreported(request, message)
                self._record(request.model, message["usage"])
        if fitted is not request and message["stopReason"] == "length":
            reply.overrule(Failure("limit", allowance.error("maxCost").message))
        return None

    def charge(self, model: Model, usage: Usage) -> None:
        """Charges a tool's usage to each ancestor. For a request, each one's `send` does that."""
        self._record(model, usage)
        if self.charge_parent:
            self.charge_parent(model, usage)

    def _record(self, model: Model, usage: Usage) -> None:
        self.run.spend(usage)
        if total_tokens(usage) or usage["cost"]["total"]:
            entry_id, so_far = self.entries.get(model.key, (None, no_usage()))
            total = sum_usage([so_far, usage])
            fields = {"type": "usage", "kind": "agent", "provider": model.provider}
            entry = fields | {"model": model.id, "usage": total}
            self.entries[model.key] = self.history.add_or_replace_entry(entry, entry_id), total
        self.save_run()
