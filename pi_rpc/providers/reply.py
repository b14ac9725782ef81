"""Collects a model's reply while it streams in, and records how it ended."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from uuid import uuid4

from pi_rpc.providers.call_arguments import read_arguments
from pi_rpc.providers.model import Model
from pi_rpc.types.clock_and_ids import now_ms
from pi_rpc.types.errors import FailureKind
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import (
    AssistantBlock,
    AssistantMessage,
    AssistantMessageEvent,
    StopReason,
    ThinkingBlock,
    ToolCallBlock,
    text_block,
)
from pi_rpc.types.usage import Usage, no_usage, prompt_tokens, unknown_cost

BlockKind: TypeAlias = Literal["text", "thinking", "toolcall"]
_DeltaType: TypeAlias = Literal["text_delta", "thinking_delta", "toolcall_delta"]

_DELTA_TYPES: dict[BlockKind, _DeltaType] = {
    "text": "text_delta",
    "thinking": "thinking_delta",
    "toolcall": "toolcall_delta",
}
MAX_REPLY_CHARACTERS = 16_000_000
MAX_REPLY_BLOCKS = 2000
_PIECE_WEIGHT = 16
"""A piece counts as at least this many characters, since holding it costs as much."""
_MAX_DETAIL_LENGTH = 2000
_CUT_OFF = "The reply ended before the arguments were complete."


@dataclass(frozen=True)
class Failure:
    """Says why a request gave no usable reply."""

    kind: FailureKind
    message: str
    status: int | None = None
    retryable: bool = False
    retry_after_ms: int | None = None
    """This is the wait that the provider asked for, however long."""

    @property
    def detail(self) -> str:
        """Returns the message, cut to a length that can be read."""
        return self.message[:_MAX_DETAIL_LENGTH]


class RequestFailedError(Exception):
    """Carries a failure up to where it is retried or ends the reply."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def endless_reply(limit: str) -> RequestFailedError:
    message = f"The reply did not end, and was stopped at its limit of {limit}."
    return RequestFailedError(Failure("internal", message))


@dataclass(slots=True)
class Draft:
    """Holds one block of the reply while the API's module fills it in."""

    kind: BlockKind
    index: int
    id: str = ""
    name: str = ""
    signature: str = ""
    redacted: bool = False
    pieces: list[str] = field(default_factory=list)
    held: str = ""
    """The first half of a surrogate pair waits here, unseen by listeners, for the second."""
    block: AssistantBlock | None = None
    """This is set once the block is complete."""


