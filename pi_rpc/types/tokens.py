"""A cheap estimate of size in tokens. It is pi's, so that both cut a history at the same place."""

from pi_rpc.types.jsonio import encode_json
from pi_rpc.types.messages import AssistantBlock, Message, UserBlock

CHARS_PER_TOKEN = 4
_IMAGE_CHARS = 4800


def estimate_tokens(message: Message) -> int:
    return -(-_message_chars(message) // CHARS_PER_TOKEN)


def estimate_text_tokens(text: str) -> int:
    return -(-_utf16_length(text) // CHARS_PER_TOKEN)


def _message_chars(message: Message) -> int:
    if message["role"] == "bashExecution":
        hidden = message.get("excludeFromContext")
        return 0 if hidden else _utf16_length(message["command"]) + _utf16_length(message["output"])
    if message["role"] == "branchSummary" or message["role"] == "compactionSummary":
        return _utf16_length(message["summary"])
    content = message["content"]
    if isinstance(content, str):
        return _utf16_length(content)
    return sum(_block_chars(block) for block in content)


def _block_chars(block: UserBlock | AssistantBlock) -> int:
    if block["type"] == "text":
        return _utf16_length(block["text"])
    if block["type"] == "thinking":
        return _utf16_length(block["thinking"])
    if block["type"] == "toolCall":
        return len(block["name"]) + _utf16_length(encode_json(block["arguments"]).decode())
    return _IMAGE_CHARS


def _utf16_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "surrogatepass")) // 2
