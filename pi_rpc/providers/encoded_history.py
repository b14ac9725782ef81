"""Keeps a conversation as ready bytes from turn to turn, so that only new messages cost work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count
from operator import is_not
from typing import NamedTuple

from pi_rpc.providers.history_repair import Exchange, RepairRules, opens_exchange, repair_exchange
from pi_rpc.providers.image_limits import ImageSize, count_to_drop
from pi_rpc.providers.preamble import PreambleChange
from pi_rpc.types.messages import Message


@dataclass(frozen=True, kw_only=True)
class HistoryFormat:
    """Holds everything that the bytes of a history depend on, apart from its messages."""

    rules: RepairRules
    encode: Callable[[Exchange], bytes]
    max_images: int


class _Span(NamedTuple):
    """Records where an exchange starts among the messages, the images and the chunks."""

    exchange: Exchange
    first_message: int
    first_image: int
    first_chunk: int
    turn_opened_thinking: bool | None
    """This is true if the assistant's turn began with thinking, and `None` once it has ended."""


class EncodedHistory:
    """Holds a history's bytes. An `update` gives the same bytes as encoding from scratch would."""

    def __init__(self, form: HistoryFormat) -> None:
        self.form = form
        self.chunks: list[bytes] = []
        """There is one chunk for each exchange that has anything to send, and at least one."""
        self._messages: list[Message] = []
        self._spans: list[_Span] = []
        self._call_ids: set[str] = set()
        self._images: list[ImageSize] = []
        self._dropped_images = 0
        self._changes: Mapping[int, PreambleChange] = {}

    @property
    def in_turn_without_thinking(self) -> bool:
        """Tells whether the history ends in a tool loop that did not start with thinking."""
        return self._spans[-1].turn_opened_thinking is False

    @property
    def has_calls(self) -> bool:
        return bool(self._call_ids)

    def update(
        self, messages: Sequence[Message], changes: Mapping[int, PreambleChange] | None = None
    ) -> None:
        """Brings the bytes up to date. Each change ends the exchange whose position is its key."""
        old, new = self._changes, changes or {}
        self._changes = new
        moved = () if old is new else (at for at in {*old, *new} if old.get(at) != new.get(at))
        self._keep_common_start(messages, at_most=min(moved, default=len(self._spans)))
        start = len(self._messages)
        if not self._spans:
            start = self._add(messages, 0, search_from=0)
        while start < len(messages):
            start = self._add(messages, start, search_from=start + 1)
        self._drop_images(count_to_drop(self._images, self.form.max_images))

    def _keep_common_start(self, messages: Sequence[Message], at_most: int) -> None:
        """Forgets each exchange that has changed or gained messages, or is past `at_most`."""
        differences = compress(count(), map(is_not, self._messages, messages))
        same = next(differences, min(len(self._messages), len(messages)))
        while self._spans:
            end = len(self._messages)
            is_same = end <= same and (end == len(messages) or opens_exchange(messages[end]))
            if is_same and len(self._spans) <= at_most:
                return
            span = self._spans.pop()
            del self._messages[span.first_message :]
            del self._images[span.first_image :]
            del self.chunks[span.first_chunk :]
            self._call_ids.difference_update(result.call_id for result in span.exchange.results)

    def _add(self, messages: Sequence[Message], start: int, search_from: int) -> int:
        """Repairs and encodes the exchange at `start`, and returns where it ends."""
        later = range(search_from, len(messages))
        end = next((index for index in later if opens_exchange(messages[index])), len(messages))
        own = messages[start:end]
        position = len(self._spans)
        change = self._changes.get(position)
        # A change must follow the user and precede a reply, so neither side may be left empty.
        needs_reply = position > 0 and (change is not None or position - 1 in self._changes)
        exchange = repair_exchange(own, self.form.rules, self._call_ids, position, needs_reply)
        if change:
            exchange = replace(exchange, change=change)
        span = _Span(
            exchange, start, len(self._images), len(self.chunks), self._turn_after(exchange)
        )
        if chunk := self._encode(span):
            self.chunks.append(chunk)
        self._spans.append(span)
        self._messages += own
        self._images += exchange.images
        self._call_ids.update(result.call_id for result in exchange.results)
        return end

    def _turn_after(self, exchange: Exchange) -> bool | None:
        if exchange.prompts:
            return None
        opened_thinking = self._spans[-1].turn_opened_thinking
        if opened_thinking is None and exchange.reply:
            return exchange.reply[0]["type"] == "thinking"
        return opened_thinking

    def _drop_images(self, number: int) -> None:
        low, high = sorted((self._dropped_images, number))
        self._dropped_images = number
        if low < high:
            for span in self._spans:
                if span.exchange.images and span.first_image < high:
                    self.chunks[span.first_chunk] = self._encode(span)

    def _encode(self, span: _Span) -> bytes:
        exchange, dropped = span.exchange, self._dropped_images - span.first_image
        return self.form.encode(exchange.without_images(dropped) if dropped > 0 else exchange)
