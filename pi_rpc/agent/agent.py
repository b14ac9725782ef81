"""Delivers input, asks the model, runs its tools, and goes round again."""

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from pi_rpc.agent.tool_calls import CallLog, OpenReply, ToolCalls, ToolPolicy
from pi_rpc.providers.model import Model
from pi_rpc.providers.reply import Failure, Reply
from pi_rpc.tools.tool import Tool
from pi_rpc.types.abort import AbortSignal
from pi_rpc.types.errors import describe_exception
from pi_rpc.types.events import (
    AgentEnd,
    AgentStart,
    MessageStart,
    MessageUpdate,
    SessionEvent,
    TurnEnd,
    TurnStart,
)
from pi_rpc.types.messages import (
    AssistantMessage,
    AssistantMessageEvent,
    Message,
    ToolResultMessage,
)

logger = logging.getLogger(__name__)


class Delivery(Protocol):
    """A message on its way to the model."""

    @property
    def message(self) -> Message: ...

    @property
    def entry_id(self) -> str | None:
        """The id that its entry must get, if one was reserved when it was accepted."""

    def leave_queue(self) -> str | None:
        """Is called just before the message starts. Returns its queue id, if it was queued."""


class Stored(NamedTuple):
    """A message as it was stored. A hook may have changed it."""

    message: Message
    entry_id: str


class TurnSetup(NamedTuple):
    """What one turn works with. It is read afresh for every turn."""

    model: Model
    tools: Mapping[str, Tool]
    ask_model: Callable[[Reply], Awaitable[None]]
    """Streams the model's answer into the reply."""


class Turn(NamedTuple):
    """The model's reply in one turn."""

    model: Model
    reply: Reply
    message: AssistantMessage
    entry_id: str


class InterruptedTurn(NamedTuple):
    """A turn whose reply an earlier process stored, and whose calls it did not all answer."""

    model: Model
    tools: Mapping[str, Tool]
    reply: OpenReply


@dataclass(frozen=True, kw_only=True, eq=False)
class Agent:
    """Takes turns with the model until it has nothing to answer, fails or is aborted.

    An abort cancels the request, the running tools and `drain`. The other callables return.
    """

    signal: AbortSignal
    emit: Callable[[SessionEvent], Awaitable[None]]
    drain: Callable[[], Awaitable[None]]
    """Waits until the front end can take more output."""
    may_join_deltas: Callable[[], bool] = lambda: False
    """Tells whether deltas that arrive together may be emitted as one."""
    store: Callable[[Message, str | None], Awaitable[Stored]]
    """Announces the end of a message and adds it to the history, under the id if there is one."""
    begin_turn: Callable[[], TurnSetup]
    end_turn: Callable[[Turn, bool], Awaitable[Sequence[Delivery] | None]]
    """Is told whether tool results await the model. Returns the next input, or `None` to stop."""
    will_retry: Callable[[Reply], bool]
    owes_aborted_reply: Callable[[], bool] = lambda: False
    """Tells whether a loop that stopped at its tool calls must end with an aborted reply."""
    policy: ToolPolicy
    log: CallLog

    async def run(self, opening: Sequence[Delivery] | InterruptedTurn) -> Turn:
        """Delivers `opening`, which may be empty, or finishes it, and loops.

        Returns the last turn.
        """
        stored: list[Stored] = []
        await self.emit(AgentStart())
        if isinstance(opening, InterruptedTurn):
            await self.emit(TurnStart())
            model, tools, left = opening
            turn = Turn(model, Reply(model), left.message, left.entry_id)
            inputs = await self._finish_turn(turn, left, tools, stored)
        else:
            inputs = opening
        while inputs is not None:
            await self.emit(TurnStart())
            for each in inputs:
                await self.emit(MessageStart(message=each.message, queue_id=each.leave_queue()))
                stored.append(await self.store(each.message, each.entry_id))

            setup = self.begin_turn()
            reply = await self._stream_reply(setup)
            stored.append(await self.store(reply.message(), None))
            message = cast("AssistantMessage", stored[-1].message)
            turn = Turn(setup.model, reply, message, stored[-1].entry_id)
            calls = OpenReply.of(message, turn.entry_id)
            inputs = await self._finish_turn(turn, calls, setup.tools, stored)
        if turn.message["stopReason"] == "toolUse" and self.owes_aborted_reply():
            stored.append(await self._add_aborted_turn(turn))

        await self.emit(
            AgentEnd(
                messages=[each.message for each in stored],
                entry_ids=[each.entry_id for each in stored],
                will_retry=self.will_retry(turn.reply),
            )
        )
        return turn

    async def store_results(self, results: Sequence[ToolResultMessage]) -> list[Stored]:
        stored = []
        for result in results:
            await self.emit(MessageStart(message=result))
            stored.append(await self.store(result, None))
        return stored

    async def _finish_turn(
        self, turn: Turn, reply: OpenReply, tools: Mapping[str, Tool], stored: list[Stored]
    ) -> Sequence[Delivery] | None:
        """Answers the reply's calls and adds the results to `stored`. Returns the next input."""

        async def store_result(result: ToolResultMessage) -> None:
            stored.extend(await self.store_results([result]))

        first = len(stored)
        calls = ToolCalls(self.policy, self.log, turn.model, self.signal, self.emit, self._show)
        await calls.answer(reply, tools, store_result)
        results = [cast("ToolResultMessage", each.message) for each in stored[first:]]
        entry_ids = [turn.entry_id, *(each.entry_id for each in stored[first:])]
        await self.emit(TurnEnd(message=turn.message, tool_results=results, entry_ids=entry_ids))
        return await self.end_turn(turn, calls.results_await_model)

    async def _add_aborted_turn(self, last: Turn) -> Stored:
        """Stores an empty reply that says it was aborted. The model is not asked."""
        await self.emit(TurnStart())
        reply = Reply(last.model)
        reply.thinking_level = last.reply.thinking_level
        reply.abort()
        await self.emit(MessageStart(message=reply.message()))
        stored = await self.store(reply.message(), None)
        message = cast("AssistantMessage", stored.message)
        await self.emit(TurnEnd(message=message, tool_results=[], entry_ids=[stored.entry_id]))
        return stored

    async def _stream_reply(self, setup: TurnSetup) -> Reply:
        async def show_piece(piece: AssistantMessageEvent) -> None:
            await self.emit(MessageUpdate(assistant_message_event=piece))
            await self.drain()

        reply = Reply(setup.model, show_piece, may_join=self.may_join_deltas())
        await self.emit(MessageStart(message=reply.message()))
        with self.signal.scope():
            try:
                if not self.signal.aborted:
                    await setup.ask_model(reply)
                    reply.require_answer()
                    return reply
            except Exception as error:
                logger.exception("The request to the model could not be made")
                reply.fail(Failure("internal", describe_exception(error)))
                return reply
        reply.abort()
        return reply

    async def _show(self, update: SessionEvent) -> None:
        await self.emit(update)
        await self.drain()
