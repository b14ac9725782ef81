"""Signing thinking, and checking it when it comes back.

A signature holds a digest of its text and one of all that came before. So it needs no memory,
and a session can be resumed against another instance of the model.
"""

from hashlib import sha256

from pi_rpc.testing.messages_api.content import THINKING_TYPES, Conversation
from pi_rpc.testing.messages_api.errors import require
from pi_rpc.types.jsonio import without_surrogates

_DIGEST_LENGTH = 16


def sign(thinking: str, conversation: Conversation) -> str:
    """The signature of thinking that starts the reply to this request."""
    prefix = sha256()
    for piece in conversation.pieces:
        if piece.type not in THINKING_TYPES:
            prefix.update(piece.identity())
    return _seal(thinking) + prefix.hexdigest()[:_DIGEST_LENGTH]


def check_signatures(conversation: Conversation, *, bound_to_prefix: bool) -> None:
    prefix = sha256()
    for piece in conversation.pieces:
        if piece.type == "thinking":
            signature = piece.value["signature"]
            seal, signed_prefix = signature[:-_DIGEST_LENGTH], signature[-_DIGEST_LENGTH:]
            invalid = "Invalid `signature` in `thinking` block"
            require(seal == _seal(piece.value["thinking"]), piece.place, invalid)
            require(
                not bound_to_prefix or prefix.hexdigest().startswith(signed_prefix),
                piece.place,
                f"{invalid}. The block is bound to a different conversation. Remove the block, "
                'or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
            )
        elif bound_to_prefix and piece.type not in THINKING_TYPES:
            prefix.update(piece.identity())


def _seal(thinking: str) -> str:
    return "scripted" + sha256(without_surrogates(thinking).encode()).hexdigest()[:_DIGEST_LENGTH]
