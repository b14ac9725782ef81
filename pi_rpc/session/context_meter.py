"""Counts the tokens in the context, at a cost that does not grow with it."""

from collections.abc import Callable

from pi_rpc.store.manager import SessionManager
from pi_rpc.store.model_context import SessionContext
from pi_rpc.types.messages import is_unfinished
from pi_rpc.types.model_input import estimate_tokens
from pi_rpc.types.state import ContextUsage
from pi_rpc.types.usage import prompt_tokens, total_tokens


class ContextMeter:
    """Adds an estimate of the newest messages to the provider's count at the last good reply."""

    def __init__(self, manager: SessionManager, preamble_tokens: Callable[[], int]) -> None:
        self._manager = manager
        self._preamble_tokens = preamble_tokens
        self._seen: tuple[SessionContext, int] | None = None
        self._counted = 0
        self._measured = 0
        self._estimated = 0
        self._at_least = 0
        """This is the input that the provider counted for a later reply that did not finish."""

    def tokens(self) -> int:
        self._catch_up()
        return max((self._measured or self._preamble_tokens()) + self._estimated, self._at_least)

    def usage(self, window: int) -> ContextUsage:
        tokens = self.tokens()
        if not self._measured and self._manager.context.compaction:
            return ContextUsage(context_window=window)
        return ContextUsage(tokens=tokens, context_window=window, percent=100 * tokens / window)

    def _catch_up(self) -> None:
        context = self._manager.context
        if not self._seen or self._seen[0] is not context or self._seen[1] != context.revision:
            self._seen = (context, context.revision)
            self._counted = self._measured = self._estimated = self._at_least = 0
        # Backwards, since nothing before the latest measurement matters.
        estimated = at_least = 0
        for index in range(len(context.messages) - 1, self._counted - 1, -1):
            message = context.as_sent[index]
            is_current = index >= context.measured_from
            usage = message["usage"] if is_current and message["role"] == "assistant" else None
            if is_unfinished(message):
                at_least = max(at_least, prompt_tokens(usage) if usage else 0)
            elif usage and total_tokens(usage):
                self._measured, self._estimated, self._at_least = total_tokens(usage), 0, 0
                break
            else:
                estimated += estimate_tokens(message)
        self._estimated += estimated
        self._at_least = max(self._at_least, at_least)
        self._counted = len(context.messages)
