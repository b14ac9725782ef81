"""Putting a request's body together around the ready bytes of its history."""

from collections.abc import Sequence

from pi_rpc.providers.history import provider_json
from pi_rpc.types.jsonio import JsonObject

CACHE_MARK = {"cache_control": {"type": "ephemeral"}}
_CHUNK_END = b"}]}"
"""What closes the last block, its list and its message."""
_MARKED_CHUNK_END = b',"cache_control":{"type":"ephemeral"}' + _CHUNK_END


def with_cache_marks(
    chunks: Sequence[bytes], *, unless_ending: tuple[bytes, ...] = ()
) -> list[bytes]:
    """The chunks, of which the last two have a mark on their last block.

    The mark before the last is where the previous request ended. The cache looks only 20 blocks
    back from a mark, so after a long turn the last alone would miss it.
    """
    last = (
        chunk
        if chunk.endswith(unless_ending)
        else chunk.removesuffix(_CHUNK_END) + _MARKED_CHUNK_END
        for chunk in chunks[-2:]
    )
    return [*chunks[:-2], *last]


def join_body(head: JsonObject, chunks: Sequence[bytes], tail: JsonObject) -> bytes:
    """One object, with the chunks as its `messages`. None of the three may be empty."""
    pieces = list(chunks)
    pieces[0] = provider_json(head).removesuffix(b"}") + b',"messages":[' + pieces[0]
    pieces[-1] += b"]"
    return b",".join([*pieces, provider_json(tail).removeprefix(b"{")])
