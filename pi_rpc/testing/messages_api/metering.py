"""Token counts, with a prompt cache that follows the request's `cache_control` marks."""

from hashlib import sha256

from pi_rpc.testing.messages_api.content import Conversation, Piece, result_blocks, text_of
from pi_rpc.testing.script import TokenCounts
from pi_rpc.types.jsonio import JsonObject
from pi_rpc.types.tokens import estimate_text_tokens

_IMAGE_TOKENS = 1200


def count_tokens(conversation: Conversation) -> int:
    return sum(map(_tokens_of, conversation.pieces))


class PromptCache:
    """Remembers every prefix that ended at a mark. It has no least size and never expires."""

    def __init__(self) -> None:
        self._prefixes: set[bytes] = set()

    def charge(self, conversation: Conversation) -> JsonObject:
        """The input side of a request's usage. Its marked prefixes are cached from now on."""
        marks = [piece.value.get("cache_control") for piece in conversation.pieces]
        marks[-1] = marks[-1] or conversation.body.get("cache_control")
        prefix = sha256(conversation.model.encode())
        total = longest_hit = read = marked = marked_for_an_hour = 0
        for piece, mark in zip(conversation.pieces, marks, strict=True):
            prefix.update(piece.identity())
            total += _tokens_of(piece)
            if prefix.digest() in self._prefixes:
                longest_hit = total
            if mark:
                self._prefixes.add(prefix.digest())
                read, marked = longest_hit, total
                if mark.get("ttl") == "1h":
                    marked_for_an_hour = total
        return _input_usage(total - marked, read, marked - read, max(0, marked_for_an_hour - read))


def reported_usage(simulated: JsonObject, output: str, given: TokenCounts) -> JsonObject:
    """The simulated counts, unless the script gives its own."""
    counts = (given.input_tokens, given.cache_read_input_tokens, given.cache_creation_input_tokens)
    is_given = any(count is not None for count in counts)
    inputs = _input_usage(*(count or 0 for count in counts)) if is_given else simulated
    outputs = estimate_text_tokens(output) if given.output_tokens is None else given.output_tokens
    return {**inputs, "output_tokens": outputs}


def _input_usage(plain: int, read: int, written: int, written_for_an_hour: int = 0) -> JsonObject:
    return {
        "input_tokens": plain,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": {
            "ephemeral_5m_input_tokens": written - written_for_an_hour,
            "ephemeral_1h_input_tokens": written_for_an_hour,
        },
    }


def _tokens_of(piece: Piece) -> int:
    if piece.type == "tool_result":
        return sum(map(_tokens_of, result_blocks(piece)))
    return _IMAGE_TOKENS if piece.type == "image" else estimate_text_tokens(text_of(piece))
