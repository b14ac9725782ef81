"""Finds the messages that are within the limit on bytes, and still too costly to parse.

Three bytes of JSON can become an object of 64, and the parser holds the interpreter throughout.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

import anyio
import pydantic_core

from pi_rpc.api.jsonrpc import MAX_DEPTH, Id, Refusal, id_in, too_deep
from pi_rpc.types.errors import TooLargeError
from pi_rpc.types.jsonio import decode_json

MAX_VALUES = 200_000

_PIECE_BYTES = 256 * 1024
_END_BYTES = 1024
_SCALAR = rb'(?:"(?:[^"\\]|\\.)*+"|[\w.+-]++)'
_LAST_ID = re.compile(rb',\s*"id"\s*:\s*(%b)(?:\s*,\s*%b\s*:\s*%b)*+\s*}\s*\Z' % ((_SCALAR,) * 3))
# An escape has ended after six plain bytes, and before a backslash that starts no second half.
_BETWEEN_ESCAPES = re.compile(rb"[^\\]{6}|(?<!\\)(?=\\(?:[^u]|u[^dD]|u[dD][^c-fC-F]))")


async def refusal_of(frame: bytes) -> Refusal | None:
    """Returns the refusal of a message that has too many values. Other tasks run meanwhile."""
    if len(frame) <= MAX_VALUES:
        return None
    values = quotes = 0
    for piece in pieces_of(frame):
        if b'"' in piece and b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        parts = piece.split(b'"') if b'"' in piece else [piece]
        outside_strings = b"".join(parts[quotes % 2 :: 2])
        quotes += len(parts) - 1
        values += sum(map(outside_strings.count, (b",", b"[", b"{")))
        if max(values, quotes // 4) > MAX_VALUES:  # A value and its key have four at most.
            return Refusal(_reason(outside_strings), id_at_either_end(frame))
        await anyio.lowlevel.checkpoint()
    return None


def pieces_of(frame: bytes) -> Iterator[bytes]:
    """Yields JSON in pieces that are quick to search. No escape or surrogate pair is cut."""
    start = 0
    while start < len(frame):
        end = start + _PIECE_BYTES
        if found := _BETWEEN_ESCAPES.search(frame, end, end + _END_BYTES):
            end = found.end()
        elif end + _END_BYTES >= len(frame):
            end = len(frame)
        else:  # It is a long run of backslashes, which pair up, or of lone second halves.
            end = frame.index(b"\\", end + _END_BYTES // 2)
            piece = frame[start:end]
            end -= (len(piece) - len(piece.rstrip(b"\\"))) % 2
        yield frame[start:end]
        start = end


def _reason(structure: bytes) -> TooLargeError:
    opened, closed = (sum(map(structure.count, marks)) for marks in (b"[{", b"]}"))
    if opened - closed > MAX_DEPTH:
        return too_deep()
    problem = f"A message may have at most {MAX_VALUES} values. A string is one value."
    return TooLargeError(problem, MAX_VALUES)


def id_at_either_end(frame: bytes) -> Id:
    """Returns the message's id if it stands before or after the bulk, as clients put it."""
    with suppress(ValueError):
        head = pydantic_core.from_json(frame[:_END_BYTES], allow_partial=True)
        if isinstance(head, dict) and "id" in list(head)[:-1]:  # The last may have been cut.
            return id_in(head)
    with suppress(ValueError):
        if found := _LAST_ID.search(frame[-_END_BYTES:]):
            return id_in({"id": decode_json(found[1])})
    return None