class Reply:
    """Collects a streamed reply, and awaits `on_update` for each piece of it."""

    def __init__(
        self,
        model: Model,
        on_update: Callable[[AssistantMessageEvent], Awaitable[None]] | None = None,
        *,
        may_join: bool = False,
    ) -> None:
        self.failure: Failure | None = None
        self.response_id = ""
        self.response_model = ""
        self.raw_stop_reason = ""
        self.thinking_level = ""
        self.usage: Usage = no_usage()
        """This has only the token counts. `message()` adds their total and their cost."""
        self.is_priced = True
        """This is false under a subscription, where a reply has no price of its own."""
        self.notices: list[str] = []
        """These are warnings for the user, such as that images had to be left out."""
        self.window: int | None = None
        """This is the model's real context window, if its server has told or shown it."""
        self.size = 0
        """This grows with each block and piece."""
        self.may_join = may_join
        """This is true if `on_update` may be given the deltas that arrive together as one."""
        self.joined: list[str] = []
        """These pieces are in their draft, and wait to be passed on as one delta."""
        self._is_joining = False
        self._joined_to: Draft | None = None
        self._model = model
        self.on_update = on_update or _ignore
        self._drafts: list[Draft] = []
        self._stop_reason: StopReason = "pending"
        self._started_at = now_ms()
        self._duration_ms = 0

    @property
    def ended(self) -> bool:
        return self._stop_reason != "pending"

    @property
    def has_content(self) -> bool:
        return bool(self._drafts)

    def message(self) -> AssistantMessage:
        """Returns the message so far. Later pieces never change a message that was returned."""
        usage = self.usage.copy()
        usage["totalTokens"] = prompt_tokens(usage) + usage["output"]
        usage["cost"] = self._model.price(usage) if self.is_priced else unknown_cost(usage)
        if self.ended and self._drafts and not usage["totalTokens"] and not self._model.is_free:
            usage["cost"]["unknown"] = True  # The provider did not count what it wrote.
        message = AssistantMessage(
            role="assistant",
            content=[draft.block or self._partial_block(draft) for draft in self._drafts],
            api=self._model.api,
            provider=self._model.provider,
            model=self._model.id,
            usage=usage,
            stopReason=self._stop_reason,
            timestamp=self._started_at,
        )
        if self.response_id:
            message["responseId"] = self.response_id
        if self.response_model not in ("", self._model.id):
            message["responseModel"] = self.response_model
        if self.raw_stop_reason:
            message["rawStopReason"] = self.raw_stop_reason
        if self.thinking_level:
            message["thinkingLevel"] = self.thinking_level
        if self.ended:
            message["durationMs"] = self._duration_ms
        if self.failure:
            message["errorMessage"] = self.failure.message
            message["errorKind"] = self.failure.kind
        return message

    def abort(self) -> None:
        """Ends the reply as aborted, with what has come so far, unless it has already ended."""
        self._end("aborted")

    def fail(self, failure: Failure) -> None:
        if not self.ended:
            self.failure = failure
            self._end("error")

    def require_answer(self) -> None:
        """Fails a reply that ended normally with only thinking, or with nothing."""
        said = (piece for draft in self._drafts if draft.kind == "text" for piece in draft.pieces)
        if self._stop_reason not in ("stop", "length") or any(map(str.strip, said)):
            return
        kinds = {draft.kind for draft in self._drafts}
        if "toolcall" in kinds:
            return
        size = prompt_tokens(self.usage) + self.usage["output"]
        if self._stop_reason == "stop":
            what = "only thinking" if "thinking" in kinds else "nothing"
            self.overrule(Failure("empty", f"The model's reply held {what}.", retryable=True))
        elif size > (self.window or self._model.context_window) * 3 // 4:
            self.overrule(Failure("overflow", "The context window filled up before any answer."))
        else:
            advice = "Lower the thinking level, or raise the model's maxTokens."
            message = f"The model reached its output limit before any answer. {advice}"
            self.overrule(Failure("empty", message, retryable=True))

    def overrule(self, failure: Failure) -> None:
        """Fails a reply that ended normally, but must not be acted on."""
        self.failure, self._stop_reason = failure, "error"

    def finish(self, reason: Literal["stop", "length"]) -> None:
        """Ends the reply normally.

        Endpoints flag tool calls differently, so the content decides.
        """
        has_calls = any(draft.kind == "toolcall" for draft in self._drafts)
        if reason == "length" and has_calls:
            last = self._drafts[-1]
            if last.kind == "toolcall" and not last.pieces:
                last.block = _tool_call(last, _CUT_OFF)
        self._end("toolUse" if reason == "stop" and has_calls else reason)

    def reject_tool_calls(self, problem: str) -> None:
        """Keeps every call of this reply from being run."""
        for draft in self._drafts:
            if draft.kind == "toolcall":
                draft.block = _tool_call(draft, problem)

    async def open(self, kind: BlockKind, *, id: str = "", name: str = "") -> Draft:
        """Starts a block. Several may be open at once. A call without an id is given one."""
        await self.pass_on_joined()
        index = len(self._drafts)
        if index >= MAX_REPLY_BLOCKS:
            raise endless_reply(f"{MAX_REPLY_BLOCKS:,} blocks")
        self.size += _PIECE_WEIGHT
        if kind == "toolcall" and not id:
            id = f"call_{uuid4().hex}"
        draft = Draft(kind, index, id, name)
        self._drafts.append(draft)
        if kind == "toolcall":
            await self.on_update(
                {"type": "toolcall_start", "contentIndex": index, "id": id, "toolName": name}
            )
        elif kind == "text":
            await self.on_update({"type": "text_start", "contentIndex": index})
        else:
            await self.on_update({"type": "thinking_start", "contentIndex": index})
        return draft

    async def add(self, draft: Draft, piece: str) -> None:
        if draft.held:
            piece = (
                (draft.held + piece)
                .encode("utf-16", "surrogatepass")
                .decode("utf-16", "surrogatepass")
            )
            draft.held = ""
        if not piece.isascii() and "\ud800" <= piece[-1:] <= "\udbff":
            piece, draft.held = piece[:-1], piece[-1]
        if not piece:
            return
        if draft is self._joined_to:
            self.count(len(piece))
            draft.pieces.append(piece)
            self.joined.append(piece)
        else:
            if self.joined:
                await self.pass_on_joined()
            await self._append(draft, piece)
            self._joined_to = draft if self._is_joining else None

    @asynccontextmanager
    async def joining(self) -> AsyncIterator[None]:
        """Joins the pieces that follow a delta of the same block, if that is allowed.

        The caller must await `pass_on_joined` before it awaits anything but this reply.
        """
        self._is_joining = self.may_join
        try:
            yield
        finally:
            self._is_joining = False
            await self.pass_on_joined()

    async def pass_on_joined(self) -> None:
        """Passes on the pieces that wait. The next piece will go at once."""
        draft, delta = self._joined_to, "".join(self.joined)
        self._joined_to, self.joined = None, []
        if draft and delta:
            await self.on_update(_delta(draft, delta))

    async def close(self, draft: Draft) -> None:
        await self.pass_on_joined()
        if draft.held:
            lone, draft.held = draft.held, ""
            await self._append(draft, lone)
        index = draft.index
        draft.block = block = _parse_tool_call(draft) if draft.kind == "toolcall" else _prose(draft)
        if block["type"] == "toolCall":
            await self.on_update({"type": "toolcall_end", "contentIndex": index, "toolCall": block})
        elif block["type"] == "text":
            await self.on_update(
                {"type": "text_end", "contentIndex": index, "content": block["text"]}
            )
        else:
            await self.on_update(
                {"type": "thinking_end", "contentIndex": index, "content": block["thinking"]}
            )

    def count(self, characters: int) -> None:
        """Counts a piece that is kept in memory against the reply's limit."""
        self.size += max(characters, _PIECE_WEIGHT)
        if self.size > MAX_REPLY_CHARACTERS:
            pieces = MAX_REPLY_CHARACTERS // _PIECE_WEIGHT
            raise endless_reply(f"{MAX_REPLY_CHARACTERS:,} characters or {pieces:,} pieces")

    def _append(self, draft: Draft, piece: str) -> Awaitable[None]:
        self.count(len(piece))
        draft.pieces.append(piece)
        return self.on_update(_delta(draft, piece))

    def _end(self, reason: StopReason) -> None:
        if not self.ended:
            self._stop_reason = reason
            self._duration_ms = max(0, now_ms() - self._started_at)

    def _partial_block(self, draft: Draft) -> AssistantBlock:
        if draft.kind == "toolcall":
            return _tool_call(draft, _CUT_OFF if self.ended else None)
        return _prose(draft)


