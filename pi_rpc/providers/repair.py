"""Making any history one that a provider accepts. What is stored is never changed.

The unit of repair is the exchange: a reply and all that follows it, up to the next reply. In a
repaired exchange every call has one result, the results come first, no text is blank, and the
last word is the user's. Of earlier exchanges it needs only their call ids, so a history that
grows keeps its repaired start.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable, Sequence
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
    LlmMessage,
    Message,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    ToolResultMessage,
    UserBlock,
    UserMessage,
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
    thinking_is_apart: bool = False
    """Whether it goes back in a field of its own, so that its place in a reply does not matter."""
    max_id_length: int = 64


@dataclass(frozen=True)
class Result:
    call_id: str
    content: list[UserBlock]
    is_error: bool


@dataclass(frozen=True)
class Exchange:
    is_first: bool = False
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
    exchange = Exchange(is_first=position == 0)
    others = convert_to_llm(messages)
    if others and others[0]["role"] == "assistant" and opens_exchange(others[0]):
        exchange.reply.extend(_repair_reply(others[0], audience))

    def clean(blocks: Iterable[UserBlock]) -> list[UserBlock]:
        return _repair_content(blocks, audience, exchange.images.append)

    calls = [block for block in exchange.reply if block["type"] == "toolCall"]
    answers, others = _claim_results(calls, others)
    _rename_calls(calls, taken_ids, position, audience.max_id_length)
    displaced: list[UserBlock] = []
    for call, answer in zip(calls, answers, strict=True):
        if answer is None:
            result = Result(call["id"], [text_block(_NO_RESULT)], is_error=True)
        elif answer.get("isError"):  # An error may hold only text, so its images follow.
            displaced += (block for block in _blocks(answer) if block["type"] == "image")
            text = clean(block for block in _blocks(answer) if block["type"] == "text")
            result = Result(call["id"], text or [text_block(_NO_ERROR_TEXT)], is_error=True)
        else:
            result = Result(call["id"], clean(_blocks(answer)), is_error=False)
        exchange.results.append(result)

    prompts = [displaced, *map(_as_prompt, others)]
    exchange.prompts.extend(filter(None, map(clean, prompts)))
    if (exchange.reply or exchange.is_first) and not (exchange.results or exchange.prompts):
        exchange.prompts.append([text_block(_CARRY_ON)])
    return exchange


def _claim_results(
    calls: list[ToolCallBlock], messages: list[LlmMessage]
) -> tuple[list[ToolResultMessage | None], list[LlmMessage]]:
    """The result of each call, wherever in the exchange it stands, and the other messages."""
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(calls):
        waiting[call["id"]].append(index)
    answers: list[ToolResultMessage | None] = [None] * len(calls)
    others = []
    for message in messages:
        if message["role"] == "toolResult" and waiting[message["toolCallId"]]:
            answers[waiting[message["toolCallId"]].popleft()] = message
        else:
            others.append(message)
    return answers, others


def _as_prompt(message: LlmMessage) -> Sequence[UserBlock]:
    """A result without a call is still worth reading, so it becomes the user's."""
    if message["role"] == "toolResult":
        lead = f"[Output of an earlier call of the tool {message['toolName']}:]"
        return [text_block(lead), *_blocks(message)]
    return _blocks(message) if message["role"] == "user" else ()


def _blocks(message: UserMessage | ToolResultMessage) -> Sequence[UserBlock]:
    content = message["content"]
    return [text_block(content)] if isinstance(content, str) else content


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
                    name=_identifier(block["name"], _MAX_NAME_LENGTH) or "unnamed",
                    arguments=arguments if isinstance(arguments, dict) else {},
                )
            )
    if audience.thinking_is_apart:
        blocks.sort(key=lambda block: block["type"] != "thinking")
    # A reply may not end in thinking, and one that has any must start with it.
    while blocks and blocks[-1]["type"] == "thinking":
        blocks.pop()
    if blocks and blocks[0]["type"] != "thinking":
        return [block for block in blocks if block["type"] != "thinking"]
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
    calls: list[ToolCallBlock], taken_ids: Container[str], position: int, max_length: int
) -> None:
    """Give each call a legal id of its own. Some servers call the first of every reply call_0."""
    given: set[str] = set()
    serial = count()
    for call in calls:
        id = stem = _identifier(call["id"], max_length)
        while not id or id in given or id in taken_ids:
            suffix = f"_{position}_{next(serial)}"
            id = stem[: max_length - len(suffix)] + suffix
        given.add(id)
        call["id"] = id


def _repair_content(
    content: Iterable[UserBlock], audience: Audience, on_image: Callable[[ImageSize], None]
) -> list[UserBlock]:
    blocks: list[UserBlock] = []
    for block in content:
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


def _identifier(text: str, max_length: int) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text[:max_length])
