"""Making any history one that a provider accepts. What is stored is never changed.

The unit of repair is the exchange: a reply and all that follows it, up to the next reply. In a
repaired exchange every call has one result, the results come first, no text is blank, and the
last word is the user's. Of earlier exchanges it needs only their call ids, so a history that
grows keeps its repaired start.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

from pi_rpc.providers.images import ImageSize, UnusableImageError, check_image
from pi_rpc.providers.model import Model
from pi_rpc.types.conversion import convert_to_llm
from pi_rpc.types.jsonio import without_surrogates
from pi_rpc.types.messages import (
    AssistantBlock,
    AssistantMessage,
    ImageBlock,
    Message,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    ToolResultMessage,
    UserBlock,
    is_unfinished,
    text_block,
)

_NO_RESULT = (
    "This call was interrupted and left no result. The tool may have run in part or not at all: "
    "check its effects before you call it again."
)
_NO_ERROR_TEXT = "The tool failed and gave no reason."
_CARRY_ON = "Continue."
_MAX_NAME_LENGTH = 64


@dataclass(frozen=True, kw_only=True)
class Audience:
    """The model that a history is repaired for, and what it may be shown."""

    model: Model
    block_images: bool = False
    keep_thinking: bool = True
    keep_unsigned_thinking: bool = False
    """Otherwise it is sent as text."""


@dataclass(frozen=True)
class Result:
    call_id: str
    content: list[UserBlock]
    is_error: bool


@dataclass(frozen=True)
class Exchange:
    reply: list[AssistantBlock] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    """One for each call in the reply, in their order."""
    prompts: list[list[UserBlock]] = field(default_factory=list)
    """The content of each user message."""
    images: list[ImageSize] = field(default_factory=list)
    """Of the images in the results, then of those in the prompts."""

    def without_images(self, number: int) -> Self:
        """A copy with a note in place of each of the first `number` images."""
        seen = count()
        note = _image_note("the conversation holds too many newer ones")

        def thin(content: list[UserBlock]) -> list[UserBlock]:
            return [
                note if block["type"] == "image" and next(seen) < number else block
                for block in content
            ]

        return replace(
            self,
            results=[replace(result, content=thin(result.content)) for result in self.results],
            prompts=[thin(prompt) for prompt in self.prompts],
            images=self.images[number:],
        )


def opens_exchange(message: Message) -> bool:
    return message["role"] == "assistant" and not is_unfinished(message)


def repair_exchange(
    messages: Sequence[Message], audience: Audience, taken_ids: Container[str], position: int
) -> Exchange:
    """Repair messages of which only the first may open an exchange.

    `position` is their place in the history. The exchange at 0 is the one without a reply, and
    there always is one, since a conversation must start with the user.
    """
    exchange = Exchange()
    others = convert_to_llm(messages)
    if others and others[0]["role"] == "assistant" and opens_exchange(others[0]):
        exchange.reply.extend(_repair_reply(others[0], audience))

    def clean(content: str | Sequence[UserBlock]) -> list[UserBlock]:
        return _repair_content(content, audience, exchange.images.append)

    unclaimed: defaultdict[str, deque[tuple[int, ToolResultMessage]]] = defaultdict(deque)
    for index, message in enumerate(others):
        if message["role"] == "toolResult":
            unclaimed[message["toolCallId"]].append((index, message))

    claimed: set[int] = set()
    for old_id, new_id in _rename_calls(exchange.reply, taken_ids, position):
        if unclaimed[old_id]:
            index, result = unclaimed[old_id].popleft()
            claimed.add(index)
            content, is_error = clean(result["content"]), bool(result.get("isError"))
        else:
            content, is_error = [text_block(_NO_RESULT)], True
        if is_error and all(block["type"] == "image" for block in content):
            content.insert(0, text_block(_NO_ERROR_TEXT))
        exchange.results.append(Result(new_id, content, is_error))

    for index, message in enumerate(others):
        if message["role"] == "user" and (content := clean(message["content"])):
            exchange.prompts.append(content)
        elif message["role"] == "toolResult" and index not in claimed:
            lead = f"[Output of an earlier call of the tool {message.get('toolName', '')}:]"
            exchange.prompts.append([text_block(lead), *clean(message["content"])])

    if (exchange.reply or position == 0) and not (exchange.results or exchange.prompts):
        exchange.prompts.append([text_block(_CARRY_ON)])
    return exchange


def _repair_reply(message: AssistantMessage, audience: Audience) -> list[AssistantBlock]:
    model = audience.model
    author = (message.get("provider"), message.get("api"), message.get("model"))
    keep_thinking = audience.keep_thinking and author == (model.provider, model.api, model.id)
    blocks: list[AssistantBlock] = []
    for block in message["content"]:
        if block["type"] == "text":
            blocks += _unless_blank(block["text"])
        elif block["type"] == "thinking" and keep_thinking:
            blocks += _repair_thinking(block, audience)
        elif block["type"] == "toolCall":
            arguments = block.get("arguments")
            blocks.append(
                ToolCallBlock(
                    type="toolCall",
                    id=block["id"],
                    name=_identifier(block["name"]) or "unnamed",
                    arguments=arguments if isinstance(arguments, dict) else {},
                )
            )
    while blocks and blocks[-1]["type"] == "thinking":
        blocks.pop()
    return blocks


def _repair_thinking(block: ThinkingBlock, audience: Audience) -> Sequence[AssistantBlock]:
    text = block["thinking"]
    # A signature covers the exact text, and a lone surrogate cannot be sent.
    if block.get("thinkingSignature") and without_surrogates(text) == text:
        return [block]
    if block.get("redacted") or not text.strip():
        return []
    if audience.keep_unsigned_thinking:
        return [ThinkingBlock(type="thinking", thinking=text)]
    return [text_block(text)]


def _rename_calls(
    reply: list[AssistantBlock], taken_ids: Container[str], position: int
) -> Iterator[tuple[str, str]]:
    """Give each call a legal id of its own, yielding the old and the new."""
    given: set[str] = set()
    serial = count()
    for call in reply:
        if call["type"] == "toolCall":
            old = call["id"]
            new = stem = _identifier(old)
            while not new or new in given or new in taken_ids:
                suffix = f"_{position}_{next(serial)}"
                new = stem[: _MAX_NAME_LENGTH - len(suffix)] + suffix
            given.add(new)
            call["id"] = new
            yield old, new


def _repair_content(
    content: str | Sequence[UserBlock], audience: Audience, on_image: Callable[[ImageSize], None]
) -> list[UserBlock]:
    blocks: list[UserBlock] = []
    for block in [text_block(content)] if isinstance(content, str) else content:
        if block["type"] == "text":
            blocks += _unless_blank(block["text"])
        elif block["type"] == "image":
            try:
                image, size = _admit_image(block, audience)
            except UnusableImageError as reason:
                note = _image_note(str(reason))
                if blocks[-1:] != [note]:  # One note stands for a run of images.
                    blocks.append(note)
            else:
                blocks.append(image)
                on_image(size)
    return blocks


def _admit_image(image: ImageBlock, audience: Audience) -> tuple[ImageBlock, ImageSize]:
    if audience.block_images:
        raise UnusableImageError("images are blocked in the settings")
    if not audience.model.sees_images:
        raise UnusableImageError("this model cannot see images")
    return check_image(image)


def _image_note(reason: str) -> TextBlock:
    return text_block(f"[Image omitted: {reason}.]")


def _unless_blank(text: str) -> list[TextBlock]:
    return [text_block(text)] if text and not text.isspace() else []


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text[:_MAX_NAME_LENGTH])