async def _ignore(_: AssistantMessageEvent) -> None:
    pass


def _delta(draft: Draft, piece: str) -> AssistantMessageEvent:
    return {"type": _DELTA_TYPES[draft.kind], "contentIndex": draft.index, "delta": piece}


def _prose(draft: Draft) -> AssistantBlock:
    text = "".join(draft.pieces)
    if draft.kind == "text":
        prose = text_block(text)
        return {**prose, "textSignature": draft.signature} if draft.signature else prose
    block = ThinkingBlock(type="thinking", thinking=text)
    if draft.signature:
        block["thinkingSignature"] = draft.signature
    if draft.redacted:
        block["redacted"] = True
    return block


def _tool_call(draft: Draft, problem: str | None = None) -> ToolCallBlock:
    call = ToolCallBlock(type="toolCall", id=draft.id, name=draft.name, arguments={})
    if draft.signature:
        call["thoughtSignature"] = draft.signature
    if problem:
        call["argumentsError"] = problem
    return call


def _parse_tool_call(draft: Draft) -> ToolCallBlock:
    try:
        return {**_tool_call(draft), "arguments": read_arguments("".join(draft.pieces))}
    except ValueError as error:
        return _tool_call(draft, str(error))


# These read a provider's JSON, in which any field may be missing, null or of another type.


def object_at(fields: JsonObject, key: str) -> JsonObject:
    value = fields.get(key)
    return value if isinstance(value, dict) else {}


def text_at(fields: JsonObject, key: str) -> str:
    value = fields.get(key)
    return value if isinstance(value, str) else ""


def count_at(fields: JsonObject, key: str) -> int:
    value = fields.get(key)
    return value if isinstance(value, int) and value > 0 else 0


def objects_at(fields: JsonObject, key: str) -> list[JsonObject]:
    value = fields.get(key)
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
