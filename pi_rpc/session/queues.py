"""The three queues: steering, follow-up and next-turn."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from pi_rpc.session.events import EventHub
from pi_rpc.session.submission import Promise, Submission
from pi_rpc.types.attachments import Attachment
from pi_rpc.types.errors import NotFoundError, TooLargeError
from pi_rpc.types.events import QueueUpdate
from pi_rpc.types.ids import new_id
from pi_rpc.types.messages import CustomMessage, ImageBlock, UserMessage
from pi_rpc.types.state import QueueItem, QueueMode, QueueName

MAX_QUEUED = 1000


@dataclass(frozen=True)
class Input:
    """A message for the model, and what the user typed to make it."""

    message: UserMessage | CustomMessage
    text: str
    images: list[ImageBlock] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)

    def as_item(self, queue: QueueName) -> QueueItem:
        return QueueItem(
            id=new_id("item"),
            queue=queue,
            text=self.text,
            images=self.images or None,
            attachments=self.attachments or None,
        )


@dataclass(eq=False)
class Queued:
    """An item in a queue. It is also the agent's `Delivery` of that item."""

    item: QueueItem
    message: UserMessage | CustomMessage
    promise: Promise
    remove: Callable[[list["Queued"]], None]
    parked: bool = False
    """Kept through an abort: it goes with the next run and starts none."""
    taken: bool = False
    """Its turn has begun, so it can no longer be handed back."""

    def leave_queue(self) -> str:
        self.remove([self])
        return self.item.id


class Queues:
    def __init__(self, events: EventHub) -> None:
        self._events = events
        self._queued: list[Queued] = []

    @property
    def items(self) -> list[QueueItem]:
        return [queued.item for queued in self._queued]

    def add(self, queue: QueueName, given: Input, run_id: str | None = None) -> Submission:
        if len(self._queued) >= MAX_QUEUED:
            raise TooLargeError(
                f"{MAX_QUEUED} messages are queued already. Wait, or clear the queue.", MAX_QUEUED
            )
        item = given.as_item(queue)
        promise = Promise(Submission("queued", run_id, item.id))
        queued = Queued(item, given.message, promise, self._remove)
        promise.on_cancel(lambda: self._hand_back([queued]))
        self._queued.append(queued)
        self._announce()
        return promise.submission

    def waiting(self, *queues: QueueName) -> list[Queued]:
        return [each for each in self._queued if each.item.queue in queues and not each.taken]

    def due(self) -> list[Queued]:
        """The items that call for a run."""
        return [each for each in self.waiting("steer", "followUp") if not each.parked]

    def take(self, queue: QueueName, mode: QueueMode) -> list[Queued]:
        batch = self.waiting(queue)[: None if mode == "all" else 1]
        for queued in batch:
            queued.taken = True
        return batch

    def set_parked(self, parked: bool) -> None:
        for queued in self._queued:
            queued.parked = parked

    def clear(self, ids: Collection[str] | None = None) -> list[QueueItem]:
        """Hand back the items named, or all. An id that is not queued changes nothing."""
        waiting = self.waiting("steer", "followUp", "nextTurn")
        if ids is None:
            return self._hand_back(waiting)
        known = {queued.item.id for queued in waiting}
        for unknown in (id for id in ids if id not in known):
            raise NotFoundError("queueItem", unknown, "It may have been delivered already.")
        wanted = set(ids)
        return self._hand_back([queued for queued in waiting if queued.item.id in wanted])

    def clear_due(self) -> list[QueueItem]:
        return self._hand_back(self.due())

    def _hand_back(self, leaving: list[Queued]) -> list[QueueItem]:
        self._remove(leaving)
        for queued in leaving:
            queued.promise.keep(run_id=None, outcome="cleared", cleared=[queued.item])
        return [queued.item for queued in leaving]

    def _remove(self, leaving: list[Queued]) -> None:
        if gone := set(leaving):
            self._queued = [queued for queued in self._queued if queued not in gone]
            self._announce()

    def _announce(self) -> None:
        items = self.items
        self._events.emit_now(
            QueueUpdate(
                steering=[item.text for item in items if item.queue == "steer"],
                follow_up=[item.text for item in items if item.queue == "followUp"],
                items=items,
            )
        )
