"""Holds the steering, follow-up and next-turn queues, and the stored copy of all input.

Input is stored before it is accepted. Its copy ends when its message is in the session's file, or
when it has been handed back to someone who is there to take it.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from pi_rpc.session.attachments import with_passages
from pi_rpc.session.event_hub import EventHub
from pi_rpc.session.output_schema import OutputSchema
from pi_rpc.store.manager import SessionManager
from pi_rpc.store.pending import PendingInput
from pi_rpc.types.attachments import Attachment, Cursor
from pi_rpc.types.clock_and_ids import new_id
from pi_rpc.types.errors import NotFoundError, TooLargeError
from pi_rpc.types.events import InputReturned, Notice, QueueUpdate
from pi_rpc.types.limits import Limits
from pi_rpc.types.messages import CustomMessage, ImageBlock, UserMessage
from pi_rpc.types.state import Disposition, PromptResult, QueueItem, QueueMode, QueueName


class Submission:
    """Says what `AgentSession.submit` did with a prompt, and lets the caller wait or cancel."""

    def __init__(
        self, disposition: Disposition, run_id: str | None = None, queue_id: str | None = None
    ) -> None:
        self.disposition: Disposition = disposition
        self.run_id = run_id
        self.queue_id = queue_id
        self._result = PromptResult(disposition=disposition, run_id=run_id, queue_id=queue_id)
        self._finished = anyio.Event()
        self._withdraw: Callable[[], object] = lambda: None
        self._is_abandoned = False
        if disposition == "handled":
            self._finished.set()

    async def wait(self) -> PromptResult:
        """Waits until the run that delivers the prompt settles, or the prompt is handed back."""
        if not self._finished.is_set():
            self._is_abandoned = False
            try:
                await self._finished.wait()
            except anyio.get_cancelled_exc_class():
                self._is_abandoned = True
                raise
        return self._result

    def cancel(self) -> None:
        """Takes the prompt out of its queue, or aborts its run if it has one."""
        if not self._finished.is_set():
            self._withdraw()


class Promise:
    """Lets the session give a `Submission` its result."""

    def __init__(self, submission: Submission) -> None:
        self.submission = submission

    @property
    def is_abandoned(self) -> bool:
        """Tells whether the wait for the result was cancelled, so that nobody may read it."""
        return self.submission._is_abandoned

    def on_cancel(self, withdraw: Callable[[], object]) -> None:
        self.submission._withdraw = withdraw

    def resolve(self, **outcome: object) -> None:
        self.submission._result = self.submission._result.model_copy(update=outcome)
        self.submission._finished.set()


MAX_QUEUED = 1000
_SHOWN_ITEMS = 10
_SHOWN_CHARS = 200


class Terms(NamedTuple):
    """Holds what a prompt asks of its run."""

    limits: Limits | None = None
    output_schema: OutputSchema | None = None


@dataclass(frozen=True)
class Input:
    """Holds a message for the model, and what the user typed to make it."""

    message: UserMessage | CustomMessage
    text: str
    images: list[ImageBlock] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    terms: Terms = field(default=Terms())
    by_extension: bool = False
    cursor: Cursor | None = None
    id: str = field(default_factory=lambda: new_id("item"))

    def as_item(self, queue: QueueName) -> QueueItem:
        limits, schema = self.terms
        return QueueItem(
            id=self.id,
            queue=queue,
            text=self.text,
            images=self.images or None,
            attachments=with_passages(self.attachments, self.message["content"]) or None,
            cursor=self.cursor,
            limits=limits,
            output_schema=schema.json_schema if schema else None,
        )


@dataclass(eq=False)
class QueuedInput:
    """Holds an item in a queue. It is also the agent's `Delivery` of that item."""

    item: QueueItem
    message: UserMessage | CustomMessage
    entry_id: str
    promise: Promise
    remove: Callable[[list["QueuedInput"]], None]
    parked: bool = False
    """A parked item outlasted an abort or a limit. It goes with the next run and starts none."""
    taken: bool = False
    """This is true once its turn has begun, so that it can no longer be handed back."""
    restored: bool = False
    """This is true if it was accepted before the session was last closed."""
    by_extension: bool = False

    def leave_queue(self) -> str:
        self.remove([self])
        return self.item.id


