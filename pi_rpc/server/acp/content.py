"""Turns ACP's content blocks into a prompt's parameters, and messages into ACP's chunks."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pi_rpc.server.acp.acp_params import Block, OtherBlock, Resource
from pi_rpc.types.attachments import EmbeddedText
from pi_rpc.types.errors import InvalidParamsError
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.messages import AssistantBlock, ImageBlock, Message, UserBlock
from pi_rpc.workspace.charsets import decode_text, detect_charset
from pi_rpc.workspace.positions import path_of

AGENT = "agent_message_chunk"
THOUGHT = "agent_thought_chunk"
USER = "user_message_chunk"


@dataclass(frozen=True)
class PromptInput:
    text: str
    images: list[ImageBlock]
    attachments: list[EmbeddedText]
    left_out: list[str]
    """The kinds of the blocks that could not be read."""


def prompt_input(blocks: Sequence[Block]) -> PromptInput:
    """Returns the input that an ACP prompt gives to a session.

    A resource is named in the text, where the user put it. Its content goes beside the text, so
    that a template or a command does not take it for arguments.
    """
    images: list[ImageBlock] = []
    text, attachments, left_out, after_text = "", [], [], False
    for index, block in enumerate(blocks):
        if isinstance(block, OtherBlock):
            if block.type == "audio":  # ACP forbids it, since we declare that we take none.
                raise InvalidParamsError(f"prompt.{index}", "audio is not supported")
            left_out.append(block.type)
            continue
        if block.type == "text":
            text = _joined(text, "\n" if after_text else " ", block.text)
        elif block.type == "image":
            images.append({"type": "image", "data": block.data, "mimeType": block.mime_type})
        elif block.type == "resource_link":
            text = _joined(text, " ", _name(block.uri))
        else:
            resource = block.resource
            text = _joined(text, " ", _name(resource.uri))
            if resource.text is None and resource.mime_type.startswith("image/"):
                images.append(
                    {"type": "image", "data": resource.blob, "mimeType": resource.mime_type}
                )
            else:
                attachments.append(EmbeddedText(uri=resource.uri, text=_text_in(resource, index)))
        after_text = block.type == "text"
    if not (text.strip() or images):
        problem = f"has only content of an unknown kind: {left_out[0]}" if left_out else "is blank"
        raise InvalidParamsError("prompt", problem)
    return PromptInput(text, images, attachments, left_out)


def chunk(kind: str, message_id: str, text: str) -> JsonObject:
    return _chunk(kind, message_id, {"type": "text", "text": text})


def aside(message_id: str, text: str) -> JsonObject:
    """Returns a remark of ours, set apart because many clients run all the chunks together."""
    return chunk(AGENT, message_id, f"\n\n[{text}]\n\n")


def chunks_of(message: Message, message_id: str) -> Iterator[JsonObject]:
    """Returns what the user or the agent said in a whole message."""
    if message["role"] == "user":
        yield from _chunks(USER, message_id, message["content"])
    elif message["role"] == "assistant" or (message["role"] == "custom" and message["display"]):
        yield from _chunks(AGENT, message_id, message["content"])


def to_block(block: UserBlock) -> JsonObject:
    if block["type"] == "image":
        return {"type": "image", "data": block["data"], "mimeType": block["mimeType"]}
    return {"type": "text", "text": block["text"]}


def _chunks(
    kind: str, message_id: str, content: str | Sequence[UserBlock | AssistantBlock]
) -> Iterator[JsonObject]:
    if isinstance(content, str):
        yield chunk(kind, message_id, content)
        return
    gap = ""
    for block in content:
        if block["type"] == "text" and block["text"]:
            yield chunk(kind, message_id, gap + block["text"])
            gap = "\n"
        elif block["type"] == "image":
            yield _chunk(kind, message_id, to_block(block))
        elif block["type"] == "thinking" and block["thinking"] and not block.get("redacted"):
            yield chunk(THOUGHT, message_id, block["thinking"])


def _chunk(kind: str, message_id: str, content: JsonObject) -> JsonObject:
    return {"sessionUpdate": kind, "messageId": message_id, "content": content}


def _joined(before: str, gap: str, after: str) -> str:
    touching = before[-1:].strip() and after[:1].strip()
    return before + (gap if touching else "") + after


def _name(uri: str) -> str:
    """Names a resource. A path gets an @, or it would pass for a command if it came first."""
    return f"@{path}" if (path := path_of(uri)) else uri


def _text_in(resource: Resource, index: int) -> str:
    if resource.text is not None:
        return resource.text
    field = f"prompt.{index}.resource.blob"
    try:
        data = base64.b64decode("".join(resource.blob.split()), validate=True)
    except ValueError:
        raise InvalidParamsError(field, "is not base64") from None
    if not (charset := detect_charset(data)):
        raise InvalidParamsError(field, f"{resource.uri} is neither text nor an image")
    return decode_text(data, charset)