class Queues:
    def __init__(
        self, events: EventHub, manager: SessionManager, *, returns_input: bool = False
    ) -> None:
        self._events = events
        self._returns_input = returns_input
        self._manager = manager
        self._queued = [self._restore(record) for record in manager.pending_inputs()]
        self._handed_back: list[str] = []
        """These are the entry ids of the input that was handed back and is still stored."""
        self.is_closing = False
        """While the session closes, input that is handed back also stays stored for a resume."""

    @property
    def items(self) -> list[QueueItem]:
        return [queued.item for queued in self._queued]

    def add(self, queue: QueueName, given: Input, run_id: str | None = None) -> Submission:
        if len(self._queued) >= MAX_QUEUED:
            raise TooLargeError(
                f"{MAX_QUEUED} messages are queued already. Wait, or clear the queue.", MAX_QUEUED
            )
        queued = self._queued_from(self.store(queue, given), run_id)
        queued.by_extension = given.by_extension
        self._queued.append(queued)
        self._announce()
        return queued.promise.submission

    def store(self, queue: QueueName, given: Input) -> PendingInput:
        """Puts input on the disk, or raises `StorageFailedError` so that it is not accepted."""
        record = PendingInput(self._manager.reserve_id(), given.as_item(queue), given.message)
        # An extension that greets each new session must not leave a file for each.
        self._manager.add_pending(record, create_file=not given.by_extension)
        # Whoever was handed an item at a close, or never saw it delivered, may send it again.
        restored = (each for each in self._queued if each.restored and not each.taken)
        if earlier := next((each for each in restored if _is_same(each.item, record.item)), None):
            self._manager.remove_pending([earlier.entry_id])
            self._hand_back([earlier])
        return record

    def announce_restored(self) -> None:
        typed = [q for q in self.waiting("steer", "followUp") if q.message["role"] == "user"]
        if self._returns_input and typed:
            self._handed_back += [each.entry_id for each in typed]
            self._events.deliver(InputReturned(reason="resumed", items=self._hand_back(typed)))
        if self._queued:
            self._announce()
            self._events.deliver(Notice(level="warning", message=describe_waiting(self.items)))

    def return_prompt(self, prompt: QueueItem | None) -> None:
        """Gives the user the prompt that a branch or a fork stepped before."""
        if self._returns_input and prompt:
            self._events.deliver(InputReturned(reason="rewound", items=[prompt]))

    def waiting(self, *queues: QueueName) -> list[QueuedInput]:
        return [each for each in self._queued if each.item.queue in queues and not each.taken]

    def due(self) -> list[QueuedInput]:
        """Returns the items that should start a run."""
        return [each for each in self.waiting("steer", "followUp") if not each.parked]

    def take(self, queue: QueueName, mode: QueueMode) -> list[QueuedInput]:
        batch = self.waiting(queue)[: None if mode == "all" else 1]
        for queued in batch:
            queued.taken = True
        return batch

    def set_parked(self, parked: bool) -> None:
        for queued in self._queued:
            queued.parked = parked

    def park_from_extensions(self) -> None:
        for queued in self._queued:
            queued.parked |= queued.by_extension

    def clear(self, ids: Collection[str] | None = None) -> list[QueueItem]:
        """Hands back the items named, or all. An id that is not queued changes nothing."""
        waiting = self.waiting("steer", "followUp", "nextTurn")
        if ids is None:
            return self._withdraw(waiting)
        known = {queued.item.id for queued in waiting}
        for unknown in (id for id in ids if id not in known):
            raise NotFoundError("queueItem", unknown, "It may have been delivered already.")
        wanted = set(ids)
        return self._withdraw([queued for queued in waiting if queued.item.id in wanted])

    def hand_back_due(self, prompt: PendingInput | None) -> list[QueueItem]:
        """Takes back a run's prompt and the items that are due. They stay stored for now."""
        leaving = self.due()
        prompts = [prompt] if prompt else []
        self._handed_back += [each.entry_id for each in prompts]
        self._handed_back += [each.entry_id for each in leaving]
        items = [*(each.item for each in prompts), *self._hand_back(leaving)]
        return self._returned(items, stays_stored=self.is_closing)

    def forget_handed_back(self) -> None:
        """Removes the stored copies of what `hand_back_due` took, once the user has it."""
        if self._handed_back and not self.is_closing:
            self._manager.remove_pending(self._handed_back)
            self._handed_back = []

    def close(self) -> list[QueueItem]:
        """Hands back all the input that waits. It stays stored."""
        items = self._hand_back(self.waiting("steer", "followUp", "nextTurn"))
        return self._returned(items, stays_stored=True)

    def _returned(self, items: list[QueueItem], *, stays_stored: bool = False) -> list[QueueItem]:
        """Announces items that were handed back, unless a resume will, and returns them."""
        if self._returns_input and items and not (stays_stored and self._manager.session_file):
            self._events.deliver(InputReturned(reason="undelivered", items=items))
        return items

    def _restore(self, record: PendingInput) -> QueuedInput:
        queued = self._queued_from(record, None)
        if record.item.queue == "prompt":  # Its run is gone, so it joins the next one.
            queued.item = record.item.model_copy(update={"queue": "steer"})
        queued.parked = queued.restored = True
        return queued

    def _queued_from(self, record: PendingInput, run_id: str | None) -> QueuedInput:
        promise = Promise(Submission("queued", run_id, record.item.id))
        queued = QueuedInput(record.item, record.message, record.entry_id, promise, self._remove)
        promise.on_cancel(lambda: self._cancel(queued))
        return queued

    def _cancel(self, queued: QueuedInput) -> None:
        if queued.promise.is_abandoned:
            self._handed_back.append(queued.entry_id)
            self._returned(self._hand_back([queued]))
        else:
            self._withdraw([queued])

    def _withdraw(self, leaving: list[QueuedInput]) -> list[QueueItem]:
        self._manager.remove_pending(queued.entry_id for queued in leaving)
        return self._returned(self._hand_back(leaving))

    def _hand_back(self, leaving: list[QueuedInput]) -> list[QueueItem]:
        self._remove(leaving)
        for queued in leaving:
            queued.promise.resolve(run_id=None, outcome="cleared", cleared=[queued.item])
        return [queued.item for queued in leaving]

    def _remove(self, leaving: list[QueuedInput]) -> None:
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


def describe_waiting(items: list[QueueItem]) -> str:
    """Tells a user, in brief, of the input that waits in a session."""
    texts = (" ".join(item.text.split()) or "(no text)" for item in items[:_SHOWN_ITEMS])
    lines = [f"- {text[:_SHOWN_CHARS]}{'…' * (len(text) > _SHOWN_CHARS)}" for text in texts]
    more = [f"and {len(items) - _SHOWN_ITEMS} more"] if len(items) > _SHOWN_ITEMS else []
    return "\n".join(["Not yet sent to the model; it goes with your next prompt:", *lines, *more])


def describe_undelivered(items: list[QueueItem]) -> str:
    """Gives a user the whole text of the input that was handed back."""
    return "\n\n".join(["Not sent to the model:", *(item.text or "(an image)" for item in items)])


def _is_same(one: QueueItem, other: QueueItem) -> bool:
    def content(item: QueueItem) -> object:
        return item.text, item.images, [(each.uri, each.range) for each in item.attachments or ()]

    return content(one) == content(other)
